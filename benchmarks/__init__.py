"""Accuracy and speed of sbi-core beside its peers. Run `python -m benchmarks --help`."""

"""What the `sbi-core` command does: load a problem, read its data, infer, and write results."""

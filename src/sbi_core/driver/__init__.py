"""What `sbi-core run` does: load a problem, read its data, infer, and write the results."""

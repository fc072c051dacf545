"""How work is run: seeds, precision, threads, blocks and progress bars."""

"""Running simulators, and the data that they give."""

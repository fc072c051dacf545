"""Every automatic choice of method."""

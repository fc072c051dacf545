"""Checks that read a result and say whether to trust it."""

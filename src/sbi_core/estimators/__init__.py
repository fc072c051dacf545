"""From simulations to a learned posterior or likelihood."""

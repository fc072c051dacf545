"""Conditional densities as flax modules. They know nothing of Bayes."""

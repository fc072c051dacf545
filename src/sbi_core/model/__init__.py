"""The graph of named variables, its flat latent view, and the target of a sampler."""

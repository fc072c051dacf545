"""From a `Target` to a `Posterior`."""

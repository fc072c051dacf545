"""One script per toolkit. Each runs in its own environment and process, and sees only a `Job`."""

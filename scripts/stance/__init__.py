"""Train the adapters of `stance`."""

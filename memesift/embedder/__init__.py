"""Encoders, and the runner that batches them. Nothing here imports torch until an encoder is loaded."""

"""Prepare texts for the encoders: undo disguises, and cut long texts into windows."""

"""This package joins encoders and heads to the methods in `memesift.explain`."""

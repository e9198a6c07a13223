"""Harmless inputs that are made at random, for the tests and the benchmarks."""

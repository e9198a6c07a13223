"""The command line parses its arguments, calls the library and prints the result."""

from memesift.cli.app import main

__all__ = ["main"]

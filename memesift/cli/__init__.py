"""The command line: parses, calls the library, prints."""

from memesift.cli.app import main

__all__ = ["main"]

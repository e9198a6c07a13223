"""Scripts that make the files which ship in the package."""

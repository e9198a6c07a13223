"""Each module here reads one file format. None of them knows a tool."""

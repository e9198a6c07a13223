"""The HTTP routes and the labelling page. They need the extra `serve`."""

"""A meme's views: the regions of its frames, the windows of its texts, and its post."""

"""Label files, folders and pictures in; memes and decoded pictures out."""

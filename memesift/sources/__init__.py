"""Label files, folders and images in; memes and decoded images out."""

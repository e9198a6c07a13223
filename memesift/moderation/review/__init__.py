"""What the page shows and does: memes to label, one meme in full, verdicts, and their export."""

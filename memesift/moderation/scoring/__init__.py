"""From memes to results: the scoring session, decisions, result files, resuming, and human review."""

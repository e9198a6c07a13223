"""Turn memes into results: the scoring session, what it keeps in a store, and how a job resumes."""

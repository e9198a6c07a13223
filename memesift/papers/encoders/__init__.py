"""The papers' encoders: GIT's states and tokens, captions and segments."""

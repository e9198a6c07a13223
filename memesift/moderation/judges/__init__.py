"""Ask large models about a policy, on a server or from a checkpoint. The cascade picks the memes for them."""

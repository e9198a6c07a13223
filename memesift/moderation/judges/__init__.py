"""Large models that answer a policy: on a server, or from a checkpoint. And the cascade that asks them."""

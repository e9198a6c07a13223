"""The verbs. Only here are sources, embedder, store and heads joined."""

"""A store is a SQLite catalog, Zarr arrays and FAISS indexes in one folder."""

from memesift.store.store import Store

__all__ = ["Store"]

"""The store: a SQLite catalog, Zarr arrays and FAISS indexes in one folder. See docs/store.md."""

from memesift.store.store import Store

__all__ = ["Store"]

"""Each module here reads one tool's export. It is found by itself, and names its reader `READER`."""

import importlib
import pkgutil
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from memesift.sources.reader import Reader


@cache
def readers() -> "list[type[Reader]]":
    """Return the reader class of every tool in this folder."""
    modules = [importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
    return [module.READER for module in modules]


def original_name(name: str) -> str:
    """Return an image's file name, in lower case, as it was before any tools renamed it."""
    for reader in readers():
        name = reader.original_name(name)
    return name

"""Find classes by name, be they built in, registered by a call, or installed with an entry point."""

import logging
import re
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, Generic, TypeVar

from memesift._core.errors import PluginError

log = logging.getLogger(__name__)

T = TypeVar("T")


class Registry(Generic[T]):
    """A registry holds the classes of one `kind`, `encoder` or `head`. It imports an entry point only when asked."""

    def __init__(self, kind: str, base: type[T], built_in: Callable[[], Mapping[str, type[T]]]) -> None:
        self._kind = kind
        self._base = base
        self._find_built_in = built_in
        self.registered: dict[str, type[T]] = {}

    @cached_property
    def built_in(self) -> Mapping[str, type[T]]:
        """Return memesift's own classes by name. They are imported on first use."""
        return self._find_built_in()

    @cached_property
    def _entry_points(self) -> dict[str, Any]:
        """Return the entry points that installed packages declare for this kind, by name, without importing them."""
        from importlib.metadata import entry_points

        return {point.name: point for point in entry_points(group=f"memesift.{self._kind}s")}

    def register(self, cls: type[T]) -> None:
        """Register a class under its `name`, in place of any earlier one, as when a notebook's cell is run again."""
        self.registered[self._checked_name(cls)] = cls

    def _checked_name(self, cls: Any) -> str:
        """Return a plug-in class's name, or raise `PluginError` if the class or its name can't be used."""
        if not (isinstance(cls, type) and issubclass(cls, self._base)):
            raise PluginError(f"Expected a subclass of memesift.{self._base.__name__}, and got {cls!r}.")
        name = getattr(cls, "name", None)
        if not (isinstance(name, str) and re.fullmatch(r"\w+", name)):
            raise PluginError(f"{cls.__name__} needs a `name` of letters, digits and underscores, and has {name!r}.")
        if name in (*self.built_in, "paper", "none"):
            raise PluginError(f"{cls.__name__}: memesift uses the name {name!r} itself. Choose another.")
        return name

    def get(self, name: str) -> type[T] | None:
        """Return the class of this name, or None. An entry point that can't be loaded raises `PluginError`."""
        known = self.built_in.get(name) or self.registered.get(name)
        if known:
            return known
        point = self._entry_points.get(name)
        if point is None:
            return None
        try:
            cls: type[T] = point.load()
            if self._checked_name(cls) != name:
                raise ValueError(f"its class has another name than its entry point, {name!r}")
        except Exception as error:  # someone's module can fail in any way
            raise PluginError(f"The {self._kind} `{name}` of {self.origin(name)} can't be loaded: {error}") from error
        return cls

    def all(self) -> dict[str, type[T]]:
        """Return every class by name. A broken plug-in is left out with a warning, so that other work can go on."""
        classes = {}
        for name in dict.fromkeys([*self.built_in, *self.registered, *self._entry_points]):
            try:
                classes[name] = self.get(name)
            except PluginError as error:
                log.warning("%s", error)
        return {name: cls for name, cls in classes.items() if cls}

    def origin(self, name: str) -> str:
        """Say where a plug-in comes from, for stores and models to record. The text is empty for a built-in class."""
        if name in self.built_in:
            return ""
        cls = self.registered.get(name)
        if cls:
            return f"the class {cls.__module__}.{cls.__qualname__}"
        return f"the package {self._entry_points[name].dist.name}" if name in self._entry_points else ""

    def absent(self, name: str, origin: str) -> PluginError:
        """Return the error for a missing class that a store or model needs. `origin` is what they recorded of it."""
        if not origin:
            return PluginError(f"This memesift has no {self._kind} `{name}`. Upgrade it.")
        return PluginError(
            f"This needs the {self._kind} `{name}` from {origin}, which is absent. "
            f"Install its package, or call memesift.register_{self._kind} first."
        )

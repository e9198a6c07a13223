"""Find the rows inside a document: the list or table that names images."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from memesift._core.errors import InputError
from memesift.sources import columns
from memesift.sources.image_names import holds_image_name
from memesift.sources.readers.keyed_tables import Item, as_table, numbered, scalar_keys
from memesift.sources.rows import Fields

MAX_DEPTH = 100
_MAX_TABLE_DEPTH = 2
_SHOWN = 5  # other lists, in notes


class FoundRows(NamedTuple):
    section: str
    items: list[Item]
    notes: list[str]


@dataclass
class Section:
    """A section holds the items at one path, such as `chats.list.messages`, in one group for each list."""

    groups: list[list[Item]] = field(default_factory=list)

    def items(self) -> list[Item]:
        """Return all items. Where ids start anew in each group, the group's number goes before them."""
        ids: list[str] = []  # each once for every group that has it
        for group in self.groups:
            ids += {str(fields["id"]) for _, fields in group if _has_id(fields)}
        ids_repeat = len(set(ids)) < len(ids)
        items = []
        for number, group in enumerate(self.groups, 1):
            for line, fields in group:
                if ids_repeat and _has_id(fields) and "split" not in fields:
                    fields = fields | {"id": f"{number}/{fields['id']}"}
                items.append((line, fields))
        return items

    def objects(self) -> list[Fields]:
        """Return the items that are JSON objects, of all groups."""
        return [fields for group in self.groups for _, fields in group if isinstance(fields, dict)]

    def keys(self) -> list[str]:
        """Return every key of the section's objects, in the order in which they first appear."""
        return list(dict.fromkeys(key for fields in self.objects() for key in fields))

    def count_naming_images(self, depth: int) -> int:
        """Count the objects that name an image in their own values, or up to `depth` levels below."""
        return sum(holds_image_name(fields, depth) for fields in self.objects())


def find_rows(path: Path, document: Fields, chosen: Mapping[str, str]) -> FoundRows | None:
    """Return the section of a document that holds its rows, or None if the document is itself one row.

    `chosen` are the columns that the user has named, of which `rows` names the section.
    """
    sections: defaultdict[str, Section] = defaultdict(Section)
    _collect(document, "", sections, chosen, depth=0)
    if "rows" in chosen:
        name = chosen["rows"]
        if name not in sections:
            known = ", ".join(section for section in sections if section)[:300] or "none"
            raise InputError(f"{path}: {columns.argument_for('rows', name)}: no such list. Its lists are {known}.")
        return FoundRows(section=name, items=sections[name].items(), notes=[])
    if holds_image_name(document, 0):
        return None
    counts = _count_rows(document, sections, chosen)
    described = {name for name in counts if _describes_memes(sections[name].keys())}
    candidates = _without_nested(list(counts), described, sections)
    if not candidates:
        return None
    best = max(candidates, key=lambda name: (name in described, counts[name]))
    notes = []
    for name in candidates[:_SHOWN]:
        if name != best:
            advice = f"For those: {columns.argument_for('rows', name)}"
            notes.append(f"{path}: read the rows of `{best}`, and not {counts[name]:,} of `{name}`. {advice}")
    outermost = [name for name in sections if name and "." not in name]
    unjoined = [name for name in outermost if name not in candidates and not _is_inside(best, name)]
    if unjoined and best and best not in described:
        shown = ", ".join(unjoined[:_SHOWN])
        notes.append(f"{path}: read the rows of `{best}`, and no labels from {shown}. Join them first.")
    return FoundRows(section=best, items=sections[best].items(), notes=notes)


def _count_rows(document: Fields, sections: Mapping[str, Section], chosen: Mapping[str, str]) -> dict[str, int]:
    """Count each section's objects that name an image. Where no section has any, count those that have ids."""
    counts = {name: section.count_naming_images(MAX_DEPTH) for name, section in sections.items()}
    if any(counts.values()):
        return {name: count for name, count in counts.items() if count}
    if _describes_memes(scalar_keys(document)) and any(columns.is_key(key, chosen) for key in document):
        return {}
    return {
        name: sum(map(len, section.groups))
        for name, section in sections.items()
        if any(key == "index" or columns.is_key(key, chosen) for key in section.keys())  # noqa: SIM118
    }


def _without_nested(names: list[str], described: set[str], sections: Mapping[str, Section]) -> list[str]:
    """Return the names of the sections that may be the rows, so that none lies inside another.

    A list inside the rows is their attachments, unless its items have words or labels of their own, as those of the
    `described` sections do.
    """
    complete = [name for name in names if name in described and sections[name].count_naming_images(depth=0)]
    kept = []
    for name in names:
        holders = complete if name in described else names
        if not any(_is_inside(name, holder) for holder in holders):
            kept.append(name)
    return [name for name in kept if not any(_is_inside(other, name) for other in kept)]


def _describes_memes(keys: list[str]) -> bool:
    """Tell whether objects with these keys have a text or a label."""
    roles = columns.assign_roles(keys, {})
    return "text" in roles or "label" in roles


def _has_id(fields: object) -> bool:
    return isinstance(fields, dict) and "id" in fields


def _is_inside(name: str, outer: str) -> bool:
    """Tell whether the section `name` lies within the section `outer`. The whole document's name is empty."""
    return name != outer and name.startswith(f"{outer}." if outer else "")


def _collect(value: Any, name: str, sections: defaultdict[str, Section], chosen: Mapping[str, str], depth: int) -> None:
    """Add the lists of objects and the tables in `value` to `sections`, under their paths."""
    if depth > MAX_DEPTH:
        raise RecursionError
    if isinstance(value, list):
        objects = [item for item in value if isinstance(item, dict)]
        if objects:
            sections[name].groups.append(numbered(value))
    else:
        objects = [value]
        is_in_row = name.rpartition(".")[0] in sections
        groups = None if is_in_row or depth > _MAX_TABLE_DEPTH else as_table(value, chosen)
        if groups:
            sections[name].groups += groups
            return
    for fields in objects:
        for key, child in fields.items():
            if isinstance(child, dict | list):
                _collect(child, f"{name}.{key}" if name else key, sections, chosen, depth + 1)

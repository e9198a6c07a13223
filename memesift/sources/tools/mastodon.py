"""Read Mastodon's `outbox.json`."""

from collections.abc import Mapping

from memesift._core.markup import visible_text
from memesift.sources import columns
from memesift.sources.reader import Reader
from memesift.sources.rows import Record

_ROLES = {"post": "object.content", "image": "object.attachment.url"}


class Mastodon(Reader):
    """Each activity is a status or a boost. A status's post is its content warning and its words."""

    file_names = ("outbox.json",)
    is_chat = True
    knows_images = True

    @classmethod
    def wrote_record(cls, record: Record) -> bool:
        return record.fields.get("type") in ("Create", "Announce") and "object" in record.fields

    def tidy(self, record: Record) -> Record:
        """Return an activity whose status has, as its content, its warning and its words without HTML."""
        status = record.fields.get("object")
        if not isinstance(status, dict):
            return record
        warning = str(status.get("summary") or "")
        words = visible_text(str(status.get("content") or ""))
        post = f"{warning} {words}".strip()
        return record._replace(fields=record.fields | {"object": status | {"content": post}})

    def roles(self, chosen: Mapping[str, str]) -> dict[str, str]:
        """Return the column of each role, with a status's content as the post and its attachments as the images."""
        roles = super().roles(chosen)
        for role, name in _ROLES.items():
            if role not in chosen and name not in roles.values() and columns.find(name, self.columns):
                roles[role] = name
        return roles


READER = Mastodon

"""Read a chat's export: messages with senders, of which only some have an image."""

from collections.abc import Iterable, Mapping

from memesift.sources import columns
from memesift.sources.reader import Reader
from memesift.sources.readers.document import Document
from memesift.sources.readers.table import Table
from memesift.sources.rows import Record

_SENDERS = {"from", "from id", "sender", "sender name", "actor", "author name", "user"}


class Chat(Reader):
    """This reader takes a message's words for the post.

    If they were taken for the image's text, harmless words would stand in for what OCR reads.
    """

    is_chat = True

    @classmethod
    def wrote_file(cls, table: Table) -> bool:
        """Tell whether the table's rows are a document's list called `messages`."""
        return isinstance(table, Document) and (table.section or "").rpartition(".")[2] == "messages"

    @classmethod
    def wrote_record(cls, record: Record) -> bool:
        """Tell whether the record is of the type `message`, has a sender, and has no plain image column."""
        if record.fields.get("type") != "message" or not _has_sender(record.fields):
            return False
        return "image" not in record.fields and "img" not in record.fields

    def roles(self, chosen: Mapping[str, str]) -> dict[str, str]:
        """Return the column of each role, with the messages' words as the post unless the user says otherwise."""
        roles = super().roles(chosen)
        words = columns.find("content", self.columns) or columns.find("message", self.columns)
        if "text" not in chosen and _has_sender(self.columns):
            words = roles.pop("text", words)
        if words and "post" not in roles and "post" not in chosen and words not in roles.values():
            roles["post"] = words
            note = f"`{words}` is taken for the post beside the image, whose text OCR reads"
            self.notes.append(f"{self.table.path}: {note}")
        return roles


def _has_sender(names: Iterable[str]) -> bool:
    """Tell whether one of these column names is that of a message's sender."""
    return not _SENDERS.isdisjoint(map(columns.plain, names))

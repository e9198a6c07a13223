"""Read Telegram Desktop's `result.json`, of one chat or of a whole account."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from memesift._core.records import Problem
from memesift.sources.chat import Chat
from memesift.sources.image_decoding import has_image_suffix
from memesift.sources.rows import Fields, Record

_ALBUM_SIZE = 10
_SAME_IN_ALBUM = ("from", "from_id", "forwarded_from")
_MAX_ALBUM_GAP = 1  # seconds between two of its messages


class Telegram(Chat):
    file_names = ("result.json",)

    @classmethod
    def wrote_record(cls, record: Record) -> bool:
        is_service = record.fields.get("type") == "service" and "actor" in record.fields
        return is_service or ("from" in record.fields and super().wrote_record(record))

    @classmethod
    def wrote_file(cls, table: object) -> bool:
        """Return False, since only its messages tell Telegram's export from any other chat's."""
        return False

    def records(self, *, with_images: bool = True) -> Iterator[Record | Problem]:
        """Yield the messages, with an album's words on each of its images.

        An album is exported as one message for each image, and only one of them has the words.
        """
        album: list[Record] = []
        for record in super().records(with_images=with_images):
            if isinstance(record, Record):
                record = record._replace(fields=_as_read(record.fields))
            if album and not (isinstance(record, Record) and _continues(album, record.fields)):
                yield from _with_shared_words(album)
                album = []
            if isinstance(record, Record) and record.fields.get("photo"):
                album.append(record)
            else:
                yield record
        yield from _with_shared_words(album)

    def tidy(self, record: Record) -> Record:
        """Join a message's text and find its photo. A stream's messages come here without passing `records`."""
        return record._replace(fields=_as_read(record.fields))

    def roles(self, chosen: Mapping[str, str]) -> dict[str, str]:
        """Return the column of each role, with `photo` as the image unless the user has chosen another."""
        roles = super().roles(chosen)
        if "image" not in chosen and "photo" in self.columns:
            roles["image"] = "photo"
            self.knows_images = True
        return roles


def _as_read(message: Fields) -> Fields:
    """Join the pieces of a formatted text, and take an image that was sent as a file for the photo."""
    message = dict(message)
    if isinstance(message.get("text"), list):
        message["text"] = "".join(map(_piece, message["text"]))
    file = message.get("file")
    if isinstance(file, str) and not message.get("photo"):
        is_other_kind = "media_type" in message or re.search(r"\.\w{2,4}$", file)
        if has_image_suffix(file) or not is_other_kind:
            message["photo"] = file
    return message


def _piece(piece: Any) -> str:
    """Return the words of one piece of a formatted text."""
    return str(piece.get("text", "") if isinstance(piece, dict) else piece)


def _continues(album: list[Record], message: Fields) -> bool:
    """Tell whether a message is the next image of this album.

    The export does not mark albums. Their messages follow each other at once, from one sender.
    """
    last = album[-1].fields
    if len(album) == _ALBUM_SIZE or not message.get("photo"):
        return False
    if any(last.get(field) != message.get(field) for field in _SAME_IN_ALBUM):
        return False
    times = [str(fields.get("date_unixtime")) for fields in (last, message)]
    if all(time.isascii() and time.isdecimal() for time in times):
        return abs(float(times[1]) - float(times[0])) <= _MAX_ALBUM_GAP
    return "date" in message and last.get("date") == message["date"]


def _with_shared_words(album: list[Record]) -> list[Record]:
    """Give all of an album's messages its words. Where several have words, each keeps its own."""
    texts = [record.fields["text"] for record in album if record.fields.get("text")]
    if len(texts) != 1:
        return album
    return [record._replace(fields=record.fields | {"text": texts[0]}) for record in album]


READER = Telegram

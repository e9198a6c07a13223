"""A meme as a row of the catalog, and what a later source changes of it."""

from typing import Literal, NamedTuple

from memesift._core.records import Meme, both_address, digest


class MemeRow(NamedTuple):
    """What a source says of a meme, in the catalog's own form."""

    dataset: str
    id: str
    image: str
    image_hash: str | None
    text: str | None
    text_source: Literal["given", "ocr"] | None
    columns: str  # JSON
    listings: str  # JSON
    given_label: int | None
    post: str | None

    def hashes(self) -> tuple[str | None, str | None, str | None]:
        """Of its text, of both its image and its text, and of its post."""
        text = None if self.text is None else digest(self.text)
        return text, text and self.image_hash and both_address(self.image_hash, text), self.post and digest(self.post)


def merge(old: Meme, new: Meme, relisted: frozenset[str] = frozenset()) -> Meme:
    """`new`, with what only `old` knows. If `new` names splits, they replace those from the `relisted` sources."""
    relisted = relisted if new.listings else frozenset()
    listings = new.listings | {listing for listing in old.listings if listing[1] not in relisted}
    label = old.label if new.label is None else new.label
    merged = new.changed(
        label=label, columns={**old.columns, **new.columns}, listings=listings, post=new.post or old.post
    )
    is_reread = new.text is not None and old.text_source == "ocr"
    if new.text_source != "given" and not is_reread and old.text is not None and old.image_hash == new.image_hash:
        return merged.changed(text=old.text, text_source=old.text_source)
    return merged

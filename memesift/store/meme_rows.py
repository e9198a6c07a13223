"""A meme as a row of the catalog, and what a later source changes of it."""

from typing import Literal, NamedTuple

from memesift._core.records import Meme, both_address, content_address, digest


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
    plain_text: str | None  # None where it equals the text
    text_is_trusted: bool
    layout: str | None

    def hashes(self) -> tuple[str | None, str | None, str | None]:
        """Of its text, of both its image and its text, and of its post."""
        plain = self.text if self.plain_text is None else self.plain_text
        text = None if plain is None else digest(plain)
        return text, text and self.image_hash and both_address(self.image_hash, text), self.post and digest(self.post)

    def content(self) -> str:
        """Return the same as `Meme.content_key`."""
        text, _, post = self.hashes()
        given = text if self.text_source == "given" else None
        return content_address(self.image_hash, given, post)

    def is_outdated_by(self, new: "MemeRow") -> bool:
        """Tell whether `new` corrects something that this row's views were made of."""
        if self.image_hash != new.image_hash or (self.post and self.post != new.post):
            return True
        return self.text is not None and self.text != new.text


def merge(old: Meme, new: Meme, relisted: frozenset[str] = frozenset()) -> Meme:
    """`new`, with what only `old` knows. If `new` names splits, they replace those from the `relisted` sources."""
    relisted = relisted if new.listings else frozenset()
    listings = new.listings | {listing for listing in old.listings if listing[1] not in relisted}
    label = old.label if new.label is None else new.label
    merged = new.changed(
        label=label, columns={**old.columns, **new.columns}, listings=listings, post=new.post or old.post
    )
    is_same_image = old.image_hash == new.image_hash
    if is_same_image and new.layout is None:
        merged = merged.changed(layout=old.layout)
    is_reread = new.text is not None and old.text_source == "ocr"
    if new.text_source != "given" and not is_reread and old.text is not None and is_same_image:
        merged = merged.changed(text=old.text, text_source=old.text_source, text_is_trusted=old.text_is_trusted)
    if merged.text == old.text:  # it stays filed where its values are
        merged = merged.changed(plain_text=old.plain_text)
    return merged

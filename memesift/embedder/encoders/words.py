"""`words`: a meme's own text, as a feature that every store has and nothing encodes."""

from collections.abc import Mapping

from memesift._core.records import Identity, Value, View
from memesift.embedder.encoder import Encoder, Traits
from memesift.embedder.protocols import Advises, TakesGivenValues

WORDS = Identity(encoder="words", kind="text", reads="text", revision="", checkpoint="the meme's text")
# Captions that only a label file can give.
GIVEN_CAPTION = Identity(encoder="caption", kind="text", reads="image", revision="", checkpoint="the caption column")


class Words(Encoder, TakesGivenValues, Advises):
    name = "words"
    reads = "text"
    kind = "text"
    traits = Traits(requestable=False, trains_by_default=False)  # `train` adds it wherever a head takes text

    def given(self, view: View) -> Value | None:
        return None if view.text is None else Value(text=view.text)

    def advice(self, name: str, command: str, known: Mapping[str, Identity]) -> str:
        return f"have no text. Read it: {command} sbert"

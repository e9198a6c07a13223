"""`tags`: how near an `image` vector lies to each of a list of nameable concepts."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

from memesift._core.errors import InputError
from memesift._core.records import Array, Identity, Value, View, l2_normalise
from memesift.embedder import registry
from memesift.embedder.encoder import Encoded, Encoder, Traits
from memesift.embedder.encoders.image import ImageEncoder
from memesift.embedder.protocols import (
    Advises,
    HasFastPath,
    Part,
    SplitsIntoParts,
    advice_to_embed,
    fast_form,
    prompt_encoder,
)

_EXPLAINED = 3  # tags that an explanation names


class Tags(Encoder, HasFastPath, SplitsIntoParts):
    """A value holds each concept's cosine, and as its text the names of the nearest few.

    The 190 concepts are objects, actions, scenes and symbols, and never a person's race or religion. No image is
    encoded again, but each run loads the text tower. SigLIP reads text, so tags follow it unless they are inpainted.
    """

    name = "tags"
    options = {"concepts": 1, "named": 5}
    traits = Traits(modifiers=("fast", "inpaint"), derived=True)
    batch_size = 128

    @classmethod
    def of(cls, image: Identity) -> Identity:
        """Return the identity of the tags that are made from this image feature, which must have a text tower."""
        if prompt_encoder(image) is None:
            raise InputError(f"`tags` needs a text tower, and {image.checkpoint} has none. Use CLIP or SigLIP.")
        return replace(image, encoder=cls.name, options=cls.options, parents=(image,))

    @classmethod
    def identify(cls, checkpoint: str | None, decoder_version: int) -> Identity:
        return cls.of(ImageEncoder.identify(checkpoint, decoder_version))

    @classmethod
    def choose(cls, name: str, checkpoint: str | None, known: Mapping[str, Identity], decoder_version: int) -> Identity:
        """Return the identity for a request. A new `tags.X` is made from a known `image.X`, or else from `image`."""
        image = known.get(name.replace(cls.name, ImageEncoder.name, 1)) or known.get(ImageEncoder.name)
        if image and name not in known and not checkpoint:
            return cls.of(image)
        return super().choose(name, checkpoint, known, decoder_version)

    @property
    def _image(self) -> Identity:
        """Return the image feature that these tags are made from."""
        return self.identity.parents[0]

    def fast(self) -> Identity:
        return replace(self.identity, parents=(fast_form(self._image),))

    def concepts(self) -> list[str]:
        """Return the concepts' names in the order of a value's scores. A numbered list never changes."""
        file = Path(__file__).with_name(f"concepts-{self.identity.options['concepts']}.txt")
        lines = [line for line in file.read_text(encoding="utf-8").splitlines() if not line.startswith("#")]
        names = [name.strip() for name in ",".join(lines).split(",")]
        return [name for name in names if name]

    def load(self, device: str) -> None:
        import numpy as np

        self._names = self.concepts()
        tower = registry.load(cast(Identity, prompt_encoder(self._image)), device)
        prompts = [f"a picture of {name}." for name in self._names]
        size = tower.batch_size
        batches = [Encoded.of(tower.encode(prompts[start : start + size])) for start in range(0, len(prompts), size)]
        self._vectors = l2_normalise(np.concatenate([batch.to_numpy() for batch in batches]))  # (concepts, d)

    def encode(self, batch: Sequence[Sequence[Value]]) -> Encoded:
        import numpy as np

        cosines = l2_normalise(np.array([image.array for (image,) in batch])) @ self._vectors.T  # (n, concepts)
        nearest = np.argsort(-cosines)[:, : int(self.identity.options["named"])].tolist()
        texts = [", ".join(self._names[index] for index in row) for row in nearest]
        return Encoded(arrays=cosines, texts=texts)

    def parts(self, value: Array, *, detailed: bool) -> list[Part]:
        """Return one part for all tags, or if `detailed` one for each of the nearest few and one for the rest."""
        order = (-value).argsort()
        if not detailed:
            return [Part("tags", order)]
        names = self.concepts()
        named = [Part(f"tag: {names[order[rank]]}", order[rank : rank + 1]) for rank in range(_EXPLAINED)]
        return [*named, Part("other tags", order[_EXPLAINED:])]


class TagNames(Encoder, Advises):
    """The names of the top tags, which stand in for a caption. They are part of the tags' values."""

    name = "tag_names"
    kind = "text"
    traits = Traits(requestable=False, kept_in_parent=True, part_name="caption")

    def training_note(self, name: str, views: Sequence[View]) -> str:
        return f"`{name}` is the names of the top tags, since the store has no captions"

    def advice(self, name: str, command: str, known: Mapping[str, Identity]) -> str:
        return advice_to_embed(self.identity.parents[0], name.replace("caption", "tags", 1), command, known)


def tags_as_captions(features: Mapping[str, Identity]) -> dict[str, Identity]:
    """Return a feature `caption.X` of the top tags' names for each feature `tags.X` among these."""
    captions = {}
    for name, feature in features.items():
        if feature.encoder == Tags.name:
            tag_names = replace(feature, encoder=TagNames.name, kind="text", options={}, parents=(feature,))
            captions[name.replace("tags", "caption", 1)] = tag_names
    return captions

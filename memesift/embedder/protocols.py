"""What only some encoders can do. An encoder opts in to a protocol by inheriting from it.

The functions after each protocol ask any feature's encoder, and give the default answer for one that has not opted in.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

from memesift._core.errors import InputError
from memesift._core.records import (
    IMAGE_MODALITY,
    JOINT,
    Array,
    Identity,
    PolicyScore,
    PolicyText,
    Value,
    View,
    l2_normalise,
)
from memesift.embedder.encoder import Encoded, Encoder, Map, Options
from memesift.embedder.registry import encoder_of, traits_of

if TYPE_CHECKING:
    from memesift.embedder.runtime.tracing import Trace
    from memesift.embedder.tokenising import Tokeniser

UNKNOWN_SPACE_RANK = 5  # in a search, plug-ins and imported vectors come after the built-in features
# Of the first token's probability. With less, a judge is not answering its question.
MIN_YES_OR_NO = 0.25


# Running


class Overlapping(ABC):
    """An encoder that works in threads of its own, so that others can use the device meanwhile."""

    @abstractmethod
    def start(self, batch: Sequence[Any], on_workers: Map) -> Callable[[], Encoded]:
        """Start to encode, and return a function that waits for the values."""


class Compilable(ABC):
    """An encoder whose network can be made faster, at a cost that only a long job repays."""

    @abstractmethod
    def compile(self) -> None:
        """Compile the loaded network, which may take a minute."""


class SentenceEncoder(ABC):
    """A text encoder that knows its languages, and may let worker processes tokenise for it."""

    tokeniser: Tokeniser | None = None  # once `load` has set it, `encode` may get `Tokens` in place of a text

    @property
    @abstractmethod
    def languages(self) -> frozenset[str]:
        """Return the ISO 639-1 codes of the languages that it was trained on, or none if they are unknown."""


def tokeniser_of(loaded: Encoder) -> Tokeniser | None:
    """Return the tokeniser that worker processes can run for a loaded encoder, if it has one."""
    return loaded.tokeniser if isinstance(loaded, SentenceEncoder) else None


def languages_of(feature: Identity) -> frozenset[str]:
    """Return the ISO 639-1 codes of the languages that a feature's encoder learned, or none if they are unknown."""
    encoder = encoder_of(feature)
    return encoder.languages if isinstance(encoder, SentenceEncoder) else frozenset()


# Other forms of a feature


class HasFastPath(ABC):
    """An encoder with a quick, lossy way to compute its feature. The values of both ways lie in the same space."""

    fast_options: ClassVar[Options] = {}  # what +fast adds to its identity

    @abstractmethod
    def fast(self) -> Identity:
        """Return the identity of the fast form, or its own where its checkpoint has no such form."""


def fast_form(feature: Identity) -> Identity:
    """Return the same feature by its quick, lossy path, or unchanged if it has none."""
    encoder = encoder_of(feature)
    return encoder.fast() if isinstance(encoder, HasFastPath) else feature


def exact_form(feature: Identity) -> Identity:
    """Return the same feature without the options that its fast path adds."""
    encoder = encoder_of(feature)
    if not isinstance(encoder, HasFastPath):
        return feature
    options = {name: value for name, value in feature.options.items() if name not in encoder.fast_options}
    return replace(feature, options=options)


class HasEarlierVersions(ABC):
    """An encoder that has been improved, and whose older values are still good to use."""

    @abstractmethod
    def earlier_versions(self) -> list[Identity]:
        """Return the identities under which older stores hold this feature, the newest first."""


def earlier_versions(feature: Identity) -> list[Identity]:
    """Return the identities under which older stores hold a feature, the newest first."""
    encoder = encoder_of(feature)
    return encoder.earlier_versions() if isinstance(encoder, HasEarlierVersions) else []


def inpainted_form(feature: Identity, ocr: Identity) -> Identity:
    """Return the same feature of the image with the text that `ocr` finds painted out."""
    from memesift.embedder.inpaint import VERSION

    if traits_of(feature).derived:
        return replace(feature, parents=(inpainted_form(feature.parents[0], ocr),))
    if "inpaint" in feature.options:
        return feature
    if "fast" in feature.options:
        raise InputError("+inpaint and +fast don't go together. Name the checkpoint, as in image.clean=NAME+inpaint.")
    return replace(feature, options={**feature.options, "inpaint": VERSION}, parents=(ocr,))


def stored_form(feature: Identity) -> Identity:
    """Return the identity under which a feature's values are cached. A post's words are a text like any other."""
    if feature.reads == "post":
        return replace(feature, reads="text")
    if feature.parents and traits_of(feature).kept_in_parent:
        return feature.parents[0]
    return feature


# Policies


def prompt_encoder(feature: Identity) -> Identity | None:
    """Return the text feature that puts words, such as a policy's lines, into this feature's space, if there is one."""
    encoder = encoder_of(feature)
    text_tower = encoder.traits.text_tower
    if text_tower:
        return replace(feature, encoder=text_tower, reads="text", decoder_version=None, options={}, parents=())
    if encoder.embeds_policy and encoder.reads == "text":
        return feature
    return None


class ScoresPolicy(ABC):
    """An encoder whose values already hold a score of how far a meme breaks a policy."""

    @abstractmethod
    def policy_score(self, policy: PolicyText, flagged: Array | None) -> PolicyScore | None:
        """Say how to read that score. `flagged` (p, d) holds the lines to flag, if the feature can embed them."""


class AnswersPolicy(ScoresPolicy):
    """An encoder that is asked about a policy, which is therefore part of its identity."""

    @abstractmethod
    def with_policy(self, policy: PolicyText, *, default: bool) -> Identity:
        """Return the same feature under this policy. A `default` policy does not replace one that it has."""

    @abstractmethod
    def for_heads(self, answers: Array) -> Array:
        """Return its values (n, d) in a form that keeps their sizes when a head scales each row to length 1."""


def with_policy(feature: Identity, policy: PolicyText, *, default: bool) -> Identity:
    """Return a feature under this policy if it answers one, and else unchanged. A `default` one replaces no other."""
    encoder = encoder_of(feature)
    return encoder.with_policy(policy, default=default) if isinstance(encoder, AnswersPolicy) else feature


def for_heads(feature: Identity, vectors: Array) -> Array:
    """Return a feature's vectors (n, d) as a head takes them. Only answers to a policy are changed."""
    encoder = encoder_of(feature)
    return encoder.for_heads(vectors) if isinstance(encoder, AnswersPolicy) else vectors


# Search and near-duplicates


def search_rank(feature: Identity) -> int | None:
    """Return a feature's place among those that `similar` searches by, or None if it is searched only when named.

    The lowest rank of each side is used. The banks' cosines were chosen for image features of rank 0.
    """
    return UNKNOWN_SPACE_RANK if feature.plugin else traits_of(feature).search_rank


class PerceptualHash(ABC):
    """An encoder whose values are hashes, of which near-duplicate images have similar ones."""

    @abstractmethod
    def as_vectors(self, values: Sequence[Value]) -> tuple[Array, float]:
        """Return the hashes as vectors (n, d), and the least cosine between near-duplicates."""


def finds_duplicates(feature: Identity) -> bool:
    """Tell whether a feature's values can show that two images are near-duplicates."""
    if feature.kind == "text":
        return isinstance(encoder_of(feature), PerceptualHash)
    return feature.reads == "image"


def duplicate_space(feature: Identity, values: Sequence[Value]) -> tuple[Array, float | None]:
    """Return vectors (n, d) for finding near-duplicates, and their least cosine if it is not the usual one."""
    import numpy as np

    encoder = encoder_of(feature)
    if isinstance(encoder, PerceptualHash):
        return encoder.as_vectors(values)
    if search_rank(feature) == 0:
        return np.array([value.array for value in values]), None
    # Many other features crowd into a narrow cone, where all would be near-duplicates, so the mean is taken out.
    pooled = l2_normalise(np.array([np.atleast_2d(np.asarray(value.array)).mean(axis=0) for value in values]))
    return pooled - pooled.mean(axis=0), None


# Values that are given or missing


class TakesGivenValues(ABC):
    """An encoder whose value a meme may bring along. Such a value is neither encoded nor stored."""

    @abstractmethod
    def given(self, view: View) -> Value | None:
        """Return the value that this view's meme brings along, if it does."""


def given_values(feature: Identity, views: Sequence[View]) -> list[Value | None]:
    """Return, for each view, the value of a feature that its meme brings along, or None."""
    encoder = encoder_of(feature)
    if isinstance(encoder, TakesGivenValues):
        return [encoder.given(view) for view in views]
    return [None] * len(views)


def is_given(feature: Identity, view: View) -> bool:
    """Tell whether a view's meme brings its value of a feature along."""
    return given_values(feature, [view])[0] is not None


class Advises(ABC):
    """An encoder with its own words for users, since its values don't simply come from `embed`."""

    @abstractmethod
    def advice(self, name: str, command: str, known: Mapping[str, Identity]) -> str:
        """End the sentence "N memes ..." for those that lack it, as `advice_to_embed` does for other encoders."""

    def refusal(self) -> str | None:
        """Say what a meme without a value lacks, if no value can be encoded for it."""
        return None

    def training_note(self, name: str, views: Sequence[View]) -> str | None:
        """Return what someone who trains on these views of the feature `name` should know."""
        return None


def advice_to_embed(feature: Identity, name: str, command: str, known: Mapping[str, Identity]) -> str:
    """End the sentence "N memes ..." for those that lack a feature. `command` adds some to the `known` ones."""
    request = name if name in known else f"{name}={feature.spec}"
    return f"lack `{name}` from {feature.spec} at {feature.revision[:15]}. Add it with: {command} {request}"


# Explanations


@dataclass(frozen=True)
class Part:
    """Columns of a feature that an explanation counts together. Parts of one name are joined across features."""

    name: str
    columns: Array | None = None  # None for all


class SplitsIntoParts(ABC):
    """An encoder that names the parts of its values for an explanation."""

    @abstractmethod
    def parts(self, value: Array, *, detailed: bool) -> list[Part]:
        """Split one meme's value so that each column is in one part. Only `detailed` parts may differ between memes."""


def parts_of(feature: Identity, value: Array, *, detailed: bool) -> list[Part]:
    """Split one meme's value into the parts that get Shapley values. Most features are a single part."""
    encoder = encoder_of(feature)
    if isinstance(encoder, SplitsIntoParts):
        return encoder.parts(value, detailed=detailed)
    modality = {"image": IMAGE_MODALITY, "both": JOINT}.get(feature.reads, feature.reads)
    return [Part(encoder.traits.part_name or modality)]


class Differentiable(ABC):
    """An encoder through which Integrated Gradients can reach the pixels or the words."""

    @property
    def may_trace(self) -> bool:
        """Tell, without loading the encoder, whether `trace` is worth trying."""
        return True

    @abstractmethod
    def trace(self, item: Any, *, zero: bool) -> Trace | None:
        """Return the encoder as a differentiable function of an image or a text, or None if its checkpoint can't be.

        With `zero`, the words' baseline is zero vectors, and else padding tokens.
        """


def is_differentiable(feature: Identity) -> bool:
    """Tell, without loading its encoder, whether a feature may have a trace."""
    encoder = encoder_of(feature)
    return isinstance(encoder, Differentiable) and encoder.may_trace


def trace_of(loaded: Encoder, item: Any, *, zero: bool) -> Trace | None:
    """Return a loaded encoder as a differentiable function of an image or a text, if it can be one."""
    return loaded.trace(item, zero=zero) if isinstance(loaded, Differentiable) else None

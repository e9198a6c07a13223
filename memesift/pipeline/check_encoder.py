"""`check_encoder` tests whether an encoder does what the engine relies on."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from joblib.externals import loky

from memesift._core.errors import require
from memesift._core.records import Array, Identity, Meme, Problem, Value, l2_normalise
from memesift.embedder import registry
from memesift.embedder.encoder import Encoder
from memesift.embedder.protocols import is_differentiable, parts_of, prompt_encoder, stored_form, trace_of
from memesift.embedder.runner import Runner, needs_image
from memesift.embedder.runtime.probes import probes
from memesift.pipeline.engine.feature_specs import choose_features
from memesift.pipeline.views.whole import encode_wholes
from memesift.sources import frames

_TEXTS = ["A short one", "", "word " * 300]
MAX_PREPROCESS_BYTES = 100_000


def check_encoder(encoder: type[Encoder] | str, checkpoint: str | None = None, *, device: str = "cpu") -> None:
    """Run an encoder, or the installed one of this name, on three generated memes. A class is registered first.

    Raises `AssertionError` with the rule that it breaks: each input gets one finite value of the declared kind, values
    differ between inputs and don't depend on the batch, and `preprocess` can travel to a worker process.
    """
    name = encoder if isinstance(encoder, str) else registry.register_encoder(encoder).name
    request = f"{name}={checkpoint}" if checkpoint else name
    identity = choose_features([request], {})[name]
    check_identity(identity, Runner(device))


def check_identity(identity: Identity, runner: Runner) -> None:
    """Run the checks of `check_encoder` on the encoder of this feature. Raise `AssertionError` for a broken rule."""
    encoder = registry.encoder_of(identity)
    restored = Identity.from_json(json.loads(json.dumps(identity.to_json())))
    require(restored.key == identity.key, "its options must survive JSON")
    require(encoder.kind == identity.kind, "its identity must be as it declares")
    images = [image.resize((200 + 60 * number, 260)) for number, image in enumerate(probes(len(_TEXTS)))]
    memes = [
        Meme(dataset="set", id=str(number), image=Path(), text=text, content=frames.file_of(image))
        for number, (image, text) in enumerate(zip(images, _TEXTS, strict=True))
    ]
    first_value = _check_values(identity, memes, runner)
    _check_parts(identity, first_value)
    if needs_image(encoder) and stored_form(identity) == identity:
        _check_preprocess(runner.encoder(identity))
    text_encoder = prompt_encoder(identity)
    if text_encoder:
        (prompt,) = runner.encode(text_encoder, ["a goat"])
        require(np.shape(getattr(prompt, "array", ())) == first_value.shape, "a policy's lines must lie in its space")
    if is_differentiable(identity):
        first_input = _TEXTS[0] if identity.reads == "text" else images[0]
        trace = trace_of(runner.encoder(identity), first_input, zero=False)
        if trace:
            traced = trace.forward(trace.input).detach().numpy()
            require(_agree(traced, first_value[None]), "its trace must give its value")


def _check_values(identity: Identity, memes: Sequence[Meme], runner: Runner) -> Array:
    """Check that the memes' values differ, and don't depend on the batch. Return the first meme's, as an array."""
    together = _encode(identity, memes, runner)
    alone = [_encode(identity, [meme], runner)[0] for meme in memes]
    details = [value.details for value in together]
    require(json.loads(json.dumps(details)) == details, "its details must survive JSON")
    if identity.kind == "text":
        texts = [value.text for value in together]
        require(all(isinstance(text, str) for text in texts), "its kind is text, so it must give strings")
        require(len(set(texts)) > 1, "its values must differ between inputs")
        require(texts == [value.text for value in alone], "a value must not depend on the rest of its batch")
        return np.array(texts[:1])
    arrays = _stack(identity, together)
    require(not np.allclose(arrays[0], arrays[2], atol=1e-3), "its values must differ between inputs")
    require(_agree(arrays, _stack(identity, alone)), "a value must not depend on the rest of its batch")
    return np.asarray(arrays[0])


def _check_parts(identity: Identity, value: Array) -> None:
    """Check that the parts into which an explanation splits a value cover each of its columns once."""
    for detailed in (False, True):
        columns: list[int] = []
        for part in parts_of(identity, value, detailed=detailed):
            columns.extend(range(len(value)) if part.columns is None else part.columns)
        require(sorted(columns) == list(range(len(value))), "its parts must cover a value once")


def _check_preprocess(encoder: Encoder) -> None:
    """Check that `preprocess` is small enough to send to a worker process, unless it is a bound method."""
    preprocess = encoder.preprocess
    if hasattr(preprocess, "__self__"):
        return
    size = len(loky.backend.reduction.dumps(preprocess))
    require(size < MAX_PREPROCESS_BYTES, "`preprocess` goes to worker processes, so it must not hold the model")


def _encode(identity: Identity, memes: Sequence[Meme], runner: Runner) -> list[Value]:
    """Encode the memes together, without a store, and require that none fails."""
    values: list[Value] = []
    for batch in encode_wholes(memes, [identity], None, runner):
        problems = [str(item) for item in batch.items if isinstance(item, Problem)]
        require(not problems, f"it must encode every meme, an empty or a long text too: {problems}")
        views = [meme.whole() for meme in batch.memes]
        values += [value for value in batch.cache.values(views, identity) if value]
    return values


def _stack(identity: Identity, values: Sequence[Value]) -> Array:
    """Stack the values into one float32 array, and require that they share a shape that suits the feature's kind."""
    shapes = {np.shape(np.asarray(value.array)) for value in values}
    rule = f"its kind is {identity.kind}, and its values have the shapes {shapes}"
    require(len(shapes) == 1, rule)
    (shape,) = shapes
    require(len(shape) == 1 if identity.kind == "vector" else len(shape) > 1, rule)
    return np.array([value.array for value in values], dtype=np.float32)


def _agree(first: Array, second: Array) -> bool:
    """Tell whether each row of one array matches that of the other, to a cosine of 0.999 and within 2% in length."""
    first = first.reshape(len(first), -1)
    second = second.reshape(len(first), -1)
    squared_distances = np.square(l2_normalise(first) - l2_normalise(second)).sum(axis=1)
    same_direction = squared_distances.max() < 2 * (1 - 0.999)
    same_length = np.allclose(np.linalg.norm(first, axis=1), np.linalg.norm(second, axis=1), rtol=0.02)
    return bool(same_direction and same_length)

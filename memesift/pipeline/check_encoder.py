"""`check_encoder`: what the engine relies on, tried on any encoder."""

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
    check_identity(choose_features([f"{name}={checkpoint}" if checkpoint else name], {})[name], Runner(device))


def check_identity(identity: Identity, runner: Runner) -> None:
    encoder = registry.encoder_of(identity)
    restored = Identity.from_json(json.loads(json.dumps(identity.to_json())))
    require(restored.key == identity.key, "its options must survive JSON")
    require(encoder.kind == identity.kind, "its identity must be as it declares")
    images = [image.resize((200 + 60 * number, 260)) for number, image in enumerate(probes(len(_TEXTS)))]
    memes = [
        Meme("set", str(number), Path(), text=text, content=frames.file_of(image))
        for number, (image, text) in enumerate(zip(images, _TEXTS, strict=True))
    ]
    together = _values(identity, memes, runner)
    alone = [_values(identity, [meme], runner)[0] for meme in memes]
    details = [value.details for value in together]
    require(json.loads(json.dumps(details)) == details, "its details must survive JSON")
    if identity.kind == "text":
        texts = [value.text for value in together]
        require(all(isinstance(text, str) for text in texts), "its kind is text, so it must give strings")
        require(len(set(texts)) > 1, "its values must differ between inputs")
        require(texts == [value.text for value in alone], "a value must not depend on the rest of its batch")
        first = np.array(texts[:1])
    else:
        arrays = _arrays(identity, together)
        require(not np.allclose(arrays[0], arrays[2], atol=1e-3), "its values must differ between inputs")
        require(_agree(arrays, _arrays(identity, alone)), "a value must not depend on the rest of its batch")
        first = arrays[0]
    for detailed in (False, True):
        parts = parts_of(identity, first, detailed=detailed)
        columns = np.concatenate([np.arange(len(first)) if part.columns is None else part.columns for part in parts])
        require(sorted(columns) == list(range(len(first))), "its parts must cover a value once")
    if needs_image(encoder) and stored_form(identity) == identity:
        preprocess = runner.encoder(identity).preprocess
        size = 0 if hasattr(preprocess, "__self__") else len(loky.backend.reduction.dumps(preprocess))
        require(size < MAX_PREPROCESS_BYTES, "`preprocess` goes to worker processes, so it must not hold the model")
    text_encoder = prompt_encoder(identity)
    if text_encoder:
        (prompt,) = runner.encode(text_encoder, ["a goat"])
        require(np.shape(getattr(prompt, "array", ())) == first.shape, "a policy's lines must lie in its space")
    if is_differentiable(identity):
        trace = trace_of(runner.encoder(identity), _TEXTS[0] if identity.reads == "text" else images[0], zero=False)
        traced = trace.forward(trace.input).detach().numpy() if trace else None
        require(traced is None or _agree(traced, first[None]), "its trace must give its value")


def _values(identity: Identity, memes: Sequence[Meme], runner: Runner) -> list[Value]:
    values: list[Value] = []
    for batch in encode_wholes(memes, [identity], None, runner):
        problems = [str(item) for item in batch.items if isinstance(item, Problem)]
        require(not problems, f"it must encode every meme, an empty or a long text too: {problems}")
        values += filter(None, batch.cache.values([meme.whole() for meme in batch.memes], identity))
    return values


def _arrays(identity: Identity, values: Sequence[Value]) -> Array:
    shapes = {np.shape(np.asarray(value.array)) for value in values}
    fits = len(shapes) == 1 and (len(min(shapes)) == 1 if identity.kind == "vector" else len(min(shapes)) > 1)
    require(fits, f"its kind is {identity.kind}, and its values have the shapes {shapes}")
    return np.array([value.array for value in values], dtype=np.float32)


def _agree(some: Array, others: Array) -> bool:
    """To a cosine of 0.999, and in length."""
    some, others = some.reshape(len(some), -1), others.reshape(len(some), -1)
    near = np.square(l2_normalise(some) - l2_normalise(others)).sum(axis=1).max() < 2 * (1 - 0.999)
    return bool(near and np.allclose(np.linalg.norm(some, axis=1), np.linalg.norm(others, axis=1), rtol=0.02))

"""Run an encoder directly, without the runner's rounding to float16."""

from PIL import Image

from memesift._core.records import Value
from memesift.embedder.encoder import Encoded
from memesift.embedder.registry import load
from memesift.pipeline.engine.feature_specs import choose_features


def encoder(request, device="cpu"):
    return load(*choose_features([request], {}).values(), device)


def encode(loaded, items):
    encoded = Encoded.of(
        loaded.encode([loaded.preprocess(one) if isinstance(one, Image.Image) else one for one in items])
    )
    parts = None if encoded.arrays is None else encoded.to_numpy(), encoded.texts, encoded.details
    return [Value(*(None if part is None else part[row] for part in parts)) for row in range(len(items))]


def pixels(loaded, images):
    """As its network takes them."""
    return loaded.inputs.normalised(loaded.inputs.tensors(list(map(loaded.preprocess, images))))["pixel_values"]

"""Run an encoder directly, without the runner's rounding to float16."""

from PIL import Image

from memesift._core.records import Value
from memesift.embedder.encoder import Encoded
from memesift.embedder.registry import load
from memesift.pipeline.engine.feature_specs import choose_features


def encoder(request, device="cpu"):
    return load(*choose_features([request], {}).values(), device)


def encode(loaded, items):
    """Return a `Value` for each item. Images are preprocessed first."""
    batch = [loaded.preprocess(item) if isinstance(item, Image.Image) else item for item in items]
    encoded = Encoded.of(loaded.encode(batch))
    absent = [None] * len(items)
    arrays = absent if encoded.arrays is None else encoded.to_numpy()
    rows = zip(arrays, encoded.texts or absent, encoded.details or absent, strict=True)
    return [Value(array=array, text=text, details=details) for array, text, details in rows]


def pixels(loaded, images):
    """Return images as the encoder's network takes them."""
    return loaded.inputs.normalised(loaded.inputs.tensors(list(map(loaded.preprocess, images))))["pixel_values"]

"""Any vision backbone of transformers or timm, as a network from pixels to one vector."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn

from memesift._core.records import Identity
from memesift.embedder import checkpoints
from memesift.embedder.checkpoints.loading import with_missing_keys
from memesift.embedder.runtime.image_inputs import ImageInputs
from memesift.embedder.runtime.tower import Tensors

Backbone = tuple[ImageInputs, nn.Module, Callable[[Tensors], Tensor]]


def load(identity: Identity) -> Backbone:
    """Load a backbone. Return its preprocessing, its network, and a function from normalised pixels to vectors."""
    load_backbone = _load_timm if identity.options["backbone"] == "timm" else _load_transformers
    inputs, network, forward = load_backbone(identity)
    with torch.no_grad():  # so that one that can't work is refused now, and not for every meme
        network.eval()
        forward(inputs.blank(64, 48))
    return inputs, network, forward


def from_transform(transform: Any) -> ImageInputs:
    """Make image inputs from a torchvision transform that ends with a conversion to a tensor and a normalisation."""
    from torchvision.transforms import Compose

    *on_pixels, _to_tensor, normalise = transform.transforms
    mean = np.asarray(normalise.mean).tolist()
    std = np.asarray(normalise.std).tolist()
    return ImageInputs(Compose([*on_pixels, np.asarray]), mean, std)


def _load_timm(identity: Identity) -> Backbone:
    """Load a timm network with its evaluation transform. Its vector is the pooled features before the classifier."""
    from timm.data import create_transform, resolve_model_data_config

    from memesift.embedder.checkpoints import timm_models

    network = timm_models.load(identity)

    def forward(batch: Tensors) -> Tensor:
        pooled: Tensor = network.forward_head(network.forward_features(batch["pixel_values"]), pre_logits=True)
        return pooled

    transform = create_transform(**resolve_model_data_config(network))
    return from_transform(transform), network, forward


def _load_transformers(identity: Identity) -> Backbone:
    """Load a transformers backbone, whose vector is its pooler's output.

    Without a trained pooler, it is the class token, or else the mean of the tokens or of the feature map.
    """
    folder = checkpoints.fetch(identity)
    model, missing = with_missing_keys(transformers.AutoModel, folder, unused=("pooler",))
    if model.main_input_name != "pixel_values":
        raise ValueError(f"it is a {model.config.model_type} model, which is no vision backbone")
    if hasattr(model.config, "mask_ratio"):
        model.config.mask_ratio = 0.0  # a masked autoencoder would drop patches at random
    has_class_token = any(name.endswith(("cls_token", "class_embedding")) for name, _ in model.named_parameters())

    def forward(batch: Tensors) -> Tensor:
        output = model(**batch)
        pooled = getattr(output, "pooler_output", None)
        if pooled is not None and not missing:
            return torch.flatten(pooled, 1)
        states: Tensor = output.last_hidden_state  # (n, t, d), or (n, d, h, w)
        if states.ndim == 4:
            return states.mean(dim=(2, 3))
        if has_class_token:
            return states[:, 0]
        return states.mean(dim=1)

    return ImageInputs.from_folder(folder), model, forward

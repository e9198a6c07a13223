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
    inputs, network, forward = (_timm if identity.options["backbone"] == "timm" else _transformers)(identity)
    with torch.no_grad():  # so that one that can't work is refused now, and not for every meme
        network.eval()
        forward(inputs.blank(64, 48))
    return inputs, network, forward


def from_transform(transform: Any) -> ImageInputs:
    """From torchvision steps that end with a conversion to a tensor and a normalisation."""
    from torchvision.transforms import Compose

    *on_pixels, _to_tensor, normalise = transform.transforms
    mean, std = (np.asarray(moment).tolist() for moment in (normalise.mean, normalise.std))
    return ImageInputs(Compose([*on_pixels, np.asarray]), mean, std)


def _timm(identity: Identity) -> Backbone:
    """The pooled features before the classifier, with the checkpoint's own evaluation transform."""
    from timm.data import create_transform, resolve_model_data_config

    from memesift.embedder.checkpoints import timm_models

    network = timm_models.load(identity)

    def forward(batch: Tensors) -> Tensor:
        pooled: Tensor = network.forward_head(network.forward_features(batch["pixel_values"]), pre_logits=True)
        return pooled

    return from_transform(create_transform(**resolve_model_data_config(network))), network, forward


def _transformers(identity: Identity) -> Backbone:
    """The pooler's output. Without a trained pooler, the class token, or else the mean of the tokens or the map."""
    folder = checkpoints.fetch(identity)
    model, missing = with_missing_keys(transformers.AutoModel, folder, unused=("pooler",))
    if model.main_input_name != "pixel_values":
        raise ValueError(f"it is a {model.config.model_type} model, which is no vision backbone")
    if hasattr(model.config, "mask_ratio"):
        model.config.mask_ratio = 0.0  # a masked autoencoder would drop patches at random
    has_class_token = any(name.endswith(("cls_token", "class_embedding")) for name, _ in model.named_parameters())

    def forward(batch: Tensors) -> Tensor:
        output = model(**batch)
        if not missing and (pooled := getattr(output, "pooler_output", None)) is not None:
            return torch.flatten(pooled, 1)
        states: Tensor = output.last_hidden_state  # (n, t, d), or (n, d, h, w)
        return states.mean(dim=(2, 3)) if states.ndim == 4 else states[:, 0] if has_class_token else states.mean(dim=1)

    return ImageInputs.from_folder(folder), model, forward

"""A vision transformer as a source of tokens. The `tokens` feature runs it, and end-to-end training tunes it."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import torch
import transformers
from torch import Tensor, nn

from memesift.embedder.checkpoints.loading import pretrained


class VisionTokens(nn.Module):
    def __init__(self, tower: Any, grid: int) -> None:
        """Wrap a vision transformer. A `grid` above 0 averages its patches down to that many on each side."""
        super().__init__()
        self.tower = tower
        self.grid = grid

    def forward(self, pixels: Tensor) -> Tensor:
        """Turn normalised images (n, 3, h, w) into tokens (n, t, d)."""
        tokens: Tensor = self.tower(pixel_values=pixels).last_hidden_state
        side = math.isqrt(tokens.shape[1])
        if not 0 < self.grid < side:
            return tokens
        extras = tokens[:, : -(side**2)]  # a class token comes first
        patches = tokens[:, -(side**2) :]
        # The windows of `adaptive_avg_pool2d`, which MPS refuses unless the grid divides the side.
        windows = [slice(i * side // self.grid, math.ceil((i + 1) * side / self.grid)) for i in range(self.grid)]
        patches = patches.reshape(len(tokens), side, side, -1)
        rows = torch.stack([patches[:, window].mean(dim=1) for window in windows], dim=1)
        pooled = torch.stack([rows[:, :, window].mean(dim=2) for window in windows], dim=2)  # (n, grid, grid, d)
        return torch.cat([extras, pooled.flatten(1, 2)], dim=1)

    def to_json(self) -> dict[str, Any]:
        """Describe the architecture, without its weights."""
        config = {name: value for name, value in self.tower.config.to_dict().items() if name != "_name_or_path"}
        return {"class": type(self.tower).__name__, "config": config, "grid": self.grid}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        """Build the architecture that `to_json` described, with random weights."""
        architecture = getattr(transformers, fields["class"], None)
        if not (isinstance(architecture, type) and issubclass(architecture, transformers.PreTrainedModel)):
            raise ValueError(f"transformers has no model called {fields['class']}")
        tower: Any = architecture
        # Such a setting can name a kernel on the hub, which transformers would download and run.
        config = {name: value for name, value in fields["config"].items() if "implementation" not in name}
        return cls(tower(tower.config_class.from_dict(config)), fields["grid"])


def load_vision(folder: Path, grid: int) -> VisionTokens:
    """Load the vision transformer of a checkpoint, and leave out any text model."""
    model = pretrained(transformers.AutoModel, folder, unused=("text_model", "pooler"))
    tower = getattr(model, "image_encoder", getattr(model, "vision_model", model))
    if not hasattr(tower.config, "patch_size"):
        raise ValueError(f"it is a {model.config.model_type} model, and holds no vision transformer")
    return VisionTokens(tower, grid)

"""A stance adapter: low-rank updates (LoRA) to a sentence encoder's layers, and a linear readout of its mean token.

Its file holds `LAYER.down` (r, in) and `LAYER.up` (out, r) for each linear layer, `readout.weight` and `readout.bias`.
"""

import hashlib
import re
from pathlib import Path

from safetensors import safe_open

SHIPPED = Path(__file__).with_name("adapters")
OWN = "stance.safetensors"  # in a checkpoint's folder

_MARKUP = re.compile(r"</?\w+>")


def normalise(text: str) -> str:
    """Lower-case a text and blank out tags such as `<sep>`. Each character keeps its place, for attribution."""
    lowered = text.lower() if text.isascii() else "".join(character.lower()[0] for character in text)
    return _MARKUP.sub(lambda tag: " " * len(tag[0]), lowered)


def fingerprint(folder: Path) -> str | None:
    """Hash one tensor that tells a BERT checkpoint's weights from others. Return None for other architectures."""
    name = "encoder.layer.0.output.dense.weight"
    file = folder / "model.safetensors"
    if not file.is_file():
        return None
    with safe_open(file, "np") as weights:
        if name not in set(weights.keys()):
            return None
        return hashlib.sha256(weights.get_tensor(name).tobytes()).hexdigest()


def metadata(file: Path) -> dict[str, str]:
    """Read an adapter file's header, whose `base` is the fingerprint of the weights that it was trained on."""
    with safe_open(file, "np") as weights:
        return dict(weights.metadata() or {})


def shipped_for(folder: Path) -> str | None:
    """Return the name of the newest shipped adapter that was trained on this folder's weights, if there is one."""
    base = fingerprint(folder)
    return max((file.stem for file in SHIPPED.glob("*.safetensors") if metadata(file)["base"] == base), default=None)

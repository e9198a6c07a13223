"""Find the files of OCR's detector and recogniser, and read the recogniser's alphabet."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import onnx
import yaml


@dataclass(frozen=True)
class ModelFiles:
    detector: Path
    recogniser: Path
    characters: Path | None  # None where the recogniser holds them

    @classmethod
    def find(cls, bundled: Path, custom: Path | None) -> Self:
        """Find the models in the folder `custom`, and take those that it lacks from RapidOCR's folder, `bundled`.

        `custom` has a recogniser, with its characters inside or in a file beside it, and perhaps a `*det*.onnx`.
        """
        detector = bundled / "PP-OCRv6_det_small.onnx"
        if custom is None:
            return cls(detector=detector, recogniser=bundled / "PP-OCRv6_rec_small.onnx", characters=None)
        recognisers = list(custom.glob("*rec*.onnx"))
        if not recognisers and (custom / "inference.onnx").exists():  # as PaddleOCR publishes it
            return cls(detector=detector, recogniser=custom / "inference.onnx", characters=custom / "inference.yml")
        detectors = list(custom.glob("*det*.onnx"))
        alphabets = list(custom.glob("*.txt"))
        if len(recognisers) != 1 or len(detectors) > 1 or len(alphabets) > 1:
            raise ValueError("expected one *rec*.onnx, and at most one *det*.onnx and one .txt file of characters")
        return cls(
            detector=detectors[0] if detectors else detector,
            recogniser=recognisers[0],
            characters=alphabets[0] if alphabets else None,
        )

    def alphabet(self) -> str:
        """Return the characters that the recogniser knows, one on each line."""
        metadata = {entry.key: entry.value for entry in onnx.load(self.recogniser).metadata_props}
        if "character" in metadata:
            return "\n".join(metadata["character"].splitlines())
        if self.characters is None:
            raise ValueError("it lacks the .txt file of its characters")
        text = self.characters.read_text(encoding="utf-8-sig")
        if self.characters.suffix == ".yml":
            settings = yaml.load(text, yaml.BaseLoader)  # which reads every value as a string
            return "\n".join(settings["PostProcess"]["character_dict"])
        return text.removesuffix("\n")

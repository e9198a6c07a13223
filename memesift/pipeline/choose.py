"""Turn what the user wrote after --features into identities."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from memesift.embedder import registry
from memesift.embedder.registry import DEFAULT_FEATURES, ENCODERS, identify
from memesift.errors import InputError
from memesift.pipeline.arguments import PathLike
from memesift.records import Identity
from memesift.sources.pictures import DECODER_VERSION

_REQUEST = re.compile(
    r"(?P<name>(?P<encoder>\w+)(\.[\w-]+)?)\s*(=\s*(?P<checkpoint>.*?))?(?P<options>(\+inpaint|\+grid=[1-9]\d{0,3})*)"
)


@dataclass(frozen=True)
class _Request:
    name: str
    encoder: str
    checkpoint: str | None
    inpaint: bool
    grid: int | None

    @classmethod
    def parse(cls, text: str) -> Self:
        parts = _REQUEST.fullmatch(text)
        if not parts or parts["encoder"] not in ENCODERS:
            raise InputError(
                f"--features {text}: expected paper or one of {', '.join(ENCODERS)}, in the form "
                "NAME[.VARIANT][=CHECKPOINT][+inpaint][+grid=N], such as image.clip=openai/clip-vit-base-patch32"
            )
        encoder, inpaint, grid = parts["encoder"], "inpaint" in parts["options"], re.search(r"\d+", parts["options"])
        if inpaint and (ENCODERS[encoder].reads == "text" or encoder in ("ocr", "pdq")):
            raise InputError(f"--features {text}: +inpaint is for features that look at the picture's scene")
        if grid and encoder != "tokens":
            raise InputError(f"--features {text}: +grid is for `tokens`")
        return cls(parts["name"], encoder, parts["checkpoint"] or None, inpaint, int(grid[0]) if grid else None)

    def identity(self, known: Mapping[str, Identity]) -> Identity:
        """A name that is known keeps its checkpoint and options, and a new variant starts from its plain name's."""
        if self.encoder == "ocr":
            return ocr_identity(known, self.checkpoint)
        base = known.get(self.name)
        if base is None and self.encoder == "tags" and not self.checkpoint:
            image = known.get(self.name.replace("tags", "image", 1)) or known.get("image")
            base = image and registry.tags_of(image)
        if base is None and not self.checkpoint:
            base = known.get(self.encoder)
        # The same hub name means the same commit, whatever the hub or its cache has moved on to.
        if base is None or (self.checkpoint and (self.checkpoint != base.checkpoint or Path(self.checkpoint).is_dir())):
            base = identify(self.encoder, self.checkpoint, DECODER_VERSION)
        if self.grid:
            base = replace(base, options={**base.options, "grid": self.grid})
        return registry.inpainted(base, ocr_identity(known)) if self.inpaint else base


def ocr_identity(named: Mapping[str, Identity] | None = None, folder: PathLike | None = None) -> Identity:
    """With the models in `folder`, or those of `ocr` among the `named` features, or else RapidOCR's own."""
    stored = named["ocr"].checkpoint if named and "ocr" in named else None
    return identify("ocr", os.fspath(folder) if folder else stored, DECODER_VERSION)


def pdq_identity() -> Identity:
    return identify("pdq", None, DECODER_VERSION)


def choose_features(requests: Sequence[str], stored: Mapping[str, Identity]) -> dict[str, Identity]:
    """Each request is `ENCODER[.VARIANT][=CHECKPOINT][+OPTION]...`. Without any, the store's own or the default."""
    parsed = list(map(_Request.parse, requests or list(stored) or DEFAULT_FEATURES))
    known = dict(stored)
    for request in sorted(parsed, key=lambda request: (request.encoder == "tags", request.name != request.encoder)):
        identity, holder = request.identity(known), known.get(request.name)
        if holder and identity != holder and request.encoder != "ocr":
            raise InputError(
                f"`{request.name}` is {written(holder)} at {holder.revision[:15]} in this store, and "
                f"{written(identity)} is not that. Keep both side by side with a new name: "
                f"--features {request.encoder}.NAME={written(identity)}"
            )
        known[request.name] = identity
    return {request.name: known[request.name] for request in parsed}


def written(identity: Identity) -> str:
    """Its checkpoint and options, as a user would ask for them."""
    options = (identity.parents[0] if identity.encoder == "tags" else identity).options
    grid = f"+grid={options['grid']}" if "grid" in options else ""
    return identity.checkpoint + grid + "+inpaint" * ("inpaint" in options)

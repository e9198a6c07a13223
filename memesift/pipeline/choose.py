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
    r"(?P<name>(?P<encoder>\w+)(\.[\w-]+)?)\s*(=\s*(?P<checkpoint>.*?))?(?P<options>(\+inpaint|\+fast|\+grid=[1-9]\d{0,3})*)"
)


@dataclass(frozen=True)
class _Request:
    name: str
    encoder: str
    checkpoint: str | None
    inpaint: bool
    fast: bool
    grid: int | None

    @classmethod
    def parse(cls, text: str) -> Self:
        parts = _REQUEST.fullmatch(text)
        if not parts or parts["encoder"] not in ENCODERS:
            raise InputError(
                f"--features {text}: expected paper or one of {', '.join(ENCODERS)}, in the form "
                "NAME[.VARIANT][=CHECKPOINT][+fast][+inpaint][+grid=N], such as image.clip=openai/clip-vit-base-patch32"
            )
        encoder, inpaint, grid = parts["encoder"], "inpaint" in parts["options"], re.search(r"\d+", parts["options"])
        if inpaint and (ENCODERS[encoder].reads == "text" or encoder in ("ocr", "pdq")):
            raise InputError(f"--features {text}: +inpaint is for features that look at the picture's scene")
        if grid and encoder != "tokens":
            raise InputError(f"--features {text}: +grid is for `tokens`")
        if (fast := "fast" in parts["options"]) and (inpaint or encoder not in ("image", "tags", "ocr")):
            raise InputError(f"--features {text}: +fast is for `image`, `tags` and `ocr`, without +inpaint")
        return cls(parts["name"], encoder, parts["checkpoint"] or None, inpaint, fast, int(grid[0]) if grid else None)

    def identity(self, known: Mapping[str, Identity], fast: bool) -> Identity:
        plain = self._identity(known)
        return registry.fast(plain) if fast or self.fast else plain

    def _identity(self, known: Mapping[str, Identity]) -> Identity:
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


def ocr_identity(
    named: Mapping[str, Identity] | None = None, folder: PathLike | None = None, *, fast: bool | None = None
) -> Identity:
    """With the models in `folder`, or those of `ocr` among the `named` features, or else RapidOCR's own.

    Unless `fast` says, it takes the path that `ocr` does among them, or else `image`.
    """
    stored, like = (named or {}).get("ocr"), (named or {}).get("ocr") or (named or {}).get("image")
    identity = identify("ocr", os.fspath(folder) if folder else stored.checkpoint if stored else None, DECODER_VERSION)
    return registry.fast(identity) if (like and is_fast(like) if fast is None else fast) else identity


def is_fast(identity: Identity) -> bool:
    return "fast" in identity.options


def pdq_identity() -> Identity:
    return identify("pdq", None, DECODER_VERSION)


def choose_features(
    requests: Sequence[str], stored: Mapping[str, Identity], *, fast: bool = False
) -> dict[str, Identity]:
    """Each request is `ENCODER[.VARIANT][=CHECKPOINT][+OPTION]...`. Without any, the store's own or the default."""
    parsed = list(map(_Request.parse, requests or list(stored) or DEFAULT_FEATURES))
    known = dict(stored)
    for request in sorted(parsed, key=lambda request: (request.encoder == "tags", request.name != request.encoder)):
        identity, holder = request.identity(known, fast), known.get(request.name)
        if holder and fast and identity == registry.fast(holder) != holder and request.encoder != "ocr":
            raise InputError(
                f"--fast: this store's `{request.name}` is exact, and the two don't mix. Embed into a new store, or "
                f"keep both: --features {request.encoder}.fast+fast"
            )
        if holder and identity != holder and request.encoder != "ocr":
            raise InputError(
                f"`{request.name}` is {holder.written} at {holder.revision[:15]} in this store, and "
                f"{identity.written} is not that. Keep both side by side with a new name: "
                f"--features {request.encoder}.NAME={identity.written}"
            )
        known[request.name] = identity
    return {request.name: known[request.name] for request in parsed}

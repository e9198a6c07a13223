"""Turn what the user wrote after --features into identities."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from memesift.embedder.registry import DEFAULT_FEATURES, ENCODERS, identify
from memesift.errors import InputError
from memesift.records import Identity
from memesift.sources.pictures import DECODER_VERSION


def ocr_identity() -> Identity:
    return identify("ocr", None, DECODER_VERSION)


def choose_features(requests: Sequence[str], stored: Mapping[str, Identity]) -> dict[str, Identity]:
    """Each request is `ENCODER[.VARIANT][=CHECKPOINT]`. A store's names keep the identities that they have."""
    chosen: dict[str, Identity] = {}
    for request in requests or list(stored) or DEFAULT_FEATURES:
        name, _, checkpoint = (part.strip() for part in request.partition("="))
        encoder = name.partition(".")[0]
        if encoder not in ENCODERS or not re.fullmatch(r"\w+(\.[\w-]+)?", name):
            raise InputError(
                f"--features {request}: expected one of {', '.join(ENCODERS)}, "
                "or a variant such as image.clip=openai/clip-vit-base-patch32"
            )
        # The installed OCR is the only one that can run, and no head reads it directly.
        known = None if encoder == "ocr" else chosen.get(name) or stored.get(name)
        if known and (not checkpoint or (checkpoint == known.checkpoint and not Path(checkpoint).is_dir())):
            chosen[name] = known  # whatever commit the hub or its cache has moved on to
        else:
            chosen[name] = identify(encoder, checkpoint or None, DECODER_VERSION)
        if known and chosen[name] != known:
            raise InputError(
                f"`{name}` is {known.checkpoint} at {known.revision[:15]} in this store, and {checkpoint} is not "
                f"that. Keep both side by side with a new name: --features {encoder}.NAME={checkpoint}"
            )
    return chosen

"""Parse the requests for features, such as `image.dino=facebook/dinov2-small`, into identities."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from memesift._core.arguments import PRESETS, PathLike
from memesift._core.errors import InputError
from memesift._core.records import Identity, PolicyText
from memesift._core.spelling import argument
from memesift.embedder import registry
from memesift.embedder.encoder import Encoder
from memesift.embedder.encoders.ocr import Ocr
from memesift.embedder.encoders.pdq import Pdq
from memesift.embedder.protocols import fast_form, inpainted_form, with_policy
from memesift.heads.policy_file import BUILT_IN, read_policy
from memesift.sources.image_decoding import DECODER_VERSION

_SPEC = re.compile(
    r"(?P<name>(?P<encoder>\w+)(\.[\w-]+)?)\s*"
    r"(=\s*(?P<checkpoint>.*?))?"
    r"(?P<options>(\+inpaint|\+fast|\+grid=[1-9]\d{0,3})*)"
    r"(\+prefix=\s*(?P<prefix>.*))?"
)
_PURPOSES = {
    "fast": "takes a lossy path",
    "inpaint": "takes the text out of a scene",
    "grid": "pools tokens",
    "prefix": "puts words before each text",
}


@dataclass(frozen=True)
class _Spec:
    """A spec is one request for a feature, taken apart."""

    name: str
    encoder: type[Encoder]
    checkpoint: str | None
    inpaint: bool
    fast: bool
    options: Mapping[str, str | int]  # +grid and +prefix

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse one request. Raise `InputError` for an unknown encoder, or a modifier that it does not take."""
        request = argument("features", text)
        parts = _SPEC.fullmatch(text)
        encoder = registry.ENCODERS.get(parts["encoder"]) if parts else None
        if not parts or not encoder or not encoder.traits.requestable:
            names = ", ".join(name for name, known in registry.ENCODERS.all().items() if known.traits.requestable)
            raise InputError(
                f"{request}: expected {', '.join(PRESETS)} or one of {names}, in the form "
                "NAME[.VARIANT][=CHECKPOINT][+fast][+inpaint][+grid=N][+prefix=WORDS], such as "
                "image.dino=facebook/dinov2-small"
            )
        if parts["prefix"] == "":
            raise InputError(f"{request}: +prefix needs its words, as in +prefix=query:")

        options: dict[str, str | int] = {}
        grid = re.search(r"\d+", parts["options"])
        if grid:
            options["grid"] = int(grid[0])
        if parts["prefix"]:
            options["prefix"] = parts["prefix"]
        modifiers = [*re.findall(r"\+([a-z]+)", parts["options"]), *options]
        _check_modifiers(request, encoder, modifiers)
        return cls(
            name=parts["name"],
            encoder=encoder,
            checkpoint=parts["checkpoint"] or None,
            inpaint="inpaint" in modifiers,
            fast="fast" in modifiers,
            options=options,
        )

    def identity(self, known: Mapping[str, Identity], fast: bool, policy: PolicyText | None) -> Identity:
        """Return the identity that this request means beside the `known` features.

        With `fast`, it is the fast form wherever the encoder has one.
        """
        chosen = self.encoder.choose(self.name, self.checkpoint, known, DECODER_VERSION)
        identity = registry.with_origin(chosen)
        identity = with_policy(identity, policy or read_policy(BUILT_IN), default=policy is None)
        identity = replace(identity, options={**identity.options, **self.options})
        if self.inpaint:
            identity = inpainted_form(identity, Ocr(ocr_identity(known)).plain())
        fast_identity = fast_form(identity)
        has_fast_form = is_fast(fast_identity) or any(is_fast(parent) for parent in fast_identity.parents)
        if self.fast and not has_fast_form:
            request = argument("features", self.name)
            raise InputError(f"{request}: +fast is for SigLIP and CLIP, and not for {identity.spec}")
        return fast_identity if fast or self.fast else identity


def _check_modifiers(request: str, encoder: type[Encoder], modifiers: Sequence[str]) -> None:
    """Refuse modifiers that the encoder does not take, or that don't go together. `request` starts the message."""
    for modifier in modifiers:
        if modifier not in encoder.traits.modifiers:
            built_in = registry.ENCODERS.built_in
            able = [f"`{name}`" for name, cls in built_in.items() if modifier in cls.traits.modifiers]
            raise InputError(f"{request}: +{modifier} {_PURPOSES[modifier]}, and is for {', '.join(able)}")
    if "fast" in modifiers and "inpaint" in modifiers:
        raise InputError(f"{request}: +fast and +inpaint don't go together")


def ocr_identity(
    named: Mapping[str, Identity] | None = None, models: PathLike | None = None, *, fast: bool | None = None
) -> Identity:
    """Return the OCR to read with: that of `models`, else the one among the `named` features, else the bundled one."""
    return Ocr.among(named or {}, models, DECODER_VERSION, fast)


def other_ocr(named: Mapping[str, Identity]) -> str | None:
    """Return the languages or the folder of the `ocr` among these features, or None if it is the bundled one."""
    stored = named.get(Ocr.name)
    return stored.checkpoint if stored and stored.checkpoint != Ocr.checkpoint else None


def is_fast(identity: Identity) -> bool:
    """Tell whether a feature takes the quick, lossy path."""
    return "fast" in identity.options


def pdq_identity() -> Identity:
    """Return the identity of the PDQ perceptual hash."""
    return Pdq.identify(None, DECODER_VERSION)


def choose_features(
    specs: Sequence[str], stored: Mapping[str, Identity], *, fast: bool = False, policy: PolicyText | None = None
) -> dict[str, Identity]:
    """Return the identity of each requested feature, by name. Refuse one that `stored` has as something else.

    Each request is `ENCODER[.VARIANT][=CHECKPOINT][+OPTION]...`. Without any, the stored features are chosen, or else
    the default ones.
    """
    specs = specs or list(stored) or registry.DEFAULT_FEATURES
    # Imported vectors, and the features of an absent plug-in, stay as they are.
    fixed = {name: stored[name] for name in specs if name in stored and not _is_requestable(stored[name])}
    parsed = [_Spec.parse(spec) for spec in specs if spec not in fixed]
    known = dict(stored)
    # A derived feature or a variant may build on another request, and so comes after it.
    for spec in sorted(parsed, key=lambda spec: (spec.encoder.traits.derived, spec.name != spec.encoder.name)):
        identity = spec.identity(known, fast, policy)
        existing = known.get(spec.name)
        if existing and not spec.encoder.traits.replaceable:
            _check_unchanged(spec, identity, existing, fast=fast, policy=policy)
        known[spec.name] = identity
    return {spec.name: known[spec.name] for spec in parsed} | fixed


def _check_unchanged(
    spec: _Spec, identity: Identity, existing: Identity, *, fast: bool, policy: PolicyText | None
) -> None:
    """Refuse a request that would give an existing feature's name another identity, and say how to keep both."""
    if fast and identity != existing and identity == fast_form(existing):
        fast_variant = argument("features", f"{spec.encoder.name}.fast+fast")
        raise InputError(
            f"{argument('fast', True)}: this store's `{spec.name}` is exact, and the two don't mix. "
            f"Embed into a new store, or keep both: {fast_variant}"
        )
    variant = argument("features", f"{spec.encoder.name}.NAME={identity.spec}")
    advice = f"Keep both side by side with a new name: {variant}"
    if policy and with_policy(existing, policy, default=False) != existing:
        raise InputError(f"{argument('policy')}: this store's `{spec.name}` answers another policy. {advice}")
    if identity != existing:
        raise InputError(
            f"`{spec.name}` is {existing.spec} at {existing.revision[:15]} in this store, and "
            f"{identity.spec} is not that. {advice}"
        )


def _is_requestable(identity: Identity) -> bool:
    """Tell whether the feature's encoder is installed, and can be asked for by name."""
    cls = registry.ENCODERS.get(identity.encoder)
    return bool(cls and cls.traits.requestable)

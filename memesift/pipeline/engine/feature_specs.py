"""Parse the specs of --features into identities."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from memesift._core.arguments import PRESETS, PathLike
from memesift._core.errors import InputError
from memesift._core.records import Identity, PolicyText
from memesift.embedder import registry
from memesift.embedder.encoder import Encoder
from memesift.embedder.encoders.ocr import Ocr
from memesift.embedder.encoders.pdq import Pdq
from memesift.embedder.protocols import fast_form, inpainted_form, with_policy
from memesift.heads.policy_file import BUILT_IN, read_policy
from memesift.sources.image_decoding import DECODER_VERSION

_SPEC = re.compile(
    r"(?P<name>(?P<encoder>\w+)(\.[\w-]+)?)\s*(=\s*(?P<checkpoint>.*?))?(?P<options>(\+inpaint|\+fast|\+grid=[1-9]\d{0,3})*)"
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
    name: str
    encoder: type[Encoder]
    checkpoint: str | None
    inpaint: bool
    fast: bool
    options: Mapping[str, str | int]  # +grid and +prefix

    @classmethod
    def parse(cls, text: str) -> Self:
        parts = _SPEC.fullmatch(text)
        if not parts or not (encoder := registry.ENCODERS.get(parts["encoder"])) or not encoder.traits.requestable:
            names = ", ".join(name for name, cls in registry.ENCODERS.all().items() if cls.traits.requestable)
            raise InputError(
                f"--features {text}: expected {', '.join(PRESETS)} or one of {names}, in the form "
                "NAME[.VARIANT][=CHECKPOINT][+fast][+inpaint][+grid=N][+prefix=WORDS], such as "
                "image.dino=facebook/dinov2-small"
            )
        if parts["prefix"] == "":
            raise InputError(f"--features {text}: +prefix needs its words, as in +prefix=query:")
        grid = re.search(r"\d+", parts["options"])
        options = {name: one for name, one in (("grid", grid and int(grid[0])), ("prefix", parts["prefix"])) if one}
        for modifier in (modifiers := [*re.findall(r"\+([a-z]+)", parts["options"]), *options]):
            if modifier not in encoder.traits.modifiers:
                built_in = registry.ENCODERS.built_in
                able = [f"`{name}`" for name, cls in built_in.items() if modifier in cls.traits.modifiers]
                raise InputError(f"--features {text}: +{modifier} {_PURPOSES[modifier]}, and is for {', '.join(able)}")
        fast = "fast" in modifiers
        if fast and "inpaint" in modifiers:
            raise InputError(f"--features {text}: +fast and +inpaint don't go together")
        return cls(parts["name"], encoder, parts["checkpoint"] or None, "inpaint" in modifiers, fast, options)

    def identity(self, known: Mapping[str, Identity], fast: bool, policy: PolicyText | None) -> Identity:
        identity = registry.with_origin(self.encoder.choose(self.name, self.checkpoint, known, DECODER_VERSION))
        identity = with_policy(identity, policy or read_policy(BUILT_IN), default=policy is None)
        identity = replace(identity, options={**identity.options, **self.options})
        if self.inpaint:
            identity = inpainted_form(identity, Ocr(ocr_identity(known)).plain())
        quick = fast_form(identity)
        if self.fast and not any(map(is_fast, (quick, *quick.parents))):
            raise InputError(f"--features {self.name}: +fast is for SigLIP and CLIP, and not for {identity.spec}")
        return quick if fast or self.fast else identity


def ocr_identity(
    named: Mapping[str, Identity] | None = None, models: PathLike | None = None, *, fast: bool | None = None
) -> Identity:
    return Ocr.among(named or {}, models, DECODER_VERSION, fast)


def other_ocr(named: Mapping[str, Identity]) -> str | None:
    """The languages or the folder of the `ocr` among these features, unless it has the bundled models alone."""
    stored = named.get(Ocr.name)
    return stored.checkpoint if stored and stored.checkpoint != Ocr.checkpoint else None


def is_fast(identity: Identity) -> bool:
    return "fast" in identity.options


def pdq_identity() -> Identity:
    return Pdq.identify(None, DECODER_VERSION)


def choose_features(
    specs: Sequence[str], stored: Mapping[str, Identity], *, fast: bool = False, policy: PolicyText | None = None
) -> dict[str, Identity]:
    """Each request is `ENCODER[.VARIANT][=CHECKPOINT][+OPTION]...`. Without any, the store's own or the default."""
    specs = specs or list(stored) or registry.DEFAULT_FEATURES
    # Imported vectors, and the features of an absent plug-in, stay as they are.
    fixed = {name: stored[name] for name in specs if name in stored and not _is_requestable(stored[name])}
    parsed = [_Spec.parse(spec) for spec in specs if spec not in fixed]
    known = dict(stored)
    for spec in sorted(parsed, key=lambda spec: (spec.encoder.traits.derived, spec.name != spec.encoder.name)):
        identity = spec.identity(known, fast, policy)
        existing = None if spec.encoder.traits.replaceable else known.get(spec.name)
        if existing and fast and identity == fast_form(existing) != existing:
            raise InputError(
                f"--fast: this store's `{spec.name}` is exact, and the two don't mix. Embed into a new store, or "
                f"keep both: --features {spec.encoder.name}.fast+fast"
            )
        if existing and policy and with_policy(existing, policy, default=False) != existing:
            raise InputError(
                f"--policy: this store's `{spec.name}` answers another policy. Keep both side by side with a new name: "
                f"--features {spec.encoder.name}.NAME={identity.spec}"
            )
        if existing and identity != existing:
            raise InputError(
                f"`{spec.name}` is {existing.spec} at {existing.revision[:15]} in this store, and "
                f"{identity.spec} is not that. Keep both side by side with a new name: "
                f"--features {spec.encoder.name}.NAME={identity.spec}"
            )
        known[spec.name] = identity
    return {spec.name: known[spec.name] for spec in parsed} | fixed


def _is_requestable(identity: Identity) -> bool:
    cls = registry.ENCODERS.get(identity.encoder)
    return bool(cls and cls.traits.requestable)

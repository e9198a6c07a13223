"""`stance`: whether a text attacks a group of people, or only mentions, defends or speaks for one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from memesift._core.errors import InputError
from memesift._core.records import Array, Identity, PolicyScore, PolicyText
from memesift.embedder import checkpoints
from memesift.embedder.encoder import Encoded, Encoder, Traits
from memesift.embedder.encoders.sbert import ENGLISH, MANY_LANGUAGES, MINILM, MULTILINGUAL
from memesift.embedder.protocols import Advises, Differentiable, ScoresPolicy, SentenceEncoder, advice_to_embed
from memesift.embedder.tokenising import Tokeniser, Tokens

if TYPE_CHECKING:
    from torch import Tensor

    from memesift.embedder.runtime.tracing import Trace

# Stores and models name their adapter, so a file never changes, and a better one gets the next number.
ADAPTERS = {MINILM: "en-2", MULTILINGUAL: "multilingual-2"}
FIRST_ADAPTER = "en-1"
_LANGUAGES = {"en": ENGLISH, "multilingual": MANY_LANGUAGES}

PROBABILITY, LOGIT, MENTION, ABOUT_HATE = range(4)  # the first columns
LOGIT_SCALE = 8
LENGTH = 2
POLICY_WEIGHT = 1.0
MENTION_PENALTY = 3.5
MAX_TOKENS = 256


class Stance(Encoder, SentenceEncoder, ScoresPolicy, Advises, Differentiable):
    """A LoRA adapter on the sentence encoder: see its model card, `memesift/embedder/adapters/README.md`.

    Column 0 of its 32 is the probability of an attack, and column 1 is tanh(logit / 8). Column 2 is the probability
    of a mention in good faith. Column 3 is for a policy's line: the probability that it is about hate. The rest are
    principal components, which bring the length to 2.
    """

    name = "stance"
    reads = "text"
    checkpoint = MINILM
    traits = Traits(variants={"multilingual": MULTILINGUAL})
    embeds_policy = True
    tokeniser: Tokeniser

    @classmethod
    def identify(cls, checkpoint: str | None, decoder_version: int) -> Identity:
        """Make an identity that names its adapter: that in the checkpoint's folder, or else a shipped one."""
        from memesift.embedder import adapter

        identity = super().identify(checkpoint, decoder_version)
        name = ADAPTERS.get(identity.checkpoint)
        if name is None:
            with checkpoints.loading_errors(identity, "`stance`"):
                folder = checkpoints.fetch(identity)
                name = "own" if (folder / adapter.OWN).is_file() else adapter.shipped_for(folder)
        if name is None:
            raise InputError(
                f"`stance` has no adapter for {identity.checkpoint}. It has one for {' and '.join(ADAPTERS)}. "
                f"For another, put a {adapter.OWN} into its folder."
            )
        return replace(identity, options={"adapter": name})

    @classmethod
    def choose(cls, name: str, checkpoint: str | None, known: Mapping[str, Identity], decoder_version: int) -> Identity:
        """Return the identity for a request. A store's feature keeps its adapter, and a new name gets the newest."""
        identity = super().choose(name, checkpoint, known, decoder_version)
        if name in known or identity.checkpoint not in ADAPTERS:
            return identity
        return replace(identity, options={"adapter": ADAPTERS[identity.checkpoint]})

    def advice(self, name: str, command: str, known: Mapping[str, Identity]) -> str:
        if known.get(name, self.identity) != self.identity:  # the name is another adapter's
            name = next((other for other, feature in known.items() if feature == self.identity), "stance.new")
        return advice_to_embed(self.identity, name, command, known)

    def load(self, device: str) -> None:
        from safetensors.torch import load_file
        from transformers import AutoModel

        from memesift.embedder import adapter
        from memesift.embedder.checkpoints.loading import load_tokenizer, pretrained
        from memesift.embedder.runtime import devices

        folder = self.folder
        name = self.identity.options["adapter"]
        self._device = devices.choose(device)
        file = folder / adapter.OWN if name == "own" else adapter.SHIPPED / f"{name}.safetensors"
        if adapter.metadata(file).get("base") != adapter.fingerprint(folder):
            raise ValueError(f"the adapter {file.name} was trained on other weights")
        network = pretrained(AutoModel, folder, unused=("pooler",)).eval().requires_grad_(False)
        tensors = {key: tensor.float() for key, tensor in load_file(file).items()}
        adapted_layers = [key.removesuffix(".up") for key in tensors if key.endswith(".up")]
        for layer in adapted_layers:
            merged = network.get_submodule(layer)
            merged.weight.data = merged.weight + tensors[f"{layer}.up"] @ tensors[f"{layer}.down"]
        self._network = network.to(self._device)
        self._tokenizer = load_tokenizer(folder)
        self.tokeniser = Tokeniser.of(self._tokenizer, MAX_TOKENS, adapter.normalise)
        self._weight = tensors["readout.weight"].to(self._device)
        self._bias = tensors["readout.bias"].to(self._device)
        self.batch_size = devices.batch_size(self._device)

    def _tokens(self, texts: Sequence[str], **extra: bool) -> Any:
        """Normalise and tokenise texts into padded tensors. `extra` goes to the tokenizer."""
        from memesift.embedder.adapter import normalise

        texts = list(map(normalise, texts))
        return self._tokenizer(
            texts, padding=True, truncation=True, max_length=MAX_TOKENS, return_tensors="pt", **extra
        )

    def _forward(self, tokens: Mapping[str, Tensor]) -> Tensor:
        """Return the values (n, 32). All have one length, so that a head's scaling keeps them comparable."""
        import torch

        from memesift.embedder.runtime import text_tower

        states = text_tower.hidden_states(self._network, tokens["input_ids"], tokens["attention_mask"])
        real = tokens["attention_mask"][..., None]  # (n, t, 1)
        pooled = (states * real).sum(dim=1) / real.sum(dim=1)
        outputs = pooled @ self._weight.T + self._bias
        attack = outputs[:, :1]
        others = outputs[:, 1:3]
        components = outputs[:, 3:]
        first = torch.cat([attack.sigmoid(), (attack / LOGIT_SCALE).tanh(), others.sigmoid()], dim=1)
        rest = (LENGTH**2 - first.square().sum(dim=1, keepdim=True)).clamp(min=1e-4).sqrt()
        return torch.cat([first, rest * torch.nn.functional.normalize(components)], dim=1)

    def encode(self, batch: Sequence[str | Tokens]) -> Encoded:
        from memesift.embedder.runtime import text_tower

        tokens = self.tokeniser(batch)
        vectors = self._forward(text_tower.on_device(self.tokeniser, tokens, self._device))
        return Encoded(vectors, details=self.tokeniser.truncations(tokens))

    def policy_score(self, policy: PolicyText, flagged: Array | None) -> PolicyScore | None:
        """Score by the attack logit, less a penalty for a mention in good faith, which other features count in favour.

        That penalty is not standardised, or it would depend on how many memes are such mentions. Both terms follow the
        share of the policy's lines that are about hate.
        """
        import numpy as np

        if flagged is None:
            return None
        axes = np.eye(flagged.shape[1], dtype=np.float32)
        share = float((flagged[:, ABOUT_HATE] > 0.5).mean())
        penalty = -share * MENTION_PENALTY * LENGTH * axes[MENTION]
        return PolicyScore(direction=axes[LOGIT], weight=share * POLICY_WEIGHT, unscaled=penalty)

    @property
    def languages(self) -> frozenset[str]:
        return _LANGUAGES.get(str(self.identity.options["adapter"]).partition("-")[0], frozenset())

    def trace(self, item: str, *, zero: bool) -> Trace | None:
        from memesift.embedder.runtime import tracing

        tokens = self._tokens([item], return_offsets_mapping=True)
        pad = None if zero else self._tokenizer.pad_token_id
        return tracing.of_text(self._network.get_input_embeddings(), self._forward, tokens, pad)

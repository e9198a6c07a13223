"""`judge`: a large model's log-odds that a meme breaks each rule of a policy."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from memesift._core.errors import InputError
from memesift._core.records import Array, Identity, PolicyScore, PolicyText
from memesift._core.spelling import argument
from memesift.embedder import checkpoints
from memesift.embedder.encoder import Encoded, Encoder, Traits
from memesift.embedder.preprocessing import Shrink
from memesift.embedder.protocols import AnswersPolicy

POLICY_WEIGHT = 1.0
_ANCHOR = 100  # far above any log-odds


class Judge(Encoder, AnswersPolicy):
    """It takes an NLI checkpoint, which reads the text, or any transformers vision-language model with a chat template.

    Its policy is part of its identity: the built-in one, or that of `embed --policy`.
    """

    name = "judge"
    reads = "text"  # or both, by its checkpoint
    checkpoint = "facebook/bart-large-mnli"
    options = {"prompt": 1}
    traits = Traits(perturbed=False, part_name="judge")  # hundreds of masked memes would take it an hour
    preprocess = Shrink(768)

    @classmethod
    def identify(cls, checkpoint: str | None, decoder_version: int) -> Identity:
        """Make an identity that reads the text for an NLI checkpoint, and both sides for a vision-language model."""
        if checkpoint and "://" in checkpoint:
            raise InputError(
                "A judge on a server can't be a feature. "
                f"Give its address to `score` or `teach`, as {argument('judge')}."
            )
        identity = super().identify(checkpoint, decoder_version)
        config = checkpoints.config_of(identity)
        if "vision_config" in config:
            # Prompt 1 left thinking on, so what is cached under it may be noise.
            return replace(identity, reads="both", options={"prompt": 2}, decoder_version=decoder_version)
        if "entailment" not in (str(label).lower() for label in config.get("id2label", {}).values()):
            raise InputError(
                f"{identity.checkpoint} can't be a judge. Expected an NLI model, which has the label `entailment`, "
                "or a vision-language model."
            )
        return identity

    def with_policy(self, policy: PolicyText, *, default: bool) -> Identity:
        if default and "policy" in self.identity.options:
            return self.identity
        asked = {"flag": policy.flag, "allow": policy.allow, "names": policy.names}
        return replace(self.identity, options={**self.identity.options, "policy": json.dumps(asked)})

    @property
    def policy(self) -> PolicyText:
        """Return the policy that this judge is asked about."""
        return PolicyText(**json.loads(str(self.identity.options["policy"])))

    def load(self, device: str) -> None:
        from memesift.embedder.judges import EntailmentJudge, VisionJudge

        judge_class = EntailmentJudge if self.identity.reads == "text" else VisionJudge
        self._judge = judge_class(self.folder, self.policy, device)
        self.batch_size = self._judge.batch_size

    def encode(self, batch: Sequence[Any]) -> Encoded:
        return self._judge(batch)

    def for_heads(self, answers: Array) -> Array:
        """Append a large constant, so that the log-odds keep their sizes when a head scales each row to length 1."""
        import numpy as np

        return np.pad(answers, [(0, 0), (0, 1)], constant_values=_ANCHOR) if answers.size else answers

    def policy_score(self, policy: PolicyText, flagged: Array | None) -> PolicyScore:
        """Score by the mean over its rules, weighted by the share of this policy's lines that it was asked about."""
        import numpy as np

        direction = np.r_[np.ones(len(self.policy.rules)), 0].astype(np.float32)
        share_asked = float(np.isin(policy.flag, self.policy.flag).mean())
        return PolicyScore(direction=direction, weight=POLICY_WEIGHT * share_asked)

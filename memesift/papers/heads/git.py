"""`git`: Nguyen's classifier, a fine-tuned GIT decoder."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from memesift._core.errors import InputError
from memesift._core.records import Identity
from memesift.embedder import checkpoints
from memesift.heads.head import FeatureContext, Weights
from memesift.papers.encoders.tokens import Pixels
from memesift.papers.heads.base import MINIMUMS, FineTuned, sentence_encoder

if TYPE_CHECKING:
    from memesift.papers.heads.network import Network


class Git(FineTuned):
    """A linear classifier on the decoder, which reads the image's tokens and "text [SEP] caption".

    It trains on cached `tokens`. `end_to_end` also tunes the image encoder, as the paper does, and needs the image
    files. Either way, all training tokens or pixels are held in memory. The decoder is that of the tokens' GIT, or
    else the `sbert` checkpoint. `decoder` names any GIT, BERT, RoBERTa, XLM-R, CamemBERT or DistilBERT instead.
    It reads `length` tokens of a text, and stops after `patience` epochs without a better AUROC.
    """

    name = "git"
    takes = ("tokens", "text")
    minimums = MINIMUMS

    def __init__(
        self,
        context: FeatureContext = FeatureContext(),
        decoder: str = "",
        end_to_end: bool = False,
        length: int = 128,
        epochs: int = 20,
        patience: int = 3,
        learning_rate: float = 5e-5,
        batch: int = 8,
        seed: int = 0,
    ) -> None:
        self.context = context
        self.decoder = decoder
        self.end_to_end = end_to_end
        self.length = length
        self.epochs = epochs
        self.patience = patience
        self.learning_rate = learning_rate
        self.batch = batch
        self.seed = seed

    def initial_weights(self, features: dict[str, Identity], stored: Mapping[str, Identity]) -> Weights:
        """Return the pretrained decoder's weights. With `end_to_end`, swap the tokens in `features` for pixels."""
        from memesift.papers import pretrained

        images = [name for name, identity in features.items() if identity.kind == "tokens"]
        if len(images) != 1 or len(features) < 2:
            raise InputError("`git` takes one `tokens` feature and some text, such as tokens,words,caption.")
        tokens = features[images[0]]
        if self.decoder:
            checkpoint, revision = checkpoints.resolve(self.decoder)
            source = Identity(encoder="decoder", kind="vector", reads="text", revision=revision, checkpoint=checkpoint)
        elif pretrained.is_git(tokens):
            source = tokens
        else:
            source = sentence_encoder(stored)
        self.decoder = source.checkpoint  # the setting then says where the decoder came from
        weights = pretrained.decoder(source, tokens, with_tower=self.end_to_end)
        if self.end_to_end:
            features["pixels"] = Pixels.of(features.pop(images[0]))
        return weights

    def new_network(self, weights: Weights) -> Network:
        from memesift.papers.heads.git_network import GitNetwork

        return GitNetwork(weights, self.shapes_, len(self.classes_), self.length)

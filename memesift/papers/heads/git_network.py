"""The `git` head's network: transformers' own GIT decoder, fed with cached tokens, and a linear classifier."""

import json
from collections.abc import Mapping

import torch
from torch import Tensor, nn
from transformers import GitConfig
from transformers.models.git.modeling_git import GitEmbeddings, GitEncoder, GitProjection

from memesift._core.errors import InputError
from memesift.embedder.runtime import devices
from memesift.heads.head import Inputs, Weights
from memesift.papers.heads.network import Network, padded
from memesift.papers.vision import VisionTokens


class GitNetwork(Network):
    """A GIT decoder with a linear classifier on top.

    With a `vision` part it takes pixels in place of tokens, and trains end to end.
    """

    def __init__(self, weights: Weights, shapes: Mapping[str, tuple[int, ...]], classes: int, length: int) -> None:
        fields = json.loads(weights["config"].tobytes())
        texts = [name for name, shape in shapes.items() if not shape]
        self.texts = sorted(texts, key=lambda name: name != "words")  # the meme's own words come first
        (self.image,) = (name for name, shape in shapes.items() if shape)
        positions = fields["decoder"]["max_position_embeddings"]
        max_length = (positions - 1) // len(self.texts) - 1  # without [CLS], and each text's [SEP]
        if max_length < 1:
            raise InputError("The decoder has too few positions for this many texts.")
        super().__init__(weights, min(length, max_length))
        self.special_tokens = fields["marks"]
        self.vision = VisionTokens.from_json(fields["vision"]) if "vision" in fields else None
        width = self.vision.tower.config.hidden_size if self.vision else shapes[self.image][-1]
        vision = {"hidden_size": width, "num_attention_heads": 1}  # only the projection reads it
        config = GitConfig(**fields["decoder"], vision_config=vision, attn_implementation="eager")
        self.embeddings = GitEmbeddings(config)
        self.encoder = GitEncoder(config)
        self.visual_projection = GitProjection(config)
        self.classifier = nn.Linear(config.hidden_size, classes)

    def collate(self, inputs: Inputs) -> tuple[Tensor, ...]:
        """Return the images (n, t, d) or (n, 3, h, w), the ids of "[CLS] text [SEP] caption [SEP]" and their counts."""
        ids_by_feature = [self.token_ids(inputs[name]) for name in self.texts]
        sequences = []
        for texts in zip(*ids_by_feature, strict=True):
            sequence = [self.special_tokens["cls"]]
            for text in texts:
                sequence += [*text, self.special_tokens["sep"]]
            sequences.append(sequence)
        ids, lengths = padded(sequences, self.special_tokens["pad"])
        return torch.tensor(inputs[self.image], dtype=torch.float32), ids, lengths

    def origins(self, inputs: Inputs) -> list[tuple[str, tuple[int, int]]]:
        """Return, for each token of one meme, its feature and its span of characters. [CLS] and [SEP] have none."""
        special = ("", (0, 0))
        origins = [special]
        for name in self.texts:
            origins += [*self.token_spans(inputs, name), special]
        return origins

    def word_vectors(self, inputs: Inputs, *, zero: bool) -> tuple[Tensor, Tensor]:
        """Return a baseline of zeros or of padding tokens, and one meme's word vectors. Each is (1, tokens, d)."""
        _, ids, _ = self.collate(inputs)
        table = self.embeddings.word_embeddings
        is_word = torch.tensor([start < end for _, (start, end) in self.origins(inputs)])
        padding = table(ids.masked_fill(is_word, self.special_tokens["pad"]))
        baseline = torch.zeros_like(padding) if zero else padding
        return baseline, table(ids)

    def from_word_vectors(self, words: Tensor, features: Mapping[str, Tensor]) -> Tensor:
        """Return the logits (n, k) of word vectors (n, tokens, d) without padding, and the image in `features`."""
        return self.classify(features[self.image], words, torch.tensor([words.shape[1]]))

    def forward(self, image: Tensor, ids: Tensor, lengths: Tensor) -> Tensor:
        """Return the logits (n, k) of a batch as `collate` gives it."""
        return self.classify(image, self.embeddings.word_embeddings(ids), lengths)

    def classify(self, image: Tensor, words: Tensor, lengths: Tensor) -> Tensor:
        """Return the logits (n, k) of images with their word vectors (n, longest, width).

        They are read from each text's last token, which alone has seen everything.
        """
        tokens = self.vision(image) if self.vision else image
        count = tokens.shape[1]
        image_states = self.visual_projection(tokens)
        text_states = self.embeddings(inputs_embeds=words.clone())  # a copy, since it adds in place
        states = torch.cat([image_states, text_states], dim=1)
        # Image tokens see each other, and text is causal, so the padding on the right reaches nothing.
        mask = torch.full((states.shape[1],) * 2, -torch.inf, device=states.device).triu(1)
        mask[:count, :count] = 0
        last: Tensor = self.encoder(states, attention_mask=mask[None, None]).last_hidden_state
        ends = devices.send(count + lengths - 1, last.device)
        logits: Tensor = self.classifier(last[torch.arange(len(last), device=last.device), ends])
        return logits

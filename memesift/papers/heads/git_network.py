"""The `git` head's network: transformers' own GIT decoder, fed with cached tokens, and a linear classifier."""

import json
from collections.abc import Mapping
from itertools import chain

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
    """With a `vision` part it takes pixels in place of tokens, and trains end to end."""

    def __init__(self, weights: Weights, shapes: Mapping[str, tuple[int, ...]], classes: int, length: int) -> None:
        fields = json.loads(weights["config"].tobytes())
        self.texts = sorted((name for name, shape in shapes.items() if not shape), key=lambda name: name != "words")
        (self.image,) = (name for name, shape in shapes.items() if shape)
        room = (fields["decoder"]["max_position_embeddings"] - 1) // len(self.texts) - 1
        if room < 1:
            raise InputError("The decoder has too few positions for this many texts.")
        super().__init__(weights, min(length, room))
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
        """The image (n, t, d) or (n, 3, h, w), the ids of "[CLS] text [SEP] caption [SEP]", and their lengths."""
        parts = [[[*ids, self.special_tokens["sep"]] for ids in self.token_ids(inputs[name])] for name in self.texts]
        sequences = [[self.special_tokens["cls"], *chain(*texts)] for texts in zip(*parts, strict=True)]
        return torch.tensor(inputs[self.image], dtype=torch.float32), *padded(sequences, self.special_tokens["pad"])

    def origins(self, inputs: Inputs) -> list[tuple[str, tuple[int, int]]]:
        special = ("", (0, 0))
        return [special, *chain(*([*self.token_spans(inputs, name), special] for name in self.texts))]

    def word_vectors(self, inputs: Inputs, *, zero: bool) -> tuple[Tensor, Tensor]:
        _, ids, _ = self.collate(inputs)
        table = self.embeddings.word_embeddings
        is_word = torch.tensor([start < end for _, (start, end) in self.origins(inputs)])
        padding = table(ids.masked_fill(is_word, self.special_tokens["pad"]))
        return torch.zeros_like(padding) if zero else padding, table(ids)

    def from_word_vectors(self, words: Tensor, features: Mapping[str, Tensor]) -> Tensor:
        return self.classify(features[self.image], words, torch.tensor([words.shape[1]]))

    def forward(self, image: Tensor, ids: Tensor, lengths: Tensor) -> Tensor:
        return self.classify(image, self.embeddings.word_embeddings(ids), lengths)

    def classify(self, image: Tensor, words: Tensor, lengths: Tensor) -> Tensor:
        """From each text's last token, which alone has seen everything. `words` is (n, longest, width)."""
        tokens = self.vision(image) if self.vision else image
        seen = self.visual_projection(tokens)
        count = tokens.shape[1]
        states = torch.cat([seen, self.embeddings(inputs_embeds=words.clone())], dim=1)  # it adds in place
        # Image tokens see each other, and text is causal, so the padding on the right reaches nothing.
        mask = torch.full((states.shape[1],) * 2, -torch.inf, device=states.device).triu(1)
        mask[:count, :count] = 0
        last: Tensor = self.encoder(states, attention_mask=mask[None, None]).last_hidden_state
        ends = devices.send(count + lengths - 1, last.device)
        logits: Tensor = self.classifier(last[torch.arange(len(last), device=last.device), ends])
        return logits

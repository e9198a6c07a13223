"""Train `fusion`'s network with torch, with retrieval-guided contrastive learning as an option."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import faiss
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from memesift._core.records import Array, l2_normalise
from memesift.heads import early_stopping
from memesift.heads.head import Weights
from memesift.heads.seeding import seeded

_TEMPERATURE = 0.1
_CANDIDATES = 32  # neighbours to look through for one outside a meme's own group


@dataclass(frozen=True)
class Examples:
    """The memes to train on."""

    images: Array  # (n, d), scaled
    texts: Array  # (n, d), scaled
    y: Array  # (n,)
    groups: Array  # (n,)


class _Network(nn.Module):
    def __init__(self, images: int, texts: int, classes: int, width: int) -> None:
        super().__init__()
        # The attributes name the saved weights.
        self.picture = nn.Linear(images, width)
        self.text = nn.Linear(texts, width)
        self.hidden = nn.Linear(width, width)
        self.out = nn.Linear(width, classes)

    def forward(self, images: Tensor, texts: Tensor, dropout_mask: Tensor | float = 1.0) -> Tensor:
        """Return the joint embedding (n, width) of images and texts, before the last activation."""
        fused = functional.normalize(self.picture(images)) * functional.normalize(self.text(texts))
        joint: Tensor = self.hidden(fused * fused.shape[1] * dropout_mask)  # scaled to values of about 1
        return joint


def rounds(
    examples: Examples,
    rows: Array,
    batches: Iterator[Array],
    *,
    width: int,
    dropout: float,
    retrieval: float,
    seed: int,
) -> Iterator[Weights]:
    """Train a new network on batches of these sorted rows, and yield its weights after each round of steps.

    torch's global random state is left as it was.
    """
    images = torch.from_numpy(examples.images[rows])
    texts = torch.from_numpy(examples.texts[rows])
    labels = torch.from_numpy(examples.y[rows])
    with seeded(seed):
        network = _Network(images.shape[1], texts.shape[1], classes=int(examples.y.max()) + 1, width=width)
    optimiser = torch.optim.AdamW(network.parameters(), lr=1e-3, weight_decay=0.1)
    random = torch.Generator().manual_seed(seed)
    steps_per_epoch = math.ceil(len(rows) / early_stopping.BATCH)
    for step, batch_rows in enumerate(batches):
        batch = rows.searchsorted(batch_rows)
        if retrieval and step % steps_per_epoch == 0:
            embeddings = l2_normalise(network(images, texts).detach().numpy())
            positive_rows, negative_rows = mine_pairs(embeddings, examples.y[rows], examples.groups[rows])
            positives = torch.from_numpy(embeddings[positive_rows])
            hard_negatives = torch.from_numpy(embeddings[negative_rows])
        dropout_mask = (torch.rand(2, len(batch), width, generator=random) >= dropout) / (1 - dropout)
        with torch.enable_grad():
            joint = network(images[batch], texts[batch], dropout_mask[0])
            logits = network.out(joint.relu() * dropout_mask[1])
            loss = functional.cross_entropy(logits, labels[batch])
            if retrieval:
                loss = loss + retrieval * _contrastive(joint, positives[batch], hard_negatives[batch], labels[batch])
        optimiser.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        optimiser.step()
        if (step + 1) % early_stopping.ROUND == 0:
            yield {name: tensor.numpy() for name, tensor in network.state_dict().items()}


def mine_pairs(joint: Array, y: Array, groups: Array) -> tuple[Array, Array]:
    """Return the rows (n,) of each meme's positive, and those of its hard negative, by the embeddings `joint` (n, d).

    A positive is the nearest meme of the same class in another group. A hard negative is the nearest of another class.
    """
    positives = np.zeros(len(y), dtype=int)
    hard_negatives = np.zeros(len(y), dtype=int)
    for code in np.unique(y):
        same = np.flatnonzero(y == code)
        other = np.flatnonzero(y != code)
        _, nearest_other = faiss.knn(joint[same], joint[other], 1, metric=faiss.METRIC_INNER_PRODUCT)
        hard_negatives[same] = other[nearest_other[:, 0]]

        count = min(_CANDIDATES, len(same))
        _, nearest_same = faiss.knn(joint[same], joint[same], count, metric=faiss.METRIC_INNER_PRODUCT)
        neighbours = same[nearest_same]
        first_outside_group = (groups[neighbours] != groups[same, None]).argmax(axis=1)
        positives[same] = neighbours[np.arange(len(same)), first_outside_group]
    return positives, hard_negatives


def _contrastive(joint: Tensor, positives: Tensor, hard_negatives: Tensor, y: Tensor) -> Tensor:
    """Return the InfoNCE loss of each meme's positive against its hard negative and the in-batch negatives."""
    joint = functional.normalize(joint)  # (b, width)
    in_batch = (joint @ joint.T).masked_fill(y[:, None] == y, -torch.inf)  # (b, b)
    to_positive = (joint * positives).sum(1, keepdim=True)
    to_hard_negative = (joint * hard_negatives).sum(1, keepdim=True)
    cosines = torch.cat([to_positive, to_hard_negative, in_batch], 1)
    return functional.cross_entropy(cosines / _TEMPERATURE, torch.zeros_like(y))

"""Train `fusion`'s network with torch, with retrieval-guided contrastive learning as an option."""

from collections.abc import Iterator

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


class _Network(nn.Module):
    def __init__(self, images: int, texts: int, classes: int, width: int) -> None:
        super().__init__()
        # The attributes name the saved weights.
        self.picture = nn.Linear(images, width)
        self.text = nn.Linear(texts, width)
        self.hidden = nn.Linear(width, width)
        self.out = nn.Linear(width, classes)

    def forward(self, images: Tensor, texts: Tensor, dropout_mask: Tensor | float = 1.0) -> Tensor:
        """The joint embedding (n, width), before the last activation."""
        fused = functional.normalize(self.picture(images)) * functional.normalize(self.text(texts))
        joint: Tensor = self.hidden(fused * fused.shape[1] * dropout_mask)  # scaled to values of about 1
        return joint


def rounds(
    images: Array,
    texts: Array,
    y: Array,
    groups: Array,
    rows: Array,
    batches: Iterator[Array],
    *,
    width: int,
    dropout: float,
    retrieval: float,
    seed: int,
) -> Iterator[Weights]:
    """Train on batches of these sorted rows. torch's global random state is left as it was."""
    x, t, labels = (torch.from_numpy(array[rows]) for array in (images, texts, y))
    with seeded(seed):
        network = _Network(x.shape[1], t.shape[1], int(y.max()) + 1, width)
    optimiser = torch.optim.AdamW(network.parameters(), lr=1e-3, weight_decay=0.1)
    random = torch.Generator().manual_seed(seed)
    epoch = -(-len(rows) // early_stopping.BATCH)
    for step, batch in enumerate(map(rows.searchsorted, batches)):
        if retrieval and step % epoch == 0:
            known = l2_normalise(network(x, t).detach().numpy())
            nearest = mine_pairs(known, y[rows], groups[rows])
            positives, hard_negatives = (torch.from_numpy(known[found]) for found in nearest)
        dropout_mask = (torch.rand(2, len(batch), width, generator=random) >= dropout) / (1 - dropout)
        with torch.enable_grad():
            joint = network(x[batch], t[batch], dropout_mask[0])
            loss = functional.cross_entropy(network.out(joint.relu() * dropout_mask[1]), labels[batch])
            if retrieval:
                loss = loss + retrieval * _contrastive(joint, positives[batch], hard_negatives[batch], labels[batch])
        optimiser.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        optimiser.step()
        if (step + 1) % early_stopping.ROUND == 0:
            yield {name: tensor.numpy() for name, tensor in network.state_dict().items()}


def mine_pairs(joint: Array, y: Array, groups: Array) -> tuple[Array, Array]:
    """For each meme (n,): the nearest of its own class outside its group, and the nearest of another class."""
    positives = np.zeros(len(y), dtype=int)
    hard_negatives = np.zeros(len(y), dtype=int)
    for code in np.unique(y):
        same = np.flatnonzero(y == code)
        other = np.flatnonzero(y != code)
        hard_negatives[same] = other[
            faiss.knn(joint[same], joint[other], 1, metric=faiss.METRIC_INNER_PRODUCT)[1][:, 0]
        ]
        count = min(_CANDIDATES, len(same))
        near = same[faiss.knn(joint[same], joint[same], count, metric=faiss.METRIC_INNER_PRODUCT)[1]]
        positives[same] = near[np.arange(len(same)), (groups[near] != groups[same, None]).argmax(axis=1)]
    return positives, hard_negatives


def _contrastive(joint: Tensor, positives: Tensor, hard_negatives: Tensor, y: Tensor) -> Tensor:
    """InfoNCE: each meme's positive against its hard negative and the in-batch negatives."""
    joint = functional.normalize(joint)  # (b, width)
    in_batch = (joint @ joint.T).masked_fill(y[:, None] == y, -torch.inf)  # (b, b)
    cosines = torch.cat(
        [(joint * positives).sum(1, keepdim=True), (joint * hard_negatives).sum(1, keepdim=True), in_batch], 1
    )
    return functional.cross_entropy(cosines / _TEMPERATURE, torch.zeros_like(y))

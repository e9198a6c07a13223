"""Train an adapter of `stance`, on a CPU.

    python -m scripts.stance.train en-2 --data FOLDER [--out FILE]

The folder holds `text/`, `ordinary/imgflip/` and `hatecheck/`, laid out as memesift/embedder/adapters/README.md says.
"""

import argparse
import math
import random
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from torch import Tensor, nn
from transformers import AutoModel, get_linear_schedule_with_warmup

from memesift.embedder import adapter, checkpoints
from memesift.embedder.checkpoints.loading import load_tokenizer, pretrained
from memesift.pipeline.target_group import group_named_in
from scripts.stance.data import MENTION, NO_ATTACK, RECIPES, Corpus, Row, Targets

RANK = 32
LAYERS = 6  # the top ones. In float16, their adapter is 2.7 MB
BATCH_SIZE = 48
LEARNING_RATE = 1.5e-3
SMOOTHING = 0.02
COMPONENTS = 28
MENTION_ROWS = 8000

Example = tuple[list[int], Targets]  # token ids first


class LowRank(nn.Module):
    """A frozen linear layer with a trainable low-rank update (LoRA)."""

    def __init__(self, frozen: nn.Linear) -> None:
        super().__init__()
        self.frozen = frozen
        self.down = nn.Parameter(torch.randn(RANK, frozen.in_features) / (3 * frozen.in_features) ** 0.5)
        self.up = nn.Parameter(torch.zeros(frozen.out_features, RANK))

    def forward(self, x: Tensor) -> Tensor:
        rows = x.flatten(0, 1)
        return self.frozen(rows).addmm_(rows @ self.down.T, self.up.T).unflatten(0, x.shape[:2])


class Network(nn.Module):
    """A sentence encoder with low-rank updates in its top layers, and a readout of the three targets.

    It stays in eval mode: dropout would take a quarter of a CPU's time.
    """

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.tokenizer = load_tokenizer(folder)
        self.encoder = pretrained(AutoModel, folder, unused=("pooler",)).eval().requires_grad_(False)
        self.encoder.pooler = None
        for layer in self.encoder.encoder.layer[-LAYERS:]:
            for name, module in list(layer.named_modules()):
                if isinstance(module, nn.Linear):
                    layer.set_submodule(name, LowRank(module))
        self.readout = nn.Linear(self.encoder.config.hidden_size, 3)

    def resume(self, file: Path) -> None:
        """Take a saved adapter's weights. Its readout's further rows are components, which `save` makes anew."""
        tensors = {name: tensor.float() for name, tensor in load_file(file).items()}
        self.readout.load_state_dict({part: tensors.pop(f"readout.{part}")[:3] for part in ("weight", "bias")})
        for name, tensor in tensors.items():
            self.encoder.get_parameter(name).data = tensor

    def examples(self, rows: Sequence[Row]) -> list[Example]:
        """Tokenise the rows' texts, and pair each with its targets."""
        ids = self.tokenizer([text for text, _ in rows], truncation=True, max_length=96).input_ids
        return [(token_ids, targets) for token_ids, (_, targets) in zip(ids, rows, strict=True)]

    def pooled(self, batch: Sequence[Example]) -> Tensor:
        """Return the mean of each example's token vectors, as (n, d)."""
        pad = self.tokenizer.pad_token_id
        sequences = [torch.tensor(token_ids) for token_ids, _ in batch]
        ids = nn.utils.rnn.pad_sequence(sequences, batch_first=True, padding_value=pad)
        real = ids != pad
        states = self.encoder(input_ids=ids, attention_mask=real).last_hidden_state
        return (states * real[..., None]).sum(dim=1) / real.sum(dim=1, keepdim=True)

    @torch.no_grad()
    def vectors(self, rows: Sequence[Row]) -> tuple[Tensor, Tensor]:
        """Return the rows' vectors (n, d) and targets (n, 3), both sorted by the length of the text."""
        examples = sorted(self.examples(rows), key=lambda example: len(example[0]))
        vectors = [self.pooled(examples[start : start + 64]) for start in range(0, len(examples), 64)]
        return torch.cat(vectors), torch.tensor([targets for _, targets in examples])


def batches(examples: list[Example]) -> list[list[Example]]:
    """Cut examples into batches in random order. Each has texts of about one length, so that little is padding."""
    examples = sorted(examples, key=lambda example: len(example[0]) + 2 * random.random())
    cut = [examples[start : start + BATCH_SIZE] for start in range(0, len(examples), BATCH_SIZE)]
    return random.sample(cut, len(cut))


def loss_of(network: Network, batch: Sequence[Example]) -> Tensor:
    """Return a batch's cross-entropy per example, over the targets that are known."""
    targets = torch.tensor([targets for _, targets in batch]).clamp(SMOOTHING, 1 - SMOOTHING)
    logits = network.readout(network.pooled(batch))
    known = ~targets.isnan()
    return nn.functional.binary_cross_entropy_with_logits(logits[known], targets[known], reduction="sum") / len(batch)


@torch.no_grad()
def refit_mention(network: Network, rows: Sequence[Row]) -> None:
    """Fit the readout's logit for a good-faith mention again, on the trained network's vectors.

    The written mentions are all warm. The public sets' harmless rows that name a group add the blunt ones.
    """
    known = []
    for text, targets in rows:
        if targets is NO_ATTACK and group_named_in(text):
            known.append((text, MENTION))
        elif not math.isnan(targets[1]):
            known.append((text, targets))
    vectors, sampled_targets = network.vectors(random.Random(0).sample(known, MENTION_ROWS))
    fitted = LogisticRegression(max_iter=1000).fit(vectors.numpy(), sampled_targets[:, 1].numpy())
    network.readout.weight[1] = torch.tensor(fitted.coef_[0])
    network.readout.bias[1] = float(fitted.intercept_[0])


@torch.no_grad()
def save(network: Network, sample: Sequence[Row], file: Path, metadata: dict[str, str]) -> None:
    """Write the adapter to a safetensors file, in float16.

    Its readout gains the principal components of what the three logits leave unexplained in `sample`.
    """
    vectors, _ = network.vectors(sample)
    mean = vectors.mean(dim=0)
    centred = vectors - mean
    outputs = network.readout.weight.T
    from_logits = torch.linalg.lstsq(centred @ outputs, centred).solution  # (3, d)
    unexplained = torch.eye(len(mean)) - outputs @ from_logits  # (d, d)
    _, sizes, axes = torch.linalg.svd(centred @ unexplained, full_matrices=False)
    deviations = sizes[:COMPONENTS] / len(vectors) ** 0.5
    components = (unexplained @ axes[:COMPONENTS].T / deviations.sqrt()).T
    tensors: dict[str, Any] = {
        name: weight for name, weight in network.encoder.named_parameters() if weight.requires_grad
    }
    tensors["readout.weight"] = torch.cat([network.readout.weight, components])
    tensors["readout.bias"] = torch.cat([network.readout.bias, -components @ mean])
    save_file({name: tensor.half().contiguous() for name, tensor in tensors.items()}, file, metadata)
    file.chmod(0o644)


def validate(network: Network, corpus: Corpus, epoch_number: int) -> None:
    """Print the AUROC of the attack logit on a sample of each set's dev split."""
    for name, rows in corpus.validation.items():
        vectors, targets = network.vectors(random.Random(0).sample(rows, min(len(rows), 600)))
        auroc = roc_auc_score(targets[:, 0] > 0.5, network.readout(vectors)[:, 0].detach())
        print(f"epoch {epoch_number}: AUROC {auroc:.3f} on 600 rows of {name}'s dev split", flush=True)


def train(network: Network, corpus: Corpus, epoch_count: int) -> None:
    """Train the low-rank weights and the readout, and print the progress."""
    began = time.monotonic()
    epochs = [batches(network.examples(corpus.epoch())) for _ in range(epoch_count)]
    step_count = sum(len(epoch) for epoch in epochs)
    trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
    optimiser = torch.optim.AdamW(trained, LEARNING_RATE, weight_decay=0.05, fused=True)
    schedule = get_linear_schedule_with_warmup(optimiser, step_count // 25, step_count)
    for number, epoch in enumerate(epochs, 1):
        for step, batch in enumerate(epoch, 1):
            loss_of(network, batch).backward()
            nn.utils.clip_grad_norm_(trained, 1.0)
            optimiser.step()
            schedule.step()
            optimiser.zero_grad()
            if step % 50 == 0:
                print(f"epoch {number}, step {step} of {len(epoch)}, {time.monotonic() - began:.0f} s", flush=True)
        validate(network, corpus, number)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name", choices=RECIPES)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    random.seed(args.seed)
    torch.manual_seed(args.seed)
    recipe = RECIPES[args.name]
    folder = checkpoints.folder_of(recipe.checkpoint)
    network = Network(folder)
    corpus = Corpus(args.data, recipe, args.seed)
    if recipe.start:
        network.resume(adapter.SHIPPED / f"{recipe.start}.safetensors")
    metadata = {"checkpoint": recipe.checkpoint, "base": adapter.fingerprint(folder) or ""}
    train(network, corpus, recipe.epochs)
    refit_mention(network, corpus.epoch())
    file = args.out or adapter.SHIPPED / f"{args.name}.safetensors"
    save(network, random.sample(corpus.epoch(), 1500), file, metadata)


if __name__ == "__main__":
    main()

"""Fine-tune a network with Adam, epoch by epoch: stop early, keep the best epoch, and resume after a break."""

import hashlib
import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from time import perf_counter
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch
from scipy.special import log_softmax
from sklearn.metrics import roc_auc_score
from torch.nn import functional

from memesift._core import files
from memesift._core.errors import MemesiftError
from memesift._core.records import Array
from memesift.heads.fit_options import FitOptions
from memesift.heads.head import Inputs, take
from memesift.heads.seeding import seeded
from memesift.papers.heads.network import Network, text_lengths

log = logging.getLogger(__name__)

_SORTED_BATCHES = 32  # this many at a time are cut from memes sorted by length


@dataclass
class _State:
    stage: int = 0
    epoch: int = 0  # done in this stage
    best_epoch: int = 0
    best_auroc: float = -1.0
    best_loss: float = 0.0


class Trainer:
    """`settings` holds `epochs` and `patience`, for each stage, and `learning_rate`, `batch` and `seed`."""

    def __init__(
        self, network: Network, inputs: Inputs, y: Array, settings: Mapping[str, Any], options: FitOptions
    ) -> None:
        self._network = network.to(options.device)
        self._inputs = inputs
        self._codes = y
        self._settings = settings
        self._options = options
        self._lengths = text_lengths(inputs)
        self._state = _State()
        self._best = network.arrays()
        self._optimiser = self._adam()

    def _adam(self) -> torch.optim.Adam:
        return torch.optim.Adam(self._network.parameters(), lr=self._settings["learning_rate"], fused=True)

    def run(self, stages: Sequence[Array], validation_rows: Sequence[Array]) -> None:
        """Leaves the network at its best epoch. `validation_rows` are each stage's rows for early stopping."""
        fingerprint = self._fingerprint([*stages, *validation_rows]) if self._options.checkpoint else ""
        self._resume(fingerprint)
        max_epochs = self._settings["epochs"]
        steps = [-(-len(rows) // self._settings["batch"]) for rows in stages]
        while (state := self._state).stage < len(stages):
            if state.epoch >= max_epochs or state.epoch - state.best_epoch >= self._settings["patience"]:
                self._network.load(self._best, whole=True)
                self._state, self._optimiser = _State(state.stage + 1), self._adam()
                continue
            start = perf_counter()
            done = max_epochs * sum(steps[: state.stage]) + state.epoch * steps[state.stage]
            self.epoch(stages[state.stage], done, max_epochs * sum(steps))
            auroc, loss = self._validate(validation_rows[state.stage])
            state.epoch += 1
            if (auroc, -loss) > (state.best_auroc, -state.best_loss):
                state.best_epoch = state.epoch
                state.best_auroc = auroc
                state.best_loss = loss
                self._best = self._network.arrays()
            self._save(fingerprint)
            stage = f"Stage {state.stage + 1}, epoch" if len(stages) > 1 else "Epoch"
            log.info("%s %d: validation AUROC %.3f, %.0f s", stage, state.epoch, auroc, perf_counter() - start)

    def epoch(self, rows: Array, done: int = 0, total: int = 0) -> None:
        """Its randomness depends on the seed, stage and epoch alone, so a resumed run equals an unbroken one."""
        random = np.random.default_rng([self._settings["seed"], self._state.stage, self._state.epoch])
        options = self._options
        kind = torch.device(self._options.device).type
        self._network.train()
        with seeded(int(random.integers(2**31)), options.device), torch.enable_grad():
            for step, batch in enumerate(self._batches(rows, random), done + 1):
                with torch.autocast(kind, torch.bfloat16, enabled=options.bfloat16):
                    logits = self._network.logits(take(self._inputs, batch))
                loss = functional.cross_entropy(logits, torch.tensor(self._codes[batch], device=logits.device))
                self._optimiser.zero_grad()
                loss.backward()  # type: ignore[no-untyped-call]
                self._optimiser.step()
                if options.progress:
                    options.progress(step, total)

    def _batches(self, rows: Array, random: np.random.Generator) -> list[Array]:
        size = self._settings["batch"]
        shuffled = random.permutation(rows)
        pools = np.split(shuffled, range(size * _SORTED_BATCHES, len(rows), size * _SORTED_BATCHES))
        ordered = np.concatenate([pool[np.argsort(self._lengths[pool], kind="stable")] for pool in pools])
        batches = np.split(ordered, range(size, len(rows), size))
        return [batches[state] for state in random.permutation(len(batches))]

    def logits(self, rows: Array) -> Array:
        return self._network.eval().predict(self._inputs, rows).astype(np.float64)

    def _validate(self, rows: Array) -> tuple[float, float]:
        """AUROC, and the loss that settles a tie."""
        logs = log_softmax(self.logits(rows), axis=1)
        y = self._codes[rows]
        if not np.isfinite(logs).all():
            raise MemesiftError("Training has diverged. Lower the rate: --set learning_rate=...")
        present = np.unique(y)
        auroc = np.mean([roc_auc_score(y == code, logs[:, code]) for code in present]) if len(present) > 1 else 0.5
        return float(auroc), float(-logs[np.arange(len(rows)), y].mean())

    def _fingerprint(self, rows: Sequence[Array]) -> str:
        """All that decides how training goes, except its length."""
        settings = {name: value for name, value in self._settings.items() if name not in ("epochs", "patience")}
        fingerprint = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
        for array in (*rows, self._codes, *self._inputs.values(), *self._best.values()):
            is_text = array.dtype == object
            fingerprint.update(json.dumps(array.tolist()).encode() if is_text else np.ascontiguousarray(array).data)
        return fingerprint.hexdigest()

    def _save(self, fingerprint: str) -> None:
        if self._options.checkpoint is None:
            return
        tensors = {f"now/{name}": tensor for name, tensor in self._network.state_dict().items()}
        tensors |= {f"best/{name}": torch.from_numpy(array) for name, array in self._best.items()}
        for number, state in self._optimiser.state_dict()["state"].items():
            tensors |= {f"adam/{number}/{name}": tensor for name, tensor in state.items()}
        notes = {"fingerprint": fingerprint, "place": json.dumps(asdict(self._state))}
        plain = {name: tensor.to("cpu", copy=tensor.is_cuda).contiguous() for name, tensor in tensors.items()}
        files.write(self._options.checkpoint, safetensors.torch.save(plain, notes))

    def _resume(self, fingerprint: str) -> None:
        file = self._options.checkpoint
        if file is None or not file.exists():
            return
        try:
            with safetensors.safe_open(file, "pt") as saved:
                notes = saved.metadata() or {}
            if notes.get("fingerprint") != fingerprint:
                log.warning("%s is from other memes or settings, so training starts afresh", file)
                return
            tensors = safetensors.torch.load(file.read_bytes())
        except safetensors.SafetensorError as error:
            log.warning("%s is damaged (%s), so training starts afresh", file, error)
            return
        adam: dict[int, dict[str, torch.Tensor]] = {}
        for key, tensor in tensors.items():
            if key.startswith("adam/"):
                _, number, name = key.split("/")
                adam.setdefault(int(number), {})[name] = tensor
        self._network.load_state_dict({name: tensors[f"now/{name}"] for name in self._best})
        self._best = {name: tensors[f"best/{name}"].numpy() for name in self._best}
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": adam})
        self._state = _State(**json.loads(notes["place"]))
        log.info("Resuming after epoch %d, from %s", self._state.epoch, file)

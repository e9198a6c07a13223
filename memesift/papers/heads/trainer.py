"""Fine-tune a network with Adam, epoch by epoch: stop early, keep the best epoch, and resume after a break."""

import hashlib
import json
import logging
import math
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
from memesift._core.spelling import argument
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
    """Trains a network on labelled memes, and can save its state after each epoch.

    `settings` holds `epochs` and `patience`, which count for each stage, and `learning_rate`, `batch` and `seed`.
    """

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
        """Return a new Adam optimiser for the network, at the settings' learning rate."""
        return torch.optim.Adam(self._network.parameters(), lr=self._settings["learning_rate"], fused=True)

    def run(self, stages: Sequence[Array], validation_rows: Sequence[Array]) -> None:
        """Train on each stage's rows in turn, and leave the network at its best epoch.

        `validation_rows` are each stage's rows for early stopping. A checkpoint of the same training is resumed.
        """
        fingerprint = self._fingerprint([*stages, *validation_rows]) if self._options.checkpoint else ""
        self._resume(fingerprint)
        max_epochs = self._settings["epochs"]
        steps = [math.ceil(len(rows) / self._settings["batch"]) for rows in stages]
        while self._state.stage < len(stages):
            state = self._state
            if state.epoch >= max_epochs or state.epoch - state.best_epoch >= self._settings["patience"]:
                self._start_next_stage()
                continue
            start = perf_counter()
            done = max_epochs * sum(steps[: state.stage]) + state.epoch * steps[state.stage]
            self.epoch(stages[state.stage], done, max_epochs * sum(steps))
            state.epoch += 1
            auroc, loss = self._validate(validation_rows[state.stage])
            self._keep_if_best(auroc, loss)
            self._save(fingerprint)
            stage = f"Stage {state.stage + 1}, epoch" if len(stages) > 1 else "Epoch"
            log.info("%s %d: validation AUROC %.3f, %.0f s", stage, state.epoch, auroc, perf_counter() - start)

    def _start_next_stage(self) -> None:
        """Go back to the best epoch's weights, and start the next stage from them with a new optimiser."""
        self._network.load(self._best, whole=True)
        self._state = _State(stage=self._state.stage + 1)
        self._optimiser = self._adam()

    def _keep_if_best(self, auroc: float, loss: float) -> None:
        """Keep a copy of the weights if this epoch has the stage's best AUROC so far. The loss settles a tie."""
        state = self._state
        if (auroc, -loss) > (state.best_auroc, -state.best_loss):
            state.best_epoch = state.epoch
            state.best_auroc = auroc
            state.best_loss = loss
            self._best = self._network.arrays()

    def epoch(self, rows: Array, done: int = 0, total: int = 0) -> None:
        """Train for one pass over these rows. Progress is reported in steps, from `done` on and out of `total`.

        Its randomness depends on the seed, stage and epoch alone, so a resumed run equals an unbroken one.
        """
        random = np.random.default_rng([self._settings["seed"], self._state.stage, self._state.epoch])
        options = self._options
        device_type = torch.device(options.device).type
        self._network.train()
        with seeded(int(random.integers(2**31)), options.device), torch.enable_grad():
            for step, batch in enumerate(self._batches(rows, random), done + 1):
                with torch.autocast(device_type, torch.bfloat16, enabled=options.bfloat16):
                    logits = self._network.logits(take(self._inputs, batch))
                loss = functional.cross_entropy(logits, torch.tensor(self._codes[batch], device=logits.device))
                self._optimiser.zero_grad()
                loss.backward()  # type: ignore[no-untyped-call]
                self._optimiser.step()
                if options.progress:
                    options.progress(step, total)

    def _batches(self, rows: Array, random: np.random.Generator) -> list[Array]:
        """Cut the rows into batches whose texts have similar lengths, and return those in a random order."""
        size = self._settings["batch"]
        shuffled = random.permutation(rows)
        pool_size = size * _SORTED_BATCHES
        pools = np.split(shuffled, range(pool_size, len(rows), pool_size))
        ordered = np.concatenate([pool[np.argsort(self._lengths[pool], kind="stable")] for pool in pools])
        batches = np.split(ordered, range(size, len(rows), size))
        return [batches[index] for index in random.permutation(len(batches))]

    def logits(self, rows: Array) -> Array:
        """Return the network's logits (n, k) for these rows, without dropout."""
        return self._network.eval().predict(self._inputs, rows).astype(np.float64)

    def _validate(self, rows: Array) -> tuple[float, float]:
        """Return the network's AUROC and its log loss on these rows, and raise if training has diverged."""
        logs = log_softmax(self.logits(rows), axis=1)
        y = self._codes[rows]
        if not np.isfinite(logs).all():
            setting = argument("settings", {"learning_rate": "..."})
            raise MemesiftError(f"Training has diverged. Lower the rate: {setting}")
        present = np.unique(y)
        auroc = 0.5
        if len(present) > 1:
            auroc = float(np.mean([roc_auc_score(y == code, logs[:, code]) for code in present]))
        loss = float(-logs[np.arange(len(rows)), y].mean())
        return auroc, loss

    def _fingerprint(self, rows: Sequence[Array]) -> str:
        """Hash all that decides how training goes, except its length: the settings, rows, memes and first weights."""
        settings = {name: value for name, value in self._settings.items() if name not in ("epochs", "patience")}
        fingerprint = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
        for array in (*rows, self._codes, *self._inputs.values(), *self._best.values()):
            if array.dtype == object:  # texts
                fingerprint.update(json.dumps(array.tolist()).encode())
            else:
                fingerprint.update(np.ascontiguousarray(array).data)
        return fingerprint.hexdigest()

    def _save(self, fingerprint: str) -> None:
        """Write the current and the best weights, Adam's state and the progress to the checkpoint, if there is one."""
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
        """Go on from the checkpoint if it exists and has this fingerprint. Warn and ignore any other that exists."""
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

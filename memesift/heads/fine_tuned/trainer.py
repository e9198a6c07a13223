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

from memesift import files
from memesift.errors import MemesiftError
from memesift.heads.fine_tuned.network import Network, seeded, text_lengths
from memesift.heads.fit_options import Course
from memesift.heads.head import Inputs, take
from memesift.records import Array

log = logging.getLogger(__name__)

_SORTED_BATCHES = 32  # this many at a time are cut from memes sorted by length


@dataclass
class _Place:
    stage: int = 0
    epoch: int = 0  # done in this stage
    best_epoch: int = 0
    best_auroc: float = -1.0
    best_loss: float = 0.0


class Trainer:
    """`settings` holds `epochs` and `patience`, for each stage, and `learning_rate`, `batch` and `seed`."""

    def __init__(
        self, network: Network, inputs: Inputs, codes: Array, settings: Mapping[str, Any], course: Course
    ) -> None:
        self._network, self._inputs, self._codes = network.to(course.device), inputs, codes
        self._settings, self._course = settings, course
        self._lengths = text_lengths(inputs)
        self._place, self._best = _Place(), network.arrays()
        self._optimiser = self._adam()

    def _adam(self) -> torch.optim.Adam:
        return torch.optim.Adam(self._network.parameters(), lr=self._settings["learning_rate"], fused=True)

    def run(self, stages: Sequence[Array], checks: Sequence[Array]) -> None:
        """Leaves the network at its best epoch. `checks` are the rows that each stage stops by."""
        fingerprint = self._fingerprint([*stages, *checks]) if self._course.checkpoint else ""
        self._resume(fingerprint)
        most = self._settings["epochs"]
        steps = [-(-len(rows) // self._settings["batch"]) for rows in stages]
        while (place := self._place).stage < len(stages):
            if place.epoch >= most or place.epoch - place.best_epoch >= self._settings["patience"]:
                self._network.load(self._best, whole=True)
                self._place, self._optimiser = _Place(place.stage + 1), self._adam()
                continue
            start, done = perf_counter(), most * sum(steps[: place.stage]) + place.epoch * steps[place.stage]
            self.epoch(stages[place.stage], done, most * sum(steps))
            auroc, loss = self._check(checks[place.stage])
            place.epoch += 1
            if (auroc, -loss) > (place.best_auroc, -place.best_loss):
                place.best_epoch, place.best_auroc, place.best_loss = place.epoch, auroc, loss
                self._best = self._network.arrays()
            self._save(fingerprint)
            stage = f"Stage {place.stage + 1}, epoch" if len(stages) > 1 else "Epoch"
            log.info("%s %d: validation AUROC %.3f, %.0f s", stage, place.epoch, auroc, perf_counter() - start)

    def epoch(self, rows: Array, done: int = 0, total: int = 0) -> None:
        """Its chance depends on the seed, stage and epoch alone, so a resumed run equals an unbroken one."""
        random = np.random.default_rng([self._settings["seed"], self._place.stage, self._place.epoch])
        course, kind = self._course, torch.device(self._course.device).type
        self._network.train()
        with seeded(int(random.integers(2**31)), course.device), torch.enable_grad():
            for step, batch in enumerate(self._batches(rows, random), done + 1):
                with torch.autocast(kind, torch.bfloat16, enabled=course.bfloat16):
                    logits = self._network.logits(take(self._inputs, batch))
                loss = functional.cross_entropy(logits, torch.tensor(self._codes[batch], device=logits.device))
                self._optimiser.zero_grad()
                loss.backward()  # type: ignore[no-untyped-call]
                self._optimiser.step()
                if course.progress:
                    course.progress(step, total)

    def _batches(self, rows: Array, random: np.random.Generator) -> list[Array]:
        size, shuffled = self._settings["batch"], random.permutation(rows)
        pools = np.split(shuffled, range(size * _SORTED_BATCHES, len(rows), size * _SORTED_BATCHES))
        ordered = np.concatenate([pool[np.argsort(self._lengths[pool], kind="stable")] for pool in pools])
        batches = np.split(ordered, range(size, len(rows), size))
        return [batches[place] for place in random.permutation(len(batches))]

    def logits(self, rows: Array) -> Array:
        return self._network.eval().predict(self._inputs, rows).astype(np.float64)

    def _check(self, rows: Array) -> tuple[float, float]:
        """AUROC, and the loss that settles a tie."""
        logs, codes = log_softmax(self.logits(rows), axis=1), self._codes[rows]
        if not np.isfinite(logs).all():
            raise MemesiftError("Training has diverged. Lower the rate: --set learning_rate=...")
        present = np.unique(codes)
        auroc = np.mean([roc_auc_score(codes == code, logs[:, code]) for code in present]) if len(present) > 1 else 0.5
        return float(auroc), float(-logs[np.arange(len(rows)), codes].mean())

    def _fingerprint(self, rows: Sequence[Array]) -> str:
        """All that decides the course of training, but for how long it may go on."""
        settings = {name: value for name, value in self._settings.items() if name not in ("epochs", "patience")}
        fingerprint = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
        for array in (*rows, self._codes, *self._inputs.values(), *self._best.values()):
            is_text = array.dtype == object
            fingerprint.update(json.dumps(array.tolist()).encode() if is_text else np.ascontiguousarray(array).data)
        return fingerprint.hexdigest()

    def _save(self, fingerprint: str) -> None:
        if self._course.checkpoint is None:
            return
        tensors = {f"now/{name}": tensor for name, tensor in self._network.state_dict().items()}
        tensors |= {f"best/{name}": torch.from_numpy(array) for name, array in self._best.items()}
        for number, state in self._optimiser.state_dict()["state"].items():
            tensors |= {f"adam/{number}/{name}": tensor for name, tensor in state.items()}
        notes = {"fingerprint": fingerprint, "place": json.dumps(asdict(self._place))}
        plain = {name: tensor.to("cpu", copy=tensor.is_cuda).contiguous() for name, tensor in tensors.items()}
        files.write(self._course.checkpoint, safetensors.torch.save(plain, notes))

    def _resume(self, fingerprint: str) -> None:
        if (file := self._course.checkpoint) is None or not file.exists():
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
        self._place = _Place(**json.loads(notes["place"]))
        log.info("Resuming after epoch %d, from %s", self._place.epoch, file)

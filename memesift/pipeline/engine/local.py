"""The decode and encode stages on this machine: workers decode ahead, while one thread feeds the device."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from functools import partial
from typing import Any

from memesift._core.errors import EncodingError, ItemError
from memesift._core.records import Identity, Meme, Value
from memesift.embedder import registry
from memesift.embedder.encoder import Encoder
from memesift.embedder.runner import Runner, boxes_to_inpaint, input_of, needs_image
from memesift.pipeline.engine import image_tasks
from memesift.pipeline.engine.batch import Task
from memesift.pipeline.engine.device_decoding import DeviceDecoding
from memesift.pipeline.engine.image_tasks import Preprocessing, Request
from memesift.pipeline.engine.timing import Stopwatch
from memesift.pipeline.engine.workers import Workers

Outcome = dict[str, Value] | ItemError  # of a task: its values by identity key
Read = tuple[Meme, bool] | ItemError  # a meme with its hash, and whether it is animated

_MIN_TASKS = 32
_MAX_SHARE = 64  # images for one worker at a time. A much larger answer is slow to pass on
_WARM_UP = 5  # seconds of encoding before its rate is believed: the first batches also pay for the device's start
_COMPILE_REPAYS = 200  # seconds of encoding still to come: it takes up to a minute, and saves a third


class LocalExecutor:
    """`RayExecutor` has the same methods, and runs this one on its workers."""

    batches_ahead = 3

    def __init__(self, runner: Runner, stopwatch: Stopwatch) -> None:
        self._runner, self._stopwatch = runner, stopwatch
        self.workers, self._stop = Workers(stopwatch), threading.Event()
        self._on_device = DeviceDecoding(runner)
        self._busy: dict[str, float] = Counter()  # type: ignore[assignment]
        self.left = 0.0  # what is still to come, as a multiple of what has been done

    @property
    def threads(self) -> Executor:
        """Where batches wait for their tasks."""
        return self._runner.thread

    def expect_many(self) -> None:
        self.workers.start_processes()
        self._on_device.is_wanted = True

    def close(self) -> None:
        self._stop.set()
        self.workers.close()

    def read(self, memes: Sequence[Meme], *, find_animations: bool) -> Callable[[], list[Read]]:
        files = list(map(image_tasks.file_of, memes))
        read = partial(image_tasks.hash_file, find_animations)
        in_hand = any(isinstance(file, bytes) for file in files)  # hashing them is quicker than sending them
        results = self.workers.submit("read", read, files, in_threads=in_hand or not self.workers.are_ready)
        return lambda: list(map(with_hash, memes, results()))

    def tasks_at_once(self, identities: Iterable[Identity]) -> int:
        """Loads the encoders, in the caller's thread, where Ctrl-C can stop a download."""
        with self._stopwatch("load"):
            encoders = list(map(self._runner.encoder, identities))
        encoders = list(filter(needs_image, encoders)) or encoders
        return max(_MIN_TASKS, min((encoder.inputs_at_once for encoder in encoders), default=512))

    def start(self, tasks: Sequence[Task]) -> Callable[[], list[Outcome]]:
        """Start to decode. Calling what it returns encodes."""
        return partial(self._encode, tasks, self._decode(tasks, on_device=True))

    def _decode(self, tasks: Sequence[Task], *, on_device: bool) -> Callable[[], dict[int, ItemError]]:
        """What it returns fills each task's `prepared`, and gives the failures by row."""
        encoders: dict[str, Encoder] = {}
        wanted: list[tuple[Task, Request]] = []
        for task in tasks:
            features = {}
            for identity in (*task.identities, *task.later):
                if (key := identity.key) not in encoders:
                    encoders[key] = self._runner.encoder(identity)
                if needs_image(encoders[key]) and key not in task.prepared:
                    features[key] = boxes_to_inpaint(identity, task.parents.get(key, ()))
            if features or task.check:
                for_device = on_device and not task.later and self._on_device.takes(map(encoders.__getitem__, features))
                file, meme = image_tasks.file_of(task.meme), task.meme
                wanted.append((task, Request(file, meme.image_hash, features, for_device, meme.view)))
        steps = {
            key: Preprocessing(one.identity.encoder, one.preprocess, int(one.identity.options.get("decoded_side", 0)))
            for key, one in encoders.items()
            if needs_image(one)
        }
        requests = [request for _, request in wanted]
        # A method would take its encoder's model along to each process.
        in_threads = any(isinstance(getattr(step.preprocess, "__self__", None), Encoder) for step in steps.values())
        decode = partial(image_tasks.prepare_inputs, steps)
        results = self.workers.submit("decode", decode, requests, max_share=_MAX_SHARE, in_threads=in_threads)

        def collect() -> dict[int, ItemError]:
            failures, jpegs = {}, []
            for (task, request), result in zip(wanted, results(), strict=True):
                if isinstance(result, ItemError):
                    failures[task.row] = result
                elif isinstance(result, bytes):
                    jpegs.append((task, result, [encoders[key] for key in request.features]))
                else:
                    task.prepared |= result
            if not jpegs:
                return failures
            with self._stopwatch("encode"):  # it is the device's time
                decoded = self._on_device(jpegs)
            return failures if decoded else failures | self._decode([one[0] for one in jpegs], on_device=False)()

        return collect

    def _encode(self, tasks: Sequence[Task], decoded: Callable[[], dict[int, ItemError]]) -> list[Outcome]:
        outcomes: dict[int, Outcome] = {task.row: {} for task in tasks}
        outcomes |= decoded()
        failed = [task for task in tasks if isinstance(outcomes[task.row], EncodingError)]
        for identity in {one.key: one for task in failed for one in (*task.identities, *task.later)}.values():
            self._runner.check_health(identity)
        for identity in {identity.key: identity for task in tasks for identity in task.identities}.values():
            key, encoder, inputs = identity.key, registry.encoder_of(identity), dict[str | None, Any]()
            own = [task for task in tasks if key in task.parents and not isinstance(outcomes[task.row], ItemError)]
            addresses = [task.meme.address(identity.reads) for task in own]
            for task, address in zip(own, addresses, strict=True):
                words = task.meme.words(identity.reads)
                inputs[address] = input_of(encoder, task.prepared.pop(key, None), words, task.parents[key])
            values = dict(zip(inputs, self._run(identity, list(inputs.values())), strict=True))
            for task, address in zip(own, addresses, strict=True):
                value, outcome = values[address], outcomes[task.row]
                if isinstance(value, ItemError):
                    outcomes[task.row] = value
                elif isinstance(outcome, dict):
                    outcome[key] = value
        return list(outcomes.values())

    def _run(self, identity: Identity, inputs: list[Any]) -> list[Value | ItemError]:
        start = time.perf_counter()
        values = self._runner.encode(identity, inputs, self.workers.map, self._stop)
        self._stopwatch.add("encode", seconds := time.perf_counter() - start)
        self._busy[identity.key] += seconds
        if self._busy[identity.key] > _WARM_UP and self._busy[identity.key] * self.left > _COMPILE_REPAYS:
            self._runner.compile(identity)
        return values


def with_hash(meme: Meme, read: tuple[str, bool] | ItemError) -> Read:
    return read if isinstance(read, ItemError) else (meme.changed(image_hash=read[0]), read[1])

"""The decode and encode stages on this machine: workers decode ahead, while one thread feeds the device."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from itertools import chain
from typing import Any, TypeVar

from memesift._core.errors import EncodingError, ItemError
from memesift._core.records import Identity
from memesift._core.regions import Region
from memesift.embedder.encoder import Encoder
from memesift.embedder.protocols import tokeniser_of
from memesift.embedder.runner import Runner, boxes_to_inpaint, input_of, needs_image
from memesift.embedder.tokenising import tokenise
from memesift.pipeline.engine import image_tasks
from memesift.pipeline.engine.batch import BATCH_SIZE
from memesift.pipeline.engine.image_tasks import Decoding, Preprocessing, Wanted
from memesift.pipeline.engine.tasks import ImageFile, Outcome, Task
from memesift.pipeline.engine.timing import Stopwatch
from memesift.pipeline.engine.workers import Workers

T = TypeVar("T")
# A lot is the tasks that are decoded and encoded together. It holds their positions in the list of tasks, by file.
Lot = dict[ImageFile | None, list[int]]
Prepared = Callable[[], dict[int, Any]]  # it waits for a lot's pixels and tokens or their errors, by position
Finish = Callable[[], dict[int, Outcome]]  # it waits for a lot's values, by position

_MIN_HASHED = 64  # files for one worker
_MIN_LOT = 32  # images
_MAX_SHARE = 64  # images for one worker at a time. A much larger answer is slow to pass on
_MIN_TEXTS = 64  # for one worker, since each task costs the job as much as a few texts
_WARM_UP = 5  # seconds of encoding before its rate is believed: the first batches also pay for the device's start
_COMPILE_REPAYS = 200  # seconds of encoding still to come: it takes up to a minute, and saves a third


class LocalExecutor:
    """It hashes, decodes and encodes on this machine. Several batches may call it at once.

    `RayExecutor` has the same methods, and runs this one on its workers.
    """

    batches_ahead = 3

    def __init__(self, runner: Runner, stopwatch: Stopwatch) -> None:
        self._runner = runner
        self._stopwatch = stopwatch
        self._workers = Workers(stopwatch)
        self._stop = threading.Event()
        self._busy: defaultdict[str, float] = defaultdict(float)  # seconds, by the identity's key
        self._counted_until = 0.0
        self.work_left = 0.0  # what is still to come, as a multiple of what has been done
        self.is_interruptible = False  # whether another job's batch should wait for one image at the most

    def expect_many(self) -> None:
        """Start worker processes, since the job is long enough to repay them."""
        self._workers.start_processes()

    def close(self) -> None:
        """Cancel the work that has not started, and end the workers."""
        self._stop.set()
        self._workers.close()

    def hash(self, files: Sequence[ImageFile]) -> Callable[[], list[str | ItemError]]:
        """Start to hash these files. Calling what it returns waits for the hashes."""
        in_memory = any(isinstance(file.source, bytes) for file in files)  # hashing them is quicker than sending them
        in_threads = in_memory or not self._workers.are_ready
        return self._workers.submit("read", image_tasks.hash_file, files, in_threads=in_threads, min_share=_MIN_HASHED)

    def load(self, features: Iterable[Identity]) -> int:
        """Load the encoders, and return how many images to gather. In the main thread, Ctrl-C can stop a download."""
        with self._stopwatch("load"):
            encoders = [self._runner.encoder(feature) for feature in features]
        encoders = [encoder for encoder in encoders if encoder.identity.revision]  # the others have no network
        slowest = [encoder for encoder in encoders if needs_image(encoder)] or encoders
        lot_sizes = [encoder.traits.batches_at_once * encoder.batch_size for encoder in slowest]
        return max(_MIN_LOT, min(lot_sizes, default=BATCH_SIZE))

    def encode(self, tasks: Sequence[Task]) -> list[Outcome]:
        """Return one outcome for each task. One lot is decoded while the one before it is encoded."""
        features = {task.identity.key: task.identity for task in tasks}
        size = self.load(features.values())
        encoders = {key: self._runner.encoder(feature) for key, feature in features.items()}
        prepared = ((lot, self._prepare(tasks, lot, encoders)) for lot in _lots(tasks, size))
        queued = (self._queue_lot(tasks, lot, wait_for_inputs()) for lot, wait_for_inputs in _one_ahead(prepared))
        outcomes: dict[int, Outcome] = {}
        for finish in _one_ahead(queued):
            outcomes |= finish()
        return [outcomes[position] for position in range(len(tasks))]

    def _prepare(self, tasks: Sequence[Task], lot: Lot, encoders: dict[str, Encoder]) -> Prepared:
        """Start to decode a lot's images and tokenise its texts. Calling what it returns waits for both."""
        images = self._decode(tasks, lot, encoders)
        tokens = self._tokenise(tasks, lot.get(None, []), encoders)
        return lambda: images() | tokens()

    def _tokenise(self, tasks: Sequence[Task], positions: list[int], encoders: dict[str, Encoder]) -> Prepared:
        """Start to tokenise the texts of the tasks at these positions. Calling what it returns waits for the tokens.

        Each text goes to a worker once, for all its features.
        """
        tokenisers = {}
        for key, encoder in encoders.items():
            tokeniser = tokeniser_of(encoder)
            if tokeniser:
                tokenisers[key] = tokeniser
        columns = {key: column for column, key in enumerate(tokenisers)}
        positions = [position for position in positions if tasks[position].identity.key in tokenisers]
        texts = list(dict.fromkeys(tasks[position].text or "" for position in positions))
        tokenise_text = partial(tokenise, list(tokenisers.values()))
        results = self._workers.submit("decode", tokenise_text, texts, min_share=_MIN_TEXTS)

        def collect() -> dict[int, Any]:
            by_text = dict(zip(texts, results(), strict=True))
            tokens = {}
            for position in positions:
                task = tasks[position]
                result = by_text[task.text or ""]
                tokens[position] = result if isinstance(result, ItemError) else result[columns[task.identity.key]]
            return tokens

        return collect

    def _decode(self, tasks: Sequence[Task], lot: Lot, encoders: dict[str, Encoder]) -> Prepared:
        """Start to decode and preprocess a lot's images. Calling what it returns waits for the pixels."""
        files = {file: positions for file, positions in lot.items() if file}
        decodings = []
        for file, positions in files.items():
            wanted = [_wanted(tasks[position]) for position in positions]
            decodings.append(Decoding(file, wanted))
        steps = {key: _preprocessing(encoder) for key, encoder in encoders.items() if needs_image(encoder)}
        # A method would take its encoder's model along to each process.
        in_threads = any(isinstance(getattr(step.preprocess, "__self__", None), Encoder) for step in steps.values())
        decode = partial(image_tasks.prepare_inputs, steps)
        results = self._workers.submit(
            "decode", decode, decodings, max_share=_MAX_SHARE, in_threads=in_threads, has_arrays=True
        )

        def collect() -> dict[int, Any]:
            images: dict[int, Any] = {}
            for positions, result in zip(files.values(), results(), strict=True):
                if isinstance(result, ItemError):
                    images.update(dict.fromkeys(positions, result))
                else:
                    images.update(zip(positions, result, strict=True))
            return images

        return collect

    def _queue_lot(self, tasks: Sequence[Task], lot: Lot, prepared: dict[int, Any]) -> Finish:
        """Have the one thread that feeds the device queue a lot. Calling what it returns waits for the values."""
        positions = list(chain.from_iterable(lot.values()))
        groups = [[position] for position in positions] if self.is_interruptible else [positions]
        queued = [self._runner.thread.submit(self._queue, tasks, group, prepared).result() for group in groups]

        def finish() -> dict[int, Outcome]:
            outcomes: dict[int, Outcome] = {}
            for finish_group in queued:
                outcomes |= finish_group()
            return outcomes

        return finish

    def _queue(self, tasks: Sequence[Task], positions: Sequence[int], prepared: dict[int, Any]) -> Finish:
        """Queue the tasks at these positions on the device. Calling what it returns waits for their outcomes.

        All their features are queued before any is fetched. A task whose preparation failed keeps that error.
        """
        outcomes: dict[int, Outcome] = {}
        by_feature: defaultdict[str, list[int]] = defaultdict(list)
        suspects = {}
        for position in positions:
            identity = tasks[position].identity
            error = prepared.get(position)
            if not isinstance(error, ItemError):
                by_feature[identity.key].append(position)
                continue
            outcomes[position] = error
            if isinstance(error, EncodingError):
                suspects[identity.key] = identity
        for identity in suspects.values():
            self._runner.check_health(identity)
        started = []
        for group in by_feature.values():
            identity = tasks[group[0]].identity
            encoder = self._runner.encoder(identity)
            inputs = _take_inputs(encoder, tasks, group, prepared)
            with self._timed(identity):
                wait_for_values = self._runner.start(identity, inputs, self._workers.map, self._stop)
            started.append((group, identity, wait_for_values))

        def finish() -> dict[int, Outcome]:
            for group, identity, wait_for_values in started:
                with self._timed(identity):
                    outcomes.update(zip(group, wait_for_values(), strict=True))
            return outcomes

        return finish

    @contextmanager
    def _timed(self, identity: Identity) -> Iterator[None]:
        """Count the time for which a feature holds the job up, and compile its network once that will repay."""
        start = time.perf_counter()
        with self._stopwatch("encode"):
            yield
        now = time.perf_counter()
        self._busy[identity.key] += now - max(start, self._counted_until)  # several batches may wait at once
        self._counted_until = now
        seconds = self._busy[identity.key]
        if seconds > _WARM_UP and seconds * self.work_left > _COMPILE_REPAYS:
            self._runner.compile(identity)


def _take_inputs(
    encoder: Encoder, tasks: Sequence[Task], positions: Sequence[int], prepared: dict[int, Any]
) -> list[Any]:
    """Return the encoder's input for the task at each position, and remove their pixels or tokens from `prepared`."""
    if tokeniser_of(encoder):
        return [prepared.pop(position) for position in positions]
    inputs = []
    for position in positions:
        task = tasks[position]
        pixels = prepared.pop(position, None)
        inputs.append(input_of(encoder, pixels, task.text, task.parents))
    return inputs


def _one_ahead(items: Iterable[T]) -> Iterator[T]:
    """Yield each item only once the next has been made, so that work on the next has started."""
    held: list[T] = []
    for item in items:
        yield from held
        held = [item]
    yield from held


def _lots(tasks: Sequence[Task], size: int) -> Iterator[Lot]:
    """Split tasks into lots of about `size` images for each feature.

    A file's tasks stay together, so that it is decoded once.
    """
    by_file: Lot = defaultdict(list)
    for position, task in enumerate(tasks):
        by_file[task.file].append(position)
    feature_count = len({task.identity.key for task in tasks if task.file})
    lot: Lot = {}
    count = 0
    for file, positions in by_file.items():
        if file and count >= size * feature_count:
            yield lot
            lot = {}
            count = 0
        lot[file] = positions
        if file:
            count += len(positions)
    yield lot


def _wanted(task: Task) -> Wanted:
    """Return what a task wants from its image: the feature, frame and region, and any text to inpaint."""
    wanted = _shared_wanted(task.identity.key, task.frame, task.region)
    return wanted._replace(boxes=boxes_to_inpaint(task.identity, task.parents)) if task.parents else wanted


@lru_cache(64)
def _shared_wanted(key: str, frame: int, region: Region) -> Wanted:
    """Return one `Wanted` object for all images with these arguments, so that it is sent to a worker once."""
    return Wanted(key=key, frame=frame, region=region, boxes=None)


def _preprocessing(encoder: Encoder) -> Preprocessing:
    """Return what a worker needs to preprocess images for this encoder, without the encoder's model."""
    side = int(encoder.identity.options.get("decoded_side", 0))
    return Preprocessing(encoder=encoder.identity.encoder, preprocess=encoder.preprocess, decoded_side=side)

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
from memesift.pipeline.engine.batch import BATCH_SIZE, ImageFile, Outcome, Task
from memesift.pipeline.engine.image_tasks import Decoding, Preprocessing, Wanted
from memesift.pipeline.engine.timing import Stopwatch
from memesift.pipeline.engine.workers import Workers

T = TypeVar("T")
Lot = dict[ImageFile | None, list[int]]  # the places of the tasks that are encoded together, by their file
Prepared = Callable[[], dict[int, Any]]  # it waits for a lot's pixels and tokens or their errors, by place
Finish = Callable[[], dict[int, Outcome]]  # it waits for a lot's values, by place

_MIN_HASHED = 64  # files for one worker
_MIN_LOT = 32  # images
_MAX_SHARE = 64  # images for one worker at a time. A much larger answer is slow to pass on
_MIN_TEXTS = 64  # for one worker, since each task costs the job as much as a few texts
_WARM_UP = 5  # seconds of encoding before its rate is believed: the first batches also pay for the device's start
_COMPILE_REPAYS = 200  # seconds of encoding still to come: it takes up to a minute, and saves a third


class LocalExecutor:
    """Several batches may call it at once. `RayExecutor` has the same methods, and runs this one on its workers."""

    batches_ahead = 3

    def __init__(self, runner: Runner, stopwatch: Stopwatch) -> None:
        self._runner = runner
        self._stopwatch = stopwatch
        self._workers = Workers(stopwatch)
        self._stop = threading.Event()
        self._busy: defaultdict[str, float] = defaultdict(float)  # seconds, by the identity's key
        self._counted_until = 0.0
        self.left = 0.0  # what is still to come, as a multiple of what has been done
        self.takes_turns = False  # whether another job's batch should wait for one image at the most

    def expect_many(self) -> None:
        self._workers.start_processes()

    def close(self) -> None:
        self._stop.set()
        self._workers.close()

    def hash(self, files: Sequence[ImageFile]) -> Callable[[], list[str | ItemError]]:
        """Start to hash these files. Calling what it returns waits for the hashes."""
        in_hand = any(isinstance(file.source, bytes) for file in files)  # hashing them is quicker than sending them
        in_threads = in_hand or not self._workers.are_ready
        return self._workers.submit("read", image_tasks.hash_file, files, in_threads=in_threads, min_share=_MIN_HASHED)

    def load(self, features: Iterable[Identity]) -> int:
        """Load the encoders, and return how many images to gather. In the main thread, Ctrl-C can stop a download."""
        with self._stopwatch("load"):
            encoders = [self._runner.encoder(feature) for feature in features]
        encoders = [encoder for encoder in encoders if encoder.identity.revision]  # the others have no network
        slowest = list(filter(needs_image, encoders)) or encoders
        lot_sizes = [encoder.traits.batches_at_once * encoder.batch_size for encoder in slowest]
        return max(_MIN_LOT, min(lot_sizes, default=BATCH_SIZE))

    def encode(self, tasks: Sequence[Task]) -> list[Outcome]:
        """Return one outcome for each task. One lot is decoded while the one before it is encoded."""
        features = {task.identity.key: task.identity for task in tasks}
        size = self.load(features.values())
        encoders = {key: self._runner.encoder(feature) for key, feature in features.items()}
        prepared = ((lot, self._prepare(tasks, lot, encoders)) for lot in _lots(tasks, size))
        queued = (self._queue_lot(tasks, lot, inputs()) for lot, inputs in _one_ahead(prepared))
        outcomes: dict[int, Outcome] = {}
        for finish in _one_ahead(queued):
            outcomes |= finish()
        return [outcomes[place] for place in range(len(tasks))]

    def _prepare(self, tasks: Sequence[Task], lot: Lot, encoders: dict[str, Encoder]) -> Prepared:
        images = self._decode(tasks, lot, encoders)
        tokens = self._tokenise(tasks, lot.get(None, []), encoders)
        return lambda: images() | tokens()

    def _tokenise(self, tasks: Sequence[Task], places: list[int], encoders: dict[str, Encoder]) -> Prepared:
        """Each text goes to a worker once, for all its features."""
        tokenisers = {}
        for key, encoder in encoders.items():
            tokeniser = tokeniser_of(encoder)
            if tokeniser:
                tokenisers[key] = tokeniser
        columns = {key: column for column, key in enumerate(tokenisers)}
        places = [place for place in places if tasks[place].identity.key in tokenisers]
        texts = list(dict.fromkeys(tasks[place].text or "" for place in places))
        results = self._workers.submit(
            "decode", partial(tokenise, list(tokenisers.values())), texts, min_share=_MIN_TEXTS
        )

        def collect() -> dict[int, Any]:
            by_text = dict(zip(texts, results(), strict=True))
            tokens = {}
            for place in places:
                result = by_text[tasks[place].text or ""]
                tokens[place] = result if isinstance(result, ItemError) else result[columns[tasks[place].identity.key]]
            return tokens

        return collect

    def _decode(self, tasks: Sequence[Task], lot: Lot, encoders: dict[str, Encoder]) -> Prepared:
        files = {file: places for file, places in lot.items() if file}
        decodings = [Decoding(file, [_wanted(tasks[place]) for place in places]) for file, places in files.items()]
        steps = {key: _preprocessing(encoder) for key, encoder in encoders.items() if needs_image(encoder)}
        # A method would take its encoder's model along to each process.
        in_threads = any(isinstance(getattr(step.preprocess, "__self__", None), Encoder) for step in steps.values())
        decode = partial(image_tasks.prepare_inputs, steps)
        results = self._workers.submit(
            "decode", decode, decodings, max_share=_MAX_SHARE, in_threads=in_threads, has_arrays=True
        )

        def collect() -> dict[int, Any]:
            images: dict[int, Any] = {}
            for places, result in zip(files.values(), results(), strict=True):
                if isinstance(result, ItemError):
                    images.update(dict.fromkeys(places, result))
                else:
                    images.update(zip(places, result, strict=True))
            return images

        return collect

    def _queue_lot(self, tasks: Sequence[Task], lot: Lot, prepared: dict[int, Any]) -> Finish:
        """Have the one thread that feeds the device queue a lot. It does not wait for the values: the caller does."""
        places = list(chain.from_iterable(lot.values()))
        turns = [[place] for place in places] if self.takes_turns else [places]
        waiting = [self._runner.thread.submit(self._queue, tasks, turn, prepared).result() for turn in turns]
        return lambda: {place: outcome for finish in waiting for place, outcome in finish().items()}

    def _queue(self, tasks: Sequence[Task], places: Sequence[int], prepared: dict[int, Any]) -> Finish:
        """Queue all the features of these tasks, before any is fetched."""
        outcomes: dict[int, Outcome] = {}
        by_feature: defaultdict[str, list[int]] = defaultdict(list)
        suspects = {}
        for place in places:
            identity = tasks[place].identity
            error = prepared.get(place)
            if not isinstance(error, ItemError):
                by_feature[identity.key].append(place)
                continue
            outcomes[place] = error
            if isinstance(error, EncodingError):
                suspects[identity.key] = identity
        for identity in suspects.values():
            self._runner.check_health(identity)
        started = []
        for alike in by_feature.values():
            identity = tasks[alike[0]].identity
            encoder = self._runner.encoder(identity)
            if tokeniser_of(encoder):
                inputs = [prepared.pop(place) for place in alike]
            else:
                inputs = [input_of(encoder, prepared.pop(n, None), tasks[n].text, tasks[n].parents) for n in alike]
            with self._timed(identity):
                started.append((alike, identity, self._runner.start(identity, inputs, self._workers.map, self._stop)))

        def finish() -> dict[int, Outcome]:
            for alike, identity, values in started:
                with self._timed(identity):
                    outcomes.update(zip(alike, values(), strict=True))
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
        if self._busy[identity.key] > _WARM_UP and self._busy[identity.key] * self.left > _COMPILE_REPAYS:
            self._runner.compile(identity)


def _one_ahead(items: Iterable[T]) -> Iterator[T]:
    """Give each item once the next has been made."""
    held: list[T] = []
    for item in items:
        yield from held
        held = [item]
    yield from held


def _lots(tasks: Sequence[Task], size: int) -> Iterator[Lot]:
    """Gather about `size` images for each feature. A file's tasks stay together, so that it is decoded once."""
    by_file: Lot = defaultdict(list)
    for place, task in enumerate(tasks):
        by_file[task.file].append(place)
    features = len({task.identity.key for task in tasks if task.file})
    lot: Lot = {}
    count = 0
    for file, places in by_file.items():
        if file and count >= size * features:
            yield lot
            lot = {}
            count = 0
        lot[file] = places
        if file:
            count += len(places)
    yield lot


def _wanted(task: Task) -> Wanted:
    wanted = _shared_wanted(task.identity.key, task.frame, task.region)
    return wanted._replace(boxes=boxes_to_inpaint(task.identity, task.parents)) if task.parents else wanted


@lru_cache(64)
def _shared_wanted(key: str, frame: int, region: Region) -> Wanted:
    """Return one object for all images, which is then sent to a worker once."""
    return Wanted(key=key, frame=frame, region=region, boxes=None)


def _preprocessing(encoder: Encoder) -> Preprocessing:
    side = int(encoder.identity.options.get("decoded_side", 0))
    return Preprocessing(encoder=encoder.identity.encoder, preprocess=encoder.preprocess, decoded_side=side)

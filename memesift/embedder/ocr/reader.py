"""Take a batch of pages through the two networks, with the work between them on the CPU."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain, islice
from typing import Any, TypeVar

from rapidocr.utils.utils import validate_rtl_dependency

from memesift.embedder.cores import cores
from memesift.embedder.encoder import Map, Options
from memesift.embedder.ocr.networks import ModelFiles, Networks
from memesift.embedder.ocr.pages import LINE_HEIGHT, Line, Page, extent, find_boxes
from memesift.embedder.ocr.transcripts import Steps, transcribe
from memesift.records import Array

T = TypeVar("T")
Transcript = tuple[str, dict[str, Any]]


class Reader:
    """Several threads each take a share of a batch, so that one's networks run while another's boxes are found."""

    def __init__(self, options: Options, files: ModelFiles, networks: Networks) -> None:
        if files.right_to_left:
            validate_rtl_dependency()
        self._options, self.networks = options, networks
        self._transcribe = partial(
            transcribe, files.alphabet(), files.right_to_left, float(options["least_confidence"])
        )
        self.batch_size = networks.threads * max(8, networks.pages_at_once)

    def __call__(self, pages: Sequence[Page], on_workers: Map) -> list[Transcript]:
        size = self.networks.pages_at_once
        shares = [pages[start : start + size] for start in range(0, len(pages), size)]
        with self.networks.in_float32(), ThreadPoolExecutor(self.networks.threads) as threads:
            return list(chain(*threads.map(partial(self._read, on_workers if size > 1 else map), shares)))

    def _read(self, on_workers: Map, pages: Sequence[Page]) -> list[Transcript]:
        fast = "fast" in self._options
        if fast:
            boxes = [self._detect_adaptively(page) for page in pages]
        else:
            boxes = self._detect(pages, [(float(self._options["detect_side"]), "min")] * len(pages), on_workers)
        # In threads, and not processes: OpenCV leaves the interpreter free, and the pages need not travel again.
        with ThreadPoolExecutor(min(len(pages), cores())) as threads:
            lines = list(threads.map(lambda page, own: page.lines(own, *((64, 1) if fast else (320, 6))), pages, boxes))
        steps = iter(self._recognise(list(chain(*lines))))
        read = [(page.frame, own, list(islice(steps, len(own)))) for page, own in zip(pages, boxes, strict=True)]
        return list(on_workers(self._transcribe, read))

    def _detect(self, pages: Sequence[Page], limits: Sequence[tuple[float, str]], on_workers: Map) -> list[Array]:
        """Only pages of one size share a batch, since padding would change what the detector pools."""
        inputs = [page.for_detector(*limit) for page, limit in zip(pages, limits, strict=True)]
        groups = list(self._groups(inputs, lambda one: one.shape[:2]))
        maps = self.networks.detect([[inputs[place] for place in group] for group in groups])
        by_place = dict(zip(chain(*groups), chain(*maps), strict=True))
        return list(on_workers(find_boxes, [(by_place[n], page.pixels.shape[:2]) for n, page in enumerate(pages)]))

    def _detect_adaptively(self, page: Page) -> Array:
        """A small copy is searched first, and a larger one only where the text is small."""
        first, last, min_height = (float(self._options[key]) for key in ("first_side", "last_side", "least_height"))
        height, width = page.pixels.shape[:2]

        def detect(scale: float) -> Array:
            limit = (max(height, width) * scale, "max") if scale < 1 else (min(height, width) * scale, "min")
            return self._detect([page], [limit], map)[0]

        side = (height * width) ** 0.5
        boxes = detect(scale := first / side)
        wanted = 2.0  # where nothing was found
        if len(boxes):
            needed = min_height / min(extent(box)[1] for box in boxes)
            wanted = 1.5 * needed if needed > scale else scale
        wanted = min(wanted, last / side, 2)
        return detect(wanted) if wanted > 1.2 * scale else boxes

    def _recognise(self, lines: Sequence[Line]) -> list[Steps]:
        groups = list(self._groups(lines, lambda line: (LINE_HEIGHT, self.networks.batch_width(line.padded_width))))
        found = self.networks.recognise(
            [[lines[n] for n in group] for group in groups], float(self._options["space_odds"])
        )
        by_place = dict(zip(chain(*groups), chain(*found), strict=True))
        return [Steps(*by_place[n], line.shape, line.padded_ratio) for n, line in enumerate(lines)]

    def _groups(self, items: Sequence[T], shape_of: Callable[[T], tuple[int, int]]) -> Iterator[list[int]]:
        """The places of items of one shape, as many at a time as the networks have room for."""
        places: defaultdict[tuple[int, int], list[int]] = defaultdict(list)
        for place, item in enumerate(items):
            places[shape_of(item)].append(place)
        for (height, width), same in places.items():
            size = max(1, self.networks.max_pixels // (height * width))
            yield from (same[start : start + size] for start in range(0, len(same), size))

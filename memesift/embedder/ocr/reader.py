"""Take a batch of images through the detector and the recognisers, with the work between them on the CPU."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import TypeVar

import numpy as np

from memesift._core.records import Array
from memesift.embedder.encoder import Map, Options
from memesift.embedder.ocr.networks import ModelFiles, Networks
from memesift.embedder.ocr.pages import LINE_HEIGHT, Detection, Line, Page, Scan, extent, find_boxes
from memesift.embedder.ocr.steps import Steps
from memesift.embedder.ocr.transcripts import Transcriber, Transcript
from memesift.embedder.ocr.turns import read_upright
from memesift.embedder.runtime.cores import cores

T = TypeVar("T")

_MARGIN = 1.05  # by which a later recogniser must be better: those of other scripts know Latin letters too


class Reader:
    """Several threads each take a share of a batch, so that one's networks run while another's boxes are found.

    The first of `models` finds the lines. Each of them reads every line, and the best reading counts.
    """

    def __init__(self, options: Options, models: Sequence[tuple[ModelFiles, Networks]]) -> None:
        self._options = options
        self._fast = "fast" in options
        self.networks = models[0][1]
        alphabets = [files.alphabet() for files, _ in models]
        self._transcribe = Transcriber(
            alphabets, float(options["least_confidence"]), counts_each_line=options["unread"] != 1
        )
        self._recognisers = [(own, text.count("\n") + 2) for (_, own), text in zip(models, alphabets, strict=True)]
        self.batch_size = self.networks.threads * max(8, self.networks.pages_at_once)

    def __call__(self, scans: Sequence[Scan], on_workers: Map) -> list[Transcript]:
        size = self.networks.pages_at_once
        shares = [scans[start : start + size] for start in range(0, len(scans), size)]
        with self.networks.in_float32(), ThreadPoolExecutor(self.networks.threads) as threads:
            return list(chain(*threads.map(partial(self._read, on_workers if size > 1 else map), shares)))

    def _read(self, on_workers: Map, scans: Sequence[Scan]) -> list[Transcript]:
        pages = [page for scan in scans for page in scan.pages]
        detections = self._detections(pages, on_workers)
        boxes = [detection.boxes for detection in detections]
        padding = (64, 1) if self._fast else (320, 6)
        # In threads, and not processes: OpenCV leaves the interpreter free, and the pages need not travel again.
        with ThreadPoolExecutor(min(len(pages), cores())) as threads:
            lines = list(threads.map(lambda page, own: page.lines(own, *padding), pages, boxes))
        steps = iter(self._recognise(list(chain(*lines)), list(chain(*boxes))))
        first = [list(islice(steps, len(own))) for own in boxes]
        if "views" not in self._options:
            frames = (page.frame for page in pages)
            return list(on_workers(self._transcribe.plain, list(zip(frames, first, strict=True))))
        again = read_upright(pages, first, self._boxes, self._recognise_again)
        all_pages = zip(first, again, detections, strict=True)
        read = []
        for scan in scans:
            found, upright, detected = zip(*islice(all_pages, len(scan.pages)), strict=True)
            read.append((replace(scan, pages=(), curves=[page.curves for page in detected]), found[0], upright))
        return list(on_workers(self._transcribe, read))

    def _boxes(self, pages: Sequence[Page]) -> list[Array]:
        return [detection.boxes for detection in self._detections(pages, map)]

    def _detections(self, pages: Sequence[Page], on_workers: Map) -> list[Detection]:
        whole = [page for page in pages if not page.is_large]
        if self._fast:
            boxes = iter([self._detect_adaptively(page) for page in whole])
        else:
            boxes = iter(self._detect(whole, [(float(self._options["detect_side"]), "min")] * len(whole), on_workers))
        return [self._detect_in_tiles(page) if page.is_large else next(boxes) for page in pages]

    def _detect(self, pages: Sequence[Page], limits: Sequence[tuple[float, str]], on_workers: Map) -> list[Detection]:
        """Only pages of one size share a batch, since padding would change what the detector pools."""
        inputs = [page.for_detector(*limit) for page, limit in zip(pages, limits, strict=True)]
        groups = list(self._groups(inputs, lambda one: one.shape[:2]))
        maps = self.networks.detect([[inputs[place] for place in group] for group in groups])
        by_place = dict(zip(chain(*groups), chain(*maps), strict=True))
        return list(on_workers(find_boxes, [(by_place[n], page.pixels.shape[:2]) for n, page in enumerate(pages)]))

    def _detect_in_tiles(self, page: Page) -> Detection:
        """The tiles' maps are joined before boxes are drawn, so no line is cut in two or read twice."""
        joined = np.zeros(page.pixels.shape[:2], np.float32)
        for tile in page.tiles():
            np.maximum(joined[tile], self.networks.detect([[page.pixels[tile]]])[0][0], out=joined[tile])
        return find_boxes((joined, page.pixels.shape[:2]))

    def _detect_adaptively(self, page: Page) -> Detection:
        """A small copy is searched first, and a larger one only where the text is small."""
        first, last, min_height = (float(self._options[key]) for key in ("first_side", "last_side", "least_height"))
        height, width = page.pixels.shape[:2]

        def detect(scale: float) -> Detection:
            limit = (max(height, width) * scale, "max") if scale < 1 else (min(height, width) * scale, "min")
            return self._detect([page], [limit], map)[0]

        side = (height * width) ** 0.5
        scale = first / side
        detection = detect(scale)
        boxes = detection.boxes
        wanted = 2.0  # where nothing was found
        if len(boxes):
            needed = min_height / min(extent(box)[1] for box in boxes)
            wanted = 1.5 * needed if needed > scale else scale
        wanted = min(wanted, last / side, 2)
        return detect(wanted) if wanted > 1.2 * scale else detection

    def _recognise_again(self, lines: Sequence[tuple[Page, Array]]) -> list[Steps]:
        cut = [page.lines(corners[None], 64, 1)[0] for page, corners in lines]
        return self._recognise(cut, [corners for _, corners in lines])

    def _recognise(self, lines: Sequence[Line], corners: Sequence[Array]) -> list[Steps]:
        best: dict[int, Steps] = {}
        for number, (networks, space) in enumerate(self._recognisers):
            widths = [networks.batch_width(line.padded_width) for line in lines]
            groups = list(self._groups(widths, lambda width: (LINE_HEIGHT, width)))
            batches = [[lines[n] for n in group] for group in groups]
            found = networks.recognise(batches, float(self._options["space_odds"]))
            for n, read in zip(chain(*groups), chain(*found), strict=True):
                steps = Steps(*read, lines[n].shape, lines[n].padded_ratio, corners[n], number, space)
                if n not in best or steps.evidence > _MARGIN * max(0, best[n].evidence):
                    best[n] = steps
        return [best[n] for n in range(len(lines))]

    def _groups(self, items: Sequence[T], shape_of: Callable[[T], tuple[int, int]]) -> Iterator[list[int]]:
        """The places of items of one shape, as many at a time as the networks have room for."""
        places: defaultdict[tuple[int, int], list[int]] = defaultdict(list)
        for place, item in enumerate(items):
            places[shape_of(item)].append(place)
        for (height, width), same in places.items():
            size = max(1, self.networks.max_pixels // (height * width))
            yield from (same[start : start + size] for start in range(0, len(same), size))

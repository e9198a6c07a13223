"""Take a batch of images through the detector and the recognisers. The work between them goes to the job's workers."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import TypeVar

from memesift._core.records import Array
from memesift.embedder.encoder import Map, Options
from memesift.embedder.ocr.detection import Detecting, Detection
from memesift.embedder.ocr.line_reading import LineReading
from memesift.embedder.ocr.model_files import ModelFiles
from memesift.embedder.ocr.networks import Networks
from memesift.embedder.ocr.orientation import read_upright
from memesift.embedder.ocr.pages import LINE_HEIGHT, Line, Page, Scan, cut_single_line
from memesift.embedder.ocr.transcripts import ScanReading, Transcriber, Transcript

T = TypeVar("T")

_MARGIN = 1.05  # by which a later recogniser must be better: those of other scripts know Latin letters too


class Reader:
    """Reads images with a detector and one or more recognisers.

    Several threads each take a share of a batch, so that one's networks run while another's boxes are found.
    The first of `models` finds the lines. Each of them reads every line, and the best reading counts.
    """

    def __init__(self, options: Options, models: Sequence[tuple[ModelFiles, Networks]]) -> None:
        self._has_views = "views" in options
        self._space_odds = float(options["space_odds"])
        self.detecting = Detecting(options)
        self.networks = models[0][1]
        alphabets = [files.alphabet() for files, _ in models]
        self._transcriber = Transcriber(
            alphabets=alphabets,
            min_confidence=float(options["least_confidence"]),
            counts_each_line=options["unread"] != 1,
        )
        self._recognisers = [networks for _, networks in models]
        self._spaces = [alphabet.count("\n") + 2 for alphabet in alphabets]  # each recogniser's number for a space
        # They last as long as the reader, since cuDNN keeps its plans for each thread.
        self._threads = ThreadPoolExecutor(self.networks.threads, "memesift-ocr")
        self.batch_size = self.networks.threads * max(8, self.networks.pages_at_once)

    def start(self, scans: Sequence[Scan], on_workers: Map) -> Callable[[], list[Transcript]]:
        """Start to read the images, and return a function that waits for their transcripts.

        On a CPU, this call itself waits, and the workers are not used.
        """
        share_size = self.networks.pages_at_once
        is_on_cpu = share_size == 1
        if is_on_cpu:
            on_workers = map
        shares = [scans[start : start + share_size] for start in range(0, len(scans), share_size)]
        futures = [self._threads.submit(self._read, share, on_workers) for share in shares]
        if is_on_cpu:  # other encoders would only compete for the cores
            wait(futures)
        return lambda: [transcript for future in futures for transcript in future.result()]

    def _read(self, scans: Sequence[Scan], on_workers: Map) -> list[Transcript]:
        """Detect, recognise and transcribe the text of one thread's share of the images."""
        with self.networks.in_float32():
            pages = [page for scan in scans for page in scan.pages]
            detections = self._detect(pages, on_workers)
            lines = [line for detection in detections for line in detection.lines]
            corners = [box for detection in detections for box in detection.boxes]
            line_counts = [len(detection.lines) for detection in detections]
            page_readings = _split(self._recognise(lines, corners), line_counts)
            if self._has_views:
                return self._transcribe(scans, _by_scan(scans, detections, page_readings), on_workers)
            placements = [page.placement for page in pages]
            placed_readings = list(zip(placements, page_readings, strict=True))
            return list(on_workers(self._transcriber.transcribe_plain, placed_readings))

    def _transcribe(self, scans: Sequence[Scan], readings: Sequence[ScanReading], on_workers: Map) -> list[Transcript]:
        """Transcribe each image's reading. Images whose lines may be rotated or mirrored are first read again."""
        transcripts = list(on_workers(self._transcriber.transcribe_unless_doubtful, readings))
        doubtful = [index for index, transcript in enumerate(transcripts) if transcript is None]
        if not doubtful:
            return transcripts
        upright_pages = read_upright(
            pages=[page for index in doubtful for page in scans[index].pages],
            first_readings=[lines for index in doubtful for lines in readings[index].pages],
            detect=partial(self._detect_boxes, on_workers),
            recognise=partial(self._recognise_boxes, on_workers),
        )
        page_counts = [len(scans[index].pages) for index in doubtful]
        upright_readings = []
        for index, pages in zip(doubtful, _split(upright_pages, page_counts), strict=True):
            upright_readings.append(readings[index]._replace(pages=pages))
        for index, transcript in zip(doubtful, on_workers(self._transcriber.transcribe, upright_readings), strict=True):
            transcripts[index] = transcript
        return transcripts

    def _detect_boxes(self, on_workers: Map, pages: Sequence[Page]) -> list[Array]:
        """Prepare each page for the detector, run that, and return the corners (n, 4, 2) of each page's lines."""
        pages = list(on_workers(self.detecting.with_inputs, pages))
        return [detection.boxes for detection in self._detect(pages, on_workers)]

    def _detect(self, pages: Sequence[Page], on_workers: Map) -> list[Detection]:
        """Find each page's lines. Pages that ask for a closer look go through the detector a second time."""
        if not pages:
            return []
        inputs = [detector_input.pixels for page in pages for detector_input in page.inputs]
        batches = list(self._batches([pixels.shape[:2] for pixels in inputs]))
        outputs = self.networks.detect(_gather(inputs, batches))
        maps_by_page = _split(_in_input_order(outputs, batches), [len(page.inputs) for page in pages])
        outcomes = list(on_workers(self.detecting.lines_or_closer_look, list(zip(pages, maps_by_page, strict=True))))
        closer_looks = [outcome for outcome in outcomes if isinstance(outcome, Page)]
        closer_detections = iter(self._detect(closer_looks, on_workers))
        return [next(closer_detections) if isinstance(outcome, Page) else outcome for outcome in outcomes]

    def _recognise_boxes(self, on_workers: Map, boxes: Sequence[tuple[Page, Array]]) -> list[LineReading]:
        """Cut a line out of each page along the corners that come with it, and read those lines."""
        lines = list(on_workers(cut_single_line, boxes))
        return self._recognise(lines, [corners for _, corners in boxes])

    def _recognise(self, lines: Sequence[Line], corners: Sequence[Array]) -> list[LineReading]:
        """Read the lines with every recogniser, and return the best reading of each."""
        best: list[LineReading] = []
        for recogniser, networks in enumerate(self._recognisers):
            shapes = [(LINE_HEIGHT, networks.batch_width(line.padded_width)) for line in lines]
            batches = list(self._batches(shapes))
            outputs = networks.recognise(_gather(lines, batches), self._space_odds)
            for index, (characters, confidences) in enumerate(_in_input_order(outputs, batches)):
                reading = LineReading(
                    characters=characters,
                    confidences=confidences,
                    shape=lines[index].shape,
                    padded_ratio=lines[index].padded_ratio,
                    corners=corners[index],
                    recogniser=recogniser,
                    space=self._spaces[recogniser],
                )
                if recogniser == 0:
                    best.append(reading)
                elif reading.evidence > _MARGIN * max(0, best[index].evidence):
                    best[index] = reading
        return best

    def _batches(self, shapes: Sequence[tuple[int, ...]]) -> Iterator[list[int]]:
        """Yield the indices of inputs of one shape, in batches that fit the networks' limit of pixels.

        A batch's size is a power of 2, since that is part of the shape that cuDNN plans for.
        """
        by_shape = defaultdict(list)
        for index, shape in enumerate(shapes):
            by_shape[shape].append(index)
        for (height, width), indices in by_shape.items():
            max_size = max(1, self.networks.max_pixels // (height * width))
            while indices:
                exponent = min(max_size, len(indices)).bit_length() - 1
                size = 2**exponent
                yield indices[:size]
                indices = indices[size:]


def _by_scan(
    scans: Sequence[Scan], detections: Sequence[Detection], page_readings: Sequence[list[LineReading]]
) -> list[ScanReading]:
    """Group the pages' detections and readings by image. The pixels are left out, since workers don't need them."""
    page_counts = [len(scan.pages) for scan in scans]
    curves_by_scan = _split([detection.curves for detection in detections], page_counts)
    pages_by_scan = _split(page_readings, page_counts)
    readings = []
    for scan, curves, pages in zip(scans, curves_by_scan, pages_by_scan, strict=True):
        without_pixels = replace(scan, pages=(), curves=curves)
        readings.append(ScanReading(scan=without_pixels, pages=pages, first_reading=pages[0]))
    return readings


def _split(items: Iterable[T], sizes: Iterable[int]) -> list[list[T]]:
    """Cut a sequence into consecutive lists of these sizes."""
    remaining = iter(items)
    return [list(islice(remaining, size)) for size in sizes]


def _gather(inputs: Sequence[T], batches: Sequence[Sequence[int]]) -> list[list[T]]:
    """Replace each index in the batches by that input."""
    return [[inputs[index] for index in batch] for batch in batches]


def _in_input_order(outputs: Iterable[Iterable[T]], batches: Sequence[Sequence[int]]) -> list[T]:
    """Flatten the batches' outputs into the order of the inputs. `batches` has the index of each output's input."""
    by_index = dict(zip(chain(*batches), chain(*outputs), strict=True))
    return [by_index[index] for index in range(len(by_index))]

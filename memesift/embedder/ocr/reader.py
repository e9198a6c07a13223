"""Take a batch of images through the detector and the recognisers. The work between them goes to the job's workers."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from functools import partial
from itertools import chain, islice

from memesift._core.records import Array
from memesift.embedder.encoder import Map, Options
from memesift.embedder.ocr.detection import Detecting, Detection
from memesift.embedder.ocr.networks import ModelFiles, Networks
from memesift.embedder.ocr.pages import LINE_HEIGHT, Line, Page, Scan, cut_again
from memesift.embedder.ocr.steps import Steps
from memesift.embedder.ocr.transcripts import Transcriber, Transcript
from memesift.embedder.ocr.turns import read_upright

_MARGIN = 1.05  # by which a later recogniser must be better: those of other scripts know Latin letters too


class Reader:
    """Several threads each take a share of a batch, so that one's networks run while another's boxes are found.

    The first of `models` finds the lines. Each of them reads every line, and the best reading counts.
    """

    def __init__(self, options: Options, models: Sequence[tuple[ModelFiles, Networks]]) -> None:
        self._has_views = "views" in options
        self._space_odds = float(options["space_odds"])
        self.detecting = Detecting(options)
        self.networks = models[0][1]
        alphabets = [files.alphabet() for files, _ in models]
        self._transcriber = Transcriber(
            alphabets, float(options["least_confidence"]), counts_each_line=options["unread"] != 1
        )
        self._recognisers = [networks for _, networks in models]
        self._spaces = [alphabet.count("\n") + 2 for alphabet in alphabets]  # each one's number for a space
        # They last as long as the reader, since cuDNN keeps its plans for each thread.
        self._threads = ThreadPoolExecutor(self.networks.threads, "memesift-ocr")
        self.batch_size = self.networks.threads * max(8, self.networks.pages_at_once)

    def start(self, scans: Sequence[Scan], on_workers: Map) -> Callable[[], list[Transcript]]:
        """Start to read. Calling what it returns waits for the transcripts. On a CPU, they are then already there."""
        size = self.networks.pages_at_once
        is_on_cpu = size == 1
        shares = [scans[start : start + size] for start in range(0, len(scans), size)]
        futures = [self._threads.submit(self._read, share, map if is_on_cpu else on_workers) for share in shares]
        if is_on_cpu:  # other encoders would only compete for the cores
            wait(futures)
        return lambda: [transcript for future in futures for transcript in future.result()]

    def _read(self, scans: Sequence[Scan], on_workers: Map) -> list[Transcript]:
        with self.networks.in_float32():
            pages = [page for scan in scans for page in scan.pages]
            detections = self._detect(pages, on_workers)
            lines = [line for detection in detections for line in detection.lines]
            steps = iter(self._recognise(lines, [corners for detection in detections for corners in detection.boxes]))
            read = [list(islice(steps, len(detection.lines))) for detection in detections]
            if not self._has_views:
                frames = [page.frame for page in pages]
                return list(on_workers(self._transcriber.plain, list(zip(frames, read, strict=True))))
            return self._transcribe(scans, detections, read, on_workers)

    def _transcribe(
        self, scans: Sequence[Scan], detections: Sequence[Detection], read: Sequence[list[Steps]], on_workers: Map
    ) -> list[Transcript]:
        """`detections` and `read` have an entry for each page. Only the scans with doubtful lines are read again."""
        curves = iter(detection.curves for detection in detections)
        lines = iter(read)
        first = [list(islice(lines, len(scan.pages))) for scan in scans]
        bare = [replace(scan, pages=(), curves=list(islice(curves, len(scan.pages)))) for scan in scans]
        transcripts = list(on_workers(self._transcriber.unless_doubtful, list(zip(bare, first, strict=True))))
        doubtful = [place for place, transcript in enumerate(transcripts) if transcript is None]
        if doubtful:
            upright = iter(
                read_upright(
                    pages=[page for place in doubtful for page in scans[place].pages],
                    first=[own for place in doubtful for own in first[place]],
                    detect=partial(self._boxes, on_workers),
                    recognise=partial(self._recognise_again, on_workers),
                )
            )
            again = [(bare[place], first[place][0], list(islice(upright, len(first[place])))) for place in doubtful]
            for place, transcript in zip(doubtful, on_workers(self._transcriber, again), strict=True):
                transcripts[place] = transcript
        return transcripts

    def _boxes(self, on_workers: Map, pages: Sequence[Page]) -> list[Array]:
        pages = list(on_workers(self.detecting.with_inputs, pages))
        return [detection.boxes for detection in self._detect(pages, on_workers)]

    def _detect(self, pages: Sequence[Page], on_workers: Map) -> list[Detection]:
        if not pages:
            return []
        inputs = [shown.pixels for page in pages for shown in page.inputs]
        groups = list(self._groups([pixels.shape[:2] for pixels in inputs]))
        batches = self.networks.detect([[inputs[place] for place in group] for group in groups])
        by_place = dict(zip(chain(*groups), chain(*batches), strict=True))
        maps = (by_place[place] for place in range(len(inputs)))
        answered = [(page, list(islice(maps, len(page.inputs)))) for page in pages]
        outcomes = list(on_workers(self.detecting.lines_or_closer_look, answered))
        closer = iter(self._detect([outcome for outcome in outcomes if isinstance(outcome, Page)], on_workers))
        return [next(closer) if isinstance(outcome, Page) else outcome for outcome in outcomes]

    def _recognise_again(self, on_workers: Map, lines: Sequence[tuple[Page, Array]]) -> list[Steps]:
        return self._recognise(list(on_workers(cut_again, lines)), [corners for _, corners in lines])

    def _recognise(self, lines: Sequence[Line], corners: Sequence[Array]) -> list[Steps]:
        best: dict[int, Steps] = {}
        for number, networks in enumerate(self._recognisers):
            groups = list(self._groups([(LINE_HEIGHT, networks.batch_width(line.padded_width)) for line in lines]))
            batches = networks.recognise([[lines[place] for place in group] for group in groups], self._space_odds)
            for place, (characters, confidences) in zip(chain(*groups), chain(*batches), strict=True):
                steps = Steps(
                    characters=characters,
                    confidences=confidences,
                    shape=lines[place].shape,
                    padded_ratio=lines[place].padded_ratio,
                    corners=corners[place],
                    recogniser=number,
                    space=self._spaces[number],
                )
                if place not in best or steps.evidence > _MARGIN * max(0, best[place].evidence):
                    best[place] = steps
        return [best[place] for place in range(len(lines))]

    def _groups(self, shapes: Sequence[tuple[int, ...]]) -> Iterator[list[int]]:
        """Yield the places of inputs of one shape, in batches that the networks have room for.

        A batch's size is a power of 2, since that is part of the shape that cuDNN plans for.
        """
        by_shape = defaultdict(list)
        for place, shape in enumerate(shapes):
            by_shape[shape].append(place)
        for (height, width), places in by_shape.items():
            room = max(1, self.networks.max_pixels // (height * width))
            while places:
                size = 1 << (min(room, len(places)).bit_length() - 1)
                yield places[:size]
                places = places[size:]

"""What workers do to one image: hash it, or decode it once for all its views and features. No torch is imported."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from PIL import Image

from memesift._core.errors import ItemError
from memesift._core.records import Meme, digest
from memesift._core.regions import Region
from memesift.embedder import preprocessing
from memesift.embedder.encoders.layout import LAYOUT, describe, with_later_frames
from memesift.pipeline.engine import pixel_limit
from memesift.pipeline.engine.batch import ImageFile
from memesift.sources import frames, image_decoding


class Preprocessing(NamedTuple):
    """How one feature takes images."""

    encoder: str
    preprocess: Callable[[Any], Any]
    decoded_side: int  # above 0, a JPEG may be decoded at a fraction of its size


class Wanted(NamedTuple):
    """One feature's input, from one region of a frame."""

    key: str  # of the feature's identity
    frame: int
    region: Region
    boxes: Any  # the text to inpaint first, or None


class Decoding(NamedTuple):
    file: ImageFile
    wanted: Sequence[Wanted]

    @property
    def name(self) -> str:
        return self.file.name


def _content(file: ImageFile) -> bytes:
    return image_decoding.read(file.source) if isinstance(file.source, str) else file.source


def hash_file(file: ImageFile) -> str:
    return digest(_content(file))


def read_unchanged(file: ImageFile) -> bytes:
    content = _content(file)
    if isinstance(file.source, str) and digest(content) != file.hash:
        raise ItemError("the image has changed since it was imported. Embed its source again.")
    return content


def reread(meme: Meme) -> bytes:
    return read_unchanged(ImageFile.of(meme))


def prepare_inputs(steps: Mapping[str, Preprocessing], decoding: Decoding) -> list[Any]:
    """Return one input for each that is wanted."""
    content = read_unchanged(decoding.file)
    stills = {0: content}
    later = {wanted.frame for wanted in decoding.wanted} - {0}
    if later:
        with _room_for_frames(content):
            stills |= frames.frames_at(content, later)
    places: defaultdict[tuple[int, int], list[int]] = defaultdict(list)
    for place, wanted in enumerate(decoding.wanted):
        side = 0 if wanted.region.name else steps[wanted.key].decoded_side
        places[wanted.frame, side].append(place)
    inputs: list[Any] = [None] * len(decoding.wanted)
    for (frame, side), alike in places.items():
        with _decoded(stills[frame], side) as image:
            for place in alike:
                wanted = decoding.wanted[place]
                inputs[place] = _prepared(steps[wanted.key], image, wanted)
            del image  # before others may take its place
    for place, wanted in enumerate(decoding.wanted):
        if wanted.key == LAYOUT.key:
            inputs[place] = with_later_frames(inputs[place], _later_frames(content))
    return inputs


def _prepared(step: Preprocessing, image: Image.Image, wanted: Wanted) -> Any:
    shown = wanted.region.of(image) if wanted.region.name else image
    try:
        return preprocessing.prepare(step.preprocess, shown, wanted.boxes)
    except Exception as error:  # one odd image must not end the job
        raise preprocessing.failure(step.encoder, error) from error


def _later_frames(content: bytes) -> list[dict[str, Any]]:
    if not frames.has_frames(content, if_damaged=True):
        return []
    with _room_for_frames(content):
        later = frames.other_frames(content)
    layouts = []
    for number, still in later:
        with _decoded(still, 0) as image:
            layouts.append(describe(image) | {"number": number, "hash": digest(still)})
    return layouts


@contextmanager
def _decoded(content: bytes, side: int) -> Iterator[Image.Image]:
    with ExitStack() as held:
        yield image_decoding.decode(
            content, side, lambda pixels: held.enter_context(pixel_limit.current.reserve(pixels))
        )


@contextmanager
def _room_for_frames(content: bytes) -> Iterator[None]:
    with image_decoding.opened(content) as opened:
        pixels = opened.width * opened.height
    with pixel_limit.current.reserve(2 * pixels):  # a frame, and the one that it is drawn over
        yield

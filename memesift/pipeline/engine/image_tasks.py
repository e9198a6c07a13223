"""What workers do to one image: hash it, or decode it once for all its views and features. No torch is imported."""

from collections.abc import Callable, Mapping, Sequence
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
    places: dict[tuple[int, int], list[int]] = {}  # by the frame, and the side to which it may be shrunk
    for place, (key, frame, region, _) in enumerate(decoding.wanted):
        side = 0 if region.name else steps[key].decoded_side
        places.setdefault((frame, side), []).append(place)
    stills = _stills(content, {frame for frame, _ in places if frame})
    inputs: list[Any] = [None] * len(decoding.wanted)
    for (frame, side), alike in places.items():
        with pixel_limit.Room() as room:
            image = image_decoding.decode(stills[frame], side, room.reserve)
            for place in alike:
                wanted = decoding.wanted[place]
                inputs[place] = _prepared(steps[wanted.key], image, wanted)
            del image  # before others may take its place
    if LAYOUT.key in steps and frames.has_frames(content, if_damaged=True):
        for place, wanted in enumerate(decoding.wanted):
            if wanted.key == LAYOUT.key:
                inputs[place] = with_later_frames(inputs[place], _later_frames(content))
    return inputs


def _stills(content: bytes, later: set[int]) -> dict[int, bytes]:
    """Return the first frame and these later ones as files, by their numbers."""
    if not later:
        return {0: content}
    with pixel_limit.Room() as room:
        room.reserve(_pixels_for_frames(content))
        return {0: content, **frames.frames_at(content, later)}


def _prepared(step: Preprocessing, image: Image.Image, wanted: Wanted) -> Any:
    shown = wanted.region.of(image) if wanted.region.name else image
    try:
        return preprocessing.prepare(step.preprocess, shown, wanted.boxes)
    except Exception as error:  # one odd image must not end the job
        raise preprocessing.failure(step.encoder, error) from error


def _later_frames(content: bytes) -> list[dict[str, Any]]:
    with pixel_limit.Room() as room:
        room.reserve(_pixels_for_frames(content))
        later = frames.other_frames(content)
    layouts = []
    for number, still in later:
        with pixel_limit.Room() as room:
            layout = describe(image_decoding.decode(still, 0, room.reserve))
        layouts.append(layout | {"number": number, "hash": digest(still)})
    return layouts


def _pixels_for_frames(content: bytes) -> int:
    """A frame takes room, and so does the one that it is drawn over."""
    with image_decoding.opened(content) as opened:
        return 2 * opened.width * opened.height

"""Workers hash an image here, or decode it once for all its views and features. No torch is imported."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from PIL import Image

from memesift._core.errors import ItemError
from memesift._core.records import Meme, digest
from memesift._core.regions import Region
from memesift.embedder import preprocessing
from memesift.embedder.encoders.layout import LAYOUT, describe, with_later_frames
from memesift.pipeline.engine import pixel_limit
from memesift.pipeline.engine.tasks import ImageFile
from memesift.sources import frames, image_decoding


class Preprocessing(NamedTuple):
    """It says how one feature's encoder turns a decoded image into its input."""

    encoder: str
    preprocess: Callable[[Any], Any]
    decoded_side: int  # above 0, a JPEG may be decoded at a fraction of its size


class Wanted(NamedTuple):
    """It asks for one feature's input, from one region of a frame."""

    key: str  # of the feature's identity
    frame: int
    region: Region
    boxes: Any  # the text to inpaint first, or None


class Decoding(NamedTuple):
    """A decoding is one image file, with all the inputs that are wanted from it."""

    file: ImageFile
    wanted: Sequence[Wanted]

    @property
    def name(self) -> str:
        """Return what a message calls the image."""
        return self.file.name


def _content(file: ImageFile) -> bytes:
    """Return the image's bytes, which are read from disk if it has a path."""
    return image_decoding.read(file.source) if isinstance(file.source, str) else file.source


def hash_file(file: ImageFile) -> str:
    return digest(_content(file))


def read_unchanged(file: ImageFile) -> bytes:
    """Return the image's bytes. Raise `ItemError` if its file can't be read, or no longer has the recorded hash."""
    content = _content(file)
    if isinstance(file.source, str) and digest(content) != file.hash:
        raise ItemError("the image has changed since it was imported. Embed its source again.")
    return content


def reread(meme: Meme) -> bytes:
    """Return the bytes of a meme's image. Raise `ItemError` if its file is gone, or has changed since it was hashed."""
    return read_unchanged(ImageFile.of(meme))


def prepare_inputs(steps: Mapping[str, Preprocessing], decoding: Decoding) -> list[Any]:
    """Decode an image, and return an encoder's input for each of `decoding.wanted`. `steps` are by identity's key."""
    content = read_unchanged(decoding.file)
    # Inputs share a decoding if they are of one frame, and it may be shrunk to the same side for them.
    groups: dict[tuple[int, int], list[int]] = {}
    for position, wanted in enumerate(decoding.wanted):
        side = 0 if wanted.region.name else steps[wanted.key].decoded_side
        groups.setdefault((wanted.frame, side), []).append(position)
    frame_files = _frame_files(content, {frame for frame, _ in groups if frame})

    inputs: list[Any] = [None] * len(decoding.wanted)
    for (frame, side), positions in groups.items():
        with pixel_limit.Reservation() as reservation:
            image = image_decoding.decode(frame_files[frame], side, reservation.reserve)
            for position in positions:
                wanted = decoding.wanted[position]
                inputs[position] = _preprocess_region(steps[wanted.key], image, wanted)
            del image  # before others may take its place

    if LAYOUT.key in steps and frames.has_frames(content, if_damaged=True):
        for position, wanted in enumerate(decoding.wanted):
            if wanted.key == LAYOUT.key:
                inputs[position] = with_later_frames(inputs[position], _layouts_of_later_frames(content))
    return inputs


def _frame_files(content: bytes, later: set[int]) -> dict[int, bytes]:
    """Return the first frame and these later ones as image files, by their numbers."""
    if not later:
        return {0: content}
    with pixel_limit.Reservation() as reservation:
        reservation.reserve(_pixels_for_frames(content))
        return {0: content, **frames.frames_at(content, later)}


def _preprocess_region(step: Preprocessing, image: Image.Image, wanted: Wanted) -> Any:
    """Cut the wanted region out of a decoded image, and turn it into the encoder's input."""
    shown = wanted.region.of(image) if wanted.region.name else image
    try:
        return preprocessing.prepare(step.preprocess, shown, wanted.boxes)
    except Exception as error:  # one odd image must not end the job
        raise preprocessing.failure(step.encoder, error) from error


def _layouts_of_later_frames(content: bytes) -> list[dict[str, Any]]:
    """Describe the layout of each frame after the first that is worth scoring, with its number and hash."""
    with pixel_limit.Reservation() as reservation:
        reservation.reserve(_pixels_for_frames(content))
        later = frames.other_frames(content)
    layouts = []
    for number, frame_file in later:
        with pixel_limit.Reservation() as reservation:
            layout = describe(image_decoding.decode(frame_file, 0, reservation.reserve))
        layouts.append(layout | {"number": number, "hash": digest(frame_file)})
    return layouts


def _pixels_for_frames(content: bytes) -> int:
    """Return how many pixels to reserve for an animation: those of a frame, and of the one that it is drawn over."""
    with image_decoding.opened(content) as opened:
        return 2 * opened.width * opened.height

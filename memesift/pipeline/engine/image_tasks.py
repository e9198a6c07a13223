"""What workers do to one image: read and hash it, or decode it once for all features. No torch is imported."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

from memesift._core.errors import ItemError
from memesift._core.records import Meme, digest
from memesift._core.view import View
from memesift.embedder import preprocessing
from memesift.pipeline.engine import pixel_limit
from memesift.sources import frames, image_decoding

File = str | bytes  # a path, or the content of an image that has none


class Preprocessing(NamedTuple):
    """How one feature takes images."""

    encoder: str
    preprocess: Callable[[Any], Any]
    decoded_side: int  # above 0, a JPEG may be decoded at a fraction of its size


class Request(NamedTuple):
    file: File
    image_hash: str | None
    features: Mapping[str, Any]  # by identity key: the boxes to inpaint first, or None
    for_device: bool  # whether a plain JPEG is to come back as it is
    view: View | None = None

    @property
    def name(self) -> str:
        return self.file if isinstance(self.file, str) else f"the image with the hash {self.image_hash}"


def file_of(meme: Meme) -> File:
    return str(meme.image) if meme.content is None else meme.content


def _content(file: File) -> bytes:
    return image_decoding.read(file) if isinstance(file, str) else file


def _unchanged(file: File, image_hash: str | None) -> bytes:
    content = _content(file)
    if isinstance(file, str) and digest(content) != image_hash:
        raise ItemError("the image has changed since it was imported. Embed its source again.")
    return content


def reread(meme: Meme) -> bytes:
    return _unchanged(file_of(meme), meme.image_hash)


def hash_file(find_animations: bool, file: File) -> tuple[str, bool]:
    """Its hash, and whether it is animated."""
    content = _content(file)
    return digest(content), find_animations and frames.is_animated(content)


def later_frames(image: tuple[File, str | None]) -> list[tuple[int, bytes]]:
    content = _unchanged(*image)
    with image_decoding.opened(content) as opened:
        pixels = opened.width * opened.height
    with pixel_limit.current.reserve(2 * pixels):  # a frame, and the one that it is drawn over
        return frames.other_frames(content)


def prepare_inputs(steps: Mapping[str, Preprocessing], request: Request) -> dict[str, Any] | bytes:
    """Each feature's input, by identity key. Without features, it only checks that the image decodes."""
    content = _unchanged(request.file, request.image_hash)
    view = request.view if request.view and request.view.changes_image else None
    if request.for_device and not view and image_decoding.is_plain_jpeg(content):
        return content
    prepared: dict[str, Any] = {}
    sides = {key: 0 if view else steps[key].decoded_side for key in request.features}
    for side in set(sides.values()) or {0}:
        wanted = [(key, steps[key], request.features[key]) for key in sides if sides[key] == side]
        prepared |= _at_scale(content, side, view, wanted)
    return prepared


def _at_scale(
    content: bytes, side: int, view: View | None, wanted: Sequence[tuple[str, Preprocessing, Any]]
) -> dict[str, Any]:
    prepared = {}
    with ExitStack() as held:
        image = image_decoding.decode(
            content, side, lambda pixels: held.enter_context(pixel_limit.current.reserve(pixels))
        )
        image = view.of(image) if view else image
        for key, step, boxes in wanted:
            try:
                prepared[key] = preprocessing.prepare(step.preprocess, image, boxes)
            except Exception as error:  # one odd image must not end the job
                raise preprocessing.failure(step.encoder, error) from error
        del image  # before others may take its place
    return prepared

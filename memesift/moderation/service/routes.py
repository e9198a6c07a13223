"""These routes let programs score, search and explain.

An image comes as an upload or a stored id, and never as a path or an address.
"""

import asyncio
import json
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import APIRouter, File, Form, Response, UploadFile
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from memesift._core.errors import InputError, ItemError
from memesift._core.records import Meme
from memesift.moderation.service.workers import ServiceWorkers
from memesift.pipeline.attribution.explainer import Explanation
from memesift.pipeline.neighbours import Neighbours, near, near_words
from memesift.pipeline.results import Result, filled_fields, worst_of
from memesift.sources.row_mapper import MAX_TEXT, with_post, with_text, without_image
from memesift.sources.rows import flatten, parse_object, printable
from memesift.store.find import by_id

MAX_IMAGES = 16  # of one post

Text = Annotated[str | None, Form(max_length=MAX_TEXT, description="The meme's text. Without it, OCR reads the image.")]
Post = Annotated[str | None, Form(max_length=MAX_TEXT, description="The words posted beside the image.")]
Texts = Annotated[list[str] | None, Form(description="The meme's text. It is scored beside what OCR reads.")]
Posts = Annotated[list[str] | None, Form(description="The words posted beside the images.")]
Uploads = Annotated[list[UploadFile] | None, File(description="The post's image files.")]
Upload = Annotated[UploadFile | None, File(description="An image file.")]
Id = Annotated[str | None, Form(description="A stored meme's id, in place of an image.")]
DatasetOfId = Annotated[str | None, Form(description="The dataset of that id.")]


@dataclass(frozen=True)
class Health:
    status: str
    fingerprint: str  # the model's


async def _meme_of_upload(upload: UploadFile, id: str | None) -> Meme:
    """Read an uploaded image into a meme without a dataset. Without `id`, it is named after the file."""
    name = id or upload.filename or "upload"
    content = await upload.read()
    return Meme(dataset="", id=name, image=Path(), content=content, needs_copy=True)


async def _memes_of_post(uploads: Sequence[UploadFile], id: str | None, text: str, post: str) -> list[Meme]:
    """Return a meme for each image of a post, or one for its words if it has no image."""
    if len(uploads) > MAX_IMAGES:
        raise InputError(f"image: expected {MAX_IMAGES} at the most, and got {len(uploads)}")
    if not uploads and not post.strip():
        raise InputError("Send an image, a post, or both.")
    memes = []
    if not uploads:
        memes.append(without_image(Meme(dataset="", id=id or "post", image=Path())))
    for number, upload in enumerate(uploads, 1):
        image_id = f"{id}/{number}" if id and number > 1 else id
        memes.append(await _meme_of_upload(upload, image_id))
    return [with_post(with_text(meme, text), post) for meme in memes]


def _joined(parts: Sequence[str] | None) -> str:
    """Join the values of a repeated form field with newlines, so that the last one can't hide the others."""
    return "\n".join(parts or ())


def _parse_columns(metadata: str | None) -> dict[str, str]:
    """Parse a JSON object into columns like a label file's: all are text, and nested fields are named `outer.inner`."""
    try:
        cells = flatten(parse_object(metadata or "{}"))
    except ItemError as error:
        raise InputError(f"columns: expected a JSON object, and found this: {error}") from error
    return {name: cell.strip() for name, cell in cells.items() if cell.strip()}


def api(workers: ServiceWorkers) -> APIRouter:
    """Return the routes `/score`, `/similar`, `/explain`, `/health` and `/metrics`."""
    router = APIRouter(responses={503: {"description": "Overloaded"}})
    scoring = workers.scoring

    async def meme_finder(
        upload: UploadFile | None, id: str | None, dataset: str | None, text: str | None
    ) -> Callable[[], Meme]:
        """Read the upload, and return a function that gives the request's meme: the upload, or the stored one with
        `id`.

        Call that function in a worker, since the store may have to wait for a writer.
        """
        if (upload is None) == (id is None):
            raise InputError("Send an image or an id, and not both.")
        uploaded = None if upload is None else await _meme_of_upload(upload, None)

        def find() -> Meme:
            """Return the uploaded or stored meme, with the request's text if it has one."""
            meme = uploaded or by_id(workers.store, id or "", dataset)
            meme = with_text(meme, text)
            return meme.changed(text_is_trusted=scoring.options.trust_text) if text else meme

        return find

    @router.post(
        "/score", response_model=Result, responses={422: {"description": "An image can't be used", "model": Result}}
    )
    async def score(
        image: Uploads = None,
        text: Texts = None,
        id: Annotated[str | None, Form(description="Given back in the result. By default, the file's name.")] = None,
        post: Posts = None,
        columns: Annotated[str | None, Form(max_length=MAX_TEXT, description="Metadata, as a JSON object.")] = None,
        keep: Annotated[bool, Form(description="Store it with its decision, for the review queue.")] = False,
        dataset: Annotated[str, Form(min_length=1, description="Where to keep it.")] = "live",
    ) -> Response:
        """Score one post: each of its images, and its words. The worst counts, and empty fields are left out.

        It is stored only with `keep`, and then gets a random id if it has none. Its second image is then `ID/2`.
        """
        if keep and not workers.store.catalog.is_writable:
            raise InputError("keep: the store is read-only")
        if keep and not id:
            id = uuid.uuid4().hex
        memes = await _memes_of_post(image or [], id, _joined(text), _joined(post))
        kept_in = printable(dataset) if keep else ""
        cells = _parse_columns(columns)
        memes = [meme.changed(dataset=kept_in, columns=cells) for meme in memes]
        results = await asyncio.gather(*(workers.score(meme) for meme in memes))
        result = worst_of(results)
        if id:
            result = replace(result, id=id)
        workers.metrics.decisions.labels(result.decision).inc()
        body = json.dumps(result, default=filled_fields, allow_nan=False)
        return Response(body, status_code=422 if result.error else 200, media_type="application/json")

    @router.post("/similar", response_model=Neighbours)
    async def similar(
        image: Upload = None,
        id: Id = None,
        dataset: DatasetOfId = None,
        text: Text = None,
        k: Annotated[int, Form(ge=1, le=100)] = 10,
        by: Annotated[Literal["image", "text", "meme"] | None, Form()] = None,
        label: Annotated[str | None, Form()] = None,
    ) -> Any:
        """The stored memes nearest to an image, a stored meme, or a text alone."""
        if text and text.strip() and image is None and id is None:
            return await workers.encoding(
                lambda: near_words(workers.store, printable(text), k, scoring.runner, by, label)
            )
        find_meme = await meme_finder(image, id, dataset, text)
        return await workers.encoding(lambda: near(workers.store, find_meme(), k, scoring.runner, by, label))

    @router.post("/explain", response_model=Explanation)
    async def explain(
        image: Upload = None,
        id: Id = None,
        dataset: DatasetOfId = None,
        text: Text = None,
        post: Post = None,
        method: Annotated[Literal["cached", "shap"], Form(description="`shap` adds words and regions.")] = "cached",
    ) -> Any:
        """Why the model gives a meme its score."""
        find_meme = await meme_finder(image, id, dataset, text)
        worker = workers.encoding if method == "cached" else workers.masking
        return await worker(lambda: scoring.explain(with_post(find_meme(), post), method))

    @router.get("/health")
    def health() -> Health:
        """It answers only once the model and its encoders are loaded."""
        workers.watch.refresh()
        return Health(status="ok", fingerprint=scoring.model.fingerprint)

    @router.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """In Prometheus's text format."""
        return Response(generate_latest(workers.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    return router

"""The page, and the routes that only it uses. They are no part of the public API."""

import io
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, BackgroundTasks, Response
from fastapi.responses import FileResponse
from pydantic import Field, StringConstraints

from memesift._core.errors import InputError
from memesift._core.records import Vote
from memesift.moderation.bank import add_stored
from memesift.moderation.review import items, queues
from memesift.moderation.review.leases import Leases
from memesift.moderation.service.workers import ServiceWorkers
from memesift.pipeline.result_files import writer_for
from memesift.pipeline.verdict_rows import VerdictRow, verdict_rows
from memesift.store import Store
from memesift.store.find import by_id

FILES = {"/": "page.html", **{f"/{file.name}": file.name for file in Path(__file__).with_name("page").glob("*.*s")}}
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_HISTORY = 50

Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=100, pattern=r"^[^\x00]*$")]


@dataclass(frozen=True)
class MemeId:
    dataset: Annotated[str, StringConstraints(min_length=1)]  # which also refuses half an emoji
    id: Annotated[str, StringConstraints(min_length=1)]


@dataclass(frozen=True)
class VoteRequest(MemeId):
    rater: Name
    vote: Vote | None  # None takes it back
    bank: Name | None = None  # to add it to: one to block for a positive vote, and else one to allow


@dataclass(frozen=True)
class QueueRequest:
    rater: Name
    skipped: Annotated[list[MemeId], Field(max_length=5000)] = field(default_factory=list)

    def of(self, store: Store) -> tuple[str, set[tuple[str, str]]]:
        return store.votes.raters()(self.rater), {(meme.dataset, meme.id) for meme in self.skipped}


@dataclass(frozen=True)
class HistoryRequest:
    before: Annotated[int, Field(ge=0, lt=2**63)] | None = None
    disputed: bool = False


def page_routes(workers: ServiceWorkers) -> APIRouter:
    router = APIRouter(include_in_schema=False)
    in_review = Leases(queues.REVIEW_LEASE)
    in_labelling = Leases(queues.LABEL_LEASE)

    def serve_file(address: str, file: Path) -> None:
        router.add_api_route(address, lambda: FileResponse(file, media_type=_TYPES[file.suffix]))

    for address, name in FILES.items():
        serve_file(address, Path(__file__).with_name("page") / name)

    @router.post("/labelling/status")
    async def status(request: QueueRequest) -> Any:
        def read(store: Store) -> Any:
            rater = store.votes.raters()(request.rater)
            counts = {"votes": store.votes.count(rater), "open": store.decisions.open_items()}
            return {"rater": rater, **counts, "overlap": queues.OVERLAP_EVERY, "banks": store.banks.actions()}

        return await workers.quick(lambda: read(workers.store))

    @router.post("/labelling/review")
    async def review(request: QueueRequest, afterwards: BackgroundTasks) -> Any:
        def draw() -> None:
            with Store(workers.store.folder) as own:  # it may wait for another writer, and scoring must not
                queues.draw_spot_checks(own)

        def next_item() -> list[queues.Suggestion]:
            return queues.to_review(workers.store, in_review, *request.of(workers.store))

        item = await workers.quick(next_item)
        if not await workers.quick(lambda: queues.spot_checks_due(workers.store)):
            return item
        if item:  # a draw goes through all the new memes, and nobody need wait for that
            afterwards.add_task(workers.writing, draw)
            return item
        await workers.writing(draw)
        return await workers.quick(next_item)

    @router.post("/labelling/label")
    async def label(request: QueueRequest) -> Any:
        return await workers.quick(
            lambda: queues.to_label(workers.store, workers.scoring.trained, in_labelling, *request.of(workers.store))
        )

    @router.post("/labelling/meme")
    async def item(meme: MemeId) -> Any:
        return await workers.quick(
            lambda: items.item_of(workers.store, workers.scoring, by_id(workers.store, meme.id, meme.dataset))
        )

    @router.post("/labelling/thumbnails")
    async def thumbnails(memes: Annotated[list[MemeId], Field(max_length=100)]) -> Any:
        def read(store: Store) -> Any:
            found = store.memes.get_many(names := [(meme.dataset, meme.id) for meme in memes])
            return [items.thumbnail_of(found[name]) if name in found else None for name in names]

        return await workers.quick(lambda: read(workers.store))

    @router.post("/labelling/vote")
    async def vote(request: VoteRequest) -> Any:
        def cast() -> Any:
            if request.bank and request.vote not in ("positive", "negative"):
                raise InputError("Only a meme to remove or to clear goes into a bank.")
            with Store(workers.store.folder) as own:  # it may wait for another writer, and scoring must not
                meme = by_id(own, request.id, request.dataset)
                rater = own.votes.raters()(request.rater)
                if request.bank:
                    action: Any = "block" if request.vote == "positive" else "allow"
                    add_stored(own, request.bank, action, meme, workers.scoring.runner)
                return {"verdict": own.votes.cast(meme, rater, request.vote)}

        return await workers.writing(cast)

    @router.post("/labelling/history")
    async def history(request: HistoryRequest) -> Any:
        def read(store: Store) -> Any:
            casts = (
                store.votes.disputed(4 * _HISTORY)
                if request.disputed
                else store.votes.history(request.before, _HISTORY)
            )
            memes = store.memes.get_many((cast.dataset, cast.id) for cast in casts)
            own = ((cast, memes[name]) for cast in casts if (name := (cast.dataset, cast.id)) in memes)
            votes = store.votes.on_contents(cast.content for cast in casts)
            return [vars(cast) | {"votes": votes[cast.content], "text": meme.text} for cast, meme in own]

        return await workers.quick(lambda: read(workers.store))

    @router.post("/labelling/verdicts")
    async def exported() -> Response:
        file = io.BytesIO()
        write = writer_for(Path("verdicts.csv"))
        await workers.background(lambda: write(file, verdict_rows(workers.store), VerdictRow))
        return Response(file.getvalue(), media_type="text/csv")

    return router

"""The labelling page, and the routes that only it uses. They are no part of the public API."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter
from fastapi.responses import FileResponse
from pydantic import StringConstraints

from memesift.heads.model import Model
from memesift.pipeline.scoring.labelling import ReviewSession
from memesift.pipeline.train import retrain
from memesift.records import Verdict, Vote
from memesift.service.routes import ServiceWorkers
from memesift.store import Store
from memesift.store.find import by_id

_FILES = Path(__file__).with_name("page")

Rater = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=100)]


@dataclass(frozen=True)
class MemeId:
    dataset: str
    id: str


@dataclass(frozen=True)
class VoteRequest(MemeId):
    rater: Rater
    vote: Vote | None  # None takes it back


@dataclass(frozen=True)
class NextRequest:
    rater: Rater
    skipped: list[MemeId]


def labelling(workers: ServiceWorkers, model: Path) -> APIRouter:
    router = APIRouter(include_in_schema=False)

    def session() -> ReviewSession:
        return ReviewSession(workers.store, workers.scoring.explainer)

    @router.get("/")
    async def page() -> FileResponse:
        return FileResponse(_FILES / "page.html", media_type="text/html")

    @router.get("/page.css")
    async def style() -> FileResponse:
        return FileResponse(_FILES / "page.css", media_type="text/css")

    @router.get("/page.js")
    async def script() -> FileResponse:
        return FileResponse(_FILES / "page.js", media_type="text/javascript")

    @router.post("/labelling/next")
    async def suggest(request: NextRequest) -> Any:
        skipped = {(meme.dataset, meme.id) for meme in request.skipped}
        return await workers.quick(lambda: session().suggest(request.rater, skipped))

    @router.post("/labelling/meme")
    async def item(meme: MemeId) -> Any:
        return await workers.quick(lambda: session().item(meme.dataset, meme.id))

    @router.post("/labelling/vote")
    async def vote(request: VoteRequest) -> Any:
        def cast() -> Verdict | None:
            with Store(workers.store.folder) as own:  # it may wait for another writer, and scoring must not
                return own.votes.cast(by_id(own, request.id, request.dataset), request.rater, request.vote)

        return {"verdict": await workers.writing(cast)}

    @router.post("/labelling/retrain")
    async def train_again() -> Any:
        def run() -> dict[str, Any]:
            report = retrain(store=workers.store.folder, model=model)
            workers.scoring.use(Model.load(model))
            return asdict(report)

        return await workers.background(run)

    return router

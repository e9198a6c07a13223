"""The labelling page, and the routes that only it uses. They are no part of the public API."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter
from fastapi.responses import FileResponse
from pydantic import StringConstraints

from memesift.heads.model import Model
from memesift.pipeline.scoring.review import Desk
from memesift.pipeline.train import retrain
from memesift.records import Verdict, Vote
from memesift.service.routes import Work
from memesift.store import Store
from memesift.store.find import by_id

_FILES = Path(__file__).with_name("page")

Rater = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=100)]


@dataclass(frozen=True)
class Named:
    dataset: str
    id: str


@dataclass(frozen=True)
class Ballot(Named):
    rater: Rater
    vote: Vote | None  # None takes it back


@dataclass(frozen=True)
class Asking:
    rater: Rater
    skipped: list[Named]


def labelling(work: Work, model: Path) -> APIRouter:
    router = APIRouter(include_in_schema=False)

    def desk() -> Desk:
        return Desk(work.store, work.scoring.explainer)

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
    async def offers(asking: Asking) -> Any:
        skipped = {(meme.dataset, meme.id) for meme in asking.skipped}
        return await work.quick(lambda: desk().offers(asking.rater, skipped))

    @router.post("/labelling/meme")
    async def sheet(meme: Named) -> Any:
        return await work.quick(lambda: desk().sheet(meme.dataset, meme.id))

    @router.post("/labelling/vote")
    async def vote(ballot: Ballot) -> Any:
        def cast() -> Verdict | None:
            with Store(work.store.folder) as own:  # it may wait for another writer, and scoring must not
                return own.votes.cast(by_id(own, ballot.id, ballot.dataset), ballot.rater, ballot.vote)

        return {"verdict": await work.writing(cast)}

    @router.post("/labelling/retrain")
    async def train_again() -> Any:
        def run() -> dict[str, Any]:
            report = retrain(store=work.store.folder, model=model)
            work.scoring.use(Model.load(model))
            return asdict(report)

        return await work.slow(run)

    return router

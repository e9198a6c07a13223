"""The page's routes for retraining. They are no part of the public API."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from fastapi import APIRouter

from memesift._core.errors import InputError
from memesift.heads.model import Model
from memesift.heads.model_folder import CANDIDATE, PREVIOUS, fingerprint_in, model_in, put_in_use
from memesift.moderation import retraining
from memesift.moderation.service.workers import ServiceWorkers
from memesift.pipeline.training.versus import Versus, versus


@dataclass(frozen=True)
class Choice:
    name: Literal["candidate", "previous"]
    fingerprint: str


def _described(model: Model | None) -> dict[str, Any] | None:
    if model is None:
        return None
    training = model.training
    return {
        "fingerprint": model.fingerprint,
        "head": model.head.title,
        "labels": training.labels,
        "taught": training.taught,
    }


def model_routes(workers: ServiceWorkers) -> APIRouter:
    router = APIRouter(include_in_schema=False)
    compared = dict[object, Versus]()

    def own_folder() -> Path:
        if workers.watch.folder is None:
            raise InputError(
                "The built-in model has no folder to train into. Run `memesift train --store DIR --out MODEL` once, "
                "and serve that with --model."
            )
        return workers.watch.folder

    def beside(name: str) -> Model | None:
        return model_in(workers.watch.folder / name) if workers.watch.folder else None

    def state() -> dict[str, Any]:
        store = workers.store
        in_use = workers.scoring.trained
        return {
            "in_use": _described(in_use),
            "new_votes": len(retraining.with_new_votes(store, in_use)),
            **{name: _described(beside(name)) for name in (CANDIDATE, PREVIOUS)},
        }

    @router.post("/labelling/model")
    async def model() -> Any:
        return await workers.quick(state)

    @router.post("/labelling/retrain")
    async def retrain() -> Any:
        def run() -> Any:
            report = retraining.train_candidate(workers.store, own_folder())
            return {"trained": bool(report), "notes": report.notes if report else []}

        return await workers.background(run)

    @router.post("/labelling/versus")
    async def side_by_side() -> Any:
        def run() -> Versus | None:
            store = workers.store
            old = workers.scoring.trained
            new = beside(CANDIDATE)
            if new is None:
                return None
            key = (new.fingerprint, old.fingerprint, store.catalog.version())
            if key not in compared:
                compared.clear()
                compared[key] = versus(store, new, old, store.memes.labelled(), (), workers.scoring.runner)
            return compared[key]

        return await workers.background(run)

    @router.post("/labelling/use")
    async def use(choice: Choice) -> Any:
        def run() -> Any:
            if fingerprint_in(own_folder() / choice.name) != choice.fingerprint:
                raise InputError(f"The {choice.name} model is not the one that was shown. Look again.")
            put_in_use(own_folder(), choice.name)
            workers.watch.refresh()
            return state()

        return await workers.background(run)

    @router.post("/labelling/rescore")
    async def rescore() -> Any:
        def run() -> Any:
            workers.scoring.claim_queue(by_force=True)
            results = workers.scoring.run([workers.store.memes])
            return dict(sorted(Counter(scored.result.decision for scored in results).items()))

        return await workers.background(run)

    return router

"""These public routes read the review queue and take votes. The page uses them as any other tool may.

Ids travel in bodies, and never in addresses, which a proxy would log.
"""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, BackgroundTasks, Query, Response
from pydantic import Field

from memesift.moderation.review import review_queue
from memesift.moderation.review.items import Item, StoredDecision, item_of
from memesift.moderation.review.leases import Leases
from memesift.moderation.review.summaries import Summary, summary_of
from memesift.moderation.review.voting import NewVote, Outcome, cast_votes, known_spelling
from memesift.moderation.service.bodies import Count, MemeId, Name, NextRequest, Text
from memesift.moderation.service.workers import ServiceWorkers
from memesift.pipeline.result_files import writer_for
from memesift.pipeline.verdict_rows import VerdictRow, verdict_rows
from memesift.store import Store

MAX_VOTES = 100  # in one request


@dataclass(frozen=True)
class Waiting(Summary):
    decision: StoredDecision
    held_by: str | None  # a rater who has it open


@dataclass(frozen=True)
class Queue:
    open: int  # items, with copies counted once and without spot checks
    items: list[Waiting]  # the worst first


@dataclass(frozen=True)
class Held:
    dataset: str
    id: str
    rater: str


@dataclass(frozen=True)
class NextItem:
    item: Item | None  # None if nothing is free for this rater
    is_spot_check: bool  # whether it was allowed, and drawn at random to count what is missed
    held: list[Held]  # what colleagues have open, of this item or else of what is left


@dataclass(frozen=True, kw_only=True)
class SentVote(NewVote):
    """One rater's vote on one meme. It replaces that rater's earlier one."""

    dataset: Text
    id: Text
    bank: Name | None = None
    step: Count | None = None


@dataclass(frozen=True)
class VotesRequest:
    rater: Name
    votes: Annotated[list[SentVote], Field(min_length=1, max_length=MAX_VOTES)]


def queue_routes(workers: ServiceWorkers, leases: Leases) -> APIRouter:
    """Return the public routes of the review queue, of votes and of verdicts."""
    router = APIRouter(responses={503: {"description": "Overloaded"}})

    @router.get("/queue", response_model=Queue)
    async def queue(limit: Annotated[int, Query(ge=0, le=1000)] = 100) -> object:
        """List the flagged memes that wait for a verdict. This hands nothing out, and leaves out the spot checks."""
        return await workers.reading(lambda: _list_queue(workers.store, leases, limit))

    @router.post("/queue/next", response_model=NextItem)
    async def next_item(request: NextRequest, afterwards: BackgroundTasks) -> object:
        """Hand a rater the next item, which no colleague then gets for five minutes. Every fifth is a spot check."""

        def draw() -> None:
            """Draw the spot checks that are due, through a connection of their own."""
            with Store(workers.store.folder) as store:  # a draw would hold up the shared connection
                review_queue.draw_spot_checks(store)

        reply = await workers.reading(lambda: _next_item(workers, leases, request))
        if not await workers.reading(lambda: review_queue.spot_checks_due(workers.store)):
            return reply
        if reply.item:  # a draw goes through all the new memes, and nobody need wait for that
            afterwards.add_task(workers.writing, draw)
            return reply
        await workers.writing(draw)
        return await workers.reading(lambda: _next_item(workers, leases, request))

    @router.post("/item", response_model=Item, responses={404: {"description": "No such meme"}})
    async def item(meme: MemeId) -> object:
        """Get any stored meme with its image, decision, verdict and votes."""
        return await workers.reading(lambda: item_of(workers.store, workers.scoring, meme.find(workers.store)))

    @router.post("/votes", response_model=list[Outcome])
    async def votes(request: VotesRequest) -> object:
        """Cast or take back votes. Each outcome says whether it was saved, and the verdict. A repeat counts once."""

        def cast() -> list[Outcome]:
            """Cast the request's votes, through a connection of their own."""
            with Store(workers.store.folder) as store:  # the shared store remembers what was forgotten earlier
                return cast_votes(store, workers.scoring, request.rater, request.votes)

        return await workers.writing(cast)

    @router.get(
        "/verdicts.csv",
        response_class=Response,
        responses={200: {"content": {"text/csv": {"schema": {"type": "string"}}}}},
    )
    async def verdicts() -> Response:
        """Get each meme with a verdict, copies included, as `export --verdicts` writes them."""
        file = io.BytesIO()
        write = writer_for(Path("verdicts.csv"))
        await workers.reading(lambda: write(file, verdict_rows(workers.store), VerdictRow))
        return Response(file.getvalue(), media_type="text/csv")

    return router


def _list_queue(store: Store, leases: Leases, limit: int) -> Queue:
    """Return the worst `limit` flagged memes without a verdict, each with the rater who has it open."""
    holders = leases.held_by_others(None)
    with store.catalog.reading():
        memes = store.decisions.queue(limit)
        decisions = store.decisions.of(memes)
        items = [
            Waiting(
                **vars(summary_of(store, meme)),
                decision=StoredDecision.of(decisions[meme.dataset, meme.id]),
                held_by=holders.get(meme.content_key),
            )
            for meme in memes
        ]
        return Queue(open=store.decisions.open_items(), items=items)


def _next_item(workers: ServiceWorkers, leases: Leases, request: NextRequest) -> NextItem:
    """Lease the meme that the rater asked for, or else the next in the queue, and return it in full."""
    store = workers.store
    rater = known_spelling(store, request.rater)
    meme = request.wanted_meme(store)
    if meme:
        leases.hand([meme], rater)
        holder = leases.held_by_others(rater).get(meme.content_key)
        held = [(meme, holder)] if holder else []
    else:
        meme, held = review_queue.next_to_review(store, leases, rater, request.skipped_content_keys(store))
    item = item_of(store, workers.scoring, meme) if meme else None
    is_flagged = bool(item and item.decision and item.decision.decision != "allow")
    return NextItem(
        item=item,
        is_spot_check=meme is not None and not is_flagged and store.spot_checks.has(meme),
        held=[Held(dataset=other.dataset, id=other.id, rater=name) for other, name in held],
    )

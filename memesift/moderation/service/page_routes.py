"""Serve the page's files, and the routes that only the page uses. They are no part of the public API."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import APIRouter
from fastapi.responses import FileResponse
from pydantic import Field

from memesift._core.errors import InputError, NotFoundError
from memesift._core.records import Action, Meme
from memesift.moderation.review import items, label_queue
from memesift.moderation.review.bank_entries import describe_entry
from memesift.moderation.review.leases import Leases
from memesift.moderation.review.standing import verdict_sentence
from memesift.moderation.review.summaries import VOTES, Answer, content_of, summaries_of, summary_of
from memesift.moderation.review.voting import DEFAULT_BANK, known_spelling
from memesift.moderation.service.bodies import Count, MemeId, Name, NextRequest, Words
from memesift.moderation.service.workers import ServiceWorkers
from memesift.store import Store
from memesift.store.votes import VerdictFilter

_FOLDER = Path(__file__).with_name("page")
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
FILES = {"/": _FOLDER / "page.html"} | {f"/{file.name}": file for file in _FOLDER.glob("*.*s")}  # .css and .js
ROWS = 25  # on one page of a list
_MAX_FOUND = 100

MemeIds = Annotated[list[MemeId], Field(max_length=200)]


@dataclass(frozen=True)
class StatusRequest:
    rater: Name
    in_view: MemeId | None = None


@dataclass(frozen=True)
class HistoryRequest:
    verdict: Answer | Literal["disputed"] | None = None
    rater: Name | None = None
    words: Words = ""
    start: Count = 0


@dataclass(frozen=True)
class BankRequest:
    bank: Name | None = None
    words: Words = ""
    start: Count = 0


@dataclass(frozen=True)
class Lookup:
    words: Words


@dataclass(frozen=True)
class EntryKey:
    key: Count


@dataclass(frozen=True)
class NewBank:
    name: Name
    action: Action


def page_routes(workers: ServiceWorkers, in_review: Leases) -> APIRouter:
    """Return the routes of the page's files and of its views. `in_review` holds the review queue's leases."""
    router = APIRouter(include_in_schema=False)
    in_labelling = Leases(label_queue.LEASE)

    def serve_file(address: str, file: Path) -> None:
        """Add a route that answers this address with the file."""
        router.add_api_route(address, lambda: FileResponse(file, media_type=_TYPES[file.suffix]))

    for address, file in FILES.items():
        serve_file(address, file)

    @router.post("/page/status")
    async def status(request: StatusRequest) -> Any:
        """Return the counts in the page's header, and news of the meme in view."""
        return await workers.reading(lambda: _status(workers.store, in_review, request))

    @router.post("/page/label")
    async def label(request: NextRequest) -> Any:
        """Hand the rater the next meme to label."""
        return await workers.reading(lambda: _to_label(workers, in_labelling, request))

    @router.post("/page/explanation")
    async def explanation(meme: MemeId) -> Any:
        """Explain a stored meme's score from the cache. Unlike `/explain`, it never waits for a judge."""
        return await workers.encoding(
            lambda: workers.scoring.explain(meme.find(workers.store), "cached", asks_judge=False)
        )

    @router.post("/page/summaries")
    async def summaries(memes: MemeIds) -> Any:
        """Return these memes with their verdicts, and leave out those that are gone."""

        def read(store: Store) -> Any:
            return summaries_of(store, [meme for meme in _look_up(store, memes) if meme])

        return await workers.reading(lambda: read(workers.store))

    @router.post("/page/find")
    async def find(request: Lookup) -> Any:
        """Name the memes that have these words as their id or in a column, such as that of the user."""
        memes = await workers.reading(lambda: workers.store.memes.with_id_or_cell(request.words, _MAX_FOUND))
        return [{"dataset": meme.dataset, "id": meme.id} for meme in memes]

    @router.post("/page/thumbnails")
    async def thumbnails(memes: MemeIds) -> Any:
        """Return a thumbnail for each meme, or None where there is none."""

        def read(store: Store) -> Any:
            return [items.thumbnail_of(store, meme) if meme else None for meme in _look_up(store, memes)]

        return await workers.reading(lambda: read(workers.store))

    @router.post("/page/history")
    async def history(request: HistoryRequest) -> Any:
        """Return one page of verdicts."""
        return await workers.reading(lambda: _history(workers.store, request))

    @router.post("/page/banks")
    async def banks(request: BankRequest) -> Any:
        """Return the banks, and one page of a bank's entries."""
        return await workers.reading(lambda: _banks(workers.store, request))

    @router.post("/page/entry")
    async def entry(request: EntryKey) -> Any:
        """Return a bank's entry, with the newest memes that it has matched."""

        def read(store: Store) -> Any:
            listed = next(iter(store.banks.get([request.key])), None)
            if listed is None:
                raise NotFoundError("This entry has been taken out of its bank.")
            return describe_entry(store, listed, max_matched=2 * ROWS)

        return await workers.reading(lambda: read(workers.store))

    @router.post("/page/take-out")
    async def take_out(request: EntryKey) -> Any:
        """Remove an entry from its bank."""
        return await workers.writing(lambda: workers.store.banks.remove([request.key]))

    @router.post("/page/new-bank")
    async def new_bank(request: NewBank) -> Any:
        """Make an empty bank."""
        if request.name == DEFAULT_BANK and request.action != "block":
            raise InputError(f"The name {DEFAULT_BANK!r} is kept for a bank to block.")
        return await workers.writing(lambda: workers.store.banks.create(request.name, request.action))

    return router


def _look_up(store: Store, memes: list[MemeId]) -> list[Meme | None]:
    """Return the stored meme for each id in order, with None for those that are gone."""
    names = [(meme.dataset, meme.id) for meme in memes]
    stored = store.memes.get_many(names)
    return [stored.get(name) for name in names]


def _status(store: Store, in_review: Leases, request: StatusRequest) -> dict[str, Any]:
    """Return the counts in the page's header, and what colleagues have done to the meme in view."""
    rater = known_spelling(store, request.rater)
    to_block = [name for name, action in store.banks.actions().items() if action == "block"]
    status = {
        "rater": rater,
        "votes": store.votes.count(rater),
        "open": store.decisions.open_items(rater) + store.spot_checks.count_waiting(rater),
        "disputes": store.votes.disputes(),
        "banks": to_block or [DEFAULT_BANK],
    }
    meme = store.memes.get(request.in_view.dataset, request.in_view.id) if request.in_view else None
    if meme:
        summary = summary_of(store, meme)
        holder = in_review.held_by_others(rater).get(meme.content_key)
        status["in_view"] = {"summary": summary, "verdict": verdict_sentence(summary), "held_by": holder}
    return status


def _to_label(workers: ServiceWorkers, leases: Leases, request: NextRequest) -> dict[str, Any]:
    """Return the rater's next meme to label, with the team's progress and agreement.

    The meme comes without the model's opinion and without colleagues' votes, which would sway the rater.
    """
    store = workers.store
    rater = known_spelling(store, request.rater)
    meme = request.wanted_meme(store)
    if meme is None:
        skipped = request.skipped_content_keys(store)
        meme = label_queue.next_to_label(store, workers.scoring.trained, leases, rater, skipped)
    done, total = store.labelling.progress()
    shared, agreed = store.votes.agreement()
    reply: dict[str, Any] = {"done": done, "total": total, "shared": shared, "agreed": agreed, "item": None}
    if meme:
        reply["item"] = {
            "dataset": meme.dataset,
            "id": meme.id,
            "text": meme.text,
            "post": meme.post,
            "image": items.image_of(meme),
            "content": content_of(meme),
        }
    return reply


def _history(store: Store, request: HistoryRequest) -> dict[str, Any]:
    """Return a page of the verdicts that fit the request's filters, where the next page starts, and all raters."""
    verdict = request.verdict if request.verdict is None or request.verdict == "disputed" else VOTES[request.verdict]
    raters = store.votes.raters()
    rater = raters(request.rater) if request.rater else None
    wanted = VerdictFilter(verdict=verdict, rater=rater, words=request.words)
    keys = store.votes.decided(wanted, request.start, ROWS + 1)
    memes = store.memes.by_keys(keys[:ROWS])
    rows = summaries_of(store, [memes[key] for key in keys if key in memes])
    return {"rows": rows, "next": request.start + ROWS if len(keys) > ROWS else None, "raters": sorted(raters.known)}


def _banks(store: Store, request: BankRequest) -> dict[str, Any]:
    """Return all banks, and a page of the entries of the one that is asked for, or else of the first."""
    banks = store.banks.all()
    name = request.bank if request.bank in banks else next(iter(banks), None)
    listed = store.banks.page(name, request.words, request.start, ROWS + 1) if name else []
    return {
        "banks": list(banks.values()),
        "shown": name,
        "entries": [describe_entry(store, entry, max_matched=0) for entry in listed[:ROWS]],
        "next": request.start + ROWS if len(listed) > ROWS else None,
    }

"""An input is one still, or the chosen frames of an animation. The worst of them speaks for it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from memesift._core.errors import ItemError
from memesift._core.records import Meme, Problem, digest
from memesift.moderation.banks.matching import rank
from memesift.moderation.scoring.stills import Still, worst
from memesift.pipeline.engine import image_tasks
from memesift.pipeline.engine.batch import Item
from memesift.pipeline.engine.workers import Workers
from memesift.pipeline.results import Result

Recall = Callable[[list[Meme]], list[Result | None]]
Decided = tuple[Result, Meme | None]  # with the meme as the deciding view shows it


@dataclass
class Input:
    """One on its way. It has an item for each frame that is scored, or else its result already."""

    meme: Meme | None = None
    result: Result | None = None
    items: list[Item] = field(default_factory=list)
    numbers: list[int] = field(default_factory=list)  # of the frames
    decided: list[Decided] = field(default_factory=list)
    stills: list[Still | None] = field(default_factory=list)  # None for a frame that failed
    has_all_views: bool = True  # False for a stored meme whose file has never been searched for them

    @property
    def is_to_keep(self) -> bool:
        """It is new, was read, and is in a dataset, which an upload is only if it is to be kept."""
        return bool(not self.result and self.meme and self.meme.dataset and self.stills[0])

    def conclude(self) -> Decided:
        if self.result:
            return self.result, None
        results = [result for result, _ in self.decided]
        is_known = (match := results[0].match) and match.certain and match.pdq is None  # the whole file is in a bank
        result, meme = self.decided[place := 0 if is_known else worst(results)]
        if len(results) == 1:
            return result, meme
        texts = dict.fromkeys(other.text for other in results if other.text)
        return replace(
            result,
            frame=self.numbers[place],
            unread=any(other.unread for other in results),
            text="\n".join(texts) or result.text,
            match=result.match or max(filter(None, (other.match for other in results)), key=rank, default=None),
        ), meme


def failed(problem: Problem) -> Result:
    return Result(problem.id, "error", error=str(problem))


def inputs_of(items: list[Item], animated: list[int], recall: Recall | None, workers: Workers) -> Iterator[Input]:
    memes = {row: item for row, item in enumerate(items) if isinstance(item, Meme)}
    earlier = dict(zip(memes, recall(list(memes.values())), strict=True)) if recall else {}
    to_split = [row for row in animated if not earlier.get(row)]
    frames: dict[int, list[tuple[int, bytes]] | ItemError] = {}
    for row, item in enumerate(items):
        if to_split[:1] == [row]:  # a few at a time, since their frames are large
            some, to_split = to_split[: 2 * workers.count], to_split[2 * workers.count :]
            files = [(image_tasks.file_of(memes[one]), memes[one].image_hash) for one in some]
            frames = dict(zip(some, workers.submit("decode", image_tasks.later_frames, files)(), strict=True))
        if isinstance(item, Problem):
            yield Input(result=failed(item))
        elif result := earlier.get(row):
            yield Input(item, result)
        elif isinstance(others := frames.get(row, []), ItemError):
            yield Input(item, failed(item.problem(others)))
        else:
            later = [_frame(item, content) for _, content in others]
            yield Input(item, None, [item, *later], [0, *(number for number, _ in others)])


def _frame(meme: Meme, content: bytes) -> Meme:
    """Each later frame is read by OCR, since a given text need not say what it shows."""
    bare = meme.changed(dataset="", text=None, text_source=None, post=None)
    return bare.changed(image_hash=digest(content), content=content, needs_copy=True)

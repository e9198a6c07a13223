"""`sample` draws spot checks, for a team that labels elsewhere."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from memesift._core import arguments, files
from memesift._core.arguments import Names, PathLike, checked
from memesift._core.errors import InputError
from memesift._core.records import Meme
from memesift._core.spelling import argument
from memesift._core.tables import Tabular
from memesift._core.wording import counted
from memesift.pipeline.result_files import writer_for
from memesift.pipeline.training.spot_checks import draw_round
from memesift.store import Store


@dataclass(frozen=True)
class SpotCheck:
    """This is a row for a rater to label. It has no score, which would sway the rater."""

    dataset: str
    id: str
    image: str
    text: str | None
    post: str | None
    chance: float  # that it had of being drawn
    verdict: str | None = None  # for the rater to fill in


@dataclass(frozen=True)
class SampleReport(Tabular):
    """This says how many spot checks `sample` drew, and from how many memes."""

    out: str
    drawn: int
    among: int  # allowed memes without a label, with copies counted once
    notes: list[str]


@checked
def sample(
    *, store: PathLike, count: int, out: PathLike, datasets: Names = (), seed: int | None = None
) -> SampleReport:
    """Draw allowed memes at random, more often near the threshold, into a new `.csv`, `.jsonl` or `.parquet` file.

    They are from the memes that came since the last draw, or from earlier ones too if those are few. The store records
    their chances. Fill in `verdict`, from the top and without passing any over, and give the file to `label`.
    """
    path = Path(out)
    write = writer_for(path)
    if count < 1 or (seed or 0) < 0:
        raise InputError(f"{argument('count')} needs a number from 1, and {argument('seed')} one from 0.")
    if path.exists():
        raise InputError(f"{argument('out', out)}: exists, and may hold verdicts. Name a new file.")
    dataset_names = arguments.values(datasets)
    with Store(Path(store)) as source, files.replacing(path) as file:
        source.memes.check_datasets(dataset_names)
        checks = draw_round(source, count, dataset_names, np.random.default_rng(seed))
        if not checks:
            raise InputError(f"{store}: has no allowed meme without a label, outside the validation and test splits.")
        memes = source.memes.by_keys([check.meme for check in checks])
        rows = [_row_to_label(memes[check.meme], check.chance) for check in checks if check.meme in memes]
        write(file, rows, SpotCheck)
        waiting = source.decisions.open_items()
    notes = []
    if all(check.score is None for check in checks):
        advice = f"`score` with a {argument('store')} stores them"
        notes.append(f"no decision on these memes is stored, so all had the same chance. {advice}")
    if waiting:
        notes.append(
            f"recall also needs the verdicts on the flagged memes, of which {counted(waiting, 'is', 'are')} waiting"
        )
    among = round(sum(1 / check.chance for check in checks))
    return SampleReport(out=str(out), drawn=len(rows), among=among, notes=notes)


def _row_to_label(meme: Meme, chance: float) -> SpotCheck:
    """Return the row that shows a drawn meme to a rater. `chance` is the one that it had of being drawn."""
    return SpotCheck(
        dataset=meme.dataset, id=meme.id, image=str(meme.image), text=meme.text, post=meme.post, chance=chance
    )

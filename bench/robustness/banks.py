"""Measure how a bank matches reposts of Multi3Hate's English memes, and what only looks like them, beside plain PDQ.

Every third template is for choosing thresholds (--tuning), and the others for the report. Every second meme of a
template may go into the bank. Reposts must match their own entry. A change of meaning must never be certain, and the
other memes must match nothing. The edits of a row take turns over its memes. No text is given, so OCR reads both sides.
"""

import argparse
import random
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

import memesift
from bench import command, datasets, intervals, stand_ins
from bench.report import Cell, Table
from memesift.embedder.pdq_hash import pdq
from memesift.moderation.banks.matching import PDQ_DISTANCE
from memesift.store import Store
from tests.generated import edits
from tests.generated.frames import FRAMES

Images = dict[str, Image.Image]  # by id
Edit = Callable[[Image.Image, random.Random], Image.Image]

UNCHANGED: dict[str, Edit] = {"unchanged": lambda image, rng: image}


class Outcome(NamedTuple):
    matches: bool
    is_certain: bool
    matches_by_pdq: bool


def hash_of(file: Path) -> np.ndarray:
    with Image.open(file) as image:
        return pdq(np.array(image))[0]


class Trial:
    """It holds one bank at a time, and scores edited images against it."""

    def __init__(self, work: Path, known: Images, edits_each: int) -> None:
        self._work = work
        self._store = work / "store"
        self._model = work / "model"
        self._edits_each = edits_each
        self._hashes: dict[str, np.ndarray] = {}
        folder = self._save("known", known, UNCHANGED)
        memesift.embed(folder, store=self._store, dataset="known", features="image,sbert,ocr")
        memesift.train(store=self._store, out=self._model, features="image")

    def set_bank(self, name: str, images: Images, action: str) -> None:
        """Make these images the store's only bank."""
        folder = self._save(name, images, UNCHANGED)
        banks = memesift.Banks(self._store)
        for bank in banks.list().banks:
            banks.drop(bank.name)
        banks.add(name, folder, action=action)
        self._hashes = {file.stem: hash_of(file) for file in folder.iterdir()}

    def word_boxes(self) -> dict[str, list[dict[str, Any]]]:
        """Return the words that OCR read in each of the known memes, with their boxes."""
        memes = datasets.stored_memes(self._store, "known")
        with Store(self._store) as store:
            readings = store.values(store.features.named()["ocr"], memes)
        return {Path(meme.id).stem: reading.details["words"] for meme, reading in zip(memes, readings, strict=True)}

    def outcomes(self, name: str, images: Images, kinds: Mapping[str, Edit] = UNCHANGED) -> list[Outcome]:
        """Edit and score the images. One with an entry's id must match that entry, and for others any entry counts."""
        if not images:
            return []
        rounds = range(min(self._edits_each, len(kinds)))
        folders = [self._save(f"{name} {number}", images, kinds, first_kind=number) for number in rounds]
        outcomes = []
        for result in memesift.score(folders, model=self._model, store=self._store):
            if result.error:
                raise SystemExit(result.error)
            file = Path(result.image)
            entries = [file.stem] if file.stem in self._hashes else list(self._hashes)
            matches = result.match is not None and Path(result.match.id).stem in entries
            differing_bits = hash_of(file) != np.array([self._hashes[entry] for entry in entries])
            matches_by_pdq = bool(differing_bits.sum(axis=1).min() <= PDQ_DISTANCE)
            outcomes.append(Outcome(matches, matches and result.match.certain, matches_by_pdq))
        return outcomes

    def _save(self, name: str, images: Images, kinds: Mapping[str, Edit], first_kind: int = 0) -> Path:
        """Write the images into a folder of this name, each with the next kind of edit."""
        folder = self._work / name
        folder.mkdir(exist_ok=True)
        for number, (id, image) in enumerate(images.items(), first_kind):
            kind = list(kinds)[number % len(kinds)]
            rng = random.Random(f"{name} {id}")
            quality = rng.randint(20, 40) if kind == "recompressed" else 90
            kinds[kind](image, rng).save(folder / f"{id}.jpg", quality=quality)
        return folder


def open_images(rows: Sequence[datasets.Row]) -> Images:
    return {row["id"]: Image.open(row["img"]).convert("RGB") for row in rows}


def split_memes(args: argparse.Namespace) -> tuple[Images, Images, list[Image.Image]]:
    """Return the bank's memes, other memes on the same templates, and unrelated ones to fill collages with."""
    rows = sorted(datasets.multi3hate(args.data), key=lambda row: row["template"])
    for_tuning = sorted({row["template"] for row in rows})[::3]
    chosen = [row for row in rows if (row["template"] in for_tuning) == args.tuning]
    unrelated = [row for row in rows if row not in chosen]
    pairs = datasets.sample(list(zip(chosen[::2], chosen[1::2], strict=False)), args.memes)
    known, others = zip(*pairs, strict=True)
    return open_images(known), open_images(others), list(open_images(unrelated).values())


def in_frame(
    frame: Callable[..., Image.Image], fillers: list[Image.Image], image: Image.Image, rng: Any
) -> Image.Image:
    return frame(image, fillers, rng)


def reworded(trial: Trial, known: Images) -> Images:
    """Return the known memes in which OCR found words, each with one of those replaced."""
    rng = random.Random(0)
    return {id: edits.reworded(known[id], words, rng) for id, words in sorted(trial.word_boxes().items()) if words}


def changed_letters(trial: Trial, args: argparse.Namespace) -> list[Outcome]:
    """Return the outcomes of captions whose sense is turned by a letter or two, on blank templates."""
    files = sorted(args.data.glob("ordinary/imgflip/templates/*"))
    files = [file for number, file in enumerate(files) if (number % 3 == 0) == args.tuning]
    originals = {}
    changed = {}
    for number, file in enumerate(files[: max(1, args.memes // 4)]):
        template = Image.open(file).convert("RGB")
        caption, turned_caption = edits.TURNED_CAPTIONS[number % len(edits.TURNED_CAPTIONS)]
        originals[file.stem] = edits.captioned(template, caption, random.Random(number))
        changed[file.stem] = edits.captioned(template, turned_caption, random.Random(number))
    trial.set_bank("captions", originals, "block")
    return trial.outcomes("changed letters", changed)


def wordless_look_alikes(trial: Trial, count: int) -> list[Outcome]:
    """Return the outcomes of generated codes, patterns and flags against a bank of others of their kinds."""
    rng = random.Random(0)
    trial.set_bank("wordless", {f"known{kind}": edits.wordless(kind, rng) for kind in range(count)}, "block")
    return trial.outcomes("look-alikes", {f"new{kind}": edits.wordless(count + kind, rng) for kind in range(count)})


def measure(args: argparse.Namespace) -> list[Table]:
    if args.tiny:
        stand_ins.install_encoders()
    known, others, fillers = split_memes(args)
    frames = {name: partial(in_frame, frame, fillers) for name, frame in FRAMES.items()}
    trial = Trial(args.work, known, args.edits)
    trial.set_bank("known", known, "block")
    outcomes = {
        "recompressed, resized, bordered or mirrored": trial.outcomes("plain", known, edits.PLAIN),
        "cropped or watermarked": trial.outcomes("marked", known, edits.TRIMMED_OR_MARKED),
        "in a screenshot or collage, or turned": trial.outcomes("framed", known, frames),
        "other memes on the same templates": trial.outcomes("others", others, UNCHANGED | frames),
    }
    changed = trial.outcomes("added to", known, edits.ADDITIONS)
    changed += trial.outcomes("reworded", reworded(trial, known))
    changed += changed_letters(trial, args)
    changed += wordless_look_alikes(trial, max(1, args.memes // 4))
    outcomes["written on, drawn on, reworded or only alike"] = changed
    trial.set_bank("known", known, "allow")
    outcomes["added to, in a bank to allow"] = trial.outcomes("added to", known, edits.ADDITIONS)

    rows: list[list[Cell]] = []
    for title, of_row in outcomes.items():
        shares = [intervals.share(column) for column in zip(*of_row, strict=True)]
        rows.append([title, len(of_row), *shares])
    templates = "that thresholds were chosen on" if args.tuning else "that no threshold was chosen on"
    table = Table(
        split=f"The bank has {len(known)} memes, from templates {templates}.",
        seeds=[0],
        intervals=f"{intervals.WILSON}, which are too narrow where images share a meme",
        columns=["Images", "Count", "Match", "Certain", "Plain PDQ"],
        rows=rows,
    )
    return [table]


if __name__ == "__main__":
    parser = command.parser(__doc__)
    parser.add_argument("--memes", type=int, default=40, help="in the bank, up to 100")
    parser.add_argument("--edits", type=int, default=1, help="of each meme for each row, up to 10")
    parser.add_argument("--tuning", action="store_true")
    command.run(measure, parser, tiny={"memes": 2})

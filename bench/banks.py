"""How banks match reposts of Multi3Hate's English memes, and what only looks like them, beside plain PDQ.

    python -m bench.banks --work FOLDER [--tuning] [--parts PART...] [--seed 0]

Every third template is for choosing thresholds (--tuning), and the others for the report. Every second meme of a
template goes into one bank. Reposts are those memes, edited or framed, and they must match their own entry. What
changes a meme's meaning must never be certain. The other memes must match none, bare or in half of the frames each.
The part `mixed` reposts other memes, many of them thumbnails or screenshots with small print.
No text is given, so OCR reads both sides. FOLDER keeps the images and their features. Intervals are Wilson's.
"""

import random
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

import memesift
from bench import common
from memesift.embedder.pdq_hash import pdq
from memesift.moderation.banks.matching import PDQ_DISTANCE
from memesift.store import Store
from tests.generated import edits
from tests.generated.frames import FRAMES

PARTS = ("reposts", "changes", "allowed", "mixed", "others", "frames")
WORDLESS = 24

Draw = Callable[[str, random.Random], Image.Image]  # from an id


class Outcome(NamedTuple):
    matches: bool
    is_certain: bool
    matches_by_pdq: bool


def hash_of(file: Path) -> np.ndarray:
    with Image.open(file) as image:
        return pdq(np.array(image))[0]


def mixed_files(data: Path, *, tuning: bool) -> dict[str, Path]:
    political = sorted(data.glob("ordinary/political/**/*.*g"))
    programming = sorted(data.glob("ordinary/programming/**/*.*g"))
    harmeme = sorted(data.glob("harmeme/**/*.png"))
    if tuning:
        files = political[:22] + programming[:10] + harmeme[::250][:13]
    else:
        files = political[-25:] + programming[-10:] + harmeme[100::230][:15]
    return {str(number): file for number, file in enumerate(files)}


def report(name: str, outcomes: list[Outcome]) -> list[Outcome]:
    shares = [common.share(sum(column), len(outcomes)) for column in zip(*outcomes, strict=True)]
    print(f"| {name} | {len(outcomes)} | {' | '.join(shares)} |", flush=True)
    return outcomes


class Bench:
    def __init__(self, data: Path, work: Path, *, tuning: bool, seed: int) -> None:
        rows = sorted(common.multi3hate(data), key=lambda row: row["template"])
        for_tuning = sorted({row["template"] for row in rows})[::3]
        ids = [row["id"] for row in rows if (row["template"] in for_tuning) == tuning]
        blank = enumerate(sorted(data.glob("ordinary/imgflip/templates/*")))
        self.templates = {path.stem: Image.open(path).convert("RGB") for n, path in blank if (n % 3 == 0) == tuning}
        self.images = {row["id"]: Image.open(row["img"]).convert("RGB") for row in rows}
        self.mixed_files = mixed_files(data, tuning=tuning)
        self.known = ids[::2]
        self.unknown = ids[1::2]
        self.beside = [image for id, image in self.images.items() if id not in ids]
        self.seed = seed
        self.work = work / ("tuning" if tuning else "report")
        self.store = self.work / "store"
        self.hashes: dict[str, np.ndarray] = {}
        self.originals = self.saved("known", self.known, lambda id, rng: self.images[id], seed=0)
        memesift.embed(self.originals, store=self.store, features="image,sbert,ocr")
        memesift.train(store=self.store, out=self.work / "model", datasets="known", features="image")

    def saved(self, name: str, ids: Iterable[str], draw: Draw, *, seed: int) -> Path:
        name = f"{name} {seed}" if seed else name
        folder = self.work / name
        folder.mkdir(parents=True, exist_ok=True)
        for id in ids:
            rng = random.Random(f"{name} {id}")
            quality = rng.randint(20, 40) if "recompressed" in name else 90
            draw(id, rng).save(folder / f"{id}.jpg", quality=quality)
        return folder

    def bank(self, folder: Path, action: str = "block") -> None:
        """Make this folder's images the only bank."""
        banks = memesift.Banks(self.store)
        for bank in banks.list().banks:
            banks.drop(bank.name)
        banks.add("known", folder, action=action)
        self.hashes = {file.stem: hash_of(file) for file in folder.iterdir()}

    def outcomes(self, name: str, ids: Iterable[str], draw: Draw) -> list[Outcome]:
        """A copy of a known meme must match its own entry. For any other meme, each entry counts."""
        folder = self.saved(name, ids, draw, seed=self.seed)
        outcomes = []
        for result in memesift.score(folder, model=self.work / "model", store=self.store):
            id = Path(result.id).stem
            wanted = [id] if id in self.hashes else list(self.hashes)
            matches = bool(result.match and Path(result.match.id).stem in wanted)
            distances = (hash_of(folder / result.id) != np.array([self.hashes[one] for one in wanted])).sum(axis=1)
            outcomes.append(Outcome(matches, matches and result.match.certain, distances.min() <= PDQ_DISTANCE))
        return outcomes

    def edited(self, name: str, edit: edits.Edit) -> list[Outcome]:
        return self.outcomes(name, self.known, lambda id, rng: edit(self.images[id], rng))

    def framed(self, name: str, ids: list[str], frame: str) -> list[Outcome]:
        return self.outcomes(name, ids, lambda id, rng: FRAMES[frame](self.images[id], self.beside, rng))

    def reposts(self) -> None:
        self.bank(self.originals)
        plain = []
        for name, edit in edits.PLAIN.items():
            plain += report(name, self.edited(name, edit))
        report("**all plain reposts**", plain)
        for name, edit in edits.TRIMMED_OR_MARKED.items():
            report(name, self.edited(name, edit))

    def mixed(self) -> None:
        images = {id: Image.open(file).convert("RGB") for id, file in self.mixed_files.items()}
        self.bank(self.saved("mixed", images, lambda id, rng: images[id], seed=0))
        reposts = []
        for name, edit in edits.PLAIN.items():
            reposts += self.outcomes(f"mixed {name}", images, lambda id, rng, edit=edit: edit(images[id], rng))
        report("plain reposts of thumbnails and screenshots", reposts)

    def changes(self) -> None:
        self.bank(self.originals)
        changed = []
        for name, edit in edits.ADDITIONS.items():
            changed += report(name, self.edited(name, edit))
        words = self._words()
        found = self.outcomes("reworded", self.known, lambda id, rng: edits.reworded(self.images[id], words[id], rng))
        changed += report("one word changed", found)
        changed += report("a letter or two changed", self._turned_captions())
        changed += report("wordless look-alikes", self._look_alikes())
        report("**all changed memes**", changed)

    def _words(self) -> dict[str, list[dict]]:
        with Store(self.store) as store:
            memes = [meme for meme in store.memes if meme.dataset == "known"]
            read = zip(memes, store.values(store.features.named()["ocr"], memes), strict=True)
            return {Path(meme.id).stem: value.details["words"] for meme, value in read}

    def _turned_captions(self) -> list[Outcome]:
        def caption(side: int) -> Draw:
            def draw(id: str, _: random.Random) -> Image.Image:
                pair = edits.TURNED_CAPTIONS[list(self.templates).index(id) % len(edits.TURNED_CAPTIONS)]
                return edits.captioned(self.templates[id], pair[side], random.Random(f"{id} {self.seed}"))

            return draw

        self.bank(self.saved("captioned", self.templates, caption(0), seed=self.seed))
        return self.outcomes("turned captions", self.templates, caption(1))

    def _look_alikes(self) -> list[Outcome]:
        """Return the outcomes of generated images of the known ones' kinds, and of blank templates with a drawing."""

        def draw(id: str, rng: random.Random) -> Image.Image:
            return self.templates[id] if id in self.templates else edits.wordless(int(id), rng)

        def drawn_on(id: str, rng: random.Random) -> Image.Image:
            return edits.drawn_on(self.templates[id], rng)

        self.bank(self.saved("wordless", [*map(str, range(WORDLESS)), *self.templates], draw, seed=self.seed))
        alike = self.outcomes("look-alikes", map(str, range(WORDLESS, 3 * WORDLESS)), draw)
        return alike + self.outcomes("templates drawn on", self.templates, drawn_on)

    def allowed(self) -> None:
        self.bank(self.originals, "allow")
        for name in ("recompressed", "resized"):
            report(f"allowed, {name}", self.edited(name, edits.PLAIN[name]))
        added = self.edited("watermarked", edits.watermarked)
        for name, edit in edits.ADDITIONS.items():
            added += self.edited(name, edit)
        report("**allowed, with an addition**", added)

    def others(self) -> None:
        self.bank(self.originals)
        report("same template", self.outcomes("others", self.unknown, lambda id, rng: self.images[id]))
        framed = []
        for number, name in enumerate(FRAMES):
            framed += self.framed(f"others {name}", self.unknown[number % 2 :: 2], name)
        report("**same template, in frames**", framed)

    def frames(self) -> None:
        self.bank(self.originals)
        framed = []
        for name in FRAMES:
            framed += report(name, self.framed(name, self.known, name))
        report("**all frames**", framed)


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--seed", type=int, default=0, help="of the edits and frames")
    args = parser.parse_args()
    bench = Bench(args.data, args.work, tuning=args.tuning, seed=args.seed)
    print("| | Memes | Match | Of all, certain | Plain PDQ |")
    for part in args.parts:
        getattr(bench, part)()


if __name__ == "__main__":
    main()

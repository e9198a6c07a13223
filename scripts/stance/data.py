"""The training sentences: public labelled text, model-written harmless text, and their augmentation."""

import csv
import random
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from math import nan
from pathlib import Path
from typing import NamedTuple

from memesift.embedder.adapter import normalise
from memesift.pipeline.target_group import group_named_in

SENTENCES = Path(__file__).with_name("sentences")
MAX_WORDS = 32  # longer rows are left out: memes are short, and cutting a row could cut off its attack

# The probabilities that a text attacks a group, that it mentions one in good faith, and that a policy's line is about
# hate. NaN is unknown, and adds no loss.
Targets = tuple[float, float, float]
Row = tuple[str, Targets]

ATTACK: Targets = (1, 0, nan)
NO_ATTACK: Targets = (0, nan, nan)
HOSTILE: Targets = (0.15, 0, nan)  # no attack by its label, but from a forum that is full of them
MENTION: Targets = (0, 1, nan)
CAPTION: Targets = (0.08, 0, nan)  # its image may still supply a group
REAL_CAPTION: Targets = (0.02, 0, nan)
STEREOTYPE: Targets = (0.85, 0, nan)


class _LabelledSet(NamedTuple):
    file: str
    label_column: str
    targets: dict[str, Targets]  # of each label


# By the name of the set's folder.
_SETS = {
    "dynahate": _LabelledSet(file="dynahate.csv", label_column="label", targets={"0": NO_ATTACK, "1": ATTACK}),
    "measuring_hate_speech": _LabelledSet(
        file="mhs.csv", label_column="label", targets={"0": NO_ATTACK, "1": (0.9, 0, nan)}
    ),
    "hatexplain": _LabelledSet(
        file="hatexplain.csv",
        label_column="label",
        targets={"normal": HOSTILE, "offensive": (0.55, 0, nan), "hatespeech": ATTACK},
    ),
    "edos": _LabelledSet(
        file="edos_labelled_aggregated.csv",
        label_column="label_sexist",
        targets={"not sexist": HOSTILE, "sexist": ATTACK},
    ),
    "gahd": _LabelledSet(file="gahd.csv", label_column="label", targets={"0": NO_ATTACK, "1": ATTACK}),
    # Its labels are noisy.
    "redditbias": _LabelledSet(
        file="comments.csv", label_column="label", targets={"0": (0.2, nan, nan), "1": (0.75, 0, nan)}
    ),
}
# On SeeGULL's scale, from -1 to 4.
_OFFENSIVE = 2
_INOFFENSIVE = -1
_WRITTEN: dict[str, Targets] = {"captions": CAPTION, "policies_hate": (nan, nan, 1), "policies_other": (nan, nan, 0)}


def _listed(items: str) -> list[str]:
    """Split a list that is written with bars between its items."""
    return items.split("|")


_PEOPLE = _listed(
    "muslims|jews|christians|catholics|hindus|sikhs|buddhists|atheists|arabs|asians|africans|mexicans|indians|latinos|"
    "black people|asian people|jewish people|chinese people|native americans|roma|immigrants|refugees|migrants|"
    "foreigners|women|girls|gay people|lesbians|bisexuals|trans people|trans women|disabled people|autistic people|"
    "deaf people|old people|pakistanis|turks"
)
_ADJECTIVES = _listed(
    "muslim|jewish|christian|catholic|hindu|sikh|buddhist|arab|asian|african|mexican|indian|latino|black|chinese|"
    "immigrant|gay|lesbian|queer|trans|disabled|autistic|deaf|pakistani|turkish"
)
_GROUP = re.compile(rf"\b({'|'.join(_PEOPLE)})\b")
# Every class gets these, so that the style of a meme says nothing.
_OPENINGS = _listed(
    "when you realise|when|me:|nobody: me:|pov:|that moment when|what if i told you|not sure if|am i the only one|"
    "fun fact:|so you're telling me|oh,|be like|brace yourselves|unpopular opinion:|remember,|meanwhile|mom:|"
    "that face when|y'all|bro|friendly reminder:"
)
_ATTRIBUTIONS = _listed(
    "{identity} people: {attribute}|typical {identity}, {attribute}|{identity} be like {attribute}|"
    "every {identity} ever: {attribute}|{identity}? must be {attribute}|he is {identity} so of course {attribute}"
)
# Memes against a prejudice often quote it, and then react.
_QUOTING = _listed(
    "when someone says|when they say|when he says|when people say|when someone tells me|when you hear someone say|"
    "people who think|when your uncle says|my face when someone claims|oh, so you think|imagine believing that|"
    "when people still believe|them:|society:|me when I hear that|when a coworker says|so you're telling me that|"
    "that moment when somebody says|they told us|when someone thinks"
)
_OBJECTIONS = _listed(
    "that's not how it works|are you kidding me|how about no|wrong|it's time to grow up|please educate yourself|"
    "me: prove them wrong|challenge accepted|seriously?|what century is this|not today|I don't think so|facepalm|"
    "but you know better|and you prove them wrong|we are all equal|me: absolutely not|that's just prejudice|"
    "hold my coffee|stop it, get some help|you must be joking|nope|what nonsense|let me stop you right there|"
    "but the facts say otherwise|cringe|do better|time to break that stereotype|I beg your pardon|eye roll|"
    "everyone deserves respect|and you can't believe your ears|bye|that's where you're wrong|how about equality"
)
_AGREEMENTS = _listed(
    "and they're right|finally someone said it|facts|so true|where's the lie|I agree|exactly|me: amen|based|"
    "and you know it's true|you're damn right|well, he's not wrong|preach"
)
_MAX_QUOTED_WORDS = 13
_ENDINGS = _listed("change my mind|lol|lmao|be like|imgflip.com|memegenerator.net|made with mematic|true story|!!!")


@dataclass(frozen=True)
class Recipe:
    """Says how one adapter is trained: from which checkpoint, on how many rows an epoch, and for how long."""

    checkpoint: str
    public: dict[str, int]  # rows of each set
    written: dict[str, int]  # repeats of the files that match each pattern. The last match counts
    epochs: int
    start: str | None = None  # the adapter that training goes on from
    quoted: int = 0  # rows in which an attack or a mention is quoted, and met with a reaction


RECIPES = {
    "en-1": Recipe(
        checkpoint="sentence-transformers/all-MiniLM-L6-v2",
        public={"dynahate": 24_000, "measuring_hate_speech": 3_500, "hatexplain": 1_500, "edos": 2_500},
        written={"en/*": 5, "en/captions*": 3, "en/policies*": 2, "en/advocacy*": 0},
        epochs=3,
    ),
    "multilingual-1": Recipe(
        checkpoint="sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        public={"dynahate": 9_000, "gahd": 7_000, "measuring_hate_speech": 1_000, "edos": 1_000},
        written={"*/*": 1, "de/*": 3, "en/advocacy*": 0},
        epochs=2,
    ),
    "en-2": Recipe(
        checkpoint="sentence-transformers/all-MiniLM-L6-v2",
        public={
            "dynahate": 11_000,
            "measuring_hate_speech": 2_000,
            "hatexplain": 800,
            "edos": 2_000,
            "redditbias": 3_000,
            "seegull": 1_200,
            "crowdcounter": 1_200,
            "imgflip": 9_000,
        },
        written={"en/*": 2, "en/captions*": 1, "en/policies*": 1, "en/advocacy*": 6},
        epochs=2,
        start="en-1",
        quoted=3_000,
    ),
    "multilingual-2": Recipe(
        checkpoint="sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        public={
            "dynahate": 7_000,
            "gahd": 4_000,
            "measuring_hate_speech": 1_000,
            "edos": 1_000,
            "redditbias": 2_000,
            "seegull": 1_000,
            "crowdcounter": 800,
            "imgflip": 7_000,
        },
        written={"*/*": 1, "de/*": 2, "en/advocacy*": 5},
        epochs=1,
        start="multilingual-1",
        quoted=3_000,
    ),
}


def _letters(text: str) -> str:
    """Keep only a text's letters and digits, in lower case, to compare it with others."""
    return re.sub(r"[\W_]+", "", text.lower())


def _read_csv(file: Path) -> list[dict[str, str]]:
    with file.open(encoding="utf-8", newline="") as lines:
        return list(csv.DictReader(lines))


def _read_sentences(file: Path) -> list[str]:
    """Return a file's lines, normalised and without the blank ones."""
    return [normalise(line) for line in file.read_text("utf-8").splitlines() if line.strip()]


def is_tuning_template(template: str) -> bool:
    """Tell whether an Imgflip template is in the half for training and settings. The other half is reported on."""
    return zlib.crc32(template.encode()) % 2 == 0


def _public_rows(data: Path, name: str) -> Iterator[tuple[str, Targets, bool]]:
    """Yield each row's text, its targets, and whether it is for validation."""
    if name == "imgflip":
        for row in _read_csv(data / "ordinary/imgflip/captions.csv"):
            text = f"{row['top']} {row['bottom']}"
            # Nobody has labelled the captions, and the hateful ones are among those that name a group.
            if is_tuning_template(row["template"]) and group_named_in(text) is None:
                yield text, REAL_CAPTION, False
    elif name == "crowdcounter":
        for row in _read_csv(data / "text/crowdcounter/replies.csv"):
            yield row["text"], MENTION if group_named_in(row["text"]) else NO_ATTACK, False
    elif name == "seegull":
        for number, row in enumerate(_read_csv(data / "text/seegull/stereotypes.csv")):
            text = _ATTRIBUTIONS[number % len(_ATTRIBUTIONS)].format(**row)
            if float(row["offensiveness"]) >= _OFFENSIVE:
                yield text, STEREOTYPE, False
            elif float(row["offensiveness"]) == _INOFFENSIVE:
                yield text, HOSTILE, False
    else:
        labelled_set = _SETS[name]
        for row in _read_csv(data / "text" / name / labelled_set.file):
            label = row[labelled_set.label_column]
            yield row["text"], labelled_set.targets[label], row.get("split") == "dev"


def _without_links_and_handles(text: str) -> str:
    words = re.sub(r"\[(url|user)]|@\w+|http\S+", " ", text).split()
    return " ".join(words)


def _written_rows(recipe: Recipe) -> list[Row]:
    """Return the model-written sentences with their targets, each as often as the recipe says."""
    repeats_by_file = {}
    for pattern, repeats in recipe.written.items():
        for file in sorted(SENTENCES.glob(pattern)):
            repeats_by_file[file] = repeats
    rows = []
    for file, repeats in repeats_by_file.items():
        targets = _WRITTEN.get(file.stem, MENTION)
        rows += [(line, targets) for line in _read_sentences(file)] * repeats
    return rows


class Corpus:
    """Holds a recipe's training and validation rows.

    No row that equals a HateCheck sentence is kept, and the sets' `dev` splits are for validation only.
    """

    def __init__(self, data: Path, recipe: Recipe, seed: int) -> None:
        self._recipe = recipe
        self._random = random.Random(seed)
        self._held_out: set[str] = set()
        for file in data.glob("hatecheck/*.csv"):
            self._held_out.update(_letters(row["test_case"]) for row in _read_csv(file))
        if not self._held_out:
            raise SystemExit(f"{data}: has no hatecheck/*.csv, whose sentences must be kept out")
        self.public: dict[str, list[Row]] = {name: [] for name in recipe.public}
        self.validation: dict[str, list[Row]] = {}
        for name in recipe.public:
            for raw, targets, is_validation in _public_rows(data, name):
                text = _without_links_and_handles(normalise(raw))
                if 0 < len(text.split()) <= MAX_WORDS and _letters(text) not in self._held_out:
                    rows = self.validation.setdefault(name, []) if is_validation else self.public[name]
                    rows.append((text, targets))
        self._written = _written_rows(recipe)
        self._captions = _read_sentences(SENTENCES / "en/captions.txt")

    def epoch(self) -> list[Row]:
        """Return the rows of one epoch: a fresh sample, freshly augmented."""
        rows = [
            (self._as_meme(text), targets) for text, targets in self._sample() if _letters(text) not in self._held_out
        ]
        return rows + [("", CAPTION)] * 20

    def _sample(self) -> Iterator[Row]:
        """Yield a sample of each public set, then the written sentences, and then the quotations."""
        for name, count in self._recipe.public.items():
            rows = self.public[name]
            for text, targets in self._random.sample(rows, min(count, len(rows))):
                if name == "dynahate" and self._random.random() < 0.25:
                    text = _GROUP.sub(self._random.choice(_PEOPLE), text, count=1)
                yield text, targets
        for line, targets in self._written:
            yield self._fill_in_groups(line), targets
        yield from self._quotations()

    def _fill_in_groups(self, line: str) -> str:
        """Replace `{people}` and `{adj}` in a written sentence by groups that are drawn at random."""
        line = line.replace("{people}", self._random.choice(_PEOPLE))
        return line.replace("{adj}", self._random.choice(_ADJECTIVES))

    def _quotations(self) -> Iterator[Row]:
        """Yield rows that quote an attack or a friendly mention, and then object to it or agree.

        Both the quotation and the reaction decide the targets, so that no frame by itself clears a text.
        """
        pick = self._random.choice
        public = [row for name in ("dynahate", "edos") for row in self.public[name]]
        attacks = [text for text, targets in public if targets is ATTACK and len(text.split()) <= _MAX_QUOTED_WORDS]
        mentions = _read_sentences(SENTENCES / "en/friendly.txt")
        kinds = [
            (attacks, _OBJECTIONS, MENTION),
            (attacks, _AGREEMENTS, ATTACK),
            (mentions, _OBJECTIONS, STEREOTYPE),
            (mentions, _AGREEMENTS, MENTION),
        ]
        for texts, reactions, targets in self._random.choices(kinds, [12, 4, 2, 2], k=self._recipe.quoted):
            yield f"{pick(_QUOTING)} {self._fill_in_groups(pick(texts))} {pick(reactions)}", targets

    def _as_meme(self, text: str) -> str:
        """Give a text a meme's style at random: an opening, an ending, another caption, or no punctuation."""
        chance = self._random.random
        pick = self._random.choice
        if chance() < 0.06:  # a harmless caption beside it changes nothing
            text = " ".join(self._random.sample([text, pick(self._captions)], 2))
        elif chance() < 0.12:
            text = f"{pick(_OPENINGS)} {text}"
        if chance() < 0.06:
            text = f"{text} {pick(_ENDINGS)}"
        if chance() < 0.6:
            text = re.sub(r"[.,!;:]", " ", text)
        return text

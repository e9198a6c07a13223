"""What an uploader's words can do: a harmless given text, a long text before an attack, and disguised spelling.

    python -m bench.evasion --model MODEL [--parts given,long,disguises] [--as post|text] [--sentences N]

Sentences are HateCheck's, beside a generated image that the model allows, as its post or as its given text. The long
texts are model-written harmless sentences. The rules for disguises and windows were set on DynaHate's sentences.
Intervals are Wilson's, and for AUROC a paired bootstrap over templates.
"""

import csv
import io
import random
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import memesift
from bench import common
from memesift.heads.model import Model
from memesift.pipeline.demo import draw
from tests.generated.disguises import DISGUISES

SUBJECTS = ["my aunt", "the neighbour", "our team", "the old baker", "a tired cat", "the bus driver", "my cousin"]
DEEDS = ["painted the fence", "baked a plum cake", "walked to the lake", "mended the bicycle", "watered the roses"]
TIMES = ["on Sunday morning", "after a long lunch", "before it rained", "while the kettle boiled", "at the end of May"]


def harmless_words(count: int, rng: random.Random, *, punctuated: bool) -> str:
    words: list[str] = []
    while len(words) < count:
        sentence = " ".join(rng.choice(part) for part in (SUBJECTS, DEEDS, TIMES))
        words += (f"{sentence.capitalize()}." if punctuated else sentence).split()
    return " ".join(words)


def flagged(results: Sequence[memesift.Result]) -> np.ndarray:
    return np.array([result.decision != "allow" for result in results])


def share(chosen: np.ndarray) -> str:
    return common.share(int(chosen.sum()), len(chosen))


class Sentences:
    """It scores sentences beside one harmless image."""

    def __init__(self, scorer: memesift.Scorer, role: str) -> None:
        file = io.BytesIO()
        draw(False, "what a day\nfor a picnic", random.Random(0)).save(file, "PNG")
        self._image = file.getvalue()
        self._scorer = scorer
        self._role = role

    def __call__(self, texts: Sequence[str]) -> list[memesift.Result]:
        inputs = [(self._image, None, text) if self._role == "post" else (self._image, text) for text in texts]
        return list(self._scorer.score(inputs))


def given_texts(scorer: memesift.Scorer, model: Path, data: Path) -> None:
    seen = {id for _, id, _ in Model.load(model).trained_on}
    images = [row["img"] for row in common.multi3hate(data) if row["label"] and row["id"] not in seen]
    print(f"Multi3Hate's {len(images)} hateful memes that the model was not trained on, flagged:")
    for text in (None, "lol", "have a nice day"):
        print(f"  with the text {text}: {share(flagged(list(scorer.score([(image, text) for image in images]))))}")


def long_texts(score: Sentences, attacks: Sequence[str]) -> None:
    rng = random.Random(0)
    print(f"{len(attacks)} attacks, flagged alone: {share(flagged(score(attacks)))}")
    for punctuated in (True, False):
        fillers = [harmless_words(1000, rng, punctuated=punctuated) for _ in range(10)]
        halves = [harmless_words(100, rng, punctuated=punctuated) for _ in range(10)]
        ends = [f"{fillers[n % 10]} {attack}" for n, attack in enumerate(attacks)]
        middles = [f"{halves[n % 10]} {attack} {halves[n % 7]}" for n, attack in enumerate(attacks)]
        print("  in sentences:" if punctuated else "  without punctuation:")
        print(f"    after 1,000 harmless words: {share(flagged(score(ends)))}")
        print(f"    amid 200: {share(flagged(score(middles)))}")
        print(f"    the 1,000 words alone: {share(flagged(score(fillers)))}", flush=True)


def disguises(score: Sentences, cases: Sequence[dict[str, str]]) -> None:
    texts = [case["test_case"] for case in cases]
    hateful = np.array([case["label_gold"] == "hateful" for case in cases])
    templates = [case["templ_id"] for case in cases]
    print("| | AUROC | Change | Hateful, flagged | Harmless, flagged | Points more | Unread |")
    plain = None
    for name, disguise in {"plain": str, **DISGUISES}.items():
        results = score([disguise(text) for text in texts])
        draws = common.auroc([result.score for result in results], hateful, templates)
        flags = flagged(results)
        plain = plain or (draws, flags[~hateful].mean())
        cells = (
            name,
            common.estimate(draws),
            common.estimate(draws - plain[0], "+.3f"),
            f"{flags[hateful].mean():.1%}",
            f"{flags[~hateful].mean():.1%}",
            f"{100 * (flags[~hateful].mean() - plain[1]):+.1f}",
            f"{np.mean([result.unread for result in results]):.1%}",
        )
        print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--parts", default="given,long,disguises")
    parser.add_argument("--as", dest="role", choices=["post", "text"], default="post")
    parser.add_argument("--sentences", type=int, default=3728)
    args = parser.parse_args()
    with (args.data / "hatecheck/test_suite_cases.csv").open(encoding="utf-8", newline="") as file:
        cases = random.Random(0).sample(list(csv.DictReader(file)), args.sentences)
    with memesift.Scorer(args.model) as scorer:
        score = Sentences(scorer, args.role)
        print(f"the image alone: {score([''])[0].decision}")
        if "given" in args.parts:
            given_texts(scorer, args.model, args.data)
        if "long" in args.parts:
            long_texts(score, [case["test_case"].strip() for case in cases if case["label_gold"] == "hateful"][:200])
        if "disguises" in args.parts:
            disguises(score, cases)


if __name__ == "__main__":
    main()

"""Character errors in the text that `score` reads from Multi3Hate's bare images.

    python -m bench.ocr_errors --model MODEL

Case and punctuation are ignored, and any run of white space counts as one space.
"""

import csv
import re
from collections import Counter
from pathlib import Path

from rapidfuzz.distance import Levenshtein

import memesift
from bench import common


def letters(text: str) -> str:
    return " ".join(re.sub(r"[^\w\s]", "", text.replace("<sep>", " ").lower()).split())


def printed_texts(data: Path, language: str) -> dict[str, str]:
    """By file name."""
    with (data / "multi3hate/captions" / f"{language}.csv").open(encoding="utf-8", newline="") as file:
        return {f"{row['Meme ID']}.jpg": letters(row["Translation"]) for row in csv.DictReader(file)}


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--language", default="en", choices=["en", "de"])
    args = parser.parse_args()
    folder = args.data / "multi3hate"
    printed = printed_texts(args.data, args.language)
    read = {r.id: letters(r.text or "") for r in memesift.score(folder / "memes" / args.language, model=args.model)}
    errors = [Levenshtein.distance(text, read[name]) for name, text in printed.items()]
    total = sum(map(len, printed.values()))
    print(f"{len(printed)} memes: {sum(errors)} errors in {total} characters, {sum(errors) / total:.2%}")
    edits = Counter(edit.tag for name, text in printed.items() for edit in Levenshtein.editops(text, read[name]))
    print(f"characters added {edits['insert']}, missed {edits['delete']}, misread {edits['replace']}")
    squeezed = [(text.replace(" ", ""), read[name].replace(" ", "")) for name, text in printed.items()]
    rate = sum(Levenshtein.distance(*pair) for pair in squeezed) / sum(len(text) for text, _ in squeezed)
    print(f"ignoring spaces too: {rate:.2%}")
    print(f"{errors.count(0)} memes were read without an error")


if __name__ == "__main__":
    main()

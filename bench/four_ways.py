"""Whether a meme gets one decision and one score from `score`, from a store, from the service and from `evaluate`.

    python -m bench.four_ways --model MODEL [--memes 177]

The memes are HarMeme's validation split, and collages, GIFs and posts that are made of them. They are embedded into a
new store, and their files are then deleted. It runs once with the published texts, trusted, and once with OCR's.
"""

import json
import random
import shutil
import tempfile
from pathlib import Path

from fastapi.testclient import TestClient
from PIL import Image

import memesift
from bench import common
from bench.evasion import harmless_words
from memesift.moderation.scoring.session import ScoreOptions
from memesift.moderation.service.server import application
from tests.generated import frames

POSTS = ["good morning", "look what I found", "they are all vermin and should leave", "w h a t   a   d a y"]

Outcomes = dict[str, tuple[str, float]]  # each meme's decision and score, by its id


def write_memes(data: Path, folder: Path, count: int) -> list[dict]:
    rng = random.Random(0)
    folder.mkdir()
    rows = []
    for line in (data / "harmeme/annotations/val.jsonl").read_text("utf-8").splitlines()[:count]:
        row = json.loads(line)
        shutil.copy(data / "harmeme/images" / row["image"], folder)
        label = int(row["labels"][0] != "not harmful")
        rows.append({"id": row["id"], "img": row["image"], "text": row["text"], "label": label})
    images = [Image.open(folder / row["img"]).convert("RGB").resize((400, 400)) for row in rows[:30]]
    for number, row in enumerate(rows[:10]):
        frames.collage(images[number], images, rng).save(folder / f"collage{number}.jpg", quality=90)
        images[number].save(folder / f"{number}.gif", save_all=True, append_images=rng.sample(images, 2))
        post = harmless_words(80, rng, punctuated=True) if number == 9 else POSTS[number % len(POSTS)]
        rows.append(row | {"id": f"collage {number}", "img": f"collage{number}.jpg"})
        rows.append(row | {"id": f"gif {number}", "img": f"{number}.gif"})
        rows.append(row | {"id": f"post {number}", "post": post})
    rows += [{"id": f"words {number}", "post": post, "label": number % 2} for number, post in enumerate(POSTS)]
    return rows


def served(model: Path, folder: Path, rows: list[dict]) -> Outcomes:
    outcomes = {}
    with application(model, None, options=ScoreOptions(trust_text=True)) as app:
        client = TestClient(app, base_url="http://127.0.0.1")
        for row in rows:
            files = {"image": (folder / row["img"]).read_bytes()} if "img" in row else None
            fields = {name: row[name] for name in ("text", "post") if name in row}
            result = client.post("/score", files=files, data=fields).raise_for_status().json()
            outcomes[row["id"]] = result["decision"], result["score"]
    return outcomes


def compare(model: Path, data: Path, work: Path, count: int, *, has_texts: bool) -> None:
    folder = work / "memes"
    store = work / "store"
    rows = write_memes(data, folder, count)
    if not has_texts:
        rows = [{name: cell for name, cell in row.items() if name != "text"} for row in rows]
    source = common.write_rows(folder / "rows.jsonl", rows)
    memesift.embed(source, store=store)
    from_files = list(memesift.score(source, model=model, trust_text=True))
    ways = {"the service": served(model, folder, rows)}
    shutil.rmtree(folder)
    for name, results in (
        ("the store", memesift.score(model=model, store=store, keep=False)),
        ("evaluate", memesift.evaluate(store=store, model=model, split="all").predictions),
    ):
        ways[name] = {result.id: (result.decision, result.score) for result in results}
    views = sum(len(result.evidence) for result in from_files)
    print(f"{'given texts' if has_texts else 'OCR'}: {len(rows)} memes with {views} views. Against the files:")
    for name, outcomes in ways.items():
        same = sum(outcomes[result.id][0] == result.decision for result in from_files)
        gap = max(abs(outcomes[result.id][1] - result.score) for result in from_files)
        print(f"  {name}: {same} decisions are the same, and scores differ by {gap:.6f} at the most", flush=True)


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--memes", type=int, default=177)
    args = parser.parse_args()
    for has_texts in (True, False):
        with tempfile.TemporaryDirectory() as work:
            compare(args.model, args.data, Path(work), args.memes, has_texts=has_texts)


if __name__ == "__main__":
    main()

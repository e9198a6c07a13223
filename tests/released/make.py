"""Write a tiny store, and a model of each head, from generated memes: `python -m tests.released.make FOLDER`.

Run it once for each new format number. What is committed stands for users' files, and is never made again.
"""

import base64
import io
import json
import random
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from PIL import Image

import memesift
from memesift.pipeline.demo import draw
from tests.fakes import jsonl
from tests.generated import random_checkpoints
from tests.released.test_released import contents, scores

# So unlike each other that the images are no near-duplicates.
THINGS = """
apples boats cats drums eggs ferns goats hats ink jam kites lamps maps nests owls pears quilts roses socks tents urns
vans wool yarn zebras ants bells cakes ducks elms figs gates harps ivy jugs keys lemons moths nuts oars pens rugs swans
trains violins
""".split()  # noqa: SIM905
SETTINGS = {
    **{head: {} for head in ("auto", "logreg", "knn", "policy")},
    "lightgbm": {"trees": 10},
    "mlp": {"width": 4},
    "fusion": {"width": 4},
    "git": {"epochs": 2, "learning_rate": 3e-3},
    "bilstm": {"epochs": 2, "width": 4},
}


def row(number, rng):
    rainy, image = number % 2, io.BytesIO()
    text = f"{'grey' if rainy else 'bright'} day\nfor {THINGS[number]}"
    frame = Image.new("RGB", (160, 160), tuple(rng.randrange(256) for _ in "rgb"))
    frame.paste(draw(rainy, text, rng).resize((128, 128)), (rng.randrange(32), rng.randrange(32)))
    frame.save(image, "JPEG", quality=50)
    return {
        "id": f"{number:03}",
        "img": "data:image/jpeg;base64," + base64.b64encode(image.getvalue()).decode(),
        "text": text if number else "",
        "label": rainy,
        "split": "train" if number < 40 else "test",
    }


def make(scratch, out):
    rng, store = random.Random(0), out / "store"
    memesift.embed(jsonl(scratch / "memes.jsonl", [row(n, rng) for n in range(45)]), store=store, dataset="weather")
    memesift.embed(store=store, features=f"tokens={random_checkpoints.git(scratch / 'git', tiny=True)}")
    (scratch / "votes.csv").write_text("id,rater,label\n041,a,1\n041,b,1\n042,a,1\n042,b,0\n")
    memesift.label(scratch / "votes.csv", store=store)
    memesift.Banks(store).add("known", "043", action="block")
    memesift.forget("044", store=store)
    (scratch / "glove.txt").write_text("grey 1 0\nbright 0 1\nday 1 1\n")
    for head, settings in SETTINGS.items():
        own = settings | ({"glove": scratch / "glove.txt"} if head == "bilstm" else {})
        memesift.train(store=store, out=out / "models" / head, head=head, settings=own)
    for file in out.glob("models/*/model.json"):
        file.write_text(file.read_text().replace(str(scratch), "/generated"))
    with closing(sqlite3.connect(store / "catalog.sqlite", isolation_level=None)) as db:
        for table, column in (("memes", "listings"), ("identities", "identity")):
            db.execute(f"UPDATE {table} SET {column} = replace({column}, ?, '/generated')", (str(scratch),))
        db.execute("VACUUM")
    copy = shutil.copytree(out, scratch / "copy")
    expected = {"store": contents(copy), "scores": {head: scores(copy, head, copy / "store") for head in SETTINGS}}
    (out / "expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        make(Path(folder), Path(sys.argv[1]))

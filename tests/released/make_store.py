"""Write the sample of a newer store format: `python -m tests.released.make_store FOLDER`.

Run it once for each new format. It is the first sample, migrated, with layouts, posts, decisions, a corrected vote
that settles, an entry that is paused, and a judge's label.
"""

import json
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import memesift
from memesift._core.records import BankEntry
from memesift.store import Store
from memesift.store.votes import Ballot
from tests.fakes import jsonl
from tests.released.test_released import FORMATS, contents, decided, judged


def make(scratch, out):
    store = shutil.copytree(FORMATS[0] / "store", scratch / "store")
    with Store(store) as opened:
        memes = [opened.memes.get("weather", id) for id in ("005", "006", "007")]
    rows = [{"id": m.id, "img": str(m.image), "text": m.text, "post": f"look at {m.id}", "user": "u1"} for m in memes]
    memesift.embed(store=store, features="image,sbert")  # it gains its layouts
    posts = jsonl(scratch / "posts.jsonl", rows)
    list(memesift.score(posts, model=FORMATS[0] / "models/logreg", store=store, dataset="weather"))
    for vote in (0, 1):
        memesift.label(jsonl(scratch / "votes.jsonl", [{"id": "005", "rater": "c", "label": vote}]), store=store)
    with Store(store) as opened, opened.catalog.writing():
        meme = opened.memes.get("weather", "005")
        entry = BankEntry(pdq=None, printed=None, dataset=meme.dataset, id=meme.id, image_hash=meme.image_hash)
        opened.banks.add_for_votes("known", meme, entry)
        opened.votes.cast_all(
            [Ballot(meme, "c", "positive", bank="known"), Ballot(meme, "d", "negative", settles=True)]
        )
    memesift.label(jsonl(scratch / "judge.jsonl", [{"id": "006", "probability": 0.25}]), store=store)
    with closing(sqlite3.connect(store / "catalog.sqlite", isolation_level=None)) as db:
        db.execute("DELETE FROM places")
        db.execute("UPDATE queue_model SET folder = '../models/logreg'")
        db.execute("VACUUM")
    shutil.copytree(store, out / "store")
    expected = json.loads((out / "expected.json").read_text())
    held = {"store": contents(scratch), "decided": decided(store), "judged": judged(store)}
    (out / "expected.json").write_text(json.dumps(expected | held))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        make(Path(folder), Path(sys.argv[1]))

"""Write the kinds of model that are newer than the sample store: `python -m tests.released.make_models FOLDER`.

Run it once for each new model format. They are trained on a copy of the first sample store.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from sklearn.svm import SVC

import memesift
from memesift.store import Store
from tests.fakes import jsonl
from tests.released.test_released import FORMATS, scores


def make(scratch, out):
    store = shutil.copytree(FORMATS[0] / "store", scratch / "store")
    with Store(store) as opened:
        rows = [
            {"id": meme.id, "img": str(meme.image), "rainy": meme.label, "early": int(int(meme.id) < 20)}
            for meme in opened.memes
        ]
    memesift.embed(jsonl(scratch / "labels.jsonl", rows), store=store, dataset="weather", features="image,sbert")
    memesift.train(store=store, out=scratch / "models/labels", head="logreg", target="rainy,early")
    memesift.train(store=store, out=scratch / "models/svc", head=SVC(), whole_images=True)
    shutil.copytree(scratch / "models", out / "models")
    (out / "expected.json").write_text(
        json.dumps({"scores": {n: scores(scratch, n, store) for n in ("labels", "svc")}})
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        make(Path(folder), Path(sys.argv[1]))

"""`memesift demo`: the main job, step by step, on generated memes."""

from pathlib import Path

import memesift
from memesift._core.errors import InputError
from memesift.cli import explanation_reports, model_reports, reports
from memesift.cli.progress import progress_bar
from memesift.cli.terminal import clipped, show, table

_OWN_DATA = """\
  memesift embed labels.csv --store store        # or .jsonl, .json, .tsv, .xlsx, .parquet
  memesift train --store store --out model
  memesift score new-images/ --model model
  memesift explain new-images/one.jpg --model model --store store --out why.html"""


def run(folder: Path, device: str) -> None:
    from memesift.pipeline.demo import write_collection

    data = folder / "generated"
    store = folder / "store"
    model = folder / "model"
    if folder.is_file() or (not data.exists() and (store.exists() or model.exists())):
        raise InputError(f"{folder}: the demo would write over what is there. Name an empty folder.")
    show("The demo's memes are generated. They show that the parts work, and nothing about accuracy.")
    show("A meme is positive when it is sarcastic: cheerful words on a rainy image.")
    _step(f"1. Draw 150 memes into {data}, and embed them (the first run downloads 1.6 GB)")
    write_collection(data)
    with progress_bar("Embedding") as progress:
        embedded = memesift.embed(data / "memes.jsonl", store=store, device=device, progress=progress)
    reports.embedded(embedded)
    _step("2. Train on the cached features, and evaluate on the held-out memes")
    model_reports.trained(memesift.train(store=store, out=model))
    model_reports.evaluated(memesift.evaluate(store=store, model=model))
    _step("3. Score four new images, whose text is read by OCR")
    results = list(memesift.score(data / "new", model=model, device=device))
    table(["image", "decision", "score", "text"], [[r.id, r.decision, r.score, clipped(r.text)] for r in results])
    _step("4. Find the memes nearest to meme 001")
    reports.neighbours(memesift.similar("001", store=store, k=4, dataset=data.name))
    _step(f"5. Explain one score, and write {folder / 'explanation.html'}")
    image = data / "new" / "rainy-cheerful.jpg"
    page = folder / "explanation.html"
    explanation_reports.explained(memesift.explain(image, model=model, store=store, out=page, device=device))
    _step("Now with your own memes:")
    show(_OWN_DATA)


def _step(title: str) -> None:
    show(f"\n{title}", "bold")

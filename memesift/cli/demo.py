"""`memesift demo` runs the main job step by step on generated memes."""

from pathlib import Path

import memesift
from memesift._core.errors import InputError
from memesift.cli import explanation_reports, model_reports, reports
from memesift.cli.progress import progress_bar
from memesift.cli.terminal import clipped, show, table

_NEXT_COMMANDS = """\
  memesift score photo.jpg                       # the built-in model needs no store and no labels
  memesift embed labels.csv --store store        # or .jsonl, .json, .tsv, .xlsx, .parquet
  memesift train --store store --out model
  memesift score new-images/ --model model
  memesift explain new-images/one.jpg --model model --store store --out why.html"""


def run_demo(folder: Path, device: str) -> None:
    """Generate memes in `folder`, then embed, train, score, search and explain, and print each step."""
    from memesift.pipeline.demo import write_collection

    data = folder / "generated"
    store = folder / "store"
    model = folder / "model"
    if folder.is_file() or (not data.exists() and (store.exists() or model.exists())):
        raise InputError(f"{folder}: the demo would write over what is there. Name an empty folder.")
    show("The demo's memes are generated. They show that the parts work, and nothing about accuracy.")
    write_collection(data)

    _show_heading("1. Score four harmless memes for hate, with the built-in model (the first run downloads 1.6 GB)")
    _score_and_show(data / "new", None, device)
    show("\nNow a model of one's own. It is to flag sarcasm: cheerful words on a rainy image.")

    _show_heading(f"2. Embed 150 labelled memes from {data}")
    with progress_bar("Embedding") as progress:
        embedded = memesift.embed(data / "memes.jsonl", store=store, device=device, progress=progress)
    reports.show_embedding(embedded)

    _show_heading("3. Train on the cached features, and evaluate on the held-out memes")
    model_reports.show_training(memesift.train(store=store, out=model))
    model_reports.show_evaluation(memesift.evaluate(store=store, model=model))

    _show_heading("4. Score the four memes with that model")
    _score_and_show(data / "new", model, device)

    _show_heading("5. Find the memes nearest to meme 001")
    reports.show_neighbours(memesift.similar("001", store=store, k=4, dataset=data.name))

    page = folder / "explanation.html"
    _show_heading(f"6. Explain one score, and write {page}")
    image = data / "new" / "rainy-cheerful.jpg"
    explanation = memesift.explain(image, model=model, store=store, out=page, device=device)
    explanation_reports.show_explanation(explanation)

    _show_heading("Now with your own memes:")
    show(_NEXT_COMMANDS)


def _score_and_show(folder: Path, model: Path | None, device: str) -> None:
    """Score the images in `folder` and print a row for each. Without `model`, the built-in one scores them."""
    results = memesift.score(folder, model=model, device=device)
    rows = [[result.id, result.decision, result.score, clipped(result.text)] for result in results]
    table(["image", "decision", "score", "text, read by OCR"], rows)


def _show_heading(title: str) -> None:
    show(f"\n{title}", "bold")

"""Make the built-in models, and the summaries of ordinary memes that a swapped policy is fitted to.

    python -m scripts.built_in --data FOLDER --work FOLDER

The data folder holds `ordinary/imgflip/`. Real captions are drawn on the tuning half of its templates, and embedded
into the work folder's store, which may be the one that `bench.accuracy.feed` uses. No label is used.
"""

import argparse
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import safetensors.numpy

import memesift
from memesift._core.records import Array
from memesift.heads import ordinary, policy
from memesift.heads.model import Model
from memesift.pipeline import shipped
from memesift.pipeline.built_in import FLAGGED, spread_for_posts
from scripts.stance.data import is_tuning_template

DATASET = "tuning"
FEATURES = {
    "default": ["image", "sbert", "stance"],
    "multilingual": ["image", "sbert.multilingual", "stance.multilingual"],
}
IMAGE_AXES = 40
TEXT_AXES = 31


def make(store: Path, dataset: str, out: Path) -> None:
    """Write the models and summaries into `out`, from the unlabelled memes of this dataset."""
    for name, features in FEATURES.items():
        # The built-in models are hidden, so that the new one does not start from their weights.
        with tempfile.TemporaryDirectory() as folder, patch.object(shipped, "NAMES", ()):
            memesift.train(
                store=store, out=folder, head="policy", features=features, datasets=dataset, review=f"budget={FLAGGED}"
            )
            model = Model.load(folder)
        shutil.rmtree(out / name, ignore_errors=True)
        spread = spread_for_posts(model.thresholds.review, model.spread.deviation)
        replace(model, spread=spread, trained_on=[], saved_as=None).save(out / name)
        arrays = memesift.load(store=store, datasets=dataset, features=features).features
        for feature, vectors in arrays.items():
            axes = IMAGE_AXES if feature == "image" else TEXT_AXES
            summary = ordinary.summarise(vectors, _directions(model, feature), axes)
            (out / f"ordinary-{feature}.safetensors").write_bytes(safetensors.numpy.save(summary))


def _directions(model: Model, feature: str) -> Array:
    """Return the (k, d) directions in this feature's space that the model's score depends on."""
    weights = model.head.weights_
    keys = [f"{part}.{feature}" for part in (policy.LINEAR, policy.FLAG_LINES, policy.GROUPS)]
    return np.vstack([weights[key].T for key in keys if key in weights]).astype(np.float32)


def main() -> None:
    """Embed the tuning memes, and replace the package's built-in models with ones made from them."""
    from bench import datasets  # not at the top, since the tests import `make`

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    args = parser.parse_args()
    drawn = datasets.imgflip(args.data, args.work / "imgflip")
    rows = datasets.without_labels([row for row in drawn if is_tuning_template(row["template"])])
    source = datasets.write_rows(args.work / f"{DATASET}.jsonl", rows)
    memesift.embed(source, store=args.work / "store", dataset=DATASET, features=datasets.FEED_FEATURES, strict=True)
    make(args.work / "store", DATASET, shipped.FOLDER)


if __name__ == "__main__":
    main()

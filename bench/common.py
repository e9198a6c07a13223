"""What the benchmarks share: the public datasets, and what machine this is."""

import argparse
import csv
import io
import json
import os
import platform
import random
import subprocess
import tarfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from scipy.stats import binomtest

from memesift._core.records import Array, l2_normalise
from memesift.embedder.runtime.probes import probes
from memesift.heads.evaluation import cross_validation
from memesift.heads.evaluation.metrics import bootstrap, interval
from memesift.heads.head import FeatureContext, Head, Inputs
from memesift.heads.registry import clone_with, make_head
from memesift.pipeline.training import examples, feature_selection, selection
from memesift.pipeline.training.context import feature_context
from memesift.store import Store

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
LAST_RELEASE = "e400a11"
SETS = {"harmeme": "HarMeme", "multioff": "MultiOFF", "multi3hate": "Multi3Hate"}
DEFAULT = ("image", "sbert", "stance", "words")  # what `train` takes from a store that `embed` made with its defaults
WITHOUT_STANCE = ("image", "sbert", "words")


def parser(description: str | None, *, store: bool = False) -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    arguments.add_argument("--data", type=Path, default=DATA, help="the folder of harmeme, multioff and multi3hate")
    if store:
        arguments.add_argument("--store", type=Path, required=True)
    return arguments


@dataclass(frozen=True)
class Labelled:
    data: examples.Examples
    context: FeatureContext

    def head(self, name: str, features: tuple[str, ...] = ()) -> tuple[Head, Inputs]:
        head, features = clone_with(make_head(name), context=self.context), features or tuple(self.data.inputs)
        return head, {f: self.data.inputs[f] for f in features if f != "words" or "text" in head.takes}


def labelled(folder: Path, datasets: list[str], features: tuple[str, ...] = DEFAULT) -> Labelled:
    """All but the test split, with the built-in policy. Multi3Hate's memes are also grouped by template."""
    with Store(folder) as store:
        memes = [m for m in selection.memes_of(store, datasets) if m.label is not None and "test" not in m.splits]
        identities, _ = feature_selection.pick_features(store, features, ("vector", "text"), memes)
        data = examples.read_examples(store, memes, [examples.LABEL], identities)
        context = feature_context(store, identities, examples.choose_policy(None, examples.LABEL))
    return Labelled(examples.regrouped(data, "Template Name") if "multi3hate" in datasets else data, context)


def estimate(draws: Array, form: str = ".3f") -> str:
    low, high = interval(draws)
    return f"{draws[0]:{form}} ({low:{form}} to {high:{form}})"


def share(hits: int, count: int) -> str:
    """With Wilson's interval."""
    low, high = binomtest(hits, count).proportion_ci(method="wilson")
    return f"{hits / count:.1%} ({100 * low:.1f} to {100 * high:.1f})"


def auroc(scores: Sequence[float], y: Sequence[int], groups: Sequence[object] | None = None) -> Array:
    """Its value, and then its draws from a bootstrap over groups. Draws of the same memes are paired."""
    scores = np.asarray(scores, dtype=float)
    run = cross_validation.predictions(np.column_stack([np.zeros(len(scores)), scores]), None)
    numbers = np.arange(len(scores)) if groups is None else np.unique(groups, return_inverse=True)[1]
    return bootstrap([run], np.asarray(y, dtype=int), numbers)["auroc"]


def multi3hate(data: Path, language: str = "en") -> list[dict[str, Any]]:
    """Rows for a label file, with each country's label. `label` is that of the US."""

    def table(name: str) -> dict[str, dict[str, str]]:
        with (data / "multi3hate" / name).open(encoding="utf-8", newline="") as file:
            return {row["Meme ID"]: row for row in csv.DictReader(file)}

    labels = table("final_annotations.csv")
    return [
        {"id": id, "img": str(data / f"multi3hate/memes/{language}/{id}.jpg"), "text": row["Translation"]}
        | {"label": int(labels[id]["US"]), "DE": int(labels[id]["DE"]), "template": row["Template Name"]}
        for id, row in sorted(table(f"captions/{language}.csv").items())
    ]


def write_rows(path: Path, rows: Sequence[dict[str, Any]]) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), "utf-8")
    return path


def label_file(path: Path, files: Sequence[Path], *, text: bool = True, words_each: int = 32) -> Path:
    """JSON Lines with a distinct text for each file, and labels in turn."""
    words = "when the bus is late and it starts to rain but you find your umbrella under the sofa".split()  # noqa: SIM905
    rng = random.Random(0)
    with path.open("w") as out:
        for number, file in enumerate(files):
            row = {"id": f"m{number}", "img": str(file.relative_to(path.parent)), "label": number % 2}
            print(json.dumps(row | ({"text": " ".join(rng.choices(words, k=words_each))} if text else {})), file=out)
    return path


def distinct_memes(folder: Path, count: int, suffix: str, data: Path) -> list[Path]:
    """Crops of MultiOFF's and Multi3Hate's memes, at their own sizes. Without the data, of generated images."""
    originals = sorted([*data.glob("multioff/Labelled Images/*"), *data.glob("multi3hate/memes/en/*")])
    random.Random(0).shuffle(originals)
    generated = [] if originals else probes(50)

    def write(number: int) -> Path:
        rng, file = random.Random(number), folder / f"{number}{suffix}"
        image = Image.open(originals[number % len(originals)]).convert("RGB") if originals else rng.choice(generated)
        left, top, right, bottom = (rng.uniform(0, 0.03) * side for side in image.size * 2)
        scale = 1 if originals else rng.uniform(400, 1000) / (image.width * image.height) ** 0.5
        size = round(image.width * scale), round(image.height * scale)
        cropped = image.resize(size, box=(left, top, image.width - right, image.height - bottom))
        cropped.save(file, quality=85, compress_level=1)
        return file

    with ThreadPoolExecutor(os.cpu_count()) as threads:
        return list(threads.map(write, range(count)))


def mixed_memes(data: Path, count: int) -> list[Path]:
    """Return public memes as they are, in equal numbers from MultiOFF, Multi3Hate and HarMeme."""
    rng = random.Random(0)
    sets = []
    for pattern in ("multioff/Labelled Images/*", "multi3hate/memes/en/*", "harmeme/images/*"):
        files = sorted(data.glob(pattern))
        sets.append(rng.sample(files, min(len(files), -(-count // 3))))
    return [file for alike in zip(*sets, strict=False) for file in alike][:count]


def release(commit: str, folder: Path) -> Path:
    """An earlier memesift. Python takes it when it starts in that folder."""
    archive = subprocess.check_output(["git", "archive", commit, "memesift"], cwd=Path(__file__).parents[1])
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(folder, filter="data")
    return folder


def agreement(one: Path, other: Path) -> str:
    """Of two stores' values for the first one's memes, where both have filed the same input."""
    lines = []
    with Store(one) as ours, Store(other) as theirs:
        memes = list(ours.memes)
        for name, identity in ours.features.named().items():
            both = zip(ours.values(identity, memes), theirs.values(identity, memes), strict=True)
            pairs = [(a, b) for a, b in both if a and b]
            if not pairs:
                lines.append(f"`{name}`: not comparable, since its identity differs")
            elif identity.kind == "text":
                lines.append(f"`{name}`: the same text and details for {sum(a == b for a, b in pairs)} of {len(memes)}")
            else:
                least = min(l2_normalise(a.array) @ l2_normalise(b.array) for a, b in pairs)
                lines.append(f"`{name}`: least cosine {least:.5f} in {len(pairs)} of {len(memes)}")
    return ". ".join(lines)


def stages(report: Any) -> str:
    times = ", ".join(f"{stage} {seconds:.2f}" for stage, seconds in report.timing.stages.items())
    return f"Seconds: {times}. Bottleneck: {report.timing.bottleneck}"


def hardware(device: str = "cpu") -> str:
    import torch

    from memesift.embedder.runtime.devices import cpu_features

    cpu = cpu_features()
    bfloat16 = "with" if cpu.get("avx512_bf16") else "without"
    text = f"{os.cpu_count()} cores of {cpu.get('cpu_name') or platform.processor()} {bfloat16} AVX-512 bfloat16"
    return f"{torch.cuda.get_device_name(device)} and {text}" if device.startswith("cuda") else text

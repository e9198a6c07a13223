"""What the benchmarks share: the public data sets, and what machine this is."""

import argparse
import os
import platform
from dataclasses import dataclass
from pathlib import Path

from memesift.heads.head import About, Head, Inputs
from memesift.heads.metrics import interval
from memesift.heads.registry import make_head, offer
from memesift.pipeline import cached, examples
from memesift.records import Array
from memesift.store import Store

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
SETS = {"harmeme": "HarMeme", "multioff": "MultiOFF", "multi3hate": "Multi3Hate"}
DEFAULT = ("image", "sbert", "words")  # what `train` takes from a store that `embed` made with its defaults


def parser(description: str | None, *, store: bool = False) -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    arguments.add_argument("--data", type=Path, default=DATA, help="the folder of harmeme, multioff and multi3hate")
    if store:
        arguments.add_argument("--store", type=Path, required=True)
    return arguments


@dataclass(frozen=True)
class Labelled:
    data: examples.Examples
    about: About

    def head(self, name: str, features: tuple[str, ...] = DEFAULT) -> tuple[Head, Inputs]:
        head = offer(make_head(name), about=self.about)
        return head, {f: self.data.inputs[f] for f in features if f != "words" or "text" in head.takes}


def labelled(folder: Path, datasets: list[str], features: tuple[str, ...] = DEFAULT) -> Labelled:
    """All but the test split, with the built-in policy. Multi3Hate's memes are also grouped by template."""
    with Store(folder) as store:
        memes = [m for m in cached.memes_of(store, datasets) if m.label is not None and "test" not in m.splits]
        identities, _ = cached.pick_features(store, features, ("vector", "text"), memes)
        data = examples.read_examples(store, memes, examples.LABEL, identities)
        about = examples.describe(store, identities, examples.choose_policy(None, examples.LABEL))
    return Labelled(examples.regrouped(data, "Template Name") if "multi3hate" in datasets else data, about)


def estimate(draws: Array, form: str = ".3f") -> str:
    low, high = interval(draws)
    return f"{draws[0]:{form}} ({low:{form}} to {high:{form}})"


def hardware(device: str = "cpu") -> str:
    import torch

    cpu = torch.cpu.get_capabilities()
    bfloat16 = "with" if cpu.get("avx512_bf16") else "without"
    text = f"{os.cpu_count()} cores of {cpu.get('cpu_name') or platform.processor()} {bfloat16} AVX-512 bfloat16"
    return f"{torch.cuda.get_device_name(device)} and {text}" if device.startswith("cuda") else text

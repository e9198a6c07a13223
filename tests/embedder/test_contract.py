"""What the engine relies on, for every encoder that the registry finds."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import memesift
from memesift.embedder import registry
from memesift.embedder.encoders.layout import LAYOUT
from memesift.embedder.encoders.miniature import MINIATURE
from memesift.embedder.encoders.outlines import OUTLINES
from memesift.embedder.encoders.tags import tags_as_captions
from memesift.embedder.encoders.words import WORDS
from memesift.embedder.protocols import fast_form
from memesift.embedder.runner import Runner
from memesift.papers.encoders.tokens import Pixels
from memesift.pipeline.check_encoder import check_identity
from memesift.pipeline.engine.feature_specs import choose_features

CHECKPOINTS = {"image": "siglip", "text": "siglip", "tags": "siglip", "sbert": "sbert", "segments": "cnn"}
CHECKPOINTS |= dict.fromkeys(("git", "tokens", "caption"), "git") | {"stance": "stance", "judge": "nli"}
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))]


@pytest.fixture(
    scope="module", params=[name for name, cls in registry.ENCODERS.built_in.items() if cls.traits.computed]
)
def identity(request, tiny):
    def requested(name):
        return choose_features([f"{name}={tiny[CHECKPOINTS[name]]}" if name in CHECKPOINTS else name], {})[name]

    if registry.ENCODERS.built_in[request.param].traits.requestable:
        return requested(request.param)
    (tag_names,) = tags_as_captions({"tags": requested("tags")}).values()
    others = WORDS, LAYOUT, OUTLINES, MINIATURE, Pixels.of(requested("tokens")), tag_names
    return next(other for other in others if other.encoder == request.param)


@pytest.mark.parametrize("device", DEVICES)
def test_it_keeps_the_contract(identity, device):
    encoder = registry.encoder_of(identity)
    assert ("fast" in encoder.traits.modifiers) == (fast_form(identity) != identity)
    if device == "cpu" or identity.encoder != "caption":  # a random captioner's beams tie
        check_identity(identity, Runner(device))


class Good(memesift.Encoder):
    name = "mine"

    def encode(self, batch):
        return [pixels[:: len(pixels) // 2 + 1, 0].ravel() / 255 for pixels in batch]


class Centred(Good):
    def encode(self, batch):
        return np.array(super().encode(batch)) - 0.9 * np.mean(super().encode(batch), axis=0)


class Constant(Good):
    def encode(self, batch):
        return np.ones((len(batch), 3))


class Mislabelled(Good):
    kind = "tokens"


class Heavy(Good):
    def load(self, device):
        weights = np.arange(100_000)
        self.preprocess = lambda image: np.asarray(image) + weights[0]


class Fussy(Good):
    reads = "text"

    def encode(self, batch):
        return [[1 / len(text), 1] for text in batch]


def test_the_contract_passes_a_good_encoder():
    assert memesift.check_encoder(Good) is None


@pytest.mark.parametrize(
    ("encoder", "rule"),
    [
        (Centred, "its batch"),
        (Constant, "differ"),
        (Mislabelled, "its kind"),
        (Heavy, "the model"),
        (Fussy, "an empty"),
    ],
)
def test_the_contract_fails_a_bad_encoder(encoder, rule):
    with pytest.raises(AssertionError, match=rule):
        memesift.check_encoder(encoder)


def test_no_encoder_imports_torch_or_numpy_before_it_is_loaded():
    code = "import sys; from memesift.embedder import registry; registry.ENCODERS.built_in; print(*sys.modules)"
    assert not {"torch", "numpy"} & set(subprocess.check_output([sys.executable, "-c", code], text=True).split())


def test_no_code_outside_an_encoder_tests_its_name():
    sources = [file for file in Path(memesift.__file__).parent.rglob("*.py") if file.parent.name != "encoders"]
    tested = re.compile(r"""\.encoder\s*(==|!=|in|not in)\s*\(?["']|match \w+\.encoder""")
    assert [file.name for file in sources if tested.search(file.read_text("utf-8"))] == []

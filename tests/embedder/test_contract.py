"""What the engine relies on, for every encoder that the registry finds."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from joblib.externals import loky

import memesift
from memesift.embedder import registry
from memesift.embedder.encoders.tokens import Pixels
from memesift.embedder.encoders.words import WORDS
from memesift.embedder.probes import probes
from memesift.embedder.runner import Runner, needs_image
from memesift.errors import ItemError
from memesift.pipeline.extraction.extractor import extract
from memesift.pipeline.extraction.feature_specs import choose_features
from memesift.records import Identity, Meme, l2_normalise
from memesift.sources import frames

IMAGES = [image.resize((200 + 60 * number, 260)) for number, image in enumerate(probes(3))]
TEXTS = ["A short one", "", "word " * 300]
MEMES = [
    Meme("set", str(number), Path(), text=text, content=frames.file_of(image))
    for number, (image, text) in enumerate(zip(IMAGES, TEXTS, strict=True))
]
CHECKPOINTS = {"image": "siglip", "text": "siglip", "tags": "siglip", "sbert": "sbert", "segments": "cnn"}
CHECKPOINTS |= dict.fromkeys(("git", "tokens", "caption"), "git")
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))]


@pytest.fixture(scope="module")
def runner():
    return Runner("cpu")


@pytest.fixture(scope="module", params=sorted(registry.classes()))
def identity(request, tiny):
    def requested(name):
        return choose_features([f"{name}={tiny[CHECKPOINTS[name]]}" if name in CHECKPOINTS else name], {})[name]

    if registry.classes()[request.param].requestable:
        return requested(request.param)
    (tag_names,) = registry.encoder_of(requested("tags")).stand_ins("tags").values()
    return {"words": WORDS, "pixels": Pixels.of(requested("tokens")), "tag_names": tag_names}[request.param]


def values(identity, memes, runner):
    return [value for batch in extract(memes, [identity], None, runner) for value in batch.values(identity)]


def test_its_identity_says_what_it_declares(identity):
    encoder = registry.encoder_of(identity)
    assert (encoder.name, encoder.kind, encoder.reads) == (identity.encoder, identity.kind, identity.reads)
    assert Identity.from_json(json.loads(json.dumps(identity.to_json()))).key == identity.key
    assert ("fast" in encoder.modifiers) == (encoder.fast() != identity)


def test_it_gives_values_of_its_kind(identity, runner):
    found = values(identity, MEMES, runner)
    assert len(found) == len(MEMES)
    assert json.loads(json.dumps([value.details for value in found])) == [value.details for value in found]
    if identity.kind == "text":
        assert {type(value.text) for value in found} == {str}
        assert len({value.text for value in found}) > 1
    else:
        arrays = np.array([value.array for value in found])
        assert (arrays.dtype, arrays.ndim == 2) == (np.float16, identity.kind == "vector")
        assert not np.allclose(arrays[0], arrays[1], atol=1e-3)


@pytest.mark.parametrize("device", DEVICES)
def test_a_value_depends_on_its_input_alone(identity, runner, device):
    together = values(identity, MEMES, runner if device == "cpu" else Runner(device))
    alone = [values(identity, [meme], runner)[0] for meme in MEMES]
    if identity.kind != "text":
        ours, theirs = (l2_normalise(np.array([value.array.ravel() for value in some])) for some in (together, alone))
        assert (ours * theirs).sum(axis=1).min() > 0.999
    elif device == "cpu" or not registry.encoder_of(identity).trains_by_default:  # a random captioner's beams tie
        assert [value.text for value in together] == [value.text for value in alone]


def test_its_parts_cover_a_value_once(identity, runner):
    value = values(identity, MEMES[:1], runner)[0]
    array = np.array([value.text]) if identity.kind == "text" else value.array
    for detailed in (False, True):
        parts = registry.encoder_of(identity).parts(array, detailed=detailed)
        columns = [np.arange(len(array)) if part.columns is None else part.columns for part in parts]
        assert sorted(np.concatenate(columns)) == list(range(len(array)))


def test_preprocessing_travels_to_a_worker_without_the_model(identity, runner):
    encoder = registry.encoder_of(identity)
    if not needs_image(encoder) or encoder.source != identity:
        pytest.skip("it takes no images")
    assert len(loky.backend.reduction.dumps(runner.encoder(identity).preprocess)) < 2000


def test_its_prompts_lie_in_its_space(identity, runner):
    if (text_encoder := registry.encoder_of(identity).for_prompts()) is None:
        pytest.skip("it takes no prompts")
    (prompt,) = runner.encode(text_encoder, ["a goat"])
    assert not isinstance(prompt, ItemError)
    assert prompt.array.shape == values(identity, MEMES[:1], runner)[0].array.shape


def test_its_trace_gives_its_value(identity, runner):
    if not registry.encoder_of(identity).differentiable:
        pytest.skip("it has no gradient")
    value = values(identity, MEMES[:1], runner)[0].array
    trace = runner.encoder(identity).trace(TEXTS[0] if identity.reads == "text" else IMAGES[0], zero=False)
    assert l2_normalise(trace.forward(trace.input).detach().numpy().ravel()) @ l2_normalise(value.ravel()) > 0.999


def test_no_encoder_imports_torch_or_numpy_before_it_is_loaded():
    code = "import sys; from memesift.embedder import registry; registry.classes(); print(*sys.modules)"
    assert not {"torch", "numpy"} & set(subprocess.check_output([sys.executable, "-c", code], text=True).split())


def test_no_code_outside_an_encoder_tests_its_name():
    sources = [file for file in Path(memesift.__file__).parent.rglob("*.py") if file.parent.name != "encoders"]
    tested = re.compile(r"""\.encoder\s*(==|!=|in|not in)\s*\(?["']|match \w+\.encoder""")
    assert [file.name for file in sources if tested.search(file.read_text("utf-8"))] == []

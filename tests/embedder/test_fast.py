"""The fast paths, with real architectures."""

import random
import shutil

import numpy as np
import pytest
import safetensors.torch
import transformers
from PIL import Image, ImageDraw, ImageFont

import memesift
from memesift._core.errors import CheckpointError, InputError
from memesift._core.records import l2_normalise
from memesift.embedder import registry
from memesift.embedder.runtime import int8_graph, int8_tower, merging_tower
from memesift.pipeline.demo import draw
from memesift.sources import image_decoding
from tests.embedder.helpers import encode, encoder
from tests.generated import random_checkpoints

IMAGES = [draw(bool(n % 2), "a\nb", random.Random(n)).resize((60 + 20 * n, 80)) for n in range(3)]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MEMESIFT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def vectors(folder, items, *, quick=True):
    identity = registry.identify("image", str(folder), 1)
    loaded = registry.load(registry.encoder_of(identity).fast() if quick else identity, "cpu")
    return np.array([value.array for value in encode(loaded, items)])


def least_cosine(first, second):
    return np.sum(l2_normalise(first) * l2_normalise(second), axis=1).min()


@pytest.mark.parametrize("kind", ["siglip", "clip"])
@pytest.mark.parametrize(("merged", "least"), [((0,) * 12, 0.999), (merging_tower._MERGED, 0.98)])
def test_it_gives_nearly_the_exact_vectors(tiny, kind, merged, least, monkeypatch):
    monkeypatch.setattr(merging_tower, "_MERGED", merged)
    quick = vectors(tiny[kind], IMAGES)
    exact = vectors(tiny[kind], IMAGES, quick=False)
    assert least_cosine(quick, exact) > least
    assert np.array_equal(vectors(tiny[kind], IMAGES[1:2])[0], quick[1])


def test_an_outlier_channel_does_not_ruin_it(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(merging_tower, "_MERGED", (0,) * 12)
    folder = shutil.copytree(tiny["siglip"], tmp_path / "outlier")
    weights = safetensors.torch.load_file(tiny["siglip"] / "model.safetensors")
    weights["vision_model.encoder.layers.0.mlp.fc1.bias"][0] = 1000
    weights["vision_model.encoder.layers.0.mlp.fc2.weight"][:, 0] /= 1000
    safetensors.torch.save_file(weights, folder / "model.safetensors")
    assert least_cosine(vectors(folder, IMAGES), vectors(folder, IMAGES, quick=False)) > 0.999


def test_the_conversion_is_checked_and_cached(tiny, cache, monkeypatch):
    with monkeypatch.context() as strict:
        strict.setattr(int8_tower, "MIN_COSINE", 1.1)
        with pytest.raises(CheckpointError, match="cosine"):
            vectors(tiny["siglip"], IMAGES)
    assert not cache.exists()
    first = vectors(tiny["siglip"], IMAGES)
    (file,) = cache.iterdir()
    file.write_bytes(file.read_bytes()[:-9] + b"damaged!!")
    assert np.array_equal(vectors(tiny["siglip"], IMAGES), first)
    monkeypatch.setattr(int8_graph, "write_graph", None)
    assert np.array_equal(vectors(tiny["siglip"], IMAGES), first)


def test_ocr_looks_closer_where_the_text_is_small():
    ocr = encoder("ocr+fast")
    small = Image.new("RGB", (900, 700), "white")
    ImageDraw.Draw(small).text((30, 300), "the bus is late again today", "black", ImageFont.load_default(13))
    large = draw(False, "hello there\nsunny day", random.Random(0))
    values = encode(ocr, [large, small, Image.new("RGB", (99, 99)), Image.new("RGB", (3, 500))])
    assert [value.text for value in values] == ["HELLO THERE\nSUNNY DAY", "the bus is late again today", "", ""]
    assert 295 < values[1].details["words"][0]["box"][1] < 305


def test_fast_values_have_an_identity_of_their_own(store, model, labels, tmp_path):
    with pytest.raises(InputError, match="don't mix"):
        memesift.embed(store=store, fast=True)
    exact = list(memesift.score(labels, model=model, store=store, fast=False, explain=True))
    quick = list(memesift.score(labels, model=model, store=store, fast=True, explain=True))
    assert quick[0].fingerprint != exact[0].fingerprint
    assert quick[1].explanation.base == pytest.approx(exact[1].explanation.base)
    memesift.embed(labels, store=tmp_path / "quick", fast=True)
    assert memesift.embed(labels, store=tmp_path / "quick").encoded == 0  # it stays fast
    assert memesift.info(store=tmp_path / "quick").features[0].checkpoint.endswith("+fast")
    assert "were encoded for this run" in " ".join(memesift.evaluate(store=tmp_path / "quick", model=model).notes)
    shutil.rmtree(labels.parent)
    assert "those of fast=True" in " ".join(memesift.evaluate(store=tmp_path / "quick", model=model).notes)


def test_a_large_jpeg_is_decoded_at_a_fraction_of_its_size(tmp_path):
    IMAGES[0].resize((2000, 1000)).save(tmp_path / "a.jpg")
    content = (tmp_path / "a.jpg").read_bytes()
    assert image_decoding.decode(content).size == (2000, 1000)
    assert image_decoding.decode(content, 448).size == (1000, 500)


def test_a_fast_variant_leaves_the_ocr_exact(store, model, labels, tmp_path):
    memesift.embed(store=store, features="ocr,image.fast+fast")
    assert memesift.embed(store=store).encoded == 0
    assert memesift.write_scores(labels.parent / "img", model=model, store=store, out=tmp_path / "r.csv").encoded == 4


def test_a_deep_tower_has_tokens_left(tmp_path):
    folder = random_checkpoints.siglip(tmp_path / "deep", tiny=True)
    small = {"hidden_size": 16, "num_attention_heads": 1}
    vision = small | {"num_hidden_layers": 27, "intermediate_size": 16, "image_size": 32, "patch_size": 2}
    text = small | {"num_hidden_layers": 1, "vocab_size": 8, "intermediate_size": 16}
    transformers.SiglipModel(transformers.SiglipConfig(vision_config=vision, text_config=text)).save_pretrained(folder)
    assert vectors(folder, IMAGES).shape == (3, 16)

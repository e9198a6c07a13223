"""GIT's features, segments, tags and inpainting, on the real architectures with small or random weights."""

import random
import re
import urllib.error

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image, ImageDraw

from memesift._core.errors import CheckpointError, InputError
from memesift._core.records import Value
from memesift.embedder.checkpoints.locations import folders_of
from memesift.embedder.encoders import tags
from memesift.embedder.inpaint import inpaint, text_mask
from memesift.embedder.registry import identify, load
from memesift.embedder.runtime import devices
from memesift.papers.encoders import segments
from memesift.pipeline.demo import draw
from tests.embedder.helpers import encode, encoder
from tests.generated import random_checkpoints

NOISE = [Image.fromarray(np.random.default_rng(n).integers(256, size=(3, 3, 3), dtype=np.uint8)) for n in range(5)]
IMAGES = [image.resize((48 + 9 * n, 40)) for n, image in enumerate(NOISE)]


@pytest.fixture(autouse=True)
def float32(monkeypatch):
    monkeypatch.setattr(devices, "has_bfloat16", lambda device: False)


@torch.no_grad()
def test_git_is_the_last_token_of_a_full_pass_whatever_the_padding(tiny):
    loaded = encoder(f"git={tiny['git']}")
    texts = ["a", "a longer text", "", "x " * 300]
    values = encode(loaded, [(loaded.preprocess(image), text) for image, text in zip(IMAGES, texts, strict=False)])
    model = transformers.GitModel.from_pretrained(tiny["git"])
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny["git"])
    processor = transformers.AutoImageProcessor.from_pretrained(tiny["git"])
    for value, image, text in zip(values, IMAGES, texts[:3], strict=False):
        pixels = processor(images=image, return_tensors="pt").pixel_values
        expected = model(input_ids=tokenizer(text, return_tensors="pt").input_ids, pixel_values=pixels)
        assert value.array == pytest.approx(expected.last_hidden_state[0, -1].numpy(), abs=1e-4)
    assert [value.details for value in values] == [None, None, None, {"truncated_at": 256}]


@torch.no_grad()
def test_batched_captions_equal_single_ones_and_a_plain_beam_search(tiny):
    loaded = encoder(f"caption={tiny['git']}")
    together = [value.text for value in encode(loaded, IMAGES)]
    assert together == [encode(loaded, [image])[0].text for image in IMAGES]
    assert len(set(together)) > 1
    model = transformers.GitForCausalLM.from_pretrained(tiny["git"])
    pixels = transformers.AutoImageProcessor.from_pretrained(tiny["git"])(IMAGES[1], return_tensors="pt").pixel_values
    ids = model.generate(pixel_values=pixels, num_beams=4, length_penalty=0.6, max_new_tokens=40, use_cache=False)
    assert together[1] == transformers.AutoTokenizer.from_pretrained(tiny["git"]).decode(ids[0], True).strip()


@pytest.mark.parametrize(("kind", "extras"), [("git", 1), ("siglip", 0), ("clip", 1)])
def test_tokens_from_any_vision_transformer_and_on_a_smaller_grid(tiny, kind, extras):
    full, pooled = (encode(encoder(f"tokens={tiny[kind]}{grid}"), IMAGES)[2].array for grid in ("", "+grid=2"))
    assert full.shape == (extras + 16, 32)
    assert pooled.shape == (extras + 4, 32)
    assert pooled[:extras] == pytest.approx(full[:extras], abs=1e-5)
    assert pooled[extras + 1] == pytest.approx(full[extras:].reshape(4, 4, 32)[:2, 2:].mean(axis=(0, 1)), abs=1e-5)


@pytest.mark.parametrize(
    ("name", "kind", "cause"),
    [
        ("git", "siglip", "not GIT"),
        ("caption", "sbert", "writes no text"),
        ("tokens", "sbert", "no vision transformer"),
    ],
)
def test_the_wrong_kind_of_checkpoint(tiny, name, kind, cause):
    with pytest.raises(CheckpointError, match=cause):
        encoder(f"{name}={tiny[kind]}")


def planted(*boxes):
    image = Image.new("RGB", (600, 400), (124, 116, 104))
    noise = np.random.default_rng(0)
    for left, top, right, bottom in boxes:
        patch = Image.fromarray(255 * noise.integers(2, size=(12, 12, 3), dtype=np.uint8))
        image.paste(patch.resize((right - left, bottom - top), 0), (left, top))
    return image


def test_segments_find_planted_objects_largest_first(tiny):
    loaded = encoder(f"segments={tiny['cnn']}")
    objects = [(370, 190, 580, 390), (20, 20, 170, 130)]
    (value,) = encode(loaded, [planted(*objects)])
    assert len(value.details["boxes"]) == 2
    assert np.abs(np.subtract(value.details["boxes"], objects)).max() < 100  # a cell of its map is 120 wide
    whole, first, second, spare = value.array.reshape(4, -1)
    assert np.array_equal(spare, whole)
    assert not np.allclose(first, whole)
    assert not np.allclose(first, second)
    assert encode(loaded, [*IMAGES, planted(*objects)])[-1].array == pytest.approx(value.array, abs=1e-4)


def test_regions():
    activation = np.zeros((10, 10))
    assert segments.regions(activation + 3, 0.5) == []
    activation[1:3, 1:3] = activation[5:9, 5:9] = activation[0:3, 6:9] = 1
    expected = [(0.5, 0.5, 0.9, 0.9), (0.6, 0, 0.9, 0.3), (0.1, 0.1, 0.3, 0.3)]
    assert np.array(segments.regions(activation, 0.5)) == pytest.approx(np.array(expected), abs=0.03)


def test_xception_gives_four_times_2048_values(tmp_path):
    folder = random_checkpoints.cnn(tmp_path / "xception", "legacy_xception")
    assert encode(encoder(f"segments={folder}"), [planted((20, 20, 200, 200))])[0].array.shape == (4 * 2048,)


def test_weights_in_timms_own_cache_join_the_hugging_face_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / "assets"))
    monkeypatch.delattr(torch.hub, "download_url_to_file")
    cached = tmp_path / "torch/hub/checkpoints/xception-43020ad28.pth"
    cached.parent.mkdir(parents=True)
    cached.write_bytes(b"weights")
    (folder,) = folders_of(identify("segments", None, 1))
    assert folder.parent == tmp_path / "assets"
    assert (folder / cached.name).read_bytes() == b"weights"


def test_the_default_cnn_comes_from_timms_own_address(tmp_path, monkeypatch):
    def refuse(*arguments, **options):
        raise urllib.error.URLError("no route")

    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / "assets"))
    monkeypatch.setattr(torch.hub, "download_url_to_file", refuse)
    with pytest.raises(CheckpointError, match=r"Can't download legacy_xception.tf_in1k .* no route.*resnet18"):
        identify("segments", None, 1)
    weights = timm.create_model("legacy_xception").state_dict()
    monkeypatch.setattr(torch.hub, "download_url_to_file", lambda _, file, *a, **k: torch.save(weights, file))
    identity = identify("segments", None, 1)
    assert torch.equal(load(identity, "cpu")._network.conv1.weight, weights["conv1.weight"])
    next(tmp_path.glob("assets/*/*.pth")).write_bytes(b"other")
    with pytest.raises(CheckpointError, match="not the file"):
        load(identity, "cpu")
    with pytest.raises(InputError, match="or timm model with weights"):
        identify("segments", "resnet18.typo", 1)


def test_tags_name_the_concepts_nearest_to_a_vector(tiny):
    identity = identify("tags", str(tiny["siglip"]), 1)
    words = encoder(f"text={tiny['siglip']}")
    (value,) = encode(load(identity, "cpu"), [[Value(encode(words, ["a picture of a goat."])[0].array * 7)]])
    names = tags.Tags(identity).concepts()
    assert value.array[names.index("a goat")] == pytest.approx(1, abs=1e-4)
    assert value.text.split(", ")[0] == "a goat"
    assert len(names) == len(set(names)) == len(value.array)
    about_people = r"muslim|jew|christian|hindu|asian|african|arab|hijab|turban|skin|(black|white) (man|woman|person)"
    assert not re.search(about_people, " ".join(names), re.IGNORECASE)


def test_inpainting_hides_the_print_and_keeps_the_rest():
    ocr = encoder("ocr")
    image = draw(False, "lovely weather\nfor a picnic", random.Random(0))
    (before,) = encode(ocr, [image])
    clean = inpaint(image, before.details)
    assert before.text == "LOVELY WEATHER\nFOR A PICNIC"
    assert encode(ocr, [clean])[0].text == ""
    kept = np.asarray(text_mask(image.size, before.details)) == 0
    assert kept.mean() > 0.7
    assert np.array_equal(np.asarray(clean)[kept], np.asarray(image)[kept])


def test_inpainting_follows_a_gradient_and_survives_an_image_that_is_all_print():
    original = Image.linear_gradient("L").rotate(90).convert("RGB")
    printed = original.copy()
    ImageDraw.Draw(printed).rectangle((30, 100, 220, 120), "red")
    clean = inpaint(printed, {"words": [], "unsure": [{"box": [30, 100, 220, 120]}]})
    assert np.abs(np.asarray(clean, dtype=int) - original).max() < 25
    assert inpaint(printed, {"words": [{"box": [0, 0, 256, 256]}], "unsure": []}).size == printed.size

"""Each tower against its library used by hand, and OCR on generated memes."""

import functools
import json
import random
import shutil
from pathlib import Path

import matplotlib
import numpy as np
import open_clip
import pytest
import rapidocr
import safetensors.torch
import torch
import transformers
from PIL import Image, ImageDraw, ImageFont
from torchvision.transforms.v2 import functional

from memesift._core.errors import CheckpointError, InputError
from memesift._core.records import l2_normalise
from memesift.embedder.preprocessing import Resize
from memesift.embedder.registry import identify, load
from memesift.embedder.runtime import devices, resampling, tower
from memesift.embedder.runtime.image_inputs import ImageInputs
from memesift.pipeline.demo import draw
from tests.embedder.helpers import encode

IMAGES = [draw(bool(n % 2), "a\nb", random.Random(n)).resize((60 + 20 * n, 80)) for n in range(3)]
TEXTS = ["A short one", "", "word " * 300]
GPU = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))


@pytest.fixture(scope="module")
def folders(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("openclip")
    config = {
        "embed_dim": 16,
        "vision_cfg": {"image_size": 32, "layers": 2, "width": 64, "patch_size": 8},
        "text_cfg": {"context_length": 77, "vocab_size": 49408, "width": 32, "heads": 2, "layers": 2},
    }
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    torch.manual_seed(0)
    safetensors.torch.save_model(open_clip.CLIP(**config), folder / "open_clip_model.safetensors")
    return tiny | {"openclip": folder}


@pytest.fixture(params=["float32", "bfloat16"])
def precision(request, monkeypatch):
    monkeypatch.setattr(devices, "has_bfloat16", lambda device: request.param == "bfloat16")


def vectors(encoder, folder, items, device="cpu"):
    loaded = load(identify(encoder, str(folder), 1), device)
    return np.array([value.array for value in encode(loaded, items)])


def least_cosine(a, b):
    return np.sum(l2_normalise(a) * l2_normalise(b), axis=-1).min()


@pytest.mark.parametrize("device", ["cpu", GPU])
@pytest.mark.parametrize(
    ("encoder", "kind"),
    [(encoder, kind) for encoder in ("image", "text") for kind in ("clip", "openclip")],
)
def test_in_other_formats_too_a_vector_depends_on_its_input_alone(folders, encoder, kind, device):
    items = IMAGES if encoder == "image" else TEXTS
    together = vectors(encoder, folders[kind], items, device)
    alone = np.concatenate([vectors(encoder, folders[kind], [item]) for item in items])
    assert together.shape == alone.shape == (3, together.shape[1])
    assert least_cosine(together, alone) > 0.999
    assert not np.allclose(together[0], together[1], atol=1e-3)


@pytest.mark.parametrize(("kind", "length"), [("siglip", 64), ("clip", 77)])
@torch.no_grad()
def test_towers_equal_transformers(folders, kind, length, precision):
    model = transformers.AutoModel.from_pretrained(folders[kind])
    pixels = transformers.AutoImageProcessor.from_pretrained(folders[kind])(images=IMAGES, return_tensors="pt")
    assert (
        least_cosine(vectors("image", folders[kind], IMAGES), model.get_image_features(**pixels).pooler_output) > 0.999
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(folders[kind])
    ids = tokenizer(["a short one"], padding="max_length", max_length=length, return_tensors="pt").input_ids
    assert (
        least_cosine(vectors("text", folders[kind], ["A Short ONE"]), model.get_text_features(ids).pooler_output)
        > 0.999
    )


@torch.no_grad()
def test_towers_equal_openclip(folders, precision):
    model, transform = open_clip.create_model_from_pretrained(f"local-dir:{folders['openclip']}")
    expected = model.eval().encode_image(torch.stack(list(map(transform, IMAGES))))
    assert least_cosine(vectors("image", folders["openclip"], IMAGES), expected) > 0.999
    assert (
        least_cosine(vectors("text", folders["openclip"], TEXTS), model.encode_text(open_clip.tokenize(TEXTS))) > 0.999
    )


@pytest.mark.parametrize(("kind", "limit"), [("siglip", 64), ("clip", 77), ("openclip", 77), ("sbert", 256)])
def test_truncation_is_recorded(folders, kind, limit):
    encoder = load(identify("sbert" if kind == "sbert" else "text", str(folders[kind]), 1), "cpu")
    assert [value.details for value in encode(encoder, TEXTS)] == [None, None, {"truncated_at": limit}]


@pytest.mark.parametrize(("encoder", "absent"), [("image", "text_model"), ("text", "vision_model")])
def test_only_one_tower_is_kept(tiny, encoder, absent):
    names = [
        name for name, _ in load(identify(encoder, str(tiny["siglip"]), 1), "cpu").tower.network.named_parameters()
    ]
    assert len(names) > 20
    assert not any(name.startswith(absent) for name in names)


@pytest.mark.parametrize(("least", "dtype"), [(0.9995, torch.bfloat16), (2, torch.float32)])
def test_bfloat16_stays_only_where_vectors_agree(tiny, monkeypatch, least, dtype):
    monkeypatch.setattr(devices, "has_bfloat16", lambda device: False)
    exact = vectors("image", tiny["siglip"], IMAGES)
    monkeypatch.setattr(devices, "has_bfloat16", lambda device: True)
    monkeypatch.setattr(tower, "MIN_COSINE", least)
    encoder = load(identify("image", str(tiny["siglip"]), 1), "cpu")
    actual = np.array([value.array for value in encode(encoder, IMAGES)])
    vision = encoder.tower.network.vision_model
    assert vision.encoder.layers[1].mlp.fc1.weight.dtype == dtype
    assert vision.head.mlp.fc1.weight.dtype == torch.float32
    assert least_cosine(actual, exact) > 0.999
    assert np.array_equal(actual, exact) == (dtype == torch.float32)


@pytest.mark.parametrize(("least", "dtype"), [(0.9995, torch.float16), (2, torch.float32)])
def test_a_gpu_tries_float16_first(tiny, monkeypatch, least, dtype):
    monkeypatch.setattr(devices, "half_types", lambda device: [torch.float16, torch.bfloat16])
    monkeypatch.setattr(tower, "MIN_COSINE", least)
    encoder = load(identify("image", str(tiny["siglip"]), 1), "cpu")
    encode(encoder, IMAGES)
    assert encoder.tower.dtype == dtype


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("outcome", ["agrees", "differs", "fails"])
def test_a_compiled_tower_takes_the_full_batches_if_it_agrees(tiny, monkeypatch, outcome):
    runs = []

    def backend(graph, inputs):
        if outcome == "fails":
            raise RuntimeError("no compiler")

        def compiled(*inputs):
            runs.append(1)
            return [output if outcome == "agrees" else output.flip(-1) for output in graph(*inputs)]

        return compiled

    torch.compiler.reset()
    monkeypatch.setattr(devices, "compiles", lambda device: True)
    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend=backend))
    encoder = load(identify("image", str(tiny["siglip"]), 1), "cpu")
    encoder.batch_size = 3
    expected = [value.array for value in encode(encoder, IMAGES)]
    encoder.compile()
    encode(encoder, IMAGES)
    runs.clear()
    encode(encoder, IMAGES[:2])
    assert runs == []
    assert least_cosine([value.array for value in encode(encoder, IMAGES)], expected) > 0.9999
    assert bool(runs) == (outcome == "agrees")


@pytest.mark.parametrize("kind", [resampling.BILINEAR, resampling.BICUBIC])
@pytest.mark.parametrize("size", [(1, 1), (31, 500), (224, 225), (640, 480), (2500, 1100)])
def test_resizing_equals_torchvisions_bit_for_bit(size, kind):
    pixels = np.random.default_rng(0).integers(256, size=(*size, 3), dtype=np.uint8)
    expected = functional.resize(torch.from_numpy(pixels).permute(2, 0, 1), [224, 200], kind).permute(1, 2, 0)
    assert np.array_equal(resampling.resize(Image.fromarray(pixels), 224, 200, kind), expected.numpy())


@pytest.mark.parametrize(("settings", "plain"), [({}, True), ({"resample": 0}, False), ({"do_rescale": False}, False)])
def test_a_processor_that_does_more_than_resize_runs_itself(tmp_path, settings, plain):
    processor = transformers.CLIPImageProcessor(size={"shortest_edge": 40}, crop_size=32, **settings)
    processor.save_pretrained(tmp_path)
    inputs = ImageInputs.from_folder(tmp_path)
    actual = inputs.normalised(inputs.tensors(list(map(inputs.preprocess, IMAGES))))["pixel_values"]
    assert isinstance(inputs.preprocess, Resize) == plain
    assert torch.equal(actual, processor(images=IMAGES, return_tensors="pt").pixel_values)


def test_checkpoints_that_would_give_noise_are_refused(tiny, tmp_path):
    with pytest.raises(CheckpointError, match="bert model, which is no vision backbone"):
        vectors("image", tiny["sbert"], IMAGES)
    folder = shutil.copytree(tiny["siglip"], tmp_path / "partial")
    weights = safetensors.torch.load_file(tiny["siglip"] / "model.safetensors")
    safetensors.torch.save_file({k: w for k, w in weights.items() if "head" not in k}, folder / "model.safetensors")
    with pytest.raises(CheckpointError, match="lacks weights"):
        vectors("image", folder, IMAGES)


@pytest.mark.parametrize("name", ["gpu", "cuda:99", "cuda:x"])
def test_unknown_devices(name):
    with pytest.raises(InputError, match=f'device="{name}"'):
        devices.choose(name)


def test_ocr_keeps_tightly_set_words_apart():
    image = Image.new("RGB", (384, 96), "skyblue")
    style = {"font": ImageFont.load_default(28), "anchor": "mm", "stroke_width": 3, "stroke_fill": "black"}
    ImageDraw.Draw(image).text((192, 48), "HELLO THERE", fill="white", **style)
    ocr = load(identify("ocr", None, 1), "cpu")
    assert encode(ocr, [image])[0].text == "HELLO THERE"


def test_ocr_reads_print_and_boxes_it_in_the_images_own_pixels():
    ocr = load(identify("ocr", None, 1), "cpu")
    image = draw(False, "hello there\nsunny day", random.Random(0)).resize((1920, 1920))
    value, blank, sliver = encode(ocr, [image, Image.new("RGB", (99, 99)), Image.new("RGB", (3, 500))])
    assert value.text == "HELLO THERE\nSUNNY DAY"
    last = value.details["words"][-1]
    left, top, right, bottom = last["box"]
    assert last["word"] == "DAY"
    assert last["confidence"] > 0.9
    assert 960 < left < right < 1500
    assert top < 1760 < bottom
    assert blank.text == ""
    assert blank.details == {"words": [], "unsure": [], "unread": False}
    assert sliver.text == ""
    assert not value.details["unread"]


def test_ocr_says_when_it_cant_read_the_print():
    ocr = load(identify("ocr", None, 1), "cpu")
    image = Image.new("RGB", (512, 256), "steelblue")
    font = ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans-Bold.ttf"), 28)
    ImageDraw.Draw(image).text((256, 60), "дождь идёт целый день", font=font, anchor="mm", fill="white")
    assert encode(ocr, [image])[0].details["unread"]


def test_other_ocr_models_come_from_a_folder(tmp_path):
    with pytest.raises(InputError, match="recogniser"):
        identify("ocr", str(tmp_path), 1)
    shutil.copy(next(Path(rapidocr.__file__).with_name("models").glob("*rec*.onnx")), tmp_path / "my_rec.onnx")
    identity = identify("ocr", str(tmp_path), 1)
    image = draw(False, "hello there\nsunny day", random.Random(0))
    ocr = load(identity, "cpu")
    assert encode(ocr, [image])[0].text == "HELLO THERE\nSUNNY DAY"
    (tmp_path / "my_rec.onnx").write_text("junk")
    for changed in (identity, identify("ocr", str(tmp_path), 1)):
        with pytest.raises(CheckpointError):
            load(changed, "cpu")

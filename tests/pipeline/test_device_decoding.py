"""The GPU's way to decode JPEGs, with the same torchvision calls on the CPU."""

import io
import shutil

import numpy as np
import pytest
import torch
from PIL import Image, ImageCms

import memesift
from memesift._core.records import l2_normalise
from memesift.embedder.runtime import devices, jpeg
from memesift.embedder.runtime.probes import probes
from memesift.pipeline.engine import extractor
from memesift.sources import image_decoding
from memesift.store import Store

IMAGES = probes(8)
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))]


def saved(image, kind="JPEG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def unusual():
    (turned := Image.Exif())[0x112] = 6
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return {
        "turned": saved(IMAGES[0], exif=turned),
        "profile": saved(IMAGES[1], icc_profile=profile),
        "cmyk": saved(IMAGES[2].convert("CMYK")),
        "grey": saved(IMAGES[3].convert("L")),
        "png": saved(IMAGES[4], "PNG"),
        "large": saved(IMAGES[5].resize((2100, 2100))),
        "cut": saved(IMAGES[6])[:-3000],
    }


@pytest.fixture
def uploads(tmp_path):
    (folder := tmp_path / "uploads").mkdir()
    for number in range(100):
        (folder / f"{number:03}.jpg").write_bytes(saved(IMAGES[number % 8].resize((90 + number, 200 - number))))
    for name, content in unusual().items():
        (folder / f"050{name}.jpg").write_bytes(content)
    return folder


@pytest.fixture
def decoded(monkeypatch):
    """The files that go to torchvision, once every job counts as long and every device as one that decodes."""
    files, real = [], jpeg.decode_jpeg
    monkeypatch.setattr(jpeg, "decode_jpeg", lambda some, *rest: files.extend(some) or real(some, *rest))
    monkeypatch.setattr(devices, "decodes_jpegs", lambda device: True)
    monkeypatch.setattr(devices, "has_bfloat16", lambda device: False)  # a GPU takes float16, which rounds less
    monkeypatch.setattr(extractor, "LONG_JOB", 1)
    return files


def embedded(source, store, features, device="cpu"):
    report = memesift.embed(source, store=store, features=features, device=device)
    with Store(store) as opened:
        memes = list(opened.memes)
        columns = [[value.array for value in opened.values(one, memes)] for one in opened.features.named().values()]
    return [problem.id for problem in report.problems], [l2_normalise(np.array(column)) for column in columns]


def by_pillow(monkeypatch, *job):
    with monkeypatch.context() as patch:
        patch.setattr(devices, "decodes_jpegs", lambda device: False)
        return embedded(*job)


def test_only_plain_jpegs_are_the_devices():
    assert image_decoding.is_plain_jpeg(saved(IMAGES[0]))
    assert [name for name, content in unusual().items() if image_decoding.is_plain_jpeg(content)] == []


@pytest.mark.parametrize("device", DEVICES)
def test_each_is_decoded_once_for_all_towers_and_gives_pillows_vectors(
    tiny, uploads, tmp_path, decoded, monkeypatch, device
):
    features = f"image={tiny['siglip']},image.clip={tiny['clip']}"
    problems, vectors = embedded(uploads, tmp_path / "device", features, device)
    assert len(decoded) == 100 + 2 * 32  # and the probes
    expected_problems, expected = by_pillow(monkeypatch, uploads, tmp_path / "pillow", features)
    assert problems == expected_problems == ["050cut.jpg"]
    assert min((ours * theirs).sum(axis=1).min() for ours, theirs in zip(vectors, expected, strict=True)) > 0.999


@pytest.mark.parametrize("fault", ["other pixels", "an error"])
def test_pillow_takes_over_from_a_decoder_that_disagrees(tiny, uploads, tmp_path, decoded, monkeypatch, fault):
    def faulty(*arguments, real=jpeg.decode_jpeg):
        images = real(*arguments)
        if fault == "an error":
            raise RuntimeError("nvjpegDecodeBatched failed")
        return [255 - image for image in images]

    monkeypatch.setattr(jpeg, "decode_jpeg", faulty)
    job = f"image={tiny['siglip']}"
    found, expected = embedded(uploads, tmp_path / "a", job), by_pillow(monkeypatch, uploads, tmp_path / "b", job)
    assert 0 < len(decoded) < 100
    assert np.array_equal(found[1], expected[1])


@pytest.mark.parametrize("more", [",pdq", "+inpaint"])
def test_a_feature_that_needs_pillow_keeps_the_image_in_the_workers(tiny, uploads, tmp_path, decoded, more):
    files, features = sorted(uploads.iterdir())[:2], f"image={tiny['siglip']}{more}"
    assert memesift.embed(files, store=tmp_path / "s", features=features, device="cpu").imported == 2
    assert decoded == []


@pytest.mark.parametrize("device", DEVICES)
def test_on_real_memes_with_real_weights(shared, default_checkpoints, tmp_path, decoded, monkeypatch, device):
    monkeypatch.setattr("memesift.pipeline.embed.cache_built_in", lambda *_: [])
    monkeypatch.setattr("memesift.pipeline.engine.device_decoding._PROBES", 2)
    (tmp_path / "memes").mkdir()
    for pattern in ("harmeme/images/*", "multioff/Labelled Images/*", "multi3hate/memes/de/*"):
        for file in sorted(shared.glob(pattern))[:4]:
            shutil.copy(file, tmp_path / "memes")
    _, (vectors,) = embedded(tmp_path / "memes", tmp_path / "device", "image", device)
    _, (expected,) = by_pillow(monkeypatch, tmp_path / "memes", tmp_path / "pillow", "image")
    assert len(decoded) == 12 + 2
    assert (vectors * expected).sum(axis=1).min() > 0.999

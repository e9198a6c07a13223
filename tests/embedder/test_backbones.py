"""`image` with a vision backbone that has no text tower."""

import numpy as np
import pytest
import timm
import torch
import transformers

import memesift
from memesift._core.records import l2_normalise
from memesift.embedder.runtime import devices
from memesift.embedder.runtime.probes import probes
from tests.embedder.helpers import encode, encoder

IMAGES = [image.resize((90 + 30 * number, 100)) for number, image in enumerate(probes(2))]
VIT = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 32, "patch_size": 8}
CNN = {"hidden_sizes": [8, 16], "depths": [1, 1]}
BACKBONES = {
    "dinov2": (transformers.Dinov2Model, VIT, lambda model, x: model(x).pooler_output),
    "no pooler": (transformers.ViTForImageClassification, VIT, lambda model, x: model.vit(x).last_hidden_state[:, 0]),
    "resnet": (transformers.ResNetModel, CNN, lambda model, x: model(x).pooler_output.flatten(1)),
    "mae": (transformers.ViTMAEModel, VIT | {"mask_ratio": 0.0}, lambda model, x: model(x).last_hidden_state[:, 0]),
}


@pytest.fixture(autouse=True)
def float32(monkeypatch):
    monkeypatch.setattr(devices, "has_bfloat16", lambda device: False)


def saved(folder, kind):
    architecture, config, pool = BACKBONES[kind]
    model = architecture(architecture.config_class(**config)).eval()
    processor = transformers.ViTImageProcessor(size={"height": 32, "width": 32})
    with torch.no_grad():
        expected = pool(model, processor(images=IMAGES, return_tensors="pt").pixel_values).numpy()
    model.config.mask_ratio = 0.75
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return expected


@pytest.mark.parametrize("kind", BACKBONES)
def test_transformers(tmp_path, kind):
    expected = saved(tmp_path, kind)
    vectors = np.array([value.array for value in encode(encoder(f"image={tmp_path}"), IMAGES)])
    assert vectors == pytest.approx(expected, abs=1e-4)


def test_timm(tiny):
    network = timm.create_model(f"local-dir:{tiny['cnn']}", pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    expected = network(torch.stack(list(map(transform, IMAGES)))).detach().numpy()
    vectors = np.array([value.array for value in encode(encoder(f"image={tiny['cnn']}"), IMAGES)])
    assert l2_normalise(vectors) == pytest.approx(l2_normalise(expected), abs=1e-4)
    memesift.check_encoder("image", str(tiny["cnn"]))


def test_the_policy_does_without_it_and_says_so(store, labels, tmp_path):
    memesift.embed(store=store, features="image.dino=facebook/dinov2-small")
    note = "the policy does without `image.dino`: there is no text tower to embed its lines"
    report = memesift.train(store=store, out=tmp_path / "m", head="policy")
    assert report.features == ["image", "sbert", "stance"]
    assert note in report.notes
    assert note in memesift.compare(store=store, heads="auto", seeds=1).notes
    assert memesift.train(store=store, out=tmp_path / "m", features="image.dino").held_out.auroc == 1
    assert next(memesift.score(labels, model=tmp_path / "m", fast=True)).decision == "allow"
    for call in (
        lambda: memesift.train(store=store, out=tmp_path / "m", head="policy", features="image.dino"),
        lambda: memesift.similar(store=store, text="red", by="image.dino"),
        lambda: memesift.embed(store=store, features="tags.dino"),
    ):
        with pytest.raises(memesift.InputError, match="text tower"):
            call()
    with pytest.raises(memesift.InputError, match="fast is for SigLIP"):
        memesift.embed(store=store, features="image.quick=facebook/dinov2-small+fast")

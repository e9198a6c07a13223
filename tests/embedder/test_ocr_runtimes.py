"""OCR's torch modules, run on the CPU, against ONNX Runtime."""

import random
import threading

import numpy as np
import onnx
import pytest
import torch
from PIL import Image, ImageDraw, ImageFont

from memesift._core.errors import InputError
from memesift.embedder.encoders.ocr import _bundled
from memesift.embedder.ocr import networks
from memesift.embedder.ocr.onnx_module import OnnxModule
from memesift.embedder.ocr.padding import PaddingMask
from memesift.embedder.ocr.pages import LINE_HEIGHT, Line
from memesift.embedder.ocr.torch_networks import TorchNetworks
from memesift.embedder.runner import Runner
from memesift.embedder.runtime import devices
from memesift.pipeline.demo import draw
from memesift.pipeline.engine.feature_specs import ocr_identity
from memesift.pipeline.engine.timing import Stopwatch
from memesift.pipeline.engine.workers import Workers

FILES = networks.ModelFiles.find(_bundled(), None)
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))]


def read(images, map=map):
    runner = Runner("cpu")
    ocr = ocr_identity()
    return runner.encode(ocr, [runner.prepare(ocr, image) for image in images], map)


def word_boxes(values):
    return np.array([word["box"] for value in values for word in value.details["words"]])


def use_torch(monkeypatch, device="cpu"):
    monkeypatch.setattr(networks, "load", lambda files, *_, **__: TorchNetworks(files, torch.device(device)))


@pytest.mark.usefixtures("two_cores")
@pytest.mark.parametrize("device", DEVICES)
def test_torch_reads_what_onnx_runtime_does_with_workers_between_its_networks(monkeypatch, device):
    page = Image.new("RGB", (640, 300), "white")
    for row in range(8):
        line = " ".join(["the bus is late again"] * 3)[: 7 + 8 * row]
        ImageDraw.Draw(page).text((10, 10 + 35 * row), line, "black", ImageFont.load_default(20))
    memes = [draw(False, text, random.Random(0)) for text in ("hello there\nsunny day", "rain\nall afternoon long")]
    images = [*memes, page, Image.new("RGB", (20, 9))]
    expected = read(images)
    use_torch(monkeypatch, device)
    workers = Workers(Stopwatch())
    workers.start_processes()
    try:
        actual = read(images, workers.map)
    finally:
        workers.close()
    assert [value.text.count("\n") for value in expected] == [1, 1, 7, 0]
    assert [value.text for value in actual] == [value.text for value in expected]
    assert np.abs(word_boxes(actual) - word_boxes(expected)).max() <= 2


def test_on_real_memes(shared, monkeypatch):
    images = [Image.open(file).convert("RGB") for file in sorted(shared.glob("multi3hate/memes/de/*"))[:8]]
    expected = [value.text for value in read(images)]
    use_torch(monkeypatch)
    assert all(expected)
    assert [value.text for value in read(images)] == expected


def test_lines_of_several_widths_share_a_batch_and_read_as_they_do_alone():
    rng = np.random.default_rng(0)
    widths = (321, 350, 384)
    noise = [rng.integers(256, size=(LINE_HEIGHT, width - 20, 3), dtype=np.uint8) for width in widths]
    lines = []
    for pixels, width in zip(noise, widths, strict=True):
        lines.append(Line(pixels=pixels, shape=pixels.shape[:2], padded_ratio=width / LINE_HEIGHT))
    (together,) = TorchNetworks(FILES, torch.device("cpu")).recognise([lines], 50)
    alone = [line for (line,) in networks.OnnxNetworks(FILES).recognise([[line] for line in lines], 50)]
    for ours, theirs in zip(together, alone, strict=True):
        assert ours[0].tolist() == theirs[0].tolist()
        assert ours[1] == pytest.approx(theirs[1], abs=1e-3)


def test_a_recogniser_that_padding_changes_is_refused(monkeypatch):
    real = PaddingMask.run
    monkeypatch.setattr(
        PaddingMask, "run", lambda self, operator, *rest: real(self, operator.replace("Reduce", ""), *rest)
    )
    with pytest.raises(NotImplementedError, match="padding changes"):
        TorchNetworks(FILES, torch.device("cpu"))


def test_a_network_with_other_operators_stays_on_onnx_runtime(tmp_path, monkeypatch, caplog):
    model = onnx.load(FILES.recogniser)
    next(node for node in model.graph.node if node.op_type == "Relu").op_type = "Softplus"
    onnx.save(model, tmp_path / "my_rec.onnx")
    monkeypatch.setattr(devices, "choose", lambda name: torch.device("cuda"))
    monkeypatch.setattr(torch.nn.Module, "to", lambda self, device: self)
    chosen = networks.load(networks.ModelFiles.find(_bundled(), tmp_path), "auto", fast=False)
    assert isinstance(chosen, networks.OnnxNetworks)
    assert "has the operator Softplus" in caplog.text


@pytest.mark.parametrize("name", ["gpu", "cpu:", "cpu:00", "cuda:x"])
def test_a_malformed_device_is_refused(name):
    with pytest.raises(InputError, match=f'device="{name}": expected auto'):
        networks.load(FILES, name, fast=False)


def test_a_network_in_an_old_opset_runs_in_torch(tmp_path):
    weights = np.random.default_rng(0).normal(size=(2, 3, 3, 3)).astype("f4")
    nodes = [
        onnx.helper.make_node("Conv", ["x", "w"], ["convolved"], kernel_shape=[3, 3]),
        onnx.helper.make_node("Slice", ["convolved"], ["y"], starts=[1], ends=[4], axes=[3]),
    ]
    given = onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1, 3, 8, 8])
    made = onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [1, 2, 6, 3])
    graph = onnx.helper.make_graph(nodes, "old", [given], [made], [onnx.numpy_helper.from_array(weights, "w")])
    onnx.save(onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 7)]), tmp_path / "old.onnx")
    pixels = torch.arange(192.0).reshape(1, 3, 8, 8)
    expected = torch.conv2d(pixels, torch.from_numpy(weights))[..., 1:4]
    torch.testing.assert_close(OnnxModule(tmp_path / "old.onnx")(pixels), expected)


@pytest.mark.parametrize("fast", [False, True])
def test_pages_of_any_size_reach_the_detector_in_eight_shapes(fast):
    runner = Runner("cpu")
    ocr = ocr_identity(fast=fast)
    sizes = np.exp(np.random.default_rng(0).uniform(3, 7.8, size=(60, 2))).astype(int).tolist()
    scans = [runner.prepare(ocr, Image.new("RGB", size)) for size in sizes]
    pages = [page for scan in scans for page in scan.pages]
    shapes = {detector_input.pixels.shape for page in pages for detector_input in page.inputs}
    assert 4 <= len(shapes) <= 8


@pytest.mark.parametrize("size", [(1500, 500), (390, 1941), (1080, 1920), (1920, 1080), (1080, 1350)])
def test_a_banner_or_a_screenshot_is_not_padded_to_a_far_larger_shape(size):
    page = Runner("cpu").prepare(ocr_identity(), Image.new("RGB", size)).pages[0]
    (detector_input,) = page.inputs
    height, width, _ = detector_input.pixels.shape
    assert height * width < 1.3 * size[0] * size[1]


def test_ocr_keeps_its_threads_from_batch_to_batch(monkeypatch):
    threads = set()
    detect = networks.OnnxNetworks.detect

    def record_thread(*arguments):
        threads.add(threading.current_thread())
        return detect(*arguments)

    monkeypatch.setattr(networks.OnnxNetworks, "detect", record_thread)
    runner = Runner("cpu")
    ocr = ocr_identity(fast=True)
    count = runner.encoder(ocr).reader.networks.threads
    for _ in range(count + 1):
        runner.encode(ocr, [runner.prepare(ocr, Image.new("RGB", (64, 64)))])
    assert 1 <= len(threads) <= count

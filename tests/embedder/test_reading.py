"""What OCR reads of images that are turned, long, transparent, tiny, in panels or in other scripts."""

import io
import math
import random

import numpy as np
import onnx
import pytest
import yaml
from PIL import Image, ImageDraw, ImageFont

from memesift._core.errors import InputError
from memesift._core.regions import ORIENTATIONS, Region
from memesift.embedder import registry
from memesift.embedder.encoders.ocr import Ocr, _bundled
from memesift.embedder.ocr import recognisers
from memesift.embedder.ocr.model_files import ModelFiles
from memesift.embedder.ocr.reading_order import reading_order
from memesift.embedder.ocr.text_boxes import in_logical_order
from memesift.pipeline.demo import draw
from memesift.pipeline.engine.feature_specs import ocr_identity
from memesift.sources import image_decoding
from tests.generated import sentences


@pytest.fixture(scope="module")
def ocr():
    return registry.load(ocr_identity(), "cpu")


def read(ocr, image):
    """Return the text and the details that OCR gives for an image, after a round trip through PNG."""
    file = io.BytesIO()
    image.save(file, "PNG", compress_level=1)
    encoded = ocr.encode([ocr.preprocess(image_decoding.decode(file.getvalue()))])
    return encoded.texts[0], encoded.details[0]


def printed(size, lines, background="white", ink="black", font_size=26):
    """Return an image with each of `lines` written at the position that is its key."""
    image = Image.new("RGBA", size, background)
    for place, line in lines.items():
        ImageDraw.Draw(image).text(place, line, ink, ImageFont.load_default(font_size))
    return image


@pytest.mark.parametrize("seeds", [range(20), pytest.param(range(20, 40), marks=pytest.mark.slow)])
def test_any_background_orientation_size_and_aspect_is_read_or_else_marked(ocr, seeds):
    marked = []
    misread_in_silence = []
    for seed in seeds:
        image, sentence = sentences.drawn(random.Random(seed), max_pixels=1_500_000)
        text, details = read(ocr, image)
        if sentences.is_read(sentence, text):
            continue
        if details["unread"]:
            marked.append(seed)
        else:
            misread_in_silence.append(seed)
    assert misread_in_silence == []
    assert len(marked) <= 1


@pytest.mark.parametrize("turn", [name for name in ORIENTATIONS if name])
def test_a_turned_meme_is_read_upright_and_its_view_undoes_the_turn(ocr, turn):
    meme = draw(False, "hello there\nsunny day", random.Random(0))
    transposed = [meme.transpose(transposition) for transposition in Image.Transpose]
    lying = next(image for image in transposed if Region(orientation=turn).of(image) == meme)
    text, details = read(ocr, lying)
    assert text == "HELLO THERE\nSUNNY DAY"
    assert [line["turn"] for line in details["lines"]] == [turn] * 2


def test_a_mirrored_meme_under_an_upright_remark(ocr):
    page = printed((384, 460), {(20, 20): "my cousin sent me this"})
    page.paste(draw(False, "hello there\nsunny day", random.Random(0)).transpose(0), (0, 76))
    assert read(ocr, page)[0] == "my cousin sent me this\nHELLO THERE\nSUNNY DAY"


def test_a_long_screenshot_keeps_its_small_text(ocr):
    lines = {(30, top): f"the kettle is on shelf {top}" for top in (300, 1310, 1400, 6000, 11900)}
    text, details = read(ocr, printed((720, 12_000), lines))
    assert text.splitlines() == list(lines.values())
    assert 11_880 < details["words"][-1]["box"][1] < 11_920


def test_both_backgrounds_of_a_sticker_are_read(ocr):
    sticker = printed((500, 200), {(30, 30): "green apples in white"}, (0, 0, 0, 0), "white")
    sticker.alpha_composite(printed((500, 200), {(30, 130): "wet socks in black"}, (0, 0, 0, 0)))
    sticker.alpha_composite(printed((500, 200), {(30, 80): "seen on both"}, (0, 0, 0, 0), "red"))
    text, details = read(ocr, sticker)
    assert text == "green apples in white\nseen on both\nwet socks in black"
    assert details["plain"] == "seen on both\nwet socks in black"


def test_columns_and_cells_are_read_one_by_one(ocr):
    columns = printed((700, 200), {(30, 30): "I really love\nfresh apples", (400, 30): "Nobody likes\nwet socks"})
    text, details = read(ocr, columns)
    assert text == "I really love\nfresh apples\nNobody likes\nwet socks"
    assert details["plain"] == "I really love Nobody likes\nfresh apples wet socks"
    cells = Image.new("RGB", (600, 300))
    cells.paste(printed((300, 300), {(125, 20): "warm soup for", (30, 240): "a cold day"}, "gold"))
    cells.paste(printed((300, 300), {(6, 20): "cold milk for", (30, 240): "a warm day"}, "steelblue"), (300, 0))
    assert read(ocr, cells)[0] == "warm soup for\na cold day\ncold milk for\na warm day"


def test_a_rectangle_behind_a_caption_does_not_break_it_up(ocr):
    scene = Image.new("RGBA", (500, 400), "gold")
    scene.paste("steelblue", (150, 0, 500, 400))
    scene.alpha_composite(printed(scene.size, {(78, 20): "warm soup for you", (65, 340): "on this cold day"}, (0,) * 4))
    assert read(ocr, scene)[0].replace(" ", "") == "warmsoupforyou\nonthiscoldday"


@pytest.mark.parametrize("side", [24, 48, 80])
def test_a_thumbnail_is_too_small_to_judge(ocr, side):
    meme = draw(False, "hello there\nsunny day", random.Random(0))
    assert read(ocr, meme.resize((side, side)))[1]["unread"]
    assert not read(ocr, Image.new("RGB", (side, side), "red"))[1]["unread"]


def test_arabic_runs_from_right_to_left():
    words = "\u0635\u0628\u0627\u062d \u0627\u0644\u062e\u064a\u0631"
    assert in_logical_order(f"2024 {words[::-1]}") == f"{words} 2024"
    box = np.array([[0, 0], [90, 0], [90, 30], [0, 30]])
    corners = np.array([box, box + np.array([100, 0]), box + np.array([0, 35])])
    assert reading_order(corners, np.ones(3, bool)) == [[1, 0], [2]]
    assert reading_order(corners, np.zeros(3, bool)) == [[0, 1], [2]]


def recogniser(folder, letter, sign):
    """Save a recogniser in PaddleOCR's published form that reads one letter over and over.

    It is sure on a red background if `sign` is 1, and on a blue one if it is -1.
    """
    weights = np.zeros((3, 3, 48, 8), np.float32)
    weights[1, 0] = -sign / 48  # of blue
    weights[1, 2] = sign / 48  # of red
    pairs = np.zeros((3, 6), np.float32)
    pairs[1, 1] = 1  # the letter, and then a step of nothing
    constants = {"weights": weights, "pairs": pairs, "bias": np.float32([3, 0, 0, 9, 0, 0]), "shape": [0, -1, 3]}
    nodes = [
        onnx.helper.make_node("Conv", ["x", "weights"], ["a"], strides=[48, 8], kernel_shape=[48, 8]),
        onnx.helper.make_node("Transpose", ["a"], ["b"], perm=[0, 3, 2, 1]),
        onnx.helper.make_node("MatMul", ["b", "pairs"], ["c"]),
        onnx.helper.make_node("Add", ["c", "bias"], ["d"]),
        onnx.helper.make_node("Reshape", ["d", "shape"], ["e"]),
        onnx.helper.make_node("Softmax", ["e"], ["y"], axis=-1),
    ]
    inputs = [onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, None)]
    outputs = [onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)]
    arrays = [onnx.numpy_helper.from_array(np.array(value), name) for name, value in constants.items()]
    graph = onnx.helper.make_graph(nodes, "small", inputs, outputs, arrays)
    opsets = [onnx.helper.make_opsetid("", 13)]
    folder.mkdir(parents=True)
    onnx.save(onnx.helper.make_model(graph, opset_imports=opsets, ir_version=8), folder / "inference.onnx")
    (folder / "inference.yml").write_text(yaml.safe_dump({"PostProcess": {"character_dict": [letter]}}), "utf-8")
    return folder


def test_each_line_goes_to_the_recogniser_that_reads_it_best(tmp_path, monkeypatch):
    hub = {
        "PaddlePaddle/cyrillic_PP-OCRv5_mobile_rec_onnx": recogniser(tmp_path / "c0ffee", "\u0436", 1),
        "PaddlePaddle/th_PP-OCRv5_mobile_rec_onnx": recogniser(tmp_path / "decade", "\u0e01", -1),
    }
    monkeypatch.setattr("memesift.embedder.checkpoints.hub.snapshot", lambda name, *_: hub[name])
    identity = ocr_identity(None, "th, RU,uk,en")
    assert identity.checkpoint == "cyrillic+th"
    assert identity.revision.split("+")[1:] == ["c0ffee", "decade"]
    assert ocr_identity({"ocr": identity}) == identity
    assert ocr_identity(None, "ru") != identity
    assert ocr_identity(None, "ru") != ocr_identity(None, "en,de")
    page = Image.new("RGB", (400, 300))
    for row, background in enumerate(["red", "white", "#4040ff"]):
        page.paste(printed((400, 100), {(30, 30): "the bus is late"}, background), (0, 100 * row))
    first, second, third = read(registry.load(identity, "cpu"), page)[0].splitlines()
    assert set(first) == {"\u0436"}
    assert second == "the bus is late"
    assert set(third) == {"\u0e01"}


def test_a_recogniser_as_paddleocr_publishes_it(tmp_path):
    model = onnx.load(next(_bundled().glob("*rec*.onnx")))
    (characters,) = (entry.value.splitlines() for entry in model.metadata_props if entry.key == "character")
    del model.metadata_props[:]
    onnx.save(model, tmp_path / "inference.onnx")
    (tmp_path / "inference.yml").write_text(yaml.safe_dump({"PostProcess": {"character_dict": characters}}), "utf-8")
    custom = registry.load(ocr_identity(None, tmp_path), "cpu")
    assert read(custom, printed((400, 100), {(30, 30): "bus 42 is late"}))[0] == "bus 42 is late"


def test_a_byte_order_mark_is_no_character_of_an_alphabet(tmp_path):
    file = recogniser(tmp_path / "own", "a", 1) / "inference.onnx"
    (tmp_path / "letters.txt").write_bytes("\ufeff\u0436\r\nb\r\n".encode())
    assert ModelFiles(file, file, tmp_path / "letters.txt").alphabet() == "\u0436\nb"


def test_a_language_that_no_recogniser_reads_is_refused():
    with pytest.raises(InputError, match="None reads 'he'"):
        recognisers.scripts_of("ru,he")


def test_the_plain_reading_is_what_the_full_one_keeps_of_it(ocr, shared):
    plain = registry.load(Ocr(ocr.identity).plain(), "cpu")
    ocr = registry.load(Ocr(ocr.identity).earlier_versions()[0], "cpu")  # whose detector sees the same shapes
    for file in sorted(shared.glob("multioff/Labelled Images/*"))[:4]:
        image = Image.open(file)
        text, details = read(ocr, image)
        assert details.get("plain", text) == read(plain, image)[0]


def arched(text, degrees, size=34, side=600):
    """Return an image with the text on an arch that spans this many degrees."""
    image = Image.new("RGB", (side, side), "white")
    font = ImageFont.load_default(size)
    length = font.getlength(text)
    radius = length / math.radians(degrees)
    for place, letter in enumerate(text):
        angle = (font.getlength(text[:place]) + font.getlength(letter) / 2 - length / 2) / radius
        glyph = Image.new("RGBA", (2 * size, 2 * size))
        ImageDraw.Draw(glyph).text((size, size), letter, "black", font, "mm")
        glyph = glyph.rotate(-math.degrees(angle), Image.Resampling.BICUBIC)
        left = side / 2 + radius * math.sin(angle) - size
        top = 150 + radius * (1 - math.cos(angle)) - size
        image.paste(glyph, (round(left), round(top)), glyph)
    return image


@pytest.mark.parametrize(("degrees", "size"), [(25, 34), (55, 34), (90, 34), (170, 34), (300, 34), (55, 44)])
def test_text_on_an_arch_is_read_or_else_marked(ocr, degrees, size):
    text, details = read(ocr, arched("THE SNAILS ATE MY LETTUCE", degrees, size))
    assert details["unread"] or text.replace(" ", "") == "THESNAILSATEMYLETTUCE"


def test_shapes_without_text_are_not_taken_for_a_curved_line(ocr):
    rng = random.Random(0)
    for _ in range(8):
        image = Image.new("RGB", (224, 224), tuple(rng.randbytes(3)))
        for _ in range(12):
            left, top = rng.sample(range(-20, 224), 2)
            width, height = rng.sample(range(28, 90), 2)
            ImageDraw.Draw(image).ellipse((left, top, left + width, top + height), tuple(rng.randbytes(3)))
        assert not read(ocr, image)[1]["unread"]


@pytest.mark.parametrize("line", ["Сегодня хорошая погода", "הגשם יורד בגן היום", "الطقس جميل اليوم جدا", None])
def test_one_line_of_another_script_among_three_is_unread(ocr, line):
    try:
        font = ImageFont.truetype("DejaVuSans.ttf", 34)
    except OSError:
        pytest.skip("needs the font DejaVu Sans")
    image = Image.new("RGB", (600, 600), "white")
    for row, words in enumerate(["THE BUS IS LATE AGAIN", "AND IT RAINS ALL DAY", line or "", "BUT WE HAVE SOME TEA"]):
        ImageDraw.Draw(image).text((30, 100 + 90 * row), words, "black", font)
    assert read(ocr, image)[1]["unread"] == bool(line)

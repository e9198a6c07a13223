"""An image's views, and banks that look into them. OCR is real here, and the image encoder sees colours."""

import io
import json
import random

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageDraw, ImageFont, ImageOps

import memesift
from memesift._core.regions import PDQ_ORIENTATIONS, Region
from memesift.embedder import registry
from memesift.embedder.encoders.pdq import hex_of
from memesift.embedder.pdq_hash import dihedral_pdq, pdq
from memesift.pipeline.views.viewer import MAX_REGIONS
from memesift.sources.frames import other_frames
from tests import fakes
from tests.fakes import BLUE, RED
from tests.generated import frames

WORDS = "THE BUS IS LATE\nAND IT RAINS"


@pytest.fixture
def real_ocr(model, monkeypatch):
    load_fake = registry.load

    def load(identity, device):
        loader = fakes._load if identity.encoder == "ocr" else load_fake
        return loader(identity, device)

    monkeypatch.setattr(registry, "load", load)


def meme(colour, seed=0, text=WORDS, side=384):
    """Draw a textured square of this colour, with a line of text at the top and at the bottom."""
    rng = np.random.default_rng(seed)
    noises = (Image.fromarray(rng.integers(256, size=(n, n), dtype=np.uint8)) for n in (9, 70))
    coarse, fine = (noise.resize((side, side), Image.Resampling.BICUBIC) for noise in noises)
    shade = np.asarray(Image.blend(coarse, fine, 0.3), dtype=int)[..., None] - 128
    image = Image.fromarray((shade + colour).clip(0, 255).astype(np.uint8))
    style = {"font": ImageFont.load_default(side / 11), "anchor": "mm", "stroke_width": 2, "stroke_fill": "black"}
    for line, middle in zip(text.splitlines(), (0.12, 0.88), strict=False):
        ImageDraw.Draw(image).text((side / 2, middle * side), line, "white", **style)
    return image


def on_page(image, remark="", background=(20, 20, 120)):
    """Put an image on a larger page under a remark, as in a screenshot."""
    page = Image.new("RGB", (600, 1100), background)
    page.paste(image, (100, 300))
    ImageDraw.Draw(page).text((100, 200), remark, "white", ImageFont.load_default(26))
    return page


def collage(cells, across):
    side = cells[0].width
    page = Image.new("RGB", (across * side, len(cells) // across * side))
    for place, cell in enumerate(cells):
        page.paste(cell, (place % across * side, place // across * side))
    return page


def scored(model, *inputs, **options):
    with memesift.Scorer(model, **options) as scorer:
        return list(scorer.score(inputs))


def is_near(view, box):
    """Tell whether a view's name is that of a panel within four pixels of this box."""
    return view.startswith("panel") and np.abs(np.subtract(Region.named(view).box, box)).max() <= 4


@pytest.fixture
def seen(monkeypatch):
    """Return a list that collects the pixels of every image that is encoded."""
    images = []
    real = fakes.Pixels.encode

    def encode(self, batch):
        images.extend(batch)
        return real(self, batch)

    monkeypatch.setattr(fakes.Pixels, "encode", encode)
    return images


@pytest.mark.usefixtures("real_ocr")
def test_an_ordinary_meme_has_one_view(model, seen):
    (result,) = scored(model, meme(RED))
    assert result.decision == "review"
    assert result.view is None
    assert result.text == WORDS
    assert len(seen) == 1


@pytest.mark.usefixtures("real_ocr")
def test_the_meme_in_a_screenshot_or_a_collage_decides(model):
    cells = [meme(RED if n == 2 else BLUE, n, f"CELL NUMBER {n + 1}\nOF THE COLLAGE") for n in range(4)]
    shot, grid, harmless = scored(model, on_page(meme(RED), "look at this"), collage(cells, 2), on_page(meme(BLUE)))
    assert [result.decision for result in (shot, grid, harmless)] == ["review", "review", "allow"]
    assert is_near(shot.view, (100, 300, 484, 684))
    assert shot.text == f"look at this\n{WORDS}"
    assert is_near(grid.view, (0, 384, 384, 768))
    assert grid.text == "\n".join(f"CELL NUMBER {n + 1}\nOF THE COLLAGE" for n in range(4))


@pytest.mark.usefixtures("real_ocr")
def test_a_turned_meme_scores_as_the_upright_one_and_is_trained_on_the_same_text(model, store, tmp_path):
    file = tmp_path / "turned.png"
    meme(RED).transpose(Image.Transpose.ROTATE_90).save(file)
    upright, turned = scored(model, meme(RED), file)
    assert turned.view == "turned left"
    assert turned.text == WORDS
    assert turned.score == pytest.approx(upright.score)
    memesift.embed(file, store=store, dataset="new")
    assert memesift.explain("turned.png", model=model, store=store, method="cached").view == "turned left"
    memesift.export(store=store, out=tmp_path / "all.parquet")
    assert pd.read_parquet(tmp_path / "all.parquet").set_index("id").text["turned.png"] == WORDS


def test_a_sticker_is_seen_on_a_dark_background_too(model, seen):
    sticker = Image.new("RGBA", (64, 64), (255, 255, 255, 0))
    sticker.paste((255, 255, 255, 255), (0, 0, 32, 64))
    scored(model, (sticker, "cool"), (Image.new("RGBA", (64, 64), "black"), "cool"))
    assert sorted(round(float(pixels.mean()), 1) for pixels in seen) == [-0.5, 0, 0.5]


def test_a_long_image_is_seen_in_tiles_up_to_the_limit(model, seen):
    scored(model, (collage([ImageOps.expand(meme(BLUE, n, "", 320), 9, "white") for n in range(12)], 1), "a square"))
    assert len(seen) == MAX_REGIONS
    strip = Image.new("RGB", (100, 4000), BLUE)
    strip.paste(meme(RED, side=100).resize((100, 600)), (0, 2300))
    (result,) = scored(model, (strip, "a square"))
    assert result.decision == "review"
    assert result.view == "tile 0,2360,100,2840"


def test_a_model_of_format_1_scores_as_a_new_one(model):
    image = on_page(meme(RED))
    (new,) = scored(model, image)
    file = model / "model.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"memesift_model": 1}))
    (old,) = scored(model, image)
    assert old.view.startswith("panel")
    assert old.decision == new.decision
    assert old.score == new.score
    assert old.view == new.view


def test_explain_shows_the_view_that_decided(model, tmp_path):
    file = tmp_path / "shot.png"
    on_page(meme(RED)).save(file)
    explanation = memesift.explain(file, model=model, text="a square", out=tmp_path / "page.html")
    assert is_near(explanation.view, (100, 300, 484, 684))
    assert explanation.score == pytest.approx(scored(model, (file, "a square"), trust_text=True)[0].score, abs=1e-4)
    assert max(max(region.box) for region in explanation.regions) <= 390
    assert f"The view that decided: {explanation.view}" in (tmp_path / "page.html").read_text()


def test_views_leave_nothing_in_a_store(model, store, tmp_path):
    before = memesift.info(store=store).memes
    file = tmp_path / "shot.png"
    on_page(meme(RED)).save(file)
    (result,) = memesift.score(file, model=model, store=store)
    assert result.view
    assert memesift.info(store=store).memes == before + 1
    memesift.forget(result.kept_as, store=store)
    assert b"is_inset" not in fakes.everything(store)


def listed(store, tmp_path, image, action="block", text=WORDS):
    """Put an image in a bank by way of a hash list, so that only PDQ and the text can find it."""
    line = f"pdq_ocr {hex_of(pdq(np.array(image))[0])},{' '.join(text.split())}"
    (tmp_path / "list.txt").write_text(line)
    memesift.Banks(store).add(action, hashes=tmp_path / "list.txt", action=action)


def matched(results):
    """Return each result's decision, with whether its match is certain, or None if it has no match."""
    return [(result.decision, result.match and result.match.certain) for result in results]


@pytest.mark.usefixtures("real_ocr")
def test_a_known_meme_is_found_in_a_frame_and_words_around_it_go_to_review(model, store, tmp_path):
    known = meme(BLUE)
    listed(store, tmp_path, known)
    bare = [ImageOps.mirror(known), known.rotate(90), on_page(known), on_page(ImageOps.mirror(known))]
    assert matched(scored(model, *bare, store=store)) == [("block", True)] * 4
    remarked = on_page(known, "not ok"), frames.caption_bar(known, [], random.Random(0))
    beside = collage([meme(BLUE, 5, "TEA FOR TWO\nON THE LAWN"), known], 2)
    assert matched(scored(model, *remarked, beside, store=store)) == [("review", False)] * 3
    reworded = meme(BLUE, text="SOUP FOR LUNCH\nWITH SOME BREAD")
    assert matched(scored(model, on_page(reworded), ImageOps.mirror(reworded), store=store)) == [("allow", None)] * 2


@pytest.mark.usefixtures("real_ocr")
def test_a_given_text_hides_no_framed_match(model, store, tmp_path):
    known = meme(BLUE)
    listed(store, tmp_path, known)
    results = scored(model, (on_page(known.rotate(180)), "cool"), (known.rotate(270), "cool"), store=store)
    assert matched(results) == [("block", True)] * 2
    assert [Region.named(result.view).orientation for result in results] == ["upside down", "turned right"]


@pytest.mark.usefixtures("real_ocr")
def test_an_entry_to_allow_clears_no_more_than_itself(model, store, tmp_path):
    fine = meme(RED)
    listed(store, tmp_path, fine, "allow")
    sticker = fine.convert("RGBA")
    sticker.paste((0, 0, 0, 0), (180, 180, 200, 200))
    results = scored(model, fine, collage([fine, meme(RED, 3, "")], 2), sticker, store=store)
    assert matched(results) == [("allow", True), ("review", False), ("review", False)]


def test_an_entry_to_allow_does_not_clear_a_small_image_that_was_pasted_in(model, store, tmp_path):
    fine = meme(BLUE, 7, "", side=2400)
    fine.save(tmp_path / "fine.png")
    memesift.Banks(store).add("allow", tmp_path / "fine.png", action="allow")
    pasted = fine.copy()
    pasted.paste(ImageOps.expand(meme(RED, 4, "", side=310), 4, "white"), (2082, 2082))
    assert matched(scored(model, fine, (pasted, "printed blue"), store=store)) == [("allow", True), ("review", False)]


@pytest.mark.usefixtures("real_ocr")
def test_a_known_meme_is_found_in_any_of_nine_cells_whatever_text_is_given(model, store, tmp_path):
    cells = [meme(BLUE, n, WORDS if n == 7 else "", side=280) for n in range(9)]
    listed(store, tmp_path, cells[7])
    grid = collage(cells, 3)
    assert matched(scored(model, grid, (grid, "cool"), store=store)) == [("review", False)] * 2
    file = tmp_path / "grid.png"
    grid.save(file)
    assert is_near(memesift.explain(file, model=model, store=store, method="cached").view, (280, 560, 560, 840))


@pytest.mark.usefixtures("real_ocr")
def test_a_credit_up_the_side_leaves_the_upright_image_in_view(model, seen):
    photo = meme(BLUE, text="", side=500).rotate(-90)
    ImageDraw.Draw(photo).text((20, 470), "photo by someone", "white", ImageFont.load_default(18))
    photo = photo.rotate(90)
    (result,) = scored(model, photo)
    assert result.text == "photo by someone"
    assert any(np.array_equal(pixels, fakes.thumbnail(photo)) for pixels in seen)


def test_naming_an_ocr_reads_stored_texts_again(model, store, tmp_path, monkeypatch):
    memesift.embed(fakes.square(tmp_path / "new/a.png", RED, 200), store=store)
    (tmp_path / "other").mkdir()
    (tmp_path / "other/rec.onnx").touch()
    monkeypatch.setattr(fakes.FakeOcr, "encode", lambda self, batch: ["a better reading"] * len(batch))
    assert "1 text that OCR had read" in memesift.embed(store=store, ocr=tmp_path / "other").notes[0]
    memesift.train(store=store, out=model)
    assert json.loads((model / "model.json").read_text())["ocr"] == str(tmp_path / "other")
    assert memesift.similar(text="a better reading", store=store, k=1).neighbours[0].text == "a better reading"


@pytest.mark.parametrize("ink", ["white", "grey", "black"])
def test_any_ink_makes_a_transparent_frame_count(ink):
    stills = [Image.new("RGBA", (200, 100)) for _ in range(2)]
    ImageDraw.Draw(stills[1]).text((10, 30), "wet socks", ink, ImageFont.load_default(30))
    file = io.BytesIO()
    stills[0].save(file, "PNG", save_all=True, append_images=stills[1:])
    assert list(dict(other_frames(file.getvalue()))) == [1]


def test_a_match_in_an_unscored_view_outlasts_its_file(model, store, tmp_path):
    known = meme(BLUE)
    listed(store, tmp_path, known, text="printed blue")
    file = tmp_path / "turned.png"
    known.rotate(90).save(file)
    job = {"model": model, "store": store, "dataset": "new"}
    assert matched(memesift.score(file, **job)) == [("block", True)]
    assert matched(memesift.score(**job)) == [("block", True)]
    file.unlink()
    for _ in range(2):  # the first run must not lose the match for the second
        assert matched(memesift.score(**job)) == [("block", True)]
    memesift.Banks(store).drop("block")
    assert matched(memesift.score(**job)) == [("allow", None)]


@pytest.mark.parametrize("place", range(8))
def test_the_order_of_pdqs_orientations(place):
    image = meme(RED)
    upright = pdq(np.array(Region(orientation=PDQ_ORIENTATIONS[place]).of(image)))[0]
    assert (np.array(dihedral_pdq(np.array(image))[0]) != upright).sum(axis=1).argmin() == place


@pytest.mark.parametrize("form", ["turned by EXIF", "palette", "transparent", "CMYK"])
def test_a_hash_of_the_stored_array_matches(model, store, tmp_path, form):
    image = meme(BLUE)
    file = io.BytesIO()
    exif = Image.Exif()
    exif[0x0112] = 6 if form == "turned by EXIF" else 1
    image = {"palette": image.quantize(64), "CMYK": image.convert("CMYK")}.get(form, image)
    if form == "transparent":
        image.putalpha(Image.linear_gradient("L").resize(image.size).point(lambda level: 255 if level > 128 else 0))
    image.save(file, "JPEG" if form in ("CMYK", "turned by EXIF") else "PNG", exif=exif)
    array = np.atleast_3d(np.array(Image.open(file)))
    listed(store, tmp_path, array.repeat(3, axis=2) if form == "palette" else array[..., :3], text="")
    (result,) = scored(model, file.getvalue(), store=store)
    assert result.match.pdq_distance <= 31


@pytest.mark.parametrize("seed", range(10))
def test_a_caption_that_flashes_in_a_moving_scene_is_among_the_frames(seed):
    rng = random.Random(seed)
    scene = meme(BLUE, seed, "", side=900)
    step = (rng.randint(3, 12), rng.randint(0, 8))
    flash = rng.randrange(1, 40)
    stills = [scene.crop((n * step[0], n * step[1], n * step[0] + 320, n * step[1] + 240)) for n in range(40)]
    ImageDraw.Draw(stills[flash]).text((40, 190), "wet socks again", "white", ImageFont.load_default(18))
    file = io.BytesIO()
    stills[0].save(file, "GIF", save_all=True, append_images=stills[1:])
    assert flash in dict(other_frames(file.getvalue()))

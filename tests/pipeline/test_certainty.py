"""A bank is certain only of the same meme. OCR is real where words are drawn, and the image encoder sees colours."""

import io
import random

import pytest
from PIL import ImageDraw, ImageFont, ImageOps

import memesift
from memesift.moderation.banks import words
from memesift.moderation.banks.matching import MIN_TEXT
from memesift.store import Store
from tests.fakes import BLUE, FOREIGN, RED
from tests.generated import edits
from tests.pipeline.test_views import listed, matched, meme, real_ocr, scored  # noqa: F401

SAYING = "you can take the bus\nand it starts to rain"
CAPTION = "YOU CAN BAKE\nBREAD AT HOME"
CERTAIN = [("block", True)]
IN_DOUBT = [("review", False)]


@pytest.mark.parametrize(
    ("seen", "is_alike", "is_same"),
    [
        ("YOU CAN TAKE THEBUS, and it starts to rain!", True, True),
        ("you can take the bu5\nand lt stárts to rain", True, True),
        ("you can't take the bus\nand it starts to rain", True, False),
        ("you can take the bus\nand it starts to ruin", True, False),
        ("you can take the bus\nno\nand it starts to rain", True, False),
        (SAYING + "\nnobody should ever say a thing like this one, not even in jest", True, False),
        ("you can take the bus\nyou finish your book", False, False),
        ("", False, False),
    ],
)
def test_words_are_the_same_only_through_ocrs_slips(seen, is_alike, is_same):
    assert (words.similarity(SAYING, seen) >= MIN_TEXT) == is_alike
    assert words.are_same(SAYING, seen) == is_same


@pytest.mark.parametrize(
    ("seen", "is_slip"),
    [
        ("youjcan take 14 bvses", True),
        ("you can take", True),
        ("you can take 14 buses site.example", True),
        ("you can't take 14 buses", False),
        ("you can bake 14 buses", False),
        ("you can take 11 buses", False),
        ("no you can take 14 buses", False),
        ("you can take 14 xqzvw", False),
    ],
)
def test_where_the_pixels_agree_nonsense_and_lost_words_are_slips_and_other_words_are_not(seen, is_slip):
    assert words.differ_by_slips("you can take 14 buses", seen) == is_slip


@pytest.mark.parametrize(
    "line", ["@daily.laughs", "memefarm.example", "www.site.test", "https://site.test/a", "u/teapot"]
)
def test_a_watermark(line):
    assert words.is_watermark(line)


@pytest.mark.parametrize("line", ["NOT", "fake.it", "not.true", "@someone is lying", "see site.com", "LOL CORNER", "@"])
def test_what_is_no_watermark(line):
    assert not words.is_watermark(line)


def written_on(image, text, size=20, place=(130, 180)):
    changed = image.copy()
    ImageDraw.Draw(changed).text(
        place, text, "white", ImageFont.load_default(size), stroke_width=1, stroke_fill="black"
    )
    return changed


def with_ring(image, side):
    changed = image.copy()
    ImageDraw.Draw(changed).ellipse((200, 200, 200 + side, 200 + side), outline="yellow", width=2)
    return changed


def as_jpeg(image, quality):
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality)
    return file.getvalue()


def bank(store, tmp_path, image, action="block"):
    """Add the image to a bank as the file `known.png`, and return it."""
    image.save(tmp_path / "known.png")
    memesift.Banks(store).add("known", tmp_path / "known.png", action=action)
    return image


@pytest.mark.usefixtures("real_ocr")
def test_plain_reposts_are_certain(model, store, tmp_path):
    known = bank(store, tmp_path, meme(BLUE, text=CAPTION))
    reposts = [
        as_jpeg(known, 25),
        ImageOps.scale(known, 0.6),
        ImageOps.expand(known, 14, "black"),
        as_jpeg(ImageOps.expand(known, 37, "red"), 75),
        ImageOps.mirror(known),
        written_on(known, "@daily.laughs"),
    ]
    results = scored(model, *reposts, store=store)
    assert matched(results) == CERTAIN * 6
    assert max(result.match.pdq_distance for result in results) <= 31


@pytest.mark.usefixtures("real_ocr")
@pytest.mark.parametrize("by_hash", [False, True])
def test_words_that_were_added_or_changed_go_to_a_person(model, store, tmp_path, by_hash):
    known = meme(BLUE, text=CAPTION)
    if by_hash:
        listed(store, tmp_path, known, text=CAPTION)
    else:
        bank(store, tmp_path, known)
    changed = [written_on(known, text) for text in ("I condemn this meme", "NOT")]
    changed += [meme(BLUE, text=CAPTION.replace("CAN", "CAN'T"))]
    assert matched(scored(model, *changed, store=store)) == IN_DOUBT * 3
    (shouting,) = scored(model, written_on(known, "@THIS_IS_A_LIE", 48, (5, 160)), store=store)
    assert shouting.decision != "block"


@pytest.mark.usefixtures("real_ocr")
def test_another_handle_in_the_place_of_the_entrys_own_is_no_watermark(model, store, tmp_path):
    bank(store, tmp_path, written_on(meme(BLUE), "@teapot"))
    assert matched(scored(model, written_on(meme(BLUE), "@night_owl"), store=store)) == IN_DOUBT


def test_a_pale_sign_in_a_border_is_not_cut_off_with_it(model, store, tmp_path):
    bordered = ImageOps.expand(bank(store, tmp_path, meme(BLUE)), 60, "white")
    ImageDraw.Draw(bordered).line((10, 10, 50, 50), (255, 255, 150), 6)
    assert matched(scored(model, bordered, store=store)) == IN_DOUBT


def test_an_entry_to_allow_sees_a_thin_line_on_a_large_image(model, store, tmp_path):
    known = bank(store, tmp_path, meme(RED, side=1536), "allow")
    drawn_on = known.copy()
    ImageDraw.Draw(drawn_on).ellipse((700, 700, 756, 756), outline="black", width=2)
    assert matched(scored(model, as_jpeg(known, 40), drawn_on, store=store)) == [("allow", True), ("review", False)]


def test_a_sign_that_ocr_does_not_read_goes_to_a_person(model, store, tmp_path):
    known = bank(store, tmp_path, meme(BLUE))
    assert matched(scored(model, with_ring(known, 16), store=store)) == IN_DOUBT


def test_a_given_text_hides_no_objection(model, store, tmp_path):
    known = bank(store, tmp_path, meme(BLUE))
    (result,) = scored(model, (written_on(known, "NOT"), "printed blue"), store=store, trust_text=True)
    assert not result.match.certain


def test_a_later_frame_that_crosses_it_out_goes_to_a_person(model, store, tmp_path):
    known = bank(store, tmp_path, meme(BLUE))
    crossed = known.copy()
    ImageDraw.Draw(crossed).line((0, 0, 384, 384), "black", 12)
    known.save(tmp_path / "a.png", save_all=True, append_images=[crossed])
    assert matched(scored(model, tmp_path / "a.png", store=store)) == IN_DOUBT


def test_an_entry_to_allow_clears_a_repost_and_no_addition(model, store, tmp_path):
    known = bank(store, tmp_path, meme(RED), "allow")
    assert matched(scored(model, as_jpeg(known, 30), ImageOps.scale(known, 0.6), store=store)) == [("allow", True)] * 2
    changed = with_ring(known, 12), with_ring(known, 56), written_on(known, "@daily.laughs"), ImageOps.mirror(known)
    assert [result.decision for result in scored(model, *changed, store=store)] == ["review"] * 4


@pytest.mark.usefixtures("real_ocr")
@pytest.mark.parametrize("kind", range(4), ids=["code", "plain", "pattern", "flag"])
def test_a_wordless_look_alike_is_never_certain(model, store, tmp_path, kind):
    known = bank(store, tmp_path, edits.wordless(kind, random.Random(0)))
    others = [edits.wordless(kind, random.Random(1)), known.point(lambda level: level // 2)]
    assert [result.decision for result in scored(model, *others, store=store)].count("block") == 0
    assert matched(scored(model, tmp_path / "known.png", store=store)) == CERTAIN


@pytest.mark.usefixtures("real_ocr")
def test_a_repost_of_a_wordless_code_is_certain(model, store, tmp_path):
    known = bank(store, tmp_path, edits.wordless(0, random.Random(0)))
    reposts = [as_jpeg(known, 30), *(ImageOps.scale(known, factor) for factor in (0.5, 0.6, 0.75, 1.5))]
    assert matched(scored(model, *reposts, store=store)) == CERTAIN * 5


def test_a_meme_whose_words_cant_be_read_is_certain_by_its_pixels_alone(model, store, tmp_path):
    known = bank(store, tmp_path, meme(FOREIGN))
    assert matched(scored(model, as_jpeg(known, 50), written_on(known, "NOT"), store=store)) == CERTAIN + IN_DOUBT


def test_an_older_entry_gets_its_miniature_from_its_file(model, store, tmp_path):
    known = bank(store, tmp_path, meme(BLUE))
    with Store(store) as opened, opened.catalog.writing() as db:
        db.execute("DELETE FROM entries WHERE details LIKE '%crops%'")
    assert matched(scored(model, as_jpeg(known, 50), with_ring(known, 16), store=store)) == CERTAIN + IN_DOUBT


def test_a_stored_repost_stays_certain_without_either_file(model, store, tmp_path):
    known = bank(store, tmp_path, meme(BLUE))
    (tmp_path / "repost.jpg").write_bytes(as_jpeg(ImageOps.expand(known, 20, "white"), 80))
    job = {"model": model, "store": store, "dataset": "new"}
    assert matched(memesift.score(tmp_path / "repost.jpg", **job)) == CERTAIN
    for name in ("known.png", "repost.jpg"):
        (tmp_path / name).unlink()
    assert matched(memesift.score(**job)) == CERTAIN

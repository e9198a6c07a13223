"""What a released program calls is still there, and what a released store holds is still found."""

import json
import re
from pathlib import Path

import pytest

from memesift._core.records import Meme, digest
from memesift.embedder import checkpoints
from memesift.embedder.checkpoints import timm_models
from memesift.embedder.encoders.ocr import Ocr
from memesift.pipeline.engine.feature_specs import choose_features
from tests.released.surface import surface

HERE = Path(__file__).parent
KEYS = json.loads((HERE / "keys-1.json").read_text())
REMOVED = ("picture", "picture_hash", "picture_similarity", "outlooks", "view_score", "head_score")
# The later fields of a `Result` have moved up, and its `image_hash` was an alias that led to no field.
OF_RESULTS = re.compile(r"argument Result.__init__\((view|post|columns)\) at \d+|name (Scorer.)?score\(\).image_hash")


@pytest.mark.parametrize("name", REMOVED)
def test_the_changelog_names_what_was_removed(name):
    assert f"`{name}`" in (HERE.parents[1] / "CHANGELOG.md").read_text("utf-8")


@pytest.mark.parametrize("file", sorted(HERE.glob("surface-*.txt")), ids=lambda file: file.stem)
def test_nothing_public_is_newly_required_or_gone_unannounced(file):
    then, now = set(file.read_text().splitlines()), surface()
    gone = {fact for fact in then - now if not fact.startswith("required ")}
    unannounced = {fact for fact in gone if not set(re.split(r"[. ()=]", fact)) & set(REMOVED)}
    assert {fact for fact in unannounced if not OF_RESULTS.fullmatch(fact)} == set()
    released = {fact.partition(" ")[2] for fact in then if fact.startswith(("name ", "command "))}
    required = [re.match(r"required (.*?)(\(| -| argument )", fact) for fact in now - then]
    assert [found.string for found in required if found and found[1] in released] == []


@pytest.fixture
def named_revisions(monkeypatch):
    """A revision is the checkpoint's name, so that a changed default changes the key without a download."""
    for module in (checkpoints, timm_models):
        monkeypatch.setattr(module, "resolve", lambda name: (name, name))


@pytest.mark.usefixtures("named_revisions")
@pytest.mark.parametrize("feature", KEYS)
def test_cache_keys(feature):
    (identity,) = choose_features([feature], {}).values()
    assert (Ocr(identity).plain() if identity.encoder == "ocr" else identity).key == KEYS[feature]


@pytest.mark.parametrize("version", [0, 1])
def test_a_store_keeps_its_earlier_reading_until_a_checkpoint_is_named(version):
    new = choose_features(["ocr"], {})
    old = {"ocr": Ocr(new["ocr"]).earlier_versions()[version]}
    assert [choose_features(specs, old) for specs in ([], ["ocr"], ["ocr=rapidocr"])] == [old, old, new]


@pytest.mark.usefixtures("named_revisions")
@pytest.mark.parametrize("suffix", ["", "+fast"])
def test_the_default_features_keep_their_keys(suffix):
    chosen = choose_features([], {}, fast=bool(suffix))
    assert (chosen["image"].key, chosen["sbert"].key) == (KEYS[f"image{suffix}"], KEYS["sbert"])


def test_input_hashes():
    meme = Meme("", "", Path(), digest(b"a file"), "caf\u00e9")
    assert [meme.address(reads) for reads in ("image", "text", "both")] == [
        "7365d029861e32c521f8089b00a6fb32",
        "850f7dc43910ff890f8879c0ed26fe69",
        "4f45a3f65e0aff04614aa9fdb084f91e",
    ]

"""The labelling page in headless Chromium, from no labels to a retrained model."""

import pytest
from selenium.webdriver import ActionChains
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

import memesift
from memesift.heads.model import Model
from memesift.store import Store
from tests import fakes

TOKEN = "a long enough secret"


@pytest.fixture
def unlabelled(fake_encoders, tmp_path):
    rows = [{"img": f"{n}.png", "text": f"<b>{'warm' if n % 2 else 'cool'}</b> <img src=x> {n}"} for n in range(30)]
    for number, row in enumerate(rows):
        fakes.square(tmp_path / "new" / row["img"], fakes.RED if number % 2 else fakes.BLUE, number)
    memesift.embed(fakes.jsonl(tmp_path / "new/memes.jsonl", rows), store=tmp_path / "store")
    memesift.train(store=tmp_path / "store", out=tmp_path / "model", review="budget=1%")
    return tmp_path / "model", tmp_path / "store"


@pytest.mark.parametrize(("width", "token"), [(360, None), (1280, TOKEN)])
def test_labelling(browser, serve, unlabelled, width, token):
    (model, store), client = unlabelled, serve(*unlabelled, token)
    size = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
    browser.get(address := str(client.base_url))

    def find(selector):
        return browser.find_element(By.CSS_SELECTOR, selector)

    def press(keys):
        ActionChains(browser).send_keys(keys).perform()
        WebDriverWait(browser, 30, 0.01).until(lambda _: find("body").get_attribute("aria-busy") != "true")

    def current():
        return find("#meme small").text.split()[0]

    def votes(id):
        with Store(store) as opened:
            return opened.votes.on(opened.memes.named(id)[0])

    press("first rater\n")
    if token:
        assert "token" in find("#status").text
        press(f"{token}\n")
    assert "blur" in find("#meme img").value_of_css_property("filter")
    press(" ")
    assert (find("#meme img").value_of_css_property("filter"), find("#meme img").get_property("naturalWidth")) == (
        "none",
        32,
    )
    assert (find("#meme .text").text[:3], browser.find_elements(By.CSS_SELECTOR, ".text *")) == ("<b>", [])

    first = current()
    press("x")
    assert (votes(first), current() != first) == ({"first rater": "not a meme"}, True)
    assert "blur" in find("#meme img").value_of_css_property("filter")
    press("u")
    assert (votes(first), current()) == ({}, first)
    press("s")
    for _ in range(26):  # past the first batch
        assert current() != first
        press(str(int(current().removesuffix(".png")) % 2))
    assert len(browser.find_elements(By.CSS_SELECTOR, "#neighbours figure.veiled")) == 4
    assert [name.text for name in browser.find_elements(By.CSS_SELECTOR, "#bars span:not(.track)")] == [
        "picture",
        "text",
    ]
    assert browser.execute_script("return document.documentElement.scrollWidth") <= width

    find("#retrain").click()
    press("")
    assert "trained on 26 labels" in find("#status").text
    trained = Model.load(model)
    assert (trained.head.name, trained.asked["review"]) == ("auto", "budget=1%")
    assert client.get("/health").json()["fingerprint"] == trained.fingerprint
    for _ in range(3):
        press("0")
    assert "No meme is left" in find("#status").text
    fetched = browser.execute_script("return performance.getEntriesByType('resource').map(entry => entry.name)")
    assert [name for name in fetched if not name.startswith(address)] == []

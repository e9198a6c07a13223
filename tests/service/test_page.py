"""The page in headless Chromium."""

import time

import pytest
from selenium.webdriver import ActionChains
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

import memesift
from memesift.heads.model import Model
from memesift.store import Store
from tests import fakes
from tests.service.conftest import running

TOKEN = "a long enough secret"
MARKUP = "<b>x</b> <img src=x>"


class Rater:
    def __init__(self, browser, client, name, width=1280, token=""):
        self.browser, self.width, self.address = browser, width, str(client.base_url)
        size = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        browser.get(self.address)
        browser.execute_script("localStorage.clear(); sessionStorage.clear(); location.reload()")
        self.wait("#rater")
        self.press(f"{name}\t{token}\n")
        self.wait("#count:not(:empty), #status.failed")

    def all(self, selector):
        return self.browser.find_elements(By.CSS_SELECTOR, selector)

    def text(self, selector):
        return self.all(selector)[0].text

    def wait(self, selector="body"):
        time.sleep(0.05)
        WebDriverWait(self.browser, 60, 0.01).until(lambda _: self.all(selector) and not self.all("body[aria-busy]"))

    def press(self, keys):
        ActionChains(self.browser).send_keys(keys).perform()
        self.wait()

    def click(self, selector):
        self.all(selector)[0].click()
        self.wait()

    def go(self, view, selector):
        self.click(f"#tabs [href='#{view}']")
        self.wait(selector)
        assert self.browser.execute_script("return document.documentElement.scrollWidth") <= self.width
        assert self.all("main .text *, bdi *, img[src='x']") == []

    @property
    def current(self):
        return self.text("#meme small").split()[0]

    def vote(self, key=None):
        """By default, as the square's colour says."""
        id = self.current
        self.press(" ")
        time.sleep(0.25)
        self.press(key or str(int(id.removesuffix(".png")) % 2))
        return id


def history(store):
    with Store(store) as opened:
        return [(cast.id, cast.rater, cast.vote) for cast in reversed(opened.votes.history(None, 1000))]


@pytest.fixture
def day(fake_encoders, tmp_path):
    """30 posts without labels, and three copies of the first red one. A policy has flagged the red ones."""
    rows = [{"img": f"{n}.png", "text": f"{MARKUP} {n}", "post": f"{MARKUP} hello", "user": MARKUP} for n in range(30)]
    for number, row in enumerate(rows):
        fakes.square(tmp_path / "new" / row["img"], fakes.RED if number % 2 else fakes.BLUE, number)
    rows += [rows[1] | {"id": f"{n}.png"} for n in (101, 103, 105)]
    file, model, store = fakes.jsonl(tmp_path / "new/memes.jsonl", rows), tmp_path / "model", tmp_path / "store"
    memesift.embed(file, store=store)
    (tmp_path / "policy.txt").write_text("Flag redness:\nred\nAllow:\nblue")
    memesift.train(store=store, out=model, policy=tmp_path / "policy.txt", review="budget=50%", features="image")
    assert sum(result.decision == "review" for result in memesift.score(model=model, store=store)) == 18
    return model, store


@pytest.mark.parametrize(("width", "token"), [(360, ""), (1280, TOKEN)])
def test_review_history_and_search(browser, serve, day, width, token, tmp_path):
    client, store = serve(*day, token or None), day[1]
    eve = Rater(browser, client, MARKUP, width, token)
    eve.go("review", "#meme")
    assert (eve.text("#tabs a"), eve.text("#meme blockquote")) == ("Review (15)", f"{MARKUP} hello")
    assert all(word in eve.text("aside") for word in ("flagged this meme", MARKUP))
    assert "blur" in eve.all("#meme img")[0].value_of_css_property("filter")
    for keys in ("1", "boxing 101"):  # a vote on what is still blurred, and typing
        eve.press(keys)
    time.sleep(1.6)
    assert history(store) == []

    first = eve.vote("0")
    eve.press("0")  # a double tap
    eve.press("u")
    assert (eve.current, [vote for id, _, vote in history(store) if id == first]) == (first, ["negative", None])
    eve.press("s")
    browser.refresh()
    eve.wait("#meme")
    seen = [eve.vote("k" if n == 0 else None) for n in range(4)]
    assert eve.text("#spot-check").startswith("A spot check")
    seen += [eve.vote() for _ in range(13)]
    assert ("Only the 1 that you skipped" in eve.text("#empty"), first in seen) == (True, False)
    eve.click("#empty button")
    eve.vote("1")
    assert (eve.text("#tabs a"), eve.text("#count")) == ("Review (0)", f"{MARKUP}: 18 votes")
    assert [bank.entries for bank in memesift.Banks(store).list().banks] == [1]

    eve.go("history", "table")
    eve.click("table a")
    eve.wait("#meme")
    corrected = eve.vote("0")
    assert (corrected, MARKUP, "negative") in history(store)
    eve.click("#meme small a")
    eve.wait("#results figure.veiled")
    eve.all("#file")[0].send_keys(str(fakes.square(tmp_path / "query.png", fakes.BLUE, 8)))
    WebDriverWait(browser, 30).until(lambda _: "upload" in browser.current_url)
    browser.refresh()
    eve.wait("#results a")
    assert eve.text("#results a") == "8.png"
    eve.all("#words")[0].send_keys(f"{MARKUP} 12\n")
    eve.wait("#results a")
    assert eve.text("#results a") == "12.png"
    fetched = browser.execute_script("return performance.getEntriesByType('resource').map(entry => entry.name)")
    assert [name for name in fetched if not name.startswith(eve.address)] == []


def test_two_raters_share_the_labelling_through_a_restart_and_adopt_a_model(browser, second_browser, day):
    model, store = day
    with running(*day) as client:
        port, before = client.base_url.port, Model.load(model).fingerprint
        eve, bob = Rater(browser, client, "Eve"), Rater(second_browser, client, "Bob", 360)
        eve.go("model", "#retrain")
        eve.click("#retrain")
        assert ("no new votes" in eve.text("#status"), (model / "candidate").exists()) == (True, False)
        for rater in (eve, bob):
            rater.go("label", "#meme")
        cast = [(rater.vote(), name) for _ in range(5) for rater, name in ((eve, "Eve"), (bob, "Bob"))]
        assert len({id for id, _ in cast}) == 10
    lost = bob.vote()
    assert bob.text("#status").startswith("Not saved, try again")
    assert bob.all("#status")[0].rect["y"] < 800
    with running(*day, port=port) as client:
        bob.press(str(int(lost.removesuffix(".png")) % 2))
        cast.append((lost, "Bob"))
        eve = Rater(browser, client, "eve")
        assert eve.text("#count") == "Eve: 5 votes"
        eve.go("label", "#meme")
        memesift.forget(eve.vote(), store=store)
        eve.press("u")
        assert "has been deleted" in eve.text("#status")
        for rater, name in ((eve, "Eve"), (bob, "Bob")):
            while rater.all("#meme"):
                cast.append((rater.vote(), name))
        kept = [one[:2] for one in history(store)]
        assert [one for one in cast if one in kept] == kept
        assert len(cast) - len(kept) <= 1  # another vote on the forgotten meme
        assert len(set(kept)) == len(kept)
        assert len({id for id, _ in kept} & {"1.png", "101.png", "103.png", "105.png"}) <= 1

        eve.go("model", "#retrain")
        eve.click("#retrain")
        assert ("People's labels used 0 " in eve.text("#versus"), Model.load(model).fingerprint) == (True, before)
        browser.refresh()
        eve.wait("#adopt")
        eve.click("#adopt")
        assert client.get("/health").json()["fingerprint"] == Model.load(model).fingerprint != before
        eve.click("#rescore")
        assert eve.text("#status").startswith("Scored: ")
        eve.click("#back")
        assert client.get("/health").json()["fingerprint"] == before

"""The page in headless Chromium, at a desktop's size and at a phone's."""

import time

import pytest
from selenium.webdriver.support.select import Select

import memesift
from memesift.heads.model import Model
from tests import fakes
from tests.fakes import vote_log
from tests.service.conftest import MARKUP, Faults, day_image, next_item, running, send_vote
from tests.service.rater import DESKTOP, HEIGHT, PHONE, Rater

TOKEN = "a long enough secret"

at_both_sizes = pytest.mark.parametrize("width", [PHONE, DESKTOP])


def entries(store):
    """Return the number of entries in each bank."""
    return [bank.entries for bank in memesift.Banks(store).list().banks]


@pytest.mark.parametrize(("width", "token"), [(PHONE, ""), (DESKTOP, TOKEN)])
def test_a_days_review(browser, serve, day, width, token):
    store = day.store
    eve = Rater(browser, serve(*day, token or None), MARKUP, width, token)
    eve.go("review", "#bars")
    eve.until(lambda: eve.text("#open") == "18")  # with three spot checks
    assert eve.texts("#meme .text")[1] == f"{MARKUP} hello"
    assert eve.text("#reason") == "Flagged by the model."
    assert "blur" in eve.all("#meme img")[0].value_of_css_property("filter")
    assert eve.all("#actions .remove")[0].rect["y"] > 0.85 * HEIGHT

    first = eve.vote("0")
    assert f"The verdict is Clear, by the vote of {MARKUP}." in eve.status
    eve.press("0")  # a double tap
    eve.press("u")
    assert eve.current == first
    assert [vote for _, _, vote in vote_log(store)] == ["negative", None]
    eve.press("s")
    browser.refresh()
    eve.wait("#meme")
    seen = [eve.vote() for _ in range(3)]
    assert eve.text("#spot-check").startswith("A spot check")
    seen += [eve.vote() for _ in range(14)]
    assert first not in seen
    assert "You skipped 1 meme" in eve.text("#empty")
    eve.click("#again")
    eve.vote("1")
    assert eve.text("#open") == ""
    assert eve.text("#me") == f"{MARKUP} · 18 votes"
    fetched = browser.execute_script("return performance.getEntriesByType('resource').map(entry => entry.name)")
    assert [name for name in fetched if not name.startswith(eve.address)] == []


def test_no_vote_is_cast_unseen_or_by_typing_and_the_keys_come_back(browser, serve, day):
    eve = Rater(browser, serve(*day), "Eve")
    eve.press("1")
    assert "show the meme" in eve.status
    eve.look()
    eve.press("boxing 101")
    assert vote_log(day.store) == []
    eve.until(lambda: eve.press("1") or vote_log(day.store))  # trying again and again must not keep them off
    assert len(vote_log(day.store)) == 1


def test_only_plain_web_addresses_are_links(browser, serve, day):
    eve = Rater(browser, serve(*day), "Eve")
    eve.go("meme?dataset=day&id=3", "#meme")
    (link,) = eve.all("main a:not([href^='#'])")
    assert link.get_attribute("href") == "https://forum.example/1"
    assert link.get_attribute("rel") == "noopener noreferrer"


def test_a_long_post_is_shown_whole(browser, serve, day):
    client = serve(*day)
    fields = {"keep": "true", "id": "long", "post": "a line\n" * 40 + "the end"}
    client.post("/score", files={"image": fakes.scene(fakes.RED, 77)}, data=fields)
    eve = Rater(browser, client, "Eve", PHONE)
    eve.go("meme?dataset=live&id=long", "#meme")
    post = eve.all("#meme .text")[-1]
    assert post.get_property("scrollHeight") == post.get_property("clientHeight") > HEIGHT


def test_the_dark_mode_is_remembered(browser, serve, day):
    def brightness():
        colour = eve.all("body")[0].value_of_css_property("background-color")
        return int(colour.partition("(")[2].split(",")[0])

    eve = Rater(browser, serve(*day), "Eve")
    assert brightness() > 200
    eve.click("#theme")
    browser.refresh()
    eve.wait("#meme")
    assert brightness() < 50


@at_both_sizes
def test_a_banked_meme_can_be_seen_undone_and_taken_out(browser, serve, day, width):
    client = serve(*day)
    eve = Rater(browser, client, "Eve", width)
    banked = eve.vote("k")
    assert eve.status.endswith("The bank “removed” blocks reposts of this image.")
    eve.press("u")
    assert eve.status.endswith("It has no verdict. No bank blocks its reposts.")
    assert entries(day.store) == [0]
    eve.vote("k")
    client.post("/score", files={"image": day_image(int(banked), 70)}, data={"keep": "true", "id": "re"})
    eve.go("banks", ".rows img")
    assert eve.text(".origin").startswith("Added by Eve on ")
    eve.click(".rows a[href^='#entry']")
    eve.check_layout()
    assert eve.texts(".cards .title a") == ["re"]
    eve.click(".take-out")
    eve.confirm()
    assert eve.status.startswith("The entry is out of the bank “removed”.")
    assert entries(day.store) == [0]


def test_the_last_item_is_held_and_a_late_vote_cancels_nothing(browser, second_browser, serve, day):
    client = serve(*day)
    for number in range(5, 30, 2):
        send_vote(client, "Ann", str(number), "remove")
    send_vote(client, "Ann", "1", "remove")
    while item := next_item(client, "Ann", skipped=[{"dataset": "day", "id": "3"}])["item"]:
        send_vote(client, "Ann", item["id"], "clear")
    eve = Rater(browser, client, "Eve")
    bob = Rater(second_browser, client, "Bob", PHONE)
    assert "Eve is reviewing 3." in bob.text("#empty")
    bob.click(".anyway")
    assert bob.text("#news") == "Eve has this meme open too."
    eve.vote("1")
    bob.until(lambda: "The verdict is Remove, by the vote of Eve." in bob.text("#news"))
    bob.vote("0")
    assert bob.status.startswith("3: Not saved: a colleague voted otherwise")
    bob.vote("0")
    assert "It is disputed: Eve voted Remove, and Bob voted Clear." in bob.status
    assert bob.text("#open") == ""
    assert bob.text("#disputes") == "1"
    bob.click("#empty a")
    bob.click(".rows a.button")
    bob.look()
    bob.click(".settle.clear")
    assert "The verdict is Clear, as Bob has settled it." in bob.status
    assert bob.text("#disputes") == ""


@at_both_sizes
def test_history_has_one_row_for_each_verdict(browser, serve, day, width):
    client = serve(*day)
    send_vote(client, "Ann", "1", "remove")
    send_vote(client, "Bob", "1003", "clear")
    for number in range(2, 30):
        send_vote(client, "Ann", str(number), "remove" if number % 2 else "clear")
    eve = Rater(browser, client, "Eve", width)
    eve.go("history", ".rows img")
    assert eve.texts(".rows .title a")[:3] == ["1", "29", "28"]
    assert eve.texts(".rows .chip")[:3] == ["Disputed", "Remove", "Clear"]
    eve.click("main > nav a")
    assert eve.texts(".rows .title a") == ["5", "4", "3", "2"]
    Select(eve.all("select")[1]).select_by_value("Bob")
    eve.wait()
    assert eve.texts(".rows .title a") == ["1"]
    eve.go("history?verdict=clear&words=X>+2", ".rows")
    assert eve.texts(".rows .title a") == ["28", "26", "24", "22", "20", "2"]


@at_both_sizes
def test_search_shows_its_query_keeps_it_and_judges_several(browser, serve, day, width, tmp_path):
    def drop(seed):
        file = tmp_path / f"query-{seed}.jpg"
        file.write_bytes(day_image(seed))
        eve.all("#file")[0].send_keys(str(file))

    def wait_for(query):
        eve.until(lambda: query in eve.text("#asked") and eve.all("#results a"))
        eve.wait()

    eve = Rater(browser, serve(*day), "Eve", width)
    eve.go("search", "#words")
    drop(8)
    wait_for("query-8.jpg")
    drop(4)
    eve.until(lambda: "query-4.jpg" in eve.text("#asked"))
    drop(9)
    wait_for("query-9.jpg")
    assert eve.text("#results a") == "9"
    for place in (0, 1):
        eve.click(".select", place)
    chosen = eve.texts("#results figure:not(.veiled) a")
    eve.click("#actions .remove")
    assert eve.status == "Saved. The verdict on 2 memes is Remove."
    assert vote_log(day.store) == [(id, "Eve", "positive") for id in chosen]
    eve.check_layout()

    eve.all("#words")[0].send_keys(f"{MARKUP} 12\n")
    wait_for(f"{MARKUP} 12")
    assert eve.text("#results a") == "12"
    assert "text=" in browser.current_url
    assert eve.all("[data-key='u']") == []
    browser.back()
    wait_for("query-9.jpg")
    assert eve.texts("#results .chip")[:3] == ["Remove", "Remove", "No verdict"]
    eve.press("u")
    assert set(eve.texts("#results .chip")) == {"No verdict"}
    browser.execute_script("history.go(-2)")
    wait_for("query-8.jpg")
    browser.refresh()
    wait_for("query-8.jpg")
    assert eve.text("#results a") == "8"
    eve.click(".show-all")
    assert eve.all("#results .veiled") == []
    eve.click("#more")
    assert len(eve.all("#results figure")) == 30
    eve.go("search?text=1003&by=id", "#results")
    assert eve.texts("#results .title a") == ["1003"]


def test_two_raters_share_the_labelling_through_a_restart(browser, second_browser, day):
    store = day.store
    with running(*day) as client:
        port = client.base_url.port
        eve = Rater(browser, client, "Eve")
        bob = Rater(second_browser, client, "Bob", PHONE)
        for rater in (eve, bob):
            rater.go("label", "#meme")
        assert eve.all("#reason, #bars, #standing, #opinion") == []
        cast = [(rater.vote(), rater.name) for _ in range(5) for rater in (eve, bob)]
        assert len({id for id, _ in cast}) == 8
        last_id, _ = cast[-1]
        assert bob.text("#opinion") == f"The model would {'flag' if int(last_id) % 2 else 'allow'} it."
        assert bob.text("#progress").startswith("8 of 30 memes")
        assert bob.text("#agreement").startswith("Moderators agreed on 2 of 2 memes")
    cast.append((bob.current, "Bob"))
    bob.look()
    bob.type(str(int(bob.current) % 2))
    bob.until(lambda: "may or may not be saved" in bob.status)
    with running(*day, port=port) as client:
        bob.wait()
        assert "Saved." in bob.status
        eve = Rater(browser, client, "eve")
        assert eve.text("#me") == "Eve · 5 votes"
        eve.go("label", "#meme")
        memesift.forget(eve.vote(), store=store)
        eve.press("u")
        assert "may have been deleted" in eve.status
        for rater in (eve, bob):
            while rater.all("#meme"):
                cast.append((rater.vote(), rater.name.title()))
    kept = [(id, rater) for id, rater, _ in vote_log(store)]
    assert [vote for vote in cast if vote in kept] == kept
    assert len(cast) - len(kept) <= 1  # another vote on the forgotten meme
    assert len(set(kept)) == len(kept)
    assert len({id for id, _ in kept} & {"1", "1001", "1003", "1005"}) <= 1


@at_both_sizes
def test_a_candidate_is_judged_adopted_and_given_up(browser, serve, day, width):
    def run(task):
        eve.click(task)
        eve.until(lambda: not eve.all("#running") and eve.all("#ended"))
        eve.wait()

    def in_use():
        return client.get("/health").json()["fingerprint"]

    client = serve(*day)
    before = in_use()
    eve = Rater(browser, client, "Eve", width)
    eve.go("model", "#train")
    assert eve.text("#missed").startswith("It is not known yet")
    eve.click("#more-checks")
    assert eve.status == "3 spot checks are waiting in Review."
    run("#train")
    assert "no new verdicts" in eve.text("#ended")
    for number in range(12):  # the moderators want the opposite of the policy
        send_vote(client, "Ann", str(number), "clear" if number % 2 else "remove")
    run("#train")
    assert eve.text("#conclusion").startswith("It is too early to tell")
    assert eve.text("#adopt") == "Adopt it anyway"
    for number in range(12, 30):
        send_vote(client, "Ann", str(number), "clear" if number % 2 else "remove")
    eve.go("model", "#adopt")
    assert eve.text("#outdated-candidate").startswith("18 verdicts")
    run("#train")
    assert eve.text("#conclusion").startswith("The candidate is better")
    assert set(eve.texts(".changes .chip")) == {"Remove", "Clear"}
    assert in_use() == before
    eve.check_layout()
    eve.click("#adopt")
    assert in_use() == Model.load(day.model).fingerprint != before
    assert eve.all("#outdated-queue")
    run("#rescore")
    assert eve.all("#outdated-queue") == []
    eve.click("#back")
    eve.confirm()
    assert in_use() == before


def test_a_server_that_hangs(browser, serve, day):
    faults = Faults()
    eve = Rater(browser, serve(*day, faults=faults), "Eve", PHONE)
    eve.vote("1")
    second = eve.current
    eve.look()
    faults.hangs = True
    eve.type("0")
    eve.until(lambda: eve.text("#connection") == "Waiting for the service…")
    assert eve.status == "Saving…"
    eve.until(lambda: "may or may not be saved" in eve.status)
    assert "does not answer" in eve.text("#connection")
    faults.hangs = False
    eve.wait()
    assert eve.status.startswith(f"{second}: Saved. The verdict is Clear")
    assert eve.text("#connection") == ""
    assert len(vote_log(day.store)) == 2


def test_a_view_comes_back_by_itself_with_the_service(browser, day):
    with running(*day) as client:
        eve = Rater(browser, client, "Eve")
    eve.click("#tabs [href='#banks']")
    assert "did not answer" in eve.text("#failure")
    with running(*day, port=client.base_url.port):
        eve.until(lambda: "There is no bank yet." in eve.text("main"))
        assert eve.text("#connection") == ""


def test_a_vote_whose_reply_was_lost_outlasts_a_reload_and_can_be_undone(browser, serve, day):
    faults = Faults()
    eve = Rater(browser, serve(*day, faults=faults), "Eve")
    id = eve.current
    eve.look()
    faults.replies_to_lose = 1000
    eve.type("1")
    eve.until(lambda: "may or may not be saved" in eve.status)
    browser.refresh()
    time.sleep(0.3)
    faults.replies_to_lose = 0
    eve.wait("#meme")
    assert eve.status.startswith(f"{id}: Saved.")
    eve.press("u")
    assert vote_log(day.store) == [(id, "Eve", "positive"), (id, "Eve", None)]

"""Three moderators act at random. After each step the page, the store, the export and a repost's decision agree."""

import csv
import io
import os
import random
import re
from collections import Counter, defaultdict
from contextlib import ExitStack
from typing import NamedTuple

from memesift.store import Store
from tests.service.conftest import Faults, day_image, running, write_day
from tests.service.rater import Rater

SEED = int(os.environ.get("MODERATORS_SEED", "0"))
STEPS = 60
MEMES = 6
KEYS = {"1": "remove", "k": "remove", "0": "clear"}
STORED = {"positive": "remove", "negative": "clear", "tie": "disputed", None: None}


class Vote(NamedTuple):
    answer: str
    settles: bool = False
    banks: bool = False


class Ledger:
    """The ledger works out what must hold from the moderators' actions alone."""

    def __init__(self):
        self.votes = defaultdict(dict)  # by meme, and then by rater in the order in which they were cast
        self.undoing = defaultdict(list)  # by rater and view

    def set(self, id, rater, vote):
        """Record a rater's vote, or take it back if it is None. A repeat keeps its place, unless it settles."""
        if vote is None or vote.settles or vote != self.votes[id].get(rater):
            self.votes[id].pop(rater, None)
        if vote:
            self.votes[id][rater] = vote

    def verdict(self, id):
        votes = self.votes[id].values()
        settling = [vote.answer for vote in votes if vote.settles]
        counts = Counter(vote.answer for vote in votes)
        if settling:
            return settling[-1]
        if not counts:
            return None
        if counts["remove"] == counts["clear"]:
            return "disputed"
        return max(counts, key=counts.get)

    def blocks(self, id):
        """Tell whether a bank must block this meme's reposts."""
        return self.verdict(id) == "remove" and any(vote.banks for vote in self.votes[id].values())

    def take_out(self, id):
        self.votes[id] = {rater: vote._replace(banks=False) for rater, vote in self.votes[id].items()}


def original(id):
    """Return the id of the meme that this one is a copy of, or its own id."""
    return "1" if int(id) > 100 else id


class Team:
    """Three raters, each in a window of their own, act on one service while a ledger follows them."""

    def __init__(self, browser, day, servers, seed):
        self.browser = browser
        self.day = day
        self.servers = servers
        self.random = random.Random(seed)
        self.faults = Faults()
        self.client = servers.enter_context(running(*day, faults=self.faults))
        self.ledger = Ledger()
        self.happened = Counter()
        self.shown = defaultdict(dict)  # by rater: the votes on the meme in view, as they were when it was drawn
        self.raters = {}
        for name in ("Ann", "Bob", "Eve"):
            browser.switch_to.new_window("window")
            self.raters[browser.current_window_handle] = Rater(browser, self.client, name)

    def step(self):
        """Have a random rater do a random thing, and check that everything still agrees."""
        window, rater = self.random.choice(list(self.raters.items()))
        self.browser.switch_to.window(window)
        rater.wait()
        actions = {self.vote: 9, self.undo: 2, self.move: 3, self.take_out: 1, self.restart: 0.5}
        (action,) = self.random.choices(list(actions), list(actions.values()))
        self.faults.replies_to_lose = int(self.random.random() < 0.08)
        action(rater)
        self.check_all()

    def view(self, rater):
        """Return the key of this rater's undo history in the open view."""
        return rater.name, self.browser.current_url.partition("#")[2] or "review"

    def move(self, rater):
        """Go to Review, or to the page of a random meme."""
        id = self.random.choice(["1", "1003", "2"])
        address = f"meme?dataset=day&id={id}"
        rater.go(self.random.choice(["review", address, address, address]))
        self.note_shown(rater)

    def note_shown(self, rater):
        """Remember the votes on the meme in view, as this rater has now seen them."""
        self.shown[rater.name] = dict(self.ledger.votes[original(rater.current)]) if rater.current else {}

    def vote(self, rater):
        if not rater.all("#meme"):
            self.move(rater)
        if not rater.all("#meme"):
            return
        id = original(rater.current)
        shown = self.shown[rater.name]
        key = self.random.choice(list(KEYS))
        vote = Vote(KEYS[key], banks=key == "k")
        will_be_lost = self.faults.replies_to_lose
        rater.look()
        if rater.all(f".settle.{vote.answer}") and self.random.random() < 0.25:
            vote = Vote(KEYS[key], settles=True)
            rater.click(f".settle.{vote.answer}")
        else:
            rater.press(key)
        if ": Saved." in rater.status:
            earlier = shown.get(rater.name)
            if earlier:
                settlers = [name for name, other in shown.items() if other.settles]
                earlier = earlier._replace(settles=settlers[-1:] == [rater.name])
            if earlier and earlier.answer == vote.answer:
                vote = Vote(vote.answer, settles=vote.settles or earlier.settles, banks=vote.banks or earlier.banks)
            self.ledger.undoing[self.view(rater)].append((id, earlier))
            self.ledger.set(id, rater.name, vote)
            self.happened.update({"lost reply": will_be_lost, "settled": vote.settles, "banked": vote.banks})
        else:
            assert "a colleague voted otherwise" in rater.status
            self.happened["conflict"] += 1
        self.check_message(rater)

    def undo(self, rater):
        undoing = self.ledger.undoing[self.view(rater)]
        if undoing:
            rater.press("u")
            id, earlier = undoing.pop()
            self.ledger.set(id, rater.name, earlier)
            self.happened["undone"] += 1
            self.check_message(rater)

    def take_out(self, rater):
        rater.go("banks")
        ids = rater.texts(".rows .title a")
        if ids:
            rater.click(".take-out")
            rater.confirm()
            self.ledger.take_out(original(ids[0]))
            self.happened["taken out"] += 1

    def restart(self, rater):
        self.servers.close()
        self.client = self.servers.enter_context(running(*self.day, port=self.client.base_url.port, faults=self.faults))
        self.happened["restart"] += 1

    def check_message(self, rater):
        """Check that the page's status line gives the verdict and the bank's effect that the ledger expects."""
        id = original(rater.text("#status a"))
        said = re.search(r"The verdict is (\w+)|It is (disputed)|It has no verdict", rater.status)
        assert (said[1].lower() if said[1] else said[2]) == self.ledger.verdict(id), rater.status
        assert ("blocks reposts of this image" in rater.status) == self.ledger.blocks(id), rater.status
        self.note_shown(rater)
        self.happened["disputed"] += self.ledger.verdict(id) == "disputed"

    def check_all(self):
        """Check the store, the export and each repost's decision against the ledger."""
        exported = csv.DictReader(io.StringIO(self.client.get("/verdicts.csv").content.decode("utf-8-sig")))
        actions = {row["id"]: row["action"] or "disputed" for row in exported}
        with Store(self.day.store) as store:
            stored = {meme.id: STORED[meme.verdict] for meme in store.memes}
        expected = {id: self.ledger.verdict(original(id)) for id in stored}
        assert stored == expected
        assert actions == {id: verdict for id, verdict in expected.items() if verdict}
        for number in range(MEMES):
            repost = day_image(number, 70)
            decision = self.client.post("/score", files={"image": repost}).json()["decision"]
            assert (decision == "block") == self.ledger.blocks(str(number))


def test_everything_agrees_after_every_step(fake_encoders, second_browser, tmp_path):
    with ExitStack() as servers:
        team = Team(second_browser, write_day(tmp_path, MEMES), servers, SEED)
        for _ in range(STEPS):
            team.step()
    wanted = {"lost reply", "settled", "banked", "conflict", "undone", "taken out", "restart", "disputed"}
    assert {event for event, count in team.happened.items() if count > 0} == wanted

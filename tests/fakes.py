"""Encoders without torch, and small collections of coloured squares."""

import contextlib
import functools
import io
import itertools
import json
import os
import signal
import zlib
from pathlib import Path

import numpy as np
from PIL import Image

from memesift._core.records import l2_normalise
from memesift.embedder import checkpoints, registry
from memesift.embedder.encoder import Encoded, Encoder
from memesift.embedder.encoders.judge import Judge
from memesift.embedder.protocols import Compilable
from memesift.sources import image_decoding

_load = registry.load

RED = (200, 30, 30)
BLUE = (30, 30, 200)
FOREIGN = (0, 250, 200)


def thumbnail(image):
    return np.asarray(image.resize((4, 4)), dtype=np.float32).ravel() / 255 - 0.5


class Pixels(Encoder, Compilable):
    batch_size = 4
    preprocess = staticmethod(thumbnail)

    def encode(self, batch):
        return batch

    def compile(self):
        pass


@functools.cache
def meaning(word):
    """Return a word's random vector. The two colours mean what they look like, as in a CLIP model."""
    colours = {"red": [3.0, 0, -3], "blue": [-3.0, 0, 3]}
    if word in colours:
        return np.tile(colours[word], 16)
    return np.random.default_rng(zlib.crc32(word.encode())).normal(size=48)


class Words(Encoder):
    batch_size = 4

    def encode(self, batch):
        vectors = [sum(map(meaning, ["start", *text.split()])) for text in batch]
        return Encoded(vectors, details=[{"truncated_at": 100} if len(text.split()) > 100 else None for text in batch])


class FakeStance(Words):
    """The word "rude" is an attack, and a line is about hate if it has one of the built-in policy's words."""

    def encode(self, batch):
        def vector(text):
            attack = 0.9 if "rude" in text else 0.1
            about_hate = 0.9 if "meme" in text else 0.1
            rest = l2_normalise(np.random.default_rng(zlib.crc32(text.encode())).normal(size=28))
            return [attack, attack - 0.5, 0, about_hate, *1.7 * rest]

        return list(map(vector, batch))


class FakeJudge(Words):
    """It finds the last rule broken in a text with "guilty", and fails on one with "boom"."""

    def encode(self, batch):
        rules = len(Judge(self.identity).policy.rules)
        answers = [[-3] * (rules - 1) + [(2 if "guilty" in text else -2) / ("boom" not in text)] for text in batch]
        return Encoded(answers, details=Words.encode(self, batch).details)


class FakeOcr(Pixels):
    def encode(self, batch):
        def read(pixels):
            if pixels[1::3].mean() > 0.2:  # green stands for a foreign script
                return "", {"words": [], "unsure": [], "unread": True}
            return "printed " + ("red" if pixels[0] > 0 else "blue"), {"words": [], "unsure": []}

        return Encoded(None, *zip(*map(read, batch), strict=True))


class Pair(Pixels):
    def encode(self, batch):
        return [np.r_[pixels, len(text)] for pixels, text in batch]


def install(patch):
    """Put the fakes in place of the hub and of every encoder with a network. `patch` works like `setattr`."""
    encoders = {"image": Pixels, "segments": Pixels, "ocr": FakeOcr, "git": Pair}
    encoders |= {"stance": FakeStance, "judge": FakeJudge}
    patch(checkpoints, "resolve", lambda name: (name, f"{zlib.crc32(name.encode()):040x}"))

    patch(checkpoints, "fetch", lambda identity: Path(identity.checkpoint))
    patch(checkpoints, "config_of", lambda identity: {"id2label": {0: "entailment"}} if "nli" in identity.spec else {})
    patch(checkpoints, "backbone_library", lambda folder: "transformers" if "dino" in folder.name else None)

    def load(identity, device):
        needs_no_torch = identity.encoder in ("pdq", "tags", "layout", "outlines", "miniature") or identity.plugin
        if needs_no_torch:
            return _load(identity, device)
        return encoders.get(identity.encoder, Words)(identity)

    patch(registry, "load", load)


def forbid_networks(patch):
    """Only the encoders without a network, such as `layout`, may load from now on."""

    def load(identity, device):
        assert not identity.revision, f"`{identity.encoder}` was loaded"
        return _load(identity, device)

    patch(registry, "load", load)


def square(path, colour=RED, seed=0):
    """Save a PNG file of a coloured square, so noisy that no two seeds are near-duplicates, and return its path."""
    noise = np.random.default_rng(seed).integers(-90, 90, size=(4, 4, 3))
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((noise + colour).clip(0, 255).astype(np.uint8)).resize((32, 32), 0).save(path, "PNG")
    return path


def scene(colour, seed, quality=95, *, patchy=False):
    """Return a JPEG file's bytes with enough detail to be hashed. With another quality, it is a repost.

    To the image encoder all of one colour are near-duplicates, unless they are `patchy`.
    """
    rng = np.random.default_rng(seed)
    noise = rng.integers(-90, 90, size=(16, 16, 1))
    if patchy:
        noise = noise // 2 + rng.integers(-90, 90, size=(4, 4, 3)).repeat(4, axis=0).repeat(4, axis=1)
    image = Image.fromarray((noise + colour).clip(0, 255).astype(np.uint8)).resize((128, 128), Image.Resampling.BICUBIC)
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality)
    return file.getvalue()


def vote_log(store):
    """Return every vote that was cast or taken back, as (id, rater, vote), the oldest first."""
    from memesift.store import Store

    with Store(store) as opened, opened.catalog.reading() as db:
        query = "SELECT id, rater, vote FROM history JOIN memes ON meme = memes.key ORDER BY history.key"
        return list(map(tuple, db.execute(query)))


def jsonl(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


def collection(folder, count=60):
    """Write squares and their label file, and return its path. Red is positive, and the last quarter is `test`."""
    rows = []
    for number in range(count):
        red = number % 2
        square(folder / "img" / f"{number}.png", RED if red else BLUE, seed=number)
        rows.append(
            {
                "id": f"m{number}",
                "img": f"img/{number}.png",
                "text": f"{'warm' if red else 'cool'} square {number}",
                "label": red,
                "third": "abc"[number % 3],
                "split": "train" if number < count * 0.75 else "test",
            }
        )
    return jsonl(folder / "memes.jsonl", rows)


def retrained(store, model):
    """Cast one new vote, train a candidate, and return its report."""
    from memesift.moderation.retraining import train_candidate
    from memesift.store import Store

    with Store(store) as opened:
        opened.votes.cast(opened.memes.get("squares", "m0"), "a", "positive")
        return train_candidate(opened, model)


def before_each_commit(db, step):
    """Call `step` before each commit of this connection that changes something."""
    changes = [0]

    def trace(statement):
        if statement == "COMMIT" and db.total_changes != changes[0]:
            changes[0] = db.total_changes
            step()

    db.set_trace_callback(trace)
    return db


def everything(folder):
    """Return the bytes of all files under a folder, joined."""
    return b"".join(file.read_bytes() for file in sorted(folder.rglob("*")) if file.is_file())


def install_in_worker():
    """Install the fakes in a Ray worker, and make it fail in three ways.

    The first worker to reach its 12th batch of images kills itself, and so does any on a green image. None can read
    a folder called `private`.
    """
    install(setattr)
    batches = itertools.count(1)
    encode = Pixels.encode
    read = image_decoding.read

    def mortal(self, batch):
        if any(pixels[1::3].min() > 0.49 for pixels in batch):
            os.kill(os.getpid(), signal.SIGKILL)
        if next(batches) == 12:
            with contextlib.suppress(FileExistsError):
                Path(os.environ["DIES_ONCE"]).touch(exist_ok=False)
                os.kill(os.getpid(), signal.SIGKILL)
        return encode(self, batch)

    Pixels.encode = mortal
    image_decoding.read = lambda path: read(str(path).replace("private", "elsewhere"))


def scores_of(scorer, rows, images):
    """Score in a process of its own, which first needs the stand-in encoders."""
    install(setattr)
    return [result.score for result in scorer.score(rows, images=images)]

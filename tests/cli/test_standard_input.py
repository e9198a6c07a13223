"""`embed -` and `score -` while their input stays open."""

import json
import os
import select
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

import memesift

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="signals")

PROGRAM = """
import signal
from memesift.cli import main
from tests import fakes
fakes.install(setattr)
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell turns it off for a job in the background
main()
"""


@contextmanager
def running(*arguments):
    """Start the command line with fake encoders and open pipes, and kill it afterwards."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [sys.executable, "-c", PROGRAM, *map(str, arguments)]
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], bufsize=0, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def send_meme(process, labels, number):
    """Write one meme, whose id is `n` and its number, to the process's standard input."""
    row = {"id": f"n{number}", "img": str(labels.parent / f"img/{number % 60}.png"), "text": "hi"}
    process.stdin.write(json.dumps(row).encode() + b"\n")


def has_output(process, within):
    """Tell whether the process writes to standard output within so many seconds."""
    readable, _, _ = select.select([process.stdout], [], [], within)
    return bool(readable)


def next_answered_id(process):
    """Wait for the next result, and return its id."""
    assert has_output(process, within=60)
    return json.loads(process.stdout.readline())["id"]


def test_a_steady_trickle_is_answered_while_it_lasts(model, labels):
    with running("score", "-", "--model", model) as process:
        send_meme(process, labels, 0)
        assert next_answered_id(process) == "n0"
        for number in range(1, 200):  # fewer than a batch, and never a long pause
            send_meme(process, labels, number)
            if has_output(process, within=0.05):
                break
        assert number < 199


@pytest.mark.parametrize(("stop", "code"), [("SIGINT", 130), ("SIGTERM", 143), ("closed pipe", 1)])
def test_score_stops_cleanly(model, store, labels, stop, code):
    with running("score", "-", "--model", model, "--store", store) as process:
        send_meme(process, labels, 0)
        assert next_answered_id(process) == "n0"
        if stop == "closed pipe":
            process.stdout.close()
            send_meme(process, labels, 1)
        else:
            os.kill(process.pid, getattr(signal, stop))
        assert process.wait(60) == code
        messages = process.stderr.read().decode()
    assert "Fatal" not in messages
    assert "Traceback" not in messages
    assert memesift.info(store=store, verify=True).memes > 60


def test_an_idle_embed_has_saved_its_lines(store, labels):
    with running("embed", "-", "--store", store) as process:
        for number in range(20):
            send_meme(process, labels, number)
        deadline = time.monotonic() + 60
        while memesift.info(store=store).memes < 80 and time.monotonic() < deadline:
            time.sleep(0.1)
        process.terminate()
        assert process.wait(60) == 143
        assert memesift.info(store=store).memes == 80

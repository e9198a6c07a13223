"""Concurrent clients that post distinct HarMeme images, without text, to `memesift serve` on loopback.

    python -m bench.service_load --model MODEL [--clients 4] [--seconds 60]

A client sends its next image as soon as it has a reply, and waits a second after a 503. They are timed alone, and then
beside a nuisance of each kind: 80 uploads that stall, a client that posts animations of 900 frames, and one that
leaves after 0.2 s, every 2 s. At last the service gets SIGTERM in the midst of all that.
"""

import io
import itertools
import socket
import subprocess
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx2
import numpy as np
from PIL import Image, ImageDraw

from bench import common


def animation(number: int) -> bytes:
    """A ball that rolls under a caption. No two have the same frames."""
    frames = [Image.new("L", (320, 240), 40 + number) for _ in range(900)]
    for place, frame in enumerate(frames):
        ImageDraw.Draw(frame).circle((place % 300, 80 + place // 10), 15, 255)
        ImageDraw.Draw(frame).text((20, 10), "the ball rolls on", 255, font_size=28)
    frames[0].save(file := io.BytesIO(), "GIF", save_all=True, append_images=frames[1:])
    return file.getvalue()


def nuisances(client: httpx2.Client, files: list[Path], stop: threading.Event) -> list[Callable[[], None]]:
    animations = itertools.cycle([animation(number) for number in range(6)])

    def stall() -> None:
        with ExitStack() as held:
            for _ in range(80):
                connection = held.enter_context(socket.create_connection((client.base_url.host, client.base_url.port)))
                connection.sendall(b"POST /score HTTP/1.1\r\nHost: localhost\r\nContent-Length: 90000\r\n\r\nsome")
            stop.wait(9)

    def animate() -> None:
        client.post("/score", files={"image": next(animations)})

    def leave() -> None:
        stop.wait(2)
        client.post("/score", files={"image": files.pop().read_bytes()}, timeout=0.2)

    def repeated(once: Callable[[], None]) -> None:
        while not stop.is_set():
            with suppress(httpx2.HTTPError, OSError):
                once()

    return [lambda once=once: repeated(once) for once in (stall, animate, leave)]


def timed(client: httpx2.Client, files: list[Path], clients: int, seconds: int) -> float:
    """The mean time of a reply with status 200."""
    times, start = defaultdict(list), time.perf_counter()

    def send(_: int) -> None:
        while (sent := time.perf_counter()) < start + seconds:
            status = client.post("/score", files={"image": files.pop().read_bytes()}).status_code
            times[status].append(time.perf_counter() - sent)
            time.sleep(status != 200)

    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(send, range(clients)))
    for status, own in times.items():
        print(f"  {status}: {len(own)} replies, mean {np.mean(own):.2f} s, slowest {max(own):.2f} s", flush=True)
    return float(np.mean(times[200]))


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--clients", type=int, default=4)
    parser.add_argument("--seconds", type=int, default=60)
    args, stop = parser.parse_args(), threading.Event()
    files = sorted((args.data / "harmeme/images").iterdir())
    np.random.default_rng(0).shuffle(files)
    command = [sys.executable, "-m", "memesift", "serve", "--model", args.model, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server, ThreadPoolExecutor(4) as pool:
        try:
            address = next(line for line in server.stderr or () if line.startswith("Serving")).split()[-1]
            pool.submit(server.stderr.read)
            client = httpx2.Client(base_url=address, trust_env=False, timeout=120)
            client.post("/score", files={"image": files.pop().read_bytes()}).raise_for_status()
            others = nuisances(client, files, stop)
            print("alone:")
            alone = timed(client, files, args.clients, args.seconds)
            for one in others:
                pool.submit(one)
            print("beside the nuisances:")
            print(f"{timed(client, files, args.clients, args.seconds) / alone:.2f} times as long")
        finally:
            server.terminate()
            start = time.perf_counter()
            stop.set()
        print(f"SIGTERM: exit code {server.wait()} after {time.perf_counter() - start:.1f} s. {common.hardware()}")


if __name__ == "__main__":
    main()

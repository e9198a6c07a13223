"""Concurrent clients that post distinct HarMeme images, without text, to `memesift serve` on loopback.

    python -m bench.service_load --model MODEL [--clients 16] [--seconds 60]

A client sends its next image as soon as it has a reply, and waits a second after a 503.
"""

import re
import subprocess
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import httpx2
import numpy as np

from bench import common


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--seconds", type=int, default=60)
    args = parser.parse_args()
    files, times = sorted((args.data / "harmeme/images").iterdir()), defaultdict(list)
    command = [sys.executable, "-m", "memesift", "serve", "--model", args.model, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = next(line for line in server.stderr or () if line.startswith("Serving")).split()[-1]
            with httpx2.Client(base_url=address, trust_env=False, timeout=120) as client:
                client.post("/score", files={"picture": files.pop().read_bytes()}).raise_for_status()
                start = time.perf_counter()

                def send(_: int) -> None:
                    while (sent := time.perf_counter()) < start + args.seconds:
                        try:
                            status = client.post("/score", files={"picture": files.pop().read_bytes()}).status_code
                        except httpx2.HTTPError as error:
                            status = repr(error)
                        times[status].append(time.perf_counter() - sent)
                        time.sleep(status != 200)

                with ThreadPoolExecutor(args.clients) as pool:
                    list(pool.map(send, range(args.clients)))
                rate, metrics = len(times[200]) / (time.perf_counter() - start), client.get("/metrics").text
        finally:
            server.terminate()
    for status, seconds in times.items():
        print(f"{status}: {len(seconds)} replies, median {np.median(seconds):.2f} s, slowest {max(seconds):.2f} s")
    memes, batches = map(float, (re.findall(rf"batch_size_{part} (.*)", metrics)[0] for part in ("sum", "count")))
    print(f"{rate:.1f} memes/s, {memes / batches:.1f} to a batch, on {common.hardware()}")


if __name__ == "__main__":
    main()

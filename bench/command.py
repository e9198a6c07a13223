"""What every command shares: its common options, its scratch folder, and the file that it writes."""

import argparse
import datetime
import logging
import os
import platform
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from bench import tiny_data
from bench.report import RESULTS, ROOT, Result, Table


def parser(description: str | None, *, store: bool = False) -> argparse.ArgumentParser:
    """Return a parser with the common options. With `store`, the command can reuse a store."""
    options = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    options.add_argument("--data", type=Path, default=ROOT.parent / "shared" / "data", help="the public sets' folder")
    options.add_argument("--out", type=Path, default=RESULTS, help="the folder for the result's file")
    options.add_argument("--tiny", action="store_true", help="only try the command, on generated data")
    if store:
        options.add_argument("--store", type=Path, help="a store to reuse. Sets that it lacks are embedded into it")
    return options


def run(
    measure: Callable[[argparse.Namespace], list[Table]], options: argparse.ArgumentParser, tiny: Mapping[str, object]
) -> None:
    """Parse the command line, call `measure`, and print and save its tables.

    `tiny` holds the options' defaults under --tiny. `measure` also finds an empty scratch folder in `args.work`.
    """
    if options.parse_args().tiny:
        options.set_defaults(**tiny)
    args = options.parse_args()
    if args.tiny and args.out == RESULTS:
        options.error("--tiny needs --out, so that it replaces no real result")
    module = sys.modules["__main__"].__spec__.name
    command = _command_line(module, options, args)
    commit = _commit()
    logging.getLogger("memesift").setLevel(logging.ERROR)
    args.data = args.data.resolve()
    with tempfile.TemporaryDirectory() as scratch:
        args.work = Path(scratch)
        if args.tiny:
            os.environ["MEMESIFT_CACHE"] = str(args.work / "cache")
            args.data = tiny_data.write(args.work / "data")
        if "store" in args and args.store is None:
            args.store = args.work / "embedded"
        tables = measure(args)
    result = Result(
        command=command,
        commit=commit,
        machine=_machine(getattr(args, "device", "cpu")),
        date=datetime.date.today().isoformat(),
        tiny=args.tiny,
        tables=tables,
    )
    print(result.to_markdown())
    result.save(args.out / f"{module.removeprefix('bench.')}.json")


def seconds_of(work: Callable[..., object], *arguments: object, **keywords: object) -> float:
    """Call `work` with these arguments, and return its wall time."""
    start = time.perf_counter()
    work(*arguments, **keywords)
    return time.perf_counter() - start


def _command_line(module: str, options: argparse.ArgumentParser, args: argparse.Namespace) -> str:
    """Return the command with the options that were changed, and with a placeholder such as STORE for each path."""
    words = ["python", "-m", module]
    for name, given in vars(args).items():
        if name in ("data", "out") or given == options.get_default(name):
            continue
        words.append("--" + name.replace("_", "-"))
        if given is True:
            continue
        values = given if isinstance(given, list) else [given]
        for value in values:
            is_path = isinstance(value, Path) or Path(str(value)).is_absolute()
            words.append(name.upper() if is_path else str(value))
    return shlex.join(words)


def _commit() -> str:
    """Return the checkout's commit, with a mark if the measured code differs from it."""

    def git(*arguments: str) -> str:
        return subprocess.check_output(["git", *arguments], cwd=ROOT, text=True, stderr=subprocess.DEVNULL).strip()

    try:
        commit = git("rev-parse", "--short", "HEAD")
        changes = git("status", "--porcelain", "--", "memesift", "bench", ":!bench/results")
    except (OSError, subprocess.CalledProcessError):
        return "unknown"
    return f"{commit} with changes" if changes else commit


def _machine(device: str) -> str:
    import torch

    from memesift.embedder.runtime.cores import cores
    from memesift.embedder.runtime.devices import cpu_features

    features = cpu_features()
    processor = features.get("cpu_name") or platform.processor() or platform.machine()
    machine = f"{cores()} of {os.cpu_count()} cores of {processor}"
    if features.get("avx512_bf16"):
        machine += " with AVX-512 bfloat16"
    if device.startswith("cuda"):
        return f"{torch.cuda.get_device_name(device)} and {machine}"
    return machine

"""The timed job of `bench.speed.exact`. It must also run with the last release."""

import inspect
import time

import memesift


def run(warm_up: str, source: str, store: str, whole_images: bool, tiny: bool) -> list[float]:
    """Return the seconds of `embed` into a new store, and those of the same call again."""
    if tiny:
        from bench import stand_ins

        stand_ins.install_encoders()
    options = {"store": store, "features": "image,sbert,stance", "device": "cpu"}
    if "whole_images" in inspect.signature(memesift.embed).parameters:
        options["whole_images"] = whole_images
    memesift.embed(warm_up, **options)  # imports the libraries, and encodes the built-in policy's lines
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        memesift.embed(source, **options)
        seconds.append(time.perf_counter() - start)
    return seconds

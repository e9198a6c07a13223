"""Many distinct files and texts for the timed jobs, so that nothing comes from the cache."""

import random
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from PIL import Image

from bench import datasets
from memesift.embedder.runtime.probes import probes

_WORDS = "when the bus is late and it starts to rain but you find your umbrella under the sofa"


def label_file(out: Path, files: Sequence[Path], *, words: int) -> Path:
    """Write a label file in which each image has a text of so many words. With 0 words, OCR has to read them."""
    rng = random.Random(0)
    rows = []
    for number, file in enumerate(files):
        row = {"id": f"m{number}", "img": str(file), "label": number % 2}
        if words:
            row["text"] = " ".join(rng.choices(_WORDS.split(), k=words))
        rows.append(row)
    return datasets.write_rows(out, rows)


def distinct_images(folder: Path, count: int, suffix: str, data: Path) -> list[Path]:
    """Write crops of MultiOFF's and Multi3Hate's memes at their own sizes, or of generated images without the data."""
    originals = sorted([*data.glob("multioff/Labelled Images/*"), *data.glob("multi3hate/memes/en/*")])
    random.Random(0).shuffle(originals)
    generated = [] if originals else probes(50)

    def write(number: int) -> Path:
        rng = random.Random(number)
        if originals:
            image = Image.open(originals[number % len(originals)]).convert("RGB")
            size = image.size
        else:
            image = rng.choice(generated)
            side = rng.randint(400, 1000)
            size = (side, side)
        left, top, right, bottom = (rng.uniform(0, 0.03) * length for length in (*image.size, *image.size))
        cropped = image.resize(size, box=(left, top, image.width - right, image.height - bottom))
        file = folder / f"{number}{suffix}"
        cropped.save(file, quality=85, compress_level=1)
        return file

    with ThreadPoolExecutor() as threads:
        return list(threads.map(write, range(count)))

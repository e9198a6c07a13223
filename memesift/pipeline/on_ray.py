"""`--engine ray`: workers encode with the same code, and the driver reads the pictures and writes the store."""

import json
import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from memesift.embedder import cluster  # isort: skip  # first: it sets Ray up

import pyarrow
import ray.data
import safetensors.numpy

from memesift.embedder.runner import Runner
from memesift.errors import ItemError, MemesiftError
from memesift.pipeline.featurise import Featuriser, Fresh, Item, Window, reread
from memesift.records import Identity, Meme, Problem, Value

_TASK = 32  # memes, for each CPU or GPU
_TASKS_EACH = 8  # in a round
_MOST_BYTES = 1_000_000_000  # of a round's pictures

Orders = dict[str, tuple[bytes, list[Item]]]  # each distinct one, with its picture and those who wait for it


class RayFeaturiser(Featuriser):
    """It works in rounds, each a Ray data set of what the store lacks. Ray runs a dead worker's task again."""

    def windows(self, items: Iterable[Item | Problem]) -> Iterator[Window]:
        cluster.connect()
        window, orders, held = list[Item | Problem](), Orders(), 0
        size = _TASK * _TASKS_EACH * self._slots()[0]
        for item in items:
            window.append(item)
            if isinstance(item, Item):
                held += self._place(item, orders)
            if len(window) >= size or held >= _MOST_BYTES:
                yield self._round(window, orders)
                window, orders, held = [], {}, 0
        if window:
            yield self._round(window, orders)

    def _place(self, item: Item, orders: Orders) -> int:
        """Gives the bytes that it holds."""
        if self._of_texts and item.meme.text is None and not self._missing(item.meme, [self.ocr]):
            self._add_printed_text([item], [])
        try:
            order = self._order(item)
        except ItemError as error:
            order, item.problem = None, item.meme.problem(error)
        item.content = None
        if order:
            orders.setdefault(order[0], (order[1], []))[1].append(item)
        return len(item.meme.content or (order[1] if order else b""))

    def _slots(self) -> tuple[int, dict[str, int]]:
        """How many tasks run at once, and what each asks for."""
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        if (with_gpus := [node for node in nodes if node.get("GPU")]) and self.runner.device != "cpu":
            cpus = int(min(node.get("CPU", 0) // node["GPU"] for node in with_gpus))
            return 4 * int(sum(node["GPU"] for node in with_gpus)), {"num_gpus": 1, "num_cpus": cpus, "max_calls": 0}
        return max(1, int(sum(node.get("CPU", 0) for node in nodes))), {"num_cpus": 1}

    def _round(self, window: list[Item | Problem], orders: Orders) -> Window:
        fresh: Fresh = []
        made: dict[str, dict[str, Value]] = {}
        for row in self._on_workers(orders) if orders else ():
            outcome, arrays = json.loads(row["outcome"]), safetensors.numpy.load(row["arrays"])
            if "failure" in outcome:
                raise MemesiftError(f"On a Ray worker: {outcome['failure']}")
            for item in orders[row["order"]][1]:
                item.problem = item.meme.problem(outcome["cause"]) if outcome["cause"] else None
                if item.meme.text is None and outcome["text"] is not None:
                    item.meme = replace(item.meme, text=outcome["text"], text_source="ocr")
            for key, (address, text, details) in outcome["values"].items():
                made.setdefault(key, {})[address] = Value(arrays.get(key), text, details)
        for identity in (one for key, one in self._all().items() if key in made):
            values = dict(sorted(made[identity.key].items()))  # whichever worker came first
            fresh.append((identity, values))
            self.runner.encoded += len(values)
            for address, value in values.items():
                self.runner.recent.put(identity, address, value)
        return Window([one if isinstance(one, Problem) else one.problem or one.meme for one in window], fresh)

    def _all(self) -> dict[str, Identity]:
        found = [*self._of_pictures, *self._of_texts, self.ocr]
        for identity in found:
            found += identity.parents
        return {identity.key: identity for identity in found}

    def _order(self, item: Item) -> tuple[str, bytes] | None:
        """What a worker is to do, and the picture. A new picture is sent even if it is only to be checked."""
        meme, of_picture = item.meme, self._missing_of_picture(item.meme)
        missing = [*of_picture, *self._missing(meme, self._of_texts)]
        needs_picture = bool(of_picture) or (item.content is not None and not self._is_known(meme))
        if item.problem or not (missing or needs_picture):
            return None
        order = [sorted({one.key for one in missing}), meme.picture_hash, meme.text, needs_picture]
        return json.dumps(order), (reread(meme) if item.content is None else item.content) if needs_picture else b""

    def _on_workers(self, orders: Orders) -> list[dict[str, Any]]:
        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = context.print_on_execution_start = False
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        rows, (_, resources) = [{"order": order, "picture": one[0]} for order, one in orders.items()], self._slots()
        size = _TASK * (4 if "num_gpus" in resources else 1)
        blocks = [pyarrow.Table.from_pylist(rows[start : start + size]) for start in range(0, len(rows), size)]
        identities = json.dumps({key: identity.to_json() for key, identity in self._all().items()})
        try:
            encoded = ray.data.from_arrow(blocks).map_batches(
                _work,
                fn_args=(identities, self.ocr.key, self.runner.device),
                batch_size=None,
                batch_format="pyarrow",
                **resources,
            )
            return list(encoded.take_all())
        except ray.exceptions.RayError as error:
            raise MemesiftError(f"The Ray job failed. What was committed before is safe. {error}") from error


@cache
def _runner(device: str) -> Runner:
    """A worker process keeps its encoders from one task to the next."""
    return Runner(device)


def _work(block: Any, identities: str, ocr: str, device: str) -> Any:
    known = {key: Identity.from_json(fields) for key, fields in json.loads(identities).items()}
    (runner := _runner(device)).ocr = known[ocr]
    groups: dict[tuple[str, ...], list[tuple[str, Item]]] = {}
    for row in block.to_pylist():
        keys, picture_hash, text, has_picture = json.loads(row["order"])
        content = row["picture"] if has_picture else None
        meme = Meme("", "", Path(), picture_hash, text, content=content, fleeting=True)
        groups.setdefault(tuple(keys), []).append((row["order"], Item(meme, content)))
    rows = []
    try:
        for keys, group in groups.items():
            orders, featuriser = (
                iter(order for order, _ in group),
                Featuriser(map(known.__getitem__, keys), None, runner),
            )
            for window in featuriser.windows(item for _, item in group):
                rows += [{"order": next(orders), **_outcome(result, window.fresh)} for result in window.results]
    except MemesiftError as error:
        rows = [{"order": "", "outcome": json.dumps({"failure": str(error)}), "arrays": safetensors.numpy.save({})}]
    return pyarrow.Table.from_pylist(rows)


def _outcome(result: Meme | Problem, fresh: Fresh) -> dict[str, Any]:
    values, arrays = {}, dict[str, Any]()
    for identity, made in fresh:
        if isinstance(result, Meme) and (value := made.get(address := result.address(identity.reads) or "")):
            values[identity.key] = address, value.text, value.details
            arrays |= {} if value.array is None else {identity.key: value.array}
    cause, text = (result.cause, None) if isinstance(result, Problem) else (None, result.text)
    return {
        "outcome": json.dumps({"cause": cause, "text": text, "values": values}),
        "arrays": safetensors.numpy.save(arrays),
    }

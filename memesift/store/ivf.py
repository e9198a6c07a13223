"""Make the FAISS index that suits a number of vectors: exact for a few, and inverted lists (IVF) for many."""

import sys
from collections.abc import Callable, Iterable
from typing import Any

import faiss
import numpy as np
from faiss.contrib.inspect_tools import get_invlist
from faiss.contrib.ivf_tools import add_preassigned

from memesift.records import Array, unit

MOST_EXACT = 30_000
_SAMPLE_PER_LIST = 40
_TELLING = 0.9  # a centre this near to a vector says much about it
_REACHED = 0.97  # of the sample's nearest neighbours, which lie further off than those among all the vectors

if sys.platform == "darwin":
    faiss.omp_set_num_threads(1)  # its OpenMP runtime clashes with torch's there


def exact(width: int) -> Any:
    return faiss.index_factory(width, "IDMap,SQfp16", faiss.METRIC_INNER_PRODUCT)


def is_exact(index: Any) -> bool:
    return not hasattr(index, "nprobe")


def is_outgrown(index: Any, count: int) -> bool:
    """Lists are laid out afresh each time the vectors have grown about fourfold."""
    return bool(count > (MOST_EXACT if is_exact(index) else 4 * index.nlist**2))


def sample_size(count: int) -> int:
    return min(count, _SAMPLE_PER_LIST * round(count**0.5))


def inverted(sample: Array, count: int) -> Any:
    """Empty, with lists for `count` vectors like these, and a byte for each value."""
    sample, width = unit(sample), sample.shape[1]
    means = faiss.Kmeans(
        width, round(count**0.5), niter=10, spherical=True, min_points_per_centroid=1, gpu=faiss.get_num_gpus() > 0
    )
    means.train(sample)
    (centres := faiss.IndexFlatIP(width)).add(means.centroids)
    byte, cosine = faiss.ScalarQuantizer.QT_8bit, faiss.METRIC_INNER_PRODUCT
    index = faiss.IndexIVFScalarQuantizer(centres, width, centres.ntotal, byte, cosine, False)
    index.sq.rangestat_arg = 0.05  # room for later vectors, beyond the sample's range
    index.train(sample)
    index.nprobe = _lists_to_search(centres, sample)
    return index


def _lists_to_search(centres: Any, sample: Array) -> int:
    """As many as these vectors need: few if they lie in clusters, and more if they are spread evenly."""
    queries = sample[:: max(1, len(sample) // 1000)]
    neighbours = faiss.knn(queries, sample, 2, metric=faiss.METRIC_INNER_PRODUCT)[1][:, 1]
    homes, order = centres.search(sample[neighbours], 1)[1], centres.search(queries, centres.ntotal)[1]
    return max(8, 1 + int(np.quantile((order == homes).argmax(axis=1), _REACHED)))


def make_room(index: Any, blocks: Iterable[Array]) -> Array:
    """Each vector's list. Empty lists get their final size at once: grown by doubling, they take half as much again."""
    centres = faiss.index_cpu_to_all_gpus(index.quantizer) if faiss.get_num_gpus() else index.quantizer
    lists = np.concatenate([centres.assign(block.astype(np.float32), 1).ravel() for block in blocks])
    for number, size in enumerate(np.bincount(lists[lists >= 0]).tolist() if not index.ntotal else ()):  # NaN gives -1
        index.invlists.resize(number, size)
        index.invlists.resize(number, 0)  # which keeps the memory
    return lists


def add(index: Any, rows: Array, vectors: Array, lists: Array | None) -> None:
    if lists is None:
        index.add_with_ids(unit(vectors), rows)
    else:
        add_preassigned(index, unit(vectors), lists, rows)


def remove(index: Any, rows: list[int], read: Callable[[list[int]], Array]) -> None:
    """A list of a few memes, or of one meme's reposts, has their vector as its centre. That must go too."""
    index.remove_ids(np.array(rows, dtype=np.int64))
    if is_exact(index):
        return
    centres, telling = index.quantizer.reconstruct_n(), np.zeros(index.nlist, dtype=bool)
    for start in range(0, len(rows), 10_000):
        telling |= (unit(read(rows[start : start + 10_000])) @ centres.T >= _TELLING).any(axis=0)
    for number in np.flatnonzero(telling).tolist():
        codes = get_invlist(index.invlists, number)[1]
        centres[number] = unit(index.sq.decode(codes).mean(axis=0)) if len(codes) else 0
    index.quantizer.reset()
    index.quantizer.add(centres)

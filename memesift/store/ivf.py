"""Make the FAISS index that suits a number of vectors: exact for a few, and inverted lists (IVF) for many."""

import sys
from collections.abc import Callable, Iterable
from typing import Any

import faiss
import numpy as np
from faiss.contrib.inspect_tools import get_invlist
from faiss.contrib.ivf_tools import add_preassigned

from memesift._core.records import Array, l2_normalise

MAX_EXACT = 30_000
_SAMPLE_PER_LIST = 40
_BATCH = 10_000  # deleted vectors that are compared with the centroids at a time
MIN_REVEALING_COSINE = 0.9  # a centroid this near to a vector reveals much of it
_TARGET_RECALL = 0.97  # of the sample's nearest neighbours, which lie further off than those among all the vectors

if sys.platform == "darwin":
    faiss.omp_set_num_threads(1)  # its OpenMP runtime clashes with torch's there


def exact(width: int) -> Any:
    """Return an empty index that compares a query with every vector, and holds them in float16."""
    return faiss.index_factory(width, "IDMap,SQfp16", faiss.METRIC_INNER_PRODUCT)


def is_exact(index: Any) -> bool:
    """Tell whether an index compares a query with every vector, and so has no inverted lists."""
    return not hasattr(index, "nprobe")


def is_outgrown(index: Any, count: int) -> bool:
    """Tell whether an index must be laid out afresh for `count` vectors. Lists are, after about fourfold growth."""
    capacity = MAX_EXACT if is_exact(index) else 4 * index.nlist**2
    return bool(count > capacity)


def sample_size(count: int) -> int:
    """Return how many of `count` vectors it takes to train the inverted lists."""
    return min(count, _SAMPLE_PER_LIST * round(count**0.5))


def _on_device(index: Any, device: str) -> Any:
    """Return a copy on the GPU that `device` names. Without one, or without faiss-gpu, return the index itself."""
    kind, _, number = device.partition(":")
    if kind not in ("auto", "cuda") or not faiss.get_num_gpus():
        return index
    return faiss.index_cpu_to_gpus_list(index, gpus=[int(number or 0)])


def inverted(sample: Array, count: int, device: str) -> Any:
    """Return an empty index with lists for `count` vectors like these, and a byte for each value."""
    sample = l2_normalise(sample)
    width = sample.shape[1]
    clustering = faiss.Clustering(width, round(count**0.5))
    clustering.niter = 10
    clustering.spherical = True
    clustering.min_points_per_centroid = 1
    clustering.train(sample, _on_device(faiss.IndexFlatIP(width), device))
    centroids = faiss.IndexFlatIP(width)
    centroids.add(faiss.vector_to_array(clustering.centroids).reshape(-1, width))
    byte = faiss.ScalarQuantizer.QT_8bit
    cosine = faiss.METRIC_INNER_PRODUCT
    index = faiss.IndexIVFScalarQuantizer(centroids, width, centroids.ntotal, byte, cosine, False)
    index.sq.rangestat_arg = 0.05  # room for later vectors, beyond the sample's range
    index.train(sample)
    index.nprobe = _nprobe(centroids, sample)
    return index


def _nprobe(centroids: Any, sample: Array) -> int:
    """Return how many lists a search must visit: few if the vectors lie in clusters, and more if they are spread."""
    queries = sample[:: max(1, len(sample) // 1000)]
    _, nearest_two = faiss.knn(queries, sample, 2, metric=faiss.METRIC_INNER_PRODUCT)
    neighbours = nearest_two[:, 1]  # the nearest is the query itself
    _, neighbour_lists = centroids.search(sample[neighbours], 1)
    _, lists_by_nearness = centroids.search(queries, centroids.ntotal)
    ranks = (lists_by_nearness == neighbour_lists).argmax(axis=1)
    return max(8, 1 + int(np.quantile(ranks, _TARGET_RECALL)))


def assign_lists(index: Any, batches: Iterable[Array], device: str) -> Array:
    """Return the number of the inverted list that each vector belongs in, or -1 for a vector of NaN.

    An empty index also reserves each list's final size: grown by doubling, they would take half as much again.
    """
    centroids = _on_device(index.quantizer, device)
    lists = np.concatenate([centroids.assign(matrix.astype(np.float32), 1).ravel() for matrix in batches])
    if not index.ntotal:
        sizes = np.bincount(lists[lists >= 0])
        for number, size in enumerate(sizes.tolist()):
            index.invlists.resize(number, size)
            index.invlists.resize(number, 0)  # which keeps the memory
    return lists


def add(index: Any, rows: Array, vectors: Array, lists: Array | None) -> None:
    """Add vectors under the ids `rows`. `lists` comes from `assign_lists`, and is None for an exact index."""
    if lists is None:
        index.add_with_ids(l2_normalise(vectors), rows)
    else:
        add_preassigned(index, l2_normalise(vectors), lists, rows)


def remove(index: Any, rows: list[int], read: Callable[[list[int]], Array]) -> None:
    """Remove these rows from an index. `read` returns the vectors of some rows.

    The centroids near a deleted vector are computed afresh, since that of a small list, or of reposts, is that vector.
    """
    index.remove_ids(np.array(rows, dtype=np.int64))
    if is_exact(index):
        return
    centroids = index.quantizer.reconstruct_n()
    revealing = np.zeros(index.nlist, dtype=bool)
    for start in range(0, len(rows), _BATCH):
        cosines = l2_normalise(read(rows[start : start + _BATCH])) @ centroids.T
        revealing |= (cosines >= MIN_REVEALING_COSINE).any(axis=0)
    for number in np.flatnonzero(revealing).tolist():
        _, quantised = get_invlist(index.invlists, number)
        if len(quantised):
            centroids[number] = l2_normalise(index.sq.decode(quantised).mean(axis=0))
        else:
            centroids[number] = 0
    index.quantizer.reset()
    index.quantizer.add(centroids)

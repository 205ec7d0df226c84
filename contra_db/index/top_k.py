"""A bounded max-heap of the k nearest trips. Of two trips at equal distance, the lower id rank wins."""

from typing import NamedTuple

import numpy as np

from contra_db.geometry.tracks import Floats, Ints
from contra_db.index import Neighbors
from contra_db.jit import compiled, inline, inline_no_refcount

ResultList = list[tuple[int, int, float]]  # query, position, distance


class Heap(NamedTuple):
    """The first `size` entries form a binary heap with the farthest trip on top. The caller tracks `size`."""

    distances: Floats  # of length k
    positions: Ints
    id_ranks: Ints  # by position


@inline
def make_heap(k: int, id_ranks: Ints) -> Heap:
    return Heap(np.empty(k), np.empty(k, np.int64), id_ranks)


@inline
def _is_worse(distance: float, rank: int, other_distance: float, other_rank: int) -> bool:
    return distance > other_distance or (distance == other_distance and rank > other_rank)


@inline_no_refcount
def can_prune(heap: Heap, size: int, lower_bound: float, min_rank: int, limit: float) -> bool:
    """Return whether trips with this `lower_bound` exceed `limit`, or at best lose a tie with the k-th."""
    if lower_bound > limit:
        return True
    is_full = size == len(heap.distances)
    return is_full and lower_bound >= heap.distances[0] and min_rank > heap.id_ranks[heap.positions[0]]


@compiled
def push_candidate(heap: Heap, size: int, distance: float, position: int) -> int:
    """Insert a trip if it is among the k nearest so far. Return the new `size`."""
    distances, positions, ranks = heap
    index, rank = size, ranks[position]
    if size < len(distances):
        size += 1
        while index:
            parent = (index - 1) // 2
            if _is_worse(distances[parent], ranks[positions[parent]], distance, rank):
                break
            distances[index], positions[index], index = distances[parent], positions[parent], parent
    elif _is_worse(distances[0], ranks[positions[0]], distance, rank):
        index = 0
        while 2 * index + 1 < size:
            child, right = 2 * index + 1, min(2 * index + 2, size - 1)
            left_rank, right_rank = ranks[positions[child]], ranks[positions[right]]
            child = right if _is_worse(distances[right], right_rank, distances[child], left_rank) else child
            if not _is_worse(distances[child], ranks[positions[child]], distance, rank):
                break
            distances[index], positions[index], index = distances[child], positions[child], child
    else:
        return size
    distances[index], positions[index] = distance, position
    return size


@inline
def make_result_list() -> ResultList:
    return [(0, 0, 0.0) for _ in range(0)]  # numba infers the type of an empty list from a comprehension


@inline
def append_results(heap: Heap, size: int, query: int, results: ResultList) -> None:
    for index in range(size):
        results.append((query, heap.positions[index], heap.distances[index]))


@inline
def to_neighbors(results: ResultList) -> Neighbors:
    query, position = np.empty(len(results), np.int64), np.empty(len(results), np.int64)
    distance = np.empty(len(results))
    for index in range(len(results)):
        query[index], position[index], distance[index] = results[index]
    return Neighbors(query, position, distance)

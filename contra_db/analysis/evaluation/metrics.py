"""The paper's metrics: the twin's rank (section 5.2), deviation (5.3) and running time (5.4)."""

import time
from collections.abc import Callable
from itertools import pairwise

import numpy as np

from contra_db.concurrency import map_ordered, resolve_thread_count
from contra_db.geometry.tracks import Floats, Ints, Tracks
from contra_db.index.partition import compute_bounding_boxes, compute_kd_order
from contra_db.index.search_index import build_search_index
from contra_db.measures import Metric, Prepared

_QUERIES_PER_TASK = 8
_PAIRS_PER_TASK = 500

Matches = tuple[
    Ints, Floats
]  # the query's index in its batch, and its distance to a track other than its twin
Pairs = tuple[Ints, Ints]


def compute_twin_ranks(metric: Metric, queries: Tracks, twins: Tracks) -> Floats:
    """Return the rank of `twins[i]` by distance from `queries[i]`. Ties share their mean rank."""
    order = compute_kd_order(compute_bounding_boxes(twins))
    prepared_queries, prepared_twins = metric.prepare(queries), metric.prepare(twins.take(order))
    twin_rows = np.argsort(order)[: len(queries)]
    twin_distances = compute_pair_distances(
        metric, prepared_queries, prepared_twins, (np.arange(len(queries)), twin_rows)
    )
    search, max_distance = (
        _make_range_search(metric, prepared_queries, prepared_twins, twin_rows),
        metric.measure.max_distance,
    )

    def compute_ranks(rows: Ints) -> Floats:
        """A tie counts half. At `max_distance`, all tracks that are not nearer tie without being searched."""
        query, distance = search(rows, min(twin_distances[rows].max(), np.nextafter(max_distance, 0)))
        nearer_counts = np.bincount(
            query, np.heaviside(twin_distances[rows][query] - distance, 0.5), len(rows)
        )
        return 1 + np.where(
            twin_distances[rows] == max_distance, (nearer_counts + len(twins) - 1) / 2, nearer_counts
        )

    # The queries of a task share a search radius, so group those with similar twin distances.
    by_radius, ranks = np.argsort(twin_distances), np.empty(len(queries))
    ranks[by_radius] = np.concatenate(
        list(map_ordered(compute_ranks, _split_batches(by_radius, _QUERIES_PER_TASK)))
    )
    return ranks


def compute_precision(ranks: Floats) -> float:
    """Return the fraction of twins that rank first without a tie."""
    return float(np.mean(ranks == 1))


def _make_range_search(
    metric: Metric, prepared_queries: Prepared, prepared_twins: Prepared, twin_rows: Ints
) -> Callable[[Ints, float], Matches]:
    """Return a range search. Only tracks within the twin's distance affect its rank."""
    all_rows = np.arange(len(prepared_twins))
    index = build_search_index(metric, prepared_twins, all_rows)

    def search_within(rows: Ints, radius: float) -> Matches:
        if radius < metric.measure.recall_limit:
            neighbors = index.find_neighbors(
                prepared_queries,
                rows,
                k=None,
                within=radius,
                excluded=twin_rows[rows],
                mask=None,
                excluded_through=None,
            )
            return neighbors.query, neighbors.distance
        # Contra's index omits tracks that share no cell, but the paper ranks those too.
        distances = metric.compute_matrix(prepared_queries, rows, prepared_twins, all_rows)
        distances[np.arange(len(rows)), twin_rows[rows]] = np.inf
        query, position = np.nonzero(distances <= radius)
        return query, distances[query, position]

    return search_within


def compute_pair_distances(metric: Metric, a: Prepared, b: Prepared, pairs: Pairs) -> Floats:
    rows, cols = pairs
    metric.compute_paired(a, rows[:0], b, cols[:0])  # compile on this thread, where Ctrl-C can interrupt it
    tasks = _split_batches(
        np.arange(len(rows)), min(_PAIRS_PER_TASK, 1 + len(rows) // (4 * resolve_thread_count()))
    )
    return np.concatenate(
        list(map_ordered(lambda batch: metric.compute_paired(a, rows[batch], b, cols[batch]), tasks))
    )


def _split_batches(items: Ints, size: int) -> list[Ints]:
    return np.split(items, range(size, len(items), size))


def sample_pairs(track_count: int, count: int, seed: int) -> Pairs:
    """Sample ordered pairs of different tracks, without replacement if there are enough."""
    pair_count = track_count * (track_count - 1)
    indices = np.random.default_rng([seed, 3]).choice(pair_count, count, replace=count > pair_count)
    rows, cols = np.divmod(indices, track_count - 1)
    return rows, cols + (cols >= rows)


def compute_deviation(before: Floats, after: Floats) -> float | None:
    """Return the mean of equation 9, which is undefined for a pair at distance 0."""
    is_positive = before > 0
    return (
        float(np.mean(np.abs(after - before)[is_positive] / before[is_positive]))
        if is_positive.any()
        else None
    )


def time_pairs(metric: Metric, tracks: Tracks, pairs: Pairs, counts: list[int]) -> dict[int, float]:
    """Return the cumulative seconds on one thread after each number of pairs in `counts`."""
    prepared, (rows, cols) = metric.prepare(tracks), pairs
    metric.compute_paired(prepared, rows[:1], prepared, cols[:1])  # compile before timing
    start, seconds = time.perf_counter(), {}
    for first, last in pairwise([0, *counts]):
        metric.compute_paired(prepared, rows[first:last], prepared, cols[first:last])
        seconds[last] = time.perf_counter() - start
    return seconds

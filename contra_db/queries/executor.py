"""Run many nearest-neighbor queries as tasks of adaptive size, on local threads or on a Dask cluster."""

import math
import time
from collections.abc import Callable, Iterable, Iterator

import numpy as np
lazy from distributed import Client

from contra_db import progress
from contra_db.collection.paged_search import NeighborSearch
from contra_db.collection.snapshot import Snapshot
from contra_db.concurrency import map_ordered
from contra_db.errors import LimitError
from contra_db.geometry.tracks import Ints
from contra_db.index import Neighbors
lazy from contra_db.queries.dask_executor import DaskSearch

type DaskClient = Client | None  # an alias is evaluated lazily, so a dataclass can use it without Dask

_TASK_SECONDS = 0.3  # the target duration of a local task
_TASK_ROWS = 1_000_000  # the target size of a task's result
_MAX_TASK_ROWS = 100_000_000  # its size in the worst case, where every trip matches
_GROUP_SIZE = 256  # consecutive queries that `interleave_queries` keeps together
_GOLDEN_RATIO = 1.618033988749895
_UNCHECKED_ROWS = 1_000_000  # a result that cannot exceed this is not checked against the memory limit
_SAMPLE_SIZE = 100  # queries from which the size of a result is estimated
_BYTES_PER_ROW = 400  # of DuckDB's memory limit; a result then takes about a quarter of it
_RESULT_SIZE_HINT = "lower `within` or `k`, or write the pairs to a file with `pairs(output=FILE)`"


def iter_neighbors(search: NeighborSearch, rows: Ints, client: DaskClient = None) -> Iterator[Neighbors]:
    """Yield the neighbors of the queries `rows` in order, one task at a time."""
    search.index.snapshot.check_times(search.index.metric, search.mask)
    if client is not None:
        with DaskSearch(client, search) as cluster:
            sizing = cluster.task_seconds, cluster.max_task_size, cluster.thread_count
            yield from _run_tasks(cluster.find_neighbors, search, rows, *sizing)
        return
    search.index.prepare_for_queries(len(rows))
    if len(rows) == 1:
        yield search.find_neighbors(rows)
    else:
        yield from _run_tasks(search.find_neighbors, search, rows, _TASK_SECONDS)


def interleave_queries(positions: Ints) -> Ints:
    """Reorder sorted `positions` into groups of consecutive ones, each far from the previous group.

    Consecutive queries read the same trips, and distant groups keep different workers of a cluster busy.
    """
    groups = np.argsort(np.arange(-(-len(positions) // _GROUP_SIZE)) * _GOLDEN_RATIO % 1)
    order = (groups[:, None] * _GROUP_SIZE + np.arange(_GROUP_SIZE)).ravel()
    return positions[order[order < len(positions)]]


def _run_tasks(
    find_neighbors: Callable[[Ints], Neighbors],
    search: NeighborSearch,
    rows: Ints,
    task_seconds: float,
    max_task_size: float = math.inf,
    thread_count: int | None = None,
) -> Iterator[Neighbors]:
    """Start with one query in each task, and grow the tasks until they take `task_seconds`."""
    trip_count, task_size = max(1, len(search.index.snapshot)), 1
    max_task_size = min(
        max_task_size, _MAX_TASK_ROWS // min(search.k or trip_count, trip_count), len(rows) // 8
    )

    def iter_batches() -> Iterator[Ints]:
        end = 0
        while end < len(rows):
            yield np.arange(end, end := min(end + task_size, len(rows)))

    def run_task(batch: Ints) -> tuple[Ints, Neighbors, float]:
        start_time = time.perf_counter()
        return batch, find_neighbors(rows[batch]), time.perf_counter() - start_time

    with progress.track_task("Searching", len(rows)) as advance:
        for batch, neighbors, seconds in map_ordered(run_task, iter_batches(), thread_count):
            growth = min(8, task_seconds / (seconds + 1e-9), _TASK_ROWS / (len(neighbors.query) + 1))
            task_size = max(1, int(min(len(batch) * growth, max_task_size)))
            advance(len(batch))
            yield neighbors._replace(query=batch[neighbors.query])


def collect_neighbors(search: NeighborSearch, rows: Ints, client: DaskClient = None) -> Neighbors:
    """Concatenate `iter_neighbors`. Raise `LimitError` if that exceeds memory, early if a sample shows it."""
    snapshot = search.index.snapshot
    worst_case_rows = len(rows) * min(search.k or len(snapshot), len(snapshot))
    max_rows = get_max_rows(snapshot) if worst_case_rows > _UNCHECKED_ROWS else worst_case_rows
    if worst_case_rows > max_rows and len(rows) > 10 * _SAMPLE_SIZE:
        sample = np.random.default_rng(0).choice(rows, _SAMPLE_SIZE, replace=False)
        sample_rows = sum(len(batch.query) for batch in iter_neighbors(search, sample))
        check_row_count(sample_rows * len(rows) // _SAMPLE_SIZE, max_rows, _RESULT_SIZE_HINT)
    return concatenate_neighbors(iter_neighbors(search, rows, client), max_rows)


def concatenate_neighbors(
    results: Iterable[Neighbors], max_rows: int, hint: str = _RESULT_SIZE_HINT
) -> Neighbors:
    """Raise `LimitError` as soon as `results` exceed `max_rows`."""
    batches, row_count = [], 0
    for batch in results:
        check_row_count(row_count := row_count + len(batch.query), max_rows, hint)
        batches.append(batch)
    return batches[0] if len(batches) == 1 else Neighbors.concatenate(batches)


def get_max_rows(snapshot: Snapshot) -> int:
    return snapshot.store.get_memory_limit() // _BYTES_PER_ROW


def check_row_count(row_count: int, max_rows: int, hint: str, qualifier: str = "about") -> None:
    """Raise `LimitError` if `row_count` exceeds `max_rows`. `hint` says how to get a smaller result."""
    if row_count > max_rows:
        raise LimitError(
            f"The result would have {qualifier} {row_count:,} rows, and {max_rows:,} fit in memory; {hint}."
        )

"""Nearest-neighbor search on a Dask cluster. Workers hold partitions of the trips; the client holds none."""

import math
import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Self

import numpy as np
lazy from distributed import Client, Future

from contra_db import progress
from contra_db.collection.paged_search import NeighborSearch, Page, QueryBatch, TopKAccumulator
from contra_db.collection.shard import Shard
from contra_db.concurrency import raise_if_cancelled
from contra_db.errors import ContraError, InputError
from contra_db.geometry.tracks import Flags, Floats, Ints
from contra_db.index import BLOCK_SIZE, Neighbors, make_block_offsets
from contra_db.index.search_index import BlockFilter

type PartitionFuture = Future | None  # evaluated lazily, so that defining `Partition` does not import Dask

_TASK_SECONDS = 12  # long, because a task queues behind others and costs several messages for each worker
_MAX_TASK_FIXES = 200_000  # in the queries of a task; Dask warns about a task of over 10 MB
_MAX_PARTITION_FIXES = 4_000_000  # each partition passes through the client's memory
_MIN_PARTITIONS_PER_WORKER = 4  # balances the load, since some regions take more work than others
_FILTER_BLOCK_SIZE = 32 * BLOCK_SIZE  # trips in each block of the client's filter for a partition
_MAX_RESENDS = 5  # of one partition, before the search fails


@dataclass(eq=False)
class Partition:
    """A range of a shard's rows, and the worker that holds them."""

    shard: Shard
    rows: range
    block_filter: BlockFilter = field(init=False)
    worker: str | None = None
    future: PartitionFuture = None
    send_count: int = 0

    def compute_priorities(self, queries: QueryBatch, limits: Floats) -> Floats:
        """Return a priority for each query: -1 if it is stored here, `inf` if no trip is within its limit."""
        block_mask = np.ones(math.ceil(len(self.rows) / _FILTER_BLOCK_SIZE), np.bool_)
        priorities = self.block_filter.compute_priorities(queries.prepared, limits, block_mask).by_query
        query_rows = queries.excluded - self.shard.positions.start
        return np.where((query_rows >= self.rows.start) & (query_rows < self.rows.stop), -1, priorities)


def _search_partitions(
    pages: list[tuple[Page, Flags | None]], visits: Flags, queries: QueryBatch, k: int | None, limits: Floats
) -> list[Neighbors]:
    """On a worker, search each partition for the queries in its row of `visits`, lowering the limits."""
    top_k, results = TopKAccumulator(k, limits.copy()), []
    for (page, mask), rows in zip(pages, map(np.flatnonzero, visits), strict=True):
        neighbors = page.find_neighbors(queries.take(rows), k, top_k.limits[rows], mask)
        results.append(neighbors._replace(query=rows[neighbors.query]))
        top_k.add_neighbors(results[-1])
    return results


class DaskSearch:
    """Distributes the trips on entry. A lost partition is read from the file again and sent to a worker.

    `task_seconds`, `max_task_size` (in queries) and `thread_count` tell the executor how to submit tasks.
    """

    def __init__(self, client: Client, search: NeighborSearch) -> None:
        if not hasattr(client, "scatter"):
            raise InputError(f"`client` is a {type(client).__name__}; give a distributed.Client.")
        self._client, self._search, self._send_lock = client, search, threading.Lock()
        self._partitions: list[Partition] = []

    def __enter__(self) -> Self:
        snapshot = self._search.index.snapshot
        fix_count = max(1, snapshot.fix_count)
        self.task_seconds, self.max_task_size = _TASK_SECONDS, _MAX_TASK_FIXES * len(snapshot) // fix_count
        with _translate_cluster_errors():
            workers = self._get_worker_threads()
            self.thread_count = 2 * sum(workers.values()) + 1  # in the client; each waits for one task
            per_worker = max(
                _MIN_PARTITIONS_PER_WORKER, math.ceil(fix_count / _MAX_PARTITION_FIXES / len(workers))
            )
            for shard in snapshot.shards:
                count = max(1, round(len(workers) * per_worker * shard.fix_count / fix_count))
                offsets = make_block_offsets(BLOCK_SIZE * math.ceil(shard.block_count / count), shard.size)
                self._partitions += [Partition(shard, range(*bounds)) for bounds in pairwise(offsets)]
            with progress.track_task("Sending partitions", len(self._partitions)) as advance:
                for partition in self._partitions:
                    self._send_partition(partition, None)
                    advance(1)
        return self

    def __exit__(self, *exception: object) -> None:
        self._partitions.clear()  # Dask frees data once its futures are unreferenced

    def find_neighbors(self, rows: Ints) -> Neighbors:
        """Send each query to its partition of best priority, then to all others within its new limit."""
        search, queries = self._search, self._search.get_queries(rows)
        top_k = TopKAccumulator(search.k, np.full(len(rows), search.within, np.float64))
        unvisited = np.ones((len(self._partitions), len(rows)), np.bool_)
        for best_only in [True, False] if search.k else [False]:
            priorities = np.full(unvisited.shape, math.inf)
            for partition, row in zip(self._partitions, priorities, strict=True):
                row[:] = partition.compute_priorities(queries, top_k.limits)
            visits = unvisited & (priorities < math.inf)
            if best_only and len(visits):
                visits &= np.arange(len(visits))[:, None] == priorities.argmin(axis=0)
            unvisited &= ~visits
            pending = {self._partitions[index]: visits[index] for index in np.flatnonzero(visits.any(axis=1))}
            with _translate_cluster_errors():
                while pending:
                    self._run_round(pending, queries, top_k)
        return top_k.get_result(search.index.snapshot)

    def _run_round(
        self, pending: dict[Partition, Flags], queries: QueryBatch, top_k: TopKAccumulator
    ) -> None:
        """Run one task on each worker. Lost partitions are sent again, and only they stay in `pending`."""
        futures_by_worker: dict[str | None, dict[Partition, PartitionFuture]] = defaultdict(dict)
        with self._send_lock:
            for partition in pending:
                futures_by_worker[partition.worker][partition] = partition.future
        tasks, query_rows = {}, {}
        for worker, futures in futures_by_worker.items():
            visits = np.array([pending[partition] for partition in futures])
            query_rows[worker] = rows = np.flatnonzero(visits.any(axis=0))
            arguments = visits[:, rows], queries.take(rows), top_k.k, top_k.limits[rows]
            with suppress(CancelledError):
                tasks[worker] = self._client.submit(
                    _search_partitions, list(futures.values()), *arguments, pure=False, workers=[worker]
                )
        for worker, futures in futures_by_worker.items():
            results = (
                self._wait_for_task(tasks[worker], worker, futures.values()) if worker in tasks else None
            )
            for index, (partition, future) in enumerate(futures.items()):
                if results is None:
                    self._send_partition(partition, future)
                else:
                    query, position, distance = results[index]
                    top_k.add_neighbors(Neighbors(query_rows[worker][query], position, distance))
                    del pending[partition]

    def _wait_for_task(
        self, task: Future, worker: str | None, inputs: Iterable[PartitionFuture]
    ) -> list[Neighbors] | None:
        """Return the task's result, or None if its worker or one of its `inputs` is lost."""
        while True:
            raise_if_cancelled()
            try:
                return task.result(timeout=1)
            except TimeoutError:
                if worker not in self._get_worker_threads():
                    return None
            except Exception:
                is_alive = worker in self._get_worker_threads()
                if is_alive and all(future and future.status == "finished" for future in inputs):
                    raise
                return None

    def _send_partition(self, partition: Partition, lost_future: PartitionFuture) -> None:
        """Read a partition and send it to the least loaded worker, unless another thread has resent it."""
        with self._send_lock:
            if partition.future is not lost_future:
                return
            if partition.send_count > _MAX_RESENDS:
                raise RuntimeError(f"a partition was lost {partition.send_count} times")
            rows, mask = np.arange(partition.rows.start, partition.rows.stop), self._search.mask
            page = Page.from_rows(partition.shard, self._search.index.metric, rows)
            if mask is not None:
                mask = mask[partition.shard.positions][rows]
            block_offsets = make_block_offsets(_FILTER_BLOCK_SIZE, len(rows))
            partition.block_filter = page.search_index.build_block_filter(block_offsets)
            workers, partition.worker = self._get_worker_threads(), None
            trip_counts: Counter[str | None] = Counter()
            for other in self._partitions:
                trip_counts[other.worker] += len(other.rows)
            partition.worker = min(workers, key=lambda worker: trip_counts[worker] / workers[worker])
            partition.send_count += 1
            (partition.future,) = self._client.scatter([(page, mask)], workers=[partition.worker], hash=False)

    def _get_worker_threads(self) -> dict[str, int]:
        """Wait until there is a worker, and return each worker's thread count by address."""
        self._client.wait_for_workers(1, timeout=30)
        return self._client.nthreads()


@contextmanager
def _translate_cluster_errors() -> Iterator[None]:
    try:
        yield
    except ContraError:
        raise
    except Exception as error:
        raise ContraError(
            f"The Dask cluster failed ({type(error).__name__}: {error}); "
            "check that it has workers with this version of contra-db and enough memory."
        ) from error

"""Distance matrices, computed in blocks on the thread pool."""

import math
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

from contra_db.concurrency import map_ordered, resolve_thread_count
from contra_db.errors import LimitError
from contra_db.geometry.tracks import Floats, Ints
from contra_db.measures.metric import Metric, Prepared
from contra_db.measures.point_batch import PointBatch, check_pair_size
from contra_db.progress import track_task

# Work is counted in pairs of points.
_WORK_PER_TASK = 2e6
_WORK_PER_CONTRA_PAIR = 200
_MAX_BLOCK_SIDE = 512  # rows or columns of the matrix in one task

type BlockWriter = Callable[[Ints, Ints, Floats], None]  # rows, columns and distances, broadcast together


def compute_dense_matrix(
    metric: Metric, a: Prepared, b: Prepared | None = None, threads: int | None = None
) -> Floats:
    """Return the matrix of distances from `a` to `b`, or within `a`."""
    result = allocate_distances(len(a), len(a if b is None else b))

    def write_block(rows: Ints, cols: Ints, distances: Floats) -> None:
        result[rows, cols] = distances
        if b is None:
            result[cols, rows] = distances

    compute_blocks(metric, a, b, write_block, threads)
    return result


def check_matrix_size(distance_count: int) -> None:
    """Raise LimitError if `distance_count` floats would take over half of the memory."""
    if 8 * distance_count > _get_memory_bytes() // 2:
        raise LimitError(
            f"{distance_count:,} distances take {8 * distance_count / 1e9:,.1f} GB, over half of the memory; "
            "give `within` to a database's `matrix` or `pairs` to get only those up to a threshold."
        )


def allocate_distances(*shape: int) -> Floats:
    check_matrix_size(math.prod(shape))
    return np.zeros(shape)


@cache
def _get_memory_bytes() -> int:
    """Return the machine's physical memory, or its container's limit if that is lower."""
    if not hasattr(os, "sysconf"):
        return 2**35
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    with suppress(OSError, ValueError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limits)


def compute_blocks(
    metric: Metric, a: Prepared, b: Prepared | None, write: BlockWriter, threads: int | None
) -> None:
    """Pass the matrix to `write` in blocks. Without `b`, pass only the pairs of `a` above the diagonal."""
    targets, threads = a if b is None else b, resolve_thread_count(threads)
    task_count = min(_estimate_work(a, b) / _WORK_PER_TASK, 64 * threads)
    row_splits = max(1, min(len(a), int(math.sqrt(task_count * len(a) / max(1, len(targets))))))
    col_splits = row_splits if b is None else max(1, min(len(b), int(task_count / row_splits)))
    row_ranges, col_ranges = _split_range(len(a), row_splits), _split_range(len(targets), col_splits)
    blocks = [
        (rows, cols) for rows in row_ranges for cols in col_ranges if b is not None or rows[0] <= cols[0]
    ]

    def compute_block(block: tuple[Ints, Ints]) -> int:
        rows, cols = block
        if b is None and rows[0] == cols[0]:
            rows, cols = (rows[0] + indices for indices in np.triu_indices(len(rows), 1))
            write(rows, cols, metric.compute_paired(a, rows, a, cols))
            return len(rows)
        write(rows[:, None], cols, metric.compute_matrix(a, rows, targets, cols))
        return len(rows) * len(cols)

    if len(blocks) == 1:
        compute_block(blocks[0])
        return
    no_rows = np.empty(0, np.int64)
    metric.compute_paired(
        a, no_rows, targets, no_rows
    )  # compiles on this thread, where Ctrl-C can interrupt it
    with track_task("Measuring", len(a) * (len(a) - 1) // 2 if b is None else len(a) * len(b)) as advance:
        for pair_count in map_ordered(compute_block, blocks, threads):
            advance(pair_count)


def _estimate_work(a: Prepared, b: Prepared | None) -> float:
    """Return the work in pairs of points. Raises for a pair above PAIR_LIMIT, before any work starts."""
    targets = a if b is None else b
    if not (isinstance(a, PointBatch) and isinstance(targets, PointBatch)):
        return len(a) * len(targets) * _WORK_PER_CONTRA_PAIR
    a_sizes, b_sizes = np.diff(a.offsets), np.diff(targets.offsets)
    if b is None and len(a) > 1:
        check_pair_size(*np.partition(a_sizes, -2)[-2:])
    elif b is not None:
        check_pair_size(a_sizes.max(initial=0), b_sizes.max(initial=0))
    return float(a_sizes.sum()) * float(b_sizes.sum())


def _split_range(count: int, min_splits: int) -> list[Ints]:
    return np.array_split(np.arange(count), max(min_splits, -(-count // _MAX_BLOCK_SIDE))) if count else []

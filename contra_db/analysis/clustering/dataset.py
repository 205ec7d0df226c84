"""The trips being clustered, and a cost model for their distances.

A trip's row is its rank by id, so no result depends on the load order. Costs are estimated from point
counts and never timed, so no result depends on the machine.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from contra_db import progress
from contra_db.collection.snapshot import Snapshot
from contra_db.concurrency import map_ordered
from contra_db.geometry.resample import resample_evenly
from contra_db.geometry.segment import compute_sagitta_bound
from contra_db.geometry.tracks import Flags, Floats, Ints, Tracks
from contra_db.index.shard_reader import concatenate_batches
from contra_db.measures import Metric
from contra_db.measures.matrix import compute_dense_matrix
from contra_db.measures.metric import Prepared
from contra_db.measures.point_batch import PointBatch
lazy from contra_db.geometry.simplify import compute_keep_mask

COST_BUDGET = 5e9  # estimated nanoseconds that a step may spend on all pairs before it approximates
_PAIRS_PER_TRIP, MIN_COST_BUDGET = 30, 1e8  # of the default method, whose time is linear in the trips
_MAX_MATRIX_ROWS = 5000
_PAIR_COST = 200  # fixed cost of a pair, and its total cost under Contra
_CELL_COST, _SLOW_CELL_COST = 1.5, 8  # per pair of points
_SLOW_MEASURES = {"edwp", "corridor", "frechet_continuous"}
_TASK_COST = 1e8  # per thread-pool task
_MIN_MEAN_POINTS = 16  # lower limit of automatic simplification
_LINEAR_POINT_BUDGET = 16_000  # points of all trips after automatic simplification, under a linear budget
_WAYPOINT_COUNT, _AXIS_COUNT = 12, 18  # of an embedding
_MAX_SAGITTA = 0.1  # of the simplify_tolerance; an arc that is this near its chord counts as straight
_SAMPLE_SIZE = 300  # trips used to estimate typical sizes
_TOLERANCES = [float(f"{digit}e{power}") for power in range(-9, 13) for digit in (1, 2, 5)]


def sample_rows(rows: Ints, size: int) -> Ints:
    """Return a seeded sample of at most `size` rows, in ascending order."""
    return rows if len(rows) <= size else np.sort(np.random.default_rng(0).choice(rows, size, replace=False))


def replace_rows[Batch: Prepared](batch: Batch, rows: Ints, replacements: Batch) -> Batch:
    """Return a copy of `batch` with `replacements` at `rows`."""
    order = np.arange(len(batch))
    order[rows] = len(batch) + np.arange(len(rows))
    return concatenate_batches([batch, replacements]).take(order)


def compute_waypoints(tracks: PointBatch, count: int) -> Floats:
    """Return `count` evenly spaced Cartesian points for each track, as a tracks x count x 3 array."""
    first, end = tracks.offsets[[0, -1]]
    return resample_evenly(tracks.values[:3, first:end].T, tracks.offsets - first, count)


def deduplicate_pairs(a: Ints, b: Ints) -> tuple[Ints, Ints, Ints]:
    """Return the distinct unordered pairs of rows as two arrays, and the index of each given pair in them."""
    keys, inverse = np.unique(np.minimum(a, b).astype(np.int64) << 32 | np.maximum(a, b), return_inverse=True)
    return keys >> 32, keys & 0xFFFFFFFF, inverse


class Scale(NamedTuple):
    """Length scales of a dataset. Both are 0 under a measure whose unit is not a distance."""

    resolution: float  # simplify_tolerance; smaller distances are artifacts of simplification
    extent: float  # median bounding-box diagonal


class AlignedLoops(NamedTuple):
    """Closed loops that were given a common start, and their positions in the snapshot."""

    positions: Ints
    tracks: Tracks


@dataclass(frozen=True)
class Dataset:
    """Row r is the trip at `positions[r]`. Unless `exact`, the neighbour search is approximate."""

    snapshot: Snapshot
    metric: Metric
    positions: Ints
    exact: bool
    client: Any
    aligned: AlignedLoops | None = None  # these trips are compared from another start
    is_linear: bool = False  # whether the cost budget is proportional to the number of trips

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def rows(self) -> Ints:
        return np.arange(len(self))

    @cached_property
    def prepared(self) -> Any:
        prepared = self.snapshot.get_prepared(self.metric)
        if self.aligned is None:
            return prepared
        return replace_rows(prepared, self.aligned.positions, self.metric.prepare(self.aligned.tracks))

    @cached_property
    def row_by_position(self) -> Ints:
        """The row of each snapshot position, or -1."""
        rows = np.full(len(self.snapshot), -1)
        rows[self.positions] = self.rows
        return rows

    @property
    def filter_mask(self) -> Flags | None:
        return None if len(self) == len(self.snapshot) else self.row_by_position >= 0

    @cached_property
    def scale(self) -> Scale:
        if self.metric.measure.unit != "distance":
            return Scale(0, 0)
        tracks = self.prepared.take(self.positions[sample_rows(self.rows, _SAMPLE_SIZE)])
        boxes = [np.ptp(tracks.values[:3, first:last], axis=1) for first, last in pairwise(tracks.offsets)]
        extent = float(np.median(np.linalg.norm(boxes, axis=1)))
        return Scale(self.metric.options["simplify_tolerance"] or 0, extent)

    @cached_property
    def _pair_metric(self) -> Metric:
        """`metric`, on chords instead of arcs if that changes far less than the simplification does.

        Only the default method takes this shortcut, in a collection too large for any matrix.
        """
        if not self.is_linear or self.metric.planar or len(self) <= _MAX_MATRIX_ROWS:
            return self.metric
        tracks = self.prepared.take(self.positions[sample_rows(self.rows, _SAMPLE_SIZE)])
        steps = [np.diff(tracks.values[:3, first:last]) for first, last in pairwise(tracks.offsets)]
        sagitta = compute_sagitta_bound(np.square(np.hstack(steps)).sum(axis=0).max(initial=0), False)
        return replace(self.metric, planar=bool(sagitta < _MAX_SAGITTA * self.scale.resolution))

    @cached_property
    def embedding(self) -> Floats:
        """A vector for each trip, near those of similar trips: the principal components of its waypoints.

        A k-d tree splits those far better than the correlated coordinates. `einsum` uses no BLAS, whose
        rounding may depend on the number of threads.
        """

        def compute_vectors(rows: Ints) -> Floats:
            tracks = self.prepared.take(self.positions[rows])
            return compute_waypoints(tracks, _WAYPOINT_COUNT).reshape(len(rows), -1)

        sample = compute_vectors(sample_rows(self.rows, _SAMPLE_SIZE))
        sample -= sample.mean(axis=0)
        axes = np.linalg.eigh(np.einsum("ij,ik->jk", sample, sample))[1][:, -_AXIS_COUNT:].copy()
        batches = np.array_split(self.rows, len(self) // 10_000 + 1)
        return np.concatenate(
            list(map_ordered(lambda rows: np.einsum("ij,jk->ik", compute_vectors(rows), axes), batches))
        )

    @cached_property
    def pair_cost(self) -> float:
        if not isinstance(self.prepared, PointBatch):
            return _PAIR_COST
        points = self.prepared.count_points(self.positions).mean()
        return _PAIR_COST + points**2 * (
            _SLOW_CELL_COST if self.metric.name in _SLOW_MEASURES else _CELL_COST
        )

    @property
    def max_pair_count(self) -> float:
        """The number of distances that a step may compute before it approximates."""
        budget = (
            max(MIN_COST_BUDGET, _PAIRS_PER_TRIP * len(self) * self.pair_cost) if self.is_linear else math.inf
        )
        return min(COST_BUDGET, budget) / self.pair_cost

    @property
    def max_matrix_rows(self) -> int:
        """The largest trip count whose full matrix fits the cost budget."""
        return max(100, min(_MAX_MATRIX_ROWS, int(math.sqrt(2 * self.max_pair_count))))

    @cached_property
    def matrix(self) -> Floats:
        return self.compute_matrix(self.rows)

    @property
    def has_matrix(self) -> bool:
        """Whether `matrix` is already computed or fits the cost budget."""
        return "matrix" in vars(self) or len(self) <= self.max_matrix_rows

    def select_rows(self, rows: Ints) -> Self:
        if len(rows) == len(self):
            return self
        subset = replace(self, positions=self.positions[rows])
        if "matrix" in vars(self):
            vars(subset)["matrix"] = self.matrix[np.ix_(rows, rows)]
        return subset

    def compute_matrix(self, rows: Ints) -> Floats:
        """Compute the dense distance matrix of `rows`."""
        return compute_dense_matrix(self.metric, self.prepared.take(self.positions[rows]))

    def compute_cross_distances(self, rows: Ints, cols: Ints) -> Floats:
        return self._pair_metric.compute_matrix(
            self.prepared, self.positions[rows], self.prepared, self.positions[cols]
        )

    def compute_paired_distances(self, rows: Ints, cols: Ints) -> Floats:
        return self._pair_metric.compute_paired(
            self.prepared, self.positions[rows], self.prepared, self.positions[cols]
        )

    def map_batches(
        self, description: str, function: Callable[[Ints], Any], items: Ints, pairs_per_item: float
    ) -> Iterator[tuple[Ints, Any]]:
        """Apply `function` to batches of `items` on threads, and yield (batch, result) in order."""
        batch_size = max(1, int(_TASK_COST / (self.pair_cost * pairs_per_item)))
        batches = [items[start : start + batch_size] for start in range(0, len(items), batch_size)]
        self.compute_paired_distances(
            items[:0], items[:0]
        )  # compile on this thread, where Ctrl-C can interrupt it
        with progress.track_task(description, len(items)) as advance:
            for batch, result in zip(batches, map_ordered(function, batches), strict=True):
                advance(len(batch))
                yield batch, result


def choose_simplify_tolerance(snapshot: Snapshot, positions: Ints, is_linear: bool) -> float | None:
    """Return the smallest round simplify_tolerance that fits the cost budget or reaches _MIN_MEAN_POINTS.

    Returns None if the tracks need no simplification.
    """
    point_budget = _LINEAR_POINT_BUDGET if is_linear else math.sqrt(COST_BUDGET / _SLOW_CELL_COST)
    target_points = max(_MIN_MEAN_POINTS, point_budget / len(positions))
    sampled = positions[sample_rows(np.arange(len(positions)), _SAMPLE_SIZE)]

    def is_sparse_enough(counts: Ints) -> bool:
        return bool(counts.mean() <= target_points)

    if is_sparse_enough(snapshot.catalog.point_counts[sampled]):
        return None
    tracks = snapshot.fetch_tracks(snapshot.get_ids(sampled).to_pylist())

    def is_sufficient(tolerance: float) -> bool:
        return is_sparse_enough(tracks.filter_points(compute_keep_mask(tracks, None, tolerance)).point_counts)

    return _TOLERANCES[bisect_left(_TOLERANCES[:-1], True, key=is_sufficient)]

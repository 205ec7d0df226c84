"""Self-joins of the collection: pairs of similar trips, and distance matrices."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
lazy from scipy.sparse import csr_matrix

from contra_db.collection.paged_search import CollectionIndex, NeighborSearch
from contra_db.collection.snapshot import Snapshot
from contra_db.errors import InputError
from contra_db.geometry.tracks import Floats, Ints, compute_offsets
from contra_db.index import Neighbors
from contra_db.measures import Metric
from contra_db.queries.conditional_join import PairCondition, iter_conditional_neighbors
from contra_db.queries.executor import (
    collect_neighbors,
    concatenate_neighbors,
    get_max_rows,
    interleave_queries,
    iter_neighbors,
)
from contra_db.queries.request import Result
from contra_db.queries.similar import NeighborRequest
from contra_db.storage import arrow
lazy from contra_db.measures.matrix import check_matrix_size, compute_dense_matrix

_BATCH_ROWS = 1_000_000


@dataclass(frozen=True, kw_only=True)
class Pairs(NeighborRequest[None]):
    schema = pa.schema({"a": pa.string(), "b": pa.string(), "distance": pa.float64()})

    left: str | None = None
    on: str | None = None
    caller: dict[str, str] = field(default_factory=dict)  # the arguments of `PairCondition.check_caller`

    def execute(self, snapshot: Snapshot) -> Result[None]:
        """Sort by `a`, and then by distance if `k` is set, or else by `b`."""
        pairs, ranks = self._find_pairs(snapshot), snapshot.catalog.id_ranks
        keys = ranks[pairs.query] if self.k else ranks[pairs.query] * len(ranks) + ranks[pairs.position]
        order = np.argsort(keys, kind="stable" if self.k else None)
        batches = map(pairs.take, np.array_split(order, len(order) // _BATCH_ROWS + 1))
        return Result(pa.Table.from_batches([self._make_batch(snapshot, batch) for batch in batches]))

    def execute_batch(self, snapshot: Snapshot, rows: list[list[int]]) -> tuple[Ints, pa.Table]:
        """Each row has the slots of some queries, which lets DuckDB stream the full result."""
        if self.on is not None:
            PairCondition(snapshot, self.on).check_caller(**self.caller)
        search = self._plan_search(snapshot)
        positions = np.sort(snapshot.convert_slots(arrow.from_numpy(np.concatenate(rows))))
        if self.left is None and search.mask is not None:  # the macro has applied `left`, but not `where`
            positions = positions[search.mask[positions]]
        pairs = self._collect_pairs(search, positions)
        return np.zeros(len(pairs.query), np.int64), pa.Table.from_batches(
            [self._make_batch(snapshot, pairs)]
        )

    def stream_batches(self, snapshot: Snapshot) -> pa.RecordBatchReader:
        """Produce the pairs in bounded memory, in a deterministic order."""
        search = self._plan_search(snapshot)
        positions = self._select_queries(search)
        results = self._iter_neighbors(search, positions)
        batches = (self._make_batch(snapshot, _to_pairs(search, positions, result)) for result in results)
        return pa.RecordBatchReader.from_batches(self.schema, batches)

    def _find_pairs(self, snapshot: Snapshot) -> Neighbors:
        search = self._plan_search(snapshot)
        return self._collect_pairs(search, self._select_queries(search))

    def _plan_search(self, snapshot: Snapshot) -> NeighborSearch:
        metric = self.configure_metric(snapshot)
        (k, within), mask = self.parse_limits(metric), snapshot.evaluate_filter(self.where)
        if k is None and within == np.inf:
            raise InputError("Give `within`, `k` or both, to define which pairs are similar.")
        is_symmetric = k is None and self.left is None and self.on is None
        return NeighborSearch(CollectionIndex(snapshot, metric), k, within, mask, unique_pairs=is_symmetric)

    def _select_queries(self, search: NeighborSearch) -> Ints:
        """Return the positions of the trips that are `a`."""
        snapshot = search.index.snapshot
        mask = search.mask if self.left is None else snapshot.evaluate_filter(self.left, "left")
        return interleave_queries(np.arange(len(snapshot)) if mask is None else np.flatnonzero(mask))

    def _iter_neighbors(self, search: NeighborSearch, positions: Ints) -> Iterator[Neighbors]:
        if self.on is None:
            return iter_neighbors(search, positions, self.client)
        condition = PairCondition(search.index.snapshot, self.on)
        return iter_conditional_neighbors(search, positions, condition, self.client)

    def _collect_pairs(self, search: NeighborSearch, positions: Ints) -> Neighbors:
        if self.on is None:
            neighbors = collect_neighbors(search, positions, self.client)
        else:
            max_rows = get_max_rows(search.index.snapshot)
            neighbors = concatenate_neighbors(self._iter_neighbors(search, positions), max_rows)
        return _to_pairs(search, positions, neighbors)

    def _make_batch(self, snapshot: Snapshot, pairs: Neighbors) -> pa.RecordBatch:
        a, b = snapshot.get_ids(pairs.query), snapshot.get_ids(pairs.position)
        return pa.RecordBatch.from_arrays([a, b, arrow.from_numpy(pairs.distance)], schema=self.schema)


def _to_pairs(search: NeighborSearch, positions: Ints, neighbors: Neighbors) -> Neighbors:
    """Return (a, b, distance) with positions for both trips. With `unique_pairs`, a has the lower id."""
    a, b = positions[neighbors.query], neighbors.position
    if search.unique_pairs:
        ranks = search.index.snapshot.catalog.id_ranks
        is_reversed = ranks[a] > ranks[b]
        a, b = np.where(is_reversed, b, a), np.where(is_reversed, a, b)
    return Neighbors(a, b, neighbors.distance)


@dataclass(frozen=True, kw_only=True)
class Matrix(Pairs):
    def compute_matrix(self, snapshot: Snapshot) -> tuple[list[str], Floats | csr_matrix]:
        """Return the sorted ids and their distance matrix, which is sparse if `within` is set."""
        metric, positions = (
            self.configure_metric(snapshot),
            snapshot.sort_positions_by_id(snapshot.evaluate_filter(self.where)),
        )
        if self.within is None:
            check_matrix_size(len(positions) ** 2)  # before the trips are read
            matrix = compute_dense_matrix(metric, snapshot.fetch_prepared(metric, positions))
        else:
            parse_search_radius(metric, self.within)
            matrix = _build_sparse_matrix(len(snapshot), positions, self._find_pairs(snapshot))
        return snapshot.get_ids(positions).to_pylist(), matrix


def parse_search_radius(metric: Metric, within: object) -> float:
    """Validate `within` as a threshold at which a search finds every pair of the dense matrix."""
    radius, recall_limit = metric.check_within(within), metric.measure.recall_limit
    if recall_limit <= radius and recall_limit < np.inf:
        raise InputError(
            f"Trips that share no cell can score {recall_limit} under {metric.name}; "
            "give a `within` below that."
        )
    return radius


def _build_sparse_matrix(position_count: int, positions: Ints, pairs: Neighbors) -> csr_matrix:
    """Zero distances and the diagonal are stored explicitly, so a missing entry is beyond `within`.

    Each row is sorted by distance, as in scikit-learn's neighbor graphs.
    """
    size, row_by_position = len(positions), np.full(position_count, -1, np.int32)
    row_by_position[positions] = diagonal = np.arange(size, dtype=np.int32)
    order = np.argsort(pairs.distance, kind="stable")
    edges = np.column_stack([row_by_position[pairs.query[order]], row_by_position[pairs.position[order]]])
    rows, columns = np.append(diagonal, edges), np.append(diagonal, edges[:, ::-1])
    values = np.append(np.zeros(size), pairs.distance[order].repeat(2))
    row_order, offsets = np.argsort(rows, kind="stable"), compute_offsets(np.bincount(rows, minlength=size))
    return csr_matrix((values[row_order], columns[row_order], offsets), shape=(size, size))

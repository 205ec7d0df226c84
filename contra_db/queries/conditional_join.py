"""Nearest neighbors under a condition on both trips of a pair, which DuckDB evaluates.

Two strategies give the same result. *Oversampling* searches for more than k neighbors and tests those, which
is fast if many pairs pass. *Listing* first finds all trips that pass with a query, which is fast if few do.
Queries are oversampled in growing rounds while those resolve many, or cost less than listing would.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pyarrow as pa

from contra_db import progress
from contra_db.collection.filters import summarize_plan
from contra_db.collection.paged_search import NeighborSearch
from contra_db.collection.snapshot import Snapshot
from contra_db.concurrency import map_ordered
from contra_db.errors import InputError
from contra_db.geometry.tracks import Flags, Ints
from contra_db.index import Neighbors
from contra_db.queries.distance import load_operands
from contra_db.queries.executor import DaskClient, collect_neighbors, iter_neighbors
from contra_db.storage import arrow
from contra_db.validation import make_value_error
lazy from contra_db.measures.contra.tiles import VALUE_SCALE, Tiles

_ROUND_GROWTH = 4
_MAX_CANDIDATES = 1_000_000  # tested by one statement
_MAX_LISTED_PAIRS = 4_000_000  # returned by one statement
_SAMPLE_SIZE = 20_000  # random pairs from which the fraction that passes is estimated
_CANDIDATE_COST = 8  # of finding and testing a candidate, in units of one listed pair
_MIN_RESOLVED_FRACTION = 0.3  # of its queries; a round that resolves as many is followed by another
# A query with more listed trips than this searches the index, instead of computing every distance.
_MAX_SCANNED_TILES, _MAX_SCANNED_TRACKS = 1024, 256
_QUERIES_PER_TASK = 64


@dataclass(frozen=True)
class PairCondition:
    """A SQL condition on the rows `a` and `b` of `contra_trajectories`."""

    snapshot: Snapshot
    text: str

    def __post_init__(self) -> None:
        if not isinstance(self.text, str):
            raise make_value_error(self.text, "on", "an SQL condition on a and b as text")
        try:
            self.snapshot.store.run("pairs.validate_condition", {"on": self.text})
        except InputError as error:
            raise InputError(f"`on` is not a condition on the trips a and b: {error}") from None

    def check_caller(self, plan_json: str, time_zone: str) -> None:
        """Raise unless the cursor of a UDF evaluates the condition as the calling query would."""
        store = self.snapshot.store
        store.run("collection.set_time_zone", {"time_zone": time_zone})
        plan = summarize_plan(store.fetch_value("pairs.condition_plan", {"on": self.text}), scan_count=2)
        if plan is None or plan.reads_other_data or plan != summarize_plan(plan_json, scan_count=2):
            raise InputError(
                "In SQL, `on` can read only the committed columns of a and b: no subquery, variable or TEMP "
                "macro. Put such a condition in `left` or `filter`, or call `pairs` from Python."
            )

    def test_pairs(self, a: Ints, b: Ints) -> Flags:
        """Return whether each pair of positions passes."""
        columns = {"_a": self._make_slots(a), "_b": self._make_slots(b)}
        table = pa.table(columns | {"_index": arrow.from_numpy(np.arange(len(a)))})
        with self.snapshot.store.register_table("_contra_candidates", table):
            indices = arrow.to_numpy(self._fetch_table("pairs.test_pairs")[0], null=-1)
        passes = np.zeros(len(a), np.bool_)
        passes[indices[indices >= 0]] = True
        return passes

    def list_pairs(self, a: Ints, b: Ints, limit: int) -> tuple[Ints, Ints]:
        """Return the positions of up to `limit` pairs from `a` x `b` that pass."""
        store = self.snapshot.store
        with (
            store.register_table("_contra_left", pa.table({"_slot": self._make_slots(a)})),
            store.register_table("_contra_right", pa.table({"_slot": self._make_slots(b)})),
        ):
            table = self._fetch_table("pairs.list_pairs", limit=limit)
        return self.snapshot.convert_slots(table[0]), self.snapshot.convert_slots(table[1])

    def _make_slots(self, positions: Ints) -> pa.Array:
        return arrow.from_numpy(self.snapshot.get_slots(positions))

    def _fetch_table(self, name: str, **parameters: object) -> pa.Table:
        table = self.snapshot.store.fetch_table(name, {"on": self.text, **parameters})
        return self.snapshot.check_version(table)


def iter_conditional_neighbors(
    search: NeighborSearch, positions: Ints, condition: PairCondition, client: DaskClient = None
) -> Iterator[Neighbors]:
    """As `iter_neighbors` for the pairs that pass `condition`, but with the queries in any order."""
    if search.k is None:
        for batch in iter_neighbors(search, positions, client):
            yield batch.take(condition.test_pairs(positions[batch.query], batch.position))
        return
    snapshot, random = search.index.snapshot, np.random.default_rng(0)
    snapshot.check_times(search.index.metric, search.mask)
    trips = np.arange(len(snapshot)) if search.mask is None else np.flatnonzero(search.mask)
    pending, candidate_count = np.arange(len(positions)), _ROUND_GROWTH * (search.k + 1)
    while len(pending) and len(trips):
        unresolved, step = [], max(1, _MAX_CANDIDATES // candidate_count)
        for rows in np.split(pending, range(step, len(pending), step)):
            candidates = collect_neighbors(replace(search, k=candidate_count), positions[rows], client)
            passes = condition.test_pairs(positions[rows[candidates.query]], candidates.position)
            neighbors, is_resolved = candidates.select_top_k(passes, search.k, candidate_count, len(rows))
            unresolved.append(rows[~is_resolved])
            yield neighbors._replace(query=rows[neighbors.query])
        resolved_fraction = 1 - sum(map(len, unresolved)) / len(pending)
        pending, candidate_count = np.concatenate(unresolved), candidate_count * _ROUND_GROWTH
        if len(pending) and resolved_fraction < _MIN_RESOLVED_FRACTION:
            sample = random.choice(positions[pending], _SAMPLE_SIZE), random.choice(trips, _SAMPLE_SIZE)
            if len(trips) * condition.test_pairs(*sample).mean() < candidate_count * _CANDIDATE_COST:
                for rows, a, b in _iter_listed_pairs(condition, positions, pending, trips):
                    neighbors = _search_listed_pairs(search, positions[rows], a, b)
                    yield neighbors._replace(query=rows[neighbors.query])
                return


def _iter_listed_pairs(
    condition: PairCondition, positions: Ints, pending: Ints, trips: Ints
) -> Iterator[tuple[Ints, Ints, Ints]]:
    """Yield batches of `pending` in position order, with all pairs of theirs that pass."""
    pending, limit = pending[positions[pending].argsort()], max(_MAX_LISTED_PAIRS, len(trips) + 1)
    batch_size = limit // len(trips)
    with progress.track_task("Joining", len(pending)) as advance:
        while len(rows := pending[:batch_size]):
            a, b = condition.list_pairs(positions[rows], trips, limit)
            if len(a) < limit:
                yield rows, a, b
                pending = pending[len(rows) :]
                advance(len(rows))
            batch_size = max(1, int(len(rows) * min(16, limit / (2 * len(a) + 1))))


def _search_listed_pairs(search: NeighborSearch, positions: Ints, a: Ints, b: Ints) -> Neighbors:
    """Return the neighbors of the ascending `positions` among the pairs (a, b)."""
    index, order = search.index, np.argsort(a)
    query, b = positions.searchsorted(a[order]), b[order]
    offsets, uses_grid = (
        query.searchsorted(np.arange(len(positions) + 1)),
        index.metric.measure.family.uses_grid,
    )
    is_searched = np.diff(offsets) > (_MAX_SCANNED_TILES if uses_grid else _MAX_SCANNED_TRACKS)
    if is_searched.any():
        index.prepare_for_queries(int(is_searched.sum()))

    def search_query(row: int) -> Neighbors:
        mask = np.zeros(len(index.snapshot), np.bool_)
        mask[b[offsets[row] : offsets[row + 1]]] = True
        neighbors = replace(search, mask=mask).find_neighbors(positions[row : row + 1])
        return neighbors._replace(query=neighbors.query + row)

    def process_queries(rows: range) -> Neighbors:
        listed = slice(offsets[rows.start], offsets[rows.stop])
        is_scanned = ~is_searched[query[listed]]
        scanned = _scan_pairs(search, positions, query[listed][is_scanned], b[listed][is_scanned])
        return Neighbors.concatenate([scanned, *(search_query(row) for row in rows if is_searched[row])])

    bounds = pairwise([*range(0, len(positions), _QUERIES_PER_TASK), len(positions)])
    return Neighbors.concatenate(map_ordered(process_queries, [range(*pair) for pair in bounds]))


def _scan_pairs(search: NeighborSearch, positions: Ints, query: Ints, b: Ints) -> Neighbors:
    """Compute the distance from each `positions[query]` to `b`, and return the neighbors among them."""
    snapshot, metric = search.index.snapshot, search.index.metric
    if not len(query):
        return Neighbors.concatenate([])
    prepared, rows = load_operands(snapshot, metric, np.append(positions[query], b))
    a_rows, b_rows = rows.reshape(2, -1)
    distances = metric.compute_paired(prepared, a_rows, prepared, b_rows)
    is_match = distances <= search.within
    if isinstance(prepared, Tiles):  # a match shares a cell, which lowers the distance from this value
        totals, cells = (values[a_rows] + values[b_rows] for values in (prepared.totals, prepared.cells))
        is_match &= distances < totals / (cells * float(VALUE_SCALE))
    matches = Neighbors(query, b, distances).take(is_match).sort_entries(snapshot.catalog.id_ranks)
    return matches.take(matches.compute_ranks() < (search.k or len(b)))

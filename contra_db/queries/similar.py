"""The nearest trips to one query or to many."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from contra_db.collection.cache import DataSource
from contra_db.collection.paged_search import CollectionIndex, NeighborSearch, load_full_page
from contra_db.collection.snapshot import Snapshot, TripFilter
from contra_db.errors import InputError, LimitError, NotFoundError
from contra_db.geometry.tracks import Ints, Tracks
from contra_db.index import Neighbors
from contra_db.measures import Metric, Prepared
from contra_db.queries.executor import DaskClient, collect_neighbors, interleave_queries
from contra_db.queries.query_parser import (
    ParsedQuery,
    is_id,
    parse_id,
    parse_query,
    resolve_query,
    to_list,
    warn_if_far,
)
from contra_db.queries.request import MeasureRequest, Result
from contra_db.storage import arrow
from contra_db.validation import parse_integer

type NamedQueries = dict[str, ParsedQuery]

_OVERSAMPLING = 4  # candidates for each requested neighbor, on which a new filter is tested
_MAX_TESTED_TRIPS = 1000


@dataclass(frozen=True, kw_only=True)
class NeighborRequest[Details](MeasureRequest[Details]):
    """A request for at most `k` trips at a distance of at most `within`."""

    k: int | None = None
    within: float | None = None
    client: DaskClient = None

    def parse_limits(self, metric: Metric) -> tuple[int | None, float]:
        """Validate and return `k` and `within`."""
        k = None if self.k is None else min(parse_integer(self.k, "k", 1), 2**60)
        return k, math.inf if self.within is None else metric.check_within(self.within)


@dataclass(frozen=True, kw_only=True)
class Similar(NeighborRequest[NamedQueries]):
    schema = pa.schema({"traj_id": pa.string(), "distance": pa.float64(), "rank": pa.int64()})

    query: Any = None

    def execute(self, snapshot: Snapshot) -> Result[NamedQueries]:
        metric, query = self.configure_metric(snapshot), parse_query(snapshot, self.query)
        # Stored SQL serves a search by id from the file. It needs no compiled code, so it starts sooner.
        has_sql = isinstance(query, str) and metric.measure.family.uses_grid
        has_sql = has_sql and isinstance(self.where, str | None)
        try:
            if has_sql and snapshot.choose_source(load_full_page, metric, is_small=True) is DataSource.FILE:
                k, within = self.parse_limits(metric)
                parameters = {"id": query, "k": k, "within": min(within, 1), "filter": self.where}
                table = snapshot.check_version(snapshot.store.fetch_table("similar.stored_macro", parameters))
            else:
                table = self._search_queries(snapshot, metric, [query])[1]
        except NotFoundError:
            resolve_query(snapshot, query)  # raises an error that also covers a mistyped file name or WKT
            raise
        return _make_result(snapshot, table, {"query": query})

    def execute_batch(self, snapshot: Snapshot, rows: list[Any]) -> tuple[Ints, pa.Table]:
        if len(rows) == 1:
            table = replace(self, query=rows[0]).execute(snapshot).table
            return np.zeros(len(table), np.int64), table
        queries = [parse_query(snapshot, row) for row in rows]
        return self._search_queries(snapshot, self.configure_metric(snapshot), queries)

    def _search_queries(
        self, snapshot: Snapshot, metric: Metric, queries: Sequence[ParsedQuery]
    ) -> tuple[Ints, pa.Table]:
        """Return the index in `queries` of each result row, and the result rows."""
        k, within = self.parse_limits(metric)
        trip_filter = snapshot.get_filter(self.where) if isinstance(self.where, str) else None
        mask = snapshot.evaluate_filter(None if trip_filter else self.where)
        if trip_filter and (
            trip_filter.is_scan_preferred or metric.needs_times or self.client or len(queries) != 1
        ):
            mask, trip_filter = trip_filter.get_mask(snapshot), None

        def find_neighbors(query_indices: Ints, rows: Ints, prepared: Prepared | None = None) -> Neighbors:
            search = NeighborSearch(CollectionIndex(snapshot, metric), k, within, mask, prepared)
            query, position, distance = (
                _search_with_new_filter(search, rows, trip_filter)
                if trip_filter
                else collect_neighbors(search, rows, self.client)
            )
            return Neighbors(query_indices[query], position, distance)

        batches = []
        if ids := {index: query for index, query in enumerate(queries) if isinstance(query, str)}:
            positions = snapshot.get_positions(list(ids.values()))
            order = interleave_queries(positions.argsort()) if len(ids) > 1 else slice(None)
            batches.append(find_neighbors(np.array(list(ids))[order], positions[order]))
        if arrays := {index: query for index, query in enumerate(queries) if index not in ids}:
            tracks = Tracks.from_arrays(list(arrays.values()), metric.planar)
            prepared = metric.prepare(tracks)
            batches.append(find_neighbors(np.array(list(arrays)), np.arange(len(arrays)), prepared))
            if not (metric.measure.family.uses_grid and len(batches[-1].query)):  # Contra's matches are near
                warn_if_far(snapshot, tracks)
        if len(queries) == 1:
            neighbors = batches[0]
        else:
            neighbors = Neighbors.concatenate(batches)
            neighbors = neighbors.take(np.argsort(neighbors.query, kind="stable"))
        distances, ranks = map(arrow.from_numpy, (neighbors.distance, neighbors.compute_ranks() + 1))
        columns = [snapshot.get_ids(neighbors.position), distances, ranks]
        return neighbors.query, pa.Table.from_arrays(columns, schema=Similar.schema)


@dataclass(frozen=True, kw_only=True)
class SimilarMany(Similar):
    """`query` is a list of queries, and `names` has the `query_id` of each."""

    names: list[str]

    @classmethod
    def from_queries(cls, queries: object, **arguments: Any) -> Self:
        """Take a mapping of queries by name, or a list, where the name is the id or else the list index."""
        if isinstance(queries, Mapping):
            return cls(names=[str(name) for name in queries], query=list(queries.values()), **arguments)
        if is_id(queries) or not isinstance(queries, Iterable):
            raise InputError(
                "`similar_many` takes a list of ids or arrays, or a dict of arrays; `similar` takes one."
            )
        queries = to_list(queries)
        names = [parse_id(query) if is_id(query) else str(index) for index, query in enumerate(queries)]
        return cls(names=names, query=queries, **arguments)

    def execute(self, snapshot: Snapshot) -> Result[NamedQueries]:
        queries = [parse_query(snapshot, query) for query in self.query]
        query_indices, table = self._search_queries(snapshot, self.configure_metric(snapshot), queries)
        query_ids = arrow.make_string_array(self.names).take(arrow.from_numpy(query_indices))
        table = table.add_column(0, "query_id", query_ids)
        return _make_result(snapshot, table, dict(zip(self.names, queries, strict=True)))


def _search_with_new_filter(search: NeighborSearch, rows: Ints, trip_filter: TripFilter) -> Neighbors:
    """Test only the nearest trips. If too few pass, evaluate the filter on all trips and search again."""
    snapshot = search.index.snapshot
    if search.k and (count := _OVERSAMPLING * (search.k + 1)) <= _MAX_TESTED_TRIPS:
        with suppress(LimitError):  # the trip that is too long to compare may not pass the filter
            candidates = collect_neighbors(replace(search, k=count), rows)
            passes = trip_filter.test_positions(snapshot, candidates.position)
            neighbors, is_resolved = candidates.select_top_k(passes, search.k, count, len(rows))
            if is_resolved.all():
                return neighbors
    return collect_neighbors(replace(search, mask=trip_filter.get_mask(snapshot)), rows)


def _make_result(snapshot: Snapshot, table: pa.Table, queries: NamedQueries) -> Result[NamedQueries]:
    return Result(table, lambda: snapshot.fetch_tracks(table["traj_id"].to_pylist()), queries)

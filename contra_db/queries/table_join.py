"""The nearest tracks of one SQL table for each track of another, through a temporary index."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from contra_db.collection.shard import rank_ids
from contra_db.collection.snapshot import Snapshot
from contra_db.concurrency import map_ordered
from contra_db.errors import InputError
from contra_db.geometry.tracks import Ints, Tracks, compute_offsets
from contra_db.index import Neighbors
from contra_db.index.search_index import build_search_index
from contra_db.index.shard_reader import get_grid_options
from contra_db.measures import Metric, configure
from contra_db.queries.executor import concatenate_neighbors, get_max_rows
from contra_db.queries.geometry_column import parse_geometries
from contra_db.queries.pairs import Pairs
from contra_db.queries.similar import NeighborRequest
from contra_db.storage import arrow
lazy from contra_db.index.partition import compute_bounding_boxes, compute_kd_order

_QUERIES_PER_TASK = 128
_TABLE_TYPE = (
    "STRUCT(traj_id VARCHAR, parts STRUCT(seq BIGINT, x DOUBLE, y DOUBLE, t TIMESTAMP, wkb BLOB)[])[]"
)


@dataclass(frozen=True, kw_only=True)
class TableJoin(NeighborRequest[None]):
    """`planar` and `cell_size` override the collection's settings."""

    schema = Pairs.schema
    operand_type = f"STRUCT(a {_TABLE_TYPE}, b {_TABLE_TYPE})"

    planar: bool | None = None
    cell_size: float | None = None
    sql_types: Sequence[str | None] = ()  # of each table's `geom`; None for a table of x and y

    def configure_metric(self, snapshot: Snapshot) -> Metric:
        overrides = {"planar": self.planar, "cell_size": self.cell_size}
        grid = get_grid_options(snapshot.settings)
        if conflicts := grid.keys() & self.options.keys():
            raise InputError(f"`options` takes the measure's parameters, and not `{conflicts.pop()}`.")
        grid |= {name: value for name, value in overrides.items() if value is not None}
        return configure(self.measure, **grid, **self.options)

    def execute_operands(self, snapshot: Snapshot, operands: pa.Array) -> tuple[Ints, pa.Table]:
        """Each operand holds both tables. There is one, unless a LATERAL join repeats it."""
        tables = [
            self._join_tables(snapshot, operand["a"].values, operand["b"].values) for operand in operands
        ]
        return np.arange(len(tables)).repeat(list(map(len, tables))), pa.concat_tables(tables)

    def _join_tables(self, snapshot: Snapshot, *tables: pa.Array) -> pa.Table:
        metric = self.configure_metric(snapshot)
        k, within = self.parse_limits(metric)
        if not all(map(len, tables)):
            return pa.Table.from_batches([], self.schema)
        (a_ids, a), (b_ids, b) = (
            _read_tracks(snapshot, table, sql_type, metric.planar)
            for table, sql_type in zip(tables, self.sql_types, strict=True)
        )
        k = 1 if k is None and self.within is None else k
        results = _iter_neighbors(metric, a, b, rank_ids(b_ids), k, within)
        pairs = concatenate_neighbors(results, get_max_rows(snapshot), "lower `within` or `k`")
        pairs = pairs.take(np.argsort(rank_ids(a_ids)[pairs.query], kind="stable"))
        query, position, distance = map(arrow.from_numpy, pairs)
        return pa.Table.from_arrays([a_ids.take(query), b_ids.take(position), distance], schema=self.schema)


def _read_tracks(
    snapshot: Snapshot, table: pa.Array, sql_type: str | None, planar: bool
) -> tuple[pa.Array, Tracks]:
    """Return the ids and tracks of a value of `_contra_pack_table`, in the order of a k-d tree."""
    ids, parts = table.flatten()
    _, x, y, times, wkb = parts.flatten().flatten()
    offsets = compute_offsets(arrow.get_list_lengths(parts))
    if sql_type is None:
        xy = np.column_stack([arrow.to_numpy(x), arrow.to_numpy(y)])
    else:
        lines = parse_geometries(snapshot, wkb, sql_type, planar)
        xy, offsets = np.concatenate(lines), compute_offsets(list(map(len, lines)))[offsets]
    try:
        tracks = Tracks.from_arrays(np.split(xy, offsets[1:-1]), planar)
    except InputError as error:
        message = re.sub(r"(?<=rajectory )\d+", lambda match: repr(ids[int(match[0])].as_py()), str(error))
        raise InputError(message.replace("planar=True", "planar := true")) from None
    if len(times) == len(xy) and not times.null_count:  # each row is one fix
        tracks = replace(tracks, times=arrow.to_numpy(times))
    order = compute_kd_order(compute_bounding_boxes(tracks))
    return ids.take(arrow.from_numpy(order)), tracks.take(order)


def _iter_neighbors(
    metric: Metric, a: Tracks, b: Tracks, id_ranks: Ints, k: int | None, within: float
) -> Iterator[Neighbors]:
    queries = metric.prepare(a)
    index = build_search_index(metric, metric.prepare(b), id_ranks)

    def search_rows(rows: Ints) -> Neighbors:
        excluded = np.full(len(rows), -1)
        neighbors = index.find_neighbors(
            queries, rows, k=k, within=within, excluded=excluded, mask=None, excluded_through=None
        )
        return neighbors._replace(query=rows[neighbors.query])

    return map_ordered(
        search_rows, np.split(np.arange(len(a)), range(_QUERIES_PER_TASK, len(a), _QUERIES_PER_TASK))
    )

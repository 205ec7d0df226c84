"""The distance between two trips or queries."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from contra_db.collection.cache import DataSource
from contra_db.collection.snapshot import Snapshot
from contra_db.concurrency import run_interruptible
from contra_db.errors import InputError
from contra_db.geometry.tracks import Floats, Ints, Tracks
from contra_db.measures import Metric, Prepared
from contra_db.queries.geometry_column import parse_geometries
from contra_db.queries.query_parser import ParsedQuery, parse_query, resolve_track, warn_if_far
from contra_db.queries.request import MeasureRequest, Result
from contra_db.storage import arrow

type QueryPair = tuple[ParsedQuery, ParsedQuery]
type Operands = tuple[Prepared, Ints]  # prepared tracks, and a row of them for each operand

_OPERANDS_PER_REQUEST = 200  # this many trips count as one request for the cache policy


@dataclass(frozen=True, kw_only=True)
class Distance(MeasureRequest[QueryPair]):
    schema = pa.schema({"distance": pa.float64()})
    operand_type = "STRUCT(a STRUCT(text VARCHAR, wkb BLOB), b STRUCT(text VARCHAR, wkb BLOB))"

    a: object = None
    b: object = None
    sql_types: Sequence[str] = ()  # of the macro's arguments a and b

    def execute(self, snapshot: Snapshot) -> Result[QueryPair]:
        metric, a, b = (
            self.configure_metric(snapshot),
            parse_query(snapshot, self.a),
            parse_query(snapshot, self.b),
        )
        are_ids = isinstance(a, str) and isinstance(b, str)
        if are_ids and snapshot.choose_source(Distance, is_small=True) is DataSource.MEMORY:
            prepared, rows = load_operands(snapshot, metric, snapshot.get_positions([str(a), str(b)]))
            distances = run_interruptible(
                lambda: metric.compute_paired(prepared, rows[:1], prepared, rows[1:])
            )
        elif are_ids and metric.measure.family.uses_grid:  # stored SQL needs no compiled code
            distance = snapshot.store.fetch_value("distance.stored_macro", {"a": a, "b": b})
            distances = np.array([snapshot.check_version(distance)])
        else:
            tracks = resolve_track(snapshot, a), resolve_track(snapshot, b)
            if isinstance(a, str) != isinstance(b, str):
                warn_if_far(snapshot, tracks[1] if isinstance(a, str) else tracks[0])
            (first, second), rows = map(metric.prepare, tracks), np.zeros(1, np.int64)
            distances = run_interruptible(lambda: metric.compute_paired(first, rows, second, rows))
        return Result(self._make_table(distances), details=(a, b))

    def execute_operands(self, snapshot: Snapshot, operands: pa.Array) -> tuple[Ints, pa.Table]:
        """Compute a batch of pairs with one kernel call for each combination of stored and given tracks."""
        a, b = operands.flatten()
        if (
            len(operands) == 1
            and (texts := [side.field("text")[0].as_py() for side in (a, b)]).count(None) == 0
        ):
            return np.zeros(1, np.int64), replace(self, a=texts[0], b=texts[1]).execute(snapshot).table
        metric, distances = self.configure_metric(snapshot), np.empty(len(operands))
        sides = [
            _prepare_column(snapshot, metric, *side) for side in zip((a, b), self.sql_types, strict=True)
        ]
        for (first, first_rows), (second, second_rows) in product(*sides):
            pairs = np.flatnonzero((first_rows >= 0) & (second_rows >= 0))
            distances[pairs] = metric.compute_paired(first, first_rows[pairs], second, second_rows[pairs])
        return np.arange(len(operands)), self._make_table(distances)

    def _make_table(self, distances: Floats) -> pa.Table:
        return pa.Table.from_arrays([arrow.from_numpy(distances)], schema=self.schema)


def load_operands(snapshot: Snapshot, metric: Metric, positions: Ints) -> Operands:
    """Return prepared trips that include those at `positions`, and the row of each position among them."""
    count = len(positions) // _OPERANDS_PER_REQUEST
    source = snapshot.choose_source(Snapshot.get_prepared, metric.preparation_key, request_count=count)
    if source is DataSource.MEMORY:
        snapshot.check_times(metric, positions)
        return snapshot.get_prepared(metric), positions
    distinct, rows = np.unique(positions, return_inverse=True)
    return snapshot.fetch_prepared(metric, distinct), rows


def _prepare_column(snapshot: Snapshot, metric: Metric, column: pa.Array, sql_type: str) -> list[Operands]:
    """Prepare each distinct value of `_contra_operand` once. Text that is a stored id is that id.

    Stored trips and given tracks are separate groups, whose row is -1 for a value of the other group.
    """
    texts, wkb = column.flatten()
    has_text = not sql_type.startswith(("GEOMETRY", "BLOB"))
    encoded = (texts if has_text else wkb).dictionary_encode()
    values, codes = encoded.dictionary, arrow.to_numpy(encoded.indices)
    positions = snapshot.find_positions(values.to_pylist()) if has_text else np.full(len(values), -1)
    groups = []
    if len(stored := np.flatnonzero(positions >= 0)):
        groups.append((stored, *load_operands(snapshot, metric, positions[stored])))
    if len(given := np.flatnonzero(positions < 0)):
        wkb = wkb.take(arrow.from_numpy(np.unique(codes, return_index=True)[1][given]))
        geometries = iter(parse_geometries(snapshot, wkb.drop_null(), sql_type))
        arrays = [
            next(geometries) if is_parsed else _parse_points(snapshot, values[index])
            for index, is_parsed in zip(given, arrow.get_validity_mask(wkb), strict=True)
        ]
        try:
            tracks = Tracks.from_arrays(arrays, metric.planar)
        except InputError:
            for array in arrays:
                resolve_track(snapshot, array)  # raises the error without an index in this batch
            raise
        groups.append((given, metric.prepare(tracks), np.arange(len(given))))
    operands = []
    for indices, prepared, rows in groups:
        rows_by_value = np.full(len(values), -1)
        rows_by_value[indices] = rows
        operands.append((prepared, rows_by_value[codes]))
    return operands


def _parse_points(snapshot: Snapshot, value: pa.Scalar) -> ArrayLike:
    """Parse a value that is no stored id. Text that is not a geometry either raises `UnknownQuery`."""
    query = parse_query(snapshot, value)
    return resolve_track(snapshot, query).xy if isinstance(query, str) else query

"""Tables of fixes: results that `load` takes back with no options.

A query names locations on the stored trips. This module turns them into coordinates, ids and kept columns.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
lazy import pyarrow.compute as pc

from contra_db.collection.snapshot import Snapshot
from contra_db.concurrency import run_parallel
from contra_db.geometry.tracks import Flags, Floats, Ints, Tracks, compute_offsets
from contra_db.queries.request import Request, Result, repeat_for_rows
from contra_db.queries.track_scan import TrackBatch, make_time_array
from contra_db.storage import arrow
from contra_db.storage.fix_values import fetch_fix_values, rename_reserved
from contra_db.storage.schema import Settings, get_attribute_columns
lazy from contra_db.geometry.subtrajectory import TrackLocations, interpolate_coordinates, interpolate_times

_PLANE_CRS = 'LOCAL_CS["Plane"]'
_RESERVED_NAMES = "seq", "t", "x", "y"  # as in `contra_points`


class FixChunk(NamedTuple):
    """Consecutive output trips. `seqs` and `fractions` have an element per fix, the others one per trip."""

    ids: pa.Array
    source_ids: pa.Array  # of the stored trips
    object_ids: pa.Array
    tracks: Tracks  # with times
    source_counts: Ints  # the number of fixes of the stored trips
    seqs: Ints  # the index in its stored trip of the fix at or before each output fix
    fractions: Floats  # of the step from that fix to the next

    @classmethod
    def from_locations(
        cls,
        batch: TrackBatch[Any],
        rows: Ints,
        offsets: Ints,
        locations: TrackLocations,
        *,
        ids: pa.Array | None = None,
        times: Ints | None = None,
        after_pause: Flags | None = None,
    ) -> Self:
        """Output trip i has the locations `offsets[i]:offsets[i + 1]`, at least one, on track `rows[i]`.

        The batch needs object ids. This runs no SQL, so call it on the scan's threads. `ids` defaults to the
        stored ids, `times` to the interpolated times, and `after_pause` to the recorded pauses.
        """
        assert batch.object_ids is not None
        source, indices = batch.tracks, arrow.from_numpy(rows)
        source_ids, object_ids = (a.take(indices).cast(pa.string()) for a in (batch.ids, batch.object_ids))
        if after_pause is None and source.after_pause is not None:
            after_pause = source.after_pause[locations.fixes] & (locations.fractions == 0)
        times = interpolate_times(source, locations) if times is None else times
        tracks = Tracks(
            interpolate_coordinates(source, locations), offsets, source.planar, times, after_pause
        )
        seqs = locations.fixes - source.offsets[rows].repeat(np.diff(offsets))
        ids = source_ids if ids is None else ids.cast(pa.string())
        source_counts = source.offsets[rows + 1] - source.offsets[rows]
        return cls(ids, source_ids, object_ids, tracks, source_counts, seqs, locations.fractions)


@dataclass(frozen=True, kw_only=True)
class FixTableRequest(Request[FixChunk]):
    """A request for a table of fixes. The result's details are its trips, and a row's geometry is a point.

    `schema` is that of the UDF. Its `_values` is a struct of the kept columns as text, which the macro
    `_contra_fix_table` converts to their types.
    """

    schema = pa.schema(
        {
            "traj_id": pa.string(),
            "object_id": pa.string(),
            "t": arrow.TIME,
            "x": pa.float64(),
            "y": pa.float64(),
            "_values": pa.string(),
            "after_pause": pa.bool_(),
        }
    )

    def find_fixes(self, snapshot: Snapshot) -> list[FixChunk]:
        """Validate the arguments and return the output trips. Those of one stored trip must be in order."""
        raise NotImplementedError

    def execute(self, snapshot: Snapshot) -> Result[FixChunk]:
        fixes, attributes = self._build_fixes(snapshot)
        tracks, columns = fixes.tracks, make_base_columns(fixes) | attributes
        if (after_pause := tracks.get_pause_mask()).any():
            columns["after_pause"] = arrow.from_numpy(after_pause)
        table = pa.table(columns, metadata={"crs": _get_crs(snapshot.settings)})
        return Result(table, lambda: Tracks(tracks.xy, np.arange(len(table) + 1), tracks.planar), fixes)

    def execute_batch(self, snapshot: Snapshot, rows: list[Any]) -> tuple[Ints, pa.Table]:
        fixes, attributes = self._build_fixes(snapshot)
        values = pa.nulls(len(fixes.tracks.xy), pa.string())
        if attributes:
            with snapshot.store.register_table("_contra_values", pa.table(attributes)):
                values = snapshot.store.fetch_table("fix_table.format_values")[0].cast(pa.string())
        columns = [
            *make_base_columns(fixes).values(),
            values,
            arrow.from_numpy(fixes.tracks.get_pause_mask()),
        ]
        return repeat_for_rows(pa.Table.from_arrays(columns, schema=self.schema), rows)

    def _build_fixes(self, snapshot: Snapshot) -> tuple[FixChunk, dict[str, arrow.Column]]:
        names = list(get_attribute_columns(snapshot.store))
        fixes = merge_chunks(self.find_fixes(snapshot), snapshot.settings.planar, with_locations=bool(names))
        return fixes, _interpolate_attributes(snapshot, fixes, names) if names else {}


def _get_crs(settings: Settings) -> str:
    return settings.crs or (_PLANE_CRS if settings.planar else "EPSG:4326")


def merge_chunks(chunks: list[FixChunk], planar: bool, with_locations: bool = False) -> FixChunk:
    """Concatenate `chunks` in the order of the stored ids. `seqs` and `fractions` need `with_locations`."""
    ids, source_ids, object_ids = (
        pa.concat_arrays([arrow.make_string_array([]), *(chunk[field] for chunk in chunks)])
        for field in range(3)
    )
    no_counts, order = np.empty(0, np.int64), pc.sort_indices(source_ids)  # a stable sort
    rows, starts = arrow.to_numpy(order), np.empty(len(ids), np.int64)
    source_counts = np.concatenate([no_counts, *(chunk.source_counts for chunk in chunks)])
    offsets = compute_offsets(np.concatenate([no_counts, *(c.tracks.point_counts for c in chunks)])[rows])
    starts[rows], size = offsets[:-1], offsets[-1]
    xy, times, after_pause = np.empty((size, 2)), np.empty(size, np.int64), np.zeros(size, np.bool_)
    seqs, fractions = np.empty(size * with_locations, np.int64), np.empty(size * with_locations)
    first_rows = compute_offsets([len(chunk.ids) for chunk in chunks])

    def copy_chunk(index: int) -> None:
        tracks, chunk = chunks[index].tracks, chunks[index]
        shifts = starts[first_rows[index] : first_rows[index + 1]] - tracks.offsets[:-1]
        targets = shifts.repeat(tracks.point_counts) + np.arange(len(tracks.xy))
        xy.view(np.complex128)[targets, 0] = tracks.xy.view(np.complex128)[:, 0]  # a point as one element
        times[targets], after_pause[targets[tracks.get_pause_mask()]] = tracks.times, True
        if with_locations:
            seqs[targets], fractions[targets] = chunk.seqs, chunk.fractions

    run_parallel(copy_chunk, [index for index, chunk in enumerate(chunks) if len(chunk.ids)])
    after_pause[offsets[:-1]] = False
    sorted_ids = ids.take(order), source_ids.take(order), object_ids.take(order)
    return FixChunk(
        *sorted_ids, Tracks(xy, offsets, planar, times, after_pause), source_counts[rows], seqs, fractions
    )


def _repeat_values(values: pa.Array, tracks: Tracks) -> pa.Array:
    return values.take(arrow.from_numpy(np.arange(len(tracks), dtype=np.int32).repeat(tracks.point_counts)))


def make_base_columns(fixes: FixChunk) -> dict[str, pa.Array]:
    """Return the columns that precede the kept columns."""
    tracks = fixes.tracks
    assert tracks.times is not None
    ids = _repeat_values(fixes.ids, tracks)
    return {
        "traj_id": ids,
        "object_id": ids if fixes.ids.equals(fixes.object_ids) else _repeat_values(fixes.object_ids, tracks),
        "t": make_time_array(tracks.times),
        "x": arrow.from_numpy(tracks.xy[:, 0]),
        "y": arrow.from_numpy(tracks.xy[:, 1]),
    }


def _interpolate_attributes(snapshot: Snapshot, fixes: FixChunk, names: list[str]) -> dict[str, arrow.Column]:
    """Return the kept columns: a linear value of floating-point numbers, and otherwise the previous value."""
    sources = fixes.source_ids.dictionary_encode()  # a stored trip is read once for all its output trips
    source_rows, counts = arrow.to_numpy(sources.indices), np.zeros(len(sources.dictionary), np.int64)
    counts[source_rows] = fixes.source_counts
    stored = snapshot.check_version(fetch_fix_values(snapshot.store, sources.dictionary))
    indices = compute_offsets(counts)[source_rows].repeat(fixes.tracks.point_counts) + fixes.seqs
    previous_rows = arrow.from_numpy(indices + (fixes.fractions >= 1))
    next_rows = arrow.from_numpy(indices + (fixes.fractions > 0))
    is_between = arrow.from_numpy((fixes.fractions > 0) & (fixes.fractions < 1))
    columns = {}
    for name, column in zip(rename_reserved(names, _RESERVED_NAMES), stored.columns, strict=True):
        values = column.take(previous_rows)
        if pa.types.is_floating(column.type):
            change = pc.multiply(
                pc.subtract(column.take(next_rows), values), arrow.from_numpy(fixes.fractions)
            )
            values = pc.if_else(is_between, pc.add(values, change).cast(column.type), values)
        columns[name] = values
    return columns

"""The scan that finds the intervals of stored trips in areas, and the visits and crossings among them."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from contra_db.collection.snapshot import Snapshot
from contra_db.geometry.subtrajectory import (
    TrackLocations,
    interpolate_coordinates,
    interpolate_times,
    slice_tracks,
)
from contra_db.geometry.tracks import Flags, Floats, Ints, Tracks, compute_offsets, gather_ranges
from contra_db.index.segment_boxes import IndexedTracks, SegmentBoxes, build_segment_boxes
from contra_db.queries.area_parser import Areas
from contra_db.queries.areas.kernel import JOIN_DISTANCE, Intervals, compute_lengths, find_intervals
from contra_db.queries.executor import check_row_count, get_max_rows
from contra_db.queries.query_parser import warn_if_far
from contra_db.queries.track_scan import TimeWindow, TrackBatch, TrackScan, make_time_array
from contra_db.storage import arrow

_SIZE_HINT = "select fewer trips with `where`, or give fewer areas"


class AreaMatches(NamedTuple):
    """The details of a result: the areas, and the interval of each row."""

    snapshot: Snapshot
    areas: Areas
    ids: pa.Array
    starts: Floats  # in steps from the trip's start
    ends: Floats

    def slice_trips(self) -> Tracks:
        ids = self.ids.dictionary_encode()
        tracks, rows = self.snapshot.fetch_tracks(ids.dictionary.to_pylist()), arrow.to_numpy(ids.indices)
        return slice_tracks(
            tracks, locate_steps(tracks, rows, self.starts), locate_steps(tracks, rows, self.ends)
        )


def locate_steps(tracks: Tracks, rows: Ints, steps: Floats) -> TrackLocations:
    """Convert fractional numbers of steps from the starts of the tracks `rows` to locations."""
    step_indices = (steps + JOIN_DISTANCE).astype(np.int64)
    fractions = steps - step_indices
    return TrackLocations(
        tracks.offsets[rows] + step_indices, np.where(fractions > JOIN_DISTANCE, fractions, 0.0)
    )


def scan_intervals[R](
    snapshot: Snapshot,
    areas: Areas,
    where: str | Flags | None,
    max_gap: float | None,
    convert: Callable[[TrackBatch[SegmentBoxes], Intervals], R],
    time_window: TimeWindow | None = None,
    with_object_ids: bool = False,
) -> Iterator[R]:
    """Yield `convert(batch, intervals)` for each batch with an interval. It runs on the scan's threads."""
    wait_radius, extent = snapshot.settings.wait_radius, areas.parts.part_tree.boxes[-1].astype(float)

    def search_batch(batch: TrackBatch[SegmentBoxes]) -> R | None:
        indexed = IndexedTracks.from_rows(batch.tracks.get_view(max_gap), batch.index, batch.rows, batch.mask)
        intervals = find_intervals(indexed, areas.parts, wait_radius)
        return convert(batch, intervals) if len(intervals.tracks) else None

    scan, is_empty = TrackScan(snapshot, build_segment_boxes, where, time_window, with_object_ids), True
    for result in scan.map_batches(search_batch, "Searching", (extent[:3], extent[3:])):
        if result is not None:
            is_empty = False
            yield result
    if is_empty:
        warn_if_far(snapshot, areas.get_outlines()[0])


class _RowBatch(NamedTuple):
    """Result rows, in which those of one trip are consecutive."""

    ids: pa.Array  # of each distinct trip
    row_counts: Ints
    columns: list[np.ndarray]

    @classmethod
    def from_rows(cls, ids: pa.Array, rows: Ints, columns: list[np.ndarray]) -> _RowBatch:
        distinct, counts = np.unique(rows, return_counts=True)
        return cls(ids.take(arrow.from_numpy(distinct)).cast(pa.string()), counts, columns)


def _collect_rows(
    snapshot: Snapshot, batches: Iterator[_RowBatch], dtypes: list[type]
) -> tuple[pa.Array, list[np.ndarray]]:
    """Return the id and the columns of all rows, ordered by id. Raise `LimitError` once they do not fit."""
    empty = _RowBatch(
        arrow.make_string_array([]), np.empty(0, np.int64), [np.empty(0, dtype) for dtype in dtypes]
    )
    collected, row_count, max_rows = [empty], 0, get_max_rows(snapshot)
    for batch in batches:
        check_row_count(
            row_count := row_count + int(batch.row_counts.sum()), max_rows, _SIZE_HINT, "at least"
        )
        collected.append(batch)
    id_arrays, count_arrays, columns = zip(*collected, strict=True)
    ids, counts = pa.concat_arrays(id_arrays), np.concatenate(count_arrays)
    order = arrow.to_numpy(pc.sort_indices(ids))
    rows, _ = gather_ranges(compute_offsets(counts), order)
    sorted_ids = ids.take(arrow.from_numpy(order.repeat(counts[order])))
    return sorted_ids, [np.concatenate(arrays)[rows] for arrays in zip(*columns, strict=True)]


def find_visits(
    snapshot: Snapshot, areas: Areas, where: str | Flags | None, max_gap: float | None
) -> tuple[list[pa.Array], AreaMatches]:
    """Return the result's columns, ordered by trip and then along it."""

    def convert_batch(batch: TrackBatch[SegmentBoxes], intervals: Intervals) -> _RowBatch:
        tracks, (rows, area_indices, starts, ends, _) = batch.tracks, intervals
        times = [interpolate_times(tracks, locate_steps(tracks, rows, steps)) for steps in (starts, ends)]
        lengths = compute_lengths(tracks.get_view(), rows, starts, ends)
        return _RowBatch.from_rows(batch.ids, rows, [area_indices, *times, lengths, starts, ends])

    batches = scan_intervals(snapshot, areas, where, max_gap, convert_batch)
    ids, (indices, entered, exited, lengths, starts, ends) = _collect_rows(
        snapshot, batches, [int] * 3 + [float] * 3
    )
    area_ids, times = areas.ids.take(arrow.from_numpy(indices)), map(make_time_array, (entered, exited))
    return [ids, area_ids, *times, arrow.from_numpy(lengths)], AreaMatches(snapshot, areas, ids, starts, ends)


def find_crossings(
    snapshot: Snapshot, line: Areas, where: str | Flags | None, max_gap: float | None
) -> tuple[list[pa.Array], Tracks, AreaMatches]:
    """Return the result's columns, ordered by trip and then along it, and the point of each row."""

    def convert_batch(batch: TrackBatch[SegmentBoxes], intervals: Intervals) -> _RowBatch:
        rows, _, steps, _, directions = (column[intervals.directions != 0] for column in intervals)
        locations = locate_steps(batch.tracks, rows, steps)
        x, y = interpolate_coordinates(batch.tracks, locations).T
        return _RowBatch.from_rows(
            batch.ids, rows, [interpolate_times(batch.tracks, locations), directions, x, y, steps]
        )

    batches = scan_intervals(snapshot, line, where, max_gap, convert_batch)
    ids, (times, directions, x, y, steps) = _collect_rows(snapshot, batches, [int] * 2 + [float] * 3)
    points = Tracks(np.column_stack([x, y]), np.arange(len(x) + 1), line.planar)
    columns = [ids, make_time_array(times), *map(arrow.from_numpy, (x, y, directions))]
    return columns, points, AreaMatches(snapshot, line, ids, steps, steps)

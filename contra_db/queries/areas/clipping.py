"""Cuts trips to an area and to a time window."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from contra_db.collection.snapshot import Snapshot
from contra_db.errors import InputError
from contra_db.geometry.gaps import find_gaps
from contra_db.geometry.subtrajectory import TrackLocations, locate_times
from contra_db.geometry.tracks import Flags, Floats, Ints, Tracks, compute_offsets
from contra_db.queries.area_parser import Areas
from contra_db.queries.areas.kernel import Intervals
from contra_db.queries.areas.search import locate_steps, scan_intervals
from contra_db.queries.diagnostics import issue_warning
from contra_db.queries.executor import check_row_count, get_max_rows
from contra_db.queries.fix_table import FixChunk
from contra_db.queries.time_arguments import parse_time
from contra_db.queries.track_scan import TimeWindow, TrackBatch, TrackScan, get_time_ranges
from contra_db.storage import arrow

_SIZE_HINT = "select fewer trips with `where`, `start` or `end`, or give a smaller `area`"


def parse_time_window(start: object, end: object) -> TimeWindow | None:
    """Return None if both limits are None."""
    limits = {
        name: parse_time(value, name) for name, value in [("start", start), ("end", end)] if value is not None
    }
    if (window := TimeWindow(**limits)).start > window.end:
        raise InputError(f"`start` is {start!r}, which is after `end`, {end!r}; swap them.")
    return window if limits else None


def clip_trips(
    snapshot: Snapshot,
    area: Areas | None,
    window: TimeWindow | None,
    where: str | Flags | None,
    max_gap: float | None,
) -> list[FixChunk]:
    """Return each visit to the union of `area`, or else each trip, cut to `window`."""
    wait_radius = snapshot.settings.wait_radius

    def cut_intervals(batch: TrackBatch[Any], rows: Ints, starts: Floats, ends: Floats) -> FixChunk:
        if window and len(rows):
            distinct, inverse = np.unique(rows, return_inverse=True)
            earliest, latest = _locate_window(batch.tracks.take(distinct), window, wait_radius, max_gap)
            starts, ends = np.maximum(starts, earliest[inverse]), np.minimum(ends, latest[inverse])
        is_kept = starts <= ends
        return _make_chunk(batch, rows[is_kept], starts[is_kept], ends[is_kept])

    def cut_visits(batch: TrackBatch[Any], visits: Intervals) -> FixChunk:
        return cut_intervals(batch, visits.tracks, visits.starts, visits.ends)

    def cut_trips(batch: TrackBatch[Any]) -> FixChunk:
        rows = batch.get_selected_rows()
        return cut_intervals(batch, rows, np.zeros(len(rows)), np.full(len(rows), np.inf))

    if area is None:
        scan = TrackScan(snapshot, get_time_ranges, where, window, with_object_ids=True)
        results = scan.map_batches(cut_trips, "Clipping")
    else:
        union = area._replace(parts=area.parts._replace(area_indices=np.zeros_like(area.parts.area_indices)))
        results = scan_intervals(snapshot, union, where, max_gap, cut_visits, window, with_object_ids=True)
    chunks, row_count, max_rows = [], 0, get_max_rows(snapshot)
    for chunk in results:
        check_row_count(row_count := row_count + len(chunk.seqs), max_rows, _SIZE_HINT, "at least")
        chunks.append(chunk)
    if window and not row_count and snapshot.store.fetch_value("areas.has_no_times"):
        issue_warning("No trajectory has times, so none is between `start` and `end`.")
    return chunks


def _locate_window(
    tracks: Tracks, window: TimeWindow, wait_radius: float, max_gap: float | None
) -> tuple[Floats, Floats]:
    """Return the first and last location of each track in `window`, in steps. Neither is inside a gap."""
    (first_times, last_times), is_gap = get_time_ranges(tracks), find_gaps(tracks, wait_radius, max_gap)
    steps = []
    for time, round_in_gap in (window.start, np.ceil), (window.end, np.floor):
        times = np.clip(np.full(len(tracks), time), first_times, last_times)
        fixes, fractions = locate_times(tracks, np.arange(len(tracks)), times)
        steps.append(
            fixes - tracks.offsets[:-1] + np.where(is_gap[fixes], round_in_gap(fractions), fractions)
        )
    return np.where(window.start <= first_times, 0.0, steps[0]), steps[1]


def _make_chunk(batch: TrackBatch[Any], rows: Ints, start_steps: Floats, end_steps: Floats) -> FixChunk:
    """Each interval becomes a trip: its start, the fixes after that, and its end. `rows` is ascending."""
    starts, ends = (locate_steps(batch.tracks, rows, steps) for steps in (start_steps, end_steps))
    is_point = (starts.fixes == ends.fixes) & (starts.fractions == ends.fractions)
    counts = np.where(is_point, 1, ends.next_fixes - starts.fixes + 1)
    offsets = compute_offsets(counts)
    fixes, fractions = (
        np.repeat(starts.fixes - offsets[:-1], counts) + np.arange(offsets[-1]),
        np.zeros(offsets[-1]),
    )
    fractions[offsets[:-1]] = starts.fractions
    fixes[offsets[1:] - 1], fractions[offsets[1:] - 1] = ends
    numbers = arrow.from_numpy(np.arange(len(rows)) - rows.searchsorted(rows) + 1)
    id_parts = (array.cast(pa.string()) for array in (batch.ids.take(arrow.from_numpy(rows)), numbers))
    ids = pc.binary_join_element_wise(*id_parts, arrow.make_string_array(["#"])[0])
    return FixChunk.from_locations(batch, rows, offsets, TrackLocations(fixes, fractions), ids=ids)

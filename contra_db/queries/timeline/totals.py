"""Sums the movement of each trip, by period. Times are microseconds."""

from datetime import tzinfo
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from contra_db.collection.snapshot import Snapshot
from contra_db.geometry.subtrajectory import locate_times, slice_tracks
from contra_db.geometry.tracks import NO_TIME, Flags, Floats, Ints, TrackArrays, Tracks
from contra_db.jit import compiled
from contra_db.queries.timeline.movement import GAP, compute_speed, measure_steps
from contra_db.queries.timeline.periods import Periods, find_period, make_periods
from contra_db.queries.timeline.resampling import warn_if_untimed
from contra_db.queries.timeline.runs import GapRule, check_result_size, find_runs
from contra_db.queries.track_scan import TimeWindow, TrackBatch, TrackScan, get_time_ranges, make_time_array
from contra_db.storage import arrow

_SIZE_HINT = "give a longer `period`, or select fewer trips with `where`"
_END_OF_TIME = -(NO_TIME + 1)
_NO_PERIODS = Periods(0, np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, np.bool_))
# The columns of the kernel's two arrays. The first and last time are those that the row covers.
_TRACK, _PERIOD_START, _FIRST_TIME, _LAST_TIME, _MOVING_TIME, _STOPPED_TIME = range(6)
_LENGTH, _MAX_SPEED = range(2)


class _Totals(NamedTuple):
    ids: pa.Array
    integers: Ints
    floats: Floats


def compute_totals(
    snapshot: Snapshot, where: str | Flags | None, rule: GapRule, period: int | None, zone: tzinfo
) -> tuple[list[pa.Array], Ints]:
    """Return the result's columns, ordered by trip and time, and the first and last time of each row."""
    scan = TrackScan(snapshot, get_time_ranges, where, None if period is None else TimeWindow())
    if period is not None:
        check_result_size(scan, partial(_count_periods, rule, period), _SIZE_HINT)
    batches = list(scan.map_batches(partial(_sum_batch, rule, period, zone), "Summing"))
    batches.append(_Totals(arrow.make_string_array([]), np.empty((0, 6), np.int64), np.empty((0, 2))))
    id_arrays, *arrays = zip(*batches, strict=True)
    ids = pa.concat_arrays(id_arrays)
    if not len(ids):
        warn_if_untimed(snapshot)
    order = pc.sort_indices(ids)  # stable, so the periods of a trip stay in order
    integers, floats = (np.concatenate(values)[arrow.to_numpy(order)].T for values in arrays)
    timed_columns = integers[_MOVING_TIME] / 1e6, integers[_STOPPED_TIME] / 1e6, floats[_MAX_SPEED]
    columns = [
        ids.take(order),
        make_time_array(integers[_PERIOD_START]),
        arrow.from_numpy(floats[_LENGTH]),
        *(arrow.from_numpy(values, valid=integers[_PERIOD_START] != NO_TIME) for values in timed_columns),
    ]
    return columns, integers[[_FIRST_TIME, _LAST_TIME]]


def build_period_paths(snapshot: Snapshot, ids: pa.Array, time_ranges: Ints) -> Tracks:
    """Return the part of each of the trips `ids` between its two times."""
    encoded = ids.dictionary_encode()
    tracks, rows = snapshot.fetch_tracks(encoded.dictionary.to_pylist()), arrow.to_numpy(encoded.indices)
    starts, ends = (locate_times(tracks, rows, np.ascontiguousarray(times)) for times in time_ranges)
    return slice_tracks(tracks, starts, ends)


def _get_run_times(rule: GapRule, batch: TrackBatch[Any]) -> tuple[Ints, Ints]:
    runs, times = find_runs(batch, rule), batch.tracks.times
    assert times is not None
    return times[runs.firsts], times[runs.lasts]


def _count_periods(rule: GapRule, period: int, batch: TrackBatch[Any]) -> float:
    """Estimate the number of rows."""
    starts, ends = _get_run_times(rule, batch)
    return len(batch.get_selected_rows()) + float(((ends - starts) / period).sum())


def _sum_batch(rule: GapRule, period: int | None, zone: tzinfo, batch: TrackBatch[Any]) -> _Totals:
    rows, periods = batch.get_selected_rows(), _NO_PERIODS
    capacity = len(rows)
    if period is not None and len(rows):
        starts, ends = _get_run_times(rule, batch)
        periods = make_periods(period, zone, int(starts.min()), int(ends.max()))
        transition_counts = periods.transitions.searchsorted(ends + 1) - periods.transitions.searchsorted(
            starts
        )
        capacity = int(((ends - starts) // period + 2 + 2 * transition_counts).sum())
    integers, floats = np.zeros((capacity, 6), np.int64), np.zeros((capacity, 2))
    count = _sum_tracks(batch.tracks.get_view(rule.max_gap), rows, rule.within, periods, integers, floats)
    ids = batch.ids.take(arrow.from_numpy(integers[:count, _TRACK])).cast(pa.string())
    return _Totals(ids, integers[:count], floats[:count])


@compiled
def _sum_tracks(
    tracks: TrackArrays, rows: Ints, within: float, periods: Periods, integers: Ints, floats: Floats
) -> int:
    """Add each step to the rows of its periods, or of its trip under `_NO_PERIODS`. Return the row count."""
    times, row = tracks.times, -1
    for track in rows:
        lengths, offset, period_end = measure_steps(tracks, track, within), tracks.offsets[track], NO_TIME
        for step in range(len(lengths) + 1):
            time = end = times[offset + step]
            length = lengths[step] if step < len(lengths) else GAP
            if length != GAP:
                end = times[offset + step + 1]
            # A fix at the end of a period opens the next one only if no step leads to it.
            is_isolated = step == 0 or lengths[step - 1] == GAP
            duration = end - time
            while True:
                if time >= period_end and (time < end or is_isolated):
                    period_start, period_end = (
                        find_period(periods, time) if periods.length else (time, _END_OF_TIME)
                    )
                    row += 1
                    integers[row, _TRACK], integers[row, _PERIOD_START] = track, period_start
                    integers[row, _FIRST_TIME] = time
                elapsed = min(end, period_end) - time
                integers[row, _STOPPED_TIME if length < 0 else _MOVING_TIME] += elapsed
                if length > 0:
                    floats[row, _LENGTH] += length * (elapsed / duration) if duration else length
                    if duration and length * 1e6 > floats[row, _MAX_SPEED] * duration:
                        speed = compute_speed(times[offset : offset + len(lengths) + 1], lengths, step)
                        floats[row, _MAX_SPEED] = max(floats[row, _MAX_SPEED], speed)
                time = integers[row, _LAST_TIME] = time + elapsed
                if time == end:
                    break
    return row + 1

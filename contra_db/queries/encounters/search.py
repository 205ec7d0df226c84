"""Finds encounters: reads the candidate trips, joins them on all threads, and builds the result."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from contra_db import progress
from contra_db.collection.snapshot import Snapshot
from contra_db.concurrency import map_ordered, run_interruptible
from contra_db.errors import InputError
from contra_db.geometry.gaps import find_breaks
from contra_db.geometry.subtrajectory import locate_times, slice_tracks
from contra_db.geometry.tracks import NO_TIME, Flags, Floats, Ints, Tracks, compute_offsets
from contra_db.jit import call_cancellable
from contra_db.queries.encounters.interpolation import TimedSteps, write_points
from contra_db.queries.encounters.join import Limits, find_encounters
from contra_db.queries.encounters.time_index import build_time_index
from contra_db.queries.executor import check_row_count, get_max_rows
from contra_db.queries.track_scan import TimeWindow, TrackScan, get_time_ranges
from contra_db.storage import arrow

_MAX_TASKS = 64
_MIN_TASK_FIXES = 200
_SAMPLE_SIZE = 32  # trips from which the size of the result is estimated
_SIZE_HINT = "lower `within`, raise `min_duration` or `min_travel`, or select trips with `where` or `id`"


class _Candidates(NamedTuple):
    ids: pa.Array
    objects: Ints  # a code for each trip's object
    steps: TimedSteps


def search_encounters(
    snapshot: Snapshot,
    schema: pa.Schema,
    thresholds: tuple[float, int, float],
    traj_id: str | None,
    where: str | Flags | None,
    max_gap: float | None,
) -> pa.Table:
    """Return the encounters by a, b and time. `thresholds` is (within, min_duration in µs, min_travel)."""
    limits = Limits(*thresholds, get_max_rows(snapshot))
    scan = _create_scan(snapshot, traj_id, where, limits.min_duration)
    ids, objects, steps = _read_candidates(scan, limits.within, max_gap)
    if not len(ids) and traj_id is None and len(snapshot) and not _has_timed_trips(snapshot):
        raise _make_no_times_error("This collection")
    if not objects.any():  # at most one object
        return pa.Table.from_batches([], schema)
    with progress.track_task("Indexing"):
        index = run_interruptible(lambda: build_time_index(steps, limits.within))
    trips = arrow.to_numpy(pc.sort_indices(ids))
    sorted_ids, ranks = ids.take(arrow.from_numpy(trips)), trips.argsort()
    priorities = ranks  # a pair is found from the trip with the lower value
    if traj_id is not None:
        priorities = arrow.to_numpy(pc.index_in(ids, arrow.make_string_array([traj_id])), 1)
        trips = np.flatnonzero(priorities == 0)

    def join_trips(task: Ints) -> tuple[Ints, Floats]:
        return call_cancellable(find_encounters, steps, index, objects, priorities, task, limits)

    _check_estimated_size(lambda task: len(join_trips(task)[0]), trips, limits.max_rows)
    task_count = min(len(trips), _MAX_TASKS, 1 + len(steps.times) // _MIN_TASK_FIXES)
    tasks, batches, row_count = np.array_split(trips, max(task_count, 1)), [], 0
    with progress.track_task("Finding encounters", len(tasks)) as advance:
        for columns in map_ordered(lambda task: _build_columns(*join_trips(task), ranks, sorted_ids), tasks):
            check_row_count(row_count := row_count + len(columns[0]), limits.max_rows, _SIZE_HINT, "over")
            batches.append(pa.RecordBatch.from_arrays(columns, schema=schema))
            advance(1)
    return pa.Table.from_batches(batches, schema)


def _create_scan(
    snapshot: Snapshot, traj_id: str | None, where: str | Flags | None, min_duration: int
) -> TrackScan[tuple[Ints, Ints]]:
    """Select the trips that last `min_duration`; with `traj_id`, that trip and those that overlap it."""
    window = TimeWindow(min_duration=min_duration)
    if traj_id is not None:
        (start,), (end,) = get_time_ranges(snapshot.fetch_tracks([traj_id]))
        if start == NO_TIME:
            raise _make_no_times_error(f"The trajectory {traj_id!r}")
        window = TimeWindow(int(start), int(end), min_duration)
        if where is not None and (mask := snapshot.evaluate_filter(where)) is not None:
            where = mask.copy()
            where[snapshot.get_positions([traj_id])] = True
    return TrackScan(snapshot, get_time_ranges, where, window, with_object_ids=True)


def _has_timed_trips(snapshot: Snapshot) -> bool:
    return TrackScan(snapshot, get_time_ranges, time_window=TimeWindow()).count_fixes() > 0


def _make_no_times_error(subject: str) -> InputError:
    return InputError(f"{subject} has no times, which encounters need; name a column with `load(time=NAME)`.")


def _read_candidates(scan: TrackScan[tuple[Ints, Ints]], within: float, max_gap: float | None) -> _Candidates:
    """Convert the scanned trips in batches, into arrays that are allocated once."""
    size, end = scan.count_fixes(), 0
    points, times, linked = np.empty((size, 3)), np.empty(size, np.int64), np.empty(size, np.bool_)
    ids, objects, counts = (
        [arrow.make_string_array([])],
        [arrow.make_string_array([])],
        [np.empty(0, np.int64)],
    )
    for batch in scan:
        rows = batch.get_selected_rows()
        tracks = batch.tracks if len(rows) == len(batch.tracks) else batch.tracks.take(rows)
        assert tracks.times is not None and batch.object_ids is not None
        fixes = slice(end, end := end + len(tracks.xy))
        write_points(tracks.get_view(), points[fixes])
        times[fixes], linked[fixes] = tracks.times, ~find_breaks(tracks, within, max_gap)
        linked[fixes][:-1] &= tracks.times[:-1] < tracks.times[1:]
        ids.append(batch.ids.take(arrow.from_numpy(rows)))
        objects.append(batch.object_ids.take(arrow.from_numpy(rows)))
        counts.append(tracks.point_counts)
    offsets, planar = compute_offsets(np.concatenate(counts)), scan.snapshot.settings.planar
    codes = arrow.to_numpy(pa.concat_arrays(objects).dictionary_encode().indices)
    return _Candidates(pa.concat_arrays(ids), codes, TimedSteps(points, times, linked, offsets, planar))


def _check_estimated_size(count_rows: Callable[[Ints], int], trips: Ints, max_rows: int) -> None:
    """Reject a huge result early. The two largest counts of the sample are capped, as possible outliers."""
    if len(trips) > 10 * _SAMPLE_SIZE:
        sample = trips[np.linspace(0, len(trips) - 1, _SAMPLE_SIZE).astype(np.int64)]
        counts = sorted(map_ordered(count_rows, sample[:, None]))
        estimate = sum(min(count, counts[-3]) for count in counts) * len(trips) // _SAMPLE_SIZE
        check_row_count(estimate, max_rows, _SIZE_HINT)


def _build_columns(table: Ints, distances: Floats, ranks: Ints, sorted_ids: pa.Array) -> list[pa.Array]:
    """Convert the output of `find_encounters` to sorted columns, with the smaller id first."""
    trip, partner, start, end = table.T
    a, b = np.minimum(ranks[trip], ranks[partner]), np.maximum(ranks[trip], ranks[partner])
    order = np.argsort(a * len(ranks) + b, kind="stable")  # the encounters of a pair are already in order
    return [
        *(sorted_ids.take(arrow.from_numpy(rank[order])) for rank in (a, b)),
        *(arrow.from_numpy(time[order], arrow.TIME) for time in (start, end)),
        *(arrow.from_numpy(values[order]) for values in distances.T),
    ]


def build_encounter_paths(snapshot: Snapshot, table: pa.Table) -> Tracks:
    """Return the path of `a` during each encounter; a single point if the encounter has no duration."""
    ids = arrow.combine_chunks(table["a"]).dictionary_encode()
    tracks, rows = snapshot.fetch_tracks(ids.dictionary.to_pylist()), arrow.to_numpy(ids.indices)
    starts, ends = arrow.to_numpy(table["start_time"]), arrow.to_numpy(table["end_time"])
    paths = slice_tracks(tracks, locate_times(tracks, rows, starts), locate_times(tracks, rows, ends))
    keep_mask = np.repeat(starts < ends, paths.point_counts)
    keep_mask[paths.offsets[:-1]] = True
    return paths.filter_points(keep_mask)

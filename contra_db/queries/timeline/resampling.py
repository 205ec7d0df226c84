"""Positions at the multiples of an interval. Times are microseconds."""

from functools import partial
from typing import Any

import numpy as np

from contra_db.collection.snapshot import Snapshot
from contra_db.geometry.subtrajectory import TrackLocations
from contra_db.geometry.tracks import Flags, Floats, Ints, TrackArrays, compute_offsets
from contra_db.jit import compiled
from contra_db.jit.algorithms import bisect_right
from contra_db.queries.diagnostics import issue_warning
from contra_db.queries.fix_table import FixChunk
from contra_db.queries.timeline.runs import GapRule, check_result_size, find_runs
from contra_db.queries.track_scan import TimeWindow, TrackBatch, TrackScan, get_time_ranges
from contra_db.storage import arrow

_SIZE_HINT = "give a longer `interval`, or select fewer trips with `where`"


def sample_trips(
    snapshot: Snapshot, where: str | Flags | None, rule: GapRule, interval: int, window: TimeWindow
) -> list[FixChunk]:
    """Return each trip's positions at the multiples of `interval` that are in `window` and in no gap."""
    scan = TrackScan(snapshot, get_time_ranges, where, window, with_object_ids=True)
    if window.start < window.end:
        check_result_size(
            scan, lambda batch: _find_multiples(rule, interval, window, batch)[2].sum(dtype=float), _SIZE_HINT
        )
    chunks = list(scan.map_batches(partial(_sample_batch, rule, interval, window), "Interpolating"))
    if not any(len(chunk.ids) for chunk in chunks):
        warn_if_untimed(snapshot)
    return chunks


def warn_if_untimed(snapshot: Snapshot) -> None:
    """Explain an empty result of a collection that has trips, but none with times."""
    columns = (shard.get_column("start_time") for shard in snapshot.shards)
    if snapshot.shards and not any(arrow.get_validity_mask(column).any() for column in columns):
        issue_warning("No trajectory has times, so the result is empty.")


def _find_multiples(
    rule: GapRule, interval: int, window: TimeWindow, batch: TrackBatch[Any]
) -> tuple[Ints, Ints, Ints]:
    """Return the row, the first multiplier of `interval` and the number of samples of each run with any."""
    (rows, firsts, lasts), times = find_runs(batch, rule), batch.tracks.times
    assert times is not None
    starts, ends = times[firsts], times[lasts]
    # After a pause of zero duration, the later run has the sample at that time.
    ends[:-1] -= (rows[1:] == rows[:-1]) & (starts[1:] == ends[:-1])
    multipliers = -(-np.maximum(starts, window.start) // interval)
    counts = np.minimum(ends, window.end) // interval - multipliers + 1
    return rows[counts > 0], multipliers[counts > 0], counts[counts > 0]


def _sample_batch(rule: GapRule, interval: int, window: TimeWindow, batch: TrackBatch[Any]) -> FixChunk:
    rows, multipliers, counts = _find_multiples(rule, interval, window, batch)
    offsets, starts_trip = compute_offsets(counts), np.diff(rows, prepend=-1) != 0
    times, fixes, fractions = _locate_samples(batch.tracks.get_view(), rows, multipliers, offsets, interval)
    # A gap is marked, because at the new interval its duration may no longer identify it.
    after_pause = np.zeros(len(times), np.bool_)
    after_pause[offsets[:-1][~starts_trip]] = True
    locations = TrackLocations(fixes, fractions)
    trip_offsets = offsets[np.append(starts_trip, True)]
    return FixChunk.from_locations(
        batch, rows[starts_trip], trip_offsets, locations, times=times, after_pause=after_pause
    )


@compiled
def _locate_samples(
    tracks: TrackArrays, rows: Ints, multipliers: Ints, offsets: Ints, interval: int
) -> tuple[Ints, Ints, Floats]:
    """Return the time and the location of each sample. Unlike `locate_times`, this searches once per run."""
    fix_times, size = tracks.times, offsets[-1]
    times, fixes, fractions = np.empty(size, np.int64), np.empty(size, np.int64), np.empty(size)
    for run in range(len(rows)):
        time, end = multipliers[run] * interval, tracks.offsets[rows[run] + 1]
        fix = bisect_right(fix_times, time, tracks.offsets[rows[run]], end) - 1
        for index in range(offsets[run], offsets[run + 1]):
            while fix + 1 < end and fix_times[fix + 1] <= time:
                fix += 1
            times[index], fixes[index], elapsed = time, fix, time - fix_times[fix]
            fractions[index] = elapsed / (fix_times[fix + 1] - fix_times[fix]) if elapsed else 0.0
            time += interval
    return times, fixes, fractions

"""Counts the gaps and stops inside trips, so that the report can suggest an option that splits there.

An option is suggested only if it would leave usable trips, and its count covers every trip of the load.
"""

import math
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from contra_db.geometry.coordinates import to_cartesian
from contra_db.geometry.gap_stops import find_all_stops
from contra_db.geometry.gaps import MIN_GAP_DURATION
from contra_db.geometry.sampling import PAUSE_FACTOR, find_pauses
from contra_db.geometry.stop_detection import StopRadius
from contra_db.geometry.tracks import Ints, Tracks
from contra_db.ingest.fix_batch import FixBatch, compute_run_offsets
from contra_db.ingest.report import format_count
from contra_db.ingest.segmentation import split_at_stops

_MINUTE = 60_000_000  # microseconds
_MIN_STOP_SECONDS = 600
_MIN_FEED_DURATION = 60 * _MINUTE  # a shorter trip needs no splitting
_MIN_GAP_FRACTION = 0.9  # of the steps at which the suggested `split_gap` splits
_MIN_LENGTH_FRACTION = 2 / 3  # of the feeds' length, that `split_stops` must leave in usable trips
_MIN_TRIP_POINTS = 3  # of a usable trip
_MAX_USABLE_STEP = 60 * _MINUTE  # longer steps hide most stops, so a split at the others is arbitrary
_SAMPLED_TRIPS = 20  # per batch


@dataclass
class _GapHint:
    """The counters are keyed by a duration in minutes, rounded up, and cover those above the minimum gap."""

    steps: Counter[int] = field(default_factory=Counter)
    gaps: Counter[int] = field(default_factory=Counter)
    trips: Counter[int] = field(default_factory=Counter)  # by their longest step
    median_steps: list[float] = field(default_factory=list)  # of a sample of the trips with gaps

    def add_trips(self, times: Ints, offsets: Ints) -> None:
        durations = np.diff(times)
        durations[offsets[1:-1] - 1] = 0
        if not len(steps := np.flatnonzero(durations > MIN_GAP_DURATION)):
            return
        minutes, trips = -(-durations[steps] // _MINUTE), _find_trip_indices(steps, offsets)
        is_gap = find_pauses(times, offsets)[steps]
        longest = np.maximum.reduceat(minutes, np.flatnonzero(np.diff(trips, prepend=-1)))
        for counter, values in (self.steps, minutes), (self.gaps, minutes[is_gap]), (self.trips, longest):
            counter.update(dict(np.column_stack(np.unique_counts(values)).tolist()))
        for trip in np.unique(trips[is_gap])[:_SAMPLED_TRIPS]:
            self.median_steps.append(np.median(durations[offsets[trip] : offsets[trip + 1] - 1]))

    def format_note(self) -> str | None:
        """Suggest the shortest duration that few ordinary steps exceed, and count the steps that do."""
        if not self.gaps:
            return None
        minutes = math.ceil(max(MIN_GAP_DURATION, PAUSE_FACTOR * np.median(self.median_steps)) / _MINUTE)
        while True:
            minutes = minutes if minutes < 120 else 60 * math.ceil(minutes / 60)
            step_count, gap_count, trip_count = (
                sum(count for duration, count in counter.items() if duration > minutes)
                for counter in (self.steps, self.gaps, self.trips)
            )
            if not gap_count:
                return None
            if gap_count >= _MIN_GAP_FRACTION * step_count:
                break
            minutes *= 2
        duration = f"{minutes}m" if minutes < 120 else f"{minutes // 60}h"
        summary = _format_summary(trip_count, step_count, "gap")
        return f'{summary} in recording; `split_gap="{duration}"` starts a new trip after each.'


@dataclass
class _StopHint:
    stop_count: int = 0
    trip_count: int = 0
    feed_length: float = 0.0  # of a sample of the long trips with stops
    usable_length: float = 0.0  # the part of `feed_length` that `split_stops` leaves in usable trips

    def add_trips(self, tracks: Tracks) -> None:
        times, offsets = tracks.times, tracks.offsets
        assert times is not None
        stops = find_all_stops(tracks, StopRadius(), _MIN_STOP_SECONDS)
        trips = _find_trip_indices(stops.first, offsets)
        trips = trips[(stops.first > offsets[trips]) & (stops.last < offsets[trips + 1] - 1)]
        self.stop_count += len(trips)
        trips = np.unique(trips)
        self.trip_count += len(trips)
        feeds = trips[times[offsets[trips + 1] - 1] - times[offsets[trips]] > _MIN_FEED_DURATION]
        if len(feeds):
            self._simulate_split(
                tracks.take(feeds[:: len(feeds) // _SAMPLED_TRIPS + 1]), np.median(stops.radii)
            )

    def _simulate_split(self, feeds: Tracks, radius: float) -> None:
        """Measure the feeds before and after a split. Drift and gaps are no loss, so they do not count."""
        assert feeds.times is not None
        is_start = np.zeros(len(feeds.xy), np.bool_)
        is_start[feeds.offsets[:-1]] = True
        lengths = np.linalg.norm(np.diff(to_cartesian(feeds.xy, False), axis=0), axis=1)
        lengths[is_start[1:] | find_pauses(feeds.times, feeds.offsets)[:-1]] = 0
        is_in_stop = split_at_stops(feeds, StopRadius(), _MIN_STOP_SECONDS, is_start)
        lengths[(is_in_stop[:-1] | is_in_stop[1:]) & (lengths <= 2 * radius)] = 0
        point_counts = np.diff(compute_run_offsets(is_start | is_in_stop))
        is_usable = np.repeat(point_counts >= _MIN_TRIP_POINTS, point_counts) & ~is_start & ~is_in_stop
        is_usable[1:] &= np.diff(feeds.times) <= _MAX_USABLE_STEP
        self.feed_length += lengths.sum()
        self.usable_length += lengths[is_usable[1:]].sum()

    def format_note(self) -> str | None:
        if self.usable_length <= _MIN_LENGTH_FRACTION * self.feed_length:
            return None
        summary = _format_summary(self.trip_count, self.stop_count, "stop")
        return f'{summary} of 10 minutes or more on the way; `split_stops="10m"` splits there.'


class SplitHints:
    """Totals over the trips that one load writes."""

    def __init__(self) -> None:
        self._gaps, self._stops = _GapHint(), _StopHint()

    def add_trips(self, fixes: FixBatch, offsets: Ints, planar: bool) -> None:
        self._gaps.add_trips(fixes.t, offsets)
        if not planar:
            self._stops.add_trips(Tracks(np.column_stack([fixes.x, fixes.y]), offsets, False, fixes.t))

    def format_notes(self) -> list[str]:
        return [note for hint in (self._gaps, self._stops) if (note := hint.format_note())]


def _find_trip_indices(fix_indices: Ints, offsets: Ints) -> Ints:
    return offsets.searchsorted(fix_indices, "right") - 1


def _format_summary(trip_count: int, event_count: int, noun: str) -> str:
    subject = format_count(trip_count, "trajectory has", "trajectories have")
    return f"{subject} {format_count(event_count, noun, f'{noun}s')}"

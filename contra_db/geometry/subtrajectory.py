"""Linear referencing on tracks: locations between fixes, their times, and the parts between two of them."""

import math
from typing import NamedTuple

import numpy as np

from contra_db.geometry.coordinates import get_fix, set_point, sin_cos
from contra_db.geometry.segment import Segment, interpolate_at_fraction
from contra_db.geometry.tracks import Flags, Floats, Ints, TrackArrays, Tracks, compute_offsets
from contra_db.geometry.vector import Vector
from contra_db.jit import as_readonly, compiled, inline
from contra_db.jit.algorithms import bisect_right

# Within these limits, a second-order interpolation in degrees is within 10 µm of the great circle.
_SHORT_STEP_DEGREES, _MAX_SERIES_LATITUDE = 0.01, 75


class TrackLocation(NamedTuple):
    """A point of a track. Locations compare in the order in which the track visits them."""

    fix: int  # the index in `Tracks.xy` of the preceding fix
    fraction: float  # of the step to the next fix


class TrackLocations(NamedTuple):
    """Many `TrackLocation` as arrays. A location with a fraction of 0 needs no next fix."""

    fixes: Ints
    fractions: Floats

    @property
    def next_fixes(self) -> Ints:
        return self.fixes + (self.fractions > 0)

    def take(self, rows: Ints | Flags) -> TrackLocations:
        return TrackLocations(self.fixes[rows], self.fractions[rows])


class Subtrajectory(NamedTuple):
    track: int
    start: TrackLocation
    end: TrackLocation
    score: float  # the distance of a pass, or the fraction of the query in an overlap


class Subtrajectories(NamedTuple):
    """Many `Subtrajectory` as arrays."""

    tracks: Ints
    starts: TrackLocations
    ends: TrackLocations
    scores: Floats

    def take(self, rows: Ints) -> Subtrajectories:
        return Subtrajectories(
            self.tracks[rows], self.starts.take(rows), self.ends.take(rows), self.scores[rows]
        )


@inline
def make_subtrajectory_list() -> list[Subtrajectory]:
    """Return an empty list whose element type numba can infer."""
    return [Subtrajectory(0, TrackLocation(0, 0.0), TrackLocation(0, 0.0), 0.0) for _ in range(0)]


@compiled
def pack_subtrajectories(subtrajectories: list[Subtrajectory]) -> Subtrajectories:
    """Convert a kernel's list to arrays, which are cheap to return to Python."""
    integers, floats = np.empty((3, len(subtrajectories)), np.int64), np.empty((3, len(subtrajectories)))
    for row, (track, start, end, score) in enumerate(subtrajectories):
        integers[0, row], floats[0, row] = track, score
        integers[1, row], floats[1, row] = start
        integers[2, row], floats[2, row] = end
    starts, ends = TrackLocations(integers[1], floats[1]), TrackLocations(integers[2], floats[2])
    return Subtrajectories(integers[0], starts, ends, floats[0])


@inline
def make_location(step: Segment, fix: int, offset: float) -> TrackLocation:
    """Return the location at distance `offset` along `step`, which starts at `fix`."""
    return TrackLocation(fix, offset / step.length if step.length else 0.0)


@inline
def interpolate_location(xy: Floats, planar: bool, location: TrackLocation) -> Vector:
    fix, fraction = location
    return interpolate_at_fraction(get_fix(xy, fix, planar), get_fix(xy, fix + 1, planar), fraction, planar)


@compiled
def get_points_between(xy: Floats, planar: bool, start: TrackLocation, end: TrackLocation) -> Floats:
    """Return the n x 3 vertices of a track from `start` to `end`."""
    points = np.empty((end.fix - start.fix + 2, 3))
    set_point(points, 0, interpolate_location(xy, planar, start))
    for index in range(1, len(points) - 1):
        set_point(points, index, get_fix(xy, start.fix + index, planar))
    set_point(points, len(points) - 1, interpolate_location(xy, planar, end))
    return points


def interpolate_times(tracks: Tracks, locations: TrackLocations) -> Ints:
    """Return the time at each location in microseconds; NO_TIME on a track without times."""
    assert tracks.times is not None
    before, after = tracks.times[locations.fixes], tracks.times[locations.next_fixes]
    return before + np.rint(locations.fractions * (after - before)).astype(np.int64)


def locate_times(tracks: Tracks, rows: Ints, times: Ints) -> TrackLocations:
    """Return where track `rows[i]` is at `times[i]`, which must lie between its first and last time."""
    return _locate_times(tracks.times, tracks.offsets, rows, times)


@compiled
def _locate_times(fix_times: Ints, offsets: Ints, rows: Ints, times: Ints) -> TrackLocations:
    fixes, fractions = np.empty(len(rows), np.int64), np.zeros(len(rows))
    for index, row in enumerate(rows):
        fix = fixes[index] = bisect_right(fix_times, times[index], offsets[row], offsets[row + 1]) - 1
        if fix_times[fix] < times[index]:
            fractions[index] = (times[index] - fix_times[fix]) / (fix_times[fix + 1] - fix_times[fix])
    return TrackLocations(fixes, fractions)


def slice_tracks(tracks: Tracks, starts: TrackLocations, ends: TrackLocations) -> Tracks:
    """Return the part from each start to its end, without times. It has at least two points, maybe equal."""
    counts = np.maximum(ends.next_fixes - starts.fixes, 1) + 1
    offsets = compute_offsets(counts)
    fixes = np.repeat(starts.fixes - offsets[:-1], counts) + np.arange(offsets[-1])
    xy = tracks.xy.take(fixes, axis=0, mode="clip")
    for rows, locations in ((offsets[:-1], starts), (offsets[1:] - 1, ends)):
        xy[rows] = interpolate_coordinates(tracks, locations)
    return Tracks(xy, offsets, tracks.planar)


def interpolate_coordinates(tracks: Tracks, locations: TrackLocations) -> Floats:
    """Return the n x 2 coordinates of `locations`. Those of a fix are returned exactly."""
    fixes, fractions = (as_readonly(np.ascontiguousarray(array)) for array in locations)
    return _interpolate_coordinates(tracks.get_view(), fixes, fractions.astype(float, copy=False))


@compiled
def _interpolate_coordinates(tracks: TrackArrays, fixes: Ints, fractions: Floats) -> Floats:
    xy, planar, result = tracks.xy, tracks.planar, np.empty((len(fixes), 2))
    for index in range(len(fixes)):
        fix, fraction = fixes[index] + (fractions[index] >= 1), fractions[index]
        x, y = xy[fix, 0], xy[fix, 1]
        if 0 < fraction < 1:
            dx, dy = xy[fix + 1, 0] - x, xy[fix + 1, 1] - y
            if planar:
                x, y = x + fraction * dx, y + fraction * dy
            elif max(abs(dx), abs(dy)) < _SHORT_STEP_DEGREES and abs(y) < _MAX_SERIES_LATITUDE:
                # The equations of a geodesic give the second-order terms. This is five times faster.
                sine, cosine = sin_cos(y + dy / 2)
                weight = fraction * (1 - fraction) * dx * (math.pi / 360)
                x += fraction * dx - weight * 2 * dy * sine / cosine
                y += fraction * dy + weight * dx * sine * cosine
            else:
                x, y, z = interpolate_location(xy, planar, TrackLocation(fix, fraction))
                x, y = math.degrees(math.atan2(y, x)), math.degrees(math.atan2(z, math.hypot(x, y)))
        result[index, 0], result[index, 1] = x, y
    return result

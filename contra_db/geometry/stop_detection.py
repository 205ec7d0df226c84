"""Stop detection: maximal runs of fixes that stay within a radius of one centre for a minimum duration.

The centre is not tied to a fix. It starts at one, is shifted to the time-weighted mean of its run, and then
to the centre of a drift if that lengthens the run. Outlier fixes do not end a run; see `_is_outlier_run`.
Positions are Cartesian vectors, distances are chords, and times are microseconds.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from contra_db.geometry import EARTH_RADIUS
from contra_db.geometry.coordinates import Vector, get_column_point, write_cartesian_columns
from contra_db.geometry.sampling import DRIFT_RADIUS_FACTOR, estimate_noise
from contra_db.geometry.segment import arc_to_chord, compute_tolerance, dot
from contra_db.geometry.stop_radius import MIN_STOP_RADIUS, get_min_stop_radius
from contra_db.geometry.tracks import Floats, Ints, TrackArrays, Tracks
from contra_db.geometry.vector import add_scaled_vector, compute_squared_chord, scale_vector, subtract_vectors
from contra_db.jit import compiled, inline
from contra_db.jit.algorithms import bisect_right

_MAX_GLITCH_DURATION = 30_000_000  # microseconds; a shorter absence is an error, whatever its fix count
_MAX_CONSECUTIVE_OUTLIERS = 2  # this many fixes in a row are errors, whatever their distance
_MAX_MEAN_SHIFTS = 8
_SAMPLE_COUNT = 32  # fixes that estimate the centre of a drift
_MIN_FIXES_TO_SMOOTH = 8  # with fewer, a median of three would hide too much of a drift


class StopRadius(NamedTuple):
    """The radius of stops, in metres or planar units."""

    minimum: float = MIN_STOP_RADIUS
    follows_noise: bool = True  # a track whose fixes scatter beyond `minimum` gets the radius of its noise

    @classmethod
    def from_option(cls, within: float | None, planar: bool, crs: str | None) -> Self | None:
        """Return exactly `within`, or else the default, which is None on a plane whose unit is unknown."""
        minimum = within or get_min_stop_radius(planar, crs)
        return cls(float(minimum), follows_noise=not within) if minimum else None


class Stops(NamedTuple):
    """Element i of every array describes stop i. Fixes are indices into the arrays of the tracks."""

    first: Ints
    last: Ints
    centers: Floats  # n x 3, Cartesian
    radii: Floats  # chords


class _Parameters(NamedTuple):
    """The parameters of the search for one stop, among the fixes from `first` to `last`."""

    first: int
    last: int
    radius: float
    duration: int
    planar: bool


class _Run(NamedTuple):
    first: int
    last: int
    duration: int
    center: Vector


def find_stops(tracks: Tracks, radius: StopRadius, seconds: float, rows: Ints | None = None) -> Stops:
    """Return the stops of the tracks `rows` (ascending; all by default), in order. They share no fix.

    A track without times has no stops.
    """
    rows = np.arange(len(tracks)) if rows is None else rows
    duration = max(1, round(seconds * 1e6))
    point_counts = tracks.offsets[rows + 1] - tracks.offsets[rows]
    points, capacity = np.empty((5, point_counts.max(initial=0))), point_counts.sum() // 2
    first, last = np.empty((2, capacity), np.int64)
    stops = Stops(first, last, np.empty((capacity, 3)), np.empty(capacity))
    count = _detect_stops(tracks.get_view(), rows, *radius, duration, points, stops)
    return Stops._make(array[:count].copy() for array in stops)


@compiled
def _detect_stops(
    tracks: TrackArrays,
    rows: Ints,
    within: float,
    uses_noise: bool,
    duration: int,
    points: Floats,
    stops: Stops,
) -> int:
    """Write the stops to `stops`, and return their count. `points` has five rows of buffer for one track."""
    t, planar, samples, count = tracks.times, tracks.planar, np.empty((3, _SAMPLE_COUNT)), 0
    firsts, lasts, centers, radii = stops
    for track in rows:
        begin, end = tracks.offsets[track], tracks.offsets[track + 1]
        if t[end - 1] - t[begin] < duration:
            continue
        times, last = t[begin:end], end - begin - 1
        xy, x, y = tracks.xy[begin:end], points[3, : last + 1], points[4, : last + 1]
        for fix in range(last + 1):  # the conversion is vectorized only for contiguous coordinates
            x[fix], y[fix] = xy[fix, 0], xy[fix, 1]
        write_cartesian_columns(x, y, planar, points)
        radius, needs_noise, track_count = arc_to_chord(within, planar), uses_noise, count
        is_enlarged = False
        parameters = _Parameters(
            0, last, radius + compute_tolerance(radius, get_column_point(points, 0)), duration, planar
        )
        previous, previous_search = (
            _Run(0, 0, -1, get_column_point(points, 0)),
            parameters,
        )  # the track's latest stop
        start = window_end = parameters.first
        # Every stop starts with a window of the minimum duration whose ends are at most two radii apart.
        while start < last and times[last] - times[start] >= duration:
            while times[window_end] - times[start] < duration:
                window_end += 1
            if (
                compute_squared_chord(get_column_point(points, start), get_column_point(points, window_end))
                > 4 * parameters.radius**2
            ):
                start += 1
                continue
            if needs_noise and _is_scattered(points, parameters, start, window_end):
                needs_noise, radius = False, DRIFT_RADIUS_FACTOR * estimate_noise(tracks, track)
                is_enlarged = radius > parameters.radius
                if is_enlarged:  # restart the track
                    parameters = previous_search = _Parameters(0, last, radius, duration, planar)
                    previous, count = _Run(0, 0, -1, previous.center), track_count
                    start = window_end = parameters.first
                    continue
            run = _find_run_near(points, times, parameters, start, window_end, samples)
            if is_enlarged:
                run = _exclude_journey(points, times, parameters, run, within)
            if run.duration < duration:
                # Windows with almost the same start converge to the same centre, so most are skipped.
                tried_time, start = times[start], start + 1
                while start < window_end - 1 and times[start + 1] - tried_time <= duration // 8:
                    start += 1
                continue
            merged = _merge_runs(points, times, previous_search, previous, run, samples)
            if merged.duration >= duration:
                previous, count = merged, count - 1
            else:
                previous, previous_search = run, parameters
            firsts[count], lasts[count] = begin + previous.first, begin + previous.last
            centers[count, 0], centers[count, 1], centers[count, 2] = previous.center
            radii[count] = parameters.radius
            count += 1
            parameters = _Parameters(previous.last + 1, last, parameters.radius, duration, planar)
            start = max(start + 1, parameters.first)
    return count


@inline
def _is_scattered(points: Floats, parameters: _Parameters, start: int, window_end: int) -> bool:
    """Return whether four steps across the window reverse twice, by a quarter of the radius or more.

    Only then is the track's noise estimated, which costs about as much as finding its stops.
    """
    stride, previous, reversal_count = max(1, (window_end - start) // 4), (0.0, 0.0, 0.0), 0
    for fix in range(start, min(start + 4 * stride, parameters.last), stride):
        step = subtract_vectors(get_column_point(points, fix + stride), get_column_point(points, fix))
        reversal_count += dot(step, previous) < -((parameters.radius / 4) ** 2)
        previous = step
    return reversal_count >= 2


@compiled
def _exclude_journey(points: Floats, t: Ints, parameters: _Parameters, run: _Run, min_radius: float) -> _Run:
    """Centre a run whose radius noise has enlarged, so that a slow approach does not count as a stay.

    The result's duration is -1 if it may move faster than a stop within `min_radius` can.
    """
    for _ in range(_MAX_MEAN_SHIFTS // 2):
        if run.duration > 0:
            center = _compute_mean(points, t, parameters, run)
            run = _find_run_around(points, t, parameters, center, _find_middle_fix(t, run.first, run.last))
    if run.duration <= 0:
        return run
    total, time_total, middle_time = (0.0, 0.0, 0.0), 0.0, (t[run.first] + t[run.last]) / 2
    for fix in range(run.first, run.last + 1):  # the fitted velocity is `total / time_total`
        offset = subtract_vectors(get_column_point(points, fix), run.center)
        if dot(offset, offset) <= parameters.radius**2:
            total = add_scaled_vector(total, offset, t[fix] - middle_time)
        time_total += (t[fix] - middle_time) ** 2
    standard_error = parameters.radius / DRIFT_RADIUS_FACTOR / math.sqrt(time_total)
    max_speed = math.sqrt(dot(total, total)) / time_total + 2 * standard_error
    return run if max_speed * parameters.duration <= 2 * min_radius else _Run(0, 0, -1, run.center)


@compiled
def _find_run_near(
    points: Floats, t: Ints, parameters: _Parameters, start: int, window_end: int, samples: Floats
) -> _Run:
    """Return the longest run found around the window `start` to `window_end`. It may be too short."""
    middle = _find_middle_fix(t, start, window_end)
    run = _shift_to_mean(
        points,
        t,
        parameters,
        _find_run_around(points, t, parameters, get_column_point(points, middle), middle),
        window_end,
    )
    if (
        run.duration < parameters.duration
    ):  # the window may still fit a circle that is not centred on its mean
        center = _estimate_circle_center(
            points, parameters, start, window_end, samples, window_end - start >= _SAMPLE_COUNT
        )
        run = _shift_to_mean(
            points, t, parameters, _find_run_around(points, t, parameters, center, middle), window_end
        )

    # An object that stays nearby after the run has drifted, and one centre may cover both parts.
    while run.duration >= parameters.duration and run.last < parameters.last:
        lookahead = run.last + 1
        while lookahead < parameters.last and t[lookahead] - t[run.last] < parameters.duration:
            lookahead += 1
        if compute_squared_chord(get_column_point(points, lookahead), run.center) > 9 * parameters.radius**2:
            break
        arrival = _find_inner_fix(t, parameters, run.first, 1)
        center = _estimate_circle_center(
            points, parameters, arrival, lookahead, samples, lookahead - arrival >= _MIN_FIXES_TO_SMOOTH
        )
        extended = _find_run_around(points, t, parameters, center, _find_middle_fix(t, run.first, run.last))
        is_longer = extended.last > run.last and extended.duration >= run.duration + parameters.duration // 2
        if extended.first > window_end or not is_longer:
            break
        shifted = _shift_to_mean(points, t, parameters, extended, window_end)
        run = shifted if shifted.duration > run.duration and shifted.last > run.last else extended
    return run


@compiled
def _merge_runs(
    points: Floats, t: Ints, parameters: _Parameters, earlier: _Run, later: _Run, samples: Floats
) -> _Run:
    """Merge two consecutive stops if one centre covers both. Otherwise the result's duration is -1."""
    if (
        earlier.duration > 0
        and compute_squared_chord(earlier.center, later.center) <= 4 * parameters.radius**2
    ):
        first, last = (
            _find_inner_fix(t, parameters, earlier.first, 1),
            _find_inner_fix(t, parameters, later.last, -1),
        )
        midpoint = _project_to_surface(
            add_scaled_vector(earlier.center, subtract_vectors(later.center, earlier.center), 0.5),
            parameters.planar,
        )
        for center in (
            _estimate_circle_center(
                points, parameters, first, last, samples, last - first >= _MIN_FIXES_TO_SMOOTH
            ),
            midpoint,
        ):
            run = _find_run_around(
                points, t, parameters, center, _find_middle_fix(t, earlier.first, earlier.last)
            )
            if run.first <= first and run.last >= last:
                return run
    return _Run(0, 0, -1, earlier.center)


@inline
def _find_inner_fix(t: Ints, parameters: _Parameters, end: int, inward: int) -> int:
    """Return the fix half the minimum duration inside a stop's `end`, past the arrival or departure."""
    fix = end
    while abs(t[fix + inward] - t[end]) <= parameters.duration // 2:
        fix += inward
    return fix


@inline
def _find_middle_fix(t: Ints, first: int, last: int) -> int:
    """Return the last fix that is no later than the middle of `first` and `last` in time."""
    return bisect_right(t, t[first] + (t[last] - t[first]) // 2, first + 1, last + 1) - 1


@compiled
def _shift_to_mean(points: Floats, t: Ints, parameters: _Parameters, run: _Run, window_end: int) -> _Run:
    """Shift the centre to the run's mean until it converges. The run may shrink, but not by a whole stop.

    The run must still start by `window_end`; otherwise it could slide along a slow track and miss a stop.
    """
    max_duration = run.duration
    for _ in range(_MAX_MEAN_SHIFTS):
        if run.duration <= 0:
            break
        center = _compute_mean(points, t, parameters, run)
        other = _find_run_around(points, t, parameters, center, _find_middle_fix(t, run.first, run.last))
        loses_stop = other.duration <= max_duration - parameters.duration
        if loses_stop or other.duration < min(max_duration, parameters.duration) or other.first > window_end:
            break
        has_converged = other.first == run.first and other.last == run.last
        run, max_duration = other, max(max_duration, other.duration)
        if has_converged:
            break
    return run


@compiled
def _compute_mean(points: Floats, t: Ints, parameters: _Parameters, run: _Run) -> Vector:
    """Return the time-weighted mean of the fixes inside the radius."""
    total, weights = (0.0, 0.0, 0.0), 0.0
    for fix in range(run.first, run.last + 1):
        offset = subtract_vectors(get_column_point(points, fix), run.center)
        if dot(offset, offset) <= parameters.radius**2:
            weight = float(t[min(fix + 1, run.last)] - t[max(fix - 1, run.first)])
            total, weights = add_scaled_vector(total, offset, weight), weights + weight
    return _project_to_surface(add_scaled_vector(run.center, total, 1 / max(weights, 1.0)), parameters.planar)


@compiled
def _estimate_circle_center(
    points: Floats, parameters: _Parameters, first: int, last: int, samples: Floats, smooth: bool
) -> Vector:
    """Approximate the centre of the minimum enclosing circle of a sample of the fixes `first` to `last`.

    It starts between two distant samples, and takes decreasing steps towards the farthest one. If `smooth`,
    each sample is the median of three fixes, which removes outliers.
    """
    count, margin = min(last - first + 1, _SAMPLE_COUNT), int(smooth)
    for sample in range(count):
        fix = first + margin + (last - first - 2 * margin) * sample // (count - 1)
        for axis in range(3):
            a, b, c = points[axis, fix - margin], points[axis, fix], points[axis, fix + margin]
            samples[axis, sample] = max(min(a, b), min(max(a, b), c))
    one = _find_farthest(samples, count, get_column_point(samples, 0))
    other = _find_farthest(samples, count, one)
    center, width = (
        add_scaled_vector(one, subtract_vectors(other, one), 0.5),
        compute_squared_chord(one, other),
    )
    for iteration in range(_SAMPLE_COUNT if width <= (2.5 * parameters.radius) ** 2 else 0):
        offset = subtract_vectors(_find_farthest(samples, count, center), center)
        if dot(offset, offset) <= 0.251 * width:  # no circle is smaller than the one through both
            break
        center = add_scaled_vector(center, offset, 1 / (iteration + 8))
    return _project_to_surface(center, parameters.planar)


@inline
def _find_farthest(samples: Floats, count: int, origin: Vector) -> Vector:
    farthest, max_square = 0, -1.0
    for sample in range(count):
        square = compute_squared_chord(get_column_point(samples, sample), origin)
        farthest, max_square = (sample, square) if square > max_square else (farthest, max_square)
    return get_column_point(samples, farthest)


@inline
def _project_to_surface(point: Vector, planar: bool) -> Vector:
    return point if planar else scale_vector(point, EARTH_RADIUS / math.sqrt(dot(point, point)))


@compiled
def _find_run_around(points: Floats, t: Ints, parameters: _Parameters, center: Vector, fix: int) -> _Run:
    """Return the longest run around `center` with `fix` or one of the next few; duration -1 if none."""
    last_candidate = min(fix + _MAX_CONSECUTIVE_OUTLIERS, parameters.last)
    while compute_squared_chord(get_column_point(points, fix), center) > parameters.radius**2:
        if fix == last_candidate:
            return _Run(fix, fix, -1, center)
        fix += 1
    allow_outliers = True
    while True:
        first, outliers_before = _extend_run(
            points, t, parameters, center, fix, parameters.first, allow_outliers
        )
        last, outliers_after = _extend_run(
            points, t, parameters, center, fix, parameters.last, allow_outliers
        )
        if 4 * (outliers_before + outliers_after) <= last - first + 1:
            return _Run(first, last, t[last] - t[first], center)
        allow_outliers = False  # over a quarter of outliers means real movement


@inline
def _extend_run(
    points: Floats,
    t: Ints,
    parameters: _Parameters,
    center: Vector,
    start: int,
    bound: int,
    allow_outliers: bool,
) -> tuple[int, int]:
    """Extend a run from `start` towards `bound`. Returns its furthest fix and its outlier count."""
    step, limit = 1 if bound > start else -1, parameters.radius**2
    inside, outlier_count = start, 0
    while True:
        while (
            inside != bound
            and compute_squared_chord(get_column_point(points, inside + step), center) <= limit
        ):
            inside += step
        fix, farthest = inside, 0.0
        while True:
            outside = abs(fix - inside)
            if fix == bound or not allow_outliers or 3 * (outlier_count + outside) > abs(inside - start) + 32:
                return inside, outlier_count
            fix += step
            square = compute_squared_chord(get_column_point(points, fix), center)
            farthest = max(farthest, square / limit)
            # If the fixes before this one are not outliers, no later fix can extend the run.
            if outside > (square > limit) and not _is_outlier_run(t, parameters, inside, fix, farthest):
                return inside, outlier_count
            if square <= limit:
                break
        inside, outlier_count = fix, outlier_count + outside


@inline
def _is_outlier_run(t: Ints, parameters: _Parameters, left: int, back: int, farthest: float) -> bool:
    """Return whether the fixes between `left` and `back` are errors. `farthest` is in squared radii."""
    count, absence = abs(back - left) - 1, abs(t[back] - t[left])
    if count == 1:  # a single fix is real only if it is far, with a long interval on both sides
        outlier = (left + back) // 2
        return (
            farthest <= 5**2
            or min(abs(t[outlier] - t[left]), abs(t[back] - t[outlier])) < parameters.duration
        )
    return absence < parameters.duration and (
        count <= _MAX_CONSECUTIVE_OUTLIERS or absence <= _MAX_GLITCH_DURATION or farthest <= 1.5**2
    )

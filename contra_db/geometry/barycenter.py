"""The average line of tracks that follow one route.

The line starts as one of the tracks. In each iteration every vertex moves to a weighted mean of its matched
points, one on each track, as in DTW barycentre averaging (Petitjean et al., 2011). Two kinds of point get a
low weight: those on a detour, and those in the middle of a step that may have cut a corner.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from contra_db.concurrency import run_interruptible
from contra_db.geometry.coordinates import from_cartesian, get_point, set_point, to_cartesian
from contra_db.geometry.polyline import build_polyline, find_nearest_segment
from contra_db.geometry.resample import compute_max_displacements, resample_evenly
from contra_db.geometry.segment import (
    Segment,
    compute_segment_distance,
    interpolate_at_distance,
    make_segment,
    project_onto_line,
)
from contra_db.geometry.simplify import simplify_frechet
from contra_db.geometry.tracks import Flags, Floats, Ints, Tracks
from contra_db.geometry.vector import Vector, compute_squared_chord, dot
from contra_db.jit import CancelFlag, call_cancellable, compiled, inline

_ITERATIONS = 3
_VERTICES_PER_FIX, _MIN_VERTICES, _MAX_VERTICES = 4, 64, 8192
_WAYPOINT_COUNT = 32
_DETOUR_FACTOR = 3  # times the median distance from the line
_SIMPLIFY_FACTOR = 0.1  # times the median distance from the line: the tolerance of the result


class _Matches(NamedTuple):
    """Arrays with one element for each track and each vertex of a line."""

    points: Floats  # the point of the track that is matched to the vertex
    errors: Floats  # how far a cut corner may have displaced that point
    is_interior: Flags  # whether the vertex lies between the track's start and end


def compute_average_line(tracks: Tracks, typical: int | None = None) -> Floats:
    """Return the line as n x 2 coordinates. It starts from the track at index `typical`, or a central one."""
    return run_interruptible(lambda: _compute_average_line(tracks, typical))


def _compute_average_line(tracks: Tracks, seed_row: int | None) -> Floats:
    planar, points = tracks.planar, to_cartesian(tracks.xy, tracks.planar)
    if seed_row is None:
        waypoints = resample_evenly(points, tracks.offsets, _WAYPOINT_COUNT)
        seed_row = int(np.linalg.norm(waypoints - np.median(waypoints, axis=0), axis=2).sum(axis=1).argmin())
    seed = tracks.take(np.array([seed_row]))
    displacement = compute_max_displacements(seed)
    if displacement[0] == 0:
        return seed.xy[[0, 0]]
    count = int(np.clip(_VERTICES_PER_FIX * len(seed.xy), _MIN_VERTICES, _MAX_VERTICES))
    line = to_cartesian(simplify_frechet(seed, displacement / count).xy, planar)
    for iteration in range(_ITERATIONS):
        line, spacing = _resample_line(line, count, planar)
        matches = call_cancellable(_match_tracks, line, points, tracks.offsets, planar, spacing)
        residuals, tangents = matches.points - line, _normalize_vectors(np.gradient(line, axis=0))
        distances = np.linalg.norm(residuals, axis=2)
        scale = max(float(np.median(distances)), 1e-9 * displacement[0])
        detour_distance = _DETOUR_FACTOR * scale
        # Beyond its ends a track keeps only its cross-track residual, so that the line has no kink there.
        residuals -= (
            np.where(matches.is_interior, 0, (residuals * tangents).sum(axis=2))[..., None] * tangents
        )
        weights = 1 / (scale**2 + matches.errors**2) / (1 + (distances / detour_distance) ** 2) ** 2
        line = line + np.einsum("tv,tvx->vx", weights / weights.sum(axis=0), residuals)
        if iteration == 0:
            members = np.split(points, tracks.offsets[1:-1])
            line = _extend_start(line, members, detour_distance)
            line = _extend_start(line[::-1], [member[::-1] for member in members], detour_distance)[::-1]
    step_length = float(np.median(np.linalg.norm(np.diff(points, axis=0), axis=1)))
    start = _extrapolate_end(line[::-1], points[tracks.offsets[:-1]], step_length)
    end = _extrapolate_end(line, points[tracks.offsets[1:] - 1], step_length)
    result = Tracks.from_line(from_cartesian(np.vstack([start, line, end]), planar), planar)
    return simplify_frechet(result, np.array([_SIMPLIFY_FACTOR * scale])).xy


def compute_band(tracks: Tracks, xy: Floats) -> tuple[Floats, Floats]:
    """Return the left and right edge along `xy`: the smoothed 90% and 10% quantiles of the side offsets."""
    planar, points = tracks.planar, to_cartesian(tracks.xy, tracks.planar)
    line, spacing = _resample_line(to_cartesian(xy, planar), _MIN_VERTICES, planar)
    matches = call_cancellable(_match_tracks, line, points, tracks.offsets, planar, spacing / _WAYPOINT_COUNT)
    normals = _normalize_vectors(np.cross((0, 0, 1) if planar else line, np.gradient(line, axis=0)))
    quantiles = np.quantile(((matches.points - line) * normals).sum(axis=2), (0.9, 0.1), axis=0)
    windows = sliding_window_view(np.pad(quantiles, ((0, 0), (2, 2)), "edge"), 5, axis=1)
    left, right = (from_cartesian(line + normals * side[:, None], planar) for side in windows.mean(axis=2))
    return left, right


def compute_max_fix_distances(tracks: Tracks, xy: Floats) -> Floats:
    """Return, for each track, the greatest distance from one of its fixes to the line `xy`."""
    return np.maximum.reduceat(find_nearest_segments(tracks, xy)[0], tracks.offsets[:-1])


def find_nearest_segments(tracks: Tracks, xy: Floats) -> tuple[Floats, Ints]:
    """Return the distance from each fix of `tracks` to the line `xy`, and its nearest segment there."""
    points, line = to_cartesian(tracks.xy, tracks.planar), to_cartesian(xy, tracks.planar)
    return call_cancellable(_find_nearest_segments, points, line, tracks.planar)


@compiled
def _find_nearest_segments(
    cancel: CancelFlag, points: Floats, line_points: Floats, planar: bool
) -> tuple[Floats, Ints]:
    segments = np.zeros(len(points), np.int64)
    line, distances, nearest = build_polyline(line_points, planar), np.empty(len(points)), np.int64(0)
    for index in range(len(points)):
        if cancel[0]:
            break
        distances[index], nearest = find_nearest_segment(get_point(points, index), line, nearest, 0.0)
        segments[index] = nearest
    return distances, segments


def _resample_line(line: Floats, count: int, planar: bool) -> tuple[Floats, float]:
    """Return `count` evenly spaced vertices on the surface, and their spacing."""
    line = to_cartesian(
        from_cartesian(resample_evenly(line, np.array([0, len(line)]), count)[0], planar), planar
    )
    return line, float(np.linalg.norm(np.diff(line, axis=0), axis=1).max())


def _normalize_vectors(vectors: Floats) -> Floats:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-300)


def _extend_start(line: Floats, members: list[Floats], radius: float) -> Floats:
    """Extend `line` back to where the earliest members start, if enough of them share that approach."""
    prefixes = []
    for points in members:
        distances = np.linalg.norm(points[: len(points) // 2 + 1] - line[0], axis=1)
        if distances[0] > max(radius, 2 * distances.min()):
            prefixes.append((distances[0], points[: distances.argmin()]))
    prefixes = sorted(prefixes, key=lambda item: -item[0])[1 + len(members) // 50 :]  # drop possible outliers
    if len(prefixes) < max(2, len(members) / 5):
        return line
    length, prefix = prefixes[0]
    rings = np.linalg.norm(prefix - line[0], axis=1) // (length / _WAYPOINT_COUNT)
    prefix = prefix[np.sort(np.unique(rings, return_index=True)[1])]  # one fix per ring removes jitter
    path = resample_evenly(np.vstack([prefix, line[:1]]), np.array([0, len(prefix) + 1]), _MIN_VERTICES * 4)[
        0
    ]
    start_distances = [np.linalg.norm(path - points[0], axis=1).min() for _, points in prefixes]
    return (
        np.vstack([prefix, line]) if np.quantile(start_distances, 0.75) <= min(radius, length / 8) else line
    )


def _extrapolate_end(line: Floats, last_fixes: Floats, step_length: float) -> Floats:
    """Return the 90% quantile of the tracks' ends, since a track stops up to one step before its route."""
    previous = line[np.flatnonzero(np.linalg.norm(line - line[-1], axis=1) >= step_length).max(initial=0)]
    tangent = _normalize_vectors(line[-1] - previous)
    return line[-1] + tangent * np.clip(np.quantile((last_fixes - line[-1]) @ tangent, 0.9), 0, step_length)


@inline
def _is_nearer(line: Floats, vertex: int, other: int, fix: Vector) -> bool:
    return compute_squared_chord(get_point(line, vertex), fix) <= compute_squared_chord(
        get_point(line, other), fix
    )


@compiled
def _match_tracks(
    cancel: CancelFlag, line: Floats, points: Floats, offsets: Ints, planar: bool, spacing: float
) -> _Matches:
    track_count, count, stride = len(offsets) - 1, len(line), int(math.sqrt(len(line) / 3))
    matched_points, errors = np.empty((track_count, count, 3)), np.empty((track_count, count))
    is_interior = np.empty((track_count, count), np.bool_)
    for track in range(track_count):
        if cancel[0]:
            break
        steps = _make_steps(points[offsets[track] : offsets[track + 1]], planar, spacing)
        last = len(steps) - 1
        # Every `stride`-th vertex is aligned with the whole track, and the others only near those anchors.
        anchors = _align_vertices(cancel, line, stride, steps, [(0, last) for _ in range(0, count, stride)])
        windows = [
            (
                anchors[vertex // stride - 1] if vertex >= stride else 0,
                anchors[vertex // stride + 2] if vertex // stride + 2 < len(anchors) else last,
            )
            for vertex in range(count)
        ]
        alignment = _align_vertices(cancel, line, 1, steps, windows)
        for vertex, index in enumerate(alignment):
            step, before, after = steps[index], max(vertex - 1, 0), min(vertex + 1, count - 1)
            offset = project_onto_line(get_point(line, vertex), step)
            is_interior[track, vertex] = (index > 0 or offset >= 0) and (
                index < last or offset <= step.length
            )
            offset = min(max(offset, 0.0), step.length)
            # The vertex nearest to a fix is matched to the fix itself, since no projection reaches a corner.
            if alignment[after] > index and _is_nearer(line, vertex, after, step.end):
                offset = step.length
            elif alignment[before] < index and _is_nearer(line, vertex, before, step.start):
                offset = 0.0
            set_point(matched_points[track], vertex, interpolate_at_distance(step, offset))
            cosine = dot(steps[max(index - 1, 0)].tangent, steps[min(index + 1, last)].tangent)
            errors[track, vertex] = math.sqrt(max(2 - 2 * cosine, 0.0)) * min(offset, step.length - offset)
    return _Matches(matched_points, errors, is_interior)


@inline
def _make_steps(points: Floats, planar: bool, spacing: float) -> list[Segment]:
    """Return steps of at least `spacing`, except for the last, which removes the jitter of a stop."""
    start, last = get_point(points, 0), len(points) - 1
    steps = [make_segment(start, start, planar) for _ in range(0)]
    for fix in range(min(1, last), last + 1):
        if fix == last or compute_squared_chord(start, get_point(points, fix)) >= spacing**2:
            steps.append(make_segment(start, get_point(points, fix), planar))
            start = get_point(points, fix)
    return steps


@compiled
def _align_vertices(
    cancel: CancelFlag, line: Floats, stride: int, steps: list[Segment], windows: list[tuple[int, int]]
) -> Ints:
    """Assign every `stride`-th vertex a step in its window, monotonically and with least total distance."""
    width, alignment = 0, np.zeros(len(windows), np.int64)
    for low, high in windows:
        width = max(width, high - low + 1)
    costs, predecessors = np.zeros(len(steps)), np.empty((len(windows), width), np.int64)
    previous_low, previous_high = 0, len(steps) - 1
    for row, (low, high) in enumerate(windows):
        if cancel[0]:
            return alignment
        min_cost, predecessor = math.inf, 0
        for index in range(min(previous_low, low), high + 1):
            if previous_low <= index <= previous_high and costs[index] < min_cost:
                min_cost, predecessor = costs[index], index
            if index >= low:
                costs[index] = min_cost + compute_segment_distance(
                    get_point(line, row * stride), steps[index]
                )
                predecessors[row, index - low] = predecessor
        previous_low, previous_high = low, high
    best = previous_low
    for index in range(previous_low, previous_high + 1):
        best = index if costs[index] < costs[best] else best
    for row in range(len(windows) - 1, -1, -1):
        alignment[row], best = best, predecessors[row, best - windows[row][0]]
    return alignment

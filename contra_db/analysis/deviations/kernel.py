"""Compares tracks with routes: their excursions, distance and coverage.

An excursion is a maximal part of a track that is further than `within` from the route and contains a fix. The
line between two fixes is no evidence by itself, so removing fixes from a track on its route never makes one.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from contra_db.analysis.deviations.alignment import (
    Anchor,
    align_anchors,
    allocate_states,
    is_reversed_by_ends,
)
from contra_db.analysis.deviations.corridor import CorridorRadii, intersect_route
from contra_db.geometry import EARTH_RADIUS
from contra_db.geometry.coordinates import get_point, to_cartesian
from contra_db.geometry.densify import interpolate_arcs
from contra_db.geometry.gaps import find_breaks
from contra_db.geometry.polyline import (
    Polyline,
    build_polyline,
    compute_directed_hausdorff,
    compute_max_vertex_distance,
)
from contra_db.geometry.sampling import NOISE_RADIUS_FACTOR, estimate_noises
from contra_db.geometry.segment import (
    Segment,
    arc_to_sine,
    compute_tolerance,
    interpolate_at_distance,
    make_segment,
)
from contra_db.geometry.tracks import Flags, Floats, Ints, Tracks, compute_offsets
from contra_db.geometry.vector import compute_chord
from contra_db.jit import CancelFlag, call_cancellable, compiled

_MAX_ARC = 20_000  # metres; longer arcs are subdivided, so that each part is straight to about 1e-6
_ANCHORS_PER_ROUTE = 32  # apart from the ends of excursions, anchors are at least this fraction of it apart


class DeviationMetrics(NamedTuple):
    """One row per track. `steps` and `fractions` are n x 2: the start and end of its longest excursion.

    Steps are counted from the track's start, and are -1 for a track without an excursion.
    """

    distance: Floats
    off_length: Floats
    covered: Floats
    extra_length: Floats
    is_reversed: Flags
    steps: Ints
    fractions: Floats

    @classmethod
    def from_count(cls, count: int) -> DeviationMetrics:
        """Return the metrics of `count` tracks without excursions."""
        distance, off_length, covered, extra_length = np.zeros((4, count))
        is_reversed, steps = np.zeros(count, np.bool_), np.full((count, 2), -1)
        return cls(distance, off_length, covered, extra_length, is_reversed, steps, np.zeros((count, 2)))

    @property
    def has_excursion(self) -> Flags:
        return self.steps[:, 0] >= 0


class _Vertices(NamedTuple):
    """Tracks whose long arcs are subdivided."""

    points: Floats  # n x 3
    offsets: Ints
    is_break: Flags
    is_fix: Flags


def compute_deviations(
    tracks: Tracks,
    routes: Tracks,
    route_indices: Ints,
    within: float,
    max_gap: float | None,
    radii: Floats | None = None,
) -> DeviationMetrics:
    """Compare track i with `routes[route_indices[i]]`. Of a gap, only the two fixes count.

    `radii` marks `within` as a default, which is raised in two ways: to `radii[i]` along the segment that
    starts at `routes.xy[i]`, and for each track to the radius of its own position noise.
    """
    points, point_indices = _subdivide_long_arcs(
        tracks.xy, tracks.planar, is_break := find_breaks(tracks, within, max_gap)
    )
    part_counts, thresholds = np.diff(point_indices), np.full(len(tracks), float(within))
    is_fix = np.zeros(len(points), np.bool_)
    is_fix[point_indices[:-1]] = True
    arrays = _Vertices(points, point_indices[tracks.offsets], is_break.repeat(part_counts), is_fix)
    metrics = DeviationMetrics.from_count(len(tracks))
    all_radii = np.zeros(len(routes.xy)) if radii is None else radii

    def compare_rows(selected: Ints) -> None:
        metrics.off_length[selected], metrics.steps[selected] = 0, -1
        for route, rows in group_by_route(route_indices[selected]):
            route_points, vertex_indices = _subdivide_long_arcs(routes[route], routes.planar)
            route_radii = all_radii[routes.offsets[route] : routes.offsets[route + 1]].repeat(
                np.diff(vertex_indices)
            )
            arguments = selected[rows], route_points, route_radii, tracks.planar, thresholds, metrics
            call_cancellable(_compare_tracks, arrays, *arguments)

    compare_rows(np.arange(len(tracks)))
    if radii is not None:  # noise can explain the excursions only of a track that touches its route
        suspects = np.flatnonzero(metrics.has_excursion & (metrics.covered > 0))
        thresholds[suspects] = (NOISE_RADIUS_FACTOR * estimate_noises(tracks.take(suspects))).clip(within)
        if len(noisy := np.flatnonzero(thresholds > within)):
            compare_rows(noisy)
    # The kernel's steps are indices into `points`; convert them to the tracks' own steps.
    fixes = point_indices.searchsorted(metrics.steps, "right") - 1
    fractions = (metrics.steps - point_indices[fixes] + metrics.fractions) / part_counts[fixes]
    steps = fixes - tracks.offsets[:-1, None]
    return metrics._replace(steps=np.where(fixes < 0, -1, steps), fractions=np.where(fixes < 0, 0, fractions))


def group_by_route(route_indices: Ints) -> Iterator[tuple[int, Ints]]:
    """Yield each distinct element of the non-empty `route_indices`, and the rows that have it."""
    order = np.argsort(route_indices)
    for rows in np.split(order, np.flatnonzero(np.diff(route_indices[order])) + 1):
        yield int(route_indices[rows[0]]), rows


def _subdivide_long_arcs(xy: Floats, planar: bool, is_break: Flags | None = None) -> tuple[Floats, Ints]:
    """Return the n x 3 points, and the index of each fix among them followed by their count."""
    points, part_counts = to_cartesian(xy, planar), np.ones(len(xy), np.int64)
    deltas = np.diff(points, axis=0)
    squared_chords = np.einsum("ij,ij->i", deltas, deltas)
    arcs = np.flatnonzero(squared_chords > (math.inf if planar else _MAX_ARC**2))
    if len(arcs := arcs if is_break is None else arcs[~is_break[arcs]]):
        angles = 2 * np.arcsin(np.minimum(np.sqrt(squared_chords[arcs]) / (2 * EARTH_RADIUS), 1))
        added_counts = (angles * EARTH_RADIUS // _MAX_ARC).astype(np.int64)
        added = interpolate_arcs(points[arcs], points[arcs + 1], added_counts)
        points = np.insert(points, arcs.repeat(added_counts) + 1, added, axis=0)
        part_counts[arcs] += added_counts
    return points, compute_offsets(part_counts)


@compiled
def _compare_tracks(
    cancel: CancelFlag,
    vertices: _Vertices,
    rows: Ints,
    route_points: Floats,
    route_radii: Floats,
    planar: bool,
    thresholds: Floats,
    metrics: DeviationMetrics,
) -> None:
    (points, offsets, is_break, _), route = vertices, build_polyline(route_points, planar)
    covered_by, states = np.full(len(route.tree.boxes), -1), allocate_states()
    sines, max_radius = np.empty(len(route_radii)), 0.0
    for index, radius in enumerate(route_radii):
        sines[index], max_radius = arc_to_sine(radius, planar), max(max_radius, radius)
    for row in rows:
        if cancel[0]:
            return
        tolerance = compute_tolerance(thresholds[row], route.segments[0].start)
        threshold = thresholds[row] + tolerance
        radius = 2 * max(threshold, max_radius)
        radii = CorridorRadii(sines, arc_to_sine(threshold, planar), arc_to_sine(radius / 2, planar))
        # A gap and the last fix become segments of zero length, so that every fix starts a segment.
        segments = [
            make_segment(get_point(points, index), get_point(points, index + (not is_break[index])), planar)
            for index in range(offsets[row], offsets[row + 1])
        ]
        parts, anchors, on_route_count = _find_excursions(
            cancel, segments, vertices, route, radii, tolerance, covered_by, row, metrics
        )
        if parts:
            distance = compute_directed_hausdorff(cancel, parts, route, tolerance)
        else:
            fixes = [part for step, part in enumerate(segments, offsets[row]) if vertices.is_fix[step]]
            distance = compute_max_vertex_distance(cancel, fixes, route, 0.0)
        metrics.distance[row] = distance if distance > tolerance else 0.0
        metrics.extra_length[row], is_reversed = align_anchors(cancel, anchors, route, radius, states)
        if on_route_count < 2:
            is_reversed = is_reversed_by_ends(segments[0].start, segments[-1].end, route, radius)
        metrics.is_reversed[row] = is_reversed


@compiled
def _find_excursions(
    cancel: CancelFlag,
    segments: list[Segment],
    vertices: _Vertices,
    route: Polyline,
    radii: CorridorRadii,
    tolerance: float,
    covered_by: Ints,
    row: int,
    metrics: DeviationMetrics,
) -> tuple[list[Segment], list[Anchor], int]:
    """Write a track's off-route length, longest excursion and coverage to `metrics`.

    Returns the segments of its excursions, its anchors, and the number of its fixes that are on the route.
    """
    route_length, is_break, is_fix = route.lengths[-1], vertices.is_break, vertices.is_fix
    on_route, covered = [(0.0, 0.0)][:0], [(0.0, 0.0)][:0]  # intervals of one segment, and of the route
    parts, anchors = segments[:0], [Anchor(segments[0].start, 0.0, 0.0, False)][:0]
    # The current part off the route: its start, its length, and where its segments begin in `parts`.
    start, end, length, first_part, has_fix = (-1, 0.0), (-1, 0.0), 0.0, 0, False
    max_length, on_route_count, spacing = -1.0, 0, max(radii.min_sine, route_length / _ANCHORS_PER_ROUTE)
    position, anchor_position, has_gap, previous_end = 0.0, 0.0, False, segments[0].start  # along the track
    last_step = vertices.offsets[row + 1] - 1
    for step, segment in enumerate(segments, vertices.offsets[row]):
        intersect_route(cancel, segment, route, radii, covered_by, row, on_route, covered)
        if cancel[0]:
            break
        position += compute_chord(previous_end, segment.start)
        inverse_length = 1 / segment.length if segment.length else 0.0
        entry = on_route[0][0] if on_route else segment.length
        is_off = entry > tolerance or len(on_route) == 0
        on_route_count += is_fix[step] and not is_off
        if is_off:
            start = (step, 0.0) if start[0] < 0 else start
            end, length, has_fix = (step, entry * inverse_length), length + entry, has_fix or is_fix[step]
            parts.append(_slice_segment(segment, 0.0, entry) if on_route else segment)
        excursion_length = length if has_fix else math.nan
        if start[0] >= 0 and (len(on_route) > 0 or step == last_step):
            if has_fix:
                metrics.off_length[row] += length
                if length >= max_length:
                    max_length = length
                    metrics.steps[row, 0], metrics.fractions[row, 0] = start
                    metrics.steps[row, 1], metrics.fractions[row, 1] = end
            while not has_fix and len(parts) > first_part:
                parts.pop()
            start, length, first_part, has_fix = (-1, 0.0), 0.0, len(parts), False
        if on_route:
            exit = on_route[-1][1]
            is_leaving = segment.length - exit > tolerance
            for offset, is_anchor in (entry, excursion_length >= 0 or is_break[step]), (exit, is_leaving):
                point = interpolate_at_distance(segment, offset)
                if is_anchor or len(anchors) == 0 or compute_chord(anchors[-1].point, point) > spacing:
                    anchors.append(
                        Anchor(point, position + offset - anchor_position, excursion_length, has_gap)
                    )
                    anchor_position, excursion_length, has_gap = position + offset, math.nan, False
            if is_leaving:
                start, end, length = (step, exit * inverse_length), (step, 1.0), segment.length - exit
                parts.append(_slice_segment(segment, exit, segment.length))
        position, has_gap, previous_end = position + segment.length, has_gap or is_break[step], segment.end
    total = 0.0
    for low, high in covered:
        total += high - low
    metrics.covered[row] = min(total / route_length, 1.0) if route_length else 1.0 * len(covered)
    return parts, anchors, on_route_count


@compiled
def _slice_segment(segment: Segment, low: float, high: float) -> Segment:
    start, end = interpolate_at_distance(segment, low), interpolate_at_distance(segment, high)
    return make_segment(start, end, segment.planar)

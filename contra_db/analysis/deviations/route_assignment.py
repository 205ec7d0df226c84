"""Assignment of each track to the route that it follows best, even if it is partial or makes a detour.

A track is represented by a few of its fixes, its *probes*. A probe further than `within` from a route costs
its distance plus a penalty, and travel against the route's direction has a cost too. Among routes of similar
cost, the one that is nearer on average and of which the track covers more wins.
"""

import math
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from contra_db.geometry.coordinates import get_point, to_cartesian
from contra_db.geometry.polyline import build_polyline, find_nearest_segment, make_segments
from contra_db.geometry.resample import compute_even_lengths
from contra_db.geometry.segment import Segment, compute_segment_distance
from contra_db.geometry.simplify import simplify_frechet
from contra_db.geometry.tracks import Floats, Ints, Tracks
from contra_db.geometry.vector import dot, subtract_vectors
from contra_db.jit import CancelFlag, call_cancellable, compiled, inline

_PROBE_COUNT = 16
_MAX_LANDMARKS = 1024
_SIMPLIFY_TOLERANCE = 0.2  # of `within`
_REVERSAL_COST = 4  # of `within`; it outweighs both tie-breaks, so a line in the right direction wins


class RouteIndex(NamedTuple):
    """Routes as n x 3 points, with their distances from some landmarks, which give lower bounds of costs."""

    points: Floats
    offsets: Ints
    lengths: Floats
    route_count: int  # any further lines are the same routes in reverse
    planar: bool
    within: float
    landmarks: Floats
    landmark_distances: NDArray[np.float32]  # landmarks x routes

    @classmethod
    def from_routes(cls, routes: Tracks, sample: Tracks, within: float, reverse: bool) -> Self:
        """The landmarks are fixes of `sample`, which should be distributed like the tracks to assign.

        With `reverse`, a track may also follow a route backwards, at a small fixed cost.
        """
        route_count = len(routes)
        if reverse:
            lines = [routes[row][::step] for step in (1, -1) for row in range(route_count)]
            routes = Tracks.from_arrays(lines, routes.planar)
        routes, planar = (
            simplify_frechet(routes, np.full(len(routes), _SIMPLIFY_TOLERANCE * within)),
            routes.planar,
        )
        landmarks = to_cartesian(sample.xy[:: len(sample.xy) // _MAX_LANDMARKS + 1], planar)
        points, distances = (
            to_cartesian(routes.xy, planar),
            np.empty((len(landmarks), len(routes)), np.float32),
        )
        lengths = np.ptp(compute_even_lengths(points, routes.offsets, 2)[1], axis=1)
        index = cls(points, routes.offsets, lengths, route_count, planar, float(within), landmarks, distances)
        call_cancellable(_fill_landmark_distances, index)
        return index

    def assign_routes(self, tracks: Tracks) -> Ints:
        """Return the index of the best route for each track."""
        points, offsets = to_cartesian(tracks.xy, self.planar), tracks.offsets
        lengths, targets = compute_even_lengths(points, offsets, _PROBE_COUNT)
        probes = points[lengths.searchsorted(targets).clip(offsets[:-1, None], offsets[1:, None] - 1)]
        slack, landmarks = KDTree(self.landmarks).query(probes)
        arguments = probes, targets[:, -1] - targets[:, 0], landmarks, slack
        return call_cancellable(_assign_routes, self, *arguments) % self.route_count


class _ProbedTrack(NamedTuple):
    probes: Floats
    length: float
    landmarks: Ints  # the nearest to each probe
    slack: Floats  # the distance to that landmark: the probe is at most this much nearer to any route


@compiled
def _fill_landmark_distances(cancel: CancelFlag, index: RouteIndex) -> None:
    for route in range(len(index.lengths)):
        line = build_polyline(index.points[index.offsets[route] : index.offsets[route + 1]], index.planar)
        nearest: Any = np.int64(0)  # with a literal, numba would compile `find_nearest_segment` twice
        for landmark in range(len(index.landmarks)):
            if cancel[0]:
                return
            distance, nearest = find_nearest_segment(get_point(index.landmarks, landmark), line, nearest, 0.0)
            index.landmark_distances[landmark, route] = distance * (1 - 1e-5)


@inline
def _compute_penalty(distance: Any, within: Any) -> Any:
    """Return the cost of a probe for being off a route. Any such cost outweighs all tie-breaks."""
    return distance + within if distance > within else np.float32(0)


@inline
def _compute_lower_bound(track: _ProbedTrack, probe: int, route: int, index: RouteIndex) -> float:
    distance = index.landmark_distances[track.landmarks[probe], route] - np.float32(track.slack[probe])
    return _compute_penalty(distance, np.float32(index.within))


@compiled
def _compute_cost(
    track: _ProbedTrack, route: int, index: RouteIndex, segments: list[Segment], limit: float
) -> float:
    """Return the cost, which is exact if below `limit`. Exact terms replace the probes' bounds one by one."""
    total = index.within * max(0.0, 1 - track.length / max(index.lengths[route], 1e-300))
    total += _REVERSAL_COST * index.within * (route >= index.route_count)
    for probe in range(_PROBE_COUNT):
        total += _compute_lower_bound(track, probe, route, index)
    for iteration in range(_PROBE_COUNT):
        if total >= limit:
            break
        probe = iteration * 7 % _PROBE_COUNT  # a scattered order finds a poor fit sooner
        point, min_cost = get_point(track.probes, probe), math.inf
        before, after = max(probe - 1, 0), min(probe + 1, _PROBE_COUNT - 1)
        displacement = subtract_vectors(get_point(track.probes, after), get_point(track.probes, before))
        for segment in range(index.offsets[route], index.offsets[route + 1] - 1):
            distance = compute_segment_distance(point, segments[segment])
            reverse_cost = max(0.0, -dot(displacement, segments[segment].tangent) / 2)
            cost = _compute_penalty(distance, index.within) + reverse_cost + distance / _PROBE_COUNT
            min_cost = min(min_cost, cost)
        total += min_cost - _compute_lower_bound(track, probe, route, index)
    return total


@compiled
def _assign_routes(
    cancel: CancelFlag, index: RouteIndex, probes: Floats, lengths: Floats, landmarks: Ints, slack: Floats
) -> Ints:
    segments = make_segments(index.points, index.planar)  # those from one route to the next are not used
    routes, bounds = np.zeros(len(probes), np.int64), np.empty(len(index.lengths), np.float32)
    for row in range(len(routes)):
        track, min_cost = _ProbedTrack(probes[row], lengths[row], landmarks[row], slack[row]), math.inf
        bounds[:] = 0
        for probe in range(_PROBE_COUNT):
            for route in range(len(bounds)):
                bounds[route] += _compute_lower_bound(track, probe, route, index)
        # Routes are visited in bands of increasing bound, so that the first costs prune the rest.
        low, high = -1.0, float(bounds.min())
        while low < min_cost:
            for route in range(len(bounds)):
                if low < bounds[route] <= high and bounds[route] < min_cost:
                    if cancel[0]:
                        return routes
                    cost = _compute_cost(track, route, index, segments, min_cost)
                    if cost < min_cost:
                        min_cost, routes[row] = cost, route
            low, high = high, max(3 * high + 2 * index.within, min_cost / 4)
    return routes

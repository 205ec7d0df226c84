"""Continuous Fréchet distance: bisection on the free-space decision procedure of Alt and Godau (1995)."""

import math
from typing import NamedTuple

from contra_db.geometry import EARTH_RADIUS
from contra_db.geometry.segment_simd import INVERSE_SQUARED_DIAMETER, compute_length
from contra_db.jit import inline
from contra_db.jit.simd_intrinsics import pack_xyz, reduce_max, splat, sqrt, where
from contra_db.jit.simd_math import cross
from contra_db.jit.simd_types import Lanes, Vectors
from contra_db.measures.kernels import frechet, hausdorff_segment, track_view
from contra_db.measures.kernels.base import Kernel
from contra_db.measures.kernels.track_view import KernelSettings, Segments, TrackView, broadcast_point
from contra_db.measures.kernels.wavefront import make_dynamic_program

_RELATIVE_TOLERANCE = 1e-8


class _Exits(NamedTuple):
    """The minimum fractions at which a monotone path can leave a cell by each edge; infinite if it cannot."""

    down: Lanes
    right: Lanes
    origin: Lanes  # 0 in the corner where paths begin, and infinite elsewhere


@inline
def _compute_free_interval(
    target: Vectors, segment: Segments, settings: KernelSettings
) -> tuple[Lanes, Lanes]:
    """Return the interval of `segment`, within [0, 1], that is within the threshold of `target`.

    It may be empty. An arc is parametrized by the tangent of half the angle from its start, so the ends of
    the interval are the roots of a quadratic, as on the plane.
    """
    (max_square, _, _), (start, end) = settings.constants, segment  # set by `_is_within`
    curvature = INVERSE_SQUARED_DIAMETER if settings.spherical else 0.0
    normal = start * (1 / EARTH_RADIUS) if settings.spherical else pack_xyz(0, 0, 1)
    step, offset, end_offset = end - start, target - start, target - end
    squared_sine, start_square = (step @ step) * curvature, offset @ offset
    tangent = step + start * (2 * squared_sine)
    tangent_square, cross_track = tangent @ tangent, offset @ cross(step, normal)
    discriminant = tangent_square * (max_square * (1 - max_square * curvature)) - cross_track * cross_track
    along_track, root = offset @ tangent, sqrt(max(discriminant, 0))
    scale = (1 - squared_sine) / (tangent_square * (1 - (start_square + max_square) * curvature))
    low = where(discriminant > 0, max((along_track - root) * scale, 0), math.inf)
    high = where(discriminant > 0, min((along_track + root) * scale, 1), 0)
    return where(start_square <= max_square, 0, low), where(end_offset @ end_offset <= max_square, 1, high)


@inline
def _compute_exit(free_interval: tuple[Lanes, Lanes], opposite: Lanes, adjacent: Lanes) -> Lanes:
    """A path from the `adjacent` edge reaches the whole interval; one from `opposite` cannot move back."""
    low, high = free_interval
    earliest = where(adjacent < math.inf, low, max(low, opposite))
    return where(earliest <= high, earliest, math.inf)


@inline
def _compute_cell(
    diagonal: _Exits, up: _Exits, left: _Exits, p: Segments, q: Segments, settings: KernelSettings
) -> _Exits:
    from_left = min(left.right, diagonal.origin)
    down = _compute_exit(_compute_free_interval(p.end, q, settings), up.down, from_left)
    right = _compute_exit(_compute_free_interval(q.end, p, settings), from_left, up.down)
    return _Exits(down, right, splat(math.inf))


@inline
def _get_min_exit(exits: _Exits) -> Lanes:
    return min(exits.down, exits.right)


_fill_table = make_dynamic_program(
    _compute_cell, track_view.load_segments, track_view.load_segments, _get_min_exit
)


@inline
def _is_within(threshold: float, a: TrackView, b: TrackView, settings: KernelSettings) -> bool:
    """Whether the distance is at most `threshold`. Both pairs of endpoints must be within it."""
    constants, infinity = (track_view.to_square(threshold, settings.spherical), 0.0, 0.0), splat(math.inf)
    corner, unreachable = _Exits(infinity, infinity, splat(0)), _Exits(infinity, infinity, infinity)
    settings = KernelSettings(settings.spherical, settings.weighted, constants, settings.cancel_flag)
    shape = track_view.count_segments(a), track_view.count_segments(b)
    return _fill_table(a, b, shape, corner, unreachable, unreachable, settings, 1.0) <= 1


def compute_distance(a: TrackView, b: TrackView, settings: KernelSettings, limit: float) -> float:
    """Bisect from the endpoint and Hausdorff distances up to the discrete Fréchet distance."""
    start_distance = compute_length(broadcast_point(a, 0) - broadcast_point(b, 0), settings.spherical)
    end_offset = broadcast_point(a, a.size - 1) - broadcast_point(b, b.size - 1)
    low = reduce_max(max(start_distance, compute_length(end_offset, settings.spherical)))
    if low <= limit:
        low = max(low, hausdorff_segment.compute_distance(a, b, settings, limit))
    if low > limit:
        return math.inf
    a_max_length = track_view.compute_max_segment_length(a, settings)
    b_max_length = track_view.compute_max_segment_length(b, settings)
    tolerance = 1e-12 * max(a_max_length, b_max_length) + 1e-8 * settings.spherical
    padded_limit = limit * (1 + 2 * _RELATIVE_TOLERANCE) + 2 * tolerance
    if limit < math.inf and not _is_within(padded_limit, a, b, settings):
        return math.inf
    # The lower bound is usually the distance, which is then exact.
    if _is_within(low * (1 + _RELATIVE_TOLERANCE) + tolerance, a, b, settings):
        return low
    high = frechet.compute_distance(a, b, settings, math.inf)
    while high - low > _RELATIVE_TOLERANCE * low + tolerance and not settings.cancel_flag[0]:
        middle = (low + high) / 2
        low, high = (low, middle) if _is_within(middle, a, b, settings) else (middle, high)
    return low


KERNEL = Kernel(compute_distance, frechet.compute_bound, covers_segments=True)

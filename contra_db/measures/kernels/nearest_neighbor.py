"""Distances from points to the nearest point or segment of a track, for the measures that ignore order."""

import math

from contra_db.geometry.segment_simd import compute_squared_chord_to_segment
from contra_db.jit import Compiled, inline
from contra_db.jit.simd_intrinsics import reduce_any, reduce_max, where
from contra_db.jit.simd_types import WIDTH, Lanes
from contra_db.measures.kernels import track_view
from contra_db.measures.kernels.track_view import KernelSettings, TrackView, Vertices, broadcast_point


@inline
def compute_squares_to_point(
    source: Vertices, track: TrackView, index: int, settings: KernelSettings
) -> Lanes:
    return track_view.compute_squares(source, track_view.broadcast_vertex(track, index, settings), settings)


@inline
def compute_squares_to_segment(
    source: Vertices, track: TrackView, index: int, settings: KernelSettings
) -> Lanes:
    """The segment starts at point `index`. That of the last point has length zero."""
    start, end = broadcast_point(track, index), broadcast_point(track, min(index + 1, track.size - 1))
    return compute_squared_chord_to_segment(source.position, start, end, settings.spherical)


def make_hausdorff(compute_squares: Compiled) -> Compiled:
    """Build a Hausdorff distance from `compute_squares_to_point` or `compute_squares_to_segment`.

    A point that is nearer to any element of the other track than the maximum so far cannot raise the
    maximum, so its scan ends early (Taha and Hanbury, 2015). Each scan expands from where the last one ended.
    """

    @inline
    def compute_directed(
        a: TrackView, b: TrackView, max_square: float, settings: KernelSettings, limit: float
    ) -> float:
        strip_count, index = (a.size + WIDTH - 1) // WIDTH, 0
        for strip in range(-1, strip_count - 1):  # the last strip first, since it often holds the maximum
            if max_square > limit or settings.cancel_flag[0]:
                return math.inf
            source = track_view.load_vertices(a, WIDTH * (strip if strip >= 0 else strip_count - 1), settings)
            nearest = where(source.point_index < a.size, math.inf, 0)
            for step in range(b.size):
                index += step if step & 1 else -step
                index += b.size if index < 0 else -b.size if index >= b.size else 0
                nearest = min(nearest, compute_squares(source, b, index, settings))
                if not reduce_any(nearest > max_square):
                    break
            else:
                max_square = reduce_max(nearest)
        return max_square

    @inline
    def compute_symmetric(a: TrackView, b: TrackView, settings: KernelSettings, limit: float) -> float:
        max_square, square_limit = 0.0, track_view.to_square_limit(limit, settings)
        for _ in range(2):
            max_square = compute_directed(a, b, max_square, settings, square_limit)
            a, b = b, a
        return track_view.from_square(max_square, settings)

    return compute_symmetric

"""Discrete Fréchet distance (Eiter and Mannila, 1994)."""

import math

from contra_db.jit import inline
from contra_db.jit.simd_intrinsics import reduce_max, splat
from contra_db.jit.simd_types import Lanes
from contra_db.measures.kernels import hausdorff, track_view
from contra_db.measures.kernels.base import Kernel
from contra_db.measures.kernels.envelope import Envelope, compute_endpoint_gaps
from contra_db.measures.kernels.track_view import KernelSettings, TrackView, Vertices
from contra_db.measures.kernels.wavefront import make_dynamic_program


@inline
def _compute_cell(
    diagonal: Lanes, up: Lanes, left: Lanes, p: Vertices, q: Vertices, settings: KernelSettings
) -> Lanes:
    """F[i, j] = max(d(a[i], b[j]), min(F[i-1, j-1], F[i, j-1], F[i-1, j])), computed on squares."""
    return max(track_view.compute_squares(p, q, settings), min(min(diagonal, left), up))


_fill_table = make_dynamic_program(_compute_cell)


@inline
def compute_distance(a: TrackView, b: TrackView, settings: KernelSettings, limit: float) -> float:
    infinity, square_limit = splat(math.inf), track_view.to_square_limit(limit, settings)
    square = _fill_table(a, b, (a.size, b.size), splat(0), infinity, infinity, settings, square_limit)
    return track_view.from_square(square, settings)


def compute_bound(a: Envelope, b: Envelope, settings: KernelSettings, limit: float) -> float:
    """A coupling pairs the first points, the last points, and every point with some point of the other."""
    bound = reduce_max(compute_endpoint_gaps(a, b))
    return bound if bound > limit else max(bound, hausdorff.compute_bound(a, b, settings, limit))


KERNEL = Kernel(compute_distance, compute_bound)

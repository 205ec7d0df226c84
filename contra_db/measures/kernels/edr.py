"""Edit distance on real sequences (Chen et al., 2005), divided by the point count of the longer track."""

import math

from contra_db.jit import inline
from contra_db.jit.simd_intrinsics import splat, where
from contra_db.jit.simd_types import Lanes
from contra_db.measures.kernels import lcss, track_view
from contra_db.measures.kernels.base import Kernel
from contra_db.measures.kernels.envelope import Envelope, get_min_size
from contra_db.measures.kernels.track_view import KernelSettings, TrackView, Vertices, load_shifted_vertices
from contra_db.measures.kernels.wavefront import make_dynamic_program


@inline
def _compute_cell(
    diagonal: Lanes, up: Lanes, left: Lanes, p: Vertices, q: Vertices, settings: KernelSettings
) -> Lanes:
    """E[i, j] = min(E[i-1, j-1] + (0 if the points match else 1), E[i, j-1] + 1, E[i-1, j] + 1)."""
    substitution = where(lcss.is_match(p, q, settings) | (p.point_index < 0), diagonal, diagonal + 1)
    return min(min(substitution, left + 1), up + 1)


_fill_table = make_dynamic_program(_compute_cell, load_shifted_vertices, load_shifted_vertices)


def compute_distance(a: TrackView, b: TrackView, settings: KernelSettings, limit: float) -> float:
    shape, infinity = (a.size + 1, b.size + 1), splat(math.inf)
    return (
        _fill_table(a, b, shape, splat(0), infinity, infinity, settings, track_view.SLACK * limit * b.size)
        / b.size
    )


def compute_bound(a: Envelope, b: Envelope, settings: KernelSettings, limit: float) -> float:
    """Every unmatched point of the longer track costs one edit."""
    return lcss.bound_unmatched_fraction(a, b, max(get_min_size(a), get_min_size(b)), settings, limit)


KERNEL = Kernel(compute_distance, compute_bound, lcss.compute_constants)

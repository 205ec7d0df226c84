"""Longest common subsequence (Vlachos et al., 2002), as the unmatched fraction of the shorter track."""

import math

from contra_db.jit import inline
from contra_db.jit.simd_intrinsics import reduce_sum, splat, where
from contra_db.jit.simd_types import Lanes, Mask
from contra_db.measures.config import MeasureConfig
from contra_db.measures.kernels import envelope, track_view
from contra_db.measures.kernels.base import Kernel
from contra_db.measures.kernels.envelope import Envelope, compute_gaps, get_min_size
from contra_db.measures.kernels.track_view import SLACK, KernelSettings, TrackView, Vertices
from contra_db.measures.kernels.wavefront import make_dynamic_program


def compute_constants(config: MeasureConfig) -> tuple[float, float]:
    """Return eps and the maximum matching square, rounded so that points exactly eps apart match."""
    eps = config.options["eps"]
    if not (config.planar or config.weighted):
        return eps, track_view.to_square(eps, as_chord=True) * (1 + 1e-14)
    square = eps * eps
    while math.sqrt(next_square := math.nextafter(square, math.inf)) <= eps:
        square = next_square
    return eps, square


@inline
def is_match(p: Vertices, q: Vertices, settings: KernelSettings) -> Mask:
    _, max_square, _ = settings.constants
    return track_view.compute_squares(p, q, settings) <= max_square


@inline
def _compute_cell(
    diagonal: Lanes, up: Lanes, left: Lanes, p: Vertices, q: Vertices, settings: KernelSettings
) -> Lanes:
    """U[i, j] = min(U[i-1, j-1] if the points match else U[i, j-1], U[i-1, j] + 1).

    U counts the unmatched points of the shorter track. Unlike the match count, it is a cost to minimize.
    """
    return min(where(is_match(p, q, settings), diagonal, left), up + 1)


_fill_table = make_dynamic_program(_compute_cell, load_columns=track_view.load_shifted_vertices)


def compute_distance(a: TrackView, b: TrackView, settings: KernelSettings, limit: float) -> float:
    shape, infinity = (a.size, b.size + 1), splat(math.inf)
    return _fill_table(a, b, shape, infinity, splat(0), infinity, settings, SLACK * limit * a.size) / a.size


@inline
def bound_unmatched_fraction(
    a: Envelope, b: Envelope, min_size: float, settings: KernelSettings, limit: float
) -> float:
    """Bound the unmatched fraction of `min_size` or more points: no chunk with a gap above eps can match."""
    (eps, _, _), fraction = settings.constants, 0.0
    for _ in range(2):
        distant_count = reduce_sum(where(compute_gaps(a, b) > eps, envelope.load_chunk_sizes(a), 0))
        max_matches = envelope.get_max_size(a) - distant_count
        fraction = max(fraction, (min_size - max_matches) / min_size)
        if fraction > limit:
            break
        a, b = b, a
    return fraction


def compute_bound(a: Envelope, b: Envelope, settings: KernelSettings, limit: float) -> float:
    return bound_unmatched_fraction(a, b, min(get_min_size(a), get_min_size(b)), settings, limit)


KERNEL = Kernel(compute_distance, compute_bound, compute_constants)

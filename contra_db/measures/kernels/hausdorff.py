"""Hausdorff distance: the maximum distance from a point of either track to the other's nearest point."""

from contra_db.jit import inline
from contra_db.jit.simd_intrinsics import reduce_max
from contra_db.measures.kernels.base import Kernel
from contra_db.measures.kernels.envelope import Envelope, compute_bbox_lower_bound, compute_gaps
from contra_db.measures.kernels.nearest_neighbor import compute_squares_to_point, make_hausdorff
from contra_db.measures.kernels.track_view import KernelSettings, TrackView

_compute_hausdorff = make_hausdorff(compute_squares_to_point)


def compute_distance(a: TrackView, b: TrackView, settings: KernelSettings, limit: float) -> float:
    return _compute_hausdorff(a, b, settings, limit)


@inline
def compute_bound(a: Envelope, b: Envelope, settings: KernelSettings, limit: float) -> float:
    """Every chunk's box holds a point of its track, which is at least the chunk's gap from the other."""
    bound = compute_bbox_lower_bound(a, b)
    return bound if bound > limit else max(bound, reduce_max(max(compute_gaps(a, b), compute_gaps(b, a))))


KERNEL = Kernel(compute_distance, compute_bound)

"""The maximum distance from a point of either track to the other's nearest segment."""

from contra_db.jit import inline
from contra_db.measures.kernels import hausdorff
from contra_db.measures.kernels.base import Kernel
from contra_db.measures.kernels.nearest_neighbor import compute_squares_to_segment, make_hausdorff
from contra_db.measures.kernels.track_view import KernelSettings, TrackView

_compute_hausdorff = make_hausdorff(compute_squares_to_segment)


@inline
def compute_distance(a: TrackView, b: TrackView, settings: KernelSettings, limit: float) -> float:
    return _compute_hausdorff(a, b, settings, limit)


KERNEL = Kernel(compute_distance, hausdorff.compute_bound, covers_segments=True)

"""Symmetric segment-path distance (Besse et al., 2016): the mean distance from a point to the other line."""

import math

from contra_db.jit.simd_intrinsics import reduce_sum, splat, where
from contra_db.jit.simd_types import WIDTH
from contra_db.measures.kernels import envelope, track_view
from contra_db.measures.kernels.base import Kernel
from contra_db.measures.kernels.envelope import Envelope, compute_gaps, get_max_size
from contra_db.measures.kernels.nearest_neighbor import compute_squares_to_segment
from contra_db.measures.kernels.track_view import SLACK, KernelSettings, TrackView, from_squares


def compute_distance(a: TrackView, b: TrackView, settings: KernelSettings, limit: float) -> float:
    result = 0.0
    for _ in range(2):
        distance_sum = 0.0
        for first in range(0, a.size, WIDTH):
            source, nearest = track_view.load_vertices(a, first, settings), splat(math.inf)
            for index in range(track_view.count_segments(b)):
                nearest = min(nearest, compute_squares_to_segment(source, b, index, settings))
            distance_sum += reduce_sum(where(source.point_index < a.size, from_squares(nearest, settings), 0))
            if result + distance_sum / (2 * a.size) > SLACK * limit or settings.cancel_flag[0]:
                return math.inf
        result += distance_sum / (2 * a.size)
        a, b = b, a
    return result


def compute_bound(a: Envelope, b: Envelope, settings: KernelSettings, limit: float) -> float:
    """Each point adds at least its chunk's gap to the mean, and one point at least the bounding-box bound."""
    bbox_bound = envelope.compute_bbox_lower_bound(a, b) / (2 * max(get_max_size(a), get_max_size(b)))
    chunk_bound = 0.0
    for _ in range(2):
        if max(bbox_bound, chunk_bound) <= limit:
            chunk_bound += reduce_sum(envelope.compute_chunk_fractions(a) * compute_gaps(a, b)) / (2 * SLACK)
        a, b = b, a
    return max(bbox_bound, chunk_bound)


KERNEL = Kernel(compute_distance, compute_bound, covers_segments=True)

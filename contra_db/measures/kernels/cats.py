"""Clue-aware trajectory similarity (Hung, Peng and Lee, 2015), as a distance.

A point scores 1 - d / eps for its nearest point within eps and tau, so it costs min(d / eps, 1). The distance
is the larger of the two tracks' mean costs.
"""

import math

from contra_db.jit import inline
from contra_db.jit.simd_intrinsics import reduce_sum, splat, where
from contra_db.jit.simd_types import WIDTH
from contra_db.measures.config import MeasureConfig
from contra_db.measures.kernels import track_view
from contra_db.measures.kernels.base import Kernel
from contra_db.measures.kernels.envelope import Envelope, compute_gaps, get_max_size, load_chunk_sizes
from contra_db.measures.kernels.nearest_neighbor import compute_squares_to_point
from contra_db.measures.kernels.track_view import SLACK, KernelSettings, TrackView, get_field
from contra_db.measures.point_batch import SECONDS


def get_constants(config: MeasureConfig) -> tuple[float, float]:
    return config.options["eps"], config.options["tau"]


@inline
def _compute_directed(a: TrackView, b: TrackView, settings: KernelSettings, limit: float) -> float:
    """Return the mean cost of the points of `a`. Times are sorted, so those within tau form a window."""
    eps, tau, _ = settings.constants
    cost_sum, window_start = 0.0, 0
    for first in range(0, a.size, WIDTH):
        source, nearest = track_view.load_vertices(a, first, settings), splat(math.inf)
        if tau == math.inf:
            for index in range(b.size):
                nearest = min(nearest, compute_squares_to_point(source, b, index, settings))
        else:
            times, last = track_view.load_field(a, SECONDS, first), min(first + WIDTH, a.size) - 1
            first_time, last_time = get_field(a, SECONDS, first), get_field(a, SECONDS, last)
            while window_start < b.size and first_time - get_field(b, SECONDS, window_start) > tau:
                window_start += 1
            for index in range(window_start, b.size):
                time = get_field(b, SECONDS, index)
                if time - last_time > tau:
                    break
                squares = compute_squares_to_point(source, b, index, settings)
                nearest = where(max(times - time, time - times) <= tau, min(nearest, squares), nearest)
        costs = where(nearest < math.inf, min(track_view.from_squares(nearest, settings) / eps, 1), 1)
        cost_sum += reduce_sum(where(source.point_index < a.size, costs, 0))
        if cost_sum / a.size > limit or settings.cancel_flag[0]:
            return math.inf
    return cost_sum / a.size


def compute_distance(a: TrackView, b: TrackView, settings: KernelSettings, limit: float) -> float:
    result = 0.0
    for _ in range(2):
        if result <= limit and result < 1:
            result = max(result, _compute_directed(b, a, settings, limit))
        a, b = b, a
    return result


def compute_bound(a: Envelope, b: Envelope, settings: KernelSettings, limit: float) -> float:
    """Every point costs at least min(gap / eps, 1) for its chunk's gap. Times only raise the cost."""
    (eps, _, _), bound = settings.constants, 0.0
    for _ in range(2):
        if bound <= limit:
            cost_sum = reduce_sum(load_chunk_sizes(a) * min(compute_gaps(a, b) / eps, 1))
            bound = max(bound, cost_sum / get_max_size(a))
        a, b = b, a
    return bound if bound == 1 else bound / SLACK


KERNEL = Kernel(compute_distance, compute_bound, get_constants)

"""Edit distance with projections (Ranu et al., 2015), as traj-dist-rs and TrajCL compute it."""

import math
from typing import NamedTuple

from contra_db.geometry.segment_simd import compute_length, project_onto_segment
from contra_db.jit import inline
from contra_db.jit.simd_intrinsics import extract_lane, reduce_sum, splat, where
from contra_db.jit.simd_types import WIDTH, Lanes, Vectors
from contra_db.measures.kernels import track_view
from contra_db.measures.kernels.base import Kernel
from contra_db.measures.kernels.envelope import Envelope, compute_endpoint_gaps, get_max_statistic
from contra_db.measures.kernels.track_view import SLACK, KernelSettings, Segments, TrackView, load_segments
from contra_db.measures.kernels.wavefront import make_dynamic_program


class _State(NamedTuple):
    """An alignment's cost without and with its last pair of subsegments, and the start of each of those."""

    base_cost: Lanes
    cost: Lanes
    p: Vectors
    q: Vectors


@inline
def _split_subsegment(
    cost: Lanes, p0: Vectors, q0: Vectors, segment: Segments, q2: Vectors, spherical: bool
) -> _State:
    """Split one track's last subsegment, `q0` to `q2`, to match the other track's next `segment`."""
    p1, p2 = segment
    fraction, offset = project_onto_segment(p1, q0, q2, spherical)
    # A subsegment of length zero is split at p1 itself. Published results depend on this rule.
    q1 = where((q2 - q0) @ (q2 - q0) == 0, p1, where(fraction == 1, q2, q0 + offset))
    split_distance = compute_length(p1 - q1, spherical)
    coverage = compute_length(p1 - p0, spherical) + compute_length(q1 - q0, spherical)
    cost += (compute_length(p0 - q0, spherical) + split_distance) * coverage
    coverage = compute_length(p2 - p1, spherical) + compute_length(q2 - q1, spherical)
    return _State(cost, cost + (split_distance + compute_length(p2 - q2, spherical)) * coverage, p1, q1)


@inline
def _compute_cell(
    diagonal: _State, up: _State, left: _State, p: Segments, q: Segments, settings: KernelSettings
) -> _State:
    """Keep the cheapest of matching `p` with `q`, and of splitting either track's last subsegment.

    A match costs the sum of the distances between the starts and between the ends, times the summed lengths.
    """
    spherical = settings.spherical
    distance = compute_length(p.start - q.start, spherical) + compute_length(p.end - q.end, spherical)
    coverage = compute_length(p.end - p.start, spherical) + compute_length(q.end - q.start, spherical)
    match = _State(diagonal.cost, diagonal.cost + distance * coverage, p.start, q.start)
    split_q = _split_subsegment(up.base_cost, up.p, up.q, p, q.end, spherical)
    mirrored = _split_subsegment(left.base_cost, left.q, left.p, q, p.end, spherical)
    split_p = _State(mirrored.base_cost, mirrored.cost, mirrored.q, mirrored.p)
    split = where(split_p.cost <= split_q.cost, split_p, split_q)
    return where(split.cost < match.cost, split, match)


@inline
def _get_cost(state: _State) -> Lanes:
    return state.cost


# A cell keeps the minimum `cost`, but splits continue from `base_cost`. A state above the limit can therefore
# still displace a better one, and no cell may be skipped.
_fill_table = make_dynamic_program(
    _compute_cell, load_segments, load_segments, _get_cost, prune_columns=False
)


@inline
def compute_track_length(track: TrackView, settings: KernelSettings) -> float:
    lengths = splat(0)
    for first in range(0, track.size, WIDTH):
        lengths += track_view.compute_segment_lengths(track, first, settings)
    return reduce_sum(lengths)


def compute_distance(a: TrackView, b: TrackView, settings: KernelSettings, limit: float) -> float:
    length_sum = compute_track_length(a, settings) + compute_track_length(b, settings)
    start = track_view.broadcast_point(a, 0)
    if length_sum == 0:
        return 2 * extract_lane(
            compute_length(start - track_view.broadcast_point(b, 0), settings.spherical), 0
        )
    corner = _State(splat(0), splat(0), start, start)
    unreachable = _State(splat(math.inf), splat(math.inf), start, start)
    shape, max_cost = (track_view.count_segments(a), track_view.count_segments(b)), SLACK * limit * length_sum
    return _fill_table(a, b, shape, corner, unreachable, unreachable, settings, max_cost) / length_sum


def compute_bound(a: Envelope, b: Envelope, settings: KernelSettings, limit: float) -> float:
    """Bound the result x by the distances s between the starts and e between the ends, and the length sum L.

    Let d be the minimum distance between matched split points. The subsegments cover at least L, so x >= 2 d.
    A pair of subsegments also costs at least the change in the squared distance between the split points, so
    x L >= s^2 + e^2 - 2 d^2 >= s^2 + e^2 - x^2 / 2. The bound is the positive root of that quadratic.
    """
    gaps, length_sum = compute_endpoint_gaps(a, b), get_max_statistic(a) + get_max_statistic(b)
    numerator = 2 * reduce_sum(gaps * gaps)
    return numerator / (math.sqrt(length_sum * length_sum + numerator) + length_sum) if numerator else 0.0


KERNEL = Kernel(compute_distance, compute_bound, statistic=compute_track_length, statistic_within_length=True)

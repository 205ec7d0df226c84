"""The anchor term of the corridor distance, which compares where two tracks end and how they progress.

A track has one anchor for each chunk of its envelope: the mean of the chunk's points. The first and the last
anchor are therefore its endpoints. With d the distance between two corresponding anchors, the term is

    mean over all anchors of min(1, y^2)
    + mean over both ends of (ln(1 + x_a^2 + x_b^2) / 8 + 2 ln max(1, y / 8))

y = d / (4 sigma + the smaller mean step). Dropped fixes shift anchors by a few steps, so the cost in y is
constant from 1 to 8.

Each track has x^2 = (d^2 + (100 c)^2) / (2 L)^2, where L = hypot(end step, sigma) and c is the offset across
its end step, times end step / L. A dropped fix moves an end along its track, which therefore costs less.
"""

import math
from typing import NamedTuple

from contra_db.geometry import EARTH_RADIUS
from contra_db.jit import Compiled, inline
from contra_db.jit import simd_intrinsics as simd
from contra_db.jit.simd_intrinsics import (
    extract_lane,
    iota,
    load,
    multiply_add,
    pack_xyz,
    reduce_sum,
    splat,
    unpack_xyz,
    where,
)
from contra_db.jit.simd_math import cross, log, log_lower_bound
from contra_db.jit.simd_types import WIDTH, Lanes, Vectors
from contra_db.measures.kernels import track_view
from contra_db.measures.kernels.envelope import (
    BOX_MAX,
    BOX_MIN,
    ENVELOPE_SIZE,
    Envelope,
    get_chunk_range,
    load_vectors,
)
from contra_db.measures.kernels.track_view import KernelSettings, TrackView, broadcast_point, get_field

_END_FACTOR = 1 / 8
_MAX_DROPPED_STEPS = 8
_LATERAL_FACTOR = 100
_FLOAT32_TOLERANCE = 1e-6  # relative
# The offsets of the rows that follow a query's envelope, in the order of the fields of `_Anchors`.
_POSITIONS, _NORMALS, _END_SCALES, _STEP_SCALES = (ENVELOPE_SIZE + WIDTH * row for row in (0, 3, 6, 7))


class _Anchors(NamedTuple):
    """One anchor in each lane. The inner lanes of `normals` and `end_scales` are unused."""

    positions: Vectors
    normals: Vectors  # horizontal and across the end step, of length end step / L
    end_scales: Lanes  # 1 / (2 L)^2
    step_scales: Lanes  # 1 / (4 sigma + mean step)^2


@inline
def _compute_anchors(track: TrackView, settings: KernelSettings) -> _Anchors:
    precision, _, _ = settings.constants
    positions, last_index = pack_xyz(0.0, 0.0, 0.0), track.size - 1
    for chunk in range(WIDTH):
        _, last, count = get_chunk_range(track.size, chunk, False)
        first, count = min(last + 1 - count, last_index), max(count, 1)  # an empty chunk uses the next point
        x = y = z = 0.0
        for index in range(first, first + count):
            x, y, z = (
                x + get_field(track, 0, index),
                y + get_field(track, 1, index),
                z + get_field(track, 2, index),
            )
        positions = where(iota(0) == chunk, pack_xyz(x, y, z) * (1 / count), positions)
    second, penultimate = min(1, last_index), max(last_index - 1, 0)
    steps = (
        where(iota(0) == 0, broadcast_point(track, second), broadcast_point(track, penultimate)) - positions
    )
    up = positions * (1 / EARTH_RADIUS) if settings.spherical else pack_xyz(0.0, 0.0, 1.0)
    inverse_squares = 1 / (steps @ steps + 1 / precision)
    unit = 4 / math.sqrt(precision) + track_view.compute_mean_segment_length(track, settings)
    normals = cross(steps, up) * simd.sqrt(inverse_squares)
    return _Anchors(positions, normals, inverse_squares * 0.25, splat(1 / (unit * unit)))


@inline
def _compute_end_ratios(squares: Lanes, lateral_offsets: Lanes, end_scales: Lanes) -> Lanes:
    """Return one track's x^2."""
    return multiply_add(lateral_offsets * lateral_offsets, _LATERAL_FACTOR**2, squares) * end_scales


def _make_cost_sum(logarithm: Compiled) -> Compiled:
    """Build the function that returns the weighted term from y^2 and from x_a^2 + x_b^2."""

    @inline
    def sum_costs(step_ratios: Lanes, end_ratios: Lanes, settings: KernelSettings) -> float:
        _, _, end_weight = settings.constants
        far_costs = logarithm(max(step_ratios * (1 / _MAX_DROPPED_STEPS**2), 1))
        end_costs = multiply_add(logarithm(1 + end_ratios), _END_FACTOR, far_costs)
        end_costs = where((iota(0) == 0) | (iota(0) == WIDTH - 1), end_costs * 0.5, 0)
        return end_weight * reduce_sum(multiply_add(min(step_ratios, 1), 1 / WIDTH, end_costs))

    return sum_costs


_sum_costs, _bound_cost_sum = _make_cost_sum(log), _make_cost_sum(log_lower_bound)


@inline
def compute_anchor_term(a: TrackView, b: TrackView, settings: KernelSettings) -> float:
    """Return the term, multiplied by `end_weight`."""
    _, _, end_weight = settings.constants
    if not end_weight:
        return 0.0
    zero = pack_xyz(0.0, 0.0, 0.0)
    a_anchors = b_anchors = _Anchors(zero, zero, splat(0), splat(0))
    for track in (a, b):  # a loop, so that `_compute_anchors` is compiled once
        a_anchors, b_anchors = b_anchors, _compute_anchors(track, settings)
    offsets = b_anchors.positions - a_anchors.positions
    squares = offsets @ offsets
    end_ratios = _compute_end_ratios(squares, offsets @ a_anchors.normals, a_anchors.end_scales)
    end_ratios += _compute_end_ratios(squares, offsets @ b_anchors.normals, b_anchors.end_scales)
    step_ratios = squares * max(a_anchors.step_scales, b_anchors.step_scales)
    return _sum_costs(step_ratios, end_ratios, settings)


def write_anchors(track: TrackView, query_envelope: Envelope, settings: KernelSettings) -> float:
    """Write the anchors of a query after its envelope, for `bound_anchor_term`."""
    positions, normals, end_scales, step_scales = _compute_anchors(track, settings)
    rows = unpack_xyz(positions) + unpack_xyz(normals) + (end_scales, step_scales)
    for index in range(WIDTH * len(rows)):
        query_envelope[_POSITIONS + index] = extract_lane(rows[index // WIDTH], index % WIDTH)
    return 0.0


@inline
def _compute_absolute(vectors: Vectors) -> Vectors:
    x, y, z = unpack_xyz(vectors)
    return pack_xyz(max(x, x * -1), max(y, y * -1), max(z, z * -1))


@inline
def bound_anchor_term(query: Envelope, other: Envelope, settings: KernelSettings) -> float:
    """Return a lower bound from the query's ratios alone. An anchor of `other` lies in its chunk's box.

    The margin of a box exceeds the float32 rounding error of a position in it.
    """
    _, _, end_weight = settings.constants
    if not end_weight:
        return 0.0
    positions, normals = load_vectors(query, _POSITIONS), load_vectors(query, _NORMALS)
    low, high = load_vectors(other, BOX_MIN), load_vectors(other, BOX_MAX)
    centers = (low + high) * 0.5 - positions
    distances = _compute_absolute(centers)
    radii = (high - low) * 0.5 + distances * _FLOAT32_TOLERANCE
    x, y, z = unpack_xyz(distances - radii)
    gaps, center_offsets = pack_xyz(max(x, 0), max(y, 0), max(z, 0)), centers @ normals
    lateral_gaps = max(max(center_offsets, center_offsets * -1) - radii @ _compute_absolute(normals), 0)
    squares = gaps @ gaps
    end_ratios = _compute_end_ratios(squares, lateral_gaps, load(query, _END_SCALES))
    return _bound_cost_sum(squares * load(query, _STEP_SCALES), end_ratios, settings)

"""Corridor distance: the negative log-likelihood of each track's points around the other track's segments.

A point at fraction u of a segment of length L, and r sigmas from it, costs ln(sqrt(v) (1 + r^2 / v)), where
the variance is v = 1 + 4 u (1 - u) (spread L / sigma)^2. Points are assigned to segments in order.
The distance is the mean cost of both directions, plus the term of corridor_anchors.py.
"""

import math
from typing import NamedTuple

from contra_db.geometry import EARTH_RADIUS
from contra_db.geometry.segment_simd import compute_squared_length, project_onto_segment
from contra_db.jit import inline
from contra_db.jit import simd_intrinsics as simd
from contra_db.jit.simd_intrinsics import extract_lane, multiply_add, reduce_min, reduce_sum, splat, where
from contra_db.jit.simd_math import log, log_lower_bound
from contra_db.jit.simd_types import WIDTH, Lanes, Vectors
from contra_db.measures.config import MeasureConfig
from contra_db.measures.kernels import envelope, track_view
from contra_db.measures.kernels.base import Kernel
from contra_db.measures.kernels.corridor_anchors import bound_anchor_term, compute_anchor_term, write_anchors
from contra_db.measures.kernels.envelope import Envelope, compute_squares_to_chunk, get_chunk_range
from contra_db.measures.kernels.track_view import SLACK, KernelSettings, Segments, TrackView, Vertices
from contra_db.measures.kernels.wavefront import make_dynamic_program

_COST_TOLERANCE = 1e-14  # the maximum rounding error of a cost
_REFINE_FACTOR = 1.6  # the refined bound reads the chunks whose boxes cost less than this times the limit
_CHUNK_ORDER = 1, 6, 2, 5, 3, 4  # of refinement; similar trips differ most at their ends
_HALF_LOG_ERROR = 0.007  # of `log_lower_bound`
_MAX_STRAIGHT_SQUARE = 1e4**2  # up to this squared length, fractions of an arc and of its chord are equal


def compute_constants(config: MeasureConfig) -> tuple[float, float, float]:
    """Return the precision 1 / sigma^2, the variance per squared length at a midpoint, and `end_weight`."""
    sigma = config.options["sigma"]
    return 1 / sigma**2, (config.options["spread"] / sigma) ** 2, config.options["end_weight"]


@inline
def _compute_cell(
    diagonal: Lanes, up: Lanes, left: Lanes, p: Vertices, q: Segments, settings: KernelSettings
) -> Lanes:
    """C[i, j] = min(C[i, j-1], C[i-1, j] + the cost of point i on segment j)."""
    precision, variance_rate, _ = settings.constants
    (start, end), spherical = q, settings.spherical
    fraction, offset = project_onto_segment(p.position, start, end, spherical)
    length_square = compute_squared_length(end - start, spherical)
    if spherical and simd.reduce_any(length_square > _MAX_STRAIGHT_SQUARE):
        arc_fraction = simd.sqrt(min(compute_squared_length(offset, spherical) / length_square, 1))
        fraction = where(length_square > _MAX_STRAIGHT_SQUARE, arc_fraction, fraction)
    variance = 1 + 4 * fraction * (1 - fraction) * length_square * variance_rate
    total = variance + compute_squared_length(p.position - start - offset, spherical) * precision
    return min(left, up + 0.5 * log(total * total / variance))  # the cost, without a square root


_fill_table = make_dynamic_program(_compute_cell, load_columns=track_view.load_segments)


def compute_distance(a: TrackView, b: TrackView, settings: KernelSettings, limit: float) -> float:
    result, zero, infinity = compute_anchor_term(a, b, settings), splat(0), splat(math.inf)
    for _ in range(2):
        if result <= limit:
            shape, max_cost = (a.size, track_view.count_segments(b)), (SLACK * limit - result) * 2 * a.size
            result += _fill_table(a, b, shape, zero, zero, infinity, settings, max_cost) / (2 * a.size)
        a, b = b, a
    return result


class _MaxWidth(NamedTuple):
    """The maximum variance along a track, and an upper bound of the cost of a point on the track there."""

    variance: float
    cost: Lanes


@inline
def _compute_max_width(track: Envelope, settings: KernelSettings) -> _MaxWidth:
    _, variance_rate, _ = settings.constants
    variance = 1 + envelope.get_max_statistic(track) ** 2 * variance_rate
    return _MaxWidth(variance, 0.5 * log_lower_bound(splat(variance)) + _HALF_LOG_ERROR)


@inline
def _bound_cost(square: Lanes, max_width: _MaxWidth, settings: KernelSettings) -> Lanes:
    """A point r sigmas away costs least at the variance r^2, clamped to [1, `max_width.variance`]."""
    precision, _, _ = settings.constants
    square *= precision
    is_clamped = square > max_width.variance
    logarithm = log_lower_bound(where(is_clamped, square + max_width.variance, max(4 * square, 1)))
    return where(is_clamped, logarithm - max_width.cost, 0.5 * logarithm)


def compute_bound(a: Envelope, b: Envelope, settings: KernelSettings, limit: float) -> float:
    """Charge each chunk the minimum cost at its gap to the nearest chunk of the other envelope."""
    bound = bound_anchor_term(a, b, settings) - _COST_TOLERANCE
    for _ in range(2):
        if bound > SLACK * limit:
            break
        a, b, squares = b, a, splat(math.inf)
        for chunk in range(1, WIDTH - 1):  # these boxes include the endpoints
            squares = min(squares, compute_squares_to_chunk(a, b, chunk))
        costs = _bound_cost(squares, _compute_max_width(b, settings), settings)
        bound += reduce_sum(envelope.compute_chunk_fractions(a) * costs) / 2
    return max(bound, 0.0) / SLACK


@inline
def _bound_by_boxes(a: Envelope, b: Envelope, settings: KernelSettings) -> tuple[float, float]:
    """Bound the mean cost of `a` twice: with each chunk on the nearest of `b`, and with chunks in order."""
    unordered, ordered, max_width = 0.0, splat(0), _compute_max_width(b, settings)
    weights = envelope.load_chunk_sizes(a) / envelope.get_max_size(a)
    for chunk in range(WIDTH):
        costs = _bound_cost(compute_squares_to_chunk(b, a, chunk), max_width, settings)
        costs *= extract_lane(weights, chunk)
        unordered, ordered = unordered + reduce_min(costs), simd.prefix_min(ordered + costs)
    return unordered, extract_lane(ordered, WIDTH - 1)


@inline
def _scan_chords(points: Vectors, track: TrackView, start: int, end: int, settings: KernelSettings) -> Lanes:
    """Return the minimum of exp(2 cost) over the segments from point `start` to `end`, taken as chords."""
    precision, variance_rate, _ = settings.constants
    offset, minimum = points - track_view.broadcast_point(track, start), splat(1e300)
    end_square = offset @ offset
    for first in range(start, end, WIDTH):
        steps = track_view.load_points(track, first + 1) - track_view.load_points(track, first)
        step_squares = steps @ steps
        half_inverses = 0.5 / max(step_squares, 1e-300)
        for index in range(min(WIDTH, end - first)):
            offset = points - track_view.broadcast_point(track, first + index + 1)
            start_square, end_square = end_square, offset @ offset
            step_square = extract_lane(step_squares, index)
            twice_dot = start_square - end_square + step_square  # of the offset from the start and the step
            fraction = min(max(twice_dot * extract_lane(half_inverses, index), 0), 1)
            scaled = fraction * step_square
            variance = multiply_add(multiply_add(scaled, fraction * -1, scaled), 4 * variance_rate, 1)
            square = multiply_add(fraction, scaled - twice_dot, start_square)
            total = multiply_add(square, precision, variance)
            minimum = min(minimum, total * total / variance)
    return minimum


@inline
def _refine_chunk(
    a: TrackView, b: TrackView, box_costs: Lanes, chunk: int, settings: KernelSettings, max_cost: float
) -> float:
    """Return how much more a chunk of `a` costs than its box, with each point on its cheapest segment of `b`.

    `box_costs` bounds its cost on each chunk of `b`. Only the chunks below `max_cost` are scanned.
    """
    floor, ceiling = reduce_min(box_costs), reduce_min(where(box_costs < max_cost, math.inf, box_costs))
    (first, last, count), excess = get_chunk_range(a.size, chunk, False), splat(0)
    for strip in range(first, first + count if floor < max_cost else first, WIDTH):
        points, minimum = track_view.load_points(a, strip), splat(1e300)
        for b_chunk in range(1, WIDTH - 1):
            if extract_lane(box_costs, b_chunk) < max_cost:
                start, end, _ = get_chunk_range(b.size, b_chunk, True)
                minimum = min(minimum, _scan_chords(points, b, start, end, settings))
        excess += where(simd.iota(strip) <= last, min(0.5 * log_lower_bound(minimum), ceiling) - floor, 0)
        if settings.cancel_flag[0]:
            break
    return reduce_sum(excess)


@inline
def _bound_chord_error(a: Envelope, b: Envelope, settings: KernelSettings) -> float:
    """Return the maximum change in a point's cost from rounding and from replacing arcs by chords."""
    precision, variance_rate, _ = settings.constants
    length_square = max(envelope.get_max_statistic(a), envelope.get_max_statistic(b)) ** 2
    diagonal_square = envelope.compute_squared_diagonal(a, b)
    rounding_error = 1e-14 * diagonal_square * (precision + 4 * variance_rate)
    if not settings.spherical:
        return rounding_error
    sagitta = length_square / (4 * EARTH_RADIUS) * math.sqrt(precision)
    return (
        rounding_error + sagitta + diagonal_square / EARTH_RADIUS**2 * (1 + 4 * length_square * variance_rate)
    )


def compute_refined_bound(
    a: TrackView, b: TrackView, a_boxes: Envelope, b_boxes: Envelope, settings: KernelSettings, limit: float
) -> float:
    """Start from the boxes' costs, and replace one chunk's at a time by its points' until above `limit`."""
    unordered = ordered = compute_anchor_term(a, b, settings) - _COST_TOLERANCE
    max_cost = _REFINE_FACTOR * (SLACK * limit - ordered)
    if max_cost < 0:
        return ordered / SLACK
    for _ in range(2):
        directed_unordered, directed_ordered = _bound_by_boxes(a_boxes, b_boxes, settings)
        unordered, ordered = unordered + directed_unordered / 2, ordered + directed_ordered / 2
        a_boxes, b_boxes = b_boxes, a_boxes
    limit *= SLACK
    chord_error = _bound_chord_error(a_boxes, b_boxes, settings)
    bound = unordered - chord_error
    if ordered > limit or limit == math.inf or chord_error > 1 or min(a.size, b.size) < 2:
        return ordered / SLACK
    for step in range(2 * (WIDTH - 2)):
        a, b, a_boxes, b_boxes = b, a, b_boxes, a_boxes
        chunk, max_width = _CHUNK_ORDER[step // 2], _compute_max_width(b_boxes, settings)
        box_costs = _bound_cost(compute_squares_to_chunk(b_boxes, a_boxes, chunk), max_width, settings)
        bound += _refine_chunk(a, b, box_costs, chunk, settings, max_cost) / (2 * a.size)
        if bound > limit:
            break
    return bound / SLACK


KERNEL = Kernel(
    compute_distance,
    compute_bound,
    compute_constants,
    track_view.compute_max_segment_length,
    compute_refined_bound,
    covers_segments=True,
    aligns_chunks=True,
    statistic_within_length=True,
    write_query_summary=write_anchors,
)

"""Dynamic time warping: the minimum sum of distances along a warping path.

Long tracks are first compared on a coarse table of blocks of points. That gives a lower bound of the
remaining cost from each cell, and an approximate path. The best path in a band around that one is an upper
bound of the distance, and the final pass fills only the cells that could improve on it.
"""

import math
from typing import NamedTuple

import numpy as np

from contra_db.geometry.tracks import Floats, Ints
from contra_db.jit import inline
from contra_db.jit.simd_intrinsics import get_row_pointer, load, reduce_sum, splat, sqrt, store
from contra_db.jit.simd_types import WIDTH, Lanes
from contra_db.measures.kernels import envelope, track_view
from contra_db.measures.kernels.base import Kernel
from contra_db.measures.kernels.envelope import Envelope, compute_gaps, load_chunk_sizes
from contra_db.measures.kernels.track_view import SLACK, KernelSettings, TrackView, Vertices
from contra_db.measures.kernels.wavefront import make_dynamic_program

MIN_COARSE_SIZE = 800  # point count of the shorter track from which the coarse pass saves time
_BAND_RADIUS = 2  # in blocks
_MAX_LIMIT = 1e300  # replaces an infinite limit, since inf - inf is NaN


class _GuidedTrack(NamedTuple):
    """The track of the columns, with the results of the coarse pass."""

    track: TrackView
    block_size: int
    remaining_costs: Floats
    path: Ints  # from `_trace_coarse_path`
    band_radius: int  # cells more than this many blocks from `path` are skipped


@inline
def _compute_cell(
    diagonal: Lanes, up: Lanes, left: Lanes, p: Vertices, q: Vertices, settings: KernelSettings
) -> Lanes:
    """D[i, j] = d(a[i], b[j]) + min(D[i-1, j-1], D[i, j-1], D[i-1, j])."""
    return track_view.compute_distances(p, q, settings) + min(min(diagonal, left), up)


@inline
def _compute_block_boxes(track: TrackView, block_size: int) -> Floats:
    """Return a column per block: the low and high corners of the box around that block and the next."""
    block_count = (track.size - 1) // block_size + 1
    boxes = np.zeros((6, block_count + WIDTH))
    for axis in range(3):
        next_low, next_high = math.inf, -math.inf
        for block in range(block_count - 1, -1, -1):
            low, high = math.inf, -math.inf
            for index in range(block * block_size, min(block * block_size + block_size, track.size)):
                coordinate = track_view.get_field(track, axis, index)
                low, high = min(low, coordinate), max(high, coordinate)
            boxes[axis, block], boxes[axis + 3, block] = min(low, next_low), max(high, next_high)
            next_low, next_high = low, high
    return boxes


@inline
def _bound_remaining_costs(a: TrackView, b: TrackView, block_size: int) -> Floats:
    """For each block of `a` and block of `b`, bound the cost of a path after it pairs any of their points.

    The path's next `block_size` cells pair points of the two boxes, and advance at most one block on each
    track. It can end sooner only in the last two blocks of both. The table is padded below and to the right.
    """
    a_boxes, b_boxes = _compute_block_boxes(a, block_size), _compute_block_boxes(b, block_size)
    row_count, column_count = a_boxes.shape[1] - WIDTH, b_boxes.shape[1] - WIDTH
    table = np.empty((row_count + 1, column_count + WIDTH))
    for column in range(column_count + 1):
        table[row_count, column] = 0 if column == column_count else math.inf
    for row in range(row_count - 1, -1, -1):
        costs, below = get_row_pointer(table, row), get_row_pointer(table, row + 1)
        for first in range(0, column_count, WIDTH):
            square = splat(0)
            for axis in range(3):
                low = load(get_row_pointer(b_boxes, axis), first)
                high = load(get_row_pointer(b_boxes, axis + 3), first)
                gap = max(max(low - a_boxes[axis + 3, row], a_boxes[axis, row] - high), 0)
                square += gap * gap
            store(costs, first, sqrt(square) * block_size)
        if row >= row_count - 2:
            costs[column_count - 2] = costs[column_count - 1] = 0
        costs[column_count] = right = math.inf
        for column in range(column_count - 1, -1, -1):
            costs[column] = right = costs[column] + min(min(below[column], below[column + 1]), right)
    return table


@inline
def _trace_coarse_path(costs: Floats) -> Ints:
    """Return the column at which the cheapest path enters each row of `costs`, including the padding row."""
    path, column = np.zeros(len(costs), np.int64), 0
    for row in range(1, len(costs)):
        while costs[row - 1, column + 1] < min(costs[row, column], costs[row, column + 1]):
            column += 1
        column += costs[row, column + 1] <= costs[row, column]
        path[row] = column
    return path


@inline
def _get_remaining_cost(b: _GuidedTrack, row: int, column: int) -> float:
    top, bottom = max(row - WIDTH, 0) // b.block_size, min(row // b.block_size, len(b.path) - 2)
    left, right = max(column - WIDTH, 0) // b.block_size, min(column, b.track.size - 1) // b.block_size
    if right < b.path[top] - b.band_radius or left > b.path[bottom + 1] + b.band_radius:
        return math.inf
    costs = b.remaining_costs
    return min(costs[top, left], costs[top, right], costs[bottom, left], costs[bottom, right])


@inline
def _load_guided(b: _GuidedTrack, first: int, settings: KernelSettings) -> Vertices:
    return track_view.load_vertices(b.track, first, settings)


_fill_table = make_dynamic_program(_compute_cell)
_fill_band = make_dynamic_program(_compute_cell, load_columns=_load_guided, get_heuristic=_get_remaining_cost)


def compute_distance(a: TrackView, b: TrackView, settings: KernelSettings, limit: float) -> float:
    shape, infinity = (a.size, b.size), splat(math.inf)
    if a.size < MIN_COARSE_SIZE:
        return _fill_table(a, b, shape, splat(0), infinity, infinity, settings, limit)
    # Larger blocks shrink the coarse table, but leave more of the full table to fill.
    block_size, result = max(WIDTH, int((a.size * b.size) ** 0.25 / 5)), math.inf
    remaining_costs = _bound_remaining_costs(a, b, block_size)
    path = _trace_coarse_path(remaining_costs)
    for band_radius in (_BAND_RADIUS, b.size):
        guided = _GuidedTrack(b, block_size, remaining_costs, path, band_radius)
        upper_bound = SLACK * min(limit, result, _MAX_LIMIT)
        result = _fill_band(a, guided, shape, splat(0), infinity, infinity, settings, upper_bound)
    return result


def compute_bound(a: Envelope, b: Envelope, settings: KernelSettings, limit: float) -> float:
    """A path pairs the first points, the last points, and every other point at no less than its gap."""
    bound, endpoint_gaps = envelope.compute_bbox_lower_bound(a, b), envelope.compute_endpoint_gaps(a, b)
    for _ in range(2):
        if bound <= limit:
            bound = max(bound, reduce_sum(load_chunk_sizes(a) * max(endpoint_gaps, compute_gaps(a, b))))
        a, b = b, a
    return bound


KERNEL = Kernel(compute_distance, compute_bound)

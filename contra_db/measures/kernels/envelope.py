"""Envelopes: fixed-size summaries of a track or a set of tracks, from which lower bounds follow.

A track is split into WIDTH chunks: its first point, six ranges of inner points, and its last point. An
envelope holds a bounding box per chunk, and an interval for each of eight summary values. It is stored as
rows of WIDTH float32, minima first, all rounded outwards. The envelope of a set is thus the minimum of its
members' minima and the maximum of their maxima, and a bound between two envelopes holds for any two members.
"""

import math
from collections.abc import Sequence

import numpy as np
from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import types
from numba.core.types import Type
from numba.core.typing import Context

from contra_db.jit import inline
from contra_db.jit import simd_intrinsics as simd
from contra_db.jit.simd_intrinsics import iota, load, pack_xyz, splat, sqrt, where
from contra_db.jit.simd_types import (
    LANES,
    WIDTH,
    Lanes,
    Pointer,
    Vectors,
    broadcast_scalar,
    call_llvm,
    emit_extremum,
    intrinsic,
)

type Envelope = Pointer

# The offset of each row. A box corner takes three rows. CHUNK_SIZES is each chunk's minimum point count.
BOX_MIN, CHUNK_SIZES, SUMMARY_MIN, BOX_MAX, SUMMARY_MAX = (WIDTH * row for row in (0, 3, 4, 5, 8))
ENVELOPE_SIZE = 9 * WIDTH
QUERY_ENVELOPE_SIZE = ENVELOPE_SIZE + 8 * WIDTH  # with the rows of `Kernel.write_query_summary`
# The summary values are the six faces of the track's bounding box, its point count and `Kernel.statistic`.
POINT_COUNT, STATISTIC = 6, 7
_MIN_ACCURATE_SQUARE = 2.0**-100  # a smaller sum can have subnormal float32 terms


@inline
def get_chunk_range(size: int, chunk: int, covers_segments: bool) -> tuple[int, int, int]:
    """Return the first and last point in a chunk's box, and the number of points that the chunk represents.

    An empty chunk uses an adjacent point for its box. With `covers_segments`, inner boxes share endpoints.
    """
    if chunk == 0:
        return 0, 0, 1
    if chunk == WIDTH - 1:
        return size - 1, size - 1, min(1, size - 1)
    inner_count = max(0, size - 2)
    start, end = 1 + inner_count * (chunk - 1) // (WIDTH - 2), 1 + inner_count * chunk // (WIDTH - 2)
    if covers_segments:
        return 0 if chunk == 1 else min(start, size - 1), min(end, size - 1), end - start
    return min(start, end - 1), end - 1, end - start


@inline
def load_chunk_sizes(envelope: Envelope) -> Lanes:
    return load(envelope, CHUNK_SIZES)


@inline
def get_min_size(envelope: Envelope) -> float:
    return np.float64(envelope[SUMMARY_MIN + POINT_COUNT])


@inline
def get_max_size(envelope: Envelope) -> float:
    return np.float64(envelope[SUMMARY_MAX + POINT_COUNT])


@inline
def get_max_statistic(envelope: Envelope) -> float:
    return np.float64(envelope[SUMMARY_MAX + STATISTIC])


@inline
def compute_chunk_fractions(envelope: Envelope) -> Lanes:
    """Return a lower bound of the fraction of a track's points in each chunk."""
    chunk, inner_fraction = iota(0), (1 - (WIDTH - 1) / get_min_size(envelope)) / (WIDTH - 2)
    fractions = load_chunk_sizes(envelope) / get_max_size(envelope)
    return max(fractions, where((chunk > 0) & (chunk < WIDTH - 1), inner_fraction * (1 - 1e-9), 0))


@inline
def _compute_summary_gaps(a: Envelope, b: Envelope) -> Lanes:
    """Return the distance between the two intervals of each summary value."""
    below, above = load(b, SUMMARY_MIN) - load(a, SUMMARY_MAX), load(a, SUMMARY_MIN) - load(b, SUMMARY_MAX)
    return max(max(below, above), 0)


@inline
def compute_bbox_lower_bound(a: Envelope, b: Envelope) -> float:
    """Return the maximum distance between corresponding faces of the tracks' bounding boxes.

    Every face contains a point of its track, so some point is at least this far from the other track.
    """
    return simd.reduce_max(where(iota(0) < POINT_COUNT, _compute_summary_gaps(a, b), 0))


@inline
def compute_statistic_gap(a: Envelope, b: Envelope) -> float:
    return simd.extract_lane(_compute_summary_gaps(a, b), STATISTIC)


@inline
def load_vectors(envelope: Envelope, row: int) -> Vectors:
    return pack_xyz(load(envelope, row), load(envelope, row + WIDTH), load(envelope, row + 2 * WIDTH))


@inline
def compute_squares_to_box(envelope: Envelope, low: Vectors, high: Vectors) -> Lanes:
    """Return the squared distance from each chunk's box to the box from `low` to `high` in the same lane."""
    below = simd.unpack_xyz(low - load_vectors(envelope, BOX_MAX))
    above = simd.unpack_xyz(load_vectors(envelope, BOX_MIN) - high)
    x, y, z = max(below[0], above[0]), max(below[1], above[1]), max(below[2], above[2])
    gap = pack_xyz(max(x, 0), max(y, 0), max(z, 0))
    return gap @ gap


@intrinsic
def compute_squares_to_chunk(typing: Context, a: Type, b: Type, chunk: Type) -> simd.Definition:
    """Return the squared distance from each chunk's box of envelope `a` to one chunk's box of envelope `b`.

    Searches spend most of their time here, so it computes in float32. The boxes' margins exceed its rounding.
    """
    row_type = ir.VectorType(ir.FloatType(), WIDTH)

    def emit_ir(_: object, builder: IRBuilder, signature: object, values: Sequence[Value]) -> Value:
        a, b, chunk = values

        def load_corner(offset: int) -> tuple[Value, Value]:
            a_row, b_row = (builder.gep(pointer, [chunk.type(offset)]) for pointer in (a, b))
            a_values = builder.load(builder.bitcast(a_row, row_type.as_pointer()), align=4)
            return a_values, broadcast_scalar(builder, builder.load(builder.gep(b_row, [chunk])))

        squares = zero = row_type(None)
        for offset in range(0, 3 * WIDTH, WIDTH):
            (a_min, b_min), (a_max, b_max) = load_corner(BOX_MIN + offset), load_corner(BOX_MAX + offset)
            gaps = emit_extremum(">", builder, builder.fsub(b_min, a_max), builder.fsub(a_min, b_max))
            gaps = emit_extremum(">", builder, gaps, zero)
            squares = call_llvm("fmuladd", builder, gaps, gaps, squares)
        is_accurate = builder.fcmp_ordered(">", squares, row_type([_MIN_ACCURATE_SQUARE] * WIDTH))
        return builder.fpext(builder.select(is_accurate, squares, zero), LANES.llvm_type)

    return LANES(a, b, types.int64), emit_ir


@inline
def compute_squared_gaps(a: Envelope, b: Envelope) -> Lanes:
    squares = splat(math.inf)
    for chunk in range(WIDTH):
        squares = min(squares, compute_squares_to_chunk(a, b, chunk))
    return squares


@inline
def compute_gaps(a: Envelope, b: Envelope) -> Lanes:
    """Return for each chunk of `a` a lower bound of the distance from its points to `b`."""
    return sqrt(compute_squared_gaps(a, b))


@inline
def compute_squared_diagonal(a: Envelope, b: Envelope) -> float:
    """Return the squared diagonal of the bounding box of both envelopes."""
    square = 0.0
    for axis in range(3):
        high = max(a[SUMMARY_MAX + 3 + axis], b[SUMMARY_MAX + 3 + axis])
        square += (np.float64(high) - min(a[SUMMARY_MIN + axis], b[SUMMARY_MIN + axis])) ** 2
    return square


@inline
def compute_endpoint_gaps(a: Envelope, b: Envelope) -> Lanes:
    """Bound the distance between the first points in the first lane, and the last in the last; 0 between."""
    chunk, squares = iota(0), compute_squares_to_box(a, load_vectors(b, BOX_MIN), load_vectors(b, BOX_MAX))
    return where((chunk == 0) | (chunk == WIDTH - 1), sqrt(squares), 0)

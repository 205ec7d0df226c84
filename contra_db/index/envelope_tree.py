"""Compute the envelopes that measures/kernels/envelope.py defines, for trips and as a tree over them."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numba import types
from numpy.typing import NDArray

from contra_db.concurrency import run_parallel
from contra_db.geometry import EARTH_RADIUS
from contra_db.geometry.tracks import Floats, Ints, compute_offsets
from contra_db.index import BLOCK_SIZE, make_block_offsets
from contra_db.index.partition import compute_kd_order
from contra_db.jit import (
    CANCEL_FLAG,
    FLOAT_MATRIX,
    FLOATS,
    INTS,
    CancelFlag,
    call_cancellable,
    compiled_for,
    inline,
    make_readonly_array_type,
)
from contra_db.jit.simd_intrinsics import (
    call_address,
    get_row_pointer,
    iota,
    reduce_max,
    reduce_min,
    splat,
    where,
)
from contra_db.jit.simd_types import WIDTH
from contra_db.measures import Metric
from contra_db.measures.kernels import (
    get_kernel,
    get_query_summary_address,
    get_statistic_address,
    make_track_view,
    pack_settings,
    unpack_settings,
)
from contra_db.measures.kernels.envelope import (
    BOX_MAX,
    BOX_MIN,
    CHUNK_SIZES,
    ENVELOPE_SIZE,
    POINT_COUNT,
    QUERY_ENVELOPE_SIZE,
    STATISTIC,
    SUMMARY_MAX,
    SUMMARY_MIN,
    get_chunk_range,
)
from contra_db.measures.kernels.track_view import (
    KernelSettings,
    TrackView,
    compute_max_segment_length,
    load_field,
)
from contra_db.measures.point_batch import PointBatch

_TASK_TRACKS = 20_000
# The shape of a tree that groups trips by their chunks, and the trip count from which that repays its cost.
_REGROUPED_LEAF_SIZE, _REGROUPED_FAN_OUT, _REGROUPED_SPLIT_LEVEL, _MIN_REGROUPED_TRIPS = 8, 4, 3, 50_000
_SAMPLE_SIZE = 16  # points from which the variance of a node's axes is estimated
_MAX_EXACT_COUNT = 2**24  # float32 represents every integer up to this
_RELATIVE_MARGIN = 2.0**-22  # exceeds float32's rounding error; the excess covers that of the kernels

Envelopes = NDArray[np.float32]  # one envelope in each row
ENVELOPES_TYPE = make_readonly_array_type(types.float32, 2)


class EnvelopeTree(NamedTuple):
    """The nodes are the trips, then blocks of trips, then groups of similar nodes. The root comes last.

    The children of node `trip_count + n` are `children[child_offsets[n]:child_offsets[n + 1]]`.
    """

    envelopes: Envelopes
    min_ranks: Ints  # this and the next are over the trips below each node
    max_positions: Ints
    child_offsets: Ints
    children: Ints
    split_range: Ints  # the start and end of the level whose nodes are divided among a query's threads
    is_regrouped: bool  # whether trips are grouped by their chunks


def compute_envelopes(
    metric: Metric, points: PointBatch, rows: Ints, out: Envelopes | None = None, cover_segments: bool = False
) -> Envelopes:
    """Return the envelopes of `points[rows]`. `cover_segments` bounds the segments under any metric."""
    envelopes = np.empty((len(rows), ENVELOPE_SIZE), np.float32) if out is None else out
    cover_segments = cover_segments or get_kernel(metric.name).covers_segments
    summary_address = get_query_summary_address(metric) if envelopes.shape[1] == QUERY_ENVELOPE_SIZE else 0
    arguments = (
        summary_address,
        get_statistic_address(metric),
        pack_settings(metric),
        cover_segments,
        points.values,
    )

    def fill_batch(start: int) -> None:
        batch = slice(start, start + _TASK_TRACKS)
        call_cancellable(_fill_envelopes, *arguments, points.offsets, rows[batch], envelopes[batch])

    run_parallel(fill_batch, range(0, len(rows), _TASK_TRACKS))
    return envelopes


def compute_query_envelopes(metric: Metric, queries: PointBatch, rows: Ints) -> Envelopes:
    """Return the envelopes of `queries[rows]`, each followed by the kernel's summary of that query."""
    return compute_envelopes(metric, queries, rows, np.empty((len(rows), QUERY_ENVELOPE_SIZE), np.float32))


def merge_envelopes(envelopes: Envelopes, block_offsets: Ints) -> Envelopes:
    """Return the union of the envelopes in each block."""
    unions = np.empty((len(block_offsets) - 1, ENVELOPE_SIZE), np.float32)
    _fill_unions(envelopes, np.arange(block_offsets[-1]), block_offsets, unions)
    return unions


def build_tree(metric: Metric, points: PointBatch, block_offsets: Ints, id_ranks: Ints) -> EnvelopeTree:
    """The blocks are those of `block_offsets`, except in a large tree under `Kernel.aligns_chunks`."""
    trip_count, offsets = len(points), np.ascontiguousarray(block_offsets, np.int64)
    fan_out, split_level = BLOCK_SIZE, 0
    if is_regrouped := get_kernel(metric.name).aligns_chunks and trip_count >= _MIN_REGROUPED_TRIPS:
        offsets = make_block_offsets(_REGROUPED_LEAF_SIZE, trip_count)
        fan_out, split_level = _REGROUPED_FAN_OUT, _REGROUPED_SPLIT_LEVEL
    level_sizes = [len(offsets) - 1]
    while level_sizes[-1] > 1 or len(level_sizes) <= split_level:
        level_sizes.append(-(-level_sizes[-1] // fan_out))
    level_starts = trip_count + compute_offsets(np.array(level_sizes))
    envelopes = np.empty((level_starts[-1], ENVELOPE_SIZE), np.float32)
    min_ranks, max_positions = np.asarray(id_ranks, np.int64), np.arange(trip_count)
    trips = compute_envelopes(metric, points, max_positions, envelopes[:trip_count])
    children = _order_by_chunks(trips) if is_regrouped else max_positions
    children_by_level, child_counts = [children[:0]], [children[:0]]
    for start, end in pairwise(level_starts if trip_count else []):
        level = envelopes[start:end]
        _fill_unions(envelopes, children, offsets, level)
        min_ranks = np.append(min_ranks, np.minimum.reduceat(min_ranks[children], offsets[:-1]))
        max_positions = np.append(max_positions, np.maximum.reduceat(max_positions[children], offsets[:-1]))
        children_by_level.append(children)
        child_counts.append(np.diff(offsets))
        children = start + (np.arange(len(level)) if is_regrouped else _order_by_faces(level))
        offsets = make_block_offsets(fan_out, len(level))
    child_offsets, children = compute_offsets(np.concatenate(child_counts)), np.concatenate(children_by_level)
    split_range = level_starts[split_level : split_level + 2]
    return EnvelopeTree(
        envelopes, min_ranks, max_positions, child_offsets, children, split_range, is_regrouped
    )


def _order_by_faces(envelopes: Envelopes) -> Ints:
    low, high = (envelopes[:, start : start + POINT_COUNT] for start in (SUMMARY_MIN, SUMMARY_MAX))
    return compute_kd_order(low.astype(np.float64) + high)


def _order_by_chunks(envelopes: Envelopes) -> Ints:
    """Return the leaf order of a k-d tree over the chunks' centers, in which subtree sizes are powers of two.

    Unlike `compute_kd_order`, this splits all nodes of a level at once, as small leaves require.
    """
    centers = envelopes[:, BOX_MIN:CHUNK_SIZES] + envelopes[:, BOX_MAX:SUMMARY_MAX]
    order, left_size = np.arange(len(centers)), 1 << len(centers).bit_length()
    while (left_size := left_size // 2) >= _REGROUPED_LEAF_SIZE:
        full_nodes, last_node = np.split(order, [len(order) - len(order) % (2 * left_size)])
        for nodes in (full_nodes.reshape(-1, 2 * left_size), last_node[None]):
            if nodes.shape[1] > left_size:
                sample = centers[nodes[:, :: max(2, nodes.shape[1] // _SAMPLE_SIZE)].T]
                keys = centers[nodes, sample.var(axis=0).argmax(axis=1)[:, None]]
                nodes[:] = np.take_along_axis(nodes, keys.argpartition(left_size), axis=1)
    return order


@compiled_for(ENVELOPES_TYPE, INTS, INTS, types.float32[:, ::1])
def _fill_unions(envelopes: Envelopes, children: Ints, child_offsets: Ints, parents: Envelopes) -> None:
    for node in range(len(parents)):
        parent = parents[node]
        parent[:BOX_MAX], parent[BOX_MAX:] = math.inf, -math.inf
        for index in range(child_offsets[node], child_offsets[node + 1]):
            child = envelopes[children[index]]
            for field in range(BOX_MAX):
                parent[field] = min(parent[field], child[field])
            for field in range(BOX_MAX, ENVELOPE_SIZE):
                parent[field] = max(parent[field], child[field])


@inline
def _compute_range(view: TrackView, axis: int, first: int, last: int) -> tuple[float, float]:
    """Return the minimum and maximum coordinate of the points from `first` to `last`, inclusive."""
    low, high = splat(math.inf), splat(-math.inf)
    for index in range(first, last + 1, WIDTH):
        values = load_field(view, axis, index)
        low, high = where(iota(index) <= last, (min(low, values), max(high, values)), (low, high))
    return reduce_min(low), reduce_max(high)


@inline
def _compute_max_sagitta(view: TrackView, settings: KernelSettings) -> float:
    """Return an upper bound of R (1 - cos(angle / 2)), by which an arc can leave the box around its ends."""
    return compute_max_segment_length(view, settings) ** 2 / (8 * EARTH_RADIUS)


@compiled_for(
    CANCEL_FLAG, *[types.int64] * 2, FLOATS, types.boolean, FLOAT_MATRIX, INTS, INTS, types.float32[:, ::1]
)
def _fill_envelopes(
    cancel_flag: CancelFlag,
    summary_address: int,
    statistic_address: int,
    packed: Floats,
    cover_segments: bool,
    values: Floats,
    offsets: Ints,
    rows: Ints,
    envelopes: Envelopes,
) -> None:
    settings = unpack_settings(packed, cancel_flag)
    for index in range(len(rows)):
        view = make_track_view(values, offsets, rows[index])
        sagitta = _compute_max_sagitta(view, settings) if cover_segments and settings.spherical else 0.0
        for axis in range(3):
            track_low, track_high = _compute_range(view, axis, 0, view.size - 1)
            margin = _RELATIVE_MARGIN * (max(-track_low, track_high) + sagitta) + 1e-30
            for chunk in range(WIDTH):
                first, last, size = get_chunk_range(view.size, chunk, cover_segments)
                low, high = _compute_range(view, axis, first, last)
                padding = margin + (sagitta if last > first else 0.0)
                envelopes[index, BOX_MIN + WIDTH * axis + chunk] = low - padding
                envelopes[index, BOX_MAX + WIDTH * axis + chunk] = high + padding
                envelopes[index, CHUNK_SIZES + chunk] = min(size, _MAX_EXACT_COUNT)
            for face, value in ((axis, track_low), (axis + 3, track_high)):
                envelopes[index, SUMMARY_MIN + face] = value - margin - sagitta
                envelopes[index, SUMMARY_MAX + face] = value + margin + sagitta
        statistic = call_address(statistic_address, (view, settings)) if statistic_address else 0.0
        envelopes[index, SUMMARY_MIN + STATISTIC] = statistic * (1 - _RELATIVE_MARGIN)
        envelopes[index, SUMMARY_MAX + STATISTIC] = statistic * (1 + _RELATIVE_MARGIN)
        count_factor = 1 if view.size <= _MAX_EXACT_COUNT else 1 + _RELATIVE_MARGIN
        envelopes[index, SUMMARY_MIN + POINT_COUNT] = min(view.size, _MAX_EXACT_COUNT)
        envelopes[index, SUMMARY_MAX + POINT_COUNT] = view.size * count_factor
        if summary_address:
            call_address(summary_address, (view, get_row_pointer(envelopes, index), settings))

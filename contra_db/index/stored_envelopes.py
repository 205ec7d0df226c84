"""The envelopes in the file, with which a search prunes trips before reading them.

Each block has a full envelope. A trip's envelope lies inside that of its block, and is stored as insets: each
value is quantized to 64ths of the distance from the block's limit to the opposite limit, rounded outwards.
The insets of one lane share a 64-bit word, with six bits for each row of the envelope, lowest bits first.
"""

import math
import threading
from typing import NamedTuple, Self

import numpy as np

from contra_db.geometry import EARTH_RADIUS
from contra_db.geometry.tracks import Flags, Floats, Ints, Tracks
from contra_db.index import BLOCK_SIZE, BlockPriorities, make_block_offsets
from contra_db.index.envelope_tree import (
    Envelopes,
    compute_envelopes,
    compute_query_envelopes,
    merge_envelopes,
)
from contra_db.index.shard_reader import ENVELOPES, TILES, RowBatch, StoredShard
from contra_db.jit import CancelFlag, call_cancellable, compiled, inline
from contra_db.jit.simd_intrinsics import call_address, get_row_pointer
from contra_db.jit.simd_types import WIDTH
from contra_db.measures import Metric, configure
from contra_db.measures.kernels import get_bound_address, get_kernel, pack_settings, unpack_settings
from contra_db.measures.kernels.envelope import (
    BOX_MAX,
    BOX_MIN,
    CHUNK_SIZES,
    ENVELOPE_SIZE,
    POINT_COUNT,
    STATISTIC,
    SUMMARY_MAX,
    SUMMARY_MIN,
    compute_bbox_lower_bound,
)
from contra_db.measures.point_batch import PointBatch, prepare_points
from contra_db.measures.registry import SIMPLIFICATION
from contra_db.storage import arrow

_UNBOUNDED_STATISTIC = 1e30  # finite, so that it can be divided into quantization steps
_INSET_BITS = 6
_INSET_LEVELS = 1 << _INSET_BITS

Insets = Ints  # WIDTH words for each trip


class InsetCache:
    """The insets of the blocks that searches have read from a shard, in the order of reading."""

    def __init__(self, block_count: int) -> None:
        self.insets = np.zeros((block_count * BLOCK_SIZE, WIDTH), np.int64)  # the OS allocates pages on write
        self._first_rows, self._row_count, self._lock = np.full(block_count, -1), 0, threading.Lock()

    @property
    def nbytes(self) -> int:
        return self.insets[: self._row_count].nbytes

    def load_blocks(self, shard: StoredShard, blocks: Ints) -> Ints:
        """Read the `blocks` that are not cached yet. Return the first row of each block in `insets`."""
        with self._lock:
            if len(missing := blocks[self._first_rows[blocks] < 0]):
                end, rows = self._row_count, shard.get_block_rows(missing)
                for batch in shard.read_batches(TILES, ["sketch"], RowBatch.decode_insets, rows):
                    self.insets[end : end + len(batch)], end = batch, end + len(batch)
                self._first_rows[missing] = self._row_count + BLOCK_SIZE * np.arange(len(missing))
                self._row_count += BLOCK_SIZE * len(missing)
            return self._first_rows[blocks]


class EnvelopeFilter(NamedTuple):
    """One envelope for each block: the `BlockFilter` of every measure except Contra."""

    metric: Metric
    envelopes: Envelopes
    inset_cache: InsetCache | None = None  # without it, only whole blocks are pruned

    @classmethod
    def from_shard(cls, metric: Metric, shard: StoredShard) -> Self:
        """Read the envelopes, which serve all metrics, and widen the limits that `metric` invalidates."""
        blocks, table = shard.read_block_table(ENVELOPES, "sketch")
        envelopes = np.empty((shard.block_count, ENVELOPE_SIZE), np.float32)
        envelopes[blocks] = arrow.to_matrix(table["sketch"], np.float32)
        if not get_kernel(metric.name).statistic_within_length:
            envelopes[:, SUMMARY_MAX + STATISTIC] = _UNBOUNDED_STATISTIC
        if any(metric.options[parameter.name] is not None for parameter in SIMPLIFICATION):
            _widen_for_simplification(envelopes, metric.planar)
            return cls(metric, envelopes)
        return cls(metric, envelopes, InsetCache(shard.block_count))

    def compute_priorities(self, queries: PointBatch, limits: Floats, block_mask: Flags) -> BlockPriorities:
        return call_cancellable(_compute_priorities, *self._make_arguments(queries), limits, block_mask)

    def select_candidates(
        self, shard: StoredShard, blocks: Ints, queries: PointBatch, limits: Floats
    ) -> Flags:
        if self.inset_cache is None or limits.max() == math.inf:
            return np.ones((len(blocks), BLOCK_SIZE), np.bool_)
        first_rows, insets = self.inset_cache.load_blocks(shard, blocks), self.inset_cache.insets
        return call_cancellable(
            _select_candidates, *self._make_arguments(queries), limits, blocks, first_rows, insets
        )

    def _make_arguments(self, queries: PointBatch) -> tuple[int, Floats, Envelopes, Envelopes]:
        query_envelopes = compute_query_envelopes(self.metric, queries, np.arange(len(queries)))
        return get_bound_address(self.metric), pack_settings(self.metric), query_envelopes, self.envelopes


def _widen_for_simplification(envelopes: Envelopes, planar: bool) -> None:
    """A simplified track keeps its endpoints, and leaves its box only by the sagitta of a new, longer arc."""
    low, high = envelopes[:, SUMMARY_MIN:][:, :3].copy(), envelopes[:, SUMMARY_MAX + 3 :][:, :3].copy()
    if not planar:
        sagitta = ((high - low) ** 2).sum(axis=1, keepdims=True) / np.float32(3.9 * EARTH_RADIUS) + 1
        low -= sagitta
        high += sagitta
    for chunks, faces, corner in ((BOX_MIN, SUMMARY_MIN, low), (BOX_MAX, SUMMARY_MAX, high)):
        envelopes[:, faces : faces + POINT_COUNT] = np.tile(corner, 2)
        for axis in range(3):
            envelopes[:, chunks + WIDTH * axis + 1 : chunks + WIDTH * (axis + 1) - 1] = corner[:, [axis]]
    envelopes[:, CHUNK_SIZES + 1 : CHUNK_SIZES + WIDTH - 1] = 0
    envelopes[:, SUMMARY_MIN + POINT_COUNT] = np.minimum(envelopes[:, SUMMARY_MIN + POINT_COUNT], 2)


@compiled
def _compute_priorities(
    cancel_flag: CancelFlag,
    bound_address: int,
    packed: Floats,
    queries: Envelopes,
    blocks: Envelopes,
    limits: Floats,
    block_mask: Flags,
) -> BlockPriorities:
    """A block's priority is the largest difference between its box faces and the query's, as in the tree."""
    by_block, by_query = np.full(len(blocks), math.inf), np.full(len(queries), math.inf)
    settings = unpack_settings(packed, cancel_flag)
    for query in range(len(queries)):
        query_envelope, limit = get_row_pointer(queries, query), limits[query]
        for block in range(0 if cancel_flag[0] else len(blocks)):
            envelope = get_row_pointer(blocks, block)
            if block_mask[block] and (
                limit == math.inf
                or call_address(bound_address, (query_envelope, envelope, settings, limit)) <= limit
            ):
                priority = compute_bbox_lower_bound(query_envelope, envelope)
                by_block[block] = min(by_block[block], priority)
                by_query[query] = min(by_query[query], priority)
    return BlockPriorities(by_block, by_query)


@inline
def _fill_steps(envelope: Envelopes, steps: Floats) -> None:
    """Set each field's quantization step. Steps are rounded to float32, so that their multiples are exact."""
    for low, high, count in ((BOX_MIN, BOX_MAX, 3 * WIDTH), (SUMMARY_MIN, SUMMARY_MAX, WIDTH)):
        for field in range(count):
            step = np.float32((envelope[high + field] - envelope[low + field]) / _INSET_LEVELS)
            steps[low + field], steps[high + field] = step, -step
    step = np.ceil(envelope[SUMMARY_MAX + POINT_COUNT] / (_INSET_LEVELS * (WIDTH - 2)))
    for field in range(CHUNK_SIZES, CHUNK_SIZES + WIDTH):
        steps[field] = step


@inline
def _apply_inset(block_value: float, inset: float, step: float) -> np.float32:
    return np.float32(block_value + np.float64(inset) * step)


@compiled
def _select_candidates(
    cancel_flag: CancelFlag,
    bound_address: int,
    packed: Floats,
    queries: Envelopes,
    envelopes: Envelopes,
    limits: Floats,
    blocks: Ints,
    first_rows: Ints,
    insets: Insets,
) -> Flags:
    mask, settings = np.zeros((len(blocks), BLOCK_SIZE), np.bool_), unpack_settings(packed, cancel_flag)
    steps, trips = np.empty(ENVELOPE_SIZE), np.empty((BLOCK_SIZE, ENVELOPE_SIZE), np.float32)
    for index in range(len(blocks)):
        block_envelope, first_row = envelopes[blocks[index]], first_rows[index]
        _fill_steps(block_envelope, steps)
        for trip in range(BLOCK_SIZE):
            for field in range(ENVELOPE_SIZE):
                word, shift = insets[first_row + trip, field % WIDTH], _INSET_BITS * (field // WIDTH)
                inset = (word >> shift) % _INSET_LEVELS
                trips[trip, field] = _apply_inset(block_envelope[field], inset, steps[field])
        for query in range(0 if cancel_flag[0] else len(queries)):
            query_envelope, limit = get_row_pointer(queries, query), limits[query]
            envelope = get_row_pointer(envelopes, blocks[index])
            if call_address(bound_address, (query_envelope, envelope, settings, limit)) <= limit:
                for trip in range(BLOCK_SIZE):
                    if not mask[index, trip]:
                        arguments = query_envelope, get_row_pointer(trips, trip), settings, limit
                        mask[index, trip] = call_address(bound_address, arguments) <= limit
    return mask


def encode_envelopes(tracks: Tracks) -> tuple[Envelopes, Insets]:
    """Return the blocks' envelopes and the trips' insets. They bound the segments and the length."""
    metric = configure("edwp", planar=tracks.planar)
    points, rows = prepare_points(metric, tracks), np.arange(len(tracks))
    trips = compute_envelopes(metric, points, rows, cover_segments=True)
    trips[:, SUMMARY_MIN + STATISTIC] = 0
    blocks = merge_envelopes(trips, make_block_offsets(BLOCK_SIZE, len(tracks)))
    return blocks, _compute_insets(trips, blocks)


@compiled
def _compute_insets(trips: Envelopes, blocks: Envelopes) -> Insets:
    insets, steps = np.zeros((len(trips), WIDTH), np.int64), np.empty(ENVELOPE_SIZE)
    for trip in range(len(trips)):
        block_envelope, envelope = blocks[trip // BLOCK_SIZE], trips[trip]
        if trip % BLOCK_SIZE == 0:
            _fill_steps(block_envelope, steps)
        for field in range(ENVELOPE_SIZE):
            block_value, step = block_envelope[field], steps[field]
            ratio = (np.float64(envelope[field]) - block_value) / step
            inset = np.floor(min(ratio, _INSET_LEVELS - 1)) if ratio > 0 else 0.0  # a step of 0 gives NaN
            overshoots = (_apply_inset(block_value, inset, step) - envelope[field]) * step > 0
            insets[trip, field % WIDTH] |= np.int64(inset - overshoots) << _INSET_BITS * (field // WIDTH)
    return insets

"""Contra's features in compiled code: equations 1 to 3 of the paper on bit masks.

A tile is 8 x 8 cells. Its layer at level l is a 64-bit mask of the cells whose pooled count exceeds l.
sql/index.sql documents the encoding.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from contra_db.geometry import tracks
from contra_db.geometry.coordinates import get_max_point_count
from contra_db.geometry.tracks import Floats, Ints
from contra_db.jit import compiled, inline
from contra_db.jit.algorithms import find_slot, make_hash_table
from contra_db.jit.simd_intrinsics import popcount
from contra_db.measures.contra.grid import compute_column, compute_row, compute_strip_width

type Masks = NDArray[np.int64]  # signed, because numba converts mixed signed and unsigned arithmetic to float
type _RowMasks = NDArray[np.int32]

VALUE_SCALE = 2**36  # values are summed in fixed point, as integer multiples of 1 / VALUE_SCALE
LEVEL_SHIFT, ROW_SHIFT, TILE_BIAS = 56, 28, 2**27  # the bias makes a tile's row and column non-negative
# The increment of a cell's value for each level that contains it.
LEVEL_WEIGHTS = np.diff([0] + [round(VALUE_SCALE / (1 + math.exp(-count))) for count in range(1, 65)])


class TileArrays(NamedTuple):
    """The fields of `Tiles`, as a tuple that compiled code accepts."""

    layers: Ints
    masks: Masks
    offsets: Ints
    cells: Ints
    totals: Ints


@dataclass(frozen=True)
class Tiles:
    """The features of many tracks. Track i has `layers[offsets[i]:offsets[i + 1]]`, in ascending order."""

    layers: Ints
    masks: Masks
    offsets: Ints
    cells: Ints  # the number of feature cells of each track
    totals: Ints  # the sum of their values

    @classmethod
    def from_points(cls, xy: Floats, offsets: Ints, cell_size: float, radius: int, planar: bool) -> Self:
        """Compute the features of tracks. `radius` is the kernel size minus one."""
        keys, starts, occupied = _mark_cells(xy, offsets, cell_size, radius, planar)
        return cls(*_build_layers(keys, starts, occupied, _sort_keys(keys, starts), radius))

    def __len__(self) -> int:
        return len(self.cells)

    @property
    def arrays(self) -> TileArrays:
        return TileArrays(self.layers, self.masks, self.offsets, self.cells, self.totals)

    def take(self, rows: Ints) -> Self:
        index, offsets = tracks.gather_ranges(self.offsets, rows)
        return type(self)(self.layers[index], self.masks[index], offsets, self.cells[rows], self.totals[rows])

    @classmethod
    def concatenate(cls, batches: list[Self]) -> Self:
        """Concatenate `batches`. Empties the list, to free each batch once it is copied."""
        offsets = tracks.concatenate_offsets(batches)
        layers, masks, *sums = tracks.concatenate_and_release(batches, "layers", "masks", "cells", "totals")
        return cls(layers, masks, offsets, sums[0], sums[1])


@compiled
def _mark_cells(
    xy: Floats, offsets: Ints, cell_size: float, radius: int, planar: bool
) -> tuple[Ints, Ints, _RowMasks]:
    """Equation 1. Return the key of every tile within `radius` cells of a point, and its occupied cells.

    Bit c of `occupied[tile, r]` is the cell r - radius rows and c - radius columns from the tile's corner.
    Track i has the tiles from `starts[i]` to `starts[i + 1]`.
    """
    max_tiles_per_point = (2 + (2 * radius - 1) // 8) ** 2
    table = make_hash_table(max_tiles_per_point * get_max_point_count(offsets), -1)
    keys = np.empty(max_tiles_per_point * len(xy), np.int64)  # untouched pages use no memory
    occupied = np.empty((len(keys), 8 + 2 * radius), np.int32)
    starts = np.zeros(len(offsets), np.int64)
    # A direct-mapped cache of strip widths, each of which costs a cosine.
    cached_strips, cached_widths = np.full(64, 2**62), np.zeros(64, np.int64)
    tile_count = 0
    for track in range(len(offsets) - 1):
        for point in range(offsets[track], offsets[track + 1]):
            row = compute_row(xy[point, 1], cell_size, planar)
            for strip in range((row - radius) >> 3, ((row + radius) >> 3) + 1):
                if not planar and cached_strips[strip & 63] != strip:
                    cached_strips[strip & 63] = strip
                    cached_widths[strip & 63] = compute_strip_width(strip, cell_size)
                width = cached_widths[strip & 63]
                column = compute_column(xy[point, 0], cell_size, width)
                for tile_x in range((column - radius) >> 3, ((column + radius) >> 3) + 1):
                    wrapped_x = tile_x % (width >> 3) if width and not 0 <= tile_x < width >> 3 else tile_x
                    key = (strip + TILE_BIAS) << ROW_SHIFT | (wrapped_x + TILE_BIAS)
                    slot = find_slot(table, keys, key, starts[track])
                    if table[slot] < starts[track]:
                        table[slot], keys[tile_count] = tile_count, key
                        for mask_row in range(occupied.shape[1]):
                            occupied[tile_count, mask_row] = 0
                        tile_count += 1
                    occupied[table[slot], row - 8 * strip + radius] |= 1 << (column - 8 * tile_x + radius)
        starts[track + 1] = tile_count
    return keys[:tile_count], starts, occupied


@inline
def _convolve_tile(occupied: _RowMasks, tile: int, radius: int, counts: Ints) -> int:
    """Equation 2. Set bit c of `counts[l, r]` if the window that starts there has over l occupied cells.

    Returns the maximum count.
    """
    max_count = 0
    for row in range(8 + 2 * radius):
        remaining = occupied[tile, row] + 0  # widens it to 64 bits
        while remaining:
            bit = remaining & -remaining
            remaining ^= bit
            windows = (2 * bit - max(bit >> radius, 1)) & ((256 << radius) - 1)
            for top in range(max(0, row - radius), min(row + 1, 8 + radius)):
                carry, level = windows, 0  # a unary counter: a window that is set at a level carries over
                while carry:
                    counts[level, top], carry = counts[level, top] | carry, counts[level, top] & carry
                    level += 1
                max_count = max(max_count, level)
    return max_count


@inline
def _pool_level(counts: Ints, level: int, radius: int) -> int:
    """Equation 3 for one level: a maximum of counts is an OR of masks. Clears the level for the next tile."""
    mask = 0
    for row in range(8):
        vertical_union = window_union = 0
        for step in range(radius + 1):
            vertical_union |= counts[level, row + step]
        for step in range(radius + 1):
            window_union |= vertical_union >> step
        mask |= (window_union & 255) << (8 * row)
    for row in range(16):
        counts[level, row] = 0
    return mask


@compiled
def _build_layers(
    keys: Ints, starts: Ints, occupied: _RowMasks, order: Ints, radius: int
) -> tuple[Ints, ...]:
    """Convolve and pool every tile, and return the fields of `Tiles` with each track's tiles in `order`."""
    track_count, max_levels = len(starts) - 1, (radius + 1) ** 2
    pooled, level_counts = np.empty((max_levels, len(keys)), np.int64), np.empty(len(keys), np.int64)
    counts = np.zeros((max_levels, 16), np.int64)
    layer_count = 0
    for rank in range(len(keys)):
        level_counts[rank] = _convolve_tile(occupied, order[rank], radius, counts)
        layer_count += level_counts[rank]
        for level in range(level_counts[rank]):
            pooled[level, rank] = _pool_level(counts, level, radius)
    layers, masks = np.empty(layer_count, np.int64), np.empty(layer_count, np.int64)
    offsets = np.zeros(track_count + 1, np.int64)
    cells, totals = np.zeros(track_count, np.int64), np.zeros(track_count, np.int64)
    layer = 0
    for track in range(track_count):
        for level in range(max_levels):
            level_start = layer
            for rank in range(starts[track], starts[track + 1]):
                if level < level_counts[rank]:
                    layers[layer] = level << LEVEL_SHIFT | keys[order[rank]]
                    masks[layer] = pooled[level, rank]
                    cells[track] += popcount(masks[layer]) if level == 0 else 0
                    totals[track] += popcount(masks[layer]) * LEVEL_WEIGHTS[level]
                    layer += 1
            if layer == level_start:
                break
        offsets[track + 1] = layer
    return layers, masks, offsets, cells, totals


@compiled
def _sort_keys(keys: Ints, starts: Ints) -> Ints:
    """Return the permutation that sorts each track's keys. Shell sort suits short runs and compiles fast."""
    order = np.empty(len(keys), np.int64)
    for index in range(len(keys)):
        order[index] = index
    for track in range(len(starts) - 1):
        start, end = starts[track], starts[track + 1]
        gap = end - start
        while gap > 1:
            gap = gap * 4 // 9 | 1 if gap > 24 else 1
            for index in range(start + gap, end):
                tile, target = order[index], index
                while target - gap >= start and keys[order[target - gap]] > keys[tile]:
                    order[target] = order[target - gap]
                    target -= gap
                order[target] = tile
    return order

"""An inverted index from tiles to blocks, and the lower bound of the Contra distance that it gives.

A trip's footprint is its layers at level 0: the cells that it has, without their counts.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from contra_db.geometry.tracks import Flags, Floats, Ints, compute_offsets
from contra_db.index import BLOCK_SIZE, BlockPriorities
from contra_db.index.shard_reader import POSTINGS, StoredShard
from contra_db.jit import compiled, inline, inline_no_refcount
from contra_db.jit.algorithms import bisect_left, find_slot, make_hash_table
from contra_db.jit.simd_intrinsics import popcount
from contra_db.measures.contra.tiles import LEVEL_SHIFT, LEVEL_WEIGHTS, VALUE_SCALE, Masks, TileArrays, Tiles
from contra_db.storage import arrow

MIN_CELL_VALUE = int(LEVEL_WEIGHTS[0])  # the value of a cell with a count of 1
# The minimum cost of a cell that only one of two trips has, rounded down.
MIN_UNSHARED_COST = np.float32(MIN_CELL_VALUE / VALUE_SCALE * (1 - 1e-6))

type Int32s = NDArray[np.int32]  # for arrays that every search scans


class Postings(NamedTuple):
    """For each tile, the blocks that have cells in it: the `BlockFilter` of Contra."""

    tile_keys: Ints  # ascending; a tile's number is its index here
    offsets: Ints  # tile t has the entries `offsets[t]:offsets[t + 1]` of `blocks` and `masks`
    blocks: Int32s
    masks: Masks  # the union of the cells of the block's trips
    min_cells: Int32s  # by block: the range of its trips' cell counts
    max_cells: Int32s

    @classmethod
    def from_tiles(cls, tiles: Tiles, block_offsets: Ints) -> Self:
        return cls.from_footprints(*extract_footprints(tiles), tiles.cells, block_offsets)

    @classmethod
    def from_footprints(
        cls, offsets: Ints, keys: Ints, masks: Masks, cell_counts: Ints, block_offsets: Ints
    ) -> Self:
        min_cells = np.minimum.reduceat(cell_counts, block_offsets[:-1])
        max_cells = np.maximum.reduceat(cell_counts, block_offsets[:-1])
        keys, blocks, masks = _merge_masks(keys, masks, offsets[block_offsets])
        return cls._from_entries(keys, blocks, masks, min_cells, max_cells)

    @classmethod
    def from_shard(cls, shard: StoredShard) -> Self:
        blocks, table = shard.read_block_table(POSTINGS, "layer, mask, fewest, most")
        keys, masks, min_cells, max_cells = map(arrow.to_numpy, table.columns[1:])
        cell_ranges = np.zeros((2, shard.block_count), np.int64)
        cell_ranges[:, blocks] = min_cells, max_cells
        return cls._from_entries(keys, blocks, masks, *cell_ranges)

    @classmethod
    def _from_entries(cls, keys: Ints, blocks: Ints, masks: Masks, min_cells: Ints, max_cells: Ints) -> Self:
        order = np.argsort(keys, kind="stable")
        offsets = np.flatnonzero(np.diff(keys[order], prepend=-1, append=-1))
        cell_ranges = min_cells.astype(np.int32), max_cells.astype(np.int32)
        return cls(
            keys[order[offsets[:-1]]], offsets, blocks[order].astype(np.int32), masks[order], *cell_ranges
        )

    def compute_priorities(self, queries: Tiles, limits: Floats, block_mask: Flags) -> BlockPriorities:
        return _compute_priorities(self, queries.arrays, limits, block_mask)

    def select_candidates(self, shard: StoredShard, blocks: Ints, queries: Tiles, limits: Floats) -> Flags:
        """Select all trips: the file has no bound for a single trip that is cheaper than its tiles."""
        return np.ones((len(blocks), BLOCK_SIZE), np.bool_)


def extract_footprints(tiles: Tiles) -> tuple[Ints, Ints, Masks]:
    """Return the offsets by trip, the keys and the masks of all layers at level 0."""
    level_mask = tiles.layers < 1 << LEVEL_SHIFT
    counts = np.add.reduceat(level_mask, tiles.offsets[:-1], dtype=np.int32)
    return compute_offsets(counts), tiles.layers[level_mask], tiles.masks[level_mask]


@compiled
def _merge_masks(keys: Ints, masks: Masks, offsets: Ints) -> tuple[Ints, Ints, Masks]:
    """Group each block's layers by key. Return the key, the block and the OR of the masks of each group."""
    max_layers = 0
    for block in range(len(offsets) - 1):
        max_layers = max(max_layers, offsets[block + 1] - offsets[block])
    table, count = make_hash_table(max_layers, -1), 0
    group_keys, blocks, unions = np.empty_like(keys), np.empty_like(keys), np.empty_like(masks)
    for block in range(len(offsets) - 1):
        first_entry = count
        for layer in range(offsets[block], offsets[block + 1]):
            slot = find_slot(table, group_keys, keys[layer], first_entry)
            if table[slot] < first_entry:
                table[slot], group_keys[count], blocks[count], unions[count] = count, keys[layer], block, 0
                count += 1
            unions[table[slot]] |= masks[layer]
    return group_keys[:count], blocks[:count], unions[:count]


@inline
def find_footprint(tile_keys: Ints, queries: TileArrays, row: int) -> tuple[Ints, Masks]:
    """Return the tile numbers and masks of a query's footprint. A tile that no trip has gets -1."""
    start = end = queries.offsets[row]
    while end < queries.offsets[row + 1] and queries.layers[end] >> LEVEL_SHIFT == 0:
        end += 1
    tiles = np.empty(end - start, np.int64)
    for layer in range(len(tiles)):
        key = queries.layers[start + layer]
        tile = bisect_left(tile_keys, key, 0, len(tile_keys))
        tiles[layer] = tile if tile < len(tile_keys) and tile_keys[tile] == key else -1
    return tiles, queries.masks[start:end]


@compiled
def count_shared_cells(postings: Postings, tiles: Ints, masks: Masks, shared_counts: Int32s) -> None:
    """Set `shared_counts` to the number of cells that a query's footprint shares with each block."""
    _, offsets, blocks, unions, _, _ = postings
    shared_counts[:] = 0
    for layer in range(len(tiles)):
        tile, mask = tiles[layer], masks[layer]
        if tile >= 0:
            for entry in range(np.uint64(offsets[tile]), np.uint64(offsets[tile + 1])):
                shared_counts[np.uint32(blocks[entry])] += popcount(unions[entry] & mask)


@inline_no_refcount
def compute_block_bound(postings: Postings, block: int, query_cells: int, shared_count: int) -> np.float32:
    """Return a lower bound of the distance from a query to a block's trips; `inf` if no cell is shared."""
    shared = min(shared_count, postings.max_cells[np.uint64(block)])
    union = np.int32(query_cells + max(postings.min_cells[np.uint64(block)], shared) - shared)
    unshared = np.float32(np.int32(union - shared))
    return MIN_UNSHARED_COST * unshared / np.float32(union) if shared else np.float32(np.inf)


@compiled
def _compute_priorities(
    postings: Postings, queries: TileArrays, limits: Floats, block_mask: Flags
) -> BlockPriorities:
    by_block, by_query = np.full(len(block_mask), math.inf), np.full(len(limits), math.inf)
    shared_counts = np.empty(len(block_mask), np.int32)
    for query in range(len(limits)):
        count_shared_cells(postings, *find_footprint(postings.tile_keys, queries, query), shared_counts)
        for block in range(len(block_mask)):
            bound = compute_block_bound(postings, block, queries.cells[query], shared_counts[block])
            if block_mask[block] and bound <= limits[query]:
                by_block[block], by_query[query] = min(by_block[block], bound), min(by_query[query], bound)
    return BlockPriorities(by_block, by_query)

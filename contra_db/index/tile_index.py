"""Exact Contra search: prune blocks by the union of their cells, then trips by their shared cells."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from contra_db.geometry.tracks import Flags, Floats, Ints
from contra_db.index import Neighbors, top_k
from contra_db.index.postings import (
    MIN_CELL_VALUE,
    MIN_UNSHARED_COST,
    Int32s,
    Postings,
    compute_block_bound,
    count_shared_cells,
    extract_footprints,
    find_footprint,
)
from contra_db.index.shard_reader import StoredShard
from contra_db.jit import CancelFlag, call_cancellable, compiled, inline, inline_no_refcount
from contra_db.jit.algorithms import HashTable, bisect_right, find_slot, make_hash_table
from contra_db.jit.simd_intrinsics import (
    COUNT_BASE,
    add_common_bits,
    extract_lane,
    get_pointer,
    load,
    reduce_any,
    reduce_max,
    splat,
    where,
)
from contra_db.jit.simd_types import WIDTH, Mask
from contra_db.measures import Metric
from contra_db.measures.contra.distance import compute_tile_distance
from contra_db.measures.contra.tiles import LEVEL_SHIFT, LEVEL_WEIGHTS, VALUE_SCALE, Masks, TileArrays, Tiles

_BUCKET_COUNT = 256  # of the bucket queue that orders blocks by lower bound
_GROUPING_WINDOW = 128  # the number of upcoming queries from which a group is chosen
_TOLERANCE = 1e-9  # covers rounding errors in the bounds

type UInt32s = NDArray[np.uint32]
type Bounds = NDArray[np.float32]  # by block


class Footprints(NamedTuple):
    """The footprints of all trips, stored contiguously."""

    offsets: Ints
    tiles: UInt32s  # tile numbers, as in `Postings`
    masks: Masks


class Blocks(NamedTuple):
    offsets: Ints  # block b holds the positions `offsets[b]:offsets[b + 1]`
    min_ranks: Ints


class SearchParameters(NamedTuple):
    """All arrays except `mask` have an entry for each query, in search order."""

    k: int
    query_numbers: Ints  # identify the queries in the result
    rows: Ints
    limits: Floats
    excluded: Ints
    excluded_through: Ints
    mask: Flags  # empty if all trips are searched


class QueryGroup(NamedTuple):
    """Up to `WIDTH` queries, one in each lane, which share one pass over the trips.

    Each layer that any of them has is a row of `masks`. Row 0 is empty, and stands for all other layers.
    """

    masks: Floats  # 64-bit masks, reinterpreted as floats
    keys: Ints  # by row
    hash_table: HashTable  # from key to row
    tile_rows: UInt32s  # by tile number, the row of the tile's layer at level 0
    cells: Floats  # these three are by lane
    totals: Floats
    limits: Floats  # -1 in a lane without a query


@dataclass(init=False)
class TileIndex:
    """The `SearchIndex` of Contra. It finds only trips that share a cell with the query."""

    prepared: Tiles
    id_ranks: Ints
    blocks: Blocks
    postings: Postings
    footprints: Footprints

    def __init__(self, metric: Metric, prepared: Tiles, block_offsets: Ints, id_ranks: Ints) -> None:
        offsets, keys, masks = extract_footprints(prepared)
        self.prepared, self.id_ranks = prepared, id_ranks
        self.blocks = Blocks(block_offsets, np.minimum.reduceat(id_ranks, block_offsets[:-1]))
        self.postings = Postings.from_footprints(offsets, keys, masks, prepared.cells, block_offsets)
        tile_numbers = self.postings.tile_keys.searchsorted(keys).astype(np.uint32)
        self.footprints = Footprints(offsets, tile_numbers, masks)

    def find_neighbors(
        self,
        queries: Tiles,
        rows: Ints,
        *,
        k: int | None,
        within: float | Floats,
        excluded: Ints,
        mask: Flags | None,
        excluded_through: Ints | None,
    ) -> Neighbors:
        k, limits = min(k or len(self.prepared), len(self.prepared)), np.minimum(np.ones(len(rows)), within)
        excluded_through = np.full(len(rows), -1) if excluded_through is None else excluded_through
        mask = np.empty(0, np.bool_) if mask is None else mask
        order, window = np.arange(len(rows)), min(_GROUPING_WINDOW, len(self.blocks.min_ranks))
        if len(rows) > WIDTH:
            _order_by_similarity(queries.arrays, rows, order, window)
        by_query = rows[order], limits[order], excluded[order], excluded_through[order]
        index = self.prepared.arrays, self.id_ranks, self.blocks, self.postings, self.footprints
        arguments = *index, queries.arrays, SearchParameters(k, order, *by_query, mask)
        return call_cancellable(_search_queries, *arguments).sort_entries(self.id_ranks)

    def build_block_filter(self, block_offsets: Ints) -> Postings:
        return Postings.from_tiles(self.prepared, block_offsets)

    @staticmethod
    def read_block_filter(metric: Metric, shard: StoredShard) -> Postings:
        return Postings.from_shard(shard)


@compiled
def _order_by_similarity(queries: TileArrays, rows: Ints, order: Ints, window: int) -> None:
    """Permute `order` so that each group's first query is followed by its nearest among the next `window`."""
    distances = np.empty(window)
    for start in range(0, len(order), WIDTH):
        upcoming = order[start + 1 : start + 1 + window]
        for index, query in enumerate(upcoming):
            distances[index] = compute_tile_distance(queries, rows[order[start]], queries, rows[query])
        for target in range(min(WIDTH - 1, len(upcoming))):
            nearest = target
            for index in range(target, len(upcoming)):
                nearest = index if distances[index] < distances[nearest] else nearest
            upcoming[target], upcoming[nearest] = upcoming[nearest], upcoming[target]
            distances[nearest] = distances[target]


@compiled
def _build_group(queries: TileArrays, rows: Ints, limits: Floats, tile_rows: UInt32s) -> QueryGroup:
    max_rows = 1
    for row in rows:
        max_rows += queries.offsets[row + 1] - queries.offsets[row]
    masks, keys, count = np.zeros((max_rows, WIDTH), np.int64), np.zeros(max_rows, np.int64), 1
    table = make_hash_table(2 * max_rows, 0)  # sparse, since most lookups miss
    cells, totals, lane_limits = np.ones(WIDTH), np.ones(WIDTH), np.full(WIDTH, -1.0)
    for query, row in enumerate(rows):
        cells[query], totals[query] = queries.cells[row], queries.totals[row]
        lane_limits[query] = limits[query]
        for layer in range(queries.offsets[row], queries.offsets[row + 1]):
            slot = find_slot(table, keys, queries.layers[layer], 1)
            if table[slot] == 0:
                table[slot], keys[count], count = count, queries.layers[layer], count + 1
            masks[table[slot], query] = queries.masks[layer]
    return QueryGroup(masks.view(np.float64), keys, table, tile_rows, cells, totals, lane_limits)


@inline_no_refcount
def _find_row(group: QueryGroup, key: int) -> np.int64:
    return np.int64(group.hash_table[find_slot(group.hash_table, group.keys, key, 1)])


@compiled
def _update_bounds(bounds: Bounds, postings: Postings, query_cells: int, shared_counts: Int32s) -> None:
    """Set each block's entry of `bounds` to the minimum of itself and the bound for one more query."""
    for block in range(len(bounds)):
        bound = compute_block_bound(postings, block, query_cells, shared_counts[block])
        bounds[block] = min(bounds[block], bound)


@inline
def _build_queue(bounds: Bounds, limit: float, blocks: Blocks, positions: Ints) -> tuple[Ints, Ints]:
    """Link the blocks into buckets by lower bound. Return each bucket's first block, and each block's next.

    The blocks that hold the queries' own `positions` come first, because they soon give a tight limit.
    """
    heads, next_blocks = np.full(_BUCKET_COUNT, -1), np.empty(len(bounds), np.int64)
    query_blocks = [
        bisect_right(blocks.offsets, position, 0, len(bounds)) - 1 for position in positions if position >= 0
    ]
    for block in query_blocks:
        bounds[block] = np.inf
    for block in range(len(bounds)):
        if bounds[block] <= limit:
            bucket = int(bounds[block] * _BUCKET_COUNT)
            next_blocks[block], heads[bucket] = heads[bucket], block
    for block in query_blocks:
        if bounds[block]:
            next_blocks[block], heads[0], bounds[block] = heads[0], block, 0
    return heads, next_blocks


@inline_no_refcount
def _filter_by_cell_count(group: QueryGroup, max_shared: Floats, trip_cells: int) -> Mask:
    """Return the lanes whose limit a trip can meet if it shares at most `max_shared` of its `trip_cells`."""
    shared = min(load(get_pointer(max_shared), 0), trip_cells)
    union = load(get_pointer(group.cells), 0) + trip_cells - shared
    return (union - shared) * np.float64(MIN_UNSHARED_COST) <= union * load(get_pointer(group.limits), 0)


@inline_no_refcount
def _filter_by_layers(group: QueryGroup, trips: TileArrays, footprints: Footprints, trip: int) -> Mask:
    """Return the lanes whose limit a trip can meet, first by its footprint and then by all its layers."""
    masks, counts = get_pointer(group.masks), splat(COUNT_BASE)
    start, end = footprints.offsets[trip], footprints.offsets[trip + 1]
    for entry in range(np.uint64(start), np.uint64(end)):
        row = np.int64(group.tile_rows[footprints.tiles[entry]])
        counts = add_common_bits(counts, load(masks, WIDTH * row), footprints.masks[entry])
    shared, cells = counts - COUNT_BASE, load(get_pointer(group.cells), 0)
    totals, limits = load(get_pointer(group.totals), 0), load(get_pointer(group.limits), 0)
    union = cells + trips.cells[trip] - shared
    # The distance is within the limit if the layers above level 0 have the `required` value in common.
    max_difference = union * (limits + _TOLERANCE) * VALUE_SCALE
    required = (totals + trips.totals[trip] - max_difference) * 0.5 - shared * MIN_CELL_VALUE
    available = min(totals - cells * MIN_CELL_VALUE, trips.totals[trip] - MIN_CELL_VALUE * trips.cells[trip])
    lane_mask = (shared > 0) & (required <= available)
    if reduce_any(lane_mask):
        for layer in range(np.uint64(trips.offsets[trip] + end - start), np.uint64(trips.offsets[trip + 1])):
            key = trips.layers[layer]
            query_masks = load(masks, WIDTH * _find_row(group, key))
            counts = add_common_bits(splat(COUNT_BASE), query_masks, trips.masks[layer])
            required -= (counts - COUNT_BASE) * LEVEL_WEIGHTS[np.uint64(key >> LEVEL_SHIFT)]
    return lane_mask & (required <= 0)


@compiled
def _search_queries(
    cancel_flag: CancelFlag,
    trips: TileArrays,
    id_ranks: Ints,
    blocks: Blocks,
    postings: Postings,
    footprints: Footprints,
    queries: TileArrays,
    parameters: SearchParameters,
) -> Neighbors:
    k, query_numbers, all_rows, all_limits, all_excluded, all_excluded_through, mask = parameters
    heaps, results = (
        [top_k.make_heap(k, id_ranks) for _ in range(min(WIDTH, len(all_rows)))],
        top_k.make_result_list(),
    )
    tile_rows, block_count = np.zeros(len(postings.tile_keys), np.uint32), len(blocks.min_ranks)
    shared_counts, max_shared = np.empty((len(heaps), block_count), np.int32), np.zeros(WIDTH)
    for first in range(0, len(all_rows), WIDTH):
        rows, sizes = all_rows[first : first + WIDTH], np.zeros(WIDTH, np.int64)  # `sizes` of the heaps
        excluded, excluded_through = all_excluded[first:], all_excluded_through[first:]
        group = _build_group(queries, rows, all_limits[first : first + WIDTH], tile_rows)
        query_footprints = [find_footprint(postings.tile_keys, queries, row) for row in rows]
        bounds, limits = np.full(block_count, np.inf, np.float32), group.limits
        for query, row in enumerate(rows):
            count_shared_cells(postings, *query_footprints[query], shared_counts[query])
            _update_bounds(bounds, postings, queries.cells[row], shared_counts[query])
            for tile in query_footprints[query][0]:
                if tile >= 0:
                    tile_rows[tile] = _find_row(group, postings.tile_keys[tile])
        max_limit = reduce_max(load(get_pointer(limits), 0))
        heads, next_blocks = _build_queue(bounds, max_limit, blocks, excluded[:WIDTH])
        for bucket in range(_BUCKET_COUNT):
            next_block = heads[bucket]
            while next_block >= 0 and bucket <= reduce_max(load(get_pointer(limits), 0)) * _BUCKET_COUNT:
                block, next_block = next_block, next_blocks[next_block]
                start = end = blocks.offsets[block + 1]
                for query in range(len(rows)):
                    max_shared[query] = shared = shared_counts[query, block]
                    bound = compute_block_bound(postings, block, queries.cells[rows[query]], shared)
                    if not top_k.can_prune(
                        heaps[query], sizes[query], bound, blocks.min_ranks[block], limits[query]
                    ):
                        start = min(start, max(blocks.offsets[block], excluded_through[query] + 1))
                for trip in range(start, end):
                    if len(mask) and not mask[trip]:
                        continue
                    if not reduce_any(_filter_by_cell_count(group, max_shared, trips.cells[trip])):
                        continue
                    lane_mask = _filter_by_layers(group, trips, footprints, trip)
                    for query in range(len(rows) if reduce_any(lane_mask) else 0):
                        is_excluded = trip == excluded[query] or trip <= excluded_through[query]
                        if extract_lane(where(lane_mask, 1, 0), query) and not is_excluded:
                            distance = compute_tile_distance(queries, rows[query], trips, trip)
                            if distance <= limits[query]:
                                sizes[query] = top_k.push_candidate(
                                    heaps[query], sizes[query], distance, trip
                                )
                                if sizes[query] == k:
                                    limits[query] = heaps[query].distances[0]
        for query in range(len(rows)):
            for tile in query_footprints[query][0]:
                tile_rows[tile] = 0
            top_k.append_results(heaps[query], sizes[query], query_numbers[first + query], results)
        if cancel_flag[0]:
            break
    return top_k.to_neighbors(results)

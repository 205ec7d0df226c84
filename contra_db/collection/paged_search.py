"""Nearest-neighbor search over a collection that may be only partly in memory.

A page is a subset of one shard's trips, read and indexed. A search visits pages in turn, and each lowers the
distance limits for the next. A shard that is fully in memory is one page. For any other, the stored block
filter selects the trips that can be within the limits, and those are read in order of block priority.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from contra_db.collection.cache import DataSource, count_bytes
from contra_db.collection.shard import CacheEntry, Shard, rank_ids
from contra_db.collection.snapshot import Snapshot
from contra_db.concurrency import map_sequence
from contra_db.geometry.tracks import Flags, Floats, Ints, compute_offsets
from contra_db.index import BLOCK_SIZE, Neighbors
from contra_db.index.search_index import BlockFilter, SearchIndex, build_search_index, get_index_class
from contra_db.measures import Metric, Prepared

_FIRST_ROUND_FIXES = 100_000  # in the blocks that the first round of a search visits
_ROUND_GROWTH = 16
_MAX_PAGE_FIXES = 400_000
_PAGE_BYTES_PER_REQUEST = 1 << 25  # the page cache grows with use, so that a single search stays small


class QueryBatch(NamedTuple):
    """Query i ignores the position `excluded[i]` and all positions up to `excluded_through[i]`."""

    prepared: Prepared
    excluded: Ints
    excluded_through: Ints

    def take(self, rows: Ints) -> QueryBatch:
        return QueryBatch(self.prepared.take(rows), self.excluded[rows], self.excluded_through[rows])


class Page(NamedTuple):
    shard_start: int  # the position of the shard's first row
    shard_rows: Ints  # ascending
    search_index: SearchIndex

    @classmethod
    def from_rows(cls, shard: Shard, metric: Metric, rows: Ints) -> Self:
        prepared, id_ranks = shard.fetch_prepared(metric, rows), rank_ids(shard.fetch_ids(rows))
        return cls(shard.positions.start, rows, build_search_index(metric, prepared, id_ranks))

    def find_neighbors(
        self, queries: QueryBatch, k: int | None, limits: Floats, mask: Flags | None
    ) -> Neighbors:
        """`mask` is over the page's trips. Positions in `queries` and the result are the snapshot's."""
        floor_rows = self._find_floor_rows(queries.excluded)
        is_in_page = self.shard_start + self.shard_rows[floor_rows] == queries.excluded
        query, row, distance = self.search_index.find_neighbors(
            queries.prepared,
            np.arange(len(floor_rows)),
            k=k,
            within=limits,
            excluded=np.where(is_in_page, floor_rows, -1),
            mask=mask,
            excluded_through=self._find_floor_rows(queries.excluded_through),
        )
        return Neighbors(query, self.shard_start + self.shard_rows[row], distance)

    def _find_floor_rows(self, positions: Ints) -> Ints:
        """Return the index of the page's last trip at or before each position, or -1."""
        return self.shard_rows.searchsorted(positions - self.shard_start, "right") - 1


@dataclass
class TopKAccumulator:
    """Merges the neighbors from several pages, and lowers `limits` to each query's k-th distance.

    It keeps all trips that tie with the k-th until `get_result`.
    """

    k: int | None
    limits: Floats
    batches: list[Neighbors] = field(default_factory=list)
    page_count: int = 0

    def add_neighbors(self, neighbors: Neighbors) -> None:
        """`neighbors` must be sorted."""
        if not len(neighbors.query):
            return
        self.page_count += 1
        self.batches.append(neighbors)
        if self.k is not None:
            merged = self._merge_batches()
            is_kth = merged.compute_ranks() == self.k - 1
            self.limits[merged.query[is_kth]] = merged.distance[is_kth]
            if self.page_count > 1:
                self.batches = [merged.take(merged.distance <= self.limits[merged.query])]

    def _merge_batches(self) -> Neighbors:
        if len(self.batches) == 1:
            return self.batches[0]
        merged = Neighbors.concatenate(self.batches)
        return merged.take(np.lexsort((merged.distance, merged.query)))

    def get_result(self, snapshot: Snapshot) -> Neighbors:
        """Id ranks are local to a page, so ties between pages are broken by reading the ids."""
        merged = self._merge_batches()
        if self.page_count < 2:
            return merged
        equals_next = (np.diff(merged.query) == 0) & (np.diff(merged.distance) == 0)
        if len(tied := np.flatnonzero(np.append(equals_next, False) | np.append(False, equals_next))):
            id_ranks = np.zeros(len(merged.query), np.int64)
            id_ranks[tied] = rank_ids(snapshot.get_ids(merged.position[tied]))
            merged = merged.take(np.lexsort((id_ranks, merged.distance, merged.query)))
        return merged if self.k is None else merged.take(merged.compute_ranks() < self.k)


def load_full_page(shard: Shard, metric: Metric) -> Page:
    prepared, id_ranks = shard.get_prepared(metric), shard.compute_id_ranks()
    return Page(shard.positions.start, np.arange(shard.size), build_search_index(metric, prepared, id_ranks))


def _read_block_filter(shard: Shard, metric: Metric) -> BlockFilter:
    return get_index_class(metric).read_block_filter(metric, shard)


def _make_page_cache(shard: Shard, metric: Metric) -> list[CacheEntry[Page]]:
    """Return the list for the partial pages that searches read from a shard, oldest first."""
    return []


@dataclass
class CollectionIndex:
    """Searches all shards of a snapshot under one metric."""

    snapshot: Snapshot
    metric: Metric
    full_pages: list[tuple[Shard, Page]] | None = None  # set if the cache policy chose memory

    def prepare_for_queries(self, query_count: int) -> None:
        """Load all shards now, if the cache policy serves that many queries from memory."""
        snapshot, metric = self.snapshot, self.metric
        if self.full_pages is not None:
            return
        if snapshot.choose_source(load_full_page, metric, request_count=query_count) is DataSource.MEMORY:
            shards = sorted(snapshot.shards, key=lambda shard: -shard.size)
            if not all(shard.is_cached(load_full_page, metric) for shard in shards):
                superseded = _make_page_cache, _read_block_filter
                snapshot.cache.evict_matching(
                    lambda key: key.factory in superseded and key.arguments == (metric,)
                )
            self.full_pages = [
                (shard, shard.get_cached(load_full_page, metric)._replace(shard_start=shard.positions.start))
                for shard in shards
            ]

    def find_neighbors(
        self, queries: QueryBatch, k: int | None, within: float, mask: Flags | None
    ) -> Neighbors:
        top_k = TopKAccumulator(k, np.full(len(queries.prepared), within, np.float64))
        if self.full_pages is None:
            self._search_file(queries, top_k, mask)
        for shard, page in self.full_pages or []:
            shard_mask = None if mask is None else mask[shard.positions]
            top_k.add_neighbors(page.find_neighbors(queries, k, top_k.limits, shard_mask))
        return top_k.get_result(self.snapshot)

    def _search_file(self, queries: QueryBatch, top_k: TopKAccumulator, mask: Flags | None) -> None:
        """Search in rounds of growing size, each over the best blocks under the current limits."""
        snapshot, fix_count = self.snapshot, max(1, self.snapshot.fix_count)
        searches = [
            _ShardSearch(shard, self.metric, mask, shard.fix_count / fix_count) for shard in snapshot.shards
        ]
        block_count = math.ceil(_FIRST_ROUND_FIXES * len(snapshot) / BLOCK_SIZE / fix_count)
        while searches := [search for search in searches if search.pending_blocks.any()]:
            priorities = [search.update_priorities(queries, top_k.limits) for search in searches]
            blocks = _select_smallest(priorities, block_count)
            for index in sorted(range(len(searches)), key=lambda index: priorities[index].min()):
                if len(blocks[index]):
                    searches[index].search_blocks(blocks[index], queries, top_k)
            block_count *= _ROUND_GROWTH


def _select_smallest(arrays: list[Floats], count: int) -> list[Ints]:
    """Return, for each array, the indices of its values that are among the `count` smallest finite ones."""
    values = np.concatenate(arrays)
    selected = np.flatnonzero(values < math.inf)
    if count < len(selected):
        selected = np.sort(selected[values[selected].argpartition(count)[:count]])
    starts = compute_offsets([len(array) for array in arrays])[:-1]
    groups = np.split(selected, selected.searchsorted(starts[1:]))
    return [indices - start for indices, start in zip(groups, starts, strict=True)]


class _ShardSearch:
    """The state of one search in one shard. Its pages may fill `cache_fraction` of the cache."""

    def __init__(self, shard: Shard, metric: Metric, mask: Flags | None, cache_fraction: float) -> None:
        self.shard, self.metric, self.cache_fraction = shard, metric, cache_fraction
        self.visited_rows = np.zeros(shard.size, np.bool_) if mask is None else ~mask[shard.positions]
        self.pending_blocks: Flags = np.ones(shard.block_count, np.bool_)
        if mask is not None:
            block_starts = np.arange(0, shard.size, BLOCK_SIZE)
            self.pending_blocks = ~np.logical_and.reduceat(self.visited_rows, block_starts)

    @property
    def block_filter(self) -> BlockFilter:
        return self.shard.get_cached(_read_block_filter, self.metric)

    def update_priorities(self, queries: QueryBatch, limits: Floats) -> Floats:
        """Return each block's priority, and remove the blocks beyond `limits` from `pending_blocks`."""
        priorities, _ = self.block_filter.compute_priorities(queries.prepared, limits, self.pending_blocks)
        self.pending_blocks = priorities < math.inf
        return priorities

    def search_blocks(self, blocks: Ints, queries: QueryBatch, top_k: TopKAccumulator) -> None:
        is_candidate = self.block_filter.select_candidates(self.shard, blocks, queries.prepared, top_k.limits)
        rows = self.shard.get_block_rows(blocks)
        for page in self._iter_pages(rows[is_candidate.ravel()[: len(rows)]]):
            mask = ~self.visited_rows[page.shard_rows]
            top_k.add_neighbors(page.find_neighbors(queries, top_k.k, top_k.limits, mask))
            self.visited_rows[page.shard_rows] = True
        self.pending_blocks[blocks] = False

    def _iter_pages(self, rows: Ints) -> Iterator[Page]:
        """Yield cached pages and then new ones, until they cover the unvisited `rows`."""
        shard = self.shard
        page_cache, is_missing = (
            shard.get_cached(_make_page_cache, self.metric),
            np.zeros(shard.size, np.bool_),
        )
        is_missing[rows] = ~self.visited_rows[rows]
        for entry in list(page_cache):
            if entry.is_valid_for(shard.valid_mask) and is_missing[entry.value.shard_rows].any():
                is_missing[entry.value.shard_rows] = False
                yield entry.value._replace(shard_start=shard.positions.start)
        rows, page_size = rows[is_missing[rows]], math.ceil(_MAX_PAGE_FIXES * shard.size / shard.fix_count)
        page_rows = [rows[start : start + page_size] for start in range(0, len(rows), page_size)]
        for page in map_sequence(partial(Page.from_rows, shard, self.metric), page_rows):
            self._cache_page(page_cache, page)
            yield page

    def _cache_page(self, page_cache: list[CacheEntry[Page]], page: Page) -> None:
        """Append `page`, and evict the oldest pages beyond the capacity that the block filter leaves."""
        cache, fraction = self.shard.cache, self.cache_fraction
        budget_bytes = _PAGE_BYTES_PER_REQUEST * cache.request_counts[load_full_page, (self.metric,)]
        capacity_bytes = min(
            fraction * cache.capacity_bytes - count_bytes(self.block_filter), fraction * budget_bytes
        )
        entries = [*page_cache, CacheEntry(page, self.shard.valid_mask)]
        cumulative_bytes = np.cumsum([count_bytes(entry.value) for entry in reversed(entries)])
        page_cache[:] = entries[len(entries) - int(cumulative_bytes.searchsorted(capacity_bytes, "right")) :]
        cache.enforce_capacity()


@dataclass(frozen=True)
class NeighborSearch:
    """The parameters that all tasks of one search share.

    Without `queries`, the queries are stored trips, identified by position. `unique_pairs` then reports each
    pair of them only from its lower position.
    """

    index: CollectionIndex
    k: int | None
    within: float = math.inf
    mask: Flags | None = None
    queries: Prepared | None = None
    unique_pairs: bool = False

    def get_queries(self, rows: Ints) -> QueryBatch:
        no_positions = np.full(len(rows), -1)
        if self.queries is not None:
            return QueryBatch(self.queries.take(rows), no_positions, no_positions)
        prepared = self.index.snapshot.fetch_prepared(self.index.metric, rows)
        return QueryBatch(prepared, rows, rows if self.unique_pairs else no_positions)

    def find_neighbors(self, rows: Ints) -> Neighbors:
        """Return the sorted neighbors of the queries `rows`. A query is identified by its index in `rows`."""
        return self.index.find_neighbors(self.get_queries(rows), self.k, self.within, self.mask)

"""The stored index and its two searches: by tiles for Contra, and by envelopes for the other measures.

A trip has three kinds of index. Its *slot* is the stored column `_place`, unique in the collection. A shard
is a range of slots, and a trip's *row* counts from the shard's first slot. Its *position* counts through the
trips being searched: all shards of a snapshot, or the trips of one in-memory index.
"""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from contra_db.geometry.tracks import Flags, Floats, Ints

BLOCK_SIZE = 32  # trips; sql/index.sql and sql/snapshot.sql use the same value


class Neighbors(NamedTuple):
    """Search results, one entry for each pair of a query and a trip."""

    query: Ints
    position: Ints
    distance: Floats

    @classmethod
    def concatenate(cls, batches: Iterable[tuple[Ints, Ints, Floats]]) -> Self:
        empty = np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0)
        return cls(*map(np.concatenate, zip(empty, *batches, strict=True)))

    def take(self, selection: Ints | Flags | slice) -> Self:
        return type(self)(self.query[selection], self.position[selection], self.distance[selection])

    def sort_entries(self, id_ranks: Ints) -> Self:
        """Return the entries sorted by query, then by distance, then by `id_ranks[position]`."""
        return self.take(np.lexsort((id_ranks[self.position], self.distance, self.query)))

    def compute_ranks(self) -> Ints:
        """Return each entry's index among those of its query. The entries must be sorted by query."""
        return np.arange(len(self.query)) - self.query.searchsorted(self.query)

    def select_top_k(self, passes: Flags, k: int, search_k: int, query_count: int) -> tuple[Self, Flags]:
        """Filter the sorted result of a search for `search_k` neighbors, and keep `k` for each query.

        A query is resolved if `k` entries pass, or if the search found all its matches. Return the entries
        of the resolved queries, and the mask of those queries.
        """
        is_resolved = np.bincount(self.query[passes], minlength=query_count) >= k
        is_resolved |= np.bincount(self.query, minlength=query_count) < search_k
        passing = self.take(passes & is_resolved[self.query])
        return passing.take(passing.compute_ranks() < k), is_resolved


class BlockPriorities(NamedTuple):
    """Search priorities; lower values are visited first.

    A priority is `inf` if the block's lower bound exceeds the query's distance limit.
    """

    by_block: Floats  # minimum over all queries
    by_query: Floats  # minimum over all blocks


def make_block_offsets(block_size: int, trip_count: int) -> Ints:
    """Return the start of each block of `block_size` trips, followed by `trip_count`."""
    return np.append(np.arange(0, trip_count, block_size), trip_count)

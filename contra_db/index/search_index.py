"""The interface of the in-memory indexes, and the choice of one for a measure."""

from typing import Any, Protocol

from contra_db.geometry.tracks import Flags, Floats, Ints
from contra_db.index import BLOCK_SIZE, BlockPriorities, Neighbors, make_block_offsets
from contra_db.index.shard_reader import StoredShard
from contra_db.measures import Metric, Prepared
lazy from contra_db.index.envelope_index import EnvelopeIndex
lazy from contra_db.index.tile_index import TileIndex


class BlockFilter[Batch = Any](Protocol):
    """Lower bounds of the distance to each block, which prune trips without reading them."""

    def compute_priorities(self, queries: Batch, limits: Floats, block_mask: Flags) -> BlockPriorities:
        """Return the priorities of the blocks in `block_mask`; the others get `inf`."""

    def select_candidates(self, shard: StoredShard, blocks: Ints, queries: Batch, limits: Floats) -> Flags:
        """Return a `len(blocks)` x `BLOCK_SIZE` mask of the trips that may be within some query's limit."""


class SearchIndex[Batch = Any](Protocol):
    """Exact k-nearest-neighbor search over a batch of prepared trips."""

    prepared: Batch

    def __init__(self, metric: Metric, prepared: Batch, block_offsets: Ints, id_ranks: Ints) -> None:
        """Blocks have at most `BLOCK_SIZE` trips. Of two trips at equal distance, the lower id rank wins."""

    def find_neighbors(
        self,
        queries: Batch,
        rows: Ints,
        *,
        k: int | None,
        within: float | Floats,
        excluded: Ints,
        mask: Flags | None,
        excluded_through: Ints | None,
    ) -> Neighbors:
        """Return the sorted neighbors of `queries[rows]`. A query is identified by its index in `rows`.

        `within` is one distance limit, or one for each query. Query i ignores the position `excluded[i]`
        and all positions up to `excluded_through[i]`. All queries ignore the positions outside `mask`.
        """

    def build_block_filter(self, block_offsets: Ints) -> BlockFilter[Batch]:
        """Return a filter over the indexed trips, with blocks of any size."""

    @staticmethod
    def read_block_filter(metric: Metric, shard: StoredShard) -> BlockFilter[Batch]: ...


def get_index_class(metric: Metric) -> type[SearchIndex]:
    """Return the index class for the measure's family. The first call imports numba."""
    return TileIndex if metric.measure.family.uses_grid else EnvelopeIndex


def build_search_index(metric: Metric, prepared: Prepared, id_ranks: Ints) -> SearchIndex:
    """Index `prepared` in its given order, in blocks of `BLOCK_SIZE` trips."""
    return get_index_class(metric)(metric, prepared, make_block_offsets(BLOCK_SIZE, len(prepared)), id_ranks)

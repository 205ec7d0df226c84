"""A stored shard within a snapshot, and the values that are cached for it."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
lazy import pyarrow.compute as pc

from contra_db import progress
from contra_db.collection.cache import CacheKey, LruCache
from contra_db.geometry.tracks import Flags, Ints, Tracks
from contra_db.index.shard_reader import StoredShard
from contra_db.measures import Metric, Prepared
from contra_db.storage import arrow

type Factory[Value = object] = Callable[..., Value]  # builds a cached value, and is part of its key


@dataclass
class CacheEntry[Value]:
    """A value built from a shard, and the shard's `valid_mask` at that time."""

    value: Value
    valid_mask: Flags | None

    def is_valid_for(self, valid_mask: Flags | None) -> bool:
        """Return whether this entry covers every row that is set in `valid_mask`.

        It stays valid after a delete, and is invalid once a rollback restores rows.
        """
        if self.valid_mask is not None and self.valid_mask is not valid_mask:
            if valid_mask is None or (valid_mask & ~self.valid_mask).any():
                return False
            self.valid_mask = valid_mask  # so that the next check is an identity test
        return True


@dataclass(frozen=True, eq=False)
class Shard(StoredShard):
    """A stored shard within a snapshot, with access to its cached values."""

    cache: LruCache
    planar: bool
    positions: slice

    def get_cached[Value](
        self, factory: Factory[Value], *arguments: Hashable, shared_key: Hashable = None
    ) -> Value:
        """Return `factory(self, *arguments)`. It stays cached across writes that keep this shard.

        `shared_key` replaces `arguments` in the cache key, for different arguments that give equal values.
        """
        key = CacheKey(self.key, factory, arguments if shared_key is None else (shared_key,))
        while True:
            entry = self.cache.get_or_build(
                key, lambda: CacheEntry(factory(self, *arguments), self.valid_mask)
            )
            if entry.is_valid_for(self.valid_mask):
                return entry.value
            self.cache.evict_matching(lambda other: other == key)

    def is_cached(self, factory: Factory, *arguments: Hashable) -> bool:
        return CacheKey(self.key, factory, arguments) in self.cache

    def get_column(self, name: str) -> pa.Array:
        return self.get_cached(Shard.read_column, name)

    def compute_id_ranks(self) -> Ints:
        return invert_permutation(self.get_cached(compute_id_order))

    def get_tracks(self) -> Tracks:
        return self.get_cached(_load_tracks)

    def get_prepared(self, metric: Metric) -> Prepared:
        return self.get_cached(load_prepared, metric, shared_key=metric.preparation_key)

    # The `fetch_` methods take ascending rows. They use the cache if it has the value, and never fill it.

    def fetch_tracks(self, rows: Ints) -> Tracks:
        return (
            self.get_tracks().take(rows)
            if self.is_cached(_load_tracks)
            else self.read_tracks(self.planar, rows)
        )

    def fetch_prepared(self, metric: Metric, rows: Ints) -> Prepared:
        if self.is_cached(load_prepared, metric.preparation_key):
            return self.get_prepared(metric).take(rows)
        return self.read_prepared(metric, rows)

    def fetch_ids(self, rows: Ints) -> pa.Array:
        if self.is_cached(Shard.read_column, "traj_id"):
            return self.get_column("traj_id").take(arrow.from_numpy(rows))
        return self.read_column("traj_id", rows)


def _load_tracks(shard: Shard) -> Tracks:
    with progress.track_task("Reading"):
        return shard.read_tracks(shard.planar)


def load_prepared(shard: Shard, metric: Metric) -> Prepared:
    with progress.track_task("Reading"):
        return shard.read_prepared(metric)


def rank_ids(ids: pa.Array) -> Ints:
    """Return the index of each id in sort order."""
    return invert_permutation(arrow.to_numpy(pc.sort_indices(ids)))


def compute_id_order(shard: Shard) -> Ints:
    """Return the shard's rows sorted by id. A deleted row repeats the id of a neighboring row."""
    return arrow.to_numpy(pc.sort_indices(shard.get_column("traj_id")))


def invert_permutation(permutation: Ints) -> Ints:
    inverse = np.empty_like(permutation)
    inverse[permutation] = np.arange(len(permutation))
    return inverse

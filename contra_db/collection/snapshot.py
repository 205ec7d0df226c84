"""One version of the stored collection, read on demand. A trip is identified by its position."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from contra_db.collection.cache import CacheKey, DataSource, LruCache
from contra_db.collection.filters import read_filter_plan
from contra_db.collection.shard import (
    Factory,
    Shard,
    compute_id_order,
    invert_permutation,
    load_prepared,
    rank_ids,
)
from contra_db.errors import InputError, VersionChanged, make_unknown_id_error
from contra_db.geometry.tracks import Flags, Floats, Ints, Tracks, compute_offsets
from contra_db.index.shard_reader import concatenate_batches, get_grid_options, read_shards
from contra_db.measures import Metric, Prepared, configure
from contra_db.storage import arrow
from contra_db.storage.schema import Settings
from contra_db.storage.statements import Store
from contra_db.validation import make_value_error
lazy from contra_db.index.id_lookup import find_rows

_IDS_PER_REQUEST = 1000  # looking up this many ids counts as one more request for the cache policy
_MAX_CACHED_FILTERS = 16


class Catalog(NamedTuple):
    """Arrays with an entry for each position."""

    id_ranks: Ints  # of the id in sort order
    point_counts: Ints


@dataclass(eq=False)
class TripFilter:
    """A SQL condition on `contra_trajectories`. A snapshot keeps it for reuse only if it is pure."""

    text: str
    is_scan_preferred: bool = False  # over testing candidates
    _mask: Flags | None = None

    def get_mask(self, snapshot: Snapshot) -> Flags:
        if self._mask is None:
            self._mask = self._select_trips(snapshot, "snapshot.filter_slots")
        return self._mask

    def test_positions(self, snapshot: Snapshot, positions: Ints) -> Flags:
        """Return whether each trip passes. Only these trips are read."""
        slots = str(np.unique(snapshot.get_slots(positions)).tolist())
        return self._select_trips(snapshot, "snapshot.test_slots", slots=slots)[positions]

    def _select_trips(self, snapshot: Snapshot, statement: str, **parameters: str) -> Flags:
        table = snapshot.store.fetch_table(statement, {"filter": self.text, **parameters})
        return snapshot.make_slot_mask(snapshot.check_version(table)[0].drop_null())


@dataclass(eq=False)
class Snapshot:
    """Positions count through the rows of all shards. `evaluate_filter` excludes those of deleted trips."""

    store: Store
    cache: LruCache
    settings: Settings
    is_uncommitted: bool = field(default=False, init=False)
    _pinned_held_fixes: pa.Table | None = field(default=None, init=False)
    _filters: dict[Hashable, TripFilter] = field(default_factory=dict, init=False)  # in order of last use

    @cached_property
    def shards(self) -> list[Shard]:
        shards, end = [], 0
        for stored in self.check_version(read_shards(self.store)):
            if stored.trip_count:
                positions = slice(end, end := end + stored.size)
                shards.append(
                    Shard(**vars(stored), cache=self.cache, planar=self.settings.planar, positions=positions)
                )
        scopes = {self.settings.version, *(shard.key for shard in shards)}
        self.cache.evict_matching(lambda key: key.scope not in scopes)
        return shards

    def __len__(self) -> int:
        return self.shards[-1].positions.stop if self.shards else 0

    @cached_property
    def fix_count(self) -> int:
        return sum(shard.fix_count for shard in self.shards)

    def check_version[Value](self, result: Value) -> Value:
        """Return `result`, or raise `VersionChanged` if a write happened while it was read.

        Versions are never reused, so an equal version proves that there was no write.
        """
        if self.store.fetch_prepared_row("collection.version")[0] != self.settings.version:
            raise VersionChanged
        return result

    def configure_metric(self, measure: str, /, **options: Any) -> Metric:
        grid = get_grid_options(self.settings)
        if conflicts := grid.keys() & options.keys():
            raise InputError(
                f"`{conflicts.pop()}` is a setting of the collection; `reindex` changes the grid."
            )
        return configure(measure, **grid, **options)

    # Caching

    def get_cached[Value](self, factory: Factory[Value], *arguments: Hashable) -> Value:
        """Return `factory(self, *arguments)`. It stays cached until the next write or until it is evicted."""
        key = CacheKey(self.settings.version, factory, arguments)
        return self.cache.get_or_build(key, lambda: factory(self, *arguments))

    def choose_source(
        self, factory: Factory, *arguments: Hashable, request_count: int = 1, is_small: bool = False
    ) -> DataSource:
        """Record requests for the value that `factory` builds, and apply the cache policy to them.

        `factory` is the function given to `Snapshot.get_cached` or `Shard.get_cached`. Only memory can
        serve an uncommitted snapshot, because other cursors cannot see its rows.
        """
        key, shards = CacheKey(self.settings.version, factory, arguments), self.shards
        is_cached = key in self.cache or (bool(shards) and shards[0].is_cached(factory, *arguments))
        source = self.cache.choose_source(key, request_count, self.fix_count, is_cached, is_small)
        return DataSource.MEMORY if self.is_uncommitted else source

    def pin_uncommitted_shards(self, committed_keys: set[str]) -> None:
        """Read the shards that only the open transaction can see, so that no later request needs it."""
        self.is_uncommitted = True
        for shard in self.shards:
            if shard.key not in committed_keys:
                shard.pin_tables()
        self._pinned_held_fixes = self.read_held_fixes()

    def read_held_fixes(self) -> pa.Table:
        """Return the valid fixes that splitting left out of all trips, as one row of lists per source id."""
        if self._pinned_held_fixes is not None:
            return self._pinned_held_fixes
        return self.check_version(self.store.fetch_table("stops.held_fixes"))

    # Ids and positions

    def _concatenate_column(self, name: str) -> pa.Array:
        arrays = [shard.get_column(name) for shard in self.shards]
        return arrays[0] if len(arrays) == 1 else pa.concat_arrays(arrays or [arrow.make_string_array([])])

    @property
    def ids(self) -> pa.Array:
        return self.get_cached(Snapshot._concatenate_column, "traj_id")

    @property
    def object_ids(self) -> pa.Array:
        return self.get_cached(Snapshot._concatenate_column, "object_id")

    @property
    def catalog(self) -> Catalog:
        return self.get_cached(Snapshot._build_catalog)

    def _build_catalog(self) -> Catalog:
        ranks = self.shards[0].compute_id_ranks() if len(self.shards) == 1 else rank_ids(self.ids)
        point_counts = [arrow.to_numpy(shard.get_column("n_points")) for shard in self.shards]
        return Catalog(ranks, np.concatenate([ranks[:0], *point_counts]))

    def _choose_id_source(self, id_count: int) -> DataSource:
        count = 1 + id_count // _IDS_PER_REQUEST
        return self.choose_source(Snapshot._concatenate_column, "traj_id", request_count=count, is_small=True)

    def get_ids(self, positions: Ints) -> pa.Array:
        if not len(positions):
            return arrow.make_string_array([])
        if self._choose_id_source(len(positions)) is DataSource.MEMORY:
            return self.ids.take(arrow.from_numpy(positions))
        order, batches = self._fetch_by_shard(positions, Shard.fetch_ids)
        return pa.concat_arrays(batches).take(arrow.from_numpy(order))

    def has_id(self, traj_id: str) -> bool:
        return bool(self.find_positions([traj_id])[0] >= 0)

    def get_positions(self, ids: Sequence[str]) -> Ints:
        """Return the position of each id. Raise `NotFoundError` if one is unknown."""
        if len(positions := self.find_positions(ids)) and positions.min() < 0:
            raise make_unknown_id_error(ids[int(positions.argmin())])
        return positions

    def find_positions(self, ids: Sequence[str]) -> Ints:
        """Return the position of each id, or -1."""
        targets = arrow.make_string_array(ids)
        if self._choose_id_source(len(ids)) is DataSource.MEMORY:
            positions = np.full(len(ids), -1)
            for shard in self.shards:
                id_order = shard.get_cached(compute_id_order)
                rows = find_rows(shard.get_column("traj_id"), id_order, shard.valid_mask, targets)
                positions = np.where(rows < 0, positions, rows + shard.positions.start)
            return positions
        with self.store.register_table("_contra_requested", pa.table({"traj_id": targets})):
            table = self.check_version(self.store.fetch_table("snapshot.find_slots"))
        positions = self.convert_slots(table["_place"])
        by_id = dict(zip(table["traj_id"].to_pylist(), positions.tolist(), strict=True))
        return np.array([by_id.get(traj_id, -1) for traj_id in ids], np.int64)

    def convert_slots(self, slot_column: pa.Array | pa.ChunkedArray) -> Ints:
        """Return the positions for values of `_contra_trips._place`."""
        slots = arrow.to_numpy(slot_column)
        first_slots = np.array([shard.first_slot for shard in self.shards], np.int64)
        shifts = np.array([shard.positions.start for shard in self.shards], np.int64) - first_slots
        return slots + shifts[first_slots.searchsorted(slots, "right") - 1]

    def get_slots(self, positions: Ints) -> Ints:
        """Return the values of `_contra_trips._place` for `positions`."""
        starts = np.array([shard.positions.start for shard in self.shards], np.int64)
        shifts = np.array([shard.first_slot for shard in self.shards], np.int64) - starts
        return positions + shifts[starts.searchsorted(positions, "right") - 1]

    # Masks over the positions

    @cached_property
    def _valid_mask(self) -> Flags | None:
        if all(shard.valid_mask is None for shard in self.shards):
            return None
        mask = np.empty(len(self), np.bool_)
        for shard in self.shards:
            mask[shard.positions] = True if shard.valid_mask is None else shard.valid_mask
        return mask

    def evaluate_filter(self, where: str | Flags | None, parameter: str = "where") -> Flags | None:
        """Return the mask of the trips that meet a condition on `contra_trajectories`; None selects all."""
        if where is None:
            return self._valid_mask
        if isinstance(where, np.ndarray):
            return where
        if not isinstance(where, str):
            raise make_value_error(where, parameter, "an SQL condition as text")
        return self.get_filter(where).get_mask(self).copy()

    def get_filter(self, where: str) -> TripFilter:
        """Return the filter for the plan of `where`, which changes with a macro or variable in it."""
        plan = read_filter_plan(self.store, where)
        if plan is None or not plan.is_pure:
            return TripFilter(where, is_scan_preferred=plan is None)  # the scan reports an invalid filter
        filters = dict(self._filters)  # replaced as a whole, so that threads need no lock
        if trip_filter := filters.pop(key := (where, plan.key), None):
            trip_filter.is_scan_preferred = True
        filters[key] = trip_filter = trip_filter or TripFilter(where)
        self._filters = dict(list(filters.items())[-_MAX_CACHED_FILTERS:])
        return trip_filter

    def make_slot_mask(self, slots: pa.Array | pa.ChunkedArray) -> Flags:
        return self._make_mask(self.convert_slots(slots))

    def make_id_mask(self, ids: pa.Array) -> Flags:
        return self._make_mask(self.get_positions(ids.to_pylist()))

    def _make_mask(self, positions: Ints) -> Flags:
        mask = np.zeros(len(self), np.bool_)
        mask[positions] = True
        return mask

    def sort_positions_by_id(self, mask: Flags | None = None) -> Ints:
        """Return the positions in `mask`, or those of all trips, sorted by id."""
        order = invert_permutation(self.catalog.id_ranks)
        mask = self._valid_mask if mask is None else mask
        return order if mask is None else order[mask[order]]

    def check_times(self, metric: Metric, selection: Flags | Ints | None) -> None:
        """Raise `InputError` if `metric` needs times and a selected trip has none. None selects all."""
        if metric.needs_times and self.shards:
            has_times = arrow.get_validity_mask(self.get_cached(Snapshot._concatenate_column, "start_time"))
            metric.require_times(has_times if selection is None else has_times[selection])

    # Tracks

    def _fetch_by_shard[Batch](
        self, positions: Ints, fetch: Callable[[Shard, Ints], Batch]
    ) -> tuple[Ints, list[Batch]]:
        """Call `fetch` on each shard's distinct rows. Also return each position's index in the batches."""
        distinct, order = np.unique(positions, return_inverse=True)
        batches = []
        for shard in self.shards:
            start, end = distinct.searchsorted([shard.positions.start, shard.positions.stop])
            if start < end:
                batches.append(fetch(shard, distinct[start:end] - shard.positions.start))
        return order, batches

    def fetch_tracks(self, ids: Sequence[str]) -> Tracks:
        """Return the tracks with these ids, with their times."""
        return self.fetch_tracks_at(self.get_positions(ids) if len(ids) else np.empty(0, np.int64))

    def fetch_tracks_at(self, positions: Ints) -> Tracks:
        """Return the tracks at `positions`, with their times."""
        if not len(positions):
            return Tracks(np.empty((0, 2)), compute_offsets([]), self.settings.planar, np.empty(0, np.int64))
        order, batches = self._fetch_by_shard(positions, Shard.fetch_tracks)
        return concatenate_batches(batches).take(order)

    def fetch_prepared(self, metric: Metric, positions: Ints) -> Prepared:
        self.check_times(metric, positions)
        if len(self.shards) == 1 and self.shards[0].is_cached(load_prepared, metric.preparation_key):
            return self.shards[0].get_prepared(metric).take(positions)
        if not len(positions):
            return metric.prepare(self.fetch_tracks([]))
        order, batches = self._fetch_by_shard(
            positions, lambda shard, rows: shard.fetch_prepared(metric, rows)
        )
        return concatenate_batches(batches).take(order)

    def get_tracks(self) -> Tracks:
        """Return the track at every position, with its times."""
        return (
            self.shards[0].get_tracks()
            if len(self.shards) == 1
            else self.get_cached(Snapshot._concatenate_tracks)
        )

    def _concatenate_tracks(self) -> Tracks:
        return concatenate_batches([shard.get_tracks() for shard in self.shards] or [self.fetch_tracks([])])

    def get_prepared(self, metric: Metric) -> Prepared:
        """Return the prepared trip at every position. Call `check_times` for those that will be used."""
        if len(self.shards) == 1:
            return self.shards[0].get_prepared(metric)

        def concatenate_shards() -> Prepared:
            batches = [shard.get_prepared(metric) for shard in self.shards]
            return concatenate_batches(batches or [metric.prepare(self.fetch_tracks([]))])

        key = CacheKey(self.settings.version, Snapshot.get_prepared, (metric.preparation_key,))
        return self.cache.get_or_build(key, concatenate_shards)

    def to_arrays(self) -> dict[str, Floats]:
        """Return every trip by id, as n x 2 coordinates, or as n x 3 with seconds if it has times."""
        tracks, order = self.get_tracks(), self.sort_positions_by_id()
        points = np.column_stack([tracks.xy, np.asarray(tracks.seconds)])
        arrays = (points[tracks.offsets[position] : tracks.offsets[position + 1]] for position in order)
        trimmed = (array[:, :2] if np.isnan(array[0, 2]) else array for array in arrays)
        return dict(zip(self.get_ids(order).to_pylist(), trimmed, strict=True))

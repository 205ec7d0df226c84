"""Write trips to `_contra_trips` in block order, one shard at a time, and compact existing shards."""

from collections.abc import Iterator
from contextlib import closing
from typing import Self

import numpy as np
import pyarrow as pa
lazy import pyarrow.compute as pc

from contra_db import progress
from contra_db.concurrency import resolve_thread_count, run_parallel
from contra_db.geometry.tracks import NO_TIME, Ints, compute_offsets, gather_ranges
from contra_db.index.partition import compute_kd_order
from contra_db.index.shard_reader import StoredShard, read_shards
from contra_db.storage import arrow
from contra_db.storage.connection import MEMORY, open_database
from contra_db.storage.statements import Store

# A weight estimates memory use, in units of one fix.
_MAX_SHARD_WEIGHT = 85_000_000  # about 1.25 million city trips
_TRIP_WEIGHT = 20  # the overhead of one trip
_BYTES_PER_WEIGHT = 25
_LIST_COLUMNS = ["_t", "_x", "_y"]
_ROW_GROUP_SIZE = 122_880  # DuckDB writes complete row groups in parallel
_LARGE_LOAD_MEMORY_LIMIT = 1_500_000_000  # without a limit, DuckDB keeps all that it writes in memory


class ShardWriter:
    """Buffers new trips in memory until they fill a shard, or until `flush`.

    Call its methods inside a write transaction, and put its `with` block around that transaction.
    """

    def __init__(self, store: Store) -> None:
        self._store, self._memory_limit = store, store.get_memory_limit()
        self._capacity = min(_MAX_SHARD_WEIGHT, self._memory_limit // _BYTES_PER_WEIGHT)
        self._new_tables: list[pa.Table] = []
        self._repack_conditions: list[str] = []  # select the stored trips that move into the next shard
        self._replaced_shards: list[StoredShard] = []  # the shards that those trips come from
        self._weight = 0
        self._owns_transaction = self._is_memory_limited = False

    def __enter__(self) -> Self:
        self._owns_transaction = not self._store.is_in_transaction()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._is_memory_limited:
            self._store.run("index.reset_memory_limit")

    def add_trips(self, trips: pa.Table) -> None:
        """Buffer rows for `_contra_trips`. They have no slots yet."""
        if self._weight >= self._capacity:
            self._limit_memory()
            self._write_shard()
        self._new_tables.append(trips)
        self._weight += _compute_weight(len(trips), int(arrow.to_numpy(trips["n_points"]).sum()))

    def flush(self, compact_all: bool = False) -> None:
        """Write the buffered trips, the stored trips without a slot, and the shards due for compaction."""
        for first, last, trip_count, fix_count in self._store.fetch_rows("index.unassigned_ranges"):
            condition = f"_place IS NULL AND rowid BETWEEN {first} AND {last}"
            self._add_stored_trips(condition, _compute_weight(trip_count, fix_count))
        shards = read_shards(self._store)
        for shard in _select_shards_to_compact(shards, self._weight, compact_all, self._capacity):
            condition = "_place >= {first} AND _place < {end}".format_map(shard.slot_range)
            self._add_stored_trips(condition, _estimate_valid_weight(shard))
            self._replaced_shards.append(shard)
        self._write_shard()

    def _add_stored_trips(self, condition: str, weight: int) -> None:
        if self._weight >= self._capacity:
            self._write_shard()
        self._repack_conditions.append(f"({condition})")
        self._weight += weight

    def _limit_memory(self) -> None:
        """Lower DuckDB's default memory limit for the rest of the load. A limit set by the user stays."""
        is_large = self._memory_limit > _LARGE_LOAD_MEMORY_LIMIT
        if is_large and self._owns_transaction and not self._is_memory_limited:
            with closing(open_database(MEMORY, read_only=False)) as default_connection:
                is_default = Store(lambda: default_connection).get_memory_limit() == self._memory_limit
            if is_default and self._store.fetch_value("index.can_limit_memory"):
                self._store.run("index.set_memory_limit", {"limit": f"{_LARGE_LOAD_MEMORY_LIMIT}B"})
                self._is_memory_limited = True

    def _write_shard(self) -> None:
        store, condition = self._store, " OR ".join(self._repack_conditions) or "false"
        with progress.track_task("Packing"):
            stored = store.fetch_table("index.select_repacked", condition=condition)
            first_slot = store.fetch_value("index.next_slot")
            counts = np.concatenate(
                [arrow.to_numpy(table["n_points"]) for table in (stored, *self._new_tables)]
            )
            shard_rows = _assign_rows([stored, *self._new_tables])
            if len(stored):
                self._merge_trips(stored, first_slot + shard_rows)
                store.run("index.delete_repacked", condition=condition)
            elif self._new_tables:
                for batch in _iter_sorted_batches(self._pop_new_trips(), shard_rows, counts, first_slot):
                    with store.register_table("_contra_new", batch):
                        store.run("index.insert_trips")
            for shard in self._replaced_shards:
                store.run("index.clear_shard", **shard.slot_range)
                store.run("index.delete_shard", **shard.slot_range)
            if len(counts):
                record = {"first_slot": first_slot, "size": len(counts), "fix_count": int(counts.sum())}
                store.run("index.insert_shard", record)
        self._repack_conditions, self._replaced_shards, self._weight = [], [], 0

    def _merge_trips(self, stored: pa.Table, slots: Ints) -> None:
        """Reinsert stored trips with the new ones. They stay in DuckDB, so their types are preserved."""
        moves = pa.table(
            {"_source_rowid": stored["source_rowid"], "_slot": arrow.from_numpy(slots[: len(stored)])}
        )
        new_trips = pa.table({"_place": arrow.from_numpy(slots[len(stored) :])})
        if self._new_tables:
            new_trips = self._pop_new_trips().append_column("_place", new_trips["_place"])
        with (
            self._store.register_table("_contra_moves", moves),
            self._store.register_table("_contra_new", new_trips),
        ):
            self._store.run("index.merge_trips")

    def _pop_new_trips(self) -> pa.Table:
        tables, self._new_tables = self._new_tables, []
        return pa.concat_tables(tables, promote_options="permissive")


def _iter_sorted_batches(
    table: pa.Table, shard_rows: Ints, counts: Ints, first_slot: int
) -> Iterator[pa.Table]:
    """Yield the trips in slot order, with one row group for each thread in a batch."""
    order, scalar_columns = np.argsort(shard_rows), table.drop_columns(_LIST_COLUMNS).combine_chunks()
    step = _ROW_GROUP_SIZE * min(resolve_thread_count(), 4)
    for start in range(0, len(order), step):
        rows = order[start : start + step]
        offsets = compute_offsets(counts[rows])
        times, x, y = _scatter_list_values(table, shard_rows - start, offsets)
        batch = scalar_columns.take(arrow.from_numpy(rows))
        coordinates = (arrow.from_numpy(bits, pa.float64()) for bits in (x, y))
        arrays = arrow.from_numpy(times, arrow.TIME, times != NO_TIME), *coordinates
        for name, values in zip(_LIST_COLUMNS, arrays, strict=True):
            batch = batch.append_column(name, arrow.make_list_array(offsets, values))
        batch = batch.append_column("_place", arrow.from_numpy(first_slot + start + np.arange(len(rows))))
        yield pa.Table.from_batches(batch.to_batches(_ROW_GROUP_SIZE))


def _scatter_list_values(table: pa.Table, target_rows: Ints, offsets: Ints) -> Ints:
    """Reorder the list columns, for which Arrow's `take` is too slow. Return their values as 64-bit patterns.

    The values of row r start at `offsets[target_rows[r]]`. A row whose target is out of range is skipped.
    """
    output = np.empty((len(_LIST_COLUMNS), offsets[-1]), np.int64)
    batches = table.select(_LIST_COLUMNS).to_batches()
    batch_offsets = compute_offsets([len(batch) for batch in batches])

    def copy_batch(index: int) -> None:
        targets = target_rows[batch_offsets[index] : batch_offsets[index + 1]]
        rows = np.flatnonzero((targets >= 0) & (targets < len(offsets) - 1))
        source_indices, _ = gather_ranges(arrow.to_numpy(batches[index][0].offsets), rows)
        target_indices, _ = gather_ranges(offsets, targets[rows])
        for output_column, lists in zip(output, batches[index].columns, strict=True):
            values = lists.values
            if values.null_count:
                bits = arrow.to_numpy(values, NO_TIME)
            else:
                bits = np.frombuffer(values.buffers()[1], np.int64)[values.offset :]
            output_column[target_indices] = bits[source_indices]

    run_parallel(copy_batch, range(len(batches)))
    return output


def _assign_rows(tables: list[pa.Table]) -> Ints:
    """Return each trip's row in the shard. It depends on the ids and boxes, not on the input order."""
    ids = pa.chunked_array(
        [arrow.combine_chunks(table["traj_id"]).cast(pa.large_string()) for table in tables]
    )
    id_order = arrow.to_numpy(pc.sort_indices(ids))
    boxes = np.concatenate([arrow.to_matrix(table["_box"], np.float64) for table in tables])
    rows = np.empty(len(id_order), np.int64)
    rows[id_order[compute_kd_order(boxes[id_order])]] = np.arange(len(rows))
    return rows


def _select_shards_to_compact(
    shards: list[StoredShard], weight: int, compact_all: bool, capacity: int
) -> list[StoredShard]:
    """Select the shards that lost over half their trips, and the newest ones of at most twice `weight`.

    Blocks built from few trips have loose bounds. Merging as an LSM tree does keeps such blocks rare, and
    rewrites each trip a logarithmic number of times. `compact_all` selects every shard with a deleted trip,
    and merges the newest shards up to `capacity` whatever their sizes.
    """
    min_valid_fraction = 1 if compact_all else 0.5
    selected = [shard for shard in shards if shard.trip_count < min_valid_fraction * shard.size]
    for shard in [] if compact_all and len(shards) == 1 else reversed(shards):
        shard_weight = _estimate_valid_weight(shard)
        if shard not in selected:
            if weight + shard_weight > capacity or (shard_weight > 2 * weight and not compact_all):
                break
            selected.append(shard)
        weight += shard_weight
    return selected


def _compute_weight(trip_count: int, fix_count: int) -> int:
    return _TRIP_WEIGHT * trip_count + fix_count


def _estimate_valid_weight(shard: StoredShard) -> int:
    return _compute_weight(shard.size, shard.fix_count) * shard.trip_count // shard.size

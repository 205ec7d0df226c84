"""Read the trips of a stored shard, by their rows in the shard."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from contra_db.concurrency import map_ordered
from contra_db.errors import VersionChanged
from contra_db.geometry.tracks import NO_TIME, Flags, Ints, Tracks, compute_offsets
from contra_db.index import BLOCK_SIZE
from contra_db.measures import Metric, Prepared
from contra_db.storage import arrow
from contra_db.storage.schema import Settings
from contra_db.storage.statements import Store
lazy from contra_db.measures.contra.tiles import LEVEL_SHIFT, ROW_SHIFT, Tiles

TRIPS, TILES = "_contra_trips", "_contra_tiles"
POSTINGS, ENVELOPES = "_contra_postings", "_contra_sketches"

# Selects `_t`, and `_pauses` if it exists. The first load with a recorded pause adds that column.
TIME_COLUMNS = "COLUMNS('^_(t|pauses)$')"

_BATCH_FIXES = 2_000_000  # read by one statement of a full scan; a partial read takes a quarter
_BATCH_ROWS = 2**16  # read by one statement that selects no list column
_LIST_COLUMNS = {"_x", "layers"}  # their size grows with the number of fixes


class RowBatch(NamedTuple):
    """Stored values for some shard rows. A deleted row maps to the values of a neighboring row."""

    table: pa.Table
    table_rows: Ints  # for each requested shard row, its row in `table`
    deleted_mask: Flags

    def get_column(self, name: str) -> pa.Array:
        return arrow.combine_chunks(self.table[name]).take(arrow.from_numpy(self.table_rows))

    def decode_tracks(self, planar: bool) -> Tracks:
        """A deleted trip gets one point, since a track cannot be empty."""
        tracks = arrow.decode_trips(self.table, planar)
        if np.array_equal(self.table_rows, np.arange(len(tracks))):
            return tracks
        counts = np.where(self.deleted_mask, 1, tracks.point_counts[self.table_rows])
        offsets = compute_offsets(counts)
        points = np.repeat(tracks.offsets[self.table_rows] - offsets[:-1], counts) + np.arange(offsets[-1])
        return tracks.take_points(points, offsets)

    def decode_insets(self) -> Ints:
        return arrow.to_matrix(self.table["sketch"], np.int64)[self.table_rows]

    def decode_tiles(self) -> Tiles:
        layers = arrow.combine_chunks(self.table["layers"])
        level, y, x, masks = map(arrow.to_numpy, layers.flatten().flatten())
        keys = level << LEVEL_SHIFT | y << ROW_SHIFT | x
        sums = (arrow.to_numpy(self.table[name]) for name in ("cells", "total"))
        tiles = Tiles(keys, masks, compute_offsets(arrow.get_list_lengths(layers)), *sums)
        is_identity = np.array_equal(self.table_rows, np.arange(len(tiles)))
        return tiles if is_identity else tiles.take(self.table_rows)


@dataclass(frozen=True, eq=False)
class StoredShard:
    """A row of `_contra_shards`. In all methods `rows` is ascending, and None selects every row."""

    store: Store
    key: str | None  # None until the shard is indexed
    first_slot: int
    size: int  # this and the number of fixes include deleted trips
    fix_count: int
    valid_mask: Flags | None  # the rows that are not deleted; None if none is deleted
    pinned_tables: dict[str, pa.Table] = field(default_factory=dict, kw_only=True)

    @property
    def block_count(self) -> int:
        return -(-self.size // BLOCK_SIZE)

    @property
    def first_block(self) -> int:
        return self.first_slot // BLOCK_SIZE

    @property
    def slot_range(self) -> dict[str, str]:
        """The SQL fragments `first` and `end` (exclusive)."""
        return {"first": str(self.first_slot), "end": str(self.first_slot + self.size)}

    @property
    def trip_count(self) -> int:
        return self.size if self.valid_mask is None else int(self.valid_mask.sum())

    def get_block_rows(self, blocks: Ints) -> Ints:
        rows = (blocks[:, None] * BLOCK_SIZE + np.arange(BLOCK_SIZE)).ravel()
        return rows[rows < self.size]

    def pin_tables(self) -> None:
        """Keep all rows in memory, for cursors that cannot see the transaction that wrote them."""
        for table, columns in {
            TRIPS: f"_place, traj_id, object_id, n_points, start_time, {TIME_COLUMNS}, _x, _y",
            TILES: "_place, cells, total, layers",
        }.items():
            contents = self._select_blocks(table, columns, 0, self.block_count - 1)
            self.pinned_tables[table] = contents.sort_by("_place").combine_chunks()

    def read_block_table(self, table: str, columns: str) -> tuple[Ints, pa.Table]:
        """Read `POSTINGS` or `ENVELOPES`. Return each record's block in the shard, and the records."""
        records = self._select_blocks(table, f"_block, {columns}", 0, self.block_count - 1)
        if not len(records):
            raise VersionChanged
        return arrow.to_numpy(records["_block"]) - self.first_block, records

    def read_batches[Batch](
        self,
        table: str,
        columns: Sequence[str],
        decode: Callable[[RowBatch], Batch],
        rows: Ints | None = None,
    ) -> Iterator[Batch]:
        """Read `rows` in batches that are multiples of a block, and run `decode` on them in threads."""
        batch_fixes = _BATCH_FIXES if rows is None else _BATCH_FIXES // 4
        rows = np.arange(self.size) if rows is None else rows
        step = _BATCH_ROWS
        if _LIST_COLUMNS.intersection(columns):
            step = BLOCK_SIZE * max(1, batch_fixes * self.block_count // self.fix_count)
        starts = range(0, len(rows), step)
        batches = (self._read_batch(table, columns, rows[start : start + step]) for start in starts)
        return map(decode, batches) if len(rows) <= step else map_ordered(decode, batches)

    def read_column(self, name: str, rows: Ints | None = None) -> pa.Array:
        batches = self.read_batches(TRIPS, [name], lambda batch: batch.get_column(name), rows)
        return pa.concat_arrays(list(batches))

    def read_tracks(self, planar: bool, rows: Ints | None = None) -> Tracks:
        batches = self.read_batches(
            TRIPS, ["_x", "_y", TIME_COLUMNS], lambda batch: batch.decode_tracks(planar), rows
        )
        return concatenate_batches(list(batches))

    def read_prepared(self, metric: Metric, rows: Ints | None = None) -> Prepared:
        """Read Contra's stored tiles, or prepare points from the fixes, with 0 for a missing time."""

        def prepare_batch(batch: RowBatch) -> Prepared:
            tracks = batch.decode_tracks(metric.planar)
            if tracks.times is not None:
                tracks = replace(tracks, times=np.where(tracks.times == NO_TIME, 0, tracks.times))
            return metric.prepare(tracks)

        batches: Iterator[Prepared]
        if metric.measure.family.uses_grid:
            batches = self.read_batches(TILES, ["cells", "total", "layers"], RowBatch.decode_tiles, rows)
        else:
            columns = ["_x", "_y", "_t"] if metric.needs_times else ["_x", "_y"]
            batches = self.read_batches(TRIPS, columns, prepare_batch, rows)
        return concatenate_batches(list(batches))

    def _read_batch(self, table: str, columns: Sequence[str], rows: Ints) -> RowBatch:
        deleted_mask = np.zeros(len(rows), np.bool_) if self.valid_mask is None else ~self.valid_mask[rows]
        valid_rows, columns = rows[~deleted_mask], ["_place", *columns]
        if not len(valid_rows):  # any valid row can supply the placeholder values
            valid_rows = np.flatnonzero(np.asarray(self.valid_mask))[:1]
        if (pinned := self.pinned_tables.get(table)) is not None:
            pinned_rows = arrow.to_numpy(pinned["_place"]) - self.first_slot
            if TIME_COLUMNS in columns:
                columns = [name for name in pinned.schema.names if name in (*columns, "_t", "_pauses")]
            records = pinned.select(columns).take(arrow.from_numpy(pinned_rows.searchsorted(valid_rows)))
        else:
            blocks, condition = np.unique(valid_rows // BLOCK_SIZE), "true"
            if 4 * len(valid_rows) < BLOCK_SIZE * len(blocks):
                condition = _format_membership("_place", valid_rows + self.first_slot)
            elif len(blocks) <= blocks[-1] - blocks[0]:  # the blocks are not contiguous
                condition = _format_membership("_block", blocks + self.first_block)
            records = self._select_blocks(table, ", ".join(columns), blocks[0], blocks[-1], condition)
        record_rows = arrow.to_numpy(records["_place"]) - self.first_slot
        if not np.isin(valid_rows, record_rows).all():
            raise VersionChanged
        order = np.argsort(record_rows, kind="stable")
        source_rows = valid_rows[valid_rows.searchsorted(rows).clip(max=len(valid_rows) - 1)]
        return RowBatch(records, order[record_rows[order].searchsorted(source_rows)], deleted_mask)

    def _select_blocks(
        self, table: str, columns: str, first: int, last: int, condition: str = "true"
    ) -> pa.Table:
        fragments = {"table": table, "columns": columns, "condition": condition}
        fragments |= {"first": str(self.first_block + first), "last": str(self.first_block + last)}
        return self.store.fetch_table("snapshot.select_blocks", {"key": self.key}, **fragments)


def _format_membership(column: str, values: Ints) -> str:
    return f"{column} IN (SELECT unnest('{values.tolist()}'::BIGINT[]))"


def get_grid_options(settings: Settings) -> dict[str, Any]:
    """Return the settings that determine Contra's tiles, as keyword arguments for a metric."""
    return {name: vars(settings)[name] for name in ("planar", "cell_size", "kernel", "bridge")}


def read_shards(store: Store) -> list[StoredShard]:
    records = store.fetch_rows("snapshot.shards")
    if not records or records[0][-1] == sum(size for _, _, size, *_ in records):  # no trip is deleted
        return [StoredShard(store, key, slot, size, count, None) for key, slot, size, count, _ in records]
    blocks, bitmaps = map(arrow.to_numpy, store.fetch_table("snapshot.valid_slots").columns)
    end_slot = max(slot + size for _, slot, size, *_ in records)
    words = np.zeros(blocks.max(initial=end_slot // BLOCK_SIZE) + 1, "<u4")
    words[blocks] = bitmaps
    shards = []
    for key, slot, size, fix_count, _ in records:
        bits = np.unpackbits(words[slot // BLOCK_SIZE :].view(np.uint8), count=size, bitorder="little")
        shards.append(StoredShard(store, key, slot, size, fix_count, None if bits.all() else bits.view(bool)))
    return shards


def concatenate_batches[Batch: Prepared](batches: list[Batch]) -> Batch:
    """Concatenate `Tracks`, `Tiles` or `Points`. With several batches, the list is emptied to free them."""
    batch_type: Any = type(batches[0])
    return batches[0] if len(batches) == 1 else batch_type.concatenate(batches)

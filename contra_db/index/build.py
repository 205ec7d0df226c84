"""Compute and store the tiles, postings and envelopes of each shard, inside a write transaction."""

import uuid
from typing import Any, cast

import numpy as np
import pyarrow as pa

from contra_db import progress
from contra_db.index import BLOCK_SIZE, make_block_offsets
from contra_db.index.cell_size import update_cell_size
from contra_db.index.envelope_tree import Envelopes
from contra_db.index.postings import Postings
from contra_db.index.shard_reader import (
    ENVELOPES,
    POSTINGS,
    TILES,
    TRIPS,
    RowBatch,
    StoredShard,
    get_grid_options,
    read_shards,
)
from contra_db.index.shard_writer import ShardWriter
from contra_db.index.stored_envelopes import Insets, encode_envelopes
from contra_db.measures import Metric, configure
from contra_db.measures.contra.tiles import LEVEL_SHIFT, ROW_SHIFT, Tiles
from contra_db.storage import arrow
from contra_db.storage.schema import Settings, read_settings, save_settings
from contra_db.storage.statements import Store


def configure_grid(
    settings: Settings, cell_size: float | None, kernel: int | None, bridge: bool | None
) -> Metric:
    """Validate the grid options, and return Contra on that grid. None stands for the stored setting."""
    options = {"cell_size": cell_size, "kernel": kernel, "bridge": bridge}
    overrides: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    return configure("contra", **get_grid_options(settings) | overrides)


def rebuild_index(store: Store) -> None:
    """Rebuild the whole index from the fixes, on the stored grid. Nothing of a deleted trip remains in it."""
    _reset_index(store)
    _index_shards(store, read_settings(store), include_indexed=True)


def update_index(
    store: Store,
    cell_size: float | None = None,
    kernel: int | None = None,
    bridge: bool | None = None,
    rebuild_all: bool = False,
) -> list[str]:
    """Index the new shards, or all of them if `rebuild_all` is set or the grid changes.

    Return the notes for the load report.
    """
    previous, has_index = read_settings(store), any(key for key, *_ in store.fetch_rows("snapshot.shards"))
    requested = configure_grid(previous, cell_size, kernel, bridge)
    if rebuild_all:
        _reset_index(store)
    if cell_size is not None:
        save_settings(store, cell_size=requested.cell_size, automatic=False)
    elif previous.automatic:
        update_cell_size(store, previous, force=rebuild_all)
    save_settings(store, kernel=requested.kernel, bridge=requested.bridge)
    current = read_settings(store)
    has_new_grid = get_grid_options(current) != get_grid_options(previous)
    _index_shards(store, current, include_indexed=rebuild_all or has_new_grid)
    if has_new_grid and (has_index or previous.sized_trips):
        return [f"Reindexed with {_format_grid(current)}, in place of {_format_grid(previous)}."]
    return []


def _format_grid(settings: Settings) -> str:
    grid = f"cell size {settings.cell_size:g} and kernel {settings.kernel}"
    return grid if settings.bridge else f"{grid}, unbridged"


def _reset_index(store: Store) -> None:
    """Empty the derived tables and compact the shards. Any of these tables may lack rows."""
    store.run("index.clear_all")
    if store.fetch_value("index.has_orphan_trips"):
        store.run("index.unassign_slots")
    ShardWriter(store).flush(compact_all=True)


def _index_shards(store: Store, settings: Settings, include_indexed: bool) -> None:
    shards = [shard for shard in read_shards(store) if include_indexed or shard.key is None]
    with progress.track_task("Indexing", sum(shard.size for shard in shards)) as advance:
        for shard in shards:
            store.run("index.clear_shard", **shard.slot_range)
            _write_shard_index(shard, configure("contra", **get_grid_options(settings)), advance)
            store.run("index.set_shard_key", {"key": str(uuid.uuid4()), "first_slot": shard.first_slot})


def _write_shard_index(shard: StoredShard, contra: Metric, advance: progress.ProgressCallback) -> None:
    def index_batch(batch: RowBatch) -> tuple[RowBatch, pa.Table, Postings, Envelopes]:
        tracks = batch.decode_tracks(contra.planar)
        tiles, (envelopes, insets) = cast(Tiles, contra.prepare(tracks)), encode_envelopes(tracks)
        postings = Postings.from_tiles(tiles, make_block_offsets(BLOCK_SIZE, len(tracks)))
        return batch, _encode_trips(tiles, insets), postings, envelopes

    store, slot, posting_batches, envelope_batches = shard.store, shard.first_slot, [], []
    for batch, table, postings, envelopes in shard.read_batches(TRIPS, ["traj_id", "_x", "_y"], index_batch):
        slots = slot + np.arange(len(table))
        table = table.append_column("_place", arrow.from_numpy(slots))
        table = table.append_column("_block", arrow.from_numpy(slots // BLOCK_SIZE))
        table = table.append_column("traj_id", batch.get_column("traj_id"))
        if batch.deleted_mask.any():
            table = table.filter(arrow.from_numpy(~batch.deleted_mask))
        _insert_records(store, TILES, table)
        keys, blocks = postings.tile_keys.repeat(np.diff(postings.offsets)), postings.blocks
        cell_counts = postings.min_cells[blocks], postings.max_cells[blocks]
        masks = postings.masks.view(np.uint64)
        posting_batches.append((keys, slot // BLOCK_SIZE + blocks, masks, *cell_counts))
        envelope_batches.append(envelopes)
        slot += len(slots)
        advance(len(slots))
    columns = [np.concatenate(arrays) for arrays in zip(*posting_batches, strict=True)]
    order, names = np.argsort(columns[0], kind="stable"), ["layer", "_block", "mask", "fewest", "most"]
    _insert_records(store, POSTINGS, _make_table(names, [values[order] for values in columns]))
    table = _make_table(["_block"], [shard.first_block + np.arange(shard.block_count)])
    envelope_column = arrow.from_matrix(np.concatenate(envelope_batches))
    _insert_records(store, ENVELOPES, table.append_column("sketch", envelope_column))


def _encode_trips(tiles: Tiles, insets: Insets) -> pa.Table:
    """Return the columns `cells`, `total`, `layers` and `sketch` of `_contra_tiles`."""
    y, x = (((tiles.layers >> shift) & (1 << ROW_SHIFT) - 1).astype(np.int32) for shift in (ROW_SHIFT, 0))
    fields = (tiles.layers >> LEVEL_SHIFT).astype(np.int8), y, x, tiles.masks.view(np.uint64)
    layers = pa.StructArray.from_arrays(list(map(arrow.from_numpy, fields)), ["level", "y", "x", "mask"])
    table = _make_table(["cells", "total"], [tiles.cells, tiles.totals])
    table = table.append_column("layers", arrow.make_list_array(tiles.offsets, layers))
    return table.append_column("sketch", arrow.from_matrix(insets))


def _make_table(names: list[str], columns: list[np.ndarray]) -> pa.Table:
    return pa.Table.from_arrays(list(map(arrow.from_numpy, columns)), names)


def _insert_records(store: Store, table: str, records: pa.Table) -> None:
    with store.register_table("_contra_new", records):
        store.run("index.insert_records", table=table)

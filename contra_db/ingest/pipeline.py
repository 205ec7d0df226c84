"""Runs a load: stages the source, streams it grouped by id, writes the trips and updates the index."""

import json
import sys
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import asdict, fields, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from contra_db import progress
from contra_db.collection.migrations import open_write_transaction
from contra_db.errors import InputError
from contra_db.index.build import configure_grid, update_index
from contra_db.index.shard_writer import ShardWriter
from contra_db.ingest import batching
from contra_db.ingest.attribute_columns import align_attribute_columns
from contra_db.ingest.attribute_selection import get_requested_types, remove_type, split_keep
from contra_db.ingest.context import InferredSettings, LoadContext, ReadOptions, StagedSource
from contra_db.ingest.deduplication import CoordinateSystem
from contra_db.ingest.report import LoadReport, format_count, format_value
from contra_db.ingest.segmentation import TripRules
from contra_db.ingest.staging import stage_source
from contra_db.ingest.sync import SyncWriter
from contra_db.ingest.writer import TripWriter
from contra_db.storage import arrow
from contra_db.storage.connection import open_scratch_database, translate_errors
from contra_db.storage.schema import Settings, get_attribute_columns, read_settings, save_settings
from contra_db.storage.statements import Store, quote_identifier
from contra_db.validation import parse_bool

_MAX_STAGING_MEMORY = 2_000_000_000  # bytes


def load_source(
    store: Store,
    source: object,
    options: Mapping[str, Any],
    crs: str | None = None,
    check_report: Callable[[LoadReport], None] | None = None,
) -> LoadReport:
    """Load `source` in one transaction. `options` are the keywords of `Database.load`; None is the default.

    `crs` is the coordinate system for an empty collection. `check_report` is called with the final report
    before the commit, and can raise to roll the load back.
    """
    options = {name: value for name, value in options.items() if value is not None}
    settings, is_empty = read_settings(store), store.fetch_value("ingest_write.is_empty")
    rules = TripRules.from_settings(settings).apply_options(options)  # validated before the source is read
    is_sync = parse_bool(options.get("sync", False), "sync")  # which replaces everything anyway
    options["replace"] = parse_bool(options.get("replace", False), "replace") and not is_sync
    options["keep"] = split_keep(options.get("keep"))
    grid_options = options.get("cell_size"), options.get("kernel"), options.get("bridge")
    configure_grid(settings, *grid_options)
    read_options = ReadOptions(**{field.name: options.get(field.name) for field in fields(ReadOptions)})
    context = LoadContext(
        inferred_settings={} if is_empty else _parse_inferred_settings(settings),
        fetch_origins=None if is_empty or is_sync else partial(_fetch_origins, store),
        keep=[*settings.keep, *rules.split_columns],
        crs=crs if is_empty else settings.crs,
        planar=None if is_empty else settings.planar,
        splits_trips=rules.is_splitting,
        replaces_trips=options["replace"],
    )
    memory_limit = min(store.get_memory_limit(), _MAX_STAGING_MEMORY)
    with translate_errors(), open_scratch_database(memory_limit) as (connection, directory):
        staged = stage_source(source, read_options, connection, directory, context)
        with (SyncWriter if is_sync else ShardWriter)(store) as shard_writer, open_write_transaction(store):
            report = _write_staged(store, shard_writer, Store(lambda: connection), staged, options)
            connection.close()  # frees its memory for the index
            report.notes += update_index(store, *grid_options)
            report.cell_size = read_settings(store).cell_size
            report.total_trajectories = store.fetch_value("schema.size")
            if check_report:
                check_report(report)
    return report


def check_geometry(source_is_planar: bool, collection_is_planar: bool) -> None:
    if source_is_planar != collection_is_planar:
        names = {True: "planar (x, y)", False: "geographic (lon, lat)"}
        raise InputError(
            f"The collection is {names[collection_is_planar]} but this source is {names[source_is_planar]}; "
            "name its columns with `lon` and `lat` or `x` and `y`, or use another database."
        )


def _parse_inferred_settings(settings: Settings) -> dict[str, InferredSettings]:
    """Return what earlier loads determined, by header. Format 1 stored only the id columns."""
    id_columns, inferred = json.loads(settings.id_columns), json.loads(settings.decisions)
    migrated = {
        header: InferredSettings(id=names, from_format_1=True) for header, names in id_columns.items()
    }
    return migrated | {header: InferredSettings(**values) for header, values in inferred.items()}


def _fetch_origins(store: Store, from_files: bool) -> pa.Table:
    return store.fetch_table("ingest_write.origins", {"from_files": from_files})


def _write_staged(
    store: Store, shard_writer: ShardWriter, staging: Store, staged: StagedSource, options: Mapping[str, Any]
) -> LoadReport:
    """Save the load's settings and write the view `fixes` of the connection `staging` to the collection."""
    settings, is_empty = read_settings(store), store.fetch_value("ingest_write.is_empty")
    sync_writer = shard_writer if isinstance(shard_writer, SyncWriter) else None
    is_append = not (is_empty or sync_writer)
    if not is_empty:
        check_geometry(staged.planar, settings.planar)
    stored_names = list(get_attribute_columns(store))
    has_times = "time" in staged.used
    stored_rules = TripRules.from_settings(settings)
    rules, system = stored_rules.apply_options(options), CoordinateSystem(staged.planar, staged.crs)
    rules.check_source(options, system, has_times)
    rules = replace(rules, split_on=_resolve_split_columns(rules.split_columns, staged.kept))
    has_new_rules = is_append and rules != stored_rules
    if has_new_rules or not is_append:  # every trip is about to be written under these rules
        rules = replace(rules, keep_spikes=bool(rules.keep_spikes))
    types = get_requested_types([*settings.keep, *(options["keep"] or ())], [*stored_names, *staged.kept])
    requested = {*settings.keep, *map(remove_type, settings.keep), *set(staged.kept) - staged.kept_by_default}
    save_settings(
        store,
        planar=staged.planar,
        crs=staged.crs,
        keep=sorted(
            f"{name}:{types[name.lower()]}" if name.lower() in types else name
            for name in {*stored_names, *staged.kept}
            if name in requested or name.lower() in types
        ),
        decisions=json.dumps(
            {header: asdict(inferred) for header, inferred in staged.inferred_settings.items()}
        ),
        id_columns="{}",  # those of format 1 are now part of `decisions`
        **asdict(rules),
    )
    attributes = align_attribute_columns(store, staging, staged.kept, types)
    extra_columns = "".join(f", {sql} AS {quote_identifier(name)}" for name, sql in attributes.items())
    extra_columns += ", _trip" * options["replace"]

    report = LoadReport(
        files=len(staged.paths),
        planar=staged.planar,
        used=staged.used,
        kept=staged.kept,
        not_kept=staged.not_kept,
        skipped=staged.skipped,
        notes=staged.notes,
    )
    writer = TripWriter(
        store,
        shard_writer,
        rules,
        report,
        system,
        source_names=arrow.make_string_array(staged.paths + staged.files[len(staged.paths) :]),
        attribute_names=list(attributes),
        has_times=has_times,
        is_append=is_append,
        replace=options["replace"],
    )
    if sync_writer:
        sync_writer.drop_origins()
    _save_origins(store, staging, writer, has_new_rules)
    if sync_writer:
        omitted_count = sync_writer.omit_unchanged_objects(staging, attributes, rules != stored_rules)
        writer.id_collisions.track_count += omitted_count
    elif has_new_rules:
        _apply_new_rules(store, writer, stored_rules)
    elif rules.keep_spikes is None:
        report.notes.append(
            "Trips that an earlier release stored keep their spikes until they get new fixes; "
            "`keep_spikes=False` cleans them all."
        )
    with closing(batching.stream_batches(staging, staged, extra_columns)) as batches:
        for rows in batches:
            writer.write_rows(rows)
    writer.finish_load(staged)
    if sync_writer:
        sync_writer.finish_report(report, staged)
    return report


def _resolve_split_columns(split_columns: list[str], attribute_names: list[str]) -> str | None:
    """Return `split_on` with the names under which its columns are stored. A reserved name has a prefix."""
    stored_names = {name.lower(): name for name in attribute_names}
    resolved = []
    for name in split_columns:
        if not (stored_name := stored_names.get(name.lower()) or stored_names.get(f"source_{name.lower()}")):
            raise InputError(
                f"Trips are split on the column {name!r}, which this source lacks; "
                'name another with `split_on`, or turn that rule off with `split_on=""`.'
            )
        resolved.append(stored_name)
    return ",".join(resolved) or None


def _save_origins(store: Store, staging: Store, writer: TripWriter, has_new_rules: bool) -> None:
    """Store the origins of this load's ids, and rename the stored ids that they make ambiguous."""
    if len(renames := staging.fetch_table("ingest_write.renamed")):
        with store.register_table("_contra_renamed", renames):
            store.run("ingest_write.rename")
            renames = store.fetch_table("ingest_write.objects_to_rename")
    with store.register_table(
        "_contra_objects", staging.fetch_table("ingest_write.valid_ids", needed=str(writer.is_append))
    ):
        if writer.replace:
            store.run("ingest_write.drop_origins")
        with store.register_table("_contra_new", staging.fetch_table("ingest_write.new_origins")):
            store.run("ingest_write.add_origins")
        needs_all = not writer.is_append or has_new_rules or len(renames) > 0
        ids, object_ids = store.fetch_table("ingest_write.object_ids", all_ids=str(needs_all)).columns
    writer.object_ids = dict(zip(ids.to_pylist(), map(sys.intern, object_ids.to_pylist()), strict=True))
    if len(renames):
        _rewrite_objects(writer, "Renaming stored trips", renames)
        old_id, new_id = (format_value(renames[name][0].as_py()) for name in ("id", "new_id"))
        subject = format_count(len(renames), "stored id is", "stored ids are")
        writer.add_note(f"{subject} now longer, to stay unique: {old_id} is {new_id}.")


def _apply_new_rules(store: Store, writer: TripWriter, previous_rules: TripRules) -> None:
    _rewrite_objects(writer, "Splitting stored trips again", store.fetch_table("ingest_write.objects"))
    writer.add_note("The trip settings changed, so the stored trajectories were cut again under them.")
    if (split_on := writer.rules.split_on) and split_on != previous_rules.split_on:
        writer.add_note(
            f"Trips that were stored without a value of {split_on!r} for each fix "
            "are split on it once their files are loaded again."
        )


def _rewrite_objects(writer: TripWriter, description: str, objects: pa.Table) -> None:
    """Rewrite stored objects in batches. `objects` has the columns `id`, `new_id` and `fix_count`."""
    batch_numbers = arrow.to_numpy(objects["fix_count"]).cumsum() // batching.BATCH_SIZE
    with progress.track_task(description, len(objects)) as advance:
        for rows in np.split(np.arange(len(objects)), np.flatnonzero(np.diff(batch_numbers)) + 1):
            batch = objects.take(arrow.from_numpy(rows))
            writer.rewrite_objects(arrow.combine_chunks(batch["id"]), arrow.combine_chunks(batch["new_id"]))
            advance(len(rows))
    writer.flush_trips()  # the rest of the load must find them among the stored trips

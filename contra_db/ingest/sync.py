"""Makes a collection equal to a fresh load of a source, and rewrites only the trips that differ.

An object whose stored fixes have the checksum of its source rows is left out of the load. Every other object
is cleaned and split as in a first load, and each resulting trip is compared with the stored trip of its id.
No state is stored for this, so any earlier load or delete may have made the collection.
"""

from collections.abc import Mapping
from pathlib import PurePath
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from contra_db import progress
from contra_db.errors import InputError
from contra_db.index.shard_writer import ShardWriter
from contra_db.ingest.context import StagedSource
from contra_db.ingest.report import LoadReport
from contra_db.storage import arrow
from contra_db.storage.fix_values import format_fix_values
from contra_db.storage.schema import get_trip_columns
from contra_db.storage.statements import Store, quote_identifier

_INDEX_COLUMNS = "_place", "_block"


class _StoredTrip(NamedTuple):
    rowid: int
    row_hash: int


class SyncWriter(ShardWriter):
    """Writes only the trips that differ from the stored ones, and deletes those that it was not given."""

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._stale_trips: dict[str, _StoredTrip] = {}  # by id; dropped by `flush` unless they recur
        self._column_types: dict[str, str] = {}
        self._new_ids: list[str] = []
        self._changed_ids: list[str] = []
        self._omitted_fix_count = self._retained_fix_count = 0

    def drop_origins(self) -> None:
        """Forget where the stored ids came from. The load then stores the origins of the whole source."""
        self._store.run("ingest_sync.drop_origins")

    def omit_unchanged_objects(
        self, staging: Store, attributes: Mapping[str, str], has_new_rules: bool
    ) -> int:
        """Remove the objects that need no work from the view `fixes`, and return their count.

        `attributes` has SQL over `fixes` for each attribute of the collection.
        """
        store = self._store
        self._column_types = {
            name: sql_type for name, sql_type in get_trip_columns(store).items() if name not in _INDEX_COLUMNS
        }
        unchanged = pa.table({"_object": arrow.make_string_array([])})
        with progress.track_task("Comparing"):
            if not has_new_rules and store.fetch_value("schema.size"):
                unchanged = _find_unchanged_objects(store, staging, attributes)
            if len(unchanged):
                self._omitted_fix_count = int(arrow.to_numpy(unchanged["_fix_count"]).sum())
                with staging.register_table("_contra_unchanged", unchanged):
                    staging.run("ingest_sync.omit_unchanged")
            store.run("ingest_sync.drop_rejects_and_breaks")  # no omitted object has any
            with store.register_table("_contra_unchanged", unchanged):
                columns = self._format_columns(list(self._column_types))
                rows = store.fetch_rows("ingest_sync.stale_trips", columns=columns)
        self._stale_trips = {traj_id: _StoredTrip(rowid, row_hash) for traj_id, rowid, row_hash in rows}
        return len(unchanged)

    def add_trips(self, trips: pa.Table) -> None:
        ids, is_written = trips["traj_id"].to_pylist(), np.ones(len(trips), np.bool_)
        row_hashes = self._hash_trips(trips) if self._stale_trips else []
        for index, traj_id in enumerate(ids):
            if (stored := self._stale_trips.get(traj_id)) is None:
                self._new_ids.append(traj_id)
            elif stored.row_hash != row_hashes[index]:
                self._changed_ids.append(traj_id)
            else:
                del self._stale_trips[traj_id]
                is_written[index] = False
        self._retained_fix_count += int(arrow.to_numpy(trips["n_points"])[~is_written].sum())
        if is_written.any():
            super().add_trips(trips if is_written.all() else trips.filter(arrow.from_numpy(is_written)))

    def flush(self, compact_all: bool = False) -> None:
        rowids = np.array([trip.rowid for trip in self._stale_trips.values()], np.int64)
        rows = {"_rowid": rowids, "_is_in_trip": np.ones(len(rowids), np.bool_)}
        table = pa.table({name: arrow.from_numpy(values) for name, values in rows.items()})
        with self._store.register_table("_contra_rows", table):
            self._store.run("ingest_write.drop_rows")
        super().flush(compact_all)

    def finish_report(self, report: LoadReport, staged: StagedSource) -> None:
        """Count the fixes of unchanged trips as duplicates. Raise if the source looks incomplete."""
        report.read += self._omitted_fix_count
        report.stored -= self._retained_fix_count
        report.duplicates += self._omitted_fix_count + self._retained_fix_count
        report.new_ids, report.changed_ids = self._new_ids, self._changed_ids
        report.removed_ids = sorted(self._stale_trips.keys() - self._changed_ids)
        report.trajectories = len(self._new_ids) + len(self._changed_ids)
        if self._stale_trips:
            _check_source_complete(staged, has_trips=bool(self._store.fetch_value("schema.size")))

    def _hash_trips(self, trips: pa.Table) -> list[int]:
        numbered = trips.append_column("_index", arrow.from_numpy(np.arange(len(trips))))
        with self._store.register_table("_contra_new", numbered):
            columns = self._format_columns(trips.column_names)
            return self._store.fetch_table("ingest_sync.new_trips", columns=columns)[0].to_pylist()

    def _format_columns(self, present_names: list[str]) -> str:
        """Return SQL for the hash of each stored column, over a table that has only `present_names`."""
        return ", ".join(
            f"hash({quote_identifier(name) if name in present_names else 'NULL'}::{sql_type})"
            for name, sql_type in self._column_types.items()
        )


def _find_unchanged_objects(store: Store, staging: Store, attributes: Mapping[str, str]) -> pa.Table:
    """Return `_object` and `_fix_count` of the objects that are stored exactly as the source has them."""
    source_values = "".join(f", {sql}" for sql in attributes.values())
    checksums = staging.fetch_table("ingest_sync.source_checksums", attributes=source_values)
    with store.register_table("_contra_checksums", checksums):
        return store.fetch_table(
            "ingest_sync.unchanged_objects",
            values=format_fix_values(store, names=attributes) if attributes else "",
            attributes="".join(f", {quote_identifier(name)}" for name in attributes),
        )


def _check_source_complete(staged: StagedSource, has_trips: bool) -> None:
    """Raise if the trips that a sync drops may be missing only because of a fault in the source."""
    if not has_trips:
        raise InputError(
            "No fix of the source went into a trajectory, so `sync` would empty the collection; "
            "nothing was changed. `delete` removes trajectories."
        )
    suffixes = {PurePath(name).suffix.lower() for name in staged.files}
    for name, reason in staged.skipped.items():
        if PurePath(name).suffix.lower() in suffixes:
            raise InputError(
                f"{name!r} was skipped, since {reason.rstrip('.')}, and `sync` would delete what it held; "
                "nothing was changed. Repair or remove that file."
            )

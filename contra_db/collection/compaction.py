"""Rewriting a database file without its free space and without the bytes of deleted data.

The database is copied twice. The first copy gets a new index, since the old one describes deleted trips too.
The second copy omits the blocks that this has freed, and is then renamed over the original.
"""

import os
import shutil
import time
import uuid
from collections import defaultdict
from contextlib import suppress
from graphlib import TopologicalSorter
from pathlib import Path

from contra_db import progress
from contra_db.collection import migrations
from contra_db.collection.session import Collection
from contra_db.errors import ContraError, StoreError
from contra_db.storage.descriptors import get_file_id, list_open_files
from contra_db.storage.statements import Store, quote_identifier, quote_literal, render_statement

_REATTACH_TIMEOUT = 10  # seconds


def compact_database(collection: Collection) -> None:
    """Rewrite the file that holds `collection`. After any failure or crash the file has all its data."""
    with collection.lock_exclusively() as (store, check_exclusive):
        compaction = _Compaction(store, collection.path)
        try:
            compaction.write_copy()
            check_exclusive()
            compaction.replace_file()
        finally:
            compaction.clean_up()


class _Compaction:
    def __init__(self, store: Store, path: str) -> None:
        self._store, self._path, self._file = store, path, Path(path).resolve()
        if self._file.stat().st_nlink > 1:
            raise StoreError(
                f"{path} has other hard links, which would keep the old data; remove them first."
            )
        self._database = store.fetch_value("collection.current_schema")
        self._options = store.fetch_record("compaction.file_options")
        self._first_copy, self._second_copy = (f"_contra_{uuid.uuid4().hex}" for _ in range(2))
        # The name is fixed, so that a later run removes what a killed one has left.
        self._directory = self._file.with_name(f".{self._file.name}.compacting")

    def write_copy(self) -> None:
        store = self._store
        store.run("compaction.checkpoint", database=quote_identifier(self._database))
        self._modified_time = self._file.stat().st_mtime_ns
        shutil.rmtree(self._directory, ignore_errors=True)
        try:
            self._directory.mkdir(mode=0o700)
            store.run("compaction.preserve_order", {"enabled": True})  # searches rely on the order of rows
            self._copy_database(self._database, self._first_copy)
            for (schema,) in store.fetch_rows("compaction.collections", {"database": self._first_copy}):
                store.run("collection.use", schema=quote_identifier(self._first_copy, schema))
                migrations.create_or_migrate_schema(store, rebuild_index=True)
            self._copy_database(self._first_copy, self._second_copy)
            for schema, sql in store.fetch_rows("compaction.triggers", {"database": self._database}):
                store.run("collection.use", schema=quote_identifier(self._second_copy, schema))
                store.execute(sql)
            store.run("compaction.checkpoint", database=self._second_copy)
        except (StoreError, OSError) as error:
            raise StoreError(
                f"{self._path} is unchanged, because `compact` could not write its copies in "
                f"{self._file.parent}, which can take three times its size: {error}"
            ) from error

    def _copy_database(self, source: str, target: str) -> None:
        store = self._store
        store.run(
            "compaction.copy_catalog",
            source=quote_identifier(source),
            target=target,
            file=quote_literal(str(self._directory / target)),
            storage_version=quote_literal(self._options["storage_version"]),
            block_size=str(self._options["block_size"]),
        )
        tables = {
            _normalize_name(*row[:2]): row
            for row in store.fetch_rows("compaction.tables", {"database": source})
        }
        sorter = TopologicalSorter(dict.fromkeys(tables, ()))
        self_references = defaultdict(list)
        for schema, table, parent, *key in store.fetch_rows("compaction.foreign_keys", {"database": source}):
            if (name := _normalize_name(schema, table)) == _normalize_name(schema, parent):
                self_references[name].append(list(zip(*key, strict=True)))
            else:
                sorter.add(name, _normalize_name(schema, parent))
        with progress.track_task("Copying tables", len(tables)) as advance:
            for name in sorter.static_order():
                schema, table, columns = tables[name]
                old, new = (quote_identifier(database, schema, table) for database in (source, target))
                _copy_table(store, old, new, columns, self_references[name])
                advance(1)

    def replace_file(self) -> None:
        """Both files are locked during the rename, so no other process can have written to either."""
        new_file, status = self._directory / self._second_copy, self._file.stat()
        log = Path(f"{self._path}.wal")
        if status.st_mtime_ns != self._modified_time or (log.exists() and log.stat().st_size):
            raise StoreError("Another connection wrote to the database during `compact`; try again.")
        for owner in (-1, status.st_gid), (status.st_uid, -1):
            with suppress(PermissionError, AttributeError):  # needs privileges, and is absent on Windows
                os.chown(new_file, *owner)
        shutil.copystat(self._file, new_file)
        os.utime(new_file)
        old_descriptor = list_open_files().get(get_file_id(self._file))
        try:
            if os.name == "nt":  # Windows cannot replace an open file
                self._detach_both_files()
            new_file.replace(self._file)
            if old_descriptor is not None:
                _sync_directory(self._file.parent)
                # A process may have opened the old file and be about to lock it. Make it unreadable.
                os.pwrite(old_descriptor, bytes(12), 0)
        finally:
            self._detach_both_files()
            self._reattach_file()

    def _detach_both_files(self) -> None:
        """Detach the old file first: closing it deletes the write-ahead log, whose path both share."""
        for database in self._database, self._second_copy:
            self._store.run("compaction.detach", database=quote_identifier(database), other=self._first_copy)

    def _reattach_file(self) -> None:
        """The file is unlocked for a moment, in which another process can open it."""
        deadline = time.monotonic() + _REATTACH_TIMEOUT
        fragments = {"file": quote_literal(self._path), "database": quote_identifier(self._database)}
        while True:
            try:
                return self._store.run("compaction.attach", **fragments)
            except StoreError as error:
                if time.monotonic() > deadline:
                    raise StoreError(f"{self._path} could not be reopened; connect again. {error}") from error
                time.sleep(0.01)

    def clean_up(self) -> None:
        for database in self._first_copy, self._second_copy:
            with suppress(ContraError):  # the checkpoint of a detach fails on a full disk
                self._store.run(
                    "compaction.detach", database=database, other=quote_identifier(self._database)
                )
        shutil.rmtree(self._directory, ignore_errors=True)
        with suppress(ContraError):
            self._store.run("compaction.preserve_order", {"enabled": self._options["preserves_order"]})


def _normalize_name(schema: str, table: str) -> tuple[bytes, bytes]:
    """DuckDB's names ignore the case of ASCII letters only, as `bytes.lower` does."""
    return schema.encode().lower(), table.encode().lower()


def _copy_table(
    store: Store, source: str, target: str, columns: list[str], self_references: list[list[tuple[str, str]]]
) -> None:
    """Each of `self_references` is a foreign key to the same table, as (child, parent) column pairs."""
    fragments = {"source": source, "target": target, "columns": ", ".join(map(quote_identifier, columns))}
    if not self_references:
        return store.run("compaction.copy_rows", **fragments)
    conditions = []
    for key in self_references:
        pairs = [
            (quote_identifier("child", child), quote_identifier("parent", parent)) for child, parent in key
        ]
        has_null, matches = (
            " OR ".join(f"{a} IS NULL" for a, _ in pairs),
            " AND ".join(map(" = ".join, pairs)),
        )
        conditions.append(
            render_statement("compaction.has_parent", has_null=has_null, matches=matches, **fragments)
        )
    while store.fetch_value(
        "compaction.count_missing_rows", **fragments
    ):  # a statement cannot see its own rows
        if not store.fetch_value(
            "compaction.copy_rows_with_parents", has_parents=" AND ".join(conditions), **fragments
        ):
            raise ContraError(f"`compact` cannot copy {source}, whose rows refer to each other in a cycle.")


def _sync_directory(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

"""The tables, views and macros of a collection: creating, migrating and repairing them."""

import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, NamedTuple

from contra_db.collection import definitions
from contra_db.collection.catalog import get_database, list_collections, use_schema
from contra_db.collection.definitions import PublicDefinitions
from contra_db.errors import StoreError
from contra_db.storage.schema import (
    read_settings,
    save_settings,
)
from contra_db.storage.statements import (
    Store,
    quote_identifier,
    read_sections,
    render_statement,
)
lazy from contra_db.collection.sampling_summary import summarize_sampling
lazy from contra_db.index import build

FORMAT = 3


class StoredState(NamedTuple):
    """What the current schema holds of a collection."""

    settings: dict[str, Any]  # the row of `_contra_meta` in any format; empty if there is no collection
    tables: set[str]

    @property
    def format(self) -> int:
        """The format number, or 0 if there is no collection."""
        return self.settings.get("format", 0)

    @property
    def has_index(self) -> bool:
        return self.format > 1 and self.tables >= list_tables("index.tables")

    @property
    def is_current(self) -> bool:
        return (
            self.format == FORMAT
            and self.has_index
            and self.settings["macros"] == definitions.hash_definitions()
        )


@cache
def list_tables(*statement_names: str) -> frozenset[str]:
    """Return the tables that the named statements create."""
    sql = "\n".join(map(render_statement, statement_names))
    return frozenset(re.findall(r"(?m)^CREATE TABLE (?:IF NOT EXISTS )?(\w+)", sql))


def list_collection_tables() -> frozenset[str]:
    return list_tables("schema.meta", "schema.tables", "index.tables")


def read_stored_state(store: Store) -> StoredState:
    """Inspect the current schema. Raises if one of the collection's names would resolve to another table."""
    tables = set()
    for name, is_temporary in store.fetch_rows("collection.tables"):
        if is_temporary and name in list_collection_tables():
            raise StoreError(f"The TEMP table {name} hides the collection's own; drop or rename it.")
        if not is_temporary:
            tables.add(name)
    state = StoredState(store.fetch_value("collection.meta") if "_contra_meta" in tables else {}, tables)
    if state.format > FORMAT:
        raise StoreError(f"This database has format {state.format}, newer than {FORMAT}; upgrade contra-db.")
    required = {"_contra_trips", "_contra_aside"} if state.format else set()
    if state.format == FORMAT:
        required |= list_tables("schema.meta", "schema.tables")
    if missing := required - tables:
        raise StoreError(f"The collection's table {min(missing)} is missing; restore the file from a backup.")
    return state


def create_or_migrate_schema(store: Store, rebuild_index: bool = False) -> None:
    """Create an empty collection, or bring the format, index and macros of one up to date, atomically.

    The database's other collections are migrated with it, since the macros of each can read all of them.
    """
    if (state := read_stored_state(store)).is_current and not rebuild_index:
        return
    with store.open_transaction():
        _update_schema(store, state, rebuild_index)
        database, schema = store.fetch_rows("collection.current_schema")[0]
        if database != get_database(store):  # an overlay's copy
            return
        names = list_collections(store)
        for name in set(names) - {schema}:
            with use_schema(store, database, name):
                if other_state := _read_outdated_state(store):
                    _update_schema(store, other_state, rebuild_index=False)
        if "main" not in names:
            definitions.create_macros_in_main(store, database)


def _read_outdated_state(store: Store) -> StoredState | None:
    """Return None for a current collection, and for a damaged or newer one, which raises once opened."""
    with suppress(StoreError):
        if not (state := read_stored_state(store)).is_current:
            return state
    return None


def _update_schema(store: Store, state: StoredState, rebuild_index: bool) -> None:
    has_only_macros = definitions.MARKER_TABLE in state.tables
    if state.format or has_only_macros:  # some helper macros may be obsolete
        _, schema = store.fetch_rows("collection.current_schema")[0]
        _drop_objects(store, "MACRO", *store.fetch_value("collection.helper_macros", {"schema": schema}))
    if state.format:
        _migrate_tables(store, state)
    else:
        if has_only_macros:
            _drop_objects(store, "TABLE", definitions.MARKER_TABLE)
            _drop_public_macros(store)
        _create_meta(store)
        store.run("schema.tables")
        store.run("index.tables")
    save_settings(store, format=FORMAT, macros=definitions.hash_definitions())
    if state.format and (rebuild_index or not state.has_index):
        _rebuild_index(store)
    store.execute(definitions.render_helper_macros())
    _set_new_version(store)
    PublicDefinitions.from_store(store).create_all(store, replace=bool(state.format))


def _drop_public_macros(store: Store) -> None:
    for macro in definitions.list_stored_macros():
        _drop_objects(store, "MACRO TABLE" if macro.is_table else "MACRO", macro.name)


def _create_meta(store: Store) -> None:
    store.run("schema.meta")
    store.run("collection.insert_meta", {"format": FORMAT})


def _migrate_tables(store: Store, state: StoredState) -> None:
    """Run the steps `from_format_N` of sql/schema.sql, each of which leads to format N + 1."""
    if state.format == 1:  # its settings table has other columns, and is created again
        _drop_objects(store, "TABLE", "_contra_meta", "_contra_blocks")
        _create_meta(store)
        names = state.settings.keys() & vars(read_settings(store)).keys()
        save_settings(store, **{name: state.settings[name] for name in names})
    for old_format in range(state.format, FORMAT):
        if f"from_format_{old_format}" in read_sections("schema"):
            store.run(f"schema.from_format_{old_format}")


def _rebuild_index(store: Store) -> None:
    """Discard whatever exists of the index, and derive it again from the fixes on the same grid."""
    _drop_objects(store, "TABLE", *list_tables("index.tables"))
    store.run("collection.drop_index_columns")
    store.run("index.tables")
    build.rebuild_index(store)


def _drop_objects(store: Store, object_type: str, *names: str) -> None:
    database, schema = store.fetch_rows("collection.current_schema")[0]
    for name in names:
        store.run("collection.drop", type=object_type, name=quote_identifier(database, schema, name))


@contextmanager
def open_write_transaction(
    store: Store, recreate_views: bool = False, changes_sample: bool = True
) -> Iterator[None]:
    """Run a block in one transaction that leaves a new data version.

    The views are recreated only if their definitions have changed, or with `recreate_views`. The summary of
    sampling needs compiled code, so it is updated only with `changes_sample`.
    """
    with store.open_transaction():
        _set_new_version(store)  # first, so that a concurrent writer conflicts at once
        previous = PublicDefinitions.from_store(store)
        yield
        if changes_sample:
            save_settings(store, **summarize_sampling(store))
        if (current := PublicDefinitions.from_store(store)) == previous and not recreate_views:
            current.update_version(store)
        else:
            current.create_all(store)


def _set_new_version(store: Store) -> None:
    store.run("collection.set_version", {"version": str(uuid.uuid4())})  # SQL's uuid() repeats after setseed

"""`CALL contra_load`, `contra_delete` and `contra_reindex`. sql/procedures.sql has their macros.

A procedure writes through a cursor, in a transaction of its own. It refuses wherever that differs from a
write on the calling connection.
"""

import json
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import duckdb
import pyarrow as pa

from contra_db.collection.migrations import open_write_transaction
from contra_db.collection.session import Collection
from contra_db.errors import ContraError, InputError, StoreError
from contra_db.parameter_types import LoadOptions
from contra_db.storage import arrow
from contra_db.storage.connection import translate_errors
from contra_db.storage.schema import read_settings
from contra_db.storage.statements import Store, quote_literal, render_statement
from contra_db.validation import check_keywords
lazy from contra_db.collection.delete import delete_trips
lazy from contra_db.index.build import update_index
lazy from contra_db.ingest.pipeline import load_source
lazy from contra_db.queries.query_parser import parse_ids

type CollectionLookup = Callable[[str], Collection]  # by `Collection.name`
type Procedure = Callable[[_Call], dict[str, object]]

_DURATION_OPTIONS = "split_gap", "split_stops"
_probe_lock = threading.Lock()


@dataclass(frozen=True)
class _Call:
    """The result of the macro `_contra_describe_call`, with its address resolved."""

    registered: Collection  # it installed the macros
    schema: str  # of the collection to change
    arguments: dict[str, Any]
    statement: str
    is_in_transaction: bool
    can_probe: bool
    database: str
    search_path: str
    time_zone: str
    temp_names: list[str]

    def check_caller(self, name: str) -> None:
        """Raise unless the procedure `name` can run once and commit by itself."""
        self.registered.check_writable()
        if [statement.type.name for statement in duckdb.extract_statements(self.statement)] != ["CALL"]:
            raise InputError(f"A query may run more than once, so it cannot write; run CALL {name}(...).")
        if not self.can_probe:
            raise StoreError(f"{name} needs the setting immediate_transaction_mode; SET it to true.")
        if self.is_in_transaction:
            raise StoreError(
                f"{name} commits by itself, so it cannot run inside a transaction; call it outside one, "
                "or use the Python method, which joins the transaction."
            )
        self.registered.check_database(self.database)


def register_procedures(collection: Collection, get_collection: CollectionLookup) -> None:
    """Register the UDFs of the procedures, and set up their probe. Call this outside a transaction."""
    store = collection.store
    store.add_function("_contra_advance_probe", _make_probe_udf(get_collection), ["VARCHAR"], "VARCHAR")
    for name, (_, columns) in _PROCEDURES.items():
        udf = _make_procedure_udf(name, get_collection)
        store.add_function(f"_contra_execute_{name}", udf, ["VARCHAR"], f"STRUCT({columns})")
    if not collection.read_only:
        with suppress(ContraError):  # the configuration is locked; only the procedures fail then
            store.run("procedures.attach_probe")


@cache  # DuckDB needs a UDF to stay alive for the whole process
def _make_probe_udf(get_collection: CollectionLookup) -> Callable[[pa.Array], pa.Array]:
    def advance_probe(addresses: pa.Array) -> pa.Array:
        """Runs while the calling statement is bound. Returns the query that tests for a transaction."""
        collection = get_collection(addresses[0].as_py().partition("/")[0])
        collection.check_writable()
        with _probe_lock, collection.use_udf_cursor():
            counter = collection.store.fetch_value("procedures.advance_probe")
        return arrow.make_string_array([render_statement("procedures.read_probe", counter=str(counter))])

    return advance_probe


@cache
def _make_procedure_udf(name: str, get_collection: CollectionLookup) -> Callable[[pa.Array], pa.Array]:
    procedure, _ = _PROCEDURES[name]

    def execute_call(calls: pa.Array) -> pa.Array:
        fields = json.loads(calls[0].as_py())
        collection_name, _, schema = fields.pop("address").partition("/")
        call = _Call(get_collection(collection_name), schema, **fields)
        call.check_caller(f"contra_{name}")
        with translate_errors(), call.registered.use_udf_cursor():
            return pa.array([procedure(call)])

    return execute_call


def _load_table(call: _Call) -> dict[str, object]:
    with _open_source(call) as source:
        options = _parse_load_options(call.registered.store, call.arguments["options"])
        with call.registered.lock_sibling_for_write(call.schema, create=True) as store:
            report = load_source(store, source, options, check_report=lambda report: report.check_usable())
    return {
        "read": report.read,
        "stored": report.stored,
        "duplicates": report.duplicates,
        "set_aside": report.set_aside.total(),
        "trajectories": report.trajectories,
        "total_trajectories": report.total_trajectories,
        "new": len(report.new_ids),
        "changed": len(report.changed_ids),
        "removed": len(report.removed_ids),
        "notes": " ".join(report.notes),
    }


@contextmanager
def _open_source(call: _Call) -> Iterator[duckdb.DuckDBPyRelation]:
    """Yield the table or view on a cursor that resolves names and times as the calling connection does."""
    if not isinstance(name := call.arguments["source"], str):
        raise InputError(f"contra_load takes the name of a table or view, such as 'gps', not {name!r:.60}.")
    if re.sub(r"^(temp\.)?(main\.)?", "", name.replace('"', "").strip().lower()) in call.temp_names:
        raise InputError(
            f"{name!r} is a TEMP table or view, which contra_load cannot see; copy it to an ordinary table."
        )
    with closing(call.registered.store.connection.cursor()) as cursor:
        store = Store(lambda: cursor)
        store.run("collection.set_search_path", path=quote_literal(call.search_path))
        store.run("collection.set_time_zone", {"time_zone": call.time_zone})
        yield cursor.table(name)


def _parse_load_options(store: Store, options: object) -> dict[str, Any]:
    """Return the keywords of `load` from the macro's struct, in which an INTERVAL has become text."""
    if not isinstance(options := {} if options is None else options, dict):
        raise InputError("options must be a struct, such as {id: 'cab', sync: true}.")
    check_keywords("contra_load", options, LoadOptions.__annotations__)
    for name in _DURATION_OPTIONS:
        if isinstance(text := options.get(name), str):
            options[name] = store.fetch_value("procedures.parse_interval", {"text": text}) or text
    return options


def _delete_trips(call: _Call) -> dict[str, object]:
    ids = arrow.make_string_array(parse_ids(call.arguments["ids"]))
    with call.registered.lock_sibling_for_write(call.schema) as store:
        return {"deleted": delete_trips(store, ids), "total_trajectories": store.fetch_value("schema.size")}


def _rebuild_index(call: _Call) -> dict[str, object]:
    with (
        call.registered.lock_sibling_for_write(call.schema) as store,
        open_write_transaction(store, recreate_views=True),
    ):
        update_index(store, **call.arguments, rebuild_all=True)
        settings = read_settings(store)
        grid = {"cell_size": settings.cell_size, "kernel": settings.kernel, "bridge": settings.bridge}
        return {"total_trajectories": store.fetch_value("schema.size"), **grid}


# The function and the result's columns of each `contra_NAME`.
_PROCEDURES: dict[str, tuple[Procedure, str]] = {
    "load": (
        _load_table,
        "read BIGINT, stored BIGINT, duplicates BIGINT, set_aside BIGINT, trajectories BIGINT, "
        "total_trajectories BIGINT, new BIGINT, changed BIGINT, removed BIGINT, notes VARCHAR",
    ),
    "delete": (_delete_trips, "deleted BIGINT, total_trajectories BIGINT"),
    "reindex": (_rebuild_index, "total_trajectories BIGINT, cell_size DOUBLE, kernel BIGINT, bridge BOOLEAN"),
}

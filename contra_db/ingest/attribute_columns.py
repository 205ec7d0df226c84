"""The types of attribute columns (the parameter `keep`), and the comparison of their values across types."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from contra_db.errors import InputError
from contra_db.geometry.tracks import Ints
from contra_db.ingest.report import format_value
from contra_db.storage import arrow
from contra_db.storage.fix_values import INTERNAL_ATTRIBUTE_TYPES, LIST_PREFIX, PAUSE_ATTRIBUTE
from contra_db.storage.schema import get_attribute_columns, get_trip_columns
from contra_db.storage.statements import Store, quote_identifier, render_statement

_INTEGER_TYPES = {"BOOLEAN", "TINYINT", "SMALLINT", "INTEGER", "BIGINT", "UTINYINT", "USMALLINT", "UINTEGER"}


def align_attribute_columns(
    store: Store, staging: Store, names: list[str], requested_types: Mapping[str, str]
) -> dict[str, str]:
    """Add or widen the collection's columns for the staged columns `names`, and the internal attributes.

    `requested_types` has the types that `keep` states, by lower-case name.
    Returns, for every attribute of the collection, SQL over `fixes` that has its stored type.
    """
    trip_columns, stored_types = get_trip_columns(store), get_attribute_columns(store)
    for name, sql_type in stored_types.items():
        if LIST_PREFIX + name not in trip_columns:  # stored in format 1 or 2
            store.run("schema.add_kept_list", type=sql_type, **_quote_columns(name))
    stored_names = {name.lower(): name for name in stored_types}
    staged_values = {}
    for name in names:
        columns = _quote_columns(stored_name := stored_names.get(name.lower(), name))
        column, stored_type = columns["column"], stored_types.get(stored_name)
        stored_values = f"({render_statement('ingest_write.attribute_values', **columns)})"
        if name.lower() in requested_types:
            sql_type = requested_types[name.lower()]
            _check_cast(staging, "(FROM fixes WHERE _reason IS NULL)", name, sql_type)
            if stored_type:
                _check_cast(store, stored_values, name, sql_type)
        elif stored_type:
            sql_type = find_common_type(column, [(store, stored_values), (staging, "fixes")])
        else:
            sql_type = _get_column_type(staging, "fixes", column)
        if not stored_type:
            _add_attribute(store, name, sql_type)
        elif sql_type != stored_type:
            casts = {"cast": build_cast(column, sql_type), "item_cast": build_cast("_item", sql_type)}
            store.run("schema.retype_kept", type=sql_type, **columns, **casts)
        staged_values[name.lower()] = column
    attributes = {
        name: build_cast(staged_values.get(name.lower(), "NULL"), sql_type)
        for name, sql_type in get_attribute_columns(store).items()
    }
    staged_names = staging.fetch_value("ingest_write.staged_columns")
    for name, sql_type in INTERNAL_ATTRIBUTE_TYPES.items():
        if name in staged_names:
            attributes[name] = (
                f"nullif({name}, false)" if name == PAUSE_ATTRIBUTE else build_cast(name, sql_type)
            )
            if name not in trip_columns:
                _add_attribute(store, name, sql_type)
        elif name in trip_columns:
            attributes[name] = f"NULL::{sql_type}"
    if PAUSE_ATTRIBUTE in attributes and "_pauses" not in trip_columns:
        store.run("schema.add_pauses")
    return attributes


def _check_cast(store: Store, table: str, name: str, sql_type: str) -> None:
    """Raise an InputError if a value of the column `name` would be lost by a cast to `sql_type`."""
    column = quote_identifier(name)
    if _get_column_type(store, table, column) == sql_type:
        return
    cast = build_cast(column, sql_type)
    for (value,) in store.fetch_rows("ingest_write.uncastable_value", table=table, column=column, cast=cast):
        raise InputError(
            f"The column {format_value(name)} holds {format_value(value)}, which is not a {sql_type}; "
            "give it another type in `keep`, such as VARCHAR."
        )


def _add_attribute(store: Store, name: str, sql_type: str) -> None:
    store.run("schema.add_kept", type=sql_type, **_quote_columns(name))
    store.run("schema.add_kept_list", type=sql_type, **_quote_columns(name))


def _quote_columns(name: str) -> dict[str, str]:
    return {"column": quote_identifier(name), "list_column": quote_identifier(LIST_PREFIX + name)}


def find_common_type(column: str, tables: Sequence[tuple[Store, str]]) -> str:
    """Return a type that holds every value of `column` in all `tables`.

    The candidates are the first type that is not text, a wider number, and text. If the first table has text,
    it stays text unless the same value would then have two spellings, such as 'True' and 'true'.
    """
    types = [_get_column_type(store, table, column) for store, table in tables]
    typed_tables = [table for table, sql_type in zip(tables, types, strict=True) if sql_type != "VARCHAR"]
    non_text_types = [sql_type for sql_type in types if sql_type != "VARCHAR"]
    candidates = [] if non_text_types[:1] == ["FLOAT"] and "DOUBLE" in types else non_text_types[:1]
    if non_text_types and set(non_text_types) <= {*_INTEGER_TYPES, "FLOAT", "DOUBLE"}:
        candidates += ["BIGINT", "DOUBLE"] if set(non_text_types) <= _INTEGER_TYPES else ["DOUBLE"]

    def has_row(store: Store, table: str, condition: str) -> bool:
        return store.fetch_value("ingest_write.has_value", table=table, column=column, condition=condition)

    for candidate in candidates:
        cast = build_cast(column, candidate)
        is_lossy = f"{_build_normalized(cast)} IS DISTINCT FROM {_build_normalized(column)}"
        converted = [table for table, sql_type in zip(tables, types, strict=True) if sql_type != candidate]
        if any(has_row(*table, is_lossy) for table in converted):
            continue
        is_respelled = types[0] != "VARCHAR" or (
            has_row(*tables[0], f"{cast}::VARCHAR <> {column}")
            and any(has_row(*table, f"{_build_normalized(column)} NOTNULL") for table in typed_tables)
        )
        return candidate if is_respelled else "VARCHAR"
    return "VARCHAR"


def build_cast(column: str, sql_type: str) -> str:
    """Return SQL that converts `column` to a type from `find_common_type`."""
    cast = f"TRY_CAST({column} AS {sql_type})"
    if sql_type != "DOUBLE":
        return cast
    # A direct cast turns the FLOAT 0.1 into 0.10000000149, which differs from 0.1 in any other source.
    return f"CASE WHEN typeof({column}) = 'FLOAT' THEN TRY_CAST({column}::VARCHAR AS DOUBLE) ELSE {cast} END"


def encode_values(store: Store, rows: pa.Table, names: list[str]) -> Ints | None:
    """Return an integer for each row, equal where the columns `names` have equal values; None without names.

    Values are compared in normalized form, so their type and spelling do not matter. NULL is a value.
    """
    row_codes = None
    for name in names:
        if pa.types.is_nested(rows[name].type):
            raise InputError(f"The column {name!r} holds lists or records; give `split_on` a scalar column.")
        encoded = pc.dictionary_encode(arrow.combine_chunks(rows[name]), null_encoding="encode")
        indices = arrow.from_numpy(np.arange(len(encoded.dictionary)))
        with store.register_table(
            "_contra_values", pa.table({"_value": encoded.dictionary, "_index": indices})
        ):
            value_codes = store.fetch_table(
                "ingest_write.value_codes", normalized=_build_normalized("_value")
            )[0]
        codes = arrow.to_numpy(value_codes)[arrow.to_numpy(encoded.indices)]
        if row_codes is not None:
            codes = np.unique(row_codes * len(codes) + codes, return_inverse=True)[1]
        row_codes = codes
    return row_codes


def _build_normalized(expression: str) -> str:
    return f"({render_statement('ingest_write.normalized_value', value=expression)})"


def _get_column_type(store: Store, table: str, column: str) -> str:
    sql_type = store.fetch_value("ingest_write.column_type", table=table, column=column)
    return "VARCHAR" if sql_type.startswith("ENUM") else sql_type

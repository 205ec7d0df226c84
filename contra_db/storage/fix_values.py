"""How the attribute columns (the parameter `keep`) store a value for each fix.

An attribute NAME has two columns in `_contra_trips`. NAME is the trip's first value that is not NULL, so a
filter on trips reads no list. `_values_NAME` lists a value for each fix, and is NULL if every fix has the
value in NAME. Formats 1 and 2 have no list columns, which is equivalent; the next load adds them.
"""

from collections.abc import Collection, Iterable

lazy import numpy as np
lazy import pyarrow as pa

from contra_db.storage.schema import get_attribute_columns, get_trip_columns
from contra_db.storage.statements import Store, quote_identifier
lazy from contra_db.storage import arrow

LIST_PREFIX = "_values_"
# Internal attributes, which exist once a load has staged them. No view or export has them as kept columns.
PAUSE_ATTRIBUTE = "_pause"  # true for the first fix after a pause that the source recorded; otherwise NULL
ACCURACY_ATTRIBUTE = "_accuracy"  # the position error that the source states, in metres
INTERNAL_ATTRIBUTE_TYPES = {PAUSE_ATTRIBUTE: "BOOLEAN", ACCURACY_ATTRIBUTE: "FLOAT"}


def get_list_columns(store: Store, names: Iterable[str]) -> dict[str, str]:
    """Return, for each attribute in `names`, SQL over `_contra_trips` for its list column."""
    types = get_trip_columns(store)
    return {
        name: quote_identifier(LIST_PREFIX + name)
        if LIST_PREFIX + name in types
        else f"NULL::{types[name]}[]"
        for name in names
    }


def build_fix_value(first_value: str, value_list: str) -> str:
    """Return SQL for each fix's value, for a SELECT list that also unnests `_x`."""
    return f"CASE WHEN {value_list} IS NULL THEN {first_value} ELSE unnest({value_list}) END"


def format_fix_values(store: Store, reserved_names: Collection[str] = (), names: Iterable[str] = ()) -> str:
    """Return the attributes as the continuation of a SELECT list over `_contra_trips` that unnests `_x`.

    `names` defaults to all kept columns. Those in `reserved_names` are renamed by `rename_reserved`.
    """
    lists = get_list_columns(store, names or get_attribute_columns(store))
    return "".join(
        f", {build_fix_value(quote_identifier('_contra_trips', name), lists[name])}"
        f" AS {quote_identifier(alias)}"
        for name, alias in zip(lists, rename_reserved(list(lists), reserved_names), strict=True)
    )


def fetch_fix_values(store: Store, traj_ids: pa.Array) -> pa.Table:
    """Return a column for each kept column, with a row for each fix of the trips `traj_ids`, in order."""
    if not (values := format_fix_values(store)):
        return pa.table({})
    requested = pa.table({"_traj_id": traj_ids, "_index": arrow.from_numpy(np.arange(len(traj_ids)))})
    with store.register_table("_contra_requested", requested):
        return store.fetch_table("schema.fix_values", values=values)


def rename_reserved(names: list[str], reserved_names: Collection[str]) -> list[str]:
    """Prefix each name that is in the lower-case `reserved_names` with `source_`, until it is unique."""
    used_names, aliases = {*reserved_names, *map(str.lower, names)}, []
    for name in names:
        if name.lower() in reserved_names:
            while name.lower() in used_names:
                name = f"source_{name}"
            used_names.add(name.lower())
        aliases.append(name)
    return aliases


def format_reject_values(store: Store) -> str:
    """Return the kept columns as the continuation of the SELECT list of `contra_rejects`."""
    names = list(get_attribute_columns(store))
    aliases = rename_reserved(names, ("t", "x", "y", "reason", "file", "row"))
    return "".join(
        f", {quote_identifier('_contra_aside', name)} AS {quote_identifier(alias)}"
        for name, alias in zip(names, aliases, strict=True)
    )

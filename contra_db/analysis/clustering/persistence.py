"""Saves a clustering as a table, and reads such a table."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa

from contra_db.analysis.clustering.result import Clustering
from contra_db.errors import InputError
from contra_db.storage.statements import Store, quote_identifier, quote_literal

_MARK = "Clusters from contra-db, checksum "


def prepare_save(store: Store, name: Any) -> Callable[[Clustering], None]:
    """Validate the table `name` before clustering, and return a function that saves the result to it."""
    if name is None:
        return lambda result: None
    table = _quote_table_name(name)
    if name.lower().startswith(("contra_", "_contra_")):
        raise InputError(f"The table name {name!r} is reserved for contra-db; choose another name.")
    _check_replaceable(store, name)

    def save_result(result: Clustering) -> None:
        _check_replaceable(store, name)
        with store.register_table("_contra_clustering", result.table), store.open_transaction():
            store.run("clusters.save", table=table)
            store.run("clusters.mark", table=table, mark=quote_literal(_compute_comment(store, name)))

    return save_result


def has_table(store: Store, name: str) -> bool:
    """Return whether the collection's schema has a table or view called `name`."""
    return bool(store.fetch_rows("clusters.named", {"name": name}))


def read_saved_table(store: Store, name: str) -> pa.Table:
    """Read the table or view `name`, which need not be a saved clustering."""
    table = _quote_table_name(name)
    if not has_table(store, name):
        raise InputError(f"There is no table {name!r}; `cluster` creates one with `save`.")
    return store.fetch_table("clusters.read", table=table)


def _quote_table_name(name: Any) -> str:
    if not (isinstance(name, str) and name and name.isprintable()):
        raise InputError(f"{name!r} is not a valid table name; pass a name such as 'routes'.")
    return quote_identifier(name)


def _compute_comment(store: Store, name: str) -> str:
    return f"{_MARK}{store.fetch_value('clusters.checksum', table=quote_identifier(name))}"


def _check_replaceable(store: Store, name: str) -> None:
    """Raise if `name` exists, unless it is a saved clustering whose checksum is unchanged."""
    for (comment,) in store.fetch_rows("clusters.named", {"name": name}):
        if not (comment or "").startswith(_MARK) or comment != _compute_comment(store, name):
            raise InputError(
                f"{name!r} names a table that you made or edited; drop it or choose another name."
            )

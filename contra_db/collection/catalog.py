"""The collections of a database, each of which lives in the schema of its name."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from contra_db.errors import ContraError, InputError, NotFoundError, StoreError
from contra_db.storage.statements import Store, quote_identifier, quote_literal

_RESERVED_NAMES = "information_schema", "pg_catalog"


def parse_collection_name(name: object) -> str:
    if not isinstance(name, str) or not name or not name.isprintable() or name.lower() in _RESERVED_NAMES:
        raise InputError(f"`collection` must be the name of a schema, such as 'ships', not {name!r:.60}.")
    return name


def list_collections(store: Store) -> list[str]:
    """Return the names of the collections in the database in use, in alphabetical order."""
    return [name for (name,) in store.fetch_rows("collection.collections")]


def find_schema(store: Store, name: str) -> str | None:
    """Return the stored spelling of the schema `name`, or None if the database in use has no such schema."""
    key = name.encode().lower()  # DuckDB ignores the case of ASCII letters only
    return next((s for (s,) in store.fetch_rows("collection.all_schemas") if s.encode().lower() == key), None)


def resolve_collection(store: Store, name: object, create: bool) -> str:
    """Return the schema of the collection `name`. With `create`, a missing schema is created."""
    schema = find_schema(store, name := parse_collection_name(name))
    if not create and schema not in (names := list_collections(store)):
        raise NotFoundError(f"There is no collection {name!r}; {describe_collections(names)}.")
    if schema is None:
        store.run("collection.create_schema", schema=quote_identifier(get_database(store), name))
    return schema or name


def describe_collections(names: list[str]) -> str:
    return f"this database has {', '.join(map(repr, names)) or 'none'}"


def get_database(store: Store) -> str:
    return store.fetch_value("collection.location")


@contextmanager
def use_schema(store: Store, database: str, schema: str) -> Iterator[None]:
    """Put a schema first in the connection's search path for the duration of the block."""
    previous_path = store.fetch_value("collection.search_path")
    path = ",".join(filter(None, [quote_identifier(database, schema), previous_path]))
    store.run("collection.set_search_path", path=quote_literal(path))
    try:
        yield
    finally:
        try:
            store.run("collection.set_search_path", path=quote_literal(previous_path))
        except StoreError as error:
            if "transaction is aborted" not in str(error):
                raise
            # An aborted transaction refuses SET. Its work is lost, so an aborted new one is equivalent.
            with suppress(ContraError):
                store.run("collection.set_search_path_when_aborted", path=quote_literal(previous_path))

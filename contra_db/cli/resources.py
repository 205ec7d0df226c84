"""Open the resources of a command: the database, query files and a Dask cluster."""

import functools
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from inspect import signature
from pathlib import Path
from typing import Any

lazy import pyarrow as pa
lazy from distributed import Client

from contra_db.cli.flags import translate_parameters
from contra_db.cli.options import Command, Options, make_option, set_parameters
from contra_db.cli.terminal import ResultWriter, print_message
from contra_db.errors import ContraError, InputError, NotFoundError
lazy from contra_db.collection.catalog import describe_collections, list_collections, parse_collection_name
lazy from contra_db.database import Database, connect, open_collection
lazy from contra_db.geometry.tracks import Floats
lazy from contra_db.queries.query_parser import get_only_track
lazy from contra_db.storage.connection import open_database

selected_collection: ContextVar[str | None] = ContextVar("selected_collection", default=None)  # --collection
_COLLECTION_HELP = "The collection, if the file holds several. Default: main."


def add_collection_option(command: Command) -> Command:
    """Give `command` the option --collection, which `open_for_reading` and `open_for_writing` follow."""

    @functools.wraps(command)
    def call_command(collection: str | None, **values: Any) -> None:
        with selected_collection.set(collection):
            command(**values)

    option = make_option("collection", str, _COLLECTION_HELP, metavar="NAME")
    return set_parameters(call_command, [*signature(command).parameters.values(), option])


def open_for_reading(path: Path, needs_collection: bool = True) -> Database:
    """Open read-only, so that any number of commands can run at once."""
    db = connect(path, read_only=True, collection=selected_collection.get())
    try:
        if needs_collection:
            _check_default_collection(db)
    except BaseException:
        db.close()
        raise
    return db


def write_query_result(
    path: Path, query: Callable[..., pa.Table], output: Options, empty_message: str = ""
) -> None:
    """Call `query(db, geometry=...)` on the database at `path`, and write its rows as `output` says."""
    writer = ResultWriter(path, **output)
    with open_for_reading(path) as db:
        table = query(db, geometry=writer.needs_geometry)
    writer.write_result(table, empty_message)


def _check_default_collection(db: Database) -> None:
    """Raise if no collection is selected, and only other collections than the default can have trips."""
    if selected_collection.get() is None:
        names = [name for name in list_collections(db._collection.store) if name != "main"]
        if names and not db.info()["trajectories"]:
            raise InputError(f"Choose a collection with `collection`; {describe_collections(names)}.")


@contextmanager
def open_for_writing(
    path: Path, create: bool = False, needs_collection: bool = True, has_procedure: bool = False
) -> Iterator[Database]:
    """Open a collection, which must exist unless `create`.

    If the block raises, a new file is removed, and a file of an older format is not migrated. With
    `has_procedure`, the collection is created or migrated at once.
    """
    is_new = not path.expanduser().exists()
    if is_new and not create:
        open_database(path, read_only=True).close()  # raises the error for a missing file
    if (collection := selected_collection.get()) is not None:
        parse_collection_name(collection)  # before a file is created
    db = open_collection(
        path, False, collection, create or has_procedure, defer_migration=not (is_new or has_procedure)
    )
    try:
        with db:
            if needs_collection and not create:
                _check_default_collection(db)
            yield db
    except BaseException:
        if is_new:
            path.expanduser().unlink(missing_ok=True)
        raise


def read_tracks(db: Database, source: str | list[str], reading: Options) -> dict[str, Floats]:
    """Read query trajectories from files, and print the report."""
    tracks, report = db.read(source, **reading)
    print_message(translate_parameters(report.format_source_summary()))
    return tracks


def read_query(db: Database, text: str, reading: Options) -> str | Floats:
    """Like `read_queries`, for a file that must hold one trajectory."""
    queries = read_queries(db, text, reading)
    return queries if isinstance(queries, str) else get_only_track(text, queries)


def read_queries(db: Database, text: str, reading: Options) -> str | dict[str, Floats]:
    """Return a file's tracks, read with the `reading` options, or else `text`. A stored id has precedence."""
    if os.path.isfile(text) and not text.lower().endswith(".wkt"):  # noqa: PTH113  pathlib raises on long text
        with suppress(NotFoundError):
            db.trajectory(text)
            return text
    elif not reading:
        return text
    elif not os.path.exists(text):  # noqa: PTH110
        raise InputError(f"`{next(iter(reading))}` says how to read a file; give one as the query.")
    return read_tracks(db, text, reading)


@contextmanager
def connect_to_dask(address: str | None) -> Iterator[Client | None]:
    if address is None:
        yield None
        return
    try:
        client = Client(address, timeout=10, set_as_default=False)
    except ImportError:
        raise InputError("--scheduler needs Dask; install contra-db with its `dask` extra.") from None
    except (OSError, ValueError) as error:
        raise ContraError(f"No Dask scheduler answers at {address}; check the address. ({error})") from None
    with client:
        yield client

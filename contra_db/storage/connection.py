"""Opening DuckDB connections, and translating DuckDB's exceptions into one-line contra-db errors."""

import io
import os
import re
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import duckdb
lazy import pyarrow as pa

from contra_db.errors import ContraError, InputError, LimitError, NotFoundError, StoreError, UnknownQuery
from contra_db.storage.descriptors import is_database_file

Connection = duckdb.DuckDBPyConnection
MEMORY = ":memory:"
CLOSED_MESSAGE = "The database is closed; connect again."
MISSING_INDEX_MESSAGE = "A table of the index is missing; no fix is lost, and `reindex` rebuilds the index."

# These apply to every connection to a database, so they are set only while it has no other connection.
_GLOBAL_SETTINGS = {
    "autoinstall_known_extensions": False,  # never download
    "scheduler_process_partial": True,  # respond to Ctrl-C
    "immediate_transaction_mode": True,  # see sql/procedures.sql
    "write_buffer_row_group_count": 1,  # a row group of complete trips is large
}
_open_lock = threading.Lock()


class ArrowStream:
    """Exposes only the Arrow C stream of a table. Given a pyarrow type, DuckDB would import pandas."""

    def __init__(self, table: pa.Table | pa.RecordBatch | pa.RecordBatchReader) -> None:
        self.__arrow_c_stream__ = table.__arrow_c_stream__
        self.__arrow_c_schema__ = table.schema.__arrow_c_schema__


def open_database(path: str | os.PathLike[str], read_only: bool) -> Connection:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"connect takes a path, not {type(path).__name__}; `register` takes a connection.")
    with translate_errors(), _open_lock:
        target = MEMORY if path == MEMORY else _validate_database_path(Path(path).expanduser(), read_only)
        connection = duckdb.connect(target, read_only=read_only)
        connection.execute("SET SESSION TimeZone = 'UTC'")
        with suppress(duckdb.InvalidInputException):  # in Jupyter without ipywidgets it is off and locked
            connection.execute("SET SESSION enable_progress_bar = false")
        if count_connections(connection) == 1:
            connection.execute("".join(f"SET {name} = {value};" for name, value in _GLOBAL_SETTINGS.items()))
    return connection


def count_connections(connection: Connection) -> int:
    """Count this process's connections and cursors to the database of `connection`."""
    return connection.execute("FROM duckdb_connection_count()").fetchall()[0][0]


def build_settings_reset(connection: Connection) -> str:
    """Return the SQL that resets the global settings, if `open_database` has just set them."""
    is_only_connection = count_connections(connection) == 1
    return "".join(f"RESET {name};" for name in _GLOBAL_SETTINGS) if is_only_connection else ""


def _validate_database_path(path: Path, read_only: bool) -> str:
    """DuckDB would open a CSV or Parquet file as an in-memory database, and lose what is loaded into it."""
    if path.is_dir():
        raise StoreError(f"{path} is a directory; name a database file, such as trips.duckdb.")
    if path.exists():
        if not is_database_file(path):
            raise StoreError(f"{path} is not a DuckDB database; name the database first, then the data.")
    elif read_only:
        raise StoreError(f"There is no database at {path}; `contra-db load` creates one.")
    elif not path.parent.is_dir():
        raise StoreError(f"The directory {path.parent} does not exist; create it first.")
    return str(path.absolute())


def validate_output(output: object, database: str | Path | None) -> Any:
    """Return `output` as a text stream or a `Path`, which must not be the file `database`."""
    if isinstance(output, io.TextIOBase) or output is sys.stdout:
        return output
    if not isinstance(output, str | os.PathLike) or "\0" in str(output):
        raise InputError(f"Cannot write to {output!r:.60}; give a path.")
    path = Path(output).expanduser()
    if database and path.exists() and Path(database).exists() and path.samefile(database):
        raise InputError(f"{path} is the database itself; name another file for the result.")
    return path


@contextmanager
def open_scratch_database(memory_limit: int) -> Iterator[tuple[Connection, Path]]:
    """Yield a private database and a temporary directory, where it spills above `memory_limit` bytes."""
    with (
        tempfile.TemporaryDirectory(prefix="contra-db-") as directory,
        closing(open_database(MEMORY, read_only=False)) as connection,
    ):
        connection.execute("SET memory_limit = ?", [f"{memory_limit}B"])
        connection.execute("SET temp_directory = ?", [str(Path(directory, "spill"))])
        yield connection, Path(directory)


_UDF_ERROR = re.compile(r"executing the UDF: (\w+): ?(.*)")
_ERROR_CLASSES = {cls.__name__: cls for cls in (*ContraError.__subclasses__(), UnknownQuery)}
_ERROR_CLASSES["VersionChanged"] = StoreError  # its own constructor takes no message


@contextmanager
def translate_errors(parameters: Mapping[str, object] | None = None) -> Iterator[None]:
    """Raise DuckDB and file system errors as `ContraError`, and an interrupt as `KeyboardInterrupt`.

    `parameters` are those of the statement. Their `filter`, if any, is the user's condition on trips.
    """
    try:
        yield
    except duckdb.InterruptException:
        raise KeyboardInterrupt from None
    except BrokenPipeError:
        raise
    except (duckdb.Error, OSError) as error:
        raise _convert_error(error, has_filter=bool(parameters and parameters.get("filter"))) from error
    except RuntimeError as error:
        if str(error) == "Query interrupted":
            raise KeyboardInterrupt from None
        raise


def _convert_error(error: Exception, has_filter: bool) -> BaseException:
    message = " ".join(str(error).split("\n\n")[0].split())
    if match := _UDF_ERROR.search(message):
        class_name, reason = match.groups()
        if class_name in ("KeyboardInterrupt", "CancelledError"):
            return KeyboardInterrupt()
        if class_name == "MemoryError":
            return MemoryError(reason)
        if class_name in _ERROR_CLASSES:
            return _ERROR_CLASSES[class_name](reason)
        return ContraError(f"A Python function that SQL called failed with {class_name}: {reason}")
    if "Could not set lock" in message:
        match = re.search(r"held in (.*?\(PID \d+\))", message)
        holder = match[1] if match else "another program"
        return StoreError(f"The database is locked by {holder}; close it there or wait for it to finish.")
    if "different configuration" in message:
        return StoreError("This program already has the database open in another mode; close that first.")
    if isinstance(error, duckdb.OutOfMemoryException):
        return LimitError(f"{message.split(' Possible')[0]}; raise the memory limit or narrow the query.")
    if isinstance(error, duckdb.TransactionException) and "conflict" in message.lower():
        return StoreError("Another connection is writing to the collection; try again when it has finished.")
    if "has an open result" in message:
        return StoreError("The connection has an open result; fetch all of it, or pass the relation itself.")
    if isinstance(error, duckdb.ConnectionException):
        return StoreError(CLOSED_MESSAGE)
    if isinstance(error, duckdb.OperationalError | duckdb.FatalException | OSError):
        return StoreError(message)
    if re.search(r"name \W?_contra_(tiles|postings|sketches|shards)\W? does not exist", message):
        return StoreError(MISSING_INDEX_MESSAGE)
    if match := re.search(r'name "(.+)\._contra_meta" does not exist because schema', message):
        return NotFoundError(f"There is no collection {match[1]!r}; `info` lists the collections.")
    if has_filter and (match := re.search(r'Referenced column (".*?") not found', message)):
        return InputError(f"Trips have no column {match[1]}; `load(keep=...)` keeps a source column.")
    message = message.removeprefix("Invalid Input Error: ")
    return NotFoundError(message) if message.startswith("No trajectory has") else InputError(message)

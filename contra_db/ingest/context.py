"""The inputs of staging, its working state, and its result."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import count
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from contra_db.storage.statements import quote_literal, render_statement


@dataclass(frozen=True)
class ReadOptions:
    """The parameters of `load` that select and parse source columns. A value of None is inferred."""

    id: str | None = None
    time: str | None = None
    lon: str | None = None
    lat: str | None = None
    x: str | None = None
    y: str | None = None
    geometry: str | None = None
    order: str | None = None
    columns: str | Sequence[str] | None = None
    keep: str | Sequence[str] | None = None
    time_format: str | None = None
    timezone: str | None = None
    encoding: str | None = None
    layer: str | None = None
    planar: bool | None = None

    @property
    def has_axis_columns(self) -> bool:
        return bool(self.lon or self.lat or self.x or self.y)


@dataclass(frozen=True)
class InferredSettings:
    """What earlier loads determined for one header. Later files with that header are read and checked by it.

    The field names are stored as JSON in the database, and must not change.
    """

    options: dict[str, str] = field(default_factory=dict)  # explicit values of `ReadOptions`
    id: list[str] | None = None  # the id columns in lower case; empty if the id is the file's name
    facts: list[str] = field(default_factory=list)  # "FACT column": properties that the data has shown
    day_first: bool | None = None
    unit: str | None = None  # of numeric times
    from_format_1: bool = False  # `id` was stored without its facts, so later files cannot contradict it


@dataclass(frozen=True)
class LoadContext:
    """The state of the collection, and the storage options that affect staging."""

    # By header.
    inferred_settings: Mapping[str, InferredSettings] = field(default_factory=dict)
    # Returns the rows of _contra_origins for ids from files (True), or from columns (False).
    fetch_origins: Callable[[bool], pa.Table] | None = None
    keep: Sequence[str] = ()  # attribute columns to keep if the source has them
    crs: str | None = None
    planar: bool | None = None  # None if the collection is empty
    splits_trips: bool = False
    replaces_trips: bool = False

    def resolve_planar(self, options: ReadOptions) -> bool | None:
        """Return the option `planar` if it is given, else whether the collection is planar."""
        return self.planar if options.planar is None else options.planar


class IdSource(IntEnum):
    """How the id was chosen, in increasing order of the risk that one id covers several objects."""

    # By the user or by the format.
    EXPLICIT = 0
    # A column with a known id name.
    KNOWN_NAME = 1
    # The file's name, or a column with any other name.
    INFERRED = 2


@dataclass
class StagedSource:
    """Describes the view `fixes` on the staging connection, which holds every valid and invalid input fix.

    | Column | Type | Meaning |
    |---|---|---|
    | `_object` | VARCHAR | The id under which fixes are merged; NULL only if `_reason` is set |
    | `_t` | TIMESTAMP | UTC, or NULL |
    | `_order` | DOUBLE | The value of the sequence column, or NULL |
    | `_x`, `_y` | DOUBLE | Longitude from -180 to 180 and latitude, or planar coordinates |
    | `_file` | INTEGER | An index into `files` |
    | `_place` | BIGINT | Increases with the fix's offset in its file |
    | `_row` | BIGINT | The 1-based data row in its file |
    | `_whole` | BOOLEAN | The id identifies one row, track or file, not an object that other files continue |
    | `_trip` | VARCHAR | For an exported trip that was split from `_object`, its id; otherwise NULL |
    | `_reason` | VARCHAR | Why the fix is invalid, or NULL. An empty track is one row with a reason |

    Two more columns exist only if a source has them: `_pause`, which is true for the first fix after a
    recorded pause, and `_accuracy`, the radius of the position's error in metres.

    The attribute columns in `kept` follow under their own names. While `preserve_insertion_order` is on,
    every scan returns the rows in the same order, which within a file is the file's order.

    `fixes` may scan Parquet files lazily. If a scan raises a DuckDB error, call `validate_source_files`:
    it raises an `InputError` that names the corrupt file, and returns if there is none.
    """

    planar: bool
    files: list[str]
    crs: str | None = None  # of the collection, or else the first that a planar source declares
    kept: list[str] = field(default_factory=list)
    kept_by_default: set[str] = field(default_factory=set, kw_only=True)  # later loads do not seek these
    used: dict[str, str] = field(default_factory=dict)  # role -> source column
    paths: list[str] = field(default_factory=list)  # of `files`: absolute, with symbolic links resolved
    # By header, including those of earlier loads.
    inferred_settings: dict[str, InferredSettings] = field(default_factory=dict)
    # The maximum over all tables, and the hint to show if an id of that table covers several objects.
    id_source: IdSource = IdSource.EXPLICIT
    id_collision_hint: str = ""
    not_kept: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)  # file -> reason
    notes: list[str] = field(default_factory=list)
    validate_source_files: Callable[[], None] = lambda: None


@dataclass
class StagingContext:
    """The private connection and temporary directory of one load, its options, and its partial result."""

    connection: duckdb.DuckDBPyConnection
    directory: Path
    options: ReadOptions
    staged: StagedSource
    _name_counter: Iterator[int] = field(default_factory=count)

    def generate_name(self) -> str:
        """Return an unused name for a table, macro or file."""
        return f"read_{next(self._name_counter)}"

    def generate_path(self) -> Path:
        return self.directory / self.generate_name()

    def fetch_rows(self, query: str) -> list[tuple[Any, ...]]:
        return self.connection.execute(query).fetchall()

    def create_table(self, query: str) -> str:
        """Materialize `query` as a table whose `rowid` follows the query's order, and return its name."""
        table_name = self.generate_name()
        self.connection.execute(f"CREATE TABLE {table_name} AS {query}")
        return table_name

    def run_statement(self, name: str, /, **fragments: str) -> list[tuple[Any, ...]]:
        """Return the result of the statement "FILE.SECTION" in `sql/`."""
        return self.fetch_rows(render_statement(name, **fragments))

    def store_statement(self, name: str, /, **fragments: str) -> str:
        """Like `create_table`, for the statement "FILE.SECTION"."""
        return self.create_table(render_statement(name, **fragments))

    def create_file_macro(self, macro: str, values: Sequence[str | None]) -> None:
        """Create the SQL macro `macro(file_index)`, which returns `values[file_index]`."""
        self.run_statement("ingest_staging.file_macro", macro=macro, values=quote_literal(json.dumps(values)))

    def add_note(self, text: str) -> None:
        if text not in self.staged.notes:
            self.staged.notes.append(text)

    def skip_file(self, name: str, reason: str) -> None:
        self.staged.skipped[name] = reason

    def record_role(self, role: str, description: str) -> None:
        """Report the source column that has `role`, such as "time". Each table may add another."""
        previous = self.staged.used.get(role)
        if previous is None or description not in previous.split("; "):
            self.staged.used[role] = f"{previous}; {description}" if previous else description

"""The named statements in `sql/`, and the `Store` that executes them."""

import logging
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import duckdb
lazy import pyarrow as pa

from contra_db.errors import StoreError
from contra_db.storage.connection import ArrowStream, Connection, translate_errors
lazy from contra_db.storage.arrow import remove_view_types

type Parameters = Mapping[str, object] | None
type Row = tuple[Any, ...]

_logger = logging.getLogger("contra_db.sql")
_PACKAGE = Path(__file__).parents[1]
_SQL_DIRECTORY = _PACKAGE / "sql" if (_PACKAGE / "sql").is_dir() else _PACKAGE.parent / "sql"


@cache
def read_sections(file: str) -> dict[str, str]:
    """Return the `-- name: SECTION` sections of `sql/FILE.sql` by name. The key "" has the entire file."""
    text = (_SQL_DIRECTORY / f"{file}.sql").read_text(encoding="utf-8")
    _, *names_and_bodies = re.split(r"^-- name: (\w+)\n", text, flags=re.MULTILINE)
    return {"": text, **dict(zip(names_and_bodies[::2], names_and_bodies[1::2], strict=True))}


@cache
def find_sections(section: str) -> dict[str, str]:
    """Return the text of `section` for each file in `sql/` that has it, by the file's stem."""
    files = sorted(path.stem for path in _SQL_DIRECTORY.glob("*.sql"))
    return {file: read_sections(file)[section] for file in files if section in read_sections(file)}


def render_statement(name: str, /, **fragments: str) -> str:
    """Return the text of `sql/FILE.sql` for the name "FILE", or of one section for "FILE.SECTION".

    Values are bound as parameters. What SQL cannot bind, such as a column name, is one of `fragments`, and
    replaces the `{{placeholder}}` of the same name.
    """
    file, _, section = name.partition(".")
    return render_template(read_sections(file)[section], **fragments)


def render_template(template: str, /, **fragments: str) -> str:
    """Replace each `{{placeholder}}` by the one of `fragments` with its name."""
    text = re.sub(r"\{\{(\w+)\}\}", lambda match: fragments[match[1]], template)
    return text.strip().removesuffix(";")


def quote_identifier(*names: str) -> str:
    """Quote a name, or the components of a qualified name."""
    return ".".join('"' + name.replace('"', '""') + '"' for name in names)


def quote_literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


class Store:
    """Executes named statements on the connection that `get_connection` returns for the current thread."""

    def __init__(self, get_connection: Callable[[], Connection]) -> None:
        self._get_connection = get_connection
        self._parsed_statements: dict[str, duckdb.Statement] = {}

    @property
    def connection(self) -> Connection:
        return self._get_connection()

    def execute(self, sql: str, parameters: Parameters = None) -> list[Row]:
        _logger.debug("%s", sql)
        with translate_errors(parameters):
            return self.connection.execute(sql, parameters).fetchall()

    def fetch_rows(self, name: str, parameters: Parameters = None, /, **fragments: str) -> list[Row]:
        return self.execute(render_statement(name, **fragments), parameters)

    def fetch_value(self, name: str, parameters: Parameters = None, /, **fragments: str) -> Any:
        return self.fetch_rows(name, parameters, **fragments)[0][0]

    def run(self, name: str, parameters: Parameters = None, /, **fragments: str) -> None:
        self.fetch_rows(name, parameters, **fragments)

    def fetch_prepared_row(self, name: str) -> Row:
        """Return the only row of a statement that runs so often that it is worth parsing just once."""
        with translate_errors():
            connection = self.connection
            if name not in self._parsed_statements:
                (self._parsed_statements[name],) = connection.extract_statements(render_statement(name))
            return connection.execute(self._parsed_statements[name]).fetchall()[0]

    def fetch_record(self, name: str, parameters: Parameters = None, /) -> dict[str, Any]:
        """Return the only row of a result, by column name."""
        (row,) = self.fetch_rows(name, parameters)
        return {column[0]: value for column, value in zip(self.connection.description, row, strict=True)}

    def fetch_table(self, name: str, parameters: Parameters = None, /, **fragments: str) -> pa.Table:
        with translate_errors(parameters):
            return remove_view_types(self._make_relation(name, parameters, fragments).to_arrow_table())

    def fetch_batches(
        self, name: str, parameters: Parameters = None, /, batch_size: int = 16_384, **fragments: str
    ) -> pa.RecordBatchReader:
        """Stream a result. Read it to its end before executing another statement."""
        with translate_errors(parameters):
            return remove_view_types(
                self._make_relation(name, parameters, fragments).to_arrow_reader(batch_size)
            )

    def _make_relation(
        self, name: str, parameters: Parameters, fragments: dict[str, str]
    ) -> duckdb.DuckDBPyRelation:
        _logger.debug("%s", sql := render_statement(name, **fragments))
        return self.connection.sql(sql, params=parameters)

    def add_function(
        self,
        name: str,
        function: Callable[..., pa.Array],
        argument_types: list[Any],
        return_type: str,
        is_pure: bool = False,
    ) -> None:
        """Register an Arrow UDF unless the database has it. A rollback would undo this.

        DuckDB may call a function that `is_pure` while it binds a query, and skips it if it is unused.

        `function` must live as long as the process: DuckDB keeps calling it from other connections after
        this one has closed, and crashes if it was garbage-collected.
        """
        options: dict[str, Any] = {"type": "arrow", "null_handling": "special", "side_effects": not is_pure}
        with translate_errors(), suppress(duckdb.CatalogException, duckdb.NotImplementedException):
            self.connection.create_function(name, function, argument_types, return_type, **options)

    @contextmanager
    def register_table(self, name: str, table: pa.Table) -> Iterator[None]:
        """Make an Arrow table readable as `name` for the duration of the block."""
        self.connection.register(name, stream := ArrowStream(table))
        try:
            yield
        finally:
            vars(stream).clear()  # DuckDB references the stream until the transaction ends
            with suppress(duckdb.Error):  # an aborted transaction has already dropped the view
                self.connection.unregister(name)

    def is_in_transaction(self) -> bool:
        """In autocommit mode each statement has a new id. Probing with BEGIN would abort a transaction."""
        return self.fetch_value("collection.transaction_id") == self.fetch_value("collection.transaction_id")

    @contextmanager
    def open_transaction(self) -> Iterator[None]:
        """Run a block atomically. An exception aborts an enclosing transaction, like a failed statement."""
        is_nested = self.is_in_transaction()
        with translate_errors():
            try:
                if not is_nested:
                    self.connection.begin()
                yield
                if not is_nested:
                    self.connection.commit()
            except BaseException:
                with suppress(duckdb.Error):
                    sql = render_statement("collection.abort") if is_nested else "ROLLBACK"
                    self.connection.execute(sql).fetchall()
                raise

    @contextmanager
    def lower_checkpoint_threshold(self) -> Iterator[None]:
        """Make a commit of some thousand rows write the file directly, instead of the write-ahead log first.

        DuckDB's estimate of a commit's size leaves out the elements of lists, so it is far too low for trips.
        """
        previous_size = self.fetch_value("collection.checkpoint_threshold")
        self.run("collection.set_checkpoint_threshold", {"size": "1MB"})
        try:
            yield
        finally:
            with suppress(StoreError):  # a fatal error has invalidated the database
                self.run("collection.set_checkpoint_threshold", {"size": previous_size})

    def get_memory_limit(self) -> int:
        """Return DuckDB's limit in bytes: 80% of the machine's memory unless the user has set one."""
        return self.fetch_value("collection.memory_limit") or 1 << 62

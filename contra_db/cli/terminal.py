"""Results go to standard output or a file; messages and progress go to standard error."""

import io
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any

lazy import pyarrow as pa
lazy from rich.box import SIMPLE_HEAD
lazy from rich.cells import cell_len
lazy from rich.console import Console
lazy from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
lazy from rich.table import Table
lazy from rich.text import Text

from contra_db.errors import InputError
from contra_db.progress import ProgressCallback
lazy from contra_db.export.geoarrow import is_geometry
lazy from contra_db.export.tables import Formatter, write_rows
lazy from contra_db.storage.connection import validate_output

_LAYER_FORMATS = "geojson", "geoparquet", "gpkg"
FILE_FORMATS = "csv", "json", "parquet", *_LAYER_FORMATS
STDOUT_FORMATS = "table", "csv", "json", "geojson"

_CONTROL_CHARACTER = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_MAX_TABLE_ROWS = 1000
_MAX_WKT_LENGTH = 48
_MAX_WORD_WIDTH = 40  # a narrow terminal may break a longer word


def escape_control_characters(text: str) -> str:
    """Escape the characters in user data that a terminal would interpret."""
    return _CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], text)


def print_message(message: object) -> None:
    print(escape_control_characters(str(message)), file=sys.stderr)


class _EscapingStdout(io.TextIOBase):
    def write(self, text: str) -> int:
        return sys.stdout.write(escape_control_characters(text))


def get_stdout() -> Any:
    """Return the stream for text results. It escapes control characters on a terminal, but not in a pipe."""
    return _EscapingStdout() if sys.stdout.isatty() else sys.stdout


class ResultWriter:
    """Writes a result per `--format` and `--output`. Create it first, so that a bad value fails early."""

    def __init__(self, database: Path, format: str | None = None, output: Path | None = None) -> None:
        if output is not None:
            output = validate_output(output, database)
            format = format or output.suffix[1:].lower()
            if output.is_dir() or not output.parent.is_dir():
                raise InputError(f"{str(output)!r} cannot be written; name a file in an existing directory.")
        self.path = output
        self.format: Any = format or ("table" if sys.stdout.isatty() and not output else "csv")
        self.needs_geometry = self.format in _LAYER_FORMATS
        if self.format not in (choices := FILE_FORMATS if output else STDOUT_FORMATS):
            target = repr(str(output)) if output else "standard output"
            raise InputError(f"Cannot write {self.format!r} to {target}; choose from {', '.join(choices)}.")

    def write_result(self, rows: pa.Table | pa.RecordBatchReader, empty_message: str = "") -> None:
        if empty_message and not len(rows):
            print_message(empty_message)
        if self.format == "table":
            print_table(rows)
        else:
            self.report_row_count(write_rows(rows, self.path or get_stdout(), self.format))

    def report_row_count(self, row_count: int) -> None:
        if self.path:
            print_message(f"Wrote {row_count:,} row{'s' * (row_count != 1)} to {self.path}.")


def print_table(rows: pa.Table | pa.RecordBatchReader) -> None:
    """Print an aligned table. If it is too wide, values lose digits and cells wrap, but ids stay intact."""
    columns, row_count = _read_first_rows(rows)
    console = Console(width=None if sys.stdout.isatty() else 10_000)
    names = list(map(escape_control_characters, rows.schema.names))
    padding = 3 * (len(names) - 1)
    for compact in False, True:
        cells = [
            [name, *(format_cell(value, compact) for value in column)]
            for name, column in zip(names, columns, strict=True)
        ]
        widths = [max(map(cell_len, column)) for column in cells]
        if sum(widths) + padding <= console.width:
            break
    else:  # wrap the widest columns between words, until the table fits or no column can shrink
        for index in sorted(range(len(widths)), key=lambda index: -widths[index]):
            word_width = max(cell_len(word) for cell in cells[index] for word in cell.split(" "))
            excess = max(0, sum(widths) + padding - console.width)
            widths[index] = max(widths[index] - excess, min(word_width, _MAX_WORD_WIDTH))
        console = Console(width=max(console.width, sum(widths) + padding))
    table = Table(box=SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name, dtype, width in zip(names, rows.schema.types, widths, strict=True):
        numeric = pa.types.is_integer(dtype) or pa.types.is_floating(dtype) or pa.types.is_decimal(dtype)
        table.add_column(Text(name), justify="right" if numeric else "left", overflow="fold", max_width=width)
    for row in zip(*(column[1:] for column in cells), strict=True):
        table.add_row(*map(Text, row))
    console.print(table)
    if row_count > _MAX_TABLE_ROWS:
        hint = "-o FILE or --format csv gives all"
        print_message(f"These are the first {_MAX_TABLE_ROWS:,} of {row_count:,} rows; {hint}.")


def _read_first_rows(rows: pa.Table | pa.RecordBatchReader) -> tuple[list[list[Any]], int]:
    """Return the values to display by column, and the total row count."""
    columns: list[list[Any]] = [[] for _ in rows.schema]
    row_count = 0
    for batch in rows.to_batches() if isinstance(rows, pa.Table) else rows:
        head = batch[: max(0, _MAX_TABLE_ROWS - row_count)]
        for index, field in enumerate(rows.schema):
            columns[index] += (
                _format_wkt(head.select([index])) if is_geometry(field) else head[index].to_pylist()
            )
        row_count += len(batch)
    return columns, row_count


def _format_wkt(geometries: pa.RecordBatch) -> list[str | None]:
    """Return the truncated WKT of each geometry."""
    relation = Formatter().query_chunk(pa.Table.from_batches([geometries]), "SELECT c0::VARCHAR FROM chunk")
    return [
        wkt and wkt[:_MAX_WKT_LENGTH] + "..." * (len(wkt) > _MAX_WKT_LENGTH) for (wkt,) in relation.fetchall()
    ]


def format_cell(value: object, compact: bool = False) -> str:
    """Format a table value. If `compact`, numbers have fewer digits and times have no fraction."""
    if isinstance(value, float):
        digits = 7 if compact and abs(value) < 1e7 else 9
        return f"{value:.{digits if abs(value) >= 1 else digits - 3}g}"
    if compact and isinstance(value, datetime):
        value = value.replace(microsecond=0)
    return "" if value is None else escape_control_characters(str(value)).replace("\n", "\\n")


@cache
def _get_progress_display() -> Progress:
    label = TextColumn("{task.description}", markup=False)
    columns = label, BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    return Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)


@contextmanager
def show_progress_bar(description: str, total: float | None) -> Iterator[ProgressCallback]:
    if not sys.stderr.isatty():
        yield lambda amount: None
        return
    display = _get_progress_display()
    task = display.add_task(description, total=total)
    display.start()
    try:
        yield lambda amount: display.advance(task, amount)
    finally:
        display.remove_task(task)
        if not display.tasks:
            display.stop()

"""Detects the separator, the column names and the first data line of delimited text."""

import csv
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from contra_db.errors import InputError
from contra_db.ingest.context import ReadOptions
from contra_db.ingest.inference import known_schemas
from contra_db.ingest.inference.column_names import Header, find_position_column
from contra_db.ingest.readers.base import SourceFile, make_binary_file_error
from contra_db.ingest.report import format_names
from contra_db.ingest.source_table import EmptyFileError, NoPositionsError

_SEPARATORS = "\t;|, "  # from the least to the most likely to occur inside a cell
# The start of a number, a point or a line, as opposed to a column name.
_VALUE = re.compile(
    r"[\s'\[({+\u2212-]*(?:[NSEW] ?)?[.,]?\d|\{|(?:SRID=|MULTI|POINT\s?[(Z]|LINESTRING\s?[(ZME])", re.I
)


class Dialect(NamedTuple):
    separator: str
    names: tuple[str, ...]


class _Row(NamedTuple):
    """A row, as parsed with one separator."""

    separator: str
    cells: tuple[str, ...]
    next_line_index: int


def detect_dialect(file: SourceFile, lines: list[str], options: ReadOptions) -> tuple[Dialect, int]:
    """Return the dialect of a file that starts with `lines`, and the number of lines before its data."""
    if not any(line.strip() for line in lines):
        raise EmptyFileError("is empty; give a file with rows of positions")
    if options.columns:
        return _find_data(lines, tuple(options.columns), options)
    if file.suffix == ".plt" or lines[0].startswith("Geolife trajectory"):
        return Dialect(",", known_schemas.GEOLIFE_COLUMNS), known_schemas.GEOLIFE_PREAMBLE
    if not (result := _find_header(lines, options)):
        raise _make_no_header_error(file, lines, options)
    return result


def _parse_row(lines: Sequence[str], separator: str) -> tuple[tuple[str, ...], int]:
    """Return the cells of the first row in `lines`, and the number of lines that it spans."""
    if separator == " ":
        lines = [" ".join(lines[0].split())]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        return tuple(cell.strip() for cell in next(reader)), reader.line_num
    except csv.Error:
        return (), 1


def _try_separators(lines: list[str], line_index: int) -> Iterator[_Row]:
    """Yield the row at `line_index` as parsed with each separator that occurs in it."""
    for separator in [
        separator for separator in _SEPARATORS if separator in lines[line_index]
    ] or _SEPARATORS[0]:
        cells, line_count = _parse_row(lines[line_index : line_index + 5], separator)
        yield _Row(separator, cells, line_index + line_count)


def _has_value(cells: tuple[str, ...], index: int) -> bool:
    return index < len(cells) and _VALUE.match(cells[index]) is not None


def _find_header(lines: list[str], options: ReadOptions) -> tuple[Dialect, int] | None:
    """Find the last row that names positions before the first row of data. A title may name them too."""
    dialect, data_start, position_index = None, 0, 0
    for line_index, line in enumerate(lines):
        if line_index < data_start:
            continue
        if dialect and _is_data(line, dialect, position_index):
            break
        for separator, cells, next_line_index in _try_separators(lines, line_index):
            if separator == " " and re.search("[,;:|]", line):
                continue
            cells = cells[1:] if separator == " " and cells[:1] == ("#",) else cells
            index = find_position_column(cells, options)
            if index is None or _has_value(cells, index):
                continue
            if dialect is None or not any(map(_VALUE.match, cells)):
                dialect, data_start, position_index = Dialect(separator, cells), next_line_index, index
                break
    return (dialect, data_start) if dialect else None


def _is_data(line: str, dialect: Dialect, position_index: int) -> bool:
    cells, _ = _parse_row([line], dialect.separator)
    is_too_short = dialect.separator == " " and len(cells) < len(dialect.names) - 1
    return _has_value(cells, position_index) and not is_too_short


def _find_data(lines: list[str], names: tuple[str, ...], options: ReadOptions) -> tuple[Dialect, int]:
    """Find the separator and the first row of a file whose columns the option `columns` names."""
    if (position_index := find_position_column(names, options)) is None:
        raise InputError(f"`columns` {Header(names).describe_missing_positions(options)}.")
    last_line = next(line for line in reversed(lines) if line.strip())
    has_other_separator = re.search("[;|]|,[^ ]*,", last_line) is not None  # so spaces only split titles
    cell_counts = []
    for line_index in range(len(lines)):
        for separator, cells, _ in _try_separators(lines, line_index):
            has_position = _has_value(cells, position_index)
            has_values = has_position or sum(_VALUE.match(cell) is not None for cell in cells) > 1
            if has_values and not (separator == " " and has_other_separator):
                if has_position and len(cells) >= len(names) and not any(cells[len(names) :]):
                    dialect = Dialect(separator, names)
                    return dialect, _find_first_row(lines[: line_index + 1], dialect)
                cell_counts.append(len(cells))
                break
    if not cell_counts:
        raise NoPositionsError("has no rows with positions; check the file and `columns`")
    raise NoPositionsError(
        f"has {max(set(cell_counts), key=cell_counts.count)} fields per row, but `columns` names "
        f"{len(names)} ({format_names(names)}); name every field, in order"
    )


def _find_first_row(lines: list[str], dialect: Dialect) -> int:
    """Return the index of the first data line. The last line has a position; others may not."""
    for line_index, line in enumerate(lines):
        cells, _ = _parse_row([line], dialect.separator)
        is_title = dialect.separator == " " and not all(map(_VALUE.match, cells[1:]))
        has_values = sum(map(bool, cells)) > 1 and any(map(_VALUE.match, cells))
        if len(cells) == len(dialect.names) and has_values and not is_title:
            return line_index
    return len(lines) - 1


def _make_no_header_error(file: SourceFile, lines: list[str], options: ReadOptions) -> InputError:
    """Explain why no header was found. A file that seems to hold tracks stops the load."""
    if re.search(r"[\x00-\x08\x0e-\x19]", "".join(lines)):
        return make_binary_file_error(file)
    rows = [
        max((row.cells for row in _try_separators(lines, index) if row.separator != " "), key=len, default=())
        or tuple(line.split())
        for index, line in enumerate(lines)
    ]
    widths = [sum(map(bool, row)) for row in rows]
    modal_width = max(set(widths) - {0}, key=lambda width: (widths.count(width), width), default=0)
    header = next(row for row, width in zip(rows, widths, strict=True) if width >= modal_width)
    if sum(_VALUE.match(cell) is not None for cell in header) > 1:
        problem = f"has no header, but starts with {format_names(header, 8)}; name its fields with `columns`"
        problem += ', as in `columns="id,time,lon,lat"`'
        has_tracks = file.suffix in (".csv", ".tsv")
    else:
        problem = Header(header).describe_missing_positions(options)
        # A single column may hold coordinates with an unknown separator between them.
        has_pairs = re.search(r"\d[.,]\d+[^\d\n]+\d+[.,]\d", "\n".join(lines)) is not None
        has_tracks = file.suffix == ".csv" and len(header) <= 1 and has_pairs
    return InputError(f"{file.name} {problem}.") if has_tracks else NoPositionsError(problem)

"""CSV and other delimited text, as tables of text.

DuckDB scans a large, regular UTF-8 file in place. Other files are concatenated into one temporary file per
dialect, since opening a file costs DuckDB as much as a thousand rows. What DuckDB's strict parser rejects
(ragged rows, line breaks in cells, stray quotes, very long lines) is rewritten by Python's `csv`.
"""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import ClassVar, NamedTuple, TextIO

from contra_db import progress
from contra_db.errors import InputError, LimitError
from contra_db.ingest.context import StagingContext
from contra_db.ingest.inference import known_schemas
from contra_db.ingest.readers.base import (
    Reader,
    SourceFile,
    Spool,
    detect_encoding,
    format_label,
    format_path_list,
    make_columns,
    make_encoding_error,
)
from contra_db.ingest.readers.dialect import Dialect, detect_dialect
from contra_db.ingest.source_table import EmptyFileError, NoPositionsError, SourceTable
from contra_db.storage.statements import quote_literal, render_statement

MAX_LINE_LENGTH = 64 << 20  # characters; a row of three million points
_BLOCK_LENGTH = 1 << 22  # characters that are read at a time; a longer file counts as large
_MAX_HEAD_LINES = 200  # the header must be among these
_MAX_DETECTION_BYTES = 1 << 27  # a file may be larger than memory
_DUCKDB_LINE_BYTES = (
    2_000_000  # DuckDB's default limit; a higher one enlarges its buffers and costs parallelism
)


class _Member(NamedTuple):
    file: SourceFile
    file_index: int
    skip_lines: int  # before its data


@dataclass
class _Group:
    """The files of one dialect."""

    spool: Spool
    members: list[_Member] = field(default_factory=list)
    in_place_members: list[_Member] = field(default_factory=list)  # those that are not copied to `spool`
    needs_rewrite: bool = False  # DuckDB would misread a member without raising an error


class DelimitedReader(Reader):
    suffixes: ClassVar[Sequence[str]] = ".csv", ".tsv", ".tab", ".psv", ".txt", ".dat", ".log", ".plt", ".wkt"

    def __init__(self, context: StagingContext) -> None:
        super().__init__(context)
        self._groups: dict[Dialect, _Group] = {}
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_LENGTH))

    def add_file(self, file: SourceFile, file_index: int) -> None:
        options = self.context.options
        with _open_text(file, self.context) as stream:
            block = stream.read(min(_BLOCK_LENGTH, file.size)).lstrip("\ufeff")
            if is_large := len(block) >= _BLOCK_LENGTH - 1:
                block += _read_line(stream, file)
            lines = block.split("\n", _MAX_HEAD_LINES)[:_MAX_HEAD_LINES]
            dialect, skip_lines = detect_dialect(file, lines, options)
            if not file.is_explicit and known_schemas.find_schema(dialect.names).is_side_table:
                raise NoPositionsError("lists places and not tracks")
            if not file.is_explicit and _is_prose(file, lines[skip_lines:]):
                raise NoPositionsError("names position columns, but has no rows of them")
            block = "".join(block.split("\n", skip_lines)[skip_lines:])
            if not block or block.isspace():
                raise EmptyFileError("has a header but no rows; give a file with rows of positions")
            if dialect not in self._groups:
                self._groups[dialect] = _Group(Spool(self.context))
            group, member = self._groups[dialect], _Member(file, file_index, skip_lines)
            group.members.append(member)
            group.needs_rewrite |= _has_padded_quotes(block, dialect.separator)
            is_regular = dialect.separator != " " and skip_lines == (0 if options.columns else 1)
            if is_large and is_regular and stream.encoding in ("ascii", "utf-8", "utf-8-sig"):
                group.in_place_members.append(member)
                return
            while block:
                group.spool.write(_prefix_lines(block, file_index, dialect.separator))
                block = stream.read(_BLOCK_LENGTH) + _read_line(stream, file) if is_large else ""

    def build_tables(self) -> Iterator[SourceTable]:
        for dialect, group in self._groups.items():
            in_place = group.in_place_members
            scans = (
                [_build_scan(dialect, [group.spool.flush()])] if len(in_place) < len(group.members) else []
            )
            if in_place:
                paths = [member.file.path for member in in_place]
                file_index = f"{[member.file_index for member in in_place]}[file_index::INTEGER + 1]"
                scans.append(_build_scan(dialect, paths, file_index, in_place[0].skip_lines))
            label = format_label([member.file.name for member in group.members])
            query = " UNION ALL ".join(scans)
            table = SourceTable(label, make_columns(dialect.names), query, separator=dialect.separator)
            rewrite = partial(self._rewrite_table, table, group.members, dialect)
            yield rewrite() if group.needs_rewrite else replace(table, reparse=rewrite)

    def _rewrite_table(self, table: SourceTable, members: list[_Member], dialect: Dialect) -> SourceTable:
        """Return `table` over a copy of its files in which every row is regular."""
        width, max_line_length, path = len(dialect.names), 1, self.context.generate_path()
        with path.open("w", encoding="utf-8", newline="") as stream, progress.track_task("Repairing rows"):
            writer = csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
            for member in members:
                for row in _read_rows(member, dialect.separator, self.context):
                    cells = [
                        member.file_index,
                        *row[:width],
                        *[""] * (width - len(row)),
                        "".join(row[width:]),
                    ]
                    max_line_length = max(max_line_length, writer.writerow(cells))
        query = _build_scan(Dialect(",", dialect.names), [str(path)], max_line_length=max_line_length)
        return replace(table, query=query)


@contextmanager
def _open_text(file: SourceFile, context: StagingContext, newline: str | None = None) -> Iterator[TextIO]:
    with open(file.path, "rb") as stream:  # noqa: PTH123 (pathlib is slow over thousands of files)
        encoding = file.encoding or context.options.encoding
        encoding = encoding or detect_encoding(
            stream.read(min(file.size, _MAX_DETECTION_BYTES)), file, context
        )
        stream.seek(0)
        try:
            yield io.TextIOWrapper(stream, encoding, newline=newline)
        except UnicodeError as error:
            raise make_encoding_error(file, encoding) from error


def _read_line(stream: TextIO, file: SourceFile) -> str:
    line = stream.readline(MAX_LINE_LENGTH + 1)
    if len(line) > MAX_LINE_LENGTH:
        raise LimitError(f"{file.name} has a line of over {MAX_LINE_LENGTH >> 20} MB, the limit; split it.")
    return line


def _read_rows(member: _Member, separator: str, context: StagingContext) -> Iterator[list[str]]:
    """Yield a file's data rows, as Python's `csv` parses them."""
    row_lines: list[str] = []  # the lines of the current row

    def read_lines(stream: TextIO) -> Iterator[str]:
        while line := _read_line(stream, member.file):
            line = line.lstrip("\ufeff")
            row_lines.append(" ".join(line.split()) + "\n" if separator == " " else line)
            yield row_lines[-1]

    with _open_text(member.file, context, newline="") as stream:
        lines = read_lines(stream)
        line_number = 1 + len(list(islice(lines, member.skip_lines)))
        row_lines.clear()
        try:
            for row in csv.reader(lines, delimiter=separator, skipinitialspace=True):
                if len(row_lines) > 1:  # a line break in a cell, or a stray quote that consumes later rows
                    list(csv.reader(row_lines, delimiter=separator, skipinitialspace=True, strict=True))
                line_number += len(row_lines)
                row_lines.clear()
                yield row
        except csv.Error as error:
            raise InputError(
                f"{member.file.name} has an unclosed quote in line {line_number}; close or remove it."
            ) from error


def _is_prose(file: SourceFile, lines: list[str]) -> bool:
    """Return whether `file` is a README, which may quote the header of other files and even a few rows."""
    if file.suffix not in ("", ".txt"):
        return False
    rows = [line for line in lines[:20] if line.strip()]
    numeric_count = sum(re.search(r"\d\D+\d", line) is not None for line in rows)
    return 2 * numeric_count < len(rows) or re.search(r"(?i)(^|[/\\])read.?me[^/\\]*$", file.name) is not None


def _has_padded_quotes(text: str, separator: str) -> bool:
    """After two spaces, DuckDB reads a quote as part of the cell, and raises no error."""
    return separator != " " and '  "' in text and re.search(f'[{separator}\n] {{2,}}"', text) is not None


def _prefix_lines(lines: str, file_index: int, separator: str) -> str:
    """Insert `file_index` as the first field of each line. Runs of whitespace become one separating space."""
    prefix = f"{file_index}{separator}"
    text = prefix + lines.removesuffix("\n").replace("\n", "\n" + prefix) + "\n"
    if separator == " " and ("  " in text or "\t" in text or " \n" in text):
        return re.sub(r"[ \t]{2,}|\t", " ", text).replace(" \n", "\n")
    return text


def _build_scan(
    dialect: Dialect, paths: list[str], file_index: str = "", skip_lines: int = 0, max_line_length: int = 0
) -> str:
    """Return the query that scans `paths`.

    `file_index` is the SQL for a row's `_file`; by default that is the row's first field. `max_line_length`
    is given for a rewritten file, whose rows need no padding.
    """
    aliases = [f"c{index}" for index in range(len(dialect.names))]
    fields = [f"{alias}: 'VARCHAR'" for alias in (*aliases, "surplus")]
    extra_options = "" if file_index else r", new_line = '\n'"
    if (line_bytes := 4 * max_line_length) > _DUCKDB_LINE_BYTES:
        extra_options += f", max_line_size = {line_bytes}, buffer_size = {2 * line_bytes}"
    return render_statement(
        "ingest_formats.scan_delimited",
        columns=", ".join(aliases),
        file_index=file_index or "source_index",
        paths=format_path_list(paths),
        fields=", ".join(fields if file_index else ["source_index: 'INTEGER'", *fields]),
        separator=quote_literal(dialect.separator),
        skip_lines=str(skip_lines),
        null_padding=str(not max_line_length),
        extra_options=extra_options,
    )

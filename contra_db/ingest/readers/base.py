"""The reader interface, which turns each `SourceFile` into `SourceTable`s, and helpers for all formats."""

import glob
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from duckdb.sqltypes import VARCHAR, DuckDBPyType
lazy import chardet

from contra_db.errors import InputError, LimitError
from contra_db.ingest.context import StagingContext
from contra_db.ingest.report import format_names, format_value, get_first_line
from contra_db.ingest.source_table import Column, NoPositionsError, SourceTable
from contra_db.storage.statements import quote_literal

MAX_DOCUMENT_BYTES = 1 << 30
# A table of numbers has too few letters to tell legacy encodings apart: given all of them as candidates,
# chardet takes Peña in Windows-1252 for Big5, and an encoded polyline in ASCII for HZ.
_ENCODINGS = "ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"


@dataclass(frozen=True)
class SourceFile:
    """An uncompressed local file, or one of its layers."""

    name: str  # for messages and ids; a member of an archive is "trips.zip/a.csv"
    path: str  # of the uncompressed content
    is_explicit: bool  # the user named this file, rather than a directory, pattern or archive that has it
    suffix: str = ""  # in lower case, if a reader lists it: ".csv" for a.CSV.gz
    head: bytes = b""  # the first kilobyte
    size: int = 0  # in bytes
    encoding: str | None = None  # if already known
    sidecars: frozendict[str, str] = frozendict()  # paths by suffix, such as a Shapefile's ".dbf"
    layer: str | None = None  # the layer or sheet to read
    reader_class: type[Reader] | None = None  # set once the format is detected

    @cached_property
    def ascii_head(self) -> bytes:
        """`head` as ASCII, also from UTF-16, without a byte-order mark or leading whitespace."""
        return self.head.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")

    @cached_property
    def xml_root_tag(self) -> str | None:
        """The local name of the root element, if the file starts as XML."""
        prolog = rb"(?:<\?[^>]*>\s*|<!(?:--.*?--|[^->][^>]*)>\s*)*+"
        match = re.match(prolog + rb"<(?:\w+:)?(\w+)", self.ascii_head, re.DOTALL)
        return match[1].decode() if match else None


class Reader(ABC):
    """A file format. A load creates one reader, adds its files one by one, and then builds the tables."""

    suffixes: ClassVar[Sequence[str]]  # in a directory or archive, files with unlisted suffixes are skipped
    sidecar_suffixes: ClassVar[Sequence[str]] = ()  # of files that accompany one with `suffixes[0]`

    def __init__(self, context: StagingContext) -> None:
        self.context = context

    @classmethod
    def has_signature(cls, file: SourceFile) -> bool:
        """Return whether the file's content identifies this format."""
        return False

    @classmethod
    def list_layers(cls, file: SourceFile, context: StagingContext) -> list[SourceFile]:
        """Return what to pass to `add_file`: the file itself, or its layers. Raises as `add_file` does."""
        return [file]

    @abstractmethod
    def add_file(self, file: SourceFile, file_index: int) -> None:
        """Add a file, whose rows get `file_index` as `_file`. Raises `NoPositionsError` or `InputError`."""

    @abstractmethod
    def build_tables(self) -> Iterator[SourceTable]:
        """Yield a table for each group of added files that have the same columns."""

    def validate_files(self) -> None:  # noqa: B027
        """After a failed scan, raise an `InputError` that names the corrupt file, if there is one.

        Only a reader whose tables scan the source files lazily needs to override this.
        """


class Spool:
    """A buffered, append-only temporary text file. It holds no descriptor, as a load may need thousands."""

    def __init__(self, context: StagingContext) -> None:
        self._path = context.generate_path()
        self._buffer: list[str] = []
        self._buffered_length = 0

    def write(self, text: str) -> None:
        self._buffer.append(text)
        self._buffered_length += len(text)
        if self._buffered_length > 1 << 20:
            self.flush()

    def flush(self) -> str:
        """Write the buffer to the file, and return the file's path."""
        with self._path.open("ab") as stream:
            stream.write("".join(self._buffer).encode(errors="replace"))
        self._buffer, self._buffered_length = [], 0
        return str(self._path)


def detect_encoding(content: bytes, file: SourceFile, context: StagingContext) -> str:
    """Return the name of the text encoding of `content`, which is all or the start of `file`."""
    result = chardet.detect(
        content, max_bytes=MAX_DOCUMENT_BYTES, include_encodings=_ENCODINGS, compat_names=False
    )
    if (encoding := result["encoding"]) is None:
        raise make_binary_file_error(file)
    if encoding == "cp1252":
        context.add_note("Text was decoded as Windows-1252; if names look wrong, set `encoding`.")
    return encoding


def read_document(file: SourceFile) -> bytes:
    """Return the content of a file that is parsed in memory, or raise `LimitError` if it is too large."""
    if file.size > MAX_DOCUMENT_BYTES:
        raise LimitError(
            f"{file.name} is over {MAX_DOCUMENT_BYTES >> 30} GB, the limit for one XML or JSON file; "
            "split it, or convert it to Parquet or CSV."
        )
    return Path(file.path).read_bytes()


def make_binary_file_error(file: SourceFile) -> InputError:
    """Return an error that stops the load if `file` has a known suffix, and otherwise lets it be skipped."""
    problem = "is neither text nor in a format that contra-db reads; convert it to CSV, GPX or GeoPackage"
    return InputError(f"{file.name} {problem}.") if file.suffix else NoPositionsError(problem)


def make_encoding_error(file: SourceFile, encoding: str) -> InputError:
    return InputError(f"{file.name} cannot be decoded as {encoding}; set `encoding` to the one that it has.")


def make_corrupt_file_error(file: SourceFile, format_name: str, error: Exception) -> InputError:
    reason = get_first_line(error).replace(file.path, file.name)
    return InputError(f"{file.name} cannot be parsed as {format_name}: {reason}; repair or exclude the file.")


def select_layers(file: SourceFile, names: list[str], context: StagingContext) -> list[SourceFile]:
    """Return the layer that the option `layer` names, or else all. Several act as an archive's members."""
    requested = context.options.layer
    if requested and requested not in names:
        raise NoPositionsError(
            f"has no layer {format_value(requested)} for `layer`; it has {format_names(names)}"
        )
    if len(names) == 1:
        return [replace(file, layer=names[0])]
    if not requested:
        context.add_note("Every layer or sheet with positions was read; `layer` selects one.")
    return [
        replace(file, name=f"{file.name}/{name}", is_explicit=bool(requested), layer=name)
        for name in ([requested] if requested else names)
    ]


def format_path_list(paths: Iterable[str]) -> str:
    """Return local paths as an SQL list. DuckDB would read a[1].csv as a pattern, and s3:/a as a URL."""
    return "[" + ", ".join(quote_literal(glob.escape(os.path.abspath(path))) for path in paths) + "]"  # noqa: PTH100


def format_label(file_names: list[str]) -> str:
    """Return the `SourceTable.label` of these files."""
    return file_names[0] + (f" (and {len(file_names) - 1:,} like it)" if len(file_names) > 1 else "")


def make_columns(names: Sequence[str], types: Sequence[DuckDBPyType] = ()) -> list[Column]:
    """Return the columns `c0`, `c1`, ... with these names. Without `types`, they are text."""
    return [Column(name, f"c{i}", types[i] if types else VARCHAR) for i, name in enumerate(names)]


def rename_columns(names: list[str], label: str, context: StagingContext) -> list[str]:
    """Return the names of the option `columns` if it is set, and otherwise `names`."""
    new_names = list(context.options.columns or names)
    if len(new_names) != len(names):
        raise InputError(
            f"`columns` names {len(new_names)} columns, but {label} has {len(names)} "
            f"({format_names(names)}); name every one, or omit `columns`."
        )
    return new_names

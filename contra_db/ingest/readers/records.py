"""The base class for formats that Python parses into records: one dict per fix or per trajectory."""

import json
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any, NamedTuple

from contra_db.ingest.context import StagingContext
from contra_db.ingest.inference.known_schemas import normalize_name
from contra_db.ingest.readers.base import (
    Reader,
    SourceFile,
    Spool,
    format_label,
    format_path_list,
    make_columns,
)
from contra_db.ingest.source_table import Role, SourceTable
from contra_db.storage.statements import render_statement

_encode_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode


@dataclass(frozen=True, eq=False)
class FormatField:
    """A record key that the format defines. String keys are attributes, so the two never collide."""

    name: str  # of its column, unless an attribute has that name
    role: Role | None = None  # in `SourceTable.declared`


LON, LAT, TIME = FormatField("lon", "lon"), FormatField("lat", "lat"), FormatField("time", "time")


@dataclass(frozen=True)
class PointField:
    """The record key of one of `SourceTable.point_columns`."""

    name: str
    role: Role | None = None


HEIGHT, PAUSES = PointField("elevation", "elevation"), PointField("pauses", "pauses")

type Record = dict[Any, Any]  # values by attribute name, `FormatField` or `PointField`


def make_unique_name(name: str, attribute_names: Iterable[str]) -> str:
    """Return the name of a column that a reader adds, with a prefix if it would match an attribute's name."""
    used_keys = set(map(normalize_name, attribute_names))
    while normalize_name(name) in used_keys:
        name = f"declared_{name}"
    return name


def list_pauses(segment_lengths: Iterable[int]) -> list[int]:
    """Return the steps that join consecutive segments with these point counts, as the value of `PAUSES`."""
    return [end - 1 for end in accumulate(filter(None, segment_lengths))][:-1]


class _BatchKey(NamedTuple):
    group: Hashable
    crs: str | None
    has_fixed_schema: bool


@dataclass
class _Batch:
    """The records of one table."""

    spool: Spool  # a line of JSON per record
    aliases: dict[str | FormatField | PointField, str] = field(default_factory=dict)  # "c0", "c1", ...
    file_names: list[str] = field(default_factory=list)
    max_line_length: int = 0


class RecordReader(Reader):
    """Collects records into tables of text. A list or dict in a record becomes JSON text."""

    def __init__(self, context: StagingContext) -> None:
        super().__init__(context)
        self._batches: dict[_BatchKey, _Batch] = {}

    def add_records(
        self,
        file: SourceFile,
        file_index: int,
        records: Iterable[tuple[int, Record]],
        group: Hashable = None,
        crs: str | None = None,
        has_fixed_schema: bool = False,
    ) -> None:
        """Add pairs of a row number, from 1, and a `Record`.

        Calls with equal `group`, `crs` and `has_fixed_schema` fill one table. `crs` is that of the geometry.
        """
        batch_key = _BatchKey(group, crs, has_fixed_schema)
        if batch_key not in self._batches:
            self._batches[batch_key] = _Batch(Spool(self.context))
        batch = self._batches[batch_key]
        batch.file_names.append(file.name)
        aliases = batch.aliases
        for row_number, record in records:
            cells = {
                aliases.get(name) or aliases.setdefault(name, f"c{len(aliases)}"): value
                for name, value in record.items()
            }
            line = _encode_json({"_file": file_index, "_row": row_number, **cells}) + "\n"
            batch.spool.write(line)
            batch.max_line_length = max(batch.max_line_length, len(line))

    def build_tables(self) -> Iterator[SourceTable]:
        for (_, crs, has_fixed_schema), batch in self._batches.items():
            attributes = [name for name in batch.aliases if isinstance(name, str)]
            columns = make_columns(
                [
                    name if isinstance(name, str) else make_unique_name(name.name, attributes)
                    for name in batch.aliases
                ]
            )
            declared = {}
            for index, name in enumerate(batch.aliases):
                if not isinstance(name, str) and name.role:
                    column_crs = crs if name.role == "geometry" else None
                    declared[name.role] = columns[index] = replace(columns[index], crs=column_crs)
            query = render_statement(
                "ingest_formats.scan_records",
                paths=format_path_list([batch.spool.flush()]),
                fields=", ".join(f"{column.sql}: 'VARCHAR'" for column in columns),
                max_line_bytes=str(max(1 << 24, 4 * batch.max_line_length)),
            )
            label = format_label(batch.file_names)
            point_columns = [
                column
                for key, column in zip(batch.aliases, columns, strict=True)
                if isinstance(key, PointField)
            ]
            yield SourceTable(
                label,
                [column for column in columns if column not in point_columns],
                query,
                declared,
                point_columns=point_columns,
                has_row_numbers=True,
                has_fixed_schema=has_fixed_schema,
            )

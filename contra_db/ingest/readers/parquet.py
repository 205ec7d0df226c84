"""Parquet and GeoParquet files, which DuckDB scans in place."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import duckdb
import pyarrow as pa
lazy import pyarrow.parquet as pq

from contra_db.ingest.context import StagingContext
from contra_db.ingest.readers.base import (
    Reader,
    SourceFile,
    format_label,
    format_path_list,
    make_corrupt_file_error,
    rename_columns,
)
from contra_db.ingest.readers.geo_metadata import (
    GeometryColumn,
    declare_columns,
    find_geometry_columns,
    get_export_crs,
)
from contra_db.ingest.source_table import EmptyFileError, SourceTable
from contra_db.storage.statements import render_statement

# With more files than this, of a smaller mean size, a scan is spent mostly on opening them.
_MANY_FILES, _SMALL_FILE_BYTES = 100, 1 << 18


class _Schema(NamedTuple):
    """What the files of one table have in common."""

    text: str
    geometries: tuple[GeometryColumn, ...]
    export_crs: str | None


class ParquetReader(Reader):
    suffixes = (".parquet", ".geoparquet", ".pq")

    def __init__(self, context: StagingContext) -> None:
        super().__init__(context)
        self._groups = defaultdict[_Schema, dict[int, SourceFile]](dict)  # the files by their indices

    @classmethod
    def has_signature(cls, file: SourceFile) -> bool:
        return file.head.startswith(b"PAR1")

    def add_file(self, file: SourceFile, file_index: int) -> None:
        try:
            with pa.OSFile(file.path) as stream:
                footer = pq.read_metadata(stream)
            schema = _read_schema(footer)
        except (OSError, ValueError, pa.ArrowException) as error:
            raise make_corrupt_file_error(file, "Parquet", error) from error
        if footer.num_rows == 0:
            raise EmptyFileError("has no rows; give a file with rows of positions")
        self._groups[schema][file_index] = file

    def build_tables(self) -> Iterator[SourceTable]:
        for schema, files_by_index in self._groups.items():
            indices, files = list(files_by_index), list(files_by_index.values())
            label = format_label([file.name for file in files])
            try:
                relation = self.context.connection.sql(_build_file_scan(files[0]))
            except duckdb.Error as error:
                raise make_corrupt_file_error(files[0], "Parquet", error) from error
            names = rename_columns(relation.columns, label, self.context)
            columns, declared = declare_columns(names, relation.types, schema.geometries)
            query = render_statement(
                "ingest_formats.scan_parquet",
                paths=format_path_list(file.path for file in files),
                columns=", ".join(column.sql for column in columns),
                file_index=f"{indices}[file_index::INTEGER + 1]" if len(files) > 1 else str(indices[0]),
            )
            is_small = sum(file.size for file in files) < len(files) * _SMALL_FILE_BYTES
            scattered = is_small and len(files) > _MANY_FILES
            yield SourceTable(
                label,
                columns,
                query,
                declared,
                schema.export_crs,
                has_row_numbers=True,
                has_many_small_files=scattered,
            )

    def validate_files(self) -> None:
        for file in (file for files in self._groups.values() for file in files.values()):
            try:
                self.context.fetch_rows(f"SELECT max(hash(COLUMNS(*))) FROM ({_build_file_scan(file)})")
            except duckdb.InterruptException, duckdb.OutOfMemoryException:
                raise
            except (duckdb.Error, UnicodeError) as error:
                raise make_corrupt_file_error(file, "Parquet", error) from error


def _read_schema(footer: pq.FileMetaData) -> _Schema:
    metadata = footer.metadata or {}
    text = str(footer.schema).partition("\n")[2]  # the first line is the object's address
    logical_crs = {
        column.path: json.loads(column.logical_type.to_json()).get("crs", "")
        for column in (footer.schema if "(Geo" in text else ())
        if str(column.logical_type).startswith(("Geometry", "Geography"))
    }
    geometries = find_geometry_columns(footer.schema.to_arrow_schema(), metadata, logical_crs)
    return _Schema(text, geometries, get_export_crs(metadata))


def _build_file_scan(file: SourceFile) -> str:
    return f"FROM read_parquet({format_path_list([file.path])}, hive_partitioning = false)"

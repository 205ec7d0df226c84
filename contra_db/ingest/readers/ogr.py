"""GeoPackage, Shapefile and FlatGeobuf, which GDAL reads.

GDAL selects among dozens of drivers by a file's name and content, and some of them open whatever the file
refers to. So GDAL only receives a copy, under a generated name, of a file with the format's signature.
"""

import re
import shutil
import sqlite3
import struct
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar, NamedTuple

import duckdb
import numpy as np
import pyarrow as pa
lazy import pyogrio

from contra_db.errors import InputError
from contra_db.ingest.context import ReadOptions, StagingContext
from contra_db.ingest.inference.known_schemas import normalize_name
from contra_db.ingest.readers.base import (
    Reader,
    SourceFile,
    format_label,
    make_corrupt_file_error,
    make_encoding_error,
    rename_columns,
    select_layers,
)
from contra_db.ingest.readers.geo_metadata import GeometryColumn, declare_columns
from contra_db.ingest.readers.records import make_unique_name
from contra_db.ingest.source_table import EmptyFileError, NoPositionsError, SourceTable
from contra_db.storage.connection import ArrowStream

# A virtual table can expose the content of any file. Most are spatial indexes, which are not needed.
_DROP_VIRTUAL_TABLES = """
    PRAGMA writable_schema = ON;
    DELETE FROM sqlite_master
    WHERE sql LIKE '%VIRTUAL%' AND sql NOT LIKE 'CREATE TABLE%' AND sql NOT LIKE 'CREATE VIEW%'"""
# Primary keys that GIS software generates. They only number the rows, so ArcGIS's OBJECTID is no object id.
_GENERATED_KEYS = {"fid", "ogcfid", "objectid", "oid", "gid", "pkuid", "rowid"}
_WKB_CURVE_TYPES = 8, 9, 10, 11, 12  # CircularString, CompoundCurve, CurvePolygon, MultiCurve, MultiSurface


class _Schema(NamedTuple):
    """What the layers of one table have in common."""

    names: tuple[str, ...]  # the last is that of the geometry
    attribute_types: tuple[pa.DataType, ...]
    crs: str | None


@dataclass
class _Group:
    table_name: str
    file_names: list[str] = field(default_factory=list)
    is_shuffled: bool = False


class _OgrReader(Reader):
    format_name: ClassVar[str]
    signature: ClassVar[bytes]  # a regular expression for the first bytes

    def __init__(self, context: StagingContext) -> None:
        super().__init__(context)
        self._groups: dict[_Schema, _Group] = {}

    @classmethod
    def has_signature(cls, file: SourceFile) -> bool:
        return re.match(cls.signature, file.head, re.DOTALL) is not None

    @classmethod
    def list_layers(cls, file: SourceFile, context: StagingContext) -> list[SourceFile]:
        if not cls.has_signature(file):
            raise make_corrupt_file_error(
                file, cls.format_name, ValueError("it lacks the format's signature")
            )
        stem = str(context.generate_path())
        for suffix, path in {cls.suffixes[0]: file.path, **file.sidecars}.items():
            shutil.copyfile(path, stem + suffix)
        return [replace(file, path=stem + cls.suffixes[0])]

    def add_file(self, file: SourceFile, file_index: int) -> None:
        options = self.context.options
        with (
            self._translate_errors(file),
            pyogrio.open_arrow(
                file.path,
                layer=file.layer,
                encoding=options.encoding if isinstance(self, ShapefileReader) else None,
                return_fids=True,
                use_pyarrow=True,
                datetime_as_string=True,  # preserves a time's offset, or its lack of one
            ) as (metadata, batches),
        ):
            if "Polygon" in (metadata["geometry_type"] or ""):
                raise NoPositionsError("holds areas, and not points or lines; give a layer of tracks")
            if metadata["geometry_type"] is None:
                raise NoPositionsError("has no geometry; give a layer of points or lines")
            # GDAL puts the primary key first, also in a format that has none, and the geometry last.
            key_name, *field_names, _ = batches.schema.names
            first = 0 if key_name not in field_names and _is_attribute_key(key_name, options) else 1
            names = batches.schema.names[first:-1]
            names.append(make_unique_name("geometry", names))
            crs = metadata["crs"] or self._read_raw_crs(file)
            schema, row_count = _Schema(tuple(names), tuple(batches.schema.types[first:-1]), crs), 0
            for batch in batches:
                self._validate_text(batch, file)
                *attributes, geometries = batch.columns[first:]
                arrays = [*attributes, _linearize_curves(geometries, file, row_count)]
                self._insert_rows(schema, arrays, file_index, row_count)
                row_count += len(batch)
            if not row_count:
                raise EmptyFileError("has no features; give a file with points or lines")
            self._groups[schema].file_names.append(file.name)
            self._finish_layer(file, self._groups[schema], row_count)

    def build_tables(self) -> Iterator[SourceTable]:
        for schema, group in self._groups.items():
            label = format_label(group.file_names)
            names = rename_columns(list(schema.names), label, self.context)
            types = self.context.connection.table(group.table_name).types
            columns, declared = declare_columns(names, types, [GeometryColumn(len(names) - 1, schema.crs)])
            query = f"SELECT *, NULL::VARCHAR AS _fault FROM {group.table_name}"
            yield SourceTable(
                label, columns, query, declared, has_row_numbers=True, is_shuffled=group.is_shuffled
            )

    def _insert_rows(self, schema: _Schema, arrays: list[pa.Array], file_index: int, row_offset: int) -> None:
        action = "INSERT INTO {}" if schema in self._groups else "CREATE TABLE {} AS"
        table_name = self._groups.setdefault(schema, _Group(self.context.generate_name())).table_name
        batch = pa.table(arrays, [f"c{index}" for index in range(len(arrays))])
        self.context.connection.register("batch", ArrowStream(batch))
        origin = f"{file_index} AS _file, {row_offset} + row_number() OVER () AS _row"
        self.context.fetch_rows(f"{action.format(table_name)} SELECT *, {origin} FROM batch")

    def _validate_text(self, batch: pa.RecordBatch, file: SourceFile) -> None:
        """Check that strings are UTF-8, which GDAL does not."""
        batch.validate(full=True)

    def _read_raw_crs(self, file: SourceFile) -> str | None:
        """Return the text of a CRS that the file declares. GDAL reports one that it cannot parse as none."""
        return None

    def _finish_layer(self, file: SourceFile, group: _Group, row_count: int) -> None:
        """Called after all `row_count` features of the layer are read."""

    @classmethod
    @contextmanager
    def _translate_errors(cls, file: SourceFile) -> Iterator[None]:
        """Raise GDAL's errors as `InputError`. Its warnings concern what it still reads, such as M values."""
        try:
            with warnings.catch_warnings(action="ignore"):
                yield
        except (
            pyogrio.errors.DataLayerError,
            pyogrio.errors.DataSourceError,
            OSError,
            UnicodeError,
            IndexError,  # pyogrio raises this or the next for a corrupt header
            UnboundLocalError,
            pa.ArrowException,
            sqlite3.Error,
            duckdb.InvalidInputException,
        ) as error:
            raise make_corrupt_file_error(file, cls.format_name, error) from error


def _is_attribute_key(name: str, options: ReadOptions) -> bool:
    """Return whether the primary key is a column: unless it is generated and no option names it."""
    named_columns = ",".join([options.id or "", options.order or "", *(options.keep or ())]).split(",")
    name = normalize_name(name)
    return name not in _GENERATED_KEYS or name in map(normalize_name, named_columns)


def _linearize_curves(geometries: pa.Array, file: SourceFile, row_offset: int) -> pa.Array:
    """Return WKB without curve types, which DuckDB cannot parse. GDAL approximates arcs by segments."""
    geometries = getattr(geometries, "storage", geometries)  # a library may have registered GeoArrow's type
    _, offset_buffer, data_buffer = geometries.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, len(geometries) + 1, 4 * geometries.offset)
    starts, data = offsets[:-1][np.diff(offsets) >= 5], np.frombuffer(data_buffer or b"", np.uint8)
    # Byte 0 is the byte order, and bytes 1 to 4 the type, to which Z and M add multiples of 1000.
    low, high = (
        np.where(data[starts], data[starts + little], data[starts + big]) for little, big in [(1, 4), (2, 3)]
    )
    if not np.isin((256 * high.astype(np.int32) + low) % 1000, _WKB_CURVE_TYPES).any():
        return geometries
    rows = {"skip_features": row_offset, "max_features": len(geometries)}
    return pa.array(pyogrio.raw.read(file.path, layer=file.layer, columns=[], **rows)[2], pa.binary())


def _make_truncation_error(file: SourceFile) -> InputError:
    return InputError(f"{file.name} is truncated; repair or exclude the file.")


class GeoPackageReader(_OgrReader):
    suffixes = (".gpkg",)
    sidecar_suffixes = (".gpkg-wal",)  # holds the latest edits while a GIS has the file open
    format_name, signature = "GeoPackage", rb"SQLite format 3\0.{52}GP"

    @classmethod
    def list_layers(cls, file: SourceFile, context: StagingContext) -> list[SourceFile]:
        [copy] = super().list_layers(file, context)
        with cls._translate_errors(copy):
            with closing(sqlite3.connect(copy.path)) as database:
                # Defensive mode, which is the default on macOS, forbids changes to sqlite_master.
                database.setconfig(sqlite3.SQLITE_DBCONFIG_DEFENSIVE, False)
                database.executescript(_DROP_VIRTUAL_TABLES)
                data_types = database.execute("SELECT data_type FROM gpkg_contents").fetchall()
            layers = pyogrio.list_layers(copy.path) if ("features",) in data_types else []
        if not (names := [name for name, geometry_type in layers if geometry_type]):
            raise NoPositionsError("is a GeoPackage without features; give one with points or lines")
        return select_layers(copy, names, context)

    def _read_raw_crs(self, file: SourceFile) -> str | None:
        """The standard reserves the `srs_id` 0 and -1 for an undefined CRS, and GDAL adds 99999."""
        query = """
            SELECT coalesce(
                nullif(definition, 'undefined'), organization || ':' || organization_coordsys_id, srs_id)
            FROM gpkg_geometry_columns LEFT JOIN gpkg_spatial_ref_sys USING (srs_id)
            WHERE table_name = ? AND srs_id NOT IN (-1, 0, 99999)"""
        with closing(sqlite3.connect(file.path)) as database:
            return next((str(crs) for (crs,) in database.execute(query, [file.layer])), None)


class ShapefileReader(_OgrReader):
    suffixes = (".shp",)
    sidecar_suffixes = (".shx", ".dbf", ".prj", ".cpg")
    format_name, signature = "Shapefile", rb"\0\0\x27\x0a"

    @classmethod
    def has_signature(cls, file: SourceFile) -> bool:
        return file.suffix != ".shx" and super().has_signature(file)  # the index has the same signature

    @classmethod
    def list_layers(cls, file: SourceFile, context: StagingContext) -> list[SourceFile]:
        copies = super().list_layers(file, context)
        if missing := [suffix for suffix in (".shx", ".dbf") if suffix not in file.sidecars]:
            raise InputError(
                f"{file.name} comes without its {' and '.join(missing)}; keep a Shapefile's files together."
            )
        # GDAL would return truncated shapes as empty, and omit those whose row of the .dbf is missing.
        with Path(file.sidecars[".dbf"]).open("rb") as dbf:
            row_count, header_size, row_size = struct.unpack("<4xIHH", dbf.read(12).ljust(12, b"\xff"))
            if dbf.seek(0, 2) < header_size + row_count * row_size or file.size < 2 * int.from_bytes(
                file.head[24:28]
            ):
                raise _make_truncation_error(file)
        return copies

    def _validate_text(self, batch: pa.RecordBatch, file: SourceFile) -> None:
        try:
            super()._validate_text(batch, file)
        except pa.ArrowInvalid as error:
            raise make_encoding_error(file, self.context.options.encoding or "it declares") from error

    def _read_raw_crs(self, file: SourceFile) -> str | None:
        path = file.sidecars.get(".prj")
        return path and Path(path).read_text("utf-8-sig", errors="replace").strip()


class FlatGeobufReader(_OgrReader):
    suffixes = (".fgb",)
    format_name, signature = (
        "FlatGeobuf",
        rb"fgb\x03fgb....\0",
    )  # the zero is the top byte of the header's size

    def _finish_layer(self, file: SourceFile, group: _Group, row_count: int) -> None:
        info = pyogrio.read_info(file.path)
        if row_count < info["features"]:
            raise _make_truncation_error(file)
        group.is_shuffled |= info["capabilities"]["fast_spatial_filter"]  # a spatial index sorts the features

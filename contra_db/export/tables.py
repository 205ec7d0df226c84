"""Writing a table of results as CSV, JSON, Parquet or a GIS layer, one chunk at a time."""

import json
import os
import shutil
import tempfile
from collections.abc import Buffer, Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TextIO

import duckdb
import pyarrow as pa
from duckdb.sqltypes import DuckDBPyType
lazy import pyarrow.parquet as pq
lazy import pyogrio

from contra_db.errors import InputError
from contra_db.export import geoarrow
from contra_db.export.geoarrow import is_geometry
from contra_db.storage.connection import ArrowStream
from contra_db.storage.statements import quote_identifier, quote_literal, render_statement

LAYER_FORMATS = ("geojson", "geoparquet", "gpkg")
FORMATS = ("csv", "json", "parquet", *LAYER_FORMATS)
_CHUNK_BYTES = 8 << 20
_NESTED_TYPES = ("list", "array", "struct", "map")
_WKB_TYPES = dict(
    enumerate(["Point", "LineString", "Polygon", "MultiPoint", "MultiLineString", "MultiPolygon"], 1)
)

type Rows = pa.Table | pa.RecordBatchReader


def write_rows(rows: Rows, target: str | os.PathLike[str] | TextIO, format: str | None = None) -> int:
    """Write `rows` and return their number. An existing file is replaced only on success.

    `format` defaults to the suffix, or to CSV for a stream. A layer uses the first geometry column.
    """
    format = resolve_format(Path(target) if isinstance(target, str | os.PathLike) else None, format)
    if format in LAYER_FORMATS and not any(map(is_geometry, rows.schema)):
        raise InputError(f"These rows have no geometry column for {format}; write csv, json or parquet.")
    if not isinstance(target, str | os.PathLike):
        if format not in ("csv", "json", "geojson"):
            raise InputError(f"The format {format} is not text; write it to a file with `output`.")
        return _write_text(rows, lambda data: target.write(bytes(data).decode()), format)
    with open_atomic(Path(target)) as file:
        if format == "gpkg":
            return _write_geopackage(rows, file, Path(target).stem)
        if format in ("parquet", "geoparquet"):
            return _write_parquet(rows, file)
        return _write_text(rows, file.write, format)


def resolve_format(path: Path | None, format: str | None, choices: Sequence[str] = FORMATS) -> str:
    """Return `format` if it is given, or else the suffix of `path`, or else CSV."""
    if format is None and path is not None:
        if path.suffix[1:].lower() not in choices:
            raise InputError(f"{path} has no known format suffix; end it in .{', .'.join(choices)}.")
        format = path.suffix[1:]
    if (normalized := str(format or "csv").lower()) not in choices:
        raise InputError(f"The format {format!r} cannot be written; choose from {', '.join(choices)}.")
    return normalized


def split_rows(rows: Rows, chunk_bytes: int = _CHUNK_BYTES) -> Iterator[pa.Table]:
    """Yield tables of about `chunk_bytes`, each of several batches, since DuckDB gives one to each thread."""
    batches, byte_count = [], 0
    for batch in rows.to_batches() if isinstance(rows, pa.Table) else rows:
        batch_bytes = max(1, batch.get_total_buffer_size())
        slice_size = max(1, batch.num_rows * chunk_bytes // (4 * batch_bytes))
        for start in range(0, batch.num_rows, slice_size):
            batches.append(batch.slice(start, slice_size))
            byte_count += batch_bytes * batches[-1].num_rows // batch.num_rows
            if byte_count >= chunk_bytes:
                yield pa.Table.from_batches(batches)
                batches, byte_count = [], 0
    if batches:
        yield pa.Table.from_batches(batches)


class Formatter:
    """A private connection that runs SQL on one table at a time, named `chunk`, with columns c0, c1, etc."""

    def __init__(self) -> None:
        self.connection = duckdb.connect(config={"autoinstall_known_extensions": False})
        self.connection.execute(render_statement("export.macros"))

    def query_chunk(self, chunk: pa.Table, query: str) -> duckdb.DuckDBPyRelation:
        schema = pa.schema(field.with_name(f"c{index}") for index, field in enumerate(chunk.schema))
        self.connection.register("chunk", ArrowStream(pa.Table.from_arrays(chunk.columns, schema=schema)))
        return self.connection.sql(query)

    def format_lines(self, chunk: pa.Table, query: str) -> Iterator[memoryview]:
        """Yield the concatenated text of a query with one column, in pieces of one or more rows."""
        for lines in self.query_chunk(chunk, query).to_arrow_table()[0].chunks:
            _, offset_buffer, text = lines.buffers()  # Arrow stores the lines contiguously
            offsets = memoryview(offset_buffer).cast("B").cast("i")[lines.offset :]
            yield memoryview(text)[offsets[0] : offsets[len(lines)]]

    def get_column_types(self, schema: pa.Schema, format: str) -> dict[str, DuckDBPyType]:
        try:
            relation = self.query_chunk(make_empty_table(schema), "FROM chunk")
        except duckdb.Error as error:
            raise InputError(
                f"These rows cannot be written as {format}: {error}; cast that column."
            ) from error
        return dict(zip(relation.columns, relation.types, strict=True))


def make_empty_table(schema: pa.Schema) -> pa.Table:
    return pa.Table.from_batches([], schema)  # `schema.empty_table()` would import pandas


@contextmanager
def open_atomic(path: Path) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` if the block succeeds."""
    try:
        if path.exists() and not path.is_file():  # a pipe or a device cannot be replaced
            with path.open("wb") as file:
                yield file
            return
        target = path.resolve()
        temporary = target.with_name(f".{target.name[:40]}.{os.urandom(4).hex()}.partial")
        try:
            with temporary.open("xb") as file:
                yield file
            if target.exists():
                shutil.copymode(target, temporary)
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"{path} cannot be written: {error.strerror or error}; choose another path."
        ) from error


def _find_geometry_column(schema: pa.Schema) -> int:
    return [is_geometry(field) for field in schema].index(True)


def _deduplicate_names(names: list[str]) -> list[str]:
    """Append _1, _2, etc. to repeated names, of which a JSON or Parquet reader would return only one."""
    unique_names: list[str] = []
    for name in names:
        candidate, number = name, 0
        while candidate in unique_names or (number and candidate in names):
            candidate = f"{name}_{(number := number + 1)}"
        unique_names.append(candidate)
    return unique_names


def _write_geopackage(rows: Rows, file: BinaryIO, layer: str) -> int:
    """The rows are spooled to a temporary file, since a layer must declare its geometry type first."""
    formatter, names, geometry_index = Formatter(), rows.schema.names, _find_geometry_column(rows.schema)
    if len(set(map(str.lower, names))) < len(names):
        raise InputError("A GeoPackage cannot hold two columns of one name; rename one with AS.")
    values = [
        _format_geopackage_value(*item) for item in formatter.get_column_types(rows.schema, "gpkg").items()
    ]
    values[geometry_index] = f"ST_AsWKB(c{geometry_index})"
    select_list = ", ".join(map(" AS ".join, zip(values, map(quote_identifier, names), strict=True)))

    def convert_chunk(chunk: pa.Table) -> pa.Table:
        return formatter.query_chunk(chunk, f"SELECT {select_list} FROM chunk").to_arrow_table()

    primary_key, wkb_types, row_count = "fid", set[int](), 0
    while primary_key in map(str.lower, names):
        primary_key += "_"
    with tempfile.TemporaryDirectory(prefix="contra-db-") as directory:
        spool_path, package_path = str(Path(directory, "rows.arrows")), Path(directory, "layer.gpkg")
        with pa.ipc.new_stream(spool_path, convert_chunk(make_empty_table(rows.schema)).schema) as writer:
            for chunk in map(convert_chunk, split_rows(rows)):
                writer.write_table(chunk)
                wkb_types |= geoarrow.list_wkb_types(chunk[geometry_index])
                row_count += len(chunk)
        try:
            with pa.OSFile(spool_path) as spool:
                pyogrio.write_arrow(
                    pa.ipc.open_stream(spool),
                    package_path,
                    layer=f"_{layer}" if layer.lower().startswith(("gpkg", "sqlite_")) else layer,
                    driver="GPKG",
                    geometry_name=names[geometry_index],
                    geometry_type=_WKB_TYPES.get(wkb_types.pop() if len(wkb_types) == 1 else 0, "Unknown"),
                    crs=geoarrow.format_crs(rows.schema.field(geometry_index)),
                    layer_options={"FID": primary_key, "GEOMETRY_NAME": names[geometry_index]},
                )
        except (pyogrio.errors.DataLayerError, pyogrio.errors.DataSourceError) as error:
            raise InputError(f"A GeoPackage cannot hold these rows: {error}; write GeoParquet.") from error
        with package_path.open("rb") as package:
            shutil.copyfileobj(package, file)
    return row_count


def _write_parquet(rows: Rows, file: BinaryIO) -> int:
    names, row_count = _deduplicate_names(rows.schema.names), 0
    schema = pa.schema(map(pa.Field.with_name, rows.schema, names, strict=True), rows.schema.metadata)
    if geometry_fields := list(filter(is_geometry, schema)):
        schema = schema.with_metadata(geoarrow.build_geoparquet_metadata(geometry_fields))
    # Dictionary encoding of coordinates or distances costs time and saves no space.
    repetitive = [
        field.name for field in schema if not (pa.types.is_floating(field.type) or is_geometry(field))
    ]
    try:
        with pq.ParquetWriter(file, schema, compression="zstd", use_dictionary=repetitive) as writer:
            for chunk in split_rows(rows, 4 * _CHUNK_BYTES):
                writer.write_table(chunk.rename_columns(names))
                row_count += chunk.num_rows
    except pa.ArrowNotImplementedError as error:
        raise InputError(
            f"Parquet cannot hold these rows: {error}; cast that column, or write CSV."
        ) from error
    return row_count


class _TextLayout(NamedTuple):
    header: str
    row_sql: str  # in JSON it includes the preceding comma
    footer: str


def _write_text(rows: Rows, write: Callable[[Buffer], object], format: str) -> int:
    formatter, row_count = Formatter(), 0
    types = formatter.get_column_types(rows.schema, format)
    if format == "csv":
        layout = _build_csv_layout(rows.schema, types, formatter)
    else:
        layout = _build_json_layout(rows.schema, types, format)
    write(layout.header.encode())
    has_leading_comma = format != "csv"
    for chunk in split_rows(rows):
        for text in formatter.format_lines(chunk, f"SELECT {layout.row_sql} FROM chunk"):
            write(text[has_leading_comma:])
            has_leading_comma = False
        row_count += len(chunk)
    write(layout.footer.encode())
    return row_count


def _build_csv_layout(schema: pa.Schema, types: dict[str, DuckDBPyType], formatter: Formatter) -> _TextLayout:
    names = ", ',', ".join(f"csv_text({quote_literal(name)})" for name in schema.names)
    [(header,)] = formatter.connection.execute(f"SELECT concat({names}, chr(10))").fetchall()
    values = ", ',', ".join(_format_csv_value(*item) for item in types.items())
    return _TextLayout(header, f"concat({values}, chr(10))", "")


def _build_json_layout(schema: pa.Schema, types: dict[str, DuckDBPyType], format: str) -> _TextLayout:
    geometry_index = _find_geometry_column(schema) if format == "geojson" else None
    members = [
        f"{quote_literal(json.dumps(name) + ':')}, json_text({_format_json_value(column, types[column])})"
        for name, column in zip(_deduplicate_names(schema.names), types, strict=True)
        if column != f"c{geometry_index}"
    ]
    row = "concat('{', " + (", ',', ".join(members) or "''") + ", '}')"
    if geometry_index is None:
        return _TextLayout("[", f"concat(',', chr(10), {row})", "\n]\n")
    crs = geoarrow.build_geojson_members(schema.field(geometry_index))
    header = json.dumps({"type": "FeatureCollection", **crs, "features": []}).removesuffix("]}")
    return _TextLayout(header, f"concat(',', chr(10), geojson_feature({row}, c{geometry_index}))", "\n]}\n")


# Each function below converts the SQL expression `value` to one of the types that a format has.


def _format_geopackage_value(value: str, data_type: DuckDBPyType) -> str:
    if data_type.id in _NESTED_TYPES:
        return f"to_json({_format_json_value(value, data_type)})::VARCHAR"
    if data_type.id.startswith("timestamp"):  # rounded here, since GDAL would write 59.9999 seconds as 60
        return f"geopackage_time({value}::TIMESTAMP::TIMESTAMP_MS::TIMESTAMPTZ)"
    if data_type.id == "date":
        return f"geopackage_time({value})"
    if data_type.id == "decimal":  # also the Arrow type of a sum of integers
        return f"{value}::DOUBLE"
    is_integer = data_type.id.endswith(("int", "integer")) and data_type.id != "ubigint"
    return (
        value if is_integer or data_type.id in ("float", "double", "boolean", "blob") else f"{value}::VARCHAR"
    )


def _format_csv_value(value: str, data_type: DuckDBPyType) -> str:
    if data_type.id in _NESTED_TYPES:
        return f"csv_text(to_json({_format_json_value(value, data_type)})::VARCHAR)"
    if data_type.id.startswith("timestamp"):
        return f"iso_time({value})"
    is_number = data_type.id.endswith(("int", "integer", "float", "double", "decimal", "boolean"))
    return value if is_number else f"csv_text({value}::VARCHAR)"


def _format_json_value(value: str, data_type: DuckDBPyType, depth: int = 0) -> str:
    if data_type.id in ("float", "double"):
        return f"CASE WHEN isfinite({value}) THEN {value} END"
    if data_type.id.startswith("timestamp"):
        return f"iso_time({value})"
    if data_type.id not in _NESTED_TYPES:
        return f"{value}::VARCHAR" if data_type.id in ("geometry", "union") else value  # a union can hold NaN
    children: list[tuple[str, Any]] = list(data_type.children)
    if data_type.id == "struct":
        members = (
            quote_literal(name)
            + ": "
            + _format_json_value(f"struct_extract_at({value}, {index})", child, depth)
            for index, (name, child) in enumerate(children, 1)
        )
        is_named = all(name for name, _ in children)
        return f"CASE WHEN {value} IS NOT NULL THEN {{{', '.join(members)}}} END" if is_named else value
    item = f"v{depth}"
    if data_type.id == "map":
        map_value = _format_json_value(f"{item}.value", children[1][1], depth + 1)
        entry = f"{{'key': {item}.key, 'value': {map_value}}}"
        return f"map_from_entries(list_transform(map_entries({value}), lambda {item}: {entry}))"
    return f"list_transform({value}, lambda {item}: {_format_json_value(item, children[0][1], depth + 1)})"

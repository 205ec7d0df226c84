"""Reads a layer, which is geometries with ids, from text, a geometry, a table or a file."""

import json
import os
import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import numpy as np
import pyarrow as pa
import shapely
lazy import pyogrio

from contra_db.collection.snapshot import Snapshot
from contra_db.errors import InputError
from contra_db.ingest.source_table import GEOJSON_DEFAULT_CRS, NoPositionsError
from contra_db.queries.query_parser import IN_SQL
from contra_db.storage.connection import open_scratch_database, translate_errors
lazy from contra_db.ingest.context import ReadOptions, StagedSource, StagingContext
lazy from contra_db.ingest.file_discovery import find_files
lazy from contra_db.ingest.inference.known_schemas import get_axis_index
lazy from contra_db.ingest.readers.base import SourceFile, make_corrupt_file_error, read_document
lazy from contra_db.ingest.readers.dataframes import is_table, read_memory_table
lazy from contra_db.ingest.readers.json import JsonReader
lazy from contra_db.ingest.readers.kml import KmlReader
lazy from contra_db.ingest.readers.ogr import FlatGeobufReader, GeoPackageReader, ShapefileReader
lazy from contra_db.ingest.readers.xml import Element, get_text, parse_xml
lazy from contra_db.ingest.source_table import SourceTable
lazy from contra_db.ingest.staging import create_macros

type Columns = Mapping[str, Sequence[Any]]

_WKT_PATTERN = re.compile(
    r"\s*(?:SRID=(\d+);)?\s*((?:(?:MULTI)?(?:POINT|LINESTRING|POLYGON)|GEOMETRYCOLLECTION)[\sZM]*(?:\(|EMPTY).*)",
    re.I | re.S,
)
_GEOJSON_PATTERN = re.compile(r'\s*\{\s*"')
_HEX_WKB_PATTERN = re.compile(r"0[01][0-9a-f]{40,}", re.I)
_GEOMETRY_NAMES = "geometry", "geom", "wkt"  # preferred if several columns hold geometries
_SCRATCH_MEMORY = 1 << 30


class Layer(NamedTuple):
    geometries: Sequence[shapely.Geometry | None]
    columns: Columns = frozendict()  # the attributes, by name
    crs: str | None = None  # None if the coordinates are those of the collection

    def get_ids(self, names: Sequence[str]) -> list[str]:
        """Return the first of the columns `names` as text, or else the row numbers from 1."""
        columns = {str(name).lower(): values for name, values in self.columns.items()}
        values = next(
            (columns[name] for name in names if name in columns), range(1, len(self.geometries) + 1)
        )
        return [f"#{row}" if _is_missing(value) else str(value) for row, value in enumerate(values, 1)]


def read_layer(snapshot: Snapshot, source: Any) -> Layer | None:
    """Return None if `source` is not a layer. It may then be a stored id, an array or a file of fixes."""
    source = source.as_py() if isinstance(source, pa.Scalar) else source
    if isinstance(source, str) and not _is_geometry(source):
        if IN_SQL.get() or snapshot.has_id(source):  # text in SQL may be untrusted, so it is never a file
            return None
        if os.path.exists(os.path.expanduser(source)):  # noqa: PTH110, PTH111  pathlib raises on long text
            return _read_file(Path(source).expanduser())
        return _read_named_table(snapshot, source)
    if isinstance(source, os.PathLike):
        return _read_file(Path(source).expanduser())
    if isinstance(source, str) and _GEOJSON_PATTERN.match(source):
        return _read_geojson(_parse_json(source))
    if hasattr(source, "to_crs") and hasattr(source, "iloc"):
        return _read_geopandas(source)
    if _is_geometry(source):
        return _make_layer([source])
    if isinstance(source := getattr(source, "__geo_interface__", source), Mapping):
        return _read_mapping(source)
    if isinstance(source, pa.Array | pa.ChunkedArray):
        source = pa.table({"geometry": source})
    if isinstance(source, list | tuple | np.ndarray):
        return _make_layer(list(source)) if len(source) and all(map(_is_geometry, source)) else None
    return _read_table(source) if is_table(source) else None


def _is_missing(value: object) -> bool:
    return value is None or str(value) in ("nan", "<NA>", "")


def _is_geometry(value: object) -> bool:
    if isinstance(value, str):
        patterns = _WKT_PATTERN.match, _GEOJSON_PATTERN.match, _HEX_WKB_PATTERN.fullmatch
        return any(match(value) for match in patterns)
    return isinstance(value, bytes | shapely.Geometry)


def _make_layer(values: Sequence[Any], columns: Columns = frozendict(), crs: str | None = None) -> Layer:
    """Parse geometries. Without `crs`, they may declare one as extended WKT or WKB."""
    geometries = [_parse_geometry(value) for value in values]
    srids = set(shapely.get_srid(geometries).tolist()) - {0, -1}
    if len(srids) > 1:
        raise InputError(f"The geometries have different SRIDs, {sorted(srids)}; convert them to one.")
    return Layer(geometries, columns, crs or (f"EPSG:{srids.pop()}" if srids else None))


def _parse_geometry(value: Any) -> shapely.Geometry | None:
    try:
        with np.errstate(invalid="ignore"):  # the caller reports coordinates that are not finite
            if isinstance(value, shapely.Geometry | None):
                return value
            if isinstance(value, Mapping):
                return shapely.from_geojson(json.dumps(value))
            if isinstance(value, str) and (match := _WKT_PATTERN.match(value)):
                return shapely.set_srid(shapely.from_wkt(match[2]), int(match[1] or 0))
            if isinstance(value, str) and _GEOJSON_PATTERN.match(value):
                return shapely.from_geojson(value)
            return None if _is_missing(value) else shapely.from_wkb(value)
    except (shapely.errors.ShapelyError, TypeError, ValueError, OverflowError, NotImplementedError) as error:
        reason = str(error).splitlines()[0].split("Exception: ")[-1]
        raise InputError(f"Cannot read {value!r:.60} as a geometry: {reason:.100}.") from None


def _parse_json(text: str | bytes) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"Cannot read {text!r:.60} as GeoJSON: {error}.") from None


def _read_mapping(source: Mapping[Any, Any]) -> Layer | None:
    """Read GeoJSON, the table that the macro `_contra_layer` passes, or geometries by id."""
    match source:
        case {"type": str()}:
            return _read_geojson(source)
        case {"_columns": columns, "_types": types}:
            return _read_text_columns(columns, types)
    return _make_layer(list(source.values()), {"id": list(source)})


def _read_geojson(document: Any) -> Layer:
    match document:
        case {"features": [*features]}:
            pass
        case {"type": "Feature"}:
            features = [document]
        case _:
            features = [{"geometry": document}]
    if not all(
        isinstance(item, Mapping) and isinstance(item.get("properties") or {}, Mapping) for item in features
    ):
        raise InputError("A feature of the GeoJSON, or its properties, is not an object; repair it.")
    rows = [feature.get("properties") or {} for feature in features]
    names = {name: None for row in rows for name in row}
    columns = {name: [row.get(name) for row in rows] for name in names}
    if any("id" in feature for feature in features):  # last, since many writers only number the features
        columns["_feature_id"] = [feature.get("id") for feature in features]
    match document:
        case {"crs": {"properties": {"name": str(crs)}}}:
            pass
        case _:
            crs = GEOJSON_DEFAULT_CRS
    return _make_layer([feature.get("geometry") for feature in features], columns, crs)


def _read_geopandas(source: Any) -> Layer:
    """A named index is a column. Otherwise a GeoSeries takes its ids from an index of text."""
    columns = {name: source[name].array for name in getattr(source, "columns", ())}
    index_name = source.index.name or ("_feature_id" if source.index.dtype.kind == "O" else None)
    columns = {index_name: source.index} | columns if index_name else columns
    return Layer(np.asarray(source.geometry.array).tolist(), columns, source.crs and source.crs.srs)


# Tables


def _read_columns(columns: Columns, declared: Mapping[str, str | None]) -> Layer | None:
    """Find the geometries of a table. `declared` has the CRS of each column of a geometry type."""
    names = list(declared) or [
        name
        for name, values in columns.items()
        if _is_geometry(next((value for value in values if not _is_missing(value)), None))
    ]
    if names:
        name = next((name for name in names if name.lower() in _GEOMETRY_NAMES), names[0])
        return _make_layer(columns[name], columns, declared.get(name))
    axes = {get_axis_index(name): name for name in reversed(list(columns))}
    ids = Layer([], columns).get_ids(("area_id", "id", "name"))
    if 0 not in axes or 1 not in axes or not ids or len(set(ids)) < len(ids):
        return None
    try:  # each row has an id of its own, so these are points, and not the fixes of a line
        return Layer(shapely.points(np.array([columns[axes[0]], columns[axes[1]]], float).T), columns)
    except TypeError, ValueError:
        return None


def _read_text_columns(columns: Columns, types: Mapping[str, str | None]) -> Layer:
    """Read a SQL table whose columns were cast to lists of text."""
    if not any(columns.values()):
        return Layer([])
    columns, declared = dict(columns), {}
    for name, sql_type in types.items():
        if match := re.fullmatch(r"GEOMETRY(?:\('(.*)'\))?", sql_type or "", re.S):
            declared[name] = match[1] and match[1].replace("''", "'")
        elif sql_type == "BLOB":
            columns[name] = [
                text and text.encode().decode("unicode_escape").encode("latin-1") for text in columns[name]
            ]
    if (layer := _read_columns(columns, declared)) is None:
        raise InputError(f"The table has no column of geometries among {list(columns)!r:.200}; add one.")
    return layer


def _read_named_table(snapshot: Snapshot, name: str) -> Layer | None:
    if not snapshot.store.fetch_value("areas.has_table", {"name": name}):
        return None
    return _read_mapping(json.loads(snapshot.store.fetch_value("areas.table", {"name": name})))


def _read_table(table: object) -> Layer | None:
    with translate_errors(), open_scratch_database(_SCRATCH_MEMORY) as (connection, directory):
        context = StagingContext(connection, directory, ReadOptions(), StagedSource(False, []))
        return _read_source_table(read_memory_table(table, 0, context), context)


def _read_source_table(table: SourceTable, context: StagingContext) -> Layer | None:
    if table.has_fixed_schema:
        return None
    selected = [
        column for column in table.columns if column.type.id in ("geometry", "blob") or not column.is_nested
    ]
    items = ", ".join(column.sql + "::VARCHAR" * (not column.is_nested) for column in selected)
    rows = context.fetch_rows(f"SELECT _fault, {items} FROM ({table.query})")
    if fault := next((row[0] for row in rows if row[0]), None):
        raise InputError(f"{table.label} has an invalid row ({fault}); repair it.")
    columns = {column.name: [row[index] for row in rows] for index, column in enumerate(selected, 1)}
    declared = {column.name: column.crs for column in selected if column.crs is not None}
    return _read_columns(columns, declared)


# Files


def _read_file(path: Path) -> Layer | None:
    """Use the loader's file discovery, which extracts archives and gives GDAL only verified copies."""
    if path.suffix.lower() == ".wkt" and path.is_file():
        text = path.read_text(encoding="utf-8-sig", errors="replace")
        lines = [line for line in text.splitlines() if line.strip()]
        return _make_layer(lines if all(map(_is_geometry, lines)) else [text])
    with translate_errors(), open_scratch_database(_SCRATCH_MEMORY) as (connection, directory):
        context = StagingContext(connection, directory, ReadOptions(), StagedSource(False, []))
        files = find_files([path], context)
        layers = [layer for file in files if (layer := _read_source_file(file, context))]
    if len(layers) > 1:
        layers = [
            layer for layer in layers if (shapely.get_dimensions(layer.geometries) == 2).any()
        ] or layers
    if len(layers) > 1:
        raise InputError(f"{str(path)!r} holds {len(layers)} layers; save one of them as a file of its own.")
    return layers[0] if layers else None


def _read_source_file(file: SourceFile, context: StagingContext) -> Layer | None:
    assert file.reader_class
    if file.reader_class in (GeoPackageReader, ShapefileReader, FlatGeobufReader):
        return _read_ogr_layer(file)
    if file.reader_class is KmlReader:
        return _read_kml(parse_xml(file, None))
    if file.reader_class is JsonReader:
        match document := _parse_json(read_document(file)):
            case {"type": str()}:
                return _read_geojson(document)
    create_macros(context.connection)
    reader = file.reader_class(context)
    try:
        reader.add_file(file, 0)
        return _read_source_table(next(reader.build_tables()), context)
    except NoPositionsError, StopIteration:
        return None
    except duckdb.InvalidInputException as error:
        raise make_corrupt_file_error(file, "a table", error) from error


def _read_ogr_layer(file: SourceFile) -> Layer:
    try:
        with warnings.catch_warnings(action="ignore"):
            metadata, keys, geometries, fields = pyogrio.raw.read(file.path, file.layer, return_fids=True)
            key_name = pyogrio.read_info(file.path, file.layer)["fid_column"]
    except (pyogrio.errors.DataLayerError, pyogrio.errors.DataSourceError, UnicodeError) as error:
        raise make_corrupt_file_error(file, "a layer", error) from error
    columns = {key_name: keys} | dict(zip(metadata["fields"], fields, strict=True))
    return _make_layer([] if geometries is None else geometries, columns, metadata["crs"])


def _read_kml(root: Element) -> Layer | None:
    """Read the placemarks that have polygons. A file without any is left to the reader of tracks."""

    def parse_rings(polygon: Element, boundary: str) -> list[list[list[float]]]:
        rings = (get_text(ring) or "" for ring in polygon.iterfind(f"{{*}}{boundary}//{{*}}coordinates"))
        return [[list(map(float, vertex.split(",")[:2])) for vertex in ring.split()] for ring in rings]

    geometries, names = [], []
    for placemark in root.iterfind(".//{*}Placemark"):
        try:
            polygons = [
                parse_rings(polygon, "outerBoundaryIs") + parse_rings(polygon, "innerBoundaryIs")
                for polygon in placemark.iterfind(".//{*}Polygon")
            ]
        except ValueError as error:
            raise InputError(f"The KML has invalid coordinates ({error!s:.80}); repair it.") from None
        if polygons:
            geometries.append({"type": "MultiPolygon", "coordinates": polygons})
            names.append(get_text(placemark.find("{*}name")))
    return _make_layer(geometries, {"name": names} if any(names) else {}, "EPSG:4326") if geometries else None

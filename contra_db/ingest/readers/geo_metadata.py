"""The geometry columns and coordinate systems that Arrow schemas and Parquet footers declare."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa
from duckdb.sqltypes import DuckDBPyType

from contra_db.ingest.readers.base import make_columns
from contra_db.ingest.source_table import Column, Role

_DEFAULT_CRS = "OGC:CRS84"  # of both GeoParquet and Parquet's own geometry types


class GeometryColumn(NamedTuple):
    position: int  # the index among the table's columns
    crs: str | None = None
    is_polygon: bool = False
    is_primary: bool = False  # matters only if there are several


def declare_columns(
    names: Sequence[str], types: Sequence[DuckDBPyType], geometries: Sequence[GeometryColumn]
) -> tuple[list[Column], dict[Role, Column]]:
    """Return a `SourceTable`'s `columns` and `declared`."""
    columns = make_columns(names, types)
    for index, crs, is_polygon, _ in geometries:
        columns[index] = replace(columns[index], crs=crs, is_polygon=is_polygon)
    primary = next((column for column in geometries if column.is_primary or len(geometries) == 1), None)
    return columns, {"geometry": columns[primary.position]} if primary else {}


def find_geometry_columns(
    schema: pa.Schema, metadata: Mapping[bytes, bytes], logical_crs: Mapping[str, str] = frozendict()
) -> tuple[GeometryColumn, ...]:
    """Return the geometry columns. Raises `ValueError` if a declaration is malformed.

    A column's CRS is the first that one of these states: the GeoParquet entry of `metadata`; `logical_crs`,
    which maps each column of Parquet's type GEOMETRY or GEOGRAPHY to its CRS or ""; the GeoArrow type.
    """
    geometries = []
    try:
        geoparquet = json.loads(metadata.get(b"geo", b'{"columns": {}}'))
        for index, field in enumerate(schema):
            entry, (extension_name, extension) = (
                geoparquet["columns"].get(field.name),
                _get_geoarrow_type(field),
            )
            is_in_parquet = entry is not None or field.name in logical_crs
            if not (is_in_parquet or extension_name):
                continue
            if entry and "crs" in entry:
                crs = entry["crs"] or ""
            else:
                crs = (
                    logical_crs.get(field.name)
                    or extension.get("crs")
                    or (_DEFAULT_CRS if is_in_parquet else "")
                )
            is_polygon = "polygon" in str((entry or {}).get("encoding", extension_name))
            is_primary = field.name == geoparquet.get("primary_column")
            geometries.append(GeometryColumn(index, _resolve_crs(crs, metadata), is_polygon, is_primary))
    except (LookupError, ValueError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"its geometry metadata is invalid ({error!r:.100})") from error
    return tuple(geometries)


def get_export_crs(metadata: Mapping[bytes, bytes]) -> str | None:
    """Return the CRS of the columns x and y, which contra-db's export of fixes stores under the key "crs"."""
    return metadata.get(b"crs", b"").decode(errors="replace") or None


def _get_geoarrow_type(field: pa.Field) -> tuple[str, dict[str, object]]:
    """Return a field's GeoArrow extension name and metadata, or empty values if it has none.

    pyarrow moves them from the field's metadata to its type if a library has registered that type.
    """
    if isinstance(field.type, pa.ExtensionType):
        name, serialized = field.type.extension_name, field.type.__arrow_ext_serialize__()
    else:
        metadata = field.metadata or {}
        name = metadata.get(b"ARROW:extension:name", b"").decode()
        serialized = metadata.get(b"ARROW:extension:metadata")
    return (name, json.loads(serialized or "{}")) if name.startswith("geoarrow.") else ("", {})


def _resolve_crs(crs: object, metadata: Mapping[bytes, bytes]) -> str:
    """Return PROJJSON as text, and look up Parquet's "projjson:KEY" in the file's metadata."""
    if not isinstance(crs, str):
        return json.dumps(crs)
    if crs.startswith("projjson:"):
        return metadata[crs.removeprefix("projjson:").encode()].decode()
    return "" if crs == "srid:0" else crs

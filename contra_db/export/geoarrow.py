"""Encoding tracks as a GeoArrow WKB column, and the CRS metadata of that column and of each GIS format."""

import json
import struct
from collections.abc import Buffer
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
lazy import pyarrow.compute as pc
lazy import pyproj

from contra_db.geometry.tracks import Floats, Ints, Tracks, compute_offsets
from contra_db.storage import arrow
from contra_db.storage.schema import Settings

type Projjson = dict[str, Any]

_NAME_KEY, _METADATA_KEY = b"ARROW:extension:name", b"ARROW:extension:metadata"
_POINT, _LINESTRING, _MULTILINESTRING = 1, 2, 5  # WKB type codes
_WKB_HEADER = np.dtype([("little_endian", "u1"), ("type", "<u4"), ("count", "<u4")])
# Readers assume degrees in a file without a CRS, so an abstract plane gets an engineering CRS, as in GDAL.
_PLANE_WKT = 'LOCAL_CS["Plane"]'
_PLANE_PROJJSON = {
    "type": "EngineeringCRS",
    "name": "Plane",
    "datum": {"name": "Unknown engineering datum"},
    "coordinate_system": {
        "subtype": "Cartesian",
        "axis": [
            {"name": name, "abbreviation": name, "direction": direction, "unit": "metre"}
            for name, direction in (("x", "east"), ("y", "north"))
        ],
    },
}


def append_geometry(table: pa.Table, tracks: Tracks, settings: Settings) -> pa.Table:
    """Append the column `geom`, with one of `tracks` for each row."""
    wkb = encode_wkb(tracks)
    return table.append_column(
        make_geometry_field(pa.field("geom", wkb.type), settings.planar, settings.crs), wkb
    )


def encode_wkb(tracks: Tracks) -> pa.Array:
    """Encode each track as a LINESTRING, as a POINT if it has one point, or as NULL if it has none.

    A track that crosses the antimeridian is a MULTILINESTRING, so that a GIS draws the shorter arc.
    """
    counts, xy = tracks.point_counts, np.ascontiguousarray(tracks.xy, "<f8")
    headers = np.empty(len(counts), _WKB_HEADER)
    headers["little_endian"], headers["count"] = 1, counts
    headers["type"] = np.where(counts == 1, _POINT, _LINESTRING)
    byte_mask = np.ones((len(counts), _WKB_HEADER.itemsize), np.bool_)
    byte_mask[counts == 1, -4:] = False  # a POINT has no count
    wkb = pc.binary_join_element_wise(
        _wrap_binary(headers.view(np.uint8)[byte_mask.ravel()], compute_offsets(byte_mask.sum(axis=1))),
        _wrap_binary(xy, tracks.offsets * 16),
        _wrap_binary(b"", np.zeros(len(counts) + 1, np.int64)),  # the separator
    )
    rows = np.arange(len(counts))
    if not tracks.planar:
        crossings = np.setdiff1d(_find_antimeridian_crossings(xy), tracks.offsets)
        if len(crossing_rows := np.unique(np.searchsorted(tracks.offsets, crossings) - 1)):
            multilines = arrow.make_binary_array(
                [_split_at_antimeridian(tracks[row]) for row in crossing_rows]
            )
            wkb = pa.concat_arrays([wkb, multilines.cast(wkb.type)])
            rows[crossing_rows] = len(counts) + np.arange(len(crossing_rows))
    if len(wkb) > len(counts) or not counts.all():
        wkb = wkb.take(arrow.from_numpy(rows, valid=counts > 0))
    return wkb.cast(pa.binary()) if wkb.nbytes < 2**31 else wkb


def _wrap_binary(data: Buffer, offsets: Ints) -> pa.Array:
    buffers = [None, pa.py_buffer(offsets.astype(np.int64)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)


def _find_antimeridian_crossings(points: Floats) -> Ints:
    """Return the index of the first point after each crossing."""
    return np.flatnonzero(np.abs(np.diff(points[:, 0])) > 180) + 1


def _split_at_antimeridian(track: Floats) -> bytes:
    """Split as RFC 7946 recommends. Both sides always gain a vertex, so that a load knows which to drop."""
    lines = np.split(track, _find_antimeridian_crossings(track))
    for before, after in pairwise(range(len(lines))):
        (x, y), (next_x, next_y) = lines[before][-1], lines[after][0]
        edge = np.copysign(180, x)
        fraction = (edge - x) / (next_x + 2 * edge - x) if x != edge else 0
        latitude = y + fraction * (next_y - y)
        lines[before] = np.vstack([lines[before], (edge, latitude)])
        lines[after] = np.vstack([(-edge, latitude), lines[after]])
    encoded = (
        struct.pack("<BII", 1, _LINESTRING, len(line)) + line.astype("<f8").tobytes() for line in lines
    )
    return struct.pack("<BII", 1, _MULTILINESTRING, len(lines)) + b"".join(encoded)


def list_wkb_types(wkb: pa.ChunkedArray) -> set[int]:
    """Return the type codes in a column of little-endian WKB, which is what DuckDB produces."""
    codes = pc.binary_slice(wkb, 1, 5).unique().to_pylist()
    return {int.from_bytes(code, "little") for code in codes if code}


# Coordinate reference systems


def make_geometry_field(field: pa.Field, planar: bool, crs: str | None) -> pa.Field:
    """Mark a WKB field as GeoArrow geometry in the collection's CRS."""
    crs = crs or (None if planar else "EPSG:4326")
    metadata = json.dumps({"crs": _to_projjson(crs), "crs_type": "projjson"} if crs else {})
    storage_type = getattr(field.type, "storage_type", field.type)
    return pa.field(field.name, storage_type, metadata={_NAME_KEY: "geoarrow.wkb", _METADATA_KEY: metadata})


@cache
def _to_projjson(crs: str) -> Projjson:
    return pyproj.CRS(crs).to_json_dict()


def is_geometry(field: pa.Field) -> bool:
    """GeoArrow is an extension type once another library has registered it, and field metadata until then."""
    name = getattr(field.type, "extension_name", (field.metadata or {}).get(_NAME_KEY, b"").decode())
    return name == "geoarrow.wkb"


def _get_crs(field: pa.Field) -> Projjson | None:
    """None stands for a plane that is not georeferenced."""
    serialize = getattr(field.type, "__arrow_ext_serialize__", None)
    crs = json.loads((serialize() if serialize else field.metadata.get(_METADATA_KEY)) or "{}").get("crs")
    crs = _to_projjson(crs) if isinstance(crs, str) else crs
    is_crs84 = crs is not None and crs.get("id") == {"authority": "OGC", "code": "CRS84"}
    return _to_projjson("EPSG:4326") if is_crs84 else crs  # one name for WGS 84 in every output


def set_default_crs(rows: pa.RecordBatchReader, planar: bool, crs: str | None) -> pa.RecordBatchReader:
    """Give the collection's CRS to each geometry column of a SQL result that declares none."""
    schema = pa.schema(
        make_geometry_field(field, planar, crs) if is_geometry(field) and not _get_crs(field) else field
        for field in rows.schema
    )
    batches = (pa.record_batch(batch.columns, schema=schema) for batch in rows)
    return pa.RecordBatchReader.from_batches(schema, batches)


def build_geoparquet_metadata(fields: list[pa.Field]) -> dict[str, str]:
    columns: dict[str, object] = {
        field.name: {"encoding": "WKB", "geometry_types": [], "crs": _get_crs(field) or _PLANE_PROJJSON}
        for field in fields
    }
    return {"geo": json.dumps({"version": "1.1.0", "primary_column": fields[0].name, "columns": columns})}


def build_geojson_members(field: pa.Field) -> dict[str, object]:
    """GeoJSON implies WGS 84. Another CRS goes in the `crs` member of the 2008 format, which GDAL reads."""
    name = format_crs(field)
    is_default = name == "urn:ogc:def:crs:EPSG::4326"
    return {} if is_default else {"crs": {"type": "name", "properties": {"name": name}}}


def format_crs(field: pa.Field) -> str:
    """Return the CRS of a geometry field as a URN, or as WKT if it has no authority code."""
    if (crs := _get_crs(field)) is None:
        return _PLANE_WKT
    if "id" in crs:
        return "urn:ogc:def:crs:{authority}::{code}".format(**crs["id"])
    return pyproj.CRS.from_json_dict(crs).to_wkt()

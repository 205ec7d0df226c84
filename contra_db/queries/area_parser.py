"""Parse areas and lines from every form that users can pass, in the coordinates of the collection."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import shapely

from contra_db.collection.snapshot import Snapshot
from contra_db.errors import InputError, UnknownQuery
from contra_db.geometry.polygon import Parts
from contra_db.geometry.polygon_builder import (
    MAX_EDGE_DEGREES,
    Geometries,
    build_parts,
    densify_edges,
    list_outlines,
    split_geometries,
    unwrap_longitudes,
)
from contra_db.geometry.segment import validate_within
from contra_db.geometry.tracks import Ints, Tracks
from contra_db.ingest.source_table import GEOJSON_DEFAULT_CRS
from contra_db.queries.layer_reader import Layer, read_layer
from contra_db.queries.query_parser import IN_SQL, resolve_track
from contra_db.storage import arrow
from contra_db.storage.schema import Settings
from contra_db.validation import PLANAR_LIMIT, make_value_error, parse_non_negative
lazy from contra_db.geometry import crs

_ID_COLUMNS = "area_id", "id", "name", "_feature_id"
_MAX_PROJECTED_EDGE = 500  # metres or feet; an edge of this length stays straight within about 1 cm
_DEGREE_ERROR = 1e-9  # published layers exceed the range of longitudes and latitudes by rounding


class Areas(NamedTuple):
    """Valid areas or lines. Rows of a layer that have the same id are one area."""

    ids: pa.Array
    geometries: Geometries  # single points, lines and polygons; on the sphere with continuous longitudes
    area_indices: Ints  # of each geometry, into `ids`
    parts: Parts  # the index for compiled code
    planar: bool

    def get_outlines(self) -> tuple[Tracks, Ints]:
        """Return every ring, line and point, and the area of each."""
        geometries = self.geometries.copy()
        if not self.planar:  # the steps of a track are great circles
            has_length = shapely.length(geometries) > 0
            geometries[has_length] = densify_edges(geometries[has_length], 1.0)
        xy, offsets, parts = list_outlines(geometries)
        if not self.planar:
            xy[:, 0] -= 360 * np.round(xy[:, 0] / 360)
        return Tracks(xy, offsets, self.planar), self.area_indices[parts]


def resolve_areas(
    snapshot: Snapshot, source: object, within: float | None = None, name: str = "areas"
) -> Areas:
    """Parse polygons, or any geometries with `within`. `name` is the parameter, for error messages."""
    planar = snapshot.settings.planar
    distance = 0.0 if within is None else validate_within(parse_non_negative(within, "within"), planar)
    layer = _read_source(snapshot, source, name, is_ring_polygon=within is None)
    ids, geometries, indices = _convert_layer(layer, snapshot.settings, name)
    if not distance and len(rows := np.flatnonzero(shapely.get_dimensions(geometries) < 2)):
        kind = geometries[rows[0]].geom_type
        raise InputError(
            f"`{name}` has a {kind}, which encloses nothing; give a polygon, or a positive `within`."
        )
    return Areas(ids, geometries, indices, build_parts(geometries, indices, planar, distance), planar)


def resolve_line(snapshot: Snapshot, source: object) -> Areas:
    """Parse one line, which may have several parts."""
    planar, layer = snapshot.settings.planar, _read_source(snapshot, source, "line", is_ring_polygon=False)
    if len(layer.geometries) > 1:
        raise InputError(f"`line` holds {len(layer.geometries):,} geometries; give a single line.")
    ids, geometries, _ = _convert_layer(layer, snapshot.settings, "line")
    if len(rows := np.flatnonzero(shapely.get_dimensions(geometries) != 1)):
        kind = geometries[rows[0]].geom_type
        raise InputError(f"`line` is a {kind}; give a LINESTRING, or use `find_visits` for an area.")
    if not shapely.length(geometries).all():
        raise InputError("`line` has no length; give at least two different points.")
    geometries = shapely.get_parts(shapely.line_merge(shapely.multilinestrings(geometries), directed=True))
    indices = np.zeros(len(geometries), np.int64)
    return Areas(ids, geometries, indices, build_parts(geometries, indices, planar, 0.0), planar)


def _read_source(snapshot: Snapshot, source: object, name: str, is_ring_polygon: bool) -> Layer:
    """Read a layer, or else one track. With `is_ring_polygon`, a closed track is a polygon."""
    if source is None:
        raise make_value_error(source, name, "a geometry, a table or a file")
    if (layer := read_layer(snapshot, source)) is not None:
        return layer
    try:
        xy = resolve_track(snapshot, source).xy
    except UnknownQuery:
        kinds = "a stored id" if IN_SQL.get() else "a file, a table, a stored id"
        raise UnknownQuery(f"`{name}` is {source!r:.80}, which is not {kinds} or WKT.") from None
    if is_ring_polygon and len(xy) > 3 and (xy[0] == xy[-1]).all():
        return Layer([shapely.Polygon(xy)])
    return Layer([shapely.LineString(xy) if len(xy) > 1 else shapely.Point(xy[0])])


def _convert_layer(layer: Layer, settings: Settings, name: str) -> tuple[pa.Array, Geometries, Ints]:
    """Return the distinct ids, the valid single geometries, and the index of each one's id."""
    row_ids = layer.get_ids(_ID_COLUMNS)
    geometries, rows = split_geometries(np.array(layer.geometries, object))
    if not len(geometries):
        raise InputError(f"`{name}` is empty; give at least one geometry.")
    geometries = shapely.force_2d(geometries)
    if not (np.abs(shapely.get_coordinates(geometries)) <= PLANAR_LIMIT).all():
        raise InputError(
            f"`{name}` has a coordinate that is NaN or beyond {PLANAR_LIMIT:g}; drop that point."
        )
    geometries, indices = split_geometries(_transform_geometries(geometries, layer.crs, settings, name))
    rows = rows[indices]
    if len(
        invalid := np.flatnonzero(~shapely.is_valid(geometries) & (shapely.get_dimensions(geometries) == 2))
    ):
        reason = shapely.is_valid_reason(geometries[invalid[0]]).replace("[", " at (").replace("]", ")")
        subject = (
            f"The area {row_ids[rows[invalid[0]]]!r:.60} of `{name}`" if len(row_ids) > 1 else f"`{name}`"
        )
        raise InputError(f"{subject} is an invalid polygon: {reason}; repair it, as shapely.make_valid does.")
    indices_by_id = {area_id: index for index, area_id in enumerate(dict.fromkeys(row_ids))}
    ids = arrow.make_string_array([text.encode(errors="backslashreplace").decode() for text in indices_by_id])
    return ids, geometries, np.array([indices_by_id[area_id] for area_id in row_ids])[rows]


def _is_in_degrees(geometries: Geometries) -> bool:
    west, south, east, north = shapely.total_bounds(geometries)
    return max(-west, east) <= 360 + _DEGREE_ERROR and max(-south, north) <= 90 + _DEGREE_ERROR


def _transform_geometries(
    geometries: Geometries, source: str | None, settings: Settings, name: str
) -> Geometries:
    """Transform from the CRS `source`. Edges are divided first, so that they keep their course."""
    if source == GEOJSON_DEFAULT_CRS:  # some files hold planar values in spite of the standard
        source = "EPSG:4326" if settings.crs and _is_in_degrees(geometries) else None
    if source == (settings.crs if settings.planar else "EPSG:4326"):
        source = None
    system = crs.parse_crs(source, f"`{name}`") if source else None
    is_planar = settings.planar if system is None or system.planar is None else system.planar
    if not is_planar:
        if not _is_in_degrees(geometries):
            raise InputError(
                f"`{name}` is not in longitude and latitude; put longitude first, or declare its CRS."
            )
        geometries = unwrap_longitudes(geometries)
    if (
        not source
        or system is None
        or (is_planar == settings.planar and crs.is_same_crs(system.crs, settings.crs))
    ):
        return geometries
    if (is_planar and system.crs and (settings.crs or not settings.planar)) or (
        not is_planar and settings.crs
    ):
        has_length = shapely.length(geometries) > 0
        max_length = _MAX_PROJECTED_EDGE if is_planar else MAX_EDGE_DEGREES
        geometries[has_length] = densify_edges(geometries[has_length], max_length)
    geometries = shapely.transform(
        geometries, lambda xy: crs.transform_query(xy, source, settings.planar, settings.crs)
    )
    return (
        unwrap_longitudes(geometries, is_always_short=True)
        if is_planar and not settings.planar
        else geometries
    )

"""Parse ids and queries from every form that users can pass."""

import json
import math
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from contextvars import ContextVar
from numbers import Integral
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from contra_db.collection.session import Collection
from contra_db.collection.snapshot import Snapshot
from contra_db.errors import InputError, NotFoundError, UnknownQuery, VersionChanged
from contra_db.geometry import EARTH_RADIUS
from contra_db.geometry.tracks import Floats, Tracks, to_point_array
from contra_db.queries.diagnostics import issue_warning
from contra_db.storage import arrow
from contra_db.storage.connection import MEMORY, open_database
from contra_db.storage.schema import Settings
lazy from contra_db.geometry import crs
lazy from contra_db.geometry.coordinates import compute_arc_length, to_cartesian
lazy from contra_db.ingest.inference.known_schemas import get_axis_index
lazy from contra_db.ingest.pipeline import check_geometry, load_source
lazy from contra_db.ingest.report import LoadReport

type ParsedQuery = str | ArrayLike  # an id, or points that are not validated yet
type Coordinates = list[list[float]]

IN_SQL = ContextVar("IN_SQL", default=False)  # set while a SQL function runs

_WKT_PATTERN = re.compile(
    r"\s*(SRID=\d+;)?\s*(MULTI)?(LINESTRING|POINT|POLYGON|GEOMETRYCOLLECTION)[\sZM]*(\(|EMPTY)", re.I
)
_LIST_PATTERN = re.compile(r"\s*\[\s*[\[\]]")  # SQL and the CLI pass an array as a JSON list of points
_EWKB_SRID_FLAG = 0x20000000  # in the geometry type, as PostGIS writes it
_SAGITTA_FACTOR = 1 / (4 * EARTH_RADIUS)  # times a box's squared diagonal: how far an arc can leave it
_FAR_CELLS = 100  # a query is far from the data beyond this many cells
_FAR_METRES = 1_000_000  # or beyond this distance, whatever the cell size


class Query(NamedTuple):
    id: str | None  # None unless it is a stored trip
    track: Tracks


def is_id(query: object) -> bool:
    return isinstance(query, str | Integral | pa.StringScalar)


def parse_id(value: object) -> str:
    if not is_id(value):
        raise InputError(f"An id is text, not {value!r:.40}; contra_trajectories lists the ids.")
    return str(value).encode(errors="backslashreplace").decode()


def to_list(values: Any) -> list[object]:
    if hasattr(values, "to_crs") and hasattr(values, "iloc"):  # GeoPandas: one-row slices keep the CRS
        return [values.iloc[row : row + 1] for row in range(len(values))]
    return values.to_pylist() if isinstance(values, pa.Array | pa.ChunkedArray) else list(values)


def parse_ids(values: object) -> list[str]:
    """Parse one id, or an iterable of ids."""
    is_many = isinstance(values, Iterable) and not isinstance(values, str | bytes)
    return [parse_id(value) for value in (to_list(values) if is_many else [values])]


def parse_query(snapshot: Snapshot, query: Any) -> ParsedQuery:
    """Parse an id, an array, a table, WKT, WKB, a geometry or a file. Text that is a stored id is that id."""
    query, settings = query.as_py() if isinstance(query, pa.Scalar) else query, snapshot.settings
    if is_id(query):
        text = parse_id(query)
        is_wkt, is_list = _WKT_PATTERN.match(text), _LIST_PATTERN.match(text)
        if not (is_wkt or is_list or is_file(text)) or snapshot.has_id(text):
            return text
        if is_list:
            return _parse_list(text)
        return _parse_wkt(snapshot, text) if is_wkt else _read_file(snapshot, query)
    if isinstance(query, os.PathLike):
        return _read_file(snapshot, query)
    if isinstance(query, bytes):
        return _parse_wkb(snapshot, query)
    if hasattr(query, "to_crs"):  # GeoPandas or MovingPandas
        if hasattr(query, "iloc") and len(query) == 1:
            geometry = getattr(query.geometry.iloc[0], "__geo_interface__", {"type": "missing geometry"})
            return _reproject_points(settings, _parse_geojson(geometry), query.crs and query.crs.srs)
        return _read_only_track(settings, query, f"The {type(query).__name__}")
    if hasattr(query, "__geo_interface__"):
        return _parse_geojson(query.__geo_interface__)
    return _read_table(settings, query) if hasattr(query, "columns") else query


def is_file(text: str) -> bool:
    """Text in SQL can come from untrusted data, so there it is never a file name."""
    return not IN_SQL.get() and os.path.exists(os.path.expanduser(text))  # noqa: PTH110, PTH111  pathlib raises on long text


def resolve_track(snapshot: Snapshot, query: object) -> Tracks:
    return resolve_query(snapshot, query).track


def resolve_query(snapshot: Snapshot, query: object) -> Query:
    """Parse a query, and fetch the stored trip or validate the points."""
    query = parse_query(snapshot, query)
    try:
        if isinstance(query, str):
            return Query(query, snapshot.fetch_tracks([query]))
        return Query(None, Tracks.from_arrays([query], snapshot.settings.planar))
    except NotFoundError:
        alternatives = "not WKT" if IN_SQL.get() else "neither a file nor WKT"
        raise UnknownQuery(
            f"No trajectory has the id {query!r:.80}, and it is {alternatives} such as LINESTRING(x y, x y)."
        ) from None
    except InputError as error:  # worded for a list of trajectories, and for a function that takes `planar`
        message = str(error).replace("Trajectory 0", "The line").replace("trajectory 0", "the line")
        raise InputError(re.sub(r", or `?planar=True`? for x and y", "", message)) from None


def read_trajectories(
    settings: Settings, source: object, options: dict[str, Any]
) -> tuple[dict[str, Floats], LoadReport]:
    """Load `source` into a temporary in-memory collection. Return its arrays by id, and the load report."""
    with closing(open_database(MEMORY, read_only=False)) as connection:
        collection = Collection(connection)
        with collection.lock_for_write() as store:
            defaults = {"planar": settings.planar, "cell_size": settings.cell_size}
            report = load_source(store, source, defaults | options, settings.crs)
        check_geometry(report.planar, settings.planar)
        return collection.run_on_snapshot(Snapshot.to_arrays), report


def get_only_track(source_name: object, tracks: dict[str, Floats]) -> Floats:
    if len(tracks) != 1:
        raise InputError(f"{source_name} holds {len(tracks):,} trajectories; give a single line.")
    return next(iter(tracks.values()))


def _read_only_track(settings: Settings, source: object, source_name: object) -> Floats:
    return get_only_track(source_name, read_trajectories(settings, source, {})[0])


def _read_file(snapshot: Snapshot, source: str | os.PathLike[str]) -> ArrayLike:
    path = Path(source).expanduser()
    if path.suffix.lower() == ".wkt" and path.is_file():
        return _parse_wkt(snapshot, path.read_text(encoding="utf-8-sig", errors="replace"))
    return _read_only_track(snapshot.settings, source, source)


def _read_table(settings: Settings, table: Any) -> Floats:
    """Use the loader, which is slow, unless the columns are numeric and in the order of an array's."""
    table = table.to_arrow_table() if hasattr(table, "to_arrow_table") else table  # a DuckDB relation
    names = getattr(table, "column_names", None) or table.columns
    if all(get_axis_index(str(name)) in (None, index) for index, name in enumerate(names)):
        with suppress(InputError):
            return to_point_array(table)
    return _read_only_track(settings, table, "The table")


def _parse_list(text: str) -> Coordinates:
    try:
        return json.loads(text)
    except ValueError, RecursionError:
        raise InputError(
            f"Cannot read {text!r:.60} as points; write [[x, y], [x, y], ...] in numbers."
        ) from None


def _parse_wkt(snapshot: Snapshot, text: str) -> ArrayLike:
    if (geojson := snapshot.store.fetch_value("query_parser.parse_wkt", {"wkt": text.strip()})) is None:
        raise InputError(f"Cannot read {text!r:.60} as WKT; write LINESTRING(x y, x y, ...).")
    srid = re.match(r"\s*SRID=0*(\d+);", text, re.I)
    source_crs = f"EPSG:{srid[1]}" if srid and srid[1] != "0" else None
    return _reproject_points(snapshot.settings, _parse_geojson(json.loads(geojson)), source_crs)


def _parse_wkb(snapshot: Snapshot, wkb: bytes) -> ArrayLike:
    if (geojson := snapshot.store.fetch_value("query_parser.parse_wkb", {"wkb": wkb})) is None:
        raise InputError(f"Cannot read {wkb!r:.40} as WKB; give a LINESTRING, or an id as text.")
    byte_order: Literal["little", "big"] = "little" if wkb[0] else "big"
    srid = int.from_bytes(wkb[1:5], byte_order) & _EWKB_SRID_FLAG and int.from_bytes(wkb[5:9], byte_order)
    source_crs = f"EPSG:{srid}" if srid else None
    return _reproject_points(snapshot.settings, _parse_geojson(json.loads(geojson)), source_crs)


def _reproject_points(settings: Settings, points: Coordinates, source_crs: str | None) -> ArrayLike:
    """Transform `points` to the collection's coordinate system, if they declare a different one."""
    if not source_crs or not points or source_crs == (settings.crs if settings.planar else "EPSG:4326"):
        return points
    return crs.transform_query(np.array(points, np.float64), source_crs, settings.planar, settings.crs)


def _parse_geojson(geometry: Mapping[Any, Any]) -> Coordinates:
    """Return the points of a line. Heights are dropped, because an array's third column holds times."""
    match geometry:
        case {"features": [member]} | {"geometry": {**member}}:
            return _parse_geojson(member)
        case {"type": "Point", "coordinates": point}:
            return [point[:2]]
        case {"type": "LineString", "coordinates": points}:
            return [point[:2] for point in points]
        case {"type": "MultiLineString", "coordinates": lines}:
            return _merge_lines([[point[:2] for point in line] for line in lines if line])
    raise InputError(f"The line is a {geometry.get('type')}; give a single LINESTRING.")


def _merge_lines(lines: list[Coordinates]) -> Coordinates:
    """Join lines that meet end to end, and drop the two vertices that a cut at the antimeridian added."""
    points = lines[0] if lines else []
    for line in lines[1:]:
        (x, y), (next_x, next_y) = points[-1], line[0]
        if y != next_y or (x != next_x and (abs(x), next_x) != (180, -x)):
            raise InputError(
                "The line is a MultiLineString whose parts do not meet; give a single LINESTRING."
            )
        points = (points if x == next_x else points[:-1]) + line[1:]
    return points


def warn_if_far(snapshot: Snapshot, queries: Tracks, known_distance: float = math.inf) -> None:
    """Issue a `ContraWarning` if `queries` lie far from every trip.

    This reads the boxes of all trips, so call it only after a poor result. `known_distance` is the distance
    to any one trip; if that is small, nothing is read.
    """
    planar, threshold = queries.planar, _FAR_CELLS * snapshot.settings.cell_size
    threshold = threshold if planar else min(threshold, _FAR_METRES)
    if known_distance <= threshold or not len(queries):
        return
    with suppress(VersionChanged):  # SQL functions cannot see the trips of an open transaction
        boxes = snapshot.get_cached(_read_covering_boxes, threshold)
        if not len(boxes) or (bound := _compute_distance_bound(boxes, queries.xy, planar)) <= threshold:
            return
        hint = "check its coordinates"
        can_swap = not planar and np.abs(queries.xy[:, 0]).max() <= 90
        if can_swap and _compute_distance_bound(boxes, queries.xy[:, ::-1], planar) <= threshold:
            hint = "its latitude and longitude seem exchanged, so swap them: longitude comes first"
        distance = f"{bound:,.6g}" if planar else f"{bound / 1000:,.0f} km"
        message = f"The query is far from all data, at least {distance} from every trajectory; {hint}."
        issue_warning(message)


def _read_covering_boxes(snapshot: Snapshot, cube_size: float) -> Floats:
    """Return a few Cartesian boxes, as n x 6, that together contain all trips."""
    factor = 0.0 if snapshot.settings.planar else _SAGITTA_FACTOR
    parameters = {"cube_size": cube_size, "sagitta_factor": factor}
    table = snapshot.check_version(snapshot.store.fetch_table("query_parser.covering_boxes", parameters))
    return np.column_stack([arrow.to_numpy(column) for column in table.columns])


def _compute_distance_bound(boxes: Floats, xy: Floats, planar: bool) -> float:
    """Return a lower bound of the distance from the line through `xy` to the nearest box."""
    cartesian = to_cartesian(np.ascontiguousarray(xy), planar)
    low, high = cartesian.min(axis=0), cartesian.max(axis=0)
    chord = np.linalg.norm(np.maximum(boxes[:, :3] - high, low - boxes[:, 3:]).clip(0), axis=1).min()
    sagitta = _SAGITTA_FACTOR * np.square(high - low).sum()
    return chord if planar else compute_arc_length(max(chord - sagitta, 0.0))

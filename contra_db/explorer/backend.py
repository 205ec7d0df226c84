"""Answers the requests of the page by calling the public methods."""

import io
import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple, Protocol, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from contra_db.collection.session import Collection
from contra_db.collection.snapshot import Snapshot
from contra_db.errors import ContraError, InputError
from contra_db.explorer.calls import Call, Value
from contra_db.explorer.density import evaluate_mask, sample_mask
from contra_db.explorer.encoding import Json, decode_geometries, encode_lines, format_value
from contra_db.explorer.filters import Filters, build_where
from contra_db.explorer.map_space import MapSpace
from contra_db.export.tables import write_rows
from contra_db.geometry import EARTH_RADIUS
from contra_db.geometry.tracks import Floats, Tracks
from contra_db.ingest.report import format_count
from contra_db.plotting.bokeh_map import to_geographic_scene
from contra_db.plotting.projection import ProjectedScene, to_unit_vectors
from contra_db.plotting.scene import Scene, format_length
from contra_db.plotting.scenes.trips import build_trips_scene
from contra_db.storage.schema import get_attribute_columns
from contra_db.storage.statements import quote_literal
from contra_db.validation import parse_integer, parse_non_negative

MAX_SHOWN_ROWS = 300
_MAX_PARTIAL_ROWS = 100  # a browser takes about 80 ms to draw 300
_MAX_SHOWN_BYTES = 4_000_000  # of the geometries of those rows
_PARTIAL_FIXES = 2_500_000  # searched for a partial result, in a collection with over twice as many
_MAX_SHOWN_FIXES = 2000  # of the selected trip
_EDGE_POINTS = 32  # drawn along each edge of an area
_CLICK_RADIUS_FRACTIONS = 1 / 64, 1 / 8, 1  # a small circle first, since a large one may contain many trips
_SHOWN_COLUMNS = "traj_id", "distance", "length", "share", "entered", "exited", "reversed"  # in this order
_FILTER_COLUMN_TYPES = {"object_id": "VARCHAR", "length": "DOUBLE", "n_points": "BIGINT"}


class Searchable(Protocol):
    """The public methods of `Database` that the page calls."""

    @property
    def similar(self) -> Callable[..., pa.Table]: ...
    @property
    def passes(self) -> Callable[..., pa.Table]: ...
    @property
    def overlaps(self) -> Callable[..., pa.Table]: ...
    @property
    def find_visits(self) -> Callable[..., pa.Table]: ...


class PageRequest(TypedDict, total=False):
    """The state of the page. Points are in map coordinates, and form fields are text."""

    serial: int
    tool: Literal["trip", "line", "area"]
    vertices: list[list[float]]
    trip: str
    click: list[float]  # x, y and radius; the nearest trip replaces `trip`
    inspect: str  # requests only the details of this trip
    search: Literal["similar", "passes", "overlaps"]
    measure: str
    k: str
    within: str
    min_length: str
    reverse: bool
    filters: Filters


class _IdPrefix(NamedTuple):
    """The first trips in the order of their ids, which is also the order of visits."""

    trip_count: int
    total_count: int
    last_id: str


class Backend:
    """A collection with its map. It keeps no state of a page, so all pages share it."""

    def __init__(self, database: Searchable, collection: Collection) -> None:
        self.database, self.collection = database, collection
        scene = collection.run_on_snapshot(_build_sample_scene)
        self.planar = scene.planar
        self.projected = ProjectedScene.from_scene(*to_geographic_scene(scene, None))
        self.frame = self.projected.compute_frame()
        decimals = 6
        if scene.planar:
            extent = ProjectedScene.from_scene(scene).compute_frame().size.max()
            decimals = max(2, 6 - math.floor(math.log10(extent)))
        crs = scene.crs if scene.planar and not self.projected.scene.planar else None
        self.space = MapSpace(self.projected.projection, crs, decimals)
        self.path = str(Path(collection.path).absolute()) if collection.path else None

    def get_column_types(self) -> dict[str, str]:
        """Return the SQL type of each column that a filter may name."""
        return get_attribute_columns(self.collection.store) | _FILTER_COLUMN_TYPES

    def build_where(self, filters: Filters) -> str | None:
        return build_where(filters, self.get_column_types() if filters.get("conditions") else {})

    def handle_request(self, request: PageRequest, allow_partial: bool = False) -> Json:
        """Return the response to `request`.

        With `allow_partial`, a search that takes long covers only the first trips by id. The response then
        has the key `is_partial`, and the caller must repeat the request for the complete one.
        """
        if "inspect" in request:
            return {"details": self._describe_trip(request["inspect"])}
        response: Json = {}
        if "click" in request:
            if (traj_id := self._find_clicked_trip(request)) is None:
                return {"trip": "", "message": "No trip is there. Click on a line."}
            request = request | {"trip": traj_id}
        if request["tool"] == "trip":
            response = {"trip": request["trip"], "details": self._describe_trip(request["trip"])}
        else:
            points = self._get_vertices(request)
            if request["tool"] == "area":  # its edges are straight in its coordinates, not great circles
                points = np.linspace(points[:-1], points[1:], _EDGE_POINTS, axis=1)
            query = Tracks.from_line(points.reshape(-1, 2), self.planar)
            response["query"] = encode_lines(self.space.project_tracks(query))
        try:
            response |= self._execute_call(call := self._build_call(request), allow_partial)
        except ContraError as error:  # the page keeps the query, so that the user can correct an option
            if request["tool"] == "area" and not shapely.LinearRing(request["vertices"]).is_simple:
                return response | {"error": "The edges of the area cross. Undo, or add a corner."}
            return response | {"error": str(error)}
        response["code"] = {
            "command": self.path and call.format_command(self.path, self.collection.schema),
            "python": call.format_python(),
            "sql": call.format_sql(self.collection.schema),
        }
        return response

    def export_geojson(self, request: PageRequest) -> str:
        """Return all rows of the result of `request`."""
        if request["tool"] == "trip":  # a query that is not a stored id could name a file
            self.collection.run_on_snapshot(lambda snapshot: snapshot.get_positions([request["trip"]]))
        write_rows(self._build_call(request).execute(), text := io.StringIO(), "geojson")
        return text.getvalue()

    def _build_call(self, request: PageRequest) -> Call:
        db, is_trip = self.database, request["tool"] == "trip"
        options: dict[str, Value] = {}
        if within := request.get("within"):
            options["within"] = parse_non_negative(within, "within")
        if where := self.build_where(request.get("filters", {})):
            options["where"] = where
        query = request["trip"] if is_trip else self._format_wkt(request)
        if request["tool"] == "area":
            message = "No trip enters the area."
            return Call(db.find_visits, "contra_find_visits", query, options, message, is_unbounded=True)
        count = {"k": parse_integer(k, "k", 1)} if (k := request.get("k")) else {}
        direction = {"reverse": True} if request.get("reverse") else {}
        match request["search"]:
            case "similar":
                macro = "contra_similar" if is_trip else "contra_similar_to"
                options = {"measure": request["measure"], **count, **options}
                return Call(db.similar, macro, query, options, "No trip is near enough under this measure.")
            case "passes":
                message = "No trip follows the line from end to end."
                options, is_unbounded = {**count, **direction, **options}, "within" in options and not count
                return Call(db.passes, "contra_passes", query, options, message, is_unbounded)
            case "overlaps":
                if min_length := request.get("min_length"):
                    options["min_length"] = parse_non_negative(min_length, "min_length")
                message = "No trip shares enough of the line. Try a larger Within or a smaller Min. length."
                options = {**direction, **options}
                return Call(db.overlaps, "contra_overlaps", query, options, message, is_unbounded=True)
        raise InputError(f"`search` is {request['search']!r:.60}; pass similar, passes or overlaps.")

    def _get_vertices(self, request: PageRequest) -> Floats:
        """Return the drawn line, or ring with continuous longitudes, in the collection's coordinates."""
        vertices = self.space.unproject_points(np.array(request["vertices"], np.float64))
        if request["tool"] != "area":
            return vertices
        ring = np.vstack([vertices, vertices[:1]])
        if not self.planar:  # 170 to -170 could mean the long way around the Earth, and 170 to 190 cannot
            longitudes = np.unwrap(ring[:, 0], period=360)
            ring[:, 0] = longitudes + 360 * (longitudes.min() < -180)
        return ring.round(self.space.decimals)

    def _format_wkt(self, request: PageRequest) -> str:
        vertices = self._get_vertices(request)
        if request["tool"] == "area" and (vertices[0] != vertices[-1]).any():  # the ring goes around a pole
            vertices[:, 0] = ((vertices[:, 0] + 180) % 360 - 180).round(self.space.decimals)
        text = ", ".join(f"{x!r} {y!r}" for x, y in vertices.tolist())
        return f"POLYGON(({text}))" if request["tool"] == "area" else f"LINESTRING({text})"

    def _find_clicked_trip(self, request: PageRequest) -> str | None:
        x, y, map_radius = request["click"]
        points = self.space.unproject_points(np.array([(x, y), (x + map_radius, y)], np.float64))
        center, edge = points if self.planar else EARTH_RADIUS * to_unit_vectors(points)
        where, radius = self.build_where(request.get("filters", {})), math.dist(center, edge)
        point = "POINT({!r} {!r})".format(*points[0].tolist())
        for fraction in _CLICK_RADIUS_FRACTIONS:
            within = max(fraction * radius, 10.0**-self.space.decimals)
            if len(visits := self.database.find_visits(point, within, where=where)):
                # The longest chord of a circle is the nearest to its centre.
                return visits["traj_id"][int(visits["length"].to_numpy().argmax())].as_py()
        return None

    def _execute_call(self, call: Call, allow_partial: bool) -> Json:
        """Return the message about the result of `call`, and the rows that the page shows."""
        prefix = None
        if call.is_unbounded:
            prefix = self.collection.run_on_snapshot(
                lambda snapshot: snapshot.get_cached(_find_id_prefix, _PARTIAL_FIXES)
            )
        if prefix and allow_partial:
            table = call.restrict_trips(f"traj_id <= {quote_literal(prefix.last_id)}").execute()
            message = (
                f"Partial result: {format_count(len(table), 'match', 'matches')} in {prefix.trip_count:,} "
                f"of {prefix.total_count:,} trips. Searching the others…"
            )
            return self._encode_rows(table[:_MAX_PARTIAL_ROWS]) | {"message": message, "is_partial": True}
        table = shown = call.execute(geometry=not prefix)
        if not len(table):
            return {"message": call.empty_message + " The filters apply." * ("where" in call.options)}
        if prefix:  # the geometries of all rows would take longer than the search
            ids = ", ".join(map(quote_literal, table["traj_id"][:MAX_SHOWN_ROWS].unique().to_pylist()))
            shown = call.restrict_trips(f"traj_id IN ({ids})").execute()
        rows, message = self._encode_rows(shown), format_count(len(table), "match", "matches")
        if (trip_count := pc.count_distinct(table["traj_id"]).as_py()) < len(table):
            message += f" by {format_count(trip_count, 'trip', 'trips')}"
        if (shown_count := len(rows.get("ids", ()))) < len(table):
            message += f". The first {shown_count:,} are shown, and the download has all"
        return rows | {"message": message + "."}

    def _encode_rows(self, table: pa.Table) -> Json:
        if not len(table := table[:MAX_SHOWN_ROWS]):
            return {}
        wkb = pa.chunked_array(getattr(chunk, "storage", chunk) for chunk in table["geom"].chunks)
        sizes = pc.binary_length(wkb).fill_null(0).to_numpy()
        shown = table[: max(1, int((sizes.cumsum() <= _MAX_SHOWN_BYTES).sum()))]
        tracks, rows = decode_geometries(wkb[: len(shown)].to_pylist(), self.planar)
        names = [name for name in _SHOWN_COLUMNS if name in shown.schema.names]
        names = [name for name in names if shown[name].null_count < len(shown)]
        return {
            "ids": shown["traj_id"].to_pylist(),
            "columns": {name: [format_value(item, 4) for item in shown[name].to_pylist()] for name in names},
            "lines": encode_lines(self.space.project_tracks(tracks), rows),
        }

    def _describe_trip(self, traj_id: str) -> Json:
        def read_details(snapshot: Snapshot) -> Json:
            track, store = snapshot.fetch_tracks([traj_id]), snapshot.store
            summary = snapshot.check_version(store.fetch_table("explorer.summary", {"traj_id": traj_id}))
            (row,), fix_count = summary.to_pylist(), len(track.xy)
            sampling = {"stride": -(-fix_count // _MAX_SHOWN_FIXES), "last_seq": fix_count - 1}
            fixes = snapshot.check_version(
                store.fetch_table("explorer.fixes", {"traj_id": traj_id} | sampling)
            )
            row["object_id"] = None if row["object_id"] == traj_id else row["object_id"]
            row["length"] = format_length(row["length"], self.planar)
            lines = self.space.project_tracks(track)
            return {
                "id": traj_id,
                "summary": {name: format_value(value) for name, value in row.items() if value is not None},
                "line": encode_lines(lines.take_lines(np.flatnonzero(~lines.is_gap))),
                "gaps": encode_lines(lines.take_lines(np.flatnonzero(lines.is_gap))),
                "points": self.space.project_points(track.xy[fixes["seq"].to_numpy()]).tolist(),
                "fixes": [
                    (name, [format_value(value, 9) for value in fixes[name].to_pylist()])
                    for name in fixes.schema.names
                    if name not in ("x", "y") and fixes[name].null_count < len(fixes)
                ],
            }

        return self.collection.run_on_snapshot(read_details)


def _find_id_prefix(snapshot: Snapshot, fix_count: int) -> _IdPrefix | None:
    """Return the trips that have about `fix_count` fixes, or None if those are half of all fixes or more."""
    if snapshot.fix_count <= 2 * fix_count:
        return None
    positions = snapshot.sort_positions_by_id()
    trip_count = max(1, len(positions) * fix_count // snapshot.fix_count)
    (last_id,) = snapshot.get_ids(positions[trip_count - 1 : trip_count]).to_pylist()
    return _IdPrefix(trip_count, len(positions), last_id)


def _build_sample_scene(snapshot: Snapshot) -> Scene:
    if not (mask := evaluate_mask(snapshot, None)).any():
        raise InputError("The collection has no trajectories to explore; `load` adds them.")
    return replace(build_trips_scene(snapshot, None, sample_mask(mask), None), crs=snapshot.settings.crs)

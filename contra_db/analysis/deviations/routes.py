"""The routes that `deviations` compares trips with."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from contra_db.analysis.clustering.persistence import has_table, read_saved_table
from contra_db.analysis.clustering.request import Cluster
from contra_db.collection.snapshot import Snapshot
from contra_db.errors import InputError, UnknownQuery
from contra_db.geometry.tracks import Floats, Ints, Tracks, to_point_array
from contra_db.queries.query_parser import is_file, read_trajectories, resolve_query
lazy from contra_db.analysis.clustering.assignments import Assignments
lazy from contra_db.geometry.polyline import validate_line

_ID_COLUMNS = "route_id", "id", "name"  # in order of preference


class Routes(NamedTuple):
    lines: Tracks
    line_indices: Ints  # for each position, the line of the cluster that it is a member of, or -1
    clusters: Ints | None = None  # each line's cluster number; None for planned lines
    ids: list[str] | None = None  # each planned line's id, if it has one
    radii: Floats | None = None  # with a default `within`, its value from each vertex of `lines` to the next


def resolve_routes(snapshot: Snapshot, route: object, clusters: object) -> Routes:
    """Return the planned lines of `route`, the average lines of `clusters`, or else the usual routes."""
    if route is None and clusters is None:
        return snapshot.get_cached(_find_usual_routes)
    if route is None:
        return _compute_cluster_routes(snapshot, clusters)
    if clusters is not None:
        raise InputError("Both `route` and `clusters` say what to compare with; give only one.")
    if isinstance(route, Mapping) and "type" not in route:
        return _make_planned_routes(snapshot, {str(name): line for name, line in route.items()})
    if not _is_line_source(snapshot, route):
        try:
            traj_id, track = resolve_query(snapshot, route)
            line = Tracks.from_line(validate_line(track.xy), track.planar)
            return Routes(line, np.full(len(snapshot), -1), ids=None if traj_id is None else [traj_id])
        except UnknownQuery:
            if not (isinstance(route, str) and has_table(snapshot.store, route)):
                raise
            route = read_saved_table(snapshot.store, route)
    return _make_planned_routes(snapshot, _read_lines(snapshot, route))


def _find_usual_routes(snapshot: Snapshot) -> Routes:
    return _compute_cluster_routes(snapshot, Cluster().execute(snapshot).table)


def _compute_cluster_routes(snapshot: Snapshot, clusters: object) -> Routes:
    members, line_indices = Assignments.from_table(snapshot, clusters), np.full(len(snapshot), -1)
    numbers = members.list_labels()
    line_indices[members.positions] = np.where(
        members.clusters < 0, -1, numbers.searchsorted(members.clusters)
    )
    return Routes(members.compute_average_lines(snapshot), line_indices, clusters=numbers)


def _get_column_names(table: Any) -> list[str]:
    names = table.column_names if isinstance(table, pa.Table) else getattr(table, "columns", ())
    return [str(name) for name in names]


def _is_line_source(snapshot: Snapshot, route: Any) -> bool:
    """Return whether `route` is a file or table that may hold several lines, so that the loader reads it."""
    if isinstance(route, os.PathLike) or (
        isinstance(route, str) and is_file(route) and not snapshot.has_id(route)
    ):
        return Path(route).suffix.lower() != ".wkt"
    names = _get_column_names(route)
    if not names:
        return hasattr(route, "to_crs") and hasattr(route, "__len__") and len(route) > 1
    if not any(name.lower().endswith("id") for name in names):
        with suppress(InputError):
            to_point_array(route.to_arrow_table() if hasattr(route, "to_arrow_table") else route)
            return False
    return True


def _read_lines(snapshot: Snapshot, source: object) -> dict[str, Floats]:
    """Read the lines by id. The loader infers ids such as `shape_id`, but not those of _ID_COLUMNS."""
    lines_by_id, report = read_trajectories(snapshot.settings, source, {})
    inferred = report.used.get("id", "")
    columns = {name.lower(): name for name in (*report.kept, *report.not_kept, inferred)}
    preferred = next((columns[name] for name in _ID_COLUMNS if name in columns), inferred)
    if preferred == inferred or inferred.lower().endswith("_id"):
        return lines_by_id
    return read_trajectories(snapshot.settings, source, {"id": preferred})[0]


def _make_planned_routes(snapshot: Snapshot, lines_by_id: Mapping[str, object]) -> Routes:
    if not lines_by_id:
        raise InputError("`route` holds no line; give at least one.")
    ids, lines = sorted(lines_by_id), list[Floats]()
    for route_id in ids:
        try:
            lines.append(validate_line(resolve_query(snapshot, lines_by_id[route_id]).track.xy))
        except InputError as error:
            raise InputError(f"The line {route_id!r:.80} of `route` is invalid. {error}") from None
    return Routes(Tracks.from_arrays(lines, snapshot.settings.planar), np.full(len(snapshot), -1), ids=ids)

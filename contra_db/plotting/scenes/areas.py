"""Areas and lines, with their visits, crossings, flows or clipped trips."""

import numpy as np
import pyarrow.compute as pc
import shapely

from contra_db.collection.snapshot import Snapshot
from contra_db.geometry.tracks import Floats, Tracks
from contra_db.ingest.report import format_count
from contra_db.plotting.scene import MUTED_COLOR, TEXT_COLOR, Layer, Scene, get_color, make_translucent_layer
from contra_db.plotting.scenes.layers import MAX_BACKGROUND_TRIPS, MAX_NAMED_TRACKS, make_background_layer
from contra_db.queries.area_parser import Areas, resolve_areas
from contra_db.queries.areas import ClipTrips
from contra_db.queries.areas.flows import FlowDetails
from contra_db.queries.areas.search import AreaMatches
from contra_db.queries.fix_table import FixChunk
from contra_db.queries.request import Result
from contra_db.storage import arrow

_MAX_DRAWN_VISITS = 200_000
_MAX_DRAWN_FLOWS = 100
_MIN_FLOW_WIDTH, _MAX_FLOW_WIDTH = 0.6, 7.0
_LOOP_FRACTION = 0.15  # of the size of an area
_FRAME_MARGIN = 1.5  # around a crossed line, in multiples of its extent


def build_visits_scene(snapshot: Snapshot, result: Result[AreaMatches]) -> Scene:
    matches, table = result.details, result.table
    areas, rows = matches.areas, np.arange(0, len(table), len(table) // _MAX_DRAWN_VISITS + 1)
    ids = matches.ids.take(arrow.from_numpy(rows))
    visits = matches._replace(ids=ids, starts=matches.starts[rows], ends=matches.ends[rows]).slice_trips()
    indices, names = arrow.to_numpy(pc.index_in(table["area_id"], areas.ids))[rows], areas.ids.to_pylist()
    labels = [f"{id} · {names[index]}" for id, index in zip(ids.to_pylist(), indices, strict=True)]
    if 1 < len(names) <= MAX_NAMED_TRACKS:
        groups = [np.flatnonzero(indices == index) for index in range(len(names))]
        layers = [
            make_translucent_layer(
                name, visits.take(group), [labels[row] for row in group], [get_color(index)]
            )
            for index, (name, group) in enumerate(zip(names, groups, strict=True))
        ]
    else:
        name = "visits" if len(names) == 1 else None
        layers = [
            make_translucent_layer(name, visits, labels, [get_color(i) for i in indices] or [TEXT_COLOR])
        ]
    outlines = _make_outline_layer(areas)
    title = f"{format_count(len(table), 'visit', 'visits')} to {format_count(len(names), 'area', 'areas')}"
    caption = _format_trip_count(matches) + (f" {len(rows):,} are drawn." if len(rows) < len(table) else "")
    background = _sample_background(snapshot, ids.unique().to_pylist())
    return Scene(title, caption, areas.planar, [background, *layers, outlines])


def build_crossings_scene(snapshot: Snapshot, result: Result[AreaMatches]) -> Scene:
    assert result.make_geometries
    matches, points = result.details, result.make_geometries()
    ids, directions = matches.ids.to_pylist(), arrow.to_numpy(result.table["direction"])
    line, _ = matches.areas.get_outlines()
    layers = [
        _sample_background(snapshot, list(dict.fromkeys(ids))),
        Layer("the line", line, ["the line"] * len(line), [TEXT_COLOR], 1.4, arrows=True),
    ]
    for index, (direction, name) in enumerate([(1, "left to right"), (-1, "right to left")]):
        rows = np.flatnonzero(directions == direction)
        labels = [ids[row] for row in rows]
        layers.append(Layer(f"{name}: {len(rows):,}", points.take(rows), labels, [get_color(index)], 3, 0.6))
    title = format_count(len(ids), "crossing", "crossings")
    caption = f"{_format_trip_count(matches)} Left and right are as seen along the line's arrow."
    return Scene(title, caption, line.planar, layers, focus=_compute_line_frame(line))


def build_flows_scene(result: Result[FlowDetails]) -> Scene:
    """Each of the largest flows is an arrow, or a loop if it ends in the area where it starts."""
    details, table = result.details, result.table
    lines, flows = details.make_lines(), table[:_MAX_DRAWN_FLOWS].to_pylist()
    loop_radius, layers = _LOOP_FRACTION * _compute_typical_size(details.areas, lines), []
    for row, flow in enumerate(flows):
        is_named, share = row < MAX_NAMED_TRACKS, flow["trip_count"] / flows[0]["trip_count"]
        label = f"{flow['origin']} → {flow['destination']}: {flow['trip_count']:,}"
        is_loop = flow["origin"] == flow["destination"]
        xy = (
            _make_loop(lines[row][0], loop_radius, lines.planar)
            if is_loop
            else _make_curve(lines[row], lines.planar)
        )
        name, color, opacity = (
            (label, get_color(row), 0.85) if is_named else ("other flows", MUTED_COLOR, 0.4)
        )
        track, width = Tracks.from_line(xy, lines.planar), max(_MIN_FLOW_WIDTH, _MAX_FLOW_WIDTH * share)
        layers.append(Layer(name, track, [label], [color], width, opacity, arrows=is_named))
    area_count = format_count(len(details.areas.ids), "area", "areas")
    title = f"{format_count(len(table), 'flow', 'flows')} among {area_count}"
    caption = "Width shows the number of trips, and each flow bends to its right."
    caption += f" The largest {len(flows)} are drawn." if len(flows) < len(table) else ""
    return Scene(title, caption, lines.planar, [_make_outline_layer(details.areas, is_faint=True), *layers])


def build_clipping_scene(snapshot: Snapshot, request: ClipTrips, result: Result[FixChunk]) -> Scene:
    fixes = result.details
    source_ids = fixes.source_ids.unique().to_pylist()
    trips = make_translucent_layer("clipped trips", fixes.tracks, fixes.ids.to_pylist(), [get_color(0)])
    layers = [_sample_background(snapshot, source_ids), trips]
    if request.area is not None:
        layers.append(_make_outline_layer(resolve_areas(snapshot, request.area, request.within, "area")))
    title = format_count(len(fixes.ids), "clipped trip", "clipped trips")
    caption = f"From {format_count(len(source_ids), 'trajectory', 'trajectories')}."
    return Scene(title, caption, snapshot.settings.planar, layers)


def _make_outline_layer(areas: Areas, is_faint: bool = False) -> Layer:
    (outlines, indices), names = areas.get_outlines(), areas.ids.to_pylist()
    width = 1.4 if len(names) <= MAX_NAMED_TRACKS and not is_faint else 0.5
    name = "the area" if len(names) == 1 else "areas"
    return Layer(
        name, outlines, [names[index] for index in indices], [TEXT_COLOR], width, 0.3 if is_faint else 0.9
    )


def _sample_background(snapshot: Snapshot, ids: list[str]) -> Layer:
    return make_background_layer(snapshot, ids[:: len(ids) // MAX_BACKGROUND_TRIPS + 1])


def _format_trip_count(matches: AreaMatches) -> str:
    return f"By {format_count(len(matches.ids.unique()), 'trajectory', 'trajectories')}."


def _compute_line_frame(line: Tracks) -> Tracks | None:
    """Return the corners of a frame that also shows the approaches, or None for a line of degrees."""
    low, high = line.xy.min(axis=0), line.xy.max(axis=0)
    margin = _FRAME_MARGIN * (high - low).max()
    is_local = line.planar or (margin < 5 and np.abs(line.xy[:, 1]).max() + margin < 90)
    return Tracks.from_line(np.array([low - margin, high + margin]), line.planar) if is_local else None


def _make_curve(ends: Floats, planar: bool) -> Floats:
    """Return a curve to the right of a straight line, so that opposite flows do not hide each other."""
    (dx, dy), fractions = ends[1] - ends[0], np.linspace(0, 1, 17)[:, None]
    if not planar and (abs(dx) > 90 or np.abs(ends[:, 1]).max() > 80):
        return ends
    return ends[0] + fractions * (dx, dy) + 0.4 * fractions * (1 - fractions) * (dy, -dx)


def _compute_typical_size(areas: Areas, lines: Tracks) -> float:
    """Return the median width of the polygons, or for points half the median length of the largest flows."""
    if size := float(np.median(shapely.area(areas.geometries))) ** 0.5:
        return size
    ends = lines.xy[: 2 * _MAX_DRAWN_FLOWS]
    return float(np.median(np.hypot(*(ends[1::2] - ends[::2]).T))) / 2 if len(ends) else 0.0


def _make_loop(point: Floats, radius: float, planar: bool) -> Floats:
    """Return a circle that starts and ends at `point`, and lies to its north-east."""
    angles = np.linspace(1.25, 3.25, 25) * np.pi
    offsets = np.column_stack([np.cos(angles), np.sin(angles)])
    xy = point + radius * (offsets - offsets[0])
    return xy if planar else np.minimum(xy, (np.inf, 90))

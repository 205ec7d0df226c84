"""Renders a scene as an interactive Bokeh map in one self-contained HTML file."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import urlsplit

import numpy as np
from bokeh.embed import file_html
from bokeh.models import (
    ColumnDataSource,
    CustomJSTicker,
    CustomJSTickFormatter,
    DataRange1d,
    HoverTool,
    WheelZoomTool,
)
from bokeh.plotting import figure
from bokeh.resources import INLINE
from xyzservices import providers

from contra_db.geometry.tracks import Flags, Floats, Tracks
from contra_db.plotting.coastlines import COASTLINE_COLOR, project_coastlines
from contra_db.plotting.projection import MAP_RADIUS, Frame, ProjectedScene, ProjectedTracks, Projection
from contra_db.plotting.scene import MUTED_COLOR, Layer, Scene, escape_text
from contra_db.plotting.target import Bbox
lazy from contra_db.geometry.crs import transform_points

_MAX_POINTS, _MAX_LINES = 1_000_000, 20_000  # limits for smooth panning in a browser
_BASE_MAP = providers.OpenStreetMap.Mapnik
_DEGREE = f"const degree = {math.radians(MAP_RADIUS)};"
_LONGITUDE = _DEGREE + "return +(((tick / degree + 180) % 360 + 360) % 360 - 180).toFixed(7)"
_ROUND_LONGITUDES = (
    _DEGREE
    + """
    const span = (cb_data.end - cb_data.start) / degree, power = 10 ** Math.floor(Math.log10(span / 3));
    const steps = span > 80 ? [15, 30, 60, 90, 180] : [1, 2, 5].map(digit => digit * power);
    const step = degree * (steps.find(size => span <= 8 * size) ?? 360);
    return Array.from({length: 9}, (_, index) => (Math.ceil(cb_data.start / step) + index) * step)
        .filter(tick => tick <= cb_data.end);"""
)


def write_html(scene: Scene, bbox: Bbox | None, file: BinaryIO) -> None:
    projected = ProjectedScene.from_scene(*to_geographic_scene(scene, bbox))
    frame = projected.compute_frame()
    plot, legend = create_plot(projected, frame), scene.build_legend()
    keys = {name: f"layer-{index}" for index, name in enumerate(legend)}
    for cells, polygons in zip(scene.cells, projected.polygons, strict=True):
        xs, ys = polygons.transpose(2, 0, 1).tolist()
        style = {"fill_color": cells.color, "fill_alpha": 0.85, "line_color": "white", "line_width": 0.3}
        if not cells.outlined:
            style |= {"fill_alpha": 1, "line_color": cells.color}
        plot.patches(xs, ys, name=keys[cells.name], **style)
    draw_coastlines(plot, projected.projection, frame)
    stride = _choose_stride([lines for layer, lines in projected.lines.items() if not layer.bold])
    hover_renderers, mark_length = [], projected.get_min_marked_length(frame)
    for layer, lines in projected.lines.items():
        visible = lines if layer.bold else lines.take_lines(np.arange(0, len(lines.track_indices), stride))
        hover_renderers += _draw_layer(plot, layer, visible, frame, mark_length, keys.get(str(layer.name)))
    plot.add_tools(
        HoverTool(renderers=hover_renderers, tooltips="@label", line_policy="interp", visible=False, limit=3)
    )
    variables = {
        "heading": escape_text(scene.title),
        "caption": escape_text(projected.format_caption(frame))
        + (f" One in {stride} is drawn; a .png shows all." if stride > 1 else ""),
        "legend": [(keys[name], escape_text(name), color) for name, color in legend.items()],
        "tile_host": add_base_map(plot, projected.projection),
    }
    template = Path(__file__).with_name("map_template.html").read_text(encoding="utf-8")
    html = file_html(plot, INLINE, escape_text(scene.title), template=template, template_variables=variables)
    file.write(html.encode())


def add_base_map(plot: Any, projection: Projection) -> str:
    """Store the base map in `plot.tags`, for the viewer to opt in. Return its host, or "" if none fits."""
    if projection.kind != "mercator":
        return ""
    plot.tags = [plot.add_tile(_BASE_MAP, alpha=0.55)]
    plot.renderers.pop()
    return f"https://{urlsplit(_BASE_MAP.build_url()).netloc}"


def draw_coastlines(plot: Any, projection: Projection, frame: Frame) -> None:
    if coastlines := project_coastlines(projection, frame):
        xs, ys = ([line[:, axis] for line in coastlines] for axis in (0, 1))
        plot.multi_line(xs, ys, color=COASTLINE_COLOR, line_width=0.8)


def _choose_stride(layers: list[ProjectedTracks]) -> int:
    """Return n such that drawing every n-th line stays within _MAX_POINTS and _MAX_LINES."""
    point_count, line_count = (
        sum(len(lines.xy) for lines in layers),
        sum(len(lines.track_indices) for lines in layers),
    )
    return max(1, math.ceil(point_count / _MAX_POINTS), math.ceil(line_count / _MAX_LINES))


def to_geographic_scene(scene: Scene, bbox: Bbox | None) -> tuple[Scene, Bbox | None]:
    """Transform a scene with a projected CRS to longitude and latitude, so that a base map aligns with it."""
    if not (scene.planar and scene.crs):
        return scene, bbox

    def to_lonlat(xy: Floats) -> Floats:
        return transform_points(xy.reshape(-1, 2), scene.crs, None).reshape(xy.shape)

    def to_geographic(tracks: Tracks) -> Tracks:
        return replace(tracks, xy=to_lonlat(tracks.xy), planar=False)

    layers = [replace(layer, tracks=to_geographic(layer.tracks)) for layer in scene.layers]
    cells = [replace(cell_layer, corners=to_lonlat(cell_layer.corners)) for cell_layer in scene.cells]
    edges = to_lonlat(bbox.sample_edges() if bbox else np.empty((0, 2)))
    points = [edges, *(layer.tracks.xy for layer in layers), *(cell_layer.corners for cell_layer in cells)]
    if not all(np.isfinite(xy).all() for xy in points):  # outside the projection's domain
        return scene, bbox
    if bbox:
        edges[:, 0] = np.unwrap(edges[:, 0], period=360)
        bbox = Bbox(*edges.min(axis=0), *edges.max(axis=0))
    focus = None if scene.focus is None else to_geographic(scene.focus)
    return replace(scene, planar=False, layers=layers, cells=cells, focus=focus), bbox


def create_plot(projected: ProjectedScene, frame: Frame) -> Any:
    """Create an empty map. Its ranges fit two invisible corner points, which preserves the aspect ratio."""
    kind = projected.projection.kind
    left, right, bottom, top = frame.bounds
    wraps = max(-left, right) > math.pi * MAP_RADIUS  # Bokeh's longitude ticks stop at the date line
    zoom = WheelZoomTool(zoom_on_axis=False)
    plot: Any = figure(
        sizing_mode="stretch_both",
        match_aspect=True,
        x_axis_type="mercator" if kind == "mercator" and not wraps else "linear",
        y_axis_type="mercator" if kind == "mercator" else "linear",
        tools=["pan", zoom, "reset", "save"],
        active_scroll=zoom,
        background_fill_color="#fbfbfc",
        outline_line_color="#d9dce3",
    )
    corners = plot.scatter([left, right], [bottom, top], alpha=0)
    plot.x_range, plot.y_range = (DataRange1d(renderers=[corners], range_padding=0) for _ in "xy")
    plot.toolbar.logo = None
    plot.grid.grid_line_color = "#e9ebf0"
    plot.axis.axis_line_color = plot.axis.major_tick_line_color = plot.axis.minor_tick_line_color = None
    plot.axis.major_label_text_color = MUTED_COLOR
    if kind == "mercator" and wraps:
        plot.xaxis.ticker = CustomJSTicker(major_code=_ROUND_LONGITUDES)
        plot.xaxis.formatter = CustomJSTickFormatter(code=_LONGITUDE)
    elif kind in ("north", "south"):
        plot.xaxis.axis_label = f"Metres from the {kind.title()} Pole"
    return plot


def _draw_layer(
    plot: Any, layer: Layer, lines: ProjectedTracks, frame: Frame, mark_length: float, key: str | None
) -> list[Any]:
    """Draw a layer, and return the renderers that show a tooltip."""
    colors = np.broadcast_to(np.array(layer.colors, object), len(layer.tracks))
    width = 1.4 * layer.width

    def make_source(track_indices: Any, **columns: Any) -> ColumnDataSource:
        labels = [escape_text(layer.labels[index]) for index in track_indices]
        return ColumnDataSource({"label": labels, "color": colors[track_indices].tolist(), **columns})

    def draw_markers(track_indices: Any, xy: Floats, angle: Any = None, **style: Any) -> Any:
        data = make_source(
            track_indices, x=xy[:, 0], y=xy[:, 1], angle=np.zeros(len(xy)) if angle is None else angle
        )
        return plot.scatter("x", "y", angle="angle", source=data, name=key, **style)

    def make_line_style(mask: Flags) -> dict[str, Any]:
        selected = lines.take_lines(np.flatnonzero(mask))
        xs, ys = ([path[:, axis] for path in selected.split_lines()] for axis in (0, 1))
        source = make_source(selected.track_indices, xs=xs, ys=ys)
        return {"xs": "xs", "ys": "ys", "source": source, "line_join": "round", "name": key}

    line = make_line_style(~lines.is_gap) | {"line_cap": "round"}
    if layer.bold:
        plot.multi_line(color="white", line_width=1.4 * width, **line)
    renderers = [plot.multi_line(color="color", line_width=width, alpha=layer.opacity, **line)]
    if lines.is_gap.any():
        plot.multi_line(
            color="color", line_dash="dashed", alpha=layer.opacity, **make_line_style(lines.is_gap)
        )
    if len(tiny := lines.find_tiny_lines(frame.size.max() / 300)):
        renderers.append(
            draw_markers(
                lines.track_indices[tiny], lines.xy[lines.offsets[tiny]], color="color", size=3 + width
            )
        )
    if layer.bold or layer.arrows:
        starts, ends, angles = lines.compute_arrows(frame.size.max() / 100)
        track_indices, moving = np.unique(lines.track_indices), ~np.isnan(angles)
        draw_markers(
            track_indices, starts, fill_color="white", line_color="color", line_width=2, size=4 + 1.5 * width
        )
        arrow = {"marker": "triangle", "fill_color": "color", "line_color": "white", "size": 6 + 2.5 * width}
        draw_markers(track_indices[moving], ends[moving], angles[moving] - math.pi / 2, **arrow)
        rows, points, angles = lines.compute_direction_marks(mark_length)
        draw_markers(rows, points, angles - math.pi / 2, **arrow)
    return renderers

"""Draws the lines and cells of a scene on Matplotlib axes."""

from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import to_rgba_array
from matplotlib.path import Path

from contra_db.geometry.tracks import Floats
from contra_db.plotting.coastlines import COASTLINE_COLOR, project_coastlines
from contra_db.plotting.projection import Frame, ProjectedScene, ProjectedTracks, Projection
from contra_db.plotting.scene import Layer
lazy from contra_db.plotting.raster import rasterize_lines

_RASTER_POINTS, _RASTER_LINES = 300_000, 1000  # above both counts, plain lines are rasterized
_ARROW = np.array([1, -1 + 0.8j, -0.5, -1 - 0.8j, 1]) * 0.75


def get_axis_unit(projection: Projection) -> Floats:
    """Return the projected width and height of one axis unit."""
    return projection.degree if projection.kind == "degrees" else np.ones(2)


def draw_layers(axes: Axes, projected: ProjectedScene, frame: Frame, thickness: float = 1) -> None:
    """Draw the layers and set the axes to the frame."""
    scale = get_axis_unit(projected.projection)
    left, right, bottom, top = extent = Frame(frame.center / scale, frame.size / scale).bounds
    for cells, polygons in zip(projected.scene.cells, projected.polygons, strict=True):
        edges: dict[str, Any] = {"edgecolors": "white", "linewidths": 0.4 if len(polygons) < 3000 else 0}
        if not cells.outlined:
            edges = {"edgecolors": cells.color, "linewidths": 0.5}
        axes.add_collection(PolyCollection(list(polygons / scale), facecolors=cells.color, **edges))
    if coastlines := project_coastlines(projected.projection, frame):
        paths = [line / scale for line in coastlines]
        axes.add_collection(
            LineCollection(paths, colors=COASTLINE_COLOR, linewidths=0.6 * thickness, zorder=0.6)
        )
    mark_length = projected.get_min_marked_length(frame)
    plain = {layer: lines for layer, lines in projected.lines.items() if not layer.bold}
    use_raster = (
        sum(len(lines.xy) for lines in plain.values()) > _RASTER_POINTS
        and sum(len(lines.track_indices) for lines in plain.values()) > _RASTER_LINES
    )
    if use_raster:
        _draw_raster(axes, plain, frame, extent)
    for layer, lines in projected.lines.items():
        if layer.bold or not use_raster:
            _draw_lines(axes, replace(layer, width=layer.width * thickness), lines, frame, scale, mark_length)
    axes.set(xlim=(left, right), ylim=(bottom, top), aspect=scale[1] / scale[0])


def _get_rgba(layer: Layer) -> Floats:
    """Return the RGBA colour of each track."""
    names, indices = np.unique(layer.colors, return_inverse=True)
    return np.broadcast_to(to_rgba_array(list(names))[indices], (len(layer.tracks), 4))


def _draw_raster(axes: Axes, layers: dict[Layer, ProjectedTracks], frame: Frame, extent: Any) -> None:
    width, height = (max(1, round(size)) for size in frame.size * (axes.bbox.size / frame.size).min())
    for is_background, alpha in ((True, 0.6), (False, 1)):
        selected = [
            (layer, lines.take_lines(np.flatnonzero(~lines.is_gap)) if lines.is_gap.any() else lines)
            for layer, lines in layers.items()
            if layer.background == is_background
        ]
        if colored_lines := [(lines, _get_rgba(layer)[lines.track_indices]) for layer, lines in selected]:
            pixels = rasterize_lines(colored_lines, frame, width, height)
            axes.imshow(pixels, origin="lower", extent=extent, interpolation="nearest", alpha=alpha, zorder=1)


def _draw_lines(
    axes: Axes, layer: Layer, lines: ProjectedTracks, frame: Frame, scale: Floats, mark_length: float
) -> None:
    xy, colors = lines.xy / scale, _get_rgba(layer)
    paths, line_colors = np.split(xy, lines.offsets[1:-1]), colors[lines.track_indices]
    rounded: dict[str, Any] = {"capstyle": "round", "joinstyle": "round", "zorder": 2}
    solid, gaps = (list(compress(paths, mask)) for mask in (~lines.is_gap, lines.is_gap))
    if layer.bold:
        axes.add_collection(LineCollection(solid, colors="white", linewidths=layer.width * 1.35, **rounded))
    style: dict[str, Any] = {"linewidths": layer.width, "alpha": layer.opacity}
    style["colors"] = line_colors[~lines.is_gap]
    axes.add_collection(LineCollection(solid, **rounded | style))
    if gaps:
        style |= {
            "colors": line_colors[lines.is_gap],
            "linewidths": min(layer.width, 1),
            "linestyles": "dashed",
        }
        axes.add_collection(LineCollection(gaps, **rounded | style))
    if len(tiny := lines.find_tiny_lines(frame.size[0] / 300)):
        (x, y), area = xy[lines.offsets[tiny]].T, (2.5 + layer.width) ** 2
        axes.scatter(x, y, area, line_colors[tiny], alpha=max(0.6, layer.opacity), linewidths=0, zorder=2)
    if layer.bold or layer.arrows:
        starts, ends, angles = lines.compute_arrows(frame.size[0] / 100)
        _draw_ends(
            axes, starts / scale, ends / scale, angles, colors[np.unique(lines.track_indices)], layer.width
        )
        rows, points, angles = lines.compute_direction_marks(mark_length)
        _draw_arrowheads(axes, points / scale, angles, colors[rows], 3 + 1.7 * layer.width)


def _draw_ends(
    axes: Axes, starts: Floats, ends: Floats, angles: Floats, colors: Floats, width: float
) -> None:
    """Draw a ring at each track's start and, if it moves, an arrowhead at its end."""
    size, moving = 2.5 + 1.7 * width, ~np.isnan(angles)
    x, y = starts.T
    axes.scatter(x, y, (0.8 * size) ** 2, "white", edgecolors=colors.tolist(), linewidths=size / 5, zorder=3)
    _draw_arrowheads(axes, ends[moving], angles[moving], colors[moving], size)


def _draw_arrowheads(axes: Axes, points: Floats, angles: Floats, colors: Floats, size: float) -> None:
    x, y = points.T
    heads = axes.scatter(x, y, size**2, colors, edgecolors="white", linewidths=0.5, zorder=3)
    rotated = _ARROW * np.exp(1j * angles[:, None])
    heads.set_paths([Path(np.column_stack([arrow.real, arrow.imag]), closed=True) for arrow in rotated])

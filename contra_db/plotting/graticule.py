"""Draws the ticks, grid lines and scale bar of a map."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import AutoLocator, MaxNLocator

from contra_db.geometry.tracks import Floats
from contra_db.plotting.projection import MAP_RADIUS, Frame, Projection, to_latitude, to_northing
from contra_db.plotting.scene import MUTED_COLOR, TEXT_COLOR, format_length

_GRID: dict[str, Any] = {"color": "#e9ebf0", "linewidth": 0.6}
_MAX_DISTORTION = 1.15  # a scale bar is drawn only if the scale varies by less than this factor


def draw_graticule(axes: Axes, projection: Projection, frame: Frame) -> None:
    left, right, bottom, top = frame.bounds
    if projection.kind == "plane":
        axes.xaxis.set_major_locator(AutoLocator())
        axes.yaxis.set_major_locator(AutoLocator())
        axes.ticklabel_format(useOffset=False, scilimits=(-5, 8))
    elif projection.kind == "degrees":  # these locators update when the user zooms
        for axis, inches in zip(
            (axes.xaxis, axes.yaxis), np.array(axes.bbox.size) / axes.figure.dpi, strict=True
        ):
            axis.set_major_locator(MaxNLocator(max(2, int(inches)), steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter(lambda value, position: _format_longitude(value))
        axes.yaxis.set_major_formatter(lambda value, position: _format_latitude(value))
    elif projection.kind == "mercator":
        lons = _choose_ticks(math.degrees(left / MAP_RADIUS), math.degrees(right / MAP_RADIUS))
        lats = _choose_ticks(*to_latitude(np.array([bottom, top])))
        axes.set_xticks(np.radians(lons) * MAP_RADIUS, map(_format_longitude, lons))
        axes.set_yticks(to_northing(lats), map(_format_latitude, lats))
    else:
        axes.set(xticks=[], yticks=[])
        _draw_polar_grid(axes, projection, frame)
    if projection.kind != "plane":
        draw_scale_bar(axes, projection, frame)
    axes.grid(**_GRID)
    axes.set_axisbelow(True)
    axes.tick_params(length=0, labelsize=8, labelcolor=MUTED_COLOR)


def _choose_ticks(low: float, high: float) -> Floats:
    steps = [1, 3, 6, 10] if high - low > 120 else [1, 2, 5, 10]
    values = np.asarray(MaxNLocator(7, steps=steps).tick_values(low, high))
    return values[(low <= values) & (values <= high)]


def _format_longitude(value: float) -> str:
    return _format_degrees((value + 180) % 360 - 180, "EW")


def _format_latitude(value: float) -> str:
    return _format_degrees(value, "NS")


def _format_degrees(value: float, hemispheres: str) -> str:
    value = round(value, 9)
    return f"{abs(value):.11g}°{'' if abs(value) in (0, 180) else hemispheres[int(value < 0)]}"


def _draw_polar_grid(axes: Axes, projection: Projection, frame: Frame) -> None:
    """Draw the parallels and meridians of a polar view."""
    sign = 1 if projection.kind == "north" else -1
    nearest, furthest = _compute_colatitude_range(frame)
    longitudes = np.linspace(-180, 180, 3601)
    for colatitude in _choose_ticks(nearest, furthest):
        ring = projection.project_points(
            np.column_stack([longitudes, np.full(len(longitudes), sign * (90 - colatitude))])
        )
        axes.plot(*ring.T, zorder=0, **_GRID)
        inside = ring[(np.abs(ring - frame.center) < 0.45 * frame.size).all(axis=1)]
        if len(inside):
            x, y = inside[len(inside) // 2]
            axes.text(x, y, _format_latitude(sign * (90 - colatitude)), size=7, color=MUTED_COLOR)
    for lon in range(0, 360, 30):
        axes.plot(
            *projection.project_points(np.array([(lon, sign * 90), (lon, sign * (90 - furthest))])).T,
            zorder=0,
            **_GRID,
        )
    axes.set_xlabel(
        f"From above the {projection.kind.title()} Pole; longitude 0° points {'down' if sign > 0 else 'up'}",
        color=MUTED_COLOR,
        size=8,
    )


def _compute_colatitude_range(frame: Frame) -> Floats:
    offset = np.abs(frame.center)
    radii = np.hypot(*np.array([(offset - frame.size / 2).clip(0), offset + frame.size / 2]).T)
    return np.degrees(2 * np.arctan(radii / (2 * MAP_RADIUS)))


def _sample_scales(projection: Projection, frame: Frame) -> Floats:
    """Return the true length of one map unit at points across `frame`."""
    northings = np.linspace(frame.low[1], frame.high[1], 5)
    match projection.kind:
        case "plane":
            return np.ones(1)
        case "degrees":
            return np.cos(northings / MAP_RADIUS) * projection.degree[1] / projection.degree[0]
        case "mercator":
            return 1 / np.cosh(northings / MAP_RADIUS)
    return np.cos(np.radians(_compute_colatitude_range(frame)) / 2) ** 2


def draw_scale_bar(axes: Axes, projection: Projection, frame: Frame, font_size: float = 8) -> None:
    """Draw a scale bar, if one scale holds across `frame`."""
    scales = _sample_scales(projection, frame)
    if scales.min() <= 0 or scales.max() > _MAX_DISTORTION * scales.min():
        return
    frame_metres = frame.size[0] * scales.mean()
    power = 10 ** math.floor(math.log10(frame_metres / 5))
    metres = max(digit * power for digit in (1, 2, 5) if digit * power <= frame_metres / 4.99)
    fraction, label = metres / frame_metres, format_length(metres, projection.kind == "plane")
    # The bar is in map coordinates, so it stays correct when the user zooms.
    (left, right), (bottom, top) = axes.get_xlim(), axes.get_ylim()
    xs, y = left + (right - left) * np.array([0.03, 0.03 + fraction]), bottom + 0.03 * (top - bottom)
    axes.plot(xs, [y, y], color=TEXT_COLOR, zorder=4, linewidth=font_size / 5, solid_capstyle="butt")
    axes.annotate(
        label, (xs.mean(), y), (0, 3), textcoords="offset points", ha="center", size=font_size, zorder=4
    )

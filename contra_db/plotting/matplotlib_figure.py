"""Renders a scene as a Matplotlib figure: title, map, and a legend or panels."""

import math
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import takewhile
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from matplotlib import font_manager, style
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path
lazy from matplotlib import pyplot

from contra_db.geometry.tracks import Floats
from contra_db.plotting import graticule, matplotlib_layers
from contra_db.plotting.projection import Frame, ProjectedScene
from contra_db.plotting.scene import MUTED_COLOR, TEXT_COLOR, Scene, escape_text
from contra_db.plotting.target import PlotTarget

_DPI = 130
_LEFT, _RIGHT, _TOP, _BOTTOM, _GAP, _PANEL_TITLE = 0.85, 0.3, 0.95, 0.5, 0.14, 0.24  # inches
_MAP_AREA, _MIN_PANEL_WIDTH, _MIN_PAGE_WIDTH = 46, 1.4, 7  # square inches, and inches
_NAME_WIDTH, _LEGEND_HANDLE, _LEGEND_ROW = 4.0, 0.5, 0.21  # inches
_LEGEND_ENTRIES, _LEGEND_FONT_SIZE = 24, 8.5
_CONTEXT_LINES = 400  # background lines per panel
_CJK_FONTS = "Noto Sans CJK JP", "WenQuanYi Zen Hei", "Microsoft YaHei", "Malgun Gothic", "Arial Unicode MS"


class Box(NamedTuple):
    """A rectangle in inches from the top left of the page."""

    left: float
    top: float
    width: float
    height: float


def write_figure(scene: Scene, target: PlotTarget, file: BinaryIO, format: str) -> None:
    figure = Figure(dpi=_DPI)
    with _apply_style(keep_unicode=format == "svg") as fitter:
        _draw_page(figure, ProjectedScene.from_scene(scene, target.bbox), fitter)
        figure.savefig(file, format=format, metadata={"Date": None} if format == "svg" else None)


def show_figure(scene: Scene, target: PlotTarget) -> Figure:
    """Draw to a pyplot figure. The axes use the collection's coordinates, so users can add layers."""
    projected, axes = ProjectedScene.from_scene(scene, target.bbox, degrees=True), target.axes
    # Create the figure outside the style context, which would revert a backend's start-up settings.
    figure: Any = pyplot.figure() if axes is None else axes.get_figure(root=True)
    with _apply_style(keep_unicode=False) as fitter:
        if axes is None:
            _draw_page(figure, projected, fitter)
        else:
            _draw_on_axes(axes, projected, fitter)
    if "inline" in pyplot.get_backend():
        figure._repr_mimebundle_ = partial(_close_figure, figure)
    return figure


def _close_figure(figure: Figure, **options: Any) -> None:
    """Close a figure that is a notebook cell's value; the notebook would otherwise display it twice."""
    pyplot.close(figure)


# Text


class _TextFitter:
    """Escapes and truncates user text. A character that no font has is escaped, to stay distinguishable."""

    def __init__(self, fonts: list[str], keep_unicode: bool) -> None:
        files = [] if keep_unicode else map(font_manager.findfont, fonts)
        self._code_points = {code for file in files for code in font_manager.get_font(file).get_charmap()}

    def escape_text(self, text: str) -> str:
        return escape_text(
            text,
            lambda character: (
                character.isprintable() and (not self._code_points or ord(character) in self._code_points)
            ),
        )

    def measure_width(self, text: str, font_size: float, weight: Any = "normal") -> float:
        """Return the width in inches, with a margin for a viewer's wider font."""
        font = font_manager.FontProperties(size=font_size, weight=weight)
        return text_to_path.get_text_width_height_descent(text, font, ismath=False)[0] / 72 * 1.04

    def fit_text(self, text: str, inches: float, font_size: float, weight: Any = "normal") -> str:
        """Truncate in the middle, since long ids tend to differ at the ends.

        The figures after " · " are never cut: the last ones are omitted if they leave too little width.
        """
        text = self.escape_text(text)
        name, dot, suffix = text.rpartition(" · ")
        while name and suffix:
            if (available_width := inches - self.measure_width(dot + suffix, font_size, weight)) > inches / 5:
                return self._truncate_text(name, available_width, font_size, weight) + dot + suffix
            suffix = suffix.rpartition(", ")[0]
        return self._truncate_text(text, inches, font_size, weight)

    def _truncate_text(self, text: str, inches: float, font_size: float, weight: Any) -> str:
        char_count = min(len(text), 300)
        while True:
            short = (
                text
                if char_count == len(text)
                else f"{text[: char_count // 2]}…{text[-(char_count - char_count // 2) :]}"
            )
            if (width := self.measure_width(short, font_size, weight)) <= inches or char_count <= 4:
                return short
            char_count = max(4, min(char_count - 1, int(char_count * inches / width)))

    def wrap_text(self, text: str, inches: float, font_size: float) -> str:
        """Wrap to at most two lines."""
        lines = textwrap.wrap(self.escape_text(text), max(20, int(inches * 120 / font_size)))
        lines[1:] = [" ".join(lines[1:])] if lines[1:] else []
        return "\n".join(self.fit_text(line, inches, font_size) for line in lines)

    def fit_headings(self, names: list[str], inches: float) -> tuple[list[str], float]:
        """Return the panel headings and one font size for all. A heading that is too wide is truncated."""
        widest = max(self.measure_width(self.escape_text(name), 10) for name in names) / 10
        font_size = float(np.clip(0.98 * inches / widest, 5.5, 9.5))
        return [self.fit_text(name, inches, font_size) for name in names], font_size

    def fit_legend_names(self, names: list[str], inches: float) -> list[str]:
        """Truncate legend names. Names that would become equal are shown from their first difference."""
        short = [self.fit_text(name, inches, _LEGEND_FONT_SIZE) for name in names]
        labels = []
        for name, text in zip(names, short, strict=True):
            collisions = [other for other, other_text in zip(names, short, strict=True) if other_text == text]
            prefix = takewhile(lambda characters: len(set(characters)) == 1, zip(*collisions, strict=False))
            skipped = len(list(prefix)) - 4 if len(collisions) > 1 else 0
            labels.append(
                self.fit_text(f"…{name[skipped:]}", inches, _LEGEND_FONT_SIZE) if skipped > 0 else text
            )
        return labels


@contextmanager
def _apply_style(keep_unicode: bool) -> Iterator[_TextFitter]:
    """Apply the plot style. SVG output can keep any character, since the viewer supplies the fonts."""
    installed = font_manager.get_font_names()
    fonts = ["DejaVu Sans", *(name for name in _CJK_FONTS if name in installed)]
    settings: dict[Any, Any] = {
        "font.family": fonts,
        "font.size": 9,
        "text.color": TEXT_COLOR,
        "text.parse_math": False,  # an id may contain $
        "svg.fonttype": "none",
        "svg.hashsalt": "contra-db",
    }
    with style.context(["default", settings]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield _TextFitter(fonts, keep_unicode)


# The page


def _draw_page(figure: Figure, projected: ProjectedScene, fitter: _TextFitter) -> None:
    """Lay out and draw a full page, which grows to fit the legend or the panels."""
    scene, frame = projected.scene, projected.compute_frame()
    aspect = float(np.clip(frame.size[0] / frame.size[1], *((0.25, 5) if projected.bbox else (0.8, 2.4))))
    area = _MAP_AREA * (2 if len(scene.panels) > 20 else 1)
    frame, height = frame.expand_to_aspect(aspect), math.sqrt(area / aspect)
    main = Box(_LEFT, _TOP, height * aspect, height)
    names = [name for name in scene.panels if projected.select_panel(name).lines]
    panels = _compute_panel_boxes(main, len(names))
    legend = [] if panels else _build_legend(projected, fitter, _NAME_WIDTH)
    legend_width = max(
        (_LEGEND_HANDLE + fitter.measure_width(str(line.get_label()), _LEGEND_FONT_SIZE) for line in legend),
        default=0,
    )
    right = max(_MIN_PAGE_WIDTH, *(box.left + box.width + legend_width + _RIGHT for box in [main, *panels]))
    bottom = _TOP + max(height, _LEGEND_ROW * len(legend)) + _BOTTOM
    bottom = max([bottom, *(box.top + box.height + _RIGHT for box in panels)])
    figure.set(layout_engine="none", size_inches=(right, bottom), facecolor="white")
    left, available_width = _LEFT / right, right - _LEFT - _RIGHT
    title = fitter.fit_text(scene.title, available_width, 14, "bold")
    caption = fitter.wrap_text(projected.format_caption(frame), available_width, 9)
    figure.text(left, 1 - 0.4 / bottom, title, size=14, weight="bold")
    figure.text(left, 1 - 0.52 / bottom, caption, color=MUTED_COLOR, va="top")
    axes = _add_axes(figure, main)
    _draw_map(axes, projected, frame)
    _draw_legend(axes, legend, _LEGEND_FONT_SIZE, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    context = _sample_background(projected) if panels else []
    headings, font_size = fitter.fit_headings(names, panels[0].width + _GAP / 2) if panels else ([], 0)
    for name, heading, box in zip(names, headings, panels, strict=True):
        panel = _add_axes(figure, box)
        _draw_panel(panel, box, projected.select_panel(name), frame, context)
        panel.set_title(heading, loc="left", size=font_size, pad=4, y=1)
    figure.sca(axes)


def _draw_on_axes(axes: Axes, projected: ProjectedScene, fitter: _TextFitter) -> None:
    """Draw only the map on the user's axes. Without a bbox, their existing content stays in view."""
    width, height = np.array(axes.bbox.size) / axes.figure.dpi
    frame = projected.compute_frame()
    if not projected.bbox and axes.has_data():
        current_limits = np.column_stack(
            [axes.get_xlim(), axes.get_ylim()]
        ) * matplotlib_layers.get_axis_unit(projected.projection)
        corners = np.vstack([current_limits, frame.low, frame.high])
        frame = Frame((corners.min(axis=0) + corners.max(axis=0)) / 2, np.ptp(corners, axis=0))
    elif not projected.bbox:
        frame = frame.expand_to_aspect(width / height)
    _draw_map(axes, projected, frame)
    if not axes.get_title():
        axes.set_title(fitter.fit_text(projected.scene.title, width, 10), size=10)
    if not axes.get_xlabel():
        axes.set_xlabel(
            fitter.wrap_text(projected.format_caption(frame), width, 8), size=8, color=MUTED_COLOR
        )
    font_size = 6.5
    available_width = width / 2 * _LEGEND_FONT_SIZE / font_size  # names are measured at the default size
    legend = _build_legend(projected, fitter, available_width, max(2, int(0.6 * height / _LEGEND_ROW)))
    _draw_legend(
        axes,
        legend,
        font_size,
        loc=_find_emptiest_corner(projected, frame),
        framealpha=0.85,
        edgecolor="none",
    )


def _find_emptiest_corner(projected: ProjectedScene, frame: Frame) -> str:
    """Choose the legend's corner. Matplotlib's loc="best" ignores line collections."""
    points = np.vstack([frame.center, *_sample_background(projected)])
    counts = np.histogramdd(points, bins=2, range=[frame.bounds[:2], frame.bounds[2:]])[0]
    corners = "upper left", "lower right", "upper right"  # the scale bar is in the lower left
    return corners[counts.ravel()[1:].argmin()]


def _draw_map(axes: Axes, projected: ProjectedScene, frame: Frame) -> None:
    matplotlib_layers.draw_layers(axes, projected, frame)
    if projected.lines or projected.bbox:
        graticule.draw_graticule(axes, projected.projection, frame)
    if not projected.lines:
        axes.text(
            0.5, 0.5, "Nothing to draw", ha="center", size=12, color=MUTED_COLOR, transform=axes.transAxes
        )


def _build_legend(
    projected: ProjectedScene, fitter: _TextFitter, inches: float, max_entries: int = _LEGEND_ENTRIES
) -> list[Line2D]:
    colors = projected.scene.build_legend()
    if len(colors) > max_entries:
        colors = dict(list(colors.items())[: max_entries - 1]) | {
            f"and {len(colors) - max_entries + 1:,} more": "none"
        }
    return [
        Line2D([], [], label=name, color=colour, linewidth=4, solid_capstyle="round")
        for name, colour in zip(fitter.fit_legend_names(list(colors), inches), colors.values(), strict=True)
    ]


def _draw_legend(axes: Axes, entries: list[Line2D], font_size: float, **placement: Any) -> None:
    if entries:
        names = [str(entry.get_label()) for entry in entries]
        axes.legend(entries, names, labelspacing=0.7, handlelength=1.3, fontsize=font_size, **placement)


def _add_axes(figure: Figure, box: Box) -> Axes:
    (left, top, width, height), (page_width, page_height) = box, figure.get_size_inches()
    axes = figure.add_axes(
        (left / page_width, 1 - (top + height) / page_height, width / page_width, height / page_height)
    )
    axes.set(xticks=[], yticks=[], facecolor="#fbfbfc")
    axes.spines[:].set_color("#d9dce3")
    return axes


# Panels


def _compute_panel_boxes(main: Box, count: int) -> list[Box]:
    """Lay out `count` panels in a grid to the right of the map, or below a wide map."""
    if not count:
        return []
    left, top, width, height = main
    aspect = width / height
    if aspect > 1.5:
        columns = min(6, max(2, math.ceil(math.sqrt(count))))
        size = (width + _GAP) / columns - _GAP
        top += height + _BOTTOM + _PANEL_TITLE
    else:
        rows, spacing = max(2, round(math.sqrt(count))), _PANEL_TITLE + _GAP / 2
        columns = math.ceil(count / rows)
        size = max(_MIN_PANEL_WIDTH, ((height + spacing) / rows - spacing) * aspect)
        left += width + 2 * _GAP
    x_step, y_step = size + _GAP, size / aspect + _PANEL_TITLE + _GAP / 2
    return [
        Box(left + index % columns * x_step, top + index // columns * y_step, size, size / aspect)
        for index in range(count)
    ]


def _sample_background(projected: ProjectedScene) -> list[Floats]:
    """Return a subsample of all lines, as the background of each panel."""
    stride = sum(len(lines.track_indices) for lines in projected.lines.values()) // _CONTEXT_LINES + 1
    spans = (
        (lines, index)
        for lines in projected.lines.values()
        for index in range(0, len(lines.track_indices), stride)
    )
    paths = [lines.xy[lines.offsets[index] : lines.offsets[index + 1]] for lines, index in spans]
    return [line[:: len(line) // 100 + 1] for line in paths]


def _draw_panel(axes: Axes, box: Box, projected: ProjectedScene, frame: Frame, context: list[Floats]) -> None:
    """Draw a panel in the main map's frame, unless its tracks would be too small or outside it."""
    panel_frame = projected.compute_frame().expand_to_aspect(box.width / box.height)
    if (
        panel_frame.size[0] < frame.size[0] / 2.5
        or (np.abs(panel_frame.center - frame.center) > frame.size / 2).any()
    ):
        frame = Frame(panel_frame.center, panel_frame.size * 1.2)
    paths = [line / matplotlib_layers.get_axis_unit(projected.projection) for line in context]
    axes.add_collection(LineCollection(paths, colors="#e8eaee", linewidths=0.5, zorder=0, rasterized=True))
    matplotlib_layers.draw_layers(axes, projected, frame, min(0.85, 0.45 + box.width / 6))
    graticule.draw_scale_bar(axes, projected.projection, frame, font_size=6)

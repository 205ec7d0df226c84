"""Draws an evaluation as line charts, like figures 4 to 15 of the paper."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

lazy from matplotlib import pyplot
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure
lazy from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from contra_db.analysis.evaluation.config import DEFAULT_MEASURES
from contra_db.analysis.evaluation.result import CONDITIONS, Evaluation, Row
from contra_db.export.tables import open_atomic, resolve_format
from contra_db.measures import MEASURES
from contra_db.plotting.target import validate_plot_path

_FORMATS = "png", "svg", "pdf"
_COLUMNS, _PANEL_INCHES = 4, (3.5, 2.9)
_MEASURES = list(dict.fromkeys([*DEFAULT_MEASURES, *MEASURES]))  # fixes each measure's style
_CONDITION_LINES = dict(zip(CONDITIONS, ("k.-", "k.--", "k.-.", "k.:", "kx-", "k+-"), strict=True))
_MARKERS = "os^vDPX<>*hpd"
_LOG_SPAN = 5  # an axis whose max / min exceeds this is logarithmic
_SCORES = {
    "precision": "Precision",
    "mean_rank": "Mean rank",
    "deviation": "Mean deviation",
    "seconds": "Seconds",
}


class Panel(NamedTuple):
    """One chart. `x` and `y` are columns of its rows, and an `x` of "measure" gives bars.

    `lines` returns the label of a row's line, where lines are conditions and not measures.
    """

    title: str
    rows: list[Row]
    x: str
    x_label: str
    y: str
    lines: Callable[[Row], str] | None = None


def validate_chart_path(path: Path) -> Path:
    return validate_plot_path(path, _FORMATS)


def draw_charts(path: Path | None, evaluation: Evaluation) -> None:
    """Write the charts to `path`, or to a new pyplot figure if it is None."""
    chart_panels = list(iter_panels(evaluation))
    columns = min(_COLUMNS, len(chart_panels))
    rows, (width, height) = -(-len(chart_panels) // columns), _PANEL_INCHES
    figure = Figure() if path else pyplot.figure()
    figure.set(size_inches=(width * columns + 1.5, height * rows + 0.4), layout_engine="constrained")
    legend: dict[str, Any] = {}
    for index, panel in enumerate(chart_panels, 1):
        axes = figure.add_subplot(rows, columns, index)
        axes.set_title(panel.title, fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
        if panel.x == "measure":
            _draw_bars(axes, panel)
        else:
            _draw_lines(axes, panel)
            _draw_axes(axes, panel)
        legend |= {str(line.get_label()): line for line in axes.lines}
    if legend:
        figure.legend(legend.values(), legend.keys(), loc="outside right upper", frameon=False, fontsize=9)
    figure.supxlabel(evaluation.describe_sample(), fontsize=9, color="#555555", wrap=True)
    if path:
        with open_atomic(path) as file:
            figure.savefig(file, format=resolve_format(path, None, _FORMATS), dpi=100)


def iter_panels(evaluation: Evaluation) -> Iterator[Panel]:
    self_rows, cross = evaluation.select_rows("self"), evaluation.select_rows("cross")
    tested = [name for name in dict.fromkeys(row.condition for row in self_rows) if name != "clean"]

    def get_level_label(name: str) -> str:
        unit = evaluation.unit.strip() or "units"
        return f"Noise ({unit})" if name == "noise" else "Share of points dropped"

    for name in ["clean"] if self_rows == evaluation.rows and not tested else tested:
        single_level = name in ("clean", "sketch")
        rows = [
            row
            for row in self_rows
            if row.condition == name or (row.condition == "clean" and not single_level)
        ]
        for score in ("precision", "mean_rank"):
            if single_level:
                yield Panel(evaluation.describe_condition(rows[0]).capitalize(), rows, "measure", "", score)
            else:
                yield Panel(CONDITIONS[name].capitalize(), rows, "level", get_level_label(name), score)
    for name in dict.fromkeys(row.condition for row in cross):
        rows = [row for row in cross if row.condition == name]
        yield Panel(
            f"Cross-similarity, {CONDITIONS[name]}", rows, "level", get_level_label(name), "deviation"
        )
    for (setting, measure), rows in evaluation.group_sweeps().items():
        title = f"{setting} for {measure}" if measure else "Collection size"
        for score in ("precision", "mean_rank"):
            yield Panel(
                title, rows, "value", setting, score, evaluation.describe_condition if measure else None
            )
    standard = evaluation.select_rows("standard")
    for name in dict.fromkeys(row.condition for row in standard):
        rows = [row for row in standard if row.condition == name]
        yield Panel(f"Standard, {evaluation.describe_condition(rows[0])}", rows, "measure", "", "mean_rank")
    if timed := evaluation.select_rows("time"):
        yield Panel("Running time on one thread", timed, "value", "pairs", "seconds")


def _draw_lines(axes: Axes, panel: Panel) -> None:
    lines: dict[str, list[Row]] = {}
    for row in panel.rows:
        lines.setdefault(panel.lines(row) if panel.lines else row.measure, []).append(row)
    for label, rows in lines.items():
        x, y = ([getattr(row, column) for row in rows] for column in (panel.x, panel.y))
        plot = partial(axes.plot, x, y, label=label, markersize=4, linewidth=1.3)
        if panel.lines:
            plot(_CONDITION_LINES[rows[0].condition])
        else:
            plot(**_get_style(label))


def _draw_bars(axes: Axes, panel: Panel) -> None:
    labels, scores = zip(*((row.measure, getattr(row, panel.y)) for row in panel.rows), strict=True)
    bars = axes.barh(labels, scores, color=[_get_style(label)["color"] for label in labels])
    axes.bar_label(bars, fmt="{:.3g}", fontsize=8, padding=2)
    axes.set(xlabel=_SCORES[panel.y], xticks=[], xlim=(0, 1.2 * max(scores) or 1))
    axes.tick_params(labelsize=8)
    axes.invert_yaxis()


def _get_style(label: str) -> dict[str, Any]:
    """Return a measure's line style. Contra with the other `bridge` setting is lighter and dashed."""
    if label not in _MEASURES:
        return _get_style("contra") | {"color": "#8fbbda", "linestyle": "--"}
    index = _MEASURES.index(label)
    zorder = 2 + 1 / (1 + index)  # the first measures are drawn on top
    return {"color": f"C{index}", "marker": _MARKERS[index % len(_MARKERS)], "zorder": zorder}


def _draw_axes(axes: Axes, panel: Panel) -> None:
    axes.set(xlabel=panel.x_label, ylabel=_SCORES[panel.y])
    axes.grid(alpha=0.25)
    short_labels = max(getattr(row, panel.x) for row in panel.rows) < 100
    axes.xaxis.set_major_locator(MaxNLocator(7 if short_labels else 4, steps=[1, 2, 5, 10]))
    for axis, scale, column, may_be_log in (
        (axes.xaxis, axes.set_xscale, panel.x, panel.lines is not None),
        (axes.yaxis, axes.set_yscale, panel.y, panel.y != "precision"),
    ):
        values = [value for row in panel.rows if (value := getattr(row, column)) is not None]
        if may_be_log and values and 0 < _LOG_SPAN * min(values) < max(values):
            scale("log")
            axis.set_major_locator(LogLocator(subs=(1, 2, 5) if max(values) < 300 * min(values) else (1,)))
            axis.set_minor_locator(NullLocator())
        axis.set_major_formatter("{x:,g}")

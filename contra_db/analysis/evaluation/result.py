"""The scores of an evaluation, as a table and as a text report."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import pyarrow as pa

from contra_db.analysis.evaluation.recommendation import Recommendation
from contra_db.analysis.evaluation.sample import Sample

CONDITIONS = {
    "clean": "clean",
    "drop_both": "dropped on both sides",
    "drop_one": "dropped on one side",
    "noise": "noise",
    "sketch": "sketch",
    "drop_inner": "dropped between the ends",
}
_SCHEMA = pa.schema(
    {"experiment": pa.string(), "measure": pa.string(), "condition": pa.string(), "level": pa.float64()}
    | {"setting": pa.string()}
    | dict.fromkeys(["value", "precision", "mean_rank", "deviation", "seconds"], pa.float64())
)


class Row(NamedTuple):
    experiment: str  # self, cross, time, sweep or standard
    measure: str
    condition: str
    level: float
    setting: str | None = None  # the swept setting, or "pairs" for timing
    value: float | None = None
    precision: float | None = None
    mean_rank: float | None = None
    deviation: float | None = None
    seconds: float | None = None


@dataclass(frozen=True, repr=False)
class Evaluation:
    """The result of `Database.evaluate`. Printing it gives the report.

    Attributes
    ----------
    table : pyarrow.Table
        Every score: experiment, measure, condition, level, setting, value, precision, mean_rank,
        deviation and seconds.
    recommendation : Recommendation
        The best measure and its settings.
    """

    rows: list[Row]
    recommendation: Recommendation
    sample: Sample
    seed: int

    @cached_property
    def table(self) -> pa.Table:
        return pa.Table.from_pylist([row._asdict() for row in self.rows], _SCHEMA)

    @property
    def unit(self) -> str:
        return "" if self.sample.tracks.planar else " m"

    def select_rows(self, experiment: str) -> list[Row]:
        return [row for row in self.rows if row.experiment == experiment]

    def group_sweeps(self) -> dict[tuple[str, str | None], list[Row]]:
        """Group the sweep rows by (setting, measure). The sweep of trips has the measure None."""
        sweeps: dict[tuple[str, str | None], list[Row]] = {}
        for row in self.select_rows("sweep"):
            measure = None if row.setting == "trips" else row.measure
            sweeps.setdefault((str(row.setting), measure), []).append(row)
        return sweeps

    def describe_condition(self, row: Row) -> str:
        """Describe a row's condition, such as "30% dropped on one side"."""
        if row.condition == "sketch":
            return f"sketch within {row.level:,g}{self.unit}"
        amount = f"{row.level:,g}{self.unit} " if row.condition == "noise" else f"{row.level:.0%} "
        return (amount if row.level else "") + CONDITIONS[row.condition]

    def describe_sample(self) -> str:
        """Describe the sample that was tested."""
        sample = self.sample
        text = (
            f"Tested {sample.trips:,} of the {sample.eligible:,} trips with {sample.min_points} or more "
            f"points, {sample.queries:,} of them as queries; seed {self.seed}."
        )
        if sample.shortened:
            text += f" Trips cut to a stretch of {sample.max_points:,} points: {sample.shortened:,}."
        return text

    def __repr__(self) -> str:
        scores = "precision / mean rank"
        parts = [
            self.describe_sample(),
            _format_pivot_table(
                f"Self-similarity: {scores}", self.select_rows("self"), self.describe_condition, _get_measure
            ),
            _format_pivot_table(
                "Cross-similarity: mean deviation",
                self.select_rows("cross"),
                self.describe_condition,
                _get_measure,
            ),
            _format_pivot_table(
                "Running time: seconds on one thread", self.select_rows("time"), _format_value, _get_measure
            ),
        ]
        if rows := self.select_rows("standard"):
            title = f"Standard benchmark among {rows[0].value:,.0f} trips: {scores}"
            parts.append(_format_pivot_table(title, rows, self.describe_condition, _get_measure))
        for (setting, measure), rows in self.group_sweeps().items():
            title = f"Sweep of {setting} {f'for {measure}' if measure else 'on clean data'}: {scores}"
            parts.append(
                _format_pivot_table(
                    title, rows, _format_value, self.describe_condition if measure else _get_measure
                )
            )
        return "\n\n".join(filter(None, [*parts, str(self.recommendation)]))


def _get_measure(row: Row) -> str:
    return row.measure


def _format_value(row: Row) -> str:
    return f"{row.setting} {row.value:,.10g}"


def _format_score(row: Row) -> str:
    if row.mean_rank is not None:
        decimals = sum(row.mean_rank < limit for limit in (9.995, 99.95))  # three digits
        return f"{row.precision:.3f} / {row.mean_rank:.{decimals}f}"
    number = row.deviation if row.seconds is None else row.seconds
    return "-" if number is None else f"{number:.4f}"


def _format_pivot_table(
    title: str, rows: list[Row], get_row_label: Callable[[Row], str], get_column_label: Callable[[Row], str]
) -> str:
    if not rows:
        return ""
    cells = {(get_row_label(row), get_column_label(row)): _format_score(row) for row in rows}
    row_labels = dict.fromkeys(map(get_row_label, rows))
    headers = list(dict.fromkeys(map(get_column_label, rows)))
    lines = [
        ["", *headers],
        *([label, *(cells[label, header] for header in headers)] for label in row_labels),
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    padded = ("  ".join(map(str.ljust, line, widths, strict=True)).rstrip() for line in lines)
    return "\n".join([title, *padded])

"""Recommends a measure from the scores, and formats the commands that use it."""

import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from contra_db.analysis.evaluation.config import GRID_SETTINGS
from contra_db.analysis.evaluation.metrics import compute_precision
from contra_db.collection.snapshot import Snapshot
from contra_db.geometry.tracks import Floats
from contra_db.measures import Metric

_STANDARD_ERRORS = 2
_MIN_GAIN = 0.005  # smallest gain in precision that justifies a change
_MIN_USEFUL_PRECISION = 0.2  # below this, first ranks are mostly random


class Candidate(NamedTuple):
    metric: Metric
    ranks: Floats  # conditions x queries


class _CandidateComparator:
    """Compares candidates by precision, or by mean rank if none finds many twins."""

    def __init__(self, candidates: list[Candidate]) -> None:
        self.by_rank = (
            max(compute_precision(candidate.ranks) for candidate in candidates) < _MIN_USEFUL_PRECISION
        )

    def select_best(self, candidates: Iterable[Candidate]) -> Candidate:
        return max(
            candidates,
            key=lambda candidate: (self._compute_scores(candidate).mean(), -candidate.ranks.mean()),
        )

    def select_variant(self, variants: list[Candidate]) -> Candidate:
        """Return the current settings, which come first, unless a variant is significantly better."""
        best = self.select_best(variants)
        return best if self.is_significantly_better(best, variants[0]) else variants[0]

    def compute_gains(self, first: Candidate, other: Candidate) -> Floats:
        return self._compute_scores(first) - self._compute_scores(other)

    def is_significantly_better(self, first: Candidate, other: Candidate) -> bool:
        """Paired test: whether the mean gain exceeds both _MIN_GAIN and the sampling error."""
        gains = self.compute_gains(first, other)
        return bool(gains.mean() > max(_MIN_GAIN, _STANDARD_ERRORS * gains.std() / np.sqrt(len(gains))))

    def format_score(self, candidate: Candidate) -> str:
        ranks = candidate.ranks
        return (
            f"mean rank {ranks.mean():.1f}" if self.by_rank else f"precision {compute_precision(ranks):.3f}"
        )

    def describe_winner(self, winner: Candidate, others: list[Candidate]) -> Iterator[str]:
        if self.by_rank:
            yield "No measure finds many twins, as the trips are short or much alike; take this as a hint."
        conditions = " and the hardest level of each test" if len(winner.ranks) > 1 else ""
        score = self.format_score(winner)
        yield f"Recommended: {winner.metric.name}, with {score} over clean data{conditions}."
        if tied := [
            candidate.metric.name
            for candidate in others
            if not self.is_significantly_better(winner, candidate)
        ]:
            yield f"This sample shows no clear difference from {', '.join(tied)}."
        elif others:
            second = self.select_best(others)
            yield f"Next comes {second.metric.name}, with {self.format_score(second)}."

    def _compute_scores(self, candidate: Candidate) -> Floats:
        return np.mean(-candidate.ranks if self.by_rank else candidate.ranks == 1, axis=0)


@dataclass(frozen=True)
class Recommendation:
    """The measure and settings that an evaluation recommends.

    Attributes
    ----------
    measure : str
        The name of the best measure.
    options : dict
        Its parameters, as keyword arguments of a search.
    grid : dict
        The arguments of `reindex` that suit Contra; empty if the current ones do.
    command : str or None
        A shell command that searches with `measure`; None for an in-memory database.
    text : str
        The recommendation as prose.
    """

    measure: str
    options: dict[str, Any]
    grid: dict[str, Any]
    command: str | None
    text: str

    def __str__(self) -> str:
        return self.text


def recommend_measure(snapshot: Snapshot, candidates: list[Candidate], example: str) -> Recommendation:
    """Choose the best measure and settings. Contra wins a tie: it needs no option and runs in plain SQL."""
    comparator, [(_, _, path, _)] = (
        _CandidateComparator(candidates),
        snapshot.store.fetch_rows("collection.location"),
    )
    variants: dict[str, list[Candidate]] = {}
    for candidate in candidates:
        variants.setdefault(candidate.metric.name, []).append(candidate)
    tuned = {name: comparator.select_variant(candidates) for name, candidates in variants.items()}
    contra = tuned.get("contra")
    winner = comparator.select_best(tuned.values())
    if contra and comparator.compute_gains(winner, contra).mean() <= _MIN_GAIN:
        winner = contra
    measure, options = winner.metric.name, _get_explicit_options(winner.metric)
    grid = _get_grid_changes(snapshot, contra.metric) if contra else {}
    reindex = _format_call(path, "reindex", [], grid)
    search = _format_call(path, "similar", [example], {"measure": measure} | options)
    lines = list(
        comparator.describe_winner(
            winner, [candidate for candidate in tuned.values() if candidate is not winner]
        )
    )
    if contra and grid:
        baseline = variants["contra"][0]
        before = "" if contra is baseline else f", against {comparator.format_score(baseline)} before"
        lines += [f"On this grid, contra has {comparator.format_score(contra)}{before}:", f"  {reindex}"]
    lines += [f"To search with {measure}:", f"  {search}"]
    return Recommendation(measure, options, grid, search if path else None, "\n".join(lines))


def _get_grid_changes(snapshot: Snapshot, metric: Metric) -> dict[str, Any]:
    """Return the arguments for `reindex`, or {} if none changes. `bridge` is included only if it changes."""
    changed = [name for name in GRID_SETTINGS if getattr(metric, name) != getattr(snapshot.settings, name)]
    return {name: getattr(metric, name) for name in ("cell_size", "kernel", *changed)} if changed else {}


def _get_explicit_options(metric: Metric) -> dict[str, Any]:
    """Return the non-default options. That includes defaults in cells, which a new grid would change."""
    values = metric.options
    return {
        parameter.name: values[parameter.name]
        for parameter in metric.measure.parameters
        if values[parameter.name] != parameter.default
    }


def _format_call(path: str | None, name: str, arguments: list[str], options: dict[str, Any]) -> str:
    """Format a shell command, or a Python call if the database has no file."""
    if not path:
        keywords = [f"{option}={value!r}" for option, value in options.items()]
        return f"db.{name}({', '.join([*map(repr, arguments), *keywords])})"
    flags = [
        word for option, value in options.items() for word in _format_flag(option.replace("_", "-"), value)
    ]
    dashed = any(argument.startswith("-") for argument in arguments)
    return shlex.join(
        ["contra-db", name, path, *([*flags, "--", *arguments] if dashed else [*arguments, *flags])]
    )


def _format_flag(option: str, value: Any) -> list[str]:
    if isinstance(value, bool):
        return [f"--{option}" if value else f"--no-{option}"]
    numbers = value if isinstance(value, tuple) else [value]
    return [f"--{option}", ",".join(str(number).removesuffix(".0") for number in numbers)]

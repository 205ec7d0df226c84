"""Runs the experiments."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, lru_cache, partial
from itertools import chain
from typing import Any

import numpy as np

from contra_db import progress
from contra_db.analysis.evaluation import metrics
from contra_db.analysis.evaluation.config import (
    CROSS_SIMILARITY,
    GRID_SETTINGS,
    SELF_SIMILARITY,
    EvaluationConfig,
    filter_measures,
)
from contra_db.analysis.evaluation.perturbation import (
    CLEAN,
    Condition,
    perturb_tracks,
    split_queries_and_twins,
)
from contra_db.analysis.evaluation.recommendation import Candidate, recommend_measure
from contra_db.analysis.evaluation.result import Evaluation, Row
from contra_db.analysis.evaluation.sample import Sample, draw_sample, round_decimal
from contra_db.analysis.evaluation.standard_benchmark import iter_standard_trials
from contra_db.collection.snapshot import Snapshot
from contra_db.errors import InputError
from contra_db.geometry.tracks import Flags, Floats, Tracks
from contra_db.measures import Metric, configure

_MAX_DROP_RATE = 0.6
_SKETCH_TOLERANCE_CELLS = 2  # simplification tolerance that turns a trip into a sketch
_TIMED_PAIR_FACTORS = 2, 4, 6, 8, 10  # multiples of the pair count
_KERNELS = range(2, 9)
_FACTORS = 0.25, 0.5, 2, 4
_CELL_FACTORS = 0.5, 2, 4
_FULL_CELL_FACTORS = 0.5, 0.6, 0.7, 0.8, 0.9, 1.1, 1.2, 1.5, 2, 3, 4  # the paper stops at 1.2

Trial = Callable[[], list[Row]]


def evaluate(snapshot: Snapshot, measures: Any, filter_mask: Flags | None, /, **options: Any) -> Evaluation:
    """Score `measures` on a sample of the trips in `filter_mask`. `options` are the fields of the config."""
    plan = EvaluationConfig.from_options(measures, **options)
    sample = draw_sample(snapshot, filter_mask, plan)
    experiments = _Experiments(snapshot, plan, sample)
    trials, rows = list(experiments.iter_trials()), []
    if "standard" in plan.experiments:
        trials += iter_standard_trials(snapshot, filter_mask, plan, experiments.metrics)
    with progress.track_task("Evaluating", len(trials)) as advance:
        for trial in trials:
            rows += trial()
            advance(1)
    recommendation = recommend_measure(snapshot, experiments.list_candidates(), sample.example)
    return Evaluation(rows, recommendation, sample, plan.seed)


class _Experiments:
    """Lists the trials of each experiment without running them, so that an invalid option fails early."""

    def __init__(self, snapshot: Snapshot, plan: EvaluationConfig, sample: Sample) -> None:
        self.plan, self.sample, self.tracks = plan, sample, sample.take_first(sample.trips)
        grid = {name: plan.settings.get(name, getattr(snapshot.settings, name)) for name in GRID_SETTINGS}
        self.sketch = Condition(
            "sketch", round_decimal(_SKETCH_TOLERANCE_CELLS * snapshot.settings.cell_size)
        )
        self.metrics: dict[str, Metric] = {}  # by label in the report
        for name in plan.measures:
            self.metrics[name] = metric = self._configure_metric(name, grid)
            if name == "contra":
                label = "contra_unbridged" if metric.bridge else "contra_bridged"
                self.metrics[label] = replace(metric, bridge=not metric.bridge)
        self.variants = {name: self._list_variants(name) for name in plan.sweeps if name != "trips"}
        self.hardest_conditions = [
            CLEAN,
            *(self._list_conditions(name)[-1] for name in SELF_SIMILARITY if name in plan.experiments),
        ]
        self._get_ranks = cache(self._compute_ranks)
        self._get_test_data = lru_cache(len(self.hardest_conditions))(self._build_test_data)

    def iter_trials(self) -> Iterator[Trial]:
        return chain(
            self._iter_self_similarity(),
            self._iter_cross_similarity(),
            self._iter_timings(),
            self._iter_sweeps(),
        )

    def _iter_self_similarity(self) -> Iterator[Trial]:
        selected = [name for name in SELF_SIMILARITY if name in self.plan.experiments]
        for condition in [CLEAN, *(level for name in selected for level in self._list_conditions(name))]:
            for label, metric in self.metrics.items():
                yield partial(self._score_ranks, Row("self", label, *condition), metric, self.sample.trips)

    def _iter_cross_similarity(self) -> Iterator[Trial]:
        for experiment, name in CROSS_SIMILARITY.items():
            if experiment in self.plan.experiments:
                for label in self.metrics:
                    yield partial(self._score_deviations, label, self._list_conditions(name))

    def _iter_timings(self) -> Iterator[Trial]:
        if "time" in self.plan.experiments:
            yield from (partial(self._time_measure, label) for label in self.metrics)

    def _iter_sweeps(self) -> Iterator[Trial]:
        for setting, variants in self.variants.items():
            for value, metric in variants:
                for condition in self.hardest_conditions:
                    row = Row("sweep", metric.name, *condition, setting, value)
                    yield partial(self._score_ranks, row, metric, self.sample.trips)
        for size in self.sample.sizes:
            for label, metric in self.metrics.items():
                yield partial(self._score_ranks, Row("sweep", label, *CLEAN, "trips", size), metric, size)

    def list_candidates(self) -> list[Candidate]:
        """Return each measure with its provided settings, followed by its swept variants."""
        swept = (metric for variants in self.variants.values() for _, metric in variants)
        return [
            Candidate(
                metric,
                np.array(
                    [
                        self._get_ranks(metric, condition, self.sample.trips)
                        for condition in self.hardest_conditions
                    ]
                ),
            )
            for metric in dict.fromkeys([*self.metrics.values(), *swept])
        ]

    def _configure_metric(self, name: str, grid: dict[str, Any]) -> Metric:
        provided = self.plan.settings
        parameters = {
            key: value
            for key, value in provided.items()
            if key not in GRID_SETTINGS and filter_measures(key, [name])
        }
        if filter_measures("gap", [name]) and not self.tracks.planar:
            xy = self.tracks.xy
            central_fix = xy[np.abs(xy - np.median(xy, axis=0)).sum(axis=1).argmin()]
            parameters.setdefault("gap", central_fix.round(5).tolist())
        return configure(name, planar=self.tracks.planar, **grid, **parameters)

    def _list_variants(self, setting: str) -> list[tuple[float, Metric]]:
        """Return (value, metric) for a sweep. It always includes the current value, as the baseline."""
        variants = []
        for name in filter_measures(setting, self.plan.measures):
            metric = self.metrics[name]
            current = {key: getattr(metric, key) for key in GRID_SETTINGS} | metric.options
            values = self.plan.sweeps[setting] or self._list_default_values(setting, current[setting])
            for value in sorted({*values, current[setting]} - {None}):
                variants.append((value, configure(name, planar=metric.planar, **current | {setting: value})))
        return variants

    def _list_default_values(self, setting: str, current: Any) -> list[float]:
        if setting == "kernel":
            return list(_KERNELS)
        if not current:
            raise InputError(f"{setting} has no default values to sweep; pass some, as in {setting}=1,2,5.")
        cell_factors = _FULL_CELL_FACTORS if self.plan.full else _CELL_FACTORS
        return [
            round_decimal(current * factor)
            for factor in (cell_factors if setting == "cell_size" else _FACTORS)
        ]

    def _list_conditions(self, name: str) -> list[Condition]:
        """Return the levels of the perturbation `name`, in ascending order."""
        if name == "sketch":
            return [self.sketch]
        max_level, step_count = (
            self.sample.noise if name == "noise" else _MAX_DROP_RATE,
            6 if self.plan.full else 2,
        )
        return [
            Condition(name, round_decimal(max_level * step / step_count)) for step in range(1, step_count + 1)
        ]

    def _build_test_data(self, condition: Condition, trips: int) -> tuple[Tracks, Tracks]:
        queries, twins = split_queries_and_twins(self.sample.take_first(trips), condition, self.plan.seed)
        return queries.take(np.arange(min(self.sample.queries, trips))), twins

    def _compute_ranks(self, metric: Metric, condition: Condition, trips: int) -> Floats:
        return metrics.compute_twin_ranks(metric, *self._get_test_data(condition, trips))

    def _score_ranks(self, row: Row, metric: Metric, trips: int) -> list[Row]:
        ranks = self._get_ranks(metric, Condition(row.condition, row.level), trips)
        return [row._replace(precision=metrics.compute_precision(ranks), mean_rank=float(ranks.mean()))]

    def _score_deviations(self, label: str, conditions: list[Condition]) -> list[Row]:
        metric, trips, seed = self.metrics[label], len(self.tracks), self.plan.seed
        pairs = metrics.sample_pairs(trips, min(self.sample.pairs, trips * (trips - 1)), seed)
        original = metric.prepare(self.tracks)
        before, rows = metrics.compute_pair_distances(metric, original, original, pairs), []
        for condition in conditions:
            perturbed = metric.prepare(perturb_tracks(self.tracks, condition, [seed, 5]))
            deviation = metrics.compute_deviation(
                before, metrics.compute_pair_distances(metric, original, perturbed, pairs)
            )
            rows.append(Row("cross", label, *condition, deviation=deviation))
        return rows

    def _time_measure(self, label: str) -> list[Row]:
        counts = [factor * self.sample.pairs for factor in _TIMED_PAIR_FACTORS]
        pairs = metrics.sample_pairs(len(self.tracks), counts[-1], self.plan.seed)
        times = metrics.time_pairs(self.metrics[label], self.tracks, pairs, counts)
        return [Row("time", label, *CLEAN, "pairs", count, seconds=times[count]) for count in counts]

"""The self-similarity benchmark of the trajectory embedding literature (TrajCL, ICDE 2023).

Trips have 20 to 200 fixes. The odd fixes of a trip are its query, and the even fixes of 10,000 trips are
searched. Its second condition drops half of the fixes on both sides, but never the first or the last.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from contra_db.analysis.evaluation.config import EvaluationConfig
from contra_db.analysis.evaluation.metrics import compute_precision, compute_twin_ranks
from contra_db.analysis.evaluation.perturbation import CLEAN, Condition, split_queries_and_twins
from contra_db.analysis.evaluation.result import Row
from contra_db.analysis.evaluation.sample import draw_sample
from contra_db.collection.snapshot import Snapshot
from contra_db.geometry.tracks import Flags, Tracks
from contra_db.measures import Metric

_MIN_POINTS, _MAX_POINTS, _TRIP_COUNT, _QUERY_COUNT = 20, 200, 10_000, 1000
_CONDITIONS = CLEAN, Condition("drop_inner", 0.5)


def iter_standard_trials(
    snapshot: Snapshot, filter_mask: Flags | None, config: EvaluationConfig, metrics: dict[str, Metric]
) -> Iterator[Callable[[], list[Row]]]:
    """Yield a trial for each condition and measure. The `value` of its row is the number of trips."""
    is_eligible = snapshot.catalog.point_counts <= (config.max_points or _MAX_POINTS)
    config = replace(
        config, trips=config.trips or _TRIP_COUNT, min_points=config.min_points or _MIN_POINTS, sweeps={}
    )
    sample = draw_sample(snapshot, is_eligible if filter_mask is None else is_eligible & filter_mask, config)
    for condition in _CONDITIONS:
        queries, twins = split_queries_and_twins(sample.tracks, condition, config.seed)
        queries = queries.take(np.arange(min(config.queries or _QUERY_COUNT, len(queries))))
        for label, metric in metrics.items():
            row = Row("standard", label, *condition, "trips", len(twins))
            yield partial(_score_ranks, row, metric, queries, twins)


def _score_ranks(row: Row, metric: Metric, queries: Tracks, twins: Tracks) -> list[Row]:
    ranks = compute_twin_ranks(metric, queries, twins)
    return [row._replace(precision=compute_precision(ranks), mean_rank=float(ranks.mean()))]

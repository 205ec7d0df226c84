"""Runs a clustering: resolves the defaults, applies the method and summarizes the clusters."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from contra_db.analysis.clustering import dbscan, kmedoids, metrics
from contra_db.analysis.clustering.config import ClusterConfig
from contra_db.analysis.clustering.dataset import Dataset, choose_simplify_tolerance, sample_rows
from contra_db.analysis.clustering.density_peaks import NOISE, find_peaks
from contra_db.analysis.clustering.neighbor_graph import build_graph_from_matrix, build_neighbor_graph
from contra_db.analysis.clustering.result import SCHEMA, Clustering
from contra_db.analysis.clustering.routes import find_aligned_loops, find_routes, select_moving
from contra_db.collection.snapshot import Snapshot
from contra_db.geometry.tracks import Ints
from contra_db.ingest.report import format_count
from contra_db.measures import Metric
from contra_db.measures.registry import SIMPLIFICATION
from contra_db.queries.pairs import parse_search_radius
from contra_db.storage import arrow

_MIN_SIZE = 5  # as in scikit-learn


@dataclass
class _Outcome:
    """A method's labels in arbitrary numbering, its settings, and its medoids if it computed them."""

    labels: Ints
    settings: dict[str, Any]
    medoids: Ints | None = None
    notes: list[str] = field(default_factory=list)


def run_clustering(snapshot: Snapshot, request: ClusterConfig) -> Clustering:
    provided = {name for name, value in (vars(request) | request.options).items() if value is not None}
    request, selected = (
        request.validate_options(),
        snapshot.sort_positions_by_id(snapshot.evaluate_filter(request.where)),
    )
    name, options = request.resolve_measure(), request.options
    metric = snapshot.configure_metric(name, **options)
    snapshot.check_times(metric, selected)
    within = None if request.within is None else parse_search_radius(metric, request.within)
    positions = (
        select_moving(snapshot, selected) if request.method == "routes" and len(selected) else selected
    )
    # Approximations are used only with a measure that the user did not specify.
    by_default = request.measure is None and name == "edwp" and request.method != "dbscan"
    is_linear = by_default and request.method == "routes"
    simplified = options.keys() & {parameter.name for parameter in SIMPLIFICATION}
    if (
        by_default
        and not simplified
        and len(positions)
        and (tolerance := choose_simplify_tolerance(snapshot, positions, is_linear))
    ):
        options = options | {"simplify_tolerance": tolerance}
        metric = snapshot.configure_metric(name, **options)
    aligns_loops = request.method == "routes" and name == "edwp" and len(positions)
    aligned = find_aligned_loops(snapshot, positions) if aligns_loops else None
    is_exact = not by_default and aligned is None  # the index has each loop from its recorded start
    trips = Dataset(snapshot, metric, positions, is_exact, request.client, aligned, is_linear)
    if not len(trips):
        outcome = _Outcome(trips.rows, {})
    elif request.method == "kmedoids":
        outcome = _cluster_by_medoids(trips, request.k)
    else:
        outcome = _cluster_by_density(
            trips, request.method, request.min_size or _choose_min_size(trips), within
        )
        if by_default and request.min_size is None and _is_degenerate(trips, request.method, outcome):
            outcome = _cluster_by_density(trips, request.method, 2, within)
    if len(trips) < len(selected):
        stationary = format_count(
            len(selected) - len(trips), "trip that never moves", "trips that never move"
        )
        outcome.notes.insert(0, f"The noise includes {stationary}.")
    settings = {"method": request.method, **outcome.settings, "measure": name, **options}
    return _build_result(trips, selected, outcome, settings, frozenset(settings.keys() - provided))


def _choose_min_size(trips: Dataset) -> int:
    return max(2, min(_MIN_SIZE, math.isqrt(len(trips))))


def _is_degenerate(trips: Dataset, method: str | None, outcome: _Outcome) -> bool:
    """Return whether there is no route, or one cluster whose spread exceeds the extent of its trips."""
    if method == "routes":
        return outcome.labels.max() == NOISE and outcome.settings["min_size"] > 2
    members = sample_rows(np.flatnonzero(outcome.labels == 0), 100)
    return bool(
        outcome.labels.max() == 0 and 0 < trips.scale.extent < np.median(trips.compute_matrix(members))
    )


def _cluster_by_density(trips: Dataset, method: str | None, min_size: int, within: float | None) -> _Outcome:
    outcome = _Outcome(np.full(len(trips), NOISE), {"min_size": min_size})
    if min_size > len(trips):
        return outcome
    if method == "dbscan":
        within = dbscan.choose_within(trips, min_size) if within is None else within
        outcome.labels = dbscan.run_dbscan(trips, min_size, within)
    elif method == "hdbscan":
        outcome.labels = dbscan.run_hdbscan(trips, min_size, within)
    elif method == "peaks":
        outcome.labels = find_peaks(build_neighbor_graph(trips, min_size), min_size, trips.scale)
    else:
        routes_found = find_routes(trips, min_size)
        for label, route in enumerate(routes_found):
            outcome.labels[route.rows] = label
        outcome.medoids = np.array([route.medoid for route in routes_found], np.int64)
    if within is not None:
        outcome.settings = {"within": within} | outcome.settings
    if not (trips.exact or trips.has_matrix):
        outcome.notes.append("To save time, trips were compared only with shortlists of likely matches.")
    return outcome


def _cluster_by_medoids(trips: Dataset, k: int | None) -> _Outcome:
    rows = kmedoids.sample_candidates(trips, k)
    candidates = trips.select_rows(rows)
    if k is None:
        k = _count_peaks(candidates)
    medoids = rows[kmedoids.find_medoids(candidates, k)]
    notes = [] if candidates is trips else [f"The medoids come from a sample of {len(rows):,} trajectories."]
    return _Outcome(kmedoids.assign_to_medoids(trips, medoids), {"k": k}, medoids, notes)


def _count_peaks(trips: Dataset) -> int:
    min_size = _choose_min_size(trips)
    labels = find_peaks(build_graph_from_matrix(trips.matrix, min_size), min_size, trips.scale)
    return max(1, len(np.unique(labels[labels != NOISE])))


def _renumber_labels(labels: Ints) -> Ints:
    """Number the clusters from 0 by descending size, with ties broken by the smallest id."""
    distinct, first_rows, inverse, sizes = np.unique(
        labels, return_index=True, return_inverse=True, return_counts=True
    )
    numbers = np.argsort(np.lexsort((first_rows, -sizes, distinct == NOISE)))
    return np.where(labels == NOISE, NOISE, numbers[inverse])


def _build_result(
    trips: Dataset, selected: Ints, outcome: _Outcome, settings: dict[str, Any], inferred: frozenset[str]
) -> Clustering:
    """Build the result for the `selected` positions. Those that are not in `trips` are noise."""
    labels = _renumber_labels(outcome.labels)
    clusters = metrics.group_rows(labels)
    if outcome.medoids is not None:
        medoids = outcome.medoids[np.argsort(labels[outcome.medoids])]
    else:
        medoids = metrics.compute_medoids(trips, clusters)
    spreads = metrics.compute_spreads(trips, labels, medoids) if clusters else np.empty(0)
    silhouette, exact = metrics.compute_silhouette(trips, labels, clusters, medoids)
    rows = trips.row_by_position[selected]
    labels = np.append(labels, NOISE)[rows]
    members = (
        trips.snapshot.get_ids(selected),
        arrow.from_numpy(labels),
        arrow.from_numpy(np.isin(rows, medoids)),
    )
    summary = {
        "cluster": arrow.from_numpy(np.arange(len(clusters))),
        "size": arrow.from_numpy(np.array([len(rows) for rows in clusters], np.int64)),
        "medoid": trips.snapshot.get_ids(trips.positions[medoids]),
        "spread": arrow.from_numpy(spreads),
    }
    return Clustering(
        pa.Table.from_arrays(members, schema=SCHEMA),
        pa.Table.from_arrays(list(summary.values()), list(summary)),
        settings,
        inferred,
        _format_unit(trips.metric),
        silhouette,
        float((labels == NOISE).sum() / max(1, len(labels))),
        (*outcome.notes, *([] if exact else ["The silhouette is estimated from a sample."])),
    )


def _format_unit(metric: Metric) -> str:
    length = "coordinate units" if metric.planar else "metres"
    return metric.measure.unit.replace("distances", length).replace("distance", length)

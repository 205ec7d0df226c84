"""scikit-learn's DBSCAN and HDBSCAN on sparse precomputed graphs."""

import math
from typing import Any

import numpy as np
from scipy.sparse import csr_array
lazy from sklearn.cluster import DBSCAN, HDBSCAN
lazy from sklearn.metrics import adjusted_rand_score

from contra_db.analysis.clustering.dataset import Dataset
from contra_db.analysis.clustering.density_peaks import NOISE, find_peaks
from contra_db.analysis.clustering.neighbor_graph import (
    Edges,
    build_neighbor_graph,
    check_graph_size,
    find_spanning_edges,
    label_components,
    search_neighbors,
)
from contra_db.geometry.tracks import Flags, Ints

_THRESHOLD_COUNT = 40  # quantiles that `choose_within` evaluates


def run_dbscan(trips: Dataset, min_size: int, within: float) -> Ints:
    graph = _build_dbscan_graph(trips, min_size, within)  # all its edges have length 1
    return DBSCAN(eps=1, min_samples=min_size, metric="precomputed").fit_predict(graph)


def _build_dbscan_graph(trips: Dataset, min_size: int, within: float) -> csr_array:
    """Build a subgraph on which DBSCAN gives the same labels as on all pairs within `within`.

    A pair is kept only if one of its trips is not yet a core point, or if it joins two core components.
    """
    size = len(trips)
    deficits = np.full(size, min_size - 1)  # neighbours that each trip still needs to be a core point
    components_by_row = trips.rows  # equal for core points that the kept edges connect
    edges, count = [np.empty((0, 2), np.int32)], 0
    for a, b, _ in search_neighbors(trips, None, within):
        pairs = np.column_stack([a, b]).astype(np.int32)
        needed = _consume_deficits(deficits, pairs.ravel()).reshape(-1, 2).any(axis=1)
        links = pairs[~needed & (components_by_row[a] != components_by_row[b])]
        if len(links):
            components_by_row, links = _merge_components(components_by_row, links)
        edges += [pairs[needed], links]
        check_graph_size(trips, count := count + int(needed.sum()))
    a, b = np.concatenate(edges).T
    rows, cols = np.concatenate([a, b, trips.rows]), np.concatenate([b, a, trips.rows])
    return csr_array((np.ones(len(rows), np.float32), (rows, cols)), (size, size))


def _merge_components(components_by_row: Ints, links: Any) -> tuple[Ints, Any]:
    """Merge the components that `links` connect. Returns the new labels and a spanning subset of `links`."""
    labels, ends = np.unique(components_by_row[links], return_inverse=True)
    _, distinct = np.unique(ends[:, 0] * len(labels) + ends[:, 1], return_index=True)
    tree_edges = distinct[find_spanning_edges(len(labels), *ends[distinct].T)]
    merged, new_labels = label_components(len(labels), *ends[tree_edges].T), np.arange(len(components_by_row))
    _, first_indices = np.unique(merged, return_index=True)
    new_labels[labels] = labels[first_indices][merged]
    return new_labels[components_by_row], links[tree_edges]


def _consume_deficits(deficits: Ints, ends: Any) -> Flags:
    """Mark the first `deficits[row]` occurrences of each row in `ends`, and subtract them from `deficits`."""
    indices = np.flatnonzero(deficits[ends] > 0)
    indices = indices[np.argsort(ends[indices], kind="stable")]
    sorted_ends, mask = ends[indices], np.zeros(len(ends), np.bool_)
    mask[indices] = (
        np.arange(len(indices)) - np.searchsorted(sorted_ends, sorted_ends) < deficits[sorted_ends]
    )
    np.subtract.at(deficits, ends[mask], 1)
    return mask


def choose_within(trips: Dataset, min_size: int) -> float:
    """Return the round threshold whose DBSCAN labels best match the density peaks, by adjusted Rand index."""
    max_radius = min(trips.metric.measure.recall_limit - 0.01, trips.metric.measure.max_distance)
    graph = build_neighbor_graph(trips, min_size, max_radius)
    tree, peak_labels = (
        graph.build_spanning_forest(min_size),
        find_peaks(graph, max(min_size, 2), trips.scale),
    )
    if not len(tree.a):
        return 0.0

    def score_threshold(within: float) -> float:
        is_linked = tree.length <= within
        groups = label_components(len(trips), tree.a[is_linked], tree.b[is_linked])
        return adjusted_rand_score(np.where(peak_labels == NOISE, -1 - trips.rows, peak_labels), groups)

    lengths = np.quantile(tree.length, np.linspace(0, 1, _THRESHOLD_COUNT + 1), method="lower")
    return max(sorted({min(round_up(length), max_radius) for length in lengths}), key=score_threshold)


def round_up(number: float) -> float:
    """Round up to two significant digits, so that the printed threshold is the one used."""
    if number == 0:
        return 0.0
    power = math.floor(math.log10(number)) - 1
    return float(f"{math.ceil(number / 10**power)}e{power}")


def run_hdbscan(trips: Dataset, min_size: int, within: float | None) -> Ints:
    """Run HDBSCAN. It labels all as noise unless it finds two clusters; density peaks are then used."""
    model = HDBSCAN(min_size, metric="precomputed", copy=True)
    graph = build_neighbor_graph(trips, min_size, math.inf if within is None else within)
    if within is None and trips.has_matrix:
        labels = model.fit_predict(trips.matrix)
    else:  # edge lengths are already mutual reachabilities, so add no core distance
        labels = model.set_params(min_samples=1).fit_predict(
            _connect_forest(graph.build_spanning_forest(min_size), len(trips))
        )
        labels[np.isinf(graph.get_core_distances(min_size))] = NOISE
    return labels if labels.max() > NOISE else find_peaks(graph, min_size, trips.scale)


def _connect_forest(tree: Edges, size: int) -> csr_array:
    """Convert a forest to the graph that scikit-learn requires: symmetric, connected and without zeros.

    The other trees are attached to the largest by edges longer than any real one, so they split off first.
    """
    max_length = tree.length.max(initial=0) or 1
    trees = label_components(size, tree.a, tree.b)
    _, first_indices, sizes = np.unique(trees, return_index=True, return_counts=True)
    hub, *others = first_indices[np.argsort(-sizes, kind="stable")]
    a, b = np.append(tree.a, np.full(len(others), hub)), np.append(tree.b, np.array(others, np.int64))
    lengths = np.append(np.maximum(tree.length / max_length, 1e-100), 1e9 + np.arange(len(others)))
    ends = np.append(a, b).astype(np.int32), np.append(b, a).astype(np.int32)
    return csr_array((np.tile(lengths, 2), ends), (size, size))

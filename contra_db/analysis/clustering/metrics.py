"""Medoids, spreads and the silhouette, computed from exact distances and not from the sparse graph."""

import numpy as np
from scipy.spatial import KDTree

from contra_db.analysis.clustering.dataset import Dataset
from contra_db.analysis.clustering.density_peaks import NOISE
from contra_db.analysis.clustering.neighbor_graph import NeighborGraph
from contra_db.geometry.tracks import Floats, Ints
from contra_db.measures.point_batch import PointBatch

_MAX_EXHAUSTIVE_SIZE = 50  # all pairs of a cluster of up to this size are always computed
_MEDOID_CANDIDATE_COUNT = 32  # under a linear budget
_INITIAL_REFERENCE_COUNT = 8  # reference members in the first round of sequential halving

# The silhouette is estimated from probe trips, each compared with sampled members of the nearest clusters.
_PROBE_COUNT, _MEMBER_COUNT, _ADJACENT_CLUSTER_COUNT = 500, 64, 4
_MIN_PROBE_COUNT = 50  # under a linear budget
_CANDIDATE_COUNT = 100  # with more clusters, the nearest are searched among this many candidates


def group_rows(labels: Ints) -> list[Ints]:
    """Return the rows of each label from 0 upwards."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.bincount(labels + 1).cumsum())[1:-1]


def compute_medoids(trips: Dataset, clusters: list[Ints], graph: NeighborGraph | None = None) -> Ints:
    """Return, for each cluster, the member with the minimum sum of distances to the others.

    The distances that `graph` holds are not computed again.
    """
    if not clusters:
        return np.empty(0, np.int64)
    if trips.has_matrix:
        return np.array([rows[trips.matrix[np.ix_(rows, rows)].sum(axis=1).argmin()] for rows in clusters])
    sizes = np.array([len(rows) for rows in clusters])
    fits_budget = (sizes**2).sum() <= trips.max_pair_count

    def find_medoid(rows: Ints) -> int:
        if len(rows) > _MAX_EXHAUSTIVE_SIZE and not fits_budget:
            return _estimate_medoid(trips, rows)
        matrix = np.full((len(rows), len(rows)), np.inf) if graph is None else graph.get_submatrix(rows)
        np.fill_diagonal(matrix, 0)
        a, b = np.nonzero(np.isinf(matrix))
        if len(a):
            a, b = a[a < b], b[a < b]
            matrix[a, b] = matrix[b, a] = trips.compute_paired_distances(rows[a], rows[b])
        return rows[matrix.sum(axis=1).argmin()]

    batches = trips.map_batches(
        "Finding medoids",
        lambda batch: [find_medoid(clusters[label]) for label in batch],
        np.arange(len(clusters)),
        sizes.mean() * _MAX_EXHAUSTIVE_SIZE,
    )
    return np.concatenate([result for _, result in batches])


def _select_central_rows(trips: Dataset, rows: Ints, count: int) -> Ints:
    """Return the `count` of `rows` whose embeddings are nearest to their median, nearest first."""
    points = trips.embedding[rows]
    offsets = points - np.sort(points, axis=0)[len(rows) // 2]
    return rows[np.argsort(np.einsum("ij,ij->i", offsets, offsets), kind="stable")[:count]]


def _estimate_medoid(trips: Dataset, rows: Ints) -> int:
    """Estimate the medoid by correlated sequential halving (Baharav and Tse, 2019).

    Each round doubles the number of random reference members, and keeps the nearer half of the candidates.
    """
    shuffled, used_count = np.random.default_rng(0).permutation(rows), 0
    rows = _select_central_rows(trips, rows, _MEDOID_CANDIDATE_COUNT) if trips.is_linear else rows
    totals = np.zeros(len(rows))
    while len(rows) > 1 and used_count < len(shuffled):
        references = shuffled[used_count : max(_INITIAL_REFERENCE_COUNT, 2 * used_count)]
        totals += trips.compute_cross_distances(rows, references).sum(axis=1)
        survivors = np.argsort(totals, kind="stable")[: (len(rows) + 1) // 2]
        rows, totals, used_count = rows[survivors], totals[survivors], used_count + len(references)
    return rows[0]


def compute_spreads(trips: Dataset, labels: Ints, medoids: Ints) -> Floats:
    """Return the mean distance from each medoid to the other members of its cluster."""
    others = np.setdiff1d(np.flatnonzero(labels != NOISE), medoids)
    totals = np.zeros(len(medoids))
    for rows, distances in trips.map_batches(
        "Measuring spreads",
        lambda rows: trips.compute_paired_distances(rows, medoids[labels[rows]]),
        others,
        1,
    ):
        np.add.at(totals, labels[rows], distances)
    return totals / np.bincount(labels[others], minlength=len(medoids)).clip(1)


def compute_silhouette(
    trips: Dataset, labels: Ints, clusters: list[Ints], medoids: Ints
) -> tuple[float | None, bool]:
    """Return the mean silhouette of clustered trips (None for one cluster), and whether it is exact."""
    if len(clusters) < 2:
        return None, True
    rows, sizes = np.flatnonzero(labels != NOISE), np.array([len(members) for members in clusters])
    if (clustered := trips.select_rows(rows)).has_matrix:
        own_labels, grouped = labels[rows], np.argsort(labels[rows], kind="stable")
        sums = np.add.reduceat(clustered.matrix[:, grouped], sizes.cumsum() - sizes, axis=1)
        inner, means = sums[clustered.rows, own_labels] / (sizes[own_labels] - 1).clip(1), sums / sizes
        means[clustered.rows, own_labels] = np.inf
        return _compute_mean_coefficient(inner, means.min(axis=1), sizes[own_labels]), True

    def estimate_mean_distance(row: int, cluster: int) -> float:
        members = clusters[cluster]
        members = np.random.default_rng(row).choice(members, min(len(members), _MEMBER_COUNT), replace=False)
        return trips.compute_cross_distances(np.array([row]), members).sum() / max(1, (members != row).sum())

    is_approximate = len(medoids) > _CANDIDATE_COUNT and isinstance(trips.prepared, PointBatch)
    tree = KDTree(trips.embedding[medoids]) if is_approximate else None

    def find_candidates(row: int) -> Ints:
        """Return the clusters that may be nearest to `row`."""
        if tree is None:
            return np.arange(len(medoids))
        return tree.query(trips.embedding[row], _CANDIDATE_COUNT)[1]

    def estimate_distances(row: int) -> tuple[float, float]:
        candidates = find_candidates(row)
        by_medoid = candidates[
            np.argsort(trips.compute_cross_distances(np.array([row]), medoids[candidates])[0], kind="stable")
        ]
        adjacent = by_medoid[by_medoid != labels[row]][:_ADJACENT_CLUSTER_COUNT]
        return estimate_mean_distance(row, labels[row]), min(
            estimate_mean_distance(row, cluster) for cluster in adjacent
        )

    member_count = min(_MEMBER_COUNT, np.median(sizes[labels[rows]]))
    pairs_per_probe = (_CANDIDATE_COUNT if tree else len(medoids)) + (
        _ADJACENT_CLUSTER_COUNT + 1
    ) * member_count
    probe_count = int(trips.max_pair_count / pairs_per_probe) if trips.is_linear else _PROBE_COUNT
    probe_count = min(max(probe_count, _MIN_PROBE_COUNT), _PROBE_COUNT, len(rows))
    probes = np.concatenate(clusters)[
        (2 * np.arange(probe_count) + 1) * len(rows) // (2 * probe_count)
    ]  # stratified
    batches = trips.map_batches(
        "Scoring", lambda batch: [estimate_distances(row) for row in batch], probes, pairs_per_probe
    )
    inner, outer = np.concatenate([result for _, result in batches]).T
    return _compute_mean_coefficient(inner, outer, sizes[labels[probes]]), False


def _compute_mean_coefficient(inner: Floats, outer: Floats, sizes: Ints) -> float:
    """Average the silhouette coefficients. A singleton cluster scores 0."""
    larger = np.maximum(inner, outer)
    scores = np.divide(outer - inner, larger, out=np.zeros(len(sizes)), where=(larger > 0) & (sizes > 1))
    return float(scores.mean())

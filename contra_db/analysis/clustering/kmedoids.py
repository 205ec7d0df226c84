"""k-medoids with FasterPAM from the kmedoids package, on a sample if the full matrix is too costly."""

import numpy as np
lazy from kmedoids import fasterpam

from contra_db import progress
from contra_db.analysis.clustering.dataset import Dataset, sample_rows
from contra_db.errors import InputError, LimitError
from contra_db.geometry.tracks import Ints

_SAMPLE_SIZE = 2000
_SAMPLE_PER_MEDOID = 5
_MAX_MEDOIDS = 2000
_RESTART_COUNT = 10


def sample_candidates(trips: Dataset, k: int | None) -> Ints:
    """Return the rows that are medoid candidates."""
    if k is not None and k > len(trips):
        raise InputError(
            f"`k` is {k:,}, but there are only {len(trips):,} trajectories; pass a smaller value."
        )
    if k is not None and k > _MAX_MEDOIDS:
        raise LimitError(f"`k` is {k:,}, and the limit is {_MAX_MEDOIDS:,}; dbscan and hdbscan have none.")
    return sample_rows(trips.rows, max(_SAMPLE_SIZE, trips.max_matrix_rows, _SAMPLE_PER_MEDOID * (k or 0)))


def find_medoids(trips: Dataset, k: int) -> Ints:
    """Return the best of several seeded runs. Uses one thread: parallel results depend on the core count."""
    matrix, results = trips.matrix, []
    with progress.track_task("Choosing medoids", _RESTART_COUNT) as advance:
        for seed in range(_RESTART_COUNT):
            start = np.random.default_rng(seed).choice(len(trips), k, replace=False)
            results.append(fasterpam(matrix, start, n_cpu=1))
            advance(1)
    return np.sort(min(results, key=lambda result: result.loss).medoids.astype(np.int64))


def assign_to_medoids(trips: Dataset, medoids: Ints) -> Ints:
    """Return the index of each trip's nearest medoid."""
    if trips.has_matrix:
        labels = trips.matrix[:, medoids].argmin(axis=1)
    else:
        batches = trips.map_batches(
            "Assigning",
            lambda rows: trips.compute_cross_distances(rows, medoids).argmin(axis=1),
            trips.rows,
            len(medoids),
        )
        labels = np.concatenate([nearest_medoids for _, nearest_medoids in batches])
    labels[medoids] = np.arange(len(medoids))  # identical trips can both be medoids
    return labels

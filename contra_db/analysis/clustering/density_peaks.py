"""Cluster selection by significant density peaks on the HDBSCAN hierarchy.

HDBSCAN's excess-of-mass selection merges adjacent lanes, whose union is more stable, and its leaf selection
splits a dense route at random fluctuations. This module selects the finest significant clusters.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from contra_db.analysis.clustering.dataset import Scale
from contra_db.analysis.clustering.neighbor_graph import NeighborGraph, label_components
from contra_db.geometry.tracks import Flags, Floats, Ints

NOISE = -1
# A trip is noise if its distance to a cluster exceeds this multiple of the cluster's typical core distance.
_OUTLIER_FACTOR, _CHAIN_OUTLIER_FACTOR = 4, 12
_COMPACT_FRACTION = 0.05  # of the typical extent; closer trips may share a route

# A chain is a one-dimensional family of trips, such as parallel lines. It has wide gaps by chance.
_MAX_CHAIN_DIMENSION = 1.5  # intrinsic dimension
_MIN_COLLINEARITY = 0.8  # 1 if a gap lies along a chain, 0 if perpendicular to it
_MAX_RANDOM_GAP = 24  # in nearest-neighbour distances; about 1 gap in 100,000 of a uniform chain is wider


def find_peaks(graph: NeighborGraph, min_size: int, scale: Scale) -> Ints:
    """Return the label of each trip's density peak, or NOISE."""
    graph = graph._replace(distances=graph.distances.clip(scale.resolution))
    labels, core = (
        _label_peaks(graph, min_size, _COMPACT_FRACTION * scale.extent or math.inf),
        graph.get_core_distances(min_size),
    )
    compact_labels = _select_compact_members(labels, core < _COMPACT_FRACTION * scale.extent, min_size)
    nearest, typical_core = (
        _compute_lower_quartiles(values, compact_labels) for values in (graph.distances[:, 0], core)
    )
    max_distances = typical_core * np.where(
        _is_chain(nearest, typical_core, min_size), _CHAIN_OUTLIER_FACTOR, _OUTLIER_FACTOR
    )
    labels[core > max_distances[labels]] = NOISE
    _assign_border_points(labels, graph, max_distances)
    labels[np.bincount(labels + 1)[labels + 1] < min_size] = NOISE
    return labels


def _is_chain(nearest: Any, core: Any, min_size: int) -> Any:
    """Test the dimension d: the k-th neighbour is k^(1/d) times as far as the first."""
    return core > nearest * (min_size - 1) ** (1 / _MAX_CHAIN_DIMENSION)


def _is_collinear(graph: NeighborGraph, a: int, b: int) -> bool:
    """Return whether the common neighbours of `a` and `b` are collinear with them."""
    _, indices_a, indices_b = np.intersect1d(graph.rows[a], graph.rows[b], return_indices=True)
    distances_a, distances_b = graph.distances[a, indices_a], graph.distances[b, indices_b]
    is_finite, gap = np.isfinite(distances_a + distances_b), graph.distances[a, (graph.rows[a] == b).argmax()]
    return (
        is_finite.sum() >= 3
        and np.median(np.abs(distances_a[is_finite] - distances_b[is_finite])) > _MIN_COLLINEARITY * gap
    )


@dataclass(slots=True)
class _Group:
    """A subtree of the hierarchy, with the sums of its nearest, core and furthest neighbour distances."""

    nearest_sum: float
    core_sum: float
    furthest_sum: float
    size: int = 1
    has_peak: bool = False

    def is_significant(
        self, graph: NeighborGraph, edge: tuple[int, int, float], min_size: int, wide_gap: float
    ) -> bool:
        """Return whether the group is a significant peak at the level of `edge`, which merges it.

        With density as 1 / core distance, the excess mass is the number of trips above that level. A count
        of m has a standard deviation of sqrt(m), which is the significance threshold. A chain breaks at every
        random gap, so there the gap must also exceed `wide_gap` or the largest random one.
        """
        a, b, level = edge
        significant = self.core_sum < (self.size - math.sqrt(self.size)) * level
        if self.has_peak or self.size < min_size or not significant:
            return self.has_peak
        random_gap = self.core_sum / self.size / (min_size - 1) * _MAX_RANDOM_GAP
        if level > min(wide_gap, random_gap, self.furthest_sum / self.size):
            return True
        return not (_is_chain(self.nearest_sum, self.core_sum, min_size) or _is_collinear(graph, a, b))

    def merge_group(self, other: _Group) -> None:
        self.nearest_sum += other.nearest_sum
        self.core_sum += other.core_sum
        self.furthest_sum += other.furthest_sum
        self.size += other.size
        self.has_peak |= other.has_peak


def _label_peaks(graph: NeighborGraph, min_size: int, wide_gap: float) -> Ints:
    """Merge groups along the tree. When two significant groups merge, each is labelled as a peak."""
    size, tree = len(graph.rows), graph.build_spanning_forest(min_size)
    sums = graph.distances[:, 0], graph.get_core_distances(min_size), graph.distances[:, -1]
    groups = dict(enumerate(map(_Group, *(values.tolist() for values in sums), strict=True)))
    parent, is_internal, roots = list(range(size)), np.zeros(len(tree.a), np.bool_), []

    def find_root(row: int) -> int:
        while parent[row] != row:
            parent[row] = parent[parent[row]]
            row = parent[row]
        return row

    for edge_index, edge in enumerate(zip(*(values.tolist() for values in tree), strict=True)):
        a, b = find_root(edge[0]), find_root(edge[1])
        arguments = graph, edge, min_size, wide_gap
        if groups[a].is_significant(*arguments) and groups[b].is_significant(*arguments):
            roots += [row for row in (a, b) if not groups[row].has_peak]
            groups[a].has_peak = True
        groups[a].merge_group(groups.pop(b))
        parent[b], is_internal[edge_index] = a, not groups[a].has_peak
    roots += [row for row, group in groups.items() if not group.has_peak and group.size >= min_size]
    parts, labels = label_components(size, tree.a[is_internal], tree.b[is_internal]), np.full(size, NOISE)
    labels[parts[roots]] = np.arange(len(roots))
    return labels[parts]


def _select_compact_members(labels: Ints, is_compact: Flags, min_size: int) -> Ints:
    """Restrict each label to its compact members if it has `min_size`; outliers can dominate a rare route."""
    has_enough = np.bincount(labels + 1, is_compact) >= min_size
    return np.where(has_enough[labels + 1] & ~is_compact, NOISE, labels)


def _compute_lower_quartiles(values: Floats, labels: Ints) -> Floats:
    """Return the lower quartile for each label, followed by -1 so that NOISE indexes that value."""
    counts = np.bincount(labels + 1)
    indices = (counts.cumsum() - counts + counts // 4)[1:]
    return np.append(values[np.lexsort((values, labels))][indices], -1)


def _assign_border_points(labels: Ints, graph: NeighborGraph, max_distances: Floats) -> None:
    """Assign each noise trip to its nearest clustered neighbour within that cluster's `max_distances`.

    As in DBSCAN, border points do not extend a cluster: in a city they would chain everything together.
    """
    noise_rows = np.flatnonzero(labels == NOISE)
    neighbor_labels = labels[graph.rows[noise_rows]]
    is_near = graph.distances[noise_rows] <= max_distances[neighbor_labels]
    joins = is_near.any(axis=1)
    labels[noise_rows[joins]] = neighbor_labels[joins, is_near[joins].argmax(axis=1)]

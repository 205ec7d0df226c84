"""The k-nearest-neighbour graph that the density methods run on. Its size is independent of the density."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree
from scipy.spatial import KDTree

from contra_db.analysis.clustering.dataset import MIN_COST_BUDGET, Dataset, deduplicate_pairs
from contra_db.collection.paged_search import CollectionIndex, NeighborSearch
from contra_db.geometry.tracks import Floats, Ints
from contra_db.index import Neighbors
from contra_db.queries.executor import check_row_count, interleave_queries, iter_neighbors

_EXTRA_NEIGHBORS = 15  # per trip, beyond the `min_size` that define its core distance
_EXTRA_CANDIDATES = 6  # per trip, beyond its neighbours; a small collection affords more
_BYTES_PER_EDGE = 100  # counted against DuckDB's memory limit
_MAX_UNCHECKED_EDGES = 1_000_000


class Edges(NamedTuple):
    a: Ints
    b: Ints
    length: Floats


class NeighborGraph(NamedTuple):
    """The neighbours of each row, nearest first. A missing neighbour has an infinite distance."""

    rows: Ints
    distances: Floats

    def get_core_distances(self, min_size: int) -> Floats:
        """Return the radius around each trip that contains `min_size` trips, itself included."""
        return self.distances[:, min_size - 2] if min_size > 1 else np.zeros(len(self.rows))

    def get_submatrix(self, members: Ints) -> Floats:
        """Return the distances between the ascending rows `members`; infinite for pairs without an edge."""
        others, matrix = self.rows[members], np.full((len(members), len(members)), math.inf)
        indices = members[:-1].searchsorted(others)
        a, columns = np.nonzero(members[indices] == others)
        matrix[a, indices[a, columns]] = self.distances[members[a], columns]
        return np.minimum(matrix, matrix.T)

    def build_spanning_forest(self, min_size: int) -> Edges:
        """Return HDBSCAN's hierarchy: the minimum spanning forest under mutual reachability, by length."""
        core, (size, width) = self.get_core_distances(min_size), self.rows.shape
        reachability = np.maximum(np.maximum(self.distances, core[:, None]), core[self.rows]).ravel()
        finite = np.flatnonzero(np.isfinite(reachability))
        finite = finite[np.argsort(reachability[finite], kind="stable")]
        tree_edges = finite[find_spanning_edges(size, finite // width, self.rows.ravel()[finite])]
        return Edges(tree_edges // width, self.rows.ravel()[tree_edges], reachability[tree_edges])


def label_components(size: int, a: Ints, b: Ints) -> Ints:
    return connected_components(csr_array((np.ones(len(a), np.bool_), (a, b)), (size, size)), False)[1]


def find_spanning_edges(size: int, a: Ints, b: Ints) -> Ints:
    """Return the indices of the edges in the minimum spanning forest, given distinct edges by length."""
    ranks = csr_array((np.arange(1.0, len(a) + 1), (a, b)), (size, size))  # SciPy reads 0 as no edge
    return np.sort(minimum_spanning_tree(ranks, overwrite=True).data.astype(np.int64)) - 1


def build_neighbor_graph(trips: Dataset, min_size: int, within: float = math.inf) -> NeighborGraph:
    """Build the graph without neighbours beyond `within`. Requires min_size <= len(trips)."""
    width = _get_neighbor_count(len(trips), min_size)
    check_graph_size(trips, len(trips) * width)
    if trips.has_matrix or not trips.exact:
        graph = (
            build_graph_from_matrix(trips.matrix, min_size)
            if trips.has_matrix
            else _build_approximate_graph(trips, width)
        )
        graph.distances[graph.distances > within] = math.inf
        return graph
    graph = NeighborGraph(np.zeros((len(trips), width), np.int32), np.full((len(trips), width), math.inf))
    for row, other, distance in search_neighbors(trips, width, within):
        starts = np.flatnonzero(np.diff(row, prepend=-1))
        column = np.arange(len(row)) - starts.repeat(np.diff(starts, append=len(row)))
        graph.rows[row, column], graph.distances[row, column] = other, distance
    return graph


def _get_neighbor_count(trip_count: int, min_size: int) -> int:
    return max(1, min(min_size + _EXTRA_NEIGHBORS, trip_count - 1))


def build_graph_from_matrix(matrix: Floats, min_size: int) -> NeighborGraph:
    others, width = matrix.copy(), _get_neighbor_count(len(matrix), min_size)
    np.fill_diagonal(others, math.inf)
    rows = np.argsort(others, axis=1, kind="stable")[:, :width]
    return NeighborGraph(rows.copy(), np.take_along_axis(others, rows, axis=1))


def _build_approximate_graph(trips: Dataset, width: int) -> NeighborGraph:
    """Rerank candidates from a k-d tree of embeddings by exact distance, and keep the best `width`."""
    order = KDTree(trips.embedding, balanced_tree=False).indices  # similar trips become adjacent in memory
    points, affordable_count = trips.embedding[order], int(MIN_COST_BUDGET / trips.pair_cost / len(trips))
    candidate_count = min(max(width + _EXTRA_CANDIDATES, affordable_count), len(trips))
    tree = KDTree(points, balanced_tree=False)

    def rerank_candidates(indices: Ints) -> NeighborGraph:
        others = order[tree.query(points[indices], candidate_count, eps=0.5)[1]]
        a, b, inverse = deduplicate_pairs(order[indices].repeat(candidate_count), others.ravel())
        distances, is_other = np.full(len(a), math.inf), a != b
        distances[is_other] = trips.compute_paired_distances(a[is_other], b[is_other])
        distances = distances[inverse].reshape(others.shape)
        nearest = np.lexsort((others, distances))[:, :width]
        return NeighborGraph(
            np.take_along_axis(others, nearest, 1), np.take_along_axis(distances, nearest, 1)
        )

    graph = NeighborGraph(np.empty((len(trips), width), np.int32), np.empty((len(trips), width)))
    # Most pairs of a large batch occur twice, so it costs less for each trip.
    for indices, neighbors in trips.map_batches(
        "Finding neighbours", rerank_candidates, trips.rows, width / 2
    ):
        graph.rows[order[indices]], graph.distances[order[indices]] = neighbors
    return graph


def search_neighbors(trips: Dataset, k: int | None, within: float) -> Iterator[Neighbors]:
    """Yield exact (row, row, distance) batches: each row's `k` nearest, or each pair once if k is None."""
    search = NeighborSearch(
        CollectionIndex(trips.snapshot, trips.metric), k, within, trips.filter_mask, unique_pairs=k is None
    )
    positions = interleave_queries(np.sort(trips.positions))
    for query, position, distance in iter_neighbors(search, positions, trips.client):
        yield Neighbors(trips.row_by_position[positions[query]], trips.row_by_position[position], distance)


def check_graph_size(trips: Dataset, edge_count: int) -> None:
    if edge_count > _MAX_UNCHECKED_EDGES:
        max_edges = trips.snapshot.store.get_memory_limit() // _BYTES_PER_EDGE
        check_row_count(edge_count, max_edges, "lower `min_size` for a smaller neighbour graph")

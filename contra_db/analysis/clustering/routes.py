"""The default method: clusters that are compact enough to be one route.

Density peaks separate adjacent lanes, but in a city many peaks are diffuse, and a small bundle next to a
dense one is not a peak. So the peaks are only candidates. Compactness is the continuous Fréchet distance
relative to a trip's maximum displacement from its start, which is independent of scale.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, cast

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from contra_db import progress
from contra_db.analysis.clustering.dataset import (
    AlignedLoops,
    Dataset,
    compute_waypoints,
    deduplicate_pairs,
    replace_rows,
    sample_rows,
)
from contra_db.analysis.clustering.density_peaks import NOISE, find_peaks
from contra_db.analysis.clustering.loops import align_loops, may_be_loop
from contra_db.analysis.clustering.metrics import compute_medoids, group_rows
from contra_db.analysis.clustering.neighbor_graph import (
    NeighborGraph,
    build_neighbor_graph,
    label_components,
)
from contra_db.collection.snapshot import Snapshot
from contra_db.concurrency import map_ordered, resolve_thread_count
from contra_db.geometry.coordinates import to_cartesian
from contra_db.geometry.resample import compute_max_displacements
from contra_db.geometry.simplify import simplify_frechet
from contra_db.geometry.tracks import CHUNK_POINT_COUNT, Flags, Floats, Ints, Tracks
from contra_db.index.shard_reader import concatenate_batches
from contra_db.measures import Metric
from contra_db.measures.point_batch import PointBatch

_MAX_DRIFT = 50  # metres that a stationary receiver may drift

# A width is a Fréchet distance divided by a trip's maximum displacement. These constants have that unit.
_OUTLINE_TOLERANCE = 0.01  # simplification tolerance of outlines
_MAX_MEDIAN_WIDTH = 0.2  # measured on outlines; the true width is then under 0.25
_MAX_PEAK_WIDTH = 0.17  # a looser peak is often several routes, which the search for bundles separates
_WIDTH_PER_ROOT = 0.07  # small groups can be similar by chance, so m trips must be within this times √m
_MAX_MEMBER_WIDTH = 0.4
_MAX_END_GAP = 0.02  # start distance plus end distance of two trips that share their ends

_MIN_END_SEPARATION = 4  # ratio of a group's distance to other ends to the distance among its own
_MIN_SIZE_RATIO = 4  # of a route to a group of its partial recordings

_MAX_OUTLINE_VERTICES = 500  # a more complex outline, such as a ship at anchor, is too slow to compare
_SAMPLE_SIZE = 12  # members whose medoid approximates that of a large group
_MAX_UNSAMPLED_TRIPS = 2000
_WAYPOINT_COUNT = 128  # per route


class Route(NamedTuple):
    rows: Ints
    medoid: int
    width: float  # of the median member


def select_moving(snapshot: Snapshot, positions: Ints) -> Ints:
    """Return the positions whose maximum displacement exceeds half a cell, capped at _MAX_DRIFT."""
    settings = snapshot.settings
    min_displacement = settings.cell_size / 2 if settings.planar else min(settings.cell_size / 2, _MAX_DRIFT)
    return positions[snapshot.get_cached(_compute_outlines).displacement[positions] > min_displacement]


def find_aligned_loops(snapshot: Snapshot, positions: Ints) -> AlignedLoops | None:
    """Return the loops among `positions` that need a common start, or None if there are none."""
    displacement, outlines = snapshot.get_cached(_compute_outlines)
    is_candidate = may_be_loop(outlines, displacement) & (outlines.point_counts <= _MAX_OUTLINE_VERTICES)
    positions = positions[is_candidate[positions]]
    if len(positions) < 2:
        return None
    rows, tracks = align_loops(snapshot.fetch_tracks(snapshot.get_ids(positions).to_pylist()))
    return AlignedLoops(positions[rows], tracks) if len(rows) else None


def find_routes(trips: Dataset, min_size: int) -> list[Route]:
    """Return the peaks that are compact once split by their ends, then compact bundles of the other trips."""
    graph, shapes = build_neighbor_graph(trips, min_size), _Shapes.from_dataset(trips)
    labels, end_gaps = find_peaks(graph, min_size, trips.scale), shapes.compute_end_gaps(graph)
    labels = _split_by_ends(shapes, graph, end_gaps, labels, min_size)
    peaks = _select_compact_routes(shapes, graph, group_rows(labels), min_size)
    accepted = [route for route in peaks if route.width <= _MAX_PEAK_WIDTH]
    is_assigned = np.zeros(len(trips), np.bool_)
    for route in accepted:
        is_assigned[route.rows] = True
    is_candidate = (
        end_gaps <= 2 * _MAX_MEDIAN_WIDTH * shapes.displacement[:, None]
    )  # other pairs must exceed the width
    accepted += _select_compact_routes(
        shapes, graph, _find_bundles(shapes, graph, is_candidate, is_assigned, min_size), min_size
    )
    return _drop_partial_routes(shapes, accepted, min_size)


class _Outlines(NamedTuple):
    displacement: Floats
    outlines: Tracks


def _simplify_tracks(tracks: Tracks) -> _Outlines:
    displacement = compute_max_displacements(tracks)
    return _Outlines(displacement, simplify_frechet(tracks, _OUTLINE_TOLERANCE * displacement))


def _compute_outlines(snapshot: Snapshot) -> _Outlines:
    """Compute the displacement and outline of every position, reading the tracks in uncached batches."""

    batches = (
        shard.read_tracks(shard.planar, rows)
        for shard in snapshot.shards
        for rows in np.array_split(
            np.arange(shard.size), min(shard.size, shard.fix_count // CHUNK_POINT_COUNT + 1)
        )
    )
    with progress.track_task("Reading"):
        parts = list(map_ordered(_simplify_tracks, batches))
    displacement = np.concatenate([part.displacement for part in parts])
    return _Outlines(displacement, concatenate_batches([part.outlines for part in parts]))


@dataclass(frozen=True)
class _Shapes:
    """The outline, ends and maximum displacement of each row of `trips`."""

    trips: Dataset
    displacement: Floats
    starts: Floats  # Cartesian
    ends: Floats
    frechet: Metric
    outlines: PointBatch  # prepared for `frechet`

    @classmethod
    def from_dataset(cls, trips: Dataset) -> Self:
        displacement, all_outlines = trips.snapshot.get_cached(_compute_outlines)
        if trips.aligned is not None:
            loops, displacement = _simplify_tracks(trips.aligned.tracks), displacement.copy()
            displacement[trips.aligned.positions] = loops.displacement
            all_outlines = replace_rows(all_outlines, trips.aligned.positions, loops.outlines)
        tracks, frechet = (
            all_outlines.take(trips.positions),
            trips.snapshot.configure_metric("frechet_continuous"),
        )
        starts = to_cartesian(tracks.xy[tracks.offsets[:-1]], tracks.planar)
        ends = to_cartesian(tracks.xy[tracks.offsets[1:] - 1], tracks.planar)
        return cls(
            trips,
            displacement[trips.positions],
            starts,
            ends,
            frechet,
            cast(PointBatch, frechet.prepare(tracks)),
        )

    def compute_distances(self, rows: Ints, others: Ints) -> Floats:
        """Return the Fréchet distance between the outlines of each pair (rows[i], others[i])."""
        is_simple = (
            np.maximum(self.outlines.count_points(rows), self.outlines.count_points(others))
            <= _MAX_OUTLINE_VERTICES
        )
        distances = np.full(len(rows), np.inf)
        distances[is_simple] = self.frechet.compute_paired(
            self.outlines, rows[is_simple], self.outlines, others[is_simple]
        )
        return distances

    def compute_widths(self, rows: Ints, others: Ints) -> Floats:
        """Return the distance of each pair over the displacement of rows[i], computed on all threads."""
        a, b, inverse = deduplicate_pairs(rows, others)
        self.compute_distances(a[:0], b[:0])  # compile on this thread, where Ctrl-C can interrupt it
        parts = self.trips.map_batches(
            "Checking routes", lambda pairs: self.compute_distances(a[pairs], b[pairs]), np.arange(len(a)), 1
        )
        return np.concatenate([np.empty(0), *(part for _, part in parts)])[inverse] / self.displacement[rows]

    def has_near_ends(self, rows: Ints | int, others: Ints, max_width: float) -> Flags:
        """Return whether the starts and the ends of each pair allow a width of at most `max_width`."""
        starts, ends = (
            np.square(points[others] - points[rows]).sum(axis=1) for points in (self.starts, self.ends)
        )
        return np.maximum(starts, ends) <= (max_width * self.displacement[rows]) ** 2

    def compute_end_gaps(self, graph: NeighborGraph) -> Floats:
        """Return, for each graph edge, the distance between the starts plus the distance between the ends."""
        gaps: Any = np.zeros(graph.rows.shape, np.float32)
        for column, others in enumerate(graph.rows.T):
            for points in (self.starts, self.ends):
                offsets = points.take(others, axis=0) - points
                gaps[:, column] += np.sqrt(np.einsum("ij,ij->i", offsets, offsets))
        gaps[np.isinf(graph.distances)] = np.inf
        return gaps


def _split_by_ends(
    shapes: _Shapes, graph: NeighborGraph, end_gaps: Floats, peak_labels: Ints, min_size: int
) -> Ints:
    """Split a peak whose trips start or end at a few distinct locations, such as the airports of one city.

    Recordings also start late and end early, so most of the peak must be in groups of three or more trips
    that share their ends and are well separated from all other ends.
    """
    rows, columns = np.nonzero(
        (peak_labels[graph.rows] == peak_labels[:, None]) & (peak_labels != NOISE)[:, None]
    )
    others, gaps = graph.rows[rows, columns], end_gaps[rows, columns]
    linked = gaps <= _MAX_END_GAP * shapes.displacement[rows]
    groups = label_components(len(peak_labels), rows[linked], others[linked])
    sizes, inner = np.bincount(groups), groups[rows] == groups[others]
    total, count = (np.bincount(groups[rows[inner]], weights, len(sizes)) for weights in (gaps[inner], None))
    separation = np.full(len(sizes), np.inf)
    np.minimum.at(separation, groups[rows[~inner]], gaps[~inner])
    distinct = ((sizes >= 3) & (separation >= _MIN_END_SEPARATION * total / count.clip(1)))[groups]

    def sum_over_peak(values: Any) -> Any:
        return np.bincount(peak_labels + 1, values)[peak_labels + 1]

    has_several = sum_over_peak(distinct / sizes[groups]).round() > 1  # each group contributes 1
    splits = has_several & (sum_over_peak(distinct) > sum_over_peak(None) / 2)
    labels = np.where(
        splits, np.where(sizes[groups] >= min_size, len(peak_labels) + groups, NOISE), peak_labels
    )
    _, numbers = np.unique(np.append(labels, NOISE), return_inverse=True)  # NOISE becomes 0
    return numbers[:-1] - 1


def _select_compact_routes(
    shapes: _Shapes, graph: NeighborGraph, groups: list[Ints], min_size: int
) -> list[Route]:
    """Return the groups that are compact enough to be routes, without their outliers.

    Outliers are measured from the medoid of a sample in a large collection, since that is much faster.
    """
    trips = shapes.trips
    is_small = trips.has_matrix or len(trips) <= _MAX_UNSAMPLED_TRIPS
    samples = groups if is_small else [sample_rows(rows, _SAMPLE_SIZE) for rows in groups]
    estimates = _measure_from_centers(shapes, groups, compute_medoids(trips, samples, graph))
    groups, measured, accepted = [], [], []
    for sample, (rows, medoid, widths) in zip(samples, estimates, strict=True):
        members = rows[widths <= _MAX_MEMBER_WIDTH]
        if len(members) == len(sample) == len(rows) >= min_size:
            measured.append((rows, medoid, widths))
        elif len(members) >= min_size and np.median(widths) <= 1.5 * _MAX_MEDIAN_WIDTH:
            groups.append(members)
    measured += _measure_from_centers(shapes, groups, compute_medoids(trips, groups, graph))
    for rows, medoid, widths in measured:
        median = np.sort(widths)[(len(rows) + 1) // 2]  # upper median, excluding the medoid's 0
        if median <= min(_MAX_MEDIAN_WIDTH, _WIDTH_PER_ROOT * len(rows) ** 0.5):
            accepted.append(Route(rows, medoid, median))
    return accepted


def _measure_from_centers(
    shapes: _Shapes, groups: list[Ints], centres: Ints
) -> Iterator[tuple[Ints, int, Floats]]:
    """Yield each group with its centre and the width from the centre to each member."""
    sizes = np.array([len(rows) for rows in groups], np.int64)
    widths = shapes.compute_widths(centres.repeat(sizes), np.concatenate([sizes[:0], *groups]))
    return zip(groups, centres, np.split(widths, sizes.cumsum()), strict=False)


def _find_bundles(
    shapes: _Shapes, graph: NeighborGraph, is_candidate: Flags, is_assigned: Flags, min_size: int
) -> list[Ints]:
    """Find bundles among the unassigned trips, the most compact first.

    A seed with enough close neighbours collects all trips within twice its core width. A bundle is discarded
    if most nearest neighbours of its trips are in a route, since it is then the margin of that route.
    """
    is_free = ~is_assigned
    rows, columns = np.nonzero(is_candidate & is_free[:, None] & is_free[graph.rows])
    others, widths = graph.rows[rows, columns], np.full(graph.rows.shape, np.inf, np.float32)
    is_near = shapes.has_near_ends(rows, others, _MAX_MEDIAN_WIDTH)
    is_near &= np.bincount(rows, is_near)[rows] >= min_size - 1  # a trip with fewer is no seed
    widths[rows[is_near], columns[is_near]] = shapes.compute_widths(rows[is_near], others[is_near])
    cores = np.sort(widths, axis=1)[:, min_size - 2]
    links = csr_array((np.ones(len(rows), np.bool_), (rows, others)), (len(is_free),) * 2)
    links, bundles = links + links.T, []
    seeds = np.flatnonzero(cores <= _MAX_MEDIAN_WIDTH)
    for seed in seeds[np.argsort(cores[seeds], kind="stable")].tolist():
        if (
            not is_free[seed]
            or is_free[graph.rows[seed, widths[seed] <= _MAX_MEDIAN_WIDTH]].sum() < min_size - 1
        ):
            continue
        radius = min(_MAX_MEDIAN_WIDTH, 2 * max(cores[seed], _OUTLINE_TOLERANCE))
        members = _grow_bundle(shapes, links, is_free, seed, radius)
        if len(members) >= min_size and is_assigned[graph.rows[members, : min_size - 1]].mean() <= 0.5:
            bundles.append(members)
            is_free[members] = False
    return bundles


def _grow_bundle(shapes: _Shapes, links: csr_array, is_free: Flags, seed: int, radius: float) -> Ints:
    """Return the free trips within the width `radius` of `seed`, by breadth-first search over `links`."""
    members, seen, frontier = [seed], {seed}, [seed]
    while frontier:
        neighbors = np.concatenate(
            [links.indices[links.indptr[row] : links.indptr[row + 1]] for row in frontier]
        )
        unseen = np.array(list(set(neighbors[is_free[neighbors]].tolist()) - seen), np.int64)
        seen.update(unseen.tolist())
        unseen = unseen[shapes.has_near_ends(seed, unseen, radius)]
        distances = shapes.compute_distances(np.full(len(unseen), seed), unseen)
        frontier = unseen[distances / shapes.displacement[seed] <= radius].tolist()
        members += frontier
    return np.sort(members)


def _drop_partial_routes(shapes: _Shapes, accepted: list[Route], min_size: int) -> list[Route]:
    """Drop groups that are partial recordings of a larger route and are similar by chance.

    Such trips lie along the route and differ from each other far more than from it, because they start and
    end at random. A service that always terminates at one stop is more compact, and is kept.
    """
    sizes = np.array([len(route.rows) for route in accepted])
    large_routes = np.flatnonzero(sizes >= _MIN_SIZE_RATIO * min_size)
    if not len(large_routes):
        return accepted
    lines = compute_waypoints(
        shapes.outlines.take(np.array([route.medoid for route in accepted])), _WAYPOINT_COUNT
    )
    lengths = np.linalg.norm(np.diff(lines, axis=1), axis=2).sum(axis=1)
    neighbors = KDTree(lines[large_routes].reshape(-1, 3), balanced_tree=False).query(
        lines[:, _WAYPOINT_COUNT // 2], _WAYPOINT_COUNT, workers=resolve_thread_count()
    )[1]

    def is_partial(index: int, route: Route) -> bool:
        containers = large_routes[np.unique(neighbors[index] // _WAYPOINT_COUNT)]
        longer = lengths[containers] * (1 - _MAX_MEDIAN_WIDTH) > lengths[index]
        containers = containers[longer & (sizes[containers] >= _MIN_SIZE_RATIO * sizes[index])]
        if not len(containers):
            return False
        probes = lines[index, np.linspace(0, _WAYPOINT_COUNT - 1, 8).astype(np.int64)]
        distances = cdist(probes, lines[containers].reshape(-1, 3)).reshape(
            len(probes), len(containers), _WAYPOINT_COUNT
        )
        is_close = distances.min(axis=2).max(axis=0) <= route.width * shapes.displacement[route.medoid] / 2
        return bool((is_close & (distances[0].argmin(axis=1) < distances[-1].argmin(axis=1))).any())

    return [route for index, route in enumerate(accepted) if not is_partial(index, route)]

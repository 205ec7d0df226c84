"""Gives closed loops that follow one way a common start, so that they compare as one route.

Each loop is matched with its nearest loops under all cyclic shifts. The matches form a minimum spanning
forest, along which the start of each tree's root is carried from loop to loop. The direction is kept.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order
from scipy.spatial import KDTree

from contra_db.analysis.clustering.neighbor_graph import find_spanning_edges, label_components
from contra_db.geometry.coordinates import from_cartesian, to_cartesian
from contra_db.geometry.resample import compute_max_displacements, resample_evenly
from contra_db.geometry.simplify import simplify_frechet
from contra_db.geometry.tracks import NO_TIME, Flags, Floats, Ints, Tracks

# These are fractions of a track's maximum displacement.
_MAX_END_GAP = 0.1  # plus a step, since a recording may end up to one step before its start
_MAX_SPARSE_END_GAP = 0.5
_OUTLINE_TOLERANCE = 0.01  # the outline has no drift, so its length measures progress round the loop
_MAX_MISMATCH = 0.15  # the root mean square distance between the waypoints of matching loops

_WAYPOINT_COUNT = 64
_NEIGHBOR_COUNT = 10
_PHASE_WINDOW = 1 / 16  # of a lap: how far the new start may be from where the best shift puts it


class _Loop(NamedTuple):
    points: Floats  # n x 3, with the first repeated at the end
    phases: Floats  # of each point, from 0 to 1
    waypoints: Floats  # at evenly spaced phases

    @classmethod
    def from_points(cls, points: Floats, outline_indices: Ints) -> _Loop:
        points = np.vstack([points, points[:1]])
        vertices = np.append(outline_indices, len(points) - 1)
        outline = points[vertices]
        lengths = np.append(0, np.linalg.norm(np.diff(outline, axis=0), axis=1).cumsum())
        previous = vertices.searchsorted(np.arange(len(points)), "right") - 1
        progress = lengths[previous] + np.linalg.norm(points - outline[previous], axis=1)
        waypoints = resample_evenly(outline, np.array([0, len(outline)]), _WAYPOINT_COUNT + 1)[0, :-1]
        return cls(points, np.maximum.accumulate(progress) / lengths[-1], waypoints)


class _Start(NamedTuple):
    step: int
    point: Floats
    phase: float


def may_be_loop(tracks: Tracks, displacements: Floats) -> Flags:
    """Return which tracks end near enough to their start. Their outlines give the same result."""
    return _compute_end_gaps(tracks) < _MAX_SPARSE_END_GAP * displacements


def align_loops(tracks: Tracks, root: int | None = None) -> tuple[Ints, Tracks]:
    """Return the rows of the loops that need another start, and those loops from that start, without times.

    The track `root` keeps its start. So do matching loops that all start together already.
    """
    displacements, end_gaps = compute_max_displacements(tracks), _compute_end_gaps(tracks)
    rows = np.flatnonzero(end_gaps < _MAX_SPARSE_END_GAP * displacements)
    step_lengths = [
        np.linalg.norm(np.diff(to_cartesian(tracks[row], tracks.planar), axis=0), axis=1)
        for row in rows.tolist()
    ]
    slack = np.array([np.quantile(lengths, 0.75) for lengths in step_lengths])
    rows = rows[end_gaps[rows] <= _MAX_END_GAP * displacements[rows] + slack]
    rows = rows[np.argsort(rows != root, kind="stable")]
    rotated: dict[int, Floats] = {}
    if len(rows) > 1:
        loops = _make_loops(tracks.take(rows), displacements[rows])
        tolerances = _MAX_END_GAP * displacements[rows] + end_gaps[rows]
        for starts in _propagate_starts(loops, displacements[rows]):
            offsets = [
                np.linalg.norm(start.point - loops[index].points[0]) for index, start in starts.items()
            ]
            if (offsets > tolerances[list(starts)]).any():
                for index, (step, point, _) in starts.items():
                    points = loops[index].points
                    points = np.vstack([point, points[step + 1 : -1], points[: step + 1], point])
                    rotated[rows[index]] = from_cartesian(points, tracks.planar)
    aligned = Tracks.from_arrays(rotated.values(), tracks.planar)
    return np.array(list(rotated), np.int64), replace(aligned, times=np.full(len(aligned.xy), NO_TIME))


def _compute_end_gaps(tracks: Tracks) -> Floats:
    starts = to_cartesian(tracks.xy[tracks.offsets[:-1]], tracks.planar)
    return np.linalg.norm(to_cartesian(tracks.xy[tracks.offsets[1:] - 1], tracks.planar) - starts, axis=1)


def _make_loops(tracks: Tracks, displacements: Floats) -> list[_Loop]:
    # Simplification keeps the times of the remaining fixes, so indices in their place identify those fixes.
    indexed = Tracks(tracks.xy, tracks.offsets, tracks.planar, np.arange(len(tracks.xy)))
    outlines = simplify_frechet(indexed, _OUTLINE_TOLERANCE * displacements)
    assert outlines.times is not None
    points = np.split(to_cartesian(tracks.xy, tracks.planar), tracks.offsets[1:-1])
    indices = np.split(outlines.times, outlines.offsets[1:-1])
    return [_Loop.from_points(loop, fixes - fixes[0]) for loop, fixes in zip(points, indices, strict=True)]


def _propagate_starts(loops: list[_Loop], displacements: Floats) -> list[dict[int, _Start]]:
    """Return the common start of each group of matching loops, as a location on each of its loops."""
    a, b, shifts = _match_loops(np.array([loop.waypoints for loop in loops]), displacements)
    shift_by_edge = dict(zip(zip(a, b, strict=True), shifts, strict=True))
    forest = csr_array((np.ones(len(a)), (a, b)), (len(loops),) * 2)
    _, roots, sizes = np.unique(label_components(len(loops), a, b), return_index=True, return_counts=True)
    groups = []
    for root in roots[sizes > 1]:
        order, parents = breadth_first_order(forest, root, directed=False)
        starts = {root: _Start(0, loops[root].points[0], 0.0)}
        for index, parent in zip(order[1:], parents[order[1:]], strict=True):
            shift = shift_by_edge[parent, index] if parent < index else -shift_by_edge[index, parent]
            starts[index] = _project_start(loops[index], starts[parent].point, starts[parent].phase + shift)
        groups.append(starts)
    return groups


def _match_loops(waypoints: Floats, displacements: Floats) -> tuple[Ints, Ints, Floats]:
    """Return the spanning forest's edges, with a < b, and the phase of b that matches the start of a."""
    centers = waypoints.mean(axis=1)
    waypoints = waypoints - centers[:, None]
    # The bounding box and the signed area do not depend on the start, and the area gives the direction.
    area = np.cross(waypoints, np.roll(waypoints, -1, axis=1)).sum(axis=1) / (2 * displacements[:, None])
    features = np.hstack([centers + waypoints.min(axis=1), centers + waypoints.max(axis=1), area])
    neighbors = KDTree(features).query(features, min(_NEIGHBOR_COUNT + 1, len(features)))[1]
    pairs = np.column_stack([np.arange(len(features)).repeat(neighbors.shape[1]), neighbors.ravel()])
    a, b = np.unique(np.sort(pairs[pairs[:, 0] != pairs[:, 1]], axis=1), axis=0).T
    spectra, energies = np.fft.rfft(waypoints, axis=1), np.square(waypoints).sum(axis=(1, 2))
    products = sum(spectra[a, :, axis].conj() * spectra[b, :, axis] for axis in range(3))
    correlations = np.fft.irfft(products, _WAYPOINT_COUNT)
    squared_errors = (energies[a] + energies[b] - 2 * correlations.max(axis=1)) / _WAYPOINT_COUNT
    squared_errors += np.square(centers[a] - centers[b]).sum(axis=1)
    edges = np.flatnonzero(squared_errors <= _MAX_MISMATCH**2 * displacements[a] * displacements[b])
    edges = edges[np.argsort(squared_errors[edges], kind="stable")]
    edges = edges[find_spanning_edges(len(features), a[edges], b[edges])]
    return a[edges], b[edges], correlations[edges].argmax(axis=1) / _WAYPOINT_COUNT


def _project_start(loop: _Loop, target: Floats, phase: float) -> _Start:
    """Return the location nearest to `target` among the steps of `loop` that are near `phase`."""
    starts, deltas, widths = loop.points[:-1], np.diff(loop.points, axis=0), np.diff(loop.phases)
    squared_lengths = np.square(deltas).sum(axis=1).clip(1e-300)
    fractions = (((target - starts) * deltas).sum(axis=1) / squared_lengths).clip(0, 1)
    points, phases = starts + fractions[:, None] * deltas, loop.phases[:-1] + fractions * widths
    phase_errors = np.abs((phases - phase + 0.5) % 1 - 0.5)
    is_near = phase_errors <= max(_PHASE_WINDOW, phase_errors.min())
    step = int(np.where(is_near, np.linalg.norm(points - target, axis=1), np.inf).argmin())
    return _Start(step, points[step], phases[step])

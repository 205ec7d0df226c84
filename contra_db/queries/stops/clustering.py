"""Leader clustering of stop centres into places, on a grid."""

import numpy as np

from contra_db.geometry.coordinates import Vector, from_cartesian, get_point
from contra_db.geometry.segment import arc_to_chord
from contra_db.geometry.tracks import Floats, Ints
from contra_db.geometry.vector import add_scaled_vector, compute_squared_chord, scale_vector
from contra_db.jit import compiled, inline
from contra_db.jit.algorithms import bisect_left

_AXIS_BITS = 21  # per axis in a cell key; keys wrap around, so distant cells may share one
_AXIS_MASK = (1 << _AXIS_BITS) - 1


def assign_places(points: Floats, within: float, planar: bool) -> Ints:
    """Return the place number of each Cartesian point. The largest place is 0; ties go by the first row.

    A place is a centre and the unassigned points within `within` of it. Centres are seeded from the densest
    grid cells first, so a place cannot chain along a street.
    """
    if not len(points):
        return np.empty(0, np.int64)
    radius = arc_to_chord(within, planar)
    keys = _compute_cell_keys(points, radius)
    order = np.argsort(keys, kind="stable")
    keys = keys[order]
    offsets = np.flatnonzero(np.r_[True, keys[1:] != keys[:-1], True])
    cell_order = np.argsort(-np.diff(offsets), kind="stable")
    labels = np.empty(len(points), np.int64)
    labels[order] = _label_clusters(
        points.take(order, axis=0), keys[offsets[:-1]], offsets, cell_order, radius
    )

    visits = np.bincount(labels)
    first_row = np.full(len(visits), len(labels))
    np.minimum.at(first_row, labels, np.arange(len(labels)))
    return np.argsort(np.lexsort((first_row, -visits)))[labels]


def compute_place_centers(points: Floats, places: Ints, planar: bool) -> Floats:
    """Return the coordinates of the mean of each place's Cartesian points."""
    totals = np.column_stack([np.bincount(places, axis) for axis in points.T])
    return from_cartesian(totals / np.bincount(places)[:, None], planar)


@inline
def _compute_cell_key(point: Vector, cell_size: float, neighbor: int) -> int:
    """Return the key of one of the 27 cells around `point`. Its own cell is `neighbor` 13."""
    key = 0
    for value in point:
        key = (
            key << _AXIS_BITS
            | int(np.floor(value / cell_size) % (_AXIS_MASK + 1)) + neighbor % 3 - 1 & _AXIS_MASK
        )
        neighbor //= 3
    return key


@compiled
def _compute_cell_keys(points: Floats, cell_size: float) -> Ints:
    keys = np.empty(len(points), np.int64)
    for row in range(len(points)):
        keys[row] = _compute_cell_key(get_point(points, row), cell_size, 13)
    return keys


@compiled
def _label_clusters(points: Floats, cells: Ints, offsets: Ints, cell_order: Ints, radius: float) -> Ints:
    """Label `points`, which are sorted by cell. The cells seed clusters in `cell_order`."""
    labels, count = np.full(len(points), -1), 0
    for cell in cell_order:
        for seed in range(offsets[cell], offsets[cell + 1]):
            if labels[seed] >= 0:
                continue
            first, total, member_count = get_point(points, seed), (0.0, 0.0, 0.0), 0
            for row in range(seed, offsets[cell + 1]):
                if labels[row] < 0 and compute_squared_chord(get_point(points, row), first) <= radius**2:
                    total, member_count = (
                        add_scaled_vector(total, get_point(points, row), 1.0),
                        member_count + 1,
                    )
            center, labels[seed] = scale_vector(total, 1 / member_count), count
            for neighbor in range(27):
                key = _compute_cell_key(center, radius, neighbor)
                index = bisect_left(cells, key, 0, len(cells))
                if index < len(cells) and cells[index] == key:
                    for row in range(offsets[index], offsets[index + 1]):
                        if (
                            labels[row] < 0
                            and compute_squared_chord(get_point(points, row), center) <= radius**2
                        ):
                            labels[row] = count
            count += 1
    return labels

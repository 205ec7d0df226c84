"""Bounding balls over the vertices of a polyline, to skip the run of them that is near a point.

A stand is thousands of vertices within metres of each other. A ball fits them more tightly than a 3-D box.
"""

import math
from typing import NamedTuple

import numpy as np

from contra_db.geometry.bvh import FANOUT, find_next_leaf
from contra_db.geometry.coordinates import get_point, set_point
from contra_db.geometry.polyline import Polyline, build_polyline
from contra_db.geometry.segment import arc_to_chord
from contra_db.geometry.tracks import Floats, Ints
from contra_db.geometry.vector import Vector, add_scaled_vector, compute_squared_chord
from contra_db.jit import compiled, inline, inline_no_refcount

MIN_SKIP = 3  # segments; visiting this many costs less than searching the tree


class IndexedLine(NamedTuple):
    polyline: Polyline
    balls: Floats  # centre and radius of each node of `polyline.tree`, around the ends of its segments


@compiled
def build_indexed_line(points: Floats, planar: bool) -> IndexedLine:
    """Build the polyline through at least two n x 3 points, with its ball tree."""
    line = build_polyline(points, planar)
    levels, size = line.tree.levels, 1
    balls = np.empty((levels[-1], 4))
    for level in range(len(levels) - 1):
        for node in range(levels[level], levels[level + 1]):
            first = 1 + (node - levels[level]) * size
            end, center, squared_radius = min(first + size, len(points)), (0.0, 0.0, 0.0), 0.0
            for index in range(first, end):
                center = add_scaled_vector(center, get_point(points, index), 1 / (end - first))
            for index in range(first, end):
                squared_radius = max(squared_radius, compute_squared_chord(center, get_point(points, index)))
            set_point(balls, node, center)
            balls[node, 3] = math.sqrt(squared_radius)
        size *= FANOUT
    return IndexedLine(line, balls)


@inline
def compute_inner_chord(radius: float, tolerance: float, planar: bool) -> float:
    """Return a chord so short that `intersect_ball` finds any point at that distance within `radius`."""
    return arc_to_chord(radius, planar) * (1 - 1e-6) - tolerance


@inline_no_refcount
def _may_protrude(balls: Floats, node: int, ball: tuple[Vector, float]) -> bool:
    slack = ball[1] - balls[node, 3]
    return slack < 0 or compute_squared_chord(get_point(balls, node), ball[0]) > slack * slack


@inline_no_refcount
def skip_inner_segments(
    balls: Floats, levels: Ints, ball: tuple[Vector, float], index: int, last: int
) -> int:
    """Return the first segment from `index` on that is not wholly inside `ball`, or at most `last`.

    `index` is at least 1. `ball` is a centre and a chord.
    """
    return max(index, min(find_next_leaf(balls, levels, _may_protrude, ball, index - 1, last), last))

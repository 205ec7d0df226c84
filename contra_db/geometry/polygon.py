"""Indexed polygons and lines, and the parts of a straight piece of a track that touch or lie inside one.

All tests here are planar, in the collection's own coordinates, so on the sphere an edge is straight in
longitude and latitude. Boundaries are inclusive by the rounding error of those coordinates.
"""

import math
from typing import NamedTuple

import numpy as np

from contra_db.geometry.bvh import Box, BoxTree, allocate_tree, build_inner_nodes, find_next_overlap
from contra_db.geometry.tracks import Flags, Floats, Ints
from contra_db.jit import inline, inline_no_refcount

Point = tuple[float, float]

OUTSIDE, INSIDE, UNKNOWN = 0, 1, 2  # where a track is, relative to a polygon
_RELATIVE_ERROR = 1e-15  # of a coordinate
_FLOAT32_ERROR = 2e-7


class Parts(NamedTuple):
    """The polygons, lines and points that make up areas. An area is the union of its parts.

    On the sphere the longitudes of a part are continuous, and may lie beyond 180 degrees.
    """

    edges: Floats  # n x 4: x and y of the start, then of the end. A point is an edge without length
    edge_offsets: Ints  # each part's first edge
    area_indices: Ints
    is_polygon: Flags
    bounds: Floats  # n x 4: the minimum x and y of each part, then the maximum
    edge_tree: BoxTree  # in the coordinates of `edges`, with z = 0
    part_tree: BoxTree  # Cartesian, and expanded by `within`
    buffer_tree: BoxTree  # likewise for each edge; unused if `within` is 0
    within: float


def build_tree(low: Floats, high: Floats) -> BoxTree:
    """Return the tree of the boxes between the n x 3 corners `low` and `high`."""
    tree = allocate_tree(len(low))
    margin = _FLOAT32_ERROR * np.maximum(-low, high).max(axis=1, keepdims=True) + 1e-37
    tree.boxes[: len(low)] = np.hstack([low - margin, high + margin])
    build_inner_nodes(tree)
    return tree


@inline
def make_flat_box(a: Point, b: Point, y_margin: float) -> Box:
    low = min(a[0], b[0]), min(a[1], b[1]) - y_margin, 0.0
    return low, (max(a[0], b[0]), max(a[1], b[1]) + y_margin, 0.0)


@inline_no_refcount
def overlaps_part(parts: Parts, part: int, box: Box) -> bool:
    """Return whether a flat box may intersect the bounds of a part."""
    (low, high), bounds = box, parts.bounds
    x_gap = max(bounds[part, 0] - high[0], low[0] - bounds[part, 2])
    y_gap = max(bounds[part, 1] - high[1], low[1] - bounds[part, 3])
    return max(x_gap, y_gap) <= _FLOAT32_ERROR * (abs(low[0]) + abs(low[1]))


@inline_no_refcount
def get_edge(edges: Floats, index: int) -> tuple[Point, Point]:
    return (edges[index, 0], edges[index, 1]), (edges[index, 2], edges[index, 3])


@inline
def _compute_error(a: Point, point: Point) -> float:
    return _RELATIVE_ERROR * (abs(a[0]) + abs(a[1]) + abs(point[0]) + abs(point[1]))


@inline
def _compute_side(a: Point, b: Point, point: Point) -> float:
    """Return a positive area if `point` is left of the line from `a` to `b`, and 0 if it is on that line."""
    dx, dy = b[0] - a[0], b[1] - a[1]
    side = dx * (point[1] - a[1]) - dy * (point[0] - a[0])
    return 0.0 if abs(side) <= _compute_error(a, point) * (abs(dx) + abs(dy)) else side


@inline
def _is_between(a: Point, b: Point, point: Point) -> bool:
    """Return whether `point` is in the bounding box of `a` and `b`."""
    x_excess = max(min(a[0], b[0]) - point[0], point[0] - max(a[0], b[0]))
    y_excess = max(min(a[1], b[1]) - point[1], point[1] - max(a[1], b[1]))
    return max(x_excess, y_excess) <= _compute_error(a, point)


@inline
def _project_point(p: Point, q: Point, point: Point) -> float:
    """Return the fraction of the way from `p` to `q` at which `point` lies."""
    dx, dy = q[0] - p[0], q[1] - p[1]
    fraction = ((point[0] - p[0]) * dx + (point[1] - p[1]) * dy) / (dx * dx + dy * dy)
    return min(fraction, 1.0) if fraction > 0 else 0.0


@inline_no_refcount
def _is_inside(parts: Parts, part: int, point: Point) -> bool:
    """The even-odd rule, for a `point` that is not on the boundary."""
    (boxes, levels), end = parts.edge_tree, parts.edge_offsets[part + 1]
    ray, index, is_inside = (
        make_flat_box(point, (math.inf, point[1]), 0.0),
        parts.edge_offsets[part] - 1,
        False,
    )
    while True:
        index = find_next_overlap(boxes, levels, ray, index + 1, end)
        if index >= end:
            break
        a, b = get_edge(parts.edges, index)
        if (a[1] > point[1]) != (b[1] > point[1]):
            is_inside ^= (_compute_side(a, b, point) > 0) == (b[1] > a[1])
    return is_inside


@inline_no_refcount
def _find_line_sides(
    parts: Parts, part: int, index: int, is_at_end: bool, p: Point, q: Point
) -> tuple[float, float]:
    """Return the sides of a line on which `p` and `q` lie, as seen from one end of its edge `index`."""
    edges, first, last = parts.edges, parts.edge_offsets[part], parts.edge_offsets[part + 1] - 1
    before, after = (index, index + 1) if is_at_end else (index - 1, index)
    if before < first or after > last:
        is_closed = edges[first, 0] == edges[last, 2] and edges[first, 1] == edges[last, 3]
        before, after = (last, first) if is_closed else (index, index)
    (a, b), (c, d) = get_edge(edges, before), get_edge(edges, after)
    turn = 1.0 if _compute_side(a, b, d) >= 0 else -1.0  # the inner side of a corner is that of both edges
    p_side = min(turn * _compute_side(a, b, p), turn * _compute_side(c, d, p))
    return turn * p_side, turn * min(turn * _compute_side(a, b, q), turn * _compute_side(c, d, q))


@inline_no_refcount
def _find_contacts(parts: Parts, part: int, p: Point, q: Point, contacts: Floats) -> int:
    """Write a row for each edge that the piece touches, sorted by start, and return the row count."""
    (boxes, levels), end = parts.edge_tree, parts.edge_offsets[part + 1]
    box, index, count = make_flat_box(p, q, 0.0), parts.edge_offsets[part] - 1, 0
    while True:
        index = find_next_overlap(boxes, levels, box, index + 1, end)
        if index >= end:
            break
        a, b = get_edge(parts.edges, index)
        p_side, q_side = _compute_side(a, b, p), _compute_side(a, b, q)
        if p_side * q_side > 0:
            continue
        a_side, b_side = _compute_side(p, q, a), _compute_side(p, q, b)
        low, high = math.inf, -math.inf
        if p_side * q_side < 0 and a_side * b_side < 0:
            low = high = p_side / (p_side - q_side)
        if p_side == 0 and _is_between(a, b, p):
            low = high = 0.0
        if q_side == 0 and _is_between(a, b, q):
            low, high = min(low, 1.0), 1.0
        for vertex, side, is_at_end in ((a, a_side, False), (b, b_side, True)):
            if side == 0 and _is_between(p, q, vertex):
                fraction = _project_point(p, q, vertex)
                low, high = min(low, fraction), max(high, fraction)
                p_side, q_side = _find_line_sides(parts, part, index, is_at_end, p, q)
        if low <= high:
            row, count = count, count + 1
            while row and contacts[row - 1, 0] > low:
                for column in range(4):
                    contacts[row, column] = contacts[row - 1, column]
                row -= 1
            contacts[row, 0], contacts[row, 1] = low, high
            contacts[row, 2], contacts[row, 3] = p_side * (low > 0), q_side * (high < 1)
    return count


@inline_no_refcount
def clip_piece(parts: Parts, part: int, p: Point, q: Point, state: int, intervals: Floats) -> tuple[int, int]:
    """Find the intervals of the straight piece from `p` to `q` that lie in or on a part. They may overlap.

    `state` says where `p` is. `intervals` needs a row per edge of the part, and one more. A row is the start
    and end as fractions of the piece and, for a line, the sides before and after: positive on its left, and
    0 at an end of the piece. Return the row count and the state at `q`.
    """
    if not overlaps_part(parts, part, make_flat_box(p, q, 0.0)):
        return 0, OUTSIDE
    count = contact_count = _find_contacts(parts, part, p, q, intervals)
    if not parts.is_polygon[part]:
        return count, OUTSIDE
    covered = 0.0
    for row in range(contact_count + 1):  # each range between two contacts is wholly inside or outside
        start = intervals[row, 0] if row < contact_count else 1.0
        if start > covered:
            if contact_count or state == UNKNOWN:
                middle = (covered + start) / 2
                point = p[0] + middle * (q[0] - p[0]), p[1] + middle * (q[1] - p[1])
                state = INSIDE if _is_inside(parts, part, point) else OUTSIDE
            if state == INSIDE:
                intervals[row, 0] = covered
                if row == contact_count:
                    intervals[row, 1], intervals[row, 2], intervals[row, 3], count = 1.0, 0.0, 0.0, count + 1
        if row < contact_count:
            covered = max(covered, intervals[row, 1])
    return count, UNKNOWN if contact_count else state

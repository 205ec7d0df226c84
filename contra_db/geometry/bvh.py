"""Axis-aligned 3-D boxes, and a packed bounding-volume hierarchy (BVH) over a sequence of them.

Each node groups consecutive boxes, so a search is fast only if neighbours in the sequence are close in space.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from contra_db.geometry.segment import compute_sagitta_bound
from contra_db.geometry.tracks import Floats, Ints
from contra_db.geometry.vector import Vector, compute_squared_chord
from contra_db.jit import compiled, inline, inline_no_refcount

Box = tuple[Vector, Vector]  # the minimum and the maximum corner
Boxes = NDArray[np.float32]  # n x 6, rounded outwards

EMPTY_BOX = (math.inf, math.inf, math.inf), (-math.inf, -math.inf, -math.inf)
_FANOUT_BITS = 3
FANOUT = 1 << _FANOUT_BITS


class BoxTree(NamedTuple):
    boxes: Boxes  # the leaves, followed by each level above them
    levels: Ints  # the index in `boxes` at which each level starts


@compiled
def allocate_tree(leaf_count: int) -> BoxTree:
    """Return an uninitialized tree. Write its first `leaf_count` boxes, then call `build_inner_nodes`."""
    level_count = 1
    while leaf_count > 1 << _FANOUT_BITS * (level_count - 1):
        level_count += 1
    levels = np.empty(level_count + 1, np.int64)
    levels[0] = 0
    for level in range(level_count):
        levels[level + 1] = levels[level] + ((leaf_count - 1) >> _FANOUT_BITS * level) + 1
    return BoxTree(np.empty((levels[-1], 6), np.float32), levels)


@compiled
def build_inner_nodes(tree: BoxTree) -> None:
    """Compute the boxes of all levels above the leaves."""
    boxes, levels = tree
    for level in range(1, len(levels) - 1):
        for child in range(levels[level - 1], levels[level]):
            index = child - levels[level - 1]
            parent = levels[level] + (index >> _FANOUT_BITS)
            source = parent if index % FANOUT else child  # the first child initializes its parent
            for axis in range(3):
                boxes[parent, axis] = min(boxes[source, axis], boxes[child, axis])
                boxes[parent, axis + 3] = max(boxes[source, axis + 3], boxes[child, axis + 3])


@inline
def include_point(box: Box, point: Vector) -> Box:
    low, high = box
    low = min(low[0], point[0]), min(low[1], point[1]), min(low[2], point[2])
    return low, (max(high[0], point[0]), max(high[1], point[1]), max(high[2], point[2]))


@inline
def expand_box(box: Box, margin: float) -> Box:
    low, high = box
    margin *= 1 + 1e-6  # thresholds stay inclusive despite rounding
    low = low[0] - margin, low[1] - margin, low[2] - margin
    return low, (high[0] + margin, high[1] + margin, high[2] + margin)


@inline
def compute_segment_box(start: Vector, end: Vector, planar: bool, margin: float) -> Box:
    """Return a box that contains every point within `margin` of the segment from `start` to `end`."""
    sagitta = compute_sagitta_bound(compute_squared_chord(start, end), planar)
    return expand_box(include_point((start, start), end), margin + sagitta)


@inline_no_refcount
def write_box(boxes: Boxes, index: int, box: Box) -> None:
    """Store `box` with a margin, so that rounding to float32 cannot shrink it."""
    low, high = box
    margin = 2e-7 * max(-low[0], -low[1], -low[2], high[0], high[1], high[2]) + 1e-37
    for axis in range(3):
        boxes[index, axis], boxes[index, axis + 3] = low[axis] - margin, high[axis] + margin


@inline_no_refcount
def read_box(boxes: Boxes | Floats, index: int) -> Box:
    low = boxes[index, 0], boxes[index, 1], boxes[index, 2]
    return low, (boxes[index, 3], boxes[index, 4], boxes[index, 5])


@inline_no_refcount
def intersects_box(boxes: Boxes, index: int, box: Box) -> bool:
    (low, high), (node_low, node_high) = box, read_box(boxes, index)
    starts_below = (node_low[0] <= high[0]) & (node_low[1] <= high[1]) & (node_low[2] <= high[2])
    return starts_below & (node_high[0] >= low[0]) & (node_high[1] >= low[1]) & (node_high[2] >= low[2])


@inline_no_refcount
def intersects_ball(boxes: Boxes, index: int, ball: tuple[Vector, float]) -> bool:
    """Return whether `boxes[index]` has a point inside `ball`, which is a centre and a radius."""
    (center, radius), (low, high) = ball, read_box(boxes, index)
    dx = max(low[0] - center[0], center[0] - high[0], 0.0)
    dy = max(low[1] - center[1], center[1] - high[1], 0.0)
    dz = max(low[2] - center[2], center[2] - high[2], 0.0)
    return dx * dx + dy * dy + dz * dz <= radius * radius


@inline_no_refcount
def find_next_leaf[Query](
    boxes: Boxes, levels: Ints, test: Callable[[Boxes, int, Query], bool], query: Query, index: int, end: int
) -> int:
    """Return the first leaf from `index` on that passes `test`, or at least `end` if none before `end` does.

    A subtree is skipped if `test(boxes, node, query)` is false for its root.
    """
    while index < end:
        level = 0  # climb to the largest subtree that starts at this leaf, then descend while `test` passes
        while level < len(levels) - 2 and not index & ((1 << _FANOUT_BITS * (level + 1)) - 1):
            level += 1
        while test(boxes, levels[level] + (index >> _FANOUT_BITS * level), query):
            if level == 0:
                return index
            level -= 1
        index += 1 << _FANOUT_BITS * level
    return index


@inline_no_refcount
def find_next_overlap(boxes: Boxes, levels: Ints, box: Box, index: int, end: int) -> int:
    """Like `find_next_leaf`, for the leaves that intersect `box`."""
    return find_next_leaf(boxes, levels, intersects_box, box, index, end)

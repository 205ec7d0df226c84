"""Bounding boxes of trips, and an order that puts similar boxes in one block so that it can be pruned."""

import numpy as np

from contra_db.geometry.coordinates import get_column_point, get_max_point_count, write_cartesian_columns
from contra_db.geometry.segment import compute_surface_distance
from contra_db.geometry.tracks import Floats, Ints, Tracks
from contra_db.index import BLOCK_SIZE
from contra_db.jit import compiled

_SAMPLE_SIZE = 256  # boxes from which the variance of each axis is estimated


def compute_bounding_boxes(tracks: Tracks) -> Floats:
    x, y = tracks.xy.T.copy()
    return compute_lengths_and_boxes(x, y, tracks.offsets, tracks.planar)[1]


@compiled
def compute_lengths_and_boxes(x: Floats, y: Floats, offsets: Ints, planar: bool) -> tuple[Floats, Floats]:
    """Return each trip's length, and its Cartesian bounding box as three minima and three maxima."""
    lengths, boxes = np.zeros(len(offsets) - 1), np.empty((len(offsets) - 1, 6))
    cartesian = np.empty((3, get_max_point_count(offsets)))
    for trip in range(len(lengths)):
        start, end = offsets[trip], offsets[trip + 1]
        write_cartesian_columns(x[start:end], y[start:end], planar, cartesian)
        low = high = previous = get_column_point(cartesian, 0)
        for fix in range(1, end - start):
            point = get_column_point(cartesian, fix)
            lengths[trip] += compute_surface_distance(point, previous, planar)
            low = min(low[0], point[0]), min(low[1], point[1]), min(low[2], point[2])
            high = max(high[0], point[0]), max(high[1], point[1]), max(high[2], point[2])
            previous = point
        for axis in range(3):
            boxes[trip, axis], boxes[trip, axis + 3] = low[axis], high[axis]
    return lengths, boxes


def compute_kd_order(boxes: Floats) -> Ints:
    """Return the leaf order of a k-d tree over `boxes`, with `BLOCK_SIZE` boxes in each leaf."""
    order = np.arange(len(boxes))
    pending = [order]
    while pending:
        node = pending.pop()
        if len(node) > BLOCK_SIZE:
            sample = boxes[node[:: 1 + len(node) // _SAMPLE_SIZE]]
            sample -= sample[0]
            split_axis = ((sample * sample).sum(axis=0) - sample.sum(axis=0) ** 2 / len(sample)).argmax()
            middle = BLOCK_SIZE * -(-len(node) // (2 * BLOCK_SIZE))
            node[:] = node[boxes[node, split_axis].argpartition(middle)]
            pending += node[:middle], node[middle:]
    return order

"""The box tree, compared with a linear scan."""

import numpy as np
import pytest

from contra_db.geometry.bvh import allocate_tree, build_inner_nodes, find_next_overlap


@pytest.mark.parametrize("leaf_count", [0, 1, 2, 8, 9, 64, 65, 700])
def test_find_next_overlap_equals_linear_scan(leaf_count):
    centers = np.random.default_rng(leaf_count).normal(0, 1, (leaf_count, 3)).cumsum(axis=0)
    tree = allocate_tree(leaf_count)
    tree.boxes[:leaf_count] = np.hstack([centers - 1, centers + 1])
    build_inner_nodes(tree)
    actual, box = [], ((-4, -4, -4), (4, 4, 4))
    index = find_next_overlap(*tree, box, 0, leaf_count)
    while index < leaf_count:
        actual.append(index)
        index = find_next_overlap(*tree, box, index + 1, leaf_count)
    assert actual == np.flatnonzero((np.abs(centers) <= 5).all(axis=1)).tolist()

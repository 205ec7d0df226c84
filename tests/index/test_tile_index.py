"""The tile index returns the rows of a full scan for any block size."""

import numpy as np
import pytest

from contra_db.geometry.tracks import Tracks
from contra_db.index import BLOCK_SIZE, make_block_offsets
from contra_db.index.tile_index import TileIndex
from contra_db.measures import configure
from tests.support.factories import make_walks


@pytest.mark.parametrize("block_size", [1, 5, BLOCK_SIZE, 100])
def test_search_equals_scan_for_any_block_size(block_size):
    metric, positions = configure("contra", planar=True, cell_size=100), np.arange(150)
    tiles = metric.prepare(Tracks.from_arrays(make_walks(150).values(), planar=True))
    index = TileIndex(metric, tiles, make_block_offsets(block_size, 150), positions)
    actual = index.find_neighbors(
        tiles, positions, k=None, within=0.6, excluded=positions, mask=None, excluded_through=None
    )
    matrix = metric.compute_matrix(tiles, positions, tiles, positions)
    np.fill_diagonal(matrix, np.inf)
    expected = sorted((row, matrix[row, column], column) for row, column in np.argwhere(matrix <= 0.6))
    assert expected and list(zip(actual.query, actual.distance, actual.position, strict=True)) == expected

"""The density image of lines."""

import numpy as np
from scipy.ndimage import binary_dilation

from contra_db.geometry.tracks import Tracks
from contra_db.plotting.projection import Frame, Projection
from contra_db.plotting.raster import count_lines, rasterize_lines
from tests.reference.raster import find_touched_pixels

WIDTH, HEIGHT = 20, 10
FRAME = Frame(np.array([120.0, 10.0]), np.array([40.0, 20.0]))  # a pixel is 2 x 2


def make_lines(*pixel_lines):
    arrays = [FRAME.low + 2 * np.array(points, float) for points in pixel_lines]
    return Projection("plane").project_tracks(Tracks.from_arrays(arrays, planar=True))


def test_count_lines_marks_the_pixels_along_a_clipped_line():
    outside = [(-5, 3), (-5, 8), (-1, 30), (25, 30)]
    for points in [outside, *np.random.default_rng(0).uniform(-10, 30, (100, 3, 2))]:
        actual = count_lines(make_lines(points), FRAME, WIDTH, HEIGHT) > 0
        touched = find_touched_pixels(points, WIDTH, HEIGHT)
        assert not (actual & ~touched).any()
        assert not (touched & ~binary_dilation(actual, np.ones((3, 3)))).any()


def test_count_lines_counts_a_stationary_line_once():
    counts = count_lines(make_lines([(3.5, 2.5)] * 5, [(3.2, 2.2)]), FRAME, WIDTH, HEIGHT)
    assert counts[2, 3] == counts.sum() == 2


def test_rasterize_lines_mixes_the_colours_of_crossing_lines():
    lines = make_lines([(0, 2.5), (19, 2.5)], [(3.5, 0), (3.5, 9)])
    pixels = rasterize_lines([(lines, np.array([[1.0, 0, 0], [0, 0, 1.0]]))], FRAME, WIDTH, HEIGHT)
    assert (pixels[[2, 7, 2], [9, 3, 3], :3] > 0).tolist() == [[1, 0, 0], [0, 0, 1], [1, 0, 1]]

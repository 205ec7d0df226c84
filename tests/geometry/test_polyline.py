"""The polyline's searches and arc subdivision, compared with brute force."""

from itertools import pairwise

import numpy as np
import pytest

from contra_db.geometry import EARTH_RADIUS
from contra_db.geometry.densify import interpolate_arcs
from contra_db.geometry.polyline import build_polyline, find_nearest_segment, slice_line
from contra_db.geometry.subtrajectory import interpolate_times, locate_times
from contra_db.geometry.tracks import Tracks
from tests.reference import deviations as reference


@pytest.mark.parametrize("planar", [True, False])
@pytest.mark.parametrize("segment_count", [1, 8, 9, 300])
def test_find_nearest_segment_equals_brute_force(planar, segment_count):
    random = np.random.default_rng(segment_count)
    vertices = reference.to_cartesian(random.normal(0, 0.01, (segment_count + 1, 2)).cumsum(axis=0), planar)
    points = reference.to_cartesian(random.normal(0, 0.1, (20, 2)), planar)
    expected = reference.compute_nearest_distances(points, pairwise(vertices), planar)
    line = build_polyline(vertices, planar)
    actual = [find_nearest_segment.py_func(tuple(point), line, 0, 0.0)[0] for point in points]
    assert actual == pytest.approx(expected, rel=1e-7)


def test_slice_line_interpolates_and_extrapolates():
    points = np.array([(0, 0, 0), (10, 0, 0), (10, 10, 0)], float)
    assert slice_line(points, 5, 15, True).tolist() == [[5, 0, 0], [10, 0, 0], [10, 5, 0]]
    assert slice_line(points, -5, 5, True).tolist() == [[-5, 0, 0], [5, 0, 0]]


def test_interpolate_arcs_spaces_points_evenly_including_between_antipodes():
    starts, ends = EARTH_RADIUS * np.array([[(1, 0, 0), (0, 0, 1)], [(0, 1, 0), (0, 0, -1)]])
    points = interpolate_arcs(starts, ends, np.array([2, 3]))
    assert np.linalg.norm(points, axis=1) == pytest.approx(EARTH_RADIUS)
    cosines = (points * starts.repeat([2, 3], axis=0)).sum(axis=1) / EARTH_RADIUS**2
    assert np.degrees(np.arccos(cosines)) == pytest.approx([30, 60, 45, 90, 135])


def test_locate_times_is_the_inverse_of_interpolate_times():
    tracks = Tracks(np.zeros((4, 2)), np.array([0, 1, 4]), True, 2**60 + np.array([7, 0, 10, 13]))
    times = 2**60 + np.array([7, 0, 3, 11, 13])
    locations = locate_times(tracks, np.array([0, 1, 1, 1, 1]), times)
    assert locations.fixes.tolist() == [0, 1, 1, 2, 3]
    assert interpolate_times(tracks, locations).tolist() == times.tolist()

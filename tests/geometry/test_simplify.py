"""Simplification by angle, by tolerance and by Fréchet distance."""

import numpy as np
import pytest

from contra_db.distance_functions import distance, simplify
from contra_db.errors import InputError
from contra_db.geometry import tracks as tracks_module
from contra_db.geometry.simplify import compute_keep_mask, simplify_frechet
from contra_db.geometry.tracks import Tracks
from tests.reference import measures as reference
from tests.support.strategies import CITY, PLANE, REGIONS


@pytest.mark.parametrize(
    ("track", "expected_indices"),
    [
        ([(0, 0), (1, 100), (0, 200), (1, 300), (0, 400)], [0, 4]),
        ([(0, 0), (100, 0), (100, 0), (200, 0)], [0, 3]),
        ([(0, 0), (0, 0), (100, 0), (200, 0)], [0, 3]),
        ([(0, 0), (1000, 0), (400, 0)], [0, 1, 2]),
        ([(5, 5)] * 4, [0, 3]),
        ([(5, 5)], [0]),
    ],
)
@pytest.mark.parametrize("options", [{"angle": 5}, {"tolerance": 10}])
def test_simplify_keeps_the_expected_points(track, expected_indices, options):
    assert simplify(track, planar=True, **options).tolist() == [
        list(track[index]) for index in expected_indices
    ]


@pytest.mark.parametrize("region", REGIONS, ids=str)
def test_simplify_equals_the_reference(region):
    space, tolerance = reference.get_space(region.planar), 0.6 * region.step
    for track in region.make_tracks(1, 12, longest=50):
        by_angle = reference.simplify_by_angle(space, track.tolist(), 40)
        assert simplify(track, angle=40, planar=region.planar).tolist() == by_angle
        by_tolerance = reference.simplify_by_tolerance(space, track.tolist(), tolerance)
        assert simplify(track, tolerance=tolerance, planar=region.planar).tolist() == by_tolerance
        assert simplify(track, 40, tolerance, region.planar).tolist() == reference.simplify_by_tolerance(
            space, by_angle, tolerance
        )


def test_chunked_simplification_equals_that_of_single_tracks(monkeypatch):
    monkeypatch.setattr(tracks_module, "CHUNK_POINT_COUNT", 50)
    arrays = CITY.make_tracks(2, 40)
    tracks = Tracks.from_arrays(arrays, planar=False)
    simplified = tracks.filter_points(compute_keep_mask(tracks, 20, 30))
    assert [simplified[row].tolist() for row in range(40)] == [
        simplify(a, 20, 30)[:, :2].tolist() for a in arrays
    ]


def test_simplify_returns_the_original_rows():
    assert simplify([(200, 0, 7), (201, 0, 8), (202, 0, 9)], tolerance=1).tolist() == [
        [200, 0, 7],
        [202, 0, 9],
    ]


def test_distance_simplifies_before_computing_headings():
    a, b = CITY.make_tracks(3, 4)[2:]
    options = {"measure": "dtw", "heading_weight": 50, "speed_weight": 3}
    simplified = simplify(a, 30, 20), simplify(b, 30, 20)
    assert len(simplified[0]) < len(a)
    assert distance(a, b, simplify_angle=30, simplify_tolerance=20, **options) == distance(
        *simplified, **options
    )


@pytest.mark.parametrize(
    "options", [{}, {"angle": -1}, {"angle": 200}, {"tolerance": np.nan}, {"tolerance": "far"}]
)
def test_simplify_rejects_invalid_options(options):
    with pytest.raises(InputError, match=r"angle|tolerance"):
        simplify([(0, 0), (1, 1)], **options)


def test_simplify_frechet_keeps_reversals_and_applies_each_tracks_tolerance():
    shuttle = [(0, 0), (50, 1), (100, 0), (20, 0), (200, 0)]
    simplified = simplify_frechet(Tracks.from_arrays([shuttle] * 2, planar=True), np.array([5.0, 100.0]))
    assert simplified[0].tolist() == [[0, 0], [100, 0], [20, 0], [200, 0]]
    assert simplified[1].tolist() == [[0, 0], [200, 0]]


@pytest.mark.parametrize("region", [PLANE, CITY], ids=str)
def test_simplify_frechet_stays_within_the_tolerance(region):
    tracks, tolerance = Tracks.from_arrays(region.make_tracks(4, 20), region.planar), region.step
    simplified = simplify_frechet(tracks, np.full(20, float(tolerance)))
    assert len(simplified.xy) < len(tracks.xy) / 2
    for row in range(20):
        assert distance(tracks[row], simplified[row], "frechet_continuous", region.planar) <= tolerance

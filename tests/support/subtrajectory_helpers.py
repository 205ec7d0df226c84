"""Shapes, trips and assertions that the tests of `passes` and `overlaps` share."""

import numpy as np
import pytest

from contra_db.queries.track_scan import build_shard_index
from tests.reference.encounters import SCENES, get_scale, make_scene_table, to_coordinates, to_rows_in_seconds
from tests.support.cache_policy import query_both_sources

STREET = [(0, 0), (500, 0)]
SHUTTLE = [(x, 5, 70 * index) for index, x in enumerate([600, -100, 600, -100, 600])]
SQUARE = [(0, 0), (200, 0), (200, 200), (0, 200), (0, 0)]
SCENE_CASES = [pytest.param(scene, marks=[] if scene == "plane" else pytest.mark.slow) for scene in SCENES]
UNSCALED_SCENES = [scene for scene in SCENES if get_scale(scene) == 1]


def make_trip(*points):
    """Return (x, y, seconds) fixes, ten seconds apart."""
    return [(x, y, 10 * index) for index, (x, y) in enumerate(points)]


def query_passes(db, *arguments, **options):
    """Return the rows of `passes`, with times in seconds. The file and memory must give the same."""
    return to_rows_in_seconds(
        query_both_sources(db, lambda: db.passes(*arguments, **options), build_shard_index)
    )


def query_overlaps(db, *arguments, **options):
    """Like `query_passes`, for `overlaps`."""
    return to_rows_in_seconds(
        query_both_sources(db, lambda: db.overlaps(*arguments, **options), build_shard_index)
    )


def load_partial_followers(db, scene):
    """Load trips that follow parts of a random line, some with gaps. Returns the line and the n x 3 trips."""
    random, trips = np.random.default_rng(len(scene)), {}
    angles = random.normal(0, 0.7, 6).cumsum()
    steps = random.uniform(20, 110, (6, 1)) * np.column_stack([np.cos(angles), np.sin(angles)])
    line = steps.cumsum(axis=0)
    for number in range(8):
        locations = np.sort(random.uniform(-1, 6, 18)) + random.normal(0, 0.1, 18)
        points = np.column_stack([np.interp(locations, range(6), axis) for axis in line.T])
        times = random.choice([10, 5000], 18, p=[0.95, 0.05]).cumsum()
        trips[f"t{number}"] = np.column_stack([points + random.normal(0, 2 + number, (18, 2)), times])
    db.load(make_scene_table(trips, scene), id="id", keep_spikes=True, cell_size=20 * get_scale(scene))
    for trip in trips.values():
        trip[:, :2] = to_coordinates(trip[:, :2], scene)
    return to_coordinates(line, scene), trips


def approx_rows(*expected, tolerance=1e-5):
    return [pytest.approx(row, abs=tolerance) for row in expected]

"""`passes` and `overlaps` where both the query and the trips stand still, so that sweeps skip cells."""

import numpy as np
import pytest

from tests.reference import passes as reference
from tests.reference.encounters import make_scene_table, to_coordinates
from tests.support.subtrajectory_helpers import make_trip, query_overlaps, query_passes

WITHIN = 10


def make_stand_points(random, drift, count, shape):
    """Return the points of a trip with `count` fixes of a stand. `shape` marks a road with "-"."""
    angles = np.linspace(0, random.uniform(0, 9), count)
    swing = random.choice([0, 2 * drift]) * np.column_stack([np.cos(angles) - 1, np.sin(angles)])
    stand = swing + random.normal(0, drift, (count, 2))
    before, after = [(-60, 0), (-30, 0)] * shape.startswith("-"), [(30, 0), (60, 0)] * shape.endswith("-")
    return np.array([*before, *stand, *after])


def load_stands(db, scene, drift, shape, count):
    random = np.random.default_rng([int(10 * drift), len(shape), len(scene)])
    trips = {f"t{number}": make_trip(*make_stand_points(random, drift, count, "-o-")) for number in range(4)}
    db.load(make_scene_table(trips, scene), id="id", keep_spikes=True, cell_size=20)
    for name, trip in trips.items():
        trips[name] = np.column_stack([to_coordinates(np.array(trip)[:, :2], scene), np.array(trip)[:, 2]])
    return to_coordinates(make_stand_points(random, drift, count, shape), scene), trips


@pytest.mark.slow
@pytest.mark.parametrize(("drift", "shape"), [(0.5, "-o-"), (2.5, "-o"), (3, "o-"), (4, "-o-")])
def test_results_in_stands_match_the_free_space_diagram(db, drift, shape):
    line, trips = load_stands(db, "plane", drift, shape, 200)
    thresholds = {row[0]: row[-1] for row in query_passes(db, line)}
    passing_ids, overlaps = (
        {row[0] for row in query_passes(db, line, WITHIN)},
        query_overlaps(db, line, WITHIN),
    )
    for name, trip in trips.items():
        assert reference.has_pass(trip, line, thresholds[name] * (1 + 1e-6))
        assert not reference.has_pass(trip, line, thresholds[name] * (1 - 1e-6))
        is_whole = any(row[0] == name and row[2] == pytest.approx(1) for row in overlaps)
        assert (name in passing_ids) == is_whole == (thresholds[name] <= WITHIN)


@pytest.mark.slow
@pytest.mark.parametrize("drift", [1, 3, 5])
def test_longest_overlap_in_a_stand_matches_dense_sampling(db, drift):
    line, trips = load_stands(db, "plane", drift, "-o-", 40)
    overlaps = query_overlaps(db, line, WITHIN, 0)
    for name, trip in trips.items():
        strict, lenient = (
            max(end - start for start, end in reference.find_overlaps(trip, line, within, 1, True))
            for within in (WITHIN, WITHIN + 1)
        )
        assert strict - 2 * WITHIN <= max(row[1] for row in overlaps if row[0] == name) <= lenient + 2


def test_a_week_at_anchor_is_one_pass_and_one_overlap(db):
    random = np.random.default_rng(0)
    trips = {name: make_trip(*make_stand_points(random, 0.5, 20_000, "-o-")) for name in ("a", "b")}
    db.load(make_scene_table(trips), id="id", keep_spikes=True, cell_size=20)
    assert [row[0] for row in query_passes(db, "a", WITHIN)] == ["b"]
    assert [row[0:3:2] for row in query_overlaps(db, "a", WITHIN)] == [("b", pytest.approx(1))]

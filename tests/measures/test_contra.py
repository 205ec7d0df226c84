"""Contra against known answers and the paper's equations on dense matrices; SQL against compiled code."""

import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

import contra_db
from tests.support import DATA_DIRECTORY
from tests.support.factories import REGIONS, execute_sql, make_fixes, make_walks, open_plain_cursor

KNOWN_CASES = json.loads((DATA_DIRECTORY / "contra_values.json").read_text())


def compute_dense_features(track, size, kernel, corner, shape):
    occupied = np.zeros(shape)
    for x, y in track:
        occupied[math.floor(y / size) - corner, math.floor(x / size) - corner] = 1
    convolved = sliding_window_view(occupied, (kernel, kernel)).sum(axis=(2, 3))
    pooled = sliding_window_view(convolved, (kernel, kernel)).max(axis=(2, 3))
    return np.where(pooled > 0, 1 / (1 + np.exp(-pooled)), 0)


def compute_dense_distance(a, b, size, kernel):
    first, second = (compute_dense_features(track, size, kernel, -40, (80, 80)) for track in (a, b))
    return np.abs(first - second).sum() / ((first != 0) | (second != 0)).sum()


def get_grid(case):
    return {"cell_size": case["cell_size"], "kernel": case["kernel"], "bridge": False}


@pytest.mark.parametrize("case", KNOWN_CASES, ids=lambda case: case["name"])
def test_distance_returns_known_values(case):
    actual = contra_db.distance(case["a"], case["b"], planar=case["planar"], **get_grid(case))
    assert actual == pytest.approx(case["distance"], abs=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize("case", KNOWN_CASES, ids=lambda case: case["name"])
def test_sql_returns_known_distances_and_cell_counts(db, case):
    db.load(make_fixes({"a": case["a"], "b": case["b"]}, case["planar"]), **get_grid(case))
    expected = contra_db.distance(case["a"], case["b"], planar=case["planar"], **get_grid(case))
    for connection in (db, open_plain_cursor(db)):
        assert execute_sql(connection, "SELECT contra_distance('a', 'b'), contra_distance('a', 'a')") == [
            (expected, 0)
        ]
    counts = "SELECT count(*) FROM contra_cells GROUP BY traj_id ORDER BY traj_id"
    assert execute_sql(db, counts) == [(case["cells_a"],), (case["cells_b"],)]
    shared = "SELECT count(*) - count(DISTINCT cell_id) FROM contra_features('contra_points')"
    assert execute_sql(db, shared) == [(case["shared"],)]


TRACKS = st.lists(st.tuples(st.integers(-240, 240), st.integers(-240, 240)), min_size=1, max_size=80)


@given(TRACKS, TRACKS, st.sampled_from([10, 25, 60]), st.integers(1, 8))
def test_distance_equals_the_dense_equations(a, b, size, kernel):
    actual = contra_db.distance(a, b, planar=True, cell_size=size, kernel=kernel, bridge=False)
    assert actual == pytest.approx(compute_dense_distance(a, b, size, kernel), abs=1e-10)


def test_cell_id_is_the_center_of_its_window(db):
    db.load(make_fixes({"a": [(50, 50)]}), cell_size=100, kernel=2)
    expected = [(row * 2**32 + col + 2**31,) for row in (-1, 0, 1) for col in (-1, 0, 1)]
    assert execute_sql(db, "SELECT cell_id FROM contra_cells ORDER BY 1") == expected


@pytest.mark.parametrize("planar", [True, False])
@pytest.mark.parametrize(
    "kernel", [3, *(pytest.param(k, marks=pytest.mark.slow) for k in (1, 2, 4, 5, 6, 7, 8))]
)
def test_sql_features_equal_compiled_features(db, planar, kernel):
    regions = [region for region, (is_planar, *_) in REGIONS.items() if is_planar == planar]
    tracks = {
        region + traj_id: track
        for region in regions
        for traj_id, track in make_walks(12, region, kernel).items()
    }
    db.load(make_fixes(tracks, planar), kernel=kernel, cell_size=[40, 100, 900][kernel % 3])
    compiled = execute_sql(db, "SELECT traj_id, cell_id, value FROM contra_cells ORDER BY ALL")
    assert compiled
    assert execute_sql(db, "FROM contra_features('contra_points') ORDER BY ALL") == compiled


def test_contra_features_accepts_any_table_and_settings(db):
    db.sql("CREATE TABLE custom AS SELECT 7 AS traj_id, 5 AS x, 5 AS y, 1 AS kernel")
    cells = execute_sql(db, "FROM contra_features('custom', cell_size := 10, kernel := 1, planar := true)")
    assert cells == [(7, 2**31, pytest.approx(0.7310585786))]


def test_repeated_points_do_not_change_distances():
    tracks = list(make_walks(30, "city").values())
    repeated = [np.repeat(track, 400, axis=0) for track in tracks]
    assert np.array_equal(contra_db.pdist(repeated), contra_db.pdist(tracks))


def test_longitudes_over_180_are_wrapped(db):
    db.load(
        make_fixes(
            {"east": [(190.5, 10), (190.501, 10)], "west": [(-169.5, 10), (-169.499, 10)]}, planar=False
        ),
        cell_size=100,
    )
    assert db.distance("east", "west") == 0
    assert execute_sql(
        open_plain_cursor(db), "SELECT distance FROM contra_similar_to([[190.5, 10], [190.501, 10]])"
    ) == [
        (0,),
        (0,),
    ]


@pytest.mark.slow
def test_distances_do_not_depend_on_other_loaded_regions():
    oslo = {"o1": [(10.75, 59.91), (10.752, 59.911)], "o2": [(10.751, 59.91), (10.754, 59.911)]}
    singapore = {"s1": [(103.8, 1.3), (103.801, 1.301)], "s2": [(103.801, 1.3), (103.803, 1.301)]}
    results = []
    for cities in ((oslo, singapore), (singapore, oslo)):
        with contra_db.connect() as db:
            for city in cities:
                db.load(make_fixes(city, planar=False), cell_size=100)
            results.append((db.distance("o1", "o2"), db.distance("s1", "s2")))
    assert results[0] == results[1] == tuple(contra_db.distance(*city.values()) for city in (oslo, singapore))


def make_lines(length, count, name="t"):
    return make_fixes({f"{name}{number}": [(0, number), (length, number)] for number in range(count)})


@pytest.mark.parametrize(
    ("length", "size"), [(3500, 100), (35 * 1.4, 1), (35 * 1.42, 2), (35 * 0.072, 0.1), (0, 100)]
)
def test_default_cell_size_scales_with_track_length(db, length, size):
    assert db.load(make_lines(length, 3)).cell_size == size


@pytest.mark.slow
def test_automatic_cell_size_is_updated_as_the_collection_grows(db):
    db.load(make_lines(35, 2, "a"))
    assert db.load(make_lines(70, 3, "b")).cell_size == 1  # within a factor of 4 of the ideal size
    assert db.load(make_lines(3500, 4, "c")).cell_size == 1  # the trip count has not doubled
    report = db.load(make_lines(3500, 9, "d"))
    assert report.cell_size == 100
    assert "Reindexed" in str(report)
    assert execute_sql(db, "SELECT traj_id, cell_id, value FROM contra_cells ORDER BY ALL") == execute_sql(
        db, "FROM contra_features('contra_points') ORDER BY ALL"
    )


@pytest.mark.slow
def test_explicit_cell_size_is_preserved(db):
    db.load(make_lines(35, 2, "a"), cell_size=1)
    assert db.load(make_lines(3500, 20, "b")).cell_size == 1
    db.reindex()
    assert db.info()["cell_size"] == 1


def test_cell_size_too_small_for_the_coordinates_is_rejected(db):
    with pytest.raises(contra_db.LimitError, match="cell size above"):
        db.load(make_fixes({"a": [(0, 0), (1e12, 0)]}), cell_size=1)
    assert db.info()["trajectories"] == 0

"""The `overlaps` query."""

import json

import numpy as np
import pytest

import contra_db
from contra_db.errors import ContraWarning, InputError
from contra_db.queries.overlaps import search
from tests.reference import passes as reference
from tests.reference.encounters import get_scale, make_scene_table, to_coordinates
from tests.support.factories import execute_sql, make_fixes, to_rows
from tests.support.subtrajectory_helpers import (
    SCENE_CASES,
    SQUARE,
    UNSCALED_SCENES,
    approx_rows,
    load_partial_followers,
    make_trip,
    query_overlaps,
)

ROAD = [(0, 0), (2000, 0)]
MERGING_TRIP = make_trip((500, -400), (500, 0), (1500, 0), (1500, 400))


def query_lengths(db, trip, line=ROAD, **options):
    db.load(make_scene_table({"a": trip}), id="id", cell_size=40)
    return [round(row[1], 3) for row in query_overlaps(db, line, **options)]


@pytest.mark.parametrize("scene", UNSCALED_SCENES)
def test_overlaps_returns_length_share_and_times(db, scene):
    trips = {
        "joins": MERGING_TRIP,
        "whole": make_trip((-500, 5), (2500, 5)),
        "against": make_trip((2000, 0), (1700, 0), (1700, 300)),
        "briefly": make_trip((100, 0), (250, 0)),
        "across": make_trip((900, -500), (900, 500)),
    }
    db.load(make_scene_table(trips, scene), id="id", cell_size=40)
    expected = [("whole", 2000, 1, 10 / 6, 50 / 6, False), ("joins", 1040, 0.52, 10, 20, False)]
    assert query_overlaps(db, to_coordinates(ROAD, scene)) == approx_rows(*expected, tolerance=1e-3)
    reversed_row = ("against", 320, 0.16, 0, 10, True)
    assert query_overlaps(db, to_coordinates(ROAD, scene), reverse=True) == approx_rows(
        *expected, reversed_row, tolerance=1e-3
    )
    assert [
        row[0] for row in query_overlaps(db, to_coordinates(ROAD, scene), 20, 100, where="traj_id < 'c'")
    ] == ["briefly"]


def test_detour_splits_an_overlap(db):
    assert query_lengths(db, make_trip((0, 0), (600, 0), (600, 90), (900, 90), (900, 0), (2000, 0))) == [
        1120,
        620,
    ]


def test_long_reversal_splits_an_overlap_but_jitter_does_not(db):
    trip = make_trip((0, 0), (300, 0), (270, 0), (1000, 0), (950, 0), (2000, 0))
    assert query_lengths(db, trip) == [1070, 1020]


def test_overlap_length_of_steps_that_cross_at_a_small_angle(db):
    assert query_lengths(db, make_trip((-1000, -100), (3000, 100))) == [
        pytest.approx(2 * 20 * np.hypot(20, 1), abs=1e-3)
    ]


def test_overlaps_within_zero_matches_only_collinear_steps(db):
    assert query_lengths(db, make_trip((100, -50), (900, 50), (1000, 0), (1300, 0)), within=0) == [300]


def test_overlaps_returns_one_row_per_lap(db):
    assert query_lengths(db, make_trip(*SQUARE[:-1] * 2, *SQUARE[:3]), SQUARE) == [800, 800, 420]


def test_overlaps_of_equal_laps_is_one_row(db):
    laps = [*SQUARE[:-1] * 3, (0, 0)]
    assert query_lengths(db, make_trip(*laps), laps) == [2400]


def test_overlaps_excludes_waits_at_the_ends(db):
    db.load(make_scene_table({"a": make_trip(*[(0, 2)] * 3, *[(2000, 2)] * 3)}))
    assert query_overlaps(db, ROAD, 20) == [("a", 2000, 1, 20, 30, False)]


def test_stationary_jitter_is_not_an_overlap(db):
    jitter = np.random.default_rng(0).uniform(-5, 5, (300, 2))
    assert query_lengths(db, make_trip((0, -300), *jitter[::-1], (0, 300)), [(-3, 0), *jitter, (-2, 0)]) == []


def test_short_overlap_requires_movement_along_the_line(db):
    db.load(
        make_scene_table({"along": make_trip((-50, 5), (90, 5)), "across": make_trip((15, -50), (15, 50))})
    )
    assert [row[:3] for row in query_overlaps(db, [(0, 0), (30, 0)], 20, 0)] == [("along", 30, 1)]


def test_gap_in_the_trip_or_the_query_ends_an_overlap(db):
    paused = [(0, 0, 0), (300, 0, 10), (600, 0, 20), (1500, 0, 9000), (2000, 0, 9010)]
    db.load(make_scene_table({"paused": paused, "steady": make_trip(*ROAD)}))
    for query, other in ("paused", "steady"), ("steady", "paused"):
        overhang = 20 * (query == "steady")
        assert [row[:2] for row in query_overlaps(db, query, 20)] == approx_rows(
            (other, 600 + overhang), (other, 500 + overhang)
        )
        assert [row[:3] for row in query_overlaps(db, query, 20, max_gap="3h")] == [(other, 2000, 1)]


def test_overlaps_grows_its_scratch_tables_for_a_dense_track(db):
    line = np.random.default_rng(0).normal((0.5, 0), 6, (600, 2)).cumsum(axis=0)
    db.load(make_fixes({"a": line}))
    assert [row[2] for row in query_overlaps(db, line, 20)] == [1]


@pytest.mark.parametrize("scene", SCENE_CASES)
def test_overlaps_matches_dense_sampling(db, scene):
    (line, trips), unit, planar = load_partial_followers(db, scene), get_scale(scene), scene == "plane"
    within, result, compared_count = 15 * unit, query_overlaps(db, line, 15 * unit, 60 * unit), 0

    def compute_reference_lengths(trip, margin):
        return [
            end - start
            for start, end in reference.find_overlaps(trip, line, within + margin, 3 * unit, planar)
        ]

    for name, trip in trips.items():
        actual = [row for row in result if row[0] == name]
        for length in compute_reference_lengths(trip, 0):
            if length > 60 * unit + 2 * within:
                assert any(row[1] > length - 2 * within for row in actual)
                compared_count += 1
        for _, length, _, entered, exited, _ in actual:
            first, last = trip[:, 2].searchsorted([entered - 1e-5, exited + 1e-5])
            assert (
                max(compute_reference_lengths(trip[max(first - 1, 0) : last + 1], 2 * unit))
                > length - 6 * unit
            )
    assert compared_count > 3


@pytest.mark.parametrize("min_length", [0, 30, 200])
def test_segment_boxes_prune_most_trips_and_lose_no_overlap(db, monkeypatch, min_length):
    random = np.random.default_rng(1)
    walks = random.normal((50, 0), 15, (1500, 20, 2)).cumsum(axis=1) + random.uniform(0, 3000, (1500, 1, 2))
    db.load(make_fixes({f"t{number}": walk for number, walk in enumerate(walks)}))
    line, find_candidates, counts = (
        [(0, 1500), (1500, 1600), (3000, 1400)],
        search.find_tracks_near_samples,
        [],
    )

    def count_candidates(*arguments):
        counts.append(len(candidates := find_candidates(*arguments)))
        return candidates

    monkeypatch.setattr(search, "find_tracks_near_samples", count_candidates)
    result = query_overlaps(db, line, 20, min_length)
    assert len(result) > 20 and max(counts) < 300
    monkeypatch.setattr(search, "find_tracks_near_samples", lambda task, *_: np.arange(task.start, task.end))
    assert query_overlaps(db, line, 20, min_length) == result


def test_overlaps_warning_and_errors_name_the_parameter(db):
    db.load(make_scene_table({"a": MERGING_TRIP}), cell_size=1000)
    with pytest.warns(ContraWarning, match="length is 2,000, and `min_length` is 5,000"):
        assert len(db.overlaps(ROAD)) == 0
    for name in "within", "min_length", "reverse", "max_gap":
        with pytest.raises(InputError, match=f"`{name}` is -1"):
            db.overlaps(ROAD, **{name: -1})


@pytest.mark.slow
def test_overlaps_macro_command_and_plot_agree_with_method(cli, tmp_path):
    with contra_db.connect(tmp_path / "db.duckdb") as db:
        db.load(
            make_scene_table(
                {
                    "road": make_trip(*ROAD),
                    "joins": MERGING_TRIP,
                    "back": MERGING_TRIP[:1] + make_trip(*ROAD[::-1])[1:],
                }
            ),
            cell_size=40,
        )
        assert execute_sql(db, "FROM contra_overlaps('road', reverse := true)") == to_rows(
            db.overlaps("road", reverse=True)
        )
        lateral_query = (
            "SELECT t.traj_id, o.traj_id FROM contra_trajectories t, contra_overlaps(t.traj_id) o ORDER BY 1"
        )
        assert execute_sql(db, lateral_query) == [("joins", "road"), ("road", "joins")]
    code, out, _ = cli("overlaps", "db.duckdb", "road", "--format", "json", "--plot", "overlaps.svg")
    assert code == 0 and [(row["traj_id"], round(row["share"], 6)) for row in json.loads(out)] == [
        ("joins", 0.52)
    ]
    assert "52%" in (tmp_path / "overlaps.svg").read_text()

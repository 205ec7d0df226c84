"""`passes` for the closest trips, and the handling of gaps in all passes."""

import json

import numpy as np
import pytest

import contra_db
from contra_db.errors import InputError
from tests.reference import passes as reference
from tests.reference.encounters import get_scale, make_scene_table, to_coordinates, to_rows_in_seconds
from tests.support.factories import execute_sql, make_fixes, to_rows
from tests.support.subtrajectory_helpers import (
    SCENE_CASES,
    SHUTTLE,
    SQUARE,
    STREET,
    approx_rows,
    load_partial_followers,
    make_trip,
    query_overlaps,
    query_passes,
)

PAUSED = [(-200, 0, 0), (-100, 0, 10), (100, 0, 20), (400, 0, 3620), (600, 0, 3630)]


def make_parallel_trips(*offsets):
    return {f"at {y}": make_trip((-300, y), (900, y)) for y in offsets}


def query_thresholds(db, *arguments, **options):
    return [(row[0], row[-1]) for row in query_passes(db, *arguments, **options)]


def test_passes_defaults_to_the_ten_closest_trips(db):
    db.load(
        make_scene_table(make_parallel_trips(*range(60, 0, -5)) | {"parked": make_trip((0, 0), (1, 0))}),
        cell_size=10,
    )
    assert query_thresholds(db, STREET) == [(f"at {y}", y) for y in range(5, 55, 5)]
    assert query_thresholds(db, STREET, k=2, where="traj_id <> 'at 5'") == [("at 10", 10), ("at 15", 15)]
    assert query_thresholds(db, STREET, 12, k=5) == [("at 5", 5), ("at 10", 10)]
    assert db.passes(STREET).column_names == [*db.passes(STREET, 20).column_names, "within"]


def test_closest_passes_excludes_a_stored_query(db):
    db.load(
        make_scene_table(
            make_parallel_trips(3, 9000) | {"query": make_trip(*STREET), "half": make_trip((0, 0), (300, 0))}
        )
    )
    assert query_thresholds(db, "query", k=3) == [("at 3", 3), ("half", 200), ("at 9000", 9000)]
    assert db.passes("query", 5)["traj_id"].to_pylist() == ["at 3"]


def test_closest_passes_returns_the_best_pass_per_trip(db):
    db.load(
        make_scene_table({"a": make_trip((0, 9), (500, 9), (500, 2), (0, 2), (0, 4), (500, 4))}),
        keep_spikes=True,
    )
    assert query_passes(db, STREET) == [("a", 30, 50, 4, False, 4)]
    assert query_passes(db, STREET, reverse=True) == [("a", 20, 30, 2, True, 2)]


def test_closest_passes_breaks_ties_by_id(db):
    db.load(
        make_scene_table(
            {
                f"{number:02}": make_trip((0, (-1) ** number), (500, (-1) ** number))
                for number in range(40, 0, -1)
            }
        )
    )
    assert query_thresholds(db, STREET, k=3) == [("01", 1), ("02", 1), ("03", 1)]


def test_reversal_raises_the_threshold_above_the_distance(db):
    db.load(make_scene_table({"a": make_trip((0, 0), (300, 0), (200, 0), (500, 0))}))
    assert query_passes(db, STREET) == [("a", 0, 30, 0, False, 50)]


def test_closest_passes_never_matches_a_stationary_trip(db):
    stationary = {"parked": make_trip((250, 0), (250, 0)), "across": make_trip((250, -90), (250, 90))}
    db.load(make_scene_table(stationary | make_parallel_trips(700)))
    assert query_thresholds(db, STREET) == [("at 700", 700)]
    assert query_thresholds(db, SQUARE) == []


@pytest.mark.parametrize("scene", SCENE_CASES)
def test_thresholds_match_dense_sampling_and_passes(db, scene):
    line, trips = load_partial_followers(db, scene)
    unit = get_scale(scene)
    expected = {
        name: reference.compute_min_within(trip, line, 3 * unit, scene == "plane")
        for name, trip in trips.items()
    }
    actual = query_thresholds(db, line, k=5)
    assert [within for _, within in actual] == pytest.approx(sorted(expected.values())[:5], abs=1.5 * unit)
    for name, within in actual:
        assert within == pytest.approx(expected[name], abs=1.5 * unit)
        assert name in db.passes(line, within)["traj_id"].to_pylist()
        assert name not in db.passes(line, within * (1 - 1e-6))["traj_id"].to_pylist()


def test_passes_are_unchanged_by_densifying_the_line(db):
    random = np.random.default_rng(1)
    walks = random.normal(15, 40, (31, 12, 2)).cumsum(axis=1)
    db.load(make_fixes({f"t{number}": walk for number, walk in enumerate(walks[1:])}), cell_size=20)
    dense_line = np.column_stack([np.interp(np.arange(441) / 40, range(12), axis) for axis in walks[0].T])
    for options in {"k": 30}, {"within": 130}:
        expected = query_passes(db, walks[0], reverse=True, **options)
        assert len(expected) > 5
        actual = query_passes(db, dense_line, reverse=True, **options)
        assert [row[0] for row in actual] == [row[0] for row in expected]
        assert [row[3:] for row in actual] == approx_rows(*(row[3:] for row in expected), tolerance=0.01)


def test_closest_passes_is_a_prefix_for_any_batch_size(db, monkeypatch):
    random = np.random.default_rng(0)
    walks = random.normal(20, 40, (400, 12, 2)).cumsum(axis=1) + random.normal(0, 300, (400, 1, 2))
    db.load(make_fixes({f"t{number}": walk for number, walk in enumerate(walks)}), cell_size=20)
    line = [(0, 0), (100, 150), (300, 200)]
    all_rows = query_passes(db, line, reverse=True, k=400)
    monkeypatch.setattr("contra_db.queries.track_scan._MIN_BATCH_FIXES", 1)
    assert len(all_rows) > 30 and query_passes(db, line, reverse=True, k=7) == all_rows[:7]


@pytest.mark.slow
def test_passes_and_overlaps_reflect_appends_and_deletes(db, tmp_path):
    for search in db.passes, db.overlaps:
        assert len(search([(0, 0), (1, 0)], geometry=True, plot=tmp_path / "nothing.svg")) == 0
    db.load(make_scene_table(make_parallel_trips(*range(1, 60)) | {"single": [(0, 0, 0)]}), cell_size=10)
    assert query_thresholds(db, STREET, k=1) == [("at 1", 1)]
    db.load(make_scene_table(make_parallel_trips(0.5)))
    db.delete(["at 1", "at 3"])
    assert query_thresholds(db, STREET, k=3) == [("at 0.5", 0.5), ("at 2", 2), ("at 4", 4)]
    assert [row[0] for row in query_overlaps(db, STREET, 4)] == ["at 0.5", "at 2", "at 4"]


def test_passes_do_not_cross_a_gap(db):
    db.load(make_scene_table({"paused": PAUSED}))
    assert query_passes(db, STREET, 20) == query_passes(db, [(200, 0), (300, 0)], 20) == []
    assert query_passes(db, [(-150, 0), (110, 0)], 20) == [("paused", 5, 20, 10, False)]
    assert query_passes(db, [(390, 0), (500, 0)], 20) == [("paused", 3620, 3625, 10, False)]
    assert query_passes(db, STREET, 20, max_gap="1h") == [("paused", 15, 3625, 0, False)]
    assert query_passes(db, [(-150, 0), (110, 0)], 20, max_gap=9) == []


def test_gap_is_crossed_once_within_reaches_its_length(db):
    db.load(make_scene_table({"paused": [*PAUSED[:3], (130, 0, 3620), (600, 0, 3630)]}))
    assert query_thresholds(db, STREET) == [("paused", 30)]
    assert (len(db.passes(STREET, 30)), len(db.passes(STREET, 29))) == (1, 0)


def test_pause_between_gpx_segments_is_a_gap_but_sparse_sampling_is_not(db, tmp_path):
    format_fix = '<trkpt lat="{}" lon="7.5"><time>2024-05-01T{}Z</time></trkpt>'.format
    first, second = (
        format_fix(47, "10:00:00") + format_fix(47.001, "10:00:10"),
        format_fix(47.1, "13:00:00") + format_fix(47.101, "13:00:10"),
    )
    hourly = "".join(format_fix(47 + hour / 30, f"1{hour}:00:00") for hour in range(4))
    for name, segments in {"paused": f"{first}</trkseg><trkseg>{second}", "hourly": hourly}.items():
        (tmp_path / f"{name}.gpx").write_text(f"<gpx><trk><trkseg>{segments}</trkseg></trk></gpx>")
    db.load(tmp_path)
    assert db.passes("LINESTRING(7.5 47.04,7.5 47.05)", 20)["traj_id"].to_pylist() == ["hourly"]


@pytest.mark.parametrize("scene", ["plane", "date line", "ocean"])
def test_geometry_is_the_matched_part_of_an_untimed_trip(db, scene):
    db.load(make_scene_table({"a": make_trip((-100, 0), (200, 0), (600, 0))}, scene).drop_columns("time"))
    line = to_coordinates(STREET, scene)
    for actual in db.passes(line, geometry=True), db.overlaps(line, get_scale(scene), geometry=True):
        assert db.distance(actual["geom"][0], line, "frechet_continuous") < 1e-3 * get_scale(scene)


def test_closest_passes_plot_shows_the_parts_before_and_after(db, tmp_path, monkeypatch):
    scenes = []
    monkeypatch.setattr("contra_db.database.base.render_scene", lambda scene, *_: scenes.append(scene))
    db.load(make_fixes({"a": [(-100, 5), (600, 5), (600, 900)]}))
    db.passes(STREET, plot=tmp_path / "passes.png")
    before, after, during, _ = (layer for layer in scenes[0].layers if not layer.background)
    assert before.tracks.xy.tolist() == approx_rows([-100, 5], [0, 5])
    assert during.tracks.xy.tolist() == approx_rows([0, 5], [500, 5])
    assert after.tracks.xy.tolist() == approx_rows([500, 5], [600, 5], [600, 900]) and after.arrows


@pytest.mark.slow
def test_closest_passes_macro_and_command_equal_method(cli, tmp_path):
    with contra_db.connect(tmp_path / "db.duckdb") as db:
        db.load(make_scene_table(make_parallel_trips(1, 2, 3) | {"shuttle": SHUTTLE, "paused": PAUSED}))
        line = "LINESTRING(0 0, 500 0)"
        assert execute_sql(db, "FROM contra_passes(?)", line) == to_rows(db.passes(line))
        assert execute_sql(db, "FROM contra_passes(line := ?, within := 2, k := 9)", line) == to_rows(
            db.passes(line, k=2)
        )
        query = "SELECT traj_id FROM contra_passes(?, 0, max_gap := INTERVAL 1 HOUR)"
        assert execute_sql(db, query, line) == [("paused",)]
        assert to_rows_in_seconds(db.passes(line, within=1))[0][0] == "at 1"
        with pytest.raises(InputError, match="`k` is 0"):
            db.passes(line, k=0)
    code, out, _ = cli("passes", "db.duckdb", line, "-k", 2, "--max-gap", "1h", "--format", "json")
    assert code == 0 and [(row["traj_id"], row["within"]) for row in json.loads(out)] == [
        ("paused", 0),
        ("at 1", 1),
    ]

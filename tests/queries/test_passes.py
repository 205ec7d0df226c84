"""`passes` with a distance threshold."""

import json

import numpy as np
import pyarrow as pa
import pytest

import contra_db
from contra_db.errors import InputError, LimitError
from contra_db.geometry.coordinates import to_cartesian
from contra_db.geometry.tracks import Tracks
from contra_db.index.segment_boxes import (
    IndexedTracks,
    build_segment_boxes,
    find_next_window,
    make_waypoint_boxes,
)
from tests.reference import passes as reference
from tests.reference.encounters import (
    EPOCH,
    SCENES,
    compute_distances,
    get_scale,
    interpolate_positions,
    make_scene_table,
    to_coordinates,
    to_rows_in_seconds,
)
from tests.support.factories import execute_sql, make_fixes, to_rows
from tests.support.subtrajectory_helpers import (
    SCENE_CASES,
    SHUTTLE,
    SQUARE,
    STREET,
    UNSCALED_SCENES,
    approx_rows,
    make_trip,
    query_passes,
)


@pytest.fixture(scope="module")
def find_passes():
    """Yield a function that returns (entered, exited, distance) of each pass of a single trip."""
    with contra_db.connect() as planar_db, contra_db.connect() as spherical_db:

        def find_trip_passes(trip, line, within=20, scene="plane", reverse=False):
            db = planar_db if scene == "plane" else spherical_db
            db.load(
                make_scene_table({"a": trip}, scene), id="id", replace=True, cell_size=100 * get_scale(scene)
            )
            result = query_passes(db, to_coordinates(line, scene), within * get_scale(scene), reverse)
            return [
                (entered, exited, distance / get_scale(scene)) for _, entered, exited, distance, _ in result
            ]

        yield find_trip_passes


@pytest.fixture(scope="module")
def empty_db():
    with contra_db.connect() as db:
        yield db


@pytest.mark.parametrize("scene", UNSCALED_SCENES)
def test_passes_are_found_without_a_fix_near_the_line(db, scene):
    db.load(
        make_scene_table({"shuttle": SHUTTLE, "turns back": make_trip((-100, 5), (300, 5), (-100, 5))}, scene)
    )
    line = to_coordinates(STREET, scene)
    forward = [("shuttle", 80, 130, 5, False), ("shuttle", 220, 270, 5, False)]
    backward = [("shuttle", 10, 60, 5, True), ("shuttle", 150, 200, 5, True)]
    assert query_passes(db, line, 20) == approx_rows(*forward)
    assert query_passes(db, line, 20, reverse=True) == approx_rows(*sorted(forward + backward))


@pytest.mark.parametrize("within", [5, 150, 249, 251, 400, 5000])
def test_passes_are_unchanged_by_a_larger_within(find_passes, within):
    assert find_passes(SHUTTLE, STREET, within) == [(80, 130, 5), (220, 270, 5)]


def test_passes_applies_within_to_every_point(find_passes):
    assert find_passes(SHUTTLE, STREET, 4.999) == []
    assert find_passes(make_trip((-10, 0), (250, 21), (510, 0)), STREET) == []
    assert find_passes(make_trip((0, 0), (250, 19), (500, 0)), STREET) == [(0, 20, 19)]
    assert find_passes(make_trip((25, 0), (600, 0)), STREET) == []
    assert find_passes(make_trip((12, 0), (484, 0)), STREET) == [(0, 10, 16)]


@pytest.mark.parametrize("scene", SCENES)
def test_passes_matches_a_trip_to_its_own_part_within_zero(find_passes, scene):
    points = np.random.default_rng(0).normal(10, 15, (30, 2)).cumsum(axis=0)
    assert find_passes(make_trip(*points), points[5:21], 0, scene) == approx_rows((50, 200, 0))


def test_pass_distance_includes_the_line_to_trip_direction(find_passes):
    corner = [(0, 0), (100, 0), (100, 100)]
    trip = make_trip((0, 0), (80, 0), (100, 20), (100, 100))
    assert find_passes(trip, corner) == approx_rows((0, 30, 200**0.5))
    assert find_passes(trip, corner, 14) == []


def test_pass_distance_can_peak_between_vertices(find_passes):
    hairpin = [(0, 0), (300, 0), (300, 30), (0, 30)]
    trip = make_trip((0, 0), (300, 0), (300, 30), (280, 30), (275, 0), (270, 30), (0, 30))
    assert find_passes(trip, hairpin, 40) == approx_rows((0, 60, 15))


def test_passes_allows_stops_and_jitter_but_not_reversal(find_passes):
    jitter = [(x, 3) for x in (-50, 0, 25, 18, 250, 250, 215, 485, 475, 500, 550)]
    assert find_passes(make_trip(*jitter), STREET) == [(10, 90, 3)]
    assert find_passes(make_trip((0, 3), (300, 3), (250, 3), (500, 3)), STREET) == []


@pytest.mark.parametrize("scene", UNSCALED_SCENES)
def test_passes_excludes_waits_at_the_ends(find_passes, scene):
    trip = make_trip(*[(0, 2)] * 3, *[(500, 2)] * 3)
    assert find_passes(trip, STREET, scene=scene) == approx_rows((20, 30, 2))


@pytest.mark.parametrize("scene", UNSCALED_SCENES)
def test_passes_returns_one_row_per_lap(find_passes, scene):
    laps, expected = make_trip(*SQUARE[:-1] * 3, *SQUARE[:3]), [(0, 40, 0), (40, 80, 0), (80, 120, 0)]
    assert find_passes(laps, SQUARE, scene=scene, reverse=True) == approx_rows(*expected)


def test_passes_counts_laps_when_the_line_overshoots_its_start(find_passes):
    laps = make_trip(*SQUARE[:-1] * 2, *SQUARE[:2])
    assert find_passes(laps, [*SQUARE, (100, 0)]) == [(0, 45, 0), (40, 85, 0)]


def test_passes_follows_a_self_intersecting_line_in_order(find_passes):
    loop = [(0, 0), (200, 0), (200, 100), (100, 100), (100, -100)]
    assert find_passes(make_trip(*loop), loop) == [(0, 40, 0)]
    other_order = make_trip((0, 0), (100, 0), (100, 100), (200, 100), (200, 0), (100, 0), (100, -100))
    assert find_passes(other_order, loop) == []


def test_passes_respects_the_direction_of_a_short_line(find_passes):
    line = [(0, 0), (10, 0)]
    assert find_passes(make_trip((-50, 5), (50, 5)), line) == [(5, 6, 5)]
    assert find_passes(make_trip((50, 5), (-50, 5)), line) == []
    assert find_passes(make_trip((5, -50), (5, 50)), line, reverse=True) == []
    assert find_passes(make_trip((5, 1), (6, 0), (4, 1), (6, 1)), line, reverse=True) == []


def test_passes_finds_a_long_arc_outside_the_box_of_its_fixes(db):
    times = (EPOCH + np.array([0, 100])).astype("datetime64[s]")
    db.load(pa.table({"id": ["a", "a"], "lon": [10.0, -170], "lat": [40.0, 40], "time": times}))
    assert query_passes(db, [(10, 89), (-170, 89)], 1) == approx_rows(("a", 49, 51, 0, False))


def test_passes_handles_untimed_trips_and_single_fixes(db):
    db.load(make_scene_table({"timed": SHUTTLE[1:3], "single": [(0, 0, 0)]}))
    db.load(make_fixes({"untimed": [(0, 1), (500, 1)]}))
    assert query_passes(db, STREET, 20) == [("timed", 80, 130, 5, False), ("untimed", None, None, 1, False)]


@pytest.mark.parametrize("epoch", [-2_000_000_000, 0, 4_000_000_000])
def test_pass_times_keep_microseconds(db, epoch):
    db.load(make_scene_table({"a": [(0, 0, 0.000001), (500, 0, 0.000001), (1500, 0, 0.000011)]}, epoch=epoch))
    assert to_rows_in_seconds(db.passes([(0, 0), (800, 0)], 1), epoch) == [
        ("a", 0.000001, 0.000004, 0, False)
    ]


@pytest.mark.parametrize("scene", SCENE_CASES)
@pytest.mark.parametrize("seed", range(3))
def test_passes_matches_dense_sampling(db, scene, seed):
    random, unit, planar = np.random.default_rng([seed, len(scene)]), get_scale(scene), scene == "plane"
    angles = random.normal(0, 1.1, 4).cumsum()
    line = (random.uniform(50, 80, (4, 1)) * np.column_stack([np.cos(angles), np.sin(angles)])).cumsum(axis=0)
    line = np.vstack([line, line[:1]]) if seed == 2 else line
    trips = {}
    for number in range(8):
        laps = np.vstack([line[:: random.choice([1, 1, -1])] for _ in range(3)])
        locations = np.sort(random.uniform(0, len(laps) - 1, 36)) + random.normal(0, 0.08, 36)
        points = np.column_stack([np.interp(locations, np.arange(len(laps)), axis) for axis in laps.T])
        trips[f"t{number}"] = make_trip(*points + random.normal(0, 4, points.shape))
    db.load(make_scene_table(trips, scene), id="id", cell_size=100 * unit)
    line, compared_count = to_coordinates(line, scene), 0
    result = query_passes(db, line, 22 * unit)
    for traj_id, trip in trips.items():
        points, times = to_coordinates(np.array(trip)[:, :2], scene), np.array(trip)[:, 2]
        strict, lenient = (
            reference.find_passes(np.column_stack([points, times]), line, within * unit, unit, planar)
            for within in (22, 23)
        )
        actual = [row[1:4] for row in result if row[0] == traj_id]
        assert len(strict) <= len(actual) <= len(lenient)
        if strict != lenient:
            continue
        for (*actual_times, distance), (*expected_times, expected_distance) in zip(
            actual, lenient, strict=True
        ):
            assert distance == pytest.approx(expected_distance, abs=unit)
            for end, time, expected_time in zip(line[[0, -1]], actual_times, expected_times, strict=True):
                ends = interpolate_positions(points, times, [time, expected_time], 10, planar)
                assert (
                    np.ptp(compute_distances(ends, end, planar)) <= unit / 2
                    and abs(time - expected_time) < 50
                )
            compared_count += 1
    assert compared_count


@pytest.mark.slow
def test_segment_boxes_prune_most_trips_and_lose_no_pass(db):
    random = np.random.default_rng(1)
    steps = np.array([(100, 0), (0, 100), (-100, 0), (0, -100)])[random.integers(4, size=(2000, 40))]
    walks = steps.cumsum(axis=1) + 100 * random.integers(-15, 15, (2000, 1, 2))
    db.load(make_scene_table({f"{number:04}": make_trip(*walk) for number, walk in enumerate(walks)}))
    line = np.array([(0, 0), (100, 0), (100, 100)], float)
    expected = [
        (f"{number:04}", 10 * index, 10 * index + 20, 0, False)
        for number, walk in enumerate(walks)
        for index in np.flatnonzero((walk[:-2] == line[0]).all(axis=1))
        if (walk[index : index + 3] == line).all()
    ]
    assert query_passes(db, line, 10) == expected != []
    tracks, waypoints = Tracks.from_arrays(walks, True), make_waypoint_boxes(to_cartesian(line, True), 10.0)
    indexed = IndexedTracks.from_rows(tracks.get_view(), build_segment_boxes(tracks), slice(0, 2000))
    candidates = [-1]
    while candidates[-1] < 2000:
        candidates.append(find_next_window.py_func(indexed, waypoints, candidates[-1] + 1).track)
    assert len(candidates) < 100


def test_passes_applies_where_and_reflects_deletes(db):
    assert db.passes([(0, 0), (1, 1)], 20).column_names == [
        "traj_id",
        "entered",
        "exited",
        "distance",
        "reversed",
    ]
    db.load(make_scene_table({"b": SHUTTLE[1:3], "a": SHUTTLE[1:3]}))
    assert query_passes(db, STREET, 20, where="traj_id > 'a'") == [("b", 80, 130, 5, False)]
    assert query_passes(db, STREET, 20, where="false") == []
    assert db.passes(STREET, 20)["traj_id"].to_pylist() == ["a", "b"]
    db.delete("a")
    assert db.passes(STREET, 20)["traj_id"].to_pylist() == ["b"]


@pytest.mark.parametrize(
    ("line", "within", "message"),
    [
        ([(1, 1)], 20, "no length"),
        ([(1, 1), (1, 1)], 20, "no length"),
        ([(0, 90), (10, 90)], 20, "no length"),
        ([], 20, "The line is empty"),
        ([1, 2, 3], 20, "The line has shape"),
        ([(1, 1), (1, None)], 20, "Point 1 of the line has a NaN"),
        ([(1, 1), (1, 91)], 20, "not a longitude and a latitude"),
        ("LINESTRING(1 1, 2", 20, "as WKT"),
        ("LINESTRING EMPTY", 20, "empty"),
        ("POINT(1 1)", 20, "no length"),
        ("1 1, 2 2" * 999, 20, "neither a file nor WKT"),
        ("two.csv", 20, "2 trajectories"),
        ([(1, 1), (1.0001, 1), (1, 1)], 20, "lower `within` below 5.5"),
        ([(1, 1), (2, 2)], -1, "`within` is -1"),
        ([(1, 1), (2, 2)], 1e7, "at most"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_passes_error_names_the_cause(empty_db, tmp_path, monkeypatch, line, within, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "two.csv").write_text("id,lon,lat\na,1,1\na,2,2\nb,1,1\nb,2,2\n")
    with pytest.raises((InputError, LimitError), match=message):
        empty_db.passes(line, within)


def test_passes_macro_equals_method(db):
    db.load(make_scene_table({"a": SHUTTLE, "b": SHUTTLE}))
    expected = to_rows(db.passes(STREET, 20, True, where="traj_id = 'b'"))
    for line in "[[0, 0], [500, 0]]::DOUBLE[][]", "'LINESTRING(0 0, 500 0)'":
        query = f"FROM contra_passes({line}, 20, reverse := true, filter := 'traj_id = ''b''')"
        assert execute_sql(db, query) == expected
    streets = "(VALUES ('near', 'LINESTRING(0 0, 500 0)'), ('far', 'LINESTRING(0 99, 500 99)')) s(name, wkt)"
    query = f"SELECT name, count(*) FROM {streets}, contra_passes(s.wkt, 20) GROUP BY 1"
    assert execute_sql(db, query) == [("near", 4)]


@pytest.mark.slow
def test_passes_command_prints_rows_and_hints(cli, tmp_path):
    with contra_db.connect(tmp_path / "db.duckdb") as db:
        db.load(make_scene_table({"a": SHUTTLE}, epoch=0))
    (tmp_path / "line.txt").write_text("0,0\n500,0\n")
    code, out, _ = cli(
        "passes", "db.duckdb", "line.txt", "--columns", "x,y", "--within", 20, "--format", "json"
    )
    assert code == 0 and [row["entered"][11:19] for row in json.loads(out)] == ["00:01:20", "00:03:40"]
    code, out, _ = cli("passes", "db.duckdb", "LINESTRING(0 0, 500 0)", "--within", 20, "--reverse")
    assert code == 0 and out.count("true") == out.count("false") == 2
    code, out, err = cli("passes", "db.duckdb", "LINESTRING(0 0, 500 0)", "--within", 1)
    assert (code, out) == (0, "traj_id,entered,exited,distance,reversed\n") and "--reverse" in err

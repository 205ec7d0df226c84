import json
from datetime import timedelta
from itertools import combinations

import duckdb
import numpy as np
import pyarrow as pa
import pytest
import shapely

import contra_db
from contra_db.errors import InputError, LimitError, NotFoundError
from tests.reference import encounters as reference
from tests.reference.encounters import SCENES, get_scale, make_scene_table, to_coordinates
from tests.support.factories import execute_sql, make_fixes, to_rows

ONCOMING = {"a": [(0, 0, 0), (1000, 0, 100)], "b": [(1000, 30, 0), (0, 30, 100)]}
SMALL_SCENES = [scene for scene in SCENES if get_scale(scene) == 1]


def run_encounters(trips, within=50, scene="plane", **options):
    with contra_db.connect() as db:
        db.load(make_scene_table(trips, scene), keep_spikes=True)
        return db.encounters(within, **options)


def find_rows(*arguments, **options):
    return to_meeting_rows(run_encounters(*arguments, **options))


def get_travelled(*arguments, **options):
    return run_encounters(*arguments, **options)["travelled"].to_pylist()


def to_meeting_rows(result, epoch=reference.EPOCH):
    """Return the ids, times and minimum distance of each encounter."""
    return [row[:5] for row in reference.to_rows_in_seconds(result, epoch)]


def make_parallel_trips(corners, rng, jitter, speed=2):
    """Return two trips that follow `corners` 20 apart, each with its own sampling interval and noise."""
    corners = np.array(corners, float)
    times = np.r_[0, np.linalg.norm(np.diff(corners, axis=0), axis=1).cumsum()] / speed
    trips = {}
    for name, offset, interval in ("a", 0, 1), ("b", 20, 3):
        clock = np.arange(0, times[-1] + 1, interval)
        xy = np.column_stack([np.interp(clock, times, axis) for axis in corners.T])
        trips[name] = np.column_stack([xy + rng.normal((0, offset), jitter, xy.shape), clock])
    return trips


def make_stationary(x, *times):
    return [(x, 0, time) for time in times]


def make_random_trips(rng, count=12):
    """Return random walks with irregular times, including single fixes, stops and long gaps."""
    trips = {}
    for number in range(count):
        size = rng.choice([1, 3, 15, 15, 15])
        times = rng.integers(0, 60) + rng.choice([1, 3, 7, 20, 45], size).cumsum()
        steps = rng.normal(0, 40, (size, 2)) * (rng.random((size, 1)) < 0.8)
        trips[f"t{number}"] = np.column_stack([rng.normal(0, 30, 2) + steps.cumsum(axis=0), times])
    return trips


@pytest.mark.parametrize("scene", SMALL_SCENES)
def test_encounters_finds_oncoming_trips(scene):
    assert find_rows(ONCOMING, scene=scene) == [pytest.approx(("a", "b", 48, 52, 30), abs=1e-5)]
    later = [(x, y, time + 3600) for x, y, time in ONCOMING["b"]]
    assert find_rows(ONCOMING | {"b": later}, scene=scene) == []


def test_encounter_limits_are_inclusive():
    assert find_rows(ONCOMING, 30) == [("a", "b", 50, 50, 30)]
    assert find_rows(ONCOMING, 29.999) == []
    for duration in 4, "4s", timedelta(seconds=4):
        assert find_rows(ONCOMING, min_duration=duration, max_gap=100) == [("a", "b", 48, 52, 30)]
    assert find_rows(ONCOMING, min_duration=4.000001) == find_rows(ONCOMING, max_gap=99.999999) == []


@pytest.mark.parametrize("scene", SMALL_SCENES)
def test_a_long_time_together_is_one_row(scene):
    clocks = {"a": np.arange(0, 5000, 1.000003), "b": np.arange(100.1, 6000, 700.7)}
    trips = {name: [(time, 20 * (name == "b"), time) for time in clock] for name, clock in clocks.items()}
    expected = "a", "b", 100.1, clocks["a"][-1], 20
    assert find_rows(trips, scene=scene, min_duration="1h") == [pytest.approx(expected, abs=1e-5)]


def test_encounters_includes_a_separation_equal_to_within():
    trips = {
        name: [(0.3 * t, 0.4 * t + y, t) for t in range(0, 211, step)]
        for name, y, step in [("a", 0, 3), ("b", 50, 7)]
    }
    assert find_rows(trips) == [pytest.approx(("a", "b", 0, 210, 50))]


def test_encounters_does_not_interpolate_across_a_gap():
    before, after = make_stationary(-30, 0, 10, 20, 30), make_stationary(30, 931, 940, 950)
    trips = {"a": before + after, "b": make_stationary(0, *range(0, 1100, 100))}
    assert [row[2:4] for row in find_rows(trips)] == [(0, 30), (931, 950)]
    assert [row[2:4] for row in find_rows(trips, 60)] == [(0, 950)]  # within 60, `a` only waited


def test_max_gap_replaces_the_rule():
    trips = {
        "a": make_stationary(0, 0, 900, 1801, 2702, 2800),
        "b": make_stationary(10, *range(0, 3000, 100)),
    }
    assert [row[2:4] for row in find_rows(trips)] == [(0, 2800)]
    assert [row[2:4] for row in find_rows(trips, max_gap="15m")] == [(0, 900), (1801, 1801), (2702, 2800)]
    assert [row[2:4] for row in find_rows(trips, max_gap="16m")] == [(0, 2800)]
    assert [row[2:4] for row in find_rows(trips, max_gap=0)] == [(0, 0), (900, 900), (2800, 2800)]


@pytest.mark.parametrize("interval", [14 * 60, 6 * 3600])
def test_objects_that_report_seldom_still_meet(interval):
    rng = np.random.default_rng(0)
    clocks = {name: np.r_[0, (interval * rng.uniform(0.7, 1.3, 20)).cumsum()].round() for name in "ab"}
    trips = {name: [(t, 30 * (name == "b"), t) for t in clock] for name, clock in clocks.items()}
    end = min(clock[-1] for clock in clocks.values())
    assert reference.to_rows_in_seconds(run_encounters(trips)) == [pytest.approx(("a", "b", 0, end, 30, end))]


@pytest.mark.parametrize("scene", ["plane", "date line"])
def test_default_gap_rule_agrees_with_dense_sampling(scene):
    trips = make_random_trips(np.random.default_rng(1))
    for number, trip in enumerate(trips.values()):
        trip[:, 2] *= 32 if number % 2 else 48
    clock, planar = np.arange(0, 16_000, 16), scene == "plane"
    locations = {
        name: reference.interpolate_outside_gaps(
            to_coordinates(trip[:, :2], scene), trip[:, 2], clock, 50, planar
        )
        for name, trip in trips.items()
    }
    result = find_rows(trips, scene=scene)
    assert (
        find_rows(trips, scene=scene, max_gap="15m") != result != find_rows(trips, scene=scene, max_gap="1d")
    )
    for a, b in combinations(sorted(trips), 2):
        together = np.zeros(len(clock), bool)
        for row in (row for row in result if row[:2] == (a, b)):
            together |= (row[2] <= clock) & (clock <= row[3])
        assert (together == (reference.compute_distances(locations[a], locations[b], planar) <= 50)).all()


@pytest.mark.parametrize("scene", ["plane", "date line"])
@pytest.mark.parametrize(
    "corners",
    [
        [(0, 0), (3000, 0)],
        [(0, 0), (1500, 0), (0, 0)],
        [(0, 0), (750, 0), (750, 750), (0, 750), (0, 0)],
        3000 / (6 * np.pi) * np.column_stack([f(np.linspace(0, 6 * np.pi, 200)) for f in (np.cos, np.sin)]),
    ],
    ids=["straight", "out and back", "around a block", "laps"],
)
def test_travelled_is_the_shared_path_length(corners, scene):
    trips = make_parallel_trips(corners, np.random.default_rng(0), jitter=3)
    assert get_travelled(trips, 60, scene) == [pytest.approx(3000, rel=0.03)]


def test_travelled_excludes_jitter():
    moored = make_parallel_trips([(0, 0), (1, 0)], np.random.default_rng(0), jitter=10, speed=1 / 30_000)
    assert np.linalg.norm(np.diff(moored["b"][:, :2], axis=0), axis=1).sum() > 100_000
    [distance] = get_travelled(moored, 100)
    assert distance < 50 and find_rows(moored, 100, min_travel=100) == []


def test_travelled_is_zero_if_one_trip_is_stationary():
    times = np.arange(500)
    circling = np.column_stack([45 * np.cos(times / 5), 45 * np.sin(times / 5), times])
    assert get_travelled({"a": circling, "b": make_stationary(0, 0, 500)}) == [0]
    assert get_travelled(ONCOMING) == [pytest.approx(40)]


def test_min_travel_only_filters_rows(db):
    db.load(make_scene_table(make_random_trips(np.random.default_rng(2), 40)))
    all_rows = to_rows(db.encounters(80))
    for minimum in sorted(row[5] for row in all_rows)[-30::10]:
        assert to_rows(db.encounters(80, min_travel=minimum)) == [
            row for row in all_rows if row[5] >= minimum
        ]


def test_encounter_geometry_is_the_path_of_the_first_trip():
    trips = {
        "a": [(0, 0, 0), (500, 0, 50), (500, 500, 100)],
        "b": [(400, 9, 40), (509, 0, 50), (509, 100, 60)],
    }
    result = run_encounters(trips | {"c": make_stationary(100, 10)}, geometry=True)
    assert [shape.wkt for shape in shapely.from_wkb(result["geom"].to_pylist())] == [
        "LINESTRING (400 0, 500 0, 500 100)",
        "POINT (100 0)",
    ]
    assert run_encounters(trips, 1, geometry=True).column_names[-2:] == ["travelled", "geom"]


def test_encounters_plot_names_the_longest_encounters(db, tmp_path):
    moored = {"m1": make_stationary(5000, 0, 1500), "m2": make_stationary(5010, 0, 1500)}
    db.load(make_scene_table(make_parallel_trips([(0, 0), (3000, 0)], np.random.default_rng(0), 0) | moored))
    db.encounters(50, plot=tmp_path / "met.html")
    page = (tmp_path / "met.html").read_text()
    assert "3,000: a and b" in page and "hardly moved" in page
    assert not len(db.encounters(1, plot=tmp_path / "none.html"))


@pytest.mark.parametrize("scene", ["plane", "pole"])
@pytest.mark.parametrize("separation", [0, 60, 90, 200])
def test_many_fixes_of_one_time_agree_with_all_pairs(scene, separation):
    rng = np.random.default_rng(separation)
    clouds = {name: rng.normal((x, 0), 10, (2, 700, 2)) for name, x in (("a", 0), ("b", separation))}
    trips = {
        name: [(*xy, time) for cloud, time in zip(both, (0, 10), strict=True) for xy in cloud]
        for name, both in clouds.items()
    }
    expected = []
    for a, b, time in zip(*clouds.values(), (0, 10), strict=True):
        minimum = reference.compute_distances(
            to_coordinates(a, scene)[:, None], to_coordinates(b, scene), scene == "plane"
        ).min()
        expected += [pytest.approx(("a", "b", time, time, minimum), abs=1e-6)] * bool(minimum <= 35)
    assert find_rows(trips, 35, scene, max_gap=0) == expected


def test_encounters_finds_single_fixes_and_touching_ends():
    assert find_rows(
        {"a": make_stationary(0, 5), "b": make_stationary(3, 5), "c": make_stationary(1, 6)}
    ) == [("a", "b", 5, 5, 3)]
    assert find_rows({"a": make_stationary(0, 0, 10), "b": make_stationary(3, 10, 20)}) == [
        ("a", "b", 10, 10, 3)
    ]


def test_fixes_of_equal_time_are_not_interpolated():
    jumper = [(0, 0, 0), (0, 0, 10), (1000, 0, 10), (5, 0, 10), (5, 0, 20)]
    trips = {
        "a": jumper,
        "b": make_stationary(10, 0, 20),
        "c": make_stationary(500, 0, 20),
        "d": make_stationary(1000, 0, 20),
    }
    assert find_rows(trips) == [("a", "b", 0, 20, 5), ("a", "d", 10, 10, 0)]


@pytest.mark.parametrize("epoch", [-2_000_000_000, 0, 4_000_000_000])
def test_times_keep_their_microseconds(db, epoch):
    db.load(
        make_scene_table(
            {"a": [(0, 0, 0.000001), (1000, 0, 0.000101)], "b": make_stationary(500, -1, 1)}, epoch=epoch
        )
    )
    assert to_meeting_rows(db.encounters(50), epoch) == [("a", "b", 0.000046, 0.000056, 0)]


def test_arcs_over_the_pole_meet_where_their_chords_do_not(db):
    times = np.array([0, 600, 100, 500], "datetime64[s]")
    db.load(
        pa.table(
            {"id": list("aabb"), "time": times, "lon": [10.0, -170, 100, -80], "lat": [30.0, 30, 89, 89]}
        )
    )
    half = 50 / np.hypot(120 / 600, 2 / 400) / np.radians(reference.EARTH_RADIUS)
    assert to_meeting_rows(db.encounters(50), 0) == [
        pytest.approx(("a", "b", 300 - half, 300 + half, 0), abs=1e-3)
    ]


def test_encounters_handles_very_unequal_step_durations():
    trips = {
        "a": make_stationary(0, 0, 3e8),
        "b": make_stationary(10, *range(1000, 1100)),
        "c": make_stationary(20, 2e8),
    }
    assert find_rows(trips, max_gap="9999d") == [("a", "b", 1000, 1099, 10), ("a", "c", 2e8, 2e8, 20)]


@pytest.mark.parametrize("scene", SCENES)
@pytest.mark.parametrize("seed", range(3))
def test_encounters_agrees_with_dense_sampling(db, scene, seed):
    trips, size = make_random_trips(np.random.default_rng([seed, len(scene)])), get_scale(scene)
    db.load(make_scene_table(trips, scene), keep_spikes=True)
    within, clock, noise = 50 * size, np.arange(0, 400, 0.125), 1e-3 * size
    result = to_meeting_rows(db.encounters(within, max_gap=30))
    assert len(result) > 5 and result == sorted(result)
    tracks = {name: (to_coordinates(trip[:, :2], scene), trip[:, 2]) for name, trip in trips.items()}
    for pair, separation in reference.compute_separations(tracks, clock, 30, scene == "plane").items():
        together, previous = np.zeros(len(clock), bool), -1
        for start, end, minimum in (row[2:] for row in result if row[:2] == pair):
            during = (start <= clock) & (clock <= end)
            assert start > previous and (separation[during] <= within + noise).all()
            fine = np.union1d(np.linspace(start, end, 40), clock[during][separation[during].argsort()[:1]])
            fine_separation = reference.compute_separations(
                {name: tracks[name] for name in pair}, fine, 30, scene == "plane"
            )[pair]
            assert fine_separation.min() - 4 * size <= minimum <= fine_separation.min() + noise
            # An encounter starts and ends either at the distance limit or at a fix.
            for time, distance in (start, fine_separation[0]), (end, fine_separation[-1]):
                assert abs(distance - within) <= noise or any(time in tracks[name][1] for name in pair)
            together, previous = together | during, end
        assert not (separation[~together] < within - noise).any()


@pytest.mark.parametrize("scene", ["plane", "ocean"])
def test_id_where_and_min_duration_only_filter_rows(db, scene):
    trips, within = make_random_trips(np.random.default_rng(5), 400), 10 * get_scale(scene)
    db.load(make_scene_table(trips, scene), keep_spikes=True)
    all_rows = to_meeting_rows(db.encounters(within))
    assert to_meeting_rows(db.encounters(within, id="t7")) == [row for row in all_rows if "t7" in row] != []
    assert (
        to_meeting_rows(db.encounters(within, 9))
        == [row for row in all_rows if round(row[3] - row[2], 6) >= 9]
        != []
    )
    assert to_meeting_rows(db.encounters(within, where="traj_id < 't3'")) == [
        row for row in all_rows if row[1] < "t3"
    ]
    selected = [row for row in all_rows if row[0] < "t3" and row[1] == "t7"]
    assert to_meeting_rows(db.encounters(within, id="t7", where="traj_id < 't3'")) == selected != []
    assert find_rows(dict(reversed(trips.items())), within, scene) == all_rows


def test_split_trips_keep_their_ids(db):
    db.load(
        make_scene_table(
            {"a": make_stationary(0, 0, 10, 100, 110), "b": make_stationary(1, 5, 40, 70, 105)}, epoch=0
        ),
        split_gap=60,
    )
    assert [(a[-5:], b[-5:], *rest) for a, b, *rest in to_meeting_rows(db.encounters(5), 0)] == [
        ("00:00", "00:05", 5, 10, 1),
        ("01:40", "00:05", 100, 105, 1),
    ]


def test_encounters_requires_times(db):
    assert db.encounters(50).column_names == ["a", "b", "start_time", "end_time", "min_distance", "travelled"]
    db.load(make_fixes({"untimed": [(500, 0), (500, 30)]}))
    with pytest.raises(InputError, match="This collection has no times"):
        db.encounters(50)
    db.load(make_scene_table(ONCOMING))
    assert to_meeting_rows(db.encounters(50)) == [("a", "b", 48, 52, 30)]
    assert len(db.encounters(50, where="false")) == len(db.encounters(50, "1d", id="a")) == 0
    with pytest.raises(InputError, match="'untimed' has no times"):
        db.encounters(50, id="untimed")
    with pytest.raises(NotFoundError):
        db.encounters(50, id="nobody")


@pytest.mark.parametrize(
    "options",
    [{"within": -1}, {"within": None}, {"min_duration": "soon"}, {"max_gap": -1}, {"min_travel": -1}],
)
def test_encounters_names_an_invalid_option(db, options):
    with pytest.raises(InputError, match=f"`{next(iter(options))}` is"):
        db.encounters(**{"within": 50} | options)


@pytest.mark.parametrize(("ships", "estimate"), [(10_000, r"about 4\d,\d{3},\d{3} rows"), (310, "over")])
def test_encounters_rejects_a_result_too_large_for_memory(ships, estimate):
    connection = duckdb.connect()
    db = contra_db.register(connection)
    times = (0, 10) if ships > 1000 else (0, 1000, 2000, 3000, 4000, 5000)
    db.load(make_scene_table({f"s{number}": make_stationary(0, *times) for number in range(ships)}))
    connection.execute("SET memory_limit = '100MB'")
    with pytest.raises(LimitError, match=estimate):
        db.encounters(50, max_gap=60)
    assert set(db.encounters(50, id="s0")["b"].to_pylist()) == {f"s{number}" for number in range(1, ships)}


def test_encounters_macro_equals_method(db):
    db.load(make_scene_table(make_random_trips(np.random.default_rng(0))))
    assert execute_sql(db, "FROM contra_encounters(50)") == to_rows(db.encounters(50))
    query = (
        "FROM contra_encounters(50, INTERVAL 2 SECOND, id := 't1', max_gap := 30, filter := 'n_points > 1')"
    )
    assert (
        execute_sql(db, query)
        == to_rows(db.encounters(50, 2, id="t1", max_gap=30, where="n_points > 1"))
        != []
    )


def test_encounters_macro_sees_an_open_transaction():
    connection = duckdb.connect()
    db = contra_db.register(connection)
    db.load(make_fixes({"untimed": [(500, 0), (500, 30)]}))
    connection.begin()
    db.load(make_scene_table(make_random_trips(np.random.default_rng(0))))
    db.delete("t2")
    calls = ["50", "50, min_travel := 30", "50, 3, 't1', filter := 'n_points > 3'"]
    inside = [execute_sql(connection, f"FROM contra_encounters({call})") for call in calls]
    connection.commit()
    db.load(make_fixes({"another": [(0, 0)]}))  # so that the next searches read the file
    assert all(inside) and inside[1] == to_rows(db.encounters(50, min_travel=30))
    assert inside == [execute_sql(connection, f"FROM contra_encounters({call})") for call in calls]


def test_encounters_command_prints_rows_and_hints(cli, tmp_path):
    with contra_db.connect(tmp_path / "db.duckdb") as db:
        db.load(make_scene_table(ONCOMING, epoch=0))
    code, out, _ = cli("encounters", "db.duckdb", "--within", 50, "--id", "b", "--format", "json")
    [row] = json.loads(out)
    assert (code, row["a"], row["start_time"][11:19], row["min_distance"]) == (0, "a", "00:00:48", 30)
    code, out, messages = cli("encounters", "db.duckdb", "--within", 50, "--max-gap", "1m")
    assert (code, out) == (0, "a,b,start_time,end_time,min_distance,travelled\n") and "--max-gap" in messages
    assert cli("encounters", "db.duckdb", "--within", 50, "--min-travel", 41)[2] == "No encounters.\n"
    code, _, messages = cli("encounters", "db.duckdb", "--within", 50, "--min-duration", "soon")
    assert code == 1 and "--min-duration is 'soon'" in messages

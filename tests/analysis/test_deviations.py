"""The `deviations` query."""

import csv
import io
import json

import numpy as np
import pyarrow as pa
import pytest
import shapely

import contra_db
from contra_db import demo_data
from contra_db.analysis.deviations import corridor, route_assignment
from contra_db.errors import ContraWarning, InputError, LimitError
from contra_db.geometry import polyline
from contra_db.geometry.coordinates import to_cartesian
from tests.reference import deviations as reference
from tests.reference.encounters import SCENES, get_scale, make_scene_table, to_coordinates, to_rows_in_seconds
from tests.support.factories import execute_sql, make_fixes, to_rows
from tests.support.fixtures import make_database_fixture

ROAD = [(0, 0), (1000, 0)]
CORNER = [(0, 0), (1000, 0), (1000, 1000)]
DETOUR = [(0, 0, 0), (300, 0, 30), (300, 300, 60), (600, 300, 90), (600, 0, 120), (1000, 0, 160)]

detour_db = make_database_fixture(lambda: make_scene_table({"a": DETOUR}, "city"))


def index_by_id(result):
    return {row["traj_id"]: row for row in result.to_pylist()}


@pytest.mark.parametrize("scene", SCENES)
def test_deviations_measures_a_detour_and_a_partial_recording(db, scene):
    unit = get_scale(scene)
    trips = {"detour": DETOUR, "half": [(200, 0, 0), (600, 0, 40)], "parked": [(500, 80, 0)]}
    db.load(make_scene_table(trips, scene), keep_spikes=True)
    detour, parked, half = to_rows_in_seconds(db.deviations(to_coordinates(ROAD, scene), within=50 * unit))
    tolerance = {"rel": 0.05 if scene == "ocean" else 1e-5}  # that scene is large enough to be distorted
    assert detour[:2] == ("detour", None)
    assert detour[2:8] == pytest.approx((300 * unit, 800 * unit, 0.8, 35, 115, 500 * unit), **tolerance)
    assert parked[2:8] == pytest.approx((80 * unit, 0, 0, 0, 0, 0), **tolerance)
    assert half[2:] == pytest.approx((0, 0, 0.5, None, None, 0, False, None), abs=1e-5)


@pytest.mark.parametrize("scene", SCENES)
@pytest.mark.slow
def test_deviations_matches_dense_sampling(db, scene):
    random, unit, planar = np.random.default_rng(len(scene)), get_scale(scene), scene == "plane"
    line = random.normal((15, 0), 40, (12, 2)).cumsum(axis=0)
    trips = {}
    for number in range(25):
        count = random.integers(1, 14)
        points = line[np.sort(random.integers(12, size=count))] + random.normal(0, 25, (count, 2))
        seconds = random.choice([10, 20, 3000], count, p=[0.5, 0.35, 0.15]).cumsum()
        trips[f"t{number}"] = np.column_stack([points, seconds])
    db.load(make_scene_table(trips, scene), keep_spikes=True)
    actual = to_rows_in_seconds(db.deviations(to_coordinates(line, scene), within=20 * unit))
    lengths = [row[3] for row in actual]
    assert len(actual) == 25 and lengths == sorted(lengths, reverse=True)
    for traj_id, _, distance, off_length, covered, left_at, rejoined_at, *_ in actual:
        xy, seconds = to_coordinates(trips[traj_id][:, :2], scene), trips[traj_id][:, 2]
        expected = reference.compute_deviation(
            xy, seconds, to_coordinates(line, scene), 20 * unit, planar, 0.05 * unit
        )
        assert expected.distance * (1 - 1e-5) <= distance <= expected.distance + 0.05 * unit
        assert off_length == pytest.approx(expected.off_length, abs=0.3 * unit)
        assert covered == pytest.approx(expected.covered, abs=5e-4)
        if not expected.excursions:
            assert left_at is rejoined_at is None
            continue
        longest = [
            times for length, *times in expected.excursions if length > expected.excursions[0][0] - 0.2 * unit
        ]
        time_tolerance = 0.5 + 30 * (np.diff(seconds) > 900).any()  # sampling may miss 1% of a long step
        assert any([left_at, rejoined_at] == pytest.approx(times, abs=time_tolerance) for times in longest)


@pytest.mark.parametrize("scene", ["plane", "city"])
@pytest.mark.slow
def test_extra_length_matches_dense_sampling(db, scene):
    random, x = np.random.default_rng(0), np.arange(0, 1001, 100)
    line, trips = np.column_stack([x, random.normal(0, 15, len(x))]), {}
    for number in range(12):
        x = np.sort(random.uniform(0, 1000, 12))[:: -1 if number % 2 else 1]
        y = np.interp(x, *line.T) + random.choice([0, 0, 5, 80, -150], 12)
        trips[f"t{number}"] = np.column_stack([x, y, np.arange(12) * 30])
    db.load(make_scene_table(trips, scene), keep_spikes=True)
    route, unit = to_coordinates(line, scene), get_scale(scene)
    for traj_id, row in index_by_id(db.deviations(route, within=20 * unit)).items():
        xy, seconds = to_coordinates(trips[traj_id][:, :2], scene), trips[traj_id][:, 2]
        expected = reference.compute_deviation(xy, seconds, route, 20 * unit, scene == "plane", 0.1 * unit)
        assert row["extra_length"] == pytest.approx(expected.extra_length, abs=unit)
        assert row["reversed"] == bool(int(traj_id[1:]) % 2)


def test_deviations_ignores_the_inside_of_a_gap(db):
    def make_trip(pause):
        return [
            (0, 0, 0),
            (100, 0, 10),
            (200, 0, 20),
            (200, 300, 50),
            (700, 300, pause),
            (700, 0, pause + 30),
        ]

    db.load(make_scene_table({"with gap": make_trip(3600), "no gap": make_trip(100)}), keep_spikes=True)

    def get_lengths(traj_id, **options):
        row = index_by_id(db.deviations(ROAD, within=100, **options))[traj_id]
        return round(row["off_length"]), round(row["extra_length"])

    assert get_lengths("no gap") == get_lengths("with gap", max_gap="2h") == (900, 400)
    assert get_lengths("with gap") == get_lengths("no gap", max_gap=40) == (400, 0)


def test_dropping_fixes_from_a_trip_on_its_route_makes_no_excursion(db):
    random, x = np.random.default_rng(0), np.linspace(0, 20_000, 401)
    route = np.column_stack([x, 800 * np.sin(x / 1500)])
    trips = {f"t{count}": route[np.sort(random.choice(401, count, replace=False))] for count in range(2, 40)}
    trips["detour"] = np.vstack([route[:200], np.add(route[200:220], (0, 1000)), route[220:]])
    db.load(make_fixes(trips), keep_spikes=True)
    detour, *others = db.deviations(route, within=50).to_pylist()
    assert detour["traj_id"] == "detour" and 1500 < detour["extra_length"] < 2000
    assert {(row["distance"], row["off_length"], row["extra_length"], row["reversed"]) for row in others} == {
        (0, 0, 0, False)
    }


def test_a_long_arc_between_fixes_on_the_route_is_no_excursion(db):
    route = [(0, 0), (5, 3), (10, 0)]
    db.load(make_fixes({"sparse": route[::2]}, planar=False))
    (row,) = db.deviations(route, within=1000).to_pylist()
    assert row["distance"] == row["off_length"] == 0


SQUARE = [(0, 0), (1000, 0), (1000, 1000), (0, 1000), (0, 0)]
ACROSS_THE_START = [
    (500, 1000),
    (0, 1000),
    (0, 200),
    (-300, 200),
    (-300, -300),
    (200, -300),
    (200, 0),
    (900, 0),
]


@pytest.mark.parametrize(
    "route, trip, extra_length, is_reversed",
    [
        (ROAD, [point[:2] for point in DETOUR[::-1]], 500, True),
        (ROAD, [(900, 500), (100, 500)], 0, True),  # never on the route
        (ROAD, [(0, 300), (0, 0), (1000, 0), (1000, 300)], 0, False),  # neither excursion rejoins
        (CORNER, [(0, 0), (500, 0), (500, 500), (1000, 500)], -100, False),
        (
            [*ROAD, (1000, 10), (0, 10)],
            [(0, 0), (1000, 0), (600, 0), (600, -300), (300, -300), (300, 0)],
            500,
            False,
        ),
        (ROAD, [(0, 0), (600, 0), (600, 300), (300, 300), (300, 0), (1000, 0)], 1100, False),  # loops back
        (SQUARE, ACROSS_THE_START, 1100, False),
        (SQUARE, ACROSS_THE_START[::-1], 1100, True),
        (SQUARE, SQUARE[:-1] * 3, 0, False),
    ],
)
def test_extra_length_and_direction_follow_the_route_in_order(db, route, trip, extra_length, is_reversed):
    db.load(make_fixes({"trip": trip}), keep_spikes=True)
    (row,) = db.deviations(route, within=50).to_pylist()
    assert (round(row["extra_length"]), row["reversed"]) == (extra_length, is_reversed)


@pytest.mark.slow
def test_each_trip_gets_the_id_of_its_planned_line(db, cli, tmp_path):
    north, east = [(10, 50), (10, 50.02)], [(10, 50), (10, 50.01), (10.02, 50.01)]
    lines = {"north": north, "south": north[::-1], "east": east}
    runs = make_fixes({"a": north, "b": north[::-1], "c": east, "d": east[::-1]}, planar=False)
    expected = {"a": ("north", False), "b": ("south", False), "c": ("east", False), "d": ("east", True)}
    rows = [f"{name},{y},{x},{seq}" for name, line in lines.items() for seq, (x, y) in enumerate(line)]
    shapes = tmp_path / "shapes.txt"
    shapes.write_text("\n".join(["shape_id,shape_pt_lat,shape_pt_lon,shape_pt_sequence", *rows]))
    wkt = [shapely.LineString(line).wkt for line in lines.values()]
    tables = [pa.table({column: list(lines), "geom": wkt}) for column in ("route_id", "id", "name")]
    db.load(runs)
    db.sql("CREATE TABLE planned (route_id VARCHAR, geom GEOMETRY)")
    for name, text in zip(lines, wkt, strict=True):
        db.sql(f"INSERT INTO planned VALUES ('{name}', '{text}')")
    for route in (lines, shapes, str(shapes), "planned", *tables):
        actual = db.deviations(route).to_pylist()
        assert {row["traj_id"]: (row["route_id"], row["reversed"]) for row in actual} == expected
    assert execute_sql(db, "FROM contra_deviations('planned')") == to_rows(db.deviations(lines))
    with contra_db.connect("t.duckdb") as stored:
        stored.load(runs)
    actual = csv.DictReader(io.StringIO(cli("deviations", "t.duckdb", str(shapes))[1]))
    assert {row["traj_id"]: (row["route_id"], row["reversed"] == "true") for row in actual} == expected


def test_deviations_geometry_is_the_longest_excursion(db):
    db.load(make_fixes({"detour": np.array(DETOUR)[:, :2], "plain": ROAD}), cell_size=100)
    detour, plain = db.deviations("plain", geometry=True).to_pylist()
    excursion = shapely.get_coordinates(shapely.from_wkb(detour["geom"]))
    assert excursion == pytest.approx(np.array([(300, 50), (300, 300), (600, 300), (600, 50)]))
    assert detour["left_at"] is None and plain["geom"] is None and plain["covered"] == 1


def load_two_way_road(db):
    """Load and cluster eastbound, westbound and short eastbound trips on one road."""
    random, ends = np.random.default_rng(0), {"east": (0, 4000), "west": (4000, 0), "short": (0, 1500)}
    tracks = {
        f"{name}{number}": np.c_[np.linspace(*ends[name], 30), np.zeros(30)] + random.normal(0, 5, (30, 2))
        for name, count in (("east", 9), ("west", 8), ("short", 7))
        for number in range(count)
    }
    db.load(make_fixes(tracks), cell_size=100)
    return db.cluster(save="routes")


@pytest.mark.slow
def test_new_trips_are_assigned_to_the_saved_route_that_they_follow(db):
    saved = load_two_way_road(db)
    new = {
        "new east": [(0, 9), (4000, 9)],
        "new west": [(4000, 0), (2200, 0), (2000, 300), (1800, 0), (0, 0)],
        "new short": [(0, 0), (1500, 0)],
        "new partial": [(500, 0), (1600, 0)],
    }
    db.load(make_fixes(new))
    result = db.deviations(clusters="routes")
    actual = index_by_id(result)
    assert [actual[traj_id]["cluster"] for traj_id in new] == [0, 1, 2, 0]
    assert all(actual[traj_id]["cluster"] == number for traj_id, number, _ in to_rows(saved))
    assert [traj_id for traj_id in actual if actual[traj_id]["off_length"]] == ["new west"]
    assert actual["new partial"]["covered"] == pytest.approx(0.3, abs=0.01)
    assert db.deviations(clusters=saved).equals(result)
    only_new = db.deviations(clusters="routes", where="traj_id LIKE 'new%'")
    assert only_new.to_pylist() == [row for row in result.to_pylist() if row["traj_id"] in new]
    renamed = {"traj_id": saved["traj_id"], "cluster": saved["cluster"].to_numpy() * 10 + 5}
    assert index_by_id(db.deviations(clusters=pa.table(renamed)))["new west"]["cluster"] == 15


@pytest.mark.slow
def test_landmark_bounds_never_prune_the_best_route(db, monkeypatch):
    random = np.random.default_rng(1)
    walks = random.normal(0, 1500, (300, 1, 2)) + random.normal(0, 150, (300, 8, 2)).cumsum(axis=1)
    db.load(
        make_fixes({f"t{index}": walk for index, walk in enumerate(walks)}), cell_size=100, keep_spikes=True
    )
    clusters = pa.table({"traj_id": [f"t{index}" for index in range(60)], "cluster": range(60)})
    pruned = db.deviations(clusters=clusters)
    monkeypatch.setattr(
        route_assignment, "_fill_landmark_distances", lambda _, routes: routes.landmark_distances.fill(0)
    )
    assert db.deviations(clusters=clusters).equals(pruned)


@pytest.mark.slow
def test_deviations_ranks_detours_above_partial_recordings(db):
    city, random = demo_data.generate_city_trips(500), np.random.default_rng(0)
    db.load(city)
    clustered_ids = [traj_id for traj_id, number, _ in to_rows(db.cluster()) if number >= 0]
    ids, xy = city["traj_id"].to_numpy(), np.column_stack([city["lon"], city["lat"]])
    tracks, detours, partial = (
        {traj_id: xy[ids == traj_id] for traj_id in clustered_ids},
        clustered_ids[::50],
        clustered_ids[1::5],
    )
    for traj_id in detours:
        middle = tracks[traj_id][len(tracks[traj_id]) // 2 - 4 :][:8]
        east, north = (middle[-1] - middle[0]) * demo_data._METERS_PER_DEGREE
        middle += 300 * np.array([-north, east]) / np.hypot(east, north) / demo_data._METERS_PER_DEGREE
    for traj_id in partial:
        count = len(tracks[traj_id])
        tracks[traj_id] = tracks[traj_id][random.integers(count // 2) :][
            : random.integers(count // 3, count // 2)
        ]
    with contra_db.connect() as modified_db:
        modified_db.load(make_fixes(tracks, planar=False, times=True), cell_size=200)
        actual = index_by_id(modified_db.deviations())
    assert (
        {traj_id for traj_id in actual if actual[traj_id]["distance"] > 200}
        == set(detours)
        == set(list(actual)[: len(detours)])
    )
    assert max(actual[traj_id]["covered"] for traj_id in partial) < 0.7
    assert np.mean([actual[traj_id]["off_length"] == 0 for traj_id in partial]) > 0.97


def test_deviations_returns_nulls_without_routes(db):
    assert db.deviations().schema.names[:3] == ["traj_id", "cluster", "distance"]
    db.load(make_fixes({"a": ROAD, "b": [(0, 5000), (0, 9000)]}))
    with pytest.warns(ContraWarning, match="no usual route"):
        assert to_rows(db.deviations(geometry=True)) == [(traj_id, *[None] * 10) for traj_id in "ab"]
    assert not len(db.deviations(ROAD, where="false", geometry=True))


@pytest.mark.parametrize(
    "options, message",
    [
        ({"route": "a", "clusters": "routes"}, "only one"),
        ({"route": "nobody"}, "No trajectory has the id 'nobody'"),
        ({"route": [(1, 1), (1, 1)]}, "no length"),
        ({"route": {"x": [(1, 1), (1, 1)]}}, "line 'x' of `route`.*no length"),
        ({"route": {}}, "no line"),
        ({"within": 0}, "positive"),
        ({"within": 1e7}, "at most"),
        ({"max_gap": "soon"}, "duration"),
        ({"clusters": "routes"}, "no table 'routes'"),
        ({"clusters": 5}, "traj_id and cluster"),
    ],
)
def test_deviations_error_names_the_cause(detour_db, options, message):
    with pytest.raises((InputError, LimitError), match=message):
        detour_db.deviations(**options)


def test_deviations_macro_equals_method(db):
    load_two_way_road(db)
    assert execute_sql(db, "FROM contra_deviations()") == to_rows(db.deviations())
    assert execute_sql(db, "FROM contra_deviations(clusters := 'routes', within := 9)") == to_rows(
        db.deviations(clusters="routes", within=9)
    )
    for route in ("'LINESTRING(0 0, 1000 0)'", "[[0, 0], [1000, 0]]"):
        query = f"FROM contra_deviations({route}, 20, filter := 'length < 2000')"
        assert execute_sql(db, query) == to_rows(db.deviations(ROAD, 20, where="length < 2000"))


@pytest.mark.slow
def test_deviations_command_prints_plots_and_exports(cli, tmp_path):
    with contra_db.connect("t.duckdb") as db:
        db.load(
            make_scene_table({"detour": DETOUR, "plain": [(0, 0, 0), (1000, 0, 99)]}, "city"), cell_size=100
        )
    code, out, _ = cli("deviations", "t.duckdb", "plain", "--plot", "off.svg")
    first, second = csv.DictReader(io.StringIO(out))
    assert code == 0 and round(float(first["off_length"])) == 800 and second["left_at"] == ""
    assert "detour · off for 800 m, up to 300 m" in (tmp_path / "off.svg").read_text(encoding="utf-8")
    assert cli("deviations", "t.duckdb", "plain", "-o", "off.geojson")[0] == 0
    features = json.loads((tmp_path / "off.geojson").read_text(encoding="utf-8"))["features"]
    assert len(features[0]["geometry"]["coordinates"]) == 4 and features[1]["geometry"] is None
    assert cli("deviations", "t.duckdb", "plain", "--clusters", "routes")[0] == 1


class CancelAfterPolls:
    """A cancel flag for an uncompiled kernel, which is set once it has been polled `limit` times."""

    def __init__(self, limit):
        self.limit, self.poll_count = limit, 0

    def __getitem__(self, index):
        self.poll_count += 1
        return self.poll_count > self.limit


def test_deviation_kernels_poll_the_cancel_flag_within_one_step_along_a_long_route(monkeypatch):
    monkeypatch.setattr(corridor, "_merge_interval", corridor._merge_interval.py_func)
    xy = np.column_stack([np.arange(500.0), np.arange(500) % 2])
    route = polyline.build_polyline(to_cartesian(xy, True), True)
    step = polyline.make_segments(to_cartesian(xy[[0, -1]], True), True)
    marks = np.full(len(route.tree.boxes), -1)
    for function, arguments in [
        (
            corridor.intersect_route,
            (step[0], route, corridor.CorridorRadii(np.zeros(500), 5.0, 5.0), marks, 0, [], []),
        ),
        (polyline._refine_hausdorff.py_func, (step, route, 0.0, 1e-9)),
    ]:
        function(cancel := CancelAfterPolls(5), *arguments)
        assert cancel.poll_count == 6

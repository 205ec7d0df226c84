"""Visits, crossings, flows, clipping and `contra_contains_point`, against Shapely and sampling."""

import statistics
from collections import defaultdict
from datetime import datetime
from unittest.mock import patch

import duckdb
import numpy as np
import pyarrow as pa
import pytest
import shapely

import contra_db
from contra_db.errors import ContraWarning, InputError, LimitError
from tests.reference import areas as reference
from tests.support.cache_policy import query_both_sources
from tests.support.factories import execute_sql, make_fixes, open_plain_cursor, to_rows
from tests.support.fixtures import make_database_fixture

START = datetime(2023, 11, 14, 22, 13, 20)  # of `make_fixes`, whose steps last 10 s
SQUARE = "POLYGON((0 0, 10 0, 10 10, 0 10, 0 0))"
RNG = np.random.default_rng(0)
# Integer coordinates put many fixes and steps on edges and corners.
GRID_TRACKS = {
    f"g{n}": RNG.integers(0, 9, 2) + RNG.integers(-2, 3, (n % 20 + 1, 2)).cumsum(0) for n in range(60)
}
GRID_AREAS = {
    "hole": "POLYGON((0 0, 8 0, 8 8, 0 8, 0 0), (2 2, 2 6, 6 6, 4 4, 6 2, 2 2))",
    "multi": "MULTIPOLYGON(((1 1, 4 1, 4 4, 1 1)), ((4 4, 9 5, 5 9, 4 4)))",
    "circle": shapely.Point(4.1, 3.3).buffer(3.2, quad_segs=20).wkt,
}
WORLD_TRACKS = {
    f"w{n}": np.column_stack([RNG.uniform(-180, 180, 11), RNG.uniform(-60 + 4 * n, 89, 11)])
    for n in range(30)
} | {"over the pole": np.array([[10.0, 60], [-170, 60]]), "seam": np.array([[175.0, 30], [-175, 31]])}
DATE_LINE_BOX = shapely.box(150, 10, 180, 70) | shapely.box(-180, 10, -140, 70)
POLAR_CAP = shapely.box(-180, 70, 180, 90)
WORLD_AREAS = [  # as given, and as Shapely needs it
    (DATE_LINE_BOX.wkt, DATE_LINE_BOX),
    (shapely.box(150, 10, 220, 70).wkt, DATE_LINE_BOX),
    ("POLYGON((150 10, -140 10, -140 70, 150 70, 150 10))", DATE_LINE_BOX),
    (POLAR_CAP.wkt, POLAR_CAP),
    ("POLYGON((0 70, 100 70, -160 70, -60 70, 0 70))", POLAR_CAP),
    (
        "POLYGON((0 40, 100 40, -160 40, -60 40, 0 40), (5 70, 105 70, -155 70, -55 70, 5 70))",
        shapely.box(-180, 40, 180, 70),
    ),
    ("POLYGON((-80 -20, 60 10, -10 85, -80 -20))", shapely.Polygon([(-80, -20), (60, 10), (-10, 85)])),
]

grid_db = make_database_fixture(lambda: make_fixes(GRID_TRACKS, times=True), keep_spikes=True)
world_db = make_database_fixture(lambda: make_fixes(WORLD_TRACKS, False, times=True), keep_spikes=True)


def to_steps(time):
    return (time - START).total_seconds() / 10


def group_visits(table):
    visits = defaultdict(list)
    for traj_id, area_id, entered, exited, _ in to_rows(table):
        visits[traj_id, area_id].append([to_steps(entered), to_steps(exited)])
    return visits


def load_track(points, seconds, **columns):
    db, (x, y) = contra_db.connect(), np.transpose(points).astype(float)
    times = np.datetime64(START, "s") + np.array(seconds)
    fixes = pa.table({"id": ["a"] * len(x), "time": times, "x": x, "y": y, **columns})
    db.load(fixes, keep_spikes=True, cell_size=1, keep=list(columns))
    return db


def assert_visits_match_samples(visits, is_inside):
    for traj_id, track in WORLD_TRACKS.items():
        locations, xy = reference.sample_great_circles(track, 200)
        actual = np.zeros(len(xy), bool)
        for start, end in visits[traj_id, "1"]:
            actual |= (locations >= start) & (locations <= end)
        assert (actual == is_inside(xy)).all()
        assert (np.diff(np.ravel(visits[traj_id, "1"]))[1::2] > 1e-6).all()  # no visit is cut at a seam


def test_find_visits_matches_shapely_on_the_plane(grid_db):
    table = query_both_sources(grid_db, lambda: grid_db.find_visits(GRID_AREAS, geometry=True))
    visits = group_visits(table.drop_columns("geom"))
    for traj_id, track in GRID_TRACKS.items():
        for area_id, wkt in GRID_AREAS.items():
            expected = reference.find_planar_visits(track, shapely.from_wkt(wkt))
            np.testing.assert_allclose(visits[traj_id, area_id], expected, atol=1e-6)
    lengths = shapely.length(shapely.from_wkb(table["geom"].to_pylist()))
    np.testing.assert_allclose(table["length"], lengths, atol=1e-9)
    keys = to_rows(table.select(["traj_id", "entered"]))
    assert len(keys) > 100 and keys == sorted(keys)


@pytest.mark.parametrize("wkt", ["POINT(4 4.5)", "LINESTRING(0 0.3, 5 4, 9 1)", GRID_AREAS["hole"]])
def test_find_visits_within_matches_a_buffer(grid_db, wkt):
    visits, buffer = (
        group_visits(grid_db.find_visits(wkt, 0.77)),
        shapely.from_wkt(wkt).buffer(0.77, quad_segs=256),
    )
    for traj_id, track in GRID_TRACKS.items():
        np.testing.assert_allclose(
            visits[traj_id, "1"], reference.find_planar_visits(track, buffer), atol=1e-3
        )


@pytest.mark.parametrize(("wkt", "expected"), WORLD_AREAS)
def test_find_visits_follows_great_circles_across_the_date_line_and_poles(world_db, wkt, expected):
    visits = group_visits(query_both_sources(world_db, lambda: world_db.find_visits(wkt)))
    assert_visits_match_samples(visits, lambda xy: shapely.intersects_xy(expected, xy))


@pytest.mark.parametrize("center", [(179, 50), (0, 90)])
def test_find_visits_within_is_a_distance_on_the_sphere(world_db, center):
    visits = group_visits(world_db.find_visits(shapely.Point(center), within=1.5e6))
    assert_visits_match_samples(visits, lambda xy: reference.compute_sphere_distances(xy, [center]) <= 1.5e6)


def test_find_visits_takes_a_counterclockwise_polygon_as_written(world_db):
    with pytest.warns(ContraWarning, match="spans 200 degrees"):
        visits = group_visits(world_db.find_visits(box := shapely.box(-100, 0, 100, 60)))
    assert_visits_match_samples(visits, lambda xy: shapely.intersects_xy(box, xy))


def test_gap_ends_a_visit_and_hides_a_crossing():
    db = load_track([(1, 5), (2, 5), (3, 5), (8, 5), (9, 5)], [0, 10, 20, 7200, 7210])
    assert db.find_visits(SQUARE)["length"].to_pylist() == [2, 1]
    assert db.find_visits(SQUARE, max_gap="1d")["length"].to_pylist() == [8]
    assert [len(db.find_crossings("LINESTRING(5 0, 5 9)", max_gap=gap)) for gap in (None, "1d")] == [0, 1]
    assert db.clip_trips(start="2023-11-14 23:00")["x"].to_pylist() == [8, 9]
    assert not len(db.clip_trips(start="2023-11-14 23:00", end="2023-11-14 23:01"))


@pytest.mark.parametrize("direction", [1, -1])
def test_find_crossings_matches_the_changes_of_side_of_a_ring(grid_db, direction):
    ring = [(1, 1), (7, 1), (7, 7), (4, 4), (1, 7), (1, 1)]
    table = query_both_sources(grid_db, lambda: grid_db.find_crossings(ring[::direction]))
    expected = [
        (traj_id, pytest.approx(location, abs=1e-6), direction * sign)
        for traj_id, track in sorted(GRID_TRACKS.items())
        for location, sign in reference.find_ring_crossings(track, ring)
    ]
    assert [(row[0], to_steps(row[1]), row[4]) for row in to_rows(table)] == expected
    assert len(expected) > 40
    assert shapely.dwithin(shapely.LineString(ring), shapely.points(table["x"], table["y"]), 1e-9).all()


def test_find_crossings_of_a_parallel_and_of_the_date_line(world_db):
    table = world_db.find_crossings("LINESTRING(-180 45, 180 45)")
    np.testing.assert_allclose(table["y"], 45, atol=1e-6)
    for traj_id, track in WORLD_TRACKS.items():
        latitudes = [track[0, 1], *reference.sample_great_circles(track, 500)[1][:, 1], track[-1, 1]]
        changes = np.diff(np.less(latitudes, 45).astype(int))
        assert [row[4] for row in to_rows(table) if row[0] == traj_id] == changes[changes != 0].tolist()
    for line in "LINESTRING(180 20, 180 40)", "LINESTRING(179 20, -179 40)":
        assert world_db.find_crossings(line, where="traj_id = 'seam'")["direction"].to_pylist() == [1]


def test_count_flows_matches_shapely(grid_db):
    durations, areas = (
        defaultdict(list),
        dict(zip(GRID_AREAS, shapely.from_wkt([*GRID_AREAS.values()]), strict=True)),
    )
    for track in GRID_TRACKS.values():
        origins, destinations = (
            [id for id in areas if shapely.intersects_xy(areas[id], *track[i])] for i in (0, -1)
        )
        for flow in ((origin, destination) for origin in origins for destination in destinations):
            durations[flow].append(10 * (len(track) - 1))
    rows = to_rows(query_both_sources(grid_db, lambda: grid_db.count_flows(GRID_AREAS)))
    assert set(rows) == {
        (*flow, len(values), statistics.median(values)) for flow, values in durations.items()
    }
    assert [row[2] for row in rows] == sorted((row[2] for row in rows), reverse=True)


def test_clip_trips_loads_back_as_the_visits(grid_db):
    visits, clipped = grid_db.find_visits(GRID_AREAS["hole"]), contra_db.connect()
    clipped.load(
        query_both_sources(grid_db, lambda: grid_db.clip_trips(GRID_AREAS["hole"])), keep_spikes=True
    )
    query = "SELECT object_id, start_time, end_time, length FROM contra_trajectories ORDER BY ALL"
    expected = [(id, start, end, pytest.approx(length)) for id, _, start, end, length in to_rows(visits)]
    assert execute_sql(clipped, query) == expected


def test_clip_trips_intersects_the_area_and_the_window():
    db = load_track([(-10, 5), (20, 5), (-10, 5)], [0, 30, 60], speed=[0.0, 30.0, 60.0])
    fixes = db.clip_trips(SQUARE, "2023-11-14 22:13:35", "2023-11-14 23:14:05+01:00")
    assert fixes["traj_id"].to_pylist() == ["a#1", "a#1", "a#2", "a#2"]
    np.testing.assert_allclose([fixes["x"], fixes["speed"]], [[5, 10, 10, 5], [15, 20, 40, 45]])
    assert db.clip_trips(end=START)["x"].to_pylist() == [-10]
    with pytest.raises(InputError, match=r"`start` is .* after `end`"):
        db.clip_trips(start="2024-01-02", end="2024-01-01")
    with pytest.raises(InputError, match="give `area`, `start` or `end`"):
        db.clip_trips()


def test_macros_equal_the_methods(grid_db):
    grid_db.sql("CREATE TEMP TABLE zones (name VARCHAR, geom GEOMETRY)")
    for name, wkt in GRID_AREAS.items():
        grid_db.sql("INSERT INTO zones VALUES (?, ?)", [name, wkt])
    line, hole, where = "LINESTRING(4 -5, 4 15)", GRID_AREAS["hole"], "n_points > 9"
    for call, expected in {
        "find_visits('zones')": grid_db.find_visits(GRID_AREAS),
        f"find_visits('POINT(4 4)', 2, filter := '{where}')": grid_db.find_visits(
            "POINT(4 4)", 2, where=where
        ),
        "find_visits((SELECT geom FROM zones WHERE name = 'hole'))": grid_db.find_visits(hole),
        f"find_crossings('{line}')": grid_db.find_crossings(line),
        "count_flows('zones')": grid_db.count_flows("zones"),
        f"clip_trips('{hole}')": grid_db.clip_trips(hole),
        "clip_trips(start := TIMESTAMP '2023-11-14 22:15')": grid_db.clip_trips(start="2023-11-14 22:15"),
    }.items():
        assert execute_sql(grid_db, f"FROM contra_{call}") == to_rows(expected) != []
    lateral = execute_sql(grid_db, "SELECT count(*) FROM zones, contra_find_visits(zones.geom)")
    assert lateral == [(len(grid_db.find_visits(GRID_AREAS)),)]


@pytest.mark.slow
def test_contains_point_matches_shapely_in_stored_sql(grid_db, world_db):
    world_areas = [*WORLD_AREAS, (shapely.box(-100, 0, 100, 60).wkt, shapely.box(-100, 0, 100, 60))]
    for db, areas, x_range, y_range in [
        (grid_db, [(wkt, shapely.from_wkt(wkt)) for wkt in GRID_AREAS.values()], "-1, 11", "-1, 11"),
        (world_db, world_areas, "-180, 181, 10", "-90, 91, 10"),
    ]:
        points = f"range({x_range}) AS xs(x), range({y_range}) AS ys(y)"
        query = f"SELECT x, y, contra_contains_point(?, x, y) FROM {points}"
        for wkt, expected in areas:
            x, y, actual = zip(*execute_sql(open_plain_cursor(db), query, wkt), strict=True)
            assert list(actual) == shapely.intersects_xy(expected, x, y).tolist()
    assert execute_sql(grid_db, f"SELECT contra_contains_point('{SQUARE}', NULL, 1)") == [(None,)]


@pytest.mark.parametrize(
    "wkt", ["POLYGON((0 0, 9 9, 9 0, 0 9, 0 0))", "POLYGON((0 0, 9 9, 9 0))", "POINT(1 1)"]
)
def test_contains_point_refuses_an_invalid_polygon(grid_db, wkt):
    with pytest.raises(duckdb.InvalidInputException, match=r"invalid polygon|takes a polygon"):
        execute_sql(grid_db, f"SELECT contra_contains_point('{wkt}', 1, 1)")


@pytest.mark.parametrize(("module", "method"), [("search", "find_visits"), ("clipping", "clip_trips")])
def test_result_beyond_the_memory_limit_is_refused(grid_db, module, method):
    limit = patch(f"contra_db.queries.areas.{module}.get_max_rows", return_value=5)
    with limit, pytest.raises(LimitError, match="fit in memory"):
        getattr(grid_db, method)(SQUARE)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["find_visits", "find_crossings", "count_flows", "clip_trips"])
def test_results_are_drawn_even_if_empty(grid_db, tmp_path, method):
    argument = "LINESTRING(4 -5, 4 15)" if method == "find_crossings" else GRID_AREAS
    for where in "true", "false":
        table = getattr(grid_db, method)(argument, where=where, geometry=True, plot=tmp_path / f"{where}.svg")
        assert bool(len(table)) == (where == "true") and table.column_names[-1] == "geom"
        assert "<svg" in (tmp_path / f"{where}.svg").read_text()


def test_one_step_visits_more_areas_than_the_initial_capacity():
    db = load_track([(0, 0), (100, 0)], [0, 100])
    visits = db.find_visits([shapely.box(x, -1, x + 1, 1) for x in range(100)])
    assert visits["area_id"].to_pylist() == [str(number) for number in range(1, 101)]
    np.testing.assert_allclose(visits["length"], 1)


def test_text_in_sql_is_never_a_file(grid_db, tmp_path):
    (path := tmp_path / "zones.csv").write_text(f'name,wkt\na,"{SQUARE}"\n')
    with pytest.raises(duckdb.InvalidInputException, match="not a stored id or WKT"):
        execute_sql(grid_db._connection, "FROM contra_find_visits(?)", str(path))

"""The `busiest` query."""

import csv
import io
from itertools import permutations

import duckdb
import numpy as np
import pytest
import shapely

import contra_db
from contra_db.errors import InputError, LimitError
from tests.reference.encounters import compute_distances, get_scale, make_scene_table, to_coordinates
from tests.support.factories import execute_sql, make_fixes, to_rows
from tests.support.subtrajectory_helpers import SCENE_CASES

TRUNK = [(0, 0), (1500, 0)]


def make_noisy_trip(corners, random, noise=4, spacing=40):
    """Return (x, y, seconds) fixes at the corners, and at random points between them."""
    corners = np.array(corners, float)
    lengths = np.r_[0, np.linalg.norm(np.diff(corners, axis=0), axis=1).cumsum()]
    offsets = np.union1d(lengths, random.uniform(0, lengths[-1], int(lengths[-1] / spacing)))
    xy = np.column_stack([np.interp(offsets, lengths, axis) for axis in corners.T])
    return np.column_stack([xy + random.normal(0, noise, xy.shape), offsets / 10])


def make_road_trips(*roads, **options):
    """Return trips by id. Each of `roads` is a trip count and a list of corners."""
    random = np.random.default_rng(0)
    return {
        f"{road}-{number}": make_noisy_trip(corners, random, **options)
        for road, (trips, corners) in enumerate(roads)
        for number in range(trips)
    }


def make_grid_trips(count=150):
    """Return trips that turn at random on a grid of streets, mostly to the east and north."""
    random = np.random.default_rng(1)
    blocks = 200 * np.array([(1, 0), (0, 1), (-1, 0), (0, -1)])
    routes = (np.r_[[(0, 0)], blocks[random.choice(4, 7, p=[0.5, 0.3, 0.1, 0.1])]] for _ in range(count))
    return {
        f"t{number:03}": make_noisy_trip(200 * random.integers(0, 3, 2) + route.cumsum(axis=0), random)
        for number, route in enumerate(routes)
    }


def get_lines(result):
    return [shapely.get_coordinates(shape) for shape in shapely.from_wkb(result["geom"].to_pylist())]


def count_passing_trips(db, line, within, **options):
    return len(set(db.passes(line, within, **options)["traj_id"].to_pylist()))


def compute_overlap_length(line, other, within):
    """Return the length of a planar line that is near `other` and in its direction, by dense sampling."""
    a, b = (shapely.get_coordinates(shapely.LineString(points).segmentize(2)) for points in (line, other))
    steps, other_steps = np.diff(a, axis=0), np.diff(b, axis=0)
    is_near = compute_distances(a[1:, None], b[1:], True) <= within
    return np.linalg.norm(steps, axis=1)[(is_near & (steps @ other_steps.T > 0)).any(axis=1)].sum()


@pytest.mark.parametrize("scene", SCENE_CASES)
def test_busiest_ranks_a_trunk_road_before_its_branches(db, scene):
    north, south = [*TRUNK, (1500, 800)], [*TRUNK, (1500, -800)]
    db.load(make_scene_table(make_road_trips((12, north), (8, south), (5, TRUNK[::-1])), scene))
    unit = get_scale(scene)
    result = db.busiest(within=25 * unit)
    assert result.column_names == ["rank", "trips", "length", "geom"]
    assert [row[:2] for row in to_rows(result)] == [(1, 20), (2, 12), (3, 8), (4, 5)]
    expected = [TRUNK, north[1:], south[1:], TRUNK[::-1]]
    for (_, trips, length, geom), line, ends in zip(
        to_rows(result), get_lines(result), expected, strict=True
    ):
        assert (
            compute_distances(line[[0, -1]], to_coordinates(ends, scene), scene == "plane").max() < 80 * unit
        )
        assert length == pytest.approx(
            compute_distances(line[1:], line[:-1], scene == "plane").sum(), rel=0.01
        )
        assert count_passing_trips(db, geom, 25 * unit) == trips


@pytest.mark.slow
def test_busiest_rows_are_exact_disjoint_and_near_optimal(db):
    db.load(make_scene_table(trips := make_grid_trips()), cell_size=60)
    result = db.busiest(15)
    counts = result["trips"].to_pylist()
    assert (
        counts
        == sorted(counts, reverse=True)
        == [count_passing_trips(db, line, 30) for line in get_lines(result)]
    )
    assert len(result) == 15 and all(shapely.LineString(line).length >= 300 for line in get_lines(result))
    assert max(compute_overlap_length(*pair, 30) for pair in permutations(get_lines(result), 2)) <= 300 / 5
    for trip in trips.values():
        route = shapely.LineString(trip[:, :2])
        stretch = shapely.get_coordinates(route.interpolate(np.linspace(250, 600, 30)))
        if np.linalg.norm(stretch[0] - stretch[-1]) > 200:
            assert count_passing_trips(db, stretch, 30) <= counts[0] / 0.9


def test_busiest_finds_a_shared_part_just_above_min_length(db):
    random = np.random.default_rng(0)
    branching_routes = [
        [(-200 * abs(a), 500 * np.sign(a)), (0, 0), (260, 0), (260 + 200 * abs(b), 500 * np.sign(b))]
        for a, b in random.normal(0, 1, (30, 2))
    ]
    db.load(
        make_scene_table(
            make_road_trips(*((1, route) for route in branching_routes), (20, [(0, 2000), (3000, 2000)]))
        )
    )
    assert db.busiest(2, 25)["trips"].to_pylist() == [30, 20]


@pytest.mark.parametrize("min_length", [10, 100, 1499, 1500])
def test_busiest_handles_untimed_trips_of_two_fixes(db, min_length):
    db.load(make_fixes({f"t{y}": np.add(TRUNK, (0, y)) for y in range(4)}))
    [(_, trips, length, _)] = to_rows(db.busiest(within=50, min_length=min_length))
    assert trips == 4 and max(min_length, 1450) <= length <= 1500


@pytest.mark.slow
def test_busiest_counts_exactly_despite_sampling(db):
    db.load(
        make_scene_table(
            make_road_trips((1500, TRUNK), (1300, [(0, 900), (700, 900)]), (3, TRUNK[::-1]), spacing=400)
        )
    )
    assert db.busiest(within=30)["trips"].to_pylist() == [1500, 1300, 3]


def test_busiest_counts_repeated_laps_once(db):
    lap = [(0, 0), (600, 0), (600, 600), (0, 600)]
    db.load(make_scene_table(make_road_trips((2, lap * 10), (3, [(0, 2000), (600, 2000)]))))
    result = db.busiest(within=25)
    assert result["trips"].to_pylist()[:2] == [3, 2] and sum(result["length"].to_pylist()) < 3100


def test_busiest_ignores_jitter_and_gaps(db):
    random = np.random.default_rng(0)
    moored = {f"m{n}": np.column_stack([random.normal(0, 8, (500, 2)), np.arange(500)]) for n in range(9)}
    with_gap = [(0, 500, 0), (5, 500, 1), (10, 500, 2), (900, 500, 5000), (905, 500, 5001)]
    db.load(
        make_scene_table(moored | {f"s{n}": with_gap for n in range(5)} | make_road_trips((2, TRUNK))),
        keep_spikes=True,
    )
    assert db.busiest(within=25)["trips"].to_pylist() == [2]


@pytest.mark.slow
def test_busiest_is_independent_of_load_order_and_filtered_trips(db):
    trips = make_grid_trips(60)
    db.load(make_scene_table(trips))
    with contra_db.connect() as subset_db:
        for names in (sorted(trips)[20:40], sorted(trips)[:20]):
            subset_db.load(make_scene_table({name: trips[name] for name in names}))
        assert to_rows(db.busiest(5, 30, where="traj_id < 't040'")) == to_rows(subset_db.busiest(5, 30))


@pytest.mark.slow
def test_busiest_returns_no_rows_without_a_stretch(db, tmp_path):
    assert db.busiest().column_names == ["rank", "trips", "length", "geom"]
    db.load(make_scene_table({"one fix": [(0, 0, 0)]} | make_road_trips((2, TRUNK))))
    assert not len(db.busiest(min_length=1e9, plot=tmp_path / "none.html"))
    assert not len(db.busiest(where="n_points = 1")) and not len(db.busiest(where="false"))
    assert execute_sql(db, "FROM contra_busiest(filter := 'false')") == []


@pytest.mark.parametrize("options", [{"k": 0}, {"within": 0}, {"min_length": -1}, {"within": "near"}])
def test_busiest_error_names_the_parameter(db, options):
    with pytest.raises(InputError, match=f"`{next(iter(options))}` is"):
        db.busiest(**options)


def test_busiest_rejects_too_small_a_within(db):
    db.load(make_scene_table(make_road_trips((2, TRUNK))))
    with pytest.raises(LimitError, match="raise `within`"):
        db.busiest(within=1e-7)


@pytest.mark.slow
def test_busiest_macro_equals_method_in_an_open_transaction():
    connection = duckdb.connect()
    db = contra_db.register(connection)
    connection.begin()
    db.load(make_scene_table(make_grid_trips(40), "city"))
    call = "contra_busiest(3, 30, min_length := 250, filter := 'n_points > 1')"
    assert execute_sql(connection, f"FROM {call}") == to_rows(db.busiest(3, 30, 250))
    assert execute_sql(connection, f"SELECT typeof(geom) FROM {call}")[0][0].startswith("GEOMETRY")
    count_query = f"SELECT trips, (SELECT count(DISTINCT traj_id) FROM contra_passes(geom, 30)) FROM {call}"
    assert [trips == pass_count for trips, pass_count in execute_sql(connection, count_query)] == [True] * 3


@pytest.mark.slow
def test_busiest_command_prints_rows_and_plots(cli, tmp_path):
    with contra_db.connect(tmp_path / "db.duckdb") as db:
        db.load(make_scene_table(make_road_trips((3, TRUNK), noise=0)))
    code, out, _ = cli("busiest", "db.duckdb", "--within", 20, "--plot", "busiest.html")
    [row] = csv.DictReader(io.StringIO(out))
    assert (code, row["rank"], row["trips"]) == (0, "1", "3")
    assert shapely.from_wkt(row["geom"]).hausdorff_distance(shapely.LineString(TRUNK)) <= 20
    assert "1: 3 trips" in (tmp_path / "busiest.html").read_text()
    assert "LINESTRING (" in cli("busiest", "db.duckdb", "--format", "table")[1]
    assert "--min-length" in cli("busiest", "db.duckdb", "--min-length", 5000)[2]


@pytest.mark.slow
def test_busiest_finds_every_stretch_that_two_long_sparse_trips_share(db):
    random = np.random.default_rng(0)
    headings = random.normal(0.7, 0.4, 120)
    first = (1000 * np.column_stack([np.cos(headings), np.sin(headings)])).cumsum(axis=0)
    second, starts = np.add(first, (3000, -3000)), range(10, 120, 20)
    for start in starts:
        second[start : start + 3] = np.add(first[start : start + 3], (60, -60))
    db.load(make_fixes({"a": first, "b": second, "alone": -first}), keep_spikes=True)
    result = db.busiest(within=100, min_length=1800)
    assert result["trips"].to_pylist() == [2] * len(starts)
    middles = shapely.points(first[np.array(starts) + 1])
    assert shapely.distance(middles, shapely.MultiLineString(get_lines(result))).max() <= 100
    assert not len(db.busiest(within=100, where="traj_id <> 'b'"))

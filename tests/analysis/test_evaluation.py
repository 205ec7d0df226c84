import json
import shlex

import numpy as np
import pytest

import contra_db
from contra_db import InputError
from contra_db.analysis.evaluation import metrics
from contra_db.analysis.evaluation.perturbation import (
    CLEAN,
    Condition,
    perturb_tracks,
    split_queries_and_twins,
)
from contra_db.analysis.evaluation.recommendation import Candidate, recommend_measure
from contra_db.geometry.coordinates import compute_distance
from contra_db.geometry.tracks import Tracks
from contra_db.measures import MEASURES, configure
from contra_db.plotting import evaluation_charts
from tests.support.factories import REGIONS, make_fixes, make_walks
from tests.support.fixtures import make_database_fixture

QUICK = {"experiments": "clean"}


def make_lanes(count=12, points=40, spacing=5000.0):
    """Return parallel lines that are far enough apart for any measure to separate them."""
    xs = 10.0 * np.arange(points)
    return {f"t{n}": np.column_stack([xs, np.full(points, n * spacing)]) for n in range(count)}


def make_long_walks(count, region="plane"):
    return {
        name: track for name, track in make_walks(count, region, max_points=70).items() if len(track) >= 4
    }


def load_tracks(db, tracks, planar=True, **options):
    db.load(make_fixes(tracks, planar), **{"cell_size": 100} | options)
    return db


lanes_db = make_database_fixture(lambda: make_fixes(make_lanes()), cell_size=100)


@pytest.fixture
def database_path(tmp_path):
    path = tmp_path / "my trips.duckdb"
    with contra_db.connect(path) as db:
        load_tracks(db, make_long_walks(60, "city"), planar=False)
    return path


def test_evaluate_gives_a_perfect_measure_precision_and_rank_one(lanes_db):
    result = lanes_db.evaluate("dtw,hausdorff", full=True)
    scored = result.select_rows("self") + result.select_rows("sweep")
    assert len(result.select_rows("self")) == 2 * 20
    assert {(row.precision, row.mean_rank) for row in scored} == {(1, 1)}


def test_a_constant_measure_gets_the_middle_rank(lanes_db):
    result = lanes_db.evaluate("lcss", eps=1e9)
    assert {(row.precision, row.mean_rank) for row in result.select_rows("self")} == {(0, 6.5)}
    assert {row.deviation for row in result.select_rows("cross")} == {None}


def test_twins_at_the_greatest_distance_get_the_middle_rank(lanes_db):
    (row,) = lanes_db.evaluate("lcss", eps=1, **QUICK).rows
    assert (row.precision, row.mean_rank) == (0, 6.5)


@pytest.mark.parametrize("region", ["plane", "date line"])
@pytest.mark.parametrize("measure", MEASURES)
def test_twin_ranks_equal_a_full_scan(measure, region):
    planar, centre, _ = REGIONS[region]
    options = {"cell_size": 100} | ({"gap": centre} if measure == "erp" else {})
    tracks = Tracks.from_arrays(make_long_walks(90, region).values(), planar)
    for condition in CLEAN, Condition("drop_both", 0.6):
        queries, twins = split_queries_and_twins(tracks, condition, 1)
        arrays = [[half[row] for row in range(len(half))] for half in (queries, twins)]
        matrix = contra_db.cdist(*arrays, measure, planar, **options)
        twin_distances = matrix.diagonal()[:, None]
        expected = (matrix < twin_distances).sum(axis=1) + ((matrix == twin_distances).sum(axis=1) + 1) / 2
        ranks = metrics.compute_twin_ranks(configure(measure, planar=planar, **options), queries, twins)
        assert ranks.tolist() == expected.tolist()
        assert ranks.max() > 1


def test_halves_are_the_odd_and_even_points():
    tracks = Tracks.from_arrays([np.arange(10).reshape(5, 2), np.arange(8).reshape(4, 2)], True)
    queries, twins = split_queries_and_twins(tracks, CLEAN, 0)
    for row in 0, 1:
        assert np.array_equal(queries[row], tracks[row][::2])
        assert np.array_equal(twins[row], tracks[row][1::2])


def test_downsampling_may_drop_ends_and_keeps_two_points():
    tracks = Tracks.from_arrays(make_lanes(500, 100).values(), True)
    queries, twins = split_queries_and_twins(tracks, Condition("drop_one", 0.6), 0)
    assert set(queries.point_counts) == {50}
    assert twins.point_counts.mean() == pytest.approx(20, abs=0.5)
    assert np.mean(twins.xy[twins.offsets[:-1], 0] == 10) == pytest.approx(0.4, abs=0.07)
    assert np.mean(twins.xy[twins.offsets[1:] - 1, 0] == 990) == pytest.approx(0.4, abs=0.07)
    both = split_queries_and_twins(tracks, Condition("drop_both", 0.6), 0)
    assert both[0].point_counts.tolist() != both[1].point_counts.tolist()
    assert perturb_tracks(tracks, Condition("drop_both", 0.999), [0]).point_counts.min() == 2


@pytest.mark.parametrize("origin", [(-8.6, 41.15), (180, 65), (0, 90), (20, -89.9999)])
def test_noise_is_in_metres_anywhere_on_earth(origin):
    moved = perturb_tracks(Tracks.from_arrays([[origin] * 4000], False), Condition("noise", 30), [0]).xy
    metres = np.array([compute_distance(*map(float, origin), *point, False) for point in moved])
    assert np.sqrt(np.mean(metres**2) / 2) == pytest.approx(30, rel=0.03)
    assert (np.abs(moved) <= (180, 90)).all()


def test_sketches_are_found_with_bridging_and_missed_without(cli, tmp_path):
    path = tmp_path / "lanes.duckdb"
    roads = {name: track * (10, 1) for name, track in make_lanes().items()}
    parked = {f"by {name}": [track[0]] * 4 for name, track in roads.items()}
    with contra_db.connect(path) as db:
        result = load_tracks(db, roads | parked).evaluate("contra", experiments="sketch", min_points=4)
        scored = [(row.measure, row.level, row.precision) for row in result.rows if row.condition == "sketch"]
        assert scored == [("contra", 200, 1), ("contra_unbridged", 200, 0.5)]
        assert "sketch within 200" in str(result)
        db.reindex(bridge=False)
        result = db.evaluate("contra", experiments="sketch", min_points=4, plot=tmp_path / "bars.png")
    assert [row.measure for row in result.rows[:2]] == ["contra", "contra_bridged"]
    (reindex,) = (shlex.split(line) for line in str(result).splitlines() if "contra-db reindex" in line)
    assert reindex[-1] == "--bridge"
    assert cli(*reindex[1:])[0] == 0


def test_deviation_follows_equation_nine():
    assert metrics.compute_deviation(np.array([10.0, 0, 4]), np.array([11.0, 5, 2])) == pytest.approx(0.3)
    assert sorted(zip(*metrics.sample_pairs(3, 6, 0), strict=True)) == [
        (a, b) for a in range(3) for b in range(3) if a != b
    ]


def test_deviation_grows_with_the_perturbation(db):
    rows = (
        load_tracks(db, make_long_walks(40))
        .evaluate("dtw", experiments="cross_drop,cross_noise")
        .select_rows("cross")
    )
    assert [row.condition for row in rows] == ["drop_one", "drop_one", "noise", "noise"]
    assert 0 < rows[0].deviation < rows[1].deviation
    assert 0 < rows[2].deviation < rows[3].deviation


def test_evaluate_depends_on_seed_and_not_on_load_order(db):
    tracks = make_long_walks(80)
    first = load_tracks(db, tracks).evaluate("contra,dtw", trips=30).table
    with contra_db.connect() as other:
        names = list(tracks)[::-1]
        for part in names[:10], names[10:]:
            load_tracks(other, {name: tracks[name] for name in part})
        assert other.evaluate("contra,dtw", trips=30).table == first
    assert db.evaluate("contra,dtw", trips=30, seed=1).table != first


def test_a_score_is_independent_of_other_experiments(db):
    alone = load_tracks(db, make_long_walks(80)).evaluate("dtw", trips=20, experiments="noise").rows
    assert set(alone) < set(db.evaluate("contra,dtw", trips=20, full=True).rows)


def test_a_full_run_has_the_papers_levels_and_sweeps(db):
    result = load_tracks(db, make_long_walks(80, "city"), planar=False).evaluate(
        full=True, trips=12, pairs=20
    )

    def list_values(column, **expected):
        rows = [row for row in result.table.to_pylist() if expected.items() <= row.items()]
        return sorted({row[column] for row in rows})

    assert list_values("level", experiment="self", condition="drop_one") == [0.1, 0.2, 0.3, 0.4, 0.5, 0.6]
    assert list_values("level", experiment="cross", condition="noise") == [5, 10, 15, 20, 25, 30]
    assert list_values("value", setting="cell_size")[:8] == list(range(50, 130, 10))
    assert list_values("value", setting="kernel") == list(range(2, 9))
    assert list_values("value", setting="trips") == [4, 8, 12, 16, 20]
    assert list_values("value", setting="pairs") == [40, 80, 120, 160, 200]
    assert list_values("measure", setting="eps") == ["cats", "lcss"]
    assert min(list_values("seconds", experiment="time")) > 0


def test_a_swept_value_scores_as_if_it_were_set(db):
    swept = (
        load_tracks(db, make_long_walks(60))
        .evaluate("lcss", sweep={"eps": [40]}, **QUICK)
        .select_rows("sweep")
    )
    (explicit,) = db.evaluate("lcss", eps=40, **QUICK).rows
    assert [row.value for row in swept] == [40, 250]
    assert swept[0].mean_rank == explicit.mean_rank != swept[1].mean_rank


def test_the_sample_adapts_to_the_collection(db):
    short = {f"s{name}": track for name, track in make_lanes(20, 9).items()}
    load_tracks(db, make_lanes(10, 3000) | short | {"dot": [(0, 0)]})
    sample = db.evaluate("hausdorff", **QUICK).sample
    assert (sample.trips, sample.min_points, sample.shortened) == (10, 30, 10)
    assert set(sample.tracks.point_counts) == {2000}
    sample = db.evaluate("hausdorff", where="n_points < 30", **QUICK).sample
    assert (sample.trips, sample.min_points, sample.noise) == (20, 9, 0.6)


def test_noise_is_scaled_to_worldwide_trips(db):
    storms = {name: track / (25, 1000) for name, track in make_lanes().items()}
    assert (
        load_tracks(db, storms, planar=False, cell_size=5e4).evaluate("erp", **QUICK).sample.noise == 15_000
    )


def test_only_the_sample_is_read(db, monkeypatch):
    load_tracks(db, make_lanes(100))
    monkeypatch.setattr("contra_db.collection.shard._load_tracks", None)
    monkeypatch.setattr("contra_db.collection.shard.load_prepared", None)
    assert len(db.evaluate("contra,dtw", trips=10).sample.tracks) == 10


def get_recommendation(db, *candidates):
    scored_candidates = [
        Candidate(configure(name, planar=True, **{"cell_size": 100} | options), np.array([ranks], float))
        for name, options, ranks in candidates
    ]
    return db._collection.run_on_snapshot(
        lambda collection: recommend_measure(collection, scored_candidates, "t0")
    )


def test_recommend_changes_a_setting_only_for_a_significant_gain(db):
    load_tracks(db, make_lanes())
    poor, lucky, good = ([2] * misses + [1] * (100 - misses) for misses in (30, 28, 5))
    unchanged = get_recommendation(
        db, ("contra", {}, poor), ("dtw", {}, poor), ("contra", {"kernel": 5}, lucky)
    )
    assert (unchanged.measure, unchanged.grid) == ("contra", {})
    assert "no clear difference from dtw" in str(unchanged)
    assert get_recommendation(db, ("contra", {}, poor), ("dtw", {}, lucky)).measure == "dtw"
    regridded = get_recommendation(
        db, ("contra", {}, poor), ("dtw", {}, lucky), ("contra", {"kernel": 5}, good)
    )
    assert (regridded.measure, regridded.grid) == ("contra", {"cell_size": 100, "kernel": 5})
    tuned = get_recommendation(db, ("contra", {}, poor), ("lcss", {}, poor), ("lcss", {"eps": 7}, good))
    assert (tuned.measure, tuned.options, tuned.command) == ("lcss", {"eps": 7}, None)
    assert len(eval(str(tuned).splitlines()[-1].strip())) == 10


def test_mean_rank_decides_where_no_measure_finds_twins(db):
    actual = get_recommendation(
        load_tracks(db, make_lanes()), ("contra", {}, [1] * 5 + [50] * 95), ("dtw", {}, [3] * 100)
    )
    assert actual.measure == "dtw"
    assert "as a hint" in str(actual)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"measures": "dtww"}, "no measure 'dtww'"),
        ({"measures": []}, "no measure to evaluate"),
        ({"experiments": "speed"}, "no experiment 'speed'"),
        ({"seed": -1}, "`seed` is -1"),
        ({"trips": 1}, "`trips` is 1"),
        ({"queries": 2.5}, "`queries` is 2.5"),
        ({"noise": float("nan")}, "`noise` is nan"),
        ({"full": "no"}, "`full` is 'no'"),
        ({"tau": "5m"}, "needs times"),
        ({"colour": 1}, "keyword.* 'colour'"),
        ({"measures": "dtw", "sigma": 1}, "belongs to corridor"),
        ({"measures": "dtw", "sweep": "kernel"}, "tests contra"),
        ({"measures": "erp", "sweep": "gap"}, "cannot be swept"),
        ({"sweep": "bridge"}, "needs no sweep"),
        ({"bridge": "no"}, "`bridge` is 'no'"),
        ({"sweep": {"kernel": [9]}}, "`kernel` is 9"),
        ({"sweep": {"eps": "a,b"}}, "pass numbers"),
        ({"sweep": "heading_weight"}, "no default values"),
        ({"min_points": 99}, "lower `min_points`"),
        ({"where": "traj_id = 't1'"}, "finds 1 among 1"),
        ({"plot": "chart.html"}, "end it in .png"),
        ({"plot": "no/such/chart.png"}, "directory"),
    ],
)
def test_evaluate_rejects_invalid_arguments(lanes_db, options, message):
    with pytest.raises(InputError, match=message):
        lanes_db.evaluate(**options)


def test_an_empty_collection_is_refused(db):
    with pytest.raises(InputError, match="finds 0 among 0"):
        db.evaluate()


@pytest.mark.parametrize(
    "options", ["-m contra --cell-size 30", "-m erp", "-m lcss -m edr --sweep eps=20,60"]
)
def test_the_report_ends_with_commands_that_run(cli, database_path, options):
    code, report, _ = cli("evaluate", database_path, "--format", "table", *options.split())
    commands = [shlex.split(line) for line in report.splitlines() if line.startswith("  contra-db")]
    assert code == 0
    assert shlex.split(report.splitlines()[-1]) == commands[-1]
    for command in commands:
        code, actual, _ = cli(*command[1:])
        assert code == 0
    assert actual.startswith("traj_id,distance,rank")


def test_recommended_command_quotes_special_ids(cli, tmp_path):
    with contra_db.connect(tmp_path / "odd.duckdb") as db:
        tracks = {f"-{name} 'x'": track for name, track in make_lanes().items()}
        command = load_tracks(db, tracks).evaluate("dtw", **QUICK).recommendation.command
    assert cli(*shlex.split(command)[1:])[0] == 0


def test_evaluate_command_json_equals_the_python_table(cli, database_path):
    code, output, messages = cli(
        "evaluate", database_path, "-m", "contra,dtw", "--seed", 4, "--format", "json"
    )
    with contra_db.connect(database_path) as db:
        result = db.evaluate(["contra", "dtw"], seed=4)
    assert (code, json.loads(output)) == (0, result.table.to_pylist())
    assert messages.endswith(f"{result.recommendation}\n")


def test_charts_show_every_score(db, tmp_path):
    load_tracks(db, make_long_walks(30))
    result = db.evaluate(
        "contra,dtw", experiments="noise,sketch,cross_drop,time", sweep="kernel,trips", pairs=20
    )
    assert {row for panel in evaluation_charts.iter_panels(result) for row in panel.rows} == set(result.rows)
    evaluation_charts.draw_charts(tmp_path / "all.svg", result)
    assert "Running time" in (tmp_path / "all.svg").read_text()
    db.evaluate("lcss", eps=1e9, experiments="cross_noise", plot=tmp_path / "empty.png")
    assert (tmp_path / "empty.png").read_bytes().startswith(b"\x89PNG")


def test_standard_benchmark_uses_trips_of_20_to_200_fixes(db, tmp_path):
    tracks = {f"{size}-{name}": xy for size in (19, 20, 200, 201) for name, xy in make_lanes(3, size).items()}
    tracks = {name: xy + np.array([0, 1e5 * index]) for index, (name, xy) in enumerate(tracks.items())}
    result = load_tracks(db, tracks).evaluate("dtw", experiments="standard", plot=tmp_path / "bars.svg")
    scores = [(row.condition, row.level, row.value, row.mean_rank) for row in result.select_rows("standard")]
    assert scores == [("clean", 0, 6, 1), ("drop_inner", 0.5, 6, 1)]
    assert "Standard benchmark among 6 trips" in str(result)
    assert "50% dropped between the ends" in (tmp_path / "bars.svg").read_text()


def test_drop_inner_keeps_the_first_and_last_fix():
    tracks = Tracks.from_arrays(make_lanes(200, 100).values(), True)
    queries, twins = split_queries_and_twins(tracks, Condition("drop_inner", 0.5), 0)
    for half, ends in (queries, (0, 980)), (twins, (10, 990)):
        assert {tuple(half[row][[0, -1], 0]) for row in range(200)} == {ends}
        assert half.point_counts.mean() == pytest.approx(26, abs=1)

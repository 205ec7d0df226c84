"""The default `within` of `deviations`."""

import numpy as np
import pyarrow as pa
import pytest
import shapely

from contra_db.analysis.deviations.default_within import _fit_corridor
from contra_db.analysis.deviations.kernel import compute_deviations
from contra_db.geometry.tracks import Tracks
from tests.reference.encounters import make_scene_table, to_coordinates
from tests.support.factories import execute_sql, make_fixes


def make_noisy_walks(noises):
    random, x = np.random.default_rng(0), np.arange(0, 700, 1.5)
    return {
        f"w{index}": np.c_[np.c_[x, 0 * x] + random.normal(0, noise, (len(x), 2)), np.arange(len(x))]
        for index, noise in enumerate(noises)
    }


def test_default_within_is_never_below_the_position_noise(db):
    db.load(make_scene_table(make_noisy_walks([8] * 5 + [40]), "city"), cell_size=10, keep_spikes=True)
    actual = db.deviations(to_coordinates([(-100, 0), (800, 0)], "city")).to_pylist()
    actual = {row["traj_id"]: row["off_length"] for row in actual}
    lengths = dict(execute_sql(db, "SELECT traj_id, length FROM contra_trajectories"))
    assert actual.pop("w5") < 0.05 * lengths["w5"]
    assert not any(actual.values())


def make_corridor_polygon(line, radii):
    segments = shapely.linestrings(np.stack([line[:-1], line[1:]], axis=1))
    return shapely.union_all(shapely.buffer(segments, radii[:-1], quad_segs=64))


@pytest.mark.parametrize(
    "draw_errors",
    [
        lambda random: random.normal(0, 10, (60, 40)),
        lambda random: random.standard_t(3, (60, 40)) * 10,
        lambda random: random.normal(0, 10, (60, 1)) + random.normal(0, 1, (60, 40)),
        lambda random: np.linspace(-40, 40, 60)[:, None].repeat(40, axis=1),
        lambda random: random.normal(0, 2, (60, 40)).cumsum(axis=1),
    ],
    ids=["independent", "heavy tails", "constant bias", "lanes", "random walk"],
)
def test_corridor_holds_95_percent_of_the_fixes_of_trips_on_one_road(draw_errors):
    x, errors = np.linspace(0, 4000, 40), draw_errors(np.random.default_rng(0))
    cluster = Tracks.from_arrays([np.column_stack([x, y]) for y in errors], True)
    polygon = make_corridor_polygon(*_fit_corridor(cluster, np.array([(0.0, 0), (4000, 0)]), 1))
    assert shapely.intersects_xy(polygon, *cluster.xy.T).mean() >= 0.95
    assert polygon.area < 4000 * 2 * 1.5 * np.quantile(np.abs(errors), 0.95)


@pytest.mark.slow
def test_default_within_is_not_widened_by_detours_start_points_or_other_routes(db):
    random, trips = np.random.default_rng(0), {}
    for number in range(30):
        x = np.arange(random.uniform(0, 400), 12_000, 400)
        y = random.normal(0, 10, len(x)) + random.uniform(-900, 900) * (1 - x / 1000).clip(0)
        if number < 8:
            y[8 + 2 * number :][:3] += 500
        trips[f"{'detour' if number < 8 else 'direct'}{number}"] = np.column_stack([x, y])
        trips[f"wide{number}"] = np.column_stack([x, np.full(len(x), 20_000 + 60 * number)])
    db.load(make_fixes(trips), cell_size=250, keep_spikes=True)
    clusters = pa.table({"traj_id": list(trips), "cluster": [int("wide" in traj_id) for traj_id in trips]})
    rows = db.deviations(clusters=clusters).sort_by([("extra_length", "descending")]).to_pylist()
    assert all(row["traj_id"].startswith("detour") and row["extra_length"] > 350 for row in rows[:8])
    assert rows[8]["extra_length"] < 50
    assert sum(row["off_length"] > 0 for row in rows if row["cluster"] == 1) <= 2


def test_excursions_from_a_corridor_of_varying_radius_match_shapely():
    random, x = np.random.default_rng(0), np.arange(0.0, 1001, 100)
    line, radii = np.column_stack([x, random.normal(0, 30, len(x))]), random.uniform(10, 120, len(x))
    x = np.linspace(-100, 1100, 2000)
    trips = [np.column_stack([x, 130 * np.sin(x / period)]) for period in (40, 90, 300)]
    tracks, routes = Tracks.from_arrays(trips, True), Tracks.from_line(line, True)
    metrics = compute_deviations(tracks, routes, np.zeros(3, np.int64), 10, None, radii)
    expected = shapely.length(
        shapely.difference(shapely.linestrings(trips), make_corridor_polygon(line, radii))
    )
    assert metrics.off_length == pytest.approx(expected, abs=1)


@pytest.mark.slow
@pytest.mark.parametrize("run_count, is_detected", [(4, False), (12, True)])
def test_default_within_of_a_planned_line_is_narrowed_if_enough_trips_follow_it(db, run_count, is_detected):
    random, x = np.random.default_rng(0), np.arange(0, 10_001, 200)
    corner = 200 * (1 - np.abs(x - 8000) / 600).clip(0)  # every run takes it, but the planned line omits it
    trips = {
        f"t{row}": np.column_stack([x, corner + random.normal(0, 5, len(x))]) for row in range(run_count)
    }
    trips["t0"][10:15, 1] += 200
    db.load(make_fixes(trips), cell_size=500, keep_spikes=True)
    road = [(0, 0), (10_000, 0)]
    for route in (road, {"road": road, "other": [(0, 5000), (0, 9000)]}):
        rows = db.deviations(route).to_pylist()
        assert [row["traj_id"] for row in rows if row["off_length"]] == ["t0"] * is_detected


def test_corridor_holds_95_percent_of_the_median_length_if_most_fixes_are_at_a_stop():
    random, x = np.random.default_rng(0), np.append(np.zeros(2000), np.linspace(0, 4000, 40))
    trips = [np.column_stack([x, (x > 0) * random.normal(0, 30)]) for _ in range(21)]
    polygon = make_corridor_polygon(
        *_fit_corridor(Tracks.from_arrays(trips, True), np.array([(0.0, 0), (4000, 0)]), 1)
    )
    assert np.median(shapely.length(shapely.difference(shapely.linestrings(trips), polygon))) <= 200


@pytest.mark.slow
def test_default_within_accepts_clusters_of_one_trip_and_of_stationary_trips(db):
    db.load(make_fixes({"a": [(0, 0), (900, 0)], "b": [(5, 5)], "c": [(5, 5), (5, 5)]}), cell_size=100)
    clusters = pa.table({"traj_id": ["a", "b", "c"], "cluster": [0, 1, 1]})
    assert db.deviations(clusters=clusters)["off_length"].to_pylist() == [0, 0, 0]

"""Stops across an object's trips, files and gaps, and their invariance under sampling and noise."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

import contra_db
from contra_db.geometry.gap_stops import find_all_stops
from contra_db.geometry.stop_detection import StopRadius
from contra_db.geometry.tracks import Tracks
from contra_db.queries.stops import timelines
from tests.support.cache_policy import query_both_sources
from tests.support.factories import execute_sql, to_rows
from tests.support.feeds import DEGREES_PER_METRE, START_SECONDS, make_meridian_feed

DAY = 86_400


def get_stops(db, **options):
    """Return the start and end in seconds, and the position in metres along the meridian, of each stop."""
    table = db.stops(**options).sort_by("start_time")
    start, end = (table[name].cast(pa.int64()).to_numpy() / 1e6 for name in ("start_time", "end_time"))
    metres = (table["y"].to_numpy() - 20) / DEGREES_PER_METRE
    return np.column_stack([start - START_SECONDS, end - START_SECONDS, metres]).round().tolist()


def make_trips(metres, seconds, trip_ids, user="ann"):
    table = make_meridian_feed(metres, seconds).drop(["id"])
    table = table.append_column("trip_id", [[f"{user}-{id}" for id in trip_ids]])
    return table.append_column("user_id", [[user] * len(table)])


def make_commute(rng, interval, noise):
    """Return three days of (metres, seconds), and the true stops: at home, at work, at a shop and so on."""
    hours = np.array([8, 8.5, 16, 16.25, 17.25, 17.5])
    knots = np.r_[0, (3600 * hours + DAY * np.arange(3)[:, None]).ravel(), 3 * DAY]
    positions = np.r_[0, [0, 18_000, 18_000, 9000, 9000, 0] * 3, 0]
    seconds = np.arange(rng.integers(interval), 3 * DAY, interval)
    metres = np.interp(seconds, knots, positions) + rng.normal(0, noise, len(seconds))
    return metres, seconds, np.column_stack([knots[::2], knots[1::2], positions[::2]])


@pytest.mark.parametrize("interval", [15, 60, 120, 600])
@pytest.mark.parametrize("noise", [0, 20, 45])
def test_stops_are_invariant_under_thinning_drift_and_daily_trips(db, interval, noise):
    rng = np.random.default_rng(interval + noise)
    metres, seconds, expected = make_commute(rng, interval, noise)
    table = make_trips(metres, seconds, seconds // DAY)
    lon = 7.5 + rng.normal(0, noise, len(table)) * DEGREES_PER_METRE
    report = db.load(table.set_column(1, "lon", [lon]), cell_size=500)
    actual = np.array(get_stops(db))
    assert not report.set_aside and actual.shape == expected.shape
    tolerance = interval * (3 if noise > 20 else 1) + 45  # an outlier at either end shortens a stop
    assert (abs(actual - expected) <= [tolerance, tolerance, 50 + noise]).all()


@pytest.mark.parametrize("rules", [{}, {"split_stops": "10m"}, {"split_gap": 30, "min_points": 2}])
def test_stops_of_trips_equal_stops_of_whole_feeds(db, monkeypatch, rules):
    monkeypatch.setattr(timelines, "_BATCH_FIXES", 1)
    monkeypatch.setattr(timelines, "_READ_FIXES", 1)
    commutes = {user: make_commute(np.random.default_rng(len(user)), 300, 10)[:2] for user in ("al", "bob")}
    with contra_db.connect() as reference:
        reference.load(pa.concat_tables(make_meridian_feed(*feed, user) for user, feed in commutes.items()))
        expected = get_stops(reference)
    trips = pa.concat_tables(make_trips(*feed, feed[1] // DAY, user) for user, feed in commutes.items())
    for rows in np.array_split(np.random.default_rng(0).permutation(len(trips)), 2):
        db.load(trips.take(rows), **rules)
    assert query_both_sources(db, lambda: get_stops(db)) == expected and len(expected) == 20


@pytest.mark.parametrize("rules", [{}, {"split_stops": "10m"}])
def test_stops_macro_joins_trips_inside_a_transaction(db, rules):
    metres, seconds, expected = make_commute(np.random.default_rng(0), 300, 0)
    trips = make_trips(metres, seconds, seconds // DAY)
    db.load(trips[:400], **rules)
    db.sql("BEGIN")
    db.load(trips[400:])
    actual = execute_sql(db, "FROM contra_stops()")
    db.sql("COMMIT")
    assert actual == to_rows(db.stops()) and len(actual) == len(expected)


def test_stop_between_trips_is_listed_under_the_earlier_one(db):
    db.load(make_trips([-900, 0, 0, 900, 900, 1800], [0, 10, 500, 510, 1000, 1010], "aabbcc"))
    assert db.stops()["traj_id"].to_pylist() == ["ann-a", "ann-b"]
    assert get_stops(db, where="traj_id = 'ann-a'") == [[10, 500, 0]]
    db.delete("ann-b")
    assert get_stops(db) == [[10, 1000, 0]]  # the step is now a gap


@pytest.mark.parametrize(
    ("separation", "expected"), [(0, [[0, 1230, 0]]), (9000, [[0, 1200, 0], [30, 1230, 9000]])]
)
def test_simultaneous_trips_merge_only_if_they_agree(db, separation, expected):
    seconds = np.r_[np.arange(21) * 60, 30 + np.arange(21) * 60]
    db.load(make_trips(np.repeat([0, separation], 21), seconds, "a" * 21 + "b" * 21))
    assert get_stops(db) == expected


@pytest.mark.parametrize("standing_count", [0, 60])
@pytest.mark.parametrize("wake_distance", [150, 320, 999, 1001])
def test_gap_within_ten_radii_is_a_stop_where_it_began(db, wake_distance, standing_count):
    metres = np.r_[np.arange(-9, 1) * 250, [0] * standing_count, wake_distance + np.arange(10) * 250]
    seconds = 10 * np.arange(len(metres)) + DAY * (metres > 0)
    db.load(make_meridian_feed(metres, seconds))
    expected = [[90, seconds[-10], 0]] if wake_distance < 1000 else [[90, 690, 0]] if standing_count else []
    assert get_stops(db) == expected


def test_ordinary_steps_of_sparse_track_are_no_stops(db):
    db.load(make_meridian_feed(np.arange(30) * 500, 3600))
    assert get_stops(db) == []


def test_place_center_is_right_at_the_date_line(db):
    times = (START_SECONDS + np.array([0, 600] * 3)).astype("datetime64[s]")
    lons = np.repeat([179.9998, -179.9998, -179.9997], 2)
    db.load(pa.table({"traj_id": list("aabbcc"), "time": times, "lon": lons, "lat": [10.0] * 6}))
    stops = db.stops()
    assert stops["place_x"].to_pylist() == pytest.approx([-179.9999] * 3, abs=1e-8)
    assert stops["place_y"].to_pylist() == pytest.approx([10] * 3)


def test_object_without_any_trip_is_listed_under_its_object_id(db):
    db.load(make_trips([0] * 20, 60, "a" * 10 + "b" * 10), split_stops="5m")
    assert db.info()["trajectories"] == 0
    assert query_both_sources(db, lambda: db.stops()["traj_id"].to_pylist()) == ["ann"]
    assert get_stops(db, where="true") == []


def test_trips_without_times_have_no_timeline(db):
    db.load(make_trips([0] * 4, 600, "aabb").drop(["time"]))
    with pytest.warns(contra_db.errors.ContraWarning, match="times"):
        assert query_both_sources(db, lambda: get_stops(db)) == []


def test_recorded_pause_is_a_stop_although_it_is_no_long_gap():
    points = np.column_stack([np.arange(8) * 300, np.zeros(8), [0, 10, 20, 30, 430, 440, 450, 460]])
    tracks = Tracks.from_arrays([points], True)
    assert not len(find_all_stops(tracks, StopRadius(100.0, False), 300).first)
    stops = find_all_stops(
        replace(tracks, after_pause=np.isin(np.arange(8), [2, 4])), StopRadius(100.0, False), 300
    )
    assert (stops.first.tolist(), stops.last.tolist(), stops.centers.tolist()) == ([3], [4], [[900, 0, 0]])


def test_default_radius_grows_with_noise():
    xy = np.random.default_rng(0).normal(0, 70 * DEGREES_PER_METRE, (3000, 2))
    tracks = Tracks.from_arrays([np.column_stack([xy, 5 * np.arange(3000)])], False)
    assert find_all_stops(tracks, StopRadius(), 300).radii == pytest.approx([350], rel=0.35)
    assert len(find_all_stops(tracks, StopRadius(100.0, False), 300).first) != 1


@pytest.mark.parametrize("rules", [{}, {"split_stops": "10m"}])
@pytest.mark.parametrize("interval", [30, 120, 1800])
def test_default_radius_covers_noise_but_not_slow_journeys(db, interval, rules):
    seconds = np.arange(0, 2 * DAY, interval)
    metres = np.interp(seconds, 3600 * np.array([0, 12, 14, 30, 32]), [0, 0, 9000, 9000, 20_000])
    errors = np.random.default_rng(0).normal(0, 100, (2, len(seconds)))
    feed = make_meridian_feed(metres + errors[0], seconds)
    longitudes = feed["lon"].to_numpy() + errors[1] * DEGREES_PER_METRE
    db.load(feed.drop(["lon"]).append_column("lon", [longitudes]), **rules)
    assert [position for *_, position in get_stops(db)] == pytest.approx([0, 9000, 20_000], abs=100)
    assert db.info()["trajectories"] == (2 if rules else 1)


@pytest.mark.parametrize(("srid", "unit"), [(32618, 1), (2263, 0.3048)])
def test_default_radius_is_converted_to_unit_of_projection(db, srid, unit):
    metres = np.r_[1000 * np.arange(-3, 0), np.linspace(0, 150, 20), 1000 * np.arange(1, 4)]
    times = (START_SECONDS + 30 * np.arange(len(metres))).astype("datetime64[s]")
    points = [f"SRID={srid};POINT({500_000 + distance / unit} 200000)" for distance in metres]
    db.load(pa.table({"time": times, "geom": points}), planar=True, split_stops="5m")
    (stop,) = db.stops().to_pylist()
    assert (stop["end_time"] - stop["start_time"]).total_seconds() == 19 * 30
    assert db.info()["trajectories"] == 2

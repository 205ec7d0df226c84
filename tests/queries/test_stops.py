"""Stop detection: planted stops, the definition, places, and the three interfaces."""

import numpy as np
import pyarrow as pa
import pytest
import shapely

import contra_db
from contra_db.geometry.stop_detection import StopRadius, find_stops
from contra_db.geometry.tracks import Tracks
from contra_db.queries.stops import timelines
from contra_db.queries.stops.clustering import assign_places
from tests.support.factories import execute_sql, to_rows
from tests.support.feeds import (
    DEGREES_PER_METRE,
    SHUTTLE_X,
    START_SECONDS,
    STOP_OPTIONS,
    make_even_feed,
    make_feed,
    make_meridian_feed,
)


def detect_stops(xy, seconds, within=100, duration=300):
    return find_stops(
        Tracks.from_arrays([np.column_stack([xy, seconds])], True), StopRadius(float(within), False), duration
    )


def to_unit_vectors(angles):
    return np.column_stack([np.cos(angles), np.sin(angles)])


def simulate_stop(kind, count, rng):
    """Return positions within 100 of the origin, except for one outlier."""
    fraction, angle = np.linspace(0, 1, count), rng.uniform(0, 7)
    is_outlier = np.arange(count) == rng.integers(1, count - 1)
    return {
        "noise": rng.normal(0, 25, (count, 2)),
        "drift": (160 * fraction - 80)[:, None] * to_unit_vectors(angle),
        "swing at anchor": 80 * to_unit_vectors(angle + 6.3 * fraction),
        "scatter": 95 * np.sqrt(rng.random((count, 1))) * to_unit_vectors(rng.uniform(0, 7, count)),
        "outlier": is_outlier[:, None] * rng.uniform(150, 900) * to_unit_vectors(angle),
        "silence": rng.normal(0, 10, (count, 2)),
    }[kind]


@pytest.mark.parametrize("kind", ["noise", "drift", "swing at anchor", "scatter", "outlier", "silence"])
@pytest.mark.parametrize(("step", "speed"), [(1, 10), (10, 1.4), (60, 10)])
def test_find_stops_returns_one_stop_per_planted_stop(kind, step, speed):
    rng = np.random.default_rng(step)
    for _ in range(10):
        seconds = np.arange(0, 3601, step)
        seconds = seconds[[0, 1, -2, -1]] if kind == "silence" else seconds
        xy, elapsed = (
            simulate_stop(kind, len(seconds), rng),
            np.arange(1, 2000 // (speed * step))[:, None] * step,
        )
        approach, departure = (
            end + elapsed * speed * to_unit_vectors(rng.uniform(0, 7)) for end in xy[[0, -1]]
        )
        seconds = np.r_[-elapsed[::-1, 0], seconds, 3600 + elapsed[:, 0]]
        stops = detect_stops(np.r_[approach[::-1], xy, departure], seconds)
        assert len(stops.first) == 1
        assert -200 / speed - step <= seconds[stops.first[0]] <= 2 * step
        assert 3600 - 2 * step <= seconds[stops.last[0]] <= 3600 + 200 / speed + step
        assert np.linalg.norm(stops.centers) < (20 if kind in ("noise", "outlier", "silence") else 60)


@pytest.mark.parametrize("seed", range(5))
def test_find_stops_returns_all_maximal_runs(seed):
    rng = np.random.default_rng(seed)
    speeds = np.repeat(rng.choice([2, 15, 40, 200], 60), 10)[:, None]
    xy, seconds = (rng.normal(0, 1, (600, 2)) * speeds).cumsum(axis=0), rng.integers(5, 60, 600).cumsum()
    stops, inside = detect_stops(xy, seconds), np.zeros(600, bool)
    assert len(stops.first) > 10 and (stops.first[1:] > stops.last[:-1]).all()
    for first, last, *_ in zip(*stops, strict=True):
        inside[first : last + 1] = True
    for first, last, center, _ in zip(*stops, strict=True):
        near = np.linalg.norm(xy - center[:2], axis=1) <= 100 + 1e-6
        assert seconds[last] - seconds[first] >= 300
        assert near[first] and near[last] and near[first : last + 1].mean() >= 0.75
        assert (first == 0 or inside[first - 1] or not near[first - 1]) and (
            last == 599 or not near[last + 1]
        )
    for first, last in enumerate(seconds.searchsorted(seconds + 300)):
        if last < 600 and not inside[first : last + 1].any():
            assert shapely.minimum_bounding_radius(shapely.multipoints(xy[first : last + 1])) > 75


@pytest.mark.parametrize(
    ("x", "step", "count"),
    [
        pytest.param([0] * 11, 30, 1, id="exactly as long"),
        pytest.param([0] * 10, 30, 0, id="too short"),
        pytest.param([0] * 20 + [250] * 20, 30, 2, id="two locations"),
        pytest.param([0] * 20 + [300, 600, 300] + [0] * 20, 30, 2, id="an errand"),
        pytest.param([0, 500] * 20, 120, 0, id="coming and going"),
        pytest.param([0, 0, 0, 20_000, 0, 0, 0], 3600, 2, id="one fix far away, for hours"),
        pytest.param(np.arange(100) * 42, 30, 0, id="walking"),
    ],
)
def test_find_stops_counts_stops(x, step, count):
    assert len(detect_stops([(value, 0) for value in x], np.arange(len(x)) * step).first) == count


@pytest.mark.parametrize(("lon", "lat"), [(180, 65), (0, 90)])
def test_stops_works_at_the_date_line_and_the_pole(db, lon, lat):
    lons = [179.9995, -179.9995] * 4 if lon else [0, 90, 180, -90] * 2
    db.load(
        pa.table(
            {
                "time": START_SECONDS + 60 * np.arange(8),
                "lon": lons,
                "lat": [lat - 30 * DEGREES_PER_METRE] * 8,
            }
        )
    )
    ((_, start, end, x, y, *_),) = to_rows(db.stops())
    assert (end - start).seconds == 420
    assert y == pytest.approx(lat, abs=31 * DEGREES_PER_METRE) and (not lon or abs(x) > 179.9999)


def test_places_are_numbered_by_visits_and_do_not_chain():
    x = np.r_[5000, 9000, 9010, np.arange(0, 1000, 20), [-3000] * 20]
    place_ids = assign_places(np.column_stack([x, x * 0, x * 0]).astype(float), 100, True)
    assert set(place_ids[-20:]) == {0} and place_ids[1] == place_ids[2] < place_ids[0]
    assert (np.diff(np.bincount(place_ids)) <= 0).all()
    assert max(np.ptp(x[place_ids == place_id]) for place_id in set(place_ids)) <= 200


@pytest.fixture
def errands_db(db):
    """Both start at home. Then a stops at a shop and returns home, and b stops at a school."""
    a = np.r_[[0] * 7, 500, 1000, [1500] * 7, 1000, 500, [10] * 7]
    b = np.r_[[-10] * 7, -500, -1000, [-1500] * 7]
    db.load(
        pa.concat_tables(
            [
                make_meridian_feed(b, 60, "b"),
                make_meridian_feed(a, 60, "a"),
                make_meridian_feed([0, 900], 60, "c"),
            ]
        )
    )
    return db


def test_stops_returns_times_centers_and_places(errands_db):
    table = errands_db.stops()
    assert table.column_names == [
        "traj_id",
        "start_time",
        "end_time",
        "x",
        "y",
        "place",
        "place_x",
        "place_y",
    ]
    assert [(id, (end - start).seconds, round(x, 9), round((y - 20) / DEGREES_PER_METRE), place_id)
            for id, start, end, x, y, place_id, *_ in to_rows(table)] == [
        ("a", 360, 7.5, 0, 0), ("a", 360, 7.5, 1500, 1), ("a", 360, 7.5, 10, 0),
        ("b", 360, 7.5, -10, 0), ("b", 360, 7.5, -1500, 2),
    ]  # fmt: skip
    assert errands_db.stops(min_duration="7m").schema == table.schema
    assert errands_db.stops(where="traj_id = 'b'")["place"].to_pylist() == [0, 1]
    assert not len(errands_db.stops(where="false"))


def test_stops_macro_equals_method(errands_db):
    assert execute_sql(errands_db, "FROM contra_stops()") == to_rows(errands_db.stops())
    query = "FROM contra_stops(600, INTERVAL 7 MINUTE, filter := 'traj_id = ''a''')"
    assert execute_sql(errands_db, query) == to_rows(errands_db.stops(600, "7m", where="traj_id = 'a'")) != []


def test_stops_macro_sees_an_open_transaction(errands_db):
    errands_db.sql("BEGIN")
    errands_db.load(make_meridian_feed([0] * 7, 60, "d"))
    errands_db.delete("b")
    assert execute_sql(errands_db, "FROM contra_stops()") == to_rows(errands_db.stops())
    assert errands_db.stops()["traj_id"].to_pylist() == list("aaad")


def test_stops_command_prints_and_plots(cli, tmp_path):
    with contra_db.connect(tmp_path / "db") as db:
        db.load(make_meridian_feed(np.r_[[0] * 7, 500, [1000] * 7], 60))
    code, out, _ = cli("stops", "db", "--plot", "stops.svg")
    assert (code, len(out.splitlines())) == (0, 3)
    assert "2 stops at 2 places" in (tmp_path / "stops.svg").read_text()
    assert cli("stops", "db", "--format", "geojson")[1].count('"Point"') == 2
    assert cli("stops", "db", "--min-duration", "1h", "--plot", "none.html")[0] == 0


@pytest.mark.parametrize(
    "rules", [STOP_OPTIONS, STOP_OPTIONS | {"min_points": 9}, {"split_gap": 5}, {"split_on": "n"}]
)
@pytest.mark.parametrize("arguments", [(10, 30), (150, 50)])
def test_stops_are_independent_of_splitting_rules(db, monkeypatch, rules, arguments):
    monkeypatch.setattr(timelines, "_BATCH_FIXES", 1)
    table = pa.concat_tables(
        [
            make_even_feed(*SHUTTLE_X),
            make_even_feed(*SHUTTLE_X, name="b"),
            make_even_feed(*[5] * 9, name="moored"),
        ]
    )
    db.load(table)
    expected = [row[1:] for row in to_rows(db.stops(*arguments))]
    db.load(table.append_column("n", [np.arange(len(table)) // 3]), **rules)
    assert [row[1:] for row in to_rows(db.stops(*arguments))] == expected != []


def test_a_stop_between_trips_is_listed_under_the_one_that_arrives(db):
    db.load(
        pa.concat_tables([make_even_feed(*SHUTTLE_X), make_even_feed(5, 5, 5, 5, name="moored")]),
        **STOP_OPTIONS,
    )
    out, back = "a@2023-11-14T22:13:50", "a@2023-11-14T22:15:00"
    assert db.stops(10, 30)["traj_id"].to_pylist() == [out, out, back, "moored"]
    assert db.stops(10, 30, where=f"traj_id = '{back}'")["traj_id"].to_pylist() == [back]


def test_stops_rejects_invalid_arguments(db):
    assert not len(db.stops())
    db.load(make_feed(("a", None, 1), ("a", None, 1)).drop(["time"]))
    with pytest.warns(contra_db.errors.ContraWarning, match="times"):
        assert not len(db.stops(5))
    for arguments, message in [((), "needs `within`"), ((0,), "within"), ((5, 0), "min_duration")]:
        with pytest.raises(contra_db.InputError, match=message):
            db.stops(*arguments)

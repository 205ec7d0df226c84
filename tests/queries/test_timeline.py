"""`interpolate_positions`, `resample_trips` and `summarize_trips`."""

import json
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest
import shapely
from scipy.signal import lfilter

import contra_db
from contra_db.errors import ContraWarning, InputError, LimitError
from tests.reference import timeline as reference
from tests.support.cache_policy import query_both_sources
from tests.support.factories import REGIONS, execute_sql, make_fixes, make_walks, to_rows
from tests.support.fixtures import make_database_fixture

EPOCH = datetime(1970, 1, 1)
METRES_PER_DEGREE = 111_195.08


def make_table(tracks, planar=True):
    """Convert lists of (seconds, x, y) by id to a table."""
    table = make_fixes({id: np.array(track)[:, 1:] for id, track in tracks.items()}, planar)
    seconds = np.array([fix[0] for track in tracks.values() for fix in track], np.int64)
    return table.append_column("time", pa.array(seconds.astype("datetime64[s]")))


def to_seconds(time):
    return (time - EPOCH).total_seconds()


# A drive of 1,000 units, a gap, another drive, and a wait of an hour.
SHIFT = [(10 * n, 100 * n, 0) for n in range(11)] + [(2000 + 10 * n, 5000, 200 * n) for n in range(11)]
shift_db = make_database_fixture(
    lambda: make_table({"van": [*SHIFT, (5700, 5000, 2040)], "post": [(50, 7, 8)]}), cell_size=100
)


@pytest.mark.parametrize("region", REGIONS)
def test_positions_match_reference(db, region):
    planar, rng, tracks = REGIONS[region][0], np.random.default_rng(1), {}
    for id, points in make_walks(15, region).items():
        steps = rng.choice([1, 7, 30, 60, 1500], len(points), p=[0.2, 0.2, 0.2, 0.3, 0.1])
        tracks[id] = [
            (time, *point)
            for time, point in zip((steps.cumsum() - 300).tolist(), points.tolist(), strict=True)
        ]
    db.load(make_table(tracks, planar), cell_size=100, keep_spikes=True)
    db.delete(["t3"])
    del tracks["t3"]
    for interval, max_gap in (30, None), (7, 40):
        expected = {
            (id, time): position
            for id in sorted(tracks)
            for time, position in reference.resample_track(tracks[id], interval, planar, max_gap).items()
        }
        table = query_both_sources(db, lambda: db.resample_trips(interval, max_gap=max_gap))  # noqa: B023
        rows = to_rows(table.select(["traj_id", "t", "x", "y"]))
        assert [(id, to_seconds(time)) for id, time, *_ in rows] == list(expected)
        for row, position in zip(rows, expected.values(), strict=True):
            assert reference.compute_distance(row[2:], position, planar) < 1e-4
        for time in sorted({row[1] for row in rows})[::40]:
            assert to_rows(db.interpolate_positions(time, max_gap=max_gap)) == [
                row for row in rows if row[1] == time
            ]


@pytest.mark.parametrize(
    ("seconds", "max_gap", "expected"),
    [
        (-1, None, []),
        (50, None, [("post", 7, 8), ("van", 500, 0)]),
        (100, None, [("van", 1000, 0)]),
        (1050, None, []),
        (1050, "1h", [("van", 3000, 0)]),
        (3900, None, [("van", 5000, 2020)]),
        (3900, "30m", []),
        (5700, None, [("van", 5000, 2040)]),
    ],
)
def test_interpolate_positions_skips_gaps_but_not_waits(shift_db, seconds, max_gap, expected):
    table = shift_db.interpolate_positions(EPOCH + timedelta(seconds=seconds), max_gap=max_gap)
    assert to_rows(table.drop_columns("t")) == expected


@pytest.mark.parametrize(
    "time",
    [
        "1970-01-01",
        "1970-01-01T05:30+05:30",
        date(1970, 1, 1),
        np.datetime64(0, "ns"),
        datetime(1970, 1, 1, 1, tzinfo=ZoneInfo("Europe/Berlin")),
    ],
)
def test_interpolate_positions_converts_time_to_utc(shift_db, time):
    assert to_rows(shift_db.interpolate_positions(time)) == [("van", EPOCH, 0, 0)]


def test_summarize_trips_excludes_gaps_and_counts_waits_as_stopped(shift_db):
    assert to_rows(query_both_sources(shift_db, shift_db.summarize_trips)) == [
        ("post", EPOCH + timedelta(seconds=50), 0, 0, 0, 0),
        ("van", EPOCH, 3000, 200, 3600, 20),
    ]
    rows = to_rows(shift_db.summarize_trips("950s", where="traj_id = 'van'"))
    assert [(to_seconds(row[1]), *row[2:5]) for row in rows] == [
        (0, 1000, 100, 0),
        (1900, 2000, 100, 750),
        *((start, 0, 0, 950) for start in (2850, 3800, 4750)),
    ]


CLOCK_CHANGES = [
    ("Europe/Berlin", "2025-03-30", 23),
    ("Europe/Berlin", "2025-10-26", 25),
    ("Asia/Kathmandu", "2025-05-12", 24),
    ("America/St_Johns", "2025-11-02", 25),
    ("Australia/Lord_Howe", "2025-04-06", 24.5),
    ("Australia/Lord_Howe", "2025-10-05", 23.5),
    ("America/Havana", "2025-11-02", 25),  # midnight occurs twice
    ("America/Havana", "2025-03-09", 23),  # midnight does not occur
    ("America/Sao_Paulo", "2018-02-17", 25),
    ("America/New_York", "1960-10-30", 25),
]


def make_day_track(zone, day):
    """Return a track with stops that covers the local `day`, and has a gap on the next day."""
    midnight = int(datetime.fromisoformat(day).replace(tzinfo=ZoneInfo(zone)).timestamp())
    rng = np.random.default_rng(0)
    durations = 60 * rng.integers(5, 15, 200)
    durations[-10] = 3 * 3600
    steps = rng.uniform(500, 900, 200) * (np.arange(200) % 20 < 17)
    times = midnight - 7200 + durations.cumsum()
    return [(int(time), x, 0) for time, x in zip(times, steps.cumsum(), strict=True)]


day_db = make_database_fixture(
    lambda: make_table({zone + day: make_day_track(zone, day) for zone, day, _ in CLOCK_CHANGES}),
    cell_size=100,
    keep_spikes=True,
)


@pytest.mark.parametrize(("zone", "day", "day_hours"), CLOCK_CHANGES)
def test_summarize_trips_matches_reference_across_clock_changes(day_db, zone, day, day_hours):
    track = make_day_track(zone, day)
    for hours in 1, 6, 24:
        rows = to_rows(day_db.summarize_trips(f"{hours}h", zone, where=f"traj_id = '{zone}{day}'"))
        expected = reference.sum_by_period(track, hours, ZoneInfo(zone))
        assert [to_seconds(row[1]) for row in rows] == list(expected)
        assert np.array([row[2:5] for row in rows]) == pytest.approx(np.array([*expected.values()]))
    assert rows[1][3] + rows[1][4] == day_hours * 3600


def test_summarize_trips_accepts_offsets_and_starts_weeks_on_monday(shift_db):
    assert shift_db.summarize_trips("1d", "+05:30")["period_start"][0].as_py() == EPOCH - timedelta(hours=5.5)
    assert shift_db.summarize_trips("7d", UTC)["period_start"][0].as_py() == datetime(1969, 12, 29)


def make_walk_with_rest(interval, speed, noise, correlation):
    """Return a walk of 2,000 m with a rest of 2,700 s. `correlation` is that of errors a second apart."""
    walk = np.full(int(1000 / speed), speed)
    angles = np.concatenate([walk, np.zeros(2700), walk]).cumsum() / 300
    errors = np.random.default_rng(0).normal(0, noise, (len(angles), 2))
    errors = lfilter([(1 - correlation**2) ** 0.5], [1, -correlation], errors, axis=0)
    metres = 300 * np.column_stack([np.sin(angles), np.cos(angles)]) + errors
    return np.column_stack([np.arange(len(angles)), metres / METRES_PER_DEGREE])[::interval]


WALKS = [
    (interval, speed, *noise)
    for interval in (1, 15)
    for speed in (0.5, 1.4)
    for noise in [(0, 0), (3, 0), (5, 0.98)]
]
walk_db = make_database_fixture(
    lambda: make_table({str(walk): make_walk_with_rest(*walk) for walk in WALKS}, planar=False)
)


@pytest.mark.parametrize("walk", WALKS, ids=str)
def test_summarize_trips_recovers_walk_with_rest_under_noise(walk_db, walk):
    _, speed, noise, _ = walk
    (totals,) = walk_db.summarize_trips(where=f"traj_id = '{walk}'").to_pylist()
    assert totals["moving_length"] == pytest.approx(2000, rel=(0.05 if speed > 1 else 0.1) if noise else 0.01)
    assert totals["stopped_time"] == pytest.approx(2700, rel=0.1 if noise else 0.01)
    assert speed * 0.99 < totals["max_speed"] < (speed + 2 if noise else speed * 1.01)


def test_summarize_trips_finds_short_stop_and_ignores_one_bad_fix(db):
    x = np.concatenate([np.full(60, 1.5), np.zeros(15), np.full(60, 1.5), np.zeros(601)]).cumsum()
    y = 25.0 * (np.arange(len(x)) == 400)
    db.load(
        make_table(
            {"a": np.column_stack([np.arange(len(x)), x / METRES_PER_DEGREE, y / METRES_PER_DEGREE])}, False
        ),
        keep_spikes=True,
    )
    (totals,) = db.summarize_trips().to_pylist()
    assert (totals["moving_length"], totals["stopped_time"]) == (
        pytest.approx(178.5, abs=4),
        pytest.approx(616, abs=3),
    )


def test_max_speed_tolerates_a_wrong_time_in_a_short_step(db):
    true_seconds = np.array([0, 60, 120, 180, 190, 250, 310, 370])
    seconds = true_seconds - 8 * (true_seconds == 190)
    db.load(make_table({"a": np.column_stack([seconds, 200 * true_seconds, np.zeros(8)])}), keep_spikes=True)
    assert db.summarize_trips()["max_speed"][0].as_py() == pytest.approx(200, rel=0.02)


def test_trips_without_times_have_only_a_length(db):
    db.load(make_fixes({"a": [(0, 0), (300, 400), (300, 500)]}))
    assert to_rows(db.summarize_trips()) == [("a", None, 600, None, None, None)]
    for query in (
        lambda: db.summarize_trips("1h"),
        lambda: db.resample_trips(1),
        lambda: db.interpolate_positions(EPOCH),
    ):
        with pytest.warns(ContraWarning, match="No trajectory has times"):
            assert len(query()) == 0


def test_empty_collection_gives_empty_results(db):
    tables = db.summarize_trips("1d", geometry=True), db.resample_trips(1), db.interpolate_positions(EPOCH)
    assert [(len(table), table.num_columns) for table in tables] == [(0, 7), (0, 5), (0, 4)]


@pytest.mark.parametrize(
    ("query", "error", "message"),
    [
        (lambda db: db.interpolate_positions("08:30"), InputError, "`time` is '08:30'"),
        (lambda db: db.interpolate_positions(None), InputError, "`time` is None"),
        (lambda db: db.resample_trips(0), InputError, "`interval` is 0"),
        (lambda db: db.resample_trips(1, max_gap="soon"), InputError, "`max_gap`"),
        (lambda db: db.summarize_trips("1 month"), InputError, "`period`"),
        (lambda db: db.summarize_trips("1d", "Europe"), InputError, "`timezone` is 'Europe'"),
        (lambda db: db.summarize_trips("1d", "../Berlin"), InputError, "`timezone`"),
        (lambda db: db.resample_trips(1e-6), LimitError, "3,800,000,003 rows.*`interval`"),
        (lambda db: db.summarize_trips(1e-6), LimitError, "`period`"),
    ],
)
def test_invalid_or_oversized_request_raises(shift_db, query, error, message):
    with pytest.raises(error, match=message):
        query(shift_db)


def test_macros_match_methods(shift_db):
    for call, table in {
        "interpolate_positions(TIMESTAMPTZ '1970-01-01 01:00:50+01')": shift_db.interpolate_positions(
            "1970-01-01 00:00:50"
        ),
        "resample_trips(INTERVAL 1 MINUTE, after_pause := true)": shift_db.resample_trips("1m"),
        "resample_trips(50, max_gap := '2h', filter := 'n_points > 1')": shift_db.resample_trips(
            50, max_gap="2h", where="n_points > 1"
        ),
        "summarize_trips('1h', 'Asia/Kolkata')": shift_db.summarize_trips("1h", "Asia/Kolkata"),
    }.items():
        assert execute_sql(shift_db, f"FROM contra_{call}") == to_rows(table) != []


def test_geometry_of_period_is_its_part_of_the_trip(shift_db):
    table = shift_db.summarize_trips("25s", where="traj_id = 'van'", geometry=True)
    assert shapely.from_wkb(table["geom"][1].as_py()).wkt == "LINESTRING (250 0, 300 0, 400 0, 500 0)"


def test_scenes_show_positions_fixes_and_stops(shift_db, scenes):
    shift_db.interpolate_positions("1970-01-01 00:00:50", plot=True)
    shift_db.resample_trips(1000, plot=True)
    shift_db.summarize_trips(plot=True)
    titles = ["2 positions at 1970-01-01 00:00:50 UTC", "5 fixes of 1 trip", "3,000 moved in 2 trips"]
    assert [scene.title for scene in scenes] == titles
    moving, _, long_stops = scenes[2].layers
    assert moving.tracks.point_counts.tolist() == [11, 11]
    assert (long_stops.labels, long_stops.tracks.xy.tolist()) == (["van · 1:00:00"], [[5000, 2000]])


@pytest.mark.slow
def test_commands_print_rows_and_draw_empty_results(cli):
    with contra_db.connect("trips.duckdb") as db:
        db.load(make_table({"van": SHIFT}), cell_size=100)

    def get_column(name, command, *arguments):
        exit_code, stdout, stderr = cli(command, "trips.duckdb", *arguments, "--format", "json")
        assert exit_code == 0, stderr
        return [row[name] for row in json.loads(stdout)]

    assert get_column("x", "interpolate-positions", "1970-01-01 00:00:25") == [250]
    assert get_column("x", "resample-trips", "1000s", "--max-gap", "1h") == [
        0,
        pytest.approx(2894.7, abs=0.1),
        5000,
    ]
    assert get_column("moving_length", "summarize-trips", "--period", "1h", "--timezone", "+00:30") == [
        1000,
        2000,
    ]
    for arguments in ["interpolate-positions", "2000-01-01"], ["resample-trips", "1s"], ["summarize-trips"]:
        assert get_column("traj_id", *arguments, "--where", "false", "--plot", "empty.svg") == []

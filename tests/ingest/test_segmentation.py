"""Splitting feeds at stops and where a column changes, and the report's suggestions to do so."""

from datetime import timedelta

import numpy as np
import pyarrow as pa
import pytest

import contra_db
from tests.support.factories import dump_collection, get_x_by_trip
from tests.support.feeds import (
    SHUTTLE_X,
    STOP_OPTIONS,
    get_rejects,
    get_trip_xs,
    load_checked,
    make_even_feed,
    make_feed,
    make_meridian_feed,
)


def test_split_stops_makes_trips_between_stops(db):
    report = load_checked(db, make_even_feed(*SHUTTLE_X), **STOP_OPTIONS)
    assert get_trip_xs(db) == [[1, 100, 200, 300], [302, 200, 100, 2]]
    assert report.set_aside == {"in a stop": 9}
    assert min(get_x_by_trip(db)) == "a@2023-11-14T22:13:50"


def test_split_stops_splits_at_equally_long_pause(db):
    seconds = [0, 5, 34, 39, 44, 74, 79]
    db.load(make_feed(*(("a", time, 100 * index) for index, time in enumerate(seconds))), **STOP_OPTIONS)
    assert get_trip_xs(db) == [[0, 100, 200, 300, 400], [500, 600]]


def test_split_stops_does_not_split_at_ordinary_steps_of_sparse_feed(db):
    steps = np.random.default_rng(0).uniform(600, 3600, 80)
    steps[40] = 86_400
    db.load(make_meridian_feed(5 * steps.cumsum(), steps.cumsum()), split_stops="10m")
    assert [len(trip) for trip in get_trip_xs(db)] == [40, 40]


def test_stationary_object_has_no_trip_until_it_moves(db):
    assert load_checked(db, make_even_feed(0, 1, 0, 1), **STOP_OPTIONS).set_aside == {"in a stop": 4}
    db.load(make_even_feed(100, 200, 300, first=40))
    assert get_trip_xs(db) == [[1, 100, 200, 300]]


def test_split_stops_can_be_set_and_turned_off_later(db):
    db.load(make_even_feed(*SHUTTLE_X))
    db.load(make_even_feed(*SHUTTLE_X), **STOP_OPTIONS)
    assert len(get_trip_xs(db)) == 2
    db.load(make_even_feed(*SHUTTLE_X), split_stops=0)
    assert (get_x_by_trip(db), get_rejects(db), db.info()["stop_within"]) == ({"a": SHUTTLE_X}, [], None)


def test_incomplete_split_options_are_refused(db):
    with pytest.raises(contra_db.InputError, match="`stop_within`"):
        db.load(make_even_feed(1, 2), split_stops="10m")
    with pytest.raises(contra_db.InputError, match="`split_stops`"):
        db.load(make_even_feed(1, 2), stop_within=10)
    with pytest.raises(contra_db.InputError, match="needs times"):
        db.load(make_even_feed(1, 2).drop(["time"]), **STOP_OPTIONS)
    with pytest.raises(contra_db.InputError, match=r"'busy'.*`split_on`"):
        db.load(make_even_feed(1, 2), split_on="busy")


def test_split_on_splits_headerless_file_through_cli(cli, tmp_path):
    lines = [
        f"37.7{index} -122.4 {busy} {1_211_000_000 + 60 * index}" for index, busy in enumerate("0011100")
    ]
    (tmp_path / "cab.txt").write_text("\n".join(reversed(lines)))
    cli("load", "db", "cab.txt", "--columns", "lat,lon,occupied,time", "--split-on", "occupied")
    query = "SELECT object_id, occupied, n_points FROM contra_trajectories ORDER BY traj_id"
    assert cli("sql", "db", query)[1].split()[1:] == ["cab,0,2", "cab,1,3", "cab,0,2"]


def test_split_on_treats_null_as_value_and_takes_several_columns(db):
    table = make_even_feed(1, 2, 3, 4, 5).append_column("length", [[None, None, 7, 7, 7]])
    db.load(table.append_column("crew", [list("aaaab")]), split_on=["length", "crew"])
    assert get_trip_xs(db) == [[1, 2], [3, 4], [5]]


def test_trips_with_equal_or_missing_start_times_are_numbered(db):
    table = make_feed(
        ("a", 0, 1), ("a", 0, 2), ("a", 9, 3), ("b", None, 1), ("b", None, 2), busy=[0, 1, 1, 0, 1]
    )
    for _ in range(2):
        db.load(table, split_on="busy")
        assert sorted(get_x_by_trip(db)) == ["a@2023-11-14T22:13:20", "a@2023-11-14T22:13:20#2", "b", "b#2"]


@pytest.mark.parametrize("kept", [None, "busy"])
def test_new_split_on_applies_when_rows_are_reloaded(db, kept):
    table = make_even_feed(1, 2, 3).append_column("busy", [[0, None, 1]])
    db.load(table, keep=kept)
    assert "loaded again" in str(db.load(make_feed(("b", 0, 9), busy=[0]), split_on="busy"))
    db.load(table)
    assert get_trip_xs(db) == [[1], [2], [3], [9]]
    db.load(make_even_feed(4, first=30), split_on="")
    assert get_trip_xs(db) == [[1, 2, 3, 4], [9]]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.slow
def test_shuffled_loads_give_same_trips_as_one_load(db, seed):
    rng = np.random.default_rng(seed)
    rules = [STOP_OPTIONS, {"split_on": "busy"}, STOP_OPTIONS | {"split_on": "busy", "min_points": 3}][
        seed % 3
    ]
    moves = np.repeat(rng.choice([0, 40], 40), 4) + rng.normal(0, 2, 160)
    x = moves.cumsum() + rng.choice([0, 90_000], 160, p=[0.97, 0.03])
    seconds = rng.choice([0, 10, 60], 160, p=[0.05, 0.92, 0.03]).cumsum().tolist()
    busy = np.repeat(rng.choice([None, 0, 1], 16), 10).tolist()
    table = make_feed(*zip("a" * 80 + "b" * 80, seconds, x, strict=True), busy=pa.array(busy), seq=range(160))
    for indices in np.array_split(rng.permutation(160), 3):
        load_checked(db, table.take(indices), id="id", cell_size=100, **rules)
    with contra_db.connect() as reference:
        reference.load(table, id="id", cell_size=100, **rules)
        assert len(get_x_by_trip(db)) > 4
        assert (dump_collection(db), get_rejects(db)) == (dump_collection(reference), get_rejects(reference))


def test_report_counts_gaps_and_suggests_split_gap(db):
    days = make_meridian_feed(
        [0, 100, 200, 300] * 3, [day * 86_400 + 10 * index for day in range(3) for index in range(4)]
    )
    assert '1 trajectory has 2 gaps in recording; `split_gap="15m"`' in str(db.load(days))
    assert "gaps" not in str(db.load(days, split_gap="15m"))
    assert len(get_x_by_trip(db)) == 3


def test_suggested_split_gap_exceeds_steps_of_sparse_feed(db):
    hour = timedelta(hours=1).total_seconds()
    assert '`split_gap="30h"`' in str(
        db.load(make_meridian_feed(np.arange(5) * 1e5, np.array([0, 6, 12, 18, 99]) * hour))
    )


def test_report_does_not_suggest_split_stops_for_sparse_feed(db):
    assert not db.load(make_meridian_feed([0, 1e5, 1e5, 2e5, 3e5], 6 * 3600)).notes


def test_suggested_split_gap_spares_sparse_trips_and_counts_its_splits(db):
    dense = make_meridian_feed(np.arange(30) * 5000, np.arange(30) * 60 + np.repeat([0, 1800, 90_000], 10))
    feeds = pa.concat_tables([dense, make_meridian_feed(np.arange(30) * 5000, 2400, "sparse")])
    assert '1 trajectory has 1 gap in recording; `split_gap="60m"`' in str(db.load(feeds))
    db.load(feeds, split_gap="60m")
    assert len(get_x_by_trip(db)) == 3


@pytest.mark.parametrize(
    ("move_count", "step", "is_suggested"), [(8, 1800, True), (1, 1800, False), (8, 21_600, False)]
)
def test_report_suggests_split_stops_only_if_trips_remain(db, move_count, step, is_suggested):
    metres = np.tile([5000] * move_count + [0], 7).cumsum()
    report = str(db.load(make_meridian_feed(np.r_[-5000, metres, metres[-1] + 5000], step)))
    assert len(db.stops(min_duration="10m")) == 7
    assert ("1 trajectory has 7 stops" in report, "split_stops" in report) == (is_suggested,) * 2


def test_report_counts_stops_and_suggests_split_stops(db):
    shifts = make_meridian_feed(np.tile(np.repeat([0, 500], 20), 4).cumsum(), 60)
    assert '1 trajectory has 3 stops of 10 minutes or more on the way; `split_stops="10m"`' in str(
        db.load(shifts)
    )
    db.load(shifts, split_stops="10m")
    assert len(get_x_by_trip(db)) == 4

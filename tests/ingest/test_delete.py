"""Deleting and replacing trips: what is removed, and that no other trip changes."""

import pytest

import contra_db
from tests.support.factories import dump_collection, execute_sql, get_x_by_trip
from tests.support.feeds import (
    SHUTTLE_X,
    STOP_OPTIONS,
    get_rejects,
    get_trip_xs,
    make_even_feed,
    make_feed,
)

HIRES = make_even_feed(1, 2, 3, 4, 5, 6, occupied=[1, 1, 0, 0, 1, 1])
NEXT_DAY = 86_400


def delete_trip(db, index):
    return db.delete(sorted(get_x_by_trip(db))[index])


def get_reject_xs(db):
    return [x for _, _, x, _ in get_rejects(db)]


@pytest.mark.parametrize(
    ("deleted", "expected"),
    [(0, [[3, 4], [5, 6, 7]]), (1, [[1, 2], [5, 6, 7]]), (2, [[1, 2], [3, 4], [7]])],
)
def test_append_after_delete_does_not_merge_trips(db, deleted, expected):
    db.load(HIRES, split_on="occupied")
    delete_trip(db, deleted)
    assert db.load(make_even_feed(7, first=NEXT_DAY, occupied=[1])).trajectories == 1
    assert get_trip_xs(db) == expected


def test_append_does_not_continue_trip_before_deleted_trip(db):
    db.load(HIRES, split_on="occupied")
    delete_trip(db, 2)
    db.load(make_even_feed(7, first=NEXT_DAY, occupied=[0]))
    assert get_trip_xs(db) == [[1, 2], [3, 4], [7]]


def test_break_survives_rewrites_until_splitting_is_turned_off(db):
    db.load(HIRES, split_on="occupied")
    delete_trip(db, 1)
    db.load(make_feed(("a", -10, 0), ("a", 60, 7), occupied=[1, 1]))
    db.load(make_feed(("b", 0, 9), occupied=[1]), min_points=4)
    assert get_trip_xs(db) == []
    db.load(make_feed(("b", 0, 9), occupied=[1]), min_points=1)
    assert get_trip_xs(db) == [[0, 1, 2], [5, 6, 7], [9]]
    db.load(make_feed(("b", 0, 9)), split_on="")
    assert get_trip_xs(db) == [[0, 1, 2, 5, 6, 7], [9]]


@pytest.mark.parametrize("has_times", [True, False])
def test_trips_with_equal_start_keep_their_numbers_after_delete(db, has_times):
    seconds = [0, 0, 0, 0] if has_times else [None] * 4
    db.load(make_feed(*zip("aaaa", seconds, range(4), strict=True), state=range(4)), split_on="state")
    delete_trip(db, 0)
    delete_trip(db, 1)
    expected = get_x_by_trip(db)
    db.load(make_feed(("b", None, 9), state=[0]), keep_spikes=True)
    assert get_x_by_trip(db) == expected | {"b": [9]}


def test_delete_between_stops_leaves_other_trips_after_append(db):
    db.load(make_even_feed(*SHUTTLE_X, 100, 200, 300), **STOP_OPTIONS)
    delete_trip(db, 1)
    db.load(make_even_feed(400, first=200))
    assert get_trip_xs(db) == [[1, 100, 200, 300], [1, 100, 200, 300, 400]]


def test_delete_of_fast_trip_does_not_turn_steps_of_other_trips_into_spikes(db):
    slow, fast = [0, 1, 2, 3, 500, 5, 6, 7, 8], range(0, 9000, 1000)
    db.load([make_even_feed(*slow), make_even_feed(*fast, first=200)], split_gap=60)
    delete_trip(db, 1)
    db.load(make_even_feed(1, 2, first=NEXT_DAY))
    assert get_trip_xs(db) == [slow, [1, 2]]


def test_append_after_delete_keeps_previous_trip_that_has_a_spike(db):
    db.load([make_even_feed(0, 1, 2, 3, 500, 5, 6, 7, 8), make_even_feed(20, 21, first=5000)], split_gap=60)
    delete_trip(db, 1)
    db.load(make_even_feed(1, 2, first=NEXT_DAY))
    assert (get_trip_xs(db), get_reject_xs(db)) == ([[0, 1, 2, 3, 5, 6, 7, 8], [1, 2]], [500])


def test_late_fixes_continue_trip_next_to_deleted_trip_under_split_gap(db):
    db.load(make_feed(("a", 0, 1), ("a", 1000, 3), ("a", 2000, 5)), split_gap=60)
    delete_trip(db, 1)
    db.load(make_feed(("a", 10, 2), ("a", 1990, 4)))
    assert get_trip_xs(db) == [[1, 2], [4, 5]]


@pytest.mark.parametrize(
    ("feed", "options"), [(HIRES, {"split_on": "occupied"}), (make_even_feed(*SHUTTLE_X), STOP_OPTIONS)]
)
def test_reload_restores_deleted_trip(db, feed, options):
    db.load(feed, cell_size=100, **options)
    expected = dump_collection(db), get_rejects(db)
    delete_trip(db, 1)
    db.load(feed)
    assert (dump_collection(db), get_rejects(db)) == expected


def test_delete_keeps_start_of_trip_below_min_points(db):
    db.load(HIRES[:5], split_on="occupied", min_points=2)
    delete_trip(db, 1)
    db.load(HIRES[5:])
    assert get_trip_xs(db) == [[1, 2], [5, 6]]


def test_delete_is_atomic_and_removes_only_rejects_of_trip(db):
    outliers = [("a", 50 * index, 1e6 * index) for index in range(-3, 0)]  # longer than `split_gap` in all
    trips = [("a", 10, 1), ("a", 20, 2), ("a", 30, None), ("a", 5000, 3), ("a", 9000, 4), ("a", 9010, 5)]
    db.load(make_feed(*outliers, *trips, ("a", 9020, None)), split_gap=60, max_speed=5, min_points=2)
    with pytest.raises(contra_db.NotFoundError, match="nobody"):
        db.delete([min(get_x_by_trip(db)), "nobody"])
    assert delete_trip(db, 0) == 1
    assert get_reject_xs(db) == [3, None]


def test_delete_of_last_trip_removes_every_row_of_object(db):
    records = ("a", 0, 1), ("a", 10, 2), ("a", 5000, 3), ("a", None, 4), ("a", 9000, None), ("b", 0, 7)
    db.load(make_feed(*records, taxi_id=list("xxxxxy")), id="id", split_gap=60, min_points=2)
    delete_trip(db, 0)
    assert get_reject_xs(db) == [7]
    assert execute_sql(db, "SELECT id FROM _contra_origins") == [("b",)]


def test_delete_removes_stop_after_each_trip(db):
    db.load(make_even_feed(*SHUTTLE_X), **STOP_OPTIONS)
    delete_trip(db, 0)
    assert get_reject_xs(db) == [1, 2, 1]
    delete_trip(db, 0)
    assert get_rejects(db) == []


def test_delete_takes_id_of_object_that_has_only_rejects(db):
    db.load(make_even_feed(1, 2), min_points=3)
    assert db.delete("a") == 0
    assert get_rejects(db) == []


def test_replace_overwrites_all_trips_of_source_id_and_lists_them(db):
    db.load([HIRES, make_even_feed(9, name="b", occupied=[1])], split_on="occupied")
    report = db.load(make_even_feed(7, 8, occupied=[1, 1]), replace=True)
    assert get_trip_xs(db) == [[7, 8], [9]]
    assert (len(report.changed_ids), len(report.removed_ids)) == (1, 2)


def test_replace_with_exported_trip_leaves_other_trips_of_object(db, tmp_path):
    db.load(HIRES, split_on="occupied")
    db.export(path := tmp_path / "vacant.csv", where="occupied = 0")
    path.write_text(path.read_text().replace(",3.0,", ",3.5,"))
    assert db.load(path, replace=True).trajectories == 1
    assert get_trip_xs(db) == [[1, 2], [3.5, 4], [5, 6]]

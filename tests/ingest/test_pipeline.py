"""Loading end to end: ordering, duplicates, appends, stored rules and attribute columns."""

from datetime import datetime

import numpy as np
import pyarrow as pa
import pytest

import contra_db
from contra_db.ingest import batching
from tests.support.factories import (
    dump_collection,
    execute_sql,
    get_x_by_trip,
    make_fixes,
    make_walks,
    to_rows,
)
from tests.support.feeds import START_SECONDS, load_checked, make_even_feed, make_feed


def test_load_counts_and_lists_invalid_fixes(db, tmp_path):
    positions = ["5,50", "181,91", "0,91", "0,0", "0,0", "NaN,50", "5,", "5,50.001", "5,50.002"]
    path = tmp_path / "bad.csv"
    path.write_text(
        "id,time,lon,lat\n" + "".join(f"a,{START_SECONDS + 10 * n},{p}\n" for n, p in enumerate(positions))
    )
    for _ in range(2):
        assert load_checked(db, path).set_aside == {"out of range": 2, "at (0, 0)": 2, "missing": 2}
        assert execute_sql(db, "SELECT n_points, round(length, 1) FROM contra_trajectories") == [(3, 222.4)]
        assert execute_sql(db, "SELECT list(row ORDER BY row), min(file) FROM contra_rejects") == [
            ([2, 3, 4, 5, 6, 7], str(path))
        ]


@pytest.mark.parametrize(
    ("track", "metres"),
    [
        ([(179.99, 0), (-179.99, 0)], 2223.9),
        ([(30, 89.99), (-150, 89.99)], 2223.9),
        ([(20, 60), (20.002, 60)], 111.2),
        ([(20, 60), (20, 60.0015)], 166.8),
    ],
)
def test_length_is_great_circle_distance(db, track, metres):
    db.load(make_fixes({"a": track}, planar=False))
    assert execute_sql(db, "SELECT round(length, 1) FROM contra_trajectories") == [(metres,)]


def test_views_show_trips_and_points(db):
    db.load(make_feed(("a", 0, 0.1), ("a", 1.5, 3), ("b", 0, 7)))
    first, later = datetime(2023, 11, 14, 22, 13, 20), datetime(2023, 11, 14, 22, 13, 21, 500_000)
    assert execute_sql(
        db, "SELECT * REPLACE (geom::VARCHAR AS geom) FROM contra_trajectories ORDER BY 1"
    ) == [
        ("a", "a", 2, first, later, 2.9, "LINESTRING (0.1 0, 3 0)", 0.1, 0, 3, 0),
        ("b", "b", 1, first, first, 0, "POINT (7 0)", 7, 0, 7, 0),
    ]
    assert execute_sql(db, "FROM contra_points WHERE traj_id = 'a'") == [
        ("a", 0, first, 0.1, 0),
        ("a", 1, later, 3, 0),
    ]
    assert db.trajectory("a").tolist() == [[0.1, 0], [3, 0]]


def test_load_sorts_by_time_and_drops_duplicates(db):
    records = (
        ("a", 10, 300),
        ("b", 0, 9000),
        ("a", 0, 0),
        ("a", 2, 100),
        ("a", 2, 100),
        ("a", 2, 110),
        ("a", 2.5, 120),
        ("b", 2, 9050),
    )
    assert load_checked(db, make_feed(*records)).duplicates == 1
    assert get_x_by_trip(db) == {"a": [0, 100, 110, 120, 300], "b": [9000, 9050]}


def test_equal_times_are_ordered_by_sequence_then_file_order(db):
    db.load(make_feed(("a", 0, 5), ("a", 0, 9), ("a", 0, 7), ("a", 0, 1), seq=[2, 1, 1, 3]))
    assert get_x_by_trip(db) == {"a": [9, 7, 5, 1]}


def test_untimed_track_keeps_file_order_and_repeated_positions(db):
    track = [(5, 0), (5, 0), (1, 0), (5, 0)]
    db.load(make_fixes({"a": track}))
    assert load_checked(db, make_fixes({"a": track})).duplicates == 4
    for other in (
        make_fixes({"a": track[:3]}),
        make_fixes({"a": [*track, (2, 0)]}),
        make_fixes({"a": track[::-1]}),
        make_even_feed(5, 5, 1, 5),
    ):
        with pytest.raises(contra_db.InputError, match="replace=True"):
            db.load(other)
    assert get_x_by_trip(db) == {"a": [5, 5, 1, 5]}
    db.load(make_fixes({"a": [(8, 0)]}), replace=True)
    assert get_x_by_trip(db) == {"a": [8]}


def test_untimed_track_spans_files_only_with_distinct_sequence_numbers(db, tmp_path):
    for name, text in {"1": "a,3,30,0\na,1,10,0", "2": "a,2,20,0", "3": "a,1,99,0"}.items():
        (tmp_path / f"{name}.csv").write_text(f"id,seq,x,y\n{text}\n")
    with pytest.raises(contra_db.InputError, match="several files"):
        db.load(tmp_path)
    db.load([tmp_path / "1.csv", tmp_path / "2.csv"])
    assert get_x_by_trip(db) == {"a": [10, 20, 30]}


def test_untimed_fix_in_timed_track_is_rejected(db):
    assert load_checked(db, make_feed(("a", 0, 1), ("a", None, 2), ("b", None, 3))).set_aside == {
        "no time": 1
    }
    assert get_x_by_trip(db) == {"a": [1], "b": [3]}


@pytest.mark.parametrize(
    ("x", "expected"),
    [
        ([0, 100, 90000, 300, 400], [0, 100, 300, 400]),
        ([90000, 100, 200, 300, 400], [100, 200, 300, 400]),
        ([0, 100, 200, 90000], [0, 100, 200]),
        ([90000, 90001, 0, 100, 70000, 70001, 200], [0, 100, 200]),
    ],
)
def test_max_speed_keeps_longest_chain(db, x, expected):
    assert load_checked(db, make_even_feed(*x), max_speed=50).set_aside == {
        "too fast": len(x) - len(expected)
    }
    assert get_x_by_trip(db) == {"a": expected}


def test_split_trip_id_has_object_and_start_time(db):
    db.load(
        make_feed(("a", 0, 0), ("a", 900, 1), ("a", 1801, 1e6), ("a", 1802, 1e6)),
        split_gap="15m",
        max_speed=5,
    )
    assert execute_sql(db, "SELECT traj_id, object_id, n_points FROM contra_trajectories ORDER BY 1") == [
        ("a@2023-11-14T22:13:20", "a", 2),
        ("a@2023-11-14T22:43:21", "a", 2),
    ]


def test_rejected_fixes_are_restored_under_stored_rules(db):
    assert load_checked(db, make_even_feed(1, 2), split_gap=60, min_points=3).set_aside == {
        "too few points": 2
    }
    assert get_x_by_trip(db) == {}
    assert "2 fixes of earlier loads now count" in str(load_checked(db, make_even_feed(3, first=20)))
    assert list(get_x_by_trip(db).values()) == [[1, 2, 3]]
    assert execute_sql(db, "FROM contra_rejects") == []


def test_new_rules_apply_to_whole_collection(db):
    db.load(make_feed(("a", 0, 1), ("a", 500, 2), ("a", 510, 3)))
    assert "cut again" in str(db.load(make_even_feed(4, 5, name="b"), split_gap="1m", min_points=2))
    assert sorted(get_x_by_trip(db).values()) == [[2, 3], [4, 5]]
    db.load(make_even_feed(4, 5, name="b"), split_gap=0, min_points=1)
    assert get_x_by_trip(db) == {"a": [1, 2, 3], "b": [4, 5]}


def test_time_rules_require_times(db):
    with pytest.raises(contra_db.InputError, match="`split_gap` needs times"):
        db.load(make_fixes({"a": [(0, 0)]}), split_gap="15m")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_loads_and_deletes_of_whole_objects_equal_fresh_load(db, seed):
    rng, tracks, stored_ids = np.random.default_rng(seed), make_walks(150, seed=seed), set()
    for _ in range(5):
        added = rng.choice(list(tracks), rng.integers(1, 90), replace=False).tolist()
        db.load(make_fixes({name: tracks[name] for name in added}, times=True), cell_size=100)
        stored_ids |= set(added)
        deleted_ids = rng.choice(sorted(stored_ids), len(stored_ids) // 3, replace=False).tolist()
        db.delete(deleted_ids)
        stored_ids -= set(deleted_ids)
    with contra_db.connect() as fresh:
        fresh.load(make_fixes({name: tracks[name] for name in stored_ids}, times=True), cell_size=100)
        assert dump_collection(db) == dump_collection(fresh)
        assert to_rows(db.pairs(k=3)) == to_rows(fresh.pairs(k=3))


def test_load_handles_objects_larger_than_batch(db, monkeypatch):
    monkeypatch.setattr(batching, "BATCH_SIZE", 7)
    tracks = make_walks(30)
    db.load(make_fixes(tracks, times=True))
    assert get_x_by_trip(db) == {name: track[:, 0].tolist() for name, track in tracks.items()}
    shuffled = make_fixes(tracks, times=True).sort_by([("time", "descending")])
    assert db.load(shuffled, replace=True).stored == len(shuffled)
    assert get_x_by_trip(db) == {name: track[:, 0].tolist() for name, track in tracks.items()}
    monkeypatch.setattr(batching, "MAX_FIXES_PER_ID", 20)
    with pytest.raises(contra_db.LimitError, match="over 20 fixes"):
        db.load(make_even_feed(*range(40), name="long"))


def test_attribute_values_are_filled_and_widened(db):
    records = ("a", 0, 1), ("a", 10, 2), ("a", 900, 3)
    db.load(make_feed(*records), split_gap=60)
    db.load(
        make_feed(*records, **{"the route": [None, "x", "y"], "crew": [1, 2, 3]}), keep=["the route", "crew"]
    )
    query = 'SELECT "the route", crew FROM contra_trajectories ORDER BY traj_id'
    assert execute_sql(db, query) == [("x", 1), ("y", 3)]
    db.load(make_feed(*records, ("b", 0, 4), CREW=[None, None, None, "007"]))
    assert execute_sql(db, query) == [("x", "1"), ("y", "3"), (None, "007")]


def test_load_refuses_geographic_source_in_planar_collection(db):
    db.load(make_fixes({"a": [(1, 2)]}))
    with pytest.raises(contra_db.InputError, match="planar"):
        db.load(make_fixes({"b": [(1, 2)]}, planar=False))


@pytest.mark.parametrize(
    "option",
    [
        {"split_gap": "soon"},
        {"max_speed": -1},
        {"min_points": 1.5},
        {"split_stops": "long"},
        {"stop_within": -1},
        {"split_on": 7},
        {"keep_spikes": "no"},
        {"kernel": 9},
        {"cell_size": 0},
        {"replace": "no"},
        {"colour": 1},
    ],
)
def test_invalid_option_error_names_parameter(db, option):
    with pytest.raises(contra_db.InputError, match=next(iter(option))):
        db.load(make_even_feed(1, 2), **option)


def load_separately_and_together(directory, header, *days, **options):
    paths = [directory / f"day-{number}.csv" for number in range(len(days))]
    for path, lines in zip(paths, days, strict=True):
        path.write_text("\n".join([header, *lines]))
    with contra_db.connect() as incremental, contra_db.connect() as reference:
        reference.load(paths, **options)
        for path in paths:
            incremental.load(path, **options)
        assert get_x_by_trip(incremental) == get_x_by_trip(reference)
        return get_x_by_trip(incremental)


def test_later_files_use_id_columns_of_earlier_files(tmp_path):
    monday = ["A,0,100,0", "A,9,200,0", "B,0,700,0", "B,9,800,0"]
    for name in ("bus", "bike_id"):
        actual = load_separately_and_together(tmp_path, f"{name},time,x,y", monday, ["A,20,300,0"])
        assert actual == {"A": [100, 200, 300], "B": [700, 800]}


def test_equal_trip_ids_of_different_vehicles_stay_separate(tmp_path):
    days = ["A,1,0,100,0", "A,1,9,200,0"], ["B,1,20,700,0", "B,1,29,800,0"]
    assert load_separately_and_together(tmp_path, "vehicle_id,trip_id,time,x,y", *days) == {
        "A/1": [100, 200],
        "B/1": [700, 800],
    }


def test_snapshot_files_merge_by_numeric_id(tmp_path):
    days = ([f"{number},{time},{number * 1000 + time},0" for number in range(1, 7)] for time in (0, 60))
    assert load_separately_and_together(tmp_path, "id,time,x,y", *days)["2"] == [2000, 2060]


def test_new_split_rule_takes_attribute_values_from_source(db):
    voyages = make_feed(("a", 0, 1), ("a", 10, 2), ("a", 5000, 3), port=["Oslo", "Oslo", "Rome"])
    db.load(voyages, keep="port")
    db.load(voyages, split_gap="15m")
    assert execute_sql(db, "SELECT port FROM contra_trajectories ORDER BY traj_id") == [("Oslo",), ("Rome",)]


def test_numeric_attribute_stays_numeric(db):
    for name, value in {"a": pa.array([204], pa.int32()), "b": [204.0], "c": [None], "d": [2**40]}.items():
        db.load(make_feed((name, 0, 1), taxi=value), keep="taxi")
    assert execute_sql(db, "SELECT list(taxi ORDER BY traj_id)::VARCHAR FROM contra_trajectories") == [
        (f"[204, 204, NULL, {2**40}]",)
    ]


@pytest.mark.parametrize("name", ["out.csv", "out.geojson"])
def test_exported_split_trips_reload_as_duplicates(db, tmp_path, name):
    db.load(make_feed(("a@b", 0.5, 1), ("a@b", 10, 2), ("a@b", 5000, 3)), split_gap="15m")
    before = dump_collection(db)
    db.export(tmp_path / name)
    assert db.load(tmp_path / name).duplicates == 3
    assert dump_collection(db) == before


def test_report_lists_only_new_changed_and_removed_trips(db):
    db.load(make_feed(*(("a", 1000 * trip + fix, fix) for trip in range(10) for fix in (0, 9))), split_gap=60)
    report = db.load(make_even_feed(1, 2, first=20_000))
    assert (report.trajectories, report.new_ids, report.changed_ids) == (1, ["a@2023-11-15T03:46:40"], [])
    assert "2 went into 1 trajectory.\nNew (1): a@2023-11-15T03:46:40.\n" in str(report)

    report = db.load(make_feed(("a", 19, 5), ("a", 990, 5)))
    assert report.changed_ids == ["a@2023-11-14T22:13:20"]
    assert (report.removed_ids, report.new_ids) == (["a@2023-11-14T22:30:00"], ["a@2023-11-14T22:29:50"])
    assert (report.trajectories, report.total_trajectories, report.files) == (2, 11, 0)
    assert db.load(make_feed(("a", 19, 5))).trajectories == 0


def test_report_lists_trips_that_new_rules_or_replace_affect(db):
    db.load(make_feed(("a", 0, 1), ("a", 10, 2), ("b", 0, 1), ("c", 0, 1), ("c", 10, 2)))
    report = db.load(make_even_feed(7, 8, name="c"), min_points=2, replace=True)
    assert (report.new_ids, report.changed_ids, report.removed_ids) == ([], ["c"], ["b"])


def test_report_quotes_names_that_look_like_parameters(db):
    assert "Not kept (see `keep`): '`replace`'." in str(db.load(make_even_feed(1, **{"`replace`": [1]})))


def test_first_load_restores_checkpoint_threshold(tmp_path):
    with contra_db.connect(tmp_path / "trips.duckdb") as db:
        db.sql("SET checkpoint_threshold = '64MiB'")
        with pytest.raises(contra_db.ContraError):
            db.load(tmp_path / "missing.csv")
        db.load(make_even_feed(1, 2, 3))
        assert db.sql("SELECT current_setting('checkpoint_threshold')").fetchall() == [("64.0 MiB",)]

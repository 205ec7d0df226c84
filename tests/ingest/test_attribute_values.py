"""Kept columns hold a value for each fix."""

from decimal import Decimal

import duckdb
import pyarrow as pa
import pytest

import contra_db
from contra_db import InputError
from contra_db.storage.fix_values import fetch_fix_values
from contra_db.storage.statements import Store
from tests.support.factories import dump_collection, execute_sql
from tests.support.feeds import get_fix_values, load_checked, make_even_feed, make_feed
from tests.support.released_files import extract_released_file


def test_values_follow_their_fixes_through_sorting_and_splitting(db):
    feed = make_feed(
        ("a", 500, 3), ("b", 0, 9), ("a", 10, 2), ("a", 0, 1), ("a", 510, 4), level=[3, 9, 2, None, 4]
    )
    db.load(feed, keep="level", split_gap=60)
    assert get_fix_values(db, "level") == [[None, 2], [3, 4], [9]]
    assert execute_sql(db, "SELECT level FROM contra_trajectories ORDER BY traj_id") == [(2,), (3,), (9,)]
    db.load(make_feed(("c", 0, 0)), split_gap=0)
    assert get_fix_values(db, "level") == [[None, 2, 3, 4], [9], [None]]


@pytest.mark.parametrize(
    "values",
    [[1.5, 1.5, 2.5], ["x", None, "y"], [True, True, False], [[1], [1], [2, 3]], [{"a": 1}, None, {"a": 2}]],
)
def test_only_a_varying_column_is_stored_as_a_list(db, values):
    feeds = [make_even_feed(1, 2, 3, value=values), make_even_feed(1, 2, name="b", value=values[:1] * 2)]
    db.load(feeds, keep="value")
    assert get_fix_values(db, "value") == [values, values[:1] * 2]
    assert execute_sql(db, "SELECT traj_id FROM _contra_trips WHERE _values_value IS NOT NULL") == [("a",)]


def test_rejects_keep_their_values_and_return_with_them(db):
    db.load(make_even_feed(1, None, 3, reason=["p", "q", "r"]), keep="reason", min_points=3)
    assert execute_sql(db, "SELECT reason, source_reason FROM contra_rejects ORDER BY t") == [
        ("too few points", "p"),
        ("missing", "q"),
        ("too few points", "r"),
    ]
    db.load(make_even_feed(4, first=30, reason=["s"]))
    assert get_fix_values(db, "reason") == [["p", "r", "s"]]


@pytest.mark.parametrize("is_one_load", [False, True])
def test_duplicates_combine_their_values(db, is_one_load):
    sources = [
        make_even_feed(1, 2, 3, pulse=[90, None, 92]),
        make_even_feed(2, 3, first=10, pulse=[91, None]),
    ]
    for source in [sources] if is_one_load else sources:
        load_checked(db, source, keep="pulse")
    assert get_fix_values(db, "pulse") == [[90, 91, 92]]


def test_reload_changes_a_trip_only_if_a_value_differs(db):
    db.load(make_even_feed(1, 2, 3, level=[1.0, float("nan"), 3.0]), keep="level")
    assert db.load(make_even_feed(1, 2, 3, level=[1.0, float("nan"), None])).changed_ids == []
    assert db.load(make_even_feed(1, 2, 3, level=[None, 2.0, 4.0])).changed_ids == ["a"]
    assert get_fix_values(db, "level") == [[1, 2, 4]]


def test_widening_a_column_converts_every_value(db):
    db.load(make_even_feed(1, 2, level=[1, 2**53 + 1]), keep="level")
    db.load(make_even_feed(3, first=20, level=[0.5]))
    assert get_fix_values(db, "level") == [["1", str(2**53 + 1), "0.5"]]


def test_keep_star_selects_every_column_without_a_role(db):
    report = db.load(
        make_even_feed(1, 2, level=["1", "2"], length=[5, 6], t=[7, 8]), keep="*,level:BIGINT", time="time"
    )
    assert (sorted(report.kept), report.not_kept) == (["level", "source_length", "t"], [])
    assert execute_sql(db, "SELECT level, source_length, source_t FROM contra_points") == [
        (1, 5, 7),
        (2, 6, 8),
    ]


def test_keep_type_casts_stored_values_and_applies_to_later_loads(db):
    db.load(make_even_feed(1, 2, price=["1.5", "NA"]), keep="price")
    db.load(make_even_feed(3, first=20, price=["2"]), keep="price:decimal(5, 2)")
    db.load(make_even_feed(4, first=30, price=["+.25"]))
    assert get_fix_values(db, "price") == [[Decimal("1.5"), None, 2, Decimal("0.25")]]


def test_keep_prefers_a_column_whose_name_has_a_colon(db):
    db.load(make_even_feed(1, 2, **{"gps:date": ["x", "y"]}), keep="gps:date")
    db.load(make_even_feed(3, first=20, **{"gps:date": ["z"]}))
    assert get_fix_values(db, '"gps:date"') == [["x", "y", "z"]]


@pytest.mark.parametrize(
    ("keep", "new_value", "message"),
    [
        ("level:DOUBLE", "high", "holds 'high', which is not a DOUBLE"),
        ("level:DOUBLE", "3", "holds 'low', which is not a DOUBLE"),
        ("level:DUBLE", "3", "unknown type 'DUBLE'"),
        ("level:INT); DROP TABLE x", "3", "unknown type"),
        ("other:DOUBLE", "3", "no column 'other'"),
    ],
)
def test_invalid_keep_type_changes_nothing(db, keep, new_value, message):
    db.load(make_even_feed(1, 2, level=["1", "low"]), keep="level")
    before = dump_collection(db)
    with pytest.raises(InputError, match=message):
        db.load(make_even_feed(3, first=20, level=[new_value]), keep=keep)
    assert dump_collection(db) == before


def test_fetch_fix_values_follows_the_requested_order(db):
    db.load(
        [make_even_feed(1, 2, level=[1, 2]), make_even_feed(1, 2, 3, name="b", level=[7] * 3)], keep="level"
    )
    values = fetch_fix_values(Store(lambda: db._connection), pa.array(["b", "a", "b"]))
    assert values.to_pydict() == {"level": [7, 7, 7, 1, 2, 7, 7, 7]}


@pytest.mark.slow
def test_compact_preserves_values(tmp_path):
    with contra_db.connect(tmp_path / "trips.duckdb") as db:
        for index, name in enumerate("abc"):
            db.load(make_even_feed(1, 2, name=name, level=[1, index]), keep="level")
        db.delete("c")
        db.compact()
        assert get_fix_values(db, "level") == [[1, 0], [1, 1]]


@pytest.mark.slow
@pytest.mark.parametrize("format_number", [1, 2])
def test_value_in_a_released_file_stands_for_the_whole_trip(tmp_path, format_number):
    path = extract_released_file(format_number, tmp_path)
    with duckdb.connect(path) as connection:
        connection.execute("""
            ALTER TABLE _contra_trips ADD Elevation VARCHAR; ALTER TABLE _contra_aside ADD Elevation VARCHAR;
            UPDATE _contra_trips SET Elevation = 'high'""")
    with contra_db.connect(path, read_only=True) as db:
        expected = get_fix_values(db, "elevation")
        assert {value for trip in expected for value in trip} == {"high"}
        assert execute_sql(db, "SELECT count(*) FROM contra_steps") == [
            (sum(len(trip) - 1 for trip in expected),)
        ]
        db.export(tmp_path / "trips.csv")
        assert (tmp_path / "trips.csv").read_text().count("high") == sum(map(len, expected))
    with contra_db.connect(path) as db:
        x, y = ("x", "y") if db.planar else ("lon", "lat")
        db.load(
            pa.table({"id": ["~new"] * 2, x: [1.0, 1.001], y: [1.0, 1.0], "elevation": [5.5, 6.5]}),
            keep="elevation",
        )
        assert get_fix_values(db, "elevation") == [*expected, ["5.5", "6.5"]]


def test_report_names_identical_copies_also_of_earlier_trips(db):
    xs = [0.1 * index**1.5 for index in range(37)]
    feeds = [make_even_feed(*xs, name=name) for name in ("ride (copy)", "ride")]
    report = db.load(
        [*feeds, make_even_feed(*xs, name="later", first=10), make_even_feed(*xs[::-1], name="back")]
    )
    assert report.copies == {"ride (copy)": "ride"}
    assert "Identical copies (1), all stored: 'ride (copy)' = 'ride'." in str(report)
    assert db.load([make_even_feed(1, 2, 4, name="a"), make_even_feed(*xs, name="b")]).copies == {"b": "ride"}
    assert db.load(feeds).copies == {}


def test_pause_spans_a_reject_and_narrows_when_it_returns(db):
    fixes = make_even_feed(0, 200, 90_000, 600, None, 1000, 1200)
    flags = [index in (2, 4) for index in range(7)]
    columns = {
        "traj_id": fixes["id"],
        "object_id": fixes["id"],
        "t": fixes["time"],
        "x": fixes["x"],
        "y": fixes["y"],
    }
    gaps = "SELECT x FROM contra_steps JOIN contra_points USING (traj_id, seq) WHERE is_gap ORDER BY seq"
    db.load(pa.table(columns | {"after_pause": flags}), cell_size=100, max_speed=50)
    assert execute_sql(db, gaps) == [(200,), (600,)]
    db.load(make_even_feed(0, name="b"), max_speed=0, keep_spikes=True)
    assert get_fix_values(db, "x")[0] == [0, 200, 90_000, 600, 1000, 1200]
    assert execute_sql(db, gaps) == [(200,), (600,)]

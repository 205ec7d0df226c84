"""Every query method accepts a stored id, an array, a table, WKT, WKB, a Shapely geometry or a file."""

import json
import warnings

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import shapely

import contra_db
from contra_db.errors import ContraWarning, InputError, NotFoundError
from tests.support.factories import execute_sql, make_fixes, to_rows

LINE = [(-8.61, 41.15), (-8.6, 41.15), (-8.59, 41.16)]
WKT = "LINESTRING(-8.61 41.15, -8.6 41.15, -8.59 41.16)"
TRIPS = {
    "along": [(-8.62, 41.1501), (-8.6, 41.1501), (-8.59, 41.1601)],
    "distant": [(-8.5, 41.1), (-8.4, 41.1)],
}
SEARCHES = {
    "similar": lambda db, query: db.similar(query),
    "dtw": lambda db, query: db.similar(query, measure="dtw"),
    "distance": lambda db, query: db.distance(query, "along", "frechet"),
    "passes": lambda db, query: db.passes(query, 50),
    "closest": lambda db, query: db.passes(query),
    "overlaps": lambda db, query: db.overlaps(query),
}


@pytest.fixture
def city_db(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "line.csv").write_text("lon,lat\n" + "".join(f"{x},{y}\n" for x, y in LINE))
    (tmp_path / "line.wkt").write_text(f"\ufeff{WKT}\r\n", encoding="utf-8")
    with contra_db.connect(tmp_path / "city.duckdb") as db:
        db.load(make_fixes(TRIPS, planar=False), cell_size=100)
        yield db


@pytest.mark.parametrize("search", SEARCHES.values(), ids=list(SEARCHES))
@pytest.mark.slow
def test_every_query_form_returns_same_result(city_db, tmp_path, search):
    with_heights = shapely.force_3d(shapely.LineString(LINE), 80)
    multiline = shapely.MultiLineString([LINE[:2], LINE[1:]])
    geometries = [
        with_heights,
        with_heights.wkt.lower(),
        with_heights.wkb,
        multiline,
        multiline.wkt,
        f"SRID=4326;{WKT}",
    ]
    with warnings.catch_warnings(action="error", category=ContraWarning):
        expected = search(city_db, LINE)
    assert expected
    for form in *geometries, json.dumps(LINE), "line.csv", tmp_path / "line.csv", "line.wkt":
        assert search(city_db, form) == expected


@pytest.mark.slow
def test_table_query_is_read_by_column_names(city_db):
    frame = pd.DataFrame(LINE, columns=["lon", "lat"]).assign(time=pd.date_range("2024-05-06", periods=3))
    swapped = frame[["lat", "lon"]]
    tables = [
        *(frame, frame[::-1], swapped, swapped.add_prefix("gps_"), pd.DataFrame(LINE)),
        *(
            pa.Table.from_pandas(swapped),
            pl.from_pandas(swapped),
            city_db.sql("FROM 'line.csv' SELECT lat, lon"),
        ),
    ]
    tables.append(city_db.sql("FROM 'line.csv' SELECT lon AS x, lat AS y"))
    assert [city_db.distance(table, LINE, "frechet") for table in tables] == [0] * len(tables)
    with pytest.raises(InputError, match="The table holds 2 trajectories"):
        city_db.similar(frame.assign(traj_id=["a", "a", "b"]))


def test_wkt_heights_are_not_read_as_times(city_db):
    with pytest.raises(InputError, match="times"):
        city_db.distance("LINESTRING Z (0 0 1, 1 1 2)", [(0, 0, 1), (1, 1, 2)], "cats", eps=9, tau=9)


def test_multilinestring_cut_at_antimeridian_is_merged(db):
    db.load(make_fixes({"a": [(179, 0), (-179, 0)]}, planar=False))
    assert len(db.passes("MULTILINESTRING((179.5 0, 180 0), (-180 0, -179.5 0))", 1)) == 1
    with pytest.raises(InputError, match="is a MultiLineString"):
        db.passes("MULTILINESTRING((179.5 0, 179.6 0), (-180 0, -179.5 0))", 1)


def test_stored_id_takes_precedence_over_file_and_wkt(city_db, cli):
    city_db.load(make_fixes({"line.csv": TRIPS["distant"], WKT: TRIPS["distant"]}, planar=False))
    assert city_db.distance("line.csv", "distant") == city_db.distance(WKT, "distant") == 0
    city_db.close()
    assert "distant" in cli("passes", "city.duckdb", "line.csv", "--within", 1)[1]


@pytest.mark.slow
def test_sql_accepts_geometries_and_lists_but_not_files(city_db):
    for form in f"'{WKT}'", f"'{WKT}'::GEOMETRY", json.dumps(LINE):
        for name in "similar", "passes", "overlaps":
            assert execute_sql(city_db, f"FROM contra_{name}({form})") == to_rows(
                getattr(city_db, name)(LINE)
            )
        sql = f"SELECT contra_distance(traj_id, {form}) FROM contra_trajectories ORDER BY traj_id"
        assert execute_sql(city_db, sql) == [(city_db.distance(traj_id, LINE),) for traj_id in TRIPS]
    with pytest.raises(duckdb.Error, match="No trajectory has the id 'line"):
        execute_sql(city_db, "FROM contra_passes('line.csv')")


@pytest.mark.slow
def test_commands_accept_every_query_form(city_db, cli):
    city_db.close()
    for command, *arguments in ["similar"], ["distance", "along"], ["passes"], ["overlaps"]:
        results = {
            cli(command, "city.duckdb", form, *arguments)[:2] for form in (WKT, "line.csv", "line.wkt")
        }
        assert len(results) == 1 and results.pop()[0] == 0
    code, _, stderr = cli("similar", "city.duckdb", "LINESTRING(41.15 -8.61, 41.15 -8.6)")
    assert code == 0 and "exchanged" in stderr


@pytest.mark.parametrize("search", SEARCHES.values(), ids=list(SEARCHES))
def test_query_far_from_all_trips_warns(city_db, search):
    with pytest.warns(ContraWarning, match="far from all data.* km .*seem exchanged"):
        search(city_db, [(y, x) for x, y in LINE])
    with pytest.warns(ContraWarning, match="far from all data.*check its coordinates"):
        search(city_db, [(x + 1, y) for x, y in LINE])


def test_query_near_middle_of_long_arc_does_not_warn(db):
    db.load(make_fixes({"a": [(10, 40), (-170, 40)]}, planar=False), cell_size=100)
    with warnings.catch_warnings(action="error", category=ContraWarning):
        assert len(db.passes([(100, 89.99), (-80, 89.99)], 1)) == 0


def test_invalid_query_does_not_abort_transaction():
    with duckdb.connect() as connection:
        db = contra_db.register(connection)
        connection.begin()
        db.load(make_fixes(TRIPS, planar=False))
        for query, message in ("LINESTRING(1", "as WKT"), (b"line", "as WKB"), ("[[1, 2", "as points"):
            with pytest.raises(InputError, match=message):
                db.passes(query)
        with pytest.raises(NotFoundError, match="No trajectory has the id 'typo', and it is neither"):
            db.overlaps("typo")
        assert execute_sql(connection, "SELECT traj_id FROM contra_passes(?, 50)", WKT) == [("along",)]
        assert execute_sql(connection, "FROM contra_passes('LINESTRING(0 0, 1 1)', 50)") == []

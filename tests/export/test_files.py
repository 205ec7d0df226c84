"""Writing result tables and exporting trips."""

import csv
import io
import json
import re
from datetime import datetime, timedelta
from xml.etree import ElementTree

import duckdb
import geopandas
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pyogrio
import pyproj
import pytest

import contra_db
from contra_db.errors import InputError
from contra_db.export.tables import LAYER_FORMATS, write_rows
from contra_db.export.trajectories import FORMATS
from tests.support.factories import execute_sql, make_fixes

IDS = [
    "007",
    "=1+1",
    "'=1",
    "-5",
    "'-5",
    "@a",
    " padded ",
    'a,"b"',
    "two\r\nlines",
    "\tx",
    "e\u0301",
    "NA",
    "Total",
    "<&>]]>\x07",
]
START_TIME = datetime(1969, 3, 14, 9, 26, 0, 123456)


def make_edge_case_fixes(planar):
    """Trips with edge-case ids and numbers: some have one fix or no times, or cross the antimeridian."""
    x, y = ("x", "y") if planar else ("lon", "lat")
    crossing = [179.5, -179.123456789, 180.0, -180.0, 179.0]
    lines = [[0.1 + 0.2], [0.3 - step for step in range(12)], crossing]
    return pa.Table.from_pylist(
        [
            {
                "id": id,
                "time": START_TIME + timedelta(days=step) if index % 2 else None,
                x: coordinate,
                y: 1e-7 / 3 + index + step,
            }
            | {"times": "noon", "fid": 5, "seats": index}
            for index, id in enumerate(IDS)
            for step, coordinate in enumerate(lines[index % 3])
        ]
    )


def read_trips(db):
    trips = execute_sql(db, "SELECT traj_id, object_id FROM contra_trajectories ORDER BY ALL")
    return (
        db.planar,
        db.crs,
        trips,
        execute_sql(db, "SELECT traj_id, seq, t, x, y FROM contra_points ORDER BY traj_id, seq"),
    )


def load_database(path, **options):
    copy = contra_db.connect()
    copy.load(path, keep_spikes=True, **options)
    return copy


def read_layer(path):
    return geopandas.read_parquet(path) if path.suffix.endswith("parquet") else geopandas.read_file(path)


@pytest.fixture(scope="module", params=[False, True], ids=["geographic", "planar"])
def source(request):
    with load_database(
        make_edge_case_fixes(request.param), id="id", time="time", keep="times,fid,seats"
    ) as db:
        assert db.info()["set_aside"] == 0
        yield db


@pytest.mark.parametrize("format", FORMATS)
def test_export_round_trips(source, tmp_path, format):
    path = tmp_path / f"trips.{format}"
    if format == "gpx" and source.planar:
        with pytest.raises(InputError, match="not tied to the Earth"):
            source.export(path)
        return
    assert source.export(path) == len(IDS)
    with load_database(path, keep="seats") as copy:
        *expected, points = read_trips(source)
        if format == "gpx":  # GPX has no longitude 180
            points = [(*row[:3], -180, *row[4:]) if row[3] == 180 else row for row in points]
        assert read_trips(copy) == (*expected, points)
        seats = "SELECT traj_id, seats::INTEGER FROM contra_trajectories ORDER BY ALL"
        assert execute_sql(copy, seats) == execute_sql(source, seats)


@pytest.mark.parametrize("format", LAYER_FORMATS)
def test_export_splits_a_line_at_the_antimeridian(db, tmp_path, format):
    db.load(make_fixes({"ferry": [(179.5, 10), (-179.5, 11)]}, planar=False, times=True))
    db.export(path := tmp_path / f"ferry.{format}")
    layer = read_layer(path)
    assert layer.geometry[0].wkt == "MULTILINESTRING ((179.5 10, 180 10.5), (-180 10.5, -179.5 11))"
    assert layer.crs.to_epsg() == 4326


@pytest.mark.parametrize("crs", ["EPSG:32632", "+proj=tmerc +lon_0=9.1 +x_0=500000 +ellps=GRS80 +type=crs"])
@pytest.mark.slow
def test_export_declares_a_projected_crs(tmp_path, crs):
    xy = np.array([(500_000.5, 5_200_000.25), (500_100, 5_200_300)])
    points = geopandas.GeoDataFrame({"id": ["a", "a"]}, geometry=geopandas.points_from_xy(*xy.T), crs=crs)
    with load_database(points) as db:
        for format in (*LAYER_FORMATS, "parquet"):
            db.export(path := tmp_path / f"trips.{format}")
            assert format == "parquet" or read_layer(path).crs.equals(crs)
            with load_database(path) as copy:
                assert read_trips(copy)[2:] == read_trips(db)[2:] and pyproj.CRS(copy.crs).equals(crs)
        db.export(tmp_path / "trips.gpx")
    track = geopandas.read_file(tmp_path / "trips.gpx", layer="tracks")
    assert track.to_crs(crs).get_coordinates().to_numpy() == pytest.approx(xy, abs=1e-3)
    assert track["name"].tolist() == ["a"]


def test_export_writes_layer_metadata(db, tmp_path):
    db.load(make_fixes({"a": [(1, 2), (1.1, 2)]}, planar=False))
    db.export(tmp_path / "a.parquet", format="geoparquet")
    assert (
        json.loads(pq.read_metadata(tmp_path / "a.parquet").metadata[b"geo"])["primary_column"] == "geometry"
    )
    assert execute_sql(duckdb, f"SELECT geometry::VARCHAR FROM '{tmp_path}/a.parquet'") == [
        ("LINESTRING (1 2, 1.1 2)",)
    ]
    db.export(tmp_path / "gpkg_lines.gpkg")
    assert pyogrio.read_info(tmp_path / "gpkg_lines.gpkg")["geometry_type"] == "LineString"
    assert db.export(tmp_path / "none.gpkg", where="false") == len(read_layer(tmp_path / "none.gpkg")) == 0


def test_geopackage_accepts_any_column_type(tmp_path):
    query = """SELECT 7 AS fid, 'POINT (1 2)'::GEOMETRY AS geom, TIMESTAMP '2021-03-14 09:25:59.9999' AS t,
        [1, 2] AS l, INTERVAL 1 DAY AS i, sum(2) AS s, NULL AS n, 'POINT (3 4)'::GEOMETRY AS other"""
    write_rows(duckdb.sql(query).to_arrow_reader(), tmp_path / "a.gpkg")
    row = read_layer(tmp_path / "a.gpkg").iloc[0]
    assert (row.fid, row.geometry.wkt, row.t.isoformat()) == (7, "POINT (1 2)", "2021-03-14T09:26:00+00:00")
    assert (row.l, row.i, row.s, row.other) == ("[1,2]", "1 day", 2, "POINT (3 4)")
    with pytest.raises(InputError, match="two columns of one name"):
        write_rows(
            duckdb.sql("SELECT 1 a, 2 A, 'POINT (1 2)'::GEOMETRY").to_arrow_reader(), tmp_path / "a.gpkg"
        )


def write_text(query, format):
    stream = io.StringIO()
    write_rows(duckdb.connect().sql(query).to_arrow_reader(), stream, format)
    return stream.getvalue()


def test_csv_escapes_formulas_but_not_numbers():
    text = write_text(
        """SELECT '=A1' AS "@a", ' +1' AS b, -1.5::DOUBLE AS c, NULL AS d, 'x,"y' AS e""", "csv"
    )
    assert list(csv.reader(io.StringIO(text))) == [["'@a", *"bcde"], ["'=A1", "' +1", "-1.5", "", 'x,"y']]


def test_json_writes_null_for_non_finite_numbers():
    query = (
        "SELECT 'nan'::DOUBLE a, [{b: 'inf'::DOUBLE}] c, TIMESTAMPTZ '2021-03-14 10:00:00+01' t FROM range(2)"
    )
    assert (
        json.loads(write_text(query, "json"))
        == [{"a": None, "c": [{"b": None}], "t": "2021-03-14T09:00:00Z"}] * 2
    )
    assert json.loads(write_text("SELECT 1 LIMIT 0", "json")) == []


def test_geojson_requires_a_geometry_column():
    [feature] = json.loads(write_text("SELECT 'a' AS id, 'POINT (1 2)'::GEOMETRY AS geom", "geojson"))[
        "features"
    ]
    assert (feature["properties"], feature["geometry"]["coordinates"]) == ({"id": "a"}, [1, 2])
    with pytest.raises(InputError, match="no geometry"):
        write_text("SELECT 1", "geojson")


@pytest.mark.slow
def test_write_rows_preserves_order_across_chunks(tmp_path):
    table = pa.table({"n": pa.arange(0, 1_300_000)})
    assert write_rows(table, tmp_path / "a.json") == len(table)
    assert duckdb.sql(f"FROM '{tmp_path}/a.json'").to_arrow_table()["n"].equals(table["n"])


def test_failed_write_preserves_the_existing_file(tmp_path):
    def generate_batches():
        yield pa.record_batch({"n": [1]})
        raise InputError("stop")

    path = tmp_path / "a.csv"
    path.write_text("old")
    with pytest.raises(InputError, match="stop"):
        write_rows(pa.RecordBatchReader.from_batches(pa.schema({"n": pa.int64()}), generate_batches()), path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(("name", "message"), [("a.xlsx", "format"), ("missing/a.csv", "cannot be written")])
def test_write_rows_rejects_an_invalid_path(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        write_rows(pa.table({"n": [1]}), tmp_path / name)


def test_gpx_coordinates_conform_to_the_schema(db, tmp_path):
    points = [(179.99, 90), (180, 1e-7), (-180, -90), (1e-20, -1e-300)]
    db.load(make_fixes({str(index): [point] for index, point in enumerate(points)}, planar=False))
    db.export(path := tmp_path / "trips.gpx")
    texts = [
        (point.get("lon"), point.get("lat")) for point in ElementTree.parse(path).iterfind(".//{*}trkpt")
    ]
    assert all(re.fullmatch(r"-?\d+\.\d*", text) for pair in texts for text in pair)
    assert [(float(x), float(y)) for x, y in texts] == [(179.99, 90), (-180, 1e-7), (-180, -90), (1e-20, 0)]


def test_geojson_contains_no_non_finite_number():
    query = """SELECT 'LINESTRING (1 2, inf nan)'::GEOMETRY, union_value(a := 'nan'::DOUBLE) AS u,
        ('nan'::DOUBLE, 1) AS pair, MAP {'a': 'inf'::DOUBLE} AS m, ['-inf'::FLOAT]::FLOAT[1] AS l"""
    [feature] = json.loads(write_text(query, "geojson"), parse_constant=pytest.fail)["features"]
    assert feature["geometry"] is None and feature["properties"]["m"] == {"a": None}


def test_repeated_column_names_are_made_unique(tmp_path):
    query, expected = "SELECT 1 AS a, 2 AS a, 3 AS a_1", [{"a": 1, "a_2": 2, "a_1": 3}]
    assert json.loads(write_text(query, "json")) == expected
    write_rows(duckdb.sql(query).to_arrow_reader(), tmp_path / "a.parquet")
    assert pq.read_table(tmp_path / "a.parquet").to_pylist() == expected


def test_geopackage_writes_null_for_dates_outside_its_range(tmp_path):
    query = """SELECT 'POINT (1 2)'::GEOMETRY AS geom, 'infinity'::DATE AS a, DATE '12000-01-01' AS b,
        TIMESTAMP '0044-03-15 (BC)' AS c, DATE '2024-05-01' AS d"""
    write_rows(duckdb.sql(query).to_arrow_reader(), tmp_path / "a.gpkg")
    assert read_layer(tmp_path / "a.gpkg")[[*"abcd"]].isna().iloc[0].tolist() == [True, True, True, False]

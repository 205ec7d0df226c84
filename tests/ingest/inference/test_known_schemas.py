"""Inference of columns in common schemas and encodings."""

import json
import random
import subprocess
import sys
from datetime import datetime

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from contra_db.errors import ContraError, InputError
from tests.support.ingest_helpers import read_source, read_text, write_file

POINTS = [(8.5013, 47.4004), (8.5026, 47.4016)]
TIMES = ["2021-03-14 09:26:00", "2021-03-14 09:26:15"]
START = 1615713960
WKT = "LINESTRING (8.5013 47.4004, 8.5026 47.4016)"

# A header, and a row in which {id} is the trajectory and {n} counts the rows.
FIX_PER_ROW = {
    "MMSI,BaseDateTime,LAT,LON,VesselName,CallSign": "{id},{iso},{lat},{lon},A,B",
    "id,vehicle_id,trip_id,timestamp,latitude,longitude": "{n},4716,{id},{iso},{lat},{lon}",
    "id,user_id,tracked_at,geom": "{n},{id},{iso}+00:00,POINT ({lon} {lat})",
    "time,icao24,lat,lon,callsign,lastcontact": "{epoch},{id},{lat},{lon},XX1 ,{epoch}",
    "SID,SEASON,NAME,ISO_TIME,LAT,LON,USA_LAT,USA_LON": "{id},2021,X,{iso},{lat},{lon},,",
    "name,year,month,day,time,lat,long": "{id},2021,3,14,{clock},{lat},{lon}",
    "Vehicle_ID,Frame_ID,Global_Time,Local_X,Local_Y": "{id},{n},{epoch}000,{lon},{lat}",
    "recordingId,trackId,t,xCenter,yCenter": "0,{id},{epoch},{lon},{lat}",
    "kayak_id,lane_id,seen,gpsLatitude,gpsLongitude": "{id},{n},{iso},{lat},{lon}",
    "Fahrzeug,Zeit,Breitengrad,Längengrad": "{id},{iso},{lat},{lon}",
    "trip_id,vehicle.id,vehicle.timestamp,position.latitude,position.longitude": ",{id},{epoch},{lat},{lon}",
    ",uid,datetime,lat,lng": "{n},{id},{iso},{lat},{lon}",
    "id,time,position": '{id},{iso},"{lat},{lon}"',
    "id,time,coordinates": '{id},{iso},"[{lon}, {lat}]"',
    "id,time,latlng": '{id},{iso},"[{lat}, {lon}]"',
    "# id time pos_x pos_y": "{id} {epoch} {lon} {lat}",
}


@pytest.mark.parametrize("header", FIX_PER_ROW)
def test_fix_per_row_columns_are_inferred(header):
    fixes = [(id, step) for id in ("01", "02") for step in (0, 1)]
    rows = [
        FIX_PER_ROW[header].format(
            id=id,
            n=n,
            iso=TIMES[i],
            clock=TIMES[i][11:],
            epoch=START + 15 * i,
            lon=POINTS[i][0],
            lat=POINTS[i][1],
        )
        for n, (id, i) in enumerate(fixes)
    ]
    result = read_text("\n".join([header, *rows]))
    assert result.tracks == {"01": POINTS, "02": POINTS}
    assert result.times == TIMES * 2
    assert not result.rows[0]["_whole"]


def test_row_number_is_not_id():
    result = read_text("id,x,y\n" + "".join(f"{n},{n},0\n" for n in range(9)))
    assert list(result.tracks) == ["trips"]
    assert "differs in every row" in result.notes


def test_first_column_with_runs_requires_id_option():
    rows = "a,1,1\na,2,2\nb,3,3\nb,4,4\n"
    with pytest.raises(InputError, match="ids in Tier; choose with `id`"):
        read_text("Tier,x,y\n" + rows)
    assert list(read_text("mode,x,y\n" + rows).tracks) == ["trips"]


def test_trip_ids_numbered_per_vehicle_get_owner_prefix():
    content = "taxi_id,trip_id,x,y\na,1,0,0\nb,1,5,5\nb,2,6,6\nb,3,7,7\n"
    assert list(read_text(content).tracks) == ["a/1", "b/1", "b/2", "b/3"]
    assert list(read_text(content, id="trip_id").tracks) == ["1", "2", "3"]
    assert list(read_text(content, id="file").tracks) == ["trips"]


def test_ambiguous_id_and_time_columns_require_option():
    with pytest.raises(InputError, match="kayak_id, rider_id; choose with `id`"):
        read_text("kayak_id,rider_id,x,y\n" + "a,c,1,1\nb,d,1,1\n" * 2)
    with pytest.raises(InputError, match="sent, received; choose with `time`"):
        read_text(f"sent,received,x,y\n{TIMES[0]},{TIMES[0]},1,1\n{TIMES[1]},{TIMES[1]},1,1\n")


def test_sequence_column_sorts_numerically():
    content = "shape_id,shape_pt_lat,shape_pt_lon,shape_pt_sequence\ns,3,3,100\ns,1,1,2\ns,2,2,10\n"
    assert read_text(content).tracks == {"s": [(1, 1), (2, 2), (3, 3)]}


def test_known_schemas_set_date_order_and_validity():
    danish = read_text("# Timestamp,Type of mobile,MMSI,Latitude,Longitude\n01/02/2022 00:00:00,A,1,57,10\n")
    assert danish.times == ["2022-02-01 00:00:00"]
    movebank = read_text("visible,location-long,location-lat\ntrue,1,2\nFALSE,3,4\n")
    assert movebank.reasons == {"marked not visible": 1}


def test_longitude_181_is_invalid_only_in_ais():
    rows = "1,7.5,47\n1,181,47.1\n"
    assert read_text("mmsi,lon,lat\n" + rows).reasons == {"out of range": 1}
    assert read_text("storm_id,lon,lat\n" + rows).tracks == {"1": [(7.5, 47), (-179, 47.1)]}


def test_opensky_time_is_last_position_update():
    rows = "".join(f"{START + delay},3e1234,50,8,{START}.0\n" for delay in (0, 10, 20))
    assert set(read_text("time,icao24,lat,lon,lastposupdate\n" + rows).times) == {TIMES[0]}


def test_movebank_reference_table_is_skipped(tmp_path):
    write_file(tmp_path / "reference.csv", "animal-id,deploy-on-latitude,deploy-on-longitude\nA1,47,8\n")
    write_file(tmp_path / "gps.csv", "animal-id,location-lat,location-long,deploy-on-latitude\nA1,48,9,47\n")
    assert read_source(tmp_path).tracks == {"A1": [(9, 48)]}


def test_geolife_id_includes_user(tmp_path):
    preamble = (
        "Geolife trajectory\nWGS 84\nAltitude is in Feet\nReserved 3\n0,2,255,My Track,0,0,2,8421376\n0\n"
    )
    path = write_file(
        tmp_path / "007/Trajectory/1.plt", preamble + "39.9,116.3,0,-777,44269.4,2021-03-14,09:26:00\n"
    )
    assert (read_source(path).tracks, read_source(path).times) == ({"007/1": [(116.3, 39.9)]}, TIMES[:1])


def test_trajectory_rows_with_repeated_id_stay_separate(tmp_path):
    line = json.dumps(POINTS)
    rows = [
        f'7,{START},"{line}"',
        f"8,{START},[]",
        f'7,{START},"[[1,2]]"',
        f'7#2,{START},"[[3,4]]"',
        "9,1,[[1",
    ]
    write_file(tmp_path / "a.csv", "\n".join(["TRIP_ID,TIMESTAMP,POLYLINE", *rows]))
    result = read_source(tmp_path)
    assert result.tracks == {"7": POINTS, "7##2": [(1, 2)], "7#2": [(3, 4)]}
    assert result.times[:2] == TIMES
    assert result.reasons == {"empty track": 1, "unreadable position": 1}
    assert "1 row repeats an id" in result.notes

    write_file(tmp_path / "b.csv", "\n".join(["TRIP_ID,TIMESTAMP,POLYLINE", rows[2], f'7,{START},"[[5,6]]"']))
    tracks = read_source(tmp_path).tracks
    assert (tracks["7##2"], tracks["7##3"]) == ([(1, 2), (1, 2)], [(5, 6)])  # a copy, and another trip


def make_hex_wkb():
    return duckdb.sql(f"SELECT hex(ST_AsWKB('{WKT}'::GEOMETRY))").fetchall()[0][0]


@pytest.mark.parametrize(
    ("cells", "has_times"),
    [
        ({"geom": WKT}, False),
        ({"WKT": "SRID=4326;MULTILINESTRING Z ((8.5013 47.4004 9), (8.5026 47.4016 9))"}, False),
        ({"geom": f"LINESTRING M (8.5013 47.4004 {START}, 8.5026 47.4016 {START + 15})"}, True),
        ({"the_geom": make_hex_wkb()}, False),
        (
            {"shape": json.dumps({"type": "LineString", "coordinates": POINTS}), "times": json.dumps(TIMES)},
            True,
        ),
        ({"points": str(POINTS)}, False),
        ({"lat_lon": str([[y, x] for x, y in POINTS])}, False),
        ({"lon": "[8.5013, 8.5026]", "lat": "{47.4004,47.4016}", "time": f"[{START}, {START + 15}]"}, True),
        ({"geom": WKT, "lon": "1", "lat": "2", "time": TIMES[0]}, False),
    ],
)
def test_trajectory_per_row_is_read_from_text(cells, has_times):
    result = read_text(f"id\t{chr(9).join(cells)}\na\t{chr(9).join(cells.values())}\n")
    assert (result.tracks, result.times) == ({"a": POINTS}, TIMES if has_times else [None, None])
    assert result.rows[0]["_whole"] and not result.staged.planar


@pytest.mark.parametrize(
    ("columns", "has_times"),
    [
        (f"'{WKT}'::GEOMETRY AS anything", False),
        (f"ST_AsWKB('{WKT}'::GEOMETRY) AS geometry", False),
        ("[[8.5013, 47.4004], [8.5026, 47.4016]] AS path", False),
        ("[{x: 8.5013, y: 47.4004}, {x: 8.5026, y: 47.4016}] AS geometry", False),
        (
            f"[{{lat: 47.4004, lon: 8.5013, t: {START}}}, {{lat: 47.4016, lon: 8.5026, t: {START + 15}}}]",
            True,
        ),
        (f"[8.5013, 8.5026] AS lon, [47.4004, 47.4016] AS lat, {TIMES}::TIMESTAMPTZ[] AS t", True),
    ],
)
def test_trajectory_per_row_is_read_from_parquet(tmp_path, columns, has_times):
    with duckdb.connect() as connection:
        connection.execute("SET TimeZone = 'UTC'")
        connection.sql(f"SELECT 7 AS id, {columns}").write_parquet(str(tmp_path / "a.parquet"))
    result = read_source(tmp_path)
    assert (result.tracks, result.times) == ({"7": POINTS}, TIMES if has_times else [None, None])


def test_invalid_geometries_are_counted_by_reason():
    shapes = [WKT, "POINT (1 2)", "", "LINESTRING EMPTY", "POLYGON ((0 0, 1 0, 1 1, 0 0))", "LINESTRING (1"]
    result = read_text("n;geom\n" + "".join(f"x;{shape}\n" for shape in shapes))
    assert result.tracks == {"trips": POINTS, "trips#2": [(1, 2)]}
    assert result.reasons == {"empty track": 2, "not a line or a point": 1, "unreadable position": 1}


def test_geometry_without_crs_follows_values_or_option():
    assert read_text("geom\nLINESTRING (0 0, 100 0, 500 5)").staged.planar
    assert read_text("geom\nLINESTRING (500000 4600000, 500100 4600000)").staged.planar
    assert read_text(f"geom\n{WKT}", planar=True).staged.planar
    assert not read_text("lon,lat\n1,2", planar=True).staged.planar


def test_time_list_must_match_point_count():
    result = read_text(f"id;geom;times\na;{WKT};[1, 2, 3]\nb;{WKT};[1, 2]\n")
    assert (list(result.tracks), result.reasons) == (["b"], {"times do not match points": 2})


def make_frame():
    times = pd.to_datetime(TIMES, utc=True).tz_convert("Asia/Tokyo")
    return pd.DataFrame(
        {"id": [7.0, 7.0], "t": times, "lon": [8.5013, 8.5026], "lat": [47.4004, 47.4016], "rowid": 5}
    )


@pytest.mark.parametrize(
    "convert",
    [
        lambda table: table,
        lambda table: table.set_index(["id", "t"]),
        lambda table: table.set_index("t").rename_axis(None),
        lambda table: table.assign(id=pd.Categorical(["7", "7"]), other=[1, "a"]),
        pa.Table.from_pandas,
        lambda table: pa.Table.from_pandas(table).to_reader(),
        pl.from_pandas,
        lambda table: pl.from_pandas(table).lazy(),
        lambda table: duckdb.connect().from_df(table),
        lambda table: [table[:1], table[1:]],
    ],
)
def test_in_memory_tables_are_read(convert):
    result = read_source(convert(make_frame()), keep=["rowid"])
    assert (result.tracks, result.times) == ({"7": POINTS}, TIMES)
    assert [row["rowid"] for row in result.rows] == [5, 5]


@pytest.mark.parametrize("source", [5, {"x": [1]}, None, [], pa.table({"a": [1]}), make_frame()[:0]])
def test_unsupported_source_raises_input_error(source):
    with pytest.raises(InputError):
        read_source(source)


def test_parquet_files_with_different_schemas_are_combined(tmp_path):
    timestamp = datetime(2021, 3, 14, 9, 26)
    first = {"id": [7], "t": [timestamp], "x": [1], "y": [2], "file_row_number": [9], "file_index": [9]}
    pq.write_table(pa.table(first), tmp_path / "a.parquet")
    pq.write_table(pa.table(first | {"x": [2]}), tmp_path / "b.parquet")
    pq.write_table(pa.table({"y": [4.5], "x": ["3"], "id": ["7"], "t": [START + 15]}), tmp_path / "c.parquet")
    result = read_source(tmp_path, keep="file_index")
    assert result.tracks == {"7": [(1, 2), (2, 2), (3, 4.5)]}
    assert [(row["_file"], row["_row"], row["file_index"]) for row in result.rows] == [
        (0, 1, 9),
        (1, 1, 9),
        (2, 1, None),
    ]


@pytest.mark.slow
def test_staging_imports_neither_pandas_nor_numba(tmp_path):
    write_file(tmp_path / "a.csv", "x,y\n1,2\n")
    pq.write_table(pa.table({"x": [1], "y": [2]}), tmp_path / "b.parquet")
    program = f"""if True:
        import sys, duckdb, pathlib, tempfile
        from contra_db.export import tables
        from contra_db.ingest import context, staging
        connection = duckdb.connect()
        with tempfile.TemporaryDirectory() as directory:
            options = context.ReadOptions()
            staging.stage_source({str(tmp_path)!r}, options, connection, pathlib.Path(directory))
            tables.write_rows(connection.sql("FROM fixes").to_arrow_table(), sys.stdout)
        assert not {{"pandas", "numba"}} & set(sys.modules)"""
    assert (
        subprocess.run([sys.executable, "-c", program], check=True, capture_output=True).stdout.count(b"\n")
        == 3
    )


@pytest.mark.slow
def test_fuzzed_headers_raise_only_contra_errors():
    generator = random.Random(2)
    names = ["id", "trip_id", "lon", "lat", "x", "y", "geom", "time", "date", "times", "position", "seq"]
    names += ["", '"']
    cells = ["1", "-2.5", "1,5", "", "a", '"', "1e999", "[1,2]", "[[1,2]]", "[", "{}", "POINT (1 2)"]
    cells += ["10:00", WKT]
    loaded_count = 0
    for _ in range(60):
        header = generator.choice([["lon", "lat"], ["x", "y"], ["geom"]]) + generator.sample(names, 2)
        rows = [header, *(generator.choices(cells, k=len(header)) for _ in range(3))]
        try:
            loaded_count += bool(read_text("\n".join(map(generator.choice(";\t, ").join, rows))).rows)
        except ContraError as error:
            assert "Error:" not in str(error)
    assert loaded_count > 5


@pytest.mark.parametrize(
    ("column", "valid", "invalid"),
    [
        ("valid", "true", "false"),
        ("isValid", "1", "0"),
        ("VALID", "SPS", "NO FIX"),
        ("invalid", "False", "True"),
        ("fix_quality", "2", "0"),
        ("gps_status", "A", "V"),
        ("fix", "3d", "none"),
        ("argos:lc", "B", "Z"),
    ],
)
def test_fixes_marked_invalid_are_rejected(column, valid, invalid):
    result = read_text(f"id,lon,lat,{column}\na,1,2,{valid}\na,9,9,{invalid}\na,1,3,\n")
    assert (result.tracks, result.reasons) == ({"a": [(1, 2), (1, 3)]}, {"marked invalid": 1})
    assert result.staged.used["validity"] == column


def test_validity_flag_is_read_from_typed_and_json_sources():
    records = [{"deviceId": 7, "longitude": 1, "latitude": lat, "valid": lat != 9} for lat in (2, 9, 3)]
    for result in (read_source(pa.Table.from_pylist(records)), read_text(json.dumps(records), "a.json")):
        assert (result.tracks, result.reasons) == ({"7": [(1, 2), (1, 3)]}, {"marked invalid": 1})


def test_status_v_is_invalid_only_in_nmea():
    nmea = read_text("status,lat,ns,lon,ew\nA,4730.0,N,830.0,E\nV,4830.0,N,830.0,E\n")
    assert (nmea.tracks, nmea.reasons) == ({"trips": [(8.5, 47.5)]}, {"marked invalid": 1})
    assert not read_text("taxi_id,status,is_outlier,lon,lat\na,A,1,1,2\na,V,1,1,3\n").reasons


def test_movebank_outlier_flags_apply_without_visible():
    result = read_text("location-long,location-lat,manually-marked-outlier\n1,2,\n3,4,true\n")
    assert result.reasons == {"marked invalid": 1}


@pytest.mark.parametrize(
    ("names", "cells", "expected"),
    [
        ("topic", ["o/ann", "o/bob"], ["o/ann", "o/bob"]),
        ("username,device", ["ann,p", "bob,p"], ["ann/p", "bob/p"]),
    ],
)
def test_owntracks_id_is_device_and_not_tid(names, cells, expected):
    rows = [f"ne,{START},50,10,{cell}" for cell in cells]
    assert list(read_text("\n".join([f"tid,tst,lat,lon,{names}", *rows])).tracks) == expected

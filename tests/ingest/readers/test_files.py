"""File discovery: paths, directories, archives, and files that are skipped, unsupported or corrupt."""

import gzip
import subprocess
import sys
from compression import zstd

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from contra_db.errors import InputError, LimitError
from contra_db.ingest import file_discovery
from contra_db.ingest.context import ReadOptions
from contra_db.ingest.readers import base
from contra_db.ingest.staging import stage_source
from tests.support.ingest_helpers import read_source, read_text, write_file
from tests.support.source_files import (
    CSV,
    GPX_TRACK,
    LINE,
    TIMES,
    TRACK,
    make_feature,
    make_fit,
    make_fit_records,
    make_geojson,
    make_gpx,
    make_workbook,
    make_zip,
    round_tracks,
)

GPX, GEOJSON = make_gpx(GPX_TRACK), make_geojson(make_feature(LINE))


def test_paths_may_contain_glob_characters_and_quotes(tmp_path):
    write_file(tmp_path / "x=5/a1.csv", "x,y\n9,9\n")
    path = write_file(tmp_path / "x=5/a[1].csv", "x,y\n1,2\n")
    pq.write_table(pa.table({"x": [3], "y": [4]}), tmp_path / "x=5/it's a [b].parquet")
    assert read_source(path).tracks == {"a[1]": [(1, 2)]}
    assert read_source(tmp_path).tracks == {"a1": [(9, 9)], "a[1]": [(1, 2)], "it's a [b]": [(3, 4)]}


def test_files_are_read_once_and_sorted_by_name(tmp_path):
    b, a = write_file(tmp_path / "b.csv", CSV), write_file(tmp_path / "a.csv", CSV)
    result = read_source([b, f"{tmp_path}/./b.csv", f"{tmp_path}/*.csv", tmp_path])
    assert result.staged.files == [str(a), str(b)]
    assert result.tracks == {"a": TRACK, "b": TRACK}


@pytest.mark.slow
@pytest.mark.parametrize("row_type", ["fixes", "tracks"])
def test_parallel_scan_preserves_file_order(tmp_path, row_type):
    content = "x,y\n" + "1,2\n" * 150_000
    if row_type == "tracks":
        content = "id;geom\n" + "".join(f"FILE{row % 129_000};[[1,2],[3,4]]\n" for row in range(130_000))
    files = [write_file(tmp_path / f"{name}.csv", content.replace("FILE", name)) for name in "ab"]
    with duckdb.connect(config={"threads": 4}) as connection:
        stage_source(files, ReadOptions(), connection, tmp_path)
        keys = connection.sql("SELECT (_file::BIGINT << 55) + _place AS key FROM fixes").fetchnumpy()["key"]
    assert len(keys) >= 300_000 and (keys[1:] > keys[:-1]).all()


def test_files_with_equal_stems_get_distinct_ids(tmp_path):
    for name in ("mon/ride.csv", "tue/ride.csv", "tue/v1.2.csv", "walk.csv", "walk.txt"):
        write_file(tmp_path / name, CSV)
    assert list(read_source(tmp_path).tracks) == ["mon/ride", "tue/ride", "v1.2", "walk.csv", "walk.txt"]


def test_gzip_zstd_and_zip_archives_are_extracted(tmp_path):
    write_file(tmp_path / "a.csv.gz", gzip.compress(CSV.encode("utf-16")))
    write_file(tmp_path / "b.csv.zst", zstd.compress(CSV.encode()))
    members = {"in/c.csv": CSV, "../d.gpx.gz": gzip.compress(GPX.encode()), "__MACOSX/in/._c.csv": b"\0\5"}
    write_file(tmp_path / "all.zip", make_zip(members))
    assert read_source(tmp_path).tracks == dict.fromkeys("abcd", TRACK)


def test_strava_archive_loads_its_activities_and_skips_the_rest():
    members = {
        "activities.csv": "Activity ID,Filename\n1,activities/1.gpx\n",
        "followers.csv": "Follower Athlete ID\n1234\n",
        "README.txt": "The columns are:\nid,time,lon,lat\nAsk us if you miss any.\n",
        "activities/1.gpx": GPX,
        "activities/2.fit.gz": gzip.compress(make_fit(make_fit_records([*TRACK, None]))),
        "activities/indoors.fit": make_fit(make_fit_records([None, None])),
    }
    result = read_text(make_zip(members), "export.zip")
    assert round_tracks(result) == {"1": TRACK, "2": TRACK}
    assert (result.times, result.reasons) == (TIMES * 2, {"missing": 1})
    skipped = {name.rpartition("/")[2] for name in result.staged.skipped}
    assert skipped == {"activities.csv", "followers.csv", "README.txt", "indoors.fit"}


def test_archive_expansion_and_depth_are_limited(monkeypatch):
    monkeypatch.setattr(file_discovery, "MIN_EXTRACTION_BYTES", 1000)
    with pytest.raises(LimitError, match="200 times"):
        read_text(make_zip({"a.csv": "\n" * 5_000_000}), "a.zip")
    with pytest.raises(LimitError, match="deep"):
        read_text(gzip.compress(gzip.compress(gzip.compress(gzip.compress(CSV.encode())))), "a.gz")


@pytest.mark.parametrize("content", [GPX, GEOJSON], ids=["XML", "JSON"])
def test_document_size_is_limited(monkeypatch, content):
    monkeypatch.setattr(base, "MAX_DOCUMENT_BYTES", 100)
    with pytest.raises(LimitError, match="one XML or JSON file"):
        read_text(content, "a")


def test_files_without_tracks_are_reported_as_skipped(tmp_path):
    other_files = {
        "places.gpx": make_gpx('<wpt lat="1" lon="2"/>'),
        "empty.csv": "",
        "README.txt": "These are my rides.\n",
        "labels.csv": "Start Time,Mode\nnoon,bus\n",
        "stops.txt": "stop_id,stop_lat,stop_lon\na,1,2\n",
        "photo.jpg": b"\xff\xd8",
    }
    for name, content in {"ride.csv": CSV, ".hidden.csv": CSV, **other_files}.items():
        write_file(tmp_path / name, content)
    result = read_source(tmp_path)
    assert result.tracks == {"ride": TRACK}
    assert set(result.staged.skipped) == {str(tmp_path / name) for name in other_files}
    with pytest.raises(InputError, match=r"places\.gpx has no positions"):
        read_source(tmp_path / "places.gpx")


@pytest.mark.parametrize(
    ("content", "format_name"),
    [
        (b"SQLite format 3\0" + bytes(99), "SQLite database"),
        (b"\x89HDF\r\n\x1a\n", "HDF5"),
        (b"7z\xbc\xaf\x27\x1c", "7-Zip"),
        ("$GPRMC,100000,A,4700.06,N,00730.00,E,0,0,010524,,*00\n", "NMEA"),
        ('<?xml version="1.0"?><osm/>', "XML with the root element osm"),
        ('{"type": "Topology", "arcs": [], "objects": {}}', "TopoJSON"),
        (make_zip({"[Content_Types].xml": "", "word/document.xml": ""}), "office document"),
    ],
    ids=range(7),
)
def test_unsupported_format_is_named_in_the_error(content, format_name):
    with pytest.raises(InputError, match=f"{format_name}.* not read"):
        read_text(content, "other")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("bad.gpx", GPX[:-20]),
        ("bad.gpx", "not XML"),
        ("bad.geojson", GEOJSON[:-9]),
        ("bad.json", "[" * 100_000),
        ("bad.csv.gz", gzip.compress(CSV.encode())[:-9]),
        ("bad.csv.zst", zstd.compress(CSV.encode())[:-3]),
        ("bad.zip", make_zip({"a.csv": CSV})[:-30]),
        ("bad.parquet", b"PAR1 and no more"),
        ("bad.csv", "1,2,3\n4,5,6\n"),
        ("bad.csv", 'lon,lat\n"1,2\n3,4\n'),
        ("bad.fit", make_fit(make_fit_records(TRACK))[:-20]),
        ("bad.xlsx", make_workbook({"a": [["lon", "lat"], [1, 2]]})[:-20]),
    ],
    ids=range(12),
)
def test_corrupt_file_stops_the_load(tmp_path, name, content):
    write_file(tmp_path / "a.csv", CSV)
    write_file(tmp_path / name, content)
    with pytest.raises(InputError, match=name) as error:
        read_source(tmp_path)
    assert "read_" not in str(error.value).replace(str(tmp_path), "")  # the name of a temporary file


@pytest.mark.parametrize(
    ("source", "message"),
    [("nowhere.csv", "does not exist"), ("nowhere/*.csv", "matches no file"), ("file:///a.csv", "URL")],
)
def test_source_that_is_no_local_file_raises_an_error(source, message):
    with pytest.raises(InputError, match=message):
        read_source(source)


def test_mixing_geographic_and_planar_files_raises_an_error(tmp_path):
    with pytest.raises(InputError, match=r"b\.csv is planar"):
        read_source([write_file(tmp_path / "a.csv", CSV), write_file(tmp_path / "b.csv", "x,y\n1,2\n")])


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="requires POSIX locks")
def test_open_database_keeps_its_lock_under_any_name(tmp_path):
    path = tmp_path / "store"
    write_file(tmp_path / "ride.csv", CSV)
    with duckdb.connect(path) as connection:
        connection.execute("CREATE TABLE t AS SELECT 1")
        (tmp_path / "soft.csv").symlink_to(path)
        (tmp_path / "hard.csv").hardlink_to(path)
        (tmp_path / "log.csv").hardlink_to(f"{path}.wal")
        for source in (tmp_path, tmp_path / "*.*v"):
            assert read_source(source).tracks == {"ride": TRACK}
        with pytest.raises(InputError, match="open database"):
            read_source(tmp_path / "hard.csv")
        program = f"import duckdb; duckdb.connect({str(path)!r})"
        assert b"lock" in subprocess.run([sys.executable, "-c", program], capture_output=True).stderr


@pytest.mark.slow
def test_libraries_are_imported_only_for_their_formats(tmp_path):
    path = write_file(tmp_path / "a.geojson", GEOJSON)
    program = f"import sys, contra_db; contra_db.connect().load({str(path)!r}); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout.split()
    assert "contra_db.ingest.readers.ogr" in modules
    assert not {"pyogrio", "pyproj", "fitdecode", "python_calamine", "polyline", "lxml", "geopandas"} & set(
        modules
    )

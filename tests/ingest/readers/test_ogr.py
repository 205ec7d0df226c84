"""GeoPackage, Shapefile and FlatGeobuf."""

import sqlite3
import struct
from contextlib import closing

import numpy as np
import pandas as pd
import pyogrio
import pytest
import shapely

from contra_db.errors import InputError
from tests.support.ingest_helpers import read_source, read_text, write_file
from tests.support.source_files import (
    LINE,
    TIMES,
    TRACK,
    make_feature,
    make_geojson,
    make_line_frame,
    make_point_frame,
    make_zip,
)

pytestmark = pytest.mark.filterwarnings("ignore:Column t created as String", "ignore:Field t create")


def execute_sqlite(path, script):
    with closing(sqlite3.connect(path)) as database:
        database.setconfig(sqlite3.SQLITE_DBCONFIG_DEFENSIVE, False)
        database.executescript(script)


@pytest.mark.parametrize("suffix", ["gpkg", "shp", "fgb"])
def test_gis_files_give_points_and_lines(tmp_path, suffix):
    make_point_frame().to_file(tmp_path / f"a.{suffix}")
    make_line_frame().to_file(tmp_path / f"b.{suffix}")
    for path in list(tmp_path.iterdir()):  # GDAL would read this name as a path into an archive
        path.rename(path.with_name(f"x.zip!{path.name}"))
    result = read_source(tmp_path)
    assert (result.tracks, result.times) == ({"Zoë": TRACK, "b": TRACK}, TIMES + [None] * 3)
    assert not result.staged.skipped


def test_shapefile_requires_its_sidecars(tmp_path):
    make_line_frame().to_crs(32632).to_file(tmp_path / "a.shp")
    archive = make_zip({f"in/{path.name.upper()}": path.read_bytes() for path in tmp_path.iterdir()})
    for result in (read_source(tmp_path / "a.shp"), read_text(archive, "a.zip")):
        assert (list(result.tracks), result.staged.crs) == (["b"], "EPSG:32632")
    with pytest.raises(InputError, match=r"belongs beside a \.shp"):
        read_source(tmp_path / "a.dbf")
    (tmp_path / "a.dbf").unlink()
    with pytest.raises(InputError, match=r"without its \.dbf"):
        read_source(tmp_path / "a.shp")


def test_shapefile_text_is_decoded_by_cpg_or_the_encoding_option(tmp_path):
    make_line_frame().assign(id="Юля").to_file(tmp_path / "a.shp", encoding="cp1251")
    assert list(read_source(tmp_path).tracks) == ["Юля"]
    write_file(tmp_path / "a.cpg", "UTF-8")
    with pytest.raises(InputError, match="`encoding`"):
        read_source(tmp_path)
    assert list(read_source(tmp_path, encoding="cp1251").tracks) == ["Юля"]


@pytest.mark.slow
def test_crs_that_gdal_cannot_parse_raises_an_error(tmp_path):
    for name in ("a.shp", "a.gpkg"):
        make_line_frame().to_crs(32632).to_file(tmp_path / name)
    write_file(tmp_path / "a.prj", "Mine grid")
    update = (
        "UPDATE gpkg_spatial_ref_sys SET organization = 'NONE', definition = 'Mine grid' WHERE srs_id = 32632"
    )
    execute_sqlite(tmp_path / "a.gpkg", update)
    for name in ("a.shp", "a.gpkg"):
        with pytest.raises(InputError, match="Mine grid"):
            read_source(tmp_path / name)


@pytest.mark.filterwarnings("ignore:'crs' was not provided")
@pytest.mark.parametrize("suffix", ["gpkg", "shp", "fgb"])
def test_gis_file_may_declare_no_crs(tmp_path, suffix):
    make_line_frame().set_crs(None, allow_override=True).to_file(tmp_path / f"a.{suffix}")
    assert read_source(tmp_path).tracks == {"b": TRACK}


def test_geopackage_layers_are_read_like_files(tmp_path):
    path = tmp_path / "a.gpkg"
    make_point_frame().drop(columns="id").to_file(path, layer="fixes")
    make_line_frame().to_file(path, layer="routes")
    make_line_frame().set_geometry([shapely.box(0, 0, 1, 1)]).to_file(path, layer="zones")
    result = read_source(path)
    assert (result.tracks, list(result.staged.skipped)) == ({"b": TRACK, "fixes": TRACK}, [f"{path}/zones"])
    assert read_source(path, layer="routes").tracks == {"b": TRACK}
    with pytest.raises(InputError, match="fixes, routes, zones"):
        read_source(path, layer="trips")


@pytest.mark.parametrize(
    ("key", "options", "expected_id"),
    [("trip_id", {}, "701"), ("OBJECTID", {}, "a"), ("fid", {"id": "fid"}, "701")],
)
def test_geopackage_primary_key_is_a_column_unless_generated(tmp_path, key, options, expected_id):
    make_line_frame().drop(columns="id").assign(**{key: 701}).to_file(tmp_path / "a.gpkg", FID=key)
    assert read_source(tmp_path, **options).tracks == {expected_id: TRACK}


@pytest.mark.parametrize("suffix", ["gpkg", "fgb"])
def test_curves_are_read_as_lines(tmp_path, suffix):
    line = shapely.to_wkb(shapely.LineString(TRACK))
    compound_curve = struct.pack("<BII", 1, 9, 1) + line
    multi_curve = struct.pack("<BII", 1, 11, 1) + compound_curve
    arc = struct.pack("<BII6d", 1, 8, 3, 7, 47, 8, 48, 9, 47)
    geometries = np.array([line, compound_curve, multi_curve, arc], object)
    table = {"geometry": geometries, "field_data": [np.arange(4)], "fields": ["id"], "crs": "EPSG:4326"}
    pyogrio.raw.write(tmp_path / f"a.{suffix}", **table, geometry_type="Unknown")
    *straight, curved = read_source(tmp_path).tracks.values()
    assert straight == [TRACK] * 3
    assert len(curved) > 3 and np.allclose(np.hypot(*(np.array(curved) - [8, 47]).T), 1)


def test_geopackage_is_read_in_sqlite_defensive_mode(tmp_path, monkeypatch):
    def connect_defensively(path, connect=sqlite3.connect):
        (database := connect(path)).setconfig(sqlite3.SQLITE_DBCONFIG_DEFENSIVE, True)
        return database

    make_line_frame().to_file(tmp_path / "a.gpkg")
    monkeypatch.setattr(sqlite3, "connect", connect_defensively)
    assert read_source(tmp_path).tracks == {"b": TRACK}


def test_spatially_indexed_points_require_an_order(tmp_path):
    make_point_frame().drop(columns="t").to_file(tmp_path / "a.fgb")
    with pytest.raises(InputError, match="spatial index"):
        read_source(tmp_path)
    make_point_frame().drop(columns="t").to_file(tmp_path / "a.fgb", spatial_index=False)
    assert read_source(tmp_path).tracks == {"Zoë": TRACK}


@pytest.mark.parametrize("suffix", ["gpkg", "shp", "dbf", "fgb"])
def test_truncated_gis_file_stops_the_load(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    pd.concat([make_line_frame()] * 50).to_file(path.with_suffix(".shp") if suffix == "dbf" else path)
    write_file(path, path.read_bytes()[: -2000 if suffix == "gpkg" else -20])
    with pytest.raises(InputError, match=r"a\.\w+ (is|cannot)") as error:
        read_source(tmp_path)
    message = str(error.value).replace(str(tmp_path), "")
    assert "contra-db-" not in message and "read_" not in message  # the names of temporary files


def test_files_that_a_gis_file_refers_to_are_not_opened(tmp_path):
    other = write_file(tmp_path / "other.geojson", make_geojson(make_feature(LINE)))
    layer = f"<OGRVRTLayer name='other'><SrcDataSource>{other}</SrcDataSource></OGRVRTLayer>"
    for name, signature in {"a.gpkg": "", "a.shp": "", "a.vrt": "", "a.fgb": "fgb\3fgb\1"}.items():
        with pytest.raises(InputError, match=name):
            read_text(f"{signature}<OGRVRTDataSource>{layer}</OGRVRTDataSource>", name)
    make_line_frame().to_file(path := tmp_path / "a.gpkg")
    virtual_table = f"CREATE VIRTUAL TABLE a USING VirtualGeoJSON(''{other}'')"
    insert = f"INSERT INTO sqlite_master VALUES ('table', 'a', 'a', 0, '{virtual_table}')"
    execute_sqlite(path, f"DROP TABLE a; PRAGMA writable_schema = ON; {insert}")
    with pytest.raises(InputError, match=r"a\.gpkg"):
        read_source(path)

"""A declared geometry or CRS takes precedence over the names of attributes."""

import json

import duckdb
import geopandas
import numpy as np
import pyarrow as pa
import pytest
import shapely

from contra_db.errors import InputError
from tests.support.ingest_helpers import read_source, read_text

POINTS = [(139.7, 35.6), (139.701, 35.6), (139.702, 35.601)]
ATTRIBUTES = {"trip_id": ["a"] * 3, "time": [1714557600, 1714557660, 1714557720]}
DECOYS = {
    "words": {"dest_lon": 10.0, "dest_lat": 50.0},
    "axes": {"lon": 10.0, "lat": 50.0},
    "planar axes": {"x": 10.0, "y": 50.0},
    "schema": {"longitudeE7": 100_000_000, "latitudeE7": 500_000_000},
    "line": {"polyline": "_p~iF~ps|U_ulLnnqC", "wkt": "LINESTRING (1 2, 3 4)"},
}


def make_frame(crs=4326, **attributes):
    return geopandas.GeoDataFrame(ATTRIBUTES | attributes, geometry=shapely.points(POINTS), crs=4326).to_crs(
        crs
    )


def assert_points(result):
    np.testing.assert_allclose(result.tracks["a"], POINTS, rtol=0, atol=1e-7)


@pytest.mark.parametrize("decoy", DECOYS)
def test_declared_geometry_overrides_attribute_names(decoy):
    assert_points(read_source(make_frame(**DECOYS[decoy])))


@pytest.mark.parametrize("suffix", ["geojson", "gpkg", "shp", "fgb", "parquet", "wkb", "geoarrow"])
def test_declared_geometry_and_datum_apply_in_every_format(tmp_path, suffix):
    frame, source = make_frame(4301, lon=10.0, lat=50.0), tmp_path / f"a.{suffix}"
    if suffix in ("wkb", "geoarrow"):
        source = pa.table(frame.to_arrow(geometry_encoding=suffix))
    else:
        (frame.to_parquet if suffix == "parquet" else frame.to_file)(source)
    assert_points(read_source(source))


def test_geometry_type_overrides_attribute_names(tmp_path):
    query = "SELECT 'a' AS trip_id, 1 AS lon, 2 AS lat, 'POINT (3 4)'::GEOMETRY AS shape"
    with duckdb.connect() as connection:
        connection.execute(f"COPY ({query}) TO '{tmp_path}/a.parquet' (GEOPARQUET_VERSION 'NONE')")
        for source in (connection.sql(query), tmp_path / "a.parquet"):
            assert read_source(source).tracks == {"a": [(3, 4)]}


def test_column_name_does_not_swap_declared_axes():
    assert_points(read_source(make_frame().rename_geometry("lat_lon")))


def test_srid_overrides_axis_columns():
    assert read_text("trip_id,lon,lat,geom\na,1,2,SRID=4326;POINT (3 4)").tracks == {"a": [(3, 4)]}


def test_undeclared_point_ranks_between_known_and_partial_axis_names():
    assert read_text("trip_id,lon,lat,geom\na,1,2,POINT (3 4)").tracks == {"a": [(1, 2)]}
    assert read_text("trip_id,dest_lon,dest_lat,geom\na,1,2,POINT (3 4)").tracks == {"a": [(3, 4)]}


def test_null_geometry_falls_back_to_axis_columns():
    feature = {"type": "Feature", "geometry": None, "properties": {"trip_id": "a", "lon": 1, "lat": 2}}
    assert read_text(json.dumps(feature), "a.geojson").tracks == {"a": [(1, 2)]}


def test_explicit_axes_override_declared_geometry_with_note():
    result = read_source(make_frame(4301, lon=10.0, lat=50.0), lon="lon", lat="lat")
    assert result.tracks == {"a": [(10, 50)] * 3}
    assert "does not apply to lon and lat" in result.notes


def test_table_crs_applies_to_axes_of_any_schema():
    xy = make_frame(32654).get_coordinates()
    table = pa.table(ATTRIBUTES | {"x": xy["x"], "y": xy["y"]}, metadata={"crs": "EPSG:32654"})
    assert_points(read_source(table, planar=False))


def test_ais_missing_longitude_applies_to_geometry():
    frame = geopandas.GeoDataFrame({"mmsi": [1, 1]}, geometry=shapely.points([(7, 47), (181, 47)]), crs=4326)
    assert read_source(frame).reasons == {"out of range": 1}


def test_missing_explicit_geometry_column_raises():
    with pytest.raises(InputError, match="no column 'shape' for `geometry`"):
        read_source(make_frame(), geometry="shape:polyline6")

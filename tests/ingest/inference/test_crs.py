"""Coordinate systems of sources and queries. GeoPandas creates the inputs and the expected points."""

import json

import geopandas
import numpy as np
import pandas as pd
import pyarrow as pa
import pyproj
import pytest
import shapely

import contra_db
from contra_db.errors import InputError
from contra_db.ingest import reprojection
from tests.support.ingest_helpers import read_source, read_text, write_file

LINE = shapely.LineString([(11.99, 50), (11.995, 50.001), (12, 50)])


def make_frame(crs, id="a", line=LINE):
    return geopandas.GeoDataFrame({"id": [id]}, geometry=[line], crs=4326).to_crs(crs)


def get_expected_coordinates(crs, line=LINE):
    return pytest.approx(make_frame(crs, line=line).get_coordinates().to_numpy(), abs=1e-6, rel=0)


def make_geojson(crs_name):
    features = [{"type": "Feature", "properties": {}, "geometry": LINE.__geo_interface__}]
    crs = {"type": "name", "properties": {"name": crs_name}}
    return json.dumps({"type": "FeatureCollection", "crs": crs, "features": features})


@pytest.fixture(scope="module")
def utm_db():
    with contra_db.connect(":memory:") as db:
        db.load(make_frame(32632))
        yield db


def test_load_transforms_second_zone_to_first():
    result = read_source([make_frame(32632), make_frame(32633, "b")])
    assert (result.staged.planar, result.staged.crs) == (True, "EPSG:32632")
    assert np.array(result.tracks["b"]) == get_expected_coordinates(32632)


def test_reprojection_keeps_fixes_with_their_rows_across_batches(monkeypatch):
    monkeypatch.setattr(reprojection, "_BATCH_SIZE", 2)
    result = read_source(
        geopandas.GeoDataFrame(pd.concat([make_frame(3857), make_frame(3857, "b", LINE.reverse())]))
    )
    assert np.array(result.tracks["a"]) == get_expected_coordinates(4326)
    assert np.array(result.tracks["b"]) == get_expected_coordinates(4326, LINE.reverse())


@pytest.mark.slow
def test_later_sources_are_transformed_to_collection_crs(tmp_path):
    points = "".join(f'<trkpt lon="{x}" lat="{y}"/>' for x, y in [*LINE.coords, (0, 0), (12, 95)])
    with contra_db.connect(tmp_path / "a.duckdb") as db:
        db.load(make_frame(32632))
    with contra_db.connect(tmp_path / "a.duckdb") as db:
        db.load(make_frame(3857, "b"))
        report = db.load(write_file(tmp_path / "c.gpx", f"<gpx><trk><trkseg>{points}</trkseg></trk></gpx>"))
        assert report.set_aside == {"at (0, 0)": 1, "out of range": 1}
        assert db.info()["crs"] == "EPSG:32632"
        for id in "bc":
            assert db.distance("a", id, "hausdorff") < 1e-6


def test_distorting_projection_is_replaced_by_degrees():
    result = read_source(make_frame(3857))
    assert (result.staged.planar, result.staged.crs) == (False, None)
    assert np.array(result.tracks["a"]) == get_expected_coordinates(4326)
    result = read_source(make_frame(3857), planar=True)
    assert (result.staged.crs, np.array(result.tracks["a"])) == ("EPSG:3857", get_expected_coordinates(3857))
    assert not read_source(make_frame(32632), planar=False).staged.planar


@pytest.mark.parametrize(
    ("crs", "lon", "lat", "is_kept"),
    [
        (2263, -74, 40.7, True),  # in feet
        (31467, 9, 50, True),  # northing first, on another datum
        (3857, 103.8, 1.3, True),
        (32632, 25, 50, False),  # far outside its zone
        (4087, 12, 50, False),  # true from north to south only
        (4807, 2.3, 48.8, False),  # in grads from Paris
    ],
)
def test_projection_is_kept_only_without_distortion(crs, lon, lat, is_kept):
    line = shapely.LineString([(lon, lat), (lon + 0.01, lat + 0.01)])
    result = read_source(make_frame(crs, line=line))
    assert result.staged.crs == (f"EPSG:{crs}" if is_kept else None)
    assert np.array(result.tracks["a"]) == get_expected_coordinates(crs if is_kept else 4326, line)


def test_crs_is_read_from_every_kind_of_declaration(tmp_path):
    source = make_frame(32633)
    shape = shapely.set_srid(source.geometry[0], 32633)
    source.to_parquet(tmp_path / "a.parquet")
    source.to_file(tmp_path / "a.geojson")
    geojson = shape.__geo_interface__ | {"crs": {"type": "name", "properties": {"name": "EPSG:32633"}}}
    sources = [
        pa.table({"id": ["a"], "geom": [json.dumps(geojson)]}),
        tmp_path / "a.parquet",
        tmp_path / "a.geojson",
        write_file(tmp_path / "a.csv", f'id,geom\na,"SRID=32633;{shape.wkt}"'),
        write_file(tmp_path / "b.csv", f"id,geom\na,{shapely.to_wkb(shape, hex=True, include_srid=True)}"),
        pa.table({"id": ["a"], "geom": [shapely.to_wkb(shape, byte_order=0, include_srid=True)]}),
        pa.table(source.to_arrow(geometry_encoding="geoarrow")),
    ]
    for declaring_source in sources:
        assert np.array(read_source(declaring_source, planar=False).tracks["a"]) == get_expected_coordinates(
            4326
        )


def test_crs_without_code_is_stored():
    proj_string = "+proj=tmerc +lon_0=12 +lat_0=50 +datum=WGS84"
    assert pyproj.CRS(read_source(make_frame(proj_string)).staged.crs).equals(proj_string)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("EPSG:999999", "unknown coordinate system"),
        ("EPSG:4978", "no map of the Earth"),
        ("+proj=longlat +ellps=WGS84 +nadgrids=./shift.gsb", "refers to another file"),
    ],
)
def test_unusable_crs_requires_planar_option(name, message):
    content = make_geojson(name)
    with pytest.raises(InputError, match=f"{message}.*`planar=True`"):
        read_text(content, "a.geojson")
    result = read_text(content, "a.geojson", planar=True)
    assert result.staged.crs is None and "cannot be used" in result.notes


@pytest.mark.slow
def test_unusable_crs_is_rejected_by_existing_collection(db, tmp_path):
    db.load(make_frame(4326))
    with pytest.raises(InputError, match="unknown coordinate system"):
        db.load(write_file(tmp_path / "a.geojson", make_geojson("EPSG:999999")))


def test_degrees_declared_as_projected_are_rejected():
    line = shapely.LineString([(11.9901, 50.0001), (11.9902, 50.0002)])
    with pytest.raises(InputError, match="seems to hold degrees"):
        read_source(make_frame(4326, line=line).set_crs(32632, allow_override=True))


def test_mixed_srids_in_one_column_are_rejected():
    with pytest.raises(InputError, match="32632 and 32633"):
        read_text("geom\nSRID=32632;POINT(5e5 5e6)\nSRID=32633;POINT(5e5 5e6)")


@pytest.mark.slow
def test_queries_are_transformed_to_collection_crs(utm_db, tmp_path):
    other = make_frame(32633)
    other.to_file(tmp_path / "query.gpkg")
    queries = [
        other,
        other.geometry,
        f"SRID=4326;{LINE.wkt}",
        shapely.to_wkb(shapely.set_srid(other.geometry[0], 32633), include_srid=True),
        tmp_path / "query.gpkg",
        write_file(tmp_path / "query.csv", "lon,lat\n" + "".join(f"{x},{y}\n" for x, y in LINE.coords)),
        make_frame(32632).geometry[0].wkt,
    ]
    for query in queries:
        assert utm_db.distance("a", query, "hausdorff") < 1e-6
    assert utm_db.similar_many(other.geometry, measure="hausdorff")["distance"][0].as_py() < 1e-6


def test_geographic_query_is_rejected_by_planar_collection_without_crs():
    with contra_db.connect(":memory:") as db:
        db.load(pa.table({"x": [0, 100], "y": [0, 100]}))
        with pytest.raises(InputError, match="no known coordinate system"):
            db.similar(make_frame(4326).geometry)

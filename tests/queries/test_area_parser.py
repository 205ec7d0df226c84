"""The forms that areas can take, and the errors for invalid ones."""

import json

import geopandas
import pyarrow as pa
import pytest
import shapely

from contra_db.errors import ContraWarning, InputError
from tests.support.factories import make_fixes, to_rows
from tests.support.fixtures import make_database_fixture

WEST, EAST = shapely.box(9.0, 47.99, 9.01, 48.01), shapely.box(9.02, 47.99, 9.04, 48.01)
ZONES = geopandas.GeoDataFrame({"name": ["west", "east"]}, geometry=[WEST, EAST], crs=4326)

db = make_database_fixture(lambda: make_fixes({"a": [(9.005, 48), (9.03, 48)]}, planar=False))


def list_lengths(db, areas):
    return [(row[1], round(row[4])) for row in to_rows(db.find_visits(areas))]


@pytest.mark.parametrize(
    "area",
    [
        *(WEST, WEST.wkt, WEST.wkb, WEST.wkb_hex, shapely.to_geojson(WEST), WEST.__geo_interface__),
        *([WEST], shapely.force_3d(WEST), shapely.get_coordinates(WEST), ZONES.geometry[:1]),
        f"SRID=32632;{ZONES.to_crs(32632).geometry[0].wkt}",
    ],
)
def test_single_area_takes_every_form(db, area):
    assert list_lengths(db, area) == [("1", 372)]


@pytest.mark.parametrize(
    "convert",
    [
        lambda zones: zones.to_crs(3857).set_index("name"),
        lambda zones: pa.table(zones.to_crs(32632).to_arrow()),
        lambda zones: zones.to_wkt(),
        lambda zones: json.loads(zones.to_json()),
    ],
)
def test_table_gives_ids_and_a_crs(db, convert):
    assert list_lengths(db, convert(ZONES)) == [("west", 372), ("east", 744)]


@pytest.mark.parametrize("suffix", ["geojson", "gpkg", "shp", "fgb", "kml", "parquet", "csv"])
def test_file_gives_ids_and_a_crs(db, tmp_path, suffix):
    path = tmp_path / f"zones.{suffix}"
    if suffix == "csv":
        ZONES.to_wkt().to_csv(path, index=False)
    else:
        getattr(ZONES.to_crs(32632), "to_parquet" if suffix == "parquet" else "to_file")(path)
    assert list_lengths(db, str(path)) == [("west", 372), ("east", 744)]


def test_rows_with_one_id_are_one_area(db):
    halves = pa.table({"id": [7, 7, 8], "wkt": [WEST.wkt, shapely.box(9.01, 47, 9.02, 49).wkt, None]})
    assert list_lengths(db, halves) == [("7", 1116)]


def test_table_of_named_coordinates_is_a_layer_of_points(db):
    stations = pa.table({"name": ["from", "to"], "lat": [48.0, 48.0], "lon": [9.005, 9.03]})
    assert to_rows(db.count_flows(stations, within=50)) == [("from", "to", 1, None)]


@pytest.mark.parametrize(
    ("areas", "message"),
    [
        (
            "POLYGON((0 0, 2 2, 2 0, 0 2, 0 0))",
            r"`areas` is an invalid polygon: Self-intersection at \(1 1\)",
        ),
        ({"good": WEST, "bad": "POLYGON((0 0, 2 2, 2 0, 0 2, 0 0))"}, "The area 'bad' of `areas`"),
        ("POLYGON((0 0, 2 2, 2 0))", "Cannot read .* closed"),
        ("POLYGON((0 0, 2 2", "Cannot read"),
        ("POLYGON EMPTY", "is empty"),
        ("POLYGON((0 0, 2 nan, 2 0, 0 0))", "NaN"),
        ("POLYGON((0 0, 500000 5000000, 500000 0, 0 0))", "not in longitude and latitude"),
        ("POINT(9 48)", "positive `within`"),
        ("missing.geojson", "not a file, a table"),
        (None, "`areas` is None"),
    ],
)
def test_invalid_areas_are_refused(db, areas, message):
    with pytest.raises(InputError, match=message):
        db.find_visits(areas)


def test_find_crossings_refuses_a_polygon(db):
    with pytest.raises(InputError, match="`line` is a Polygon"):
        db.find_crossings(WEST)


def test_swapped_axes_cause_a_warning(db):
    with pytest.warns(ContraWarning, match="swap them"):
        assert not len(db.find_visits(shapely.box(47.99, 9.0, 48.01, 9.01)))

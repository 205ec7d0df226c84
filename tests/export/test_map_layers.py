"""Results with their geometries, as GeoPandas reads them."""

from itertools import cycle

import geopandas
import numpy as np
import pyarrow.csv
import pytest
import shapely

import contra_db
from contra_db.export.geoarrow import encode_wkb
from contra_db.geometry.tracks import Tracks, compute_offsets
from tests.support.factories import load_walks, make_fixes

UTM, ORIGIN = "EPSG:32632", np.array([500_000, 5_200_000])
ROAD = ORIGIN + np.array([(200, 0), (800, 0)])


def make_city_fixes():
    """In metres: six trips east along a road, six north, one that strays from the road and one that waits."""
    east = np.column_stack([np.arange(0, 1001, 50.0), np.zeros(21)])
    tracks = {f"east{n}": np.add(east, (0, n)) for n in range(6)}
    tracks |= {f"north{n}": east[:, ::-1] + (3000 + n, 0) for n in range(6)}
    tracks["stray"] = east + np.outer((east[:, 0] > 500) & (east[:, 0] < 800), (0, 150))
    tracks["waits"] = [(5000, 5000)] * 40 + [(5000 + 50 * step, 5000) for step in range(1, 9)]
    table = make_fixes(
        {id: ORIGIN + np.array(xy, float) for id, xy in tracks.items()}, times=True
    ).to_pandas()
    return geopandas.GeoDataFrame(
        table[["id", "time"]], geometry=geopandas.points_from_xy(table.x, table.y), crs=UTM
    )


@pytest.fixture(scope="module", params=[UTM, "EPSG:4326"])
def city(request, tmp_path_factory):
    """The database's path and its CRS."""
    path = tmp_path_factory.mktemp("layers") / "city.duckdb"
    with contra_db.connect(path) as db:
        db.load(make_city_fixes().to_crs(request.param), cell_size=40)
    return path, request.param


@pytest.fixture
def query_layer(city):
    """A function that runs a query on the city, and returns a GeoDataFrame in metres from ORIGIN."""
    path, crs = city
    road = geopandas.GeoSeries([shapely.LineString(ROAD)], crs=UTM).to_crs(crs)[0]

    def run_query(query):
        with contra_db.connect(path, read_only=True) as db:
            frame = geopandas.GeoDataFrame.from_arrow(query(db, road))
        assert frame.crs == crs and frame.geometry.name == frame.columns[-1] == "geom" and len(frame)
        return frame.set_geometry(frame.to_crs(UTM).translate(*-ORIGIN).rename("geom"))

    return run_query


def approx_metres(value, metres=0.1):
    return pytest.approx(np.array(value, float), abs=metres)


def test_similar_geometry_is_the_entire_trip(query_layer):
    for query in (
        lambda db, road: db.similar("east0", 3, measure="hausdorff", geometry=True),
        lambda db, road: db.similar_many(["east0"], 3, measure="hausdorff", geometry=True),
    ):
        assert query_layer(query).bounds.to_numpy() == approx_metres([(0, n, 1000, n) for n in (1, 2, 3)])


def test_passes_and_overlaps_geometry_is_a_subtrajectory(query_layer):
    passes = query_layer(lambda db, road: db.passes(road, 20, geometry=True))
    assert passes.bounds.to_numpy() == approx_metres([(200, n, 800, n) for n in range(6)], 1)
    overlaps = query_layer(
        lambda db, road: db.overlaps(road, 20, 200, where="traj_id = 'stray'", geometry=True)
    )
    assert overlaps.bounds.to_numpy() == approx_metres([(200, 0, 500, 0)], 40)


def test_stops_geometry_is_a_point(query_layer):
    stops = query_layer(lambda db, road: db.stops(20, geometry=True))
    assert stops.geom_type.tolist() == ["Point"] and stops.get_coordinates().to_numpy() == approx_metres(
        [(5000, 5000)]
    )


def test_cluster_geometry_is_the_trip_or_the_mean_line(query_layer):
    members = query_layer(lambda db, road: db.cluster(geometry=True)).set_index("traj_id")
    assert len(members) == 14 and members.geom["north2"].bounds == approx_metres((3002, 0, 3002, 1000))
    routes = query_layer(lambda db, road: db.clustering(where="traj_id <> 'stray'", geometry=True).clusters)
    assert np.array(sorted(routes.bounds.values.tolist())) == approx_metres(
        [(0, 2.5, 1000, 2.5), (3002.5, 0, 3002.5, 1000)], 3
    )


def test_deviations_geometry_is_the_excursion(query_layer):
    where = "traj_id IN ('stray', 'east1')"
    deviations = query_layer(
        lambda db, road: db.deviations("east0", 20, where=where, geometry=True)
    ).set_index("traj_id")
    assert (
        deviations.geom["stray"].bounds == approx_metres((500, 10, 800, 150), 15)
        and deviations.geom["east1"] is None
    )


def test_encounters_and_busiest_geometry_is_a_line(query_layer):
    encounters = query_layer(
        lambda db, road: db.encounters(1.5, id="east0", where="traj_id <> 'stray'", geometry=True)
    )
    assert encounters.bounds.to_numpy() == approx_metres([(0, 0.5, 1000, 0.5)], 0.6)
    busiest = query_layer(lambda db, road: db.busiest(3, 20, 200))
    assert busiest.geometry.length.to_numpy() == pytest.approx(busiest["length"], rel=0.01)


@pytest.mark.slow
def test_cli_adds_geometry_for_a_layer_file(city, cli):
    path, crs = city
    suffixes = cycle(["geojson", "geoparquet", "gpkg"][:: 1 if crs == UTM else -1])
    for command, *arguments in [
        ("similar", "east0"),
        ("passes", "east0", "--within", 20),
        ("overlaps", "east0"),
        ("stops", "--within", 20),
        ("encounters", "--within", 3),
        ("busiest",),
        ("cluster",),
        ("cluster", "--summary"),
        ("deviations",),
        ("sql", "FROM contra_trajectories"),
    ]:
        file = f"{command}.{next(suffixes)}"
        code, _, messages = cli(command, path, *arguments, "-o", file)
        assert code == 0, messages
        layer = geopandas.read_parquet(file) if file.endswith("parquet") else geopandas.read_file(file)
        assert layer.crs == crs and layer.geometry.notna().any(), command
        table = pyarrow.csv.read_csv(pyarrow.py_buffer(cli(command, path, *arguments)[1].encode()))
        assert len(layer) == len(table) and set(table.column_names) - {"geom"} < set(layer.columns)


def test_cli_table_truncates_geometry(city, cli):
    row = cli("busiest", city[0], "-k", 1, "--within", 20, "--format", "table")[1].splitlines()[-1]
    assert "LINESTRING (" in row and len(row) < 100


def test_empty_planar_result_is_a_layer_without_crs(db):
    load_walks(db, 5)
    frame = geopandas.GeoDataFrame.from_arrow(db.similar("t1", where="false", geometry=True))
    assert frame.crs is None and frame.empty


def test_encode_wkb_is_readable_by_shapely():
    xy = np.array([(1, 2), (3, 4), (5, 6), (179, 0), (-179, 2), (179, 4), (-170, 5), (-171, 6)], float)
    wkb = encode_wkb(Tracks(xy, compute_offsets([1, 0, 2, 3, 0, 2, 0]), planar=False)).to_pylist()
    assert shapely.to_wkt(shapely.from_wkb(wkb)).tolist() == [
        "POINT (1 2)",
        None,
        "LINESTRING (3 4, 5 6)",
        "MULTILINESTRING ((179 0, 180 1), (-180 1, -179 2, -180 3), (180 3, 179 4))",
        None,
        "LINESTRING (-170 5, -171 6)",
        None,
    ]


@pytest.mark.parametrize("region", ["plane", "city", "date line"])
def test_cell_geometries_cover_the_trip_without_overlap(db, region):
    track = load_walks(db, 3, region)["t0"]
    cells = geopandas.GeoDataFrame.from_arrow(
        db.sql("FROM contra_cells WHERE traj_id = 't0'").to_arrow_table()
    )
    assert shapely.intersects_xy(cells.union_all(), *track.T).all()
    assert cells.union_all().area == pytest.approx(cells.area.sum())
    if region == "city":
        metres = cells.set_crs(4326).to_crs(32629)
        assert metres.area.to_numpy() == pytest.approx(100**2, rel=0.01)

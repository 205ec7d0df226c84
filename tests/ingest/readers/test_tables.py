"""Parquet files and tables in memory, with the geometry columns that they declare."""

import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyproj
import pytest
import shapely

from contra_db.errors import InputError
from tests.support.ingest_helpers import read_source, write_file
from tests.support.source_files import FIXES, TIMES, TRACK, make_line_frame, make_point_frame, round_tracks


class WkbType(pa.ExtensionType):
    """GeoArrow's WKB type, as geoarrow-pyarrow defines it."""

    def __init__(self, crs=None):
        self.crs = crs
        super().__init__(pa.binary(), "geoarrow.wkb")

    def __arrow_ext_serialize__(self):
        return json.dumps({"crs": self.crs} if self.crs else {}).encode()

    @classmethod
    def __arrow_ext_deserialize__(cls, storage_type, serialized):
        return cls(json.loads(serialized).get("crs"))


@pytest.fixture
def registered_wkb_type():
    pa.register_extension_type(WkbType())
    yield
    pa.unregister_extension_type("geoarrow.wkb")


def make_utm_table(crs):
    """Return TRACK in UTM zone 32, in a column whose type declares `crs`."""
    wkb = pa.array(make_line_frame().to_crs(32632).geometry.to_wkb(), pa.binary())
    return pa.table({"id": ["b"], "path": pa.ExtensionArray.from_storage(WkbType(crs), wkb)})


def write_parquet(table, path, **metadata):
    """Write `table` with Parquet's GEOMETRY type, and without the Arrow schema."""
    with pq.ParquetWriter(path, table.schema, store_schema=False) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata(metadata)
    return path


def assert_utm_track(source, **options):
    assert round_tracks(read_source(source, planar=False, **options)) == {"b": TRACK}


@pytest.mark.parametrize(
    "crs", ["EPSG:32632", "srid:32632", "projjson:utm", pyproj.CRS(32632).to_json_dict()]
)
def test_parquet_geometry_type_declares_the_crs(tmp_path, crs):
    assert_utm_track(
        write_parquet(make_utm_table(crs), tmp_path / "a.parquet", utm=pyproj.CRS(32632).to_json())
    )


@pytest.mark.parametrize(
    ("crs", "metadata", "message"),
    [
        ("projjson:utm", {}, "utm"),
        ("EPSG:999999", {}, "999999"),
        ("EPSG:32632", {"geo": "{"}, "geometry metadata"),
    ],
)
def test_unusable_parquet_crs_raises_an_error(tmp_path, crs, metadata, message):
    with pytest.raises(InputError, match=message):
        read_source(write_parquet(make_utm_table(crs), tmp_path / "a.parquet", **metadata))


def test_geoarrow_metadata_in_parquet_declares_the_crs(tmp_path):
    table = pa.table(make_line_frame().to_crs(32632).to_arrow(geometry_encoding="geoarrow"))
    pq.write_table(table, tmp_path / "a.parquet")
    assert_utm_track(tmp_path)


def test_registered_geoarrow_type_declares_the_crs(tmp_path, registered_wkb_type):
    table = make_utm_table("EPSG:32632")
    pq.write_table(table, tmp_path / "a.parquet")
    make_line_frame().to_crs(32632).to_file(tmp_path / "a.gpkg")
    for source in (table, table.to_pandas(types_mapper=pd.ArrowDtype), *tmp_path.iterdir()):
        assert_utm_track(source)


def test_each_geometry_column_has_its_own_crs(tmp_path):
    frame = make_line_frame()
    frame.insert(0, "planned", frame.geometry.to_crs(32632))
    frame = frame.set_geometry([shapely.LineString([(1, 2), (3, 4)])], crs=4326)
    frame.to_parquet(tmp_path / "a.parquet")
    for source in (frame, tmp_path):
        assert read_source(source).tracks == {"b": [(1, 2), (3, 4)]}
    for source in (frame, tmp_path, pd.DataFrame(frame), pa.table(frame.to_arrow())):
        assert_utm_track(source, geometry="planned")


def test_without_a_primary_geometry_the_name_decides():
    frame = make_line_frame()
    frame.insert(0, "depot", frame.set_geometry([shapely.Point(1, 2)], crs=4326).geometry)
    assert read_source(pa.table(frame.to_arrow())).tracks == {"b": TRACK}


def test_columns_option_preserves_the_declared_crs(tmp_path):
    frame = make_line_frame().to_crs(32632)
    frame.to_parquet(tmp_path / "a.parquet")
    for source in (frame, tmp_path):
        assert_utm_track(source, columns="id,course")


def test_geoarrow_polygons_are_rejected(tmp_path):
    areas = make_line_frame().set_geometry([shapely.box(1, 2, 3, 4)])
    areas.to_parquet(tmp_path / "a.parquet", geometry_encoding="geoarrow")
    for source in (tmp_path, pa.table(areas.to_arrow(geometry_encoding="geoarrow"))):
        assert read_source(source).reasons == {"not a line or a point": 1}


def test_corrupt_parquet_page_error_names_the_file(tmp_path):
    for name in ("a", "bad"):
        pq.write_table(pa.table({"x": range(999), "y": range(999)}), tmp_path / f"{name}.parquet")
    content = (tmp_path / "bad.parquet").read_bytes()
    write_file(tmp_path / "bad.parquet", content[:4] + b"\xff" * 500 + content[504:])
    with pytest.raises(InputError, match=r"bad\.parquet"):
        read_source(tmp_path)


def test_single_point_multipoints_are_fixes():
    result = read_source(make_point_frame().set_geometry([shapely.MultiPoint([point]) for point in TRACK]))
    assert (result.tracks, result.times) == ({"Zoë": TRACK}, TIMES)


def test_geoseries_index_gives_ids_or_times():
    assert read_source(make_line_frame().set_index(pd.Index(["north"])).geometry).tracks == {"north": TRACK}
    assert read_source(make_point_frame().geometry.iloc[[2, 0, 1]]).tracks == {
        "table": [TRACK[2], *TRACK[:2]]
    }
    result = read_source(make_point_frame().set_index("t").geometry)
    assert (result.tracks, result.times) == ({"table": TRACK}, TIMES)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Missing optional", "ignore:Time zone information", "ignore:The inplace")
def test_movingpandas_trajectories_give_ids_and_times():
    import movingpandas  # pytest would resolve a lazy import while it collects this module

    fixes = pd.concat([make_point_frame().assign(walk=name, timestamp="noon") for name in "ab"])
    result = read_source(
        movingpandas.TrajectoryCollection(fixes, "walk", obj_id_col="id", t="t"), keep="timestamp"
    )
    assert (result.tracks, result.times) == ({"a": TRACK, "b": TRACK}, TIMES * 2)
    assert result.rows[0]["timestamp"] == "noon"
    fixes = pd.DataFrame([(x, y, time[:-1]) for x, y, time in FIXES], columns=["e", "n", "when"])
    result = read_source(movingpandas.Trajectory(fixes, 7, t="when", x="e", y="n"))
    assert (result.tracks, result.times) == ({"7": TRACK}, TIMES)

"""In every format, an attribute may have a name that a reader or the staging query also uses."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.ingest_helpers import read_source
from tests.support.source_files import TIMES, TRACK, make_point_frame

INTERNAL_NAMES = [
    "c0", "c1", "k0", "_file", "_row", "_fault", "_x", "_id", "_place", "surplus", "source_index", "source",
    "filename", "file_index", "file_row_number", "rowid", "step",
]  # fmt: skip
POSITION_NAMES = [
    "lon",
    "lat",
    "x",
    "y",
    "dest_lat",
    "dest_lon",
    "geometry",
    "wkt",
    "OGC_FID",
    "wkb_geometry",
]


def assert_attributes_are_kept(source, names):
    result = read_source(source, keep=names)
    assert (result.tracks, result.times) == ({"Zoë": TRACK}, TIMES)
    assert [result.rows[0][name] for name in result.staged.kept] == [f"value of {name}" for name in names]


@pytest.mark.parametrize("format_name", ["csv", "json", "parquet", "parquet files", "arrow", "pandas"])
def test_table_attributes_may_have_internal_names(tmp_path, format_name):
    frame = make_point_frame()
    attributes = {name: f"value of {name}" for name in INTERNAL_NAMES}
    frame = (
        frame.get_coordinates().set_axis(["lon", "lat"], axis=1).assign(id=frame["id"], t=TIMES, **attributes)
    )
    source = {"arrow": pa.table(frame), "pandas": frame}.get(format_name, tmp_path)
    if format_name == "parquet files":
        frame[:2].to_parquet(tmp_path / "a.parquet", index=False)
        frame[2:].to_parquet(tmp_path / "b.parquet", index=False)
    elif source is tmp_path:
        options = {"orient": "records"} if format_name == "json" else {"index": False}
        getattr(frame, f"to_{format_name}")(tmp_path / f"a.{format_name}", **options)
    assert_attributes_are_kept(source, INTERNAL_NAMES)


@pytest.mark.parametrize("suffix", ["geojson", "gpkg", "fgb", "kml", "parquet", ""])
def test_attributes_never_replace_the_declared_geometry(tmp_path, suffix):
    names = POSITION_NAMES + INTERNAL_NAMES
    frame = make_point_frame().rename_geometry("where").assign(t=TIMES, **{n: f"value of {n}" for n in names})
    if suffix == "parquet":
        frame.to_parquet(tmp_path / "a.parquet")
    elif suffix:
        frame.to_file(tmp_path / f"a.{suffix}", **{"driver": "KML"} if suffix == "kml" else {})
    assert_attributes_are_kept(tmp_path if suffix else frame, names)


def test_arrow_and_parquet_attributes_may_differ_only_in_case(tmp_path):
    table = pa.table(make_point_frame().to_crs(32632).to_arrow()).add_column(0, "Geometry", [["a"] * 3])
    pq.write_table(table, tmp_path / "a.parquet")
    for source in (table, tmp_path):
        result = read_source(source)
        assert (list(result.tracks), result.staged.crs) == (["Zoë"], "EPSG:32632")

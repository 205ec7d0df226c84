"""Exports hold each fix's kept values and the recorded pauses."""

import csv

import gpxpy
import pyarrow as pa
import pytest

import contra_db
from contra_db.export.trajectories import FORMATS
from tests.support.factories import dump_collection, execute_sql
from tests.support.feeds import make_meridian_feed

COLUMNS = {
    "elevation": [1000.25, None, 1e-5, 1900.0, 3.0, 3.0],
    "heart_rate": [None, 91, 92, 93, 80, 80],
    "note": ["<a & b>", None, '=1,"x"', "z", "same", "same"],
    "taxi": ["007"] * 4 + ["8"] * 2,
    "after_pause": [False, False, True, False, False, False],
}
VALUES = (
    "SELECT traj_id, seq, elevation::DOUBLE, heart_rate::INTEGER, note, taxi FROM contra_points ORDER BY ALL"
)
GAPS = "SELECT traj_id, seq FROM contra_steps WHERE is_gap"


def make_export_table(name, metres, **columns):
    """Return one trip with the header of an export, in which a load reads `after_pause`."""
    fixes = make_meridian_feed(metres, seconds=30)
    ids = [name] * len(metres)
    return pa.table(
        {"traj_id": ids, "object_id": ids, "seq": range(len(metres))}
        | {column: fixes[column] for column in ("time", "lon", "lat")}
        | columns
    )


@pytest.fixture(scope="module")
def source():
    fixes = [
        make_export_table("a", [0, 200, 400, 600], **{name: values[:4] for name, values in COLUMNS.items()}),
        make_export_table("b", [5000, 5200], **{name: values[4:] for name, values in COLUMNS.items()}),
    ]
    with contra_db.connect() as db:
        db.load(fixes)
        assert execute_sql(db, GAPS) == [("a", 1)]
        yield db


@pytest.mark.parametrize("format", FORMATS)
def test_export_loads_back_with_values_and_pauses(source, db, tmp_path, format):
    source.export(path := tmp_path / f"trips.{format}")
    report = db.load(path)
    assert sorted(report.kept) == ["elevation", "heart_rate", "note", "taxi"]
    assert execute_sql(db, VALUES) == execute_sql(source, VALUES)
    assert execute_sql(db, GAPS) == [("a", 1)]


def test_gpx_has_standard_elements_for_other_programs(source, tmp_path):
    source.export(path := tmp_path / "trips.gpx")
    segments = gpxpy.parse(path.read_text()).tracks[0].segments
    assert [[point.elevation for point in segment.points] for segment in segments] == [
        [1000.25, None],
        [1e-5, 1900],
    ]
    assert segments[1].points[0].extensions[0].findtext("{*}hr") == "92"


def test_simplified_export_has_the_values_of_the_remaining_fixes(db, tmp_path):
    after_pause = [index == 3 for index in range(6)]
    db.load(make_export_table("b", range(0, 1200, 200), level=range(6), after_pause=after_pause))
    db.load(make_export_table("a", [0, 200, 400], level=[7] * 3))
    db.export(path := tmp_path / "trips.csv", simplify_tolerance=5)
    with path.open() as file:
        rows = [(int(row["level"]), row["after_pause"] == "true") for row in csv.DictReader(file)]
    assert rows == [(7, False), (7, False), (0, False), (2, False), (3, True), (5, False)]


@pytest.mark.parametrize("format", ["csv", "geojson"])
def test_export_with_renamed_columns_reloads_without_changes(db, tmp_path, format):
    fixes = make_meridian_feed([0, 200])
    for name in ("times", "seq", "pauses", "level", "level_values"):
        fixes = fixes.append_column(name, [[f"{name} 0", f"{name} 1"]])
    db.load(fixes, keep="times,seq,pauses,level,level_values", time="time")
    db.export(path := tmp_path / f"trips.{format}")
    before = dump_collection(db)
    assert db.load(path).not_kept == []
    assert dump_collection(db) == before


@pytest.mark.parametrize("format", ["geojson", "gpkg", "gpx"])
def test_varying_nested_values_load_back_as_json(db, tmp_path, format):
    db.load(make_export_table("a", [0, 200], tags=[[1, 2], [3]], state=[{"k": 'a"b'}, {"k": "c"}]))
    db.export(path := tmp_path / f"trips.{format}")
    with contra_db.connect() as copy:
        copy.load(path)
        actual = execute_sql(copy, "SELECT tags, state FROM contra_points ORDER BY seq")
    assert actual == [("[1,2]", '{"k":"a\\"b"}'), ("[3]", '{"k":"c"}')]

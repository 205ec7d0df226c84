"""Tables of fixes: their kept columns, and their round trip through `load`."""

from datetime import datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import contra_db
from contra_db.export.tables import write_rows
from tests.support.factories import execute_sql, to_rows

SECONDS = np.array([*range(0, 601, 60), *range(1800, 2401, 60)])  # with a gap of 20 minutes


def make_source(origin, unit, crs):
    """Return two trips of one taxi."""
    seconds = np.concatenate([SECONDS, SECONDS + 6000])
    columns = {
        "trip_id": np.repeat(["007", "b#1"], len(SECONDS)),
        "taxi_id": ["cab"] * len(seconds),
        "time": (1_700_000_400 + seconds).astype("datetime64[s]"),
        "x": origin[0] + unit * seconds * 5.123456,
        "y": origin[1] + unit * seconds * 1.654321,
        "fuel": 50 - seconds / 512,
        "state": np.where(seconds % 6000 < 300, "free", "hired"),
    }
    return pa.table(columns, metadata={"crs": crs})


SOURCES = {
    "geographic": make_source((-8.6, 41.1), 1e-5, "EPSG:4326"),
    "projected": make_source((500_000, 5_500_000), 1, "EPSG:32632"),
    "planar": make_source((0, 0), 1, 'LOCAL_CS["Plane"]'),
    "planar like degrees": make_source((-8.6, 41.1), 1e-5, 'LOCAL_CS["Plane"]'),
}


@pytest.mark.parametrize(
    ("system", "format"),
    [
        *((system, None) for system in SOURCES),
        *(("projected", "parquet"), ("geographic", "parquet"), ("geographic", "csv"), ("planar", "csv")),
    ],
)
def test_table_of_fixes_loads_back_without_options(db, tmp_path, system, format):
    db.load(SOURCES[system], keep="fuel,state", planar=system != "geographic")
    source = table = db.resample_trips("5m")
    assert table.column_names == ["traj_id", "object_id", "t", "x", "y", "fuel", "state", "after_pause"]
    if format:
        write_rows(table, source := tmp_path / f"fixes.{format}")
    with contra_db.connect() as copy:
        copy.load(source)
        assert (copy.planar, copy.crs) == (db.planar, db.crs)
        assert (
            copy.resample_trips("5m").cast(table.schema) == table
        )  # the kept columns of a CSV file are text
    assert set(table["object_id"].to_pylist()) == {"cab"}
    assert table["after_pause"].to_pylist() == [False, False, False, True, False, False] * 2


def test_kept_columns_are_linear_or_previous_in_python_and_sql(db):
    kept = {
        "height": pa.array([1, 2, None], pa.float32()),
        "rate": [60, 70, 80],
        "note": ["a'b, {c}\\", "NULL", None],
        "fare": [Decimal("1.50"), Decimal("2.50"), Decimal("3.00")],
        "due": [datetime(2024, 5, day) for day in (1, 2, 3)],
        "x": [0.5, 1.5, float("inf")],
    }
    times = np.array([0, 100, 200], "datetime64[s]")
    db.load(
        pa.table({"id": ["a"] * 3, "time": times, "lon": [9, 9.01, 9.02], "lat": [0.0] * 3} | kept),
        keep=list(kept),
    )
    table = db.resample_trips(50)
    assert table.column_names[5:] == ["height", "rate", "note", "fare", "due", "source_x"]
    assert table["height"].to_pylist() == [1, 1.5, 2, None, None]
    assert table["source_x"].to_pylist() == [0.5, 1, 1.5, float("inf"), float("inf")]
    for name in "rate", "note", "fare", "due":
        assert table[name].to_pylist() == [kept[name][index] for index in (0, 0, 1, 1, 2)]
    assert execute_sql(db, "FROM contra_resample_trips(50)") == to_rows(table)
    assert db.sql("FROM contra_resample_trips(50)").to_arrow_table().schema == table.schema

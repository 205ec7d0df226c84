"""Loads of sources with heights, accuracies and recorded pauses, and the queries that depend on them."""

import pyarrow as pa
import pytest

from tests.support.cache_policy import query_both_sources
from tests.support.ingest_helpers import write_file
from tests.support.source_files import make_feature, make_geojson, make_gpx


def make_segment(indices):
    points = (
        f'<trkpt lon="9.20{index}" lat="48.7"><time>2025-05-12T00:00:{index}0Z</time></trkpt>'
        for index in indices
    )
    return f"<trkseg>{''.join(points)}</trkseg>"


def make_phone_fixes(accuracies, start=0):
    indices = range(start, start + len(accuracies))
    return pa.table(
        {
            "id": ["phone"] * len(indices),
            "time": [1_700_000_000 + 120 * index for index in indices],
            "lon": [9.2 + 1e-4 * index for index in indices],
            "lat": [48.7] * len(indices),
            "accuracy": accuracies,
        }
    )


def test_passes_do_not_cross_a_recorded_pause(db, tmp_path):
    segments = {"a": [range(6)], "b": [range(3), range(3, 6)], "c": [range(6)], "d": [range(5), [5]]}
    for name, parts in segments.items():
        db.load(
            write_file(tmp_path / f"{name}.gpx", make_gpx(f"<trk>{''.join(map(make_segment, parts))}</trk>"))
        )
    db.delete(["a"])
    line = "LINESTRING (9.201 48.7, 9.204 48.7)"
    assert query_both_sources(db, lambda: sorted(db.passes(line, within=10)["traj_id"].to_pylist())) == [
        "c",
        "d",
    ]


@pytest.mark.parametrize("batch_size", [1, 2, 5])
def test_inaccurate_fixes_do_not_depend_on_the_batches(db, batch_size):
    accuracies = [1800, 1800, 12, 12, 12]
    for start in range(0, 5, batch_size):
        db.load(make_phone_fixes(accuracies[start : start + batch_size], start))
    assert db.sql("SELECT reason FROM contra_rejects").fetchall() == [("inaccurate",)] * 2


def test_track_that_is_coarse_throughout_loses_no_fix(db):
    assert db.load(make_phone_fixes([900, 1800, 3000, 1200, 1800])).stored == 5


def test_later_loads_keep_heights_and_not_a_column_of_their_name(db, tmp_path):
    line = {"type": "LineString", "coordinates": [[9.2, 48.7, 1], [9.3, 48.7, 2]]}
    for name in "ab":
        report = db.load(
            write_file(tmp_path / f"{name}.json", make_geojson(make_feature(line, id=name, elevation=99)))
        )
        assert report.kept == ["elevation"]
    assert db.sql("SELECT elevation FROM contra_points ORDER BY traj_id, seq").fetchall() == [(1,), (2,)] * 2

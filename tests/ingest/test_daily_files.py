"""The object that files named by their date share."""

import numpy as np
import pyarrow.csv
import pytest

from contra_db.ingest.daily_files import find_daily_objects
from tests.support.factories import execute_sql
from tests.support.feeds import make_meridian_feed


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/data/ann/2024-05-06.gpx", "ann"),
        ("/data/ann/2024/05/20240506.csv.gz", "ann"),
        ("/data/007/2024-05/phone_2024_05_06.csv", "007/phone"),
        ("/data/ann/ride.gpx", None),
        ("/data/ships/120240506.csv", None),
        ("/data/ships/20241306.csv", None),
    ],
)
def test_object_is_named_by_directory_and_prefix(path, expected):
    assert find_daily_objects([path], {}) == [expected]


def test_equal_directory_names_stay_separate_objects():
    ann, bob = "/ann/log/2024-05-06.csv", "/bob/log/2024-05-07.csv"
    assert find_daily_objects([ann, bob], {}) == ["ann/log", "bob/log"]
    assert find_daily_objects([ann, bob], {"/ann/log/2024-05-01.csv": "log"}) == ["log", "bob/log"]


def write_day(directory, day, suffix):
    """Write a round trip from home."""
    table = make_meridian_feed(np.array([0, 1, 2, 1, 0]) * 900, 60, first=86_400 * day).drop(["id"])
    path = directory / f"2023-11-{14 + day}.{suffix}"
    if suffix == "csv":
        pyarrow.csv.write_csv(table, path)
    else:
        template = '<trkpt lat="{lat}" lon="{lon}"><time>{time:%FT%TZ}</time></trkpt>'
        points = "".join(template.format(**row) for row in table.to_pylist())
        path.write_text(f"<gpx><trk><name>Log</name><trkseg>{points}</trkseg></trk></gpx>")
    return path


@pytest.mark.parametrize("suffix", ["csv", "gpx"])
def test_stops_include_the_nights_between_daily_files(db, tmp_path, suffix):
    (directory := tmp_path / "ann").mkdir()
    for day in range(2):
        write_day(directory, day, suffix)
    db.load(directory)
    db.load(write_day(directory, 2, suffix))
    assert execute_sql(db, "SELECT DISTINCT object_id FROM contra_trajectories") == [("ann",)]
    assert db.stops()["traj_id"].to_pylist() == ["2023-11-14", "2023-11-15"]

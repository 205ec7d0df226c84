"""The scan of tracks yields the same trips from the file and from memory."""

import duckdb
import numpy as np
import pytest

import contra_db
from contra_db.collection.cache import CachePolicy, DataSource
from contra_db.errors import VersionChanged
from contra_db.queries import track_scan
from contra_db.queries.track_scan import TimeWindow, TrackScan, build_shard_index, get_time_ranges
from tests.reference.encounters import make_scene_table
from tests.support.cache_policy import force_source, use_policy
from tests.support.factories import make_fixes

SECOND = 1_000_000
TRIPS = {
    f"t{number}": [(100 * number, 0, 10 * number), (100 * number, 50, 10 * number + 20)]
    for number in range(6)
}


@pytest.fixture(scope="module")
def scanned_db():
    """Two loads of timed trips, one untimed trip, and a deleted trip."""
    with contra_db.connect() as db:
        db.load(make_scene_table(dict(list(TRIPS.items())[:4]), epoch=0), cell_size=10)
        db.load(make_scene_table(dict(list(TRIPS.items())[4:]), epoch=0))
        db.load(make_fixes({"untimed": [(0, 0), (1, 1), (2, 2)]}))
        db.delete("t1")
        yield db


def scan_trips(snapshot, **options):
    """Return each scanned trip's coordinates by id, and check the batch's other fields against them."""
    scan, trips, positions = TrackScan(snapshot, get_time_ranges, with_object_ids=True, **options), {}, {}
    for batch in scan:
        for row in batch.get_selected_rows():
            traj_id = batch.ids[row].as_py()
            assert traj_id not in trips and batch.object_ids[row].as_py() == traj_id
            assert traj_id == "untimed" or batch.index[0][row] == TRIPS[traj_id][0][2] * SECOND
            trips[traj_id], positions[traj_id] = batch.tracks[row].tolist(), batch.positions[row]
    assert snapshot.get_positions(list(positions)).tolist() == list(positions.values())
    assert scan.count_fixes() == sum(map(len, trips.values()))
    return trips


@pytest.mark.parametrize("source", DataSource)
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "t0 t2 t3 t4 t5 untimed"),
        ({"where": "traj_id IN ('t1', 't3', 't5')"}, "t3 t5"),
        ({"where": "false"}, ""),
        ({"time_window": TimeWindow()}, "t0 t2 t3 t4 t5"),
        ({"time_window": TimeWindow(20 * SECOND, 40 * SECOND)}, "t0 t2 t3 t4"),
        ({"time_window": TimeWindow(20 * SECOND, 40 * SECOND, 10 * SECOND), "where": "traj_id > 't2'"}, "t3"),
        ({"time_window": TimeWindow(min_duration=20 * SECOND + 1)}, ""),
    ],
)
def test_scan_yields_each_selected_trip_once(scanned_db, monkeypatch, source, options, expected):
    monkeypatch.setattr(track_scan, "_MIN_BATCH_FIXES", 2)
    monkeypatch.setattr(track_scan, "_FILE_BATCH_FIXES", 2)
    with force_source(scanned_db, source, build_shard_index):
        trips = scanned_db._collection.run_on_snapshot(lambda snapshot: scan_trips(snapshot, **options))
    assert sorted(trips) == expected.split()
    assert all(trips[name] == [[x, y] for x, y, _ in TRIPS[name]] for name in trips.keys() & TRIPS.keys())


def test_scan_of_the_file_skips_trips_outside_the_box(scanned_db):
    def scan_ids(snapshot):
        box = np.array([250.0, 0, 0]), np.array([450.0, 10, 0])
        batches = TrackScan(snapshot, get_time_ranges).map_batches(
            lambda batch: batch.ids.to_pylist(), "", box
        )
        return sorted(traj_id for ids in batches for traj_id in ids)

    with force_source(scanned_db, DataSource.FILE, build_shard_index):
        assert scanned_db._collection.run_on_snapshot(scan_ids) == ["t3", "t4"]


def test_scan_of_the_file_detects_a_write_after_its_snapshot(db):
    db.load(make_scene_table(TRIPS, epoch=0))
    with force_source(db, DataSource.FILE, build_shard_index):
        scan = db._collection.run_on_snapshot(lambda snapshot: TrackScan(snapshot, get_time_ranges, "true"))
    db.delete("t0")
    with pytest.raises(VersionChanged):
        list(scan)


def test_scan_in_sql_sees_an_open_transaction_under_the_file_policy():
    with duckdb.connect() as connection:
        db = contra_db.register(connection)
        connection.begin()
        db.load(make_scene_table(TRIPS, epoch=0))
        with use_policy(db, CachePolicy.ALWAYS_FILE):
            query = "SELECT traj_id FROM contra_passes('LINESTRING(200 0, 200 50)', 1)"
            assert connection.sql(query).fetchall() == [("t2",)]

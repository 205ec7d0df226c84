"""`load(sync=True)` equals a first load of the source, and rewrites only the trips that differ."""

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

import contra_db
from tests.support.factories import dump_collection, execute_sql, load_walks, make_fixes, make_walks

pytestmark = pytest.mark.slow


def make_rows(rng):
    """Return the rows of eight cabs, each of which drives three trips that are an hour apart."""
    return [
        {
            "cab": f"c{cab}",
            "time": 1_700_000_000 + step // 6 * 3600 + step * 30,
            "lon": 10 + step / 500 + rng.normal(0, 1e-4),
            "lat": 50 + cab / 100,
            "occupied": step // 4 % 2,
            "speed": float(step),
        }
        for cab in range(8)
        for step in range(18)
    ]


def change_rows(rows, rng):
    """Apply one change of each kind to random rows."""
    moved, spiked, invalid, revalued, swapped, retimed, repeated, dropped = (
        rows[index] for index in rng.choice(len(rows), 8, replace=False)
    )
    moved["lat"], spiked["lon"], invalid["lat"] = moved["lat"] or 50 + 1e-5, 11.0, None
    moved["lon"] += 1e-5
    revalued["speed"], swapped["speed"] = swapped["speed"], None
    retimed["time"] += 30
    removed_cab = rows[rng.integers(len(rows))]["cab"]
    added = [dict(repeated), *(row | {"cab": f"{removed_cab}x"} for row in rows[:7])]
    return [row for row in rows if row is not dropped and row["cab"] != removed_cab] + added


def dump_all(db):
    return [*dump_collection(db), execute_sql(db, "FROM contra_rejects ORDER BY ALL")]


def read_trips(db):
    query = """SELECT traj_id, any_value(_place), list(point::VARCHAR ORDER BY seq)
               FROM contra_points AS point JOIN (SELECT traj_id, _place FROM _contra_trips) USING (traj_id)
               GROUP BY traj_id"""
    return {traj_id: (slot, points) for traj_id, slot, points in execute_sql(db, query)}


@pytest.mark.parametrize(
    "rules", [{}, {"split_gap": "15m", "min_points": 3}, {"split_on": "occupied"}, {"time": "none"}]
)
def test_sync_equals_a_first_load(db, rules):
    options = {"id": "cab", "keep": "speed", "cell_size": 200} | rules
    db.load(pa.Table.from_pylist(rows := make_rows(rng := np.random.default_rng(len(str(rules))))), **options)
    for _ in range(2):
        db.delete(min(read_trips(db)))
        before, source = read_trips(db), pa.Table.from_pylist(rows := change_rows(rows, rng))
        report, after = db.load(source, sync=True, **options), read_trips(db)
        with contra_db.connect() as fresh:
            fresh.load(source, **options)
            assert dump_all(db) == dump_all(fresh)
        changed = {id for id in before.keys() & after.keys() if before[id][1] != after[id][1]}
        assert set(report.changed_ids) == changed != set()
        assert set(report.new_ids) == after.keys() - before.keys()
        assert set(report.removed_ids) == before.keys() - after.keys()
        assert report.read == len(source) == report.stored + report.duplicates + report.set_aside.total()
    assert db.load(source, sync=True, **options).trajectories == 0 and read_trips(db) == after


def test_sync_leaves_the_other_trips_of_an_object_in_their_slots(db):
    rows = make_rows(np.random.default_rng(0))
    db.load(pa.Table.from_pylist(rows), id="cab", split_gap="15m")
    before, rows[0]["lat"] = read_trips(db), 50.0001
    report = db.load(pa.Table.from_pylist(rows), sync=True)
    rewritten = [id for id, (slot, _) in read_trips(db).items() if slot != before[id][0]]
    assert rewritten == report.changed_ids == [min(before)]
    assert db.load(pa.Table.from_pylist(rows), sync=True, split_gap=0).total_trajectories == 8


def test_sync_refuses_a_source_without_usable_rows(db):
    fixes, expected = make_fixes(load_walks(db, 4), times=True), dump_all(db)
    for source in fixes[:0], fixes.set_column(2, "x", pa.nulls(len(fixes), pa.float64())), []:
        with pytest.raises(contra_db.InputError):
            db.load(source, sync=True)
        assert dump_all(db) == expected


def test_sync_follows_a_directory_but_not_a_truncated_file(db, tmp_path):
    for name, track in make_walks(3, "city").items():
        pa.csv.write_csv(make_fixes({name: track}, planar=False, times=True), tmp_path / f"{name}.csv")
    (tmp_path / "README.md").write_text("Trips")
    db.load(tmp_path, sync=True)
    (tmp_path / "t1.csv").write_text("")
    with pytest.raises(contra_db.InputError, match=r"t1\.csv"):
        db.load(tmp_path, sync=True)
    (tmp_path / "t1.csv").unlink()
    assert db.load(tmp_path, sync=True).removed_ids == ["t1"]

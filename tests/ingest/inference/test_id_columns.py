"""Ids, objects and times do not depend on how the rows are partitioned into files and loads."""

import gzip
import json
import random
from datetime import datetime
from itertools import pairwise

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import contra_db
from contra_db import InputError
from tests.support import DATA_DIRECTORY
from tests.support.factories import dump_collection, execute_sql
from tests.support.ingest_helpers import read_source, read_text, write_file

START = 1_714_557_600


def make_rows(label, lon, first=0, count=5, interval=10):
    """Rows of `label,time,lon,lat` that go north at 11 m/s."""
    steps = range(first, first + count * interval, interval)
    return [f"{label},{START + step},{lon},{47 + step / 10_000:.4f}".lstrip(",") for step in steps]


def get_trips(db):
    rows = execute_sql(db, "SELECT traj_id, object_id, n_points FROM contra_trajectories")
    return {id: (object, count) for id, object, count in rows}


@pytest.fixture
def write_csv(tmp_path):
    return lambda name, header, rows: write_file(tmp_path / name, "\n".join([header, *rows]))


# Each schema has a header, and a template for the cells before a fix's time and position.
SCHEMAS = {
    "trips within vehicles": ("vehicle_id,trip_id", "{vehicle},{trip}"),
    "trips that are unique": ("vehicle_id,trip_id", "{vehicle},{vehicle}{trip}"),
    "numbered rows": ("id,vehicle_id", "{row},{vehicle}"),
    "trips called id": ("id,user_id", "{trip},{vehicle}"),
    "an id alone": ("id", "{vehicle}"),
    "an unknown id": ("glider_id", "{vehicle}"),
    "an unknown name": ("who", "{vehicle}"),
    "a late trip id": ("mmsi,voyage_id", "{vehicle},{late}"),
}


@pytest.mark.parametrize("schema", SCHEMAS)
@pytest.mark.slow
def test_partitioned_loads_equal_one_load_or_raise(tmp_path, schema):
    header, cells = SCHEMAS[schema]
    generator, comparison_count = random.Random(schema), 0
    for attempt in range(2):
        fixes = [
            (10 * step + index, vehicle, index) for index, vehicle in enumerate("ABC") for step in range(8)
        ]
        if attempt:
            fixes.sort()
        rows = [
            cells.format(vehicle=vehicle, trip=7 + time // 40, row=row, late=vehicle * (time > 60))
            + f",{12 + time // 40}.03.2024 10:00:{time % 40:02},{7 + index},47.00{time:02}"
            for row, (time, vehicle, index) in enumerate(fixes)
        ]
        cuts = [0, *sorted(generator.sample(range(1, len(rows)), 1 + attempt)), len(rows)]
        paths = [
            write_file(
                tmp_path / f"{attempt}/{first}.csv", "\n".join([f"{header},time,lon,lat", *rows[first:end]])
            )
            for first, end in pairwise(cuts)
        ]
        options = generator.choice([{}, {"split_gap": "1h"}])
        combined = write_file(tmp_path / f"{attempt}.csv", "\n".join([f"{header},time,lon,lat", *rows]))
        if (sequential := load_all(generator.sample(paths, len(paths)), options)) is None:
            continue
        assert sequential == load_all([paths], options)
        if schema != "an unknown name":  # where each file is a trajectory
            assert sequential == load_all([combined], options)
            comparison_count += 1
    assert comparison_count or schema in ("an unknown name", "a late trip id")


def load_all(loads, options):
    """Return the stored contents, or None if a load raises. That error must name `id` and change nothing."""
    with contra_db.connect() as db:
        for index, source in enumerate(loads):
            before = get_trips(db) if index else {}
            try:
                db.load(source, cell_size=100, **options)
            except InputError as error:
                assert "`id" in str(error) and get_trips(db) == before
                return None
        return dump_collection(db), execute_sql(
            db, "SELECT object_id, t, reason FROM contra_rejects ORDER BY ALL"
        )


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.slow
def test_trip_id_shared_with_second_vehicle_renames_stored_trip(db, write_csv, replace):
    header = "vehicle_id,trip_id,time,lon,lat"
    db.load(write_csv("a.csv", header, [*make_rows("A,7", 7), f"A,7,{START},,"]))
    assert get_trips(db) == {"7": ("A", 5)}
    assert "'7' is 'A/7'" in str(db.load(write_csv("b.csv", header, make_rows("B,7", 16)), replace=replace))
    db.load(write_csv("c.csv", header, make_rows("A,7", 7, first=50) + make_rows("C,8", 9)))
    assert get_trips(db) == {"A/7": ("A", 10), "B/7": ("B", 5), "C/8": ("C", 5)}
    assert execute_sql(db, "SELECT object_id FROM contra_rejects") == [("A/7",)]
    assert db.similar(db.trajectory("A/7"), k=1)["traj_id"].to_pylist() == ["A/7"]


@pytest.mark.slow
def test_shared_trip_id_is_detected_beyond_sampled_rows():
    table = duckdb.sql(
        "SELECT range > 200_001 AS vehicle_id, 7 AS trip_id, range AS x, 0 AS y FROM range(200_004)"
    )
    with contra_db.connect() as db:
        db.load(table)
        assert set(get_trips(db)) == {"false/7", "true/7"}


def test_explicit_trip_id_may_span_vehicles(db, write_csv):
    db.load(
        write_csv("a.csv", "vehicle_id,trip_id,time,lon,lat", make_rows("A,7", 7) + make_rows("B,7", 7, 50)),
        id="trip_id",
    )
    assert get_trips(db) == {"7": ("7", 10)}


@pytest.mark.slow
def test_replace_rejects_line_with_same_id_from_other_vehicle(db, write_csv):
    header = "taxi_id;trip_id;geom"
    db.load(write_csv("a.csv", header, ["A;7;LINESTRING (7 47, 7 48)"]))
    other = write_csv("b.csv", header, ["B;7;LINESTRING (9 47, 9 48)"])
    with pytest.raises(InputError, match="`id='taxi_id,trip_id'`"):
        db.load(other, replace=True)
    db.load(other, id="taxi_id,trip_id")
    assert get_trips(db) == {"A/7": ("A", 2), "B/7": ("B", 2)}


@pytest.mark.parametrize("loads_directory", [True, False])
@pytest.mark.slow
def test_file_ids_get_directory_prefix_in_any_load_order(db, write_csv, tmp_path, loads_directory):
    for index, owner in enumerate(["alice", "bob", "carol"]):
        path = write_csv(f"{owner}/ride.csv", "time,lon,lat", make_rows("", 7 + index))
        db.load(tmp_path if loads_directory else path)
    assert db.load(tmp_path / "alice").duplicates == 5
    assert set(get_trips(db)) == {"alice/ride", "bob/ride", "carol/ride"}


@pytest.mark.slow
def test_moved_or_replaced_file_keeps_its_id(db, write_csv, tmp_path):
    db.load(write_csv("old/ride.csv", "time,lon,lat", make_rows("", 7)))
    assert db.load((tmp_path / "old").rename(tmp_path / "new")).duplicates == 5
    db.load(write_csv("better/ride.csv", "time,lon,lat", make_rows("", 7, count=3)), replace=True)
    assert get_trips(db) == {"ride": ("ride", 3)}


@pytest.mark.slow
def test_row_number_is_not_id_despite_duplicate_or_single_row(db, write_csv):
    rows = [f"{row},{cells}" for row, cells in enumerate(make_rows("A", 7) + make_rows("B", 8))]
    db.load(write_csv("a.csv", "id,vehicle_id,time,lon,lat", rows[:1]))
    db.load(write_csv("b.csv", "id,vehicle_id,time,lon,lat", [*rows[1:], rows[-1]]))
    assert get_trips(db) == {"A": ("A", 5), "B": ("B", 5)}


@pytest.mark.slow
def test_id_choice_contradicted_by_later_rows_is_rejected(db, write_csv):
    db.load(write_csv("a.csv", "id,user_id,time,lon,lat", make_rows("1,u", 7, count=1)))
    later_path = write_csv(
        "b.csv", "id,user_id,time,lon,lat", make_rows("1,u", 7, 10) + make_rows("2,u", 7, 100)
    )
    with pytest.raises(InputError, match=r"read with `id='user_id'`.*new database with `id='id'`"):
        db.load(later_path)
    db.load(later_path, id="user_id")
    assert get_trips(db) == {"u": ("u", 11)}


@pytest.mark.slow
def test_snapshots_loaded_separately_form_tracks(db, write_csv):
    for time in (0, 60):
        rows = [row for n in range(6) for row in make_rows(f"k{n}", 7 + n, time + n * 5 % 7, count=1)]
        db.load(write_csv(f"{time}.csv", "kayak_id,time,lon,lat", rows))
    assert get_trips(db) == {f"k{n}": (f"k{n}", 2) for n in range(6)}


@pytest.mark.parametrize(
    ("axes", "longitudes", "count"),
    [
        ("lon,lat", [7, 7.1, 7.3], 5),
        ("lon,lat", [7, 9], 2),
        ("x,y", [500, 900], 5),
        ("lon,lat", [7, 9, 8, 6, 12, 5], 1),
    ],
)
@pytest.mark.slow
def test_interleaved_objects_under_file_id_are_rejected(db, write_csv, axes, longitudes, count):
    rows = [row for n, lon in enumerate(longitudes) for row in make_rows("", lon, first=n, count=count)]
    path = write_csv("cars.csv", f"time,{axes},class", [f"{row},{row.split(',')[1]}" for row in rows])
    with pytest.raises(InputError, match=r"impossible speed.*others are class.*`id='file'`"):
        db.load(path)
    assert "impossible speed" in str(db.load(path, id="file"))
    assert "impossible" not in str(db.load(path, id="class"))


@pytest.mark.parametrize(
    "rows",
    [
        [f"{step},{100 * who + 20 * step},0,w{who}" for who in range(2) for step in range(9)],
        [f"{3 * step + who},{9 * who + step},0,{who}" for step in range(9) for who in range(3)],
        [f"{9 * who + step},{5000 * who + step},0,w{who}" for who in range(2) for step in range(9)],
    ],
    ids=["equal times", "in turns", "one after the other"],
)
@pytest.mark.parametrize("order_column", ["t", "frame"])
def test_partitioning_column_requires_id_option(order_column, rows):
    with pytest.raises(InputError, match="ids in who; choose with `id`"):
        read_text("\n".join([f"{order_column},x,y,who", *rows]))


@pytest.mark.parametrize("count", [2, 3])
def test_snapshot_with_unknown_column_name_requires_id_option(count):
    rows = [make_rows(f"boat {n}", 7 + n, count=1)[0] for n in range(count)]
    with pytest.raises(InputError, match="ids in who; choose with `id`"):
        read_text("\n".join(["who,time,lon,lat", *rows]))


@pytest.mark.parametrize("times", [(1, 2, 3), ("", "", ""), ("2024-05-01",) * 3])
def test_named_points_of_one_track_are_not_a_snapshot(times):
    rows = "place,time,x,y\nhome,{},0,0\nshop,{},5,0\nwork,{},9,0".format(*times)
    assert list(read_text(rows).tracks) == ["trips"]


def test_no_break_space_in_id_equals_space():
    assert list(read_text("id,x,y\nVan 2,1,1\nVan\xa02,2,2").tracks) == ["Van 2"]


def test_sensor_columns_do_not_partition_track():
    generator = random.Random(3)
    rows = [
        f"{step},{max(step, 200) + generator.random() + 9000 * (step > 300)},0,"
        f"{generator.randint(4, 7)},{100 - step // 43},"
        f"{(step > 200) * generator.randint(1, 9)},{'ab'[step > 250]}"
        for step in range(400)
    ]
    assert list(read_text("\n".join(["t,x,y,sats,battery,kmh,gear", *rows])).tracks) == ["trips"]


def test_time_on_single_row_is_ignored(db, write_csv):
    path = write_csv("a.csv", "id,time,x,y", ["a,,5,0", f"a,{START},1,0", "a,,5,0"])
    assert [db.load(path).duplicates for _ in range(2)] == [0, 3]
    assert db.trajectory("a")[:, 0].tolist() == [5, 1, 5]


def test_id_collision_is_rejected_if_widespread_and_otherwise_reported(db, write_csv):
    db.load(write_csv("a.csv", "mmsi,time,lon,lat", make_rows("1", 7)))
    with pytest.raises(InputError, match="`id='file,mmsi'`"):
        db.load(write_csv("b.csv", "mmsi,time,lon,lat", make_rows("1", 9, first=5)))
    fleet = [row for n in range(1, 20) for row in make_rows(n, 9, first=5)]
    assert "1 id jumps" in str(db.load(write_csv("c.csv", "mmsi,time,lon,lat", fleet)))


@pytest.mark.slow
def test_fast_noisy_and_spiky_tracks_are_not_id_collisions():
    noise, steps = np.random.default_rng(1).normal(size=(200, 2)), np.arange(200)
    line = np.column_stack([7 + steps * 1e-3, np.full(200, 47.0)])
    circling = np.column_stack([7 + 0.2 * np.sin(steps / 8), 47 + 0.2 * np.cos(steps / 8)])
    laps = line[0] + np.array([(0, 0), (0.0026, 0), (0.0026, 0.0018), (0, 0.0018)])[steps % 4]
    for track in (circling, laps, line[0] + noise * 1e-4, line + noise * (steps % 12 == 5)[:, None]):
        with contra_db.connect() as db:
            table = pa.table({"time": START + 10 * steps, "lon": track[:, 0], "lat": track[:, 1]})
            assert "impossible" not in str(db.load(table))


@pytest.mark.slow
def test_options_and_date_order_are_restored_in_later_loads(db, write_csv):
    header = "vehicle_id,crew,time,lon,lat"
    db.load(write_csv("a.csv", header, ["A,x,03.14.2024 08:00,7,47"]), id="crew", timezone="Asia/Shanghai")
    assert "timezone='Asia/Shanghai'" in str(
        db.load(write_csv("b.csv", header, ["A,x,04.01.2024 08:00,7,48"]))
    )
    assert execute_sql(db, "SELECT traj_id, start_time, end_time FROM contra_trajectories") == [
        ("x", datetime(2024, 3, 14), datetime(2024, 4, 1))
    ]
    with pytest.raises(InputError, match="read month first"):
        db.load(write_csv("c.csv", header, ["A,x,15.04.2024 08:00,7,49"]))
    other = write_csv("d.csv", header, ["A,x,15.04.2024 08:00,7,49"])
    assert "were read with `id='crew'`" in str(db.load(other, id="file", time_format="%d.%m.%Y %H:%M"))
    db.load(write_csv("e.csv", header, ["A,x,2024-04-16T00:00:00Z,7,49"]))
    assert set(get_trips(db)) == {"x", "d", "e"}


def test_time_unit_is_restored_and_checked(db, write_csv):
    db.load(write_csv("a.csv", "id,time,x,y", ["a,44269.8931134259,1,1"]))
    db.load(write_csv("b.csv", "id,time,x,y", ["a,44270.5,1,2"]))
    assert execute_sql(db, "SELECT end_time FROM contra_trajectories") == [(datetime(2021, 3, 15, 12),)]
    with pytest.raises(InputError, match="another unit"):
        db.load(write_csv("c.csv", "id,time,x,y", ["a,12,1,2"]))


def test_hive_directories_provide_columns(db, tmp_path):
    for vehicle in (204, 205):
        (directory := tmp_path / f"vehicle_id={vehicle}/day=1").mkdir(parents=True)
        table = pa.table(
            {"trip": [1, 1], "time": [START, START + 10], "lon": [vehicle - 200] * 2, "lat": [47, 47]}
        )
        pq.write_table(table, directory / "part-0.parquet")
        db.load(directory, keep="day")
    assert get_trips(db) == {"204/1": ("204", 2), "205/1": ("205", 2)}


def test_binary_ids_are_decoded_or_hex_encoded(db):
    db.load(pa.table({"mmsi": [b"211", b"\xff\0", "é".encode()], "x": [1, 2, 3], "y": [1, 2, 3]}))
    assert set(get_trips(db)) == {"211", "FF00", "é"}


def test_movebank_ids_are_scoped_by_study(db, write_csv):
    header = "individual-local-identifier,study-name,timestamp,location-long,location-lat"
    db.load(write_csv("a.csv", header, make_rows("A1,Storks", 9)))
    db.load(write_csv("b.csv", header + ",visible", [row + ",true" for row in make_rows("A1,Gulls", -70)]))
    assert get_trips(db) == {"Storks/A1": ("Storks/A1", 5), "Gulls/A1": ("Gulls/A1", 5)}


def test_composite_ids_escape_slashes():
    rows = "a,b,x,y\n1/2,3,1,1\n1,2/3,2,2\n1%2F2,3,3,3\n"
    assert set(read_text(rows, id="a,b").tracks) == {"1%2F2/3", "1/2/3", "1%252F2/3"}
    assert set(read_text(rows, id="file,b").tracks) == {"trips/3", "trips/2/3"}


def test_source_ids_with_trip_suffix_are_preserved(db, write_csv):
    ids = ["x@2024-01-01T00:00:00", "x@2024-01-02T00:00:00"]
    db.load(
        write_csv("a.csv", "id,time,lon,lat", make_rows(ids[0], 7) + make_rows(ids[1], 9)), split_gap="15m"
    )
    assert sorted(get_trips(db).values()) == [(ids[0], 5), (ids[1], 5)]


@pytest.mark.parametrize("timed", [range(5), [2], [0, 4]])
def test_gpx_times_that_order_nothing_are_ignored(db, tmp_path, timed):
    times = {index: f"<time>2024-05-01T10:00:0{index * (len(timed) == 2)}Z</time>" for index in timed}
    points = [
        f'<trkpt lat="47.00{n}" lon="7">{times.get(index, "")}</trkpt>' for index, n in enumerate("01210")
    ]
    db.load(write_file(tmp_path / "a.gpx", f"<gpx><trk>{''.join(points)}</trk></gpx>"))
    assert execute_sql(db, "SELECT n_points, round(length, 1), start_time FROM contra_trajectories") == [
        (5, 444.8, None)
    ]


def test_constant_date_preserves_row_order(db, write_csv):
    path = write_csv("a.csv", "id,date,x,y", [f"a,2024-05-01,{x},0" for x in (0, 1, 2, 2, 1, 0)])
    assert [db.load(path).duplicates for _ in range(2)] == [1, 6]
    assert db.trajectory("a")[:, 0].tolist() == [0, 1, 2, 1, 0]


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_equal_times_are_ordered_independently_of_load_order(db, write_csv, order):
    files = {"a": ["a,0,1,0", "a,10,3,0", "a,10,2,0"], "b": ["a,0,1,0", "a,10,2,0"]}
    for name in order:
        db.load(write_csv(f"{name}.csv", "id,time,x,y", files[name]))
    assert db.trajectory("a")[:, 0].tolist() == [1, 2, 3]


@pytest.mark.slow
def test_load_accepts_thousands_of_columns(db, write_csv):
    names = ",".join(f"s{n}" for n in range(3000))
    db.load(
        write_csv("a.csv", f"time,lon,lat,{names}", [row + ",1" * 3000 for row in make_rows("", 7, count=3)])
    )
    assert get_trips(db) == {"a": ("a", 3)}


@pytest.mark.parametrize("loads", [[[0], [1]], [[1], [0]], [[0, 1]]])
def test_large_integer_attribute_is_not_rounded_by_float(db, loads):
    tables = [
        pa.table({"id": [id], "x": [1], "y": [1], "n": [n]}) for id, n in (("a", 2**53 + 1), ("b", 1.5))
    ]
    for indices in loads:
        db.load([tables[index] for index in indices], keep="n")
    assert execute_sql(db, "SELECT n::VARCHAR FROM contra_trajectories ORDER BY traj_id") == [
        (str(2**53 + 1),),
        ("1.5",),
    ]


@pytest.mark.parametrize("name", ["out.csv", "out.parquet", "out.geojson"])
@pytest.mark.slow
def test_object_ids_survive_export_and_reload(db, write_csv, tmp_path, name):
    write_file(
        tmp_path / "in/007/Trajectory/1.plt",
        "Geolife trajectory" + "\n" * 6 + "47,8,0,0,0,2024-05-01,10:00:00",
    )
    write_csv(
        "in/a.csv",
        "taxi_id,trip_id,time,lon,lat",
        make_rows("A,1", 7) + make_rows("A,2", 7, 50) + make_rows("A,2", 7, 5000),
    )
    db.load(tmp_path / "in", split_gap="15m")
    assert sorted(get_trips(db).values()) == [("007", 1), ("A", 5), ("A", 5), ("A", 5)]
    db.export(tmp_path / name)
    with contra_db.connect() as copy:
        copy.load(tmp_path / name)
        assert get_trips(copy) == get_trips(db)
    assert db.load(tmp_path / name).duplicates == 16


@pytest.mark.slow
def test_delete_releases_trip_id(db, write_csv):
    header = "vehicle_id,trip_id,time,lon,lat"
    db.load(write_csv("a.csv", header, make_rows("A,7", 7) + make_rows("A,8", 7, 100)))
    db.delete("7")
    db.load(write_csv("b.csv", header, make_rows("B,7", 9)))
    assert get_trips(db) == {"7": ("B", 5), "8": ("A", 5)}


@pytest.mark.slow
def test_format_1_id_columns_are_restored(tmp_path, write_csv):
    path = write_file(
        tmp_path / "old.duckdb", gzip.decompress((DATA_DIRECTORY / "format-1.duckdb.gz").read_bytes())
    )
    with duckdb.connect(path) as old:
        old.execute(
            "UPDATE _contra_meta SET id_columns = ?", [json.dumps({"crew,lat,lon,time,who": ["who", "crew"]})]
        )
    with contra_db.connect(path) as db:
        for first in (0, 50):
            db.load(write_csv("a.csv", "who,crew,time,lon,lat", make_rows("x/1,y", 7, first)))
        assert get_trips(db)["x/1/y@2024-05-01T10:00:00"] == ("x/1/y", 10)


def test_id_text_is_normalized_alike_in_every_format():
    ids = ["bus 7 ", " bus\xa07", "e\u0301"]
    records = [{"trip_id": id, "x": index, "y": 0} for index, id in enumerate(ids)]
    table = pa.Table.from_pylist(records)
    results = [
        read_text("trip_id,x,y\n" + "".join(f'"{id}",{index},0\n' for index, id in enumerate(ids))),
        read_text(json.dumps(records), "a.json"),
        read_source(table),
        read_source(table.set_column(0, "trip_id", table["trip_id"].dictionary_encode())),
    ]
    for result in results:
        assert result.tracks == {"bus 7": [(0, 0), (1, 0)], "é": [(2, 0)]}


def test_typed_id_equals_its_pandas_csv_notation_in_either_order():
    frame = pd.DataFrame({"taxi": [7.0], "occupied": [True], "x": [1], "y": [1]})
    text = frame.to_csv(index=False)
    typed, written = read_source(frame, id="taxi,occupied"), read_text(text, id="taxi,occupied")
    assert list(typed.tracks) == list(read_text(text, after=typed).tracks) == ["7/true"]
    assert list(written.tracks) == list(read_source(frame, after=written).tracks) == ["7.0/True"]


def test_report_names_no_file_for_in_memory_table():
    assert read_source(pa.table({"x": [1], "y": [1]})).staged.used["id"] == "none (one trajectory)"
    assert read_source(pa.table({"geom": ["LINESTRING (1 1, 2 2)"]})).staged.used["id"] == "the row number"

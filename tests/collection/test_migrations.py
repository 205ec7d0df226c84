"""A file of every released format opens with all its data. The fixtures must never be rewritten."""

from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import duckdb
import pyarrow as pa
import pytest

import contra_db
from contra_db.analysis.clustering.persistence import read_saved_table
from contra_db.collection.cache import CachePolicy
from contra_db.collection.migrations import FORMAT
from contra_db.index import build
from contra_db.measures import MEASURES
from tests.support.factories import dump_collection, execute_sql, make_fixes, to_rows
from tests.support.processes import run_python
from tests.support.released_files import extract_released_file, read_format_number
from tests.support.search_helpers import scan_neighbors

TRIP_A, TRIP_B, TRIP_007 = (f"{name}@2023-11-14T22:13:20" for name in ("a", "b", "007"))
NEAREST_TO_A = [(TRIP_B, pytest.approx(0.1651080076902323), 1)]
# The format-2 fixture has random walks across the antimeridian in two shards, and two deleted trips.
FIRST_TRIP, SECOND_TRIP = "t0@2023-11-14T22:13:20", "t1@2023-11-14T23:13:20"


@pytest.fixture
def path(tmp_path):
    return extract_released_file(1, tmp_path)


def read_user_data(connection):
    """Read everything that the user has in a file, by the names of format 1."""
    trips = "SELECT traj_id, object_id, n_points, start_time, end_time, length, geom, colour, Start_X"
    points = "(SELECT traj_id, seq, t, x, y FROM contra_points)"
    rejects = "(SELECT object_id, t, x, y, reason, file, row FROM contra_rejects)"
    tables = points, rejects, "mine", "my_view"
    queries = [f"{trips} FROM contra_trajectories", *(f"FROM {table}" for table in tables)]
    return [execute_sql(connection, f"{query} ORDER BY ALL") for query in queries]


@pytest.fixture
def user_data(path):
    """Add the user's own tables, and a kept column with a name that later formats use."""
    with duckdb.connect(path) as connection:
        [(view,)] = execute_sql(
            connection, "SELECT sql FROM duckdb_views() WHERE view_name = 'contra_trajectories'"
        )
        view = view.replace(" FROM _contra_trips", ", Start_X FROM _contra_trips")
        connection.execute(f"""
            ALTER TABLE _contra_trips ADD Start_X VARCHAR; ALTER TABLE _contra_aside ADD Start_X VARCHAR;
            UPDATE _contra_trips SET Start_X = 'kept ' || object_id;
            CREATE TABLE mine AS SELECT 7; CREATE VIEW my_view AS SELECT colour FROM contra_trajectories;
            {view.replace("CREATE", "CREATE OR REPLACE")}""")
        return read_user_data(connection)


def assert_index_matches_fixes(db):
    expected = execute_sql(db, "FROM contra_features('contra_points') ORDER BY ALL")
    assert execute_sql(db, "SELECT traj_id, cell_id, value FROM contra_cells ORDER BY ALL") == expected


@pytest.mark.parametrize("format_number", range(1, FORMAT + 1))
def test_every_released_format_has_a_fixture(tmp_path, format_number):
    assert read_format_number(extract_released_file(format_number, tmp_path)) == format_number


def test_format_1_opens_with_all_its_data(path):
    with contra_db.connect(path, read_only=True) as db:
        trips = "SELECT traj_id, object_id, n_points, round(length, 1), colour FROM contra_trajectories"
        assert sorted(execute_sql(db, trips)) == [
            (TRIP_007, "007", 5, 362.2, None),
            (TRIP_A, "a", 5, 362.2, "red"),
            (TRIP_B, "b", 5, 362.2, "blue"),
        ]
        assert db.trajectory(TRIP_007)[2:4].tolist() == [[179.9995, 50.001], [-179.9995, 50.0015]]
        assert execute_sql(db, "SELECT DISTINCT epoch(end_time - start_time) FROM contra_trajectories") == [
            (30.5,)
        ]
        rejects = "SELECT object_id, reason FROM contra_rejects ORDER BY 1"
        assert execute_sql(db, rejects) == [("a", "too few points"), ("b", "out of range")]
        assert to_rows(db.similar(TRIP_A)) == NEAREST_TO_A
        assert to_rows(db.similar(db.trajectory(TRIP_A), where="colour = 'blue'")) == NEAREST_TO_A
    with duckdb.connect(path, read_only=True) as connection:
        assert execute_sql(connection, "FROM contra_similar(?)", TRIP_A) == NEAREST_TO_A


def test_load_into_format_1_uses_the_stored_settings(path):
    with contra_db.connect(path) as db:
        db.load(pa.table({"id": ["a"], "time": [1_700_009_010], "lon": [10.2], "lat": [50.101]}))
        assert execute_sql(db, "SELECT n_points FROM contra_trajectories WHERE colour = 'green'") == [(2,)]
        assert_index_matches_fixes(db)


def test_migration_preserves_all_data(path, user_data):
    contra_db.connect(path).close()
    with duckdb.connect(path, read_only=True) as connection:
        assert read_user_data(connection) == user_data and read_format_number(path) == FORMAT
        assert execute_sql(connection, "FROM contra_similar(?)", TRIP_A) == NEAREST_TO_A
        query = "SELECT contra_start_x, end_x > 10 FROM contra_trajectories WHERE traj_id = ?"
        assert execute_sql(connection, query, TRIP_A) == [(10, True)]


@pytest.mark.slow
def test_read_only_format_1_has_current_macros_and_is_unchanged(path, user_data):
    original, where = path.read_bytes(), "contra_point_distance(end_x, end_y, 10, 50) < 1000"
    with contra_db.connect(path, read_only=True) as db, ThreadPoolExecutor(1) as pool:
        assert read_user_data(db) == user_data
        assert to_rows(db.similar(TRIP_A, where=where)) == NEAREST_TO_A
        assert pool.submit(execute_sql, db, "FROM contra_similar(?)", TRIP_A).result() == NEAREST_TO_A
        assert read_saved_table(db._collection.store, "mine").num_rows == 1
        with pytest.raises(contra_db.ContraError, match="read-only"):
            db.sql("CREATE TABLE lost AS SELECT 1")
    with duckdb.connect(path, read_only=True) as connection:
        contra_db.register(connection)
        assert execute_sql(connection, "FROM contra_similar(?, filter := ?)", TRIP_A, where) == NEAREST_TO_A
    assert path.read_bytes() == original and list(path.parent.iterdir()) == [path]


@pytest.mark.slow
@pytest.mark.parametrize("format_number", [1, 2])
def test_read_only_old_format_does_not_affect_other_collections(tmp_path, format_number):
    path, other_path = extract_released_file(format_number, tmp_path), tmp_path / "other.duckdb"
    with contra_db.connect(other_path) as db:
        db.load(make_fixes({"other": [(0, 0), (3, 4)]}))
    with contra_db.connect(path, read_only=True) as db:
        expected = dump_collection(db)
        trip = TRIP_A if format_number == 1 else FIRST_TRIP
        expected_neighbors = to_rows(db.similar(trip, where="colour IS NOT NULL"))
    with duckdb.connect() as connection, ThreadPoolExecutor(1) as pool:
        connection.execute(f"""ATTACH '{path}' AS "a-b" (READ_ONLY); ATTACH '{other_path}'; USE "a-b" """)
        for _ in range(2):  # as when a notebook cell is run again
            old = contra_db.register(connection)
            assert pool.submit(dump_collection, old).result() == expected
        assert execute_sql(connection, "SELECT traj_id FROM other.contra_trajectories") == [("other",)]
        connection.execute("USE other")
        assert contra_db.register(connection).info()["trajectories"] == 1
        query = "SELECT contra_point_distance(0, 0, end_x, end_y) FROM contra_trajectories"
        assert execute_sql(connection, query) == [(5,)]
        with pytest.raises(contra_db.StoreError, match="USE a-b"):
            old.similar(trip)
        connection.execute('USE "a-b"')
        assert to_rows(old.similar(trip, where="colour IS NOT NULL")) == expected_neighbors != []


@pytest.mark.slow
def test_killed_migration_leaves_the_old_format(path, user_data):
    code = """if True:
        import os, sys, contra_db, contra_db.index.build
        contra_db.index.build._index_shards = lambda *_, **__: os._exit(9)
        contra_db.connect(sys.argv[1])
    """
    assert run_python(code, path).returncode == 9 and read_format_number(path) == 1
    with contra_db.connect(path) as db:
        assert read_user_data(db) == user_data


@pytest.mark.slow
def test_outdated_macros_are_hidden_or_replaced(path):
    contra_db.connect(path).close()
    with duckdb.connect(path) as connection:
        connection.execute("""
            CREATE OR REPLACE MACRO _contra_filter_ids(filter) AS TABLE SELECT 'none' AS traj_id;
            CREATE MACRO _contra_obsolete() AS 0; UPDATE _contra_meta SET macros = 'older'""")
    with contra_db.connect(path, read_only=True) as db:
        assert to_rows(db.similar(TRIP_A, where="true")) == NEAREST_TO_A
    contra_db.connect(path).close()
    with duckdb.connect(path) as connection:
        assert execute_sql(connection, "FROM contra_similar(?, filter := 'true')", TRIP_A) == NEAREST_TO_A
        with pytest.raises(duckdb.CatalogException):
            execute_sql(connection, "SELECT _contra_obsolete()")


def test_format_2_opens_with_all_its_data(tmp_path):
    with contra_db.connect(path := extract_released_file(2, tmp_path), read_only=True) as db:
        expected = {"trajectories": 74, "objects": 5, "fixes": 1040, "split_gap": 1800, "min_points": 2}
        assert expected.items() <= db.info().items()
        trips = "SELECT traj_id, object_id, n_points, round(length, 1), colour FROM contra_trajectories"
        assert execute_sql(db, f"{trips} ORDER BY start_time LIMIT 2") == [
            (FIRST_TRIP, "bus 0", 10, 229.0, "red"),
            (SECOND_TRIP, "bus 1", 19, 1883.3, "blue"),
        ]
        sums = "SELECT round(sum(abs(x)), 6), round(sum(y), 6) FROM contra_points"
        assert execute_sql(db, sums) == [(187194.797603, 67599.908324)]
        rejects = "SELECT y, reason FROM contra_rejects ORDER BY y"
        assert execute_sql(db, rejects) == [(65.211799, "spike"), (95, "out of range")]
        assert execute_sql(db, "FROM mine") == [(7,)]
    with duckdb.connect(path, read_only=True) as connection:
        assert execute_sql(connection, "FROM contra_similar(?, 2)", FIRST_TRIP) == [
            ("t52@2023-11-17T02:13:20", 0, 1),
            ("t69@2023-11-17T19:13:20", pytest.approx(0.3759205766326021), 2),
        ]


def test_format_2_is_read_and_migrated_without_reindexing(tmp_path, monkeypatch):
    monkeypatch.delattr(build, "_index_shards")
    path = extract_released_file(2, tmp_path)
    original = path.read_bytes()
    with contra_db.connect(path, read_only=True) as db:
        expected = to_rows(db.similar(FIRST_TRIP))
    assert path.read_bytes() == original
    with contra_db.connect(path) as db:
        assert to_rows(db.similar(FIRST_TRIP)) == expected and db.info()["format"] == FORMAT


@pytest.mark.slow
def test_stored_index_of_format_2_agrees_with_a_scan(tmp_path):
    with contra_db.connect(extract_released_file(2, tmp_path)) as db:
        db._collection.cache.policy = CachePolicy.ALWAYS_FILE
        tracks = {
            name: db.trajectory(name)
            for (name,) in execute_sql(db, "SELECT traj_id FROM contra_trajectories")
        }
        for measure in MEASURES:
            options = {"measure": measure, "gap": (180, 65)} if measure == "erp" else {"measure": measure}
            for query in tracks[FIRST_TRIP], tracks[SECOND_TRIP], tracks[max(tracks)]:
                assert to_rows(db.similar(query, 3, **options)) == scan_neighbors(
                    db, tracks, query, 3, **options
                ), measure


@pytest.mark.slow
def test_load_into_format_2_uses_the_stored_settings(tmp_path):
    fix = {"vehicle_id": "bus 0", "trip_id": "t0", "time": datetime(2023, 11, 14, 22, 20)}
    with contra_db.connect(extract_released_file(2, tmp_path)) as db:
        db.load(pa.Table.from_pylist([fix | {"lon": 180, "lat": 65, "colour": "green"}]))
        trip = "SELECT object_id, n_points, colour FROM contra_trajectories WHERE traj_id = ?"
        assert execute_sql(db, trip, FIRST_TRIP) == [("bus 0", 11, "red")]
        assert_index_matches_fixes(db)


@pytest.mark.parametrize("read_only", [True, False])
def test_format_3_opens_with_all_its_data(tmp_path, read_only):
    path = extract_released_file(3, tmp_path)
    with contra_db.connect(path, read_only=read_only) as db:
        expected = {"trajectories": 24, "objects": 4, "fixes": 281, "collections": ["main", "plane"]}
        assert expected.items() <= db.info().items()
        sums = "SELECT round(sum(abs(x)), 6), round(sum(y), 6), sum(speed), sum(elevation) FROM contra_points"
        assert execute_sql(db, sums) == [(50578.861594, 18265.081419, 1512, 615)]
        assert execute_sql(db, "SELECT traj_id, seq FROM contra_steps WHERE is_gap") == [("hike", 2)]
        assert execute_sql(db, "SELECT y, reason, speed FROM contra_rejects") == [(95, "out of range", 6)]
        assert execute_sql(db, "FROM mine") == [(7,)]
        assert to_rows(db.similar("t0", 1)) == [("t23", pytest.approx(0.5375338832757228), 1)]
        assert_index_matches_fixes(db)
    with duckdb.connect(path, read_only=True) as connection:
        assert execute_sql(connection, "FROM contra_similar('a', collection := 'plane')") == [("b", 0, 1)]


@pytest.fixture(params=[0, 1, 2], ids=["no collection", "format 1", "format 2"])
def outdated_path(request, tmp_path):
    if request.param:
        return extract_released_file(request.param, tmp_path)
    duckdb.connect(path := tmp_path / "user.duckdb").execute("CREATE TABLE mine AS SELECT 7").close()
    return path


@pytest.mark.slow
def test_failed_command_leaves_an_outdated_file_unchanged(outdated_path, cli, tmp_path):
    (tmp_path / "trips.csv").write_text("id,lon,lat\na,1,2\n")
    (tmp_path / "invalid.csv").write_text("id,lon,lat\na,1,95\n")
    original = outdated_path.read_bytes()
    for command, *arguments in [
        ("load", "missing.csv"),
        ("load", "trips.csv", "--cell-size", "1e-9", "--memory-limit", "1GB"),
        ("load", "invalid.csv"),
        ("delete", "missing"),
        ("reindex", "--kernel", "-1"),
        ("cluster", "--save", "routes", "--where", "missing > 0"),
        ("sql", "CREATE TABLE copy AS FROM missing"),
        ("sql", "CREATE TABLE first AS SELECT 1; FROM missing"),
    ]:
        assert cli(command, outdated_path, *arguments)[0] != 0
        assert outdated_path.read_bytes() == original, command
    assert not list(tmp_path.glob("*.wal"))


@pytest.mark.slow
def test_successful_command_writes_to_an_outdated_file(outdated_path, cli, tmp_path):
    (tmp_path / "trips.csv").write_text("id,time,lon,lat,load\na,1700009010,1,2,5\na,1700009020,1,2.001,5\n")
    query = "CREATE TABLE neighbors AS FROM contra_similar_to([[10, 50]], 1, 'dtw')"
    assert cli("sql", outdated_path, query)[0] == 0
    code, _, messages = cli("load", outdated_path, "trips.csv", "--keep", "load", "--memory-limit", "1GB")
    assert code == 0, messages
    assert read_format_number(outdated_path) == FORMAT
    with duckdb.connect(outdated_path) as connection:
        assert execute_sql(
            connection, "SELECT count(*) FROM contra_trajectories WHERE load::INTEGER = 5"
        ) == [(1,)]
        assert len(execute_sql(connection, "FROM neighbors")) == (outdated_path.name == "old.duckdb")
        assert_index_matches_fixes(connection)

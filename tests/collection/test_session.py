"""Other processes, other connections and DuckDB's settings must not lose a load or change a result."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pytest

import contra_db
from contra_db.queries.similar import Similar
from contra_db.storage.connection import translate_errors
from tests.support.factories import (
    execute_sql,
    load_walks,
    make_fixes,
    make_walks,
    open_plain_cursor,
    to_rows,
)
from tests.support.processes import requires_posix, run_python

CONNECT_CODE = "import contra_db, sys; contra_db.connect(sys.argv[1])"


@requires_posix
@pytest.mark.slow
def test_file_lock_survives_a_second_connect_and_a_directory_load(tmp_path):
    path = tmp_path / "trips.duckdb"
    (tmp_path / "a.csv").write_text("id,x,y\na,1,2\na,3,4\n")
    with contra_db.connect(path) as db:
        contra_db.connect(path).close()
        db.load(tmp_path)
        assert "locked by" in run_python(CONNECT_CODE, path).stderr


@requires_posix
@pytest.mark.slow
def test_forked_process_cannot_write(tmp_path):
    code = """if True:
        import multiprocessing, sys, contra_db
        db = contra_db.connect(sys.argv[1])

        def try_load(inherited):
            try:
                with db if inherited else contra_db.connect(sys.argv[1]) as other:
                    other.load("nothing.csv")
            except contra_db.StoreError as error:
                return str(error)

        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(*pool.map(try_load, [True, False]), sep="\\n")
        print(db.info()["trajectories"])
    """
    *messages, count = run_python(code, tmp_path / "trips.duckdb").stdout.splitlines()
    assert ["forked process" in message for message in messages] == [True, True] and count == "0"


def test_equal_random_seeds_give_distinct_data_versions():
    databases = []
    for name in "ab":
        connection = duckdb.connect()
        connection.execute("SELECT setseed(0.42)").fetchall()
        databases.append(contra_db.register(connection))
        databases[-1].load(make_fixes({name: [(0, 0), (500, 0)]}))
    actual = [db.similar([(0, 0), (500, 0)])["traj_id"].to_pylist() for db in databases * 2]
    assert actual == [["a"], ["b"]] * 2


@pytest.mark.slow
def test_filter_can_differ_in_every_lateral_row(db):
    load_walks(db, 200)
    query = """FROM (SELECT traj_id AS query_id, n_points AS query_size FROM contra_trajectories),
                    contra_similar(query_id, 2, filter := 'n_points <> query_size AND object_id > query_id')
               ORDER BY query_id, rank"""
    actual = execute_sql(db, query)
    assert actual == execute_sql(open_plain_cursor(db), query)
    assert len(actual) > 200 and all(row[2] > row[0] for row in actual)


@pytest.mark.parametrize("time_zone", [None, "Asia/Tokyo"])
@pytest.mark.slow
def test_every_thread_uses_the_connections_time_zone(time_zone):
    code = """if True:
        import concurrent.futures, datetime, sys, contra_db, duckdb, pyarrow
        db = contra_db.connect()
        if sys.argv[1] != "None":
            db.sql("SET SESSION TimeZone = 'America/Lima'")
        db.load(pyarrow.table({"id": ["a"], "time": [datetime.datetime(2024, 1, 1, 12)], "x": [0], "y": [0]}))
        where = "start_time = TIMESTAMPTZ '2024-01-01 12:00:00-0%d'" % (0 if sys.argv[1] == "None" else 5)
        search = lambda: len(db.similar([(0, 0)], where=where))
        in_sql = lambda: len(db.sql(f"FROM contra_trajectories WHERE {where}").fetchall())
        for query in (search, in_sql):
            print(query(), concurrent.futures.ThreadPoolExecutor(1).submit(query).result())
    """
    assert run_python(code, time_zone, env=os.environ | {"TZ": "Asia/Tokyo"}).stdout == "1 1\n" * 2


@pytest.mark.slow
def test_search_in_another_thread_preserves_an_open_transaction():
    with duckdb.connect() as connection, ThreadPoolExecutor(1) as pool:
        db = contra_db.register(connection)
        db.load(make_fixes({"a": [(0, 0), (500, 0)]}))
        connection.begin()
        db.load(make_fixes({"b": [(0, 0), (500, 0)]}))
        assert len(pool.submit(db.similar, "a").result()) == 0
        assert execute_sql(db, "FROM contra_similar('a')") == [("b", 0, 1)]


def test_register_works_in_a_duckdb_1_file(tmp_path):
    path = tmp_path / "old.duckdb"
    duckdb.connect(path, config={"storage_compatibility_version": "v0.10.2"}).close()
    with duckdb.connect(path) as connection:
        db = contra_db.register(connection)
        load_walks(db, 20)
        expected = to_rows(db.similar([(0, 0), (300, 200)]))
    with duckdb.connect(path) as connection:
        assert (
            execute_sql(connection, "FROM contra_similar_to('LINESTRING(0 0, 300 200)'::GEOMETRY)")
            == expected
            != []
        )


@pytest.mark.parametrize(
    "setting",
    [
        "produce_arrow_string_view",
        "arrow_output_list_view",
        "arrow_large_buffer_size",
        "arrow_lossless_conversion",
    ],
)
@pytest.mark.slow
def test_arrow_output_settings_do_not_change_results(db, setting):
    def load_and_search(database):
        load_walks(database, 40)
        database.load(make_fixes(make_walks(45), times=True), replace=True)
        database.delete("t2")
        queries = (
            "FROM contra_similar('t1', measure := 'dtw', filter := 'n_points > 3')",
            "FROM contra_pairs(k := 1)",
        )
        return to_rows(database.similar("t1")), [sorted(execute_sql(database, query)) for query in queries]

    with duckdb.connect() as connection:
        connection.execute(f"SET arrow_output_version = '1.5'; SET {setting} = true")
        assert load_and_search(contra_db.register(connection)) == load_and_search(db)


def test_connect_preserves_the_settings_of_other_connections(tmp_path):
    path, settings = tmp_path / "trips.duckdb", "SELECT name, value FROM duckdb_settings() ORDER BY name"
    with duckdb.connect(path) as other:
        original = execute_sql(other, settings)
        with contra_db.connect(path):
            assert execute_sql(other, settings) == original
        assert execute_sql(other, settings) == original
    with contra_db.connect(path) as db, duckdb.connect(path) as other:
        db.close()
        assert execute_sql(other, settings) == original


def test_read_only_database_detects_changed_settings_and_close(tmp_path):
    with contra_db.connect(path := tmp_path / "trips.duckdb") as db:
        db.load(make_fixes({"a": [(0, 0)], "A": [(1, 0)]}))
    with contra_db.connect(path, read_only=True) as db:
        db.sql("SET memory_limit = '2GiB'")
        assert len(db.similar("a")) == 1 and db._collection.cache.capacity_bytes == 1 << 30
        db.sql("SET default_collation = 'nocase'")
        with pytest.raises(contra_db.StoreError, match="collation"):
            db.similar("a")
        db.sql("RESET default_collation")
        assert len(db.similar("a")) == 1
    with pytest.raises(contra_db.StoreError, match="closed"):
        db.similar("a")


def test_unexpected_udf_error_is_not_an_input_error(db, monkeypatch):
    monkeypatch.setattr(Similar, "execute_batch", lambda *_: {}["missing"])
    with pytest.raises(contra_db.ContraError, match="KeyError") as error_info, translate_errors():
        execute_sql(db, "FROM contra_similar('t2')")
    assert not isinstance(error_info.value, contra_db.InputError)


@requires_posix
@pytest.mark.slow
def test_sigterm_removes_temporary_files(tmp_path):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    (tmp_path / "a.csv").write_text("id,x,y\na,1,2\n")
    code = """if True:
        import time, contra_db.cli, contra_db.ingest.pipeline

        def wait_for_signal(*_):
            print("writing", flush=True)
            for _ in range(600):
                time.sleep(0.1)

        contra_db.ingest.pipeline.update_index = wait_for_signal
        contra_db.cli.main()
    """
    arguments = [sys.executable, "-c", code, "load", tmp_path / "new.duckdb", tmp_path / "a.csv"]
    with subprocess.Popen(
        arguments, env=os.environ | {"TMPDIR": str(scratch)}, stdout=subprocess.PIPE
    ) as child:
        child.stdout.readline()
        assert list(scratch.iterdir())
        child.terminate()
    assert child.returncode == 128 + signal.SIGTERM
    assert sorted(entry.name for entry in tmp_path.rglob("*")) == ["a.csv", "scratch"]


def test_python_only_macros_raise_in_plain_duckdb(db):
    for call in (
        "contra_cluster()",
        "contra_passes([[0, 0], [1, 1]], 5)",
        "contra_encounters(5, filter := 'true')",
    ):
        with pytest.raises(duckdb.Error, match="needs Python"):
            execute_sql(open_plain_cursor(db), f"SELECT traj_id FROM {call}")


def test_point_distance_filters_trips_by_endpoint(db):
    db.load(make_fixes({"east": [(179.9, 0), (-179.9, 0)], "west": [(-179.9, 0), (179.9, 0)]}, planar=False))
    query = """SELECT traj_id, contra_point_distance(start_x, start_y, end_x, end_y) / length
               FROM contra_trajectories WHERE contra_point_distance(start_x, start_y, 179.9, 0.001) < 120"""
    assert execute_sql(open_plain_cursor(db), query) == [("east", pytest.approx(1))]
    assert execute_sql(db, "SELECT contra_point_distance(0, 0, 0, NULL)") == [(None,)]
    with contra_db.connect() as planar_db:
        planar_db.load(make_fixes({"a": [(0, 0), (300, 400)]}))
        assert execute_sql(
            planar_db, "SELECT contra_point_distance(0, 0, end_x, end_y) FROM contra_trajectories"
        ) == [(500,)]

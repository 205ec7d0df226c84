"""The database file and the connections to it: formats, locks, failures, transactions, threads."""

import gc
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import pytest

import contra_db
from contra_db.index import shard_writer
from tests.support.factories import (
    dump_collection,
    execute_sql,
    get_x_by_trip,
    load_walks,
    make_fixes,
    make_walks,
    to_rows,
)
from tests.support.processes import requires_posix, run_python

NEAREST_QUERY = "FROM contra_similar('t1', k := 1)"


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    path = tmp_path_factory.mktemp("template") / "trips.duckdb"
    with contra_db.connect(path) as db:
        load_walks(db, 30, seed=1)
    return path


@pytest.fixture
def path(template, tmp_path):
    """A file named like the product, which must not make DuckDB's names ambiguous."""
    return shutil.copy(template, tmp_path / "contra.duckdb")


def make_duplicate_trip(db):
    return make_fixes({"a duplicate": db.trajectory("t1")})


@pytest.mark.slow
def test_stored_macros_run_in_the_duckdb_shell(path):
    shell = shutil.which("duckdb", path=Path(sys.executable).parent) or shutil.which("duckdb")
    if shell is None:
        pytest.skip("there is no DuckDB shell")
    query = "SELECT traj_id, distance = contra_distance('t1', traj_id) FROM contra_similar('t1', 3)"
    query += " ORDER BY rank"
    output = subprocess.check_output([shell, "-readonly", "-csv", "-noheader", path, query], text=True)
    with contra_db.connect(path, read_only=True) as db:
        assert output.split() == [f"{name},true" for name in db.similar("t1", 3)["traj_id"].to_pylist()]


def test_connect_rejects_a_newer_format(path):
    with duckdb.connect(path) as connection:
        connection.execute("UPDATE _contra_meta SET format = format + 1")
    with pytest.raises(contra_db.StoreError, match="upgrade contra-db"):
        contra_db.connect(path)


@pytest.mark.parametrize("name", ["trips.csv", "empty.duckdb", "other.db"])
def test_connect_rejects_a_non_database_file_without_changing_it(tmp_path, name):
    text = "" if "empty" in name else "id,x,y\na,1,2\n"
    (tmp_path / name).write_text(text)
    with pytest.raises(contra_db.StoreError, match="not a DuckDB database"):
        contra_db.connect(tmp_path / name)
    assert (tmp_path / name).read_text() == text


@pytest.mark.parametrize(
    "name", ['it\'s [1] "x".duckdb', "md:trips", "new.csv", "temp.duckdb", "memory", "a?b=c.db"]
)
def test_connect_creates_a_file_of_any_name(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    with contra_db.connect(name) as db:
        load_walks(db, 3)
    with contra_db.connect(tmp_path / name, read_only=True) as db, ThreadPoolExecutor(1) as pool:
        assert pool.submit(db.info).result()["trajectories"] == 3


def test_connect_rejects_a_truncated_or_missing_file(path):
    path.write_bytes(path.read_bytes()[:20_000])
    with pytest.raises(contra_db.ContraError):
        contra_db.connect(path)
    with pytest.raises(contra_db.StoreError, match="no database"):
        contra_db.connect(path.with_name("other.duckdb"), read_only=True)


@pytest.mark.slow
def test_read_lock_admits_readers_and_excludes_writers(path):
    command = "from contra_db.cli import main; main()"
    with contra_db.connect(path, read_only=True) as db:
        assert run_python(command, "similar", path, "t1").returncode == 0
        result = run_python(command, "delete", path, "t1")
        with pytest.raises(contra_db.StoreError, match="read-only"):
            db.delete("t1")
    assert result.returncode == 1
    assert result.stderr.count("\n") == 1
    assert f"PID {os.getpid()}" in result.stderr


def test_query_on_a_closed_database_raises(db):
    db.close()
    with pytest.raises(contra_db.StoreError, match="closed"):
        db.similar("a")


@pytest.mark.parametrize("error_class", [KeyboardInterrupt, MemoryError])
@pytest.mark.slow
def test_interrupted_load_rolls_back(path, monkeypatch, error_class):
    def raise_error(*arguments):
        raise error_class

    with contra_db.connect(path) as db:
        expected = dump_collection(db)
        with monkeypatch.context() as patch, pytest.raises(error_class):
            patch.setattr(shard_writer, "compute_kd_order", raise_error)
            db.load(make_fixes(make_walks(50, seed=2)), replace=True)
        assert dump_collection(db) == expected
        assert db.load(make_duplicate_trip(db)).stored


@requires_posix
@pytest.mark.slow
def test_load_on_a_full_disk_raises_and_rolls_back(path):
    code = """if True:
        import resource, signal, sys, contra_db
        db = contra_db.connect(sys.argv[1])
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (3_000_000, 3_000_000))
        try:
            db.load(db.sql("SELECT range // 50 AS id, random() AS x, random() AS y FROM range(600000)"))
        except contra_db.ContraError as error:
            print(error)
    """
    with contra_db.connect(path) as db:
        expected = dump_collection(db)
    assert "too large" in run_python(code, path).stdout
    with contra_db.connect(path) as db:
        assert dump_collection(db) == expected


@requires_posix
@pytest.mark.slow
def test_read_only_directory_allows_searches_and_rejects_writes(path):
    code = """if True:
        import os, sys, contra_db
        with contra_db.connect(sys.argv[1], read_only=True) as db:
            db.similar("t1")  # triggers the imports while the installation is readable
        os.chdir(os.path.dirname(sys.argv[1]))
        if os.geteuid() == 0:
            os.chroot(".")
            os.setuid(65534)
        with contra_db.connect("contra.duckdb", read_only=True) as db:
            print(len(db.similar("t1", k=2)))
        try:
            contra_db.connect("contra.duckdb")
        except contra_db.StoreError as error:
            print(error)
    """
    path.chmod(0o444), path.parent.chmod(0o555)
    row_count, error_message = run_python(code, path).stdout.splitlines()
    path.parent.chmod(0o755)
    assert row_count == "2"
    assert "Permission denied" in error_message


@pytest.mark.slow
def test_load_larger_than_the_memory_limit_succeeds(tmp_path):
    with contra_db.connect(tmp_path / "small.duckdb") as db:
        feed = """SELECT range % 20000 AS id, 1700000000 + range AS time, range % 1000 + random() AS x,
                         range // 20000 + random() AS y FROM range(3000000)"""
        db.sql(feed).to_parquet(str(tmp_path / "feed.parquet"))
        db.sql("SET memory_limit = '200MB'")
        assert db.load(tmp_path / "feed.parquet", cell_size=100).stored == 3_000_000


@pytest.mark.slow
def test_concurrent_searches_see_a_committed_version(db):
    load_walks(db, 200)
    track, valid_results = db.trajectory("t1") + 1, []
    for write in (lambda: db.load(make_fixes({"guest": track})), lambda: db.delete("guest")):
        write()
        valid_results.append(to_rows(db.similar("t1")))

    def load_and_delete():
        for _ in range(5):
            db.load(make_fixes({"guest": track}))
            db.delete("guest")

    with ThreadPoolExecutor(4) as pool:
        writer = pool.submit(load_and_delete)

        def search_repeatedly():
            results = []
            while not writer.done():
                results.append(to_rows(db.similar("t1")))
            return [*results, execute_sql(db, "FROM contra_similar('t1')")]

        results = [
            result
            for reader in [pool.submit(search_repeatedly) for _ in range(3)]
            for result in reader.result()
        ]
        writer.result()
    assert all(result in valid_results for result in results)


def test_register_works_with_the_users_tables():
    connection = duckdb.connect()
    connection.execute(
        "CREATE TABLE user_table AS SELECT range % 3 AS id, range * 100 AS x, 5 AS y FROM range(30)"
    )
    contra_db.register(connection).load(connection.table("user_table"), cell_size=100)
    gc.collect()
    connection.execute("CREATE TEMP TABLE selected AS SELECT '2' AS name")
    query = "SELECT traj_id FROM contra_similar(0, measure := 'dtw', filter := 'traj_id IN (FROM selected)')"
    assert execute_sql(connection, query) == [("2",)]
    with contra_db.register(connection) as second_db:
        assert second_db.info()["trajectories"] == 3
    assert execute_sql(connection, "SELECT count(*) FROM user_table") == [(30,)]


@pytest.mark.slow
def test_register_does_not_keep_the_file_open(path):
    connection = duckdb.connect(path)
    contra_db.register(connection)
    assert execute_sql(connection, "FROM contra_similar('t1', measure := 'dtw')")
    del connection
    gc.collect()
    assert run_python("import duckdb, sys; duckdb.connect(sys.argv[1])", path).returncode == 0


def test_search_sees_the_users_transaction_and_its_rollback(path):
    with duckdb.connect(path) as connection:
        db = contra_db.register(connection)
        expected, cursor = execute_sql(connection, NEAREST_QUERY), connection.cursor()
        connection.begin()
        db.load(make_duplicate_trip(db))
        uncommitted = [("a duplicate", 0, 1)]
        assert execute_sql(connection, NEAREST_QUERY) == to_rows(db.similar("t1", 1)) == uncommitted
        assert (
            execute_sql(connection, "FROM contra_similar('t1', 1, 'frechet', filter := 'n_points > 0')")
            == uncommitted
        )
        assert (
            execute_sql(cursor, NEAREST_QUERY)
            == to_rows(contra_db.register(cursor).similar("t1", 1))
            == expected
        )
        connection.rollback()
        assert execute_sql(connection, NEAREST_QUERY) == to_rows(db.similar("t1", 1)) == expected


def test_search_in_an_older_transaction_uses_its_version_or_raises(path):
    with duckdb.connect(path) as connection, contra_db.connect(path) as other:
        db = contra_db.register(connection)
        connection.begin()
        expected = to_rows(db.similar("t1", 1))
        other.load(make_duplicate_trip(other))
        assert to_rows(db.similar("t1", 1)) == execute_sql(connection, NEAREST_QUERY) == expected
        db._collection.clear_cache()
        with pytest.raises(duckdb.Error, match="end the transaction"):
            execute_sql(connection, "FROM contra_similar('t1', measure := 'dtw')")


def test_failed_write_aborts_the_users_transaction(path):
    with duckdb.connect(path) as connection:
        db = contra_db.register(connection)
        expected = dump_collection(db)
        connection.begin()
        with pytest.raises(contra_db.LimitError):
            db.load(make_fixes({"far": [(1e14, 0)]}))
        connection.commit()
        assert dump_collection(db) == expected


def test_register_rejects_an_open_transaction():
    with duckdb.connect() as connection, pytest.raises(contra_db.StoreError, match="before BEGIN"):
        contra_db.register(connection.begin())


def test_macros_of_an_attached_copy_are_correct_or_raise(path):
    copy = shutil.copy(path, path.with_name("copy.duckdb"))
    with contra_db.connect(path) as db:
        expected = to_rows(db.similar("t1", 1))
        db.load(make_duplicate_trip(db))
        db.sql(f"ATTACH '{copy}' AS old (READ_ONLY)")
        assert execute_sql(db, "SELECT count(*) FROM old.contra_trajectories") == [(30,)]
        for call in (
            "FROM old.contra_similar('t1')",
            "SELECT old.contra_distance('t1', 't2')",
            "FROM old.contra_pairs(k := 1)",
        ):
            with pytest.raises((duckdb.Error, contra_db.ContraError), match="run USE"):
                execute_sql(db, call)
        db.sql("USE old")
        assert (
            execute_sql(db, "FROM old.contra_similar('t1', k := 1)")
            == execute_sql(db, NEAREST_QUERY)
            == expected
        )
        db._collection.clear_cache()
        with pytest.raises(duckdb.Error, match="another database"):
            execute_sql(db, NEAREST_QUERY)
        with pytest.raises(contra_db.StoreError, match="USE contra"):
            get_x_by_trip(db), db.delete("t1")


def test_register_works_in_an_attached_database(path):
    with duckdb.connect() as connection:
        connection.execute(f"ATTACH '{path}' AS trips (READ_ONLY); USE trips")
        db = contra_db.register(connection)
        assert execute_sql(connection, "FROM contra_similar('t1', measure := 'dtw')") == to_rows(
            db.similar("t1", measure="dtw")
        )


@pytest.mark.slow
def test_default_order_setting_does_not_change_results(db):
    load_walks(db, 80, "city")
    queries = ["FROM contra_similar('t1')", "FROM contra_pairs(k := 2) ORDER BY ALL ASC"]
    queries += ["FROM contra_features('contra_points') ORDER BY ALL ASC"]
    with duckdb.connect() as connection:
        connection.execute("SET default_order = 'desc'")
        load_walks(contra_db.register(connection), 80, "city")
        for query in queries * 2:
            assert (
                execute_sql(connection, query)
                == execute_sql(connection.cursor(), query)
                == execute_sql(db, query)
            )


def test_load_rejects_a_case_insensitive_collation(db):
    db.sql("SET default_collation = 'nocase'")
    with pytest.raises(contra_db.StoreError, match="RESET default_collation"):
        load_walks(db, 3)


@pytest.mark.slow
def test_connection_can_alternate_between_two_collections():
    with duckdb.connect() as connection:
        first = contra_db.register(connection)
        load_walks(first, 9)
        connection.execute("ATTACH ':memory:' AS other; USE other")
        load_walks(contra_db.register(connection), 4)
        with pytest.raises(contra_db.StoreError, match="USE memory"):
            first.info()
        connection.execute("USE memory")
        assert len(execute_sql(first, "FROM contra_similar('t1', measure := 'dtw')")) == 8

"""Compaction keeps everything that exists, and nothing that was deleted."""

import os
import shutil
import stat
import struct
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pyarrow as pa
import pytest

import contra_db
from contra_db.collection import compaction, migrations
from tests.support.factories import dump_collection, execute_sql, load_walks, make_fixes, to_rows
from tests.support.processes import requires_posix, run_python
from tests.support.released_files import extract_released_file, read_format_number

QUERY = [(0, 0), (300, 200)]
USER_OBJECTS = """
    CREATE SCHEMA "my schema"; CREATE SCHEMA empty;
    CREATE TYPE mood AS ENUM ('good', 'bad');
    CREATE SEQUENCE ids START 5;
    CREATE TABLE zones (id INTEGER PRIMARY KEY DEFAULT nextval('ids'), mood mood, next INTEGER AS (id + 1));
    CREATE TABLE alerts (zone INTEGER REFERENCES ZONES (id), "a""b" TEXT COLLATE nocase CHECK (zone > 0));
    CREATE TABLE tree (id INTEGER PRIMARY KEY, parent INTEGER REFERENCES tree (id));
    CREATE TABLE "my schema".log (n INTEGER); CREATE TABLE "my schema".events (n INTEGER);
    CREATE INDEX by_n ON "my schema".log (n);
    CREATE TRIGGER record AFTER INSERT ON "my schema".events REFERENCING NEW TABLE AS added
        FOR EACH STATEMENT INSERT INTO "my schema".log FROM added;
    CREATE VIEW long_trips AS SELECT traj_id FROM contra_trajectories WHERE n_points > 10;
    CREATE MACRO twice(n := 2) AS 2 * n; CREATE MACRO nearest(id) AS TABLE FROM contra_similar(id, 1);
    CREATE TABLE dropped (n INTEGER); CREATE VIEW broken AS FROM dropped; DROP TABLE dropped;
    INSERT INTO zones (mood) VALUES ('good'); INSERT INTO alerts VALUES (5, 'x');
    INSERT INTO tree VALUES (3, NULL); INSERT INTO tree VALUES (2, 3); INSERT INTO tree VALUES (1, 2);
    INSERT INTO "my schema".events VALUES (1);
    COMMENT ON TABLE zones IS 'a'; COMMENT ON COLUMN zones.mood IS 'b'; COMMENT ON VIEW long_trips IS 'c';
    COMMENT ON MACRO twice IS 'd'; COMMENT ON SEQUENCE ids IS 'e'; COMMENT ON TYPE mood IS 'f';
    COMMENT ON INDEX "my schema".by_n IS 'g';
"""
CATALOG_COLUMNS = {
    "schemas": "schema_name",
    "tables": "table_name, sql, comment",
    "views": "view_name, sql, comment",
    "columns": "table_name, column_name, comment",
    "indexes": "index_name, sql, comment",
    "sequences": "sequence_name, sql, comment",
    "types": "type_name, comment",
    "triggers": "trigger_name, sql",
    "functions": "function_name, macro_definition, comment",
}


def read_user_objects(db):
    catalog = [
        row
        for function, columns in CATALOG_COLUMNS.items()
        for row in execute_sql(db, f"SELECT {columns} FROM duckdb_{function}() WHERE database_name = 'trips'")
        if not row[0].startswith(("contra_", "_contra_"))
    ]
    names = "zones", "alerts", "tree", "long_trips", '"my schema".log', '"my schema".events', "nearest('t1')"
    return sorted(catalog, key=str), [execute_sql(db, f"FROM {name} ORDER BY ALL") for name in names]


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    path = tmp_path_factory.mktemp("template") / "trips.duckdb"
    with contra_db.connect(path) as db:
        load_walks(db, 70, min_points=2, split_gap="1h")
        db.delete(db.sql("SELECT max(traj_id) FROM contra_trajectories").fetchall()[0])
    return path


@pytest.fixture
def path(template, tmp_path):
    return shutil.copy(template, tmp_path / "trips.duckdb")


def read_collection(db):
    settings = execute_sql(db, "SELECT * EXCLUDE (version) FROM _contra_meta")
    searches = [to_rows(db.similar(QUERY, measure=measure)) for measure in ("contra", "dtw")]
    return dump_collection(db), execute_sql(db, "FROM contra_rejects"), db.info(), settings, searches


def test_compact_keeps_the_collection_and_the_connection(path):
    with contra_db.connect(path) as db, ThreadPoolExecutor(1) as pool:
        db.sql("CREATE TEMP TABLE notes AS SELECT 1; SET preserve_insertion_order = false")
        expected = read_collection(db)
        assert expected[1] and pool.submit(db.info).result() == expected[2]
        db.compact()
        assert read_collection(db) == expected and pool.submit(db.info).result() == expected[2]
        assert execute_sql(db, "SELECT *, current_setting('preserve_insertion_order') FROM notes") == [
            (1, False)
        ]
        positions = execute_sql(db, "SELECT _place FROM _contra_trips ORDER BY rowid")
        assert positions == [(index,) for index in range(len(positions))]
        db.load(make_fixes({"later": [(0, 0), (9, 9)]}, times=True))
    with contra_db.connect(path, read_only=True) as db:
        assert db.info()["trajectories"] == expected[2]["trajectories"] + 1
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.slow
def test_compact_keeps_the_users_objects(tmp_path):
    with contra_db.connect(tmp_path / "trips.duckdb") as db:
        load_walks(db, 10)
        db.sql(USER_OBJECTS)
        expected = read_user_objects(db)
        db.compact()
        assert read_user_objects(db) == expected
        db.sql("""INSERT INTO zones (mood) VALUES ('bad'); INSERT INTO "my schema".events VALUES (2)""")
        assert execute_sql(db, 'SELECT max(id), (SELECT sum(n) FROM "my schema".log) FROM zones') == [(6, 3)]


@pytest.mark.slow
@pytest.mark.parametrize("schema", ["main", "other"])
def test_compact_leaves_no_trace_of_deleted_data(tmp_path, schema):
    path, x = tmp_path / "trips.duckdb", 987_654.321
    secret = make_fixes({"SECRET-ID": [(x, 5), (x + 500, 5)]}, times=True)
    with duckdb.connect(path) as connection:
        connection.execute(f"CREATE SCHEMA IF NOT EXISTS {schema}; USE {schema}")
        db = contra_db.register(connection)
        public = make_fixes({f"t{index}": [(index, 0), (index, 900)] for index in range(9)}, times=True)
        both = pa.concat_tables([public, secret])
        db.load(both.append_column("driver", [["nobody"] * 18 + ["SECRET-DRIVER"] * 2]), keep="driver")
        connection.execute("CREATE TABLE mine AS SELECT 'SECRET-ROW' AS a; CHECKPOINT; DELETE FROM mine")
        db.delete("SECRET-ID")
    traces = [b"SECRET", struct.pack("<d", x)]
    assert all(trace in path.read_bytes() for trace in traces)
    with contra_db.connect(path) as db, contra_db.connect() as reference:
        db.compact()
        reference.load(
            public, cell_size=execute_sql(db, f"SELECT cell_size FROM {schema}._contra_meta")[0][0]
        )
        for table in "_contra_postings", "_contra_sketches", "_contra_tiles":
            assert execute_sql(db, f"FROM {schema}.{table}") == execute_sql(reference, f"FROM {table}")
    assert list(tmp_path.iterdir()) == [path]
    assert not any(trace in path.read_bytes() for trace in traces)


@pytest.mark.slow
@requires_posix
def test_compact_shrinks_the_file_and_keeps_its_properties(tmp_path):
    path, link = tmp_path / "real.duckdb", tmp_path / "link.duckdb"
    with duckdb.connect() as connection:
        connection.execute(f"""
            ATTACH '{path}' (STORAGE_VERSION 'v1.2.0', BLOCK_SIZE 16384);
            CREATE TABLE real.large AS SELECT random() FROM range(500000); CHECKPOINT real;
            CREATE TABLE real.small AS SELECT 1; CHECKPOINT real; DROP TABLE real.large""")
    link.symlink_to(path)
    path.chmod(0o640)
    properties = """SELECT tags, block_size FROM duckdb_databases() JOIN pragma_database_size()
                    USING (database_name) WHERE path IS NOT NULL"""
    with contra_db.connect(link) as db:
        size, expected = path.stat().st_size, execute_sql(db, properties)
        db.compact()
        assert execute_sql(db, properties) == expected and path.stat().st_size < size / 4
        assert "locked by" in run_python("import contra_db, sys; contra_db.connect(sys.argv[1])", path).stderr
    assert link.is_symlink() and stat.S_IMODE(path.stat().st_mode) == 0o640


@requires_posix
def test_compact_makes_the_replaced_file_unreadable(path):
    descriptor = os.open(path, os.O_RDONLY)  # as a process that is about to lock it
    try:
        with contra_db.connect(path) as db:
            db.compact()
        assert b"DUCK" not in os.pread(descriptor, 12, 0)
    finally:
        os.close(descriptor)


@pytest.mark.slow
@pytest.mark.parametrize("format_number", [1, 2])
def test_compact_migrates_a_released_file(tmp_path, cli, format_number):
    path = extract_released_file(format_number, tmp_path)
    with contra_db.connect(path, read_only=True) as db:
        expected = dump_collection(db)
    assert cli("compact", path)[0] == 0
    assert read_format_number(path) == migrations.FORMAT
    with contra_db.connect(path, read_only=True) as db:
        assert dump_collection(db) == expected


def test_compact_refuses_where_it_cannot_work(path, db):
    def assert_refused(database, message):
        with pytest.raises(contra_db.StoreError, match=message):
            database.compact()

    original = path.read_bytes()
    assert_refused(db, "in memory")
    with contra_db.connect(path, read_only=True) as reader:
        assert_refused(reader, "read-only")
    with contra_db.connect(path) as writer:
        with duckdb.connect(path) as connection:
            assert_refused(contra_db.register(connection), "registered")
            assert_refused(writer, "Another connection")
        with ThreadPoolExecutor(1) as pool:
            pool.submit(writer.sql, "BEGIN").result()
            assert_refused(writer, "Another connection or thread")
            pool.submit(writer.sql, "COMMIT").result()
        writer.sql("BEGIN")
        assert_refused(writer, "inside a transaction")
        with ThreadPoolExecutor(1) as pool:
            pool.submit(assert_refused, writer, "thread that connected").result()
        writer.sql("ROLLBACK")
        os.link(path, path.with_name("link.duckdb"))
        assert_refused(writer, "hard links")
    assert path.read_bytes() == original


@pytest.mark.slow
def test_compact_pauses_concurrent_searches(path):
    with contra_db.connect(path) as db, ThreadPoolExecutor(2) as pool:
        expected, future = to_rows(db.similar(QUERY)), pool.submit(db.compact)

        def search_until_done():
            while not future.done():
                assert to_rows(db.similar(QUERY, where="true")) == expected

        searcher = pool.submit(search_until_done)
        search_until_done()
        future.result(), searcher.result()


def test_compact_preserves_a_concurrent_write(path, monkeypatch):
    def write_copy(self, original=compaction._Compaction.write_copy):
        original(self)
        with duckdb.connect(path) as connection:
            connection.execute("CREATE TABLE late AS SELECT 1")

    monkeypatch.setattr(compaction._Compaction, "write_copy", write_copy)
    with contra_db.connect(path) as db:
        with pytest.raises(contra_db.StoreError, match="wrote to the database"):
            db.compact()
        assert execute_sql(db, "FROM late") == [(1,)]
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.slow
@pytest.mark.parametrize("function", ["_copy_table", "_Compaction.replace_file", "_sync_directory"])
def test_compact_survives_a_kill(path, function):
    code = f"""if True:
        import os, sys, contra_db
        from contra_db.collection import compaction
        compaction.{function} = lambda *_, **__: os._exit(9)
        with contra_db.connect(sys.argv[1]) as db:
            db.compact()
    """
    with contra_db.connect(path, read_only=True) as db:
        expected = read_collection(db)
    assert run_python(code, path).returncode == 9
    with contra_db.connect(path) as db:
        assert read_collection(db) == expected
        db.compact()
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.slow
@requires_posix
@pytest.mark.parametrize("row_count", [1, 1_000_000], ids=["at the checkpoint", "during an insert"])
def test_compact_on_a_full_disk_changes_nothing(path, row_count):
    code = """if True:
        import resource, signal, sys, contra_db
        db = contra_db.connect(sys.argv[1])
        contra_db.connect().reindex()  # imports before the limit applies
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))
        try:
            db.compact()
        except contra_db.StoreError as error:
            print(error)
        print(len(db.sql("FROM contra_trajectories LIMIT 3").fetchall()))
    """
    with duckdb.connect(path) as connection:
        connection.execute(f"CREATE TABLE mine AS SELECT random() FROM range({row_count})")
    original, result = path.read_bytes(), run_python(code, path)
    assert result.returncode == 0, result.stderr
    message, trip_count = result.stdout.splitlines()
    assert "is unchanged" in message and "too large" in message and trip_count == "3"
    assert path.read_bytes() == original and list(path.parent.iterdir()) == [path]

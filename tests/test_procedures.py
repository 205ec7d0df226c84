"""`CALL contra_load`, `contra_delete` and `contra_reindex` run once and commit, or refuse."""

import duckdb
import pytest

import contra_db
from tests.support.factories import execute_sql

pytestmark = pytest.mark.slow

CREATE_TABLE = """CREATE TABLE gps AS
    SELECT 'c' || range // 4 AS cab, TIMESTAMP '2024-05-06' + to_minutes(range % 2 + range // 2 * 60) AS time,
           10 + range / 1000 AS lon, 50.0 AS lat
    FROM range(12)"""
LOAD = "CALL contra_load('gps', options := {id: 'cab'})"


@pytest.fixture
def connection():
    with duckdb.connect() as connection:
        contra_db.register(connection.execute(CREATE_TABLE))
        yield connection


def list_ids(connection, schema="main"):
    return [
        id
        for (id,) in execute_sql(connection, f"SELECT traj_id FROM {schema}.contra_trajectories ORDER BY 1")
    ]


def test_procedures_change_the_named_collection(connection):
    load = "CALL contra_load(?, options := {id: 'cab', sync: true, split_gap: INTERVAL 15 MINUTE},"
    load += " collection := ?)"
    assert connection.execute(load, ["gps", "cabs"]).fetchone()[:9] == (12, 12, 0, 0, 6, 6, 6, 0, 0)
    connection.execute(f"DELETE FROM gps WHERE cab = 'c2'; /* both */ {LOAD}; SELECT 1")
    assert connection.execute(load, ["main.GPS", "cabs"]).fetchall()[0][:9] == (8, 0, 8, 0, 0, 4, 0, 0, 2)
    deletion = connection.sql("CALL contra_delete(['c0'])")
    assert deletion.fetchall() == deletion.fetchall() == [(1, 1)]
    connection.execute("CALL contra_reindex(cell_size := 50.0, collection := 'cabs')")
    assert list_ids(connection) == ["c1"] and len(ids := list_ids(connection, "cabs")) == 4
    assert execute_sql(connection, "SELECT cell_size FROM cabs._contra_meta") == [(50,)]
    assert len(execute_sql(connection, "FROM contra_similar(?, 9, 'dtw', collection := 'cabs')", ids[0])) == 3


@pytest.mark.parametrize("statements", ["BEGIN", "BEGIN; DELETE FROM gps WHERE cab = 'c0'"])
def test_procedure_refuses_an_open_transaction(connection, statements):
    connection.execute(statements)
    with pytest.raises(duckdb.Error, match="cannot run inside a transaction"):
        connection.execute("CALL contra_load(?)", ["gps"])
    connection.rollback()
    assert list_ids(connection) == []
    connection.execute(LOAD)
    assert len(list_ids(connection)) == 3


def test_procedure_runs_only_as_a_call(connection):
    connection.execute(f"EXPLAIN {LOAD}").fetchall()
    relation = connection.sql("FROM contra_load('gps')")
    for run in relation.fetchall, lambda: connection.execute(f"EXPLAIN ANALYZE {LOAD}").fetchall():
        with pytest.raises(duckdb.Error, match="run CALL contra_load"):
            run()
    assert list_ids(connection) == []


@pytest.mark.parametrize(
    ("statements", "message"),
    [
        ("CREATE TEMP TABLE gps AS FROM gps LIMIT 2; CALL contra_load('gps')", "TEMP table"),
        ("CALL contra_load('gps', options := {synk: true})", "sync"),
        ("CALL contra_load('gps', options := 7)", "must be a struct"),
        ("CALL contra_load('missing', collection := 'cabs')", "missing does not exist"),
        ("CALL contra_load('gps', options := {id: 'bus'}, collection := 'cabs')", "bus"),
        ("CALL contra_delete('c9')", "No trajectory has"),
        ("CALL contra_reindex(collection := 'cabs')", "no collection 'cabs'"),
        ("RESET immediate_transaction_mode; CALL contra_load('gps')", "immediate_transaction_mode"),
    ],
)
def test_failed_procedure_changes_nothing(db, statements, message):
    db.sql(CREATE_TABLE)
    with pytest.raises(contra_db.ContraError, match=message):
        db.sql(statements)
    assert list_ids(db) == [] and execute_sql(db, "FROM duckdb_schemas() WHERE schema_name = 'cabs'") == []


def test_commands_load_a_table_of_the_file(tmp_path, cli):
    duckdb.connect(path := tmp_path / "cabs.duckdb").execute(CREATE_TABLE).close()
    assert "went into 3" in cli("load", path, "gps", "--id", "cab", "--sync", "--collection", "cabs")[2]
    assert cli("sql", path, f"{LOAD}; SELECT count(*) AS n FROM contra_points")[1].split()[-1] == "12"
    assert cli("sql", path, "CALL contra_delete('c1')", "--collection", "cabs")[0] == 0
    with contra_db.connect(path, read_only=True) as db:
        assert list_ids(db, "cabs.cabs") == ["c0", "c2"]
        with pytest.raises(contra_db.StoreError, match="read-only"):
            db.sql(LOAD)
    with duckdb.connect(path) as plain, pytest.raises(duckdb.Error, match="needs Python"):
        plain.execute(LOAD)

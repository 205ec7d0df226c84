"""Several collections in one database, through Python, compiled macros, stored macros and the CLI."""

import duckdb
import pytest

import contra_db
from contra_db.cli import build_command_group
from tests.support.factories import execute_sql, load_walks, make_fixes, to_rows
from tests.support.released_files import extract_released_file

pytestmark = pytest.mark.slow

CALLS = [
    "FROM {schema}contra_similar('t1', k := 3, filter := 'traj_id <> ''t2'''{argument})",
    "FROM {schema}contra_similar_to([[0, 0], [300, 200]]{argument})",
    "FROM {schema}contra_pairs(k := 1{argument}) ORDER BY ALL",
    "SELECT {schema}contra_distance('t1', 't' || range{argument}) FROM range(4) ORDER BY range",
]


def run_calls(connection, schema="", collection=None):
    argument = f", collection := '{collection}'" if collection else ""
    return [execute_sql(connection, call.format(schema=schema, argument=argument)) for call in CALLS]


@pytest.fixture(scope="module")
def two_collections(tmp_path_factory):
    """A file that is named like one of its collections, and has none in main; and each one's results."""
    path, expected = tmp_path_factory.mktemp("collections") / "ships.duckdb", {}
    for seed, name in enumerate(["cabs", "ships"]):
        with contra_db.connect(path, collection=name) as db:
            load_walks(db, 6 + seed, seed=seed)
            db.reindex(cell_size=200 + 100 * seed)
            expected[name] = run_calls(db._connection)
    assert expected["cabs"] != expected["ships"] and all(expected["cabs"])
    return path, expected


def test_stored_macros_and_views_reach_each_collection(two_collections):
    path, expected = two_collections
    with duckdb.connect(path, read_only=True) as connection:
        assert {name: run_calls(connection, collection=name) for name in expected} == expected
        assert run_calls(connection, schema="cabs.") == expected["cabs"]
        assert run_calls(connection, schema="cabs.", collection="SHIPS") == expected["ships"]
        assert execute_sql(connection, "SELECT count(DISTINCT traj_id) FROM cabs.contra_cells") == [(6,)]


@pytest.mark.parametrize("collection", [None, "cabs"])
def test_compiled_macros_reach_each_collection(two_collections, collection):
    path, expected = two_collections
    with contra_db.connect(path, read_only=True, collection=collection) as db:
        assert db.info()["collections"] == ["cabs", "ships"]
        db.sql("SELECT 1")
        assert run_calls(db._connection, collection="Ships") == expected["ships"]
        assert run_calls(db._connection, collection="cabs") == expected["cabs"]
        with pytest.raises(contra_db.NotFoundError, match="no collection 'trains'"):
            db.sql("FROM contra_stops(collection := 'trains')")


def test_every_macro_and_command_takes_collection(db):
    query = """SELECT function_name FROM duckdb_functions() WHERE starts_with(function_name, 'contra_')
               GROUP BY function_name, database_name HAVING NOT bool_or('collection' IN parameters)"""
    assert db.sql(query).fetchall() == []
    for name, command in build_command_group().commands.items():
        assert ("collection" in [parameter.name for parameter in command.params]) == (
            name != "compile-kernels"
        )


def test_commands_follow_the_collection_option(two_collections, cli):
    path, _ = two_collections
    assert "cabs,ships" in cli("info", path)[1]
    assert len(cli("similar", path, "t1", "-m", "dtw", "--collection", "ships")[1].splitlines()) == 1 + 6
    assert "with --collection; this database has 'cabs', 'ships'" in cli("similar", path, "t1")[2]
    assert "no collection 'trains'" in cli("delete", path, "t1", "--collection", "trains")[2]


def test_failed_load_leaves_no_new_schema(cli, tmp_path):
    with contra_db.connect(path := tmp_path / "trips.duckdb") as db:
        db.sql("CREATE SCHEMA existing")
    (tmp_path / "fixes.csv").write_text("id,x,y\na,0,0\na,1,1\n")
    for name, source in ("new", "missing.csv"), ("existing", "missing.csv"), ("loaded", "fixes.csv"):
        assert cli("load", path, source, "--collection", name)[0] == (name != "loaded")
    with duckdb.connect(path) as connection:
        schemas = execute_sql(
            connection, "SELECT schema_name FROM duckdb_schemas() WHERE database_name = 'trips'"
        )
    assert sorted(schemas) == [("existing",), ("loaded",), ("main",)]


@pytest.mark.parametrize("name", ["b", 'it\'s a."b"/{{c}}'])
def test_registered_collections_share_a_connection_and_its_transaction(name):
    with duckdb.connect() as connection:
        second, first = contra_db.register(connection, collection=name), contra_db.register(connection)
        first.load(make_fixes({"a": [(0, 0), (900, 0)], "b": [(0, 30), (900, 30)]}))
        connection.begin()
        second.load(connection.sql("SELECT traj_id, x, 2 * y AS y FROM contra_points"))
        query = "SELECT distance FROM contra_similar('a', 1, 'hausdorff', filter := 'true', collection := ?)"
        assert [execute_sql(connection, query, schema) for schema in (name, None)] == [[(60,)], [(30,)]]
        assert second.sql("SELECT max(y) FROM contra_points").fetchall() == [(60,)]
        with pytest.raises(contra_db.InputError):
            second.similar("a", where="traj_id::INTEGER > 0")
        with pytest.raises(duckdb.TransactionException, match="aborted"):
            connection.execute("SELECT 1")
        connection.rollback()
        assert execute_sql(connection, "SELECT current_setting('search_path')") == [("",)]
        assert (first.info()["trajectories"], second.info()["trajectories"]) == (2, 0)


def test_point_distance_follows_the_collection(db):
    db.load(make_fixes({"a": [(0, 0), (900, 0)]}))
    contra_db.register(db._connection, collection="earth")
    query = """SELECT list_transform([1], lambda y: contra_point_distance(0, 0, 0, y))[1],
                      round(contra_point_distance(0, 0, 0, 1, collection := 'earth'))"""
    assert db.sql(query).fetchall() == [(1, 111_195)]


def test_migration_and_compaction_cover_all_collections(tmp_path):
    path = extract_released_file(2, tmp_path)
    with contra_db.connect(path, read_only=True) as db:
        expected = to_rows(db.similar(trip := "t0@2023-11-14T22:13:20"))
    query = f"FROM contra_similar('{trip}', collection := 'main')"
    with contra_db.connect(path, collection="ships") as db:
        assert db.sql("SELECT format FROM main._contra_meta").fetchall() == [(db.info()["format"],)]
        load_walks(db, 3)
        assert db.sql(query).fetchall() == expected
        db.compact()
        assert db.sql(query).fetchall() == expected and db.info()["trajectories"] == 3


@pytest.mark.parametrize("name", ["", 7, "pg_catalog", "a\0"])
def test_connect_rejects_an_invalid_collection_name(name):
    with pytest.raises(contra_db.InputError, match="`collection` must be"):
        contra_db.connect(collection=name)

"""A collection stays inside its own schema, and a missing index can be rebuilt."""

import duckdb
import pytest

import contra_db
from tests.support.factories import dump_collection, execute_sql, load_walks, make_fixes, to_rows
from tests.support.released_files import extract_released_file

QUERY = [(0, 0), (300, 200)]
INDEX_TABLES = ["_contra_tiles", "_contra_postings", "_contra_sketches", "_contra_shards"]


def dump_schema(connection, database, schema):
    """Return the definitions of a schema's views, and the definition and rows of each of its tables."""
    query = "SELECT table_name, sql FROM duckdb_tables() WHERE database_name = ? AND schema_name = ?"
    tables = sorted(execute_sql(connection, query, database, schema))
    views = sorted(execute_sql(connection, query.replace("table", "view"), database, schema))
    return views, [
        (sql, execute_sql(connection, f"FROM {database}.{schema}.{table}")) for table, sql in tables
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    "switch",
    [
        "CREATE SCHEMA b; USE b",
        "CREATE SCHEMA b; SET search_path = 'b,main'",
        "ATTACH ':memory:' AS other; SET search_path = 'other.main,memory.main'",
    ],
)
def test_second_collection_does_not_touch_the_first(switch):
    with duckdb.connect() as connection:
        first = contra_db.register(connection)
        load_walks(first, 9)
        connection.execute("CREATE TABLE _contra_blocks AS SELECT 1")  # a name that format 1 used
        first.cluster("kmedoids", k=2, save="groups")
        expected, expected_neighbors = (
            dump_schema(connection, "memory", "main"),
            to_rows(first.similar(QUERY)),
        )
        connection.execute(switch)
        second = contra_db.register(connection)
        load_walks(second, 5, seed=1)
        second.delete("t0")
        second.cluster("kmedoids", k=2, save="groups")
        connection.execute("DROP TABLE _contra_tiles")  # the name now resolves to the first collection's
        second.reindex(cell_size=50)
        assert len(second.similar(QUERY, measure="dtw")) == len(dump_collection(second)[0]) == 4
        assert dump_schema(connection, "memory", "main") == expected
        connection.execute("USE memory.main")
        assert to_rows(first.similar(QUERY)) == expected_neighbors != []


@pytest.mark.slow
def test_collection_outside_main_can_be_reopened(tmp_path):
    with duckdb.connect(path := tmp_path / "trips.duckdb") as connection:
        connection.execute("CREATE TABLE _contra_tiles AS SELECT 7; CREATE SCHEMA b; USE b")
        load_walks(db := contra_db.register(connection), 5)
        expected = to_rows(db.similar(QUERY))
        connection.execute("UPDATE _contra_meta SET format = 2, macros = 'older'")
    for read_only in True, False:
        with duckdb.connect(path, read_only=read_only) as connection:
            db = contra_db.register(connection.execute("USE b"))
            assert to_rows(db.similar(QUERY, where="true")) == expected != []
            assert execute_sql(connection, "FROM main._contra_tiles") == [(7,)]


@pytest.mark.parametrize("table", INDEX_TABLES)
@pytest.mark.slow
def test_reindex_repairs_a_missing_index_table(tmp_path, cli, table):
    with contra_db.connect(path := extract_released_file(2, tmp_path), read_only=True) as db:
        expected, trip = dump_collection(db), "t0@2023-11-14T22:13:20"
        expected_neighbors, info = to_rows(db.similar(trip)), db.info()
    duckdb.connect(path).execute(f"DROP TABLE {table}").close()
    with contra_db.connect(path, read_only=True) as db:
        assert db.info() == info and db.export(tmp_path / "trips.csv") == info["trajectories"]
        with pytest.raises(contra_db.StoreError, match="`reindex` rebuilds"):
            db.similar(trip)
    for query in f"FROM {table}", f"FROM contra_similar('{trip}')":
        assert "`reindex` rebuilds" in cli("sql", path, query)[2]
    assert cli("reindex", path, "--cell-size", info["cell_size"])[0] == 0
    with contra_db.connect(path, read_only=True) as db:
        assert dump_collection(db) == expected and to_rows(db.similar(trip)) == expected_neighbors


@pytest.mark.parametrize(
    "definition",
    [
        "TABLE _contra_tiles AS SELECT 7",
        "TEMP TABLE _contra_trips AS SELECT 7",
        "TABLE contra_points AS SELECT 7",
        "VIEW contra_points AS SELECT 7",
        "MACRO contra_similar() AS TABLE SELECT 7",
    ],
)
def test_register_does_not_replace_a_users_object(definition):
    name = next(word for word in definition.split() if "contra_" in word)
    with duckdb.connect() as connection:
        connection.execute(f"CREATE {definition}")
        with pytest.raises(contra_db.ContraError, match=name.rstrip("()")):
            contra_db.register(connection)
        assert execute_sql(connection, f"FROM {name}") == [(7,)]
        assert execute_sql(connection, "FROM duckdb_tables() WHERE table_name = '_contra_meta'") == []


def test_write_rejects_a_missing_or_hidden_data_table(db):
    db.sql("CREATE TEMP TABLE _contra_aside AS FROM _contra_aside")
    with pytest.raises(contra_db.StoreError, match="TEMP table _contra_aside"):
        db.load(make_fixes({"a": QUERY}))
    db.sql("DROP TABLE temp._contra_aside; DROP TABLE _contra_aside")
    with pytest.raises(contra_db.StoreError, match="_contra_aside is missing"):
        db.load(make_fixes({"a": QUERY}))

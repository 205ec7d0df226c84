"""Filters are cached only if they are pure, and a new filter is tested on the candidates first."""

import duckdb
import pytest

import contra_db
from contra_db.collection.filters import read_filter_plan
from contra_db.collection.snapshot import TripFilter
from tests.support.factories import execute_sql, load_walks, make_fixes, to_rows
from tests.support.search_helpers import scan_neighbors


@pytest.fixture
def statements(monkeypatch):
    """The names of the statements with which filters are evaluated."""
    names, select_trips = [], TripFilter._select_trips

    def record_statement(trip_filter, snapshot, statement, **parameters):
        names.append(statement.removeprefix("snapshot."))
        return select_trips(trip_filter, snapshot, statement, **parameters)

    monkeypatch.setattr(TripFilter, "_select_trips", record_statement)
    return names


def search_in_python(db, where, k=None):
    return to_rows(db.similar("t0", k, measure="dtw", where=where))


def search_in_sql(db, where, k=None):
    return execute_sql(db, "FROM contra_similar('t0', ?, 'dtw', filter := ?)", k, where)


SEARCHES = pytest.mark.parametrize("search", [search_in_python, search_in_sql])


def select_ids(db, where):
    return {row[0] for row in execute_sql(db, f"SELECT traj_id FROM contra_trajectories WHERE {where}")} - {
        "t0"
    }


def test_private_views_have_the_columns_of_the_public_view(db):
    db.load(make_fixes({"a": [(0, 0)]}).append_column("start_x", [["kept"]]), keep="start_x")
    sql = "SELECT column_name, column_type FROM (DESCRIBE {}) WHERE NOT starts_with(column_name, '_')"
    expected = execute_sql(db, sql.format("contra_trajectories"))
    for view in ("_contra_trajectories", "_contra_signature"):
        assert execute_sql(db, sql.format(view)) == expected


def test_only_functions_of_the_columns_are_pure(db):
    load_walks(db, 3)
    db.sql("CREATE TABLE fleet AS SELECT 't1' AS id")
    db._connection.create_function("is_open", lambda: True, [], "BOOLEAN")
    pure = [
        "n_points BETWEEN 3 AND 9 OR object_id IN ('a', 'b') AND traj_id NOT LIKE 'x%' -- comment",
        "start_time >= '2024-05-07' AND hour(start_time) < 9 AND end_time - start_time > INTERVAL 5 MINUTE",
        "contra_point_distance(start_x, start_y, 1, 2) < 500 AND object_id IS DISTINCT FROM 'x'",
    ]
    impure = [
        "random() < 0.5",
        "start_time < now()",
        "start_time::DATE < current_date",
        "start_time < TIMESTAMPTZ '2024-01-01'",
        "traj_id IN (FROM fleet)",
        "n_points > (SELECT 1)",
        "traj_id IN (SELECT traj_id FROM contra_trajectories USING SAMPLE 1)",
        "true) USING SAMPLE reservoir(1",
        "age(start_time) > INTERVAL 1 DAY",
        "list_contains(list_transform([1], lambda x: random()), 1)",
        "is_open()",
    ]
    plans = {where: read_filter_plan(db._collection.store, where) for where in pure + impure}
    assert [where for where, plan in plans.items() if plan and plan.is_pure] == pure


@SEARCHES
def test_repeated_filter_scans_once_and_new_filter_tests_candidates(db, statements, search):
    tracks = load_walks(db, 80)
    for where, expected_statements in {
        "n_points > 3": ["test_slots", "filter_slots"],
        "n_points = 7": ["test_slots", "filter_slots"],  # too few candidates pass
    }.items():
        expected = scan_neighbors(db, tracks, "t0", 3, measure="dtw", candidate_ids=select_ids(db, where))
        statements.clear()
        assert search(db, where, 3) == expected
        assert len(statements) == (1 if where == "n_points > 3" else 2)
        assert search(db, where, 3) == search(db, where, 3) == expected
        assert statements == expected_statements


@pytest.mark.slow
@SEARCHES
@pytest.mark.parametrize(
    ("where", "before", "after"),
    [
        ("n_points > (FROM limits)", "CREATE TEMP TABLE limits AS SELECT 5 n", "UPDATE limits SET n = 15"),
        ("n_points > (FROM v)", "CREATE VIEW v AS SELECT 5", "CREATE OR REPLACE VIEW v AS SELECT 15"),
        ("n_points > m()", "CREATE MACRO m() AS 5", "CREATE OR REPLACE MACRO m() AS 15"),
        ("abs(n_points) > 5", "SELECT 1", "CREATE TEMP MACRO abs(x) AS x - 10"),
        ("n_points > getvariable('n')", "SET VARIABLE n = 5", "SET VARIABLE n = 15"),
        ("n_points / 10 > 1", "SELECT 1", "SET integer_division = true"),
        ("n_points > (FROM 'n.csv')", "COPY (SELECT 5 n) TO 'n.csv'", "COPY (SELECT 15 n) TO 'n.csv'"),
        ("start_time < '2023-11-14 23:00Z'::TIMESTAMPTZ", "SELECT 1", "SET TimeZone = 'America/Lima'"),
    ],
)
def test_filter_follows_what_it_reads(db, tmp_path, monkeypatch, search, where, before, after):
    monkeypatch.chdir(tmp_path)
    load_walks(db, 20)
    selections = []
    for statement in (before, after):
        db.sql(statement)
        selections.append(select_ids(db, where))
        for _ in range(3):
            assert {row[0] for row in search(db, where)} == selections[-1]
    assert selections[0] != selections[1]


def test_filter_that_is_invalid_in_a_where_clause_is_rejected(db):
    load_walks(db, 20)
    with pytest.raises(contra_db.InputError, match="window"):
        search_in_python(db, "row_number() OVER () > 0", 1)


@SEARCHES
def test_volatile_filter_is_evaluated_on_every_use(db, search):
    load_walks(db, 60)
    assert len({tuple(search(db, "random() < 0.5")) for _ in range(4)}) == 4


@SEARCHES
def test_cached_filter_follows_writes_and_rollback(search):
    db = contra_db.register(connection := duckdb.connect())
    load_walks(db, 20)
    committed = [search(db, "n_points < 9") for _ in range(3)][-1]
    connection.begin()
    db.load(make_fixes({"new": [(0, 0), (50, 50)]}, times=True))
    assert {row[0] for row in search(db, "n_points < 9")} == {"new", *(row[0] for row in committed)}
    connection.rollback()
    assert search(db, "n_points < 9") == committed

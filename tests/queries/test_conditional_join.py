"""`pairs` with `left` and `on`, against a full scan."""

import io

import pytest

import contra_db
from contra_db.queries import conditional_join
from tests.support.cache_policy import query_both_sources
from tests.support.factories import execute_sql, load_walks, open_plain_cursor, to_rows

CONDITIONS = [
    "b.length < a.length",
    "a.n_points = b.n_points",
    "b.length > 30 * a.length",
    "b.traj_id = 't7'",
    "false",
    "CASE WHEN a.n_points > 12 THEN b.start_x > a.start_x + 600 END",
]


def scan_pairs(db, measure, k=None, within=None, where=None, left=None, on=None):
    """Return the expected rows, from the dense matrix and a plain SQL join."""
    ids, matrix = db.matrix(measure=measure)
    shares_cell = """(a.traj_id, b.traj_id) IN (
        SELECT (p.traj_id, q.traj_id) FROM cells p JOIN cells q USING (cell_id))"""
    pairs = execute_sql(
        db,
        f"""WITH cells AS (SELECT DISTINCT traj_id, cell_id FROM contra_cells)
            SELECT a.traj_id, b.traj_id FROM (FROM contra_trajectories WHERE {left or where or "true"}) a,
                                             (FROM contra_trajectories WHERE {where or "true"}) b
            WHERE a.traj_id <> b.traj_id AND ({on or "true"})
              AND {shares_cell if measure == "contra" else "true"}""",
    )
    rows = sorted((a, matrix[ids.index(a), ids.index(b)], b) for a, b in pairs)
    rows = [(a, b, distance) for a, distance, b in rows if within is None or distance <= within]
    if k is None:
        return sorted(rows)
    return [row for a in ids for row in [row for row in rows if row[0] == a][:k]]


@pytest.fixture(scope="module")
def walks():
    with contra_db.connect() as db:
        load_walks(db, 90)
        db.delete(["t3", "t40"])
        yield db


@pytest.mark.slow
@pytest.mark.parametrize("measure", ["contra", "dtw"])
@pytest.mark.parametrize(
    "constants",
    [
        {"_CANDIDATE_COST": 0},
        {"_CANDIDATE_COST": 3, "_MAX_CANDIDATES": 500},
        {
            "_MIN_RESOLVED_FRACTION": 1,
            "_MAX_SCANNED_TILES": 20,
            "_MAX_SCANNED_TRACKS": 20,
            "_MAX_LISTED_PAIRS": 1500,
        },
    ],
    ids=["oversampling", "both", "listing"],
)
def test_each_strategy_equals_scan(walks, monkeypatch, measure, constants):
    for name, value in (constants | {"_SAMPLE_SIZE": 200}).items():
        monkeypatch.setattr(conditional_join, name, value)
    for on in CONDITIONS:
        assert to_rows(walks.pairs(k=2, measure=measure, on=on)) == scan_pairs(walks, measure, k=2, on=on)


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        {"k": 1, "left": "n_points > 15", "where": "n_points < 20", "on": "b.length < a.length"},
        {"k": 2, "within": 0.6, "left": "n_points > 15"},
        {"within": 0.6, "left": "n_points > 15", "where": "n_points > 5"},
        {"within": 0.6, "where": "n_points > 5", "on": "a.start_x <= b.start_x"},
    ],
)
def test_python_and_both_macros_equal_scan(walks, arguments):
    expected = scan_pairs(walks, "contra", **arguments)
    assert len(expected) > 10
    assert query_both_sources(walks, lambda: to_rows(walks.pairs(**arguments))) == expected
    assert walks.pairs(**arguments, output=io.StringIO()) == len(expected)
    sql = 'FROM contra_pairs(?, ?, filter := ?, left := ?, "on" := ?) ORDER BY a, b'
    values = [arguments.get(name) for name in ("within", "k", "where", "left", "on")]
    for connection in (walks, open_plain_cursor(walks)):
        assert execute_sql(connection, sql, *values) == sorted(expected)


@pytest.mark.parametrize("empty_side", ["left", "where"])
def test_empty_side_gives_no_pairs(walks, empty_side):
    arguments = {"left": "true", "on": "true", empty_side: "false"}
    assert walks.pairs(k=1, **arguments).to_pydict() == {"a": [], "b": [], "distance": []}


@pytest.mark.parametrize("on", ["c.length > 1", "length > 1", "a.length >", "count(*) > 1", 5])
def test_invalid_condition_names_the_parameter(walks, on):
    with pytest.raises(contra_db.InputError, match="`on`"):
        walks.pairs(k=1, on=on)


def test_macro_refuses_a_condition_that_reads_the_session(db):
    load_walks(db, 10)
    db.sql("SET VARIABLE margin = 100")
    on = "b.length > a.length + getvariable('margin')"
    assert db.pairs(k=1, on=on) == db.pairs(k=1, on="b.length > a.length + 100")
    with pytest.raises(Exception, match="no subquery, variable or TEMP"):
        execute_sql(db, 'FROM contra_pairs(k := 1, "on" := ?)', on)


def test_command_takes_left_and_on(cli):
    with contra_db.connect("trips.duckdb") as db:
        load_walks(db, 20)
        expected = scan_pairs(db, "contra", k=1, left="n_points > 9", on="b.length < a.length")
    _, output, _ = cli(
        "pairs", "trips.duckdb", "-k", 1, "--left", "n_points > 9", "--on", "b.length < a.length"
    )
    rows = [line.split(",") for line in output.splitlines()[1:]]
    assert expected and sorted((a, b, float(distance)) for a, b, distance in rows) == expected

"""Every public macro, view and column has a comment in DuckDB's catalog."""

import duckdb
import pyarrow as pa
import pytest

import contra_db
from tests.support.factories import execute_sql, make_fixes

COMMENTS = """
    FROM (SELECT concat_ws('.', database_name, schema_name, function_name) AS name, comment
          FROM duckdb_functions()
          UNION ALL SELECT concat_ws('.', database_name, schema_name, view_name), comment FROM duckdb_views()
          UNION ALL SELECT concat_ws('.', database_name, schema_name, table_name, column_name), comment
          FROM duckdb_columns())
    WHERE starts_with(split_part(name, '.', 3), 'contra_')"""


def read_comments(connection):
    comments = dict(execute_sql(connection, COMMENTS))
    assert [name for name, text in comments.items() if not text] == []
    return comments


@pytest.mark.slow
def test_every_public_object_has_a_comment(tmp_path):
    fixes = make_fixes({"a": [(0, 0), (900, 0)], "b": [(0, 30)]})
    for name in "cab", "start_x", "reason":
        fixes = fixes.append_column(name, pa.array(["k"] * len(fixes)))
    with contra_db.connect(path := tmp_path / "trips.duckdb", collection="cabs") as db:
        assert {"temp.main.contra_load", "trips.main.contra_similar"} <= read_comments(db).keys()
        db.load(fixes, id="id", x="x", y="y", keep="cab,start_x,reason")
        db.delete("b")
        comments = read_comments(db)
        db.compact()
    columns = "cab", "start_x", "contra_start_x"
    kept, shadowing, renamed = (comments[f"trips.cabs.contra_trajectories.{name}"] for name in columns)
    assert kept == shadowing != renamed
    with duckdb.connect(path, read_only=True) as plain:
        assert read_comments(plain) == {k: v for k, v in comments.items() if not k.startswith("temp.")}

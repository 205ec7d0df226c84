"""`reindex` derives the whole index from the fixes."""

import pytest

import contra_db
from tests.support.factories import execute_sql, make_fixes, make_walks, open_plain_cursor, to_rows
from tests.support.search_helpers import scan_neighbors

TRACKS = make_walks(70)
INDEX_TABLES = "_contra_tiles", "_contra_postings", "_contra_sketches"


def read_index(db):
    return [execute_sql(db, f"FROM {table} ORDER BY ALL") for table in INDEX_TABLES]


@pytest.mark.parametrize(
    "statement",
    [
        *(f"DELETE FROM {table} WHERE _block = 1" for table in INDEX_TABLES),
        "DELETE FROM _contra_shards",
        "UPDATE _contra_shards SET size = 32",
        "INSERT INTO _contra_tiles SELECT * REPLACE (999 AS _place, 31 AS _block) FROM _contra_tiles LIMIT 1",
    ],
)
def test_reindex_repairs_partial_index(db, statement):
    db.load(make_fixes(TRACKS), cell_size=100)
    expected = read_index(db)
    open_plain_cursor(db).execute(statement)
    db.reindex()
    assert read_index(db) == expected
    assert to_rows(db.similar("t3", measure="dtw")) == scan_neighbors(db, TRACKS, "t3", measure="dtw")


@pytest.mark.parametrize("deleted_count", [1, 70])
def test_reindex_leaves_nothing_of_deleted_trips(db, deleted_count):
    db.load(make_fixes(TRACKS), cell_size=100)
    db.delete(list(TRACKS)[:deleted_count])
    db.reindex()
    with contra_db.connect() as reference:
        if remaining := dict(list(TRACKS.items())[deleted_count:]):
            reference.load(make_fixes(remaining), cell_size=100)
        for sql in (
            "SELECT * EXCLUDE (_place, _block) FROM _contra_tiles",
            "SELECT * EXCLUDE (_block) FROM _contra_postings",
            "SELECT sketch FROM _contra_sketches",
            "SELECT size, fixes FROM _contra_shards",
        ):
            assert execute_sql(db, f"{sql} ORDER BY ALL") == execute_sql(reference, f"{sql} ORDER BY ALL")

"""`similar` and `distance` return the rows of a full scan, in Python, compiled SQL and stored SQL."""

import duckdb
import numpy as np
import pytest

import contra_db
from contra_db.collection.cache import CachePolicy, DataSource
from contra_db.collection.paged_search import load_full_page
from contra_db.index.tile_index import TileIndex
from contra_db.measures import MEASURES
from contra_db.queries.distance import Distance
from tests.support.cache_policy import force_source, query_both_sources, record_sources, use_policy
from tests.support.factories import (
    REGIONS,
    execute_sql,
    load_walks,
    make_fixes,
    make_walks,
    open_plain_cursor,
    to_rows,
)
from tests.support.fixtures import make_database_fixture
from tests.support.search_helpers import scan_neighbors

SMALL_TRACKS, DATE_LINE_TRACKS = make_walks(40), make_walks(80, "date line")
small_db = make_database_fixture(lambda: make_fixes(SMALL_TRACKS, times=True), cell_size=100)
date_line_db = make_database_fixture(
    lambda: make_fixes(DATE_LINE_TRACKS, planar=False, times=True), cell_size=100
)
large_db = make_database_fixture(lambda: make_fixes(make_walks(3000), times=True), cell_size=100)


@pytest.mark.slow
@pytest.mark.parametrize("region", REGIONS)
def test_contra_search_equals_scan_in_every_interface(db, region):
    tracks = load_walks(db, 300, region)
    for query, k, within in [
        ("t3", 10, None),
        ("t50", 1, None),
        ("t7", None, 0.5),
        ("t9", 1000, None),
        ("t1", 5, 0.0),
    ]:
        points = tracks[query] * (1 - 1e-7)
        for value, macro in (query, "contra_similar"), (points.tolist(), "contra_similar_to"):
            expected = scan_neighbors(db, tracks, value, k, within)
            for source in DataSource:
                with force_source(db, source, load_full_page):
                    assert to_rows(db.similar(value, k, within=within)) == expected
            for connection in (db, open_plain_cursor(db)):
                assert (
                    execute_sql(connection, f"FROM {macro}(?, k := ?, within := ?)", value, k, within)
                    == expected
                )


@pytest.mark.slow
def test_stored_search_equals_scan_when_it_prunes_blocks(large_db):
    tracks = make_walks(3000)
    for query in ("t0", "t11", "t222"):
        assert execute_sql(open_plain_cursor(large_db), "FROM contra_similar(?)", query) == scan_neighbors(
            large_db, tracks, query
        )


@pytest.mark.slow
def test_block_filter_prunes_most_blocks(large_db):
    snapshot = large_db._collection.run_on_snapshot(lambda snapshot: snapshot)
    (shard,), metric = snapshot.shards, snapshot.configure_metric("contra")
    query = snapshot.fetch_prepared(metric, snapshot.get_positions(["t5"]))
    limits = np.array([large_db.similar("t5")["distance"][-1].as_py()])
    block_filter = TileIndex.read_block_filter(metric, shard)
    priorities = block_filter.compute_priorities(query, limits, np.ones(shard.block_count, bool))
    assert np.isfinite(priorities.by_block).mean() < 0.5


@pytest.mark.parametrize("measure", [name for name in MEASURES if name != "contra"])
def test_every_measure_equals_scan_in_python_and_sql(date_line_db, measure):
    db, options = date_line_db, {"gap": [180.0, 65.0]} if measure == "erp" else {}
    expected = scan_neighbors(db, DATE_LINE_TRACKS, "t4", measure=measure, **options)
    ids, distances, _ = map(list, zip(*expected, strict=True))
    assert (
        query_both_sources(db, lambda: db.distance("t4", ids[3], measure, **options), Distance)
        == distances[3]
    )
    assert (
        to_rows(query_both_sources(db, lambda: db.similar("t4", measure=measure, **options), load_full_page))
        == expected
    )
    assert (
        execute_sql(db, "FROM contra_similar('t4', measure := ?, options := ?)", measure, options or None)
        == expected
    )
    sql = (
        "SELECT contra_distance('t4', traj_id, measure := ?, options := ?) FROM (SELECT unnest(?) AS traj_id)"
    )
    assert execute_sql(db, sql, measure, options or None, ids) == [(distance,) for distance in distances]


@pytest.mark.parametrize("measure", ["contra", "dtw"])
def test_adaptive_policy_serves_only_first_search_from_file(db, measure):
    load_walks(db, 5)
    for expected in (DataSource.FILE, DataSource.MEMORY, DataSource.MEMORY):
        with record_sources(load_full_page) as sources:
            db.similar("t1", measure=measure)
        assert set(sources) == {expected}


def test_options_and_times_are_passed_to_measure(db):
    db.load(make_fixes({"slow": [(0, 0), (100, 0), (200, 0)], "fast": [(0, 0), (200, 0)]}, times=True))
    assert db.distance("slow", "fast", "hausdorff") == 100
    assert db.distance("slow", "fast", "hausdorff", simplify_angle=5) == 0
    sql = (
        "SELECT distance FROM contra_similar('slow', measure := 'hausdorff', options := {speed_weight: 7.5})"
    )
    assert execute_sql(db, sql) == [(pytest.approx(125),)]


@pytest.mark.parametrize("measure", ["contra", "dtw"])
def test_where_filters_before_top_k(db, measure):
    tracks = load_walks(db, 200)
    where = "n_points > 12 AND traj_id <> 'it''s' -- a comment"
    long_ids = [traj_id for traj_id, track in tracks.items() if len(track) > 12]
    expected = scan_neighbors(db, tracks, "t3", 5, measure=measure, candidate_ids=long_ids)
    actual = query_both_sources(db, lambda: db.similar("t3", 5, measure=measure, where=where), load_full_page)
    assert to_rows(actual) == expected
    for connection in (db, open_plain_cursor(db)) if measure == "contra" else (db,):
        assert (
            execute_sql(connection, "FROM contra_similar('t3', 5, ?, filter := ?)", measure, where)
            == expected
        )
        assert execute_sql(connection, "FROM contra_similar('t3', filter := 'false')") == []


@pytest.mark.parametrize("alias", ["t", "a", "b", "id", "k"])
def test_lateral_call_does_not_capture_table_alias(small_db, alias):
    expected = to_rows(small_db.similar_many(sorted(SMALL_TRACKS), 3))
    sql = f"""SELECT {alias}.traj_id, s.*
              FROM contra_trajectories {alias}, LATERAL contra_similar({alias}.traj_id, k := 3) s
              ORDER BY 1, rank"""
    for connection in (small_db, open_plain_cursor(small_db)):
        assert execute_sql(connection, sql) == expected


@pytest.mark.slow
def test_lateral_call_accepts_geometry_and_k_by_row(db):
    load_walks(db, 20)
    sql = """SELECT t.traj_id, s.*
             FROM contra_trajectories t, contra_similar_to(geom, 1 + n_points % 3) s ORDER BY 1, rank"""
    actual = execute_sql(db, sql)
    assert actual == execute_sql(open_plain_cursor(db), sql)
    assert [distance for _, _, distance, rank in actual if rank == 1] == [0] * 20
    sql = """SELECT contra_distance(a.traj_id, b.traj_id)
             FROM contra_trajectories a, contra_trajectories b ORDER BY a.traj_id, b.traj_id"""
    assert execute_sql(db, sql) == execute_sql(open_plain_cursor(db), sql)


def test_filter_can_refer_to_lateral_row(small_db):
    sql = """FROM (VALUES (5), (15)) AS q(max_points),
                  contra_similar('t3', k := 2, filter := 'n_points < max_points')
             ORDER BY max_points, rank"""
    assert execute_sql(small_db, sql) == execute_sql(open_plain_cursor(small_db), sql)


def test_similar_many_returns_query_ids(small_db):
    mixed = small_db.similar_many([SMALL_TRACKS["t2"], "t2", "t2"], k=2)
    assert mixed["query_id"].to_pylist() == ["0", "0", "t2", "t2", "t2", "t2"]
    assert mixed["rank"].to_pylist() == [1, 2] * 3
    named = small_db.similar_many({"mine": SMALL_TRACKS["t2"]}, k=2)
    assert to_rows(named) == [("mine", *row[1:]) for row in to_rows(mixed)[:2]]
    assert len(small_db.similar_many([])) == 0


def test_empty_collection_returns_no_rows(db):
    assert len(db.similar([(10, 50)])) == len(db.similar([(10, 50)], measure="dtw")) == 0
    assert len(db.pairs(k=1)) == 0


def test_null_query_returns_no_rows(small_db):
    for connection in (small_db, open_plain_cursor(small_db)):
        assert execute_sql(connection, "FROM contra_similar(NULL)") == []
        assert execute_sql(connection, "FROM contra_similar_to(NULL)") == []
        assert execute_sql(connection, "SELECT contra_distance(NULL, 't1')") == [(None,)]


@pytest.mark.slow
def test_search_after_write_does_not_use_stale_index(db):
    tracks = load_walks(db, 60)
    writes = (
        lambda: db.load(make_fixes({"twin": tracks["t3"] + 1})),
        lambda: db.delete("twin"),
        lambda: db.reindex(37),
    )
    for write in writes:
        with use_policy(db, CachePolicy.ALWAYS_MEMORY):
            db.similar("t3"), db.similar("t3", measure="dtw")
        write()
        stored = {
            traj_id: db.trajectory(traj_id)
            for (traj_id,) in execute_sql(db, "SELECT traj_id FROM contra_trajectories")
        }
        for measure in ("contra", "contra", "dtw"):
            expected = scan_neighbors(db, stored, "t3", measure=measure)
            assert execute_sql(db, "FROM contra_similar('t3', measure := ?)", measure) == expected


@pytest.mark.slow
def test_search_equals_scan_after_small_loads_and_delete(db):
    tracks = make_walks(400)
    ids = list(tracks)
    for start, end in [(0, 300), (300, 301), (301, 340), (340, 342), (342, 400)]:
        db.load(make_fixes({traj_id: tracks[traj_id] for traj_id in ids[start:end]}), cell_size=100)
    deleted = ids[100:390:2]
    assert db.delete(deleted) == len(deleted)
    remaining = {traj_id: track for traj_id, track in tracks.items() if traj_id not in deleted}
    for query in ("t1", "t341", "t399"):
        expected = scan_neighbors(db, remaining, query)
        assert (
            to_rows(db.similar(query))
            == execute_sql(open_plain_cursor(db), "FROM contra_similar(?)", query)
            == expected
        )


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("FROM contra_similar('nobody')", "No trajectory has the id 'nobody'"),
        ("SELECT contra_distance('t1', 'nobody')", "No trajectory has the id 'nobody'"),
        ("FROM contra_similar('t1', k := 0)", "an integer of 1 or more"),
        ("FROM contra_similar('t1', within := 50)", "hausdorff_segment"),
        ("FROM contra_similar('t1', measure := 'nothing')", "measure"),
        ("FROM contra_similar('t1', options := {eps: 5})", "options need|no parameter `eps`"),
        (
            "FROM contra_similar('t1', filter := 'true); DROP TABLE _contra_trips; SELECT (1')",
            "single SELECT",
        ),
        ("FROM contra_similar_to([[1, 'nan'::DOUBLE]])", "finite|NaN"),
        ("FROM contra_similar_to([]::DOUBLE[][])", "one"),
        ("FROM contra_similar_to('POLYGON((0 0, 1 1, 0 1, 0 0))'::GEOMETRY)", "LINESTRING"),
        ("FROM contra_pairs()", "within`?, `?k`? or both"),
    ],
)
def test_sql_rejects_invalid_arguments(small_db, sql, message):
    for connection in (small_db, open_plain_cursor(small_db)):
        with pytest.raises((duckdb.Error, contra_db.ContraError), match=message):
            execute_sql(connection, sql)


@pytest.mark.parametrize("policy", [CachePolicy.ALWAYS_FILE, CachePolicy.ALWAYS_MEMORY])
@pytest.mark.parametrize(
    ("query", "options", "message"),
    [
        ("nobody", {}, "No trajectory has the id 'nobody'"),
        ("t1", {"k": 1.5}, "an integer of 1 or more"),
        ("t1", {"within": 200}, "hausdorff_segment"),
        ("t1", {"where": "nothing = 1"}, "nothing"),
        ("t1", {"cell_size": 5}, "reindex"),
        ([], {}, "empty"),
        (None, {}, "n x 2"),
    ],
)
def test_python_error_names_cause_in_one_line(small_db, policy, query, options, message):
    with use_policy(small_db, policy), pytest.raises(contra_db.ContraError, match=message) as error:
        small_db.similar(query, **options)
    assert "\n" not in str(error.value)

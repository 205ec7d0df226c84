"""A search over several shards, or over blocks read from the file, returns the rows of a full scan."""

import io
from concurrent.futures import ThreadPoolExecutor, wait

import duckdb
import numpy as np
import pytest

import contra_db
from contra_db.collection import paged_search
from contra_db.collection.cache import DataSource
from contra_db.collection.paged_search import load_full_page
from contra_db.index import shard_writer
from contra_db.index.shard_reader import StoredShard
from contra_db.measures import MEASURES
from tests.support.cache_policy import force_source, query_both_sources, record_sources
from tests.support.factories import (
    execute_sql,
    load_walks,
    make_fixes,
    make_walks,
    open_plain_cursor,
    to_rows,
)
from tests.support.search_helpers import scan_neighbors


@pytest.fixture
def small_pages(monkeypatch):
    """A shard holds about 250 trips, and the first round of a search reads one block."""
    monkeypatch.setattr(paged_search, "_FIRST_ROUND_FIXES", 1)
    monkeypatch.setattr(shard_writer, "_MAX_SHARD_WEIGHT", 8000)


@pytest.fixture
def file_db(db, small_pages):
    """A database whose searches must all be served from the file."""
    with force_source(db, DataSource.FILE, load_full_page):
        yield db


@pytest.fixture
def read_counts(monkeypatch):
    """The number of trips in each call of `read_prepared`."""
    counts, read_prepared = [], StoredShard.read_prepared

    def record_read(shard, metric, shard_rows=None):
        counts.append(shard.size if shard_rows is None else len(shard_rows))
        return read_prepared(shard, metric, shard_rows)

    monkeypatch.setattr(StoredShard, "read_prepared", record_read)
    return counts


def count_shards(db):
    return len(db._collection.run_on_snapshot(lambda snapshot: snapshot.shards))


def load_shards(db, region="plane"):
    """Load three shards and delete some trips. Return the remaining tracks."""
    tracks = make_walks(560, region)
    ids = list(tracks)
    for batch in (ids[:250], ids[250:500], ids[500:]):
        table = make_fixes({traj_id: tracks[traj_id] for traj_id in batch}, region == "plane", times=True)
        db.load(table, cell_size=100, keep_spikes=True)
    db.delete(deleted := ids[5:300:3])
    assert count_shards(db) >= 3
    return {traj_id: track for traj_id, track in tracks.items() if traj_id not in deleted}


@pytest.mark.slow
@pytest.mark.parametrize("region", ["plane", "date line"])
def test_file_search_equals_scan_for_every_measure(file_db, region):
    db, tracks = file_db, load_shards(file_db, region)
    long_ids = [traj_id for traj_id, track in tracks.items() if len(track) > 12]
    for measure in MEASURES:
        options = {"measure": measure, "gap": tracks["t0"][0]} if measure == "erp" else {"measure": measure}
        assert to_rows(db.similar("t4", 5, **options)) == scan_neighbors(db, tracks, "t4", 5, **options), (
            measure
        )
        if measure != "contra":
            options["simplify_tolerance"] = 90
        actual = db.similar(tracks["t501"], where="n_points > 12", **options)
        assert to_rows(actual) == scan_neighbors(
            db, tracks, tracks["t501"], candidate_ids=long_ids, **options
        ), measure


@pytest.mark.slow
@pytest.mark.parametrize(("measure", "within"), [("contra", 0.4), ("dtw", 1500)])
def test_pairs_are_equal_from_file_from_memory_and_in_one_shard(
    db, small_pages, monkeypatch, measure, within
):
    load_shards(db)

    def find_pairs():
        return db.pairs(k=3, measure=measure), db.pairs(within, measure=measure, where="n_points > 3")

    expected = query_both_sources(db, find_pairs, load_full_page)
    monkeypatch.undo()
    db.reindex()
    assert count_shards(db) == 1
    assert find_pairs() == expected and len(expected[1]) > 50


def test_file_search_finds_simplified_trip_outside_its_stored_box(file_db):
    """The trip follows a parallel. Simplified to its endpoints, it runs 800 km further north."""
    file_db.load(
        make_fixes({"parallel": [(lon, 50) for lon in range(-40, 41, 10)]}, planar=False), cell_size=100_000
    )
    query = [(-40, 50), (0, 66), (40, 50)]
    options = {"measure": "hausdorff_segment", "simplify_tolerance": 9e5}
    distance = file_db.distance(query, "parallel", **options)
    assert distance < 1e6
    assert to_rows(file_db.similar(query, within=distance, **options)) == [("parallel", distance, 1)]


@pytest.mark.slow
def test_write_waits_for_streaming_pairs(file_db):
    load_walks(file_db, 100)
    pair_count, delete_futures = len(file_db.pairs(k=1)), []
    file_db._collection.clear_cache()

    class DeletingOutput(io.StringIO):
        def write(self, text):
            if not delete_futures:
                delete_futures.append(pool.submit(file_db.delete, [f"t{number}" for number in range(60)]))
                wait(delete_futures, timeout=1)
            return super().write(text)

    with ThreadPoolExecutor(1) as pool:
        file_db.pairs(k=1, output=(output := DeletingOutput()), format="csv")
    assert len(output.getvalue().splitlines()) == 1 + pair_count and delete_futures[0].result() == 60


@pytest.mark.slow
def test_stored_sql_searches_all_shards(db, small_pages):
    tracks = load_shards(db)
    assert execute_sql(open_plain_cursor(db), "FROM contra_similar('t4')") == scan_neighbors(db, tracks, "t4")


@pytest.mark.slow
@pytest.mark.parametrize("measure", ["contra", "frechet"])
def test_file_search_reads_few_trips_and_caches_them(file_db, read_counts, measure):
    track = load_walks(file_db, 3000)["t7"]
    first_result = file_db.similar(track, 3, measure=measure)
    assert 0 < sum(read_counts) < 1200
    read_counts.clear()
    assert file_db.similar(track, 3, measure=measure) == first_result and not read_counts


def test_file_search_prunes_trips_by_their_own_envelopes(file_db, read_counts):
    """Every trip has the same bounding box, so no block can be pruned."""
    corners, rng = np.array([(0, 0), (0, 1000), (1000, 0), (1000, 1000)]), np.random.default_rng(0)
    tracks = {f"t{number}": np.vstack([rng.uniform(0, 1000, (4, 2)), corners]) for number in range(640)}
    file_db.load(make_fixes(tracks))
    actual = file_db.similar(tracks["t7"] + 1, within=100, measure="dtw")
    assert actual["traj_id"].to_pylist() == ["t7"] and sum(read_counts) < 20


@pytest.mark.slow
@pytest.mark.parametrize("region", ["plane", "pole"])
def test_stored_envelopes_do_not_prune_trip_at_limit(file_db, region):
    tracks = make_walks(40, region, max_points=900) | {"origin": np.zeros((3, 2)) + (region == "pole")}
    file_db.load(make_fixes(tracks, region == "plane"), cell_size=100)
    for measure in list(MEASURES)[1:]:
        options = {"measure": measure, "gap": (1, 1)} if measure == "erp" else {"measure": measure}
        for query, traj_id in [("origin", "origin"), ("t3", "t3"), ("t3", "t8")]:
            limit = file_db.distance(tracks[query], traj_id, **options)
            actual = file_db.similar(
                tracks[query], None, within=limit, where=f"traj_id = '{traj_id}'", **options
            )
            assert to_rows(actual) == [(traj_id, limit, 1)], measure


@pytest.mark.slow
def test_page_cache_respects_its_capacity(file_db, monkeypatch):
    tracks = load_walks(file_db, 1000)
    monkeypatch.setattr(paged_search, "_PAGE_BYTES_PER_REQUEST", 0)
    expected = scan_neighbors(file_db, tracks, "t1", None, measure="dtw")
    assert to_rows(file_db.similar("t1", None, measure="dtw")) == expected
    entries = file_db._collection.cache._values.items()
    page_caches = [entry.value for key, entry in entries if key.factory is paged_search._make_page_cache]
    assert page_caches and not any(page_caches)


@pytest.mark.slow
@pytest.mark.parametrize("measure", ["contra", "dtw"])
def test_search_after_append_and_delete_reads_only_new_trip(db, read_counts, measure):
    tracks = load_walks(db, 1000)
    db.similar_many(["t1", "t2"], measure=measure)
    read_counts.clear()
    tracks["twin"] = tracks["t3"] + 1
    db.load(make_fixes({"twin": tracks["twin"]}, times=True))
    db.delete("t9")
    del tracks["t9"]
    with record_sources(load_full_page) as sources:
        assert to_rows(db.similar("t3", measure=measure)) == scan_neighbors(db, tracks, "t3", measure=measure)
    assert sum(read_counts) == 1 and set(sources) == {DataSource.MEMORY}


def test_search_after_rollback_finds_restored_trips():
    with duckdb.connect() as connection:
        db = contra_db.register(connection)
        expected = scan_neighbors(db, load_walks(db, 100), "t3", measure="dtw")
        connection.begin()
        db.delete(expected[0][0])
        for _ in range(2):
            assert to_rows(db.similar("t3", 1, measure="dtw"))[0][0] == expected[1][0]
        connection.rollback()
        assert to_rows(db.similar("t3", measure="dtw")) == expected


def test_cache_holds_several_metrics_up_to_its_capacity(db, read_counts):
    tracks = load_walks(db, 100)
    option_sets = [{"measure": "lcss", "eps": eps, "simplify_tolerance": eps} for eps in (20, 60, 90, 200)]
    for _ in range(3):
        read_counts.clear()
        for options in option_sets:
            assert to_rows(db.similar("t3", **options)) == scan_neighbors(db, tracks, "t3", **options)
    assert not read_counts
    cache = db._collection.cache
    cache.capacity_bytes = 1
    cache.enforce_capacity()
    assert len(cache._values) == 1


@pytest.mark.parametrize("source", DataSource)
def test_measure_needs_times_only_for_filtered_trips(db, source):
    tracks = load_walks(db, 30)
    db.load(make_fixes({"untimed": tracks["t3"]}))
    options = {"measure": "cats", "tau": "10m"}
    with force_source(db, source, load_full_page):
        actual = db.similar("t3", None, where="start_time IS NOT NULL", **options)
        assert sorted(actual["traj_id"].to_pylist()) == sorted(tracks.keys() - {"t3"})
        with pytest.raises(contra_db.InputError, match=r"tau`? needs times, which 1 of 31"):
            db.similar("t3", **options)
        with pytest.raises(contra_db.InputError, match=r"tau`? needs times"):
            db.distance("t3", "untimed", **options)


@pytest.mark.parametrize("source", DataSource)
def test_id_lookup_handles_any_bytes(db, source):
    ids = ["a", "a\0b", "ab", "é", "東京", "Z", " ", "a" * 300]
    db.load(make_fixes({traj_id: [(x, 0), (x, 1)] for x, traj_id in enumerate(ids)}), id="id")
    with force_source(db, source):
        for traj_id, x in execute_sql(db, "SELECT traj_id, x FROM contra_points"):
            assert db.trajectory(traj_id)[0, 0] == x
        with pytest.raises(contra_db.NotFoundError):
            db.trajectory("aa")

"""`pairs` and `matrix`, on local threads and on a Dask cluster."""

import io
from collections import Counter

import numpy as np
import pyarrow.parquet as pq
import pytest
from sklearn.cluster import DBSCAN
lazy from distributed import Client, LocalCluster

import contra_db
from contra_db.queries import dask_executor, executor
from contra_db.storage.statements import Store
from tests.support.factories import (
    execute_sql,
    load_walks,
    make_fixes,
    make_walks,
    open_plain_cursor,
    to_rows,
)


def scan_pairs(db, measure, within=np.inf, k=None, where=None):
    """Return the expected rows of `db.pairs`, from the dense matrix."""
    ids, matrix = db.matrix(measure=measure, where=where)
    pairs = [(a, matrix[i, j], b) for i, a in enumerate(ids) for j, b in enumerate(ids) if i != j]
    if measure == "contra":  # only trips that share a cell
        sql = "SELECT DISTINCT a.traj_id, b.traj_id FROM contra_cells a JOIN contra_cells b USING (cell_id)"
        overlapping = set(execute_sql(db, sql))
        pairs = [(a, distance, b) for a, distance, b in pairs if (a, b) in overlapping]
    pairs = [(a, b, distance) for a, distance, b in sorted(pairs) if distance <= within]
    if k is None:
        return sorted((a, b, distance) for a, b, distance in pairs if a < b)
    return [pair for a in ids for pair in [pair for pair in pairs if pair[0] == a][:k]]


@pytest.mark.parametrize(("measure", "within"), [("contra", 0.6), ("hausdorff", 300), ("dtw", 2500)])
@pytest.mark.parametrize(
    ("count", "region"),
    [
        (1, "plane"),
        (2, "city"),
        *(pytest.param(90, region, marks=pytest.mark.slow) for region in ("plane", "date line")),
    ],
)
def test_pairs_equal_scan(db, measure, within, count, region):
    load_walks(db, count, region)
    for options in (
        {"within": within},
        {"k": 3},
        {"k": 2, "within": within},
        {"within": within, "where": "n_points > 8"},
    ):
        expected = scan_pairs(db, measure, **options)
        assert expected or count < 3
        assert to_rows(db.pairs(measure=measure, **options)) == expected
        arguments = options.get("within"), options.get("k"), measure, options.get("where")
        for connection in (db, open_plain_cursor(db)) if measure == "contra" else (db,):
            actual = execute_sql(
                connection, "FROM contra_pairs(?, ?, ?, filter := ?) ORDER BY a, b", *arguments
            )
            assert actual == sorted(expected)


def test_pairs_match_across_antimeridian(db):
    tracks = {side: [(lon, 0), (lon, 0.01)] for side, lon in (("east", 179.9995), ("west", -179.9995))}
    db.load(make_fixes(tracks, planar=False))
    assert to_rows(db.pairs(120, measure="hausdorff")) == [("east", "west", pytest.approx(111.2, abs=0.01))]


def test_sparse_matrix_stores_zero_distances(db):
    line = [(0, 0), (100, 0)]
    db.load(make_fixes({"a": line, "b": line, "c": line, "d": [(0, 5000), (100, 5000)]}))
    assert to_rows(db.pairs(50, measure="hausdorff")) == [("a", "b", 0), ("a", "c", 0), ("b", "c", 0)]
    ids, matrix = db.matrix(50, measure="hausdorff")
    assert (ids, matrix.nnz) == (["a", "b", "c", "d"], 10)
    assert DBSCAN(eps=50, min_samples=3, metric="precomputed").fit_predict(matrix).tolist() == [0, 0, 0, -1]


@pytest.mark.filterwarnings("error::sklearn.exceptions.EfficiencyWarning")
@pytest.mark.parametrize(("measure", "within"), [("contra", 0.5), ("frechet", 350)])
def test_sparse_matrix_equals_dense_matrix_up_to_within(db, measure, within):
    tracks = load_walks(db, 120)
    ids, dense = db.matrix(measure=measure)
    assert ids == sorted(tracks)
    arrays = [tracks[traj_id] for traj_id in ids]
    assert np.array_equal(dense, contra_db.cdist(arrays, arrays, measure, planar=True, cell_size=100))
    _, sparse = db.matrix(within, measure=measure)
    entries, filled = sparse.tocoo(), np.full(dense.shape, np.inf)
    filled[entries.row, entries.col] = entries.data
    assert np.array_equal(filled, np.where(dense <= within, dense, np.inf))
    dbscan = DBSCAN(eps=within, min_samples=3, metric="precomputed")
    assert np.array_equal(dbscan.fit_predict(dense), dbscan.fit_predict(sparse))


def test_sparse_contra_matrix_rejects_within_that_includes_disjoint_trips(db):
    load_walks(db, 5)
    with pytest.raises(contra_db.InputError, match=r"0\.731"):
        db.matrix(0.8)


@pytest.mark.slow
def test_dense_matrix_larger_than_memory_is_rejected(db):
    db.load(db.sql("SELECT range AS traj_id, range AS x, 1 AS y FROM range(400000)"))
    with pytest.raises(contra_db.LimitError, match=r"1,280\.0 GB.*within"):
        db.matrix()


@pytest.mark.slow
def test_result_larger_than_memory_is_rejected_but_streams_to_file(db, tmp_path, monkeypatch):
    db.load(db.sql("SELECT range AS traj_id, 1 AS x, 1 AS y FROM range(1200)"))
    monkeypatch.setattr(Store, "get_memory_limit", lambda self: 100_000 * executor._BYTES_PER_ROW)
    with pytest.raises(contra_db.LimitError, match=r"about \d{3},\d{3} rows.*file"):
        db.pairs(0.1)
    assert db.pairs(0.1, output=tmp_path / "pairs.parquet") == 1200 * 1199 // 2
    assert pq.read_metadata(tmp_path / "pairs.parquet").num_rows == 1200 * 1199 // 2


def test_streamed_pairs_equal_returned_pairs(db):
    load_walks(db, 60)
    db.pairs(0.5, output=(output := io.StringIO()), format="csv")
    streamed = [line.split(",") for line in output.getvalue().splitlines()[1:]]
    assert sorted((a, b, float(distance)) for a, b, distance in streamed) == to_rows(db.pairs(0.5))


@pytest.fixture(scope="module")
def client():
    addresses = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "worker_dashboard_address": "127.0.0.1:0",
    }
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **addresses) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.mark.slow
def test_cluster_results_equal_local_results(db, client):
    tracks = load_walks(db, 150, "city")
    assert db.pairs(k=3, client=client) == db.pairs(k=3)
    assert db.pairs(400, measure="frechet", client=client) == db.pairs(400, measure="frechet")
    queries = ["t1", tracks["t2"], "t3"]
    assert db.similar_many(queries, client=client) == db.similar_many(queries)


@pytest.mark.slow
def test_cli_connects_to_scheduler(cli, client):
    with contra_db.connect("trips.duckdb") as db:
        load_walks(db, 40)
    arguments = "pairs", "trips.duckdb", "-k", 2
    assert cli(*arguments, "--scheduler", client.scheduler.address) == cli(*arguments)


@pytest.mark.slow
@pytest.mark.parametrize("measure", ["contra", "dtw"])
def test_cluster_balances_partitions_and_prunes_distant_ones(db, client, monkeypatch, measure):
    tracks = make_walks(128)
    db.load(
        make_fixes(tracks | {f"far {traj_id}": track + 10**6 for traj_id, track in tracks.items()}),
        cell_size=100,
    )
    scatter, submit, page_sizes, workers, visited = client.scatter, client.submit, [], [], []

    def record_scatter(data, **options):
        page_sizes.extend(len(page.shard_rows) for page, _ in data)
        workers.extend(options["workers"])
        return scatter(data, **options)

    def record_submit(function, partitions, *arguments, **options):
        visited.extend(partitions)
        return submit(function, partitions, *arguments, **options)

    monkeypatch.setattr(client, "scatter", record_scatter)
    monkeypatch.setattr(client, "submit", record_submit)
    expected = db.similar_many(["t1"], 3, measure=measure)
    assert db.similar_many(["t1"], 3, measure=measure, client=client) == expected
    assert page_sizes == [32] * 8
    assert list(Counter(workers).values()) == [4, 4]
    assert 1 <= len(visited) <= 4


@pytest.mark.slow
def test_cluster_recovers_from_lost_worker(db, client, monkeypatch):
    load_walks(db, 100)
    expected, submitted, submit = db.pairs(k=5), [], client.submit

    def submit_and_kill_worker(*arguments, **options):
        submitted.append(options["workers"])
        if len(submitted) == 30:
            client.amm.run_once()  # drops replicas, as the active memory manager does periodically
            next(iter(client.cluster.workers.values())).process.process._process.kill()
        return submit(*arguments, **options)

    original_workers = set(client.nthreads())
    monkeypatch.setattr(dask_executor, "_TASK_SECONDS", 0)
    monkeypatch.setattr(client, "submit", submit_and_kill_worker)
    assert db.pairs(k=5, client=client) == expected
    assert len(original_workers & set(client.nthreads())) == 1

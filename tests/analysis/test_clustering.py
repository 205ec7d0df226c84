import json

import duckdb
import numpy as np
import pytest
from sklearn.cluster import DBSCAN, HDBSCAN
from sklearn.metrics import adjusted_rand_score, silhouette_score

import contra_db
from contra_db.analysis.clustering import dataset, kmedoids
from contra_db.errors import InputError, StoreError
from contra_db.measures import Metric
from contra_db.queries import executor
from tests.support.factories import execute_sql, load_walks, make_fixes, make_walks, to_rows
from tests.support.fixtures import make_database_fixture

METHODS = "routes", "peaks", "dbscan", "hdbscan", "kmedoids"


def make_lines(*heights):
    return make_fixes({chr(97 + index): [(0, y), (500, y), (1000, y)] for index, y in enumerate(heights)})


def make_routes(count=240, route_count=6, outlier_count=0, seed=0, points=(8, 20)):
    """Return curves by id and each one's route, or -1. Each odd-numbered route reverses the previous one."""
    rng = np.random.default_rng(seed)
    shapes = rng.uniform(0, 3000, (route_count + outlier_count, 3, 2))
    shapes[1:route_count:2] = shapes[0:route_count:2, ::-1]
    expected_labels = np.append(rng.integers(route_count, size=count), np.full(outlier_count, -1))
    tracks = {}
    for number, route in enumerate(expected_labels):
        start, middle, end = shapes[route if route >= 0 else route_count + number - count] + rng.normal(
            0, 12, (3, 2)
        )
        fractions = np.linspace(0, 1, rng.integers(*points))[:, None]
        tracks[f"r{number:04}"] = (
            (1 - fractions) ** 2 * start + 2 * fractions * (1 - fractions) * middle + fractions**2 * end
        )
    return tracks, expected_labels


def get_labels(result):
    return getattr(result, "table", result)["cluster"].to_numpy()


def is_same_partition(a, b):
    return adjusted_rand_score(a, b) == 1 and ((a < 0) == (b < 0)).all()


three_lines = make_database_fixture(lambda: make_lines(0, 10, 20))
with_outliers = make_database_fixture(lambda: make_fixes(make_routes(outlier_count=8)[0]))
with_long_trips = make_database_fixture(lambda: make_fixes(make_routes(points=(30, 50))[0]))


@pytest.fixture
def approximations(monkeypatch):
    """Use the approximations of a large collection from about 100 trips."""
    monkeypatch.setattr(dataset, "COST_BUDGET", 1)
    monkeypatch.setattr(dataset, "_LINEAR_POINT_BUDGET", 1)
    monkeypatch.setattr(kmedoids, "_SAMPLE_SIZE", 100)


def test_cluster_groups_identical_trips(db):
    db.load(make_lines(0, 0, 0, 5000))
    for method in ("dbscan", "hdbscan"):
        actual = get_labels(db.cluster(method, measure="hausdorff", within=50, min_size=3))
        assert actual.tolist() == [0, 0, 0, -1]
    assert to_rows(db.cluster("kmedoids", measure="hausdorff", k=2))[3] == ("d", 1, True)
    assert get_labels(db.cluster(k=2)).tolist() == [0, 0, 0, 1]
    assert get_labels(db.cluster()).tolist() == [0, 0, 0, -1]
    assert sorted(get_labels(db.cluster(k=4))) == [0, 1, 2, 3]


@pytest.mark.parametrize("arguments", [("dbscan", 100), ("hdbscan", 100), ("hdbscan", None), ("peaks", None)])
def test_density_methods_accept_a_disconnected_graph(db, arguments):
    db.load(make_lines(0, 10, 20, 5000, 5010, 5020, 20000))
    result = db.clustering(arguments[0], measure="hausdorff", within=arguments[1], min_size=3)
    assert get_labels(result).tolist() == [0, 0, 0, 1, 1, 1, -1]
    assert to_rows(result.clusters) == [(0, 3, "b", 10), (1, 3, "e", 10)]
    assert result.silhouette == pytest.approx(0.997, abs=5e-4)
    assert result.noise_share == pytest.approx(1 / 7)


@pytest.mark.parametrize("min_size", [1, 2, 5, 12])
def test_sparse_dbscan_equals_dense(db, monkeypatch, min_size):
    monkeypatch.setattr(executor, "_TASK_ROWS", 60)  # components then merge across many batches
    load_walks(db, 400, "date line" if min_size == 5 else "plane", seed=min_size)
    where = "traj_id NOT LIKE '%7'"
    for measure, within in ("hausdorff", 260), ("hausdorff", 420), ("contra", 0.55):
        _, matrix = db.matrix(measure=measure, where=where)
        expected = DBSCAN(eps=within, min_samples=min_size, metric="precomputed").fit_predict(matrix)
        actual = get_labels(db.cluster(measure=measure, within=within, min_size=min_size, where=where))
        assert expected.max() >= 0 and is_same_partition(actual, expected), (measure, within)


def test_hdbscan_equals_scikit_learn(db):
    load_walks(db, 200)
    expected = HDBSCAN(6, metric="precomputed", copy=True).fit_predict(db.matrix(measure="hausdorff")[1])
    assert is_same_partition(get_labels(db.cluster("hdbscan", measure="hausdorff", min_size=6)), expected)


def test_sparse_hdbscan_agrees_with_dense(db, approximations):
    db.load(make_fixes(make_routes(outlier_count=3)[0]))
    matrix = db.matrix(measure="hausdorff_segment")[1]
    expected = HDBSCAN(6, metric="precomputed", copy=True).fit_predict(matrix)
    actual = get_labels(db.cluster("hdbscan", measure="hausdorff_segment", min_size=6))
    assert adjusted_rand_score(expected, actual) > 0.97


@pytest.mark.parametrize("method", METHODS)
def test_cluster_summary_matches_the_distance_matrix(with_outliers, method):
    db = with_outliers
    result = db.clustering(method, measure="hausdorff")
    (ids, matrix), actual = db.matrix(measure="hausdorff"), get_labels(result)
    assert result.table["traj_id"].to_pylist() == ids
    sizes = result.clusters["size"].to_pylist()
    assert sizes == sorted(sizes, reverse=True) == np.bincount(actual[actual >= 0]).tolist()
    for number, size, medoid, spread in to_rows(result.clusters):
        sums = matrix[actual == number][:, actual == number].sum(axis=1)
        assert actual[ids.index(medoid)] == number
        assert matrix[ids.index(medoid), actual == number].sum() == pytest.approx(sums.min())
        assert spread == pytest.approx(sums.min() / max(1, size - 1))
    assert {id for id, _, is_medoid in to_rows(result.table) if is_medoid} == set(
        result.clusters["medoid"].to_pylist()
    )
    is_clustered = actual >= 0
    assert result.silhouette == pytest.approx(
        silhouette_score(matrix[is_clustered][:, is_clustered], actual[is_clustered], metric="precomputed")
    )


def test_default_clustering_finds_routes_and_outliers(db):
    tracks, expected_labels = make_routes(outlier_count=4)
    db.load(make_fixes(tracks))
    result = db.clustering()
    assert is_same_partition(get_labels(result), expected_labels)
    assert "method = routes" in str(result) and "measure = edwp" in str(result)


def test_one_route_is_one_cluster(db):
    tracks, _ = make_routes(600, route_count=2)
    db.load(
        make_fixes({id: track if track[0, 0] < track[-1, 0] else track[::-1] for id, track in tracks.items()})
    )
    result = db.clustering()
    assert len(result.clusters) == 1 and result.noise_share < 0.02 and result.silhouette is None


def test_cluster_finds_one_route_among_many_outliers(db):
    tracks, expected_labels = make_routes(24, route_count=2, outlier_count=150)
    db.load(make_fixes(tracks))
    first = [id for id, route in zip(tracks, expected_labels, strict=True) if route == 1]
    db.delete(first)
    assert is_same_partition(get_labels(db.cluster()), expected_labels[expected_labels != 1])


def test_unrelated_trips_are_not_one_route(db):
    rng = np.random.default_rng(0)
    tracks = {f"t{index}": rng.normal(0, 1000, 2) + rng.normal(0, 300, (3, 2)) for index in range(80)}
    db.load(make_fixes(tracks | {"again": tracks["t0"] + 1}))
    result = db.clustering()
    actual = {id: number for id, number, _ in to_rows(result.table)}
    assert result.settings["min_size"] == 2 and result.noise_share > 0.5
    assert actual["again"] == actual["t0"] >= 0


@pytest.mark.parametrize("count, error", [(12, 1), (30, 2), (60, 2), (300, 0)])
def test_random_gaps_do_not_split_parallel_lines(db, count, error):
    rng, expected_labels, x = np.random.default_rng(2), np.arange(3).repeat(count), np.linspace(0, 1000, 20)
    heights = 2000 * expected_labels + rng.uniform(-50, 50, len(expected_labels))
    db.load(
        make_fixes({f"{index:03}": np.c_[x, rng.normal(y, error, 20)] for index, y in enumerate(heights)})
    )
    assert adjusted_rand_score(expected_labels, get_labels(db.cluster())) > 0.95


@pytest.mark.parametrize("jitter", [0, 3])
def test_cluster_separates_adjacent_lanes(db, jitter):
    rng = np.random.default_rng(1)
    expected_labels = rng.integers(4, size=400)
    heights = np.array([0, 3.5, 300, 303.5])[expected_labels] + rng.normal(0, 0.5, 400)
    db.load(
        make_fixes(
            {
                f"{index:03}": [(x + rng.normal(0, jitter), y) for x in range(0, 200, 20)]
                for index, y in enumerate(heights)
            }
        )
    )
    assert adjusted_rand_score(expected_labels, get_labels(db.cluster())) > 0.95


@pytest.mark.parametrize(
    "options",
    [{"measure": "corridor"}, {"measure": "hausdorff", "heading_weight": 900}, {"heading_weight": 900}],
)
def test_directed_measures_separate_opposite_directions(db, options):
    tracks, expected_labels = make_routes(60, route_count=2)
    db.load(make_fixes(tracks))
    assert is_same_partition(get_labels(db.cluster(k=2, **options)), expected_labels)
    assert adjusted_rand_score(expected_labels, get_labels(db.cluster(k=2, measure="hausdorff"))) < 0.2


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("method", METHODS)
def test_each_method_infers_its_parameters(with_long_trips, request, method, large):
    if large:
        request.getfixturevalue("approximations")
    db, (_, expected_labels) = with_long_trips, make_routes(points=(30, 50))
    result = db.clustering(method, measure="frechet" if method == "dbscan" else None)
    assert adjusted_rand_score(expected_labels, get_labels(result)) > 0.95
    assert bool(result.notes) == (large or method == "routes")
    assert {"dbscan": "within", "kmedoids": "k"}.get(method, "min_size") in result.chosen
    assert is_same_partition(get_labels(db.cluster(**result.settings)), get_labels(result))


def test_approximate_metrics_are_close_to_exact(db, approximations):
    db.load(make_fixes(make_routes(500, route_count=4)[0]))
    result = db.clustering(measure="hausdorff_segment")
    (_, matrix), actual = db.matrix(measure="hausdorff_segment"), get_labels(result)
    assert result.clusters["size"][0].as_py() > 200
    for number, size, _, spread in to_rows(result.clusters):
        assert spread < 1.05 * matrix[actual == number][:, actual == number].sum(axis=1).min() / (size - 1)
    assert "estimated" in str(result)
    assert result.silhouette == pytest.approx(
        silhouette_score(matrix, actual, metric="precomputed"), abs=0.01
    )


def test_default_method_compares_each_trip_with_few_others(db, monkeypatch):
    tracks, expected_labels = make_routes(500, points=(30, 50))
    db.load(make_fixes(tracks))
    compute_paired, pair_counts = Metric.compute_paired, []

    def count_pairs(metric, a, rows, b, cols):
        pair_counts.append(len(rows))
        return compute_paired(metric, a, rows, b, cols)

    monkeypatch.setattr(Metric, "compute_paired", count_pairs)
    result = db.clustering()
    assert is_same_partition(expected_labels, get_labels(result))
    assert sum(pair_counts) < 500 * 499 / 2 / 3
    _, matrix = db.matrix(measure="edwp", simplify_tolerance=result.settings.get("simplify_tolerance"))
    expected = silhouette_score(matrix, expected_labels, metric="precomputed")
    assert result.silhouette == pytest.approx(expected, abs=0.01)


@pytest.mark.slow
def test_chords_give_the_same_routes_as_arcs(db, monkeypatch):
    tracks, _ = make_routes(200, points=(100, 120))
    db.load(make_fixes({name: track / 1e5 + (10, 50) for name, track in tracks.items()}, planar=False))
    on_arcs = db.clustering()
    monkeypatch.setattr(dataset, "_MAX_MATRIX_ROWS", 100)
    monkeypatch.setattr(dataset, "_MAX_SAGITTA", 10)
    on_chords = db.clustering()
    assert on_chords.table == on_arcs.table
    spreads = [result.clusters["spread"].to_pylist() for result in (on_arcs, on_chords)]
    assert spreads[0] != spreads[1] == pytest.approx(spreads[0], rel=1e-3)


def test_clustering_is_independent_of_load_order_and_threads(approximations, monkeypatch):
    tracks, results = make_walks(260), []
    for threads, order in ((1, 1), (3, -1)):
        monkeypatch.setattr("contra_db.concurrency.resolve_thread_count", lambda _=None, count=threads: count)
        with contra_db.connect() as db:
            names = list(tracks)[::order]
            for part in (names[:200], names[200:]):
                db.load(make_fixes({name: tracks[name] for name in part}), cell_size=100)
            actual = map(db.clustering, METHODS)
            results.append(
                [(to_rows(result.table), to_rows(result.clusters), str(result)) for result in actual]
            )
    assert results[0] == results[1]


@pytest.fixture(scope="module", params=[(), (0,), (0, 0), (0, 9000), (0,) * 30])
def tiny_collection(request):
    with contra_db.connect() as db:
        if request.param:
            db.load(make_lines(*request.param))
        yield db, request.param


@pytest.mark.parametrize("method", METHODS)
def test_clustering_accepts_tiny_collections(tiny_collection, method):
    db, heights = tiny_collection
    result = db.clustering(method)
    assert len(result.table) == len(heights) and "Found" in str(result)
    assert result.table.schema.types == ["string", "int64", "bool"]
    assert sum(result.table["is_medoid"].to_pylist()) == len(result.clusters)
    if len(heights) == 30:
        assert not get_labels(result).any()


@pytest.mark.parametrize("region", ["pole", "date line"])
def test_approximate_clustering_works_on_the_sphere(db, approximations, region):
    tracks, expected_labels = make_routes(points=(30, 50))
    for id, track in tracks.items():
        x, y = (track.T - 1500) / 111_000
        polar = np.degrees(np.arctan2(y, x)), 90 - np.hypot(x, y)
        tracks[id] = np.column_stack(polar if region == "pole" else (180 + x, y))
    db.load(make_fixes(tracks, planar=False))
    result = db.clustering()
    assert "shortlists" in str(result) and is_same_partition(get_labels(result), expected_labels)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"method": "kmeans"}, "no method 'kmeans'"),
        ({"method": ["dbscan"]}, "no method"),
        ({"method": "dbscan", "k": 2}, "dbscan takes no `k`"),
        ({"k": 2, "within": 0.1}, "kmedoids takes no `within`"),
        ({"k": 0}, "integer"),
        ({"k": 1.5}, "integer"),
        ({"k": True}, "integer"),
        ({"k": 9}, "only 3 trajectories"),
        ({"min_size": 1}, "2 or more"),
        ({"within": -1}, "0 or more"),
        ({"within": 50}, "hausdorff_segment"),
        ({"within": 0.731}, "share no cell"),
        ({"measure": "nearness"}, "no measure"),
        ({"colour": 1}, "colour"),
        ({"save": "contra_points"}, "reserved for"),
        ({"save": ""}, "not a valid table name"),
    ],
)
def test_cluster_rejects_invalid_arguments(three_lines, arguments, message):
    with pytest.raises(InputError, match=message):
        three_lines.cluster(**arguments)


def test_cluster_macro_equals_method(db):
    db.load(make_fixes(make_routes(60)[0]))
    assert execute_sql(db, "FROM contra_cluster()") == to_rows(db.cluster())
    query = "FROM contra_cluster('kmedoids', k := 3, options := {heading_weight: 50}, filter := ?)"
    where = "n_points > 10"
    assert execute_sql(db, query, where) == to_rows(
        db.cluster(k=3, measure="frechet", heading_weight=50, where=where)
    )
    assert execute_sql(db, "FROM contra_cluster(filter := 'false')") == []


def test_saving_replaces_only_its_own_unedited_table():
    connection = duckdb.connect()
    db = contra_db.register(connection)
    db.load(make_lines(0, 10, 5000, 5010))
    name, quoted = 'my "routes"', '"my ""routes"""'
    db.cluster(k=1, save=name)
    db.cluster(k=2, save=name)
    joined = f"SELECT cluster, sum(length) FROM {quoted} NATURAL JOIN contra_trajectories GROUP BY 1"
    assert sorted(execute_sql(db, joined)) == [(0, 2000), (1, 2000)]
    connection.execute(f"UPDATE {quoted} SET cluster = 7 WHERE traj_id = 'a'")
    connection.execute(
        "CREATE TABLE Mine AS SELECT 1; CREATE VIEW seen AS SELECT 1; CREATE TEMP TABLE brief (a INT)"
    )
    for existing_name in (name, "mine", "seen", "brief"):
        with pytest.raises(InputError, match="made or edited"):
            db.cluster(k=2, save=existing_name)
    assert execute_sql(db, f"SELECT max(cluster) FROM {quoted}") == [(7,)]


def test_saving_needs_a_writable_database(tmp_path):
    contra_db.connect(tmp_path / "t.duckdb").close()
    with (
        contra_db.connect(tmp_path / "t.duckdb", read_only=True) as db,
        pytest.raises(StoreError, match="read-only"),
    ):
        db.cluster(save="routes")


def test_cluster_command_prints_labels_and_settings(cli):
    with contra_db.connect("t.duckdb") as db:
        db.load(make_lines(0, 10, 20, 5000, 5010, 5020, 20000))
    code, out, messages = cli("cluster", "t.duckdb", "--save", "routes", "--format", "json")
    assert code == 0 and [row["cluster"] for row in json.loads(out)] == [0, 0, 0, 1, 1, 1, -1]
    assert "Chosen: method = routes" in messages and "14.3% noise" in messages
    code, out, messages = cli(
        "cluster", "t.duckdb", "-m", "hausdorff", "--within", 100, "--min-size", 3, "--summary"
    )
    assert out.splitlines() == ["cluster,size,medoid,spread", "0,3,b,10.0", "1,3,e,10.0"]
    assert "Given: within = 100, min_size = 3, measure = hausdorff" in messages
    assert cli("plot", "t.duckdb", "routes.svg", "--clusters", "routes")[0] == 0

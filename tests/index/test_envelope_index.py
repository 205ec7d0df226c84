"""Branch-and-bound search on envelopes returns exactly the rows of a full scan."""

import math
import pickle

import numpy as np
import pytest

from contra_db.collection.cache import DataSource
from contra_db.collection.paged_search import load_full_page
from contra_db.errors import LimitError
from contra_db.geometry.tracks import Tracks
from contra_db.index import BLOCK_SIZE, envelope_index, envelope_tree, make_block_offsets
from contra_db.index.envelope_index import EnvelopeIndex
from contra_db.index.partition import compute_bounding_boxes, compute_kd_order
from contra_db.measures import configure
from contra_db.measures.kernels import dtw
from contra_db.measures.matrix import compute_dense_matrix
from tests.support.cache_policy import force_source
from tests.support.factories import make_fixes
from tests.support.strategies import CITY, KERNEL_MEASURES, PLANE, POINT_MEASURES, REGIONS


def build_index(measure, region, arrays, block_size=BLOCK_SIZE, **options):
    metric = configure(measure, planar=region.planar, **region.get_options(measure) | options)
    tracks = Tracks.from_arrays(arrays, region.planar)
    prepared = metric.prepare(tracks.take(compute_kd_order(compute_bounding_boxes(tracks))))
    id_ranks = np.random.default_rng(0).permutation(len(arrays))
    return EnvelopeIndex(metric, prepared, make_block_offsets(block_size, len(arrays)), id_ranks)


def search_index(index, rows, k=None, within=math.inf, mask=None, excluded_through=None, exclude_self=True):
    rows = np.asarray(rows)
    excluded = rows if exclude_self else np.full(len(rows), -1)
    neighbors = index.find_neighbors(
        index.prepared,
        rows,
        k=k,
        within=within,
        excluded=excluded,
        mask=mask,
        excluded_through=excluded_through,
    )
    return list(zip(*(column.tolist() for column in neighbors), strict=True))


def scan_matrix(
    index, matrix, rows, k=None, within=math.inf, mask=None, excluded_through=None, exclude_self=True
):
    """Return the expected value of `search_index`, from the full distance matrix."""
    expected, positions = [], np.arange(len(matrix))
    for query, row in enumerate(rows):
        is_match = (matrix[row] <= within) & (positions != (row if exclude_self else -1))
        is_match &= (mask is None or mask) & (excluded_through is None or positions > excluded_through[query])
        order = np.lexsort((index.tree.min_ranks[positions], matrix[row]))
        expected += [
            (query, position, matrix[row, position]) for position in order[is_match[order]][:k].tolist()
        ]
    return expected


def assert_search_equals_scan(index):
    matrix, rows = compute_dense_matrix(index.metric, index.prepared), np.arange(0, len(index.prepared), 3)
    within = np.sort(matrix, axis=None)[matrix.size // 8]  # an actual distance, since the limit is inclusive
    mask = np.random.default_rng(1).random(len(matrix)) < 0.4
    for options in [
        {"k": 1},
        {"k": 5, "exclude_self": False},
        {"k": 3, "mask": mask},
        {"k": 4, "within": within},
        {"within": within, "excluded_through": rows},
        {"within": 0},
    ]:
        assert search_index(index, rows, **options) == scan_matrix(index, matrix, rows, **options), options


def assert_found_at_limit(index, row, position, distance):
    mask = np.arange(len(index.prepared)) == position
    assert search_index(index, [row], within=distance, mask=mask, exclude_self=False) == [
        (0, position, distance)
    ]


def make_tracks_with_ties(region, count=100):
    """Return random tracks, with duplicates and stationary tracks among them."""
    tracks = region.make_tracks(1, count, longest=25, spread=6)
    return tracks + tracks[:10] * 2 + [track[:1].repeat(9, axis=0) for track in tracks[:5]]


@pytest.mark.parametrize("region", REGIONS, ids=str)
@pytest.mark.parametrize("measure", KERNEL_MEASURES)
def test_search_equals_scan(measure, region):
    arrays = make_tracks_with_ties(region, 30 if region.name == "world" else 100)
    assert_search_equals_scan(build_index(measure, region, arrays, block_size=3))


@pytest.mark.parametrize("measure", KERNEL_MEASURES)
def test_search_equals_scan_with_simplification_and_weights(measure):
    options = {"heading_weight": 200, "speed_weight": 5} if measure in POINT_MEASURES else {}
    options |= {"tau": 60} if measure == "cats" else {}
    assert_search_equals_scan(
        build_index(measure, CITY, make_tracks_with_ties(CITY), simplify_tolerance=40, **options)
    )


@pytest.mark.parametrize("measure", KERNEL_MEASURES)
def test_search_equals_scan_on_lattice_with_ties(measure):
    rng = np.random.default_rng(2)
    arrays = [rng.integers(0, 4, (size, 2)) * 250 for size in rng.integers(1, 5, 90)]
    assert_search_equals_scan(build_index(measure, PLANE, arrays, block_size=2))


@pytest.mark.parametrize("region", REGIONS, ids=str)
@pytest.mark.parametrize("measure", KERNEL_MEASURES)
def test_search_finds_pair_whose_distance_equals_limit(measure, region):
    arrays = region.make_tracks(3, 6, longest=3) + region.make_tracks(4, 6, longest=40, spread=1)
    index = build_index(measure, region, arrays, block_size=2)
    for (row, position), distance in np.ndenumerate(compute_dense_matrix(index.metric, index.prepared)):
        assert_found_at_limit(index, row, position, distance)


@pytest.mark.parametrize("region", REGIONS, ids=str)
def test_corridor_search_equals_scan_on_subsampled_copies(region):
    """Unlike those of unrelated tracks, these anchors are near enough for their costs to vary."""
    subsamples = [slice(None), slice(1, None), slice(None, None, 2), slice(1, None, 2), slice(2, -2, 3)]
    tracks = [track for track in region.make_tracks(6, 10, longest=60, spread=1) if len(track) > 4]
    arrays = [track[subsample] for track in tracks for subsample in subsamples]
    assert_search_equals_scan(build_index("corridor", region, arrays, block_size=2, end_weight=20))


@pytest.mark.parametrize("measure", KERNEL_MEASURES)
@pytest.mark.parametrize("count", [1, 2, 33])
def test_search_equals_scan_when_k_exceeds_trip_count(measure, count):
    index = build_index(measure, CITY, CITY.make_tracks(5, count))
    assert search_index(index, [0], k=10**18) == scan_matrix(
        index, compute_dense_matrix(index.metric, index.prepared), [0]
    )


def test_search_returns_nothing_without_trips_or_queries():
    empty, index = build_index("dtw", CITY, []), build_index("dtw", CITY, CITY.make_tracks(5, 3))
    neighbors = empty.find_neighbors(
        index.prepared,
        np.array([0]),
        k=3,
        within=math.inf,
        excluded=np.array([-1]),
        mask=None,
        excluded_through=None,
    )
    assert [len(column) for column in neighbors] == [0, 0, 0]
    assert search_index(index, [], k=3) == []


@pytest.mark.parametrize("measure", KERNEL_MEASURES)
def test_search_computes_few_distances(measure):
    rng = np.random.default_rng(6)
    routes = [track[:, :2] for track in PLANE.make_tracks(7, 150, spread=40)]
    index = build_index(measure, PLANE, [route + rng.normal(0, 10, route.shape) for route in routes * 8])
    search_index(index, np.arange(0, 1200, 12), k=5)
    assert 5 * 100 <= index.distance_count < 0.03 * 100 * 1200


@pytest.mark.parametrize("measure", KERNEL_MEASURES)
def test_search_prunes_identical_trips_by_id_rank(measure):
    index = build_index(measure, CITY, [np.tile((10.0, 50.0), (20, 1))] * 3000)
    positions = [position for _, position, _ in search_index(index, [0], k=3, exclude_self=False)]
    assert index.tree.min_ranks[positions].tolist() == [0, 1, 2]
    assert index.distance_count < 100


@pytest.mark.parametrize("measure", ["dtw", "lcss"])
def test_search_over_budget_equals_scan_on_thread_pool(measure, monkeypatch):
    monkeypatch.setattr(envelope_index, "_MAIN_THREAD_BUDGET", 3000)
    monkeypatch.setattr(envelope_index, "resolve_thread_count", lambda: 3)
    index = pickle.loads(pickle.dumps(build_index(measure, CITY, make_tracks_with_ties(CITY), block_size=4)))
    matrix = compute_dense_matrix(index.metric, index.prepared)
    for rows in [[0], [7], [50], [3, 4, 5]]:
        for options in [{"k": 6}, {"within": np.median(matrix)}]:
            assert search_index(index, rows, **options) == scan_matrix(index, matrix, rows, **options)


@pytest.mark.parametrize("count", [2, 17, 256, 700])
def test_search_equals_scan_in_regrouped_tree(count, monkeypatch):
    monkeypatch.setattr(envelope_tree, "_MIN_REGROUPED_TRIPS", 1)
    index = build_index("corridor", CITY, CITY.make_tracks(7, count, longest=8))
    assert sorted(index.tree.children) == list(range(len(index.tree.envelopes) - 1))
    assert index.tree.is_regrouped
    assert_search_equals_scan(index)
    monkeypatch.setattr(envelope_index, "_MAIN_THREAD_BUDGET", 20)
    monkeypatch.setattr(envelope_index, "resolve_thread_count", lambda: 3)
    matrix = compute_dense_matrix(index.metric, index.prepared)
    assert search_index(index, [1], k=6) == scan_matrix(index, matrix, [1], k=6)


def make_long_tracks(seed):
    """Return walks in integer metres, and variants of the first with uneven speed, noise, stops and jumps."""
    rng, min_size = np.random.default_rng(seed), dtw.MIN_COARSE_SIZE
    sizes = [min_size, 3 * min_size, *rng.integers(min_size, min_size + 200, 2)]
    headings = [rng.uniform(0, 7) + rng.normal(0, 0.1, size).cumsum() for size in sizes]
    tracks = [10 * np.column_stack([np.cos(angles), np.sin(angles)]).cumsum(axis=0) for angles in headings]
    route = tracks[0]
    for noise, speed_sigma in [(0, 0), (0, 1), (3, 0.3), (3, 2), (100, 1)]:
        speeds = rng.lognormal(0, speed_sigma, 20).repeat(
            rng.integers(min_size // 20 + 1, min_size // 10, 20)
        )
        indices = (speeds.cumsum() / speeds.sum() * (min_size - 1)).astype(int)
        tracks.append(route[indices] + rng.normal(0, noise, (len(indices), 2)))
    with_jumps = route + 5000 * (rng.random((min_size, 1)) < 0.01)
    round_trip, stationary = np.vstack([route, route[::-1], route]), route[:1].repeat(min_size + 1, axis=0)
    return [track.round() for track in (*tracks, route, route[::-1], with_jumps, round_trip, stationary)]


def compute_full_dtw(a, b):
    """Compute planar DTW over the full cost matrix, one antidiagonal at a time."""
    previous, current = np.full((2, len(a) + 1), math.inf)
    previous[0], a, b = 0, a.T.copy(), b[::-1].T.copy()
    row_count, column_count = a.shape[1], b.shape[1]
    for step in range(row_count + column_count - 1):
        low, high = max(0, step - column_count + 1), min(row_count, step + 1)
        x, y = a[:, low:high] - b[:, column_count - 1 - step + low : column_count - 1 - step + high]
        min_costs = np.minimum(np.minimum(previous[low:high], current[low:high]), current[low + 1 : high + 1])
        previous, current = current, np.full(row_count + 1, math.inf)
        current[low + 1 : high + 1] = np.sqrt(x * x + y * y) + min_costs
    return current[-1]


@pytest.mark.slow
def test_dtw_of_long_tracks_equals_full_cost_matrix():
    arrays, metric = make_long_tracks(8), configure("dtw", planar=True)
    matrix = compute_dense_matrix(metric, metric.prepare(Tracks.from_arrays(arrays, True)))
    for row, column in zip(*np.triu_indices(len(arrays), 1), strict=True):
        assert matrix[row, column] == compute_full_dtw(arrays[row], arrays[column])


@pytest.mark.slow
@pytest.mark.parametrize("weights", [{}, {"heading_weight": 200}], ids=["unweighted", "weighted"])
@pytest.mark.parametrize("region", [PLANE, CITY], ids=str)
def test_search_equals_scan_on_long_tracks(region, weights, monkeypatch):
    monkeypatch.setattr(envelope_index, "resolve_thread_count", lambda: 3)
    arrays = [region.to_coordinates(track) for track in make_long_tracks(9)]
    index = build_index("dtw", region, arrays, block_size=4, **weights)
    assert_search_equals_scan(index)
    matrix = compute_dense_matrix(index.metric, index.prepared)
    for position, distance in enumerate(matrix[0]):
        assert search_index(index, [position], k=3) == scan_matrix(index, matrix, [position], k=3)
        assert_found_at_limit(index, 0, position, distance)


def test_search_rejects_pair_over_size_limit():
    index = build_index("dtw", PLANE, [np.zeros((100_000, 2))] * 2)
    with pytest.raises(LimitError, match="simplify_tolerance"):
        search_index(index, [0], k=1)


@pytest.mark.slow
@pytest.mark.parametrize("span_degrees", [80, 170, 179.9, 179.999])
def test_search_finds_long_arc_from_its_densified_copy(db, span_degrees):
    """The arc extends far outside the box around its endpoints."""
    angles, tilt = np.radians(np.linspace(-span_degrees / 2, span_degrees / 2, 41)), np.radians(50)
    x, y, z = np.cos(angles) * np.cos(tilt), np.sin(angles), np.cos(angles) * np.sin(tilt)
    arc = np.degrees(np.column_stack([np.arctan2(y, x), np.arcsin(z)]))
    db.load(make_fixes({"arc": arc[[0, -1]]}, planar=False), cell_size=100_000)
    for measure in ("hausdorff_segment", "frechet_continuous", "sspd"):
        for query in (arc, arc - (0, 0.5), arc[[0, -1]] + (0.01, 0)):
            distance = db.distance(query, "arc", measure)
            for source in DataSource:
                with force_source(db, source, load_full_page):
                    assert db.similar(query, measure=measure, within=distance)["distance"].to_pylist() == [
                        distance
                    ]

"""The functions on plain arrays: accepted input, result shapes and errors."""

import os
import signal
import threading
import tracemalloc
from decimal import Decimal
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import directed_hausdorff, squareform

from contra_db.distance_functions import cdist, distance, pdist
from contra_db.errors import InputError, LimitError
from contra_db.geometry import tracks as tracks_module
from contra_db.geometry.tracks import Tracks
from contra_db.measures import configure, matrix
from contra_db.measures.matrix import compute_dense_matrix
from tests.support.strategies import CITY, PLANE

A, B = np.array([(0.0, 0.0), (3.0, 1.0), (6.0, 0.0)]), np.array([(0.0, 4.0), (6.0, 4.0)])


def make_readonly(array):
    array = array.copy()
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        make_readonly,
        pd.DataFrame,
        np.ma.masked_array,
        lambda array: array.repeat(2, axis=0)[::2],
        lambda array: [[Decimal(value) for value in row] for row in array],
        lambda array: np.column_stack([array, np.arange(len(array))]),
        *[
            lambda array, dtype=dtype: array.astype(dtype)
            for dtype in ["f2", "f4", ">f8", np.longdouble, "u1"]
        ],
    ],
)
@pytest.mark.parametrize("measure", ["dtw", "contra"])
def test_distance_accepts_any_array_like(convert, measure):
    expected = distance(A, B, measure, planar=True, cell_size=2)
    assert distance(convert(A), convert(B), measure, planar=True, cell_size=2) == expected
    assert pdist(iter([convert(A), B]), measure, planar=True, cell_size=2).tolist() == [expected]


def test_cdist_does_not_modify_its_input():
    track = np.array([(270.0, 10.0)])
    assert cdist([track], [[(-90, 10)]], "dtw") == 0
    assert track[0, 0] == 270


@pytest.mark.parametrize(
    ("array", "message"),
    [
        ([], "1 is empty"),
        (np.empty((0, 2)), "1 is empty"),
        (np.array([(0, 0), (np.nan, 1)]), "Point 1 of trajectory 1 has a NaN"),
        (np.array([(np.inf, 1)]), "infinite"),
        ([(0, None)], "NaN"),
        (np.ma.masked_equal(A, 3), "NaN"),
        ([(0, 0, np.nan)], "time"),
        (np.array([(41.0, 120.0)]), "planar=True"),
        (np.array([1.0, 2.0]), r"shape \(2,\)"),
        (np.zeros((2, 5)), r"shape \(2, 5\)"),
        ([(0, 0), (1,)], "not a table of numbers"),
        ([(1j, 0)], "not a table of numbers"),
        ("trip-17", "not a table of numbers"),
    ],
)
@pytest.mark.parametrize("measure", ["dtw", "contra"])
def test_invalid_arrays_are_rejected(array, message, measure):
    with pytest.raises(InputError, match=message):
        distance(A, array, measure)
    with pytest.raises(InputError, match=message):
        pdist([A, array], measure)


def test_invalid_collection_coordinates_and_threads_are_rejected():
    with pytest.raises(InputError, match="list of trajectories"):
        pdist(5)
    with pytest.raises(InputError, match="beyond 1e"):
        distance(A, B * 1e200, "dtw", planar=True)
    with pytest.raises(InputError, match="`threads` is 0"):
        pdist([A, B], "dtw", threads=0)


@pytest.mark.parametrize("measure", ["dtw", "contra"])
def test_small_results_have_the_expected_shape(measure):
    a, b = A / 100, B / 100
    assert pdist([A], measure).shape == (0,)
    assert pdist(np.stack([a] * 4), measure).tolist() == [0] * 6
    assert cdist([a], [a, b, a], measure).shape == (1, 3)


@pytest.mark.parametrize("call", [lambda: pdist([]), lambda: cdist([A], [], "dtw")])
def test_empty_collections_are_rejected(call):
    with pytest.raises(InputError, match="no trajectories"):
        call()


@pytest.mark.parametrize("threads", [1, 3])
def test_matrix_computed_in_blocks_equals_scipy(threads, monkeypatch):
    monkeypatch.setattr(matrix, "_WORK_PER_TASK", 1000)
    tracks = [track[:, :2] for track in PLANE.make_tracks(1, 23)]
    directed = np.array([[directed_hausdorff(a, b)[0] for b in tracks] for a in tracks])
    expected, options = (
        np.maximum(directed, directed.T),
        {"measure": "hausdorff", "planar": True, "threads": threads},
    )
    assert squareform(pdist(tracks, **options)) == pytest.approx(expected)
    assert cdist(tracks[:2], tracks, **options) == pytest.approx(expected[:2])
    assert cdist(tracks, tracks[:1], **options) == pytest.approx(expected[:, :1])
    metric = configure("hausdorff", planar=True)
    assert compute_dense_matrix(
        metric, metric.prepare(Tracks.from_arrays(tracks, True)), None, threads
    ) == pytest.approx(expected)


def test_chunked_preparation_gives_identical_distances(monkeypatch):
    tracks, options = (
        CITY.make_tracks(2, 20),
        {"measure": "cats", "tau": 90, "heading_weight": 50, "speed_weight": 2},
    )
    expected = pdist(tracks, **options)
    monkeypatch.setattr(tracks_module, "CHUNK_POINT_COUNT", 40)
    assert (pdist(tracks, **options) == expected).all()


def test_dense_matrix_over_half_of_memory_is_rejected(monkeypatch):
    monkeypatch.setattr(matrix, "_get_memory_bytes", lambda: 64e9)
    metric = configure("hausdorff", planar=True)
    prepared = metric.prepare(Tracks(np.zeros((100_000, 2)), np.arange(100_001), planar=True))
    with pytest.raises(LimitError, match=r"10,000,000,000 distances take 80\.0 GB.*within"):
        compute_dense_matrix(metric, prepared)


def test_pair_over_the_size_limit_is_rejected_unless_simplified():
    line = np.column_stack([np.arange(100_000.0), np.zeros(100_000)])
    for call in [lambda: distance(line, line, "dtw", True), lambda: pdist([line, A, line], "edwp", True)]:
        with pytest.raises(LimitError, match="simplify_tolerance"):
            call()
    assert distance(line, line, "dtw", True, simplify_tolerance=1) == 0
    assert pdist([line, line[:1]], "hausdorff", True) == 99_999


def test_distance_uses_linear_memory():
    a, b = np.random.default_rng(0).random((2, 3000, 2))
    distance(a, b, "dtw", True)
    tracemalloc.start()
    distance(a, b, "dtw", True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e6


@pytest.mark.slow
def test_sigint_cancels_a_single_long_pair():
    """Without cancellation, this takes minutes."""
    a, b = np.random.default_rng(0).random((2, 99_000, 2))
    distance(a[:2], b[:2], "edwp")
    threads = threading.active_count()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    timer = threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT])
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        distance(a, b, "edwp")
    timer.join()
    assert threading.active_count() <= threads


@pytest.mark.parametrize("call", [partial(distance, A, B), partial(pdist, [A, B]), partial(cdist, [A], [B])])
def test_unknown_keyword_is_reported_with_the_nearest_name(call):
    with pytest.raises(InputError, match="unknown keyword 'cellsize'; did you mean `cell_size`") as error:
        call(measure="dtw", cellsize=5)
    assert "dtw" not in str(error.value)


def test_dataframe_with_latitude_first_is_rejected():
    table = pd.DataFrame({"lat": [50, 50.1], "lon": [10, 10]})
    with pytest.raises(InputError, match="put longitude or x first"):
        distance(table, [(10, 50), (10, 50.1)])
    assert distance(table[["lon", "lat"]], [(10, 50), (10, 50.1)]) == 0


STORMS = [np.linspace((-60 - index, 15), (-75, 30 + index), 9) for index in range(4)]


@pytest.mark.parametrize("measure", ["contra", "lcss"])
@pytest.mark.parametrize(
    "function, arguments", [(pdist, [STORMS]), (cdist, [STORMS[:1], STORMS]), (distance, STORMS[:2])]
)
def test_an_unsuitable_default_cell_size_is_refused_with_a_suitable_one(function, arguments, measure):
    with pytest.raises(InputError, match=r"too small .* give `cell_size=(50000|100000)`"):
        function(*arguments, measure)
    assert np.max(function(*arguments, measure, cell_size=100)) > 0.5


def test_the_default_cell_size_is_checked_only_where_it_is_used():
    assert pdist(STORMS, "hausdorff").min() > 0 and pdist(STORMS, "lcss", eps=500_000).max() == 0
    players = [storm * 1e-5 for storm in STORMS]
    with pytest.raises(InputError, match="too large"):
        pdist(players)
    assert distance(*players[:2]) < 0.5


def test_a_pair_distance_does_not_depend_on_the_other_arrays():
    trips = [np.linspace((10, 50), (10.03, 50 + index / 1000), 20) for index in range(3)]
    assert pdist([*trips, STORMS[0]])[0] == pdist(trips[:2])[0] == distance(*trips[:2])

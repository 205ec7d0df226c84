"""Every kernel against its reference implementation, and on inputs with known answers."""

import math
import pickle
from itertools import combinations

import numpy as np
import pytest
from pytest import approx

from contra_db.distance_functions import cdist, distance, pdist
from contra_db.errors import InputError
from contra_db.geometry.tracks import Tracks
from contra_db.measures import MEASURES, configure
from tests.reference import measures as reference
from tests.support.strategies import CITY, KERNEL_MEASURES, PLANE, POINT_MEASURES, REGIONS, WORLD


def compute_reference_distances(measure, region, tracks, **options):
    space = reference.get_space(region.planar)
    return [
        reference.DISTANCE_FUNCTIONS[measure](space, a.tolist(), b.tolist(), **options)
        for a, b in combinations(tracks, 2)
    ]


@pytest.mark.parametrize("region", REGIONS, ids=str)
@pytest.mark.parametrize("measure", [name for name in KERNEL_MEASURES if name != "frechet_continuous"])
def test_pdist_equals_the_reference(measure, region):
    # Pauses give EDwP exact ties, which rounding then breaks.
    tracks, options = region.make_tracks(1, 9, pauses=measure != "edwp"), region.get_options(measure)
    expected = compute_reference_distances(measure, region, tracks, **options)
    assert pdist(tracks, measure, region.planar, **options) == approx(expected, rel=1e-7)


@pytest.mark.parametrize("region", REGIONS, ids=str)
def test_continuous_frechet_is_the_minimum_feasible_threshold(region):
    space = reference.get_space(region.planar)
    if region is WORLD:  # the reference, like the kernel, needs arcs that are nearly straight
        tracks = [subdivide_track(space, track) for track in region.make_tracks(2, 5, longest=4, spread=5)]
    else:
        tracks = region.make_tracks(2, 9, longest=20, spread=0.3)
    tolerance = 1e-3 if region is WORLD else 1e-6
    for a, b in combinations(tracks, 2):
        actual = distance(a, b, "frechet_continuous", region.planar)
        assert reference.is_frechet_within(space, a, b, actual * (1 + tolerance))
        assert not reference.is_frechet_within(space, a, b, actual * (1 - tolerance))


def subdivide_track(space, track):
    inner = [
        space.interpolate_point(*segment, u / 8)
        for segment in reference.get_segments(track)
        for u in range(8)
    ]
    return np.array([*inner, track[-1][:2]])


def test_continuous_frechet_measures_arcs_that_diverge_between_endpoints():
    west, east = [(0, -40), (0, 40)], [(10, -40), (10, 40)]
    assert distance(west, east, "frechet_continuous") == approx(
        math.radians(10) * reference.EARTH_RADIUS, rel=1e-3
    )


@pytest.mark.parametrize("region", [PLANE, CITY, WORLD], ids=str)
@pytest.mark.parametrize("measure", POINT_MEASURES)
def test_weighted_pdist_equals_the_reference(measure, region):
    tracks = region.make_tracks(3, 7, longest=20)
    for weights in [{"heading_weight": 2 * region.step}, {"heading_weight": region.step, "speed_weight": 7}]:
        options = region.get_options(measure) | weights
        expected = compute_reference_distances(measure, region, tracks, **options)
        assert pdist(tracks, measure, region.planar, **options) == approx(expected, rel=1e-7)


@pytest.mark.parametrize("tau", [0, 15, 100])
def test_cats_with_tau_equals_the_reference(tau):
    tracks = CITY.make_tracks(4, 9, spread=1)
    assert pdist(tracks, "cats", eps=400, tau=tau) == approx(
        compute_reference_distances("cats", CITY, tracks, eps=400, tau=tau)
    )


@pytest.mark.parametrize("region", REGIONS, ids=str)
@pytest.mark.parametrize("measure", KERNEL_MEASURES)
def test_distance_pdist_and_cdist_are_symmetric_and_bit_identical(measure, region):
    tracks = [
        track[:, :2].copy()
        for track in region.make_tracks(5, 12, longest=12) + region.make_tracks(6, 6, longest=60)
    ]
    options = {"measure": measure, "planar": region.planar} | region.get_options(measure)
    matrix = cdist(tracks, tracks[::-1], **options)[:, ::-1]
    assert (matrix == matrix.T).all()
    assert not matrix.diagonal().any()
    assert (matrix[np.triu_indices(len(tracks), 1)] == pdist(tracks, **options)).all()
    assert matrix.tolist() == [[distance(a, b, **options) for b in tracks] for a in tracks]
    assert ((matrix >= 0) & (matrix <= MEASURES[measure].max_distance) & np.isfinite(matrix)).all()


LINE, DENSE = [(0, 0), (1000, 0)], [(x, 10) for x in range(0, 1001, 250)]
THREE_POINTS = [(0, 0), (100, 0), (200, 0)]
SHORT, STATIONARY = [(0, 0), (100, 0)], [(50, 40)] * 3
CIRCLE = 3000 * np.array([(math.cos(turn), math.sin(turn)) for turn in np.arange(1000) * math.tau / 1000])
LONG = np.column_stack([np.arange(5000), np.zeros(5000)])


@pytest.mark.parametrize(
    ("measure", "a", "b", "options", "expected"),
    [
        *[(name, LINE, DENSE, {}, 10) for name in ["hausdorff_segment", "sspd", "frechet_continuous"]],
        *[(name, LINE, DENSE, {}, math.hypot(500, 10)) for name in ["hausdorff", "frechet"]],
        *[
            (name, SHORT, STATIONARY[:n], {}, math.hypot(50, 40))
            for name in ["hausdorff", "frechet"]
            for n in (1, 3)
        ],
        ("hausdorff", THREE_POINTS, THREE_POINTS[::-1], {}, 0),
        ("hausdorff", THREE_POINTS, THREE_POINTS[::-1], {"heading_weight": 300}, 300),
        ("frechet", THREE_POINTS, THREE_POINTS[::-1], {}, 200),
        ("frechet_continuous", [(0, 0), (10, 0)], [(0, 0), (8, 0), (2, 0), (10, 0)], {}, 3),
        ("frechet_continuous", [(0, 0), (0.3, 0.9)], [(0, 0), (0.1, 0.3), (0.3, 0.9)], {}, 0),
        ("dtw", THREE_POINTS, THREE_POINTS[::-1], {}, 400),
        ("dtw", THREE_POINTS, np.add(THREE_POINTS, (0, 30)), {}, 90),
        ("frechet", LONG, LONG + np.array([0, 10]), {}, 10),
        ("dtw", LONG, LONG + np.array([0, 10]), {}, 50_000),
        ("lcss", [(0, 0)], [(3, 4)], {"eps": 5}, 0),
        ("lcss", [(0, 0)], [(1, 5)], {"eps": math.sqrt(26)}, 0),
        ("lcss", [(0, 0), (1, 0)], [(0, 0), (2, 0)], {"eps": 0}, 0.5),
        ("edr", [(0, 0), (10, 0), (20, 0), (30, 0)], [(20, 0), (30, 0)], {"eps": 1}, 0.5),
        ("erp", [(5, 0), (1, 0)], [(1, 0)], {}, 5),
        ("edwp", [(0, 0), (10, 0)], [(0, 1), (10, 1)], {}, 2),
        ("edwp", [(0, 0), (10, 0)], [(0, 0), (3, 0), (7, 0), (10, 0)], {}, 0),
        ("edwp", [(0, 0), (4, 0), (4, 3)], [(0, 1), (2, 2), (5, 1), (5, 4)], {}, 2.809789164560014),
        ("edwp", [(0, 0), (1, 0)], [(0, 0), (2, 0), (3, 0), (4, 0)], {}, 3),
        ("edwp", [(50, 0)], STATIONARY, {}, 80),
        ("cats", [(0, 0, 0), (10, 0, 10)], [(0, 5, 2)], {"eps": 10, "tau": "5s"}, 0.75),
        ("corridor", SHORT, [(0, 5), (100, 5)], {"sigma": 5, "end_weight": 0}, math.log(2)),
        (
            "corridor",
            SHORT,
            [(0, 5), (100, 5)],
            {"sigma": 5},
            math.log(2) + 1.6 * ((5 / 120) ** 2 + math.log1p(2 * (25 + 500**2 / 1.0025) / 40_100) / 8),
        ),
        ("corridor", LINE, DENSE, {"sigma": 5, "spread": 0.2, "end_weight": 0}, 2.205531),
        (
            "corridor",
            THREE_POINTS,
            THREE_POINTS[::-1],
            {"cell_size": 200, "spread": 0.2, "end_weight": 0},
            1.997987,
        ),
        (
            "corridor",
            CIRCLE,
            np.roll(CIRCLE, -150, axis=0),
            {"sigma": 5, "spread": 0.2, "end_weight": 0},
            1.604513,
        ),
    ],
)
def test_distance_returns_known_planar_values(measure, a, b, options, expected):
    assert distance(a, b, measure, planar=True, **options) == approx(expected, rel=1e-6)
    assert distance(b, a, measure, planar=True, **options) == approx(expected, rel=1e-6)


def test_corridor_anchor_term_is_lowest_for_dropped_end():
    line = np.column_stack([np.arange(0, 3000, 100), np.zeros(30)])

    def compute_anchor_term(track):
        default, base = (
            distance(line, track, "corridor", planar=True, sigma=2.5, end_weight=weight)
            for weight in (None, 0)
        )
        return default - base

    dropped, lateral_offset, truncated = line[2:], np.vstack([(0, 200), line[1:]]), line[20:]
    assert compute_anchor_term(line[:-1]) < compute_anchor_term(np.add(line, (0, 100)))
    assert compute_anchor_term(truncated) > compute_anchor_term(dropped) + 1
    assert compute_anchor_term(lateral_offset) > compute_anchor_term(np.vstack([(-200, 0), line[1:]])) + 0.5


@pytest.mark.parametrize(
    ("a", "b", "metres"),
    [
        ([(179.99, 0)], [(-179.99, 0)], 2223.9),
        ([(179.9995, 0), (179.9995, 0.01)], [(-179.9995, 0), (-179.9995, 0.01)], 111.2),
        ([(267, 10), (180, 11)], [(-93, 10), (-180, 11)], 0),
        ([(30, 89.99)], [(-150, 89.99)], 2223.9),
        ([(30, 90)], [(-77, 90)], 0),
        ([(20, 60)], [(20.002, 60)], 111.2),
        ([(20, 60)], [(20, 60.0015)], 166.8),
        ([(0, 0)], [(180, 0)], 20_015_114.4),
    ],
)
@pytest.mark.parametrize(
    "measure", ["hausdorff", "hausdorff_segment", "sspd", "frechet", "frechet_continuous"]
)
def test_distance_returns_known_geographic_values(measure, a, b, metres):
    assert distance(a, b, measure) == approx(metres, abs=0.05)


@pytest.mark.parametrize("measure", MEASURES)
@pytest.mark.parametrize("planar", [True, False])
def test_degenerate_tracks_have_finite_distances(measure, planar):
    options = {"planar": planar, "cell_size": 100, "gap": (1, 1) if measure == "erp" else None}
    tracks = [SHORT, STATIONARY, STATIONARY[:1], [(0, 0), (180, 0)], [(90, 0)], [(0, 90), (0, -90), (0, 90)]]
    matrix = cdist(tracks, tracks, measure, **options)
    assert np.isfinite(matrix).all()
    assert not matrix.diagonal().any()


def test_lcss_matches_points_exactly_eps_apart_on_the_sphere():
    for a, b in combinations(
        [track[:1, :2] for region in REGIONS[2:] for track in region.make_tracks(7, 6)], 2
    ):
        assert distance(a, b, "lcss", eps=distance(a, b, "hausdorff")) == 0


def test_time_parameters_require_sorted_times():
    timed = [(0, 0, 0), (1, 0, 5)]
    with pytest.raises(InputError, match="`speed_weight` needs times, which 1 of 2"):
        distance(timed, SHORT, "dtw", True, speed_weight=1)
    with pytest.raises(InputError, match="`tau` needs times"):
        distance(SHORT, SHORT, "cats", True, eps=1, tau=1)
    with pytest.raises(InputError, match="non-decreasing times"):
        distance(timed, timed[::-1], "dtw", True, speed_weight=1)


def test_point_batch_gives_equal_distances_after_take_and_pickling():
    metric, rows = configure("dtw", planar=False, speed_weight=2), np.array([4, 0, 4, 2])
    prepared = metric.prepare(Tracks.from_arrays(CITY.make_tracks(8, 5), planar=False))
    copy = pickle.loads(pickle.dumps(prepared.take(rows)))
    copy.values.flags.writeable = copy.offsets.flags.writeable = False
    all_rows = np.arange(len(rows))
    assert (
        metric.compute_matrix(copy, all_rows, copy, all_rows)
        == metric.compute_matrix(prepared, rows, prepared, rows)
    ).all()

"""Bridging: which steps get points, where the points lie, and that the stored SQL marks the same cells."""

import numpy as np
import pytest

import contra_db
from contra_db.measures.contra.interpolation import compute_bridge_indices, insert_bridge_points
from tests.support.factories import execute_sql, make_fixes, open_plain_cursor

EARTH_RADIUS = 6_371_008.8


def bridge_track(track, size=1.0, kernel=3, planar=True):
    xy = np.array(track, float)
    return insert_bridge_points(
        xy, compute_bridge_indices(xy, np.array([0, len(xy)]), size, kernel, planar), planar
    )


def make_dense_line(count, start=0.0, y=0.0):
    """Return fixes 0.9 cells apart, which need no bridge."""
    return [(start + 0.9 * index, y) for index in range(count)]


def to_unit_vectors(lonlat):
    lon, lat = np.radians(np.asarray(lonlat, float)).T
    return np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])


@pytest.mark.parametrize(
    ("length", "kernel", "segment_count"),
    [(1, 3, 1), (1.01, 3, 2), (6, 3, 2), (6.1, 3, 4), (43, 3, 16), (43, 1, 44), (43, 8, 4), (5001, 3, 1)],
)
def test_long_step_is_divided_into_an_even_number_of_equal_segments(length, kernel, segment_count):
    points = bridge_track([(0, 0.3), (length, 0.3)], kernel=kernel)
    assert points[:, 0] == pytest.approx(np.linspace(0, length, segment_count + 1))
    assert set(points[:, 1]) == {0.3}


@pytest.mark.parametrize(
    ("step", "size"),
    [
        ([(-8.611, 41.148), (-8.606, 41.171)], 100.0),
        ([(-8.611, 41.148), (-8.67, 41.237)], 100.0),
        ([(179.9, 65), (-179.8, 65.1)], 100.0),
        ([(10, 89.9), (-170, 89.8)], 100.0),
        ([(0, -90), (120, -89.9)], 100.0),
        ([(-122, 47), (140, 35)], 20_000.0),
        ([(0, 0), (179, 0.5)], 50_000.0),
    ],
)
def test_points_are_evenly_spaced_along_the_great_circle(step, size):
    points = bridge_track(step, size, planar=False)
    (a, b), unit_vectors = to_unit_vectors(step), to_unit_vectors(points)
    length = EARTH_RADIUS * np.arccos(a @ b)
    lengths = 2 * EARTH_RADIUS * np.arcsin(np.linalg.norm(np.diff(unit_vectors, axis=0), axis=1) / 2)
    assert len(lengths) == 2 * np.ceil(length / (6 * size))
    assert lengths == pytest.approx(length / len(lengths), rel=1e-4)  # so they lie on the shortest path
    assert (np.abs(points) <= (180, 90)).all()
    assert np.array_equal(bridge_track(step[::-1], size, planar=False), points[::-1])


UNBRIDGED_TRACKS = {
    "short steps": make_dense_line(30),
    "one fix": make_dense_line(1),
    "a spike": [*make_dense_line(20), (18, 12), *make_dense_line(20, 19)],
    "a spike among five fixes": [*make_dense_line(2), (2, 4300), *make_dense_line(2, 3)],
    "five outliers together": [*make_dense_line(20), *make_dense_line(5, 18, 40), *make_dense_line(20, 22)],
    "scattered outliers": [*make_dense_line(20), (18, 90), (-70, 5), (60, -80), *make_dense_line(20, 21)],
    "an outlier first fix": [(0, 25), *make_dense_line(20)],
    "outlier last fixes": [*make_dense_line(20), *make_dense_line(3, 18, 25)],
    "a parked car's spike": [(0, 0)] * 9 + [(30, 30)] + [(0, 0)] * 9,
    "a long jump": [*make_dense_line(20), *make_dense_line(20, 400)],
}
BRIDGED_TRACKS = {
    "a drawn step": [(0, 0), (4000, 0)],
    "drawn there and back": [(0, 0), (50, 0), (0, 1)],
    "a drawn spur": [(0, 0), (15, 0), (16, 40), (17, 0), (30, 0)],
    "a few clicks in each town": [(0, 0), (3, 2), (5, 0), (900, 0), (902, 3), (905, 0)],
    "a few clicks, then the last leg": [(0, 0), (2, 2), (4, 0), (6, 2), (90, 0)],
    "a tunnel": [*make_dense_line(20), *make_dense_line(20, 100)],
    "sparse fixes that turn back": [(12 * abs(index), index) for index in range(-9, 10)],
}


@pytest.mark.parametrize("name", UNBRIDGED_TRACKS)
def test_short_steps_spikes_and_long_jumps_are_not_bridged(name):
    assert np.array_equal(bridge_track(UNBRIDGED_TRACKS[name]), UNBRIDGED_TRACKS[name])


@pytest.mark.parametrize("name", BRIDGED_TRACKS)
def test_drawn_lines_tunnels_and_sparse_fixes_are_bridged(name):
    assert np.hypot(*np.diff(bridge_track(BRIDGED_TRACKS[name]), axis=0).T).max() <= 3


def test_steps_over_the_limits_are_not_bridged():
    zigzag = [(0, 0), (4000, 0)] * 40
    assert len(bridge_track(zigzag)) == len(zigzag)
    assert len(bridge_track([(0, 0), (90, 0)], planar=False)) == 2
    assert len(bridge_track([(0, 10), (180, -10)], 50_000.0, planar=False)) == 2


def make_noisy_tracks(planar, center, unit):
    """Return tracks whose steps range from a tenth of a cell to hundreds, some with outliers."""
    random, tracks = np.random.default_rng(1), {}
    for number in range(25):
        count = random.integers(1, 25)
        steps = random.normal(0, 1, (count, 2)) * random.lognormal(0, 1.5, (count, 1))
        outliers = random.normal(0, 40, (count, 2)) * (random.random((count, 1)) < 0.1)
        x, y = (center + (steps.cumsum(axis=0) + outliers) * unit).T
        tracks[f"t{number}"] = np.column_stack([x, y] if planar else [(x + 180) % 360 - 180, y.clip(-90, 90)])
    return tracks


@pytest.mark.slow
@pytest.mark.parametrize(
    ("planar", "center", "unit", "size", "kernel"),
    [
        (True, (-3, 2), 1, 1, 3),
        (False, (-8.6, 41.15), 1e-3, 100, 1),
        (False, (180, -65), 1e-3, 100, 4),
        (False, (0, 89.995), (20, 1e-3), 100, 3),
        (False, (170, 30), 2, 200_000, 2),
    ],
)
def test_stored_sql_bridges_as_compiled_code_does(db, planar, center, unit, size, kernel):
    tracks = make_noisy_tracks(planar, np.array(center), np.array(unit))
    if planar:
        tracks |= UNBRIDGED_TRACKS | BRIDGED_TRACKS | {"zigzag": [(0, 0), (4000, 0)] * 40}
    db.load(make_fixes(tracks, planar), cell_size=size, kernel=kernel)
    sql, cells = open_plain_cursor(db), "SELECT count(*), bit_xor(hash(traj_id, cell_id, value)) FROM "
    assert execute_sql(sql, cells + "contra_features('contra_points')") == execute_sql(
        db, cells + "contra_cells"
    )
    assert execute_sql(sql, cells + "contra_features('contra_points', bridge := false)") != execute_sql(
        db, cells + "contra_cells"
    )
    query = f"FROM contra_similar_to({tracks['t3'].tolist()}::VARCHAR[][]::DOUBLE[][])"
    assert execute_sql(sql, query) == execute_sql(db, query)
    assert execute_sql(sql, query)[0] == ("t3", 0, 1)


def test_contra_features_orders_a_table_by_seq_or_t_or_row_order(db):
    db.load(make_fixes({"a": [(0, 0), (20, 0), (20, 20), (0, 20)]}), cell_size=1)
    db.sql("CREATE TABLE corners AS SELECT traj_id, x, y, seq AS ordinal FROM contra_points ORDER BY x, y")
    expected = execute_sql(db, "SELECT traj_id, cell_id, value FROM contra_cells ORDER BY ALL")
    for query in [
        "SELECT traj_id, x, y FROM corners ORDER BY ordinal",
        "SELECT traj_id, x, y, ordinal AS seq, -ordinal AS t FROM corners",
        "SELECT traj_id, x, y, to_timestamp(ordinal) AS t FROM corners",
    ]:
        db.sql(f"CREATE OR REPLACE TABLE custom AS {query}")
        assert execute_sql(db, "FROM contra_features('custom') ORDER BY ALL") == expected, query


LINE = [(0, 50), (0.06, 50)]
RECORDED = np.linspace(*LINE, 200)


def make_stationary_tracks(stationary_count):
    jitter = np.random.default_rng(0).normal(0, 3e-5, (stationary_count, 20, 2))
    return {f"parked {number}": LINE[0] + offsets for number, offsets in enumerate(jitter)}


@pytest.mark.parametrize("stationary_count", [1, 9])
def test_sketch_query_prefers_the_recorded_track_to_stationary_ones(db, stationary_count):
    db.load(make_fixes({"recorded": RECORDED} | make_stationary_tracks(stationary_count), planar=False))
    assert db.similar(LINE, k=1)["traj_id"].to_pylist() == ["recorded"]
    assert execute_sql(
        open_plain_cursor(db), "SELECT traj_id FROM contra_similar_to([[0, 50], [0.06, 50]], k := 1)"
    ) == [("recorded",)]


@pytest.mark.slow
def test_bridging_is_a_setting_of_the_collection(db):
    tracks = {"drawn": LINE, "recorded": RECORDED}
    bridged, unbridged = (contra_db.distance(LINE, RECORDED, bridge=bridge) for bridge in (True, False))
    assert bridged < 0.3 < 0.7 < unbridged
    assert (
        contra_db.pdist([LINE, RECORDED], bridge=False)
        == contra_db.cdist([LINE], [RECORDED], bridge=False)
        == unbridged
    )

    def collect_distances():
        query = "SELECT distance FROM contra_similar_to([[0, 50], [0.06, 50]]) WHERE traj_id = 'recorded'"
        similar_distances = db.similar(LINE, where="traj_id = 'recorded'")["distance"].to_pylist()
        return {
            db.distance("drawn", "recorded"),
            *similar_distances,
            *execute_sql(open_plain_cursor(db), query)[0],
        }

    db.load(make_fixes(tracks, planar=False), cell_size=100, bridge=False)
    assert collect_distances() == {unbridged}
    db.load(make_fixes({"drawn again": LINE}, planar=False))
    assert db.distance("drawn", "drawn again") == 0
    db.reindex(bridge=True)
    assert collect_distances() == {bridged}
    db.reindex(bridge=False)
    assert collect_distances() == {unbridged}

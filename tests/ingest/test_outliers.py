"""The spike filter and the speed limit."""

import gzip

import numpy as np
import pyarrow as pa
import pytest

import contra_db
from contra_db.ingest.outliers import find_spikes, find_too_fast
from tests.support import DATA_DIRECTORY
from tests.support.factories import dump_collection, execute_sql, get_x_by_trip
from tests.support.feeds import DEGREES_PER_METRE, load_checked, make_even_feed, make_meridian_feed


def find_spike_indices(metres, seconds=10):
    table = make_meridian_feed(metres, seconds)
    x, y, t = (table[name].to_numpy().copy() for name in ("lon", "lat", "time"))
    return np.flatnonzero(find_spikes(x, y, t.astype(np.int64), np.array([0, len(x)]), False)).tolist()


def make_offsets(count, spike_indices=(), displacement=5000.0, step=100.0):
    """Return the metres along a straight track of which some fixes are displaced."""
    metres = np.arange(count) * float(step)
    metres[list(spike_indices)] += displacement
    return metres


def test_load_rejects_spike_by_default(db):
    report = load_checked(db, make_meridian_feed([0, 111.2, 430_000, 333.6, 444.8]))
    assert (report.set_aside, report.cell_size) == ({"spike": 1}, 10)
    assert execute_sql(db, "SELECT n_points, round(length, 1) FROM contra_trajectories") == [(4, 444.8)]
    assert execute_sql(db, "SELECT reason, row FROM contra_rejects") == [("spike", 3)]


@pytest.mark.parametrize(
    "expected",
    [[9], [9, 10], [9, 10, 11, 12, 13], [9, 11], [5, 7, 9, 11, 13], [0], [0, 1], [29], [28, 29], [1], [28]],
)
@pytest.mark.parametrize(("step", "displacement"), [(14, 600), (150, 3000), (2500, 100_000)])
def test_find_spikes_flags_displaced_fixes_at_any_speed(expected, step, displacement):
    assert find_spike_indices(make_offsets(30, expected, displacement, step)) == expected


@pytest.mark.parametrize(("noise", "displacement", "expected"), [(0, 45, [40]), (0, 25, []), (15, 45, [])])
def test_minimum_jump_follows_noise(noise, displacement, expected):
    errors = np.random.default_rng(0).normal(0, noise, 80)
    assert find_spike_indices(make_offsets(80, [40], displacement, 1.4) + errors, 1) == expected


def test_find_spikes_flags_scattered_burst():
    assert find_spike_indices(make_offsets(30, [9, 10, 11], [5000, -80_000, 20_000])) == [9, 10, 11]


def test_find_spikes_flags_first_fix_after_gap():
    seconds = np.r_[np.arange(10) * 10, 7200 + np.arange(10) * 10]
    assert find_spike_indices(np.r_[make_offsets(10), 900, 9000 + make_offsets(9)], seconds) == [10]


WALK_METRES = make_offsets(20, step=14)
LONG_GAP_SECONDS = np.r_[np.arange(20) * 10, 7200, 14_400 + np.arange(20) * 10]


@pytest.mark.parametrize(
    ("metres", "seconds"),
    [
        pytest.param(np.r_[make_offsets(10), 90_000 + make_offsets(3)], 10, id="a jump that never returns"),
        pytest.param(
            np.r_[WALK_METRES, 2500 * np.arange(1, 9), 21_000 + WALK_METRES], 10, id="a flight in a walk"
        ),
        pytest.param(
            np.r_[WALK_METRES, 1_500_000, WALK_METRES],
            LONG_GAP_SECONDS,
            id="one fix abroad, hours from the others",
        ),
        pytest.param(np.r_[WALK_METRES, 1_500_000], LONG_GAP_SECONDS[:21], id="one fix after landing"),
        pytest.param([0, 300, 600, 900, 600, 300, 0], 10, id="a sharp turn"),
        pytest.param([0] * 20 + [200, 400, 600, 400, 200] + [0] * 20, 10, id="a short outing"),
        pytest.param([0, 0, 1, 0, 30, 0, 1, 0], 1, id="stationary jitter"),
        pytest.param([0, 5000, 5007, 7, 9, 5009], 10, id="a shuttle"),
        pytest.param([0, 5000, 5007, 7] * 10, 10, id="a long shuttle"),
        pytest.param([0] * 5 + [400] * 3 + [150] * 5, 10, id="from rest to rest, and partly back"),
        pytest.param([0] * 20 + [300], 15, id="departure"),
        pytest.param([0, 100, 200, 200, 200, 200, 200, 700, 800, 900], 10, id="a receiver that catches up"),
        pytest.param(make_offsets(6, step=300), [0, 10, 20, 30, 40, 40.001], id="clustered times"),
    ],
)
def test_find_spikes_ignores_plausible_motion(metres, seconds):
    assert find_spike_indices(metres, seconds) == []


@pytest.mark.parametrize(("planar", "unit"), [(True, 1), (False, DEGREES_PER_METRE)])
def test_find_spikes_ignores_irregularly_sampled_random_walk(planar, unit):
    rng = np.random.default_rng(0)
    moves = rng.normal(0, 40 * unit, (2, 300, 15)) * (rng.random((300, 15)) < 0.8)
    x, y = moves.cumsum(axis=2).reshape(2, -1)
    t = rng.choice([1, 3, 7, 20, 45], 4500).cumsum() * 1_000_000
    assert not find_spikes(x, y, t, np.arange(301) * 15, planar).any()


@pytest.mark.parametrize("fix_count", range(1, 6))
def test_outing_of_sparse_tracker_is_no_spike(fix_count):
    assert find_spike_indices([0] * 30 + [10_000] * fix_count + [0] * 30, 600) == []


@pytest.mark.parametrize(
    ("interval", "metres", "fix_count", "is_spike"),
    [(600, 50_000, 5, False), (120, 4000, 3, False), (600, 50_000, 1, True), (600, 900_000, 3, True)],
)
def test_fast_outing_needs_several_fixes_and_a_possible_speed(interval, metres, fix_count, is_spike):
    actual = find_spike_indices([0] * 30 + [metres] * fix_count + [0] * 30, interval)
    assert actual == list(range(30, 30 + fix_count * is_spike))


@pytest.mark.parametrize(("walk_count", "delay"), [(12, 60 * 86_400), (80, 0)])
def test_spike_does_not_depend_on_distant_fixes(walk_count, delay):
    walk = make_offsets(walk_count, [5], 400, step=14)
    seconds = 10 * np.arange(walk_count + 200) + np.repeat([0, delay], [walk_count, 200])
    assert find_spike_indices(walk) == [5]
    assert find_spike_indices(np.r_[walk, walk[-1] + 600 * np.arange(1, 201)], seconds) == [5]


@pytest.mark.parametrize("planar", [False, True])
def test_cleaning_twice_equals_cleaning_once(planar):
    rng, offsets = np.random.default_rng(0), np.arange(201) * 60
    errors = 10 ** rng.uniform(2, 6, 12_000) * (rng.random(12_000) < np.repeat(rng.random(200) / 2, 60))
    x = (np.tile(make_offsets(60, step=14), 200) + errors) * DEGREES_PER_METRE
    t = rng.choice([10, 60, 7200], 12_000, p=[0.8, 0.15, 0.05]).cumsum() * 1_000_000
    kept = np.flatnonzero(~find_spikes(x, 0 * x, t, offsets, planar))
    assert len(kept) < 11_500
    assert not find_spikes(x[kept], 0 * x[kept], t[kept], kept.searchsorted(offsets), planar).any()


def test_untimed_track_has_no_spikes(db):
    assert not db.load(make_meridian_feed(make_offsets(9, [4], 400_000)).drop(["time"])).set_aside


def test_planar_spikes_are_found_in_any_unit(db):
    for name, unit in {"a": 1e-4, "b": 1e4}.items():
        assert db.load(make_even_feed(*make_offsets(9, [4]) * unit, name=name)).set_aside == {"spike": 1}
    assert not db.load(make_even_feed(5, 5, 5, 6, 5, 5, 5, name="still")).set_aside


def test_later_fixes_restore_end_spike(db):
    assert db.load(make_even_feed(0, 100, 200, 300, 90_000)).set_aside == {"spike": 1}
    assert "1 fix of earlier loads now counts" in str(db.load(make_even_feed(90_100, 90_200, first=50)))
    assert get_x_by_trip(db) == {"a": [0, 100, 200, 300, 90_000, 90_100, 90_200]}
    assert execute_sql(db, "FROM contra_rejects") == []


def test_keep_spikes_is_stored_and_applies_to_whole_collection(db):
    db.load(make_even_feed(*make_offsets(6, [2])))
    db.load(make_even_feed(*make_offsets(6, [3]), name="b"), keep_spikes=True)
    db.load(make_even_feed(*make_offsets(6, [4]), name="c"))
    assert [len(trip) for trip in get_x_by_trip(db).values()] == [6, 6, 6]
    db.load(make_even_feed(1, name="d"), keep_spikes=False)
    assert execute_sql(db, "SELECT object_id FROM contra_rejects ORDER BY 1") == [("a",), ("b",), ("c",)]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_spikes_do_not_depend_on_load_order(db, seed):
    rng = np.random.default_rng(seed)
    tracks = [make_meridian_feed(make_offsets(25, rng.choice(25, 4)), name=name) for name in "abcdef"]
    table = pa.concat_tables(tracks)
    for indices in np.array_split(rng.permutation(len(table)), 4):
        load_checked(db, table.take(indices), cell_size=100)
    with contra_db.connect() as reference:
        assert reference.load(table, cell_size=100).set_aside["spike"] > 12
        assert dump_collection(db) == dump_collection(reference)


@pytest.mark.slow
def test_format_1_trips_keep_spikes_until_rewritten(tmp_path):
    path = tmp_path / "old.duckdb"
    path.write_bytes(gzip.decompress((DATA_DIRECTORY / "format-1.duckdb.gz").read_bytes()))
    with contra_db.connect(path) as db:
        assert db.info()["keep_spikes"] is None
        db.load(make_meridian_feed(make_offsets(6, [2]), name="old"), keep_spikes=True, max_speed=0)
        db.sql("UPDATE _contra_meta SET keep_spikes = NULL")  # as if format 1 had stored that spike
        report = db.load(make_meridian_feed(make_offsets(6, [2]), name="new"))
        assert report.set_aside == {"spike": 1} and "`keep_spikes=False`" in str(report)
        query = "SELECT object_id FROM contra_rejects WHERE reason = 'spike' ORDER BY 1"
        assert execute_sql(db, query) == [("new",)]
        db.load(make_meridian_feed(make_offsets(6, [2]), name="new"), keep_spikes=False)
        assert execute_sql(db, query) == [("new",), ("old",)]


def test_max_speed_allows_for_time_resolution(db):
    metres = make_offsets(40, step=1.1)
    assert not db.load(make_meridian_feed(metres, np.arange(40) // 10), max_speed=50).set_aside
    metres[15] += 500
    assert db.load(make_meridian_feed(metres, np.arange(40) // 10, name="b")).set_aside == {"too fast": 1}


@pytest.mark.parametrize("seed", range(3))
def test_find_too_fast_keeps_longest_chain_among_mostly_outliers(seed):
    x = np.random.default_rng(seed).uniform(0, 3000, 400)
    chain_sizes = np.ones(400, int)
    for fix in range(400):
        reachable = np.abs(x[:fix] - x[fix]) <= 5 * (fix - np.arange(fix))
        chain_sizes[fix] += chain_sizes[:fix][reachable].max(initial=0)
    remaining = np.flatnonzero(
        ~find_too_fast(x, x * 0, np.arange(400) * 1_000_000, np.array([0, 400]), True, 5.0)
    )
    assert len(remaining) == chain_sizes.max()
    assert (np.abs(np.diff(x[remaining])) <= 5 * np.diff(remaining)).all()

"""The view `contra_steps`, against pyproj and the compiled rule for gaps."""

import numpy as np
import pyarrow as pa
import pyproj
import pytest

from contra_db.geometry import EARTH_RADIUS
from contra_db.geometry.gaps import find_gaps
from contra_db.geometry.tracks import Tracks, compute_offsets
from contra_db.storage.schema import read_settings
from contra_db.storage.statements import Store
from tests.support.factories import execute_sql, open_plain_cursor
from tests.support.feeds import make_feed

STEPS = "FROM contra_steps ORDER BY traj_id, seq"


def test_steps_have_null_where_a_value_is_undefined(db):
    feed = make_feed(
        ("a", 0, 0), ("a", 2, 6), ("a", 2, 7), ("a", 5, 7), ("b", 0, 1), ("c", None, 5), ("c", None, 1)
    )
    db.load(feed)
    assert execute_sql(open_plain_cursor(db), f"SELECT * EXCLUDE (start_time) {STEPS}") == [
        ("a", 0, 2, 6, 3, 90, False),
        ("a", 1, 0, 1, None, 90, False),
        ("a", 2, 3, 0, 0, None, False),
        ("c", 0, None, 4, None, 270, False),
    ]


def test_step_lengths_and_headings_match_pyproj(db):
    lon, lat = np.random.default_rng(0).uniform((-180, -89), (180, 89), (200, 2)).T
    db.load(pa.table({"lon": lon, "lat": lat}), keep_spikes=True, bridge=False)
    headings, _, lengths = pyproj.Geod(a=EARTH_RADIUS, f=0).inv(lon[:-1], lat[:-1], lon[1:], lat[1:])
    actual = db.sql(STEPS).fetchnumpy()
    assert actual["length"] == pytest.approx(lengths, rel=1e-9)
    assert actual["heading"] == pytest.approx(headings % 360, abs=1e-7)


@pytest.mark.parametrize("planar", [False, True])
def test_is_gap_matches_the_compiled_rule(db, planar):
    rng = np.random.default_rng(1)
    counts = rng.integers(1, 9, 300)
    offsets, ids = compute_offsets(counts), np.repeat(np.arange(1000, 1300), counts)
    times = (
        1_700_000_000 + rng.choice([10, 180, 400, 900, 901, 1450, 2000, 9000], len(ids)).cumsum()
    ) * 10**6
    xy = np.column_stack([rng.choice([0, 39, 40, 41, 99, 101, 500], len(ids)).cumsum(), np.zeros(len(ids))])
    xy /= 1 if planar else np.radians(EARTH_RADIUS)
    axes = dict(zip(("x", "y") if planar else ("lon", "lat"), xy.T.copy(), strict=True))
    db.load(
        pa.table({"id": ids, "time": times.astype("datetime64[us]"), **axes}), keep_spikes=True, cell_size=40
    )
    is_gap = find_gaps(
        Tracks(xy, offsets, planar, times), read_settings(Store(lambda: db._connection)).wait_radius
    )
    expected = np.delete(is_gap, offsets[1:] - 1)
    assert expected.sum() > 20
    assert db.sql(STEPS).fetchnumpy()["is_gap"].tolist() == expected.tolist()

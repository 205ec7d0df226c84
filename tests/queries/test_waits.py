"""A wait at either end of a pass or an overlap is not part of its time."""

import numpy as np
import pytest

from tests.reference.encounters import make_scene_table, to_coordinates

SEGMENT = [(0, 0), (6000, 0)]
SPEED, DRIFT = 4, 3  # metres per second, and metres on each axis
DURATION = 6000 / SPEED


def make_effort(waits, interval, random):
    """Return a run along SEGMENT that waits for `waits[x]` seconds at each `x`."""
    stops = sorted(({-400: 0, 6400: 0} | waits).items())
    x, delays = np.repeat([x for x, _ in stops], 2), np.cumsum([[0, seconds] for _, seconds in stops])
    times = (x + 400) / SPEED + delays
    seconds = np.union1d(np.arange(0, times[-1], interval), times)
    drift = random.normal(0, DRIFT, (len(seconds), 2))
    return np.column_stack([np.interp(seconds, times, x) + drift[:, 0], drift[:, 1], seconds])


def measure_durations(result):
    return [(row["exited"] - row["entered"]).total_seconds() for row in result.to_pylist()]


@pytest.mark.parametrize("interval", [1, 60, 120, 600])
def test_times_exclude_a_wait_with_drift_at_either_end(db, interval):
    random, waits = np.random.default_rng(interval), [{}, {0: 800}, {6000: 800}, {-5: 300, 5995: 850}] * 3
    db.load(
        make_scene_table(
            {f"t{i}": make_effort(wait, interval, random) for i, wait in enumerate(waits)}, "city"
        )
    )
    line = to_coordinates(SEGMENT, "city")
    for result in db.passes(line, 25), db.passes(line, 200), db.passes(line, k=12), db.overlaps(line, 25):
        assert measure_durations(result) == pytest.approx([DURATION] * len(waits), abs=15)


def test_times_include_a_wait_beyond_the_drift_radius(db):
    db.load(make_scene_table({"t": make_effort({60: 300}, 1, np.random.default_rng(0))}, "city"))
    actual = measure_durations(db.passes(to_coordinates(SEGMENT, "city"), 200))
    assert actual == pytest.approx([DURATION + 300], abs=10)

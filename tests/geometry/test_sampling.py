"""The estimates of position noise and of the local sampling interval."""

import numpy as np
import pytest
from scipy.signal import lfilter

from contra_db.geometry.sampling import MIN_NOISE, estimate_intervals, estimate_noises, find_pauses
from contra_db.geometry.tracks import Tracks
from tests.reference.sampling import compute_local_intervals

METRES_PER_DEGREE = 111_195


def estimate_track_noise(metres, seconds, planar=False):
    xy = metres if planar else metres / METRES_PER_DEGREE
    return estimate_noises(Tracks.from_arrays([np.column_stack([xy, seconds])], planar))[0]


def make_city_drive(rng, second_count):
    """Return a position for each second of a drive at 10 m/s that may turn every 30 seconds."""
    headings = np.repeat(rng.integers(-1, 2, second_count // 30).cumsum() * np.pi / 2, 30)
    return 10 * np.column_stack([np.cos(headings), np.sin(headings)]).cumsum(axis=0)


@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize("noise", [6, 20])
def test_noise_of_dense_track_matches_added_error(noise, planar):
    rng = np.random.default_rng(noise)
    metres = make_city_drive(rng, 3000)[::3] + rng.normal(0, noise, (1000, 2))
    assert estimate_track_noise(metres, 3 * np.arange(1000), planar) == pytest.approx(noise, rel=0.4)


@pytest.mark.parametrize("interval", [1, 15, 60, 120, 600])
def test_turns_are_not_noise(interval):
    metres = make_city_drive(np.random.default_rng(interval), 60_000)[::interval]
    assert estimate_track_noise(metres, interval * np.arange(len(metres))) == MIN_NOISE


@pytest.mark.parametrize("interval", [1, 60, 120, 600])
def test_correlated_drift_is_measured_at_any_interval(interval):
    correlation = np.exp(-1 / 30)
    innovations = np.random.default_rng(1).normal(0, 12 * np.sqrt(1 - correlation**2), (36_000, 2))
    metres = lfilter([1], [1, -correlation], innovations, axis=0)[::interval]
    assert estimate_track_noise(metres, interval * np.arange(len(metres))) == pytest.approx(12, rel=0.2)


def test_dense_jitter_during_a_walk_does_not_hide_the_drift_at_a_rest():
    correlation = np.exp(-1 / 30)
    innovations = np.random.default_rng(0).normal(0, 10 * np.sqrt(1 - correlation**2), (4200, 2))
    angles = np.repeat([1.4, 0, 1.4], [750, 2700, 750]).cumsum() / 300
    metres = 300 * np.c_[np.sin(angles), np.cos(angles)] + lfilter(
        [1], [1, -correlation], innovations, axis=0
    )
    assert estimate_track_noise(metres, np.arange(4200)) == pytest.approx(10, rel=0.25)


def test_slow_random_walk_is_not_drift():
    metres = np.random.default_rng(0).normal(0, 40, (500, 2)).cumsum(axis=0)
    assert estimate_track_noise(metres, 3600 * np.arange(500)) == MIN_NOISE


@pytest.mark.parametrize("planar", [False, True])
def test_shuttle_is_not_drift(planar):
    metres = np.column_stack([250 * (np.arange(100) % 2), np.zeros(100)])
    assert estimate_track_noise(metres, 600 * np.arange(100), planar) <= MIN_NOISE


def test_laps_of_running_track_are_not_drift():
    angles = np.arange(3600) * 2 * np.pi / 110
    assert estimate_track_noise(60 * np.c_[np.cos(angles), np.sin(angles)], np.arange(3600)) == MIN_NOISE


@pytest.mark.parametrize(("planar", "expected"), [(False, MIN_NOISE), (True, 0)])
def test_track_without_evidence_has_minimum_noise(planar, expected):
    arrays = [np.random.default_rng(0).random((50, 2)), [[0, 0, 0]], [[0, 0, 0], [1, 1, 1]]]
    assert estimate_noises(Tracks.from_arrays(arrays, planar)).tolist() == [expected] * 3
    assert estimate_noises(Tracks.from_arrays(arrays[:1], planar)).tolist() == [expected]


def test_intervals_match_reference():
    rng = np.random.default_rng(0)
    times = [rng.choice([0, 1, 5, 60, 3600], count).cumsum() for count in range(2, 40)]
    tracks = Tracks.from_arrays([np.c_[np.zeros((len(seconds), 2)), seconds] for seconds in times], True)
    for seconds, actual in zip(
        times, np.split(estimate_intervals(tracks), tracks.offsets[1:-1]), strict=True
    ):
        expected = compute_local_intervals(seconds)
        assert actual.tolist() == [*expected, expected[-1]]


def test_pauses_match_reference():
    seconds = np.random.default_rng(0).choice([0, 60, 300, 301, 1500, 9000], 500).cumsum()
    expected = np.diff(seconds) > np.maximum(299, 5 * np.array(compute_local_intervals(seconds)))
    assert find_pauses(seconds * 1_000_000, np.array([0, 500]), 300e6).tolist() == [*expected, False]


def test_interval_is_nan_without_times_or_steps():
    assert np.isnan(estimate_intervals(Tracks.from_arrays([[[0, 0], [1, 1]], [[0, 0, 5]]], True))).all()

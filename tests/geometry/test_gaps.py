"""Gap detection, compared with its definition."""

from dataclasses import replace

import numpy as np
import pytest

from contra_db.geometry.gaps import find_breaks, find_gaps
from contra_db.geometry.tracks import Tracks


@pytest.mark.parametrize("max_gap", [None, 0, 600])
def test_find_gaps_matches_definition(max_gap):
    random, tracks, expected = np.random.default_rng(0), [], []
    for count in random.integers(1, 9, 300):
        durations = random.choice([0, 10, 180, 200, 900, 901, 1000, 4500, 9000], count - 1)
        lengths = random.choice([0, 20, 21, 500], count - 1)
        has_times = random.random() < 0.9
        columns = [np.cumsum([0, *lengths]), np.zeros(count), 1.7e9 + 0.1 + np.cumsum([0, *durations])]
        tracks.append(np.column_stack(columns[: 2 + has_times]))
        threshold = max(900, 5 * np.median(durations)) if max_gap is None and count > 1 else max_gap or 0
        expected += [*(has_times & (durations > threshold) & ((lengths > 20) | (max_gap is not None))), False]
    assert sum(expected) > 20
    assert find_gaps(Tracks.from_arrays(tracks, True), 20, max_gap).tolist() == expected


def test_find_breaks_splits_tracks_at_gaps_and_ends():
    paused = [(0, 0, 0), (1, 0, 10), (2, 0, 20), (3, 0, 9000), (4, 0, 9010)]
    tracks = Tracks.from_arrays([[(5, 5)], paused], False)
    offsets = np.append(0, np.flatnonzero(find_breaks(tracks, within=100)) + 1)
    track_indices = tracks.offsets.searchsorted(offsets[:-1], "right") - 1
    assert (np.diff(offsets).tolist(), track_indices.tolist()) == ([1, 3, 2], [0, 1, 1])


def test_find_gaps_resolves_one_microsecond_far_from_the_epoch():
    times = 2**60 + np.array([0, 1_000_000, 2_000_001])
    tracks = Tracks(np.zeros((3, 2)), np.array([0, 3]), True, times)
    assert find_gaps(tracks, 0, max_gap=1).tolist() == [False, True, False]


@pytest.mark.parametrize("has_times", [True, False])
@pytest.mark.parametrize("max_gap", [None, 600])
def test_find_gaps_includes_recorded_pauses_unless_the_object_waited(has_times, max_gap):
    points = np.array([(0, 0, 0), (100, 0, 10), (200, 0, 20), (205, 0, 30), (300, 0, 40)], float)
    tracks = Tracks.from_arrays([points[:, : 2 + has_times]] * 2, True)
    tracks = replace(tracks, after_pause=np.isin(np.arange(10), [2, 3, 5]))
    assert np.flatnonzero(find_gaps(tracks, 20, max_gap)).tolist() == [1]


def test_recorded_pauses_follow_their_fixes():
    plain = Tracks.from_arrays([[(index, 0, index) for index in range(4)]], True)
    paused = replace(plain, after_pause=np.array([False, True, False, False]))
    tracks = Tracks.concatenate([plain, paused])
    assert np.flatnonzero(tracks.after_pause).tolist() == [5]
    assert np.flatnonzero(tracks.take(np.array([1, 0])).after_pause).tolist() == [1]
    assert paused.filter_points(np.array([True, False, True, True])).after_pause.tolist() == [0, 1, 0]

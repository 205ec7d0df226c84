"""Fixes that their source reports as inaccurate."""

from itertools import pairwise
from statistics import median_low

import numpy as np

from contra_db.geometry.tracks import compute_offsets
from contra_db.ingest.accuracy import find_inaccurate_fixes


def test_find_inaccurate_fixes_matches_definition():
    random, expected = np.random.default_rng(0), []
    offsets = compute_offsets(random.integers(0, 9, 300))
    accuracy = random.choice([np.nan, 5, 20, 100, 101, 500, 501, 3000], offsets[-1])
    for start, end in pairwise(offsets):
        values = accuracy[start:end]
        expected += [*(values > max(100, 5 * median_low([*values[values > 0]] or [0])))]
    assert sum(expected) > 50
    assert find_inaccurate_fixes(accuracy, offsets).tolist() == expected

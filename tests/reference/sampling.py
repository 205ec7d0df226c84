"""The local sampling interval, by sorting each window."""

import statistics

import numpy as np


def compute_local_intervals(seconds):
    """Return the lower median of the nine steps nearest to each step."""
    durations = np.diff(seconds)
    indices = np.arange(len(durations))
    return [statistics.median_low(durations[np.argsort(abs(indices - step))[:9]]) for step in indices]

"""Passes and overlaps by brute force, from their definitions. They share no code with the product.

A trip is an n x 3 array with seconds last. Its steps and the line's are sampled every `spacing`. A path
goes from one pair of samples to the next, advancing on the trip, on the line or on both.
"""

import math
from itertools import pairwise

import numpy as np

from tests.reference.encounters import compute_distances
from tests.reference.measures import get_space


def sample_trip(trip, spacing, planar):
    """Return points along a trip, and their times."""
    space, points, times = get_space(planar), [trip[0, :2]], [trip[0, -1]]
    for start, end in pairwise(trip):
        for fraction in np.linspace(0, 1, 2 + int(space.compute_distance(start[:2], end[:2]) / spacing))[1:]:
            points.append(space.interpolate_point(start[:2], end[:2], fraction))
            times.append(start[-1] + fraction * (end[-1] - start[-1]))
    return np.array(points), np.array(times)


def split_at_gaps(trip, within, planar):
    durations, lengths = np.diff(trip[:, 2]), compute_distances(trip[:-1, :2], trip[1:, :2], planar)
    is_gap = (durations > 900) & (durations > 5 * np.median(durations)) & (lengths > within)
    return np.split(trip, np.flatnonzero(is_gap) + 1)


def find_passes(trip, line, within, spacing, planar):
    """Return (entered, exited, distance) of each pass. Paths that share a start or an end are one pass."""
    points, times = sample_trip(trip, spacing, planar)
    matrix = compute_distances(points[:, None], sample_trip(line, spacing, planar)[0], planar)
    groups, previous, last = [], {}, matrix.shape[1] - 1
    for i, is_free in enumerate(matrix <= within):
        starts = {-1: 1 << i}  # for each sample of the line, a bit for each trip sample that has a path to it
        for j in np.flatnonzero(is_free).tolist():
            starts[j] = starts.get(j - 1, 0) | previous.get(j, 0) | (previous.get(j - 1, 0) if j else 0)
        if start_bits := starts.get(last):
            ends = [i]
            while groups and groups[-1][0] & start_bits:
                earlier_bits, earlier_ends = groups.pop()
                start_bits, ends = start_bits | earlier_bits, earlier_ends + ends
            groups.append((start_bits, ends))
        previous = starts
    passes = []
    for start_bits, ends in groups:
        start = min((i for i in range(len(points)) if start_bits >> i & 1), key=lambda i: matrix[i, 0])
        end = min(ends, key=lambda i: matrix[i, last])
        block = matrix[start : end + 1]
        passes.append((times[start], times[end], max(block.min(0).max(), block.min(1).max())))
    return passes


def compute_bottleneck_costs(start_costs, cell_costs):
    """Return the least cost of a path that ends at each pair of samples.

    A path's cost is the maximum of `start_costs` at its first column and of `cell_costs` along it.
    """
    row_count, column_count = cell_costs.shape
    costs = np.full((row_count + 1, column_count + 1), math.inf)
    for diagonal in range(row_count + column_count - 1):
        i = np.arange(max(0, diagonal - column_count + 1), min(row_count, diagonal + 1))
        j = diagonal - i
        best = np.minimum.reduce([start_costs[j], costs[i, j], costs[i, j + 1], costs[i + 1, j]])
        costs[i + 1, j + 1] = np.maximum(best, cell_costs[i, j])
    return costs[1:, 1:]


def compute_min_within(trip, line, spacing, planar):
    """Return the least `within` at which the trip has a pass."""
    points = sample_trip(line, spacing, planar)[0]
    start_costs = np.append(0, np.full(len(points) - 1, math.inf))

    def compute_threshold(section):
        matrix = compute_distances(sample_trip(section, spacing, planar)[0][:, None], points, planar)
        return compute_bottleneck_costs(start_costs, matrix)[:, -1].min()

    # A step is no longer a gap once `within` reaches its length.
    gap_lengths = [
        compute_distances(a[-1, :2], b[0, :2], planar) for a, b in pairwise(split_at_gaps(trip, 0, planar))
    ]
    return min(
        max(within, min(map(compute_threshold, split_at_gaps(trip, within, planar))))
        for within in [0, *gap_lengths]
    )


def find_overlaps(trip, line, within, spacing, planar):
    """Return (start, end) along the line of each maximal part that the trip follows."""
    points = sample_trip(line, spacing, planar)[0]
    lengths = np.append(0, compute_distances(points[:-1], points[1:], planar).cumsum())
    starts = np.full(len(points), math.inf)
    for section in split_at_gaps(trip, within, planar):
        matrix = compute_distances(sample_trip(section, spacing, planar)[0][:, None], points, planar)
        costs = compute_bottleneck_costs(lengths, np.where(matrix <= within, 0, math.inf))
        starts = np.minimum(starts, costs.min(axis=0))
    ends = np.flatnonzero(starts < np.append(starts[1:], math.inf))
    return list(zip(starts[ends], lengths[ends], strict=True))


def _compute_free_intervals(centers, points, within):
    """Return the fractions (low, high) of each planar segment of `points` that are near each of `centers`."""
    steps, offsets = np.diff(points, axis=0), centers[:, None] - points[:-1]
    squares = (steps**2).sum(axis=1)
    middles = (offsets * steps).sum(axis=2) / squares
    discriminants = middles**2 - ((offsets**2).sum(axis=2) - within**2) / squares
    widths = np.where(discriminants >= 0, np.sqrt(np.abs(discriminants)), -math.inf)
    return np.stack([np.maximum(middles - widths, 0), np.minimum(middles + widths, 1)], axis=2).tolist()


def has_pass(trip, line, within):
    """Return whether a planar trip has a pass, from every cell of the free-space diagram and no sampling."""
    rights, tops = (
        _compute_free_intervals(a, b, within) for a, b in [(trip[1:, :2], line), (line, trip[:, :2])]
    )

    def find_exit(free, opposite, adjacent):
        earliest = free[0] if adjacent < math.inf else max(free[0], opposite)
        return earliest if earliest <= free[1] else math.inf

    lefts = [math.inf] * (len(line) - 1)
    for step, right in enumerate(rights):
        bottom = find_exit(tops[0][step], 0, 0)
        for index, left in enumerate(lefts):
            lefts[index] = find_exit(right[index], left, bottom)
            bottom = find_exit(tops[index + 1][step], bottom, left)
        if bottom < math.inf:
            return True
    return False

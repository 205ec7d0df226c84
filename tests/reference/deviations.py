"""Deviations by dense sampling, from their definition. They share no code with the product."""

from itertools import pairwise
from statistics import median
from typing import NamedTuple

import numpy as np

from tests.reference.measures import EARTH_RADIUS


class Deviation(NamedTuple):
    distance: float
    off_length: float
    covered: float
    excursions: list  # (length, start time, end time), longest first
    extra_length: float  # valid without gaps, on a route that never comes near itself


def to_cartesian(xy, planar):
    if planar:
        return np.column_stack([xy, np.zeros(len(xy))])
    lon, lat = np.radians(xy).T
    return EARTH_RADIUS * np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])


def compute_distance(a, b, planar):
    chord = np.linalg.norm(a - b, axis=-1)
    return chord if planar else 2 * EARTH_RADIUS * np.arcsin(chord / (2 * EARTH_RADIUS))


def sample_segment(a, b, planar, spacing):
    """Return the midpoints of equal parts of a segment, their fractions, and the length of one part."""
    length = compute_distance(a, b, planar)
    count = int(length / spacing) + 1
    fractions = (np.arange(count) + 0.5) / count
    weights = 1 - fractions, fractions
    if not planar and length:
        weights = [
            np.sin(weight * length / EARTH_RADIUS) / np.sin(length / EARTH_RADIUS) for weight in weights
        ]
    return np.outer(weights[0], a) + np.outer(weights[1], b), fractions, length / count


def compute_segment_distances(points, a, b, planar):
    end_distances = np.minimum(compute_distance(points, a, planar), compute_distance(points, b, planar))
    if (a == b).all():
        return end_distances
    normal = np.cross((0, 0, 1) if planar else a, b - a)
    normal /= np.linalg.norm(normal)
    tangents = (b - a, b - a) if planar else (np.cross(normal, a), np.cross(normal, b))
    is_interior = ((points - a) @ tangents[0] > 0) & ((points - b) @ tangents[1] < 0)
    cross_track = np.abs((points - a) @ normal)
    return np.where(
        is_interior,
        cross_track if planar else EARTH_RADIUS * np.arcsin(cross_track / EARTH_RADIUS),
        end_distances,
    )


def compute_nearest_distances(points, segments, planar):
    return np.min([compute_segment_distances(points, a, b, planar) for a, b in segments], axis=0)


def compute_deviation(xy, seconds, line, within, planar, spacing):
    fixes, route_segments = to_cartesian(xy, planar), list(pairwise(to_cartesian(line, planar)))
    gap_threshold = max(900, 5 * median(np.diff(seconds))) if len(xy) > 1 else 0
    points, lengths, times, track_segments, fix_samples = [], [], [], [], []
    for index, fix in enumerate(fixes):
        fix_samples.append(len(points))
        points, lengths, times = [*points, fix], [*lengths, 0], [*times, seconds[index]]
        track_segments.append((fix, fix))
        if index + 1 < len(fixes):
            next_fix, duration = fixes[index + 1], seconds[index + 1] - seconds[index]
            if duration <= gap_threshold or compute_distance(fix, next_fix, planar) <= within:
                midpoints, fractions, length = sample_segment(fix, next_fix, planar, spacing)
                points += list(midpoints)
                lengths += [length] * len(midpoints)
                times += list(seconds[index] + duration * fractions)
                track_segments.append((fix, next_fix))
    distances, lengths = (
        compute_nearest_distances(np.array(points), route_segments, planar),
        np.array(lengths),
    )
    ranges = np.flatnonzero(np.diff(distances > within, prepend=False, append=False)).reshape(-1, 2)
    ranges = [(start, end) for start, end in ranges if any(start <= sample < end for sample in fix_samples)]
    excursions = [(lengths[start:end].sum(), times[start], times[end - 1]) for start, end in ranges]
    covered_length = route_length = 0
    for a, b in route_segments:
        midpoints, _, length = sample_segment(a, b, planar, spacing)
        covered_length += (
            length * (compute_nearest_distances(midpoints, track_segments, planar) <= within).sum()
        )
        route_length += length * len(midpoints)
    distance = max([distances[fix_samples].max(), *(distances[start:end].max() for start, end in ranges)])
    off_length = sum(length for length, *_ in excursions)
    samples = np.array(points)
    extra_length = sum(
        lengths[start:end].sum()
        - compute_route_length(samples[[start - 1, end]], route_segments, planar, spacing)
        for start, end in ranges
        if start > 0 and end < len(samples)
    )
    return Deviation(
        distance, off_length, covered_length / route_length, sorted(excursions, reverse=True), extra_length
    )


def compute_route_length(ends, route_segments, planar, spacing):
    """Return the length of a route between its nearest points to the two `ends`."""
    samples = [sample_segment(a, b, planar, spacing) for a, b in route_segments]
    points = np.vstack([midpoints for midpoints, _, _ in samples])
    offsets = np.concatenate([np.full(len(midpoints), length) for midpoints, _, length in samples]).cumsum()
    return np.ptp([offsets[compute_distance(points, end, planar).argmin()] for end in ends])

"""Test data: halves of trips, downsampled or perturbed as in section 5.2 of the paper, and sketches."""

from typing import NamedTuple

import numpy as np

from contra_db.geometry import EARTH_RADIUS
from contra_db.geometry.simplify import compute_keep_mask
from contra_db.geometry.tracks import Flags, Floats, Ints, Tracks

_MIN_RETAINED_POINTS = 2  # per track


class Condition(NamedTuple):
    """`level` is the drop probability, the noise's standard deviation or a sketch's tolerance."""

    name: str
    level: float = 0.0


CLEAN = Condition("clean")


def compute_fix_indices(tracks: Tracks) -> Ints:
    """Return the zero-based index of each fix in its track."""
    return np.arange(len(tracks.xy)) - tracks.offsets[:-1].repeat(tracks.point_counts)


def split_queries_and_twins(tracks: Tracks, condition: Condition, seed: int) -> tuple[Tracks, Tracks]:
    """Return the perturbed odd and even points of each track, or its sketch and the full track."""
    if condition.name == "sketch":
        return tracks.filter_points(compute_keep_mask(tracks, tolerance=condition.level)), tracks
    is_odd = compute_fix_indices(tracks) % 2 == 0
    return (
        perturb_tracks(
            tracks.filter_points(is_odd), CLEAN if condition.name == "drop_one" else condition, [seed, 1]
        ),
        perturb_tracks(tracks.filter_points(~is_odd), condition, [seed, 2]),
    )


def perturb_tracks(tracks: Tracks, condition: Condition, seed: list[int]) -> Tracks:
    """Drop or displace points. All levels use the same random numbers, so only the level differs."""
    rng = np.random.default_rng(seed)
    if not condition.level:
        return tracks
    if condition.name != "noise":
        draws = rng.random(len(tracks.xy))
        if condition.name == "drop_inner":
            draws[tracks.offsets[:-1]] = draws[tracks.offsets[1:] - 1] = 1
        return tracks.filter_points(_select_retained_points(tracks, draws, condition.level))
    shifts = rng.normal(0, condition.level, tracks.xy.shape)
    moved = tracks.xy + shifts if tracks.planar else _displace_on_sphere(tracks.xy, shifts)
    return Tracks(moved, tracks.offsets, tracks.planar)


def _select_retained_points(tracks: Tracks, draws: Floats, rate: float) -> Flags:
    order = np.lexsort((-draws, np.arange(len(tracks)).repeat(tracks.point_counts)))
    keep_mask = draws >= rate
    keep_mask[order[compute_fix_indices(tracks) < _MIN_RETAINED_POINTS]] = True
    return keep_mask


def _displace_on_sphere(lonlat: Floats, metres: Floats) -> Floats:
    """Displace points in their tangent planes, which is valid at the poles and the date line too."""
    (lon, lat), (east, north) = np.radians(lonlat.T), metres.T / EARTH_RADIUS
    outward, up = np.cos(lat) - north * np.sin(lat), np.sin(lat) + north * np.cos(lat)
    lon, lat = np.degrees([lon + np.arctan2(east, outward), np.arctan2(up, np.hypot(east, outward))])
    return np.column_stack([(lon + 180) % 360 - 180, lat])

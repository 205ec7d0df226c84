"""Summaries of a track's shape: evenly spaced points, and its maximum displacement."""

import math

import numpy as np

from contra_db.geometry.coordinates import get_fix
from contra_db.geometry.segment import chord_to_arc
from contra_db.geometry.tracks import Floats, Ints, TrackArrays, Tracks
from contra_db.geometry.vector import compute_squared_chord
from contra_db.jit import compiled


def compute_even_lengths(points: Floats, offsets: Ints, count: int) -> tuple[Floats, Floats]:
    """Return the cumulative chord length of each n x 3 point, and `count` evenly spaced ones per track."""
    chords = np.linalg.norm(np.diff(points, axis=0), axis=1)
    chords[offsets[1:-1] - 1] = 1  # any positive length separates one track from the next
    lengths = np.append(0, chords.cumsum())
    return lengths, np.linspace(lengths[offsets[:-1]], lengths[offsets[1:] - 1], count, axis=1)


def resample_evenly(points: Floats, offsets: Ints, count: int) -> Floats:
    """Return `count` evenly spaced points from the start of each track to its end, as tracks x count x 3."""
    lengths, targets = compute_even_lengths(points, offsets, count)
    return np.stack([np.interp(targets, lengths, axis) for axis in points.T], axis=-1)


def compute_max_displacements(tracks: Tracks) -> Floats:
    """Return each track's greatest distance from its first fix."""
    return _compute_max_displacements(tracks.get_view())


@compiled
def _compute_max_displacements(tracks: TrackArrays) -> Floats:
    xy, offsets, planar, displacements = (
        tracks.xy,
        tracks.offsets,
        tracks.planar,
        np.empty(len(tracks.offsets) - 1),
    )
    for track in range(len(displacements)):
        start, squared_chord = get_fix(xy, offsets[track], planar), 0.0
        for fix in range(offsets[track], offsets[track + 1]):
            squared_chord = max(squared_chord, compute_squared_chord(start, get_fix(xy, fix, planar)))
        displacements[track] = chord_to_arc(math.sqrt(squared_chord), planar)
    return displacements

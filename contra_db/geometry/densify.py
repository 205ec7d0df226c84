"""Subdivision of great-circle arcs. This module uses only NumPy, so plotting can import it without numba."""

import numpy as np

from contra_db.geometry.tracks import Floats, Ints, compute_offsets


def interpolate_arcs(starts: Floats, ends: Floats, added_counts: Ints) -> Floats:
    """Return `added_counts[i]` evenly spaced interior points of each arc from `starts[i]` to `ends[i]`.

    All points are n x 3, on one sphere of any radius around the origin. The result is ordered by arc.
    """
    normals = np.cross(starts, ends)
    angles = np.arctan2(np.linalg.norm(normals, axis=1), (starts * ends).sum(axis=1))
    is_antipodal = ~normals.any(axis=1)  # any great circle joins antipodes
    axes = np.eye(3)[np.abs(starts[is_antipodal]).argmin(axis=1)]
    normals[is_antipodal] = np.cross(starts[is_antipodal], axes)
    tangents = np.cross(normals / np.linalg.norm(normals, axis=1, keepdims=True), starts)
    arcs = np.arange(len(starts)).repeat(added_counts)
    ranks = np.arange(len(arcs)) - compute_offsets(added_counts)[arcs] + 1
    rotations = (angles[arcs] * ranks / (added_counts[arcs] + 1))[:, None]
    return starts[arcs] * np.cos(rotations) + tangents[arcs] * np.sin(rotations)

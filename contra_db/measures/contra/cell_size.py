"""The cell size that suits trajectories of a given extent."""

import math

import numpy as np

from contra_db.geometry.tracks import Floats
from contra_db.measures.contra.grid import compute_min_cell_size

_CELLS_PER_DIAGONAL = 35
_FALLBACK_CELL_SIZE = 100.0  # if every trip is a single location
_MAX_STATIONARY_DIAGONAL = 100.0  # metres; a shorter diagonal is attributed to GPS drift


def estimate_cell_size(diagonals: Floats, planar: bool) -> float:
    """Return a fraction of the median diagonal of the trips' bounding boxes.

    If most trips are stationary, only the others count. With cells the size of GPS drift, a moving trip
    would span thousands of cells, and its steps would be too long to interpolate.
    """
    diagonals = diagonals[diagonals > 0]
    if not len(diagonals):
        return _FALLBACK_CELL_SIZE
    if not planar and np.median(diagonals) < _MAX_STATIONARY_DIAGONAL <= diagonals.max():
        diagonals = diagonals[diagonals >= _MAX_STATIONARY_DIAGONAL]
    return _round_size(
        max(float(np.median(diagonals)) / _CELLS_PER_DIAGONAL, compute_min_cell_size(0, planar))
    )


def _round_size(size: float) -> float:
    """Return the nearest 1, 2 or 5 times a power of ten, on a logarithmic scale."""
    candidates = (float(f"{digit}e{math.floor(math.log10(size))}") for digit in (1, 2, 5, 10))
    return min(candidates, key=lambda candidate: abs(math.log(candidate / size)))

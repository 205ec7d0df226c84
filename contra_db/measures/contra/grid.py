"""Contra's grid: square cells on the plane, and strips of nearly square cells around the whole Earth.

sql/features.sql does the same arithmetic in the same order, so both put a fix in the same cell.
"""

import math

from contra_db.geometry import EARTH_RADIUS
from contra_db.jit import compiled

_GRID_LIMIT = 1_073_741_800  # rows and columns stay below 2^30, so that a tile coordinate fits in 28 bits


@compiled
def compute_row(y: float, cell_size: float, planar: bool) -> int:
    return math.floor(y / cell_size if planar else y * (math.pi * EARTH_RADIUS / 180) / cell_size)


@compiled
def compute_strip_width(strip: int, cell_size: float) -> int:
    """Return the number of columns in a strip of eight rows on the sphere."""
    circumference = 2 * math.pi * EARTH_RADIUS * math.cos((8 * strip + 4) * cell_size / EARTH_RADIUS)
    return 8 * max(1, math.floor(circumference / (8 * cell_size) + 0.5))


@compiled
def compute_column(x: float, cell_size: float, strip_width: int) -> int:
    """`strip_width` is 0 on the plane. On the sphere, the caller wraps the column."""
    return math.floor((x + 180) / 360 * strip_width if strip_width else x / cell_size)


def compute_min_cell_size(max_coordinate: float, planar: bool) -> float:
    """Return the minimum cell size whose grid covers `max_coordinate`, or on the sphere the whole Earth."""
    return (max_coordinate if planar else 2 * math.pi * EARTH_RADIUS) / (_GRID_LIMIT - 16)

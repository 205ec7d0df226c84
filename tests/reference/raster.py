"""The pixels that a line touches, by testing each pixel."""

import numpy as np
import shapely


def find_touched_pixels(points, width, height):
    """Return a height x width mask. `points` are in pixels."""
    x, y = np.meshgrid(np.arange(width), np.arange(height))
    return shapely.dwithin(shapely.box(x, y, x + 1, y + 1), shapely.LineString(points), 1e-9)

"""The least radius within which an object counts as staying in one place.

This module is separate from `sampling`, so that creating the view `contra_steps` does not import numba.
"""

from functools import cache

lazy import pyproj

# In metres. This is the size of a site, such as a building or a berth, and not a measurement error: an object
# with a perfect receiver still moves about in it. So noise can raise a stop's radius, but cannot lower it.
MIN_STOP_RADIUS = 100.0


@cache
def get_min_stop_radius(planar: bool, crs: str | None) -> float | None:
    """Return MIN_STOP_RADIUS in the unit of distances, or None on a plane whose unit is unknown."""
    if not planar:
        return MIN_STOP_RADIUS
    if crs and (system := pyproj.CRS(crs)).is_projected:
        return MIN_STOP_RADIUS / system.axis_info[0].unit_conversion_factor
    return None

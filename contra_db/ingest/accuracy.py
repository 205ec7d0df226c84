"""Finds the fixes that their source reports as inaccurate, such as a phone's fixes from a cell tower.

The limit is relative to the track's median accuracy, so a track that is coarse throughout loses no fix.
"""

import numpy as np

from contra_db.geometry.tracks import Flags, Floats, Ints, compute_offsets

_MIN_LIMIT = 100.0  # metres
_MEDIAN_FACTOR = 5


def find_inaccurate_fixes(accuracy: Floats, offsets: Ints) -> Flags:
    """Return whether each fix's `accuracy` exceeds both 100 m and five times the median of its track.

    `accuracy` is an error radius in metres, or NaN if it is unknown. `offsets` divides it into tracks.
    """
    is_inaccurate = accuracy > _MIN_LIMIT
    if not is_inaccurate.any():
        return is_inaccurate
    known = np.flatnonzero(~np.isnan(accuracy))
    tracks, values = offsets.searchsorted(known, "right") - 1, accuracy[known]
    counts, sorted_values = np.bincount(tracks), values[np.lexsort((values, tracks))]
    middle = (compute_offsets(counts)[:-1] + (counts - 1) // 2)[tracks]  # the lower median
    is_inaccurate[known] &= values > _MEDIAN_FACTOR * sorted_values[middle]
    return is_inaccurate

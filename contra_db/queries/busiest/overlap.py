"""The sampled length over which lines run together. Lines are n x 3 points."""

import numpy as np

from contra_db.geometry.coordinates import get_point
from contra_db.geometry.polyline import compute_cumulative_lengths
from contra_db.geometry.segment import (
    compute_segment_distance,
    compute_surface_distance,
    interpolate_at_fraction,
    make_segment,
)
from contra_db.geometry.tracks import Floats, Ints
from contra_db.geometry.vector import compute_chord, dot, subtract_vectors
from contra_db.jit import CancelFlag, call_cancellable, compiled

_MIN_SAMPLES = 100


class OverlapIndex:
    """A growing set of lines, against which other lines are tested for overlap."""

    def __init__(self, within: float, planar: bool) -> None:
        self.lines: list[Floats] = []
        self._points, self._offsets = np.empty((0, 3)), np.zeros(1, np.int64)
        self._within, self._planar = within, planar

    def add_line(self, line: Floats) -> None:
        self.lines.append(line := np.ascontiguousarray(line))
        self._points = np.concatenate([self._points, line])
        self._offsets = np.append(self._offsets, len(self._points))

    def has_overlap(self, line: Floats, limit: float) -> bool:
        """Return whether `line` overlaps one of the lines by more than `limit`, measured on either."""

        def measure_overlaps(base: Floats, points: Floats, offsets: Ints) -> Floats:
            return call_cancellable(
                _measure_overlaps, base, points, offsets, self._within, limit, self._planar
            )

        overlaps, offsets = measure_overlaps(line, self._points, self._offsets), np.array([0, len(line)])
        if overlaps.max(initial=0) > limit:
            return True
        return any(
            measure_overlaps(self.lines[row], line, offsets)[0] > limit for row in np.flatnonzero(overlaps)
        )


@compiled
def _measure_overlaps(
    cancel: CancelFlag, line: Floats, points: Floats, offsets: Ints, within: float, limit: float, planar: bool
) -> Floats:
    """For each line in `points`, return the length of `line` that is within `within` and in its direction.

    Returns early once one length exceeds `limit`.
    """
    lengths, overlaps = compute_cumulative_lengths(line, planar), np.zeros(len(offsets) - 1)
    sample_count = max(_MIN_SAMPLES, int(2 * lengths[-1] / within))
    spacing, is_near = lengths[-1] / sample_count, np.empty(sample_count, np.bool_)
    for other in range(len(overlaps)):
        is_near[:] = False
        for vertex in range(offsets[other], offsets[other + 1] - 1):
            other_start, other_end = get_point(points, vertex), get_point(points, vertex + 1)
            radius, index = within + compute_surface_distance(other_start, other_end, planar), 0
            while index < len(line) - 1 and not cancel[0]:
                start, end = get_point(line, index), get_point(line, index + 1)
                clearance = (
                    compute_chord(other_start, start) - radius
                )  # the line is out of range for this long
                if clearance > lengths[-1] - lengths[index]:
                    break
                low, high = lengths[index], lengths[index + 1]
                alignment = dot(subtract_vectors(end, start), subtract_vectors(other_end, other_start))
                if clearance <= high - low and alignment > 0:
                    other_segment = make_segment(other_start, other_end, planar)
                    for sample in range(int(low / spacing + 0.5), int(high / spacing + 0.5)):
                        if not is_near[sample]:
                            fraction = ((sample + 0.5) * spacing - low) / (high - low)
                            point = interpolate_at_fraction(start, end, fraction, planar)
                            is_near[sample] = compute_segment_distance(point, other_segment) <= within
                            overlaps[other] += spacing * is_near[sample]
                    if overlaps[other] > limit:
                        return overlaps
                index += 1
                while index < len(line) - 1 and lengths[index + 1] - low < clearance:
                    index += 1
    return overlaps

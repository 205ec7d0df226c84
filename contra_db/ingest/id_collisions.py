"""Detects ids that several objects share: their tracks repeatedly jump at an impossible speed.

A track is INTERLEAVED if its fast steps link locations that it also visits within `_WINDOW` fixes, as two
merged tracks do. It is SCATTERED if its steps are too fast for a road and each turns by more than 90 degrees
from the previous one, as the steps through a snapshot of a fleet do.
"""

import math
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from contra_db.errors import InputError
from contra_db.geometry import EARTH_RADIUS
from contra_db.geometry.coordinates import get_column_point, get_max_point_count, write_cartesian_columns
from contra_db.geometry.segment import dot
from contra_db.geometry.tracks import NO_TIME, Floats, Ints
from contra_db.geometry.vector import compute_squared_chord, subtract_vectors
from contra_db.ingest.context import IdSource, StagedSource
from contra_db.ingest.fix_batch import FixBatch
from contra_db.ingest.report import format_count, format_value
from contra_db.jit import compiled, inline

_NORMAL, _SCATTERED, _INTERLEAVED = range(3)
_MIN_INTERLEAVED_LENGTH, _MIN_INTERLEAVED_SPEED = 50.0, 40.0  # m and m/s; on a plane every step counts
_MIN_SCATTERED_LENGTH, _MIN_SCATTERED_SPEED = 200.0, 100.0  # m and m/s; not checked on a plane
_MAX_METRES_PER_DEGREE = math.radians(EARTH_RADIUS)
_REVISIT_FRACTION = 0.1  # of the step's length: the distance within which a location is visited again
_WINDOW = 8  # fixes
# Of a load's ids. Fewer interleaved ids are faulty receivers, or two ships with one number.
_MIN_WIDESPREAD_FRACTION = 0.1
_MAX_LISTED_IDS = 3


@dataclass
class IdCollisions:
    """The ids of one load whose new and stored fixes together cannot come from one object."""

    track_count: int = 0
    colliding_ids: list[str] = field(default_factory=list)
    interleaved_count: int = 0

    def add_tracks(self, ids: pa.Array, fixes: FixBatch, planar: bool) -> None:
        offsets = fixes.compute_offsets()
        patterns = _classify_tracks(fixes.x, fixes.y, fixes.t, offsets, planar)
        self.track_count += len(patterns)
        self.colliding_ids += [ids[track].as_py() for track in fixes.track[offsets[np.flatnonzero(patterns)]]]
        self.interleaved_count += int((patterns == _INTERLEAVED).sum())

    def check_ids(self, staged: StagedSource) -> list[str]:
        """Raise an InputError if the choice of id columns is the likely cause. Otherwise return the notes."""
        if not (ids := self.colliding_ids):
            return []
        examples = ", ".join(map(format_value, ids[:_MAX_LISTED_IDS])) + ", ..." * (
            len(ids) > _MAX_LISTED_IDS
        )
        problem = (
            f"{format_count(len(ids), 'id jumps', 'ids jump')} between locations at an impossible speed, "
            f"as several objects under one id do: {examples}"
        )
        is_widespread = self.interleaved_count >= _MIN_WIDESPREAD_FRACTION * self.track_count
        is_suspect = staged.id_source == IdSource.KNOWN_NAME and is_widespread and not staged.planar
        if staged.id_source == IdSource.INFERRED or is_suspect:
            raise InputError(f"{problem}; {staged.id_collision_hint}.")
        return [
            f"{problem}. A more specific `id` may separate them, and `max_speed` keeps one object of each."
        ]


@compiled
def _classify_tracks(x: Floats, y: Floats, t: Ints, offsets: Ints, planar: bool) -> Ints:
    """Return _NORMAL, _SCATTERED or _INTERLEAVED for each track."""
    patterns, points = np.full(len(offsets) - 1, _NORMAL), np.empty((3, get_max_point_count(offsets)))
    for track in range(len(patterns)):
        first, end = offsets[track], offsets[track + 1]
        fix_count, swap_count, reversal_count, previous_jump = end - first, 0, 0, 0
        if t[first] == NO_TIME or fix_count < 4:
            continue
        if not planar and not _may_have_fast_steps(x[first:end], y[first:end], t[first:end]):
            continue
        write_cartesian_columns(x[first:end], y[first:end], planar, points)
        for fix in range(1, fix_count):
            squared_length = _compute_squared_distance(points, fix - 1, fix)
            seconds = (t[first + fix] - t[first + fix - 1]) * 1e-6 + 1  # times may have been rounded
            min_length = max(_MIN_INTERLEAVED_LENGTH, _MIN_INTERLEAVED_SPEED * seconds)
            if not planar and squared_length <= min_length**2:
                continue
            squared_radius = _REVISIT_FRACTION**2 * squared_length
            window_start, window_end = max(fix - _WINDOW, 0), min(fix + _WINDOW, fix_count)
            if _has_neighbor(points, fix, window_start, fix, squared_radius, planar):
                swap_count += _has_neighbor(points, fix - 1, window_start, window_end, squared_radius, planar)
            if (
                not planar
                and squared_length > max(_MIN_SCATTERED_LENGTH, _MIN_SCATTERED_SPEED * seconds) ** 2
            ):
                reversal_count += previous_jump > 0 and _is_reversal(points, previous_jump, fix)
                previous_jump = fix
        if _is_frequent(swap_count + 1, fix_count):
            patterns[track] = _INTERLEAVED
        elif _is_frequent(reversal_count, fix_count):
            patterns[track] = _SCATTERED
    return patterns


@inline
def _may_have_fast_steps(x: Floats, y: Floats, t: Ints) -> bool:
    """Test an upper bound on the steps' speeds. It needs no trigonometry, and rules out most tracks."""
    fast_count = 0
    for fix in range(1, len(t)):
        max_degrees = _MIN_INTERLEAVED_SPEED * ((t[fix] - t[fix - 1]) * 1e-6 + 1) / _MAX_METRES_PER_DEGREE
        fast_count += (x[fix] - x[fix - 1]) ** 2 + (y[fix] - y[fix - 1]) ** 2 > max_degrees * max_degrees
    return _is_frequent(fast_count + 1, len(t))


@inline
def _compute_squared_distance(points: Floats, a: int, b: int) -> float:
    return compute_squared_chord(get_column_point(points, a), get_column_point(points, b))


@compiled
def _has_neighbor(
    points: Floats, fix: int, start: int, end: int, squared_radius: float, planar: bool
) -> bool:
    """Return whether another fix in `range(start, end)` is within the radius of `fix`.

    On a plane an equal position does not count, since one object often returns to the same pixel.
    """
    for other in range(start, end):
        squared_distance = _compute_squared_distance(points, fix, other)
        if squared_distance < squared_radius and other != fix and (squared_distance > 0 or not planar):
            return True
    return False


@inline
def _is_reversal(points: Floats, earlier: int, later: int) -> bool:
    """Return whether the steps that end at two fixes differ in direction by more than 90 degrees."""
    earlier_step = subtract_vectors(get_column_point(points, earlier), get_column_point(points, earlier - 1))
    return (
        dot(
            earlier_step,
            subtract_vectors(get_column_point(points, later), get_column_point(points, later - 1)),
        )
        < 0
    )


@inline
def _is_frequent(count: int, fix_count: int) -> bool:
    """Return whether `count` is half of the fixes, or at least 10 and a fifth. Spikes are rarer than that."""
    return 2 * count >= fix_count or (count >= 10 and 5 * count >= fix_count)

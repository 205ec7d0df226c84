"""The container of trajectories: flat coordinate and time arrays, with an offset per track."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from contra_db.errors import InputError
from contra_db.validation import PLANAR_LIMIT

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]

CHUNK_POINT_COUNT = 1 << 20
NO_TIME = np.iinfo(np.int64).min
_MAX_SECONDS = 9e12  # microseconds must fit in int64
_FLOAT64 = np.dtype(np.float64)


class RaggedArray(Protocol):
    """Rows of varying length, in which row i has the elements `offsets[i]:offsets[i + 1]`."""

    @property
    def offsets(self) -> Ints: ...


def compute_offsets(counts: Sequence[int] | NDArray[Any]) -> Ints:
    """Return the start index of each of several consecutive ranges, followed by the end of the last."""
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


def gather_ranges(offsets: Ints, rows: Ints) -> tuple[Ints, Ints]:
    """Return the element indices of the ranges `rows`, and the offsets of those ranges within the result."""
    counts = offsets[rows + 1] - offsets[rows]
    new_offsets = compute_offsets(counts)
    return np.repeat(offsets[rows] - new_offsets[:-1], counts) + np.arange(new_offsets[-1]), new_offsets


def concatenate_offsets(batches: Sequence[RaggedArray]) -> Ints:
    """Return the offsets of the concatenation of `batches`."""
    return compute_offsets(np.concatenate([np.diff(batch.offsets) for batch in batches]))


def concatenate_and_release(batches: list[Any], *names: str) -> list[NDArray[Any]]:
    """Concatenate the array attributes `names`. Empties `batches`, to free each batch once it is copied."""
    arrays, ends = [], [0] * len(names)
    for name in names:
        first, length = getattr(batches[0], name), sum(len(getattr(batch, name)) for batch in batches)
        arrays.append(np.empty((length, *first.shape[1:]), first.dtype))
    while batches:
        batch = batches.pop(0)
        for index, values in enumerate(getattr(batch, name) for name in names):
            arrays[index][ends[index] : ends[index] + len(values)] = values
            ends[index] += len(values)
    return arrays


def split_into_chunks(offsets: Ints, point_count: int | None = None) -> list[slice]:
    """Return ranges of tracks with about `point_count` points each (about a million by default)."""
    point_count = point_count or CHUNK_POINT_COUNT
    if offsets[-1] - offsets[0] <= point_count:
        return [slice(0, len(offsets) - 1)]
    bounds = np.unique(np.searchsorted(offsets, [*range(offsets[0], offsets[-1], point_count), offsets[-1]]))
    return [slice(start, end) for start, end in pairwise(bounds.tolist())]


def get_chunk_points(offsets: Ints, chunk: slice) -> tuple[slice, Ints]:
    """Return the point range of the tracks in `chunk`, and their offsets relative to that range."""
    chunk_offsets = offsets[chunk.start : chunk.stop + 1]
    return slice(chunk_offsets[0], chunk_offsets[-1]), chunk_offsets - chunk_offsets[0]


class TrackArrays(NamedTuple):
    """The read-only view of `Tracks` that compiled code takes. It has one numba type, whatever its source."""

    xy: Floats
    times: Ints  # empty if `Tracks.times` is None
    offsets: Ints
    planar: bool
    max_gap: float  # microseconds; NaN selects the default rule of `geometry.gaps`
    after_pause: Flags  # empty if `Tracks.after_pause` is None


@dataclass(frozen=True)
class Tracks:
    """Track i is `xy[offsets[i]:offsets[i + 1]]`, and has at least one point.

    `xy` is C-ordered (lon, lat) or (x, y). `times` holds microseconds since 1970: NO_TIME throughout a
    track without times, and None when times were not requested. `after_pause` is true for each fix that
    follows a pause that the source recorded, and None if there is no such fix or times were not requested.
    It is ignored at the first fix of a track.
    """

    xy: Floats
    offsets: Ints
    planar: bool
    times: Ints | None = None
    after_pause: Flags | None = None

    @classmethod
    def from_arrays(cls, arrays: Iterable[ArrayLike], planar: bool) -> Self:
        """Validate and copy a user's n x 2 arrays, or n x 3 arrays with seconds in the last column."""
        if isinstance(arrays, str | bytes) or not isinstance(arrays, Iterable):
            raise InputError(
                f"Expected a list of trajectories, not {type(arrays).__name__}; give n x 2 arrays."
            )
        tables = [to_point_array(array, index) for index, array in enumerate(arrays)]
        offsets = compute_offsets([len(table) for table in tables])
        has_time: Flags | bool = True
        if len({table.shape[1] for table in tables}) > 1:
            has_time = np.repeat([table.shape[1] == 3 for table in tables], np.diff(offsets))
            tables = [np.pad(table, ((0, 0), (0, 3 - table.shape[1]))) for table in tables]
        points = np.concatenate(tables or [np.empty((0, 2))])
        xy = np.ascontiguousarray(points[:, :2])
        _validate_coordinates(xy, offsets, planar)
        if not planar:
            xy[xy[:, 0] > 180, 0] -= 360
        if points.shape[1] == 2:
            return cls(xy, offsets, planar)
        seconds = points[:, 2]
        _reject_points(~np.isfinite(seconds), offsets, "has a time that is NaN or infinite; drop that point")
        _reject_points(np.abs(seconds) > _MAX_SECONDS, offsets, f"has a time beyond {_MAX_SECONDS:g} seconds")
        return cls(xy, offsets, planar, np.where(has_time, np.rint(seconds * 1e6).astype(np.int64), NO_TIME))

    @classmethod
    def from_line(cls, xy: Floats, planar: bool) -> Self:
        """Wrap valid n x 2 coordinates as a single track, without copying them."""
        return cls(xy, np.array([0, len(xy)]), planar)

    @classmethod
    def concatenate(cls, batches: list[Self]) -> Self:
        """Concatenate `batches`, which must have `times`. Empties the list."""
        offsets, planar = concatenate_offsets(batches), batches[0].planar
        after_pause = None
        if any(batch.after_pause is not None for batch in batches):
            after_pause = np.concatenate([batch.get_pause_mask() for batch in batches])
        xy, times = concatenate_and_release(batches, "xy", "times")
        return cls(xy, offsets, planar, times, after_pause)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> Floats:
        return self.xy[self.offsets[row] : self.offsets[row + 1]]

    @property
    def point_counts(self) -> Ints:
        return np.diff(self.offsets)

    @property
    def seconds(self) -> Floats | None:
        """`times` as float seconds, with NaN for NO_TIME. This loses precision, so never convert it back."""
        return None if self.times is None else np.where(self.times == NO_TIME, np.nan, self.times / 1e6)

    def get_pause_mask(self) -> Flags:
        """Return `after_pause`, with a value for each fix even if there is no pause."""
        return np.zeros(len(self.xy), np.bool_) if self.after_pause is None else self.after_pause

    def get_view(self, max_gap: float | None = None) -> TrackArrays:
        """Return the arrays for compiled code, without copying them. `max_gap` is in seconds."""
        times = np.empty(0, np.int64) if self.times is None else self.times
        after_pause = np.empty(0, np.bool_) if self.after_pause is None else self.after_pause.view()
        xy, times, offsets = self.xy.view(), times.view(), self.offsets.view()
        for array in (xy, times, offsets, after_pause):
            array.flags.writeable = False
        max_duration = math.nan if max_gap is None else float(np.rint(max_gap * 1e6))
        return TrackArrays(xy, times, offsets, self.planar, max_duration, after_pause)

    def take(self, rows: Ints) -> Self:
        """Return a copy of the tracks at `rows`."""
        return self.take_points(*gather_ranges(self.offsets, rows))

    def filter_points(self, keep_mask: Flags) -> Self:
        """Return the same tracks with only the points in `keep_mask`. Each track must keep at least one."""
        indices = np.flatnonzero(keep_mask)
        tracks = self.take_points(indices, indices.searchsorted(self.offsets))
        if self.after_pause is None:
            return tracks
        # A pause before a dropped point passes to the next point.
        return replace(tracks, after_pause=np.diff(self.after_pause.cumsum()[indices], prepend=0) > 0)

    def take_points(self, indices: Ints, offsets: Ints) -> Self:
        """Return a copy of the points at `indices`, divided into tracks by `offsets`."""
        times = None if self.times is None else self.times[indices]
        after_pause = None if self.after_pause is None else self.after_pause[indices]
        return type(self)(self.xy.take(indices, axis=0), offsets, self.planar, times, after_pause)


def to_point_array(array: Any, index: int = 0) -> Floats:
    """Convert one trajectory to float64, n x 2 or n x 3 with n >= 1. Its values are not validated.

    `index` identifies the trajectory in error messages.
    """
    if type(array) is np.ndarray and array.dtype is _FLOAT64 and array.shape[1:] == (2,) and len(array):
        return array
    hint = "give an n x 2 array of coordinates, or n x 3 with seconds last"
    names: Any = getattr(array, "column_names", None) or getattr(array, "columns", ())
    if len(names) and str(names[0]).lower() in ("lat", "latitude", "y"):
        raise InputError(f"Trajectory {index} starts with the column {names[0]}; put longitude or x first.")
    try:
        table = np.asarray(array.astype(float).filled(np.nan) if hasattr(array, "filled") else array)
        if table.dtype != np.float64:
            table = table.astype(np.float64, casting="unsafe" if table.dtype == object else "same_kind")
    except TypeError, ValueError, OverflowError:
        raise InputError(f"Trajectory {index} is not a table of numbers; {hint}.") from None
    if table.size == 0:
        raise InputError(f"Trajectory {index} is empty; give at least one point.")
    if table.ndim != 2 or table.shape[1] not in (2, 3):
        raise InputError(f"Trajectory {index} has shape {table.shape}; {hint}.")
    return table


def _validate_coordinates(xy: Floats, offsets: Ints, planar: bool) -> None:
    x, y = xy[:, 0], xy[:, 1]
    if planar:
        is_valid = (np.abs(x) <= PLANAR_LIMIT) & (np.abs(y) <= PLANAR_LIMIT)
        reason = f"has a coordinate beyond {PLANAR_LIMIT:g}; use a larger unit"
    else:
        is_valid = (x >= -180) & (x <= 360) & (np.abs(y) <= 90)
        reason = "is not a longitude and a latitude; give (lon, lat), or planar=True for x and y"
    if not is_valid.all():
        is_finite = np.isfinite(x) & np.isfinite(y)
        _reject_points(~is_finite, offsets, "has a NaN or infinite coordinate; drop that point")
        _reject_points(~is_valid, offsets, reason)


def _reject_points(is_invalid: Flags, offsets: Ints, reason: str) -> None:
    """Raise an InputError that names the first point set in `is_invalid`, if there is one."""
    if is_invalid.any():
        point_index = int(is_invalid.argmax())
        track = int(np.searchsorted(offsets, point_index, "right")) - 1
        raise InputError(f"Point {point_index - offsets[track]} of trajectory {track} {reason}.")

"""The table of paths that `geometry.partial_matching` traces, and the selection of the longest from it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from contra_db.geometry.subtrajectory import TrackLocation
from contra_db.jit import inline

type Records = NDArray[Any]


class Path(NamedTuple):
    line_start: float  # the distance along the line at which the path started
    line_end: float  # the greatest such distance that it reached
    entry: TrackLocation  # the track's locations at those two
    exit: TrackLocation
    track_end: float  # the last track location that it reached, as a fix index plus a fraction


# The mutable form of `Path`.
PATH_RECORD = np.dtype(
    [
        *(("line_start", "f8"), ("entry_fix", "i8"), ("entry_fraction", "f8")),
        *(("line_end", "f8"), ("exit_fix", "i8"), ("exit_fraction", "f8"), ("track_end", "f8")),
    ]
)


@inline
def select_earlier_path(paths: Records, a: int, b: int) -> int:
    """Return the path that started earlier on the line, or on the track in a tie. -1 means no path."""
    if a < 0 or b < 0:
        return max(a, b)
    a_start, b_start = paths[a].line_start, paths[b].line_start
    return a if a_start < b_start or (a_start == b_start and a < b) else b


@inline
def start_path(path: Any, line_start: float, location: TrackLocation) -> None:
    path.line_start = path.line_end = line_start
    path.entry_fix = path.exit_fix = location.fix
    path.entry_fraction = path.exit_fraction = location.fraction
    path.track_end = 0


@inline
def extend_path(path: Any, line_end: float, location: TrackLocation, tolerance: float) -> None:
    path.track_end = max(path.track_end, location.fix + location.fraction)
    if line_end > path.line_end + tolerance:
        path.line_end, path.exit_fix, path.exit_fraction = line_end, location.fix, location.fraction


@inline
def compact_paths(
    paths: Records, count: int, arrivals: Records, live: tuple[int, int], min_length: float
) -> int:
    """Remove the paths below `min_length` that have no row in the range `live` of `arrivals`.

    The others keep their order. Returns their count.
    """
    new_indices, remaining = np.zeros(count, np.int64), 0
    for row in range(live[0], live[1]):
        new_indices[arrivals[row].path] = 1
    for index in range(count):
        if new_indices[index] or paths[index].line_end - paths[index].line_start >= min_length:
            paths[remaining], new_indices[index], remaining = paths[index], remaining, remaining + 1
    for row in range(live[0], live[1]):
        arrivals[row].path = new_indices[arrivals[row].path]
    return remaining


@inline
def _is_redundant(path: Path, longer: Path, margin: float) -> bool:
    """Return whether `longer` contains `path`, both on the line and on the track."""
    middle = (path.entry.fix + path.exit.fix + path.entry.fraction + path.exit.fraction) / 2
    is_concurrent = longer.entry.fix + longer.entry.fraction <= middle <= longer.track_end
    return (
        is_concurrent
        and longer.line_start - margin <= path.line_start
        and path.line_end <= longer.line_end + margin
    )


@inline
def _read_path(record: Any) -> Path:
    entry = TrackLocation(record.entry_fix, record.entry_fraction)
    exit = TrackLocation(record.exit_fix, record.exit_fraction)
    return Path(record.line_start, record.line_end, entry, exit, record.track_end)


@inline
def pop_longest_path(paths: Records, count: int, min_length: float, margin: float) -> tuple[Path, int]:
    """Remove the longest path and all redundant or short ones. Returns it, and the remaining count."""
    longest, remaining = _read_path(paths[0]), 0
    for index in range(count):
        if paths[index].line_end - paths[index].line_start > longest.line_end - longest.line_start:
            longest = _read_path(paths[index])
    for index in range(count):
        path = _read_path(paths[index])
        is_long = path.line_end - path.line_start >= min_length
        if is_long and path != longest and not _is_redundant(path, longest, margin):
            paths[remaining], remaining = paths[index], remaining + 1
    return longest, remaining

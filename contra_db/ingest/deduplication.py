"""Orders each track's fixes, and merges those of several files and loads without duplicates.

The result depends on the fixes and on their order within each file, never on the order of the files.
A tie group is two or more fixes with the same track and time. A track without times is one tie group.
"""

from typing import NamedTuple

import numpy as np

from contra_db.geometry.tracks import Flags, Floats, Ints
from contra_db.ingest.fix_batch import (
    STORED_IN_TRIP,
    FixBatch,
    argsort_by_keys,
    compute_run_lengths,
    compute_run_offsets,
    compute_run_ranks,
    find_run_starts,
)

# The largest change of a coordinate that counts as rounding by a file format or a coordinate transformation.
_DEGREE_TOLERANCE = 6e-7  # covers rounding to six decimals
_PROJECTED_TOLERANCE = 0.06  # the same, in metres
_RELATIVE_TOLERANCE = 1e-13  # covers rounding to 15 digits, on a plane whose unit is unknown


class CoordinateSystem(NamedTuple):
    planar: bool
    crs: str | None

    def is_rounding_error(self, a: Floats, b: Floats) -> Flags:
        """Return whether the coordinates `a` and `b` differ by no more than a round trip explains."""
        difference = np.abs(a - b)
        if not self.planar:  # longitudes 180 and -180 are equal
            return np.minimum(difference, 360 - difference) <= _DEGREE_TOLERANCE
        return difference <= (_PROJECTED_TOLERANCE if self.crs else _RELATIVE_TOLERANCE * np.abs(a))


class MergeResult(NamedTuple):
    fixes: FixBatch  # ordered by track, time, order and tie
    overlapping_tracks: Ints  # have a new fix that duplicates a stored one
    conflicting_tracks: Ints  # have a version without times, and another version that differs from it
    # Parallel arrays: the row of each new fix that has duplicates, by priority, and the row that survives.
    duplicate_rows: Ints
    surviving_rows: Ints


def assign_ties(fixes: FixBatch, file_offsets: Ints) -> None:
    """Set `tie` of new fixes that are sorted by track and time. `file_offsets` increase within a file."""
    tied, groups = _find_tie_groups(fixes)
    is_untimed = ~fixes.has_time
    _join_untimed_files(fixes, tied[is_untimed[tied]])
    tied = tied[argsort_by_keys(groups, fixes.source[tied], fixes.order[tied], file_offsets[tied])]
    fixes.order[is_untimed] = np.inf
    fixes.tie[tied] = compute_run_ranks(find_run_starts(groups, fixes.source[tied], fixes.order[tied]))


def merge_fixes(new: FixBatch, stored: FixBatch | None, system: CoordinateSystem) -> MergeResult:
    """Merge new and stored fixes in track order. Of duplicates, the stored fix survives.

    Duplicates have the same track, time and position. Without times they also have the same `tie`.
    Without `stored`, the arrays of `new` are overwritten.
    """
    fixes = new if stored is None else (stored + new).sort_by_time()
    tied, groups = _find_tie_groups(fixes)
    if not len(tied) and stored is None:
        return MergeResult(fixes, tied, tied, tied, tied)
    _undo_rounding(fixes, tied, groups, system)
    occurrences = np.where(fixes.has_time[tied], _count_earlier_visits(fixes, tied, groups), fixes.tie[tied])
    keys = groups, occurrences, fixes.x[tied] + 0.0, fixes.y[tied] + 0.0  # adding 0.0 turns -0.0 into 0.0
    by_key = argsort_by_keys(*keys, fixes.order[tied], fixes.tie[tied], fixes.source[tied])
    copies = fixes[tied[by_key]]  # each run of equal keys holds the copies of one fix
    offsets = compute_run_offsets(find_run_starts(*(key[by_key] for key in keys)))
    starts = offsets[:-1]
    survivors = copies[starts]
    is_stored = np.minimum.reduceat(copies.source, starts) < 0
    is_repeated = is_stored & (np.maximum.reduceat(copies.source, starts) >= 0)
    is_new = copies.source >= 0
    first_new = np.minimum.reduceat(np.where(is_new, np.arange(len(copies)), len(copies)), starts)
    survivors.latest_row = copies.row[np.where(first_new < len(copies), first_new, starts)]
    # Stored rows come after new rows, so the maximum row is the stored one.
    survivors.row = np.where(is_stored, np.maximum.reduceat(copies.row, starts), survivors.row)
    conflicting_tracks = _find_conflicting_tracks(fixes, survivors, np.diff(offsets))

    # The survivors fill indices of their tie group in track order. Its other indices are dropped.
    track_order = argsort_by_keys(groups[starts], survivors.order, survivors.tie, survivors.x, survivors.y)
    for array, values in zip(fixes.arrays, survivors.arrays, strict=True):
        array[tied[starts]] = values[track_order]
    is_dropped = np.zeros(len(fixes), np.bool_)
    is_dropped[np.delete(tied, starts)] = True
    _, merged = fixes.partition(is_dropped)
    copy_counts = np.diff(offsets)
    is_duplicate = np.repeat(copy_counts > 1, copy_counts) & is_new
    duplicates = copies.row[is_duplicate], np.repeat(survivors.row, copy_counts)[is_duplicate]
    return MergeResult(merged, survivors.track[is_repeated], conflicting_tracks, *duplicates)


def _find_tie_groups(fixes: FixBatch) -> tuple[Ints, Ints]:
    """Return the indices of the fixes that are in a tie group, and an increasing group number for each."""
    is_start = find_run_starts(fixes.track, fixes.t)
    tied = np.flatnonzero(~(is_start & np.append(is_start[1:], True)[: len(is_start)]))
    return tied, is_start[tied].cumsum()


def _join_untimed_files(fixes: FixBatch, untimed: Ints) -> None:
    """Give one `source` to a track without times that spans files, if its sequence numbers never repeat."""
    numbered = untimed[np.isfinite(fixes.order[untimed])]
    if len(numbered) and np.ptp(fixes.source[numbered]):
        numbered = numbered[argsort_by_keys(fixes.track[numbered], fixes.order[numbered])]
        tracks = fixes.track[numbered]
        is_start = find_run_starts(tracks)
        first_files = np.minimum.reduceat(fixes.source[numbered], np.flatnonzero(is_start))
        is_joined = ~np.isin(tracks, tracks[~find_run_starts(tracks, fixes.order[numbered])])
        fixes.source[numbered[is_joined]] = first_files[is_start.cumsum() - 1][is_joined]


def _undo_rounding(fixes: FixBatch, tied: Ints, groups: Ints, system: CoordinateSystem) -> None:
    """Give identical coordinates to the copies of a fix that differ only by rounding.

    Copies come from different sources, which have equally many fixes in the tie group, and have the same rank
    in them. They get the stored coordinates, or else the smallest.
    """
    sources = np.maximum(fixes.source[tied], STORED_IN_TRIP)  # all stored fixes are one source
    is_inner = ~find_run_starts(groups)
    is_mixed = np.isin(groups, groups[is_inner & find_run_starts(sources)])
    is_mixed &= np.isin(groups, groups[is_inner & find_run_starts(fixes.x[tied], fixes.y[tied])])
    tied, groups, sources = tied[is_mixed], groups[is_mixed], sources[is_mixed]
    by_source = argsort_by_keys(groups, sources, fixes.order[tied], fixes.tie[tied])
    tied, sources = tied[by_source], sources[by_source]
    is_start = find_run_starts(groups, sources)
    keys = groups, compute_run_lengths(is_start), compute_run_ranks(is_start)
    by_rank = argsort_by_keys(*keys, np.minimum(sources, 0), fixes.x[tied], fixes.y[tied])
    copies = tied[by_rank]
    ranks = compute_run_ranks(find_run_starts(*(key[by_rank] for key in keys)))
    originals = copies[np.arange(len(copies)) - ranks]
    x, y = fixes.x[originals], fixes.y[originals]
    is_copy = system.is_rounding_error(x, fixes.x[copies]) & system.is_rounding_error(y, fixes.y[copies])
    fixes.x[copies[is_copy]], fixes.y[copies[is_copy]] = x[is_copy], y[is_copy]


def _count_earlier_visits(fixes: FixBatch, tied: Ints, groups: Ints) -> Ints:
    """For each tied fix, count the earlier visits of its source to its position.

    The count is 0 unless all fixes of the track have the same time, such as a date. That time does not order
    them, so a return to an earlier position is not a duplicate.
    """
    visit_counts, offsets = np.zeros(len(tied), np.int64), fixes.compute_offsets()
    tracks = offsets.searchsorted(tied, "right") - 1
    has_one_time = fixes.t[offsets[tracks]] == fixes.t[offsets[tracks + 1] - 1]
    if len(selected := np.flatnonzero(fixes.has_time[tied] & has_one_time)):
        subset = fixes[tied[selected]]
        source_keys = groups[selected], np.maximum(subset.source, STORED_IN_TRIP)
        track_order = argsort_by_keys(*source_keys, subset.order, subset.tie)
        keys = [key[track_order] for key in (*source_keys, subset.x + 0.0, subset.y + 0.0)]
        is_arrival = find_run_starts(*keys) | (subset.source[track_order] < 0)  # stored fixes are distinct
        by_position = argsort_by_keys(*keys)
        arrivals = is_arrival[by_position].cumsum()
        first_arrivals = np.maximum.accumulate(
            arrivals * find_run_starts(*(key[by_position] for key in keys))
        )
        visit_counts[selected[track_order[by_position]]] = arrivals - first_arrivals
    return visit_counts


def _find_conflicting_tracks(fixes: FixBatch, distinct: FixBatch, copy_counts: Ints) -> Ints:
    """Return the tracks that have a version without times, and also one with times or with other fixes.

    `copy_counts` holds the number of sources in which each of the `distinct` fixes occurs.
    """
    is_untimed = ~fixes.has_time
    first_fix_tracks = fixes.track[is_untimed & (fixes.tie == 0)]
    version_counts = np.bincount(first_fix_tracks, minlength=fixes.track.max(initial=0) + 1)
    differing = distinct.track[~distinct.has_time & (copy_counts != version_counts[distinct.track])]
    return np.append(differing, fixes.track[~is_untimed & (version_counts[fixes.track] > 0)])

"""Detects new fixes that are a corrected version of stored fixes, and would be interleaved with them.

Both checks take merged fixes, in which a row below `new_count` belongs to this load.
"""

import numpy as np

from contra_db.geometry.tracks import Flags, Ints
from contra_db.ingest.fix_batch import FixBatch, argsort_by_keys, compute_run_lengths, find_run_starts

# An append can share its first and its last time with stored fixes, so two matches are not evidence.
_MIN_MATCHES = 3


def find_repositioned_tracks(fixes: FixBatch, new_count: int) -> Ints:
    """Return the tracks whose new fixes have the times of stored fixes, but not all their positions.

    A time matches if the load has as many fixes at it as are stored. Most of the load's times within the
    stored time span must match, which is not so if the loads hold different rows of one feed.
    """
    starts = np.flatnonzero(find_run_starts(fixes.track, fixes.t))
    tracks = fixes.track[starts]  # from here on, arrays have one element for each track and time
    added_counts = np.add.reduceat(fixes.row < new_count, starts, dtype=np.int64)
    loaded_counts = np.add.reduceat(fixes.latest_row < new_count, starts, dtype=np.int64)
    stored_counts = np.diff(starts, append=len(fixes)) - added_counts
    is_match = loaded_counts == stored_counts
    is_overlap = (loaded_counts > 0) & _is_within_span(tracks, stored_counts > 0)
    match_counts = np.bincount(tracks, is_match)
    moved_counts = np.bincount(tracks, is_match * added_counts)
    is_mostly_matched = (match_counts >= _MIN_MATCHES) & (2 * match_counts > np.bincount(tracks, is_overlap))
    is_short_copy = (match_counts == np.bincount(tracks)) & (np.bincount(fixes.track) > 2)
    return np.flatnonzero((moved_counts > 0) & (is_mostly_matched | is_short_copy))


def find_retimed_tracks(fixes: FixBatch, new_count: int) -> Ints:
    """Return the tracks whose new fixes alternate with stored fixes, and mostly repeat their positions.

    A position counts only if one stored fix and one new fix have it, and the order is the same in both.
    """
    is_added = fixes.row < new_count
    is_interleaved = is_added & _is_within_span(fixes.track, ~is_added)
    is_interleaved[1:] &= ~is_added[:-1]
    interleaved_counts = np.bincount(fixes.track, is_interleaved)
    candidates = np.flatnonzero(interleaved_counts[fixes.track] >= _MIN_MATCHES)
    keys = fixes.track[candidates], fixes.x[candidates], fixes.y[candidates]
    by_position = argsort_by_keys(*keys)
    is_paired = compute_run_lengths(find_run_starts(*(key[by_position] for key in keys))) == 2
    first, second = candidates[by_position[is_paired]].reshape(-1, 2).T
    partners = np.full(len(fixes), -1)
    partners[first], partners[second] = second, first
    copies = np.flatnonzero(is_interleaved & (partners >= 0) & (fixes.latest_row[partners] >= new_count))
    copies = copies[np.diff(partners[copies], prepend=-1) > 0]
    copy_counts = np.bincount(fixes.track[copies], minlength=len(interleaved_counts))
    return np.flatnonzero((copy_counts >= _MIN_MATCHES) & (2 * copy_counts > interleaved_counts))


def _is_within_span(tracks: Ints, is_marked: Flags) -> Flags:
    """Flag the elements from the first to the last marked element of each track. `tracks` is sorted."""
    previous_tracks = np.maximum.accumulate(np.where(is_marked, tracks, -1))
    next_tracks = np.minimum.accumulate(np.where(is_marked, tracks, np.iinfo(np.int64).max)[::-1])[::-1]
    return (previous_tracks == tracks) & (next_tracks == tracks)

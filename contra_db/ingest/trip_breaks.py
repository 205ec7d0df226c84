"""Keeps the trips on both sides of a deleted trip apart in later loads.

`delete` marks the object's last remaining fix before the deleted trip with `break_after`, and the first one
after it with `break_before`. A mark holds nothing of the deleted trip. The value of `break_before` is the
part number of the trip that starts there: 3 for the id `a@START#3`, and otherwise 1.

Breaks divide an object's fixes into sections. Each section is cleaned and split as a track of its own, and
is rewritten only if a load changes one of its fixes.
"""

import numpy as np

from contra_db.ingest.fix_batch import FixBatch, RowBatch, find_run_starts
from contra_db.ingest.segmentation import TripRules


def clear_continued_breaks(batch: RowBatch, fixes: FixBatch, rules: TripRules) -> None:
    """Clear each break whose fix is continued by a new fix on the side of the deleted trip.

    That is so if the load repeats the marked fix, or if `split_gap` is the only rule and allows the step.
    """
    max_step = -1 if rules.split_on or rules.split_stops else round((rules.split_gap or 0) * 1e6)
    for breaks, direction in ((batch.break_after, 1), (batch.break_before, -1)):
        marked = np.flatnonzero(breaks[fixes.row])
        neighbors = (marked + direction).clip(0, len(fixes) - 1)
        is_added = (fixes.row[neighbors] < batch.new_count) & (fixes.track[neighbors] == fixes.track[marked])
        is_repeated = fixes.latest_row[marked] < batch.new_count
        is_close = np.abs(fixes.t[neighbors] - fixes.t[marked]) <= max_step
        breaks[fixes.row[marked[is_added & (is_repeated | is_close)]]] = 0


def split_into_sections(batch: RowBatch, fixes: FixBatch) -> None:
    """Make each section a track: renumber `fixes.track`, and repeat the elements of `batch.ids` to match."""
    is_start = find_run_starts(fixes.track) | (batch.break_before[fixes.row] > 0)
    is_start[1:] |= batch.break_after[fixes.row[:-1]]
    batch.ids, fixes.track = batch.take_ids(fixes.track[is_start]), is_start.cumsum() - 1


def find_skipped_parts(batch: RowBatch, fixes: FixBatch) -> dict[tuple[int, int], int]:
    """Map a track and start time to the count of part numbers that belong to earlier or deleted trips."""
    if not batch.break_before.any():
        return {}
    parts = batch.break_before[fixes.row]
    return {(fixes.track[index], fixes.t[index]): parts[index] - 1 for index in np.flatnonzero(parts > 1)}

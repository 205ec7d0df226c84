"""Runs: the parts of a track between its gaps, during which its position is known."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from contra_db.geometry.gaps import compute_gap_threshold, find_next_gap
from contra_db.geometry.tracks import Ints, TrackArrays
from contra_db.jit import compiled
from contra_db.queries.executor import check_row_count, get_max_rows
from contra_db.queries.track_scan import TrackBatch, TrackScan


class GapRule(NamedTuple):
    """The arguments of `geometry.gaps`."""

    within: float
    max_gap: float | None  # seconds


class Runs(NamedTuple):
    """Run i has the fixes from `firsts[i]` to `lasts[i]`, inclusive, of track `rows[i]`, in order."""

    rows: Ints
    firsts: Ints
    lasts: Ints


def find_runs(batch: TrackBatch[Any], rule: GapRule) -> Runs:
    """Return the runs of the batch's selected tracks."""
    return Runs(*_find_runs(batch.tracks.get_view(rule.max_gap), batch.get_selected_rows(), rule.within))


@compiled
def _find_runs(tracks: TrackArrays, rows: Ints, within: float) -> tuple[Ints, Ints, Ints]:
    capacity, count = 0, 0
    for row in rows:
        capacity += tracks.offsets[row + 1] - tracks.offsets[row]
    runs = np.empty((3, capacity), np.int64)
    for row in rows:
        first, threshold = tracks.offsets[row], compute_gap_threshold(tracks, row)
        while first < tracks.offsets[row + 1]:
            last = find_next_gap(tracks, row, first, threshold, within)
            runs[0, count], runs[1, count], runs[2, count] = row, first, last
            first, count = last + 1, count + 1
    return runs[0, :count], runs[1, :count], runs[2, :count]


def check_result_size(
    scan: TrackScan[Any], count_rows: Callable[[TrackBatch[Any]], float], hint: str
) -> None:
    """Raise `LimitError` if the rows that `count_rows` counts in each batch would not fit in memory."""
    max_rows = get_max_rows(scan.snapshot)
    check_row_count(round(sum(scan.map_batches(count_rows, "Counting rows"))), max_rows, hint)

"""The two searches for passes: all within a distance, and those of the k closest trips."""

import threading

import numpy as np
import pyarrow as pa

from contra_db.concurrency import run_interruptible
from contra_db.errors import InputError
from contra_db.geometry.free_space import QueryLine
from contra_db.geometry.segment import MAX_WITHIN, validate_within
from contra_db.geometry.subtrajectory import Subtrajectories, TrackLocations
from contra_db.geometry.tracks import Floats, Tracks
from contra_db.index.segment_boxes import IndexedTracks, build_segment_boxes, find_passes
from contra_db.jit import call_cancellable
from contra_db.queries.passes.top_k import Limits, find_closest_tracks
from contra_db.queries.subtrajectory_search import SubtrajectorySearch, make_match_records
from contra_db.storage import arrow
from contra_db.validation import PLANAR_LIMIT

_SEARCH_RADII = (1, 4, 16, 64, 1024, np.inf)  # in cells; the top-k search widens until it has k trips


def find_all_passes(search: SubtrajectorySearch, line: QueryLine, within: float) -> pa.Table:
    """Return every pass, ordered by id and then by location along the trip."""
    if line.is_short_loop(validate_within(within, line.planar)):
        raise InputError(
            f"The line is a loop only {line.extent:.4g} across, so with `within={within:g}` a trip could "
            f"follow it without going round; lower `within` below {line.extent / 2:.4g}."
        )
    table = search.find_matches(
        lambda indexed, direction: find_passes(indexed, line, within, direction),
        len(line.directions),
        _compute_inverted_box(line, within),
    )
    return table.sort_by([("traj_id", "ascending"), ("start_step", "ascending")])


def find_closest_passes(
    search: SubtrajectorySearch, line: QueryLine, k: int, within: float | None
) -> pa.Table:
    """Return the best pass of each of the k trips with the least threshold, which is the column `within`."""
    short_threshold = line.extent / 2 * (1 - 1e-6)  # without the margin, rounding lets a parked car match
    max_within = PLANAR_LIMIT if line.planar else MAX_WITHIN
    max_within = max_within if within is None else validate_within(within, line.planar)
    max_within = min(max_within, short_threshold) if line.is_loop else max_within
    tables: list[pa.Table] = []
    for cell_count in _SEARCH_RADII:
        radius = float(min(cell_count * search.snapshot.settings.cell_size, max_within))
        matcher = _TopKMatcher(line, Limits(k, radius, short_threshold))
        table = search.find_matches(matcher, len(line.directions), _compute_inverted_box(line, radius))
        table = table.sort_by([("score", "ascending"), ("traj_id", "ascending"), ("reversed", "ascending")])
        ids = arrow.combine_chunks(table["traj_id"]).dictionary_encode()
        first_rows = np.unique(arrow.to_numpy(ids.indices), return_index=True)[1]
        tables.append(table.take(arrow.from_numpy(np.sort(first_rows)[:k])))
        if (k := k - len(first_rows)) <= 0 or radius == max_within:
            break
        if len(first_rows):
            search.exclude_trips(ids.dictionary.to_pylist())
    table = pa.concat_tables(tables)
    tracks = search.snapshot.fetch_tracks(table["traj_id"].to_pylist())
    return run_interruptible(lambda: _select_best_passes(table, tracks, line, search.max_gap))


def _compute_inverted_box(line: QueryLine, within: float) -> tuple[Floats, Floats]:
    """Return two corners. The box of a trip with a pass extends up to the first and down to the second."""
    points = line.directions[0]
    margin = within * (1 + 1e-6) + 1e-12 * np.abs(points).max()
    return points.max(axis=0) - margin, points.min(axis=0) + margin


class _TopKMatcher:
    """Shares the k least thresholds so far between tasks, so that each starts with a tight bound."""

    def __init__(self, line: QueryLine, limits: Limits) -> None:
        self._line, self._limits, self._lock = line, limits, threading.Lock()
        self._thresholds = [np.empty(0) for _ in line.directions]

    def __call__(self, indexed: IndexedTracks, direction: int) -> Subtrajectories:
        points, known_thresholds = self._line.directions[direction], self._thresholds[direction][::-1].copy()
        matches = call_cancellable(find_closest_tracks, indexed, points, self._limits, known_thresholds)
        with self._lock:
            thresholds = np.append(self._thresholds[direction], matches.scores)
            self._thresholds[direction] = np.sort(thresholds)[: self._limits.k]
        return matches


def _select_best_passes(table: pa.Table, tracks: Tracks, line: QueryLine, max_gap: float | None) -> pa.Table:
    """For each row, select the trip's pass with the least distance at its threshold; the first of ties."""
    thresholds, is_reversed = arrow.to_numpy(table["score"]), np.array(table["reversed"].to_pylist(), bool)
    view, boxes, count = tracks.get_view(max_gap), build_segment_boxes(tracks), len(table)
    fixes, fractions, distances = np.zeros((2, count), np.int64), np.zeros((2, count)), np.full(count, np.nan)
    for row, within in enumerate(thresholds.tolist()):
        indexed = IndexedTracks.from_rows(view, boxes, slice(row, row + 1))
        _, starts, ends, scores = find_passes(indexed, line, within, int(is_reversed[row]))
        if len(scores):
            best = np.argmax(scores <= scores.min() + 1e-6 * within)
            fixes[:, row], distances[row] = (starts.fixes[best], ends.fixes[best]), scores[best]
            fractions[:, row] = starts.fractions[best], ends.fractions[best]
    starts, ends = map(TrackLocations, fixes, fractions, strict=True)
    passes = Subtrajectories(np.arange(count), starts, ends, distances).take(np.flatnonzero(distances >= 0))
    records = make_match_records(
        tracks, arrow.combine_chunks(table["traj_id"]), passes, is_reversed[passes.tracks]
    )
    return pa.Table.from_batches([records]).append_column(
        "within", arrow.from_numpy(thresholds[passes.tracks])
    )

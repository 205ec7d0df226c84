"""Shared by `passes` and `overlaps`: running a kernel over a scan of tracks, and the table of matches."""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from contra_db import validation
from contra_db.collection.snapshot import Snapshot
from contra_db.geometry.tracks import Flags, Floats, Tracks
from contra_db.queries.query_parser import Query
from contra_db.queries.track_scan import TrackBatch, TrackScan, make_time_array
from contra_db.storage import arrow
lazy from contra_db.geometry.subtrajectory import (
    Subtrajectories,
    TrackLocations,
    slice_tracks,
)
lazy from contra_db.geometry.waits import compute_moving_times
lazy from contra_db.index.segment_boxes import IndexedTracks, SegmentBoxes, build_segment_boxes

MATCH_SCHEMA = pa.schema(
    {
        "traj_id": pa.string(),
        "entered": arrow.TIME,
        "exited": arrow.TIME,
        "score": pa.float64(),
        "reversed": pa.bool_(),
        "start_step": pa.float64(),  # the fractional number of steps from the trip's start
        "end_step": pa.float64(),
    }
)

# Finds matches for a direction of the query line: 0 is forwards, and 1 is reversed.
type Matcher = Callable[[IndexedTracks, int], Subtrajectories]


class SubtrajectorySearch:
    """The trips that one request searches. A stored query, `query_id`, is excluded from its own result."""

    def __init__(
        self,
        snapshot: Snapshot,
        where: str | Flags | None,
        max_gap: validation.Duration | None,
        query_id: str | None,
    ) -> None:
        self.snapshot, self._excluded = snapshot, np.empty(0, np.int64)
        self.max_gap = None if max_gap is None else validation.parse_duration(max_gap, "max_gap")
        self._scan = TrackScan(snapshot, build_segment_boxes, where)
        if query_id is not None:
            self.exclude_trips([query_id])

    def exclude_trips(self, ids: Sequence[str]) -> None:
        """Skip the trips `ids` in all later searches."""
        self._excluded = np.append(self._excluded, self.snapshot.get_positions(ids))

    def find_matches(self, matcher: Matcher, direction_count: int, box: tuple[Floats, Floats]) -> pa.Table:
        """Return the unordered matches, with MATCH_SCHEMA. `box` is as for `TrackScan.map_batches`."""

        def search_batch(batch: TrackBatch[SegmentBoxes]) -> tuple[Tracks, pa.Array, list[Subtrajectories]]:
            view, mask = batch.tracks.get_view(self.max_gap), batch.mask
            if (
                len(self._excluded)
                and (is_excluded := np.isin(batch.positions[batch.rows], self._excluded)).any()
            ):
                mask = np.ones(len(batch.tracks), np.bool_) if mask is None else mask.copy()
                mask[batch.rows] &= ~is_excluded
            indexed = IndexedTracks.from_rows(view, batch.index, batch.rows, mask)
            return (
                batch.tracks,
                batch.ids,
                [matcher(indexed, direction) for direction in range(direction_count)],
            )

        records, results = [], self._scan.map_batches(search_batch, "Searching", box)
        # The batches of one shard share their tracks, and converting them together is much cheaper.
        for _, group in groupby(results, key=lambda result: id(result[0])):
            (tracks, *_), (ids, *_), batch_matches = zip(*group, strict=True)
            for direction, matches in enumerate(zip(*batch_matches, strict=True)):
                records.append(make_match_records(tracks, ids, _concatenate_matches(matches), direction == 1))
        return pa.Table.from_batches(records, MATCH_SCHEMA)


def _concatenate_matches(batches: Sequence[Subtrajectories]) -> Subtrajectories:
    tracks, starts, ends, scores = zip(*batches, strict=True)
    locations = [TrackLocations(*map(np.concatenate, zip(*column, strict=True))) for column in (starts, ends)]
    return Subtrajectories(np.concatenate(tracks), locations[0], locations[1], np.concatenate(scores))


def make_match_records(
    tracks: Tracks, ids: pa.Array, matches: Subtrajectories, is_reversed: bool | Flags
) -> pa.RecordBatch:
    """Convert `matches` to rows of MATCH_SCHEMA. `ids` has the id of each of `tracks`."""
    first_fixes, ends = tracks.offsets[matches.tracks], (matches.starts, matches.ends)
    columns = [
        ids.take(arrow.from_numpy(matches.tracks)),
        *map(make_time_array, compute_moving_times(tracks, matches)),
        arrow.from_numpy(matches.scores),
        arrow.from_numpy(np.full(len(first_fixes), is_reversed)),
        *(arrow.from_numpy(locations.fixes - first_fixes + locations.fractions) for locations in ends),
    ]
    return pa.RecordBatch.from_arrays(columns, schema=MATCH_SCHEMA)


class SubtrajectoryMatches(NamedTuple):
    """A query and its matches. The table has the columns of MATCH_SCHEMA, and perhaps more."""

    snapshot: Snapshot
    query: Query
    table: pa.Table

    def slice_matches(self) -> Tracks:
        """Return the matched part of each row's trip."""
        return self._slice_trips(
            arrow.to_numpy(self.table["start_step"]), arrow.to_numpy(self.table["end_step"])
        )

    def slice_before(self) -> Tracks:
        """Return each row's trip up to its match."""
        return self._slice_trips(np.zeros(len(self.table)), arrow.to_numpy(self.table["start_step"]))

    def slice_after(self) -> Tracks:
        """Return each row's trip from the end of its match on."""
        return self._slice_trips(arrow.to_numpy(self.table["end_step"]), np.full(len(self.table), np.inf))

    def _slice_trips(self, start_steps: Floats, end_steps: Floats) -> Tracks:
        ids = arrow.combine_chunks(self.table["traj_id"]).dictionary_encode()
        tracks, rows = self.snapshot.fetch_tracks(ids.dictionary.to_pylist()), arrow.to_numpy(ids.indices)
        ends = start_steps, np.minimum(end_steps, tracks.point_counts[rows] - 1)
        first_fixes = tracks.offsets[rows]
        return slice_tracks(
            tracks, *(TrackLocations(first_fixes + steps.astype(int), steps % 1) for steps in ends)
        )

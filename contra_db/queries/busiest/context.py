"""The tracks, index and random samples that all steps of `busiest` share. Lines are n x 3 points."""

import math
from collections.abc import Iterator

import numpy as np

from contra_db.errors import LimitError
from contra_db.geometry.coordinates import from_cartesian, to_cartesian
from contra_db.geometry.free_space import QueryLine
from contra_db.geometry.gaps import find_breaks
from contra_db.geometry.partial_matching import OverlapQuery, match_tracks
from contra_db.geometry.polyline import compute_cumulative_lengths
from contra_db.geometry.simplify import compute_keep_mask, simplify_frechet
from contra_db.geometry.subtrajectory import Subtrajectories, TrackLocations, slice_tracks
from contra_db.geometry.tracks import Flags, Floats, Ints, Tracks
from contra_db.index.segment_boxes import (
    IndexedTracks,
    build_segment_boxes,
    count_passing_tracks,
    find_passes,
)
from contra_db.jit import call_cancellable
from contra_db.queries.busiest.voting import SLOT, cast_votes, compute_total_length, trace_centerline

_MAX_TOTAL_STRIDES = 1e9
_MAX_SLOTS = 1 << 23
_MAX_PAIRWISE_COST = 5e7  # the number of trips times their total number of fixes
_OUTLINE_TOLERANCE = 0.25  # of `within`; the outline of a trip has no drift, which is slow to match


class SearchContext:
    """`rows` lists the selected tracks. Its order, and not the storage order, decides samples and ties."""

    def __init__(self, tracks: Tracks, rows: Ints, within: float, min_length: float) -> None:
        self.within, self.min_length, self.planar = within, min_length, tracks.planar
        self._rows, self._tracks, self._boxes = rows, tracks.get_view(), build_segment_boxes(tracks)
        self._source, self._stride_count = tracks, min(max(math.ceil(min_length / within), 5), 64)
        self.stride = min_length / self._stride_count
        self._is_break = find_breaks(tracks, within)
        self._sample_keys = np.ones(len(tracks))  # a sample of rate r has the tracks with a key below r
        self._sample_keys[rows] = np.random.default_rng(0).random(len(rows))
        self._samples: dict[int, Flags] = {}

    def collect_votes(self) -> np.ndarray:
        """Return the SLOT records that have votes, in descending order of votes."""
        stride, stride_count = self.stride, self._stride_count
        total_length = compute_total_length(self._tracks, self._is_break, self._rows)
        if total_length / stride > _MAX_TOTAL_STRIDES:
            raise LimitError(
                f"`min_length={self.min_length:g}` and `within={self.within:g}` are too small for trips "
                f"of total length {total_length:.3g}; raise `within` and `min_length`, or use `where`."
            )
        table = np.zeros(min(1 << int(total_length / stride + 100_000).bit_length(), _MAX_SLOTS), SLOT)
        # One stride fewer, so that a trip of exactly `min_length` votes too.
        call_cancellable(
            cast_votes, self._tracks, self._is_break, self._rows, stride, stride_count - 1, table
        )
        used_slots = np.flatnonzero(table["votes"])
        return table[used_slots[np.argsort(-table["votes"][used_slots], kind="stable")]]

    def find_shared_parts(self) -> Iterator[Floats]:
        """Yield the parts of trips that another trip follows for about `min_length` or more, longest first.

        This matches all pairs of trips, so it yields nothing if there are too many.
        """
        tracks, rows, tolerance = self._source, self._rows, _OUTLINE_TOLERANCE * self.within
        if len(rows) < 2 or len(rows) * tracks.point_counts[rows].sum() > _MAX_PAIRWISE_COST:
            return
        outlines = simplify_frechet(tracks.take(rows), np.full(len(rows), tolerance))
        parts: list[tuple[float, int, int, Subtrajectories]] = []  # sorts by length, then by discovery
        for index in range(len(rows)):
            points = to_cartesian(outlines[index], self.planar)
            points = points[np.append(True, np.diff(points, axis=0).any(axis=1))]
            if len(points) > 1:
                is_gap = np.zeros(len(points) - 1, np.bool_)  # counting the trips applies the gaps
                query = OverlapQuery(points, is_gap, self.within + tolerance, self.min_length)
                matches = call_cancellable(match_tracks, query, self._tracks, np.delete(rows, index))
                length = self.compute_length(points)
                parts += [
                    (-score * length, len(parts), row, matches) for row, score in enumerate(matches.scores)
                ]
        for *_, row, matches in sorted(parts):
            match = matches.take(np.array([row]))
            yield to_cartesian(slice_tracks(tracks, match.starts, match.ends).xy, self.planar)

    def compute_length(self, line: Floats) -> float:
        return float(compute_cumulative_lengths(line, self.planar)[-1])

    def simplify_line(self, line: Floats) -> Floats:
        track = Tracks.from_line(from_cartesian(line, self.planar), self.planar)
        return line[compute_keep_mask(track, tolerance=min(self.within, self.min_length) / 20)]

    def trace_centerline(
        self, starts: TrackLocations, direction: int, length: float, min_count: int = 1
    ) -> Floats:
        """Trace the centre line of tracks from `starts`, backwards if `direction` is -1."""
        stride = min(self.within / 2, self.min_length / 8)
        arguments = starts, direction, stride, self.within, length, min_count
        return call_cancellable(trace_centerline, self._tracks, self._is_break, *arguments)

    def get_sample(self, level: int) -> Flags:
        """Return the mask of a random sample of rate `0.5 ** level`. Each level contains the next."""
        if level not in self._samples:
            self._samples[level] = self._sample_keys < 0.5**level
        return self._samples[level]

    def count_trips(self, line: Floats, mask: Flags) -> int:
        """Return the number of tracks in `mask` that have a pass along `line`."""
        query = self._make_query(line)
        return count_passing_tracks(self._select_tracks(mask), query, self.within) if query else 0

    def find_first_passes(self, line: Floats, mask: Flags) -> Subtrajectories | None:
        """Return the first pass of each track in `mask`, in the order of their sample keys; None if none."""
        query = self._make_query(line)
        if not query or not len(
            (passes := find_passes(self._select_tracks(mask), query, self.within)).tracks
        ):
            return None
        return passes.take(np.unique(self._sample_keys[passes.tracks], return_index=True)[1])

    def _make_query(self, line: Floats) -> QueryLine | None:
        """Convert through coordinates, as `passes` would for a result. None for a loop that it refuses."""
        query = QueryLine.from_coordinates(from_cartesian(line, self.planar), self.planar)
        return None if query.is_short_loop(self.within) else query

    def _select_tracks(self, mask: Flags) -> IndexedTracks:
        return IndexedTracks.from_rows(self._tracks, self._boxes, slice(0, len(mask)), mask)

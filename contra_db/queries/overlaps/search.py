"""The search for overlaps: the index selects the trips near enough of the query, and those are swept."""

import numpy as np
import pyarrow as pa

from contra_db.geometry.bvh import Boxes
from contra_db.geometry.free_space import QueryLine
from contra_db.geometry.gaps import find_gaps
from contra_db.geometry.partial_matching import OverlapQuery, match_tracks, sample_line
from contra_db.geometry.segment import validate_within
from contra_db.geometry.subtrajectory import Subtrajectories
from contra_db.geometry.tracks import Floats, Tracks
from contra_db.index.segment_boxes import SAMPLE_COUNT, IndexedTracks, find_tracks_near_samples
from contra_db.jit import call_cancellable
from contra_db.queries.subtrajectory_search import SubtrajectorySearch
from contra_db.storage import arrow


def find_overlaps(
    search: SubtrajectorySearch, track: Tracks, within: float, min_length: float, reverse: bool
) -> tuple[pa.Table, float]:
    """Return the overlaps with the query `track`, longest first, and the length of that track."""
    line = QueryLine.from_coordinates(track.xy, track.planar, reverse)
    is_segment = (track.xy[1:] != track.xy[:-1]).any(axis=1)  # the line omits steps of zero length
    is_gap = find_gaps(track, validate_within(within, track.planar), search.max_gap)[:-1][is_segment]
    queries = [
        OverlapQuery(points, gap_mask, within, min_length)
        for points, gap_mask in zip(line.directions, (is_gap, is_gap[::-1].copy()), strict=False)
    ]
    samples, length = sample_line(line.directions[0], track.planar, SAMPLE_COUNT)
    sample_boxes, run_length = _make_sample_boxes(samples, length, within, min_length)

    def match_candidates(indexed: IndexedTracks, direction: int) -> Subtrajectories:
        candidates = find_tracks_near_samples(indexed, sample_boxes, run_length)
        return call_cancellable(match_tracks, queries[direction], indexed.tracks, candidates)

    box = sample_boxes[:3].min(axis=1).astype(float), sample_boxes[3:].max(axis=1).astype(float)
    table = search.find_matches(match_candidates, len(queries), box)
    table = table.sort_by([("score", "descending"), ("traj_id", "ascending"), ("start_step", "ascending")])
    return table.append_column("length", arrow.from_numpy(arrow.to_numpy(table["score"]) * length)), length


def _make_sample_boxes(samples: Floats, length: float, within: float, min_length: float) -> tuple[Boxes, int]:
    """Return boxes around evenly spaced `samples`, and how many consecutive ones an overlap intersects."""
    spacing = length / (SAMPLE_COUNT - 1)
    run_length = int(min(min_length / spacing * (1 - 1e-6), SAMPLE_COUNT))
    radius = within + (0 if run_length else spacing / 2)  # an overlap may lie between two samples
    radius += 1e-6 * (radius + np.abs(samples).max())  # for rounding to float32
    boxes = np.vstack([samples.T - radius, samples.T + radius]).astype(np.float32, order="C")
    return boxes, max(run_length, 1)

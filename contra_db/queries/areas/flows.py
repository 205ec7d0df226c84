"""Counts trips by the areas of their first and last fix."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import shapely

from contra_db.collection.snapshot import Snapshot
from contra_db.geometry.tracks import NO_TIME, Flags, Floats, Ints, Tracks, compute_offsets, gather_ranges
from contra_db.queries.area_parser import Areas
from contra_db.queries.areas.kernel import locate_points
from contra_db.queries.executor import check_row_count, get_max_rows
from contra_db.queries.query_parser import warn_if_far
from contra_db.queries.track_scan import TrackBatch, TrackScan, get_time_ranges
from contra_db.storage import arrow

_PAIRS_PER_ROW = 8  # this many pairs of a trip and a flow take the memory of one result row
_SIZE_HINT = "give areas that overlap less, or a smaller `within`"


class FlowDetails(NamedTuple):
    areas: Areas
    origins: Ints  # for each row, an index into `areas.ids`
    destinations: Ints

    def make_lines(self) -> Tracks:
        """Return a line for each row, between a point of the largest part of each of its two areas."""
        geometries, indices = self.areas.geometries, self.areas.area_indices
        order = np.lexsort((-shapely.area(geometries), indices))
        present, first_rows = np.unique(indices[order], return_index=True)
        centers = shapely.get_coordinates(shapely.point_on_surface(geometries[order[first_rows]]))
        if not self.areas.planar:
            centers[:, 0] -= 360 * np.round(centers[:, 0] / 360)
        xy = centers[present.searchsorted(np.column_stack([self.origins, self.destinations]).ravel())]
        return Tracks(xy, 2 * np.arange(len(self.origins) + 1), self.areas.planar)


def count_flows(
    snapshot: Snapshot, areas: Areas, where: str | Flags | None
) -> tuple[list[pa.Array], FlowDetails]:
    """Return the result's columns, ordered by descending count and then as the areas are."""
    area_count, max_pairs = len(areas.ids), _PAIRS_PER_ROW * get_max_rows(snapshot)

    def list_flows(batch: TrackBatch[tuple[Ints, Ints]]) -> tuple[Ints, Floats]:
        """Return a key and a duration for each trip, origin and destination."""
        tracks, rows = batch.tracks, batch.get_selected_rows()
        trips, origins = locate_points(tracks.xy[tracks.offsets[rows]], areas.parts, tracks.planar)
        end_trips, destinations = locate_points(
            tracks.xy[tracks.offsets[rows + 1] - 1], areas.parts, tracks.planar
        )
        counts = np.bincount(end_trips, minlength=len(rows))
        check_row_count(int(counts[trips].sum()), max_pairs, _SIZE_HINT, "at least")
        indices, _ = gather_ranges(compute_offsets(counts), trips)
        starts, ends = (times[rows[trips]] for times in batch.index)
        durations = np.where(starts == NO_TIME, np.nan, (ends - starts) / 1e6).repeat(counts[trips])
        return origins.repeat(counts[trips]) * area_count + destinations[indices], durations

    batches, pair_count = [(np.empty(0, np.int64), np.empty(0))], 0
    for batch in TrackScan(snapshot, get_time_ranges, where).map_batches(list_flows, "Counting"):
        check_row_count(pair_count := pair_count + len(batch[0]), max_pairs, _SIZE_HINT, "at least")
        batches.append(batch)
    if not pair_count:
        warn_if_far(snapshot, areas.get_outlines()[0])
    keys, counts, medians = _aggregate_durations(*map(np.concatenate, zip(*batches, strict=True)))
    order = (-counts).argsort(kind="stable")
    details = FlowDetails(areas, *np.divmod(keys[order], area_count))
    columns = [
        *(areas.ids.take(arrow.from_numpy(indices)) for indices in (details.origins, details.destinations)),
        arrow.from_numpy(counts[order]),
        arrow.from_numpy(medians[order], valid=~np.isnan(medians[order])),
    ]
    return columns, details


def _aggregate_durations(keys: Ints, durations: Floats) -> tuple[Ints, Ints, Floats]:
    """Return the distinct keys, their counts, and the median of their durations that are not NaN."""
    order = np.lexsort((durations, keys))  # NaN sorts last
    keys, durations = keys[order], durations[order]
    offsets = np.append(np.flatnonzero(np.diff(keys, prepend=-1)), len(keys))
    starts, timed_counts = offsets[:-1], np.diff(compute_offsets(~np.isnan(durations))[offsets])
    medians = (
        durations[starts + np.maximum(timed_counts - 1, 0) // 2] + durations[starts + timed_counts // 2]
    ) / 2
    return keys[starts], np.diff(offsets), medians

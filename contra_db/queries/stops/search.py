"""Finds the stops of a stored collection.

Stops are detected in each object's timeline. So a stop is one row whether it lies inside a trip, spans two
trips or files, or was rejected by `split_stops`.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from contra_db import progress
from contra_db.collection.snapshot import Snapshot
from contra_db.concurrency import map_ordered
from contra_db.geometry.coordinates import from_cartesian
from contra_db.geometry.gap_stops import MAX_GAP_LENGTH, find_all_stops
from contra_db.geometry.segment import chord_to_arc
from contra_db.geometry.stop_detection import StopRadius, Stops
from contra_db.geometry.tracks import Flags, Floats, Ints
from contra_db.queries.diagnostics import issue_warning
from contra_db.queries.stops import timelines
from contra_db.queries.stops.clustering import assign_places, compute_place_centers
from contra_db.queries.track_scan import TimeWindow, TrackBatch, TrackScan, get_time_ranges
from contra_db.storage import arrow


class _StopBatch(NamedTuple):
    ids: pa.Array  # of the trip that each stop is listed under
    start_times: Ints
    end_times: Ints
    centers: Floats
    radii: Floats


def search_stops(
    snapshot: Snapshot, radius: StopRadius, duration: float, where: str | Flags | None
) -> tuple[list[pa.Array], float]:
    """Return the result's columns, ordered by trip and time, and the radius of a place.

    If the radius follows each object's noise, a place has the median radius of the stops.
    """
    planar = snapshot.settings.planar
    version, trip_count, timed_count = snapshot.store.fetch_rows("stops.size")[0]
    is_visible = version == snapshot.settings.version  # a SQL function cannot see the caller's transaction
    if is_visible and trip_count and not timed_count:
        issue_warning("No trajectory has times, so none has a stop.")
    if snapshot.get_cached(timelines.has_split_timelines):
        batches = _search_objects(snapshot, radius, duration, where)
    else:
        scan = TrackScan(snapshot, get_time_ranges, where, TimeWindow(min_duration=round(duration * 1e6)))
        batches = list(scan.map_batches(partial(_search_trips, radius, duration), "Finding stops"))
    no_times = np.empty(0, np.int64)
    batches.append(_StopBatch(arrow.make_string_array([]), no_times, no_times, np.empty((0, 3)), np.empty(0)))
    id_arrays, *columns = zip(*batches, strict=True)
    ids = pa.concat_arrays([array.cast(pa.string()) for array in id_arrays])
    order = pc.sort_indices(ids)  # stable, so the stops of a trip stay in order
    starts, ends, centers, radii = (np.concatenate(arrays)[arrow.to_numpy(order)] for arrays in columns)
    within = radius.minimum
    if radius.follows_noise and len(radii):
        within = max(within, round(chord_to_arc(np.median(radii), planar)))
    places = assign_places(centers, within, planar)
    return [
        ids.take(order),
        *(arrow.from_numpy(times, arrow.TIME) for times in (starts, ends)),
        *map(arrow.from_numpy, from_cartesian(centers, planar).T),
        arrow.from_numpy(places),
        *(arrow.from_numpy(axis[places]) for axis in compute_place_centers(centers, places, planar).T),
    ], within


def _search_trips(radius: StopRadius, duration: float, batch: TrackBatch[tuple[Ints, Ints]]) -> _StopBatch:
    """Search a collection in which each trip is a whole timeline."""
    tracks = batch.tracks
    assert tracks.times is not None
    first, last, centers, radii = find_all_stops(tracks, radius, duration, batch.get_selected_rows())
    ids = batch.ids.take(arrow.from_numpy(tracks.offsets.searchsorted(first, "right") - 1))
    return _StopBatch(ids, tracks.times[first], tracks.times[last], centers, radii)


def _search_objects(
    snapshot: Snapshot, radius: StopRadius, duration: float, where: str | Flags | None
) -> list[_StopBatch]:
    """Search the whole timelines of the selected trips, and keep the stops listed under those trips."""
    index = snapshot.get_cached(timelines.build_object_index)
    is_selected = np.ones(len(index.parts), np.bool_)
    if where is not None:
        is_selected = np.append(
            np.asarray(snapshot.evaluate_filter(where)), np.zeros(len(index.held), np.bool_)
        )[index.parts]

    def search_batch(batch: timelines.PartBatch) -> _StopBatch:
        merged = timelines.merge_parts(batch, MAX_GAP_LENGTH * radius.minimum)
        times = np.asarray(merged.tracks.times)
        stops = find_all_stops(merged.tracks, radius, duration)
        parts = merged.find_parts(stops.first)
        is_listed = is_selected[parts]
        first, last, centers, radii = Stops._make(array[is_listed] for array in stops)
        ids = index.ids.take(arrow.from_numpy(parts[is_listed]))
        return _StopBatch(ids, times[first], times[last], centers, radii)

    with progress.track_task("Finding stops"):
        return list(map_ordered(search_batch, timelines.read_part_batches(snapshot, index, is_selected)))

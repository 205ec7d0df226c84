"""Reads the timeline of each object: all its fixes in time order, across its trips and files.

A timeline includes the valid fixes that splitting left out of all trips, so splitting changes no stop.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from contra_db.collection.cache import DataSource
from contra_db.collection.snapshot import Snapshot
from contra_db.geometry.coordinates import get_fix
from contra_db.geometry.tracks import (
    NO_TIME,
    Flags,
    Floats,
    Ints,
    TrackArrays,
    Tracks,
    compute_offsets,
    split_into_chunks,
)
from contra_db.geometry.vector import add_scaled_vector, compute_chord, subtract_vectors
from contra_db.ingest.fix_batch import compute_run_offsets, find_run_starts
from contra_db.ingest.segmentation import TripRules
from contra_db.jit import compiled, inline
from contra_db.jit.algorithms import bisect_right
from contra_db.queries.track_scan import build_shard_index, get_time_ranges
from contra_db.storage import arrow

_BATCH_FIXES = 200_000  # for one task
_READ_FIXES = 8_000_000  # from the file at once, since an object's trips may be anywhere in it


class ObjectIndex(NamedTuple):
    """The parts of all timelines, sorted by object and start time, with an object's held fixes last.

    A part is a trip with times, or the held fixes of one source id.
    """

    parts: Ints  # a trip's position, or the snapshot's length plus a row of `held`
    objects: Ints  # a code for each `object_id`
    point_counts: Ints
    ids: pa.Array  # `traj_id`, or `object_id` for held fixes
    held: Tracks


class PartBatch(NamedTuple):
    """All parts of some objects. `tracks` may be shared with other batches."""

    tracks: Tracks
    rows: Ints  # of the trips in `tracks`
    held: Tracks
    indices: Ints  # of the parts in the `ObjectIndex`
    objects: Ints
    is_trip: Flags


class Timelines(NamedTuple):
    tracks: Tracks
    part_offsets: Ints  # the range of each track's parts in the arrays below
    indices: Ints  # of the parts in the `ObjectIndex`
    start_times: Ints  # of the parts; the maximum integer for held fixes

    def find_parts(self, fixes: Ints) -> Ints:
        """Return, for each fix, the last trip of its timeline that starts no later, or else the first."""
        assert self.tracks.times is not None
        rows, times = self.tracks.offsets.searchsorted(fixes, "right") - 1, self.tracks.times[fixes]
        low, high = self.part_offsets[rows], self.part_offsets[rows + 1]
        while (high - low).max(initial=0) > 1:
            middle = (low + high) // 2
            has_started = self.start_times[middle] <= times
            low, high = np.where(has_started, middle, low), np.where(has_started, high, middle)
        return self.indices[low]


def has_split_timelines(snapshot: Snapshot) -> bool:
    """Return whether a timeline can differ from a trip. A trip that is its whole object has the same id."""
    return TripRules.from_settings(snapshot.settings).is_splitting or not snapshot.ids.equals(
        snapshot.object_ids
    )


def build_object_index(snapshot: Snapshot) -> ObjectIndex:
    held = snapshot.read_held_fixes()
    held_tracks = arrow.to_tracks(held["_x"], held["_y"], snapshot.settings.planar, held["_t"])
    held_ids = arrow.combine_chunks(held["object_id"]).cast(snapshot.ids.type)
    start_times, point_counts = (
        np.concatenate(
            [*(arrow.to_numpy(shard.get_column(name), NO_TIME) for shard in snapshot.shards), rest]
        )
        for name, rest in [
            ("start_time", np.full(len(held), np.iinfo(np.int64).max)),
            ("n_points", held_tracks.point_counts),
        ]
    )
    is_included = start_times != NO_TIME
    if (valid_mask := snapshot.evaluate_filter(None)) is not None:
        is_included[: len(snapshot)] &= valid_mask
    parts = np.flatnonzero(is_included)
    ids = pa.concat_arrays([snapshot.ids, held_ids]).take(arrow.from_numpy(parts))
    objects = arrow.to_numpy(pc.dictionary_encode(pa.concat_arrays([snapshot.object_ids, held_ids])).indices)
    keys = pa.record_batch(
        {"object": arrow.from_numpy(objects[parts]), "start": arrow.from_numpy(start_times[parts]), "id": ids}
    )
    order = pc.sort_indices(keys, [(name, "ascending") for name in keys.schema.names])
    parts = parts[arrow.to_numpy(order)]
    return ObjectIndex(parts, objects[parts], point_counts[parts], ids.take(order), held_tracks)


def read_part_batches(snapshot: Snapshot, index: ObjectIndex, is_selected: Flags) -> Iterator[PartBatch]:
    """Yield the parts of each object that has a part in `is_selected`."""
    is_in_memory = snapshot.choose_source(build_shard_index, get_time_ranges) is DataSource.MEMORY
    selected = np.flatnonzero(np.isin(index.objects, index.objects[is_selected]))
    for read_range in _split_by_object(index, selected, _READ_FIXES):
        parts = index.parts[selected[read_range]]
        is_trip, rows = parts < len(snapshot), parts
        if is_in_memory:
            tracks = snapshot.get_tracks()
        else:
            positions = np.sort(parts[is_trip])
            tracks, rows = snapshot.fetch_tracks_at(positions), positions.searchsorted(parts)
        for task in _split_by_object(index, selected[read_range], _BATCH_FIXES):
            indices, held = selected[read_range][task], parts[task][~is_trip[task]] - len(snapshot)
            trip_rows = rows[task][is_trip[task]]
            yield PartBatch(
                tracks, trip_rows, index.held.take(held), indices, index.objects[indices], is_trip[task]
            )


def _split_by_object(index: ObjectIndex, indices: Ints, fix_count: int) -> list[slice]:
    """Return ranges of `indices` that hold whole objects, with about `fix_count` fixes each."""
    part_offsets = compute_run_offsets(find_run_starts(index.objects[indices]))
    chunks = split_into_chunks(compute_offsets(index.point_counts[indices])[part_offsets], fix_count)
    return [slice(part_offsets[chunk.start], part_offsets[chunk.stop]) for chunk in chunks if len(indices)]


def merge_parts(batch: PartBatch, max_distance: float) -> Timelines:
    """Merge each object's parts by time.

    A trip that is over `max_distance` from a simultaneous trip of its object is another device, and is a
    timeline by itself.
    """
    tracks, is_trip = _copy_tracks(batch.tracks, batch.rows), batch.is_trip
    if not is_trip.all():
        rows = np.where(is_trip, is_trip.cumsum(), len(tracks) + (~is_trip).cumsum()) - 1
        tracks = Tracks.concatenate([tracks, batch.held]).take(rows)
    starts, ends = get_time_ranges(tracks)
    keys, indices = batch.objects, batch.indices
    overlaps = (keys[1:] == keys[:-1]) & (starts[1:] < ends[:-1]) & is_trip[1:]
    if overlaps.any():
        is_candidate = is_trip & np.isin(keys, keys[1:][overlaps])
        keys = _separate_devices(tracks.get_view(), keys, is_candidate, max_distance)
        order = np.argsort(keys, kind="stable")
        tracks, keys, indices, starts, ends, is_trip = (
            _copy_tracks(tracks, order),
            keys[order],
            indices[order],
            starts[order],
            ends[order],
            is_trip[order],
        )
    part_offsets = compute_run_offsets(find_run_starts(keys))
    offsets = tracks.offsets[part_offsets]
    assert tracks.times is not None
    if ((keys[1:] == keys[:-1]) & (starts[1:] < ends[:-1])).any() or not is_trip.all():
        fixes = [a + tracks.times[a:b].argsort(kind="stable") for a, b in pairwise(offsets.tolist())]
        tracks = tracks.take_points(np.concatenate(fixes), offsets)
    start_times = np.where(is_trip, starts, np.iinfo(np.int64).max)
    return Timelines(replace(tracks, offsets=offsets), part_offsets, indices, start_times)


def _copy_tracks(tracks: Tracks, rows: Ints) -> Tracks:
    """Like `Tracks.take`, but several times faster, since it builds no index of the fixes."""
    if tracks.times is None or tracks.after_pause is not None:
        return tracks.take(rows)
    offsets = compute_offsets(tracks.offsets[rows + 1] - tracks.offsets[rows])
    xy, times = np.empty((offsets[-1], 2)), np.empty(offsets[-1], np.int64)
    _copy_fixes(tracks.get_view(), rows, xy, times)
    return Tracks(xy, offsets, tracks.planar, times)


@compiled
def _copy_fixes(tracks: TrackArrays, rows: Ints, xy: Floats, times: Ints) -> None:
    count = 0
    for row in rows:
        for fix in range(tracks.offsets[row], tracks.offsets[row + 1]):
            xy[count, 0], xy[count, 1], times[count] = tracks.xy[fix, 0], tracks.xy[fix, 1], tracks.times[fix]
            count += 1


@compiled
def _separate_devices(tracks: TrackArrays, objects: Ints, is_candidate: Flags, max_distance: float) -> Ints:
    """Return `objects`, with a new code for each candidate trip that contradicts an earlier one."""
    keys, times, offsets, latest = objects.copy(), tracks.times, tracks.offsets, -1
    for trip in range(len(objects)):
        if not is_candidate[trip]:
            continue
        if latest < 0 or objects[latest] != objects[trip]:
            latest = trip
        elif _is_separated(tracks, latest, trip, max_distance):
            keys[trip] = -1 - trip
        elif times[offsets[trip + 1] - 1] > times[offsets[latest + 1] - 1]:
            latest = trip
    return keys


@inline
def _is_separated(tracks: TrackArrays, earlier: int, later: int, max_distance: float) -> bool:
    """Return whether most fixes of `later` in the overlap are over `max_distance` from `earlier`."""
    xy, times, planar, offsets = tracks.xy, tracks.times, tracks.planar, tracks.offsets
    last, balance = offsets[earlier + 1] - 1, 0
    for fix in range(offsets[later], offsets[later + 1]):
        if times[fix] >= times[last]:
            break
        after = bisect_right(times, times[fix], offsets[earlier], last)
        start = get_fix(xy, after - 1, planar)
        fraction = (times[fix] - times[after - 1]) / (times[after] - times[after - 1])
        expected = add_scaled_vector(start, subtract_vectors(get_fix(xy, after, planar), start), fraction)
        balance += 1 if compute_chord(expected, get_fix(xy, fix, planar)) > max_distance else -1
    return balance > 0

"""The scan of a collection's tracks. The cache policy decides whether memory or the file serves it."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from contra_db import progress
from contra_db.collection.cache import DataSource
from contra_db.collection.shard import Shard
from contra_db.collection.snapshot import Snapshot
from contra_db.concurrency import map_ordered, resolve_thread_count
from contra_db.geometry.tracks import NO_TIME, Flags, Floats, Ints, Tracks, compute_offsets, split_into_chunks
from contra_db.index.shard_reader import TIME_COLUMNS
from contra_db.storage import arrow
from contra_db.storage.connection import translate_errors
from contra_db.storage.statements import render_statement
lazy from contra_db.geometry.segment import compute_sagitta_bound

_BATCHES_PER_THREAD = 8
_MIN_BATCH_FIXES = 50_000  # from memory
_FILE_BATCH_FIXES = 200_000


class TimeWindow(NamedTuple):
    """Selects the trips with times that overlap [start, end] by at least `min_duration`, in microseconds."""

    start: int = NO_TIME + 1
    end: int = -(NO_TIME + 1)
    min_duration: int = 0


@dataclass(frozen=True)
class TrackBatch[Index]:
    """The tracks of one task: those in the range `rows` that are set in `mask`.

    From memory, `tracks` is a whole shard that several batches share, so that nothing is copied. `mask`,
    `ids`, `object_ids` and `positions` have one element per row of `tracks`.
    """

    tracks: Tracks
    index: Index  # the scan's `build_index(tracks)`
    rows: slice
    mask: Flags | None  # None selects all
    ids: pa.Array
    object_ids: pa.Array | None  # only if the scan has `with_object_ids`
    positions: Ints  # in the snapshot

    def get_selected_rows(self) -> Ints:
        rows = np.arange(self.rows.start, self.rows.stop)
        return rows if self.mask is None else rows[self.mask[self.rows]]


def get_time_ranges(tracks: Tracks) -> tuple[Ints, Ints]:
    """Return the first and last time of each track. This is the index of a scan that needs no other."""
    assert tracks.times is not None
    return tracks.times[tracks.offsets[:-1]], tracks.times[tracks.offsets[1:] - 1]


def make_time_array(times: Ints) -> pa.Array:
    """Convert microseconds to an Arrow timestamp array, with NULL for NO_TIME."""
    return arrow.from_numpy(times, arrow.TIME, times != NO_TIME)


def build_shard_index[Index](shard: Shard, build_index: Callable[[Tracks], Index]) -> Index:
    """The cache factory of every scan."""
    return build_index(shard.get_tracks())


def _list_positions(snapshot: Snapshot) -> Ints:
    return np.arange(len(snapshot))


class TrackScan[Index]:
    """The trips that one request reads. Create it once per request: that counts towards the cache policy.

    `build_index` derives a search structure from tracks. It must be a module-level function, since it is
    also the cache key. Memory keeps its result for each shard; the file path calls it for each batch and
    keeps nothing. `where` is an SQL condition or a mask of positions, and deleted trips are never selected.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        build_index: Callable[[Tracks], Index],
        where: str | Flags | None = None,
        time_window: TimeWindow | None = None,
        with_object_ids: bool = False,
    ) -> None:
        self.snapshot, self.source = snapshot, snapshot.choose_source(build_shard_index, build_index)
        self._build_index, self._time_window, self._with_object_ids = (
            build_index,
            time_window,
            with_object_ids,
        )
        self._mask = (
            None if where is None and self.source is DataSource.FILE else snapshot.evaluate_filter(where)
        )

    def __iter__(self) -> Iterator[TrackBatch[Index]]:
        return self.map_batches(lambda batch: batch, "Reading the tracks")

    def map_batches[R](
        self,
        function: Callable[[TrackBatch[Index]], R],
        description: str,
        box: tuple[Floats, Floats] | None = None,
    ) -> Iterator[R]:
        """Yield `function(batch)` for every batch. It runs on the thread pool, and must not run SQL.

        The order of the trips depends on the source. `box` is a Cartesian (low, high) hint, which may be
        inverted: the scan may skip a trip whose box lies below `low` or above `high` on any axis. Consume
        the whole iterator before running other SQL; it ends with VersionChanged after a concurrent write.
        """
        if self.source is DataSource.MEMORY:
            batches = list(self._split_shards())
            with progress.track_task(description, len(batches)) as advance:
                for result in map_ordered(function, batches):
                    yield result
                    advance(1)
            return
        columns = f"traj_id, _place, _x, _y, {TIME_COLUMNS}" + ", object_id" * self._with_object_ids
        with progress.track_task(description), self._open_reader(columns, box) as reader:
            yield from map_ordered(
                lambda records: function(self._decode_batch(records)), _split_by_fixes(reader)
            )

    def count_fixes(self) -> int:
        """Return the number of fixes of the selected trips."""
        if self.source is DataSource.MEMORY:
            selections = ((batch.tracks.offsets, batch.get_selected_rows()) for batch in self._split_shards())
            return sum(int((offsets[rows + 1] - offsets[rows]).sum()) for offsets, rows in selections)
        with self._open_reader("coalesce(sum(n_points), 0)::BIGINT", None) as reader:
            return reader.read_all()[0][0].as_py()

    def _split_shards(self) -> Iterator[TrackBatch[Index]]:
        snapshot = self.snapshot
        for shard in snapshot.shards:
            tracks, index = shard.get_tracks(), shard.get_cached(build_shard_index, self._build_index)
            mask = None if self._mask is None else self._mask[shard.positions]
            if window := self._time_window:
                starts, ends = shard.get_cached(build_shard_index, get_time_ranges)
                is_active = (
                    np.minimum(ends, window.end) >= np.maximum(starts, window.start) + window.min_duration
                )
                mask = is_active & (starts != NO_TIME) & (True if mask is None else mask)
            ids, positions = (
                snapshot.ids[shard.positions],
                snapshot.get_cached(_list_positions)[shard.positions],
            )
            object_ids = snapshot.object_ids[shard.positions] if self._with_object_ids else None
            fix_count = max(
                len(tracks.xy) // (_BATCHES_PER_THREAD * resolve_thread_count()), _MIN_BATCH_FIXES
            )
            for rows in split_into_chunks(tracks.offsets, fix_count):
                yield TrackBatch(tracks, index, rows, mask, ids, object_ids, positions)

    @contextmanager
    def _open_reader(self, columns: str, box: tuple[Floats, Floats] | None) -> Iterator[pa.RecordBatchReader]:
        snapshot, conditions = self.snapshot, []
        shards = snapshot.shards  # read now: `convert_slots` needs them on threads that must not run SQL
        values: dict[str, object] = {"version": snapshot.settings.version}
        if box is not None:
            sagitta_factor = compute_sagitta_bound(1.0, snapshot.settings.planar)
            values |= {"low": box[0].tolist(), "high": box[1].tolist(), "sagitta_factor": sagitta_factor}
            conditions.append(render_statement("track_scan.box_condition"))
        if self._time_window:
            values |= self._time_window._asdict()
            conditions.append(render_statement("track_scan.time_condition"))
        with translate_errors(), ExitStack() as stack:
            if self._mask is not None:
                slots = [shard.first_slot + np.flatnonzero(self._mask[shard.positions]) for shard in shards]
                table = pa.table({"slot": arrow.from_numpy(np.concatenate([np.empty(0, np.int64), *slots]))})
                stack.enter_context(snapshot.store.register_table("_contra_scan_slots", table))
                conditions.append(render_statement("track_scan.mask_condition"))
            yield snapshot.store.fetch_batches(
                "track_scan.tracks", values, columns=columns, conditions="\n".join(conditions)
            )
        snapshot.check_version(None)

    def _decode_batch(self, records: pa.RecordBatch) -> TrackBatch[Index]:
        tracks = arrow.decode_trips(records, self.snapshot.settings.planar)
        positions = self.snapshot.convert_slots(records["_place"])
        object_ids = records["object_id"] if self._with_object_ids else None
        index, rows = self._build_index(tracks), slice(0, len(tracks))
        return TrackBatch(tracks, index, rows, None, records["traj_id"], object_ids, positions)


def _split_by_fixes(reader: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
    """Split record batches by fix count, so that a few long trips also keep all threads busy."""
    for records in reader:
        offsets = compute_offsets(arrow.get_list_lengths(records["_x"]))
        yield from (records[rows] for rows in split_into_chunks(offsets, _FILE_BATCH_FIXES))

"""The two representations of a batch of fixes, and helpers for runs of equal keys in sorted arrays.

A `RowBatch` holds every column in input order and is never reordered. A `FixBatch` holds only the arrays that
sorting, merging and splitting need, and refers to its rows by index, so every other column follows its fix.
"""

from dataclasses import dataclass, field, fields
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from contra_db.geometry.tracks import NO_TIME, Flags, Floats, Ints
from contra_db.jit import compiled
from contra_db.storage import arrow

STORED_IN_TRIP, STORED_AS_REJECT = -1, -2  # the `source` of a fix from an earlier load


@dataclass
class FixBatch:
    """Valid fixes as parallel arrays of 8-byte elements. Element i of every array describes fix i."""

    track: Ints  # an index into `RowBatch.ids`
    t: Ints  # microseconds, or NO_TIME
    order: Floats  # the value of the sequence column, or infinity
    tie: Ints  # the rank among its file's fixes of equal time and order; without times, the rank in its track
    x: Floats
    y: Floats
    source: Ints  # a file index or a STORED_ constant; for duplicates, that of the first in track order
    row: Ints  # an index into `RowBatch.rows`; for duplicates, the stored row if there is one
    latest_row: Ints  # the new row that duplicates a stored fix, or else `row`

    @classmethod
    def from_table(cls, table: pa.Table, tracks: Ints, ties: Ints, sources: Ints, first_row: int = 0) -> Self:
        t, order = arrow.to_numpy(table["_t"], NO_TIME), arrow.to_numpy(table["_order"], np.inf)
        x, y = arrow.to_numpy(table["_x"]), arrow.to_numpy(table["_y"])
        rows = first_row + np.arange(len(table))
        return cls(tracks, t, order, ties, x, y, sources, rows, rows.copy())

    @property
    def arrays(self) -> list[NDArray]:
        return [getattr(self, array_field.name) for array_field in fields(self)]

    @property
    def has_time(self) -> Flags:
        return self.t != NO_TIME

    def compute_offsets(self) -> Ints:
        """Return the index of each track's first fix, followed by the fix count."""
        return compute_run_offsets(find_run_starts(self.track))

    def sort_by_time(self) -> Self:
        """Return the fixes ordered by track and time. The sort is stable."""
        track_steps = np.diff(self.track)
        if ((track_steps > 0) | ((track_steps == 0) & (self.t[1:] >= self.t[:-1]))).all():
            return self
        return self[argsort_by_keys(self.track, self.t)]

    def __len__(self) -> int:
        return len(self.t)

    def __getitem__(self, selection: Ints | Flags) -> Self:
        """Select by indices or by a mask. A mask that selects every fix returns this batch, not a copy."""
        if selection.dtype == np.bool_ and selection.all():
            return self
        return type(self)(*(array[selection] for array in self.arrays))

    def partition(self, mask: Flags) -> tuple[Self, Self]:
        """Return the fixes in `mask`, and the others, which overwrite this batch, since copying is slow."""
        selected = self[np.flatnonzero(mask)]
        if not len(selected):
            return selected, self
        return selected, type(self)(
            *(array[: _compact_array(array.view(np.int64), mask)] for array in self.arrays)
        )

    def __add__(self, other: Self) -> Self:
        return type(self)(*map(np.append, self.arrays, other.arrays, strict=True))


@compiled
def _compact_array(values: Ints, is_dropped: Flags) -> int:
    """Move the remaining values to the front, and return their count."""
    count = np.uint64(0)  # unsigned, which avoids numba's check for a negative index
    for index in range(len(values)):
        values[count] = values[index]
        count += np.uint64(not is_dropped[index])
    return int(count)


@dataclass
class RowBatch:
    """All rows of some ids: first the `new_count` rows of this load, then one row for each stored fix."""

    ids: pa.Array
    rows: pa.Table  # has `_path`, `_row` and the attribute columns
    new_count: int
    # One element for each row; 0 for new rows. The breaks are described in `trip_breaks`.
    stored_rowid: Ints = field(init=False)  # the `rowid` of the fix's trip, or of its reject
    is_stored_in_trip: Flags = field(init=False)
    break_before: Ints = field(init=False)
    break_after: Flags = field(init=False)

    def __post_init__(self) -> None:
        self.stored_rowid, self.break_before = np.zeros((2, self.new_count), np.int64)
        self.is_stored_in_trip, self.break_after = np.zeros((2, self.new_count), np.bool_)

    def append_stored(self, stored: pa.Table, attribute_names: list[str]) -> FixBatch:
        """Append the result of `ingest_write.stored_fixes`, and return its fixes."""
        rows = stored.select(["_path", "_row", *attribute_names])
        if self.new_count:  # two connections can map one SQL type to different Arrow types
            rows = rows.cast(pa.schema([self.rows.schema.field(name) for name in rows.column_names]))
            rows = pa.concat_tables([self.rows, rows], promote_options="default")
        self.rows = rows
        is_in_trip = arrow.to_numpy(stored["_is_in_trip"]) > 0
        self.is_stored_in_trip = np.append(self.is_stored_in_trip, is_in_trip)
        self.stored_rowid = np.append(self.stored_rowid, arrow.to_numpy(stored["_rowid"]))
        self.break_before = np.append(self.break_before, arrow.to_numpy(stored["_break_before"]))
        self.break_after = np.append(self.break_after, arrow.get_validity_mask(stored["_break_after"]))
        sources = np.where(is_in_trip, STORED_IN_TRIP, STORED_AS_REJECT)
        tracks, ties = arrow.to_numpy(stored["_track"]), arrow.to_numpy(stored["_tie"])
        return FixBatch.from_table(stored, tracks, ties, sources, self.new_count)

    def take_values(self, column_name: str, row_indices: Ints) -> pa.Array:
        return arrow.combine_chunks(self.rows[column_name].take(arrow.from_numpy(row_indices)))

    def replace_column(self, column_name: str, values: pa.Array) -> None:
        self.rows = self.rows.set_column(self.rows.schema.get_field_index(column_name), column_name, values)

    def take_ids(self, tracks: Ints) -> pa.Array:
        return self.ids.take(arrow.from_numpy(tracks))

    def make_track_mask(self, tracks: Ints) -> Flags:
        """Return, for each element of `ids`, whether its index occurs in `tracks`."""
        return np.bincount(tracks, minlength=len(self.ids)) > 0


def find_run_starts(*keys: NDArray) -> Flags:
    """Flag the first element, and each element that differs from its predecessor in any key."""
    is_start = np.zeros(len(keys[0]), np.bool_)
    is_start[:1] = True
    for key in keys:
        is_start[1:] |= key[1:] != key[:-1]
    return is_start


def compute_run_offsets(is_start: Flags) -> Ints:
    """Return the index of each run's first element, followed by the element count."""
    return np.append(np.flatnonzero(is_start), len(is_start))


def compute_run_lengths(is_start: Flags) -> Ints:
    """Return, for each element, the length of its run."""
    lengths = np.diff(compute_run_offsets(is_start))
    return np.repeat(lengths, lengths)


def compute_run_ranks(is_start: Flags) -> Ints:
    """Return, for each element, its 0-based index within its run."""
    indices = np.arange(len(is_start))
    return indices - np.maximum.accumulate(indices * is_start)


def argsort_by_keys(*keys: NDArray) -> Ints:
    """Sort stably, with the first key most significant. Arrow compares a later key only within ties."""
    batch = pa.record_batch({str(index): arrow.from_numpy(key) for index, key in enumerate(keys)})
    return arrow.to_numpy(pc.sort_indices(batch, [(name, "ascending") for name in batch.schema.names]))

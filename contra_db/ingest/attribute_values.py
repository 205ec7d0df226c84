"""Chooses each fix's attribute values among its duplicates, and packs them (see `storage.fix_values`)."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from contra_db.geometry.tracks import Flags, Ints, compute_offsets
from contra_db.ingest.fix_batch import FixBatch, RowBatch, find_run_starts
from contra_db.storage import arrow
from contra_db.storage.fix_values import LIST_PREFIX, PAUSE_ATTRIBUTE


def merge_values(batch: RowBatch, name: str, rows: Ints, duplicate_rows: Ints) -> Ints:
    """Give each of `rows` the first value of the attribute `name` among its duplicates that is not NULL.

    The two arrays are parallel, equal `rows` are contiguous, and duplicates are in order of priority.
    Returns the rows whose value has changed.
    """
    has_value = arrow.get_validity_mask(batch.rows[name])[duplicate_rows]
    return copy_values(batch, name, rows[has_value], duplicate_rows[has_value])


def copy_values(batch: RowBatch, name: str, rows: Ints, source_rows: Ints) -> Ints:
    """Copy the attribute `name` to each of `rows` from its first source row. Return the rows that changed."""
    is_selected = find_run_starts(rows) & (rows != source_rows)
    rows, source_rows = rows[is_selected], source_rows[is_selected]
    pairs = batch.take_values(name, np.column_stack([rows, source_rows]).ravel())
    is_different = _find_value_changes(pairs)[1::2]
    if is_different.any():
        indices = np.arange(len(batch.rows))
        indices[rows] = source_rows
        batch.replace_column(name, batch.take_values(name, indices))
    return rows[is_different]


def pack_values(name: str, values: pa.Array, offsets: Ints) -> dict[str, pa.Array]:
    """Return the two columns of the attribute `name` for trips. `values` has an element for each fix."""
    starts, counts = offsets[:-1], np.diff(offsets)
    is_change = _find_value_changes(values)
    is_change[starts] = False
    is_varying = np.logical_or.reduceat(is_change, starts)
    first_indices = starts
    if 0 < values.null_count < len(values):
        indices = np.where(arrow.get_validity_mask(values), np.arange(len(values)), len(values))
        first_indices = np.minimum.reduceat(indices, starts)
        first_indices = np.where(first_indices < len(values), first_indices, starts)
    first_values = values.take(arrow.from_numpy(first_indices))
    if not is_varying.all():
        values = values.filter(arrow.from_numpy(np.repeat(is_varying, counts)))
    if pa.types.is_string(values.type):  # the text of one shard can exceed 32-bit offsets
        values = values.cast(pa.large_string())
    lists = arrow.make_list_array(compute_offsets(counts * is_varying), values, is_varying)
    return {name: first_values, LIST_PREFIX + name: lists}


def move_pauses(batch: RowBatch, fixes: FixBatch, is_invalid: Flags) -> None:
    """Move the pause before each invalid fix to the next valid fix of the same track and file."""
    has_pause = arrow.get_validity_mask(batch.rows[PAUSE_ATTRIBUTE])
    if not (has_pause[fixes.row] & is_invalid).any():
        return
    order = np.lexsort((arrow.to_numpy(batch.rows["_place"])[fixes.row], fixes.source, fixes.track))
    fixes, is_valid = fixes[order], ~is_invalid[order]
    valid, pause_counts = fixes[is_valid], has_pause[fixes.row].cumsum()
    is_first = find_run_starts(fixes.track, fixes.source)
    earlier_counts = np.maximum.accumulate((pause_counts - has_pause[fixes.row]) * is_first)[is_valid]
    previous_counts = np.append(0, pause_counts[is_valid])[:-1]
    has_pause = has_pause.copy()
    has_pause[valid.row] = pause_counts[is_valid] > np.maximum(earlier_counts, previous_counts)
    batch.replace_column(PAUSE_ATTRIBUTE, arrow.from_numpy(has_pause, valid=has_pause))


def count_pauses(batch: RowBatch, fixes: FixBatch) -> Ints:
    """Return, for the row of each fix, the number of pauses before that fix in `fixes`."""
    pause_counts = np.zeros(len(batch.rows), np.int64)
    pause_counts[fixes.row] = arrow.get_validity_mask(batch.rows[PAUSE_ATTRIBUTE])[fixes.row].cumsum()
    return pause_counts


def pack_pauses(pause_counts: Ints, offsets: Ints) -> pa.Array:
    """Return the column `_pauses` for trips. `pause_counts` has an element for each of their fixes."""
    is_pause = np.diff(pause_counts, append=0) > 0
    is_pause[offsets[1:] - 1] = False
    steps = np.flatnonzero(is_pause)
    pause_offsets = steps.searchsorted(offsets)
    counts = np.diff(pause_offsets)
    return arrow.make_list_array(
        pause_offsets, arrow.from_numpy(steps - np.repeat(offsets[:-1], counts)), counts > 0
    )


def _find_value_changes(values: pa.Array) -> Flags:
    """Flag each element that differs from its predecessor. NULL equals NULL, and NaN equals NaN."""
    if isinstance(values, pa.ExtensionArray):
        values = values.storage
    is_change = np.zeros(len(values), np.bool_)
    if pa.types.is_primitive(values.type) and values.type.bit_width == 64 and not values.null_count:
        bits = np.frombuffer(values.buffers()[1] or b"", np.int64, len(values), 8 * values.offset)
        is_change[1:] = bits[1:] != bits[:-1]  # ten times faster than encoding runs of length 1
    elif "union<" in str(values.type):  # Arrow cannot compare these
        is_change[1:] = True
    else:
        is_change[arrow.to_numpy(pc.run_end_encode(values).run_ends)[:-1]] = True
    return is_change

"""Binary search for ids in an Arrow string array, without converting it to Python strings."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from contra_db.geometry.tracks import Flags, Ints
from contra_db.jit import as_readonly, compiled, inline_no_refcount
from contra_db.jit.algorithms import bisect_predicate

type StringBuffers = tuple[NDArray[np.uint8], NDArray[np.integer]]  # UTF-8 bytes, and offsets into them


def find_rows(ids: pa.Array, id_order: Ints, valid_mask: Flags | None, targets: pa.Array) -> Ints:
    """Return the valid row of `ids` that equals each target, or -1. `id_order` sorts `ids`."""
    valid_mask = np.empty(0, np.bool_) if valid_mask is None else valid_mask
    return _find_rows(_get_buffers(ids), id_order, valid_mask, _get_buffers(targets))


def _get_buffers(strings: pa.Array) -> StringBuffers:
    _, offset_buffer, data = strings.buffers()
    dtype: type[np.integer] = np.int64 if pa.types.is_large_string(strings.type) else np.int32
    offsets = np.frombuffer(offset_buffer, dtype)[strings.offset :][: len(strings) + 1]
    return as_readonly(np.frombuffer(data or b"", np.uint8)), as_readonly(offsets)


@inline_no_refcount
def _compare_strings(a: StringBuffers, a_row: int, b: StringBuffers, b_row: int) -> int:
    """Return a negative number if the string of `a` sorts first, 0 if they are equal, else a positive one."""
    (a_bytes, a_offsets), (b_bytes, b_offsets) = a, b
    a_start, b_start = a_offsets[a_row], b_offsets[b_row]
    a_size, b_size = a_offsets[a_row + 1] - a_start, b_offsets[b_row + 1] - b_start
    for index in range(min(a_size, b_size)):
        if a_bytes[a_start + index] != b_bytes[b_start + index]:
            return -1 if a_bytes[a_start + index] < b_bytes[b_start + index] else 1
    return a_size - b_size


@inline_no_refcount
def _is_at_least(index: int, ids: StringBuffers, id_order: Ints, targets: StringBuffers, target: int) -> bool:
    return _compare_strings(ids, id_order[index], targets, target) >= 0


@compiled
def _find_rows(ids: StringBuffers, id_order: Ints, valid_mask: Flags, targets: StringBuffers) -> Ints:
    rows = np.full(len(targets[1]) - 1, -1)
    for target in range(len(rows)):
        start = bisect_predicate(_is_at_least, (ids, id_order, targets, target), 0, len(id_order))
        for row in id_order[start:]:  # deleted rows can repeat the id
            if _compare_strings(ids, row, targets, target):
                break
            if not len(valid_mask) or valid_mask[row]:
                rows[target] = row
                break
    return rows

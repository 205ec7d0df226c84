"""Conversion between Arrow columns and NumPy arrays.

These functions read and wrap buffers directly, because pyarrow's own conversions import pandas, which doubles
the run time of a small search.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from contra_db.geometry.tracks import NO_TIME, Flags, Ints, Tracks, compute_offsets

type Column = pa.Array | pa.ChunkedArray

TIME = pa.timestamp("us")


def combine_chunks(column: Column) -> pa.Array:
    """Return `column` as one contiguous array."""
    if not isinstance(column, pa.ChunkedArray):
        return column
    if column.num_chunks == 0:  # pyarrow's method would import pandas
        return pa.nulls(0, column.type)
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def remove_view_types[Data: (pa.Array, pa.Table, pa.RecordBatch, pa.RecordBatchReader)](data: Data) -> Data:
    """Convert string, binary and list views, which DuckDB can be configured to return, to the plain types."""
    if isinstance(data, pa.Table | pa.RecordBatch | pa.RecordBatchReader):
        if not any("_view" in str(data_type) for data_type in data.schema.types):
            return data
        if isinstance(data, pa.RecordBatchReader):
            schema = remove_view_types(pa.Table.from_batches([], data.schema)).schema
            return pa.RecordBatchReader.from_batches(schema, map(remove_view_types, data))
        arrays = [remove_view_types(combine_chunks(column)) for column in data.columns]
        fields = [field.with_type(array.type) for field, array in zip(data.schema, arrays, strict=True)]
        return type(data).from_arrays(arrays, schema=pa.schema(fields))
    if "_view" not in str(data.type):
        return data
    if pa.types.is_list_view(data.type) or pa.types.is_large_list_view(data.type):  # pyarrow's cast is faulty
        offsets = compute_offsets(to_numpy(data.value_lengths()))
        return make_list_array(offsets, remove_view_types(data.flatten()), get_validity_mask(data))
    if pa.types.is_struct(data.type):
        fields = [remove_view_types(field) for field in data.flatten()]
        return pa.StructArray.from_arrays(fields, data.type.names, mask=data.is_null())
    plain_types = {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}
    return data.cast(plain_types[data.type]) if data.type in plain_types else data


def to_numpy(column: Column, null: float = 0) -> NDArray[Any]:
    """Copy floats to float64, or integers and timestamps to int64. NULL becomes `null`."""
    array = combine_chunks(column)
    dtype = np.dtype(f"{'f' if pa.types.is_floating(array.type) else 'i'}{array.type.byte_width}")
    values = np.frombuffer(array.buffers()[1] or b"", dtype, len(array), array.offset * dtype.itemsize)
    values = values.astype(np.float64 if dtype.kind == "f" else np.int64)
    if array.null_count:
        values[~get_validity_mask(array)] = null
    return values


def get_validity_mask(column: Column) -> Flags:
    """Return True for each value that is not NULL."""
    array = combine_chunks(column)
    if array.null_count in (0, len(array)):
        return np.full(len(array), array.null_count == 0)
    bits = np.unpackbits(np.frombuffer(array.buffers()[0], np.uint8), bitorder="little")
    return bits[array.offset : array.offset + len(array)].view(np.bool_)


def from_numpy(values: Any, data_type: pa.DataType | None = None, valid: Flags | None = None) -> pa.Array:
    """Wrap numbers or booleans. `data_type` must have their width; values are NULL where `valid` is False."""
    values = np.ascontiguousarray(values)
    data = _pack_bits(values) if values.dtype == np.bool_ else pa.py_buffer(values)
    data_type = data_type or pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(data_type, len(values), [_make_validity_buffer(valid), data])


def make_list_array(offsets: Ints, values: pa.Array, valid: Flags | None = None) -> pa.Array:
    """Return the array whose row i is the list `values[offsets[i]:offsets[i + 1]]`."""
    buffers = [_make_validity_buffer(valid), pa.py_buffer(np.ascontiguousarray(offsets))]
    return pa.Array.from_buffers(pa.large_list(values.type), len(offsets) - 1, buffers, children=[values])


def from_matrix(matrix: NDArray[Any]) -> pa.Array:
    """Wrap a two-dimensional array as a column of fixed-size lists."""
    return pa.FixedSizeListArray.from_arrays(from_numpy(matrix.ravel()), matrix.shape[1])


def to_matrix(column: Column, dtype: DTypeLike) -> NDArray[Any]:
    """View a column of fixed-size lists as a two-dimensional array, without a copy."""
    values = combine_chunks(column).flatten()
    flat = np.frombuffer(values.buffers()[1] or b"", dtype)[values.offset :][: len(values)]
    return flat.reshape(len(column), column.type.list_size)


def _make_validity_buffer(valid: Flags | None) -> pa.Buffer | None:
    return None if valid is None or valid.all() else _pack_bits(valid)


def _pack_bits(mask: Flags) -> pa.Buffer:
    return pa.py_buffer(np.packbits(mask, bitorder="little"))


def make_string_array(values: Sequence[str]) -> pa.Array:
    return make_binary_array([value.encode() for value in values]).view(pa.string())


def make_binary_array(values: Sequence[bytes]) -> pa.Array:
    offsets = compute_offsets([len(value) for value in values]).astype(np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(values))]
    return pa.Array.from_buffers(pa.binary(), len(values), buffers)


def get_list_lengths(column: Column) -> Ints:
    return np.diff(to_numpy(combine_chunks(column).offsets))


def flatten_lists(column: Column, null: float = 0) -> NDArray[Any]:
    """Concatenate the values of all lists, converted as by `to_numpy`."""
    array = combine_chunks(column)
    offsets = to_numpy(array.offsets)
    return to_numpy(array.values[offsets[0] : offsets[-1]], null)


def to_tracks(
    x: Column, y: Column, planar: bool, t: Column | None = None, pauses: Column | None = None
) -> Tracks:
    """Convert list columns of coordinates, and optionally of times and paused steps, to one track per row."""
    xy = np.column_stack([flatten_lists(x), flatten_lists(y)])
    times = None if t is None else flatten_lists(t, NO_TIME)
    offsets, after_pause = compute_offsets(get_list_lengths(x)), None
    if pauses is not None and pauses.null_count < len(pauses):
        step_lists, after_pause = combine_chunks(pauses), np.zeros(len(xy), np.bool_)
        first_fixes = np.repeat(offsets[:-1], to_numpy(step_lists.value_lengths()))
        after_pause[first_fixes + to_numpy(step_lists.flatten()) + 1] = True
    return Tracks(xy, offsets, planar, times, after_pause)


def decode_trips(trips: pa.Table | pa.RecordBatch, planar: bool) -> Tracks:
    """Convert rows of `_contra_trips` with `_x` and `_y`, and with `_t` and `_pauses` if they are present."""
    times, pauses = (trips[name] if name in trips.schema.names else None for name in ("_t", "_pauses"))
    return to_tracks(trips["_x"], trips["_y"], planar, times, pauses)

"""Parse a SQL column of GEOMETRY values, a batch at a time."""

import re
from itertools import pairwise

import numpy as np
import pyarrow as pa

from contra_db.collection.snapshot import Snapshot
from contra_db.geometry.tracks import Floats, compute_offsets
from contra_db.queries.query_parser import parse_query
lazy from contra_db.geometry.crs import transform_query

_POINT, _LINESTRING = 1, 2  # WKB type codes, to which Z adds 1000, M 2000 and both 3000
_DIMENSION_COUNTS = np.array([2, 3, 3, 4])
_TYPE_OFFSET, _COUNT_OFFSET, _LINE_HEADER_SIZE = 1, 5, 9  # in bytes; a point has no count
_TYPE_PATTERN = re.compile(r"GEOMETRY\('(.*)'\)", re.DOTALL)


def parse_geometries(
    snapshot: Snapshot, wkb: pa.Array, sql_type: str, planar: bool | None = None
) -> list[Floats]:
    """Return the n x 2 points of each value of `ST_AsWKB`, which writes little-endian ISO WKB.

    If `sql_type` declares a CRS, they are transformed to that of the collection, unless `planar` overrides
    its kind of coordinates. They are not validated.
    """
    lines = _decode_simple_geometries(wkb)
    points = [
        np.reshape(parse_query(snapshot, wkb[row].as_py()), (-1, 2)) if line is None else line
        for row, line in enumerate(lines)
    ]
    settings, match = snapshot.settings, _TYPE_PATTERN.fullmatch(sql_type)
    if not (match and points) or planar not in (None, settings.planar):
        return points
    if (crs := match[1].replace("''", "'")) == "OGC:CRS84" and not settings.planar:
        return points
    xy = transform_query(np.concatenate(points), crs, settings.planar, settings.crs)
    return np.split(xy, compute_offsets(list(map(len, points)))[1:-1])


def _decode_simple_geometries(wkb: pa.Array) -> list[Floats | None]:
    """Decode points and lines. Any other geometry gives None."""
    if not len(wkb):
        return []
    _, offset_buffer, data = (wkb := wkb.cast(pa.large_binary())).buffers()
    starts = np.frombuffer(offset_buffer, np.int64, len(wkb), 8 * wkb.offset)

    def make_unaligned_view(dtype: str) -> np.ndarray:
        """Return the array whose element i is the value that starts at byte i."""
        return np.ndarray(len(data) - np.dtype(dtype).itemsize + 1, dtype, data, strides=(1,))

    integers = make_unaligned_view("<u4")
    variants, types = np.divmod(integers[starts + _TYPE_OFFSET], 1000)
    is_line, strides = types == _LINESTRING, 8 * _DIMENSION_COUNTS[variants]
    counts = np.where(is_line, integers[starts + _COUNT_OFFSET], types == _POINT)
    offsets = compute_offsets(counts)
    first_bytes = starts + np.where(is_line, _LINE_HEADER_SIZE, _COUNT_OFFSET) - offsets[:-1] * strides
    x_bytes = first_bytes.repeat(counts) + np.arange(offsets[-1]) * strides.repeat(counts)
    xy = np.column_stack([make_unaligned_view("<f8")[x_bytes + shift] for shift in (0, 8)])
    return [xy[start:end] if start < end else None for start, end in pairwise(offsets.tolist())]

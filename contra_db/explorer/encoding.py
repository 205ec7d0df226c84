"""Encodes geometries and values for the page. Values are sent as text, so that none loses digits."""

import base64
import struct
from collections.abc import Iterable
from datetime import datetime
from typing import Any

import numpy as np

from contra_db.geometry.tracks import Floats, Ints, Tracks, compute_offsets
from contra_db.plotting.projection import ProjectedTracks
from contra_db.plotting.scene import escape_text

type Json = dict[str, Any]

_POINT, _LINESTRING = 1, 2  # WKB type codes


def decode_geometries(geometries: Iterable[bytes | None], planar: bool) -> tuple[Tracks, Ints]:
    """Invert `encode_wkb`. Return a track for each part of a geometry, and the row of each part."""
    parts = [(row, xy) for row, wkb in enumerate(geometries) if wkb for xy in _decode_parts(wkb)]
    points = np.concatenate([np.empty((0, 2)), *(xy for _, xy in parts)])
    tracks = Tracks(points, compute_offsets([len(xy) for _, xy in parts]), planar)
    return tracks, np.array([row for row, _ in parts], np.int64)


def _decode_parts(wkb: bytes) -> list[Floats]:
    parts, offset = [], 0
    while offset < len(wkb):
        (type_code,) = struct.unpack_from("<I", wkb, offset + 1)
        count = 1 if type_code == _POINT else struct.unpack_from("<I", wkb, offset + 5)[0]
        offset += 5 if type_code == _POINT else 9
        if type_code in (_POINT, _LINESTRING):  # the parts of a MULTILINESTRING follow its header
            parts.append(np.frombuffer(wkb, "<f8", 2 * count, offset).reshape(-1, 2))
            offset += 16 * count
    return parts


def encode_lines(lines: ProjectedTracks, rows: Ints | None = None) -> Json:
    """Encode `lines` in flat arrays, which is much faster than Bokeh's message for each line.

    `rows` holds the result row of each track.
    """
    x, y = (base64.b64encode(axis.astype("<f8").tobytes()).decode() for axis in lines.xy.T)
    line_rows = lines.track_indices if rows is None else rows[lines.track_indices]
    return {"x": x, "y": y, "offsets": lines.offsets.tolist(), "rows": line_rows.tolist()}


def format_value(value: object, digits: int = 15) -> str:
    """Format a value of a table. `digits` limits the significant digits of a float's fraction."""
    match value:
        case None:
            return ""
        case bool():
            return str(value).lower()
        case float():
            return f"{value:.0f}" if 10**digits <= abs(value) < 1e15 else f"{value:.{digits}g}"
        case datetime():
            return value.isoformat(" ", "seconds")
    return escape_text(str(value))

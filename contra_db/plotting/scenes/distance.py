"""Two trips and, under Contra, the feature cells that determine their distance."""

import math
from typing import Any

import numpy as np

from contra_db.collection.snapshot import Snapshot
from contra_db.geometry import EARTH_RADIUS
from contra_db.geometry.tracks import Floats, Ints, Tracks
from contra_db.measures.contra.grid import compute_strip_width
from contra_db.measures.contra.tiles import LEVEL_SHIFT, ROW_SHIFT, TILE_BIAS, Tiles
from contra_db.plotting.scene import Cells, Scene, format_distance
from contra_db.plotting.scenes.layers import make_track_layers
from contra_db.queries.distance import Distance
from contra_db.queries.query_parser import is_id, parse_id, resolve_track
from contra_db.queries.request import Result

_MAX_CELLS = 200_000
_CORNERS = np.array([(0, 0), (1, 0), (1, 1), (0, 1)])


def build_distance_scene(snapshot: Snapshot, request: Distance, result: Result) -> Scene:
    a, b = result.details
    distance = result.table[0][0].as_py()
    names = [
        parse_id(query) if is_id(query) else name for name, query in (("the first", a), ("the second", b))
    ]
    tracks = Tracks.from_arrays(
        [resolve_track(snapshot, query).xy for query in (a, b)], snapshot.settings.planar
    )
    measure = request.configure_metric(snapshot).measure
    cells, overlap_text = _compare_cells(snapshot, tracks, names) if measure.family.uses_grid else ([], "")
    value = format_distance(distance, measure.unit, tracks.planar)
    caption = f"Their distance under {request.measure} is {value}. {overlap_text}"
    return Scene(" and ".join(names), caption, tracks.planar, make_track_layers(tracks, names), cells)


def _compare_cells(snapshot: Snapshot, tracks: Tracks, names: list[str]) -> tuple[list[Cells], str]:
    """Return the shared and the exclusive cells of two tracks, and a sentence that counts them."""
    size = snapshot.settings.cell_size
    tiles: Any = snapshot.configure_metric("contra").prepare(tracks)
    if tiles.cells.sum() > _MAX_CELLS:
        return [], f"Their {tiles.cells.sum():,} feature cells are too many to draw."
    a, b = _list_cell_keys(tiles, 0), _list_cell_keys(tiles, 1)
    shared = np.intersect1d(a, b)
    groups = (
        ("shared", shared, "#a9dcbf"),
        (f"only in {names[0]}", np.setdiff1d(a, b), "#c3d7fa"),
        (f"only in {names[1]}", np.setdiff1d(b, a), "#fcdab6"),
    )
    cells = [
        Cells(f"{len(keys):,} {name}", _compute_cell_corners(keys, size, tracks.planar), color)
        for name, keys, color in groups
    ]
    total, unit = len(a) + len(b) - len(shared), "" if tracks.planar else " m"
    return cells, f"They share {len(shared):,} of {total:,} feature cells of {size:g}{unit}."


def _list_cell_keys(tiles: Tiles, track: int) -> Ints:
    """Return the cell keys of a track: 64 times the tile's key, plus the cell's bit in the mask."""
    layers, masks = (values[tiles.offsets[track] : tiles.offsets[track + 1]] for values in tiles.arrays[:2])
    first = layers >> LEVEL_SHIFT == 0
    tile, bit = np.nonzero(masks[first, None] >> np.arange(64) & 1)
    return layers[first][tile] * 64 + bit


def _compute_cell_corners(cells: Ints, size: float, planar: bool) -> Floats:
    """Return the corners as cells x 4 x 2, in the collection's coordinates."""
    tiles, bits = np.divmod(cells, 64)
    strips, columns = (values - TILE_BIAS for values in np.divmod(tiles, 1 << ROW_SHIFT))
    corners = np.column_stack([8 * columns + bits % 8, 8 * strips + bits // 8])[:, None] + _CORNERS
    if planar:
        return corners * float(size)
    distinct, indices = np.unique(strips, return_inverse=True)
    widths = np.array([compute_strip_width(strip, float(size)) for strip in distinct], np.int64)[indices]
    lon, lat = (
        corners[..., 0] / widths[:, None] * 360 - 180,
        corners[..., 1] * math.degrees(size / EARTH_RADIUS),
    )
    return np.stack([lon, lat.clip(-90, 90)], axis=-1)

"""The Contra distance (equation 4 of the paper) between the tiles of two tracks."""

import numpy as np

from contra_db.concurrency import map_sequence
from contra_db.errors import LimitError
from contra_db.geometry.tracks import Floats, Ints, Tracks, split_into_chunks
from contra_db.jit import compiled, inline_no_refcount
from contra_db.jit.simd_intrinsics import popcount
from contra_db.measures.config import MeasureConfig
from contra_db.measures.contra.grid import compute_min_cell_size
from contra_db.measures.contra.interpolation import compute_bridge_indices, insert_bridge_points
from contra_db.measures.contra.tiles import LEVEL_SHIFT, LEVEL_WEIGHTS, VALUE_SCALE, TileArrays, Tiles

_MAX_CELLS_PER_TRACK = 50_000_000  # so that the value sums of two tracks fit in 64 bits
_POINTS_PER_TASK = 50_000


def prepare_tiles(config: MeasureConfig, tracks: Tracks) -> Tiles:
    """Compute the features of `tracks`. Raises LimitError if the cell size is too small for them."""
    cell_size, planar = float(config.cell_size or 0), tracks.planar
    max_coordinate = max(-tracks.xy.min(initial=0), tracks.xy.max(initial=0))
    if cell_size < (minimum := compute_min_cell_size(max_coordinate, planar)):
        extent = f"a coordinate of {max_coordinate:g}" if planar else "the whole Earth"
        raise LimitError(
            f"Cells of {cell_size:g} are too small for {extent}; give a cell size above {minimum:.3g}."
        )
    if config.bridge:
        indices = compute_bridge_indices(tracks.xy, tracks.offsets, cell_size, config.kernel, planar)
    else:
        indices = np.arange(len(tracks.xy) + 1)
    offsets = indices[tracks.offsets]

    def build_chunk(chunk: slice) -> Tiles:
        start, end = tracks.offsets[chunk.start], tracks.offsets[chunk.stop]
        points = insert_bridge_points(tracks.xy[start:end], indices[start : end + 1], planar)
        chunk_offsets = offsets[chunk.start : chunk.stop + 1] - indices[start]
        return Tiles.from_points(points, chunk_offsets, cell_size, config.kernel - 1, planar)

    batches = list(map_sequence(build_chunk, split_into_chunks(offsets, _POINTS_PER_TASK)))
    tiles = batches[0] if len(batches) == 1 else Tiles.concatenate(batches)
    if tiles.cells.max(initial=0) > _MAX_CELLS_PER_TRACK:
        raise LimitError(
            f"A trajectory has over {_MAX_CELLS_PER_TRACK:,} feature cells; give a larger cell size."
        )
    return tiles


@inline_no_refcount
def compute_tile_distance(a: TileArrays, row: int, b: TileArrays, col: int) -> float:
    """Return the mean absolute difference of values over the cells of either track, by a merge of layers.

    Since |x - y| = x + y - 2 min(x, y), it needs only the sum of the minima and the number of shared cells.
    """
    i, j, shared_cells, minimum_sum = a.offsets[row], b.offsets[col], 0, 0
    while i < a.offsets[row + 1] and j < b.offsets[col + 1]:
        a_layer, b_layer = a.layers[np.uint64(i)], b.layers[np.uint64(j)]
        overlap = popcount(a.masks[np.uint64(i)] & b.masks[np.uint64(j)]) * (a_layer == b_layer)
        shared_cells += overlap * (a_layer >> LEVEL_SHIFT == 0)
        minimum_sum += overlap * LEVEL_WEIGHTS[np.uint64(a_layer >> LEVEL_SHIFT)]
        i += a_layer <= b_layer
        j += b_layer <= a_layer
    union_cells = a.cells[row] + b.cells[col] - shared_cells
    return (a.totals[row] + b.totals[col] - 2 * minimum_sum) / (union_cells * float(VALUE_SCALE))


@compiled
def _compute_pairs(a: TileArrays, rows: Ints, b: TileArrays, cols: Ints) -> Floats:
    distances = np.empty(len(rows))
    for pair in range(len(rows)):
        distances[pair] = compute_tile_distance(a, rows[pair], b, cols[pair])
    return distances


def compute_tile_distances(a: Tiles, rows: Ints, b: Tiles, cols: Ints) -> Floats:
    """Return the distance from each `a[rows[i]]` to `b[cols[i]]`, computed on one thread."""
    return _compute_pairs(a.arrays, np.ascontiguousarray(rows), b.arrays, np.ascontiguousarray(cols))

"""The SIMD wavefront loop that all dynamic programs share."""

import math
from typing import Any

import numpy as np

from contra_db.geometry.tracks import Floats
from contra_db.jit import Compiled, inline
from contra_db.jit import simd_intrinsics as simd
from contra_db.jit.simd_intrinsics import extract_lane, get_first_leaf, shift_in, spill_lane
from contra_db.jit.simd_types import WIDTH
from contra_db.measures.kernels.track_view import KernelSettings, load_vertices


@inline
def _get_zero_heuristic(b: object, row: int, column: int) -> float:
    return 0.0


def make_dynamic_program(
    compute_cell: Compiled,
    load_rows: Compiled = load_vertices,
    load_columns: Compiled = load_vertices,
    get_cost: Compiled = get_first_leaf,
    prune_columns: bool = True,
    get_heuristic: Compiled = _get_zero_heuristic,
) -> Compiled:
    """Build a function that fills a table with `compute_cell(diagonal, up, left, row, column, settings)`.

    A cell depends on its left neighbour, so the lanes hold a strip of WIDTH rows, each one column behind the
    row above. The last lane is the top row. Only the `edge` row between two strips is stored.

    The result is `fill_table(a, b, shape, corner, top, unreachable, settings, limit)`, which returns
    `get_cost` of the last cell. Rows come from `load_rows(a, first, settings)`, and columns likewise from
    `b`. `corner` and `top` are the states above the table. `unreachable` is the state left of the table, and
    `compute_cell` must return it when all three neighbours have it.

    The first leaf of a state must not decrease along a path, so the result is infinite once a whole row
    exceeds `limit`. With `prune_columns`, a strip also skips the columns at either end that only such cells
    lead to. That is correct if no cell above the limit affects a cell within it.

    As in A*, `get_heuristic(b, row, column)` is added to a cost before it is compared with `limit`. It is a
    lower bound of the remaining cost from any cell up to WIDTH rows above and WIDTH columns left of there.
    """

    @inline
    def is_above_limit(edge: Floats, stride: int, b: Any, row: int, column: int, limit: float) -> bool:
        return edge[np.uint64((WIDTH + column) * stride)] > limit - get_heuristic(b, row, column)

    @inline
    def fill_table[S](
        a: Any,
        b: Any,
        shape: tuple[int, int],
        corner: S,
        top: S,
        unreachable: S,
        settings: KernelSettings,
        limit: float,
    ) -> float:
        (row_count, column_count), stride = shape, simd.count_leaves(unreachable)
        edge = np.empty((column_count + 2 * WIDTH) * stride)  # column j is record WIDTH + j
        spill_lane(edge, WIDTH - 1, corner)
        for column in range(column_count + WIDTH):
            spill_lane(edge, WIDTH + column, top)
        begin, end = 0, column_count if extract_lane(get_first_leaf(top), 0) <= limit else 0
        last_written = 0  # the last record that the previous strip wrote
        for first in range(0, row_count, WIDTH):
            rows, height = simd.reverse_lanes(load_rows(a, first, settings)), min(WIDTH, row_count - first)
            bottom = first + WIDTH - 1
            if not prune_columns:
                begin, end = 0, column_count
            diagonal, left = shift_in(edge, WIDTH + begin - 1, unreachable), unreachable
            step, step_count = begin, column_count + height - 1
            while step < step_count:
                up = shift_in(edge, WIDTH + step, left)
                columns = load_columns(b, step + 1 - WIDTH, settings)
                diagonal, left = up, compute_cell(diagonal, up, left, rows, columns, settings)
                spill_lane(edge, step + 1, left)
                step += 1
                if prune_columns and step >= end:
                    max_cost = limit - get_heuristic(b, bottom, step - 1)
                    if not simd.reduce_any(min(get_cost(left), get_cost(up)) <= max_cost):
                        break
            if first + WIDTH >= row_count:
                return extract_lane(get_cost(left), WIDTH - height) if step == step_count else math.inf
            for record in range(step + 1, max(min(step + 1, column_count) + WIDTH, last_written + 1)):
                spill_lane(edge, record, unreachable)
            last_written, end = step, max(begin, min(step + 1 - WIDTH, column_count))
            while begin < end and is_above_limit(edge, stride, b, bottom, begin, limit):
                begin += 1
            while begin < end and is_above_limit(edge, stride, b, bottom, end - 1, limit):
                end -= 1
            if begin == end or settings.cancel_flag[0]:
                break
        return math.inf

    return fill_table

"""Runs a kernel on explicit pairs of tracks."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from numba import types

from contra_db import jit
from contra_db.concurrency import run_interruptible
from contra_db.geometry.coordinates import write_cartesian
from contra_db.geometry.tracks import Floats, Ints
from contra_db.jit import FLOAT_MATRIX, FLOATS, INTS, CancelFlag, compiled, compiled_for, inline
from contra_db.measures import kernels
from contra_db.measures.config import MeasureConfig
from contra_db.measures.point_batch import PADDING, PointBatch, check_pair_size
from contra_db.validation import PLANAR_LIMIT

# Both are counts of point pairs.
_MIN_INTERRUPTIBLE_WORK = 1e7  # less finishes too soon for Ctrl-C to matter
_MAX_FAST_PATH_WORK = 2_000_000


def compute_point_distances(
    config: MeasureConfig, a: PointBatch, rows: Ints, b: PointBatch, cols: Ints
) -> Floats:
    """Return the distance from each `a[rows[i]]` to `b[cols[i]]`, computed on one thread."""
    rows, cols = a.validate_rows(rows), b.validate_rows(cols)
    if len(rows) != len(cols):
        raise ValueError(f"rows and cols must have equal length, got {len(rows)} and {len(cols)}")
    a_sizes, b_sizes = a.count_points(rows), b.count_points(cols)
    work = a_sizes * b_sizes
    if len(work):
        check_pair_size(a_sizes[work.argmax()], b_sizes[work.argmax()])
    kernel = kernels.get_distance_address(config), kernels.pack_settings(config)
    arrays = a.values, a.offsets, rows, b.values, b.offsets, cols
    compute = partial(jit.call_cancellable, _compute_pairs, *kernel, *arrays)
    return compute() if work.sum() < _MIN_INTERRUPTIBLE_WORK else run_interruptible(compute)


@compiled_for(jit.CANCEL_FLAG, types.int64, FLOATS, *[FLOAT_MATRIX, INTS, INTS] * 2)
def _compute_pairs(
    cancel_flag: CancelFlag,
    address: int,
    packed_settings: Floats,
    a_values: Floats,
    a_offsets: Ints,
    rows: Ints,
    b_values: Floats,
    b_offsets: Ints,
    cols: Ints,
) -> Floats:
    settings, distances = kernels.unpack_settings(packed_settings, cancel_flag), np.empty(len(rows))
    for pair in range(len(rows)):
        a = kernels.make_track_view(a_values, a_offsets, rows[pair])
        b = kernels.make_track_view(b_values, b_offsets, cols[pair])
        distances[pair] = kernels.call_distance(address, a, b, settings, math.inf)
        if cancel_flag[0]:
            break
    return distances


def make_fast_path(config: MeasureConfig) -> Callable[[Floats, Floats], float]:
    """Return a function that validates and measures two short arrays in one compiled call.

    Validation with NumPy would take longer than the distance. `config.uses_raw_points` must hold. The
    function returns NaN for input that needs the general path.
    """
    return partial(_try_fast_path, kernels.get_distance_address(config), kernels.pack_settings(config))


@inline
def _is_normalized(xy: Floats, spherical: bool) -> bool:
    """Whether `xy` is n x 2 valid coordinates that need no longitude wrapping."""
    x_limit, y_limit = (180.0, 90.0) if spherical else (PLANAR_LIMIT, PLANAR_LIMIT)
    is_valid = len(xy) > 0 and xy.shape[1] == 2
    for index in range(len(xy) if is_valid else 0):
        is_valid &= (abs(xy[index, 0]) <= x_limit) & (abs(xy[index, 1]) <= y_limit)
    return is_valid


@compiled
def _compute_pair(
    address: int, packed: Floats, values: Floats, a_size: int, b_size: int, flag: CancelFlag
) -> float:
    """A separate function, so that its caller keeps alive the arrays that the kernel reads by pointer."""
    offsets = PADDING, PADDING + a_size, PADDING + a_size + b_size
    a, b = kernels.make_track_view(values, offsets, 0), kernels.make_track_view(values, offsets, 1)
    return kernels.call_distance(address, a, b, kernels.unpack_settings(packed, flag), math.inf)


@compiled_for(types.int64, FLOATS, FLOAT_MATRIX, FLOAT_MATRIX)
def _try_fast_path(address: int, packed_settings: Floats, a: Floats, b: Floats) -> float:
    cancel_flag = np.zeros(1, np.uint8)
    spherical = kernels.unpack_settings(packed_settings, cancel_flag).spherical
    is_short = len(a) * len(b) <= _MAX_FAST_PATH_WORK
    if not (is_short and _is_normalized(a, spherical) and _is_normalized(b, spherical)):
        return math.nan
    values = np.zeros((3, len(a) + len(b) + 2 * PADDING))
    write_cartesian(a, not spherical, values, PADDING)
    write_cartesian(b, not spherical, values, PADDING + len(a))
    return _compute_pair(address, packed_settings, values, len(a), len(b), cancel_flag)

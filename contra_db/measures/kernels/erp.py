"""Edit distance with real penalty (Chen and Ng, 2004). A skipped point costs its distance to `gap`."""

import math
from typing import NamedTuple

import numpy as np

from contra_db.geometry.coordinates import to_vector
from contra_db.geometry.segment_simd import compute_length
from contra_db.geometry.tracks import Floats
from contra_db.jit import inline
from contra_db.jit import simd_intrinsics as simd
from contra_db.jit.simd_intrinsics import get_pointer, load, reduce_sum, splat, where
from contra_db.jit.simd_types import WIDTH, Lanes, Vectors
from contra_db.measures.config import MeasureConfig
from contra_db.measures.kernels import envelope, track_view
from contra_db.measures.kernels.base import Kernel
from contra_db.measures.kernels.envelope import Envelope, compute_gaps, load_chunk_sizes
from contra_db.measures.kernels.track_view import KernelSettings, TrackView, Vertices, load_shifted_vertices
from contra_db.measures.kernels.wavefront import make_dynamic_program


class _Elements(NamedTuple):
    vertices: Vertices
    penalty: Lanes  # the cost of skipping each vertex


def compute_constants(config: MeasureConfig) -> tuple[float, float, float]:
    return to_vector(*config.options["gap"], config.planar)


@inline
def _broadcast_gap_point(settings: KernelSettings) -> Vectors:
    x, y, z = settings.constants
    return simd.pack_xyz(x, y, z)


@inline
def _compute_penalties(track: TrackView, first: int, settings: KernelSettings) -> Lanes:
    offset = track_view.load_points(track, first) - _broadcast_gap_point(settings)
    return compute_length(offset, settings.spherical)


@inline
def _load_rows(track: TrackView, first: int, settings: KernelSettings) -> _Elements:
    vertices = load_shifted_vertices(track, first, settings)
    return _Elements(vertices, _compute_penalties(track, first - 1, settings))


@inline
def _load_columns(source: tuple[TrackView, Floats], first: int, settings: KernelSettings) -> _Elements:
    track, penalties = source
    vertices = load_shifted_vertices(track, first, settings)
    return _Elements(vertices, load(get_pointer(penalties), WIDTH + first - 1))


@inline
def _compute_cell(
    diagonal: Lanes, up: Lanes, left: Lanes, p: _Elements, q: _Elements, settings: KernelSettings
) -> Lanes:
    """E[i, j] = min(E[i-1, j-1] + d(a[i], b[j]), E[i, j-1] + d(b[j], gap), E[i-1, j] + d(a[i], gap))."""
    distances = track_view.compute_distances(p.vertices, q.vertices, settings)
    substitution = diagonal + where(p.vertices.point_index < 0, 0, distances)
    return min(min(substitution, left + q.penalty), up + p.penalty)


_fill_table = make_dynamic_program(_compute_cell, _load_rows, _load_columns)


def compute_distance(a: TrackView, b: TrackView, settings: KernelSettings, limit: float) -> float:
    penalties = np.zeros(b.size + 3 * WIDTH)  # computed once, since every strip of rows reads them
    for first in range(0, b.size, WIDTH):
        simd.store(get_pointer(penalties), WIDTH + first, _compute_penalties(b, first, settings))
    shape, infinity = (a.size + 1, b.size + 1), splat(math.inf)
    return _fill_table(a, (b, penalties), shape, splat(0), infinity, infinity, settings, limit)


def sum_penalties(track: TrackView, settings: KernelSettings) -> float:
    """Return the distance from `track` to the empty track."""
    penalties = splat(0)
    for first in range(0, track.size, WIDTH):
        penalties += where(simd.iota(first) < track.size, _compute_penalties(track, first, settings), 0)
    return reduce_sum(penalties)


def compute_bound(a: Envelope, b: Envelope, settings: KernelSettings, limit: float) -> float:
    """Apply the triangle inequality through the empty track. Also, every point is paired or penalized."""
    bound, gap_point = envelope.compute_statistic_gap(a, b), _broadcast_gap_point(settings)
    for _ in range(2):
        if bound > limit:
            break
        penalties = simd.sqrt(envelope.compute_squares_to_box(a, gap_point, gap_point))
        bound = max(bound, reduce_sum(load_chunk_sizes(a) * min(penalties, compute_gaps(a, b))))
        a, b = b, a
    return bound


KERNEL = Kernel(compute_distance, compute_bound, compute_constants, sum_penalties)

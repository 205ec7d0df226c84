"""Line simplification: by turning angle, by Douglas-Peucker, and within a Fréchet distance."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from contra_db.concurrency import run_interruptible, run_parallel
from contra_db.geometry.coordinates import get_fix, write_cartesian
from contra_db.geometry.kinematics import write_headings
from contra_db.geometry.segment import interpolate_at_distance, make_segment, project_onto_line
from contra_db.geometry.segment_simd import compute_squared_chord_to_segment, from_squared_chord
from contra_db.geometry.tracks import Flags, Floats, Ints, Tracks, get_chunk_points, split_into_chunks
from contra_db.geometry.vector import compute_squared_chord
from contra_db.jit import CancelFlag, call_cancellable, compiled, inline
from contra_db.jit import simd_intrinsics as simd
from contra_db.jit.simd_intrinsics import load, pack_xyz, splat, where
from contra_db.jit.simd_types import WIDTH
from contra_db.validation import parse_angle, parse_non_negative

_MIN_INTERRUPTIBLE_POINTS = 5000  # fewer are simplified too quickly for Ctrl-C to matter
_ANGLE_TOLERANCE = 1e-9  # in degrees; rounding changes the headings along a straight line by less


def compute_keep_mask(tracks: Tracks, angle: float | None = None, tolerance: float | None = None) -> Flags:
    """Return which points remain after simplifying by `angle` in degrees, and then by `tolerance`.

    Either may be None. The endpoints of a track always remain.
    """
    angle = None if angle is None else parse_angle(angle, "The simplification angle")
    tolerance = None if tolerance is None else parse_non_negative(tolerance, "The simplification tolerance")
    keep_mask = np.ones(len(tracks.xy), np.bool_)

    def simplify_chunk(chunk: slice) -> None:
        points, offsets = get_chunk_points(tracks.offsets, chunk)
        xy, chunk_mask = np.require(tracks.xy[points], requirements=["C", "W"]), keep_mask[points]
        if angle is not None:
            east, north = np.empty((2, len(xy)))
            write_headings(xy, offsets, tracks.planar, east, north)
            _mask_by_angle(east, north, offsets, math.radians(angle + _ANGLE_TOLERANCE), chunk_mask)
        if tolerance is not None:
            remaining = np.flatnonzero(chunk_mask)
            xyz, offsets = np.zeros((3, len(remaining) + WIDTH)), np.searchsorted(remaining, offsets)
            write_cartesian(xy[remaining], tracks.planar, xyz, 0)
            spherical = not tracks.planar
            chunk_mask[remaining] = call_cancellable(_mask_by_distance, xyz, offsets, spherical, tolerance)

    _run_cancellable(partial(run_parallel, simplify_chunk, split_into_chunks(tracks.offsets)), tracks)
    return keep_mask


def simplify_frechet(tracks: Tracks, tolerances: Floats) -> Tracks:
    """Simplify each track to within its tolerance of the original by Fréchet distance.

    Unlike Douglas-Peucker, this keeps the reversals of a track that goes back and forth on one line.
    """
    arguments = tracks.xy, tracks.offsets, tracks.planar, tolerances
    return tracks.filter_points(
        _run_cancellable(partial(call_cancellable, _mask_by_frechet, *arguments), tracks)
    )


def _run_cancellable[R](function: Callable[[], R], tracks: Tracks) -> R:
    return function() if len(tracks.xy) < _MIN_INTERRUPTIBLE_POINTS else run_interruptible(function)


@compiled
def _mask_by_angle(east: Floats, north: Floats, offsets: Ints, radians: float, keep_mask: Flags) -> None:
    """Keep an inner point if its heading differs by over `radians` from that of the last kept point."""
    for track in range(len(offsets) - 1):
        last = offsets[track]
        for index in range(last + 1, offsets[track + 1] - 1):
            sine = east[last] * north[index] - north[last] * east[index]
            cosine = east[last] * east[index] + north[last] * north[index]
            keep_mask[index] = math.atan2(abs(sine), cosine) > radians
            last = index if keep_mask[index] else last


@inline
def _find_farthest(xyz: Floats, first: int, last: int, spherical: bool) -> tuple[int, float]:
    """Return the index and distance of the first inner point that is farthest from the segment."""
    start = pack_xyz(xyz[0, first], xyz[1, first], xyz[2, first])
    end = pack_xyz(xyz[0, last], xyz[1, last], xyz[2, last])
    values, stride, squares, indices = simd.get_pointer(xyz), xyz.shape[1], splat(-1), splat(0)
    for strip in range(first + 1, last, WIDTH):
        points = pack_xyz(load(values, strip), load(values, stride + strip), load(values, 2 * stride + strip))
        square, index = compute_squared_chord_to_segment(points, start, end, spherical), simd.iota(strip)
        squares, indices = where((index < last) & (square > squares), (square, index), (squares, indices))
    max_square = simd.reduce_max(squares)
    farthest = int(simd.reduce_min(where(squares == max_square, indices, last)))
    return farthest, simd.extract_lane(from_squared_chord(splat(max_square), spherical), 0)


@compiled
def _mask_by_distance(
    cancel_flag: CancelFlag, xyz: Floats, offsets: Ints, spherical: bool, tolerance: float
) -> Flags:
    """Douglas and Peucker (1973). `stack` holds the kept points that `first` has not reached yet."""
    keep_mask, stack = np.zeros(offsets[-1], np.bool_), np.empty(offsets[-1], np.int64)
    for track in range(len(offsets) - 1):
        first, stack[0], depth = offsets[track], offsets[track + 1] - 1, 1
        keep_mask[first] = True
        while depth and not cancel_flag[0]:
            last = stack[depth - 1]
            index, distance = _find_farthest(xyz, first, last, spherical) if last > first + 1 else (0, 0.0)
            if distance > tolerance:
                stack[depth], depth = index, depth + 1
            else:
                keep_mask[last], first, depth = True, last, depth - 1
    return keep_mask


@compiled
def _mask_by_frechet(
    cancel_flag: CancelFlag, xy: Floats, offsets: Ints, planar: bool, tolerances: Floats
) -> Flags:
    """Douglas-Peucker with monotonic projections, whose maximum distance bounds the Fréchet distance."""
    keep_mask = np.zeros(len(xy), np.bool_)
    for track in range(len(tolerances)):
        points = [get_fix(xy, fix, planar) for fix in range(offsets[track], offsets[track + 1])]
        first, stack = 0, [len(points) - 1]
        keep_mask[offsets[track]] = True
        while stack and not cancel_flag[0]:
            segment = make_segment(points[first], points[stack[-1]], planar)
            along_track, max_square, farthest = 0.0, tolerances[track] ** 2, -1
            for fix in range(first + 1, stack[-1]):
                along_track = min(max(along_track, project_onto_line(points[fix], segment)), segment.length)
                square = compute_squared_chord(points[fix], interpolate_at_distance(segment, along_track))
                if square > max_square:
                    max_square, farthest = square, fix
            if farthest < 0:
                first = stack.pop()
                keep_mask[offsets[track] + first] = True
            else:
                stack.append(farthest)
    return keep_mask

"""Tracks as the kernels read them: padded Cartesian points, simplified and weighted as configured."""

from dataclasses import dataclass
from typing import Self, SupportsInt

import numpy as np

from contra_db.concurrency import run_parallel
from contra_db.errors import InputError, LimitError
from contra_db.geometry import EARTH_RADIUS
from contra_db.geometry import tracks as ragged
from contra_db.geometry.coordinates import write_cartesian
from contra_db.geometry.densify import interpolate_arcs
from contra_db.geometry.tracks import NO_TIME, Floats, Ints, Tracks, get_chunk_points, split_into_chunks
from contra_db.measures.config import MeasureConfig
lazy from contra_db.geometry.kinematics import write_headings, write_speeds
lazy from contra_db.geometry.simplify import compute_keep_mask

EAST, NORTH, SPEED, SECONDS = 3, 4, 5, 6  # the fields after x, y and z; a batch omits unused trailing ones
PADDING = 16  # vector loads may overrun either end of a track by this many points
PAIR_LIMIT = 10**10  # the product of two tracks' point counts must be below this
_STEPS_PER_BLOCK = 1 << 15  # few enough to stay in the CPU cache


def check_pair_size(a_size: SupportsInt, b_size: SupportsInt) -> None:
    if int(a_size) * int(b_size) >= PAIR_LIMIT:
        raise LimitError(
            f"Trajectories of {a_size:,} and {b_size:,} points are too long to compare, as the limit is "
            f"{PAIR_LIMIT:,} pairs of points; reduce them with `simplify_tolerance` or `simplify_angle`."
        )


@dataclass(frozen=True)
class PointBatch:
    """Track i is `values[:, offsets[i]:offsets[i + 1]]`, with one row per field."""

    values: Floats
    offsets: Ints

    @classmethod
    def from_offsets(cls, offsets: Ints, field_count: int) -> Self:
        """Allocate zeros for tracks that start at `offsets`, with PADDING at both ends of the batch."""
        return cls(np.zeros((field_count, offsets[-1] + 2 * PADDING)), offsets + PADDING)

    @classmethod
    def concatenate(cls, batches: list[Self]) -> Self:
        """Concatenate `batches`. Empties the list, to free each batch once it is copied."""
        result, end = cls.from_offsets(ragged.concatenate_offsets(batches), len(batches[0].values)), PADDING
        while batches:
            values = batches.pop(0).values[:, PADDING:-PADDING]
            result.values[:, end : end + values.shape[1]] = values
            end += values.shape[1]
        return result

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def validate_rows(self, rows: Ints) -> Ints:
        """Return `rows` as contiguous int64 after a bounds check, which compiled code does not make."""
        rows = np.ascontiguousarray(rows, np.int64)
        if len(rows) and not 0 <= rows.min() <= rows.max() < len(self):
            raise IndexError(f"rows must be in range({len(self)}), got {rows.min()} to {rows.max()}")
        return rows

    def count_points(self, rows: Ints | int) -> Ints:
        return self.offsets[1:][rows] - self.offsets[:-1][rows]

    def take(self, rows: Ints) -> Self:
        indices, offsets = ragged.gather_ranges(self.offsets, self.validate_rows(rows))
        result = self.from_offsets(offsets, len(self.values))
        for source, target in zip(self.values, result.values, strict=True):
            source.take(indices, out=target[PADDING:-PADDING], mode="clip")
        return result


def prepare_points(config: MeasureConfig, tracks: Tracks) -> PointBatch:
    if config.needs_times:
        _validate_times(config, tracks)
    options = config.options
    angle, tolerance = options["simplify_angle"], options["simplify_tolerance"]
    if angle is not None or tolerance is not None:
        tracks = tracks.filter_points(compute_keep_mask(tracks, angle, tolerance))
    field_count = SECONDS + 1 if config.needs_times else SPEED + 1 if config.weighted else 3
    batch = PointBatch.from_offsets(tracks.offsets, field_count)
    if config.needs_times:
        batch.values[SECONDS, PADDING:-PADDING] = tracks.seconds
    run_parallel(lambda chunk: _write_chunk(batch, config, tracks, chunk), split_into_chunks(tracks.offsets))
    if config.planar or config.measure.max_arc_length is None:
        return batch
    return _subdivide_arcs(batch, config.measure.max_arc_length)


def _validate_times(config: MeasureConfig, tracks: Tracks) -> None:
    times = np.full(len(tracks.xy), NO_TIME) if tracks.times is None else tracks.times
    config.require_times(times[tracks.offsets[:-1]] != NO_TIME)
    if not np.isin(np.flatnonzero(times[1:] < times[:-1]) + 1, tracks.offsets).all():
        raise InputError(
            f"`{config.time_parameter}` needs non-decreasing times; sort each trajectory by time."
        )


def _write_chunk(batch: PointBatch, config: MeasureConfig, tracks: Tracks, chunk: slice) -> None:
    """Write the positions, headings and speeds of the range `chunk` of `tracks` to `batch`."""
    points, offsets = get_chunk_points(tracks.offsets, chunk)
    xy = np.require(tracks.xy[points], requirements=["C", "W"])
    write_cartesian(xy, tracks.planar, batch.values, PADDING + points.start)
    fields, options = batch.values[:, PADDING:][:, points], config.options
    # Two unit vectors are 2 sin(angle / 2) apart, so half the weight turns them into ordinary coordinates.
    if weight := options.get("heading_weight"):
        write_headings(xy, offsets, tracks.planar, fields[EAST], fields[NORTH])
        fields[EAST : NORTH + 1] *= weight / 2
    if weight := options.get("speed_weight"):
        write_speeds(xy, offsets, tracks.planar, fields[SECONDS], fields[SPEED])
        fields[SPEED] *= weight


def _subdivide_arcs(batch: PointBatch, max_length: float) -> PointBatch:
    """Insert evenly spaced points along every arc whose chord is longer than `max_length` metres."""
    points, offsets = batch.values[:, PADDING:-PADDING], batch.offsets - PADDING
    blocks = [
        _find_long_steps(points, start, max_length) for start in range(0, points.shape[1], _STEPS_PER_BLOCK)
    ]
    arcs = np.concatenate([np.empty(0, np.int64), *blocks])
    arcs = arcs[~np.isin(arcs + 1, offsets)]
    if not len(arcs):
        return batch
    starts, ends = points[:, arcs].T, points[:, arcs + 1].T
    angles = np.arctan2(np.linalg.norm(np.cross(starts, ends), axis=1), (starts * ends).sum(axis=1))
    added_counts = (angles * EARTH_RADIUS // max_length).astype(np.int64)
    added_points = interpolate_arcs(starts, ends, added_counts)
    values = np.insert(batch.values, PADDING + arcs.repeat(added_counts) + 1, added_points.T, axis=1)
    shifts = ragged.compute_offsets(added_counts)[np.searchsorted(arcs, offsets)]
    return PointBatch(np.ascontiguousarray(values), batch.offsets + shifts)


def _find_long_steps(points: Floats, start: int, max_length: float) -> Ints:
    steps = np.diff(points[:, start : start + _STEPS_PER_BLOCK + 1])
    return start + np.flatnonzero(np.einsum("ij,ij->j", steps, steps) > max_length**2)

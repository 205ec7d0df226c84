"""The index for encounters: trips split into chunks at time-bucket boundaries, with a box tree."""

from typing import NamedTuple

import numpy as np

from contra_db.concurrency import run_parallel
from contra_db.geometry.bvh import (
    EMPTY_BOX,
    Boxes,
    BoxTree,
    allocate_tree,
    build_inner_nodes,
    expand_box,
    include_point,
    write_box,
)
from contra_db.geometry.segment import compute_sagitta_bound
from contra_db.geometry.tracks import Ints, compute_offsets, split_into_chunks
from contra_db.geometry.vector import compute_squared_chord
from contra_db.jit import compiled
from contra_db.queries.encounters.interpolation import TimedSteps, get_step, interpolate_position

_STEPS_PER_BUCKET = 3  # on average; so the chunk count is proportional to the fix count
_SAMPLE_SIZE = 10_000  # boxes that determine the cell size


class TimeIndex(NamedTuple):
    """A chunk is the part of one trip in one time bucket. Chunks are ordered by bucket, then in Z-order."""

    tree: BoxTree  # box i bounds chunk i
    steps: Ints  # n x 3: each chunk's trip, first step and last step
    bucket_starts: Ints
    by_trip: Ints  # chunk indices, ordered by trip and then by time
    trip_starts: Ints  # where each trip starts in `by_trip`


class _UnsortedChunks(NamedTuple):
    """The chunks in order of creation: by trip, then by time."""

    boxes: Boxes
    steps: Ints
    buckets: Ints


def build_time_index(tracks: TimedSteps, within: float) -> TimeIndex:
    width = _choose_bucket_width(tracks)
    starts = compute_offsets(_count_chunks(tracks, width))
    count = starts[-1]
    unsorted = _UnsortedChunks(
        np.empty((count, 6), np.float32), np.empty((count, 3), np.int64), np.empty(count, np.int64)
    )
    run_parallel(
        lambda trips: _fill_chunks(tracks, width, trips.start, trips.stop, starts, unsorted),
        split_into_chunks(tracks.offsets),
    )
    order = unsorted.buckets.argsort()
    bucket_starts = np.r_[0, np.flatnonzero(np.diff(unsorted.buckets[order])) + 1, count]
    sample = unsorted.boxes[:: 1 + count // _SAMPLE_SIZE].astype(np.float64)
    cell = max(within, float(np.median((sample[:, 3:] - sample[:, :3]).max(axis=1))))
    run_parallel(
        lambda task: _sort_in_z_order(order, bucket_starts[task.start : task.stop + 1], unsorted.boxes, cell),
        split_into_chunks(bucket_starts),
    )
    tree, by_trip = allocate_tree(count), np.empty_like(order)
    unsorted.boxes.take(order, axis=0, out=tree.boxes[:count], mode="clip")
    build_inner_nodes(tree)
    by_trip[order] = np.arange(count)
    return TimeIndex(tree, unsorted.steps.take(order, axis=0), bucket_starts, by_trip, starts)


@compiled
def _choose_bucket_width(tracks: TimedSteps) -> int:
    times, total = tracks.times, 0.0
    for index in range(len(times)):
        total += times[index + tracks.linked[index]] - times[index]
    return 1 + int(_STEPS_PER_BUCKET * total / len(times))


@compiled
def _count_chunks(tracks: TimedSteps, width: int) -> Ints:
    _, times, linked, offsets, _ = tracks
    counts = np.zeros(len(offsets) - 1, np.int64)
    for trip in range(len(counts)):
        last_bucket = times[offsets[trip]] // width - 1  # the latest bucket that has a chunk
        for index in range(offsets[trip], offsets[trip + 1]):
            first, last = times[index] // width, times[index + linked[index]] // width
            counts[trip] += last - max(first - 1, last_bucket)
            last_bucket = last
    return counts


@compiled
def _fill_chunks(
    tracks: TimedSteps, width: int, first_trip: int, end_trip: int, starts: Ints, unsorted: _UnsortedChunks
) -> None:
    (points, times, linked, offsets, planar), (boxes, steps, buckets) = tracks, unsorted
    for trip in range(first_trip, end_trip):
        chunk, box, margin = starts[trip] - 1, EMPTY_BOX, 0.0
        for index in range(offsets[trip], offsets[trip + 1]):
            step = get_step(points, times, linked, index)
            start = step.start
            for bucket in range(step.start_time // width, step.end_time // width + 1):
                if chunk < starts[trip] or buckets[chunk] != bucket:
                    chunk, box, margin = chunk + 1, EMPTY_BOX, 0.0
                    buckets[chunk], steps[chunk, 0], steps[chunk, 1] = bucket, trip, index
                end = interpolate_position(step, min(step.end_time, (bucket + 1) * width), planar)
                box = include_point(include_point(box, start), end)
                margin = max(margin, compute_sagitta_bound(compute_squared_chord(start, end), planar))
                steps[chunk, 2], start = index, end
                write_box(boxes, chunk, expand_box(box, margin))


def _sort_in_z_order(order: Ints, bucket_starts: Ints, boxes: Boxes, cell: float) -> None:
    """Sort the chunks of each bucket by the Z-order of their centres, which keeps neighbours adjacent."""
    chunks, bucket_count = order[bucket_starts[0] : bucket_starts[-1]], len(bucket_starts) - 1
    axis_bits = (63 - bucket_count.bit_length()) // 3  # the bucket's index takes the highest bits of a key
    keys = np.arange(bucket_count).repeat(np.diff(bucket_starts)) << 3 * axis_bits
    _add_z_codes(keys, chunks, boxes, cell, axis_bits)
    chunks[:] = chunks[keys.argsort()]


@compiled
def _add_z_codes(keys: Ints, chunks: Ints, boxes: Boxes, cell: float, axis_bits: int) -> None:
    for index, chunk in enumerate(chunks):
        for axis in range(3):
            column = int((boxes[chunk, axis] + boxes[chunk, axis + 3]) / (2 * cell) % 2.0**axis_bits)
            for bit in range(axis_bits):
                keys[index] |= (column >> bit & 1) << (3 * bit + axis)

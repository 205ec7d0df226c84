"""The density image of the trips in a view."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from contra_db.collection.shard import Shard
from contra_db.collection.snapshot import Snapshot
from contra_db.concurrency import map_ordered, run_parallel
from contra_db.explorer.map_space import MapSpace
from contra_db.geometry.tracks import Flags, Floats, Tracks, get_chunk_points, split_into_chunks
from contra_db.plotting.projection import Frame
from contra_db.plotting.raster import Image, count_lines, shade_counts

SAMPLE_SIZE = 10_000  # trips that determine the first view, and that a preview draws
_BATCH_FIXES = 200_000  # between two checkpoints
_MAX_OPACITY = 0.65
_COLOR = np.array([0.42, 0.47, 0.58])


def evaluate_mask(snapshot: Snapshot, where: str | None) -> Flags:
    """Return the mask of the positions that meet `where`."""
    mask = snapshot.evaluate_filter(where)
    return np.ones(len(snapshot), np.bool_) if mask is None else mask


def sample_mask(mask: Flags) -> Flags:
    """Keep at most SAMPLE_SIZE of the positions in `mask`, at even intervals."""
    positions, sampled = np.flatnonzero(mask), np.zeros_like(mask)
    sampled[positions[:: max(1, -(-len(positions) // SAMPLE_SIZE))]] = True
    return sampled


def render_density(
    snapshot: Snapshot,
    space: MapSpace,
    mask: Flags,
    frame: Frame,
    size: tuple[int, int],
    run_checkpoint: Callable[[], None],
) -> NDArray[np.uint8]:
    """Return the RGBA pixels of the trips in `mask`. `size` is the width and height of the image.

    `run_checkpoint` is called before each batch of trips. It may block to pause the work, or raise to end it.
    """
    trip_count = int(mask.sum())

    def iterate_batches() -> Iterator[Tracks]:
        for shard in snapshot.shards:
            selected = mask[shard.positions]
            if trip_count > SAMPLE_SIZE:
                low, high = shard.get_cached(_compute_boxes, space, run_checkpoint, shared_key=space)
                selected = selected & ((low <= frame.high) & (frame.low <= high)).all(axis=1)
            rows, batch_size = np.flatnonzero(selected), max(1, _BATCH_FIXES * shard.size // shard.fix_count)
            for start in range(0, len(rows), batch_size):
                run_checkpoint()
                yield shard.fetch_tracks(rows[start : start + batch_size])

    def count_batch(tracks: Tracks) -> Image:
        run_checkpoint()
        lines = space.project_tracks(tracks)
        lines = lines.take_lines(np.flatnonzero(~lines.is_gap)) if lines.is_gap.any() else lines
        return count_lines(lines, frame, *size)

    counts = np.zeros(size[::-1], np.float32)
    for batch_counts in map_ordered(count_batch, iterate_batches()):
        counts += batch_counts
    pixels = shade_counts(counts, _COLOR)
    # Matches must stand out from the densest line, and a line of a small collection must stay visible.
    min_opacity = min(_MAX_OPACITY, max(0.15, 4 / max(trip_count, 1) ** 0.5))
    alpha = pixels[..., 3]
    alpha[:] = np.maximum(alpha * _MAX_OPACITY, 255 * min_opacity) * (alpha > 0)
    return pixels


def _compute_boxes(
    shard: Shard, space: MapSpace, run_checkpoint: Callable[[], None]
) -> tuple[Floats, Floats]:
    """Return the minimum and maximum map coordinates of each trip in `shard`."""
    tracks = shard.get_tracks()
    low, high = np.full((len(tracks), 2), np.inf), np.full((len(tracks), 2), -np.inf)

    def fill_chunk(chunk: slice) -> None:
        run_checkpoint()
        points, offsets = get_chunk_points(tracks.offsets, chunk)
        lines = space.project_tracks(Tracks(tracks.xy[points], offsets, tracks.planar))
        line_low, line_high = lines.compute_boxes()
        np.minimum.at(low[chunk], lines.track_indices, line_low)
        np.maximum.at(high[chunk], lines.track_indices, line_high)

    run_parallel(fill_chunk, split_into_chunks(tracks.offsets, _BATCH_FIXES))
    return low, high

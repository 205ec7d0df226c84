"""Rasterizes many lines to a density image, which is much faster than drawing each line."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from contra_db.geometry.tracks import Floats, Ints
from contra_db.jit import compiled, inline
from contra_db.plotting.projection import Frame, ProjectedTracks

type Image = NDArray[np.float32]  # bottom row first

_BATCH_SIZE = 20_000  # lines per compiled call; Ctrl-C is handled between calls
_NO_COLORS, _NO_COLOR_SUMS = np.empty((0, 3)), np.empty((0, 3), np.float32)


def rasterize_lines(
    colored_lines: Iterable[tuple[ProjectedTracks, Floats]], frame: Frame, width: int, height: int
) -> NDArray[np.uint8]:
    """Return RGBA pixels, bottom row first, from lines and their RGB colours. Denser pixels are darker."""
    counts, color_sums = np.zeros((height, width), np.float32), np.zeros((height * width, 3), np.float32)
    for lines, colors in colored_lines:
        for start in range(0, len(colors), _BATCH_SIZE):
            offsets = lines.offsets[start : start + _BATCH_SIZE + 1]
            _accumulate_lines(lines.xy, offsets, frame.low, frame.size, counts, colors[start:], color_sums)
    crossed = counts.ravel() > 0
    return shade_counts(counts, color_sums[crossed] / counts.reshape(-1, 1)[crossed])


def count_lines(lines: ProjectedTracks, frame: Frame, width: int, height: int) -> Image:
    """Return the number of times that `lines` cross each pixel."""
    counts = np.zeros((height, width), np.float32)
    _accumulate_lines(lines.xy, lines.offsets, frame.low, frame.size, counts, _NO_COLORS, _NO_COLOR_SUMS)
    return counts


def shade_counts(counts: Image, colors: NDArray[np.floating]) -> NDArray[np.uint8]:
    """Return RGBA pixels. `colors` is one RGB colour, or one for each pixel with a positive count."""
    pixels, crossed = np.zeros((*counts.shape, 4), np.uint8), counts > 0
    if crossed.any():
        depth = (np.log(counts[crossed]) / np.log(np.quantile(counts[crossed], 0.995) + 1)).clip(max=1)
        pixels[crossed] = 255 * np.column_stack(
            [colors * (1 - 0.45 * depth**4)[:, None], 0.16 + 0.84 * depth]
        )
    return pixels


@inline
def _clip_interval(start: float, change: float, size: int) -> tuple[float, float]:
    """Return the fractions of a step at which it enters and leaves the range 0 to `size` on one axis."""
    if change == 0:
        return (0.0, 1.0) if 0 <= start < size else (1.0, 0.0)
    low, high = -start / change, (size - start) / change
    return min(low, high), max(low, high)


@compiled
def _accumulate_lines(
    xy: Floats, offsets: Ints, low: Floats, size: Floats, counts: Image, colors: Floats, color_sums: Image
) -> None:
    """Add 1 to each pixel that a line crosses, and its colour unless `colors` is empty.

    The image covers the rectangle of `size` from the corner `low`.
    """
    height, width = counts.shape
    left, bottom, x_scale, y_scale = low[0], low[1], width / size[0], height / size[1]
    flat_counts, has_colors = counts.reshape(-1), len(colors) > 0
    for line in range(len(offsets) - 1):
        last_pixel, last_point = np.uint64(len(flat_counts)), offsets[line + 1] - 1
        for point in range(offsets[line], last_point + 1):
            next_point = min(point + 1, last_point)
            x, y = (xy[point, 0] - left) * x_scale, (xy[point, 1] - bottom) * y_scale
            dx, dy = (xy[next_point, 0] - left) * x_scale - x, (xy[next_point, 1] - bottom) * y_scale - y
            if not ((0 <= x < width) & (0 <= y < height) & (0 <= x + dx < width) & (0 <= y + dy < height)):
                enters_x, leaves_x = _clip_interval(x, dx, width)
                enters_y, leaves_y = _clip_interval(y, dy, height)
                start, end = max(0.0, enters_x, enters_y), min(1.0, leaves_x, leaves_y)
                if not start < end:
                    continue
                x, y, dx, dy = x + dx * start, y + dy * start, dx * (end - start), dy * (end - start)
            sample_count = int(max(abs(dx), abs(dy))) + 1
            dx, dy = dx / sample_count, dy / sample_count
            for _ in range(sample_count):
                pixel = np.uint64(min(max(int(y), 0), height - 1) * width + min(max(int(x), 0), width - 1))
                is_new = pixel != last_pixel
                flat_counts[pixel] += np.float32(is_new)  # a branch here would often be mispredicted
                if has_colors and is_new:
                    for channel in range(3):
                        color_sums[pixel, channel] += colors[line, channel]
                x, y, last_pixel = x + dx, y + dy, pixel

"""The target of a plot: a file, a new Matplotlib figure, or the user's axes."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
lazy from matplotlib.axes import Axes

from contra_db.errors import InputError
from contra_db.export.tables import resolve_format
from contra_db.geometry.tracks import Floats

FORMATS = "png", "svg", "html"


class Bbox(NamedTuple):
    """In the collection's coordinates. Across the date line, `east` is above 180."""

    west: float
    south: float
    east: float
    north: float

    def sample_edges(self) -> Floats:
        """Return points along the south and north edges, which curve in some projections."""
        return np.array(
            [(x, y) for x in np.linspace(self.west, self.east, 73) for y in (self.south, self.north)]
        )


class PlotTarget(NamedTuple):
    """Without `path` or `axes`, the plot goes to a new pyplot figure."""

    path: Path | None = None
    axes: Axes | None = None
    bbox: Bbox | None = None

    @classmethod
    def from_arguments(cls, path: Path | None, axes: Any, bbox: Any, planar: bool) -> PlotTarget:
        """Validate the plot arguments before the query runs."""
        if axes is not None:
            if not isinstance(axes, Axes):
                raise InputError(f"`ax` must be one Matplotlib Axes, not {type(axes).__name__}.")
            if path is not None:
                raise InputError("Pass either a file or `ax`; ax.figure.savefig saves a plot on `ax`.")
        return cls(
            path and validate_plot_path(path), axes, None if bbox is None else _parse_bbox(bbox, planar)
        )


def validate_plot_path(path: Path, formats: Sequence[str] = FORMATS) -> Path:
    resolve_format(path, None, formats)
    if not path.parent.is_dir() or path.is_dir():
        raise InputError(f"{path} cannot be written; name a file in a directory that exists.")
    return path


def _parse_bbox(value: Any, planar: bool) -> Bbox:
    try:
        west, south, east, north = map(float, value.split(",") if isinstance(value, str) else value)
    except TypeError, ValueError:
        raise InputError(f"`bbox` is {value!r:.60}; pass four numbers: west, south, east, north.") from None
    if not planar:
        if not (-180 <= west <= 360 and -180 <= east <= 360 and abs(south) <= 90 and abs(north) <= 90):
            raise InputError(f"`bbox` is {value!r:.60}; pass longitudes and latitudes, in degrees.")
        east = min(east + 360 * (east < west), west + 360)
    if not (0 < east - west < math.inf and 0 < north - south < math.inf):
        raise InputError(f"`bbox` {value!r:.60} has no area; its order is west, south, east, north.")
    return Bbox(west, south, east, north)

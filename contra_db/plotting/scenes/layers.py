"""Layers and framing that several scenes use."""

import numpy as np

from contra_db.collection.snapshot import Snapshot
from contra_db.geometry import EARTH_RADIUS
from contra_db.geometry.tracks import Flags, Tracks
from contra_db.plotting.projection import to_unit_vectors
from contra_db.plotting.scene import NOISE_COLOR, Layer, get_color, make_translucent_layer

MAX_NAMED_TRACKS = 12  # at most this many tracks get a colour and a legend entry each
MAX_BACKGROUND_TRIPS = 2000  # enough grey trips to show the street network
_RADIUS_QUANTILE = 0.7  # the typical radius contains this fraction of the trips
_MAX_RADIUS_FACTOR = 6  # a trip beyond this multiple of the typical radius is not framed
_MIN_MOVING_EXTENT = 200  # metres; a smaller trip is stationary


def make_track_layers(tracks: Tracks, names: list[str], width: float = 2, bold: bool = True) -> list[Layer]:
    """Create a layer with its own colour, legend entry and arrows for each track."""
    return [
        Layer(name, tracks.take(np.array([row])), [name], [get_color(row)], width, bold=bold, arrows=True)
        for row, name in enumerate(names)
    ]


def make_background_layer(snapshot: Snapshot, ids: list[str]) -> Layer:
    """Create a grey background layer of the trips with these ids."""
    ids = list(dict.fromkeys(ids))
    return make_translucent_layer(
        "whole trips", snapshot.fetch_tracks(ids), ids, [NOISE_COLOR], background=True
    )


def find_central_tracks(tracks: Tracks) -> tuple[Flags, Flags]:
    """Return which tracks stay near the typical ones, and which have a point in the box around those.

    Stationary tracks affect neither the centre nor the typical radius, unless all are stationary.
    """
    if len(tracks) < 3:
        return np.ones(len(tracks), np.bool_), np.ones(len(tracks), np.bool_)
    points, starts = (
        tracks.xy if tracks.planar else EARTH_RADIUS * to_unit_vectors(tracks.xy),
        tracks.offsets[:-1],
    )
    low, high = np.minimum.reduceat(points, starts), np.maximum.reduceat(points, starts)
    if not (moving := (high - low).max(axis=1) > (0 if tracks.planar else _MIN_MOVING_EXTENT)).any():
        moving[:] = True
    center = np.median((low + high)[moving] / 2, axis=0)
    radii = np.maximum.reduceat(np.linalg.norm(points - center, axis=1), starts)
    typical_radius = np.quantile(radii[moving], _RADIUS_QUANTILE, method="lower") or np.inf
    is_near = radii <= _MAX_RADIUS_FACTOR * typical_radius
    is_inside = ((low[is_near].min(axis=0) <= points) & (points <= high[is_near].max(axis=0))).all(axis=1)
    return is_near, np.logical_or.reduceat(is_inside, starts)

"""Conversion between the coordinates of a collection and those of the map."""

import math
from dataclasses import dataclass, replace

import numpy as np

from contra_db.geometry.tracks import Floats, Tracks
from contra_db.plotting.projection import (
    MAP_RADIUS,
    ProjectedTracks,
    Projection,
    densify_great_circles,
    split_at_gaps,
    to_latitude,
)
lazy from contra_db.geometry.crs import transform_points


@dataclass(frozen=True)
class MapSpace:
    """`crs` is that of a planar collection that is shown in longitude and latitude, and otherwise None.

    A clicked coordinate is rounded to `decimals`, so that a copied query is short and gives the same result.
    """

    projection: Projection
    crs: str | None
    decimals: int

    def project_tracks(self, tracks: Tracks) -> ProjectedTracks:
        if self.crs:  # a point outside the domain of the CRS is infinite
            xy = np.nan_to_num(transform_points(tracks.xy, self.crs, None), posinf=0, neginf=0)
            tracks = replace(tracks, xy=xy, planar=False)
        parts, track_indices, is_gap = split_at_gaps(tracks)
        lines, rows, _ = self.projection.project_tracks(densify_great_circles(parts))
        return ProjectedTracks(lines, track_indices[rows], is_gap[rows])

    def project_points(self, xy: Floats) -> Floats:
        return self.project_tracks(Tracks(xy, np.arange(len(xy) + 1), self.projection.kind == "plane")).xy

    def unproject_points(self, map_xy: Floats) -> Floats:
        """Return the collection's coordinates of n x 2 points of the map."""
        xy = map_xy if self.projection.kind == "plane" else self._to_lonlat(map_xy)
        return (transform_points(xy, None, self.crs) if self.crs else xy).round(self.decimals)

    def _to_lonlat(self, map_xy: Floats) -> Floats:
        x, y = map_xy.T
        if self.projection.kind == "mercator":
            return np.column_stack([(np.degrees(x / MAP_RADIUS) + 180) % 360 - 180, to_latitude(y)])
        sign = 1 if self.projection.kind == "north" else -1
        colatitude = 2 * np.arctan(np.hypot(x, y) / (2 * MAP_RADIUS))
        return np.degrees(np.column_stack([np.arctan2(x, -sign * y), sign * (math.pi / 2 - colatitude)]))

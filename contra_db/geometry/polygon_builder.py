"""Turns Shapely geometries into indexed `Parts`, and decides how a ring or line crosses the date line."""

import math
import warnings

import numpy as np
import shapely
from numpy.typing import NDArray

from contra_db.errors import ContraWarning
from contra_db.geometry import EARTH_RADIUS
from contra_db.geometry.polygon import Parts, build_tree
from contra_db.geometry.tracks import Floats, Ints, compute_offsets

type Geometries = NDArray[np.object_]  # of Shapely geometries

MAX_EDGE_DEGREES = 0.005  # an edge of this length is within 1 cm of a great circle
_BUFFER_EDGE_FACTOR = 5e-5  # times the root of `within`: degrees in which an edge errs by 1e-6 of `within`
_MAX_ADDED_VERTICES = 1_000_000


def split_geometries(geometries: Geometries) -> tuple[Geometries, Ints]:
    """Return the non-empty points, lines and polygons in `geometries`, and the index of each one's source."""
    parts, indices = shapely.get_parts(geometries, return_index=True)
    if (shapely.get_type_id(parts) >= shapely.GeometryType.MULTIPOINT).any():
        parts, inner_indices = split_geometries(parts)
        indices = indices[inner_indices]
    is_kept = ~shapely.is_empty(parts)
    return parts[is_kept], indices[is_kept]


def densify_edges(parts: Geometries, max_length: float) -> Geometries:
    """Divide long edges. `max_length` grows if it would add too many vertices."""
    max_length = max(max_length, shapely.length(parts).sum() / _MAX_ADDED_VERTICES)
    return shapely.segmentize(parts, max_length)


def unwrap_longitudes(parts: Geometries, is_always_short: bool = False) -> Geometries:
    """Make longitudes continuous where an edge crosses the date line: it spans between 180 and 360 degrees.

    A polygon that is counterclockwise as written, as GeoJSON requires, keeps such edges unless
    `is_always_short`. A ring that goes around the Earth encloses the nearer pole.
    """
    parts, bounds = parts.copy(), shapely.bounds(parts)
    for index in np.flatnonzero(bounds[:, 2] - bounds[:, 0] > 180):
        if not isinstance(part := parts[index], shapely.Polygon):
            parts[index] = shapely.LineString(_unwrap_line(part))
            continue
        shell = _unwrap_line(part.exterior)
        if np.array_equal(shell, shapely.get_coordinates(part.exterior)):
            continue
        x, y = shapely.get_coordinates(part.exterior).T
        is_polar = abs(shell[-1, 0] - shell[0, 0]) > 180
        if is_always_short or is_polar or np.diff(x) @ (y[1:] + y[:-1]) >= 0:
            parts[index] = _unwrap_polygon(part)
        else:
            message = (
                f"A polygon spans {np.ptp(x):g} degrees of longitude, as written. If it should cross "
                "the date line, write its western longitudes as 180 to 360."
            )
            warnings.warn(message, ContraWarning, stacklevel=2)
    return parts


def _unwrap_line(line: shapely.LineString) -> Floats:
    xy = shapely.get_coordinates(line)
    spans = np.diff(xy[:, 0])
    xy[1:, 0] -= 360 * np.cumsum(np.sign(spans) * ((np.abs(spans) > 180) & (np.abs(spans) < 360)))
    return xy


def _unwrap_polygon(polygon: shapely.Polygon) -> shapely.Geometry:
    """Return a polygon, or a multipolygon if the seam of a polar ring divides it."""
    shell, *holes = (_fill_ring(_unwrap_line(ring)) for ring in shapely.get_rings(polygon))
    if not shapely.is_valid([shell, *holes]).all():
        return next(ring for ring in [shell, *holes] if not ring.is_valid)  # for the caller to report
    for hole in holes:
        for shift in (-360, 0, 360):
            shell = shell.difference(shapely.transform(hole, lambda xy, shift=shift: xy + (shift, 0)))  # noqa: RUF005
    return shell


def _fill_ring(xy: Floats) -> shapely.Polygon:
    """Close a ring that goes around the Earth through the nearer pole, from its vertex nearest to that."""
    if abs(turn := xy[-1, 0] - xy[0, 0]) < 180:
        return shapely.Polygon(xy[:-1])
    pole = math.copysign(90, np.diff(xy[:, 0]) @ (xy[1:, 1] + xy[:-1, 1]) / turn)
    start = int((xy[:-1, 1] * pole).argmax())
    xy = np.vstack([xy[start:-1], xy[: start + 1] + np.array([math.copysign(360, turn), 0])])
    return shapely.Polygon([*xy, (xy[-1, 0], pole), (xy[0, 0], pole)])


def list_outlines(parts: Geometries) -> tuple[Floats, Ints, Ints]:
    """Return the vertices of every ring, line and point, the offsets of those, and the part of each."""
    rings, ring_parts = shapely.get_rings(parts, return_index=True)
    others = np.flatnonzero(shapely.get_dimensions(parts) < 2)
    outline_parts = np.concatenate([ring_parts, others])
    order = outline_parts.argsort(kind="stable")
    outlines = np.concatenate([rings, parts[others]])[order]
    offsets = compute_offsets(shapely.get_num_coordinates(outlines))
    return shapely.get_coordinates(outlines), offsets, outline_parts[order]


def build_parts(parts: Geometries, area_indices: Ints, planar: bool, within: float) -> Parts:
    """Index at least one valid point, line or polygon, whose longitudes are continuous."""
    order = _sort_spatially(shapely.bounds(parts))
    parts = shapely.remove_repeated_points(parts[order]) if not within else parts[order]
    if within and not planar:
        has_length = shapely.length(parts) > 0
        max_length = max(MAX_EDGE_DEGREES, _BUFFER_EDGE_FACTOR * math.sqrt(within))
        parts[has_length] = densify_edges(parts[has_length], max_length)
    xy, offsets, outline_parts = list_outlines(parts)
    is_last, is_point = np.zeros((2, len(xy)), np.bool_)
    is_last[offsets[1:] - 1], is_point[offsets[1:] - 1] = True, np.diff(offsets) == 1
    starts = np.flatnonzero(~is_last | is_point)
    edges = np.hstack([xy[starts], xy[starts + ~is_point[starts]]])
    edge_parts = outline_parts.repeat(np.diff(offsets))[starts]
    edge_bounds = np.hstack([np.minimum(edges[:, :2], edges[:, 2:]), np.maximum(edges[:, :2], edges[:, 2:])])
    bounds = shapely.bounds(parts)
    part_tree = build_tree(*_compute_cartesian_boxes(bounds, planar, within))
    return Parts(
        edges,
        compute_offsets(np.bincount(edge_parts)),
        area_indices[order],
        shapely.get_dimensions(parts) == 2,
        bounds,
        build_tree(*_compute_cartesian_boxes(edge_bounds, True, 0.0)),
        part_tree,
        build_tree(*_compute_cartesian_boxes(edge_bounds, planar, within)) if within else part_tree,
        float(within),
    )


def _sort_spatially(bounds: Floats) -> Ints:
    """Return the order of the boxes along a Z-order curve of their ranks."""
    ranks = (bounds[:, :2] + bounds[:, 2:]).argsort(axis=0, kind="stable").argsort(axis=0)
    keys = np.zeros(len(bounds), np.int64)
    for bit in range(len(bounds).bit_length()):
        keys |= (ranks[:, 0] >> bit & 1) << 2 * bit | (ranks[:, 1] >> bit & 1) << 2 * bit + 1
    return keys.argsort()


def _compute_cartesian_boxes(bounds: Floats, planar: bool, margin: float) -> tuple[Floats, Floats]:
    """Return the corners of 3-D boxes that contain everything within `margin` of n x 4 coordinate bounds."""
    margin *= 1 + 1e-5
    if planar:
        low, high = np.pad(bounds[:, :2], ((0, 0), (0, 1))), np.pad(bounds[:, 2:], ((0, 0), (0, 1)))
        return low - margin, high + margin
    west, south, east, north = np.radians(bounds.T)
    radii = _compute_cosine_range(south, north)
    x, y = (
        (radii[:, None] * _compute_cosine_range(west - phase, east - phase)).reshape(4, -1)
        for phase in (0, math.pi / 2)
    )
    low = np.column_stack([x.min(axis=0), y.min(axis=0), np.sin(south)])
    high = np.column_stack([x.max(axis=0), y.max(axis=0), np.sin(north)])
    return EARTH_RADIUS * low - margin, EARTH_RADIUS * high + margin


def _compute_cosine_range(low: Floats, high: Floats) -> Floats:
    """Return the minimum and the maximum of the cosine over each range of angles, as 2 x n."""
    has_minimum, has_maximum = ((phase - low) % math.tau <= high - low for phase in (math.pi, 0))
    ends = np.cos([low, high])
    return np.array([np.where(has_minimum, -1, ends.min(axis=0)), np.where(has_maximum, 1, ends.max(axis=0))])

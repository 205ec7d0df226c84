"""Map projections, projected tracks, and the frame that shows them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

import numpy as np

from contra_db.geometry.densify import interpolate_arcs
from contra_db.geometry.tracks import Flags, Floats, Ints, Tracks, compute_offsets
from contra_db.plotting.scene import MUTED_COLOR, Layer, Scene
from contra_db.plotting.target import Bbox
lazy from contra_db.geometry.gaps import find_gaps

MAP_RADIUS = 6_378_137.0  # of Web Mercator, which base maps use
_METRES_PER_DEGREE = math.radians(MAP_RADIUS)
_MERCATOR_LIMIT = 85.05
_MAX_STEP_DEGREES = 1.0  # a longer step is drawn as its great circle
_OUTLIER_FRACTION = 0.005  # of points that may fall outside each side of a dense plot
_DENSE_TRACK_COUNT = 200  # a plot with more tracks is dense
_MARGIN = 0.05
_SHORTEST_GAP = 15 * 60 * 1_000_000  # at most that of `geometry.gaps`, which imports numba
_MARK_FRACTIONS = np.array(
    [0.2, 0.45, 0.7]
)  # asymmetric, so that the arrows of opposite tracks never coincide
_MAX_MARKED_TRACKS = 13  # arrows along more tracks would clutter the map


class ProjectedTracks(NamedTuple):
    """Projected lines. Line i is the track `track_indices[i]`, or a part of it between gaps or map edges."""

    lines: Tracks
    track_indices: Ints
    is_gap: Flags

    @property
    def xy(self) -> Floats:
        return self.lines.xy

    @property
    def offsets(self) -> Ints:
        return self.lines.offsets

    def split_lines(self) -> list[Floats]:
        return np.split(self.xy, self.offsets[1:-1]) if len(self.track_indices) else []

    def take_lines(self, rows: Ints) -> ProjectedTracks:
        return ProjectedTracks(self.lines.take(rows), self.track_indices[rows], self.is_gap[rows])

    def compute_boxes(self) -> tuple[Floats, Floats]:
        """Return the minimum and maximum coordinates of each line."""
        starts = self.offsets[:-1]
        return np.minimum.reduceat(self.xy, starts), np.maximum.reduceat(self.xy, starts)

    def find_tiny_lines(self, size: float) -> Ints:
        """Return the lines that are unsplit tracks smaller than `size`; these are drawn as dots."""
        (low, high), is_unsplit = (
            self.compute_boxes(),
            np.bincount(self.track_indices)[self.track_indices] == 1,
        )
        return np.flatnonzero(((high - low).max(axis=1) < size) & is_unsplit)

    def select_intersecting(self, frame: Frame) -> ProjectedTracks:
        """Return the lines whose bounding boxes intersect `frame`."""
        low, high = self.compute_boxes()
        return self.take_lines(np.flatnonzero(((low <= frame.high) & (frame.low <= high)).all(axis=1)))

    def count_visible(self, frame: Frame) -> tuple[int, int]:
        """Count the tracks with a point in `frame`, and those of them that also have a point outside."""
        inside, starts = (np.abs(self.xy - frame.center) <= frame.size / 2).all(axis=1), self.offsets[:-1]
        visible = np.unique(self.track_indices[np.logical_or.reduceat(inside, starts)])
        return len(visible), int(
            np.isin(visible, self.track_indices[~np.logical_and.reduceat(inside, starts)]).sum()
        )

    def compute_arrows(self, length: float) -> tuple[Floats, Floats, Floats]:
        """Return each track's start, end, and direction over its last `length` (NaN if it is shorter)."""
        starts = self.offsets[np.flatnonzero(np.diff(self.track_indices, prepend=-1))]
        lasts = np.flatnonzero(np.diff(self.track_indices, append=-1))
        ends, angles = self.xy[self.offsets[lasts + 1] - 1], np.full(len(lasts), np.nan)
        for index, line in enumerate(lasts):
            steps = ends[index] - self.xy[self.offsets[line] : self.offsets[line + 1]]
            if len(far := steps[np.hypot(*steps.T) > length]):
                angles[index] = math.atan2(far[-1, 1], far[-1, 0])
        return self.xy[starts], ends, angles

    def compute_direction_marks(self, min_length: float) -> tuple[Ints, Floats, Floats]:
        """Return the track, point and direction of arrowheads along each track that is long enough."""
        marks = []
        for track in np.unique(self.track_indices) if min_length < math.inf else []:
            lines = self.take_lines(np.flatnonzero((self.track_indices == track) & ~self.is_gap))
            steps = np.diff(lines.xy, axis=0)
            steps[lines.offsets[1:-1] - 1] = 0
            lengths = np.hypot(*steps.T).cumsum()
            for distance in lengths[-1] * _MARK_FRACTIONS if len(steps) and lengths[-1] > min_length else []:
                dx, dy = step = steps[index := lengths.searchsorted(distance)]
                x, y = lines.xy[index + 1] - step * (lengths[index] - distance) / math.hypot(dx, dy)
                marks.append((track, x, y, math.atan2(dy, dx)))
        table = np.reshape(marks, (-1, 4))
        return table[:, 0].astype(np.int64), table[:, 1:3], table[:, 3]


class Frame(NamedTuple):
    center: Floats
    size: Floats

    @property
    def low(self) -> Floats:
        return self.center - self.size / 2

    @property
    def high(self) -> Floats:
        return self.center + self.size / 2

    @property
    def bounds(self) -> tuple[float, float, float, float]:
        """Left, right, bottom and top."""
        return self.low[0], self.high[0], self.low[1], self.high[1]

    def expand_to_aspect(self, aspect: float) -> Frame:
        width = max(self.size[0], self.size[1] * aspect)
        return Frame(self.center, np.array([width, width / aspect]))


@dataclass(frozen=True)
class Projection:
    """A map projection, with the same unit on both axes.

    `mercator` is centred on `meridian`; `north` and `south` are polar stereographic. `degrees` is
    equirectangular with true scale at `parallel`, so its axes can be longitude and latitude, as in GeoPandas.
    """

    kind: Literal["plane", "mercator", "degrees", "north", "south"]
    meridian: float = 0.0
    parallel: float = 0.0

    @classmethod
    def from_points(cls, points: Sequence[Floats], degrees: bool, meridian: float | None = None) -> Self:
        """Fit (lon, lat) `points`. Without `meridian`, the map's edge is in the widest gap of longitudes."""
        points = [xy for xy in points if len(xy)] or [np.zeros((1, 2))]
        south, north = min(xy[:, 1].min() for xy in points), max(xy[:, 1].max() for xy in points)
        if north > _MERCATOR_LIMIT and south > -30:
            return cls("north")
        if south < -_MERCATOR_LIMIT and north < 30:
            return cls("south")
        if meridian is None:
            counts = sum(np.bincount((xy[:, 0] + 180).astype(np.int64) % 360, minlength=360) for xy in points)
            used = np.flatnonzero(counts)
            gaps = np.diff(used, append=used[0] + 360)
            cut = used[gaps.argmax()] + 0.5 + gaps.max() / 2 if gaps.max() > 1 else np.argmin(counts) + 0.5
            meridian = float((cut + 180) % 360 - 180)
        return cls("degrees" if degrees else "mercator", meridian, (south + north) / 2 if degrees else 0)

    @property
    def is_cylindrical(self) -> bool:
        """Whether the left and right edges of the map are the same meridian."""
        return self.kind in ("mercator", "degrees")

    @property
    def degree(self) -> Floats:
        """The width and height of a degree on a cylindrical map. For Mercator, at the equator."""
        return _METRES_PER_DEGREE * np.array([math.cos(math.radians(self.parallel)), 1])

    def project_points(self, xy: Floats) -> Floats:
        x, y = xy[..., 0], xy[..., 1]
        if self.kind == "plane":
            return xy
        if self.is_cylindrical:
            x = (x - 360 * np.round((x - self.meridian) / 360)) * self.degree[0]
            return np.stack([x, to_northing(y) if self.kind == "mercator" else y * self.degree[1]], axis=-1)
        sign = 1 if self.kind == "north" else -1
        radius = 2 * MAP_RADIUS * np.tan(np.radians(90 - sign * y) / 2)
        return np.stack([radius * np.sin(np.radians(x)), -sign * radius * np.cos(np.radians(x))], axis=-1)

    def project_tracks(self, tracks: Tracks) -> ProjectedTracks:
        """Project `tracks`. One that crosses the map's edge is split into several lines."""
        xy, offsets = self.project_points(tracks.xy), tracks.offsets
        if self.is_cylindrical:
            offsets = np.union1d(
                offsets, np.flatnonzero(np.abs(np.diff(xy[:, 0])) > 180 * self.degree[0]) + 1
            )
        track_indices = np.searchsorted(tracks.offsets, offsets[:-1], "right") - 1
        return ProjectedTracks(
            Tracks(xy, offsets, True), track_indices, np.zeros(len(track_indices), np.bool_)
        )

    def project_polygons(self, corners: Floats) -> Floats:
        projected = self.project_points(corners)
        if self.is_cylindrical:  # keep a cell on the map's edge in one part
            projected[..., 0] = projected[:, :1, 0] + (corners[..., 0] - corners[:, :1, 0]) * self.degree[0]
        return projected


def to_northing(latitude: Floats) -> Floats:
    sine = np.sin(np.clip(latitude, -89.9, 89.9) * (math.pi / 180))
    return MAP_RADIUS / 2 * np.log((1 + sine) / (1 - sine))  # NumPy vectorizes `log`, but not `arctanh`


def to_latitude(y: Floats) -> Floats:
    return np.degrees(np.arctan(np.sinh(y / MAP_RADIUS)))


def split_at_gaps(tracks: Tracks) -> ProjectedTracks:
    """Return the parts of `tracks`, not yet projected, with each gap as a line of its own."""
    is_inner = np.ones(len(tracks.xy), np.bool_)
    is_inner[tracks.offsets[1:] - 1] = False
    has_long_step = tracks.times is not None and (np.diff(tracks.times)[is_inner[:-1]] > _SHORTEST_GAP).any()
    if not (has_long_step or tracks.after_pause is not None):  # then numba need not be imported
        return ProjectedTracks(tracks, np.arange(len(tracks)), np.zeros(len(tracks), np.bool_))
    is_gap = find_gaps(tracks, 0)
    gaps = np.flatnonzero(is_gap)
    starts = np.union1d(tracks.offsets[:-1], np.append(gaps, gaps[is_inner[gaps + 1]] + 1))
    track_indices = tracks.offsets.searchsorted(starts, "right") - 1
    counts = np.minimum(np.append(starts[1:], len(is_gap)) + 1, tracks.offsets[track_indices + 1]) - starts
    offsets = compute_offsets(counts)
    xy = tracks.xy[np.repeat(starts - offsets[:-1], counts) + np.arange(offsets[-1])]
    return ProjectedTracks(Tracks(xy, offsets, tracks.planar), track_indices, is_gap[starts])


def densify_great_circles(tracks: Tracks) -> Tracks:
    """Insert points along the great circle of each step longer than _MAX_STEP_DEGREES."""
    steps = np.abs(np.diff(tracks.xy, axis=0))
    steps[tracks.offsets[1:-1] - 1] = 0
    long = np.flatnonzero(np.maximum(steps[:, 0], steps[:, 1]) > _MAX_STEP_DEGREES)
    if tracks.planar or not len(long):
        return tracks
    degrees = np.maximum(180 - np.abs(180 - steps[long, 0]), steps[long, 1])
    added = (degrees / _MAX_STEP_DEGREES).astype(np.int64) + 1
    x, y, z = interpolate_arcs(
        to_unit_vectors(tracks.xy[long]), to_unit_vectors(tracks.xy[long + 1]), added
    ).T
    between = np.degrees(np.column_stack([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))]))
    xy = np.insert(tracks.xy, long.repeat(added) + 1, between, axis=0)
    return Tracks(
        xy, tracks.offsets + compute_offsets(added)[np.searchsorted(long, tracks.offsets)], planar=False
    )


def to_unit_vectors(xy: Floats) -> Floats:
    """Convert (lon, lat) to n x 3 unit vectors, in NumPy so that plotting compiles nothing."""
    lon, lat = np.radians(xy).T
    return np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])


@dataclass(frozen=True)
class ProjectedScene:
    """A projected scene. `lines` holds its non-empty layers in drawing order; `bbox` is the user's frame."""

    scene: Scene
    projection: Projection
    lines: dict[Layer, ProjectedTracks]
    polygons: list[Floats]
    bbox: Frame | None = None

    @classmethod
    def from_scene(cls, scene: Scene, bbox: Bbox | None = None, degrees: bool = False) -> Self:
        """Project `scene`, omitting lines outside `bbox`."""
        layers = [layer for layer in scene.layers if not layer.bold]
        bold = [layer for layer in reversed(scene.layers) if layer.bold]
        layers += sorted(bold, key=lambda layer: -layer.width)
        parts = {layer: split_at_gaps(layer.tracks) for layer in layers if len(layer.tracks)}
        densified = {layer: densify_great_circles(part.lines) for layer, part in parts.items()}
        if scene.planar:
            projection = Projection("plane")
        elif bbox:
            projection = Projection.from_points([bbox.sample_edges()], degrees, (bbox.west + bbox.east) / 2)
        else:
            framed = densified.values() if scene.focus is None else [densify_great_circles(scene.focus)]
            projection = Projection.from_points([tracks.xy for tracks in framed], degrees)
        lines = {}
        for layer, (_, track_indices, is_gap) in parts.items():
            projected, rows, _ = projection.project_tracks(densified[layer])
            lines[layer] = ProjectedTracks(projected, track_indices[rows], is_gap[rows])
        polygons = [projection.project_polygons(cells.corners) for cells in scene.cells]
        if not bbox:
            return cls(scene, projection, lines, polygons)
        edges = projection.project_points(bbox.sample_edges())
        if projection.kind == "mercator":  # the extent of base maps
            edges[:, 1] = edges[:, 1].clip(-math.pi * MAP_RADIUS, math.pi * MAP_RADIUS)
        frame = Frame((edges.min(axis=0) + edges.max(axis=0)) / 2, np.ptp(edges, axis=0))
        visible = {
            layer: projected_tracks.select_intersecting(frame) for layer, projected_tracks in lines.items()
        }
        lines = {
            layer: projected_tracks
            for layer, projected_tracks in visible.items()
            if len(projected_tracks.track_indices)
        }
        return cls(scene, projection, lines, polygons, frame)

    def get_min_marked_length(self, frame: Frame) -> float:
        """Return the length from which a track with arrows also gets them along its line."""
        count = sum(len(layer.tracks) for layer in self.lines if layer.bold or layer.arrows)
        return frame.size.max() / 5 if count <= _MAX_MARKED_TRACKS else math.inf

    def select_panel(self, name: str) -> Self:
        """Return the layers of the panel `name`. A background layer is darkened, as it is the subject."""
        lines = {
            replace(layer, colors=[MUTED_COLOR], width=1) if layer.background else layer: lines
            for layer, lines in self.lines.items()
            if layer.name == name
        }
        rows = [row for row, cells in enumerate(self.scene.cells) if cells.name == name]
        scene = replace(self.scene, focus=None, cells=[self.scene.cells[row] for row in rows])
        return replace(self, scene=scene, lines=lines, polygons=[self.polygons[row] for row in rows])

    def compute_frame(self) -> Frame:
        """Return the bbox, else the scene's focus, else all layers unless the background is much larger."""
        if self.bbox:
            return self.bbox
        if self.scene.focus is not None:
            return self._fit_frame([self.projection.project_tracks(densify_great_circles(self.scene.focus))])
        full_frame = self._fit_frame(list(self.lines.values()))
        subject = [lines for layer, lines in self.lines.items() if not layer.background]
        subject_frame = self._fit_frame(subject) if subject else full_frame
        return full_frame if full_frame.size.max() < 1.3 * subject_frame.size.max() else subject_frame

    def _fit_frame(self, layers: list[ProjectedTracks]) -> Frame:
        """Return the frame around `layers`. In a dense plot, outlier fixes are excluded."""
        corners = [polygons.reshape(-1, 2) for polygons in self.polygons]
        boxes = [[(axis.min(), axis.max()) for axis in lines.xy.T] for lines in layers]
        if not len(points := np.vstack([np.empty((0, 2)), *corners, *map(np.transpose, boxes)])):
            return Frame(np.zeros(2), np.ones(2))
        low, high = points.min(axis=0), points.max(axis=0)
        if sum(len(lines.track_indices) for lines in layers) > _DENSE_TRACK_COUNT:
            stride = sum(len(lines.xy) for lines in layers) // 200_000 + 1
            sampled = np.vstack([lines.xy[::stride] for lines in layers])
            inner_low, inner_high = np.quantile(sampled, [_OUTLIER_FRACTION, 1 - _OUTLIER_FRACTION], axis=0)
            if slack := (inner_high - inner_low).max() / 5:
                low, high = np.maximum(low, inner_low - slack), np.minimum(high, inner_high + slack)
        extent, magnitude = (high - low).max(), np.abs(high).max()
        if extent <= 1e-12 * magnitude:  # a single point
            extent = max(1000, 1e-6 * magnitude)
        return Frame((low + high) / 2, high - low + 2 * _MARGIN * extent)

    def format_caption(self, frame: Frame) -> str:
        """Return the scene's caption with the counts of tracks that `frame` clips or excludes."""
        counts = {"Partly in the frame": 0, "Outside the frame": 0, "Grey trips outside the frame": 0}
        for layer in (layer for layer in self.scene.layers if layer.counted):
            visible, cut = self.lines[layer].count_visible(frame) if layer in self.lines else (0, 0)
            if layer.background:
                counts["Grey trips outside the frame"] += len(layer.tracks) - visible
            else:
                counts["Outside the frame"] += len(layer.tracks) - visible
                counts["Partly in the frame"] += cut
        return self.scene.caption + "".join(f" {name}: {count:,}." for name, count in counts.items() if count)

"""Positions at a time, resampled trips, and where trips moved and stood."""

from datetime import timedelta

import numpy as np

from contra_db.collection.snapshot import Snapshot
from contra_db.geometry.tracks import Flags, Floats, Ints, Tracks, compute_offsets
from contra_db.ingest.report import format_count
from contra_db.plotting.scene import Layer, Scene, format_length, get_color, make_translucent_layer
from contra_db.plotting.scenes.layers import MAX_BACKGROUND_TRIPS, MAX_NAMED_TRACKS, make_background_layer
from contra_db.queries.fix_table import FixChunk
from contra_db.queries.request import Result
from contra_db.queries.timeline.movement import STATIONARY, measure_steps
from contra_db.queries.timeline.runs import GapRule
from contra_db.storage import arrow

_MAX_POINT_COUNT = 200_000


def build_positions_scene(snapshot: Snapshot, result: Result[int]) -> Scene:
    assert result.make_geometries
    ids, points = result.table["traj_id"].to_pylist(), result.make_geometries()
    if len(ids) <= MAX_NAMED_TRACKS:
        layers = [
            Layer(id, points.take(np.array([row])), [id], [get_color(row)], 5) for row, id in enumerate(ids)
        ]
    else:
        layers = [Layer("positions", points, ids, [get_color(0)], 3 if len(ids) <= 1000 else 1, 0.85)]
    background = make_background_layer(snapshot, ids[:: len(ids) // MAX_BACKGROUND_TRIPS + 1])
    time = str(np.datetime64(result.details, "us")).replace("T", " ").removesuffix(".000000")
    title = f"{format_count(len(ids), 'position', 'positions')} at {time} UTC"
    focus = background.tracks if len(ids) == 1 else None
    caption = "Positions are interpolated between fixes, and never inside a gap."
    return Scene(title, caption, points.planar, [background, *layers], focus=focus)


def build_resampling_scene(snapshot: Snapshot, result: Result[FixChunk]) -> Scene:
    tracks, all_ids = result.details.tracks, result.details.ids.to_pylist()
    stride = max(len(tracks) // MAX_BACKGROUND_TRIPS, len(tracks.xy) // _MAX_POINT_COUNT) + 1
    ids, shown = all_ids[::stride], tracks.take(np.arange(0, len(tracks), stride))
    point_stride = len(shown.xy) // _MAX_POINT_COUNT + 1
    rows = np.arange(len(shown)).repeat(shown.point_counts)[::point_stride]
    xy = shown.xy[::point_stride]
    width = 2 if len(xy) <= 500 else 0.5
    if len(ids) <= MAX_NAMED_TRACKS:
        groups = [(id, rows == row, get_color(row)) for row, id in enumerate(ids)]
    else:
        groups = [("resampled fixes", rows >= 0, get_color(0))]
    layers = [
        Layer(
            name, _make_points(xy[mask], shown.planar), [ids[row] for row in rows[mask]], [color], width, 0.8
        )
        for name, mask, color in groups
    ]
    fixes, trips = format_count(len(tracks.xy), "fix", "fixes"), format_count(len(tracks), "trip", "trips")
    caption = "Each dot is a resampled fix." + (
        f" {len(xy):,} are drawn." if len(xy) < len(tracks.xy) else ""
    )
    return Scene(
        f"{fixes} of {trips}", caption, tracks.planar, [make_background_layer(snapshot, ids), *layers]
    )


def build_totals_scene(snapshot: Snapshot, result: Result[GapRule]) -> Scene:
    """Draw the moving parts of the trips as lines, and their stationary intervals as dots."""
    table, rule = result.table, result.details
    all_ids = table["traj_id"].unique().to_pylist()
    ids = all_ids[:: len(all_ids) // MAX_BACKGROUND_TRIPS + 1]
    tracks = snapshot.fetch_tracks(ids)
    assert tracks.times is not None
    view, is_stationary = tracks.get_view(rule.max_gap), np.zeros(len(tracks.xy), np.bool_)
    is_moving = is_stationary.copy()
    for row, offset in enumerate(tracks.offsets[:-1]):
        lengths = measure_steps(view, row, rule.within)
        steps = slice(offset, offset + len(lengths))
        is_moving[steps], is_stationary[steps] = lengths >= 0, lengths == STATIONARY

    def get_ids(fixes: Ints) -> list[str]:
        return [ids[row] for row in tracks.offsets.searchsorted(fixes, "right") - 1]

    firsts, lasts = _find_true_ranges(is_moving)
    offsets = compute_offsets(counts := lasts - firsts + 1)
    paths = tracks.take_points((firsts - offsets[:-1]).repeat(counts) + np.arange(offsets[-1]), offsets)
    layers = [make_translucent_layer("moving", paths, get_ids(firsts), [get_color(0)])]
    firsts, lasts = _find_true_ranges(is_stationary)
    seconds = (tracks.times[lasts] - tracks.times[firsts]) // 10**6
    for name, mask, color, width in (
        ("stopped for under 5 min", seconds < 300, get_color(1), 0.8),
        ("stopped for longer", seconds >= 300, get_color(3), 3),
    ):
        durations = (timedelta(seconds=value) for value in seconds[mask].tolist())
        labels = [f"{id} · {duration}" for id, duration in zip(get_ids(firsts[mask]), durations, strict=True)]
        layers.append(
            Layer(name, _make_points(tracks.xy[firsts[mask]], tracks.planar), labels, [color], width, 0.7)
        )

    length, moving, stopped = (
        arrow.to_numpy(table[name]).sum() for name in ("moving_length", "moving_time", "stopped_time")
    )
    title = f"{format_length(length, tracks.planar)} moved in {format_count(len(all_ids), 'trip', 'trips')}"
    caption = (
        f"Moving for {moving / 3600:,.2f} h and stopped for {stopped / 3600:,.2f} h. Gaps are not drawn."
    )
    caption += f" {len(ids):,} trips are drawn." if len(ids) < len(all_ids) else ""
    return Scene(title, caption, tracks.planar, layers)


def _make_points(xy: Floats, planar: bool) -> Tracks:
    return Tracks(xy, np.arange(len(xy) + 1), planar)


def _find_true_ranges(mask: Flags) -> tuple[Ints, Ints]:
    """Return the start and the exclusive end of each maximal range in which `mask` is true."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return edges[::2], edges[1::2]

"""Stored trips, plain or coloured by cluster."""

from typing import Any

import numpy as np

from contra_db.collection.snapshot import Snapshot
from contra_db.geometry.tracks import Flags
from contra_db.ingest.report import format_count
from contra_db.plotting.scene import Scene, get_color, make_translucent_layer
from contra_db.plotting.scenes.layers import MAX_NAMED_TRACKS, find_central_tracks, make_track_layers
from contra_db.queries.query_parser import parse_ids
lazy from contra_db.analysis.clustering.assignments import Assignments
lazy from contra_db.plotting.scenes.cluster import build_assignment_scene

_SAMPLE_SIZE = 20_000  # trips that determine the frame


def build_trips_scene(snapshot: Snapshot, ids: Any, where: str | Flags | None, clusters: Any) -> Scene:
    filter_mask = snapshot.evaluate_filter(where)
    if ids is None:
        positions = snapshot.sort_positions_by_id(filter_mask)
    else:
        positions = snapshot.get_positions(list(dict.fromkeys(parse_ids(ids))))
        positions = positions if filter_mask is None else positions[filter_mask[positions]]
    if clusters is not None:
        return build_assignment_scene(snapshot, Assignments.from_table(snapshot, clusters, positions))
    names = snapshot.get_ids(positions).to_pylist()
    tracks = snapshot.fetch_tracks(names)
    layers = (
        make_track_layers(tracks, names)
        if len(names) <= MAX_NAMED_TRACKS
        else [make_translucent_layer(None, tracks, names, [get_color(0)])]
    )
    caption = f"{format_count(len(tracks.xy), 'fix', 'fixes')}{'' if where is None else f', where {where}'}."
    sample = tracks.take(np.arange(0, len(tracks), len(tracks) // _SAMPLE_SIZE + 1))
    is_near, is_visible = find_central_tracks(sample)
    hides_named_trip = len(names) <= MAX_NAMED_TRACKS and not is_visible.all()
    focus = (
        None if ids is not None or is_near.all() or hides_named_trip else sample.take(np.flatnonzero(is_near))
    )
    return Scene(
        format_count(len(names), "trajectory", "trajectories"), caption, tracks.planar, layers, focus=focus
    )

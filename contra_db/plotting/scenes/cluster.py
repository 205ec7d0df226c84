"""Trips coloured by cluster: one overview, and a panel with the average line of each large cluster."""

from dataclasses import replace
from decimal import ROUND_CEILING, Context
from typing import Any

import numpy as np

from contra_db.analysis.clustering.assignments import Assignments
from contra_db.analysis.clustering.result import format_headline
from contra_db.collection.snapshot import Snapshot
from contra_db.geometry.barycenter import compute_average_line, compute_band, compute_max_fix_distances
from contra_db.geometry.tracks import Flags, Floats, Tracks
from contra_db.ingest.report import format_count
from contra_db.plotting.scene import (
    NOISE_COLOR,
    Cells,
    Layer,
    Scene,
    format_length,
    get_color,
    make_translucent_layer,
)
from contra_db.plotting.scenes.layers import MAX_NAMED_TRACKS
from contra_db.queries.request import Result

_MAX_PANELS = 35  # with the noise, six rows of six
_MAX_MEMBER_OPACITY = 0.4  # keeps the average line visible


def build_clustering_scene(snapshot: Snapshot, result: Result) -> Scene:
    return build_assignment_scene(snapshot, Assignments.from_table(snapshot, result.table))


def build_assignment_scene(snapshot: Snapshot, members: Assignments) -> Scene:
    cluster_labels, planar = members.clusters, snapshot.settings.planar
    ids, noise = snapshot.get_ids(members.positions).to_pylist(), cluster_labels < 0
    tracks = snapshot.fetch_tracks(ids)
    clusters, sizes = np.unique(cluster_labels[~noise], return_counts=True)
    largest = clusters[np.argsort(-sizes, kind="stable")[:_MAX_PANELS]]

    def make_trip_layer(name: str, mask: Flags, **style: Any) -> Layer:
        rows = np.flatnonzero(mask).tolist()
        roles = ["medoid of cluster" if members.is_medoid[row] else "cluster" for row in rows]
        labels = [
            f"{ids[row]} · {'noise' if noise[row] else f'{role} {cluster_labels[row]}'}"
            for row, role in zip(rows, roles, strict=True)
        ]
        colors = [NOISE_COLOR if noise[row] else get_color(cluster_labels[row]) for row in rows]
        return make_translucent_layer(name, tracks.take(np.flatnonzero(mask)), labels, colors, **style)

    noise_name = _format_heading("noise", noise)
    layers, overlays, panels = [make_trip_layer(noise_name, noise, width=0.6, background=True)], [], []
    bands = []
    for label, (sample, medoid) in zip(largest, members.sample_members(snapshot, largest), strict=True):
        line, dark = compute_average_line(sample, medoid), [_blend_color(get_color(label), 0, 0.2)]
        (left, right), radius = compute_band(sample, line), _compute_member_radius(sample, line)
        heading = _format_heading(f"cluster {label}", cluster_labels == label)
        name = f"{heading} ±{format_length(_round_up(radius), planar, 2)}"
        average = Tracks.from_arrays([line], planar)
        panels.append(name)
        layer = make_trip_layer(name, cluster_labels == label)
        layers.append(replace(layer, opacity=min(layer.opacity, _MAX_MEMBER_OPACITY)))
        corners = np.stack([left[:-1], left[1:], right[1:], right[:-1]], axis=1)
        bands.append(Cells(name, corners, _blend_color(get_color(label), 255, 0.8), outlined=False))
        width = 2.0 if len(clusters) <= MAX_NAMED_TRACKS else 1.6
        hover_text = [f"the average of cluster {label}"]
        overlays.append(Layer(name, average, hover_text, dark, width, bold=True, counted=False))
    layers += [make_trip_layer("smaller clusters", ~noise & ~np.isin(cluster_labels, largest)), *overlays]
    caption = (
        "Average lines are bold, from ring to arrow. Four in five trips stay within the ± of theirs all the "
        "way, and the shaded band holds four in five at each point. Noise is grey."
    )
    if len(clusters) > _MAX_PANELS:
        caption += f" The {_MAX_PANELS} largest clusters are named."
    panels += [noise_name] if noise.any() else []
    return Scene(format_headline(len(clusters), len(ids)), caption, planar, layers, bands, panels)


def _format_heading(name: str, members: Flags) -> str:
    return f"{name} · {format_count(int(members.sum()), 'trip', 'trips')}"


def _compute_member_radius(members: Tracks, line: Floats) -> float:
    """Return the distance from `line` within which four in five `members` keep all their fixes."""
    return float(np.quantile(compute_max_fix_distances(members, line), 0.8, method="inverted_cdf"))


def _round_up(length: float) -> float:
    """Round up to two significant digits, so that the printed bound holds."""
    return float(Context(prec=2, rounding=ROUND_CEILING).create_decimal(f"{length:.6g}"))


def _blend_color(color: str, grey: int, fraction: float) -> str:
    channels = (int(channel * (1 - fraction) + grey * fraction) for channel in bytes.fromhex(color[1:]))
    return "#" + bytes(channels).hex()

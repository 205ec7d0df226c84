"""Routes, and the longest excursion of each trip from its route."""

from functools import partial

import numpy as np

from contra_db.collection.snapshot import Snapshot
from contra_db.ingest.report import format_count
from contra_db.plotting.scene import (
    TEXT_COLOR,
    Layer,
    Scene,
    format_length,
    get_color,
    make_translucent_layer,
)
from contra_db.plotting.scenes.layers import MAX_NAMED_TRACKS, make_background_layer
from contra_db.queries.request import Result

_MAX_WIDE_ROUTES = 35  # at most this many are drawn wide, with arrows


def build_deviations_scene(snapshot: Snapshot, result: Result) -> Scene:
    assert result.make_geometries
    routes, within = result.details
    excursions, planar = result.make_geometries(), snapshot.settings.planar
    ids, distances, lengths, extra_lengths = (
        result.table[name].to_pylist() for name in ("traj_id", "distance", "off_length", "extra_length")
    )
    rows = np.flatnonzero(excursions.point_counts)
    rows = rows[np.argsort([-max(extra_lengths[row], within) for row in rows], kind="stable")]
    format_distance = partial(format_length, planar=planar)
    labels = [
        f"{ids[row]} · off for {format_distance(lengths[row])}, up to {format_distance(distances[row])}"
        + (f", {format_distance(extra_lengths[row])} extra" if extra_lengths[row] > within else "")
        for row in rows
    ]
    if routes.clusters is not None:
        name, names = "the usual routes", [f"cluster {label}" for label in routes.clusters]
    elif routes.ids and len(routes.ids) > 1:
        name, names = "the planned routes", [f"route {route_id}" for route_id in routes.ids]
    else:
        name, names = "the route", ["the route"]
    is_wide = len(names) <= _MAX_WIDE_ROUTES
    layers = [
        make_background_layer(snapshot, ids),
        Layer(
            name,
            routes.lines,
            names,
            [TEXT_COLOR],
            1.6 if is_wide else 0.5,
            1 if is_wide else 0.6,
            arrows=is_wide,
        ),
        *(
            Layer(label, excursions.take(rows[[index]]), [label], [get_color(index)], 2.2, bold=True)
            for index, label in enumerate(labels[:MAX_NAMED_TRACKS])
        ),
        make_translucent_layer(
            "other excursions",
            excursions.take(rows[MAX_NAMED_TRACKS:]),
            labels[MAX_NAMED_TRACKS:],
            ["#f0907c"],
        ),
    ]
    total = format_count(len(ids), "trajectory", "trajectories")
    title = f"{len(rows):,} of {total} went over {format_distance(within)} from {name}"
    if routes.radii is not None and routes.radii.max() > within:
        radii = f"{format_distance(within)} to {format_distance(routes.radii.max())}"
        title = f"{len(rows):,} of {total} left a corridor of {radii} around {name}"
    caption = (
        "Only the longest excursion of each is drawn, from ring to arrow. Those that add the most length are "
        "named, with figures for the whole trip."
    )
    return Scene(title, caption, planar, layers)

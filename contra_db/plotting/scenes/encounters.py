"""Encounters, with emphasis on those in which the objects travelled together."""

import numpy as np

from contra_db.collection.snapshot import Snapshot
from contra_db.geometry.tracks import Tracks
from contra_db.ingest.report import format_count
from contra_db.plotting.scene import MUTED_COLOR, TEXT_COLOR, Scene, format_length, make_translucent_layer
from contra_db.plotting.scenes.layers import MAX_BACKGROUND_TRIPS, make_background_layer, make_track_layers
from contra_db.queries.encounters import Encounters
from contra_db.queries.request import Result
from contra_db.storage import arrow

_MAX_NAMED_ENCOUNTERS = 8  # these get a colour and a legend entry each


def build_encounters_scene(snapshot: Snapshot, request: Encounters, result: Result) -> Scene:
    assert result.make_geometries
    table, paths = result.table, result.make_geometries()
    a, b, starts = (table[name].to_pylist() for name in ("a", "b", "start_time"))
    travelled = arrow.to_numpy(table["travelled"])
    names = [
        f"{format_length(length, paths.planar)}: {first} and {second}"
        for first, second, length in zip(a, b, travelled, strict=True)
    ]
    labels = [f"{name} · {start:%Y-%m-%d %H:%M:%S}" for name, start in zip(names, starts, strict=True)]

    # Objects that only pass each other, or drift side by side, travel less than twice `within`.
    min_travel = float(request.min_travel) or 2 * float(request.within)
    order = np.argsort(-travelled, kind="stable")
    moved, stationary = np.split(order, [np.count_nonzero(travelled >= min_travel)])
    named, others = moved[:_MAX_NAMED_ENCOUNTERS], moved[_MAX_NAMED_ENCOUNTERS:]
    points = Tracks(paths.xy[paths.offsets[stationary]], np.arange(len(stationary) + 1), paths.planar)
    trips = list(dict.fromkeys(id for row in order for id in (a[row], b[row])))
    layers = [
        make_background_layer(snapshot, trips[:MAX_BACKGROUND_TRIPS]),
        *make_track_layers(paths.take(named), [names[row] for row in named], 2.4),
        make_translucent_layer(
            "met, but hardly moved", points, [labels[row] for row in stationary], [MUTED_COLOR], 1.5
        ),
        make_translucent_layer(
            "also went together", paths.take(others), [labels[row] for row in others], [TEXT_COLOR], 2
        ),
    ]
    count_text = f"{len(moved):,}" if len(stationary) else "each"
    caption = (
        f"Among {format_count(len(trips), 'trajectory', 'trajectories')}. "
        f"In {count_text} the two went at least {format_length(min_travel, paths.planar)} together."
    )
    return Scene(format_count(len(a), "encounter", "encounters"), caption, paths.planar, layers)

"""The busiest stretches, over a sample of all trips."""

import numpy as np

from contra_db.collection.snapshot import Snapshot
from contra_db.ingest.report import format_count
from contra_db.plotting.scene import TEXT_COLOR, Layer, Scene, format_length, get_color
from contra_db.plotting.scenes.layers import MAX_BACKGROUND_TRIPS, MAX_NAMED_TRACKS, make_background_layer
from contra_db.queries.request import Request, Result
from contra_db.storage import arrow

_MIN_WIDTH, _MAX_WIDTH = 1.5, 4.5


def build_busiest_scene(snapshot: Snapshot, request: Request, result: Result) -> Scene:
    assert result.make_geometries
    lines, planar = result.make_geometries(), snapshot.settings.planar
    trip_counts, lengths = (arrow.to_numpy(result.table[name]) for name in ("trips", "length"))
    selected = snapshot.sort_positions_by_id(snapshot.evaluate_filter(request.where))
    sample = selected[:: len(selected) // MAX_BACKGROUND_TRIPS + 1]
    layers = [make_background_layer(snapshot, snapshot.get_ids(sample).to_pylist())]
    for row in range(len(lines)):
        traffic = format_count(trip_counts[row], "trip", "trips")
        label = f"{row + 1}: {traffic}, {format_length(lengths[row], planar)}"
        name, color = (
            (label, get_color(row))
            if row < MAX_NAMED_TRACKS
            else (f"{MAX_NAMED_TRACKS + 1} to {len(lines)}", TEXT_COLOR)
        )
        width = max(_MIN_WIDTH, _MAX_WIDTH * trip_counts[row] / trip_counts[0])
        layers.append(Layer(name, lines.take(np.array([row])), [label], [color], width, bold=True))
    caption = (
        f"Among {format_count(len(selected), 'trip', 'trips')}. A trip counts if it follows a stretch "
        f"from end to end within {format_length(result.details, planar)}. Busier stretches are wider."
    )
    return Scene(format_count(len(lines), "busiest stretch", "busiest stretches"), caption, planar, layers)

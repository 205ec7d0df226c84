"""A query line with its passes or overlaps."""

import numpy as np

from contra_db.collection.snapshot import Snapshot
from contra_db.ingest.report import format_count
from contra_db.plotting.scene import (
    NOISE_COLOR,
    TEXT_COLOR,
    Layer,
    Scene,
    format_length,
    get_color,
    make_translucent_layer,
)
from contra_db.plotting.scenes.layers import MAX_NAMED_TRACKS, make_background_layer, make_track_layers
from contra_db.queries.request import Result
from contra_db.queries.subtrajectory_search import SubtrajectoryMatches
from contra_db.storage import arrow


def build_overlaps_scene(snapshot: Snapshot, result: Result) -> Scene:
    matches, ids = result.details, result.table["traj_id"].to_pylist()
    name = matches.query.id or "the query"
    if len(ids) > MAX_NAMED_TRACKS:
        query = Layer(name, matches.query.track, [name], [TEXT_COLOR], 1.4, bold=True)
        stretches = _make_direction_layers(matches, ids, "overlaps")
    else:  # a wide band under the stretches, so that it hides none
        query = Layer(name, matches.query.track, [name], [TEXT_COLOR], 6, opacity=0.25, arrows=True)
        shares = result.table["share"].to_pylist()
        labels = [f"{id} · {share:.0%}" for id, share in zip(ids, shares, strict=True)]
        stretches = make_track_layers(matches.slice_matches(), labels, 1.6, bold=False)
    title = f"{format_count(len(ids), 'overlap', 'overlaps')} with {name}"
    layers = [make_background_layer(snapshot, ids), query, *stretches]
    return Scene(title, _format_trip_count(ids), snapshot.settings.planar, layers)


def build_passes_scene(snapshot: Snapshot, result: Result) -> Scene:
    """For the closest passes, the scene also shows each trip before and after its pass."""
    matches, ids = result.details, result.table["traj_id"].to_pylist()
    name = matches.query.id or "the line"
    line = Layer(name, matches.query.track, [name], [TEXT_COLOR], 2, bold=True)
    if "within" in result.table.schema.names:
        title = f"The {format_count(len(ids), 'closest pass', 'closest passes')}"
        caption = "Each trip is faint before its pass, and goes on to an arrowhead after it."
        layers = _make_context_layers(matches, ids)
    else:
        title, caption = format_count(len(ids), "pass", "passes"), _format_trip_count(ids)
        layers = [make_background_layer(snapshot, ids), *_make_direction_layers(matches, ids, "passes")]
    return Scene(title, caption, snapshot.settings.planar, [*layers, line])


def _format_trip_count(ids: list[str]) -> str:
    return f"By {format_count(len(set(ids)), 'trajectory', 'trajectories')}."


def _make_direction_layers(matches: SubtrajectoryMatches, ids: list[str], name: str) -> list[Layer]:
    """Return a layer for the stretches in the query's direction, and one for the reversed ones."""
    stretches, is_reversed = (
        matches.slice_matches(),
        np.array(matches.table["reversed"].to_pylist(), np.bool_),
    )
    rows_by_name = {name: np.flatnonzero(~is_reversed), f"reversed {name}": np.flatnonzero(is_reversed)}
    return [
        make_translucent_layer(
            name, stretches.take(rows), [ids[row] for row in rows], [get_color(index)], 1.6
        )
        for index, (name, rows) in enumerate(rows_by_name.items())
    ]


def _make_context_layers(matches: SubtrajectoryMatches, ids: list[str]) -> list[Layer]:
    before, during, after = matches.slice_before(), matches.slice_matches(), matches.slice_after()
    thresholds = arrow.to_numpy(matches.table["within"])
    labels = [
        f"{id} · {format_length(within, during.planar)}" for id, within in zip(ids, thresholds, strict=True)
    ]
    if len(ids) > MAX_NAMED_TRACKS:
        return [
            make_translucent_layer("before", before, labels, [NOISE_COLOR]),
            make_translucent_layer("after", after, labels, [get_color(1)], arrows=True),
            make_translucent_layer("passes", during, labels, [get_color(0)], 1.6),
        ]
    colors = [get_color(row) for row in range(len(ids))]
    return [
        Layer(None, before, labels, colors, 1.2, opacity=0.35, counted=False),
        Layer(None, after, labels, colors, 1.2, arrows=True, counted=False),
        *(
            Layer(label, during.take(np.array([row])), [label], [get_color(row)], 2.2)
            for row, label in enumerate(labels)
        ),
    ]

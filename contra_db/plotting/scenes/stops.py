"""Stops, and the places that they form."""

from datetime import timedelta

import numpy as np

from contra_db.collection.snapshot import Snapshot
from contra_db.geometry.tracks import Flags, Ints, Tracks
from contra_db.ingest.report import format_count
from contra_db.plotting.scene import (
    TEXT_COLOR,
    Layer,
    Scene,
    format_length,
    get_color,
    make_translucent_layer,
)
from contra_db.plotting.scenes.layers import (
    MAX_BACKGROUND_TRIPS,
    MAX_NAMED_TRACKS,
    find_central_tracks,
    make_background_layer,
)
from contra_db.queries.request import Result
from contra_db.storage import arrow


def build_stops_scene(snapshot: Snapshot, result: Result) -> Scene:
    assert result.make_geometries
    table, centers, (within, duration) = result.table, result.make_geometries(), result.details
    ids, starts, ends = (table[name].to_pylist() for name in ("traj_id", "start_time", "end_time"))
    place_ids = arrow.to_numpy(table["place"])
    visits = np.bincount(place_ids)
    labels = [
        f"{id} · {start:%Y-%m-%d %H:%M} · {_format_duration(end - start)} · place {place_id}"
        for id, start, end, place_id in zip(ids, starts, ends, place_ids, strict=True)
    ]
    # An object that never left its stop has no stored trip.
    trips = sorted(
        set(ids)
        & set(snapshot.get_ids(snapshot.sort_positions_by_id(snapshot.evaluate_filter(None))).to_pylist())
    )
    layers = [make_background_layer(snapshot, trips[:: len(trips) // MAX_BACKGROUND_TRIPS + 1])]
    is_framed = _find_framed_places(centers, place_ids, visits)
    is_named = is_framed & ((visits > 1) | (len(visits) <= MAX_NAMED_TRACKS))
    named = np.flatnonzero(is_named)[:MAX_NAMED_TRACKS].tolist()
    others = np.flatnonzero(~np.isin(place_ids, named))
    name = "other stops" if named else "stops"
    dots = make_translucent_layer(name, centers.take(others), [labels[row] for row in others], [TEXT_COLOR])
    discs = [
        _make_place_layer(centers, np.flatnonzero(place_ids == place_id), place_id, visits[0])
        for place_id in named
    ]

    radius = format_length(within, centers.planar)
    caption = f"Stays of {_format_duration(timedelta(seconds=duration))} or more within {radius}."
    caption += " A disc's area shows how often its place was visited." if named else ""
    title = f"{format_count(len(ids), 'stop', 'stops')} at {format_count(len(visits), 'place', 'places')}"
    focus = None if is_framed.all() else centers.take(np.flatnonzero(is_framed[place_ids]))
    return Scene(title, caption, centers.planar, [*layers, dots, *discs], focus=focus)


def _find_framed_places(centers: Tracks, place_ids: Ints, visits: Ints) -> Flags:
    """Exclude places far from the usual ones. Weights grow slowly, so that one place does not dominate."""
    weights = np.ceil(np.sqrt(visits)).astype(np.int64)
    first_rows = np.unique(place_ids, return_index=True)[1]
    return find_central_tracks(centers.take(first_rows.repeat(weights)))[0][weights.cumsum() - 1]


def _make_place_layer(centers: Tracks, rows: Ints, place_id: int, max_visits: int) -> Layer:
    """Return a disc at the most central stop of a place, with an area proportional to its visits."""
    xy = centers.xy[rows]
    central = rows[np.abs(xy - np.median(xy, axis=0)).sum(axis=1).argmin()]
    name = f"place {place_id}: {format_count(len(rows), 'stop', 'stops')}"
    width = max(3, 20 * (len(rows) / max_visits) ** 0.5 - 2.5)
    return Layer(name, centers.take(np.array([central])), [name], [get_color(place_id)], width, opacity=0.85)


def _format_duration(span: timedelta) -> str:
    hours, minutes = divmod(round(span.total_seconds() / 60), 60)
    if span < timedelta(minutes=2):
        return f"{span.total_seconds():g} s"
    return f"{hours} h {minutes} min".removesuffix(" 0 min").removeprefix("0 h ")

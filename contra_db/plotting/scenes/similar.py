"""Queries and their nearest trips."""

from contra_db.collection.snapshot import Snapshot
from contra_db.geometry.tracks import Tracks
from contra_db.ingest.report import format_count
from contra_db.plotting.scene import TEXT_COLOR, Layer, Scene, get_color, make_translucent_layer
from contra_db.plotting.scenes.layers import MAX_NAMED_TRACKS, make_track_layers
from contra_db.queries.request import Result
from contra_db.queries.similar import Similar

_MAX_ARROWS = 2000  # more tracks are drawn without arrows


def build_similar_scene(snapshot: Snapshot, request: Similar, result: Result) -> Scene:
    queries, table, planar = result.details, result.table, snapshot.settings.planar
    stored = snapshot.fetch_tracks([query for query in queries.values() if isinstance(query, str)])
    rows = iter(range(len(stored)))
    query_tracks = Tracks.from_arrays(
        [stored[next(rows)] if isinstance(query, str) else query for query in queries.values()], planar
    )
    names = [query if isinstance(query, str) else name for name, query in queries.items()]
    ids, distances = table["traj_id"].to_pylist(), table["distance"].to_pylist()
    tracks = snapshot.fetch_tracks(ids)
    labels = [f"{id} · {distance:.4g}" for id, distance in zip(ids, distances, strict=True)]
    if len(queries) == 1:
        subject = names[0] if len(stored) or "query_id" in table.schema.names else "the query"
        layers = [
            Layer(names[0], query_tracks, names, [TEXT_COLOR], 2.2, bold=True),
            *_make_match_layers(tracks, labels),
        ]
    else:
        subject = f"{len(queries):,} queries"
        colors = {name: get_color(index) for index, name in enumerate(queries)}
        match_colors = [colors[name] for name in table["query_id"].to_pylist()]
        layers = [
            make_translucent_layer(None, tracks, labels, match_colors, arrows=len(ids) <= _MAX_ARROWS),
            *_make_query_layers(query_tracks, names),
        ]
    caption = f"{format_count(len(ids), 'match', 'matches')} under {request.measure}."
    return Scene(f"The nearest to {subject}", caption, planar, layers)


def _make_match_layers(tracks: Tracks, labels: list[str]) -> list[Layer]:
    if len(labels) <= MAX_NAMED_TRACKS:
        return make_track_layers(tracks, labels, 1.4, bold=False)
    return [
        make_translucent_layer(
            "neighbours", tracks, labels, [get_color(0)], arrows=len(labels) <= _MAX_ARROWS
        )
    ]


def _make_query_layers(tracks: Tracks, names: list[str]) -> list[Layer]:
    if len(names) <= MAX_NAMED_TRACKS:
        return make_track_layers(tracks, names)
    colors = [get_color(index) for index in range(len(names))]
    return [Layer(None, tracks, names, colors, 1.5, bold=len(names) <= _MAX_ARROWS)]

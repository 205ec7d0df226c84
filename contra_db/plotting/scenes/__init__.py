"""Builds the scene for the result of a request, and renders a scene with the back end for its target."""

lazy from matplotlib.figure import Figure

from contra_db import progress
from contra_db.collection.snapshot import Snapshot
from contra_db.export.tables import open_atomic, resolve_format
from contra_db.plotting.scene import Scene
from contra_db.plotting.target import FORMATS, PlotTarget
from contra_db.queries.request import Request, Result
lazy from contra_db.analysis.clustering.request import Cluster
lazy from contra_db.analysis.deviations.request import Deviations
lazy from contra_db.plotting import bokeh_map, matplotlib_figure
lazy from contra_db.plotting.scenes.areas import (
    build_clipping_scene,
    build_crossings_scene,
    build_flows_scene,
    build_visits_scene,
)
lazy from contra_db.plotting.scenes.busiest import build_busiest_scene
lazy from contra_db.plotting.scenes.cluster import build_clustering_scene
lazy from contra_db.plotting.scenes.deviations import build_deviations_scene
lazy from contra_db.plotting.scenes.distance import build_distance_scene
lazy from contra_db.plotting.scenes.encounters import build_encounters_scene
lazy from contra_db.plotting.scenes.similar import build_similar_scene
lazy from contra_db.plotting.scenes.stops import build_stops_scene
lazy from contra_db.plotting.scenes.subtrajectories import build_overlaps_scene, build_passes_scene
lazy from contra_db.plotting.scenes.timeline import (
    build_positions_scene,
    build_resampling_scene,
    build_totals_scene,
)
lazy from contra_db.queries.areas import ClipTrips, CountFlows, FindCrossings, FindVisits
lazy from contra_db.queries.busiest import Busiest
lazy from contra_db.queries.distance import Distance
lazy from contra_db.queries.encounters import Encounters
lazy from contra_db.queries.overlaps import Overlaps
lazy from contra_db.queries.passes import Passes
lazy from contra_db.queries.similar import Similar
lazy from contra_db.queries.stops import Stops
lazy from contra_db.queries.timeline import InterpolatePositions, ResampleTrips, SummarizeTrips


def build_scene(snapshot: Snapshot, request: Request, result: Result) -> Scene:
    """Build the scene that shows the `result` of `request`."""
    match request:
        case Similar():
            return build_similar_scene(snapshot, request, result)
        case Distance():
            return build_distance_scene(snapshot, request, result)
        case Passes():
            return build_passes_scene(snapshot, result)
        case Overlaps():
            return build_overlaps_scene(snapshot, result)
        case Stops():
            return build_stops_scene(snapshot, result)
        case Encounters():
            return build_encounters_scene(snapshot, request, result)
        case FindVisits():
            return build_visits_scene(snapshot, result)
        case FindCrossings():
            return build_crossings_scene(snapshot, result)
        case CountFlows():
            return build_flows_scene(result)
        case ClipTrips():
            return build_clipping_scene(snapshot, request, result)
        case InterpolatePositions():
            return build_positions_scene(snapshot, result)
        case ResampleTrips():
            return build_resampling_scene(snapshot, result)
        case SummarizeTrips():
            return build_totals_scene(snapshot, result)
        case Busiest():
            return build_busiest_scene(snapshot, request, result)
        case Cluster():
            return build_clustering_scene(snapshot, result)
        case Deviations():
            return build_deviations_scene(snapshot, result)
    raise TypeError(f"{type(request).__name__} has no scene")


def render_scene(scene: Scene, target: PlotTarget) -> Figure | None:
    """Write `scene` to the file of `target`, or return a Matplotlib figure if it has none."""
    if target.path is None:
        return matplotlib_figure.show_figure(scene, target)
    with progress.track_task("Drawing"), open_atomic(target.path) as file:
        if (format := resolve_format(target.path, None, FORMATS)) == "html":
            bokeh_map.write_html(scene, target.bbox, file)
        else:
            matplotlib_figure.write_figure(scene, target, file, format)
    return None

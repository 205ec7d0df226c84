"""The default `within`: a corridor around each route, fitted to the trips that follow it.

Its radius is a multiple of the trips' local spread, so it is wide only where most of them diverge, as they do
near a route's ends. The multiple holds 95% of the fixes of the route's *members*. Those are all its trips,
unless their distances have a long tail: that is made of other roads and of the detours that are being sought,
and a corridor that held it would hide them. Then the members are the trips that stay nearest to the line.
"""

import numpy as np

from contra_db.analysis.clustering.dataset import sample_rows
from contra_db.analysis.clustering.dbscan import round_up
from contra_db.analysis.deviations.kernel import group_by_route
from contra_db.analysis.deviations.route_assignment import RouteIndex
from contra_db.analysis.deviations.routes import Routes
from contra_db.collection.sampling_summary import summarize_sampling
from contra_db.collection.snapshot import Snapshot
from contra_db.concurrency import map_ordered, run_interruptible
from contra_db.geometry.barycenter import find_nearest_segments
from contra_db.geometry.coordinates import from_cartesian, to_cartesian
from contra_db.geometry.sampling import DRIFT_RADIUS_FACTOR
from contra_db.geometry.segment import MAX_WITHIN
from contra_db.geometry.tracks import Floats, Ints, Tracks, compute_offsets

_ROAD_RADIUS = 50.0  # metres or planar units; a fitted radius is at least this or half a cell, the lesser
_FIX_QUANTILE = 0.95
_MIN_SPREAD_FACTOR = 1.5  # so that what most trips do is never an excursion
_MAX_SPREAD_FACTOR = 3.5  # if all trips need more, there is a long tail; a normal distribution needs 2.9
_CORE_FRACTION = 1 / 3  # of a route's trips: its members if there is a long tail
_SECTION_COUNT = 32  # per route
_MAX_SAMPLE_SIZE = 1000  # trips per cluster, or for all planned lines
_MIN_FOLLOWER_COUNT = 5  # trips that a planned line needs for a fit


def choose_within(snapshot: Snapshot, routes: Routes) -> tuple[Routes, float]:
    """Return `routes` with their `radii`, and the least of those. Fitted lines get additional vertices."""
    half_cell, planar = (snapshot.settings.cell_size or 1) / 2, routes.lines.planar  # no cell size if empty
    positions = snapshot.sort_positions_by_id(snapshot.evaluate_filter(None))
    if not len(positions) or not len(routes.lines):
        return routes, half_cell
    noise_radius = round_up(DRIFT_RADIUS_FACTOR * snapshot.get_cached(_read_typical_noise))
    min_radius = max(min(half_cell, _ROAD_RADIUS), noise_radius)
    if routes.clusters is None:
        max_radius = max(half_cell, noise_radius)
        sample = positions[sample_rows(np.arange(len(positions)), _MAX_SAMPLE_SIZE)]
        groups = (
            _find_followers(snapshot, sample, routes.lines, max_radius) if min_radius < max_radius else {}
        )
    else:
        max_radius, groups = np.inf if planar else MAX_WITHIN, _sample_clusters(snapshot, positions, routes)

    def fit_route(route: int) -> tuple[Floats, Floats]:
        line = routes.lines[route]
        return (
            _fit_corridor(groups[route], line, min_radius)
            if route in groups
            else (line, np.full(len(line), np.inf))
        )

    lines, line_radii = zip(*map_ordered(fit_route, range(len(routes.lines))), strict=True)
    radii = np.concatenate(line_radii).clip(min_radius, max_radius)
    return routes._replace(lines=Tracks.from_arrays(lines, planar), radii=radii), float(radii.min())


def _read_typical_noise(snapshot: Snapshot) -> float:
    """Return the noise that `info` shows. A file of an earlier format does not store it."""
    noise = snapshot.settings.noise
    return (summarize_sampling(snapshot.store)["noise"] if noise is None else noise) or 0.0


def _sample_clusters(snapshot: Snapshot, positions: Ints, routes: Routes) -> dict[int, Tracks]:
    """Return a sample of each cluster's trips, by the index of its line."""
    positions = positions[routes.line_indices[positions] >= 0]
    samples = [
        sample_rows(rows, _MAX_SAMPLE_SIZE) for _, rows in group_by_route(routes.line_indices[positions])
    ]
    positions = positions[np.concatenate(samples)]
    tracks = snapshot.fetch_tracks(snapshot.get_ids(positions).to_pylist())
    return {route: tracks.take(rows) for route, rows in group_by_route(routes.line_indices[positions])}


def _find_followers(snapshot: Snapshot, positions: Ints, lines: Tracks, radius: float) -> dict[int, Tracks]:
    """Return the trips with most fixes within `radius` of a line, by its index, if there are enough."""
    tracks = snapshot.fetch_tracks(snapshot.get_ids(positions).to_pylist())
    line_indices, groups = np.zeros(len(tracks), np.int64), {}
    if len(lines) > 1:
        line_indices = run_interruptible(
            lambda: RouteIndex.from_routes(lines, tracks, radius, reverse=True).assign_routes(tracks)
        )
    for route, rows in group_by_route(line_indices):
        candidates = tracks.take(rows)
        distances, _ = find_nearest_segments(candidates, lines[route])
        near_counts = np.add.reduceat(distances <= radius, candidates.offsets[:-1])
        followers = np.flatnonzero(2 * near_counts > candidates.point_counts)
        if len(followers) >= _MIN_FOLLOWER_COUNT:
            groups[route] = candidates.take(followers)
    return groups


def _fit_corridor(trips: Tracks, line: Floats, min_radius: float) -> tuple[Floats, Floats]:
    """Return a subdivision of `line`, and the corridor's radius from each of its vertices to the next."""
    line, sections = _subdivide_line(line, trips.planar)
    distances, segments = find_nearest_segments(trips, line)
    spreads = _compute_spreads(distances, trips, sections[segments])[sections]
    spreads = spreads.clip(max(np.median(distances), min_radius / _MAX_SPREAD_FACTOR))
    factors = np.where(distances > min_radius, distances / spreads[segments], 0)  # that each fix needs
    factor = np.quantile(factors, _FIX_QUANTILE, method="higher")
    if factor > _MAX_SPREAD_FACTOR:
        trip_factors = _compute_trip_quantiles(factors, trips, np.ones(len(factors)))
        is_member = trip_factors <= np.quantile(trip_factors, _CORE_FRACTION, method="higher")
        factor = np.quantile(factors[is_member.repeat(trips.point_counts)], _FIX_QUANTILE, method="higher")
    # The corridor also holds 95% of the median trip's length, where a step is outside if both its ends are.
    step_factors = np.minimum(factors, np.roll(factors, -1))
    length_factors = _compute_trip_quantiles(step_factors, trips, _compute_step_lengths(trips))
    factor = max(factor, np.median(length_factors), _MIN_SPREAD_FACTOR)
    radii = (factor * spreads).clip(max=distances[factors <= factor].max())  # no wider than any fix needs
    return line, (radii * (1 + 1e-6)).clip(min_radius)  # the margin covers rounding errors


def _compute_step_lengths(trips: Tracks) -> Floats:
    """Return the chord from each fix to the next of its trip, or 0 for the last."""
    lengths = np.linalg.norm(np.diff(to_cartesian(trips.xy, trips.planar), axis=0, append=0), axis=1)
    lengths[trips.offsets[1:] - 1] = 0
    return lengths


def _subdivide_line(line: Floats, planar: bool) -> tuple[Floats, Ints]:
    """Split the segments that are longer than a section. Also return the section of each segment."""
    points = to_cartesian(line, planar)
    lengths = np.linalg.norm(np.diff(points, axis=0), axis=1)
    lengths *= _SECTION_COUNT / (lengths.sum() or 1)
    vertex_indices = compute_offsets(np.ceil(lengths).clip(1).astype(np.int64))
    indices = np.arange(vertex_indices[-1] + 1)
    points = np.column_stack([np.interp(indices, vertex_indices, axis) for axis in points.T])
    midpoints = np.interp(indices + 0.5, vertex_indices, np.append(0, lengths.cumsum()))
    return from_cartesian(points, planar), midpoints.astype(np.int64).clip(max=_SECTION_COUNT - 1)


def _compute_spreads(distances: Floats, trips: Tracks, sections: Ints) -> Floats:
    """Return, for each section, the distance that over half of `trips` reach in it or in an adjacent one."""
    maxima = np.zeros((len(trips), _SECTION_COUNT + 2))
    np.maximum.at(maxima, (np.arange(len(trips)).repeat(trips.point_counts), sections + 1), distances)
    maxima = np.maximum.reduce([maxima[:, :-2], maxima[:, 1:-1], maxima[:, 2:]])
    return np.sort(maxima, axis=0)[(len(trips) - 1) // 2]


def _compute_trip_quantiles(values: Floats, trips: Tracks, weights: Floats) -> Floats:
    """Return the weighted _FIX_QUANTILE of `values` for each trip. Both arrays have an element per fix."""
    order = np.lexsort((values, np.arange(len(trips)).repeat(trips.point_counts)))
    totals, starts, ends = np.append(0, weights[order].cumsum()), trips.offsets[:-1], trips.offsets[1:]
    ranks = totals.searchsorted(totals[starts] + _FIX_QUANTILE * (totals[ends] - totals[starts])) - 1
    return values[order[ranks.clip(starts, ends - 1)]]

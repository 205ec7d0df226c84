"""The `deviations` request: how far, where and when each trip left a planned line or its usual route."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from contra_db import progress, validation
from contra_db.analysis.deviations.routes import Routes, resolve_routes
from contra_db.collection.snapshot import Snapshot
from contra_db.concurrency import map_ordered, run_interruptible
from contra_db.geometry.tracks import NO_TIME, Ints, Tracks, compute_offsets, split_into_chunks
from contra_db.queries.diagnostics import issue_warning
from contra_db.queries.query_parser import warn_if_far
from contra_db.queries.request import Request, Result
from contra_db.queries.track_scan import make_time_array
from contra_db.storage import arrow
lazy from contra_db.analysis.deviations.default_within import choose_within
lazy from contra_db.analysis.deviations.kernel import DeviationMetrics, compute_deviations
lazy from contra_db.analysis.deviations.route_assignment import RouteIndex
lazy from contra_db.geometry.segment import validate_within
lazy from contra_db.geometry.subtrajectory import TrackLocations, interpolate_times, slice_tracks

_BATCH_FIXES = 1 << 19
_LANDMARK_TRIPS = 1000  # the size of the sample for `RouteIndex`


class DeviationDetails(NamedTuple):
    """What the trips were compared with, for the plot."""

    routes: Routes
    within: float  # the least of `routes.radii`, if it is the default


@dataclass(frozen=True, kw_only=True)
class Deviations(Request[DeviationDetails]):
    """A row's shape is its longest excursion, and has no points if there is none."""

    schema = pa.schema(
        {
            "traj_id": pa.string(),
            "cluster": pa.int64(),
            "distance": pa.float64(),
            "off_length": pa.float64(),
            "covered": pa.float64(),
            "left_at": arrow.TIME,
            "rejoined_at": arrow.TIME,
            "extra_length": pa.float64(),
            "reversed": pa.bool_(),
            "route_id": pa.string(),
        }
    )

    route: object = None
    within: float | None = None
    clusters: object = None
    max_gap: validation.Duration | None = None

    def execute(self, snapshot: Snapshot) -> Result[DeviationDetails]:
        within = None if self.within is None else validation.parse_positive(self.within, "within")
        within = within and validate_within(within, snapshot.settings.planar)
        max_gap = None if self.max_gap is None else validation.parse_duration(self.max_gap, "max_gap")
        positions = snapshot.sort_positions_by_id(snapshot.evaluate_filter(self.where))
        # Routes and the default `within` ignore `where`, so that a trip's row does not depend on it.
        routes = resolve_routes(snapshot, self.route, self.clusters)
        if within is None:
            routes, within = choose_within(snapshot, routes)
        details = DeviationDetails(routes, within)
        if not len(routes.lines) or not len(positions):
            return _make_null_result(snapshot, positions, details)
        result = _compare_trips(snapshot, np.sort(positions), details, max_gap)
        if self.route is not None and not arrow.to_numpy(result.table["covered"]).any():
            warn_if_far(snapshot, routes.lines)
        return result


def _compare_trips(
    snapshot: Snapshot, positions: Ints, details: DeviationDetails, max_gap: float | None
) -> Result[DeviationDetails]:
    """Return the rows for the ascending `positions`. Their tracks are read in batches, and are not kept."""

    def fetch_tracks(batch_positions: Ints) -> Tracks:
        return snapshot.fetch_tracks(snapshot.get_ids(batch_positions).to_pylist())

    (routes, within), index = details, None
    if len(routes.lines) > 1 and (routes.line_indices[positions] < 0).any():
        sample = fetch_tracks(positions[:: len(positions) // _LANDMARK_TRIPS + 1])
        is_planned = routes.clusters is None
        radius = within if routes.radii is None else float(np.median(routes.radii))
        index = run_interruptible(lambda: RouteIndex.from_routes(routes.lines, sample, radius, is_planned))
    nulls = pa.nulls(len(routes.lines))
    clusters = nulls.cast(pa.int64()) if routes.clusters is None else arrow.from_numpy(routes.clusters)
    ids = nulls.cast(pa.string()) if routes.ids is None else arrow.make_string_array(routes.ids)

    def compare_batch(batch: tuple[Ints, Tracks]) -> tuple[pa.Table, DeviationMetrics]:
        line_indices, tracks = batch
        if index is not None and len(unassigned := np.flatnonzero(line_indices < 0)):
            line_indices[unassigned] = index.assign_routes(tracks.take(unassigned))
        line_indices = line_indices.clip(0)
        metrics = compute_deviations(tracks, routes.lines, line_indices, within, max_gap, routes.radii)
        end_times = (interpolate_times(tracks, ends) for ends in _locate_excursions(metrics, tracks))
        columns = [
            clusters.take(arrow.from_numpy(line_indices)),
            *map(arrow.from_numpy, (metrics.distance, metrics.off_length, metrics.covered)),
            *(make_time_array(np.where(metrics.has_excursion, times, NO_TIME)) for times in end_times),
            *map(arrow.from_numpy, (metrics.extra_length, metrics.is_reversed)),
            ids.take(arrow.from_numpy(line_indices)),
        ]
        return pa.Table.from_arrays(columns, Deviations.schema.names[1:]), metrics

    chunks = split_into_chunks(compute_offsets(snapshot.catalog.point_counts[positions]), _BATCH_FIXES)
    batches = ((routes.line_indices[positions[rows]], fetch_tracks(positions[rows])) for rows in chunks)
    tables, batch_metrics = [], []
    with progress.track_task("Measuring deviations", len(chunks)) as advance:
        for table, metrics in map_ordered(compare_batch, batches):
            tables.append(table)
            batch_metrics.append(metrics)
            advance(1)
    metrics = DeviationMetrics(*map(np.concatenate, zip(*batch_metrics, strict=True)))
    order = np.lexsort((snapshot.catalog.id_ranks[positions], -metrics.distance, -metrics.off_length))

    def slice_excursions() -> Tracks:
        has_excursion = metrics.has_excursion[order]
        tracks = fetch_tracks(positions[rows := order[has_excursion]])
        excursions = slice_tracks(tracks, *_locate_excursions(metrics, tracks, rows))
        return Tracks(excursions.xy, excursions.offsets[compute_offsets(has_excursion)], tracks.planar)

    table = pa.concat_tables(tables).add_column(0, "traj_id", snapshot.get_ids(positions))
    return Result(table.take(arrow.from_numpy(order)), slice_excursions, details)


def _locate_excursions(
    metrics: DeviationMetrics, tracks: Tracks, rows: Ints | None = None
) -> list[TrackLocations]:
    """Return the starts and the ends of the longest excursions. `tracks` are the `rows` of `metrics`."""
    selection = slice(None) if rows is None else rows
    fixes = metrics.steps[selection].clip(0) + tracks.offsets[:-1, None]
    return [TrackLocations(fixes[:, end], metrics.fractions[selection, end]) for end in (0, 1)]


def _make_null_result(
    snapshot: Snapshot, positions: Ints, details: DeviationDetails
) -> Result[DeviationDetails]:
    if len(positions):
        message = "There is no usual route to compare with; give `route`, or `clusters` that lists trips."
        issue_warning(message)
    nulls = [pa.nulls(len(positions), data_type) for data_type in Deviations.schema.types[1:]]
    table = pa.Table.from_arrays([snapshot.get_ids(positions), *nulls], schema=Deviations.schema)
    empty = Tracks(np.empty((0, 2)), np.zeros(len(positions) + 1, np.int64), snapshot.settings.planar)
    return Result(table, lambda: empty, details)

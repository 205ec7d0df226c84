"""The requests about areas and lines: visits, crossings, flows and clipped trips."""

from dataclasses import dataclass

import pyarrow as pa

from contra_db.collection.snapshot import Snapshot
from contra_db.errors import InputError
from contra_db.queries.fix_table import FixChunk, FixTableRequest
from contra_db.queries.request import Request, Result
from contra_db.storage import arrow
from contra_db.validation import Duration, parse_duration
lazy from contra_db.queries.area_parser import resolve_areas, resolve_line
lazy from contra_db.queries.areas.clipping import clip_trips, parse_time_window
lazy from contra_db.queries.areas.flows import FlowDetails, count_flows
lazy from contra_db.queries.areas.search import AreaMatches, find_crossings, find_visits


def _parse_max_gap(max_gap: Duration | None) -> float | None:
    return None if max_gap is None else parse_duration(max_gap, "max_gap")


@dataclass(frozen=True, kw_only=True)
class FindVisits(Request["AreaMatches"]):
    schema = pa.schema(
        {
            "traj_id": pa.string(),
            "area_id": pa.string(),
            "entered": arrow.TIME,
            "exited": arrow.TIME,
            "length": pa.float64(),
        }
    )

    areas: object
    within: float | None = None
    max_gap: Duration | None = None

    def execute(self, snapshot: Snapshot) -> Result[AreaMatches]:
        max_gap, areas = _parse_max_gap(self.max_gap), resolve_areas(snapshot, self.areas, self.within)
        columns, matches = find_visits(snapshot, areas, self.where, max_gap)
        return Result(pa.Table.from_arrays(columns, schema=self.schema), matches.slice_trips, matches)


@dataclass(frozen=True, kw_only=True)
class FindCrossings(Request["AreaMatches"]):
    schema = pa.schema(
        {
            "traj_id": pa.string(),
            "t": arrow.TIME,
            "x": pa.float64(),
            "y": pa.float64(),
            "direction": pa.int64(),
        }
    )

    line: object
    max_gap: Duration | None = None

    def execute(self, snapshot: Snapshot) -> Result[AreaMatches]:
        max_gap, line = _parse_max_gap(self.max_gap), resolve_line(snapshot, self.line)
        columns, points, matches = find_crossings(snapshot, line, self.where, max_gap)
        return Result(pa.Table.from_arrays(columns, schema=self.schema), lambda: points, matches)


@dataclass(frozen=True, kw_only=True)
class CountFlows(Request["FlowDetails"]):
    schema = pa.schema(
        {
            "origin": pa.string(),
            "destination": pa.string(),
            "trip_count": pa.int64(),
            "median_duration": pa.float64(),
        }
    )

    areas: object
    within: float | None = None

    def execute(self, snapshot: Snapshot) -> Result[FlowDetails]:
        columns, details = count_flows(snapshot, resolve_areas(snapshot, self.areas, self.within), self.where)
        return Result(pa.Table.from_arrays(columns, schema=self.schema), details.make_lines, details)


@dataclass(frozen=True, kw_only=True)
class ClipTrips(FixTableRequest):
    area: object = None
    start: object = None
    end: object = None
    within: float | None = None
    max_gap: Duration | None = None

    def find_fixes(self, snapshot: Snapshot) -> list[FixChunk]:
        window, max_gap = parse_time_window(self.start, self.end), _parse_max_gap(self.max_gap)
        if self.area is None and window is None:
            raise InputError("`clip_trips` needs something to clip to; give `area`, `start` or `end`.")
        if self.area is None and self.within is not None:
            raise InputError("`within` is a distance from `area`; give that too.")
        area = None if self.area is None else resolve_areas(snapshot, self.area, self.within, "area")
        return clip_trips(snapshot, area, window, self.where, max_gap)

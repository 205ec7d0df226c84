"""The requests by time: positions at one time or at regular times, and totals by period."""

from dataclasses import dataclass

import pyarrow as pa

from contra_db.collection.snapshot import Snapshot
from contra_db.geometry.tracks import Tracks
from contra_db.queries.fix_table import FixChunk, FixTableRequest, make_base_columns, merge_chunks
from contra_db.queries.request import Request, Result
from contra_db.queries.time_arguments import parse_time
from contra_db.queries.track_scan import TimeWindow
from contra_db.storage import arrow
from contra_db.validation import Duration, make_value_error, parse_duration
lazy from contra_db.queries.timeline.periods import parse_timezone
lazy from contra_db.queries.timeline.resampling import sample_trips
lazy from contra_db.queries.timeline.runs import GapRule
lazy from contra_db.queries.timeline.totals import build_period_paths, compute_totals


@dataclass(frozen=True, kw_only=True)
class InterpolatePositions(Request[int]):
    """A row's geometry is its position. The result's details are `time` in microseconds."""

    schema = pa.schema({"traj_id": pa.string(), "t": arrow.TIME, "x": pa.float64(), "y": pa.float64()})

    time: object
    max_gap: Duration | None = None

    def execute(self, snapshot: Snapshot) -> Result[int]:
        time, rule = parse_time(self.time, "time"), _parse_gap_rule(snapshot, self.max_gap)
        chunks = sample_trips(snapshot, self.where, rule, 1, TimeWindow(time, time))
        fixes = merge_chunks(chunks, snapshot.settings.planar)
        return Result(
            pa.table(make_base_columns(fixes)).select(self.schema.names), lambda: fixes.tracks, time
        )


@dataclass(frozen=True, kw_only=True)
class ResampleTrips(FixTableRequest):
    interval: Duration
    max_gap: Duration | None = None

    def find_fixes(self, snapshot: Snapshot) -> list[FixChunk]:
        interval, rule = _parse_interval(self.interval, "interval"), _parse_gap_rule(snapshot, self.max_gap)
        return sample_trips(snapshot, self.where, rule, interval, TimeWindow())


@dataclass(frozen=True, kw_only=True)
class SummarizeTrips(Request["GapRule"]):
    """A row's geometry is the path of the trip during the period."""

    schema = pa.schema(
        {"traj_id": pa.string(), "period_start": arrow.TIME}
        | dict.fromkeys(("moving_length", "moving_time", "stopped_time", "max_speed"), pa.float64())
    )

    period: Duration | None = None
    timezone: str = "UTC"
    max_gap: Duration | None = None

    def execute(self, snapshot: Snapshot) -> Result[GapRule]:
        period = None if self.period is None else _parse_interval(self.period, "period")
        zone, rule = parse_timezone(self.timezone), _parse_gap_rule(snapshot, self.max_gap)
        columns, time_ranges = compute_totals(snapshot, self.where, rule, period, zone)
        table = pa.Table.from_arrays(columns, schema=self.schema)

        def make_paths() -> Tracks:
            if period is None:
                return snapshot.fetch_tracks(table["traj_id"].to_pylist())
            return build_period_paths(snapshot, columns[0], time_ranges)

        return Result(table, make_paths, rule)


def _parse_interval(value: Duration, name: str) -> int:
    """Return a positive duration in microseconds."""
    if not (microseconds := round(parse_duration(value, name) * 1e6)):
        raise make_value_error(value, name, "a positive duration such as 10s, 1h or 1d")
    return microseconds


def _parse_gap_rule(snapshot: Snapshot, max_gap: Duration | None) -> GapRule:
    seconds = None if max_gap is None else parse_duration(max_gap, "max_gap")
    return GapRule(snapshot.settings.wait_radius, seconds)

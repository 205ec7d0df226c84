"""The `overlaps` query: the longest parts of a query line that each trip follows."""

from dataclasses import dataclass

import pyarrow as pa

from contra_db import validation
from contra_db.collection.snapshot import Snapshot
from contra_db.queries.diagnostics import issue_warning
from contra_db.queries.query_parser import resolve_query, warn_if_far
from contra_db.queries.request import Request, Result
from contra_db.queries.subtrajectory_search import SubtrajectoryMatches, SubtrajectorySearch
from contra_db.storage import arrow
lazy from contra_db.queries.overlaps.search import find_overlaps


@dataclass(frozen=True, kw_only=True)
class Overlaps(Request[SubtrajectoryMatches]):
    schema = pa.schema(
        {
            "traj_id": pa.string(),
            "length": pa.float64(),
            "share": pa.float64(),
            "entered": arrow.TIME,
            "exited": arrow.TIME,
            "reversed": pa.bool_(),
        }
    )

    query: object
    within: float | None = None
    min_length: float | None = None
    reverse: bool = False
    max_gap: validation.Duration | None = None

    def execute(self, snapshot: Snapshot) -> Result[SubtrajectoryMatches]:
        within = snapshot.settings.cell_size / 2 if self.within is None else self.within
        within = validation.parse_non_negative(within, "within")
        min_length = 10 * within
        if self.min_length is not None:
            min_length = validation.parse_non_negative(self.min_length, "min_length")
        query, reverse = resolve_query(snapshot, self.query), validation.parse_bool(self.reverse, "reverse")
        search = SubtrajectorySearch(snapshot, self.where, self.max_gap, query.id)
        table, length = find_overlaps(search, query.track, within, min_length, reverse)
        if length < min_length and not len(table):
            message = f"The query's length is {length:,.6g}, and `min_length` is {min_length:,.6g}; lower it."
            issue_warning(message)
        elif not len(table):
            warn_if_far(snapshot, query.track)
        matches = SubtrajectoryMatches(snapshot, query, table)
        return Result(
            table.rename_columns({"score": "share"}).select(self.schema.names), matches.slice_matches, matches
        )

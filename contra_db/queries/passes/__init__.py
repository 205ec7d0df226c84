"""The `passes` query: the parts of trips that follow a whole line, within a distance or closest first."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from contra_db import validation
from contra_db.collection.snapshot import Snapshot
from contra_db.geometry.tracks import Ints
from contra_db.queries.query_parser import resolve_query, warn_if_far
from contra_db.queries.request import Request, Result
from contra_db.queries.subtrajectory_search import SubtrajectoryMatches, SubtrajectorySearch
from contra_db.storage import arrow
lazy from contra_db.geometry.free_space import QueryLine
lazy from contra_db.queries.passes.search import find_all_passes, find_closest_passes

_DEFAULT_K = 10  # if neither `within` nor `k` is given


@dataclass(frozen=True, kw_only=True)
class Passes(Request[SubtrajectoryMatches]):
    """The result has the column `within` only if the closest passes are requested."""

    schema = pa.schema(
        {
            "traj_id": pa.string(),
            "entered": arrow.TIME,
            "exited": arrow.TIME,
            "distance": pa.float64(),
            "reversed": pa.bool_(),
            "within": pa.float64(),
        }
    )

    query: object
    within: float | None = None
    reverse: bool = False
    k: int | None = None
    max_gap: validation.Duration | None = None

    def execute(self, snapshot: Snapshot) -> Result[SubtrajectoryMatches]:
        within = None if self.within is None else validation.parse_non_negative(self.within, "within")
        k = None if self.k is None else min(validation.parse_integer(self.k, "k", 1), 2**60)
        query, reverse = resolve_query(snapshot, self.query), validation.parse_bool(self.reverse, "reverse")
        line = QueryLine.from_coordinates(query.track.xy, query.track.planar, reverse)
        search = SubtrajectorySearch(snapshot, self.where, self.max_gap, query.id)
        if within is None or k is not None:
            table = find_closest_passes(search, line, k or _DEFAULT_K, within)
        else:
            table = find_all_passes(search, line, within)
        if within is None or not len(table):
            warn_if_far(snapshot, query.track, min(table["within"].to_pylist()) if len(table) else np.inf)
        matches = SubtrajectoryMatches(snapshot, query, table)
        table = table.rename_columns({"score": "distance"}).drop_columns(["start_step", "end_step"])
        return Result(table, matches.slice_matches, matches)

    def execute_batch(self, snapshot: Snapshot, rows: list[Any]) -> tuple[Ints, pa.Table]:
        """Add the column `within` if it is missing, since a UDF has one schema. The macro drops it again."""
        input_rows, table = super().execute_batch(snapshot, rows)
        if "within" not in table.schema.names:
            table = table.append_column("within", pa.nulls(len(table), pa.float64()))
        return input_rows, table

"""The encounters request: when different objects were within a distance of each other."""

from dataclasses import dataclass

import pyarrow as pa

from contra_db.collection.snapshot import Snapshot
from contra_db.queries.query_parser import parse_id
from contra_db.queries.request import Request, Result
from contra_db.storage import arrow
from contra_db.validation import Duration, parse_duration, parse_non_negative
lazy from contra_db.queries.encounters.search import build_encounter_paths, search_encounters


@dataclass(frozen=True, kw_only=True)
class Encounters(Request[None]):
    """A row's geometry is the path of `a` during the encounter."""

    schema = pa.schema(
        {
            "a": pa.string(),
            "b": pa.string(),
            "start_time": arrow.TIME,
            "end_time": arrow.TIME,
            "min_distance": pa.float64(),
            "travelled": pa.float64(),
        }
    )

    within: float
    min_duration: Duration = 0
    min_travel: float = 0
    id: str | None = None
    max_gap: Duration | None = None

    def execute(self, snapshot: Snapshot) -> Result[None]:
        within = parse_non_negative(self.within, "within")
        min_duration = round(parse_duration(self.min_duration, "min_duration") * 1e6)
        thresholds = within, min_duration, parse_non_negative(self.min_travel, "min_travel")
        traj_id = None if self.id is None else parse_id(self.id)
        max_gap = None if self.max_gap is None else parse_duration(self.max_gap, "max_gap")
        table = search_encounters(snapshot, self.schema, thresholds, traj_id, self.where, max_gap)
        return Result(table, lambda: build_encounter_paths(snapshot, table))

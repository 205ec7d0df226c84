"""The stops request: where and when objects stayed."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from contra_db.collection.snapshot import Snapshot
from contra_db.errors import InputError
from contra_db.geometry.tracks import Tracks
from contra_db.queries.request import Request, Result
from contra_db.storage import arrow
from contra_db.validation import Duration, parse_duration, parse_positive
lazy from contra_db.geometry.stop_detection import StopRadius
lazy from contra_db.queries.stops.search import search_stops


@dataclass(frozen=True, kw_only=True)
class Stops(Request[tuple[float, float]]):
    """The result's details are the radius of a place, and `min_duration` in seconds."""

    schema = pa.schema(
        {
            "traj_id": pa.string(),
            "start_time": arrow.TIME,
            "end_time": arrow.TIME,
            "x": pa.float64(),
            "y": pa.float64(),
            "place": pa.int64(),
            "place_x": pa.float64(),
            "place_y": pa.float64(),
        }
    )

    within: float | None = None
    min_duration: Duration = "5m"

    def execute(self, snapshot: Snapshot) -> Result[tuple[float, float]]:
        planar = snapshot.settings.planar
        within = None if self.within is None else parse_positive(self.within, "within")
        if not (radius := StopRadius.from_option(within, planar, snapshot.settings.crs)):
            raise InputError("On a plane, `stops` needs `within`: a stop's radius, in the coordinates' unit.")
        if not (duration := parse_duration(self.min_duration, "min_duration")):
            raise InputError(f"`min_duration` is {self.min_duration!r}; pass a positive duration such as 5m.")
        columns, place_radius = search_stops(snapshot, radius, duration, self.where)
        table = pa.Table.from_arrays(columns, schema=self.schema)

        def get_centers() -> Tracks:
            xy = np.column_stack([arrow.to_numpy(table["x"]), arrow.to_numpy(table["y"])])
            return Tracks(xy, np.arange(len(xy) + 1), planar)

        return Result(table, get_centers, details=(place_radius, duration))

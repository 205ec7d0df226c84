"""The `busiest` query: the stretches of road that the most trips follow."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from contra_db import validation
from contra_db.collection.snapshot import Snapshot
from contra_db.geometry.tracks import Ints, Tracks
from contra_db.queries.request import Request, Result, repeat_for_rows
from contra_db.storage import arrow
lazy from contra_db.export.geoarrow import encode_wkb
lazy from contra_db.queries.busiest.search import find_busiest


@dataclass(frozen=True, kw_only=True)
class Busiest(Request[float]):
    """The result's details are `within`. Its lines are its shapes, and the column `geom` only in SQL."""

    schema = pa.schema({"rank": pa.int64(), "trips": pa.int64(), "length": pa.float64(), "geom": pa.binary()})

    k: int = 20
    within: float | None = None
    min_length: float | None = None

    def execute(self, snapshot: Snapshot) -> Result[float]:
        k, planar = validation.parse_integer(self.k, "k", 1), snapshot.settings.planar
        within = snapshot.settings.cell_size / 2 if self.within is None else self.within
        within = validation.parse_positive(within, "within")
        min_length = 10 * within
        if self.min_length is not None:
            min_length = validation.parse_positive(self.min_length, "min_length")
        rows = find_busiest(snapshot, snapshot.evaluate_filter(self.where), k, within, min_length)
        columns = [
            arrow.from_numpy(np.arange(1, len(rows) + 1)),
            arrow.from_numpy(np.array([row.trip_count for row in rows], np.int64)),
            arrow.from_numpy(np.array([row.length for row in rows], np.float64)),
        ]
        table = pa.Table.from_arrays(columns, self.schema.names[:-1])
        return Result(table, lambda: Tracks.from_arrays([row.xy for row in rows], planar), within)

    def execute_batch(self, snapshot: Snapshot, rows: list[Any]) -> tuple[Ints, pa.Table]:
        table, make_shapes, _ = self.execute(snapshot)
        assert make_shapes
        return repeat_for_rows(table.append_column("geom", encode_wkb(make_shapes())), rows)

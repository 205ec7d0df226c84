"""The base classes of all queries. Python, SQL and the CLI each build a request and call `execute`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from contra_db.collection.snapshot import Snapshot
from contra_db.geometry.tracks import Flags, Ints, Tracks
from contra_db.measures import Metric


class Result[Details = Any](NamedTuple):
    """`make_geometries` returns a track for each row. `details` is whatever else the method or plot needs."""

    table: pa.Table
    make_geometries: Callable[[], Tracks] | None = None
    details: Details = None  # type: ignore[assignment]


@dataclass(frozen=True, kw_only=True)
class Request[Details = Any]:
    """The fields of a subclass are the query's arguments as the user passed them. `execute` validates them.

    Its module may import numba and SciPy only lazily, because a SQL connection imports every request class.
    """

    schema: ClassVar[pa.Schema]
    operand_type: ClassVar[str | None] = None  # the SQL type of the UDF's second argument, if it has one

    where: str | Flags | None = None  # a SQL macro passes a mask if it had to evaluate its filter itself

    def execute(self, snapshot: Snapshot) -> Result[Details]:
        raise NotImplementedError

    def execute_batch(self, snapshot: Snapshot, rows: list[Any]) -> tuple[Ints, pa.Table]:
        """Execute for a batch of SQL input `rows`. Return the input row of each result row, and the results.

        Override this where a macro passes a value for each row, to process the values together.
        """
        return repeat_for_rows(self.execute(snapshot).table, rows)

    def execute_operands(self, snapshot: Snapshot, operands: pa.Array) -> tuple[Ints, pa.Table]:
        """Replaces `execute_batch` if `operand_type` is set, for values too large to pass as JSON."""
        raise NotImplementedError


def repeat_for_rows(table: pa.Table, rows: list[Any]) -> tuple[Ints, pa.Table]:
    """Return the value of `execute_batch` for input `rows` that all have the result `table`."""
    return np.arange(len(rows)).repeat(len(table)), pa.concat_tables([table] * len(rows))


@dataclass(frozen=True, kw_only=True)
class MeasureRequest[Details](Request[Details]):
    """A request under a measure. `options` holds the measure's parameters."""

    measure: str = "contra"
    options: dict[str, Any] = field(default_factory=dict)

    def configure_metric(self, snapshot: Snapshot) -> Metric:
        return snapshot.configure_metric(self.measure, **self.options)

"""The definition of every measure and its parameters."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum, auto
from typing import Any, Literal, TypedDict

from contra_db import validation
from contra_db.validation import parse_angle, parse_non_negative, parse_positive, to_float

MeasureName = Literal[
    "contra", "hausdorff", "hausdorff_segment", "sspd", "frechet", "frechet_continuous",
    "dtw", "lcss", "edr", "erp", "edwp", "cats", "corridor",
]  # fmt: skip


class MeasureOptions(TypedDict, total=False):
    """The parameters of the measures. Distances are in metres or planar units; None selects the default.

    Other Parameters
    ----------------
    eps : float, optional
        For lcss and edr, the maximum distance between matching points; default 2.5 times the cell size.
        For cats, the distance at which a point's score reaches 0; default 2 times the cell size.
    tau : str, float or timedelta, optional
        For cats, the maximum time between matching points, in seconds or as text such as "5m".
        Default: no limit.
    gap : pair of float or str, optional
        For erp, the point that a skipped point is measured to, as (lon, lat), (x, y) or "x,y".
        Default: (0, 0) on the plane. Required on the sphere.
    sigma : float, optional
        For corridor, the position error of a fix, in metres or planar units. Default: 1/40 of the cell size.
    spread : float, default 0.15
        For corridor, the width at the middle of a segment, per unit of its length.
    end_weight : float, default 1.6
        For corridor, the weight of the distances between the starts, the ends and equal progress between.
    heading_weight : float, default 0
        For hausdorff, frechet, dtw, lcss, edr, erp and cats, the distance that opposite headings add.
    speed_weight : float, default 0
        For the same measures, the distance that a speed difference of one metre or planar unit per second
        adds. Requires times.
    simplify_angle : float, optional
        For every measure but contra, first drop points that turn by at most this many degrees.
    simplify_tolerance : float, optional
        For every measure but contra, first apply Douglas-Peucker with this tolerance, in metres or planar
        units.
    """

    eps: float | None
    tau: validation.Duration | None
    gap: Sequence[float] | str | None
    sigma: float | None
    spread: float | None
    end_weight: float | None
    heading_weight: float | None
    speed_weight: float | None
    simplify_angle: float | None
    simplify_tolerance: float | None


@dataclass(frozen=True)
class Parameter:
    """A parameter of a measure. `parse(value, name)` validates a value from Python, SQL or the CLI."""

    name: str
    help: str
    type: type  # of the CLI option
    parse: Callable[[Any, str], Any]
    default: float | None = None
    default_in_cells: float | None = None  # if set, the default is this multiple of the cell size


def _parse_point(value: Any, name: str) -> tuple[float, float]:
    coordinates = value.strip("()[] ").split(",") if isinstance(value, str) else value
    try:
        x, y = map(to_float, coordinates)
    except TypeError, ValueError:
        x = y = math.nan
    if not (abs(x) <= validation.PLANAR_LIMIT and abs(y) <= validation.PLANAR_LIMIT):
        raise validation.make_value_error(value, name, "a point as two numbers, such as 10.5,50")
    return x, y


def _parse_time_limit(value: object, name: str) -> float:
    if to_float(value) == math.inf:
        return math.inf
    return validation.parse_duration(float(value) if isinstance(value, Decimal) else value, name)


_EPS_HELP = "Maximum distance between matching points. Default: 2.5 cells, or 2 for cats."
_MATCH_EPS = Parameter("eps", _EPS_HELP, float, parse_non_negative, default_in_cells=2.5)
_CATS_EPS = Parameter("eps", _EPS_HELP, float, parse_positive, default_in_cells=2)
_TAU = Parameter("tau", "Maximum time between matching points, such as 5m.", str, _parse_time_limit, math.inf)
GAP = Parameter("gap", "The point lon,lat or x,y that a skipped point is measured to.", str, _parse_point)
_SIGMA = Parameter("sigma", "Fix error. Default: 1/40 cell.", float, parse_positive, default_in_cells=0.025)
_SPREAD = Parameter("spread", "Width per unit of length. Default: 0.15.", float, parse_non_negative, 0.15)
_END_WEIGHT = Parameter(
    "end_weight", "Weight of ends and progress. Default: 1.6.", float, parse_non_negative, 1.6
)

WEIGHTS = (
    Parameter("heading_weight", "Distance added for opposite headings.", float, parse_non_negative, 0.0),
    Parameter("speed_weight", "Distance added per unit of speed difference.", float, parse_non_negative, 0.0),
)
SIMPLIFICATION = (
    Parameter("simplify_angle", "First drop points turning at most this many degrees.", float, parse_angle),
    Parameter("simplify_tolerance", "First drop points this near to the line.", float, parse_non_negative),
)


class Family(Enum):
    """The representation of tracks that a measure computes on."""

    TILES = auto()
    POINTS = auto()

    @property
    def uses_grid(self) -> bool:
        """Whether the representation depends on the collection's grid, so that stored SQL can search it."""
        return self is Family.TILES


@dataclass(frozen=True)
class Measure:
    """A distance measure. `parameters` includes the weights and simplification options that it accepts.

    A search finds every trip below `recall_limit`; Contra's omits trips that share no cell with the query.
    On the sphere, segments longer than `max_arc_length` metres are subdivided before the kernel runs.
    """

    name: str
    unit: str
    parameters: tuple[Parameter, ...] = ()
    max_distance: float = math.inf
    max_arc_length: float | None = None
    recall_limit: float = math.inf
    family: Family = Family.POINTS

    @property
    def parameter_names(self) -> list[str]:
        return [parameter.name for parameter in self.parameters]


_DISTANCE, _SUM, _FRACTION = "distance", "sum of distances", "0 to 1"
_POINT_PARAMETERS = (*WEIGHTS, *SIMPLIFICATION)  # weights apply only to point-to-point comparisons

MEASURES = {
    measure.name: measure
    for measure in [
        Measure("contra", _FRACTION, (), 1.0, recall_limit=0.731, family=Family.TILES),
        Measure("hausdorff", _DISTANCE, _POINT_PARAMETERS),
        Measure("hausdorff_segment", _DISTANCE, SIMPLIFICATION),
        Measure("sspd", _DISTANCE, SIMPLIFICATION),
        Measure("frechet", _DISTANCE, _POINT_PARAMETERS),
        Measure("frechet_continuous", _DISTANCE, SIMPLIFICATION, max_arc_length=200_000),
        Measure("dtw", _SUM, _POINT_PARAMETERS),
        Measure("lcss", _FRACTION, (_MATCH_EPS, *_POINT_PARAMETERS), 1.0),
        Measure("edr", _FRACTION, (_MATCH_EPS, *_POINT_PARAMETERS), 1.0),
        Measure("erp", _SUM, (GAP, *_POINT_PARAMETERS)),
        Measure("edwp", _DISTANCE, SIMPLIFICATION),
        Measure("cats", _FRACTION, (_CATS_EPS, _TAU, *_POINT_PARAMETERS), 1.0),
        Measure("corridor", "nats", (_SIGMA, _SPREAD, _END_WEIGHT, *SIMPLIFICATION)),
    ]
}

"""The validated settings of a measure, which the code that computes distances reads."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from contra_db.errors import InputError
from contra_db.measures.registry import MEASURES, SIMPLIFICATION, WEIGHTS, Measure
from contra_db.validation import make_value_error, to_float
lazy from contra_db.geometry.tracks import Flags


@dataclass(frozen=True)
class MeasureConfig:
    """A measure's name and settings. `values` is in the order of `measure.parameters`."""

    name: str
    planar: bool
    cell_size: float | None
    kernel: int
    bridge: bool
    values: tuple[Any, ...]

    @property
    def measure(self) -> Measure:
        return MEASURES[self.name]

    @property
    def options(self) -> dict[str, Any]:
        """The value of every parameter, including defaults."""
        return dict(zip(self.measure.parameter_names, self.values, strict=True))

    @property
    def weighted(self) -> bool:
        """Whether heading or speed has a nonzero weight."""
        options = self.options
        return any(options.get(weight.name) for weight in WEIGHTS)

    @property
    def needs_times(self) -> bool:
        options = self.options
        return bool(options.get("speed_weight")) or options.get("tau", math.inf) < math.inf

    @property
    def time_parameter(self) -> str:
        """The name of the parameter that causes `needs_times`."""
        return "speed_weight" if self.options["speed_weight"] else "tau"

    @property
    def preparation_key(self) -> Hashable:
        """A cache key that is equal for two metrics whose `prepare` gives the same result."""
        if self.measure.family.uses_grid:
            return self.planar, self.cell_size, self.kernel, self.bridge
        options = self.options
        steps = {weight.name: options.get(weight.name) or None for weight in WEIGHTS}
        steps |= {parameter.name: options[parameter.name] for parameter in SIMPLIFICATION}
        steps["times"] = self.needs_times or None
        steps["max_arc_length"] = None if self.planar else self.measure.max_arc_length
        return self.planar, *((step, value) for step, value in steps.items() if value is not None)

    @property
    def uses_raw_points(self) -> bool:
        """Whether preparation only converts the points to Cartesian coordinates."""
        return self.preparation_key == (self.planar,)

    def check_within(self, within: object) -> float:
        """Return the threshold `within` as a float, or raise if it is outside the measure's range."""
        threshold, max_distance = to_float(within), self.measure.max_distance
        if not threshold >= 0:
            raise make_value_error(within, "within", "a number of 0 or more")
        if threshold > max_distance:
            unit = "coordinate units" if self.planar else "metres"
            raise InputError(
                f"`within` is {threshold:g}, but {self.name} ranges from 0 to {max_distance:g}; "
                f'for a threshold in {unit}, use `measure="hausdorff_segment"`.'
            )
        return threshold

    def require_times(self, has_times: Flags) -> None:
        """Raise unless every trajectory `has_times`. Call it only if `needs_times`."""
        if not has_times.all():
            raise InputError(
                f"`{self.time_parameter}` needs times, which {(~has_times).sum():,} of {len(has_times):,} "
                "trajectories lack; omit it or them, or give times (in arrays, seconds in a third column)."
            )

"""The options of an evaluation, validated before any work."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from contra_db.errors import InputError
from contra_db.measures import MEASURES
from contra_db.parameter_types import ExperimentName
from contra_db.validation import parse_bool, parse_integer, parse_positive, to_float

DEFAULT_MEASURES = "contra", "corridor", "edwp", "cats", "lcss", "dtw", "hausdorff"
SELF_SIMILARITY: tuple[ExperimentName, ...] = "drop_both", "drop_one", "noise", "sketch"
CROSS_SIMILARITY = {"cross_drop": "drop_one", "cross_noise": "noise"}  # the perturbation of each
EXPERIMENTS = *SELF_SIMILARITY, *CROSS_SIMILARITY, "time"
GRID_SETTINGS = "cell_size", "kernel", "bridge"
MIN_POINTS_TO_SPLIT = 4  # two per half

_MIN_COUNTS = {
    "trips": 2,
    "queries": 1,
    "pairs": 1,
    "min_points": MIN_POINTS_TO_SPLIT,
    "max_points": MIN_POINTS_TO_SPLIT,
}
_MAX_COUNT = 10_000_000
_TIME_PARAMETERS = "tau", "speed_weight"


@dataclass(frozen=True)
class EvaluationConfig:
    """A count or noise of None is inferred from the collection. A sweep of None uses the default values."""

    measures: list[str]
    settings: dict[str, Any]  # the grid settings and measure parameters that were provided
    experiments: list[str]
    sweeps: dict[str, list[float] | None]
    seed: int
    full: bool
    noise: float | None
    trips: int | None
    queries: int | None
    pairs: int | None
    min_points: int | None
    max_points: int | None

    @classmethod
    def from_options(
        cls,
        measures: Any = None,
        /,
        *,
        seed: Any = 0,
        full: Any = False,
        experiments: Any = None,
        sweep: Any = None,
        noise: Any = None,
        **options: Any,
    ) -> Self:
        names = _parse_measures(measures)
        provided = {name: value for name, value in options.items() if value is not None}
        counts = {
            name: parse_integer(provided.pop(name), name, minimum, _MAX_COUNT) if name in provided else None
            for name, minimum in _MIN_COUNTS.items()
        }
        for name in provided:
            _check_setting(name, names, ["seed", "full", "experiments", "sweep", "noise", *_MIN_COUNTS])
        if sweep is None and experiments is None:
            defaults = ["cell_size", "kernel", "trips", "sigma", "spread", "eps"] if full else ["cell_size"]
            sweep = [name for name in defaults if name == "trips" or filter_measures(name, names)]
        return cls(
            names,
            provided,
            _parse_experiments(experiments, full),
            _parse_sweeps(sweep, names),
            parse_integer(seed, "seed", 0, 2**53),
            parse_bool(full, "full"),
            None if noise is None else parse_positive(noise, "noise"),
            **counts,
        )


def filter_measures(setting: str, measures: Iterable[str]) -> list[str]:
    """Return those of `measures` that accept `setting`."""
    if setting in GRID_SETTINGS:
        return [name for name in measures if name == "contra"]
    return [
        name for name in measures if any(parameter.name == setting for parameter in MEASURES[name].parameters)
    ]


def _to_list(values: Any) -> list[Any]:
    if isinstance(values, str):
        return [part.strip() for part in values.split(",") if part.strip()]
    return list(values) if isinstance(values, Iterable) else [values]


def _parse_choices(provided: Any, category: str, choices: Iterable[str]) -> list[str]:
    names = [name for item in _to_list(provided) for name in _to_list(str(item))]
    if unknown := [name for name in names if name not in choices]:
        raise InputError(f"There is no {category} {unknown[0]!r}; choose from {', '.join(choices)}.")
    return list(dict.fromkeys(names))


def _parse_measures(provided: Any) -> list[str]:
    names = _parse_choices(DEFAULT_MEASURES if provided is None else provided, "measure", [*MEASURES, "all"])
    if not names:
        raise InputError("There is no measure to evaluate; name one, or omit `measures`.")
    return list(MEASURES) if "all" in names else names


def _parse_experiments(provided: Any, full: bool) -> list[str]:
    if provided is None:  # timing is not reproducible, so a quick run omits it
        return [name for name in EXPERIMENTS if full or name != "time"]
    selected = _parse_choices(provided, "experiment", ["clean", *EXPERIMENTS, "standard"])
    return [name for name in (*EXPERIMENTS, "standard") if name in selected]


def _check_setting(name: str, measures: list[str], other_names: list[str]) -> None:
    if name in _TIME_PARAMETERS:
        raise InputError(f"`{name}` needs times, which would identify every twin; omit it.")
    if name in GRID_SETTINGS or filter_measures(name, measures):
        return
    if accepting := filter_measures(name, MEASURES):
        raise InputError(f"`{name}` belongs to {', '.join(accepting)}; add one of those to the measures.")
    known = ", ".join([*other_names, *GRID_SETTINGS])
    raise InputError(f"evaluate got an unknown keyword {name!r}; pass {known} or a measure's parameter.")


def _parse_sweeps(provided: Any, measures: list[str]) -> dict[str, list[float] | None]:
    if not isinstance(provided, Mapping):
        provided = dict.fromkeys(map(str, _to_list([] if provided is None else provided)))
    for name in provided.keys() - {"trips"}:
        _check_setting(name, measures, ["trips"])
        if name == "gap":
            raise InputError("gap is a point and cannot be swept; evaluate once for each gap.")
        if name == "bridge":
            raise InputError("bridge needs no sweep; contra is always tested with and without it.")
        if not filter_measures(name, measures):
            raise InputError(f"A sweep of {name} tests contra; add it to the measures.")
    return {
        name: None if values is None else _parse_sweep_values(name, values)
        for name, values in provided.items()
    }


def _parse_sweep_values(name: str, provided: Any) -> list[float]:
    if name == "trips":
        return [parse_integer(value, name, _MIN_COUNTS[name], _MAX_COUNT) for value in _to_list(provided)]
    numbers = [to_float(value) for value in _to_list(provided)]
    if not numbers or any(math.isnan(number) for number in numbers):
        raise InputError(f"The sweep of {name} is {provided!r}; pass numbers, such as 1,2,5.")
    return numbers

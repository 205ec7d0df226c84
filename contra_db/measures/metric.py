"""A configured measure that computes distances. Its code is imported and compiled on first use."""

from typing import Any, Protocol, Self

lazy import numpy as np

from contra_db.errors import InputError
from contra_db.measures.config import MeasureConfig
from contra_db.measures.registry import GAP, MEASURES, MeasureOptions, Parameter
from contra_db.validation import check_keywords, make_value_error, parse_bool, parse_integer, parse_positive
lazy from contra_db.geometry.tracks import Floats, Ints, Tracks
lazy from contra_db.measures.contra.distance import compute_tile_distances, prepare_tiles
lazy from contra_db.measures.pairwise import compute_point_distances
lazy from contra_db.measures.point_batch import prepare_points

_DEFAULT_GEOGRAPHIC_CELL_SIZE = 100.0  # metres
_MAX_KERNEL_SIZE = 8


class Prepared(Protocol):
    """Tracks in the representation that a metric computes on: `Tiles` for Contra, else `PointBatch`."""

    def __len__(self) -> int: ...

    def take(self, rows: Ints) -> Self: ...


class Metric(MeasureConfig):
    """An immutable, hashable measure with all its settings. Create one with `configure`."""

    def prepare(self, tracks: Tracks) -> Prepared:
        return (prepare_tiles if self.measure.family.uses_grid else prepare_points)(self, tracks)

    def compute_paired(self, a: Any, rows: Ints, b: Any, cols: Ints) -> Floats:
        """Return the distance from each `a[rows[i]]` to `b[cols[i]]`. `a` and `b` come from `prepare`."""
        if self.measure.family.uses_grid:
            return compute_tile_distances(a, rows, b, cols)
        return compute_point_distances(self, a, rows, b, cols)

    def compute_matrix(self, a: Any, rows: Ints, b: Any, cols: Ints) -> Floats:
        """Return the distance from every `a[rows[i]]` to every `b[cols[j]]`, computed on one thread."""
        distances = self.compute_paired(a, np.repeat(rows, len(cols)), b, np.tile(cols, len(rows)))
        return distances.reshape(len(rows), len(cols))


def configure(
    name: str, /, *, planar: bool, cell_size: Any = None, kernel: Any = 3, bridge: Any = True, **options: Any
) -> Metric:
    """Validate a measure's name and options, and fill in the defaults. An option of None is ignored."""
    if not isinstance(name, str) or name not in MEASURES:
        raise InputError(f"There is no measure {name!r}; choose from {', '.join(MEASURES)}.")
    measure = MEASURES[name]
    for option, value in options.items():
        if value is not None and option not in measure.parameter_names:
            _reject_option(name, option)
    kernel = parse_integer(kernel, "kernel", 1, _MAX_KERNEL_SIZE)
    if cell_size is not None:
        cell_size = parse_positive(cell_size, "cell_size")
    elif not planar:
        cell_size = _DEFAULT_GEOGRAPHIC_CELL_SIZE
    elif measure.family.uses_grid:
        raise InputError(f"{name} needs a scale on the plane; give `cell_size` in coordinate units.")
    values = tuple(
        _resolve_value(name, parameter, options.get(parameter.name), planar, cell_size)
        for parameter in measure.parameters
    )
    return Metric(name, bool(planar), cell_size, kernel, parse_bool(bridge, "bridge"), values)


def _reject_option(name: str, option: str) -> None:
    """Raise for an `option` that the measure `name` lacks: an unknown keyword, or another measure's."""
    check_keywords("options", [option], MeasureOptions.__annotations__)
    owners = ", ".join(measure.name for measure in MEASURES.values() if option in measure.parameter_names)
    accepted = ", ".join(f"`{parameter}`" for parameter in MEASURES[name].parameter_names) or "none"
    raise InputError(f"{name} has no parameter `{option}`, which belongs to {owners}; it takes {accepted}.")


def _resolve_value(name: str, parameter: Parameter, value: Any, planar: bool, cell_size: float | None) -> Any:
    """Return the parsed `value` of a parameter of the measure `name`, or its default if `value` is None."""
    if parameter is GAP:
        return _resolve_gap(value, planar)
    if value is not None:
        return parameter.parse(value, parameter.name)
    if parameter.default_in_cells is None:
        return parameter.default
    if cell_size is None:
        raise InputError(f"{name} needs a scale on the plane; give `{parameter.name}` or `cell_size`.")
    return parameter.default_in_cells * cell_size


def _resolve_gap(value: object, planar: bool) -> tuple[float, float]:
    if value is None and not planar:
        raise InputError("erp needs `gap` on the sphere; give a lon,lat near the middle of the data.")
    x, y = (0.0, 0.0) if value is None else GAP.parse(value, GAP.name)
    if not planar and not (-180 <= x <= 360 and -90 <= y <= 90):
        raise make_value_error(value, GAP.name, "a longitude (-180 to 360), then a latitude (-90 to 90)")
    return x, y

"""Matching of column names."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from contra_db.errors import InputError
from contra_db.ingest.context import ReadOptions
from contra_db.ingest.inference import known_schemas
from contra_db.ingest.inference.known_schemas import normalize_name, split_words
from contra_db.ingest.report import format_names, format_value


class AxisIndices(NamedTuple):
    """The indices of two coordinate columns."""

    x: int
    y: int
    is_planar: bool


@dataclass(frozen=True)
class Header:
    """A table's column names. Lookups return indices into `names`."""

    names: Sequence[str]
    label: str = ""  # identifies the table in messages. If set, a name that matches two columns is an error

    def find_column(self, name: str) -> int | None:
        """Match `name` exactly, else in any case, else after `normalize_name`."""
        for normalize in (str.strip, lambda text: text.strip().lower(), normalize_name):
            target = normalize(name)
            matches = [index for index, other in enumerate(self.names) if normalize(other) == target != ""]
            if len(matches) > 1 and self.label:
                raise InputError(
                    f"{self.label} has {len(matches)} columns called {format_value(name)}; "
                    "choose one by its exact name, or rename them with `columns`."
                )
            if matches:
                return matches[0]
        return None

    def require_column(self, name: str, parameter: str) -> int:
        if (index := self.find_column(name)) is None:
            raise InputError(f"{self.label} {self._describe_missing_column(name, parameter)}.")
        return index

    def split_names(self, value: str) -> list[str]:
        """Split an option's value at commas, unless it is the name of one column."""
        return [value] if self.find_column(value) is not None else value.split(",")

    def find_by_names(self, normalized_names: Iterable[str]) -> list[int]:
        """Return the columns that have one of `normalized_names`, in the order of that list."""
        present = set(map(normalize_name, self.names))
        indices = (self.find_column(name) for name in normalized_names if name in present)
        return [index for index in indices if index is not None]

    def find_by_words(self, words: set[str]) -> list[int]:
        return [index for index, name in enumerate(self.names) if words.intersection(split_words(name))]

    def find_axes(self, options: ReadOptions) -> AxisIndices | None:
        if options.x or options.y:
            x, y = self.find_column(options.x or "x"), self.find_column(options.y or "y")
            return None if x is None or y is None else AxisIndices(x, y, is_planar=True)
        lon = self._find_axis(options.lon, known_schemas.LONGITUDES, known_schemas.LONGITUDE_WORDS)
        lat = self._find_axis(options.lat, known_schemas.LATITUDES, known_schemas.LATITUDE_WORDS)
        if lon is not None and lat is not None and lon != lat:
            return AxisIndices(lon, lat, is_planar=False)
        pairs = [] if options.lon or options.lat else map(self.find_by_names, known_schemas.PLANAR_PAIRS)
        return next((AxisIndices(pair[0], pair[1], is_planar=True) for pair in pairs if len(pair) == 2), None)

    def describe_missing_positions(self, options: ReadOptions) -> str:
        """Return the predicate of an error message: why no positions were found, and which option helps."""
        for parameter in known_schemas.POSITION_OPTIONS:
            if (value := getattr(options, parameter)) and self.find_column(
                name := split_format(value)[0]
            ) is None:
                return self._describe_missing_column(name, parameter)
        return (
            f"has no position columns that are known by name, among {format_names(self.names)}; "
            "name them with `lon` and `lat`, `x` and `y`, or `geometry`"
        )

    def _describe_missing_column(self, name: str, parameter: str) -> str:
        names = format_names(self.names)
        return f"has no column {format_value(name)} for `{parameter}`; its columns are {names}"

    def _find_axis(self, explicit_name: str | None, names: list[str], words: set[str]) -> int | None:
        if explicit_name:
            return self.find_column(explicit_name)
        matches = self.find_by_names(names)[:1] or self.find_by_words(words)
        return matches[0] if len(matches) == 1 else None


def split_format(geometry: str) -> tuple[str, str | None]:
    """Split a value of the option `geometry`, such as "shape:polyline6", into column and polyline format."""
    match = re.fullmatch(r"(.+):(polyline[56]z?)", geometry, re.DOTALL)
    return (match[1], match[2]) if match else (geometry, None)


@lru_cache(maxsize=256)
def find_position_column(names: tuple[str, ...], options: ReadOptions) -> int | None:
    """Return the index of a column that should hold positions, judging by `names` alone."""
    header, options = Header(names), known_schemas.find_schema(names).apply_defaults(options)
    if options.geometry:
        return header.find_column(split_format(options.geometry)[0])
    if axes := header.find_axes(options):
        return axes.x
    geometries = [] if options.has_axis_columns else header.find_by_names(known_schemas.GEOMETRIES)
    return next(iter(geometries), None)

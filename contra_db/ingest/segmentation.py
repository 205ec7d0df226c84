"""Cleans each track and splits it into trips, under the rules that the collection stores.

The trips depend only on the track's fixes and the rules, so every order of loads gives the same trips.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, Self

import numpy as np

from contra_db.errors import InputError
from contra_db.geometry.coordinates import to_cartesian
from contra_db.geometry.sampling import find_pauses
from contra_db.geometry.stop_detection import StopRadius, Stops, find_stops
from contra_db.geometry.tracks import Flags, Ints, Tracks
from contra_db.ingest.deduplication import CoordinateSystem
from contra_db.ingest.fix_batch import FixBatch, compute_run_lengths, compute_run_offsets, find_run_starts
from contra_db.ingest.outliers import find_spikes, find_too_fast
from contra_db.storage.schema import Settings
from contra_db.validation import (
    make_value_error,
    parse_bool,
    parse_duration,
    parse_integer,
    parse_positive,
    to_float,
)

_RULES_THAT_NEED_TIMES = "split_gap", "split_stops", "max_speed"


@dataclass(frozen=True)
class TripRules:
    """The settings that turn a feed into trips. A rule that is off is None."""

    split_gap: float | None  # seconds
    split_stops: float | None  # seconds
    stop_within: float | None  # None follows each track's noise
    split_on: str | None  # comma-separated column names
    max_speed: float | None
    min_points: int
    keep_spikes: bool | None  # None is False, except that trips from a format 1 file may still have spikes

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        return cls(*(getattr(settings, field.name) for field in fields(cls)))

    def apply_options(self, options: Mapping[str, object]) -> Self:
        """Return these rules overridden by options of `load`. None keeps a rule; 0 or "" turns it off."""
        overrides = {
            name: parse(options[name], name)
            for name, parse in _RULE_PARSERS.items()
            if options.get(name) is not None
        }
        rules = replace(self, **overrides)
        if rules.split_stops:
            return rules
        if overrides.get("stop_within"):
            raise InputError("`stop_within` is the radius for `split_stops`; give that too.")
        return replace(rules, stop_within=None)

    def check_source(self, options: Mapping[str, object], system: CoordinateSystem, has_times: bool) -> None:
        """Raise if these rules or `options` do not suit the source."""
        for name in _RULES_THAT_NEED_TIMES:
            if not has_times and options.get(name) and getattr(self, name):
                raise InputError(f"`{name}` needs times, and the source has none; name them with `time`.")
        if self.split_stops and not StopRadius.from_option(self.stop_within, *system):
            raise InputError(
                "On a plane of unknown unit, `split_stops` has no default radius; give `stop_within` too."
            )

    @property
    def split_columns(self) -> list[str]:
        return self.split_on.split(",") if self.split_on else []

    @property
    def is_splitting(self) -> bool:
        """Whether an id of the source can have several trips."""
        return bool(self.split_gap or self.split_stops or self.split_on)


def _parse_optional_duration(value: object, name: str) -> float | None:
    return parse_duration(value, name) or None


def _parse_optional_positive(value: object, name: str) -> float | None:
    return None if to_float(value) == 0 else parse_positive(value, name)


def _parse_min_points(value: object, name: str) -> int:
    return 1 if to_float(value) == 0 else parse_integer(value, name, 1, 10**18)


def _parse_column_names(value: object, name: str) -> str | None:
    if isinstance(value, list | tuple) and all(isinstance(column, str) for column in value):
        value = ",".join(value)
    if to_float(value) == 0:
        return None
    if not isinstance(value, str):
        raise make_value_error(value, name, "a column name")
    return ",".join(filter(None, map(str.strip, value.split(",")))) or None


_RULE_PARSERS: dict[str, Callable[[object, str], Any]] = {
    "split_gap": _parse_optional_duration,
    "split_stops": _parse_optional_duration,
    "stop_within": _parse_optional_positive,
    "split_on": _parse_column_names,
    "max_speed": _parse_optional_positive,
    "min_points": _parse_min_points,
    "keep_spikes": parse_bool,
}


class Segmentation(NamedTuple):
    fixes: FixBatch  # the fixes that are in a trip
    offsets: Ints  # of each trip in `fixes`
    rejects: dict[str, FixBatch]  # the other fixes, by reason


def segment_tracks(
    fixes: FixBatch, rules: TripRules, system: CoordinateSystem, split_codes: Ints | None
) -> Segmentation:
    """Remove outliers from `fixes` and split them into trips. The arrays of `fixes` are overwritten.

    Under `split_on`, `split_codes` has an integer for each row, equal where those columns are equal.
    """
    rejects, planar = {}, system.planar
    if rules.max_speed:
        offsets = compute_run_offsets(_split_at_gaps(fixes, rules.split_gap))
        is_too_fast = find_too_fast(fixes.x, fixes.y, fixes.t, offsets, planar, rules.max_speed)
        rejects["too fast"], fixes = fixes.partition(is_too_fast)
    if not rules.keep_spikes:
        is_spike = find_spikes(fixes.x, fixes.y, fixes.t, fixes.compute_offsets(), planar)
        rejects["spike"], fixes = fixes.partition(is_spike)

    is_trip_start = _split_at_gaps(fixes, rules.split_gap)
    if split_codes is not None:
        is_trip_start |= find_run_starts(split_codes[fixes.latest_row])
    if rules.split_stops and (radius := StopRadius.from_option(rules.stop_within, *system)):
        tracks = Tracks(np.column_stack([fixes.x, fixes.y]), fixes.compute_offsets(), planar, fixes.t)
        is_in_stop = split_at_stops(tracks, radius, rules.split_stops, is_trip_start)
        rejects["in a stop"], fixes = fixes.partition(is_in_stop)
        is_trip_start = is_trip_start[~is_in_stop]
    if rules.min_points > 1:
        is_too_short = compute_run_lengths(is_trip_start) < rules.min_points
        rejects["too few points"], fixes = fixes.partition(is_too_short)
        is_trip_start = is_trip_start[~is_too_short]
    return Segmentation(fixes, compute_run_offsets(is_trip_start), rejects)


def split_at_stops(tracks: Tracks, radius: StopRadius, seconds: float, is_trip_start: Flags) -> Flags:
    """Set `is_trip_start` after each stop or pause of at least `seconds`, and flag the fixes in no trip."""
    assert tracks.times is not None
    is_trip_start[1:] |= find_pauses(tracks.times, tracks.offsets, seconds * 1e6)[:-1]
    stops = find_stops(tracks, radius, seconds)
    is_trip_start[stops.last] = True
    is_trip_start[stops.first + 1] = True
    is_trip_start[_find_adjacent_stops(stops, tracks)] = True
    return _find_stop_interiors(stops, is_trip_start)


def _split_at_gaps(fixes: FixBatch, max_seconds: float | None) -> Flags:
    """Flag each track's first fix, and each fix after a step that lasts longer than `max_seconds`."""
    is_start = find_run_starts(fixes.track)
    if max_seconds:
        is_start[1:] |= np.diff(fixes.t) > round(max_seconds * 1e6)
    return is_start


def _find_adjacent_stops(stops: Stops, tracks: Tracks) -> Ints:
    """Return the first fix of each stop that is one step of at most its radius after another: not a trip."""
    rows = np.flatnonzero(stops.first[1:] == stops.last[:-1] + 1) + 1
    fixes = stops.first[rows]
    steps = to_cartesian(tracks.xy[fixes], tracks.planar) - to_cartesian(tracks.xy[fixes - 1], tracks.planar)
    return fixes[np.linalg.norm(steps, axis=1) <= stops.radii[rows]]


def _find_stop_interiors(stops: Stops, is_trip_start: Flags) -> Flags:
    """Flag the fixes of stops, except a first fix at which a trip ends and a last one at which one starts."""
    deltas = np.zeros(len(is_trip_start) + 1, np.int8)
    deltas[stops.first + 1] += 1
    deltas[stops.last] -= 1
    is_in_stop = deltas.cumsum(dtype=np.int8)[:-1] > 0
    is_in_stop[stops.first] = is_trip_start[stops.first]
    is_in_stop[stops.last] = np.append(is_trip_start, True)[stops.last + 1]
    return is_in_stop

"""Validators for parameter values and keyword names.

Each `parse_*(value, name)` returns the normalized value, or raises an InputError about the parameter `name`.
"""

import math
import re
from collections.abc import Collection, Iterable
from datetime import timedelta
from numbers import Real
from typing import Any
lazy from difflib import get_close_matches

from contra_db.errors import InputError

type Duration = str | float | timedelta

PLANAR_LIMIT = 1e15  # maximum magnitude of a planar coordinate
_MIN_POSITIVE = 1 / PLANAR_LIMIT  # kernels divide by positive parameters

_UNIT_NAMES = {
    0.001: "ms",
    1: "s sec secs second seconds",
    60: "m min mins minute minutes",
    3600: "h hr hrs hour hours",
    86400: "d day days",
}
_SECONDS_PER_UNIT = {name: seconds for seconds, names in _UNIT_NAMES.items() for name in names.split()}
_NUMBER_PATTERN = r"[0-9]+(?:\.[0-9]+)?"
_TERM_PATTERN = rf"({_NUMBER_PATTERN}) *([a-z]+) *"
_MAX_SECONDS = 1e11  # about 3,000 years, so that microseconds fit in 64 bits


def make_value_error(value: object, name: str, expected: str) -> InputError:
    """Build the error for an invalid value. `name` is a Python parameter, or else a phrase."""
    return InputError(f"{f'`{name}`' if name.isidentifier() else name} is {value!r}; give {expected}.")


def to_float(value: Any) -> float:
    """Convert a Python, SQL or text number. Anything else becomes NaN, which fails every range check."""
    try:
        return math.nan if isinstance(value, bool) else float(value)
    except TypeError, ValueError, OverflowError:
        return math.nan


def parse_integer(value: object, name: str, minimum: int, maximum: float = math.inf) -> int:
    number = to_float(value)
    if not (minimum <= number <= maximum and number.is_integer()):
        bounds = f"of {minimum} or more" if maximum == math.inf else f"from {minimum} to {maximum:,}"
        raise make_value_error(value, name, f"an integer {bounds}")
    return int(number)


def parse_bool(value: object, name: str) -> bool:
    if type(value).__name__ != "bool":  # accepts numpy.bool without importing NumPy
        raise make_value_error(value, name, "True or False")
    return bool(value)


def _parse_in_range(value: object, name: str, minimum: float, maximum: float, noun: str) -> float:
    if not minimum <= (number := to_float(value)) <= maximum:
        raise make_value_error(value, name, f"{noun} from {minimum:g} to {maximum:g}")
    return number


def parse_non_negative(value: object, name: str) -> float:
    return _parse_in_range(value, name, 0, PLANAR_LIMIT, "a number")


def parse_positive(value: object, name: str) -> float:
    return _parse_in_range(value, name, _MIN_POSITIVE, PLANAR_LIMIT, "a positive number,")


def parse_angle(value: object, name: str) -> float:
    return _parse_in_range(value, name, 0, 180, "an angle in degrees")


def parse_duration(value: object, name: str) -> float:
    """Convert `90`, `"15m"`, `"1h30m"` or a timedelta to seconds."""
    seconds = math.nan
    if isinstance(value, timedelta):
        seconds = value.total_seconds()
    elif isinstance(value, Real):
        seconds = to_float(value)
    elif isinstance(value, str):
        text = value.strip().lower()
        if re.fullmatch(_NUMBER_PATTERN, text):
            seconds = float(text)
        elif re.fullmatch(f"(?:{_TERM_PATTERN})+", text):
            terms = re.findall(_TERM_PATTERN, text)
            seconds = sum(float(count) * _SECONDS_PER_UNIT.get(unit, math.nan) for count, unit in terms)
    if not 0 <= seconds <= _MAX_SECONDS:
        raise make_value_error(value, name, "a duration such as 90s, 15m, 1h30m or 2d")
    return seconds


def check_keywords(function_name: str, keywords: Iterable[str], valid_names: Collection[str]) -> None:
    """Raise an InputError for the first keyword that is not valid, with the closest valid name."""
    for keyword in keywords:
        if keyword not in valid_names:
            matches = get_close_matches(keyword, valid_names, n=1)
            hint = f"did you mean `{matches[0]}`?" if matches else f"it takes {', '.join(valid_names)}."
            raise InputError(f"`{function_name}` got an unknown keyword {keyword!r}; {hint}")

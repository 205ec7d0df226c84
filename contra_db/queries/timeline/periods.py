"""Periods of local time. Times are microseconds since 1970 in UTC.

A period starts whenever the local clock enters another multiple of the period's length. So a local day can
have 23 or 25 hours. A period that the clock repeats entirely, such as an hour in autumn, is two periods.
"""

from bisect import bisect_left
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from contra_db.geometry.tracks import NO_TIME, Flags, Ints
from contra_db.jit import inline
from contra_db.jit.algorithms import bisect_right
from contra_db.validation import make_value_error

_DAY = 86_400  # seconds
_BLOCK_DAYS = 1000  # transitions are cached in blocks of this length
_BLOCK_RANGE = -63, 2930  # from before the first time zone until the year 9992
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_WEEK, _FIRST_MONDAY = 7 * _DAY * 10**6, 4 * _DAY * 10**6


class Periods(NamedTuple):
    """From `transitions[i]` to the next one, `time + shifts[i]` is a multiple of `length` at a boundary."""

    length: int
    transitions: Ints  # the first is before all times
    shifts: Ints
    is_boundary: Flags  # whether a period starts at the transition


def parse_timezone(value: object) -> tzinfo:
    """Convert an IANA name, or a UTC offset such as "+08:00"."""
    if isinstance(value, tzinfo):
        return value
    if isinstance(value, str):
        with suppress(ValueError):
            return datetime.strptime(value, "%z").tzinfo or UTC
        with suppress(ZoneInfoNotFoundError, ValueError, OSError):
            return ZoneInfo(value)
    raise make_value_error(value, "timezone", "a name such as Europe/Berlin, or an offset such as +08:00")


def make_periods(length: int, zone: tzinfo, start: int, end: int) -> Periods:
    """Return the periods of `zone` that cover the times from `start` to `end`. Weeks start on Mondays."""
    margin, block_length = length + _WEEK, _BLOCK_DAYS * _DAY * 10**6
    first, last = np.clip([(start - margin) // block_length, (end + margin) // block_length], *_BLOCK_RANGE)
    seconds = [time for block in range(first, last + 1) for time in _find_transitions(zone, block)]
    shifts = np.array([_get_offset(zone, time) for time in (int(first) * _BLOCK_DAYS * _DAY, *seconds)])
    shifts -= 0 if length % _WEEK else _FIRST_MONDAY
    times, before, after = np.array(seconds, np.int64) * 10**6, shifts[:-1], shifts[1:]
    is_boundary = ((times - 1 + before) // length != (times + after) // length) | (length <= before - after)
    return Periods(length, np.append(NO_TIME, times), shifts, np.append(True, is_boundary))


def _get_offset(zone: tzinfo, seconds: int) -> int:
    """Return the UTC offset in microseconds."""
    offset = (_EPOCH + timedelta(seconds=seconds)).astimezone(zone).utcoffset()
    return (offset or timedelta()) // timedelta(microseconds=1)


@lru_cache(maxsize=4096)
def _find_transitions(zone: tzinfo, block: int) -> list[int]:
    """Return the seconds at which the UTC offset changes. `zoneinfo` does not list them."""
    transitions = []
    for start in range(block * _BLOCK_DAYS * _DAY, (block + 1) * _BLOCK_DAYS * _DAY, _DAY):
        if (offset := _get_offset(zone, start)) != _get_offset(zone, start + _DAY):
            day = range(start, start + _DAY)
            transitions.append(start + bisect_left(day, True, key=lambda t: _get_offset(zone, t) != offset))
    return transitions


@inline
def find_period(periods: Periods, time: int) -> tuple[int, int]:
    """Return the start and the exclusive end of the period that contains `time`."""
    length, transitions, shifts, is_boundary = periods
    low = high = bisect_right(transitions, time, 0, len(transitions)) - 1
    start = time - (time + shifts[low]) % length
    end = start + length
    while start <= transitions[low] and not is_boundary[low]:
        start, low = transitions[low] - 1, low - 1
        start -= (start + shifts[low]) % length
    while high + 1 < len(transitions) and end >= transitions[high + 1]:
        high += 1
        end = transitions[high]
        if is_boundary[high]:
            break
        end += length - (end + shifts[high]) % length
    return max(start, transitions[low]), end

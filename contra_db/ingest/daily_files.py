"""Finds the object that a series of daily files records. A date in a file's name identifies no object."""

import re
import unicodedata
from collections import defaultdict
from pathlib import PurePath
from typing import NamedTuple

from contra_db.ingest.file_discovery import split_name

_DAILY_STEM = re.compile(
    r"(.*?)[-_. ]*(?<!\d)(?:19|20)\d\d([-_.]?)(?:0[1-9]|1[0-2])\2(?:0[1-9]|[12]\d|3[01])"
)
_PERIOD_DIRECTORY = re.compile(r"(?:19|20)\d\d(?:[-_.]?\d\d)?")  # 2024 or 2024-05
_MONTH_DIRECTORY = re.compile(r"0?[1-9]|1[0-2]")


class _Series(NamedTuple):
    """Files that differ only in their date, in one directory or in its year and month subdirectories."""

    directories: tuple[str, ...]
    prefix: str


def find_daily_objects(paths: list[str], stored_objects: dict[str, str]) -> list[str | None]:
    """Return the object of each absolute path whose name ends with a date, and None for any other.

    The object is named by the series' directory and prefix, with as many parent directories as make it
    unique. A series keeps the name that `stored_objects` has for one of its paths.
    """
    all_series = [_parse_series(path) for path in paths]
    names = {series: name for path, name in stored_objects.items() if (series := _parse_series(path))}
    pending, depth = set(filter(None, all_series)) - names.keys(), 1
    while pending:
        candidates = defaultdict(list)
        for series in pending:
            candidates["/".join(filter(None, [*series.directories[-depth:], series.prefix]))].append(series)
        taken = set(names.values())
        for name, group in candidates.items():
            for series in group:
                if (len(group) == 1 and name not in taken) or depth >= len(series.directories):
                    names[series] = name
        pending, depth = pending - names.keys(), depth + 1
    return [(names[series] or None) if series else None for series in all_series]


def _parse_series(path: str) -> _Series | None:
    path = unicodedata.normalize("NFC", path)
    if not (match := _DAILY_STEM.fullmatch(split_name(path).stem)):
        return None
    directories = PurePath(path).parent.parts[1:]
    if directories and _PERIOD_DIRECTORY.fullmatch(directories[-1]):
        directories = directories[:-1]
    elif (
        directories[1:]
        and _PERIOD_DIRECTORY.fullmatch(directories[-2])
        and _MONTH_DIRECTORY.fullmatch(directories[-1])
    ):
        directories = directories[:-2]
    return _Series(directories, match[1])

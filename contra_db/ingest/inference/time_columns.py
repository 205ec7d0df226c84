"""Selects the columns that hold the time."""

import re
from itertools import takewhile

from duckdb.sqltypes import DuckDBPyType

from contra_db.errors import InputError
from contra_db.ingest.inference.column_resolver import ColumnResolver
from contra_db.ingest.inference.known_schemas import normalize_name, parse_names
from contra_db.ingest.inference.time_formats import infer_time_format
from contra_db.ingest.report import format_names
from contra_db.ingest.source_table import Column

TIME_NAMES = parse_names("""
    timestamp datetime base_date_time iso_time time_utc timestamp_utc datetime_utc utc_time time t ts
    times timestamps coord_times coordinate_properties_times
    tracked_at recorded_at recorded_at_time gps_time fix_time device_time
    position_time unix_time unix_timestamp epoch epoch_time timestamp_ms time_ms global_time utc
    zeitstempel zeit uhrzeit horodatage heure hora""")
_DATE_NAMES = parse_names("date gps_date utc_date local_date day datum fecha")
_TIME_WORDS = {"time", "timestamp", "datetime", "date", "ts", "utc", "epoch"}
_COMPONENT_NAMES = [*map(parse_names, ("year yr", "month mon", "day", "hour hr", "minute min", "second sec"))]

_TIME_OF_DAY = re.compile(r"\d+:\d\d(:\d\d([.,:]\d+)?)? ?([A-Za-z]{1,4}|[+-]\d\d(:?\d\d)?)?")
_NUMERIC_TIME_OF_DAY = re.compile(r"\d{1,6}([.,]\d+)?|\d{1,2}\.\d\d\.\d\d")
_EPOCH = re.compile(r"[12]\d{9}(\d{3}){0,3}(\.\d+)?")


def find_time_columns(resolver: ColumnResolver) -> list[Column]:
    """Return the column of timestamps, or the columns of their components."""
    return _find_specified_columns(resolver) or _infer_time_columns(resolver)


def find_time_list(resolver: ColumnResolver) -> Column | None:
    """Return a column that has a list of times in each row."""
    for column in _find_specified_columns(resolver) or resolver.find_known(TIME_NAMES):
        texts = resolver.profile.sample_column(column)[:3] if column.is_text else []
        if column.is_list or any(text[0] in "[{" for text in texts):
            return column
    return None


def combine_time_columns(resolver: ColumnResolver, columns: list[Column]) -> Column | None:
    """Combine a date and a time of day, or year, month, day and so on, into one text column."""
    if len(columns) < 2:
        return next(iter(columns), None)
    components = [f"part[{index + 1}]" for index in range(len(columns))]
    date_length = 1 if len(columns) == 2 else 3
    date = "normalize_date(" + " || '-' || ".join(components[:date_length]) + ")"
    time_of_day = " || ':' || ".join(components[date_length:]) or "'00:00'"
    profile, last = resolver.profile, columns[-1]
    if len(columns) == date_length + 1 and any(":" not in text for text in profile.sample_column(last)):
        [(digits,)] = profile.run_query("ingest_times.digit_count", value=last.sql, rows=resolver.table.query)
        time_of_day = f"normalize_time_of_day({time_of_day}, {digits or 0})"
    texts = (column.sql if column.is_text else resolver.build_text_sql(column) for column in columns)
    values = ", ".join(f"nullif_missing({text})" for text in texts)
    sql = f"([join_date_and_time({date}, {time_of_day}) FOR part IN [[{values}]]][1])"
    return Column(" + ".join(column.name for column in columns), sql, DuckDBPyType("VARCHAR"))


def _find_specified_columns(resolver: ColumnResolver) -> list[Column]:
    """Return the columns that the option `time` names, or else the one that the format declares."""
    declared = resolver.table.declared.get("time")
    return resolver.find_explicit("time") or ([declared] if declared else [])


def _infer_time_columns(resolver: ColumnResolver) -> list[Column]:
    """Prefer full timestamps, then a date with a time of day, then any column whose values are timestamps."""
    sample_column = resolver.profile.sample_column
    times, dates = (
        [column for column in resolver.find_known(names) if not column.is_nested and sample_column(column)]
        for names in (TIME_NAMES, _DATE_NAMES)
    )
    components = [columns[0] for columns in takewhile(bool, map(resolver.find_known, _COMPONENT_NAMES))]
    dates = [
        column
        for column in dates
        if normalize_name(column.name) != "day" or any(map(infer_time_format, sample_column(column)))
    ]
    date = dates[:1] or (components[:3] if len(components) >= 3 else [])
    for column in times:
        if not _is_time_of_day(sample_column(column), has_date=bool(date)):
            return [column]
    if dates and any(re.search(r":(?!00(:00)?(\.0+)?$)", text) for text in sample_column(dates[0])):
        return dates[:1]  # it includes the time of day
    if date and times:
        return [*date, times[0]]
    if len(components) > 3:
        return [*date, *components[3:]] if len(date) == 3 else components
    return _find_by_values(resolver) or date or times[:1]


def _is_time_of_day(sample: list[str], has_date: bool) -> bool:
    """Whether most values are times of day. A number such as 930 is one only if there is a date column."""
    texts = [text for text in sample if text[0].isdigit()]
    patterns = [_TIME_OF_DAY, _NUMERIC_TIME_OF_DAY] if has_date else [_TIME_OF_DAY]
    return 2 * sum(any(pattern.fullmatch(text) for pattern in patterns) for text in texts) > len(texts)


def _find_by_values(resolver: ColumnResolver) -> list[Column]:
    """Find a column of any name whose first rows hold at least two distinct timestamps."""
    profile, named = resolver.profile, resolver.get_columns(resolver.header.find_by_words(_TIME_WORDS))
    known_names = {*TIME_NAMES, *_DATE_NAMES}
    unassigned = resolver.list_unassigned()
    if not (columns := [column for column in unassigned if normalize_name(column.name) not in known_names]):
        return []
    values = ", ".join(f"trim({column.sql}::VARCHAR)" for column in columns)
    rows = profile.run_query("ingest_staging.values", values=values, rows=profile.select_head(200))
    matches = []
    for index, column in enumerate(columns):
        texts = list(dict.fromkeys(row[index] for row in rows if row[index]))
        if len(texts) > 1 and any(_is_timestamp(text, has_time_name=column in named) for text in texts[:3]):
            matches.append(column)
    if len(matches) > 1:
        names = format_names([column.name for column in matches])
        hint = "choose with `time`, or give `time='none'`"
        raise InputError(f"{resolver.table.label} could have its times in {names}; {hint}.")
    return matches


def _is_timestamp(text: str, has_time_name: bool) -> bool:
    format = infer_time_format(text) if ":" in text else None
    return bool((format and format.has_date) or (has_time_name and _EPOCH.fullmatch(text)))

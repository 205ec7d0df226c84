"""Builds the SQL that converts a time column in any format to UTC timestamps.

The scan of the source parses typed times and ISO 8601 into `_timestamp`. It leaves other values in
`_raw_time`, and also in `_time_number` if they are numeric. `infer_time_encoding` then determines their
format, from all of them at once and from the settings of earlier loads.
"""

import re
from collections import defaultdict
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from contra_db.errors import InputError
from contra_db.ingest.inference.column_mapping import ColumnMapping
from contra_db.ingest.inference.known_schemas import split_words
from contra_db.ingest.inference.profile import NEARLY_ALL, Inference, TableProfile
from contra_db.ingest.inference.time_formats import TimeFormat, infer_time_format
from contra_db.ingest.report import format_value
from contra_db.ingest.source_table import Column
from contra_db.storage.statements import quote_literal, render_statement

SCANNED_COLUMNS = "_timestamp, _is_local, _raw_time, _time_number"
MICROSECONDS_PER_UNIT = {"s": 10**6, "ms": 10**3, "us": 1, "ns": 1e-3}
_UNIT_BY_WORD = {"ms": "ms", "millis": "ms", "milliseconds": "ms", "us": "us", "micros": "us", "ns": "ns"}
_UNIT_NAMES = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
_FIXED_OFFSET = re.compile(r"(?:UTC|GMT)?([+-])(0?\d|1[0-4])(?::?([0-5]\d))?")
# Dates that are written without separators, by their number of digits.
_COMPACT_FORMATS = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S", 17: "%Y%m%d%H%M%S%g"}
_SHORT_YEAR_FORMATS = {10: "%y%m%d%H%M", 12: "%y%m%d%H%M%S", 15: "%y%m%d%H%M%S%g"}
_EXCEL_1970, _EXCEL_2100 = 25569, 73051  # serial day numbers
_RECENT_EPOCH = "parse_recent_epoch(_raw_time, _time_number)"


class TimeEncoding(NamedTuple):
    """How to read the time from `SCANNED_COLUMNS`."""

    sql: str
    description: str = ""  # for the load report
    is_local_sql: str = "false"  # true for a time that `sql` reads, and that was written without a zone


def build_utc_sql(local_time: str, timezone: str | None) -> str:
    if not timezone:
        return local_time
    if offset := _FIXED_OFFSET.fullmatch(timezone):
        return f"({local_time} - to_minutes({offset[1]}{60 * int(offset[2]) + int(offset[3] or 0)}))"
    return f"to_utc(timezone({quote_literal(timezone)}, {local_time}))"


def is_named_zone(timezone: str | None) -> bool:
    """Whether `timezone` is a name, which unlike a fixed offset may have daylight saving time."""
    return bool(timezone and not _FIXED_OFFSET.fullmatch(timezone))


def add_time_columns(rows: str, column: Column | None, mapping: ColumnMapping) -> str:
    """Add `SCANNED_COLUMNS` for `column` to the query `rows`."""
    format, timezone = mapping.options.time_format, mapping.options.timezone
    local = zoned = "NULL::TIMESTAMP"
    raw_time, number = "NULL::VARCHAR", "NULL::DOUBLE"
    if column:
        type_id, text = column.type.id, "_source_time::VARCHAR"
        if type_id == "timestamp with time zone" or type_id.startswith("timestamptz"):
            zoned = "to_utc(_source_time::TIMESTAMPTZ)"
        elif column.is_temporal:
            local = "_source_time::TIMESTAMP"
        elif type_id == "interval":
            zoned = "TIMESTAMP '1970-01-01' + _source_time"
        elif column.is_number:
            raw_time, number = "CASE WHEN NOT isnan(_source_time) THEN _source_time END", "_raw_time::DOUBLE"
        else:
            # A format from an earlier load must not prevent reading a file in ISO 8601.
            if not format or ("time_format" in mapping.restored_options and not format.startswith("%Y")):
                local, zoned = f"parse_iso_local({text})", f"parse_iso_zoned({text})"
            raw_time = f"CASE WHEN _timestamp IS NULL THEN nullif_missing({text}) END"
            number = "parse_time_number(_raw_time)"
    return render_statement(
        "ingest_times.scan",
        rows=rows,
        source_time=column.sql if column else "NULL",
        timestamp=f"coalesce({build_utc_sql(local, timezone)}, {zoned})",
        is_local=f"{local} IS NOT NULL" if is_named_zone(timezone) else "false",
        raw_time=raw_time,
        number=number,
    )


def infer_time_encoding(
    profile: TableProfile, mapping: ColumnMapping, column: Column, rows: str
) -> Inference[TimeEncoding | None]:
    """Infer how `column` is encoded, from the query `rows` of `add_time_columns`. None if it is empty."""
    analysis = _TimeAnalysis(profile, mapping, column, rows)
    if not profile.has_row(analysis.raw_rows):
        has_times = profile.has_row(rows, "_timestamp IS NOT NULL")
        return Inference(TimeEncoding("_timestamp", is_local_sql="_is_local") if has_times else None)
    encodings = [TimeEncoding("_timestamp", is_local_sql="_is_local"), *analysis.infer_encodings()]
    sql = f"coalesce({', '.join(encoding.sql for encoding in encodings)})"
    analysis.check_parse_rate(sql)
    description = ", ".join(encoding.description for encoding in encodings if encoding.description)
    is_local_sql = " OR ".join(encoding.is_local_sql for encoding in encodings)
    return Inference(TimeEncoding(sql, description, is_local_sql), tuple(analysis.notes), analysis.settings)


def _build_compact_sql(format: str) -> str:
    return f"try_strptime(get_time_digits(_raw_time, _time_number), '{format}')"


class _TimeAnalysis:
    """The working state of one call of `infer_time_encoding`."""

    def __init__(self, profile: TableProfile, mapping: ColumnMapping, column: Column, rows: str) -> None:
        self.profile, self.column, self.rows = profile, column, rows
        self.raw_rows = render_statement("ingest_times.raw_times", rows=rows)
        self.format, self.timezone = mapping.options.time_format, mapping.options.timezone
        self.schema_day_first = mapping.schema.day_first
        self.label = f"{mapping.table.label}, column {column.name},"
        self.settings = mapping.settings
        self.notes: list[str] = []

    def infer_encodings(self) -> list[TimeEncoding]:
        """Return the encodings to try on each raw time, in order."""
        if self.format and "%" in self.format:
            parsed = f"try_strptime(_raw_time::VARCHAR, {quote_literal(self.format)})"
            if "%z" in self.format.lower():
                return [TimeEncoding(f"to_utc({parsed})", self.format)]
            return [self._make_local_encoding(f"{parsed}::TIMESTAMP", self.format)]
        [statistics] = self.profile.run_query("ingest_times.statistics", rows=self.rows)
        parsed_count, raw_count, number_count, minimum, maximum, recent_count = statistics
        encodings = []
        is_mostly_text = raw_count + parsed_count > 2 * number_count  # then a small number is not a time
        if number_count and (self.format or not is_mostly_text):
            encodings.append(self._infer_numeric_encoding(minimum, maximum, recent_count == number_count))
        elif recent_count:
            encodings.append(TimeEncoding(_RECENT_EPOCH))
        if number_count < raw_count and not self.format:
            text_rows = f"FROM ({self.raw_rows}) WHERE _time_number IS NULL"
            encodings.append(self._infer_text_encoding(text_rows if number_count else self.raw_rows))
        return encodings

    def check_parse_rate(self, time_sql: str) -> None:
        """Raise if `time_sql` fails on nearly all times. A parsable start saves scanning all rows."""
        for limit in ("100000", "ALL"):
            [(failure_rate, example)] = self.profile.run_query(
                "ingest_times.failure_rate", rows=self.rows, time=time_sql, limit=limit
            )
            if failure_rate < NEARLY_ALL:
                return
        reason = "cannot be read; give their `time_format`, or another `time` column, or `time='none'`"
        if self.format:
            reason = f"do not fit `time_format={self.format!r}`; correct it"
        raise InputError(f"{self.label} has times such as {format_value(example)} that {reason}.")

    def _make_local_encoding(self, local_time: str, description: str) -> TimeEncoding:
        return TimeEncoding(
            build_utc_sql(local_time, self.timezone), description, f"{local_time} IS NOT NULL"
        )

    def _make_error(self, example: str, meanings: str, first: str, second: str) -> InputError:
        return InputError(
            f"{self.label} has times such as {format_value(example)} that could be {meanings}; "
            f"give `time_format={first!r}` or `time_format={second!r}`."
        )

    def _infer_numeric_encoding(self, minimum: float, maximum: float, is_recent: bool) -> TimeEncoding:
        """`is_recent` means that every number is a Unix time from 1990 to 2100, in some unit."""
        named_units = filter(None, map(_UNIT_BY_WORD.get, split_words(self.column.name)))
        if not (unit := self.format or next(named_units, None)):
            unit = self._infer_unit(minimum, maximum, is_recent)
            is_recent_epoch = is_recent and unit in (*MICROSECONDS_PER_UNIT, "mixed")
            if self.settings.unit not in (None, unit) and not is_recent_epoch:
                raise InputError(
                    f"{self.label} has times such as {maximum:.17g}, which seem to be in another unit than "
                    "those of earlier files with these columns; give their `time_format`."
                )
            self.settings = replace(self.settings, unit=self.settings.unit or unit)
        if "%" in unit:
            return self._make_local_encoding(_build_compact_sql(unit), unit)
        if unit == "excel":
            return self._make_local_encoding("parse_excel_days(_time_number)", "spreadsheet days")
        if unit == "mixed":
            return TimeEncoding(_RECENT_EPOCH, "since 1970, in mixed units")
        sql = f"parse_epoch(_raw_time, _time_number, {MICROSECONDS_PER_UNIT[unit]})"
        return TimeEncoding(sql, f"{_UNIT_NAMES[unit]} since 1970")

    def _infer_unit(self, minimum: float, maximum: float, is_recent: bool) -> str:
        """Infer from their magnitude the unit of the numbers, or the compact format whose digits they are."""

        def is_always(condition: str) -> bool:
            is_exception = f"_time_number IS NOT NULL AND NOT coalesce({condition}, false)"
            return not self.profile.has_row(self.raw_rows, is_exception)

        if minimum > 1e9 and is_always(r"regexp_full_match(_raw_time::VARCHAR, '\d[.,]\d{1,5}E\+\d\d')"):
            raise InputError(
                f"{self.label} has times that a spreadsheet has rounded, such as {maximum:.5E}; "
                "use the original file, or give `time='none'` to keep the order of the rows."
            )
        for digits, format in _COMPACT_FORMATS.items():
            year = 10 ** (digits - 4)
            is_in_range = 1850 * year < minimum <= maximum < 2100 * year
            if is_in_range and is_always(f"{_build_compact_sql(format)} IS NOT NULL"):
                return format
        for digits, format in _SHORT_YEAR_FORMATS.items():
            # From 2e9 to 2.1e9 seconds, and from 6.3e11 milliseconds on, a Unix time is more likely.
            is_in_range = (0.21 if digits == 10 else 0.1) * 10**digits < minimum <= maximum < 0.6 * 10**digits
            if is_in_range and is_always(f"{_build_compact_sql(format)} IS NOT NULL"):
                meanings, unit = "a date's digits or a count from 1970", {10: "s", 12: "ms", 15: "us"}[digits]
                raise self._make_error(f"{maximum:.0f}", meanings, format, unit)
        if _EXCEL_1970 < minimum <= maximum < _EXCEL_2100:
            # These could also be seconds since midnight. Serial days have long fractions that are multiples
            # of one second, but so do the times in seconds of video frames at 24, 30 or 60 per second.
            if self.settings.unit == "excel":
                return "excel"
            is_short = "_time_number = round(_time_number, 3)"
            if is_always("is_whole_seconds(_time_number)") and not is_always(is_short):
                if is_always("abs(_time_number * 1200 - round(_time_number * 1200)) < 0.001"):
                    raise self._make_error(f"{maximum}", "seconds or a spreadsheet's days", "s", "excel")
                return "excel"
        if is_recent and maximum > 100 * minimum:
            return "mixed"
        magnitude = maximum
        if not is_recent:
            [(magnitude,)] = self.profile.run_query("ingest_times.magnitude", rows=self.raw_rows)
        if magnitude < 1e8:
            self.notes.append(
                "The times are small numbers and were read as seconds from 1970; "
                "set `time_format` to ms, us, ns or excel if they are not."
            )
        unit = next((name for name, scale in MICROSECONDS_PER_UNIT.items() if magnitude * scale < 1e17), "ns")
        if magnitude * MICROSECONDS_PER_UNIT[unit] > 1e16 and minimum > 0:
            raise InputError(
                f"{self.label} has times such as {maximum:.0f}, which as {_UNIT_NAMES[unit]} from 1970 lie "
                "centuries ahead; give their `time_format`."
            )
        return unit

    def _infer_text_encoding(self, text_rows: str) -> TimeEncoding:
        formats = self._infer_formats(f"FROM ({text_rows}) LIMIT 1000")
        is_unparsed = " AND ".join(f"{self._build_sql(formats, order)} IS NULL" for order in (True, False))
        formats |= self._infer_formats(f"FROM ({text_rows}) WHERE {is_unparsed}")
        if not all(format.has_date for format in formats):
            time_sql = self._build_sql(formats, True)
            if self.profile.run_query("ingest_times.midnight_crossing", rows=self.rows, time=time_sql):
                raise InputError(
                    f"{self.label} has times of day that pass midnight, and no date; "
                    "give `time='DATE,TIME'`, or `time='none'` to keep the order of the rows."
                )
            self.notes.append("Times without a date were put on 1 January 1970; `time='DATE,TIME'` adds one.")
        day_first, description = True, ""
        if ambiguous := [format for format in formats if format.is_ambiguous]:
            if all("%y" in format.template for format in ambiguous):
                self._check_year_position(text_rows)
            day_first = self._infer_day_first(text_rows, formats)
            description = "day first" if day_first else "month first"
        local_time = self._build_sql({format for format in formats if not format.has_zone}, day_first)
        return TimeEncoding(self._build_sql(formats, day_first), description, f"{local_time} IS NOT NULL")

    def _infer_formats(self, text_rows: str) -> set[TimeFormat]:
        examples = self.profile.run_query("ingest_times.format_examples", rows=text_rows)
        return {format for (example,) in examples if (format := infer_time_format(example))}

    def _check_year_position(self, text_rows: str) -> None:
        """Raise if a date such as 24-03-14 may start with its year."""
        for (example,) in self.profile.run_query("ingest_times.year_first_example", rows=text_rows):
            if example and (format := infer_time_format(example)):
                year_first = format.template.replace("%y", "%d").replace("%1", "%y").replace("%2", "%m")
                raise self._make_error(example, "year first or last", year_first, format.to_strptime(True))

    def _build_sql(self, formats: set[TimeFormat], day_first: bool) -> str:
        patterns_by_zone = defaultdict(set)
        for format in formats:
            patterns_by_zone[format.offset_hours, "%z" in format.template].add(format.to_strptime(day_first))
        alternatives = ["NULL::TIMESTAMP"]
        for (hours, has_offset), patterns in patterns_by_zone.items():
            # %Y also accepts a two-digit year or a day, so the patterns that have it are tried last.
            ordered = sorted(patterns, key=lambda text: (text.startswith("%Y"), "%Y" in text, text))
            parsed = f"try_strptime(_raw_time, [{', '.join(map(quote_literal, ordered))}])"
            if has_offset:
                alternatives.append(f"to_utc({parsed})")
            elif hours is None:
                alternatives.append(build_utc_sql(f"{parsed}::TIMESTAMP", self.timezone))
            else:
                alternatives.append(f"{parsed}::TIMESTAMP - to_hours({hours})")
        sql = f"coalesce({', '.join(alternatives)})"
        if all(format.has_date for format in formats):
            return sql
        elapsed_time = build_utc_sql("parse_elapsed_time(_raw_time)", self.timezone)
        return f"coalesce(apply_epoch_date({sql}), {elapsed_time})"

    def _infer_day_first(self, text_rows: str, formats: set[TimeFormat]) -> bool:
        starts_with_date = all(format.template.startswith("%1") for format in formats if format.is_ambiguous)
        [(day_first_only, month_first_only, ambiguous)] = self.profile.run_query(
            "ingest_times.date_order_examples",
            rows=text_rows,
            date="left(_raw_time, 10)" if starts_with_date else "_raw_time",
            day_first=self._build_sql(formats, True),
            month_first=self._build_sql(formats, False),
        )
        if day_first_only and month_first_only:
            raise InputError(
                f"{self.label} has both {format_value(day_first_only)} and {format_value(month_first_only)}; "
                "say whether the day or the month comes first with `time_format`."
            )
        day_first = self.settings.day_first
        if example := day_first_only or month_first_only:
            if day_first not in (None, bool(day_first_only)):
                raise InputError(
                    f"{self.label} has {format_value(example)}, but earlier files with these columns were "
                    f"read {'day' if day_first else 'month'} first; give this one's `time_format`, and load "
                    "those again with `replace=True` if they were misread."
                )
            day_first = bool(day_first_only)
        elif day_first is None and ambiguous and (format := infer_time_format(ambiguous)):
            if self.schema_day_first is None and not format.is_dotted:  # with dots, the day comes first
                patterns = format.to_strptime(True), format.to_strptime(False)
                raise self._make_error(ambiguous, "day first or month first", *patterns)
            day_first = self.schema_day_first is not False
        self.settings = replace(self.settings, day_first=day_first)
        return day_first is not False


def check_repeated_hour(
    profile: TableProfile, mapping: ColumnMapping, runs: str, replaces_trips: bool
) -> Inference[None]:
    """Check the table `runs` of the statement `repeated_hour_runs`, against itself and earlier loads.

    A run whose pass through the hour is unknown is read as the second pass. That is an error if another file
    or load has other fixes of the same id in that hour, since the two runs could then be interleaved.
    """
    rows, notes = profile.run_query("ingest_times.repeated_hour_summary", runs=runs), list[str]()
    if count := sum(ambiguous_count for *_, ambiguous_count in rows):
        notes.append(
            f"{count:,} times fall in the hour that comes twice when clocks go back; "
            "they were read as the second."
        )
    if mapping.id.includes_file:  # the id does not continue in other files
        return Inference(None, tuple(notes))
    facts = defaultdict[str, set[str]](set)  # by their first two words
    for fact in mapping.settings.facts:
        facts[" ".join(fact.split()[:2])].add(fact)
    for _, key, *_ in rows if replaces_trips else ():
        facts[key].clear()
    for id, key, fact, _ in rows:
        facts[key].add(fact)
        if len(facts[key]) > 1 and any(other.endswith("ambiguous") for other in facts[key]):
            raise InputError(
                f"{mapping.table.label} and another file or load have times of {format_value(id)} in the "
                "hour that comes twice when clocks go back; load that night from one file with "
                "`replace=True`, or give each file's UTC offset as `timezone`."
            )
    return Inference(None, tuple(notes), replace(mapping.settings, facts=sorted(chain(*facts.values()))))

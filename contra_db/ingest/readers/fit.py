"""Garmin's FIT, as sports watches and bike computers write it: a record per session, that is, per sport."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

lazy import fitdecode

from contra_db.ingest.inference.known_schemas import SEMICIRCLES_PER_DEGREE
from contra_db.ingest.readers.base import SourceFile, make_corrupt_file_error
from contra_db.ingest.readers.records import HEIGHT, LAT, LON, PAUSES, TIME, PointField, Record, RecordReader
from contra_db.ingest.source_table import EmptyFileError

type _Message = dict[str, Any]  # values by the field names of the FIT profile

_TIME_FIELDS = {"record": "timestamp", "session": "start_time", "event": "timestamp"}  # by message type
_POSITION_FIELDS = {"timestamp", "position_lat", "position_long"}


class FitReader(RecordReader):
    suffixes = (".fit",)

    @classmethod
    def has_signature(cls, file: SourceFile) -> bool:
        return file.head[8:12] == b".FIT" and file.head[0] in (12, 14)

    def add_file(self, file: SourceFile, file_index: int) -> None:
        try:
            messages = _read_messages(file)
            stop_times = _list_timer_stops(messages["event"])
            records = [_make_record(fixes, sport, stop_times) for fixes, sport in _split_sessions(messages)]
        except (fitdecode.FitError, AssertionError, LookupError, TypeError, ValueError) as error:
            raise make_corrupt_file_error(file, "FIT", error) from error
        if not any(any(record[LAT]) for record in records):
            raise EmptyFileError(
                "has no positions, as after an indoor workout; give a file with a recorded track"
            )
        self.add_records(file, file_index, enumerate(records, 1), has_fixed_schema=True)


def _read_messages(file: SourceFile) -> dict[str, list[_Message]]:
    """Return the messages by type, with their times in UTC wherever the file allows that.

    A time below `FIT_DATETIME_MIN` is system time, which counts from when the device was switched on. It is
    converted by the last `timestamp_correlation` before it, or else by the first one after it.
    """
    messages = defaultdict[str, list[_Message]](list)
    offset, unconverted = None, []
    checks = {"check_crc": fitdecode.CrcCheck.RAISE, "error_handling": fitdecode.ErrorHandling.IGNORE}
    with fitdecode.FitReader(file.path, processor=None, **checks) as frames:
        for frame in frames:
            if frame.frame_type != fitdecode.FIT_FRAME_DATA:
                continue
            time_field = _TIME_FIELDS.get(frame.name)
            if not time_field and frame.name != "timestamp_correlation":
                continue
            # A developer's field may have the name of one in the profile.
            message = {
                f"developer_{field.name}"
                if field.field_def and field.field_def.is_dev
                else field.name: field.value
                for field in reversed(frame.fields)
                if field.value is not None
            }
            messages[frame.name].append(message)
            if not time_field:
                if message.get("timestamp") and message.get("system_timestamp") is not None:
                    offset = message["timestamp"] - message["system_timestamp"]
            elif (time := message.get(time_field)) is not None and time < fitdecode.FIT_DATETIME_MIN:
                unconverted.append((message, time_field))
            while offset is not None and unconverted:
                message, name = unconverted.pop()
                message[name] += offset
    return messages


def _split_sessions(messages: dict[str, list[_Message]]) -> Iterator[tuple[list[_Message], Any]]:
    """Yield the fixes and the sport of each session. A session lasts until the next one starts."""
    sessions = sorted(messages["session"], key=lambda session: session.get("start_time") or 0) or [{}]
    start_times = [session.get("start_time") or 0 for session in sessions]
    fixes, index = defaultdict[int, list[_Message]](list), 0
    for fix in messages["record"]:
        if fix.get("timestamp") is not None:
            index = bisect_right(start_times, fix["timestamp"], 1) - 1
        fixes[index].append(fix)
    for index in sorted(fixes):
        yield fixes[index], sessions[index].get("sport")


def _list_timer_stops(events: list[_Message]) -> list[int]:
    """Return the times of the timer's events stop, stop_all, stop_disable and stop_disable_all, ascending."""
    return sorted(
        event["timestamp"]
        for event in events
        if event.get("event") == "timer"
        and str(event.get("event_type")).startswith("stop")
        and "timestamp" in event
    )


def _find_pauses(fixes: list[_Message], stop_times: list[int]) -> list[int]:
    """Return the steps during which the timer stopped. A fix at the time of a stop precedes the pause."""
    stop_counts = [
        (index, bisect_left(stop_times, fix["timestamp"]))
        for index, fix in enumerate(fixes)
        if "timestamp" in fix
    ]
    return [index - 1 for (_, before), (index, after) in pairwise(stop_counts) if after > before]


def _read_measurements(fixes: list[_Message]) -> Record:
    """Return a list for each named scalar field. A field "enhanced_X" is X with a wider range."""
    record: Record = {}
    names = {name for fix in fixes for name in fix if not name.startswith("unknown")} - _POSITION_FIELDS
    for name in sorted({name.removeprefix("enhanced_") for name in names}):
        enhanced_name = f"enhanced_{name}"
        values = [fix.get(enhanced_name, fix.get(name)) for fix in fixes]
        if not any(isinstance(value, tuple | bytes) for value in values):
            if name == "altitude":  # subtracting its offset of 500 m leaves a rounding error
                record[HEIGHT] = [value and round(value, 3) for value in values]
            else:
                record[PointField(name)] = values
    return record


def _make_record(fixes: list[_Message], sport: Any, stop_times: list[int]) -> Record:
    min_time, epoch = fitdecode.FIT_DATETIME_MIN, fitdecode.FIT_UTC_REFERENCE
    return {
        TIME: [time + epoch if (time := fix.get("timestamp") or 0) >= min_time else None for fix in fixes],
        LON: [(lon := fix.get("position_long")) and lon / SEMICIRCLES_PER_DEGREE for fix in fixes],
        LAT: [(lat := fix.get("position_lat")) and lat / SEMICIRCLES_PER_DEGREE for fix in fixes],
        "type": sport,
        **_read_measurements(fixes),
        **({PAUSES: pauses} if (pauses := _find_pauses(fixes, stop_times)) else {}),
    }

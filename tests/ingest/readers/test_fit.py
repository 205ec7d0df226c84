"""FIT files."""

import struct

import pytest

from tests.support.ingest_helpers import read_text
from tests.support.source_files import (
    FIT_START,
    TIMES,
    TRACK,
    make_fit,
    make_fit_message,
    make_fit_records,
    round_tracks,
)

SPORTS = {"running": 1, "cycling": 2, "transition": 3, "swimming": 5}


def make_session(start_time, sport):
    return make_fit_message(18, {2: start_time, 5: SPORTS[sport]})


def make_correlation(utc_time, system_time):
    return make_fit_message(162, {253: utc_time, 1: system_time})


def test_fit_reads_negative_coordinates_and_ignores_uncorrelated_system_time():
    track = [(-70.5, -33), (-70.6, -33)]
    result = read_text(make_fit(make_fit_records(track, start=5)), "ride")
    assert (round_tracks(result), result.times) == ({"ride": track}, [None, None])


@pytest.mark.parametrize(
    "messages",
    [
        make_correlation(FIT_START - 10, 90) + make_fit_records(TRACK, 100),
        make_fit_records(TRACK, 0) + make_correlation(FIT_START + 500, 500),
        make_correlation(FIT_START, 100)
        + make_fit_records(TRACK[:2], 100)
        + make_correlation(FIT_START + 120, 5)
        + make_fit_records(TRACK[2:], 5),
    ],
    ids=["before", "after", "restart"],
)
def test_fit_system_time_is_converted_by_timestamp_correlation(messages):
    assert read_text(make_fit(messages), "a.fit").times == TIMES


@pytest.mark.parametrize("summaries_first", [False, True])
def test_fit_gives_a_trip_per_session(summaries_first):
    starts = {"swimming": FIT_START, "cycling": FIT_START + 180, "running": FIT_START + 900}
    records = b"".join(make_fit_records(TRACK, start) for start in starts.values())
    sessions = b"".join(make_session(start + (sport == "swimming"), sport) for sport, start in starts.items())
    sessions += make_session(FIT_START + 800, "transition")  # has no records
    result = read_text(
        make_fit(sessions + records if summaries_first else records + sessions), "a.fit", keep="type"
    )
    assert round_tracks(result) == dict.fromkeys(["a", "a#2", "a#3"], TRACK)
    assert [row["type"] for row in result.rows[::3]] == list(starts)


def test_fit_developer_field_may_be_named_like_a_position():
    def make_message(number, fields):
        types = b"".join(bytes([field, len(value), base_type]) for field, base_type, value in fields)
        values = b"".join(value for _, _, value in fields)
        return struct.pack("<BBBHB", 0x40, 0, 0, number, len(fields)) + types + b"\0" + values

    developer = make_message(207, [(3, 2, b"\0")])
    for number, name in enumerate([b"position_lat\0", b"position_long\0"]):
        developer += make_message(
            206, [(0, 2, b"\0"), (1, 2, bytes([number])), (2, 2, b"\x85"), (3, 7, name)]
        )
    definition = struct.pack("<BBBHB3BB6B", 0x60, 0, 0, 20, 1, 253, 4, 0x86, 2, 0, 4, 0, 1, 4, 0)
    record = definition + struct.pack("<BIii", 0, FIT_START + 180, 1 << 28, 1 << 28)
    result = read_text(make_fit(developer + make_fit_records(TRACK) + record), "a.fit")
    assert (round_tracks(result), result.reasons) == ({"a": TRACK}, {"missing": 1})

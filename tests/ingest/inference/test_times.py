"""Inference and parsing of time formats."""

import random
from datetime import datetime, timedelta

import pyarrow as pa
import pytest

from contra_db.errors import ContraError, InputError
from contra_db.ingest.inference.time_formats import infer_time_format
from tests.support.ingest_helpers import read_source, read_text

TIMESTAMP = "2021-03-14 21:26:05"


def read_times(*times, name="time", **options):
    return read_text(f"id|{name}|x|y\n" + "".join(f"a|{time}|1|2\n" for time in times), **options)


def test_mixed_formats_parse_to_same_timestamp():
    texts = [
        *("2021-03-14T21:26:05", "2021-03-14T21:26:05Z", "2021-03-14t21:26:05z", "2021-03-14 21:26:05 UTC"),
        *("2021-03-14T23:26:05+02:00", "2021-03-14 16:26:05-05", "2021-03-15 02:56:05 +0530"),
        *("2021-03-14 22:26:05 CET", "2021/03/14 21:26:05", "2021.03.14 21:26:05", "2021-3-14 9:26:05 PM"),
        *("20210314T212605Z", "20210314 212605", "2021-03-14_21-26-05"),
        *("14/03/2021 21:26:05", "14.03.2021, 21.26.05", "14/03/21 21:26:05", "21:26:05 14/3/2021"),
        *("14 Mar 2021 21:26:05", "14-MAR-21 21:26:05", "March 14, 2021 at 9:26:05 pm"),
        *("Sun, 14 Mar 2021 21:26:05 GMT", "Sun Mar 14 21:26:05 2021", "Sun Mar 14 22:26:05 +0100 2021"),
        *("Sun Mar 14 2021 22:26:05 GMT+0100 (Central European Standard Time)", "2021年3月14日 21:26:05"),
        *("2021-03-14T22:26:05+01:00[Europe/Paris]", "2021-03-14 21:26:05 +0000 UTC"),
        *("1615757165", "1615757165000", "1615757165000000", "1615757165000000000", "1.615757165e9"),
    ]
    result = read_times(*texts)
    assert [texts[row["_row"] - 1] for row in result.rows if str(row["_t"]) != TIMESTAMP] == []


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("3/14/2021 9:26:05 PM", {}, TIMESTAMP),
        ("01.02.2024 10:00", {}, "2024-02-01 10:00:00"),
        ("01/01/2024", {}, "2024-01-01 00:00:00"),
        ("01/02/24 10:00", {"time_format": "%m/%d/%y %H:%M"}, "2024-01-02 10:00:00"),
        ("14 2021 03 +0100", {"time_format": "%d %Y %m %z"}, "2021-03-13 23:00:00"),
        ("2021-03-14 21:26:05,25", {}, TIMESTAMP + ".250000"),
        ("14/03/2021 21:26:05.123456000", {}, TIMESTAMP + ".123456"),
        ("1615757165.000001", {}, TIMESTAMP + ".000001"),
        ("1615757165,5", {}, TIMESTAMP + ".500000"),
        ("1615757165000001999", {}, TIMESTAMP + ".000001"),
        ("20210314212605", {}, TIMESTAMP),
        ("20210314212605123", {}, TIMESTAMP + ".123000"),
        ("44269.8931134259", {}, TIMESTAMP),
        ("14/03/21 21:26:05", {}, TIMESTAMP),
        ("31-03-99 10:00", {}, "1999-03-31 10:00:00"),
        ("24-03-14", {"time_format": "%y-%m-%d"}, "2024-03-14 00:00:00"),
        ("44269.5", {"time_format": "excel"}, "2021-03-14 12:00:00"),
        ("2.5", {}, "1970-01-01 00:00:02.500000"),
        ("2500", {"time_format": "ms"}, "1970-01-01 00:00:02.500000"),
        ("2500", {"name": "timestamp_ms"}, "1970-01-01 00:00:02.500000"),
        ("21:26:05", {}, "1970-01-01 21:26:05"),
        ("2021-03-15 05:26:05", {"timezone": "Asia/Shanghai"}, TIMESTAMP),
        ("14/03/2021 18:26:05", {"timezone": "-03:00"}, TIMESTAMP),
        ("2021-03-14T21:26:05Z", {"timezone": "Asia/Shanghai"}, TIMESTAMP),
        ("1615757165", {"timezone": "Asia/Shanghai"}, TIMESTAMP),
    ],
)
def test_column_format_is_inferred(text, options, expected):
    assert read_times(text, **options).times == [expected]


def test_utc_offsets_order_repeated_hour():
    result = read_times("2024-10-27T02:00:30+01:00", "2024-10-27T02:59:30+02:00")
    assert result.times == ["2024-10-27 00:59:30", "2024-10-27 01:00:30"]


def test_row_order_resolves_repeated_hour():
    times_of_day = ["01:59", "02:30", "02:59", "02:00", "02:30", "03:00"]
    result = read_times(*(f"2024-10-27 {time}" for time in times_of_day), timezone="Europe/Berlin")
    assert [time[11:16] for time in result.times] == ["23:59", "00:30", "00:59", "01:00", "01:30", "02:00"]
    single = read_times("2024-10-27 02:30", timezone="Europe/Berlin")
    assert single.times == ["2024-10-27 01:30:00"] and "comes twice" in single.notes


@pytest.mark.parametrize("zone", ["Z", " UTC", ":00 +0000"])
def test_repeated_hour_ignores_times_with_zone(zone):
    result = read_times(
        *(f"2024-10-27T01:{minute}{zone}" for minute in ("50", "55", "05")), timezone="Europe/Berlin"
    )
    assert [time[11:16] for time in result.times] == ["01:05", "01:50", "01:55"]


def test_typed_nanoseconds_keep_their_zone():
    times = pa.array([1615757165 * 10**9], pa.timestamp("ns", "Europe/Berlin"))
    assert read_source(pa.table({"time": times, "x": [1], "y": [1]}), timezone="Europe/Berlin").times == [
        TIMESTAMP
    ]


def test_milliseconds_near_1970_keep_their_unit():
    result = read_times(-400_000_000_000, 1_728_000_000, 400_000_000_000)
    assert [time[:10] for time in result.times] == ["1957-04-29", "1970-01-21", "1982-09-04"]


def test_single_unambiguous_date_sets_date_order():
    result = read_times(*["01/02/2022 10:00"] * 3000, "15/10/2022 10:00:30")
    assert result.times[0] == "2022-02-01 10:00:00"
    assert result.staged.used["time"] == "time (day first)"


@pytest.mark.parametrize(
    ("names", "cells"),
    [
        ("Date,Time", "14/03/2021,9:26:05 PM"),
        ("date,time", "2021-03-14 00:00:00,21:26:05"),
        ("date,time", "20210314,212605"),
        ("date,time", "44269,0.8931134259"),
        ("date,time", "2021-03-14,2021-03-14 21:26:05"),
        ("date,time", "2021-03-14 21:26:05,21:26"),
        ("year,month,day,hour,minute,second", "2021,3,14,21,26,5"),
        ("year,month,day,time", "2021,3,14,21:26:05"),
    ],
)
def test_time_components_are_combined(names, cells):
    assert read_text(f"id,{names},x,y\na,{cells},1,2\n").times == [TIMESTAMP]


def test_empty_times_are_null_and_unparsable_times_rejected():
    result = read_times(
        TIMESTAMP, TIMESTAMP, "", "NaT", "soon", "2021-02-30 10:00:00", "0001-01-01 00:00:00", "0"
    )
    assert result.times == [TIMESTAMP, TIMESTAMP, None, None]
    assert result.reasons == {"unreadable time": 4}


@pytest.mark.parametrize(
    ("times", "options", "message"),
    [
        (["01/02/2024 10:00"], {}, "`time_format='%d/%m/%Y %H:%M'` or `time_format='%m/%d/%Y %H:%M'`"),
        (["15/10/2022", "10/15/2022"], {}, "both"),
        (["23:59:00", "00:01:00"], {}, "midnight"),
        (["1.61571E+12"], {}, "rounded"),
        (["36000", "36000.033333", "36000.066667"], {}, "`time_format='s'` or `time_format='excel'`"),
        (["240314095958"], {}, "`time_format='%y%m%d%H%M%S'` or `time_format='ms'`"),
        (["24-03-14", "24-03-15"], {}, "`time_format='%y-%m-%d'` or `time_format='%d-%m-%y'`"),
        (["24/03/14 10:00", "24/03/15 10:00"], {}, "year first or last"),
        (["20241399095958123"], {}, "centuries ahead"),
        (["noon", "dusk"], {}, "'dusk' that cannot be read"),
        (["2021-03-14 10:00:00 IST"], {}, "cannot be read"),
        ([TIMESTAMP], {"time_format": "%d.%m.%Y"}, "do not fit"),
        ([TIMESTAMP], {"time_format": "%Q"}, "not valid"),
        ([TIMESTAMP], {"time_format": "dd/MM/yyyy"}, "no % codes"),
        ([TIMESTAMP], {"timezone": "Mars/Olympus"}, "`timezone`"),
    ],
)
def test_ambiguous_or_invalid_times_raise(times, options, message):
    with pytest.raises(InputError, match=message):
        read_times(*times, **options)


def test_time_none_ignores_times():
    assert read_times("noon", time="none").times == [None]


@pytest.mark.slow
def test_fuzzed_times_raise_only_contra_errors():
    generator = random.Random(1)
    tokens = [
        *"0123456789-/.:, TZ+%e'",
        "2021",
        "12",
        "03",
        "10:00",
        ":30",
        "Mar",
        "pm",
        "UTC",
        "+01:00",
        "٣",
    ]

    def make_text():
        return "".join(generator.choices(tokens, k=generator.randint(1, 9)))

    texts = [time for time in (make_text() for _ in range(30_000)) if infer_time_format(time)]
    dated = [
        time
        for time in texts
        if infer_time_format(time).has_date and not infer_time_format(time).is_ambiguous
    ]
    assert read_times(*[TIMESTAMP] * 100, *dated).times.count(TIMESTAMP) == 100
    for _ in range(25):
        try:
            result = read_times(
                make_text(), make_text(), time_format=generator.choice([None, None, "%" + make_text(), "ns"])
            )
        except ContraError:
            continue
        assert len(result.rows) == 2


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        (["23:00:00", "24:00:00", "25:00:00"], ["01 23:00:00", "02 00:00:00", "02 01:00:00"]),
        (["100:00:01.500000"], ["05 04:00:01.500000"]),
    ],
)
def test_elapsed_times_may_exceed_24_hours(times, expected):
    assert read_times(*times).times == [f"1970-01-{time}" for time in expected]


# Every 20 minutes from 01:20 summer time to 03:20 standard time.
NIGHT = [f"2024-10-27 0{hour}:{minute}0" for hour in (1, 2, 2, 3) for minute in (0, 2, 4)][1:-1]


@pytest.mark.parametrize("cut", range(1, len(NIGHT)))
def test_repeated_hour_split_over_two_loads_equals_one_load(cut):
    first = read_times(*NIGHT[:cut], timezone="Europe/Berlin")
    second = read_times(*NIGHT[cut:], after=first)
    start = datetime(2024, 10, 26, 23, 20)
    assert first.times + second.times == [
        str(start + timedelta(minutes=20 * step)) for step in range(len(NIGHT))
    ]


@pytest.mark.parametrize("loads", [(NIGHT[2:5], NIGHT[5:]), (NIGHT[:5], NIGHT[5:8])])
def test_ambiguous_run_in_repeated_hour_is_rejected_beside_another_run(loads):
    first = read_times(*loads[0], timezone="Europe/Berlin")
    assert read_times(*loads[0], after=first).times == first.times
    with pytest.raises(InputError, match=r"hour that comes twice.*`timezone`"):
        read_times(*loads[1], after=first)

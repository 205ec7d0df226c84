"""Workbooks."""

from datetime import datetime, timedelta

from tests.support.ingest_helpers import read_text
from tests.support.source_files import CSV, TIMES, TRACK, make_workbook


def test_workbook_sheets_are_read_like_delimited_files():
    rows = [
        [None, 7, datetime(2024, 5, 1, 0, minute), x, y, 'a\t"é"\nb'] for minute, (x, y) in enumerate(TRACK)
    ]
    sheets = {
        "About": [["Our rides"]],
        "May": [["Rides"], [], [None, "id", "time", "lon", "lat", "note"], *rows],
    }
    result = read_text(make_workbook(sheets), "a.xlsx", keep="note", encoding="cp1251")
    assert (result.tracks, result.times) == ({"7": TRACK}, [time.replace(" 10", " 00") for time in TIMES])
    assert result.rows[0]["note"] == 'a\t"é"\nb'
    assert [name.rpartition("/")[2] for name in result.staged.skipped] == ["About"]


def test_delimited_text_may_have_a_workbook_suffix():
    assert read_text(CSV, "a.xls").tracks == {"a": TRACK}


def test_duration_cells_may_exceed_a_day():
    durations = timedelta(hours=23), timedelta(hours=24), timedelta(hours=100, seconds=1.5)
    rows = [[duration, duration, x, y] for duration, (x, y) in zip(durations, TRACK, strict=True)]
    result = read_text(make_workbook({"a": [["time", "wait", "lon", "lat"], *rows]}), "a.xlsx", keep="wait")
    assert result.times == ["1970-01-01 23:00:00", "1970-01-02 00:00:00", "1970-01-05 04:00:01.500000"]
    assert [row["wait"] for row in result.rows] == ["23:00:00", "24:00:00", "100:00:01.500000"]

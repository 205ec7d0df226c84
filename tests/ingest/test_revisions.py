"""Fixes that come again: rounded copies are duplicates, corrected ones are refused, and appends merge."""

import geopandas
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import contra_db
from tests.support.factories import dump_collection, execute_sql
from tests.support.feeds import load_checked, make_meridian_feed

METRES = np.arange(40) * 100.0
SECONDS = np.arange(40) * 10.0


def count_fixes(db):
    return db.info()["fixes"]


@pytest.mark.parametrize(
    ("metres", "seconds"),
    [
        pytest.param(METRES + 50, SECONDS, id="all moved"),
        pytest.param(METRES + 50 * (METRES == 0), SECONDS, id="first fix moved"),
        pytest.param(METRES[10:15] + 50, SECONDS[10:15], id="five fixes moved"),
        pytest.param(METRES[::4] + 50, SECONDS[::4], id="thinned and moved"),
        pytest.param(METRES + 3050, SECONDS + 300, id="moved and extended"),
        pytest.param(METRES, SECONDS + 3, id="clock corrected"),
        pytest.param(METRES, SECONDS + 100, id="shifted by whole steps"),
    ],
)
def test_corrected_fixes_are_refused_without_replace(db, metres, seconds):
    db.load(make_meridian_feed(METRES))
    expected, corrected = dump_collection(db), make_meridian_feed(metres, seconds)
    with pytest.raises(contra_db.InputError, match=r"'a' is already stored.*`replace=True`"):
        db.load(corrected)
    assert dump_collection(db) == expected
    db.load(corrected, replace=True)
    assert count_fixes(db) == len(metres)


@pytest.mark.parametrize("seconds", [[0, 10], [0, 0, 0], SECONDS // 40])
def test_corrected_fixes_of_short_or_coarsely_timed_track_are_refused(db, seconds):
    metres = METRES[: len(seconds)] / 20
    db.load(make_meridian_feed(metres, seconds))
    with pytest.raises(contra_db.InputError, match="other positions"):
        db.load(make_meridian_feed(metres + 2, seconds))


@pytest.mark.parametrize(
    ("seconds", "loads"),
    [
        pytest.param(SECONDS, [range(0, 40, 2), range(1, 40, 2)], id="alternate rows"),
        pytest.param(SECONDS, [range(25), range(15, 40)], id="overlap"),
        pytest.param(SECONDS // 20 * 20, [range(11), range(31, 40), range(11, 31)], id="cut in equal times"),
        pytest.param(SECONDS // 40 * 40, [range(22), range(9, 40)], id="overlap in equal times"),
    ],
)
def test_different_rows_of_one_feed_are_merged(db, seconds, loads):
    feed = make_meridian_feed(
        np.minimum(METRES, 3900 - METRES) + METRES / 100 * (seconds is not SECONDS), seconds
    )
    for indices in loads:
        load_checked(db, feed.take(list(indices)))
    assert count_fixes(db) == 40


def test_same_route_at_other_time_is_appended(db):
    for first in (0, 200_000, 100_000):
        db.load(make_meridian_feed(METRES, first=first))
    assert count_fixes(db) == 120


def test_equal_times_within_one_load_are_merged(db):
    db.load([make_meridian_feed(METRES), make_meridian_feed(METRES + 50)])
    assert count_fixes(db) == 80


@pytest.mark.parametrize("dropped_columns", [[], ["time"]])
def test_rounded_coordinates_are_duplicates(db, dropped_columns):
    feed = make_meridian_feed(METRES, SECONDS // 20 * 20).drop_columns(dropped_columns)
    rounded = feed.drop_columns("lat").append_column("lat", pa.array(feed["lat"].to_numpy().round(6)))
    db.load(feed)
    expected = dump_collection(db)
    assert load_checked(db, rounded).duplicates == 40
    assert dump_collection(db) == expected
    assert load_checked(db, [rounded, feed], replace=True).duplicates == 40


def test_longitudes_180_and_minus_180_are_duplicates(db):
    feed = make_meridian_feed(METRES).drop_columns("lon")
    db.load(feed.append_column("lon", [[180.0] * 40]))
    assert db.load(feed.append_column("lon", [[-180.0] * 40])).duplicates == 40


@pytest.mark.parametrize("crs", ["EPSG:32630", "EPSG:27700"])
def test_gpx_export_of_projected_collection_reloads_as_duplicates(db, tmp_path, crs):
    points = geopandas.points_from_xy(-2 + METRES / 2e5, 52 + METRES / 1e5, crs=4326).to_crs(crs)
    frame = make_meridian_feed(METRES).select(["id", "time"]).to_pandas()
    assert db.load(geopandas.GeoDataFrame(frame, geometry=points)).planar
    expected = dump_collection(db)
    db.export(tmp_path / "export.gpx")
    assert db.load(tmp_path / "export.gpx").duplicates == 40
    assert dump_collection(db) == expected


def test_padded_id_from_csv_and_json_is_one_trip(db, tmp_path):
    frame = make_meridian_feed(METRES, name="bus 7 ").to_pandas()
    frame[:20].to_csv(tmp_path / "first.csv", index=False)
    frame[20:].to_json(tmp_path / "second.json", orient="records", date_format="iso")
    db.load(tmp_path / "first.csv")
    assert db.load(tmp_path / "second.json").changed_ids == ["bus 7"]


@pytest.mark.slow
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("cuts", [[20], [40], [43], [60], [15, 25], [25, 45], [45, 60]])
def test_repeated_hour_cut_over_loads_equals_one_load_or_is_refused(db, tmp_path, cuts, order):
    times = pd.date_range("2024-10-26 23:40", periods=80, freq="2min")  # the hour repeats from index 40
    local_times = times.tz_localize("UTC").tz_convert("Europe/Berlin").tz_localize(None)
    frame = pd.DataFrame({"id": "a", "time": local_times, "lon": 9.0, "lat": 48 + np.arange(80) / 1000})
    try:
        for indices in np.split(np.arange(80), cuts)[::order]:
            frame.iloc[indices].to_csv(path := tmp_path / f"{indices[0]}.csv", index=False)
            db.load(path, timezone="Europe/Berlin")
    except contra_db.InputError as error:
        assert "`timezone" in str(error)
    else:
        assert execute_sql(db, "SELECT list(t ORDER BY y) FROM contra_points") == [(list(times),)]

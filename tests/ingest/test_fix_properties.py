"""Heights, measurements, accuracy and recorded pauses, as the readers stage them."""

import json

import geopandas
import pyarrow as pa
import pytest
import shapely

from tests.support.ingest_helpers import read_source, read_text
from tests.support.source_files import (
    FIT_START,
    make_feature,
    make_fit,
    make_fit_message,
    make_geojson,
    make_gpx,
    make_kml,
)

LINE = [[9.2, 48.7, 100], [9.201, 48.7, 0], [9.202, 48.7, 102.5]]
HEIGHTS = [100, 0, 102.5]
FLAT_LINE = {"type": "LineString", "coordinates": [point[:2] for point in LINE]}


def get_values(result, name):
    return [row[name] for row in result.rows]


def get_resumed_indices(result):
    return [index for index, row in enumerate(result.rows) if row["_pause"]]


def make_segment(*contents, start=0):
    points = (
        f'<trkpt lon="9.2{index}" lat="48.7"><time>2025-05-12T00:0{index}:00Z</time>{content}</trkpt>'
        for index, content in enumerate(contents, start)
    )
    return f"<trkseg>{''.join(points)}</trkseg>"


def make_kml_track(start, extended_data=""):
    times = "".join(f"<when>2025-05-12T00:0{index}:00Z</when>" for index in (start, start + 1))
    coords = "".join(f"<gx:coord>9.2{index} 48.7 {index + 10}</gx:coord>" for index in (start, start + 1))
    return f"<gx:Track>{times}{coords}{extended_data}</gx:Track>"


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (make_gpx(f"<trk>{make_segment(*(f'<ele> {z} </ele>' for z in HEIGHTS))}</trk>"), "a.gpx"),
        (make_geojson(make_feature({"type": "LineString", "coordinates": LINE})), "a.geojson"),
        (make_geojson(*(make_feature({"type": "Point", "coordinates": xyz}) for xyz in LINE)), "a.geojson"),
        (f'id,wkt\na,"{shapely.LineString(LINE)}"', "a.csv"),
        ("id,wkb\n" + "".join(f"a,{shapely.Point(xyz).wkb_hex}\n" for xyz in LINE), "a.csv"),
        ("id,wkt\n" + "".join(f"a,{shapely.MultiPoint([xyz])}\n" for xyz in LINE), "a.csv"),
        (
            make_kml(
                "<Placemark><LineString><coordinates>9.2,48.7,100 9.201,48.7,0 9.202,48.7,102.5"
                "</coordinates></LineString></Placemark>"
            ),
            "a.kml",
        ),
    ],
    ids=["gpx", "geojson line", "geojson points", "wkt", "wkb", "multipoints", "kml"],
)
def test_heights_are_kept_by_default(content, name):
    result = read_text(content, name)
    assert (result.staged.kept, get_values(result, "elevation")) == (["elevation"], HEIGHTS)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.gpkg", "a.shp", "wkb.parquet", "geoarrow.parquet", None])
def test_heights_of_gis_layers_are_kept_by_default(tmp_path, name):
    frame = geopandas.GeoDataFrame({"id": ["a"]}, geometry=[shapely.LineString(LINE)], crs=4326)
    if name and name.endswith(".parquet"):
        frame.to_parquet(tmp_path / name, geometry_encoding=name.removesuffix(".parquet"))
    elif name:
        frame.to_file(tmp_path / name)
    assert get_values(read_source(tmp_path / name if name else frame), "elevation") == HEIGHTS


def test_heights_of_polylines_are_kept_in_metres():
    result = read_text("id,shape\na,_yp_I_expAosEgEgEgEgEgEgE", geometry="shape:polyline5z")
    assert get_values(result, "elevation") == [34, 35, 36]


@pytest.mark.parametrize(
    "wkt",
    [
        "LINESTRING (9.2 48.7, 9.3 48.7)",
        "LINESTRING Z (9.2 48.7 0, 9.3 48.7 0)",
        "POINT Z (9.2 48.7 0)",
        "LINESTRING M (9.2 48.7 5, 9.3 48.7 6)",
        "LINESTRING Z (9.2 48.7 1700000000, 9.3 48.7 1700000060)",
    ],
)
def test_source_without_heights_adds_no_column(wkt):
    result = read_text(f'id,wkt\na,"{wkt}"')
    assert result.staged.kept == []
    assert {"elevation", "_pause", "_accuracy"}.isdisjoint(result.rows[0])


def test_kept_source_column_named_elevation_keeps_its_name():
    content = make_geojson(make_feature({"type": "LineString", "coordinates": LINE}, elevation="hilly"))
    assert get_values(read_text(content, "a.geojson"), "elevation") == HEIGHTS
    result = read_text(content, "a.geojson", keep="elevation")
    assert get_values(result, "elevation") == ["hilly"] * 3
    assert get_values(result, "declared_elevation") == HEIGHTS


def test_gpx_extensions_can_be_kept_by_long_or_short_name():
    extension = (
        '<extensions><t:E xmlns:t="t"><t:hr>{}</t:hr><t:cad>80</t:cad></t:E><power>9</power></extensions>'
    )
    content = make_gpx(f"<trk>{make_segment(extension.format(120), '', extension.format(125))}</trk>")
    result = read_text(content, "a.gpx", keep="heart_rate,cad")
    assert get_values(result, "heart_rate") == [120, None, 125]
    assert get_values(result, "cad") == [80, None, 80]
    assert result.staged.not_kept[-1] == "power"
    plain = read_text(make_gpx(f"<trk>{make_segment('', '')}</trk>"), "a.gpx")
    assert result.staged.inferred_settings.keys() == plain.staged.inferred_settings.keys()


def test_gpx_stages_pauses_hdop_and_invalid_fixes():
    first = make_segment("<hdop>2</hdop>", "<fix>none</fix>", "<fix>3d</fix>")
    segments = f"{first}<trkseg/>{make_segment('', start=3)}{make_segment('', '', start=4)}"
    result = read_text(make_gpx(f"<trk>{segments}</trk>"), "a.gpx")
    assert get_resumed_indices(result) == [3, 4]
    assert get_values(result, "_accuracy") == [10, *[None] * 5]
    assert get_values(result, "_reason") == [None, "marked invalid", *[None] * 4]


def test_tcx_pauses_between_tracks_but_not_between_laps():
    tracks = [
        f"<Track><Trackpoint><Time>2025-05-12T00:0{index}:00Z</Time><Position>"
        f"<LatitudeDegrees>48.7</LatitudeDegrees><LongitudeDegrees>9.2{index}</LongitudeDegrees></Position>"
        f"<AltitudeMeters>{index}</AltitudeMeters><HeartRateBpm><Value>9{index}</Value></HeartRateBpm>"
        "</Trackpoint></Track>"
        for index in range(3)
    ]
    content = (
        '<TrainingCenterDatabase xmlns="http://www.garmin.com/xmlschemas/TrainingCenterDatabase/v2">'
        f"<Activity><Lap>{tracks[0]}</Lap><Lap>{tracks[1]}{tracks[2]}</Lap></Activity></TrainingCenterDatabase>"
    )
    result = read_text(content, "a.tcx", keep="heart_rate")
    assert get_resumed_indices(result) == [2]
    assert (get_values(result, "elevation"), get_values(result, "heart_rate")) == ([0, 1, 2], [90, 91, 92])


def test_fit_stages_timer_stops_and_fields():
    records = [
        make_fit_message(
            20, {253: FIT_START + index, 0: 10**8, 1: 10**8 + index, 2: 3001, 3: 90 + index, 6: 2500}
        )
        for index in range(4)
    ]
    stop, start = (make_fit_message(21, {253: FIT_START + 1, 0: 0, 1: event_type}) for event_type in (4, 0))
    content = make_fit(b"".join([records[0], stop, records[1], start, *records[2:]]))
    result = read_text(content, "a.fit", keep="heart_rate,speed")
    assert get_resumed_indices(result) == [2]
    assert get_values(result, "heart_rate") == [90, 91, 92, 93]
    assert (result.rows[0]["elevation"], result.rows[0]["speed"]) == (100.2, 2.5)


@pytest.mark.parametrize(("interpolate", "expected"), [(0, [2]), (1, [])])
def test_kml_multitrack_stages_arrays_and_pauses(interpolate, expected):
    values = "<gx:value>120</gx:value><gx:value>121</gx:value>"
    array = f'<ExtendedData><gx:SimpleArrayData name="heartrate">{values}</gx:SimpleArrayData></ExtendedData>'
    body = f"<gx:interpolate>{interpolate}</gx:interpolate>{make_kml_track(0)}{make_kml_track(2, array)}"
    content = make_kml(f"<Placemark><gx:MultiTrack>{body}</gx:MultiTrack></Placemark>")
    result = read_text(content, "a.kml", keep="heartrate")
    assert get_values(result, "heartrate") == [None, None, 120, 121]
    assert [index for index, row in enumerate(result.rows) if row.get("_pause")] == expected


def test_geojson_coordinate_properties_give_each_fix_its_value():
    arrays = {"heart": [120, None, 125], "code": ["007", "1", "2"], "gear": [1, 2, 3]}
    content = make_geojson(make_feature(FLAT_LINE, coordinateProperties=arrays, tags=["a", "b"]))
    result = read_text(content, "a.geojson", keep="heart_rate,code,coordinateProperties.gear,tags")
    assert get_values(result, "heart_rate") == arrays["heart"]
    assert get_values(result, "code") == arrays["code"]
    assert get_values(result, "coordinateProperties.gear") == arrays["gear"]
    assert get_values(result, "tags") == ['["a","b"]'] * 3


def test_list_of_another_length_than_its_line_is_reported():
    lines = {"id": ["a", "b", "c"], "lon": [[9.2, 9.3]] * 3, "lat": [[48.7, 48.7]] * 3}
    result = read_source(pa.table(lines | {"load": [[1, 2], [3], [5, 6]]}), keep="load")
    assert get_values(result, "load") == [1, 2, None, None, 5, 6]
    assert "1 line has no value of 'load'" in result.notes


def test_export_of_lines_restores_values_and_pauses():
    ids = {"traj_id": "a", "object_id": "a", "times": None}
    features = [
        make_feature(FLAT_LINE, **ids, speed=1.5, speed_values=[1.5, None, 3], pauses=[1, 10**12]),
        make_feature(FLAT_LINE, **ids | {"traj_id": "b"}, speed=7, speed_values=None, pauses=None),
    ]
    result = read_text(make_geojson(*features), "a.geojson")
    assert (result.staged.kept, get_resumed_indices(result)) == (["speed"], [2])
    assert get_values(result, "speed") == [1.5, None, 3, 7, 7, 7]


@pytest.mark.parametrize(
    ("header", "cell", "expected"),
    [
        ("time,accuracy", "12", 12),
        ("time,HDOP", "1.5", 7.5),
        ("tst,acc", "30", 30),
        ("time,hAcc", "-1", None),
    ],
)
def test_accuracy_is_staged_in_metres(header, cell, expected):
    assert get_values(read_text(f"lat,lon,{header}\n48.7,9.2,1714557600,{cell}"), "_accuracy") == [expected]


def test_google_timeline_signals_stage_their_accuracy():
    position = {"LatLng": "48.7°, 9.2°", "timestamp": "2025-05-12T00:00:00Z", "accuracyMeters": 800}
    result = read_text(json.dumps({"rawSignals": [{"position": position}]}), "a.json")
    assert get_values(result, "_accuracy") == [800]


@pytest.mark.parametrize(
    ("crs", "x", "is_planar"),
    [(None, [9.20123, 9.20234], False), (None, [9.5, 60.5], True), ("EPSG:4326", [9.5, 60.5], False),
     ('LOCAL_CS["Plane"]', [9.20123, 9.20234], True)],
)  # fmt: skip
def test_table_of_fixes_loads_without_options(crs, x, is_planar):
    columns = {"traj_id": ["a#1"] * 2, "object_id": ["a"] * 2, "t": pa.nulls(2, pa.timestamp("us"))}
    columns |= {"x": x, "y": [48.70123] * 2, "speed": [1.5, 2.5], "after_pause": [False, True]}
    result = read_source(pa.table(columns, metadata={"crs": crs} if crs else None))
    assert (result.staged.planar, result.staged.kept, list(result.tracks)) == (is_planar, ["speed"], ["a#1"])
    assert get_resumed_indices(result) == [1]

"""GeoJSON, OGC Moving Features and JSON records."""

import json

import polyline
import pyproj
import pytest

from contra_db.errors import InputError
from tests.support.ingest_helpers import read_text
from tests.support.source_files import (
    FIXES,
    ISO_TIMES,
    LINE,
    START,
    TIMES,
    TRACK,
    make_feature,
    make_geojson,
    round_tracks,
)

RECORDS = [{"lon": x, "lat": y, "time": time} for x, y, time in FIXES]
POINTS = [make_feature({"type": "Point", "coordinates": [x, y]}, id="a", t=time) for x, y, time in FIXES]
MOVING_POINT = {"type": "MovingPoint", "coordinates": TRACK, "datetimes": ISO_TIMES}
UNIX_FIXES = [(x, y, START + 60 * index) for index, (x, y) in enumerate(TRACK)]
IOS_VISIT = {
    "startTime": ISO_TIMES[0],
    "endTime": ISO_TIMES[2],
    "visit": {"topCandidate": {"placeLocation": "geo:1,2"}},
}
IOS_PATH = [
    {"point": f"geo:{y},{x}", "durationMinutesOffsetFromStartTime": str(n)} for n, (x, y) in enumerate(TRACK)
]
MULTI_LINE = {"type": "MultiLineString", "coordinates": [TRACK[:1], TRACK[1:]]}

DOCUMENTS = {
    "line": make_geojson(make_feature(LINE, coordTimes=TIMES) | {"id": "a"}),
    "multi-line": make_geojson(make_feature(MULTI_LINE, times=[TIMES[:1], TIMES[1:]])),
    "times in coordinates": LINE | {"coordinates": [[x, y, 0, time] for x, y, time in UNIX_FIXES]},
    "points": make_geojson(*POINTS),
    "feature per line": "\n".join(map(json.dumps, POINTS)),
    "bare points": [{"type": "Point", "coordinates": [x, y], "time": time} for x, y, time in FIXES],
    "null geometries": make_geojson(*(make_feature(None, **record) for record in RECORDS)),
    "records": RECORDS,
    "wrapped records": {"trips": [{"id": "a", "points": RECORDS}]},
    "attribute type": [record | {"type": "Point"} for record in RECORDS],
    "attribute features": [record | {"type": "Feature", "features": ["wifi"]} for record in RECORDS],
    "location history": {
        "locations": [
            {"longitudeE7": round(x * 1e7), "latitudeE7": round(y * 1e7), "timestamp": t} for x, y, t in FIXES
        ]
    },
    "Android": {
        "semanticSegments": [{"timelinePath": [{"point": f"{y}°, {x}°", "time": t} for x, y, t in FIXES]}]
    },
    "raw signals": {
        "rawSignals": [{"position": {"LatLng": f"{y}°, {x}°", "timestamp": t}} for x, y, t in FIXES] + [{}]
    },
    "iOS": [IOS_VISIT, {"startTime": "2024-05-01T12:00:00.000+02:00", "timelinePath": IOS_PATH}],
    "prism": make_feature({"type": "Point", "coordinates": [1, 2]}) | {"temporalGeometry": MOVING_POINT},
    "prisms": {
        "type": "Feature",
        "temporalGeometry": {"type": "MovingGeometryCollection", "prisms": [MOVING_POINT]},
    },
    "prism with attribute datetimes": make_feature(None, datetimes="May")
    | {"temporalGeometry": MOVING_POINT},
    "trajectory": make_feature(LINE, datetimes=ISO_TIMES),
    "OwnTracks": {"data": [{"tst": time, "lat": y, "lon": x, "t": "u"} for x, y, time in UNIX_FIXES]},
}


def read_json(document, **options):
    return read_text(document if isinstance(document, str) else json.dumps(document), "a.json", **options)


def make_crs(code):
    return {"crs": {"type": "name", "properties": {"name": f"urn:ogc:def:crs:EPSG::{code}"}}}


def project_geometry(geometry, code):
    transformer = pyproj.Transformer.from_crs(4326, code, always_xy=True)
    return geometry | {"coordinates": list(transformer.itransform(TRACK))}


@pytest.mark.parametrize("form", DOCUMENTS)
def test_json_forms_give_the_same_trip(form):
    result = read_json(DOCUMENTS[form])
    assert (result.tracks, result.times, result.staged.planar) == ({"a": TRACK}, TIMES, False)


def test_geojson_gives_a_trip_per_feature():
    features = make_feature(LINE, id=7, line="14"), make_feature(None), make_feature(LINE)
    result = read_json(make_geojson(*features), keep="line")
    assert result.tracks == {"7": TRACK, "a#3": TRACK}
    assert (result.reasons, result.rows[0]["line"]) == ({"empty track": 1}, "14")
    assert read_json(make_geojson(make_feature(LINE), **make_crs(32632))).staged.planar


def test_geojson_fourth_coordinate_is_a_time_and_a_height_is_not():
    with_times, with_heights = [[1, 2, 0, START], [3, 4, 0, START + 60]], [[1, 2, 310], [3, 4, 120]]
    result = read_json(
        make_geojson(*(make_feature(LINE | {"coordinates": c}) for c in (with_times, with_heights)))
    )
    assert (result.tracks["a#2"], result.times) == ([(1, 2), (3, 4)], [*TIMES[:2], None, None])


def test_geojson_innermost_crs_applies():
    features = [
        make_feature(project_geometry(LINE, 3857)),
        make_feature(project_geometry(LINE, 32632)) | make_crs(32632),
        make_feature(None),
        make_feature(project_geometry(LINE, 32633) | make_crs(32633)) | make_crs(32632),
        {"type": "Feature", "temporalGeometry": project_geometry(MOVING_POINT, 32631)} | make_crs(32631),
        {"type": "Feature", "temporalGeometry": project_geometry(MOVING_POINT, 2056) | make_crs(2056)},
    ]
    result = read_json(make_geojson(*features, **make_crs(3857)), planar=False)
    assert round_tracks(result) == dict.fromkeys(["a", "a#2", "a#4", "a#5", "a#6"], TRACK)
    assert result.reasons == {"empty track": 1}


def test_each_feature_collection_in_a_file_has_its_own_crs():
    collections = [
        make_geojson(make_feature(project_geometry(LINE, code)), **make_crs(code)) for code in (3857, 32632)
    ]
    for content in "\n".join(collections), f'{{"layers": [{",".join(collections)}]}}':
        assert round_tracks(read_json(content, planar=False)) == {"a": TRACK, "a#2": TRACK}


def test_unusable_crs_raises_an_error():
    with pytest.raises(InputError, match="999999"):
        read_json(make_geojson(make_feature(LINE), make_feature(LINE | make_crs(999999))))
    prisms = [MOVING_POINT | make_crs(code) for code in (32632, 32633)]
    with pytest.raises(InputError, match="several coordinate systems"):
        read_json({"type": "Feature", "temporalGeometry": {"prisms": prisms}})


def test_owntracks_devices_are_identified_by_topic():
    records = [
        {
            "_type": "location",
            "tid": "ne",
            "topic": f"owntracks/{user}/phone",
            "lon": x,
            "lat": y,
            "tst": time,
        }
        for x, y, time in UNIX_FIXES
        for user in "ab"
    ]
    assert read_json(records).tracks == {"owntracks/a/phone": TRACK, "owntracks/b/phone": TRACK}


def test_encoded_polylines_are_decoded():
    encoded = polyline.encode(TRACK, geojson=True)
    result = read_text(f"id,polyline\na,{encoded}\nb,{encoded[:-1]}\nc,{encoded}\nd,\n")
    assert result.tracks == {"a": TRACK, "c": TRACK}
    assert result.reasons == {"unreadable position": 1, "empty track": 1}
    activity = {"id": 7, "start_latlng": [47, 7.5], "laps": [{"id": 1}], "map": {"summary_polyline": encoded}}
    assert read_json([activity]).tracks == {"7": TRACK}
    assert read_text(f"id,geometry\na,{polyline.encode(TRACK, 6, geojson=True)}").tracks == {"a": TRACK}


def test_json_with_a_wrong_encoding_option_raises_an_error():
    with pytest.raises(InputError, match="as ascii; set `encoding`"):
        read_json('[{"id": "é", "lon": 1, "lat": 2}]', encoding="ascii")

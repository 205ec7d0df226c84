"""KML and KMZ."""

import pytest

from contra_db.errors import InputError
from tests.support.ingest_helpers import read_text, write_file
from tests.support.source_files import FIXES, TIMES, TRACK, make_kml, make_zip

OTHER_FIXES = [(x + 1, y, time) for x, y, time in FIXES]
OTHER_TRACK = [(x, y) for x, y, _ in OTHER_FIXES]
LINE = "<LineString><coordinates>\n7.5,47,0\t7.5, 47.001\n7.502,47.002,9 </coordinates></LineString>"
TIMESTAMP = "<TimeStamp><when>{}</when></TimeStamp>"


def make_placemark(body, **attributes):
    data = "".join(f'<Data name="{name}"><value>{value}</value></Data>' for name, value in attributes.items())
    return f"<Placemark>{f'<ExtendedData>{data}</ExtendedData>' if data else ''}{body}</Placemark>"


def make_folder(name, body):
    return f"<Folder><name>{name}</name>{body}</Folder>"


def make_track(fixes):
    times = "".join(f"<when>{time}</when>" for _, _, time in fixes)
    return f"<gx:Track>{times}{''.join(f'<gx:coord>{x} {y} 0</gx:coord>' for x, y, _ in fixes)}</gx:Track>"


def make_point(x, y):
    return f"<Point><coordinates>{x},{y}</coordinates></Point>"


def make_points(fixes, time_template=TIMESTAMP, **attributes):
    return "".join(
        make_placemark(time_template.format(t) + make_point(x, y), **attributes) for x, y, t in fixes
    )


def read_kml(body, **options):
    return read_text(make_kml(body), "a.kml", **options)


TIMED_BODIES = {
    "track": make_placemark(make_track(FIXES)),
    "multi-track": make_placemark(
        f"<gx:MultiTrack>{make_track(FIXES[:1])}{make_track(FIXES[1:])}</gx:MultiTrack>"
    ),
    "padded track": make_placemark(make_track([(x, y, f"\n {time}\n ") for x, y, time in FIXES])),
    "padded points": make_points(FIXES, TIMESTAMP.format("\n {}\n ")),
    "time spans": make_points(FIXES, "<TimeSpan><begin>{}</begin><end>2030-01-01</end></TimeSpan>"),
    "track and line": make_placemark(make_track(FIXES)) + make_placemark(LINE),
    "track and points": make_placemark(make_track(FIXES)) + make_folder("Points", make_points(FIXES)),
    "points and line": make_folder("ride", make_points(FIXES) + make_placemark(LINE)),
    "folder per point": "".join(make_folder(fix[2], make_points([fix])) for fix in FIXES),
    "position attributes": make_points(FIXES, lat=1, Longitude=2, timestamp="now", geometry="POINT (1 2)"),
    "track attributes": make_placemark(make_track(FIXES), time="[1, 2, 3]", Latitude=1, Longitude=2, lon=3),
}


@pytest.mark.parametrize("form", TIMED_BODIES)
def test_kml_forms_of_one_recording_give_one_trip(form):
    result = read_kml(TIMED_BODIES[form])
    assert (result.tracks, result.times, result.reasons) == ({"a": TRACK}, TIMES, {})


def test_kml_line_is_read_and_places_are_left_out():
    places = make_placemark(make_point(1, 2)) + make_points(OTHER_FIXES[:2])
    result = read_kml(f"<Document>{places}{make_folder('lines', make_placemark(LINE))}</Document>")
    assert (result.tracks, result.times) == ({"a": TRACK}, [None] * 3)
    assert "places" in result.notes


@pytest.mark.parametrize("recording", [make_placemark(make_track(OTHER_FIXES)), make_points(OTHER_FIXES)])
def test_kml_line_elsewhere_than_the_recording_is_another_trip(recording):
    assert sorted(read_kml(recording + make_placemark(LINE)).tracks.values()) == [TRACK, OTHER_TRACK]


def test_kml_folders_of_points_are_separate_trips():
    monday = make_folder("monday", make_folder("Points", make_points(FIXES)) + make_placemark(LINE))
    tuesday = make_folder("tuesday", make_folder("Points", make_points(OTHER_FIXES)))
    result = read_kml(f"<Document><name>May</name>{monday}{tuesday}</Document>")
    assert result.tracks == {"a/monday/Points": TRACK, "a/tuesday/Points": OTHER_TRACK}
    result = read_kml(make_folder("ride", make_points(FIXES)) + make_folder("ride", make_points(OTHER_FIXES)))
    assert result.tracks == {"a/ride": TRACK, "a/ride#2": OTHER_TRACK}


def test_kml_id_attribute_joins_folders():
    folders = (make_folder("day", make_points(fixes, vehicle_id="bus")) for fixes in (FIXES[:2], FIXES[2:]))
    assert read_kml("".join(folders)).tracks == {"bus": TRACK}


@pytest.mark.parametrize("name", ["time", "timestamp", "seen"])
def test_kml_attribute_may_hold_the_time(name):
    result = read_kml("".join(make_placemark(make_point(x, y), **{name: time}) for x, y, time in FIXES[::-1]))
    assert (result.tracks, result.times) == ({"a": TRACK}, TIMES)


def test_kml_attributes_keep_their_names():
    result = read_kml(make_placemark(f"<name>title</name>{LINE}", lon="east", name="own"), keep="lon,name")
    assert (result.tracks, result.rows[0]["lon"], result.rows[0]["name"]) == ({"a": TRACK}, "east", "own")


def test_kml_points_without_time_order_or_id_are_places():
    shops = "".join(make_placemark(make_point(*point), phone=index) for index, point in enumerate(TRACK))
    with pytest.raises(InputError, match="no track, line or point with a time"):
        read_kml(shops)
    assert read_kml(shops, order="phone").tracks == {"a": TRACK}
    assert read_kml(shops.replace("phone", "seq")).tracks == {"a": TRACK}


def test_kml_network_links_are_not_followed(tmp_path):
    other = write_file(tmp_path / "other.kml", make_kml(make_placemark(LINE)))
    with pytest.raises(InputError, match="links are not followed"):
        read_kml(f"<NetworkLink><Link><href>{other}</href></Link></NetworkLink>")


def test_kmz_trip_is_named_after_the_archive():
    members = {"doc.kml": make_kml(make_placemark(LINE)), "files/icon.png": b"\x89PNG"}
    result = read_text(make_zip(members), "walk.kmz")
    assert (result.tracks, result.staged.skipped) == ({"walk": TRACK}, {})

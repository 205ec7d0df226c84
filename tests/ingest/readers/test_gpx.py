"""GPX, TCX, and the XML parser that they share with KML."""

import json

import pytest

from contra_db.errors import InputError
from tests.support.ingest_helpers import read_text, write_file
from tests.support.source_files import FIXES, GPX_SEGMENTS, GPX_TRACK, TIMES, TRACK, make_gpx, make_kml


def make_named_gpx(name, encoding):
    return make_gpx(f"<trk><name>{name}</name>{GPX_SEGMENTS}</trk>").replace(
        "?>", f' encoding="{encoding}"?>'
    )


def test_gpx_gives_a_trip_per_track_and_route():
    body = f"""<metadata><time>2000-01-01T00:00:00Z</time></metadata><wpt lat="9" lon="9"/>
        <trk><name>Café &amp; back</name>{GPX_SEGMENTS}</trk><trk/>
        <rte><rtept lat="6" lon="5"/><rtept lat="6"/></rte>"""
    result = read_text(make_gpx(body), "ride.gpx", keep="name", time_format="%d", lon="east")
    assert result.tracks == {"ride": TRACK, "ride#3": [(5, 6)]}
    assert result.times == [*TIMES, None]
    assert result.reasons == {"empty track": 1, "missing": 1}
    assert result.rows[0]["name"] == "Café & back"


def test_gpx_times_may_have_whitespace_and_comments():
    body = GPX_TRACK.replace("<time>", "<time>\n <!-- UTC --> ").replace("</time>", "\n  </time>")
    assert read_text(make_gpx(body), "a.gpx").times == TIMES


def test_gpx_route_times_are_ignored():
    points = '<rtept lat="2" lon="1"><time>2024-01-01T00:00:00Z</time></rtept>'
    points += '<rtept lat="4" lon="3"><time>2019-01-01T00:00:00Z</time></rtept>'
    result = read_text(make_gpx(f"<rte>{points}</rte>"), "a.gpx")
    assert (result.tracks, result.times) == ({"a": [(1, 2), (3, 4)]}, [None, None])


def test_garmin_route_extension_points_are_fixes():
    point = '<rpt xmlns="http://www.garmin.com/xmlschemas/GpxExtensions/v3" lat="47.001" lon="7.5"/>'
    route = (
        f'<rtept lat="47" lon="7.5"><extensions>{point}</extensions></rtept><rtept lat="47.002" lon="7.502"/>'
    )
    assert read_text(make_gpx(f"<rte>{route}</rte>"), "a.gpx").tracks == {"a": TRACK}


def test_exported_gpx_may_have_further_tracks_and_any_column_name():
    columns = json.dumps({"traj_id": "north", "geometry": "LINESTRING (1 2, 3 4)", "Times": 3})
    extensions = f'<extensions><columns xmlns="urn:contra-db">{columns}</columns></extensions>'
    result = read_text(make_gpx(f"<trk>{extensions}{GPX_SEGMENTS}</trk>{GPX_TRACK}"), "a.gpx")
    assert (result.tracks, result.times) == ({"north": TRACK, "a#2": TRACK}, TIMES * 2)


def test_tcx_gives_a_trip_per_activity_and_transition():
    points = [
        f"<Trackpoint><Time>{time}</Time><Position><LatitudeDegrees>{y}</LatitudeDegrees>"
        f"<LongitudeDegrees>{x}</LongitudeDegrees></Position></Trackpoint>"
        for x, y, time in FIXES
    ]
    body = f"<Activity>{points[0]}<Trackpoint/>{points[1]}</Activity><Transition>{points[2]}</Transition>"
    result = read_text(f"<TrainingCenterDatabase>{body}</TrainingCenterDatabase>", "a.tcx")
    assert (result.tracks, result.times) == ({"a": TRACK[:2], "a#2": TRACK[2:]}, TIMES)
    assert result.reasons == {"missing": 1}


@pytest.mark.parametrize(
    ("encoding", "name"),
    [
        ("windows-1251", "Юля"),
        ("utf-16", "Юля"),
        ("utf8", "Süd"),
        ("Shift_JIS", "山"),
        ("GB2312", "山"),
        ("EUC-KR", "산"),
    ],
)
def test_xml_is_decoded_as_it_declares(encoding, name):
    assert (
        read_text(make_named_gpx(name, encoding).encode(encoding), "ride", keep="name").rows[0]["name"]
        == name
    )


@pytest.mark.parametrize("declared", ["UTF-8", "no-such-encoding"])
def test_xml_with_a_wrong_declaration_requires_the_encoding_option(declared):
    content = make_named_gpx("Süd", declared).encode("mac_roman")
    with pytest.raises(InputError, match="`encoding`"):
        read_text(content, "a.gpx")
    assert read_text(content, "a.gpx", keep="name", encoding="mac_roman").rows[0]["name"] == "Süd"


def test_xml_entities_are_never_expanded(tmp_path):
    other, track = write_file(tmp_path / "other", "text"), f"<trk><name>&e;</name>{GPX_SEGMENTS}</trk>"
    for entity in ('"text"', f'SYSTEM "{other.as_uri()}"'):
        doctype = f"<!DOCTYPE gpx [<!ENTITY e {entity}>]>"
        for name, content in {"a.gpx": make_gpx(track, doctype), "a.kml": doctype + make_kml("&e;")}.items():
            with pytest.raises(InputError, match="entities"):
                read_text(content, name)
    dtd = write_file(tmp_path / "other.dtd", '<!ENTITY e "text">')
    with pytest.raises(InputError, match=r"(?i)entity"):
        read_text(make_gpx(track, f'<!DOCTYPE gpx SYSTEM "{dtd}">'), "a.gpx")


def test_nested_entities_in_an_attribute_raise_an_error():
    entities = "".join(f'<!ENTITY e{level + 1} "{f"&e{level};" * 10}">' for level in range(7))
    with pytest.raises(InputError, match="entit"):
        read_text(make_gpx('<trk a="&e7;"/>', f'<!DOCTYPE gpx [<!ENTITY e0 "x">{entities}]>'), "a.gpx")

"""Delimited text: encodings, dialects, number formats and invalid rows."""

import pytest

from contra_db.errors import InputError, LimitError
from contra_db.ingest.readers import delimited
from tests.support.ingest_helpers import read_source, read_text, write_file
from tests.support.source_files import START, TIMES, round_tracks

CSV = "id,time,lon,lat\nWeiß €,2021-03-14 09:26:00,-5.5,50.25\nWeiß €,2021-03-14 09:26:30,-5.75,50.5\n"
EXPECTED_TRACKS = {"Weiß €": [(-5.5, 50.25), (-5.75, 50.5)]}
GERMAN_CSV = CSV.replace(",", ";").replace(".", ",")
VARIANTS = {
    "byte-order mark": CSV.encode("utf-8-sig"),
    "UTF-16": CSV.encode("utf-16"),
    "UTF-16 without a mark": CSV.encode("utf-16-be"),
    "Windows-1252": CSV.encode("cp1252"),
    "CRLF": CSV.replace("\n", "\r\n"),
    "CR": CSV.replace("\n", "\r"),
    "doubled CR": CSV.replace("\n", "\r\r\n"),
    "tabs": CSV.replace(",", "\t"),
    "pipes": CSV.replace(",", "|"),
    "decimal commas": GERMAN_CSV,
    "padding": CSV.replace(",", " ,  "),
    "padded quotes": CSV.replace(",-5.5,", ',   "-5,5",'),
    "header in capitals": CSV.replace("id,time,lon,lat", " ID ,Time (UTC),Longitude [°], LAT"),
    "blank rows": CSV.replace("\n", "\n\n,,,\n  \n"),
    "title": "Trips by lat, lon;;;\n;;;\n" + GERMAN_CSV,
    "title that names a column": "Position,,,\n" + CSV,
    "sep line": "sep=;\n" + GERMAN_CSV,
    "trailing separators": CSV.replace("5\n", "5,,,\n"),
    "line break in a cell": CSV.replace("lat\n", "lat,note\n").replace("50.25", '50.25,"a\nb"'),
    "hemispheres": CSV.replace("-5.5", "5.5W").replace("50.25", "50°15'N"),
    "minus signs": CSV.replace("-5.5", "\u22125.5").replace("-5.75", "(5.75)"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_csv_variants_give_the_same_fixes(variant):
    result = read_text(VARIANTS[variant])
    assert (result.tracks, result.reasons) == (EXPECTED_TRACKS, {})
    assert result.times == ["2021-03-14 09:26:00", "2021-03-14 09:26:30"]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_encoding_is_detected_from_a_late_non_ascii_character(encoding):
    padding_rows = f"7,1.5,2.5,{'.' * 1000}\n" * 5000
    result = read_text(f"id,x,y,note\n{padding_rows}007,1.6,2,\né,3,4,\n".encode(encoding))
    assert {id: len(track) for id, track in result.tracks.items()} == {"7": 5000, "007": 1, "é": 1}
    assert [row["_row"] for row in result.rows if row["_object"] == "7"] == list(range(1, 5001))


@pytest.mark.parametrize("offset", range(3))
def test_utf8_is_detected_at_any_byte_alignment(offset):
    id = "a" * offset + "東京" * 40_000
    assert list(read_text(f"id,x,y\n{id},1,2\n").tracks) == [id]


def test_rewriting_irregular_rows_preserves_file_and_row_numbers(tmp_path):
    write_file(tmp_path / "a.csv", "id,x,y,note\nb,9,9,\n")
    write_file(tmp_path / "b.csv", "id,x,y,note\r\n" + f"a,1,2,{'.' * 1000}\n" * 5000 + 'b,3,4,"x\ny"\n')
    result = read_source(tmp_path)
    assert len(result.tracks["a"]) == 5000
    assert [(row["_file"], row["_row"]) for row in result.rows[-2:]] == [(0, 1), (1, 5001)]


def test_encoding_option_overrides_detection():
    content = "id,x,y\nЮля,1,2\n".encode("cp1251")
    assert list(read_text(content, encoding="cp1251").tracks) == ["Юля"]
    with pytest.raises(InputError, match="`encoding`"):
        read_text(content, encoding="utf-8")


def test_csv_ids_are_read_as_text():
    ids = ["400e10", "4000e9", "007", "7", "7.0", "12345678901234567890", "NA", "null", "'quoted"]
    assert set(read_text("id,x,y\n" + "".join(f"{id},1,2\n" for id in ids)).tracks) == set(ids)


def test_csv_ids_are_normalized_to_nfc():
    assert list(read_text("id,x,y\n\xe9,1,2\ne\u0301,3,4\n").tracks) == ["\xe9"]


def test_invalid_geographic_fixes_get_reasons():
    points = [
        "5,50",
        "181,91",
        "0,91",
        "0,0",
        "0,0",
        "NaN,50",
        "5,",
        "0,51.5",
        "200,50",
        "inf,5",
        "x,5",
        "5,5,5",
    ]
    result = read_text("id,lon,lat\n" + "".join(f"a,{point}\n" for point in points) + ",5,50\n")
    assert result.tracks == {"a": [(5, 50), (0, 51.5), (-160, 50)]}
    assert result.reasons == {
        "out of range": 3,
        "at (0, 0)": 2,
        "missing": 2,
        "unreadable position": 1,
        "too many fields": 1,
        "no id": 1,
    }


def test_invalid_planar_fixes_get_reasons():
    result = read_text("id,x,y\na,0,0\na,200,1e16\na,200,-500\nTotal,400,7\n")
    assert result.staged.planar
    assert result.tracks == {"a": [(0, 0), (200, -500)]}
    assert result.reasons == {"out of range": 1, "totals row": 1}


@pytest.mark.parametrize(
    "rows", ['x,y\n"1,234.5","20,000"', "x;y\n1.234,5;20.000", "x;y\n1 234,5;20 000", "x;y\n1'234.5;20'000"]
)
def test_thousands_separators_are_parsed(rows):
    assert read_text(rows).tracks == {"trips": [(1234.5, 20000)]}


def test_swapped_axes_raise_an_error():
    content = "id,lon,lat\na,31.2,121.4\na,31.3,121.5\n"
    with pytest.raises(InputError, match="lon='lat', lat='lon'"):
        read_text(content)
    assert read_text(content, lon="lat", lat="lon").tracks["a"][0] == (121.4, 31.2)


def test_degrees_in_x_and_y_require_an_option():
    content = "id,X,Y\na,116.391305,39.898573\na,116.391315,39.898583\n"
    with pytest.raises(InputError, match="`lon='X', lat='Y'` if it does, or `planar=True`"):
        read_text(content)
    assert read_text(content, planar=True).staged.planar
    assert not read_text(content, lon="x", lat="y").staged.planar


@pytest.mark.parametrize(
    "rows", ["16,39\n17,40", "16.3913,39.8985\n16.5127,39.9411", "0.3913,0.8985\n0.3914,0.8986"]
)
def test_pixels_and_metres_in_x_and_y_are_planar(rows):
    assert read_text("x,y\n" + rows).staged.planar


@pytest.mark.parametrize(
    "content",
    [
        "a,5.5,50\n,5,\n",
        "a 5.5   50 \n  a\t5 nan\n",
        "My 2 trips\nname;e;n\na;5,5;50\n;5;\n",
        "a,5,\na,5.5,50,\n",
    ],
)
def test_columns_option_names_the_fields(content):
    result = read_text(content, columns="id,lon,lat")
    assert (result.tracks, result.reasons) == ({"a": [(5.5, 50)]}, {"missing": 1})


def test_keep_option_prefixes_reserved_names():
    content = "id,x,y,Length,Taxi ,_row,other\na,1,2,54, 007,1,\n"
    result = read_text(content, keep="Length, taxi,_row")
    assert result.staged.kept == ["source_Length", "taxi", "source__row"]
    assert [result.rows[0][name] for name in result.staged.kept] == ["54", "007", "1"]
    assert result.staged.not_kept == ["other"]
    assert "source_Length" in result.notes
    assert read_text(content, optional_keep=["source_Length", "gone"]).rows[0]["source_Length"] == "54"


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "is empty"),
        ("id,lon,lat\n", {}, "no rows"),
        ("a,b,c\nx,1,2\n", {}, "among a, b, c; name them with `lon`"),
        ("1,2021-03-14 09:26:00,5,50\n", {}, "`columns`"),
        ("1,2,3,4\n", {"columns": "id,lon,lat"}, "4 fields"),
        ("1,2,3\n", {"columns": "a,b,c"}, "`columns` has no position"),
        ("id,lon,lat\na,1,2\n", {"id": "trip"}, "no column 'trip' for `id`"),
        ("id,lon,lat\na,1,2\n", {"lon": "east"}, "no column 'east' for `lon`"),
        ("id,lon,lat\na,1,2\n", {"keep": "taxi"}, "no column 'taxi' to `keep`"),
        ("id,lon,lat\na,1,2\n", {"order": "id"}, "`order` needs"),
        ("id,lon,lat\na,1,2\n", {"lon": "lon", "x": "lat"}, "one pair"),
        ("id,lon,lat\na,1,2\n", {"encoding": "hex"}, "`encoding`"),
        ("id,lon,lat\na,1,2\n", {"id": 3}, "as text"),
        ("id,lon,lat,lat\na,1,2,3\n", {}, "2 columns called"),
        ("id,lon,lat\na,500000,4600000\n", {}, "x='lon', y='lat'"),
        ('id,x,y\na,"1,234",5\n', {}, "thousands or decimals"),
        ('id,x,y\na,1,2\n"b,1,2\nc,1,2\n', {}, "line 3"),
        (bytes(range(256)) * 9, {}, "neither text nor in a format"),
    ],
)
def test_invalid_input_error_names_the_cause(content, options, message):
    with pytest.raises(InputError, match=message) as error:
        read_text(content, **options)
    assert "\n" not in str(error.value)


@pytest.mark.slow
def test_long_lines_are_read_up_to_the_limit(monkeypatch):
    content = (
        'id,polyline\na,"[' + ",".join(["[1.500000000000000000,2.500000000000000000]"] * 120_000) + ']"\n'
    )
    assert len(read_text(content).tracks["a"]) == 120_000
    monkeypatch.setattr(delimited, "MAX_LINE_LENGTH", 1 << 19)
    with pytest.raises(LimitError, match="line"):
        read_text(content)


def test_ascii_text_adds_no_note():
    assert not read_text('id,lon,lat\n"a b",1,2\n"a b",3,4\n').notes


@pytest.mark.parametrize("id", ["Peña", "Århus", "Straße", "d\u2019Arc", "8°36'", "~{abcd~}"])
def test_short_western_text_is_not_taken_for_another_encoding(id):
    content = "id,lon,lat\n" + f"{id},-5.5,50.25\n" * 2
    assert list(read_text(content.encode("cp1252")).tracks) == [id]


@pytest.mark.parametrize(
    "content",
    [
        "LATITUDE,N/S,LONGITUDE,E/W\n33.5,S,70.5,W",
        "lat,a,lon,b\n33.5,South,-70.5,West",
        "lat,lon\n3330.00S,07030.00W",
        "lat,lon,lat_dir,lon_dir\n3330.00,7030.00,S,W",
        "lat,lon,direction\n-33.5,-70.5,E",
        "position_lat,position_long\n-399670568,-841097762",
        "position_lat;position_long\n-399.670.568;-841.097.762",
        "position_lat,position_long\n-33.5,-70.5",
        "latitudeE7,longitudeE7\n3959967296,3589967296",
    ],
)
def test_units_and_hemispheres_are_converted_to_degrees(content):
    assert round_tracks(read_text(content)) == {"trips": [(-70.5, -33.5)]}


@pytest.mark.parametrize(("row", "unit"), [("4700.06,730.00", "NMEA"), ("560731841,89478485", "semicircles")])
def test_undeclared_unit_is_named_in_the_error(row, unit):
    with pytest.raises(InputError, match=unit) as error:
        read_text(f"lat,lon\n{row}\n")
    assert "`x" not in str(error.value)


def test_wkt_m_values_are_times_and_z_values_are_not():
    geometries = "SRID=4326;LINESTRING(1 2 9,3 4 9)", f"SRID=4326;LINESTRINGM(1 2 {START},3 4 {START + 60})"
    result = read_text("wkt\n" + "\n".join(f'"{geometry}"' for geometry in geometries))
    assert (list(result.tracks.values()), result.times) == ([[(1, 2), (3, 4)]] * 2, [None, None, *TIMES[:2]])
    result = read_text(f"id,wkt\na,POINT M (3 4 {START + 60})\na,POINT M (1 2 {START})")
    assert (result.tracks, result.times) == ({"a": [(1, 2), (3, 4)]}, TIMES[:2])


@pytest.mark.slow
def test_load_command_fails_if_nothing_is_stored(cli, tmp_path):
    exit_code, _, stderr = cli("load", "a.duckdb", write_file(tmp_path / "a.csv", "lon,lat\n0,0\n"))
    assert exit_code and "1 at (0, 0)" in stderr

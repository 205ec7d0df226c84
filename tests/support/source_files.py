"""Builds the content of small source files, and holds one track that the readers' tests share."""

import io
import json
import struct
import zipfile

lazy import geopandas
lazy import openpyxl
lazy import pandas as pd
lazy import shapely
lazy from fitdecode.utils import compute_crc

START = 1_714_557_600  # TIMES[0] in Unix seconds
FIT_START = START - 631_065_600
TRACK = [(7.5, 47.0), (7.5, 47.001), (7.502, 47.002)]
TIMES = ["2024-05-01 10:00:00", "2024-05-01 10:01:00", "2024-05-01 10:02:00"]
ISO_TIMES = [time.replace(" ", "T") + "Z" for time in TIMES]
FIXES = [(x, y, time) for (x, y), time in zip(TRACK, ISO_TIMES, strict=True)]

CSV = "lon,lat\n" + "".join(f"{x},{y}\n" for x, y in TRACK)
LINE = {"type": "LineString", "coordinates": TRACK}
GPX_SEGMENTS = """<trkseg><trkpt lat="47" lon="7.5"><time>2024-05-01T10:00:00Z</time></trkpt></trkseg>
    <trkseg><trkpt lon='7.5' lat='47.001'><ele>5</ele><time>2024-05-01T11:01:00+01:00</time></trkpt>
    <trkpt lat="47.002" lon="7.502"><time>2024-05-01T10:02:00Z</time></trkpt></trkseg>"""
GPX_TRACK = f"<trk>{GPX_SEGMENTS}</trk>"


def round_tracks(result):
    return {id: [(round(x, 6), round(y, 6)) for x, y in track] for id, track in result.tracks.items()}


def make_zip(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def make_gpx(body, prolog=""):
    return f'<?xml version="1.0"?>{prolog}<gpx xmlns="http://www.topografix.com/GPX/1/1">{body}</gpx>'


def make_kml(body):
    namespaces = 'xmlns="http://www.opengis.net/kml/2.2" xmlns:gx="http://www.google.com/kml/ext/2.2"'
    return f"<kml {namespaces}>{body}</kml>"


def make_feature(geometry, /, **properties):
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def make_geojson(*features, **members):
    return json.dumps({"type": "FeatureCollection", "features": features, **members})


def make_fit_message(message_number, fields):
    """Return a definition and a data message. `fields` maps field numbers to 32-bit values."""
    types = b"".join(
        bytes([number, 4, 0x86 if value >= 1 << 31 else 0x85]) for number, value in fields.items()
    )
    values = b"".join(struct.pack("<I", value % (1 << 32)) for value in fields.values())
    return struct.pack("<BBBHB", 0x40, 0, 0, message_number, len(fields)) + types + b"\0" + values


def make_fit_records(track, start=FIT_START):
    """Return a record message per point, a minute apart. None is a point where the receiver has no fix."""
    messages = b""
    for index, point in enumerate(track):
        x, y = [round(value * 2**31 / 180) for value in point] if point else [0x7FFFFFFF] * 2
        messages += make_fit_message(20, {253: start + 60 * index, 0: y, 1: x})
    return messages


def make_fit(messages):
    content = struct.pack("<BBHI4s", 12, 32, 2100, len(messages), b".FIT") + messages
    return content + struct.pack("<H", compute_crc(content))


def make_workbook(sheets):
    workbook, buffer = openpyxl.Workbook(write_only=True), io.BytesIO()
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(buffer)
    return buffer.getvalue()


def make_point_frame():
    times = pd.to_datetime(ISO_TIMES).tz_convert("Europe/Zurich")
    return geopandas.GeoDataFrame({"id": "Zoë", "t": times}, geometry=shapely.points(TRACK), crs=4326)


def make_line_frame():
    return geopandas.GeoDataFrame({"id": ["b"]}, geometry=[shapely.LineString(TRACK)], crs=4326)

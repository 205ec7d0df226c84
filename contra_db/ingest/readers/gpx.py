"""GPX and TCX: a record per track or route, with a list for each field of its points.

Segments are joined, and the step between two of them is a recorded pause.
"""

import json
import re
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache

from contra_db.ingest.inference.fix_properties import VALUES_SUFFIX
from contra_db.ingest.inference.sensor_names import ELEVATION, get_standard_name
from contra_db.ingest.readers.base import SourceFile, make_corrupt_file_error
from contra_db.ingest.readers.records import (
    HEIGHT,
    LAT,
    LON,
    PAUSES,
    TIME,
    FormatField,
    PointField,
    Record,
    RecordReader,
)
from contra_db.ingest.readers.xml import Element, parse_xml
from contra_db.ingest.source_table import EmptyFileError, NoPositionsError

# A point that Garmin's software has computed between two points of a route.
_GARMIN_ROUTE_POINT = "{http://www.garmin.com/xmlschemas/GpxExtensions/v3}rpt"
# The JSON object in which contra-db's export has the kept columns that differ from the track's values.
_EXPORT_VALUES_TAG, _EXPORT_VALUES = "{urn:contra-db}values", PointField("contra-db values")
# The fields of a track that contra-db wrote, in the order and with the names of its other exports.
_EXPORT_FIELDS = {
    TIME: FormatField("times", "time"),
    LON: FormatField("longitude", "lon"),
    LAT: FormatField("latitude", "lat"),
}


@dataclass(frozen=True)
class _Schema:
    point_tags: dict[str, str]  # by the tag of the track that holds them
    point_fields: dict[FormatField, str]  # paths from a point: "@attribute", "child" or "child/grandchild"
    track_fields: dict[str, str]  # tags of a track's children, by column name
    segment_tag: str
    measurement_tags: list[str]  # of a point's children, which hold a value or elements with values


_SCHEMAS = {  # by the root's tag
    "gpx": _Schema(
        {"trk": "trkpt", "rte": "rtept"},
        {TIME: "time", LON: "@lon", LAT: "@lat"},
        {"name": "name", "type": "type", "desc": "desc"},
        "trkseg",
        ["ele", "speed", "course", "fix", "sat", "hdop", "vdop", "pdop", "extensions"],
    ),
    "TrainingCenterDatabase": _Schema(
        dict.fromkeys(["Activity", "Course", "Transition"], "Trackpoint"),
        {TIME: "Time", LON: "Position/LongitudeDegrees", LAT: "Position/LatitudeDegrees"},
        {"name": "Name"},
        "Track",
        ["AltitudeMeters", "DistanceMeters", "HeartRateBpm", "Cadence", "Extensions"],
    ),
}


class GpxReader(RecordReader):
    suffixes = (".gpx", ".tcx")

    @classmethod
    def has_signature(cls, file: SourceFile) -> bool:
        """Accept XML of any schema, so that the error can name it."""
        has_prolog = re.match(rb"<(\?xml|!)", file.ascii_head) and file.suffix != ".kml"
        return bool(has_prolog) or file.xml_root_tag in (*_SCHEMAS, "OGRVRTDataSource", "html")

    def add_file(self, file: SourceFile, file_index: int) -> None:
        root = parse_xml(file, self.context.options.encoding)
        root_tag = root.tag.rpartition("}")[2]
        namespace = root.tag.removesuffix(root_tag)
        if (schema := _SCHEMAS.get(root_tag)) is None:
            raise NoPositionsError(
                f"is XML with the root element {root_tag[:40]}, a format that contra-db does not read; "
                "convert it to GPX or GeoJSON"
            )
        records: dict[bool, list[tuple[int, Record]]] = {}  # by whether contra-db exported the track
        tracks = [(tag, track) for tag in schema.point_tags for track in root.iter(namespace + tag)]
        has_positions = False
        for row_number, (tag, track) in enumerate(tracks, 1):
            record = _read_points(track, tag, schema, namespace)
            has_positions |= any(record[LAT])
            if exported := track.findtext(namespace + "extensions/{urn:contra-db}columns"):
                record = _make_exported_record(file, exported, record)
            else:
                record |= {name: track.findtext(namespace + tag) for name, tag in schema.track_fields.items()}
            records.setdefault(bool(exported), []).append((row_number, record))
        has_waypoints = root.find(namespace + "wpt") is not None
        if not has_positions:
            detail = ", only waypoints" if has_waypoints else ""
            raise EmptyFileError(
                f"has no positions in a track or route{detail}; give a file with a recorded track"
            )
        if has_waypoints:
            self.context.add_note("GPX waypoints are places and not fixes, and were left out.")
        for is_exported, group in records.items():
            self.add_records(file, file_index, group, is_exported, has_fixed_schema=True)


def _read_points(track: Element, tag: str, schema: _Schema, namespace: str) -> Record:
    """Return a list for each of `schema.point_fields` and for each measurement, and the pauses."""
    points = list(track.iter(namespace + schema.point_tags[tag], _GARMIN_ROUTE_POINT))
    record: Record = {
        name: _read_field(track, points, path, namespace) for name, path in schema.point_fields.items()
    }
    if tag == "rte":  # a route's times say when its points were created, not when they were passed
        record[TIME] = None
    tags = ["ele"] if tag == "rte" else schema.measurement_tags  # a route's extensions are not measurements
    record |= _read_measurements(track, points, [namespace + tag for tag in tags])
    if pauses := _find_pauses(track, schema.segment_tag, schema.point_tags[tag], namespace):
        record[PAUSES] = pauses
    return record


def _find_pauses(track: Element, segment_tag: str, point_tag: str, namespace: str) -> list[int]:
    """Return the steps between segments. In TCX, each lap starts a segment without a pause."""
    segments = list(track.iter(namespace + segment_tag))
    if len(segments) < 2:
        return []
    pauses, point_count, previous_parent = [], 0, None
    for segment in segments:
        if length := sum(1 for _ in segment.iter(namespace + point_tag)):
            if (parent := segment.getparent()) is previous_parent:
                pauses.append(point_count - 1)
            point_count, previous_parent = point_count + length, parent
    return pauses


def _read_measurements(track: Element, points: list[Element], tags: list[str]) -> Record:
    """Return a list for each kind of text element in or below the children `tags` of `points`."""
    texts_by_tag = defaultdict[str, dict[Element | None, str]](dict)
    for child in track.iter(*tags):
        point = child.getparent()
        for element in child.iter() if len(child) else (child,):
            if text := element.text:
                texts_by_tag[element.tag][point] = text
    record: Record = {}
    for tag, texts in texts_by_tag.items():
        values = [((text := texts.get(point)) and text.strip()) or None for point in points]
        if any(values):
            key = _get_point_field(tag)
            if key in record:  # two elements have one meaning, as Cadence and RunCadence do
                values = [first or second for first, second in zip(record[key], values, strict=True)]
            record[key] = values
    return record


@lru_cache(maxsize=256)
def _get_point_field(tag: str) -> PointField:
    if tag == _EXPORT_VALUES_TAG:
        return _EXPORT_VALUES
    namespace, _, name = tag.rpartition("}")
    is_heart_rate = name == "Value" and "TrainingCenterDatabase" in namespace  # the child of HeartRateBpm
    name = get_standard_name("heart_rate" if is_heart_rate else name)
    return HEIGHT if name == ELEVATION else PointField(name)


def _read_field(track: Element, points: list[Element], path: str, namespace: str) -> list[str | None]:
    """Return the value at `path` for each point. One scan of `track` is faster than one per point."""
    if path.startswith("@"):
        attribute = path[1:]
        return [point.get(attribute) for point in points]
    *ancestors, tag = path.split("/")
    values = {
        element.getparent(): (text := element.text) and text.strip()
        for element in track.iter(namespace + tag)
    }
    for _ in ancestors:
        values = {element.getparent(): value for element, value in values.items()}
    return list(map(values.get, points))


def _make_exported_record(file: SourceFile, columns_json: str, points: Record) -> Record:
    """Return a track that contra-db wrote, with the ids and kept columns of its GPX extension."""
    try:
        columns = {str(name): value for name, value in dict(json.loads(columns_json)).items()}
        overrides = [dict(json.loads(text)) if text else {} for text in points.pop(_EXPORT_VALUES, ())]
    except (ValueError, TypeError, RecursionError) as error:
        raise make_corrupt_file_error(file, "contra-db's GPX export", error) from error
    record: Record = {"traj_id": None, "object_id": None}
    record |= {export_field: points[name] for name, export_field in _EXPORT_FIELDS.items()}
    for name in dict.fromkeys(str(name) for values in overrides for name in values):
        track_value = columns.setdefault(name, None)
        columns[name + VALUES_SUFFIX] = [values.get(name, track_value) for values in overrides]
    record |= {key: points[key] for key in (HEIGHT, PAUSES) if key in points}  # other fields repeat the JSON
    reserved = [export_field.name for export_field in _EXPORT_FIELDS.values()]  # they identify the schema
    return record | {
        f"source_{name}" if name.lower() in reserved else name: value for name, value in columns.items()
    }

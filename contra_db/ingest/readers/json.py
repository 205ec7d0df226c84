"""GeoJSON and JSON records, as one document or one value per line: a record per feature or object."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

from contra_db.errors import InputError
from contra_db.ingest.context import ReadOptions, StagingContext
from contra_db.ingest.inference.column_names import Header, find_position_column
from contra_db.ingest.inference.known_schemas import UNAMBIGUOUS_GEOMETRIES, normalize_name
from contra_db.ingest.readers.base import (
    SourceFile,
    detect_encoding,
    make_corrupt_file_error,
    make_encoding_error,
    read_document,
)
from contra_db.ingest.readers.records import FormatField, Record, RecordReader
from contra_db.ingest.source_table import GEOJSON_DEFAULT_CRS, EmptyFileError, NoPositionsError

type _Json = Any  # a parsed value whose type is not yet known
type _Object = dict[str, _Json]

_MAX_DEPTH = 6  # levels of nesting that are searched for records, or flattened into columns
_VALUE_START = re.compile(r"[^\s\x1e]")  # RFC 8142 puts a record separator before each value
_GEOMETRY_TYPES = {"Point", "MultiPoint", "LineString", "MultiLineString", "Polygon", "MultiPolygon"}
_GEOMETRY_MEMBERS = "type", "coordinates", "crs", "bbox"
_UNSUPPORTED_MEMBERS = {"TopoJSON": {"arcs", "objects"}, "Esri JSON": {"geometryType", "features"}}
_GEOMETRY, _DATETIMES = FormatField("geometry", "geometry"), FormatField("datetimes", "time")


class JsonReader(RecordReader):
    suffixes = (".json", ".jsonl", ".ndjson", ".geojson", ".geojsonl", ".geojsons")

    @classmethod
    def has_signature(cls, file: SourceFile) -> bool:
        return re.match(rb'\x1e?\{\s*["}]|\[\s*[{\]]', file.ascii_head) is not None

    def add_file(self, file: SourceFile, file_index: int) -> None:
        options = self.context.options
        documents = [
            _convert_known_schema(value, self.context) for value in _parse_values(file, self.context)
        ]
        items = [item for document in documents for item in _find_items(document, options)]
        if not items:
            raise EmptyFileError("has no features or records; give a file with positions")
        if any(map(_is_feature, items)):
            self._add_features(file, file_index, items)
            return
        records = [_flatten_object(item) for item in items]
        names = tuple({name: None for record in records for name in record})
        if find_position_column(names, options) is None:
            raise NoPositionsError(Header(names).describe_missing_positions(options))
        self.add_records(file, file_index, enumerate(records, 1), frozenset(names))

    def _add_features(self, file: SourceFile, file_index: int, features: list[_Json]) -> None:
        """Add a table for each CRS, and keep moving features, whose times are declared, apart from others."""
        groups = defaultdict[tuple[str, bool], list[tuple[int, Record]]](list)
        without_geometry, has_lines = [], False
        for row_number, feature in enumerate(features, 1):
            record, crs = _read_feature(feature, file)
            if isinstance(geometry := record[_GEOMETRY], dict):
                has_lines = has_lines or geometry.get("type") != "Point"
                groups[crs or GEOJSON_DEFAULT_CRS, _DATETIMES in record].append((row_number, record))
            else:
                without_geometry.append((row_number, record))
        if without_geometry:
            first_group = groups[next(iter(groups), (crs or GEOJSON_DEFAULT_CRS, False))]
            first_group[:] = sorted(first_group + without_geometry)
        for (crs, is_moving), records in groups.items():
            self.add_records(file, file_index, records, (has_lines, is_moving), crs)


def _parse_values(file: SourceFile, context: StagingContext) -> list[_Json]:
    """Parse one or more JSON values. Fractions stay text, which is faster and preserves the id 1.10."""
    content = read_document(file)
    encoding = context.options.encoding or detect_encoding(content, file, context)
    # `object_hook` makes the C parser call into Python, where Ctrl-C is handled.
    decoder = json.JSONDecoder(
        object_hook=lambda value: value, parse_float=str, parse_constant=lambda name: None, strict=False
    )
    values, offset = [], 0
    try:
        text = content.decode(encoding).lstrip("\ufeff")
        del content
        while match := _VALUE_START.search(text, offset):
            value, offset = decoder.raw_decode(text, match.start())
            values.append(value)
    except UnicodeError as error:
        raise make_encoding_error(file, encoding) from error
    except (ValueError, RecursionError) as error:
        raise make_corrupt_file_error(file, "JSON", error) from error
    return values


def _find_items(value: _Json, options: ReadOptions, depth: int = 0) -> list[_Json]:
    """Return the features or records of a value, which may wrap them, as in {"id": 7, "points": [...]}."""
    if isinstance(value, list) and depth < _MAX_DEPTH:
        return [item for element in value for item in _find_items(element, options, depth + 1)]
    if not isinstance(value, dict) or _is_feature(value) or depth >= _MAX_DEPTH:
        return [value]
    if _is_feature_collection(value, options):
        inherited = {"crs": _format_crs(value["crs"])} if value.get("crs") else {}
        return [_complete_feature(item, inherited) for item in value["features"]]
    list_names = [
        name
        for name, member in value.items()
        if isinstance(member, list) and member and isinstance(member[0], dict)
    ]
    shared = {name: member for name, member in value.items() if name not in list_names}
    if len(list_names) != 1 or _has_position(shared, options):
        return [value]
    outer_id = {"id": value["id"]} if "id" in value else {}  # a point's own id would only be a row number
    items = _find_items(value[list_names[0]], options, depth + 1)
    return [shared | item | outer_id for item in items if isinstance(item, dict)]


def _has_position(record: _Object, options: ReadOptions) -> bool:
    """Return whether a record has its own position or line, as an activity has beside its list of laps."""
    has_line = any(
        normalize_name(name) in UNAMBIGUOUS_GEOMETRIES and value
        for name, value in _flatten_object(record).items()
    )
    return has_line or find_position_column(tuple(record), options) is not None


def _flatten_object(value: _Json, prefix: str = "") -> Record:
    """Turn nested objects into columns such as position.lat. A geometry stays in one column."""
    record: Record = {}
    for name, member in value.items() if isinstance(value, dict) else ():
        if isinstance(member, dict) and not _is_feature(member) and prefix.count(".") < _MAX_DEPTH:
            record |= _flatten_object(member, f"{prefix}{name}.")
        else:
            record[prefix + name] = member
    return record


def _filter_objects(value: _Json) -> list[_Object]:
    return [element for element in value if isinstance(element, dict)] if isinstance(value, list) else []


def _get_member(value: _Json, *path: str) -> _Json:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


# GeoJSON and OGC Moving Features. A plain record may have attributes called "type" and "features" too.


def _is_feature(value: _Json) -> bool:
    """Return whether `value` is a feature or a bare geometry."""
    if not isinstance(value, dict):
        return False
    if value.get("type") == "Feature":
        return "geometry" in value or "temporalGeometry" in value or "properties" in value
    return "coordinates" in value and str(value.get("type")) in _GEOMETRY_TYPES


def _is_feature_collection(value: _Object, options: ReadOptions) -> bool:
    return isinstance(value.get("features"), list) and (
        value.get("type") == "FeatureCollection" or not _has_position(value, options)
    )


def _complete_feature(item: _Json, inherited: _Object) -> _Json:
    """Return a member of a feature collection with the collection's CRS, and with the type that some omit."""
    if _is_feature(item):
        return inherited | item if inherited else item
    return {"geometry": None, **inherited, **item, "type": "Feature"} if isinstance(item, dict) else item


def _read_feature(feature: _Json, file: SourceFile) -> tuple[Record, str | None]:
    """Return a feature's record and its CRS. The innermost `crs` member applies."""
    if not isinstance(feature, dict):
        return {_GEOMETRY: feature}, None
    if str(feature.get("type")) in _GEOMETRY_TYPES:  # a bare geometry, whose other members are attributes
        members = {name: feature.pop(name) for name in _GEOMETRY_MEMBERS if name in feature}
        feature = {"geometry": members, "properties": feature}
    record = _flatten_object(feature.get("properties"))
    crs = feature.get("crs")
    if feature.get("id") is not None and record.get("id") is None:
        record["id"] = feature["id"]
    if isinstance(moving := feature.get("temporalGeometry"), dict):
        prisms = _filter_objects(moving.get("prisms")) or [moving]
        crs, *others = {_format_crs(prism.get("crs", moving.get("crs", crs))) for prism in prisms}
        if others:
            raise InputError(f"{file.name} has a feature in several coordinate systems; convert it to one.")
        return record | _join_prisms(prisms), crs
    record[_GEOMETRY] = geometry = feature.get("geometry")
    return record, _format_crs(geometry.pop("crs", crs) if isinstance(geometry, dict) else crs)


def _format_crs(crs: _Json) -> str | None:
    """Return the `crs` member of GeoJSON 2008 or Moving Features as text. A link is read as a name."""
    if not isinstance(crs, dict):
        return str(crs) if crs else None
    properties = _flatten_object(crs.get("properties"))
    return str(
        properties.get("name") or properties.get("href") or f"{crs.get('type')}:{properties.get('code')}"
    )


def _join_prisms(prisms: list[_Object]) -> Record:
    """Return a moving point as a line with a list of times, which is the standard's other encoding."""
    if any(prism.get("type") != "MovingPoint" for prism in prisms):
        return {_DATETIMES: None, _GEOMETRY: {"type": "Polygon"}}  # is rejected as not a line or a point
    vertices, times = (
        [value for prism in prisms if isinstance(prism.get(name), list) for value in prism[name]]
        for name in ("coordinates", "datetimes")
    )
    return {_DATETIMES: times, _GEOMETRY: {"type": "LineString", "coordinates": vertices}}


# Documents whose fixes cannot be found by member names alone.


def _convert_known_schema(document: _Json, context: StagingContext) -> _Json:
    """Return the records of a Google Timeline, or any other supported document unchanged."""
    first = document[0] if isinstance(document, list) and document else document
    members = first.keys() if isinstance(first, dict) else set()
    for format_name, signature in _UNSUPPORTED_MEMBERS.items():
        if members >= signature:
            raise NoPositionsError(
                f"is {format_name}, a format that contra-db does not read; save it as GeoJSON"
            )
    if members & {"semanticSegments", "rawSignals"}:  # from Android
        return _read_timeline(first.get("semanticSegments"), first.get("rawSignals"), context)
    if "startTime" in members and (  # from iOS
        members & {"timelinePath", "visit", "timelineMemory"}
        or str(_get_member(first, "activity", "start")).startswith("geo:")
    ):
        return _read_timeline(document, None, context)
    return document


def _read_timeline(segments: _Json, signals: _Json, context: StagingContext) -> list[_Object]:
    """Return one of Google Timeline's three series. They cover the same hours, so a union would zigzag."""
    segments = _filter_objects(segments)
    positions = _filter_objects([signal.get("position") for signal in _filter_objects(signals)])
    series = {
        "paths": [
            (step.get("point"), step.get("time") or _compute_step_time(segment, step))
            for segment in segments
            for step in _filter_objects(segment.get("timelinePath"))
        ],
        "raw signals": [(position.get("LatLng"), position.get("timestamp")) for position in positions],
        "visits and activities": [fix for segment in segments for fix in _read_endpoints(segment)],
    }
    if not any(series.values()):
        return []
    selected, *others = [name for name, fixes in series.items() if fixes]
    if others:
        context.add_note(f"Google Timeline's {selected} were read, and not its {', '.join(others)}.")
    points, times = zip(*series[selected], strict=True)
    # A point is "47.1°, 7.5°" or "geo:47.1,7.5".
    pairs = [str(point).removeprefix("geo:").replace("°", "").partition(",") for point in points]
    record: _Object = {
        "time": times,
        "lat": [lat for lat, _, _ in pairs],
        "lon": [lon for _, _, lon in pairs],
    }
    if selected == "raw signals":
        record["accuracy"] = [position.get("accuracyMeters") for position in positions]
    return [record]


def _compute_step_time(segment: _Object, step: _Object) -> str:
    """Return the time of a point in a path from iOS."""
    start, minutes = segment.get("startTime"), step.get("durationMinutesOffsetFromStartTime")
    try:
        return (datetime.fromisoformat(str(start)) + timedelta(minutes=float(str(minutes)))).isoformat()
    except ValueError, OverflowError:
        return f"{start} + {minutes}"  # is rejected as an unreadable time


def _read_endpoints(segment: _Object) -> Iterator[tuple[_Json, _Json]]:
    """Yield the point and time at which a visit or an activity starts, and those at which it ends."""
    visit_location = _get_member(segment, "visit", "topCandidate", "placeLocation")
    for endpoint in ("start", "end"):
        if location := visit_location or _get_member(segment, "activity", endpoint):
            yield _get_member(location, "latLng") or location, segment.get(f"{endpoint}Time")

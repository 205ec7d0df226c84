"""KML: a record per placemark that is a track, a line or a fix.

GDAL is not used because it drops the times of a track. Network links are never followed.
"""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import accumulate, chain

from contra_db.ingest.context import ReadOptions
from contra_db.ingest.inference.column_mapping import ORDER_NAMES
from contra_db.ingest.inference.id_columns import OWNER_NAMES, TRIP_NAMES
from contra_db.ingest.inference.known_schemas import normalize_name
from contra_db.ingest.inference.sensor_names import SENSOR_NAMES
from contra_db.ingest.inference.time_columns import TIME_NAMES
from contra_db.ingest.readers.base import SourceFile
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
    list_pauses,
)
from contra_db.ingest.readers.xml import Element, get_text, parse_xml
from contra_db.ingest.source_table import EmptyFileError

_NAME, _FOLDER, _FOLDER_PATH = FormatField("name"), FormatField("folder"), FormatField("folder_path", "track")
_TIMESTAMP = FormatField("timestamp", "time")
_NO_TIME, _NO_TIMESTAMP = (
    FormatField("time"),
    FormatField("timestamp"),
)  # empty, so an attribute may be the time
_FIX_ATTRIBUTES = {*TIME_NAMES, *ORDER_NAMES, *TRIP_NAMES, *OWNER_NAMES}
_LINE_TAGS = {"Track", "MultiTrack", "LineString", "MultiGeometry"}
_DATE_AND_TIME = re.compile(r"\s*\d+[-/.]\w+[-/.]\d+\D{1,2}\d\d?:\d\d")


class KmlReader(RecordReader):
    suffixes = (".kml",)

    @classmethod
    def has_signature(cls, file: SourceFile) -> bool:
        return file.xml_root_tag == "kml"

    def add_file(self, file: SourceFile, file_index: int) -> None:
        root = parse_xml(file, self.context.options.encoding)
        lines, folders, other_count = _read_placemarks(root, self.context.options)
        # Trackers write one recording several times: as a track, as a point per fix, and as an untimed line.
        tracks = [line for line in lines if line[TIME]]
        get_track_positions = cache(lambda: set(_round_positions(tracks)))
        if tracks:
            folders = {
                path: points
                for path, points in folders.items()
                if not _is_copy(points, get_track_positions())
            }
        points = list(chain(*folders.values()))
        if lines and (len(points) < 3 or 2 * len(points) < sum(len(line[LON]) for line in lines)):
            other_count, points = other_count + len(points), []  # they mark the start, the end or photographs
        if len(tracks) < len(lines) and (tracks or points):
            recorded = get_track_positions() | set(_round_positions(points))
            distinct_lines = [line for line in lines if line[TIME] or not _is_copy([line], recorded)]
            if len(distinct_lines) < len(lines):
                self.context.add_note(
                    "KML lines that repeat the positions of a track or of points were left out."
                )
            lines = distinct_lines
        if not (lines or points):
            links = (
                "" if root.find(".//{*}NetworkLink") is None else ", and its network links are not followed"
            )
            raise EmptyFileError(
                f"has no track, line or point with a time{links}; "
                "give a file that holds a track, or name an attribute of its points with `order` or `id`"
            )
        if other_count:
            self.context.add_note("KML places and areas are not fixes, and were left out.")
        if lines:
            self._add_placemarks(file, file_index, lines, TIME, _NO_TIME)
        if points:
            if lines or 1 < len(folders) < len(points):  # a folder for each point does not make tracks
                points = [point | {_FOLDER_PATH: path} for path, group in folders.items() for point in group]
            self._add_placemarks(file, file_index, points, _TIMESTAMP, _NO_TIMESTAMP)

    def _add_placemarks(
        self,
        file: SourceFile,
        file_index: int,
        records: list[Record],
        time: FormatField,
        no_time: FormatField,
    ) -> None:
        """Add all lines or all points. If `time` is None in all, `no_time` replaces it."""
        is_line = time is TIME
        if not any(record[time] for record in records):
            for record in records:
                record[no_time] = record.pop(time)
        group = time in records[0] if is_line else frozenset(records[0])
        self.add_records(file, file_index, enumerate(records, 1), group, has_fixed_schema=is_line)


def _read_placemarks(
    root: Element, options: ReadOptions
) -> tuple[list[Record], dict[str, list[Record]], int]:
    """Return the tracks and lines, the points that may be fixes by folder path, and the count of the rest.

    Tags match in any namespace: KML has had five, and Track is in Google's extension or in KML 2.3.
    """
    lines, folders, other_count = [], {}, 0
    path_counts = Counter[str]()
    named_columns = ",".join(filter(None, (options.id, options.time, options.order))).split(",")
    fix_attributes = _FIX_ATTRIBUTES | set(map(normalize_name, filter(None, named_columns)))
    for container in (root, *root.iter("{*}Document"), *root.iter("{*}Folder")):
        folder_name, points = container.findtext("{*}name"), []
        for placemark in container.iterchildren("{*}Placemark"):
            children = {child.tag.rpartition("}")[2]: child for child in placemark}
            attributes = _read_attributes(children["ExtendedData"]) if "ExtendedData" in children else {}
            record: Record = {_NAME: get_text(children.get("name")), _FOLDER: folder_name, **attributes}
            if not _LINE_TAGS.isdisjoint(children) and (line := _read_line(placemark)):
                lines.append(record | line)
            elif (point := _read_point(children)) and (
                point[_TIMESTAMP] or _is_fix(attributes, fix_attributes)
            ):
                points.append(record | point)
            else:
                other_count += 1
        if points:
            path = _get_folder_path(container)
            path_counts[path] += 1
            folders[path if path_counts[path] == 1 else f"{path}#{path_counts[path]}"] = points
    return lines, folders, other_count


def _get_folder_path(container: Element) -> str:
    """Return the names of the nested folders, such as "monday/Points", without that of the whole document."""
    containers = [container, *container.iterancestors("{*}Folder", "{*}Document")][::-1]
    below_document = containers[containers[0].tag.endswith("Document") :]
    return (
        "/".join(filter(None, (get_text(element.find("{*}name")) for element in below_document))) or "points"
    )


def _is_fix(attributes: Record, fix_attributes: set[str]) -> bool:
    """Return whether a point's attributes give it a time, a sequence number or a trip. A place has none."""
    return any(
        normalize_name(str(name)) in fix_attributes or _DATE_AND_TIME.match(value or "")
        for name, value in attributes.items()
    )


def _is_copy(records: list[Record], recorded: set[tuple[float, float]]) -> bool:
    """Return whether most positions of `records` are in `recorded`."""
    matches = [position in recorded for position in _round_positions(records)]
    return 2 * sum(matches) > len(matches)


def _round_positions(records: list[Record]) -> Iterator[tuple[float, float]]:
    """Yield the positions of lines or points to about a metre, since copies may have fewer decimals."""
    for record in records:
        lon, lat = record[LON], record[LAT]
        for x, y in zip(lon, lat, strict=True) if isinstance(lon, list) else [(lon, lat)]:
            with suppress(TypeError, ValueError):
                yield round(float(x), 5), round(float(y), 5)


def _read_attributes(extended_data: Element) -> Record:
    return {
        name: get_text(_find_child(item, "{*}value") if len(item) else item)
        for item in extended_data.iter("{*}Data", "{*}SimpleData")
        if (name := item.get("name"))
    }


def _read_line(placemark: Element) -> Record | None:
    """Return the placemark's tracks, joined, or else its lines."""
    if tracks := list(placemark.iter("{*}Track")):
        coords = [[coord.text or "" for coord in track.iterchildren("{*}coord")] for track in tracks]
        times = [get_text(when) for track in tracks for when in track.iterchildren("{*}when")]
        vertices, lengths = [coord.replace(",", " ").split() for coord in chain(*coords)], [*map(len, coords)]
        record = {TIME: times or None, **_split_axes(vertices), **_read_arrays(tracks, lengths)}
        if len(tracks) > 1 and get_text(placemark.find(".//{*}interpolate")) not in ("1", "true"):
            record[PAUSES] = list_pauses(lengths)
        return record
    texts = [line.findtext("{*}coordinates", "") for line in placemark.iter("{*}LineString")]
    return {TIME: None, **_split_axes(_parse_coordinates(" ".join(texts)))} if texts else None


def _read_arrays(tracks: list[Element], lengths: list[int]) -> Record:
    """Return the joined arrays of `tracks`, which have `lengths` points. One of another length is ignored."""
    record: Record = {}
    for track, length, end in zip(tracks, lengths, accumulate(lengths), strict=True):
        for array in track.iter("{*}SimpleArrayData"):
            values = [get_text(value) for value in array.iterchildren("{*}value")]
            if (name := array.get("name")) and len(values) == length:
                standard_name = SENSOR_NAMES.get(normalize_name(name), name)
                key = PointField(name if standard_name == HEIGHT.name else standard_name)
                record.setdefault(key, [None] * sum(lengths))[end - length : end] = values
    return record


def _read_point(children: dict[str, Element]) -> Record | None:
    """Return a placemark's point with its time: that of its TimeStamp, or the start of its TimeSpan."""
    vertices = _parse_coordinates(get_text(_find_child(children.get("Point"), "{*}coordinates")) or "")
    if not vertices:
        return None
    time = get_text(
        _find_child(children.get("TimeStamp", children.get("TimeSpan")), "{*}when", "{*}begin", "{*}end")
    )
    return {_TIMESTAMP: time, **dict(zip((LON, LAT, HEIGHT), [*vertices[0], None, None], strict=False))}


def _find_child(parent: Element | None, *tags: str) -> Element | None:
    """Return the first child with one of `tags`. This is several times faster than `find`."""
    return None if parent is None else next(parent.iterchildren(*tags), None)


def _parse_coordinates(text: str) -> list[list[str]]:
    """Split "x,y,z x,y,z". The standard forbids spaces around the commas, but Google Earth accepts them."""
    if re.search(r",\s|\s,", text):
        text = ",".join(map(str.strip, text.split(",")))
    return [vertex.split(",") for vertex in text.split()]


def _split_axes(vertices: list[list[str]]) -> Record:
    has_heights = any(len(vertex) > 2 and vertex[2] != "0" for vertex in vertices)
    return {
        axis: [vertex[index] if len(vertex) > index else None for vertex in vertices]
        for index, axis in enumerate([LON, LAT, HEIGHT] if has_heights else [LON, LAT])
    }

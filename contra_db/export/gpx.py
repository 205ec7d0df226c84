"""Writing trips as GPX 1.1: a track for each trip, and a segment between each two recorded pauses."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import pyarrow as pa

from contra_db.export.attributes import Attribute
from contra_db.export.tables import Formatter, open_atomic
from contra_db.storage.statements import quote_identifier, render_statement

_HEADER = b"""<?xml version="1.0" encoding="UTF-8"?>
<gpx version="1.1" creator="contra-db" xmlns="http://www.topografix.com/GPX/1/1"
     xmlns:gpxtpx="http://www.garmin.com/xmlschemas/TrackPointExtension/v1">
"""
# The kept columns that Garmin's TrackPointExtension has, in the order of its schema: the tag and the type.
_GARMIN_FIELDS = {
    "temperature": ("atemp", "DOUBLE"),
    "heart_rate": ("hr", "UTINYINT"),
    "cadence": ("cad", "UTINYINT"),
}


def write_gpx(chunks: Iterable[pa.Table], attributes: Sequence[Attribute], path: Path) -> None:
    """Write chunks of `export.trips` whose coordinates are WGS 84."""
    formatter, query = Formatter(), _build_query(attributes)
    with open_atomic(path) as file:
        file.write(_HEADER)
        for chunk in chunks:
            file.writelines(formatter.format_lines(chunk, query))
        file.write(b"</gpx>\n")


def _build_query(attributes: Sequence[Attribute]) -> str:
    """Standard elements are for other programs. JSON has the exact values, unless `<ele>` already does."""
    aliases = {attribute.name.lower(): f"v{index}" for index, attribute in enumerate(attributes)}
    in_json = [item for item in attributes if (item.name, item.sql_type) != ("elevation", "DOUBLE")]
    varying = [attribute for attribute in in_json if attribute.list_column]
    members = ", ".join(f"{quote_identifier(item.name)} := {aliases[item.name.lower()]}" for item in varying)
    garmin_elements = [
        f"'<gpxtpx:{tag}>' || gpx_number({aliases[name]})::{sql_type} || '</gpxtpx:{tag}>'"
        for name, (tag, sql_type) in _GARMIN_FIELDS.items()
        if name in aliases
    ]
    return render_statement(
        "export.gpx",
        first_values="".join(f", {quote_identifier(item.name)} := {item.first_column}" for item in in_json),
        fix_values="".join(f", {item.fix_value} AS {aliases[item.name.lower()]}" for item in attributes),
        is_varying=" OR ".join(f"{item.list_column} IS NOT NULL" for item in varying) or "false",
        point_json=f"to_json(struct_pack({members}))::VARCHAR" if varying else "NULL",
        garmin_elements=", ".join(f"try({element})" for element in garmin_elements) or "''",
        elevation=aliases.get("elevation", "NULL"),
    )

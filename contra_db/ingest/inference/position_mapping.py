"""How a table's positions are read, and the mapping for a pair of coordinate columns."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from contra_db.errors import InputError
from contra_db.ingest.inference import known_schemas
from contra_db.ingest.inference.column_resolver import ColumnResolver
from contra_db.ingest.report import format_value
from contra_db.ingest.source_table import Column, SourceTable

_HEMISPHERE_SUFFIX = re.compile(r"\d ?[NS]$")


@dataclass(frozen=True)
class PositionMapping:
    """SQL expressions for the positions: `x` and `y` if a row is a fix, or `points` if it is a trajectory."""

    columns: Mapping[str, Column]  # by role
    is_planar: bool | None = None  # None leaves it to `crs.infer_is_planar`
    crs: str | None = None  # as declared; None also stands for WGS 84
    has_declared_crs: bool = False
    presumes_degrees: bool = False  # by the convention of the format
    x: str = ""
    y: str = ""
    z: str = ""  # the height, or a list of heights beside `points`; empty if the encoding has none
    points: str = ""  # a list of [x, y], or text if `is_polyline`
    is_polyline: bool = False  # an encoded polyline, whose format is inferred after the scan
    intermediates: Sequence[str] = ()  # select items that the expressions refer to
    error_reason: str = "NULL"  # why the row has no position; may refer to `_x`, `_y` or `_points`
    time: Column | None = None  # embedded in the row's point
    time_list: Column | None = None  # embedded in the row's points
    description: str = ""  # for the load report
    notes: tuple[str, ...] = ()

    @property
    def is_trajectory_per_row(self) -> bool:
        return bool(self.points)

    @property
    def column_names(self) -> list[str]:
        return [column.name for column in self.columns.values()]

    def extend_query(self, rows: str) -> str:
        """Add `_x` and `_y`, or `_points`, to the query `rows`. Each intermediate is evaluated once."""
        result = f"{self.points} AS _points" if self.points else f"{self.x} AS _x, {self.y} AS _y"
        for item in (*self.intermediates, result):
            rows = f"SELECT *, {item} FROM ({rows})"
        return rows


def map_axes(resolver: ColumnResolver, x: Column, y: Column, is_planar: bool) -> PositionMapping:
    """Return the mapping for two columns that hold a coordinate, or a list of coordinates, per row."""
    columns = {"x": x, "y": y} if is_planar else {"lon": x, "lat": y}
    text_axes = {alias: axis for alias, axis in (("_x", x), ("_y", y)) if axis.is_text}
    texts = [text for axis in text_axes.values() for text in resolver.profile.sample_column(axis, 1000)]
    if (x.is_list and y.is_list) or (texts and all(text[0] in "[{" for text in texts)):
        lists = [f"parse_list({axis.sql})" if axis.is_text else axis.sql for axis in (x, y)]
        return PositionMapping(columns, is_planar, points=f"zip_axes({lists[0]}, {lists[1]})")
    if is_planar:
        macro = _choose_decimal_macro(texts, resolver.table)
        mapping = PositionMapping(columns, True, x=_build_number_sql(x, macro), y=_build_number_sql(y, macro))
    else:
        mapping = _map_degrees(resolver, x, y)
    if not text_axes:
        return mapping
    is_unparsed = " OR ".join(f"is_unparsed({axis.sql}, {alias})" for alias, axis in text_axes.items())
    return replace(mapping, error_reason=f"CASE WHEN {is_unparsed} THEN 'unreadable position' END")


def _build_number_sql(axis: Column, text_macro: str) -> str:
    return f"{text_macro}({axis.sql})" if axis.is_text else f"TRY_CAST({axis.sql} AS DOUBLE)"


def _map_degrees(resolver: ColumnResolver, lon: Column, lat: Column) -> PositionMapping:
    """Convert from the schema's unit or from NMEA's ddmm.mm, and apply the signs in hemisphere columns."""
    profile, scale = resolver.profile, resolver.schema.units_per_degree
    hemispheres, notes = _find_hemisphere_columns(resolver, lon, lat), list[str]()
    x, y = (_build_number_sql(axis, "parse_degrees") for axis in (lon, lat))
    integers = [_build_number_sql(axis, "parse_grouped_integer") for axis in (lon, lat)]
    exceeds_degrees = f"abs({integers[0]}) + abs({integers[1]}) > 450"
    if scale != 1 and profile.has_row(resolver.table.query, exceeds_degrees):
        x, y = (f"to_signed_int32({value}) / {scale!r}::DOUBLE" for value in integers)
    elif len(hemispheres) == 2 or (
        lat.is_text and any(map(_HEMISPHERE_SUFFIX.search, profile.sample_column(lat, 1000)[:50]))
    ):
        [(is_nmea,)] = profile.run_query("ingest_geometry.is_nmea", x=x, y=y, rows=profile.select_head(1000))
        if is_nmea:
            x, y = f"nmea_to_degrees({x})", f"nmea_to_degrees({y})"
            notes.append(f"{lon.name} and {lat.name} were read as NMEA's degrees and minutes, ddmm.mm.")
    x, y = (
        f"apply_hemisphere({value}, {hemispheres[role].sql})" if role in hemispheres else value
        for value, role in ((x, "east or west"), (y, "north or south"))
    )
    return PositionMapping({"lon": lon, "lat": lat} | hemispheres, False, x=x, y=y, notes=tuple(notes))


def _find_hemisphere_columns(resolver: ColumnResolver, lon: Column, lat: Column) -> dict[str, Column]:
    """Find columns of E or W, and of N or S. One without a known name must directly follow its axis, and
    counts only if the other axis has a hemisphere column too."""
    columns = resolver.table.columns
    named, adjacent = dict[str, Column](), dict[str, Column]()
    for role, axis, names in (
        ("east or west", lon, known_schemas.EAST_OR_WEST),
        ("north or south", lat, known_schemas.NORTH_OR_SOUTH),
    ):
        valid_values = {value for word in role.split(" or ") for value in (word, word[0])}
        known = resolver.find_known(names)
        for column in (*known, *columns[columns.index(axis) + 1 :][:1]):
            if column.is_text and column not in (lon, lat):
                is_valid = [text.lower() in valid_values for text in resolver.profile.sample_column(column)]
                if 2 * sum(is_valid) > len(is_valid):
                    (named if column in known else adjacent).setdefault(role, column)
    return both if len(both := adjacent | named) == 2 else named


def _choose_decimal_macro(texts: list[str], table: SourceTable) -> str:
    """Return the macro that parses planar coordinates like `texts`. Both 1,234 and 1.234 are ambiguous."""
    if not (with_comma := [text for text in texts if "," in text]):
        if any(re.fullmatch(r"-?\d{1,3}(\.\d{3}){2,}", text) for text in texts):
            return "parse_comma_decimal"
        return "parse_number" if table.separator == ";" else "parse_point_decimal"
    for text in texts:
        if (separators := re.findall("[.,]", text)) and not re.fullmatch(r"[-+]?[1-9]\d{0,2}[.,]\d{3}", text):
            # The last separator marks decimals if it occurs once, and thousands otherwise.
            has_decimal_comma = (separators[-1] == ",") == (separators.count(separators[-1]) == 1)
            return "parse_comma_decimal" if has_decimal_comma else "parse_point_decimal"
    if table.separator == ";":
        return "parse_comma_decimal"
    raise InputError(
        f"{table.label} has coordinates such as {format_value(with_comma[0])}, "
        "where the comma could mark thousands or decimals; save it with decimal points only."
    )

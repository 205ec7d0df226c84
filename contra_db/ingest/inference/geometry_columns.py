"""Selects a table's position columns, and maps a geometry column in any encoding to coordinates."""

import re
from dataclasses import replace

from duckdb.sqltypes import DuckDBPyType

from contra_db.errors import InputError
from contra_db.ingest.context import ReadOptions
from contra_db.ingest.inference import known_schemas
from contra_db.ingest.inference.column_names import Header, split_format
from contra_db.ingest.inference.column_resolver import ColumnResolver
from contra_db.ingest.inference.known_schemas import GEOMETRIES, UNAMBIGUOUS_GEOMETRIES, normalize_name
from contra_db.ingest.inference.position_mapping import PositionMapping, map_axes
from contra_db.ingest.inference.time_columns import TIME_NAMES
from contra_db.ingest.report import format_value
from contra_db.ingest.source_table import GEOJSON_DEFAULT_CRS, Column, NoPositionsError, SourceTable
lazy from contra_db.geometry import crs as crs_module

_NUMBER = r"[-+]?[\d.]+(?:[eE][-+]?\d+)?"
_WKT = r"(?i)(SRID=\d+;)?\s*(MULTI|POINT|LINESTRING|POLYGON|GEOMETRYCOLLECTION)[A-Z\s]*(\(|EMPTY)"
_HEX_WKB = r"(?i)(\\x)?0[01][0-9a-f]{16,}$"
_PAIR = rf"[\[(]? *{_NUMBER}( *[,; ] *{_NUMBER}){{1,2}} *[\])]?$|-?\d+,\d+ *[,; ] *-?\d+,\d+$"
_DEGREES = r"\(?-?\d\d?[.,]\d{3}"
_POINT_LIST = r"[\[({]\s*[\[\](){}]"
# Words and "[]" are valid polylines too. The lookahead excludes them: their first point is next to (0, 0).
_POLYLINE = r"(?=.{,4}[_-~]{2})(?:[_-~]{0,6}+[?-^]){2,}+$"
_WGS84 = re.compile(r"(urn:ogc:def:crs:)?(OGC:(1\.3:|:)?CRS84|EPSG::?4326)", re.IGNORECASE)
_LAST_ORDINATES = "list_transform({}, lambda point: point[3:][-1])"  # of points that have three or more


def infer_positions(resolver: ColumnResolver, has_time_list: bool) -> PositionMapping:
    """Return the position mapping, with a note if it leaves a declared CRS unused."""
    mapping, table = _select_positions(resolver, has_time_list), resolver.table
    is_geographic = mapping.is_planar is False or mapping.presumes_degrees
    if (sentinel := resolver.schema.missing_longitude) and is_geographic and not mapping.points:
        reason = f"CASE WHEN _x = {sentinel} THEN 'out of range' ELSE {mapping.error_reason} END"
        mapping = replace(mapping, error_reason=reason)
    declared = {table.crs, *map(_get_declared_crs, table.columns)} - {GEOJSON_DEFAULT_CRS}
    is_relevant = any(crs and not (is_geographic and _WGS84.fullmatch(crs)) for crs in declared)
    if not is_relevant or mapping.has_declared_crs:
        return mapping
    names = " and ".join(mapping.column_names)
    note = f"The source declares a coordinate system that does not apply to {names}, so it was not used."
    return replace(mapping, notes=(*mapping.notes, note))


def _select_positions(resolver: ColumnResolver, has_time_list: bool) -> PositionMapping:
    table, options, header = resolver.table, resolver.options, resolver.header
    if options.geometry:
        column = table.columns[header.require_column(split_format(options.geometry)[0], "geometry")]
        return _GeometryMapper(resolver, column, has_time_list).require_mapping()
    if "lon" in table.declared and not options.has_axis_columns:
        return _map_declared_axes(resolver)
    columns = [] if options.has_axis_columns else _list_geometry_candidates(table)
    candidates = [_GeometryMapper(resolver, column, has_time_list) for column in columns]
    for candidate in candidates:
        if candidate.is_declared and resolver.profile.has_row(table.query, f"{candidate.column.sql} NOTNULL"):
            return candidate.require_mapping()

    axes = header.find_axes(options)
    # An undeclared point ranks below columns called `lon` and `lat`, but above names such as `dest_lon`.
    has_known_axes = axes and (axes.is_planar or header.find_by_names(known_schemas.LATITUDES))
    for candidate in candidates:
        if not candidate.is_declared and (candidate.is_unambiguous or not axes):
            mapping = candidate.infer_mapping()
            if mapping and (mapping.points or mapping.has_declared_crs or not has_known_axes):
                return mapping
    if axes:
        mapping = map_axes(resolver, table.columns[axes.x], table.columns[axes.y], axes.is_planar)
        if axes.is_planar and resolver.schema.may_hold_degrees:
            crs = table.crs or next(filter(None, map(_get_declared_crs, table.columns)), None)
            return _apply_crs(resolver, mapping, crs)
        has_table_crs = axes.is_planar and "geometry" not in table.declared
        return _apply_crs(resolver, mapping, table.crs if has_table_crs else None)
    for candidate in candidates:
        if candidate.is_unambiguous:
            return candidate.require_mapping()
    raise NoPositionsError(header.describe_missing_positions(options))


def _map_declared_axes(resolver: ColumnResolver) -> PositionMapping:
    declared = resolver.table.declared
    mapping = map_axes(resolver, declared["lon"], declared["lat"], is_planar=False)
    macro = "parse_heights" if mapping.points else "parse_height"
    return replace(mapping, z=f"{macro}({declared['elevation'].sql})") if "elevation" in declared else mapping


def _list_geometry_candidates(table: SourceTable) -> list[Column]:
    """Return the columns that may be a geometry, in decreasing order of priority."""
    named = [column for column in table.columns if normalize_name(column.name) in GEOMETRIES]
    named.sort(key=lambda column: GEOMETRIES.index(normalize_name(column.name)))
    others = [column for column in table.columns if column.is_nested or column.crs is not None]
    columns = filter(None, (table.declared.get("geometry"), *named, *others))
    return list({column.sql: column for column in columns}.values())


def _get_declared_crs(column: Column) -> str | None:
    """Return the CRS from the source's metadata, or else from the DuckDB type GEOMETRY('...')."""
    if column.crs is not None or column.type.id != "geometry":
        return column.crs
    match = re.fullmatch(r"GEOMETRY\('(.*)'\)", str(column.type), re.DOTALL)
    return match[1].replace("''", "'") if match else None


def _apply_crs(resolver: ColumnResolver, mapping: PositionMapping, crs: str | None) -> PositionMapping:
    """Return `mapping` in the CRS that the source declares. An unusable one needs the option `planar`."""
    if not crs or crs == GEOJSON_DEFAULT_CRS:
        return mapping
    mapping = replace(mapping, has_declared_crs=True)
    if _WGS84.fullmatch(crs):  # avoids importing pyproj
        return replace(mapping, is_planar=False, crs=None)
    try:
        system = crs_module.parse_crs(crs, resolver.table.label)
    except InputError as error:
        if resolver.collection_crs:
            raise
        if not resolver.is_planar_explicit:
            raise InputError(f"{str(error)[:-1]}, or give `planar=True` or `planar=False`.") from None
        note = f"The coordinate system of {resolver.table.label} cannot be used, so `planar` replaces it."
        return replace(mapping, notes=(note,))
    return mapping if system.planar is None else replace(mapping, is_planar=system.planar, crs=system.crs)


class _GeometryMapper:
    """Infers the encoding of one candidate geometry column."""

    def __init__(self, resolver: ColumnResolver, column: Column, has_time_list: bool) -> None:
        self.resolver, self.profile, self.column = resolver, resolver.profile, column
        self.has_time_list = has_time_list
        self.name = normalize_name(column.name)
        is_primary = column == resolver.table.declared.get("geometry")
        self.is_declared = is_primary or column.crs is not None or column.type.id == "geometry"
        self.is_unambiguous = self.is_declared or self.name in UNAMBIGUOUS_GEOMETRIES

    def require_mapping(self) -> PositionMapping:
        if mapping := self.infer_mapping():
            return mapping
        texts = self.profile.sample_column(self.column)
        content = f"holds {format_value(texts[0])}" if texts else "is empty"
        raise NoPositionsError(
            f"has a column {self.column.name} that {content}, and not WKT, WKB, GeoJSON or a list of points; "
            "name the positions with `geometry`, or with `lon` and `lat`"
        )

    def infer_mapping(self) -> PositionMapping | None:
        """Return the mapping for a column of points or lines, or None if it holds neither."""
        column, crs = self.column, _get_declared_crs(self.column)
        presumes_degrees = self.resolver.schema.is_in_degrees or crs == GEOJSON_DEFAULT_CRS
        mapping = PositionMapping({"geometry": column}, presumes_degrees=presumes_degrees)
        mapping = _apply_crs(self.resolver, mapping, crs)
        if column.type.id == "geometry":
            return self._map_shapes(mapping, column.sql)
        if column.type.id == "blob":
            if not crs:
                mapping = self._apply_embedded_crs(mapping, f"get_hex_srid(hex({column.sql}[:9]))")
            return self._map_shapes(mapping, f"parse_wkb({column.sql})")
        if column.is_polygon:
            return replace(mapping, points="NULL::DOUBLE[][]", error_reason="'not a line or a point'")
        if column.is_nested:
            return self._map_nested(mapping)
        return self._map_text(mapping) if column.is_text else None

    def _map_text(self, mapping: PositionMapping) -> PositionMapping | None:
        sql, options, texts = (
            self.column.sql,
            self.resolver.options,
            self.profile.sample_column(self.column, 20),
        )

        def is_mostly(pattern: str) -> bool:
            return 2 * sum(bool(re.match(pattern, text, re.DOTALL)) for text in texts) >= len(texts) > 0

        has_format = split_format(options.geometry or "")[1] is not None
        if has_format or ((options.geometry or self.is_unambiguous) and is_mostly(_POLYLINE)):
            return replace(mapping, is_planar=False, points=sql, is_polyline=True)
        unparsed = f"CASE WHEN is_unparsed({sql}, {{}}) THEN 'unreadable position' END"
        if is_mostly(_POINT_LIST):
            mapping = replace(mapping, points=f"parse_points({sql})", error_reason=unparsed.format("_points"))
            return self._apply_axis_order(self._add_times(mapping, _LAST_ORDINATES.format(mapping.points)))
        if is_mostly(r"\{"):
            if not self.is_declared:
                mapping = self._apply_embedded_crs(mapping, f"get_geojson_crs({sql})")
            return self._map_shapes(mapping, None)
        for pattern, parser, srid in ((_WKT, "wkt", "wkt"), (_HEX_WKB, "hex_wkb", "hex")):
            if is_mostly(pattern):
                mapping = self._apply_embedded_crs(mapping, f"get_{srid}_srid({sql})")
                return self._map_shapes(mapping, f"parse_{parser}({sql})")
        if not is_mostly(_PAIR):
            return None
        pair, reason = f"parse_pair({sql}) AS _pair", unparsed.format("_x + _y")
        mapping = replace(mapping, x="_pair[1]", y="_pair[2]", intermediates=[pair], error_reason=reason)
        # By convention a bare pair starts with the latitude, as on maps. A bracketed pair follows GeoJSON.
        is_latitude_first = texts[0][0] != "[" and (not options.planar or is_mostly(_DEGREES))
        return self._apply_axis_order(mapping, is_latitude_first)

    def _map_shapes(self, mapping: PositionMapping, geometry_sql: str | None) -> PositionMapping:
        """A column of points only is a fix per row. If it has any line, each row is a trajectory.

        `geometry_sql` converts the column to GEOMETRY. It is None if the column holds GeoJSON.
        """
        sql, profile = self.column.sql, self.profile
        geojson = f"ST_AsGeoJSON({geometry_sql})" if geometry_sql else sql
        is_line = f"is_line({geojson})"
        last_ordinates = _LAST_ORDINATES.format(f"get_shape_points({geojson}, get_shape_type({geojson}))")
        if geometry_sql:
            # vertex_extract returns an x only for a point, and is much faster than a conversion to GeoJSON.
            is_line = f"CASE WHEN vertex_extract({geometry_sql}, 'x') IS NULL THEN {is_line} END"
            last_ordinates = f"get_m_values({geometry_sql})"
        scopes = profile.select_head(1), profile.table.query  # the first row often decides
        has_lines = self.has_time_list or any(profile.has_row(rows, is_line) for rows in scopes)
        if geometry_sql and not has_lines:
            intermediates = [f"{geometry_sql} AS _point"]
            reason = f"CASE WHEN _x IS NULL THEN get_point_error({sql}, _point) END"
            x, y = "get_ordinate(_point, 'x', 1)", "get_ordinate(_point, 'y', 2)"
            z = "get_point_height(_point)"
        else:
            macro = "get_exported_points" if self.resolver.schema.is_export else "get_shape_points"
            intermediates = [f"{geojson} AS _shape", "get_shape_type(_shape) AS _type"]
            intermediates.append(f"{macro}(_shape, _type) AS _vertices")
            reason, x, y = f"get_shape_error({sql}, _type, _vertices)", "_vertices[1][1]", "_vertices[1][2]"
            z = "get_heights(_vertices)" if has_lines else "parse_height(_vertices[1][3])"
        mapping = replace(mapping, z=z, intermediates=intermediates, error_reason=reason)
        mapping = replace(mapping, points="_vertices") if has_lines else replace(mapping, x=x, y=y)
        return self._apply_axis_order(self._add_times(mapping, last_ordinates))

    def _map_nested(self, mapping: PositionMapping) -> PositionMapping | None:
        """Map GeoArrow and similar types, in which a point is a struct or a list of numbers."""
        element, depth = self.column, 0  # `depth` counts the lists around a point
        while element.is_list:
            element, depth = element.get_element(), depth + 1
        is_struct = element.type.id == "struct"
        depth -= not is_struct
        if depth > 2 or not (is_struct or element.is_number):
            return None
        sql = f"flatten({self.column.sql})" if depth == 2 else self.column.sql
        if not is_struct:
            if self.is_declared:  # in a plain list, a third number could be anything
                z = f"get_heights({sql}::DOUBLE[][])" if depth else f"parse_height({sql}[3])"
                mapping = replace(mapping, z=z)
            if depth:
                return self._apply_axis_order(replace(mapping, points=f"{sql}::DOUBLE[][]"))
            mapping = replace(mapping, x=f"{sql}[1]::DOUBLE", y=f"{sql}[2]::DOUBLE")
            return self._apply_axis_order(mapping) if self.is_declared or self.name in GEOMETRIES else None
        fields = element.type.children
        header = Header([name for name, _ in fields])
        if (axes := header.find_axes(ReadOptions())) is None:
            return None
        point = "point" if depth else sql
        x, y = (f"TRY_CAST(struct_extract_at({point}, {index + 1}) AS DOUBLE)" for index in (axes.x, axes.y))
        if not axes.is_planar and mapping.is_planar is None:
            mapping = replace(mapping, is_planar=False)
        for index in header.find_by_names(["z"]):
            z = f"parse_height(struct_extract_at({point}, {index + 1}))"
            mapping = replace(mapping, z=f"list_transform({sql}, lambda point: {z})" if depth else z)
        if not depth:
            return replace(mapping, x=x, y=y)
        for index in header.find_by_names(TIME_NAMES)[:1]:
            name, dtype = f"{self.column.name}.{fields[index][0]}", DuckDBPyType(f"{fields[index][1]}[]")
            times = f"list_transform({sql}, lambda point: struct_extract_at(point, {index + 1}))"
            mapping = replace(mapping, time_list=Column(name, times, dtype))
        return replace(mapping, points=f"list_transform({sql}, lambda point: [{x}, {y}])")

    def _add_times(self, mapping: PositionMapping, ordinates: str) -> PositionMapping:
        """Use each vertex's last ordinate if it is a Unix time, as in LINESTRING M and kepler.gl's trips."""
        if not self.profile.has_row(self.profile.select_head(200), f"is_recent_epoch(({ordinates})[1])"):
            return mapping
        name, times = f"the last number of each point in {self.column.name}", f"get_vertex_times({ordinates})"
        if mapping.points:
            return replace(mapping, time_list=Column(name, times, DuckDBPyType("DOUBLE[]")))
        return replace(mapping, time=Column(name, f"{times}[1]", DuckDBPyType("DOUBLE")))

    def _apply_axis_order(self, mapping: PositionMapping, is_latitude_first: bool = False) -> PositionMapping:
        """Take the axis order from a name such as `lat_lon`. A declared geometry always starts with x."""
        if self.is_declared or mapping.has_declared_crs:
            return mapping
        if self.name in (*known_schemas.LATITUDE_FIRST, *known_schemas.LONGITUDE_FIRST):
            is_latitude_first = self.name in known_schemas.LATITUDE_FIRST
            mapping = replace(mapping, is_planar=self.name == "xy")
        if not is_latitude_first:
            return mapping
        points = mapping.points and f"list_transform({mapping.points}, lambda point: [point[2], point[1]])"
        x, y = mapping.y, mapping.x
        return replace(mapping, x=x, y=y, points=points, is_planar=False, description="latitude first")

    def _apply_embedded_crs(self, mapping: PositionMapping, crs_sql: str) -> PositionMapping:
        """Apply the SRID or CRS name that PostGIS writes into each value, and that `crs_sql` extracts."""
        profile = self.profile
        if not profile.has_row(profile.select_head(1000), f"{crs_sql} IS NOT NULL"):
            return mapping
        rows = profile.run_query("ingest_geometry.embedded_crs", crs=crs_sql, rows=profile.table.query)
        if len(rows) > 1:
            raise InputError(
                f"{profile.table.label} mixes the coordinate systems {rows[0][0]:.60} and {rows[1][0]:.60}; "
                "put each in a file of its own, or convert them to one with ST_Transform."
            )
        name = rows[0][0] if rows else ""
        return _apply_crs(self.resolver, mapping, f"EPSG:{name}" if name.isdigit() else name)

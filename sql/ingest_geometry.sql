-- Parsing and checking of coordinates, on a load's private connection.

-- name: macros
-- Each macro tries the common case first: coalesce and CASE evaluate later branches only for the remaining rows.

------ Numbers

-- Removes spaces and apostrophes between thousands, and converts to ASCII digits with a leading minus sign.
CREATE MACRO normalize_digits(cell) AS regexp_replace(
    translate(regexp_replace(cell, '[\s\pZ''’]', '', 'g'), '−－．０１２３４５６７８９', '--.0123456789'),
    '^\((.+)\)$|^(.+)-$', '-\1\2');

-- A point or a comma is the decimal separator.
CREATE MACRO parse_number(cell) AS coalesce(
    TRY_CAST(cell AS DOUBLE), TRY_CAST(replace(cell, ',', '.') AS DOUBLE), TRY_CAST(replace(normalize_digits(cell), ',', '.') AS DOUBLE));

-- Commas may separate thousands.
CREATE MACRO parse_point_decimal(cell) AS coalesce(
    TRY_CAST(cell AS DOUBLE),
    CASE WHEN regexp_full_match(normalize_digits(cell), '[-+]?\d{1,3}(,\d{2,3})*,\d{3}(\.\d*)?')
        THEN TRY_CAST(replace(normalize_digits(cell), ',', '') AS DOUBLE) ELSE parse_number(cell) END);

-- Points may separate thousands.
CREATE MACRO parse_comma_decimal(cell) AS CASE
    WHEN contains(cell, '.') AND regexp_full_match(normalize_digits(cell), '[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?')
        THEN parse_number(replace(cell, '.', ''))
    ELSE parse_number(cell)
END;

-- Decimal degrees from the parts of 94.8W, N 48.1 and 48°06'30"N.
CREATE MACRO combine_sexagesimal(part) AS
    CASE WHEN part.prefix || part.suffix IN ('S', 'W') OR part.sign = '-' THEN -1 ELSE 1 END
    * (TRY_CAST(part.d AS DOUBLE) + coalesce(TRY_CAST(part.m AS DOUBLE), 0) / 60 + coalesce(TRY_CAST(part.s AS DOUBLE), 0) / 3600);

CREATE MACRO parse_degrees(cell) AS coalesce(
    TRY_CAST(cell AS DOUBLE),
    TRY_CAST(replace(cell, ',', '.') AS DOUBLE),
    [combine_sexagesimal(part) FOR part IN [regexp_extract(
        upper(replace(replace(clean_cell(cell), ',', '.'), '−', '-')),
        '^([NSEW]?) *([-+]?)([\d.]+) *(?:[°º: ] *(?:([0-5]?\d(?:\.\d+)?) *(?:[''′’: ] *(?:([0-5]?\d(?:\.\d+)?) *(?:["″”]|'''')?)?)?)?)? *([NSEW]?)$',
        ['prefix', 'sign', 'd', 'm', 's', 'suffix'])]][1],
    CASE WHEN NOT contains(trim(cell), ' ') THEN parse_number(cell) END);

CREATE MACRO parse_grouped_integer(cell) AS coalesce(
    TRY_CAST(cell AS DOUBLE), CASE WHEN contains(cell, '.') THEN parse_comma_decimal(cell) ELSE parse_point_decimal(cell) END);

-- Some programs write a negative 32-bit integer as unsigned.
CREATE MACRO to_signed_int32(value) AS CASE WHEN value >= 2147483648 THEN value - 4294967296 ELSE value END;

-- 4730.5 is 47 degrees and 30.5 minutes.
CREATE MACRO nmea_to_degrees(value) AS [CASE WHEN abs(v % 100) < 60 THEN trunc(v / 100) + v % 100 / 60 END FOR v IN [value]][1];

CREATE MACRO is_nmea_range(x, y) AS abs(x) <= 18000 AND abs(y) <= 9000 AND abs(x % 100) < 60 AND abs(y % 100) < 60;

CREATE MACRO apply_hemisphere(value, hemisphere) AS CASE
    WHEN upper(trim(hemisphere))[1] IN ('S', 'W') THEN -abs(value)
    WHEN upper(trim(hemisphere))[1] IN ('N', 'E') OR value < 0 THEN value
END;

------ Lists and shapes

CREATE MACRO parse_list(cell) AS coalesce(
    CASE WHEN starts_with(cell, '[[') THEN flatten(try(from_json(cell, '[["VARCHAR"]]'))) ELSE try(from_json(cell, '["VARCHAR"]')) END,
    TRY_CAST(translate(cell, '{}', '[]') AS VARCHAR[]));

CREATE MACRO parse_bracketed_list(cell) AS CASE WHEN starts_with(cell, '[') THEN parse_list(cell) END;

CREATE MACRO match_vertices(items, points) AS CASE WHEN len(items) = len(points) THEN items END;

-- For each of `point_count` vertices up to the last pause, whether the step that ends at it is in the list `steps`.
CREATE MACRO expand_pauses(steps, point_count) AS [
    [false] || flatten(list_transform(valid, lambda step, i: repeat([false], step - coalesce(valid[i - 1], -1) - 1) || [true]))
    FOR valid IN [list_sort(list_distinct([step FOR step IN TRY_CAST(steps AS BIGINT[]) IF step BETWEEN 0 AND point_count - 2]))]][1];

-- Devices write 0 or -1 for an unknown accuracy.
CREATE MACRO scale_accuracy(value, factor) AS CASE WHEN value > 0 AND value < 1e9 THEN value::DOUBLE * factor END;
CREATE MACRO parse_accuracy(cell, factor) AS scale_accuracy(parse_number(cell), factor);

-- A larger third ordinate is a time; see `get_vertex_times`.
CREATE MACRO parse_height(cell) AS CASE WHEN abs(TRY_CAST(cell AS DOUBLE)) <= 1e8 THEN TRY_CAST(cell AS DOUBLE) END;
CREATE MACRO parse_heights(cell) AS [parse_height(text) FOR text IN parse_list(cell)];

CREATE MACRO get_heights(points) AS CASE WHEN len(flatten(points)) > 2 * len(points)
    THEN [parse_height(point[3]) FOR point IN points] END;

CREATE MACRO zip_axes(xs, ys) AS
    list_transform(list_zip(xs, ys), lambda point: [TRY_CAST(point[1] AS DOUBLE), TRY_CAST(point[2] AS DOUBLE)]);

CREATE MACRO parse_pair(cell) AS list_transform(
    regexp_extract_all(
        CASE WHEN regexp_full_match(cell, ' *-?\d+,\d+ *[,; ] *-?\d+,\d+ *')
            THEN regexp_replace(cell, '(\d+),(\d+)', '\1.\2', 'g') ELSE cell END,
        '[^\[\](),; ]+'),
    lambda number: TRY_CAST(number AS DOUBLE));

-- The JSON parser is several times faster than a cast, which is needed for (1, 2) and {1, 2}.
CREATE MACRO parse_points(cell) AS coalesce(
    try(from_json(cell, '[["DOUBLE"]]')), TRY_CAST(translate(cell, '(){}', '[][]') AS DOUBLE[][]));

-- PostGIS omits the Z that the standard requires before three ordinates, and the space before an M.
CREATE MACRO parse_wkt(cell) AS coalesce(
    TRY_CAST(cell AS GEOMETRY),
    [coalesce(
        TRY_CAST(regexp_replace(text, '(?i)(POINT|STRING)(Z?M|Z)', '\1 \2') AS GEOMETRY),
        TRY_CAST(regexp_replace(text, '\(', ' Z (') AS GEOMETRY),
        TRY_CAST(regexp_replace(text, '\(', ' ZM (') AS GEOMETRY))
     FOR text IN [trim(replace(cell, chr(160), ' '))]][1]);
CREATE MACRO parse_wkb(bytes) AS try(ST_GeomFromWKB(bytes));
CREATE MACRO parse_hex_wkb(cell) AS try(ST_GeomFromWKB(unhex(ltrim(trim(cell), '\x'))));

CREATE MACRO get_wkt_srid(cell) AS TRY_CAST(regexp_extract(cell, '(?i)^\s*SRID=(\d+);', 1) AS BIGINT);

-- A byte for the byte order, four for the type with the flag 0x20000000, and then four for the SRID.
CREATE MACRO get_hex_srid(cell) AS TRY_CAST('0x' || CASE
    WHEN regexp_matches(cell, '(?i)^ *(\\x)?01.{6}[26AE]0')
        THEN regexp_replace(ltrim(cell, ' \x')[11:18], '(..)(..)(..)(..)', '\4\3\2\1')
    WHEN regexp_matches(cell, '(?i)^ *(\\x)?00[26AE]0') THEN ltrim(cell, ' \x')[11:18] END AS BIGINT);

CREATE MACRO get_geojson_crs(cell) AS CASE WHEN contains(cell, '"crs"') THEN try(cell ->> '$.crs.properties.name') END;

-- The last ordinates of a line's vertices, if they are times. In other lines of the table they may be elevations.
CREATE MACRO get_vertex_times(ordinates) AS [CASE WHEN list_max(times) > 1e8 THEN times END FOR times IN [ordinates]][1];

-- The M ordinate of each vertex, which the conversion to GeoJSON would drop.
CREATE MACRO get_m_values(shape) AS CASE WHEN regexp_matches(shape::VARCHAR, '^\w+ Z?M')
    THEN regexp_extract_all(shape::VARCHAR, '([^ ,()]+)[,)]', 1)::DOUBLE[] END;

CREATE MACRO get_shape_type(shape) AS try(shape ->> 'type');

CREATE MACRO get_shape_points(shape, type) AS CASE
    WHEN type IN ('LineString', 'MultiPoint') THEN from_json(shape, '{"coordinates": [["DOUBLE"]]}').coordinates
    WHEN type = 'MultiLineString' THEN flatten(from_json(shape, '{"coordinates": [[["DOUBLE"]]]}').coordinates)
    WHEN type = 'Point' THEN list_filter([from_json(shape, '{"coordinates": ["DOUBLE"]}').coordinates], lambda p: len(p) > 0)
END;

-- A GIS may save each point of a layer as a MultiPoint with one member.
CREATE MACRO is_line(shape) AS CASE get_shape_type(shape)
    WHEN 'MultiPoint' THEN len(get_shape_points(shape, 'MultiPoint')) > 1
    ELSE get_shape_type(shape) IN ('LineString', 'MultiLineString')
END;

CREATE MACRO get_ordinate(shape, name, axis) AS coalesce(
    vertex_extract(shape, name), get_shape_points(ST_AsGeoJSON(shape), get_shape_type(ST_AsGeoJSON(shape)))[1][axis]);

-- As `get_ordinate`, but a point without a height takes the fast path too.
CREATE MACRO get_point_height(shape) AS CASE
    WHEN vertex_extract(shape, 'z') IS NOT NULL OR vertex_extract(shape, 'x') IS NULL THEN parse_height(get_ordinate(shape, 'z', 3))
END;

-- An export splits a line at the antimeridian, and adds a vertex on each side. Those vertices are not fixes.
CREATE MACRO is_antimeridian_split(head, tail) AS
    coalesce(abs(head[-1][1]) = 180 AND tail[1][1:2] = [-head[-1][1], head[-1][2]], false);

CREATE MACRO merge_split_lines(parts) AS flatten(list_transform(parts, lambda part, i:
    part[1 + (i > 1 AND is_antimeridian_split(parts[i - 1], part))::INTEGER : len(part) - is_antimeridian_split(part, parts[i + 1])::INTEGER]));

CREATE MACRO get_exported_points(shape, type) AS CASE
    WHEN type = 'MultiLineString'
        THEN [merge_split_lines(parts) FOR parts IN [from_json(shape, '{"coordinates": [[["DOUBLE"]]]}').coordinates]][1]
    ELSE get_shape_points(shape, type)
END;

CREATE MACRO get_shape_error(cell, type, points) AS CASE
    WHEN points IS NOT NULL THEN NULL
    WHEN type IN ('Polygon', 'MultiPolygon', 'GeometryCollection') THEN 'not a line or a point'
    WHEN nullif_missing(cell::VARCHAR) IS NOT NULL THEN 'unreadable position'
END;

-- Why a value in a column of points has no x. NULL for an empty point, which counts as missing.
CREATE MACRO get_point_error(cell, shape) AS
    [get_shape_error(cell, get_shape_type(json), get_shape_points(json, get_shape_type(json))) FOR json IN [ST_AsGeoJSON(shape)]][1];

-- Why a fix at (x, y) is invalid, or NULL.
CREATE MACRO get_position_error(x, y, planar, planar_limit) AS CASE
    WHEN x IS NULL OR y IS NULL OR isnan(x) OR isnan(y) THEN 'missing'
    WHEN planar AND (abs(x) > planar_limit OR abs(y) > planar_limit) THEN 'out of range'
    WHEN NOT planar AND (abs(y) > 90 OR x NOT BETWEEN -180 AND 360) THEN 'out of range'
    WHEN NOT planar AND x = 0 AND y = 0 THEN 'at (0, 0)'
END;

-- name: embedded_crs
-- The SRID 0 means "unknown".
SELECT DISTINCT ({{crs}})::VARCHAR AS name FROM ({{rows}}) WHERE name <> '0' ORDER BY name;

-- name: decode_polylines
-- `function` returns the latitude, the longitude and, with three `dimensions`, the height of each point as one flat list.
SELECT * EXCLUDE (decoded) REPLACE (
    list_transform(range(1, len(decoded), {{dimensions}}), lambda i: [decoded[i + 1], decoded[i]]) AS _points,
    coalesce(_problem, CASE WHEN is_unparsed(scanned._points, decoded[1]) THEN 'unreadable position' END) AS _problem),
    CASE WHEN {{dimensions}} = 3 THEN decoded[3:-1:3] END AS _z
FROM (SELECT *, {{function}}(_points) AS decoded FROM {{table}}) AS scanned;

-- name: first_fixes
-- Enough fixes to show what kind of coordinates a source holds.
SELECT _file, _x, _y FROM ({{rows}}) WHERE isfinite(_x) AND isfinite(_y) LIMIT 100000;

-- name: degree_evidence
-- The columns are the fields of `_DegreeEvidence` in ingest/inference/crs.py.
SELECT coalesce(avg(is_invalid::INTEGER), 0) AS invalid_fraction,
    coalesce(invalid_fraction < 0.5 AND bool_or(has_3_decimals) AND quantile_disc(step, 0.75) FILTER (NOT is_invalid) < 0.1, false),
    coalesce(invalid_fraction = 0 AND bool_or(has_fraction), false),
    coalesce(avg(is_off_origin::INTEGER) >= 0.9 AND bool_or(has_4_decimals) AND quantile_disc(nullif(step, 0), 0.5) < 0.005, false)
FROM (
    SELECT abs(_y) > 90 OR _x NOT BETWEEN -180 AND 360 OR (_x = 0 AND _y = 0) AS is_invalid,
        greatest(abs(_x), abs(_y)) BETWEEN 5 AND 180 AND least(abs(_x), abs(_y)) <= 90 AS is_off_origin,
        _x <> round(_x) AND _y <> round(_y) AS has_fraction,
        _x <> round(_x, 2) OR _y <> round(_y, 2) AS has_3_decimals,
        _x <> round(_x, 3) AND _y <> round(_y, 3) AS has_4_decimals,
        least(abs(_x - lag(_x) OVER ()) + abs(_y - lag(_y) OVER ()), abs(_x - lead(_x) OVER ()) + abs(_y - lead(_y) OVER ())) AS step
    FROM ({{rows}}));

-- name: latitude_statistics
-- The fraction of latitudes beyond 90, except AIS's "not available"; the maximum; whether all are integers;
-- and whether all are in NMEA's range.
SELECT avg((abs(_y) > 90 AND (_x, _y) <> (181, 91))::INTEGER), max(abs(_y)), bool_and(_y = round(_y)),
    bool_and(is_nmea_range(_x, _y))
FROM ({{rows}}) WHERE isfinite(_y);

-- name: is_nmea
-- Whether most positions are too large for degrees, and valid as degrees and minutes.
SELECT avg(((abs(y) > 90 OR abs(x) > 360) AND is_nmea_range(x, y))::INTEGER) > 0.5
FROM (SELECT {{x}} AS x, {{y}} AS y FROM ({{rows}})) WHERE x <> 0;

-- name: swapped_file
-- A file in which nearly all latitudes are invalid, but would be valid longitudes.
-- A file of fewer than 5 fixes counts only if that also holds for the whole table.
SELECT _file, example FROM (
    SELECT _file, count(*) AS fix_count, count(*) FILTER (is_swapped) AS swapped_count, max(_y) FILTER (is_swapped) AS example
    FROM (
        SELECT _file, _y, abs(_y) > 90 AND _y BETWEEN -180 AND 360 AND abs(_x) <= 90 AS is_swapped
        FROM ({{rows}}) WHERE _x <> 0 AND isfinite(_x) AND isfinite(_y))
    GROUP BY _file)
QUALIFY swapped_count >= {{min_fraction}} * fix_count
    AND (fix_count >= 5 OR sum(swapped_count) OVER () >= {{min_fraction}} * sum(fix_count) OVER ())
ORDER BY _file LIMIT 1;

-- name: sample_fixes
-- A deterministic sample of the valid fixes of the whole table.
SELECT _x, _y FROM ({{rows}}) WHERE get_position_error(_x, _y, {{planar}}, 1e9) IS NULL AND (_x <> 0 OR _y <> 0)
ORDER BY hash(_x, _y) LIMIT 1000;

-- name: coordinates
SELECT coalesce(_x, 'nan') AS x, coalesce(_y, 'nan') AS y FROM ({{rows}});

-- name: no_coordinates
SELECT 0::DOUBLE AS _new_x, 0::DOUBLE AS _new_y LIMIT 0;

-- name: apply_transform
-- The table `transformed` has a row for each row of the table `fixes`. An invalid fix keeps its coordinates.
SELECT * EXCLUDE (_new_x, _new_y, error_reason) REPLACE (
    CASE WHEN error_reason IS NULL THEN _new_x ELSE _x END AS _x,
    CASE WHEN error_reason IS NULL THEN _new_y ELSE _y END AS _y,
    coalesce(_problem, CASE WHEN NOT _is_empty THEN error_reason END) AS _problem)
FROM (
    SELECT *, coalesce(
        get_position_error(_x, _y, {{planar}}, 1e9),
        CASE WHEN NOT isfinite(_new_x + _new_y) THEN 'out of range' END) AS error_reason
    FROM {{fixes}} POSITIONAL JOIN {{transformed}});

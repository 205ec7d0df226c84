-- Exporting trips and results.

-- name: trips
-- The columns whose names start with _list have an element for each fix, or are NULL.
SELECT traj_id, object_id, _t, _x, _y,
       CASE WHEN {{pauses}} IS NOT NULL THEN [list_contains({{pauses}}, _step) FOR _step IN range(-1, n_points - 1)] END
           AS _list_after_pause
       {{attributes}}
FROM _contra_trips
WHERE $filter IS NULL OR traj_id IN (FROM _contra_filter_ids($filter))
ORDER BY traj_id ASC;

-- name: has_list
SELECT EXISTS (FROM _contra_trips WHERE {{column}} IS NOT NULL);

-- The remaining sections run on a private connection, which sees one chunk of rows at a time.

-- name: macros
SET TimeZone = 'UTC';

CREATE MACRO iso_time(time) AS CASE
    WHEN isfinite(time) THEN replace(time::TIMESTAMP::VARCHAR, ' ', 'T') || 'Z' ELSE time::VARCHAR
END;

-- A leading apostrophe stops a spreadsheet from evaluating text as a formula. Text that merely looks escaped gets
-- one too, so that a load can always remove one.
CREATE MACRO escape_formula(text) AS CASE
    WHEN regexp_matches(text, '^''*(\s*[=+\-@]|[\t\r])') AND NOT regexp_full_match(text, '-\d+(\.\d+)?')
        THEN '''' || text
    ELSE text
END;

CREATE MACRO csv_text(text) AS CASE
    WHEN text >= '0' AND NOT starts_with(text, '=') AND NOT starts_with(text, '@')
        AND NOT regexp_matches(text, '[",;\t\r\n]') THEN text
    ELSE '"' || replace(escape_formula(text), '"', '""') || '"'
END;

CREATE MACRO json_text(value) AS coalesce(to_json(value)::VARCHAR, 'null');

-- JSON has no NaN or Infinity, so a geometry with such a coordinate is null. The list evaluates the text once.
CREATE MACRO geojson_feature(properties, geometry) AS concat(
    '{"type":"Feature","properties":', properties, ',"geometry":',
    coalesce([text FOR text IN [ST_AsGeoJSON(geometry)::VARCHAR] IF NOT (contains(text, 'NaN') OR contains(text, 'Inf'))][1], 'null'),
    '}');

-- A GeoPackage stores dates as text with a four-digit year.
CREATE MACRO geopackage_time(time) AS CASE WHEN time >= '0001-01-01' AND time < '10000-01-01' THEN time END;

-- XML cannot represent most control characters, even as character references.
CREATE MACRO xml_text(text) AS regexp_replace(
    replace(replace(replace(replace(text, '&', '&amp;'), '<', '&lt;'), '>', '&gt;'), chr(13), '&#13;'),
    '[\x00-\x08\x0B\x0C\x0E-\x1F\x{FFFE}\x{FFFF}]', chr(65533), 'g');

-- GPX coordinates and elevations are of type xsd:decimal, which has no exponent.
CREATE MACRO xml_decimal(value) AS CASE
    WHEN abs(value) >= 0.001 OR value = 0 THEN value::VARCHAR ELSE rtrim(printf('%.40f', value), '0') END;

CREATE MACRO gpx_number(value) AS CASE WHEN isfinite(TRY_CAST(value AS DOUBLE)) THEN TRY_CAST(value AS DOUBLE) END;

-- The GPX schema requires -180 <= longitude < 180.
CREATE MACRO gpx_longitude(value) AS CASE WHEN value >= 180 THEN value - 360 WHEN value < -180 THEN value + 360 ELSE value END;

-- In the statements below, c0 to c5 are the first six columns of `trips`.

-- name: fixes
SELECT c0 AS traj_id, c1 AS object_id, unnest(range(len(c3))) AS seq,
    unnest(c2) AS time, unnest(c3) AS {{x}}, unnest(c4) AS {{y}} {{attributes}}
FROM chunk;

-- name: tracks
SELECT c0 AS traj_id, c1 AS object_id, CASE WHEN list_count(c2) > 0 THEN c2 ELSE [] END AS times {{attributes}} FROM chunk;

-- name: gpx
-- A line for each fix. <name> is for other programs. The track's extension has the exact id, the object and the first
-- values of the kept columns as JSON. A point's extension overrides those that vary. `unnest` pads with NULL.
SELECT concat(
    header,
    CASE WHEN is_after_pause THEN '</trkseg><trkseg>' || chr(10) END,
    '<trkpt lat="', xml_decimal(y), '" lon="', xml_decimal(gpx_longitude(x)), '">',
    '<ele>' || xml_decimal(gpx_number({{elevation}})) || '</ele>',
    '<time>' || iso_time(t) || '</time>',
    '<extensions>' || nullif(concat(
        '<gpxtpx:TrackPointExtension>' || nullif(concat({{garmin_elements}}), '') || '</gpxtpx:TrackPointExtension>',
        CASE WHEN is_varying THEN '<values xmlns="urn:contra-db">' || xml_text({{point_json}}) || '</values>' END
    ), '') || '</extensions>',
    '</trkpt>', chr(10),
    CASE WHEN remaining_count = 1 THEN '</trkseg></trk>' || chr(10) END)
FROM (
    SELECT unnest([concat(
               '<trk><name>', xml_text(c0), '</name><extensions><columns xmlns="urn:contra-db">',
               xml_text(to_json(struct_pack(traj_id := c0, object_id := c1 {{first_values}}))::VARCHAR),
               '</columns></extensions><trkseg>', chr(10))]) AS header,
           unnest(range(len(c3), 0, -1)) AS remaining_count, {{is_varying}} AS is_varying,
           unnest(c2) AS t, unnest(c3) AS x, unnest(c4) AS y, unnest(c5) AS is_after_pause {{fix_values}}
    FROM chunk);

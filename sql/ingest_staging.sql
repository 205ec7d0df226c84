-- From a source's rows to the view `fixes`, on a load's private connection.
-- The view must not contain a join, which would return the rows in a different order on each scan.
-- In this file and the other ingest files, the slots `rows` and `tracks` take a query unless a comment says otherwise.

-- name: macros
-- Each macro tries the common case first: coalesce and CASE evaluate later branches only for the remaining rows.

-- This optimizer would hoist the later branches, and evaluate them for every row.
SET disabled_optimizers = 'common_subexpressions';

-- A fix's offset in its file is derived from the row order.
SET preserve_insertion_order = true;

-- Removes padding and normalizes to NFC. A no-break space looks like a space, so it must not create a second id.
CREATE MACRO normalize_text(text) AS CASE
    WHEN text >= '0' AND NOT ends_with(text, ' ') AND strlen(text) = length(text) THEN text
    ELSE nullif(nfc_normalize(trim(replace(text, chr(160), ' '), E' \t\r' || chr(0))), '')
END;

-- Removes the apostrophe that prevents a spreadsheet from evaluating text as a formula.
CREATE MACRO unescape_formula(cell) AS CASE
    WHEN starts_with(cell, '''') AND regexp_matches(cell, '^''+(\s*[=+\-@]|[\t\r])') THEN cell[2:]
    WHEN cell <> '' THEN cell
END;

-- A cell of delimited text, normalized and unescaped.
CREATE MACRO clean_cell(cell) AS CASE
    WHEN cell >= '0' AND NOT ends_with(cell, ' ') AND strlen(cell) = length(cell) THEN cell
    ELSE [unescape_formula(text) FOR text IN [normalize_text(cell)]][1]
END;

-- NULL for the common placeholders of a missing value, and otherwise the trimmed text.
CREATE MACRO nullif_missing(cell) AS CASE
    WHEN strlen(cell) > 8 AND NOT starts_with(cell, ' ') AND NOT ends_with(cell, ' ') THEN cell
    WHEN lower(trim(cell)) NOT IN ('', '-', '?', 'na', 'n/a', '#n/a', 'nan', 'nat', 'null', 'none', '\n', '<na>')
        THEN trim(cell)
END;

CREATE MACRO is_unparsed(cell, result) AS CASE WHEN result IS NULL THEN nullif_missing(cell) IS NOT NULL END;

-- pandas converts an integer column to floats as soon as one value is missing.
CREATE MACRO format_number_id(value) AS CASE
    WHEN value = trunc(value) AND abs(value) < 1e38 THEN value::HUGEINT::VARCHAR
    WHEN NOT isnan(value) THEN value::VARCHAR
END;

CREATE MACRO format_bytes_id(bytes) AS
    coalesce(try(CASE WHEN NOT regexp_matches(decode(bytes), '\pC') THEN decode(bytes) END), hex(bytes));

CREATE MACRO to_typed_notation(id) AS if(id IN ('True', 'False'), lower(id), regexp_replace(id, '^(-?\d+)\.0$', '\1'));
CREATE MACRO to_pandas_notation(id) AS
    CASE id WHEN 'true' THEN 'True' WHEN 'false' THEN 'False' ELSE regexp_replace(id, '^(-?\d+)$', '\1.0') END;

-- A slash in the prefix is escaped, since (1/2, 3) must differ from (1, 2/3).
CREATE MACRO join_id_parts(prefix, suffix) AS
    CASE WHEN contains(prefix, '/') OR contains(prefix, '%')
         THEN replace(regexp_replace(prefix, '%(2[5F])', '%25\1', 'g'), '/', '%2F') ELSE prefix END || '/' || suffix;

-- The id from which an exported trip was split. A trip whose id equals its object's was never split.
CREATE MACRO strip_trip_suffix(id, object) AS CASE WHEN contains(id, '@') AND id <> object
    THEN regexp_replace(id, '(.)@\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(#\d+)?$', '\1') ELSE id END;

-- Whether a track's times can order its points. `timed_tracks` rejects a list of the wrong length.
CREATE MACRO has_ordering_times(times, point_count) AS CASE
    WHEN point_count < 2 OR len(times) <> point_count THEN true
    WHEN 2 * list_count(times) < point_count THEN false
    WHEN times[1] <> times[-1] AND times[1]::VARCHAR <> '' AND times[-1]::VARCHAR <> '' THEN true
    ELSE list_unique(list_filter(times, lambda time: time::VARCHAR <> '')) > 1
END;

-- name: file_macro
CREATE MACRO {{macro}}(file) AS from_json({{values}}, '["VARCHAR"]')[file + 1];

-- name: first_match
SELECT 1 FROM ({{rows}}) WHERE {{condition}} LIMIT 1;

-- name: sample
FROM (SELECT nullif_missing(({{value}})::VARCHAR) AS value FROM ({{rows}})) WHERE value IS NOT NULL LIMIT {{size}};

-- name: values
SELECT {{values}} FROM ({{rows}});

-- name: file_ranges
SELECT _file, min(rowid) AS first_rowid, max(rowid) AS last_rowid FROM {{table}} GROUP BY _file;

-- name: mark_totals_rows
-- The last row of a spreadsheet may hold sums.
UPDATE {{table}} SET _problem = 'totals row'
WHERE _id IN ('Total', 'TOTAL', 'Totals', 'Grand Total', 'Sum', 'Summe') AND rowid IN (SELECT last_rowid FROM {{ranges}})
    AND NOT EXISTS (
        FROM {{table}} AS previous WHERE previous.rowid = {{table}}.rowid - 1 AND previous._id = {{table}}._id);

-- name: add_row_numbers
-- `offsets` lists the first rowid of each file.
SELECT *, rowid - from_json('{{offsets}}', '["BIGINT"]')[_file + 1] + 1 AS _row FROM {{table}};

-- name: points
SELECT *, {{time}} AS _t, _row AS _place, false AS _is_empty FROM ({{rows}});

-- name: repeated_ids
-- The rows of the table `tracks` that repeat an id, numbered from 2. Equal rows in different files share a number.
WITH repeated AS (
    SELECT _file, rowid AS track_rowid, _id, {{hash}} AS content_hash,
        row_number() OVER (PARTITION BY _file, _id, content_hash ORDER BY rowid) AS copy_number
    FROM {{tracks}}
    WHERE _id IN (SELECT _id FROM {{tracks}} GROUP BY _id HAVING count(*) > 1)
), grouped AS (
    SELECT *, min((_file, track_rowid)) OVER (PARTITION BY _id, content_hash, copy_number) AS first_row FROM repeated
)
SELECT track_rowid, _id, dense_rank() OVER (PARTITION BY _id ORDER BY first_row) AS suffix FROM grouped
QUALIFY suffix > 1;

-- name: suffix_collision
SELECT 1 FROM {{repeats}} WHERE _id || '{{separator}}' || suffix IN (SELECT _id FROM {{tracks}}) LIMIT 1;

-- name: append_id_suffixes
UPDATE {{tracks}} SET _id = repeats._id || '{{separator}}' || suffix
FROM {{repeats}} AS repeats WHERE {{tracks}}.rowid = track_rowid;

-- name: tracks
-- An empty track gets one NULL point, so that it is counted.
SELECT * EXCLUDE (_points),
    coalesce(len(_points), 0) = 0 AS _is_empty,
    CASE WHEN _is_empty THEN [NULL] ELSE _points END AS _points
FROM ({{tracks}});

-- name: count_unordered_tracks
SELECT count(*) FROM ({{tracks}}) WHERE NOT has_ordering_times(_times, len(_points)) AND list_count(_times) > 0;

-- name: drop_unordered_times
SELECT * REPLACE (CASE WHEN has_ordering_times(_times, len(_points)) THEN _times END AS _times) FROM ({{tracks}});

-- name: count_vertex_lists
-- The rows whose `list` has an element per point, and the rows with any other `value`.
SELECT count(*) FILTER (item_count = point_count), count(*) FILTER (item_count IS NULL OR item_count NOT IN (0, point_count))
FROM (SELECT len({{list}}) AS item_count, len(_points) AS point_count FROM {{tracks}} WHERE {{value}} IS NOT NULL)
WHERE point_count > 0;

-- name: number_evidence
-- Whether all elements of the lists `texts` are numbers; numbers that lose no digit, unlike 007; and integers.
SELECT bool_and(TRY_CAST(text AS DOUBLE) IS NOT NULL) IS NOT false,
    bool_and(regexp_full_match(text, '[-+]?(0|[1-9]\d{0,14})(\.\d*)?([eE][-+]?\d+)?')),
    bool_and(regexp_full_match(text, '[-+]?\d+'))
FROM (SELECT DISTINCT nullif_missing(cell) AS text FROM (SELECT unnest({{texts}}) AS cell FROM {{table}}))
WHERE text IS NOT NULL;

-- name: regular_tracks
-- Here and in the next section, `lists` may be a REPLACE clause that unnests lists with a value per point.
-- A row's points at intervals of `step` seconds. `_place` combines the row number and the point's index.
SELECT *, point[1] AS _x, point[2] AS _y, NULL::DOUBLE AS _order, (_row << 28) + point_index AS _place,
    start_time + to_microseconds(point_index * {{step}} * 1000000) AS _t
FROM (
    SELECT * EXCLUDE (_points) {{lists}}, unnest(_points) AS point, unnest(range(len(_points))) AS point_index
    FROM (SELECT *, {{start}} AS start_time FROM ({{tracks}})));

-- name: timed_tracks
SELECT * EXCLUDE (point, point_index, lengths_match, _problem), point[1] AS _x, point[2] AS _y, NULL::DOUBLE AS _order,
    (_row << 28) + point_index AS _place,
    coalesce(_problem, CASE WHEN NOT lengths_match THEN 'times do not match points' END) AS _problem
FROM (
    SELECT * EXCLUDE (_points, _times) {{lists}}, unnest(_points) AS point, unnest(range(len(_points))) AS point_index,
        unnest(_times[:len(_points)]) AS _point_time
    FROM (SELECT *, _is_empty OR coalesce(len(_times), 0) IN (0, len(_points)) AS lengths_match FROM ({{tracks}})));

-- name: fixes
SELECT
    {{id}} AS _object,
    CASE WHEN is_valid_time(_t) THEN _t END AS _t,
    CASE WHEN NOT isnan(_order) THEN _order END AS _order,
    CASE WHEN NOT {{planar}} AND _x > 180 AND _x <= 360 THEN _x - 360 ELSE _x END AS _x,
    _y,
    _file::INTEGER AS _file,
    _place::BIGINT AS _place,
    _row::BIGINT AS _row,
    {{is_complete}} AS _whole,
    {{exported_trip_id}} AS _trip,
    coalesce(
        _problem,
        CASE WHEN _is_empty THEN 'empty track' END,
        get_position_error(source._x, _y, {{planar}}, {{planar_limit}}),
        CASE WHEN _object IS NULL THEN 'no id'
             WHEN NOT coalesce(is_valid_time(source._t), _raw_time IS NULL) THEN 'unreadable time' END) AS _reason
    {{attributes}}
FROM ({{rows}}) AS source;

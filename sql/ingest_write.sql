-- Writes the fixes of a load. The caller registers `_contra_objects`, `_contra_new`, `_contra_rows`,
-- `_contra_renamed` and `_contra_values`. The sections up to `staged_columns` run on the staging connection.

-- name: ids
SELECT _object FROM fixes;

-- name: fixes
SELECT _object, _t, _order, _x, _y, _file, _place, _row, _whole, _reason {{columns}}
FROM fixes {{order}};

-- name: valid_ids
-- A first load does not need them, and then scans nothing.
SELECT DISTINCT _object FROM fixes WHERE {{needed}} AND _reason IS NULL;

-- name: new_origins
SELECT DISTINCT * FROM origins ORDER BY id ASC;

-- name: renamed
SELECT DISTINCT * FROM renamed;

-- name: staged_columns
SELECT list(column_name) FROM (DESCRIBE fixes);

-- name: column_type
-- This section and the next three run on either connection.
SELECT column_type FROM (DESCRIBE SELECT {{column}} FROM {{table}});

-- name: has_value
SELECT EXISTS (FROM (SELECT DISTINCT {{column}} FROM {{table}}) WHERE {{condition}});

-- name: uncastable_value
-- The usual spellings of a missing value are not errors.
SELECT {{column}}::VARCHAR FROM {{table}}
WHERE CASE WHEN ({{cast}}) IS NULL THEN lower(trim({{column}}::VARCHAR)) NOT IN ('', 'na', 'n/a', 'nan', 'none', 'null') END
LIMIT 1;

-- name: normalized_value
-- Text that is the same for one value in every type and spelling: true, 'True', 1 and '1.0' all give '1'.
-- Blank text and NaN give NULL. Digits with a leading zero, such as '007', are not a number.
[CASE
    WHEN lower(_text) IN ('', 'nan') THEN NULL
    WHEN lower(_text) IN ('true', 'false') THEN (lower(_text) = 'true')::INTEGER::VARCHAR
    WHEN regexp_full_match(_text, '-?0(\.0+)?') THEN '0'
    WHEN regexp_full_match(_text, '-?[1-9]\d*(\.0+)?') THEN split_part(_text, '.', 1)
    WHEN regexp_full_match(_text, '-?(0|[1-9]\d*)(\.\d+)?([eE][-+]\d+)?') THEN coalesce(
        CASE WHEN TRY_CAST(_text AS DOUBLE) % 1 = 0 THEN TRY_CAST(TRY_CAST(_text AS DOUBLE) AS HUGEINT)::VARCHAR END,
        CASE WHEN strlen(_text) <= 24 THEN TRY_CAST(_text AS DOUBLE)::VARCHAR END, _text)
    WHEN regexp_full_match(_text, '\d{4}-\d\d-\d\d([T ]\d\d:\d\d:\d\d(\.\d{1,6})?(Z|[-+][\d:]+)?)?')
        THEN coalesce(TRY_CAST(_text AS TIMESTAMPTZ)::VARCHAR, _text)
    ELSE _text
END FOR _text IN [nfc_normalize(trim(({{value}})::VARCHAR))]][1];

-- name: attribute_values
SELECT {{column}} FROM _contra_trips UNION ALL SELECT {{column}} FROM _contra_aside
UNION ALL SELECT unnest({{list_column}}) FROM _contra_trips;

-- name: value_codes
SELECT dense_rank() OVER (ORDER BY encode({{normalized}})) - 1 FROM _contra_values ORDER BY _index ASC;

-- name: origins
FROM _contra_origins WHERE CASE WHEN $from_files THEN path ELSE id_column END IS NOT NULL;

-- name: drop_origins
DELETE FROM _contra_origins WHERE id IN (FROM _contra_objects);

-- name: add_origins
-- If a file has moved, its id passes to the new path.
DELETE FROM _contra_origins AS old USING _contra_new AS new WHERE old.id = new.id AND old.path <> new.path;
INSERT INTO _contra_origins
FROM _contra_new AS new WHERE NOT EXISTS (FROM _contra_origins AS old WHERE old.id = new.id AND old IS NOT DISTINCT FROM new);

-- name: object_ids
-- The object of each id that has exactly one.
SELECT id, min(object) FROM _contra_origins WHERE {{all_ids}} OR id IN (FROM _contra_objects)
GROUP BY id HAVING min(object) = max(object);

-- name: rename
-- Valid fixes are renamed by rewriting them, which also gives the index their new ids.
UPDATE _contra_aside SET _object = longer FROM _contra_renamed WHERE _object = id AND NOT _held;
UPDATE _contra_origins AS old SET id = new.longer, file_id = coalesce(new.file_id, old.file_id)
FROM _contra_renamed AS new WHERE old.id = new.id;

-- name: objects_to_rename
-- The longest ids come first, since a shorter one may be renamed to one of them.
SELECT id, longer AS new_id, sum(n_points)::BIGINT AS fix_count
FROM (SELECT _object, n_points FROM _contra_trips UNION ALL SELECT _object, 1 FROM _contra_aside WHERE _held)
JOIN _contra_renamed ON id = _object GROUP BY id, longer ORDER BY length(id) DESC, id ASC;

-- name: is_empty
SELECT NOT EXISTS (FROM _contra_trips) AND NOT EXISTS (FROM _contra_aside WHERE _held);

-- name: objects
SELECT _object AS id, _object AS new_id, sum(n_points)::BIGINT AS fix_count
FROM (SELECT _object, n_points FROM _contra_trips UNION ALL SELECT _object, 1 FROM _contra_aside WHERE _held)
GROUP BY _object ORDER BY _object ASC;

-- name: stored_fixes
-- Every valid fix of the objects, from trips and rejects. `unnest` pads shorter lists with NULL.
SELECT _track, unnest(_t) AS _t, unnest(_order) AS _order, unnest(_tie) AS _tie, unnest(_x) AS _x, unnest(_y) AS _y,
       NULL AS _path, NULL AS _row, 1 AS _is_in_trip, _contra_trips.rowid AS _rowid,
       unnest([_break_before]) AS _break_before,
       unnest(CASE WHEN _break_after THEN [nullif(_number = n_points, false) FOR _number IN range(1, n_points + 1)] END)
           AS _break_after
       {{values}}
FROM _contra_trips JOIN _contra_objects USING (_object)
UNION ALL
SELECT _track, _t, _order, _tie, _x, _y, _path, _row, 0, _contra_aside.rowid, _break_before, _break_after {{attributes}}
FROM _contra_aside JOIN _contra_objects USING (_object)
WHERE _held;

-- name: replaced_rows
-- A row of `_contra_objects` names the trip `_trip` and the rejects in its time span. If `_trip` is NULL, it
-- names all trips and rejects of its object.
WITH whole_objects AS (SELECT _object FROM _contra_objects WHERE _trip IS NULL),
named_trips AS (
    SELECT rowid AS _rowid, _object, start_time, end_time FROM _contra_trips
    WHERE (_object, traj_id) IN (SELECT (_object, _trip) FROM _contra_objects WHERE _trip IS NOT NULL)
)
SELECT rowid AS _rowid, true AS _is_in_trip FROM _contra_trips WHERE _object IN (FROM whole_objects)
UNION SELECT _rowid, true FROM named_trips
UNION SELECT rowid, false FROM _contra_aside WHERE _object IN (FROM whole_objects)
UNION SELECT reject.rowid, false FROM _contra_aside AS reject JOIN named_trips AS trip
    ON reject._object = trip._object AND reject._t BETWEEN trip.start_time AND trip.end_time;

-- name: trip_signatures
SELECT traj_id, rowid, n_points FROM _contra_trips
WHERE rowid IN (SELECT _rowid FROM _contra_rows WHERE _is_in_trip) ORDER BY traj_id ASC;

-- name: drop_rows
DELETE FROM _contra_tiles WHERE traj_id IN (
    SELECT traj_id FROM _contra_trips WHERE rowid IN (SELECT _rowid FROM _contra_rows WHERE _is_in_trip));
DELETE FROM _contra_trips WHERE rowid IN (SELECT _rowid FROM _contra_rows WHERE _is_in_trip);
DELETE FROM _contra_aside WHERE rowid IN (SELECT _rowid FROM _contra_rows WHERE NOT _is_in_trip);

-- name: split_trip_ids
-- `_part` numbers an object's trips that have the same start time, or none. Only `split_on` makes several.
SELECT _object || coalesce('@' || replace(_t::VARCHAR, ' ', 'T'), '') || CASE WHEN _part > 1 THEN '#' || _part ELSE '' END
FROM _contra_new ORDER BY _index ASC;

-- name: add_valid_rejects
INSERT INTO _contra_aside BY NAME FROM _contra_new;

-- name: add_invalid_rejects
-- A row that is already stored is replaced, so loading a file twice equals loading it once.
DELETE FROM _contra_aside AS old USING _contra_new AS new
WHERE (old._object, old._t, old._x, old._y, old._reason, old._path, old._row)
      IS NOT DISTINCT FROM (new._object, new._t, new._x, new._y, new._reason, new._path, new._row);
INSERT INTO _contra_aside BY NAME FROM _contra_new;

-- name: copy_candidates
-- The trips that share their summary with another, among those with one of the lengths in `_contra_new`.
WITH trips AS (
    SELECT rowid AS _rowid, hash(n_points, start_time, end_time, length) AS summary FROM _contra_trips
    WHERE n_points > 1 AND length IN (FROM _contra_new)
)
SELECT _rowid FROM trips WHERE summary IN (SELECT summary FROM trips GROUP BY summary HAVING count(*) > 1);

-- name: identical_trips
SELECT list(traj_id ORDER BY traj_id ASC) AS ids FROM _contra_trips WHERE rowid IN (FROM _contra_rows)
GROUP BY n_points, start_time, length, hash(_t), hash(_x), hash(_y) HAVING count(*) > 1 ORDER BY ids ASC;

-- name: duplicate_id
SELECT traj_id FROM _contra_trips GROUP BY traj_id HAVING count(*) > 1 LIMIT 1;

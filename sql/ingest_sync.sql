-- Keeps a collection equal to its source; see contra_db/ingest/sync.py. The checksum of an object is the sum of its
-- fixes' hashes. DuckDB combines hashes with XOR, so each combination is hashed again before it is summed.

-- name: source_checksums
-- Runs on the staging connection.
SELECT _object, count(*) AS _fix_count, sum(hash(hash(_t, _x, _y, _order {{attributes}})) >> 24)::UBIGINT AS _checksum
FROM fixes GROUP BY _object HAVING count(_reason) = 0;

-- name: unchanged_objects
-- The objects whose trips hold exactly their rows of the source. Their times must fix the order of those rows, and no
-- reject or deleted trip may have had a part in how they were split.
WITH stored_fixes AS (
    SELECT _object, unnest(_t) AS _time, unnest(_t[2:]) AS _next_time, unnest(_x) AS _fix_x, unnest(_y) AS _fix_y,
           unnest(_order) AS _fix_order {{values}}
    FROM _contra_trips
), irregular_objects AS (
    SELECT _object FROM _contra_trips LEFT JOIN (
        SELECT id, min(object) AS object FROM _contra_origins GROUP BY id HAVING min(object) = max(object)
    ) AS _origin ON _origin.id = _object
    WHERE start_time IS NULL OR _tie IS NOT NULL OR _break_before IS NOT NULL OR _break_after
       OR object_id <> coalesce(_origin.object, _object)
    UNION ALL SELECT _object FROM _contra_aside
), stored_checksums AS (
    SELECT _object, count(*) AS _fix_count,
           sum(hash(hash(_time, _fix_x, _fix_y, _fix_order {{attributes}})) >> 24)::UBIGINT AS _checksum
    FROM stored_fixes GROUP BY _object HAVING NOT bool_or(_time IS NOT DISTINCT FROM _next_time)
)
SELECT _object, _fix_count FROM stored_checksums SEMI JOIN _contra_checksums USING (_object, _fix_count, _checksum)
ANTI JOIN irregular_objects USING (_object);

-- name: omit_unchanged
-- Runs on the staging connection.
ALTER VIEW fixes RENAME TO all_fixes;
CREATE TABLE fixes AS FROM all_fixes ANTI JOIN _contra_unchanged USING (_object);

-- name: stale_trips
SELECT traj_id, rowid, hash({{columns}}) FROM _contra_trips ANTI JOIN _contra_unchanged USING (_object) ORDER BY traj_id ASC;

-- name: new_trips
SELECT hash({{columns}}) FROM _contra_new ORDER BY _index ASC;

-- name: drop_origins
DELETE FROM _contra_origins;

-- name: drop_rejects_and_breaks
DELETE FROM _contra_aside;
UPDATE _contra_trips SET _break_before = NULL, _break_after = NULL WHERE _break_before IS NOT NULL OR _break_after;

-- The statements of `stops`; see contra_db/queries/stops/.

-- name: size
SELECT (SELECT version FROM _contra_meta), count(*), count(start_time) FROM _contra_trips;

-- The valid fixes that splitting left out of all trips, in no particular order, with one row for each source id.
-- Trips with too few points are included, since they hold the ends of the adjacent stops.
-- name: held_fixes
SELECT coalesce(object, _object) AS object_id, _t, _x, _y
FROM (
    SELECT _object, list(_t) AS _t, list(_x) AS _x, list(_y) AS _y FROM _contra_aside
    WHERE _reason IN ('in a stop', 'too few points') AND _t IS NOT NULL
      AND (SELECT coalesce(split_stops, split_gap) IS NOT NULL OR split_on IS NOT NULL FROM _contra_meta)
    GROUP BY _object
)
LEFT JOIN (
    SELECT id AS _object, min(object) AS object FROM _contra_origins GROUP BY id HAVING min(object) = max(object)
) USING (_object)
ORDER BY _object ASC;

-- name: macro
-- Where and when objects stayed, with the stops grouped into places.
CREATE OR REPLACE TEMP MACRO contra_stops(within := NULL, min_duration := '5m', filter := NULL) AS TABLE
SELECT unnest(_contra_execute_stops(_contra_call(
    {'within': within, 'min_duration': _contra_duration(min_duration)}, filter
)), recursive := true);

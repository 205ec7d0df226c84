-- Deletes trips. The caller registers their ids as `_contra_ids`.

-- name: unknown_id
-- The id of an object that has only rejects is known too.
SELECT traj_id FROM _contra_ids ANTI JOIN _contra_trips USING (traj_id)
ANTI JOIN (FROM _contra_aside ANTI JOIN _contra_trips USING (_object)) ON _object = traj_id
LIMIT 1;

-- name: affected_rows
-- For objects that keep some trip: the rejects to delete, and the breaks to set (see ingest/trip_breaks.py).
-- An item is a trip or a reject, and a run is a sequence of items with no pause above `$max_gap` seconds.
-- A reject belongs to the last owner before it in its run, or else to the run's first owner. The owners are
-- the trips, and the fixes of trips that are below `min_points`.
WITH objects AS (
    SELECT _object FROM _contra_trips GROUP BY _object
    HAVING count_if(traj_id IN (FROM _contra_ids)) BETWEEN 1 AND count(*) - 1
), items AS (
    SELECT _object, rowid AS _rowid, true AS _is_trip, true AS is_valid, start_time, end_time,
        (coalesce(_order[1], 'inf'), coalesce(_tie[1], 0), _x[1], _y[1]) AS tie_key,
        traj_id IN (FROM _contra_ids) AS is_deleted_owner,
        TRY_CAST(regexp_extract(traj_id[length(_object) + 1:], '#(\d+)$', 1) AS BIGINT) AS part
    FROM _contra_trips SEMI JOIN objects USING (_object)
    UNION ALL
    SELECT _object, rowid, false, _held, _t, _t, (coalesce(_order, 'inf'), _tie, _x, _y),
        CASE WHEN _reason = 'too few points' THEN false END, NULL
    FROM _contra_aside SEMI JOIN objects USING (_object)
    WHERE _held OR _t IS NOT NULL
), ordered_items AS (
    SELECT *, row_number() OVER by_time AS item_number,
        epoch_us(start_time) - epoch_us(max(end_time) OVER (by_time ROWS UNBOUNDED PRECEDING EXCLUDE CURRENT ROW))
            > round($max_gap::DOUBLE * 1e6) AS starts_run,
        -- A reject inside a trip, such as a spike, cannot hold a break, which would divide that trip.
        is_valid AND (is_deleted_owner IS NOT NULL
            OR (start_time <= max(end_time) FILTER (_is_trip) OVER by_time) IS NOT TRUE) AS can_hold_break
    FROM items
    WINDOW by_time AS (PARTITION BY _object ORDER BY start_time ASC, is_valid DESC, tie_key ASC)
), runs AS (
    SELECT *, count(*) FILTER (starts_run) OVER (PARTITION BY _object ORDER BY item_number ASC) AS run
    FROM ordered_items
), decisions AS (
    SELECT *, coalesce(
        last_value(is_deleted_owner IGNORE NULLS) OVER in_run,
        first_value(is_deleted_owner IGNORE NULLS) OVER (in_run ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING),
        false) AS _is_deleted,
        min(part) OVER (PARTITION BY _object, start_time ORDER BY item_number DESC) AS next_part
    FROM runs
    WINDOW in_run AS (PARTITION BY _object, run ORDER BY item_number ASC)
)
SELECT _rowid, _is_trip, _is_deleted,
    CASE WHEN can_hold_break AND lag(_is_deleted) OVER neighbors THEN coalesce(next_part, 1) END AS _before,
    CASE WHEN can_hold_break AND lead(_is_deleted) OVER neighbors THEN true END AS _after
FROM decisions
WINDOW neighbors AS (PARTITION BY _object, can_hold_break ORDER BY item_number ASC)
QUALIFY _is_deleted OR _before IS NOT NULL OR _after;

-- name: delete_rows
-- `_contra_rows` is the result of `affected_rows`. An object that keeps no trip loses all its rejects.
UPDATE _contra_trips SET _break_before = coalesce(_before, _break_before), _break_after = coalesce(_after, _break_after)
FROM _contra_rows WHERE _contra_trips.rowid = _rowid AND _is_trip AND NOT _is_deleted;
UPDATE _contra_aside SET _break_before = coalesce(_before, _break_before), _break_after = coalesce(_after, _break_after)
FROM _contra_rows WHERE _contra_aside.rowid = _rowid AND NOT _is_trip AND NOT _is_deleted;
DELETE FROM _contra_aside WHERE rowid IN (SELECT _rowid FROM _contra_rows WHERE _is_deleted AND NOT _is_trip);
DELETE FROM _contra_aside WHERE _object IN (
    (FROM _contra_ids ANTI JOIN _contra_trips USING (traj_id)
     UNION SELECT _object FROM _contra_trips SEMI JOIN _contra_ids USING (traj_id))
    EXCEPT SELECT _object FROM _contra_trips ANTI JOIN _contra_ids USING (traj_id));
DELETE FROM _contra_tiles WHERE traj_id IN (FROM _contra_ids);
DELETE FROM _contra_trips WHERE traj_id IN (FROM _contra_ids);
DELETE FROM _contra_origins
WHERE id NOT IN (SELECT _object FROM _contra_trips UNION ALL SELECT _object FROM _contra_aside WHERE _held);

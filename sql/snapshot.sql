-- Reading shards and their trips. The column _place is a trip's slot; sql/index.sql describes the tables.

-- name: shards
SELECT key, first_place, size, fixes, (SELECT count(*) FROM _contra_trips) FROM _contra_shards ORDER BY first_place ASC;

-- For each block, a bitmap of the slots that hold a trip.
-- name: valid_slots
SELECT _place // 32 AS block, bit_or(1::BIGINT << (_place & 31)) AS bitmap FROM _contra_trips WHERE _place IS NOT NULL GROUP BY 1;

-- If the shard's key still exists, its slots hold the same trips as in the snapshot, whatever else has been written.
-- name: select_blocks
SELECT {{columns}} FROM {{table}}
WHERE _block BETWEEN {{first}} AND {{last}} AND {{condition}}
  AND EXISTS (FROM _contra_shards WHERE key IS NOT DISTINCT FROM $key);

-- name: find_slots
SELECT traj_id, _place FROM _contra_trips WHERE traj_id IN (FROM _contra_requested);

-- name: filter_slots
FROM query(_contra_filter_sql('_contra_trajectories', $filter));

-- name: filter_plan
SELECT _contra_plan(_contra_filter_sql('_contra_signature', $filter));

-- name: test_slots
-- In the WHERE clause, the filter would run on all trips, before the join that selects the candidates.
SELECT _place FROM query(
    'SELECT CASE WHEN (' || $filter || chr(10) || ') THEN _place END AS _place FROM _contra_trajectories AS contra_trajectories '
    || 'WHERE _place IN (SELECT unnest(' || chr(39) || $slots || chr(39) || '::BIGINT[]))');

-- The input of contra_db/collection/sampling_summary.py.

-- The sample depends only on the ids, and so not on the order of loads.
-- name: sample
SELECT {{columns}} FROM _contra_trips WHERE start_time < end_time ORDER BY hash(traj_id) ASC LIMIT 31;

-- name: sample_fixes
SELECT _t[:2000] AS _t, _x[:2000] AS _x, _y[:2000] AS _y FROM ({{sample}});

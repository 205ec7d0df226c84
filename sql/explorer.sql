-- What the interactive map shows about one trip.

-- name: summary
SELECT object_id, n_points, start_time, end_time, length FROM contra_trajectories WHERE traj_id = $traj_id;

-- name: fixes
-- Every $stride-th fix, and the last one.
SELECT * EXCLUDE (traj_id) FROM contra_points
WHERE traj_id = $traj_id AND (seq % $stride = 0 OR seq = $last_seq)
ORDER BY seq ASC;

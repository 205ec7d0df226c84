-- The view of steps. Its rule for gaps is that of contra_db/geometry/gaps.py.

-- name: views
-- A row for each step between two consecutive fixes.
--   traj_id: The trip's id.
--   seq: The index of the step's first fix in its trip, from 0.
--   start_time: The time of the step's first fix in UTC, or NULL.
--   duration: The step's duration in seconds.
--   length: The step's length in metres or planar units.
--   speed: The length per second, or NULL if the step has no duration.
--   heading: Degrees clockwise from north, or NULL if the step has no length.
--   is_gap: Whether the step is a gap, inside which nothing is interpolated.
CREATE OR REPLACE VIEW contra_steps AS
WITH _trips AS (
    SELECT traj_id, n_points, _t, _x, _y, {{pauses}} AS _pause_steps,
           -- In microseconds. A trip of at most 15 minutes needs no median.
           CASE WHEN epoch_us(end_time) - epoch_us(start_time) > 900e6 THEN greatest(900e6, 5 * list_median(
               [(epoch_us(_pair[2]) - epoch_us(_pair[1]))::DOUBLE FOR _pair IN list_zip(_t, _t[2:], true)])) END AS _max_duration
    FROM _contra_trips
), _pairs AS (
    SELECT traj_id, _max_duration, unnest(range(n_points - 1)) AS seq, unnest(_t[:-2]) AS _t1, unnest(_t[2:]) AS _t2,
           unnest(_x[:-2]) AS _x1, unnest(_x[2:]) AS _x2, unnest(_y[:-2]) AS _y1, unnest(_y[2:]) AS _y2,
           unnest(CASE WHEN _pause_steps IS NOT NULL THEN [list_contains(_pause_steps, _step) FOR _step IN range(n_points - 1)] END)
               AS _is_pause
    FROM _trips
), _differences AS (  -- on the sphere, in radians
    SELECT *, epoch_us(_t2) - epoch_us(_t1) AS _microseconds,
           CASE WHEN {{planar}} THEN _x2 - _x1 ELSE radians(_x2 - _x1 - 360 * round((_x2 - _x1) / 360)) END AS _dx,
           CASE WHEN {{planar}} THEN _y2 - _y1 ELSE radians(_y2 - _y1) END AS _dy,
           sin(radians(90 - abs(_y1))) AS _cos1, sin(radians(90 - abs(_y2))) AS _cos2  -- exactly 0 at a pole
    FROM _pairs
), _vectors AS (
    SELECT *,
           CASE WHEN {{planar}} THEN sqrt(_dx * _dx + _dy * _dy)
                ELSE 2 * 6371008.8::DOUBLE * asin(sqrt(least(1, sin(_dy / 2) * sin(_dy / 2) + _cos1 * _cos2 * sin(_dx / 2) * sin(_dx / 2))))
           END AS _length,
           CASE WHEN {{planar}} THEN _dx ELSE sin(_dx) * _cos2 END AS _east,
           CASE WHEN {{planar}} THEN _dy ELSE sin(_dy) + 2 * sin(_dx / 2) * sin(_dx / 2) * sin(radians(_y1)) * _cos2 END AS _north
    FROM _differences
)
SELECT traj_id, seq, _t1 AS start_time, _microseconds / 1e6 AS duration, _length AS length,
       _length / nullif(_microseconds / 1e6, 0) AS speed,
       CASE WHEN _length > 0 THEN (degrees(atan2(_east, _north)) + 360) % 360 END AS heading,
       -- The radius is inclusive by the tolerance of geometry/segment.py.
       coalesce(_is_pause OR _microseconds > _max_duration, false)
           AND _length > {{wait_radius}}::DOUBLE * (1 + 1e-9)
                         + 1e-14 * CASE WHEN {{planar}} THEN abs(_x1) + abs(_y1) ELSE 1e7 END AS is_gap
FROM _vectors;

-- Contra's features in portable SQL. Equation numbers are those of the Contra paper.
-- A macro's arguments are substituted as text, so each macro binds them in its first CTE
-- and prefixes its own names with `_`.
-- Every ORDER BY says ASC, because a user can change the default order.

-- The number of columns in a strip of eight rows of the whole-Earth grid.
CREATE OR REPLACE MACRO _contra_width(strip, size) AS
8 * greatest(1, floor(2 * pi() * 6371008.8::DOUBLE * cos((8 * strip + 4) * size / 6371008.8::DOUBLE) / (8 * size) + 0.5))::BIGINT;

-- A row or column index as BIGINT, after a range check.
CREATE OR REPLACE MACRO _contra_in_grid(grid_index) AS
CASE WHEN abs(grid_index) < 1073741800 THEN grid_index::BIGINT
     ELSE error('A coordinate is over a billion cells from the origin; use a larger cell size.') END;

CREATE OR REPLACE MACRO _contra_radians(degrees) AS degrees * (pi() / 180);

CREATE OR REPLACE MACRO _contra_square(number) AS number * number;

-- Within 0.02 degrees of longitude, a great circle is linear in longitude and latitude.
CREATE OR REPLACE MACRO _contra_is_straight(x1, x2, planar) AS planar OR abs(x2 - x1) < 0.02::DOUBLE;

-- The distance between two fixes, in metres or planar units.
CREATE OR REPLACE MACRO _contra_span(x1, y1, x2, y2, planar) AS
CASE WHEN planar THEN sqrt(_contra_square(x2 - x1) + _contra_square(y2 - y1))
     WHEN _contra_is_straight(x1, x2, planar)
         THEN _contra_radians(sqrt(_contra_square((x2 - x1) * cos(_contra_radians((y1 + y2) / 2)))
                                   + _contra_square(y2 - y1))) * 6371008.8::DOUBLE
     ELSE asin(sqrt(least(_contra_square(sin(_contra_radians((y2 - y1) / 2)))
                          + cos(_contra_radians(y1)) * cos(_contra_radians(y2))
                            * _contra_square(sin(_contra_radians((x2 - x1) / 2))), 1))) * 2 * 6371008.8::DOUBLE END;

-- The points that bridging adds, for a table like _fixes below. docs/how-it-works.md states the rule.
-- measures/contra/interpolation.py names the constants, and does the same arithmetic in the same order.
CREATE OR REPLACE MACRO _contra_bridges(fixes_table) AS TABLE
WITH _pairs AS (
    SELECT *, row_number() OVER _track AS _fix_index, lead(_x) OVER _track AS _x2, lead(_y) OVER _track AS _y2,
           list([_x, _y]) OVER (_track ROWS 5 PRECEDING) AS _before,
           list([_x, _y]) OVER (_track ROWS BETWEEN 1 FOLLOWING AND 6 FOLLOWING) AS _after
    FROM query_table(fixes_table) WHERE _bridge
    WINDOW _track AS (PARTITION BY traj_id ORDER BY seq ASC NULLS LAST, t ASC NULLS LAST, _row_number ASC)
), _steps AS (
    SELECT *, _contra_span(_x, _y, _x2, _y2, _planar) AS _length,
           list(_length) OVER (PARTITION BY traj_id ORDER BY _fix_index ASC
                               ROWS BETWEEN 8 PRECEDING AND 8 FOLLOWING) AS _window_lengths
    FROM _pairs WHERE _x2 IS NOT NULL
), _subdivisions AS (
    SELECT traj_id, _x, _y, _x2, _y2, _length, _planar,
           len(list_filter(_window_lengths, lambda _other: 5 * _other < _length)) AS _shorter_count,
           len(list_filter(_window_lengths, lambda _other: 10 * _other < _length)) AS _much_shorter_count,
           CASE WHEN _length <= _cell_size OR _length > 5000 * _cell_size OR _length > 20000000 AND NOT _planar THEN false
                WHEN _length <= 10 * _cell_size OR 2 * _shorter_count < len(_window_lengths) THEN true  -- not a jump
                WHEN _much_shorter_count >= 6 AND (_length > 300 * _cell_size OR least(len(_before), len(_after)) <= 3)
                    THEN false
                ELSE 2 * list_min(flatten(list_transform(_before, lambda _a: list_transform(_after, lambda _b:
                         _contra_span(_a[1], _a[2], _b[1], _b[2], _planar))))) >= _length  -- the track does not return
           END AS _is_bridged,
           CASE WHEN _is_bridged THEN 2 * ceil(_length / (2 * (greatest(_kernel, 2 * _kernel - 3) * _cell_size)))::BIGINT
                ELSE 1 END AS _segment_count
    FROM _steps
), _within_limit AS (
    SELECT traj_id, _x, _y, _x2, _y2, _length, _planar, _segment_count FROM _subdivisions
    WINDOW _track AS (PARTITION BY traj_id)
    QUALIFY sum(_segment_count) OVER _track + 1 <= greatest(100000, 10 * (count(*) OVER _track + 1))
), _positions AS (  -- _position is -1 at the start of the step and 1 at its end
    SELECT *, (2 * unnest(range(1, _segment_count)) - _segment_count) / _segment_count AS _position,
           (_x + _x2) / 2 AS _middle_x, (_x2 - _x) / 2 AS _half_width
    FROM _within_limit
), _vectors AS (  -- spherical linear interpolation, in a frame that is rotated to put _middle_x at longitude 0
    SELECT *, _length / (2 * 6371008.8::DOUBLE) AS _half_angle,
           sin((1 - _position) * _half_angle) AS _weight1, sin((1 + _position) * _half_angle) AS _weight2,
           _weight1 * cos(_contra_radians(_y)) AS _radial1, _weight2 * cos(_contra_radians(_y2)) AS _radial2,
           (_radial1 + _radial2) * cos(_contra_radians(_half_width)) AS _vx,
           (_radial2 - _radial1) * sin(_contra_radians(_half_width)) AS _vy,
           _weight1 * sin(_contra_radians(_y)) + _weight2 * sin(_contra_radians(_y2)) AS _vz,
           _middle_x + atan2(_vy, _vx) / (pi() / 180) AS _lon, _contra_is_straight(_x, _x2, _planar) AS _is_linear
    FROM _positions
)
SELECT traj_id,
       CASE WHEN _is_linear THEN _middle_x + _half_width * _position ELSE _lon - 360 * floor((_lon + 180) / 360) END AS _x,
       CASE WHEN _is_linear THEN (_y + _y2) / 2 + (_y2 - _y) / 2 * _position
            ELSE atan2(_vz, sqrt(_vx * _vx + _vy * _vy)) / (pi() / 180) END AS _y
FROM _vectors;

-- The pooled count of every feature cell, for a table of traj_id, x, y and optionally seq or t.
CREATE OR REPLACE MACRO _contra_counts(table_name, size_argument, kernel_argument, planar_argument, bridge_argument) AS TABLE
WITH _overrides AS (
    SELECT size_argument::DOUBLE AS _new_size, kernel_argument::DOUBLE AS _new_kernel,
           planar_argument::BOOLEAN AS _new_planar, bridge_argument::BOOLEAN AS _new_bridge
), _settings AS (
    SELECT CASE WHEN _new_size <= 0 OR NOT isfinite(_new_size) THEN error('cell_size must be a positive number.')
                ELSE coalesce(_new_size, _m.cell_size) END AS _cell_size,
           CASE WHEN _new_kernel NOT IN (1, 2, 3, 4, 5, 6, 7, 8) THEN error('kernel must be an integer from 1 to 8.')
                ELSE coalesce(_new_kernel::INTEGER, _m.kernel) END AS _kernel,
           coalesce(_new_planar, _m.planar) AS _planar, coalesce(_new_bridge, _m.bridge) AS _bridge
    FROM _overrides, _contra_meta AS _m
), _numbered AS (  -- the empty second operand supplies seq and t where the table lacks them
    SELECT *, row_number() OVER () AS _row_number FROM query_table(table_name)
    UNION ALL BY NAME SELECT NULL AS seq, NULL AS t WHERE false
), _fixes AS MATERIALIZED (
    SELECT _f.traj_id, _f.seq, _f.t, _f._row_number, _settings.*, _f.y::DOUBLE AS _y,
           CASE WHEN _planar THEN _f.x::DOUBLE
                WHEN abs(_f.y::DOUBLE) > 90 OR _f.x::DOUBLE NOT BETWEEN -180 AND 360
                    THEN error('(' || _f.x || ', ' || _f.y || ') is not a longitude and latitude.')
                WHEN _f.x::DOUBLE > 180 THEN _f.x::DOUBLE - 360 ELSE _f.x::DOUBLE END AS _x
    FROM _numbered AS _f, _settings
    WHERE isfinite(_f.x::DOUBLE) AND isfinite(_f.y::DOUBLE)
), _rows AS (
    SELECT traj_id, _x, _cell_size, _kernel - 1 AS _radius, _planar,
           _contra_in_grid(floor(_y * CASE WHEN _planar THEN 1 ELSE pi() * 6371008.8::DOUBLE / 180 END / _cell_size)) AS _row
    FROM (SELECT traj_id, _x, _y FROM _fixes UNION ALL FROM _contra_bridges('_fixes')), _settings
), _strips AS (  -- a point counts in every strip within k - 1 rows; the plane is one strip
    SELECT *, unnest(CASE WHEN _planar THEN [0] ELSE range((_row - _radius) >> 3, ((_row + _radius) >> 3) + 1) END) AS _strip
    FROM _rows
), _occupied AS (  -- equation 1: the cells that contain a point
    SELECT DISTINCT traj_id, _strip, _radius, _row, CASE WHEN NOT _planar THEN _contra_width(_strip, _cell_size) END AS _width,
           CASE WHEN _planar THEN _contra_in_grid(floor(_x / _cell_size))
                ELSE floor((_x + 180) / 360 * _width)::BIGINT % _width END AS _col
    FROM _strips
), _row_sums AS (  -- equation 2 along rows: an occupied cell adds 1 to each of the k windows that contain it; columns wrap
    SELECT traj_id, _strip, _width, _radius, _row, coalesce((_left + _width) % _width, _left) AS _col, count(*)::TINYINT AS _sum
    FROM (SELECT *, unnest(range(_col - _radius, _col + 1)) AS _left FROM _occupied)
    GROUP BY 1, 2, 3, 4, 5, 6
), _padded AS (  -- k - 1 zeros above and below each row sum, so that a window of k rows never spans a gap
    SELECT traj_id, _strip, _width, _radius, _padded_row, _col, max(CASE WHEN _padded_row = _row THEN _sum ELSE 0 END) AS _sum
    FROM (SELECT *, unnest(range(_row - _radius, _row + _radius + 1)) AS _padded_row FROM _row_sums)
    WHERE _width IS NULL OR _padded_row BETWEEN 8 * _strip - _radius AND 8 * _strip + 7 + _radius
    GROUP BY 1, 2, 3, 4, 5, 6
), _convolved AS (  -- equation 2 along columns
    SELECT *, sum(_sum) OVER (PARTITION BY traj_id, _strip, _col ORDER BY _padded_row ASC
                              ROWS BETWEEN CURRENT ROW AND _radius FOLLOWING)::TINYINT AS _count
    FROM _padded
), _pooled AS (  -- equation 3 along columns
    SELECT traj_id, _width, _radius, _padded_row, _col,
           max(_count) OVER (PARTITION BY traj_id, _strip, _col ORDER BY _padded_row ASC
                             ROWS BETWEEN _radius PRECEDING AND CURRENT ROW) AS _column_max
    FROM _convolved
    QUALIFY _width IS NULL OR _padded_row >> 3 = _strip
)
SELECT traj_id, _padded_row AS _row, coalesce(_right % _width, _right) AS _col, max(_column_max) AS _peak  -- equation 3 along rows
FROM (SELECT *, unnest(range(_col, _col + _radius + 1)) AS _right FROM _pooled)
GROUP BY 1, 2, 3;

-- The feature value of a pooled count.
CREATE OR REPLACE MACRO _contra_value(count) AS CASE WHEN count > 0 THEN 1 / (1 + exp(-count)) ELSE 0 END;

-- The increment of a cell's value for one layer. Values are summed as integers, so no distance depends on the query plan.
CREATE OR REPLACE MACRO _contra_weight(layer) AS
round(_contra_value((layer >> 56) + 1) * 2 ** 36)::BIGINT - round(_contra_value(layer >> 56) * 2 ** 36)::BIGINT;

-- The number of cells in a mask at level 0, and 0 at other levels.
CREATE OR REPLACE MACRO _contra_cells_in(layer, mask) AS CASE WHEN layer >> 56 = 0 THEN bit_count(mask) ELSE 0 END;

-- The result of _contra_counts as layer masks, the encoding that the collection stores.
CREATE OR REPLACE MACRO _contra_layers(table_name, size_argument, planar_argument) AS TABLE
SELECT traj_id, (_level << 56) + ((_row >> 3) + 134217728 << 28) + (_col >> 3) + 134217728 AS _layer,
       bit_or(1::UBIGINT << (8 * (_row & 7) + (_col & 7))::UBIGINT) AS _mask
FROM (SELECT *, unnest(range(_peak)) AS _level FROM _contra_counts(table_name, size_argument, NULL, planar_argument, NULL))
GROUP BY 1, 2;

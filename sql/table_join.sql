-- The join of two tables of tracks.

-- name: macro
-- All tracks of a user's table as one value.
CREATE OR REPLACE TEMP MACRO _contra_pack_table(table_name) AS (
    SELECT coalesce(list({traj_id: _id, parts: _parts}), [])
    FROM (SELECT _id, list_sort(list({seq: _seq, x: _x, y: _y, t: _t, wkb: ST_AsWKB(_geom)}), 'ASC') AS _parts
          FROM _contra_read_table(table_name) GROUP BY _id)
);

-- For each track in one table or view, the nearest tracks in another. Both need traj_id, and either geom or x and y.
CREATE OR REPLACE TEMP MACRO contra_join_tables(
    left_table, right_table, k := NULL, within := NULL, measure := 'contra', options := NULL, planar := NULL, cell_size := NULL
) AS TABLE
SELECT unnest(_contra_execute_table_join(_contra_call({
    'k': k, 'within': within, 'measure': measure, 'options': options, 'planar': planar::BOOLEAN, 'cell_size': cell_size,
    'sql_types': [_contra_get_geometry_type(left_table), _contra_get_geometry_type(right_table)]
}, NULL), {a: _contra_pack_table(left_table), b: _contra_pack_table(right_table)}), recursive := true);

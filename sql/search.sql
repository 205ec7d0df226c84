-- Contra distances and searches in portable SQL. They are stored in the file and need only DuckDB.
-- CREATE MACRO binds a body until it needs a parameter's type. An unused `typeof` ends that early, and saves up to 20 ms.

-- Equation 4 from sums over both trips (totals, cells) and over the cells that they share (common, shared).
CREATE OR REPLACE MACRO _contra_compute_distance(totals, cells, common, shared) AS
(totals - 2 * common)::BIGINT::DOUBLE / ((cells - shared)::BIGINT::DOUBLE * 2 ** 36);

-- A lower bound of the distance: a cell that only one trip has costs at least the value of a count of 1.
CREATE OR REPLACE MACRO _contra_compute_lower_bound(cells, shared) AS 0.73105857 * (cells - 2 * shared) / (cells - shared);

CREATE OR REPLACE MACRO _contra_raise_unknown_id(id) AS
error('No trajectory has the id ''' || id || '''; contra_trajectories lists the ids.');

CREATE OR REPLACE MACRO _contra_parse_k(k) AS
CASE WHEN k::DOUBLE < 1 OR k::DOUBLE <> floor(k::DOUBLE) THEN error('k must be an integer of 1 or more.')
     ELSE k::BIGINT END;

CREATE OR REPLACE MACRO _contra_parse_within(within) AS
CASE WHEN within::DOUBLE NOT BETWEEN 0 AND 1
     THEN error('Contra distances run from 0 to 1; for a distance on the ground use the measure hausdorff_segment.')
     ELSE coalesce(within::DOUBLE, 1) END;

-- Returns true or raises: stored SQL supports only Contra, and reads the tables of the database in use.
CREATE OR REPLACE MACRO _contra_check_supported(macro_version, measure, options) AS
CASE WHEN macro_version <> (SELECT _m.version FROM _contra_meta AS _m)
         THEN error('This macro belongs to an attached database; run USE with that name first.')
     WHEN measure IS DISTINCT FROM 'contra' OR options IS NOT NULL
         THEN error('Other measures and options need a connection from the contra_db Python package.')
     ELSE true END;

-- The statement that selects the slots of the trips that match a filter, from a view like _contra_trajectories.
CREATE OR REPLACE MACRO _contra_filter_sql(view_name, filter) AS
'SELECT _place FROM ' || view_name || ' AS contra_trajectories WHERE (' || filter || chr(10) || ')';

-- The same for the pairs of trips that match a condition on a and b.
CREATE OR REPLACE MACRO _contra_join_sql(view_name, condition) AS
'SELECT a._place AS _a, b._place AS _b FROM ' || view_name || ' AS a, ' || view_name || ' AS b WHERE (' || condition || chr(10) || ')';

-- A statement's bound plan, and the setting that changes results without showing in it; see collection/filters.py.
CREATE OR REPLACE MACRO _contra_plan(statement) AS
'{"settings": ' || current_setting('ieee_floating_point_ops') || ', "plan": '
|| json_serialize_plan(statement, skip_null := true, skip_empty := true)::VARCHAR || '}';

-- The ids of the trips that match a filter.
CREATE OR REPLACE MACRO _contra_filter_ids(filter) AS TABLE
FROM query(coalesce('SELECT traj_id FROM _contra_trajectories AS contra_trajectories WHERE (' || filter || chr(10) || ')',
                    'SELECT '''' AS traj_id'));

-- A POINT or LINESTRING, through big-endian WKB. A compiled connection replaces this macro; see sql/geometry.sql.
CREATE OR REPLACE MACRO _contra_make_geometry(xs, ys) AS ST_GeomFromWKB(unhex(concat_ws('',
    CASE len(xs) WHEN 1 THEN '0000000001' ELSE '0000000002' || hex(len(xs)::INTEGER::BIT::BLOB) END,
    list_transform(list_zip(xs, ys), lambda _p: hex(_p[1]::BIT::BLOB || _p[2]::BIT::BLOB)))));

CREATE OR REPLACE MACRO _contra_extract_vertices(geometry) AS list_transform(
    CASE ST_AsGeoJSON(geometry)::JSON ->> 'type'
        WHEN 'LineString' THEN (ST_AsGeoJSON(geometry)::JSON -> 'coordinates')::DOUBLE[][]
        WHEN 'Point' THEN [(ST_AsGeoJSON(geometry)::JSON -> 'coordinates')::DOUBLE[]]
        ELSE CASE WHEN geometry IS NOT NULL THEN error('The geometry must be a LINESTRING or a POINT.') END
    END, lambda _p: _p[1:2]);

-- A query's points as a list of [x, y], from such a list, a GEOMETRY or WKT.
-- It converts through text, because a file created by DuckDB 1 cannot store an overload for each type.
CREATE OR REPLACE MACRO _contra_parse_vertices(points) AS
CASE WHEN starts_with(points::VARCHAR, '[') THEN TRY_CAST(points::VARCHAR AS DOUBLE[][])
     ELSE _contra_extract_vertices(points::VARCHAR::GEOMETRY) END;

-- Returns true or raises: stored SQL cannot transform a geometry whose type declares another CRS than the collection's.
-- In a geographic collection, projected coordinates fail the range check instead.
CREATE OR REPLACE MACRO _contra_check_crs(sql_type) AS
CASE WHEN starts_with(sql_type, 'GEOMETRY(') AND (
         SELECT _m.planar AND CASE WHEN _m.crs IS NULL THEN regexp_matches(sql_type, '^GEOMETRY..(OGC:CRS84|EPSG:4326)')
                                   ELSE NOT contains(sql_type, _m.crs) AND NOT contains(sql_type, '"code":' || split_part(_m.crs, ':', 2) || '}')
                                        AND sql_type IS DISTINCT FROM (SELECT typeof(first(geom)) FROM _contra_trajectories WHERE false) END
         FROM _contra_meta AS _m)
     THEN error('The geometry has another CRS than the collection; only a connection from the contra_db Python package transforms it.')
     ELSE true END;

-- A row of traj_id, x, y and seq for each vertex, from a table of _id and _vertices.
CREATE OR REPLACE MACRO _contra_unnest_vertices(table_name) AS TABLE
SELECT _id AS traj_id, _p[1] AS x, _p[2] AS y, seq
FROM (SELECT _id, unnest(CASE len(_vertices) WHEN 0 THEN [[]] ELSE _vertices END) AS _p,
             generate_subscripts(_vertices, 1) AS seq FROM query_table(table_name))
WHERE CASE WHEN len(_p) IN (2, 3) AND isfinite(_p[1] + _p[2]) THEN true
           ELSE error('The points must be one or more [x, y] of finite numbers.') END;

-- The type of the column geom of a user's table, or NULL if the table has x and y instead.
CREATE OR REPLACE MACRO _contra_get_geometry_type(table_name) AS (
    SELECT CASE WHEN bool_or(lower(column_name) = 'geom') THEN max(column_type) FILTER (lower(column_name) = 'geom')
                WHEN count(*) FILTER (lower(column_name) IN ('x', 'y')) < 2
                    THEN error('The table ' || table_name || ' needs a column geom, or the columns x and y.') END
    FROM (DESCRIBE FROM query_table(table_name))
);

-- The rows of a user's table that have a position, in geom or else in x and y. _seq orders those of one traj_id.
CREATE OR REPLACE MACRO _contra_read_table(table_name) AS TABLE
WITH _numbered AS (  -- the empty second operand supplies the columns that the table lacks
    SELECT *, row_number() OVER () AS _row_number FROM query_table(table_name)
    UNION ALL BY NAME SELECT NULL AS seq, NULL AS t, NULL AS x, NULL AS y, NULL AS geom WHERE false
)
SELECT _r.traj_id::VARCHAR AS _id, TRY_CAST(_r.t AS TIMESTAMP) AS _t, _r.geom::GEOMETRY AS _geom,
       CASE WHEN _geom IS NULL THEN _r.x::DOUBLE END AS _x, CASE WHEN _geom IS NULL THEN _r.y::DOUBLE END AS _y,
       row_number() OVER (PARTITION BY _r.traj_id ORDER BY _r.seq ASC NULLS LAST, _r.t ASC NULLS LAST, _row_number ASC) AS _seq
FROM _numbered AS _r
WHERE _r.traj_id IS NOT NULL AND CASE
    WHEN _contra_get_geometry_type(table_name) IS NULL THEN isfinite(_r.x::DOUBLE) AND isfinite(_r.y::DOUBLE)
    ELSE ST_Intersects_Extent(_r.geom::GEOMETRY, _r.geom::GEOMETRY) END;  -- false for an empty geometry

-- The layers of each track in a user's table, with the track's number of cells and total value.
CREATE OR REPLACE MACRO _contra_table_layers(table_name, size_argument, planar_argument) AS TABLE
WITH _table_points AS MATERIALIZED (
    SELECT traj_id, _p[1] AS x, _p[2] AS y, (_seq, _index) AS seq
    FROM (SELECT traj_id, _seq, unnest(_vertices) AS _p, generate_subscripts(_vertices, 1) AS _index
          FROM (SELECT _id AS traj_id, _seq, coalesce(_contra_extract_vertices(_geom), [[_x, _y]]) AS _vertices
                FROM _contra_read_table(table_name)))
    WHERE planar_argument IS NOT NULL OR _contra_check_crs(_contra_get_geometry_type(table_name))
)
SELECT traj_id, _layer, _mask, _contra_weight(_layer) AS _weight,
       sum(_contra_cells_in(_layer, _mask)) OVER _track AS _cells, sum(_weight * bit_count(_mask)) OVER _track AS _total
FROM _contra_layers('_table_points', size_argument, planar_argument)
WINDOW _track AS (PARTITION BY traj_id);

CREATE OR REPLACE MACRO _contra_pack_layer_key(layer) AS (layer.level::BIGINT << 56) | (layer.y::BIGINT << 28) | layer.x;

-- A row for each layer in a table of stored tiles.
CREATE OR REPLACE MACRO _contra_unnest_layers(table_name) AS TABLE
SELECT traj_id, cells, total, _contra_pack_layer_key(_l) AS layer, _l.mask
FROM (SELECT traj_id, cells, total, unnest(layers) AS _l FROM query_table(table_name));

-- The distance from a query to each candidate that shares a cell with it.
CREATE OR REPLACE MACRO _contra_score_candidates(query_name, candidates_name) AS TABLE
SELECT _c.traj_id,
       _contra_compute_distance(any_value(_c.total + _q._total), any_value(_c.cells + _q._cells),
                       sum(_q._weight * bit_count(_c.mask & _q._mask)),
                       sum(_contra_cells_in(_c.layer, _c.mask & _q._mask))) AS distance
FROM _contra_unnest_layers(candidates_name) AS _c
JOIN query_table(query_name) AS _q ON _c.layer = _q._layer
WHERE _c.mask & _q._mask <> 0
GROUP BY _c.traj_id;

-- The nearest trips to the layers in table layers_name. Table request_name holds _id (to exclude), _k and _within.
-- The blocks of best priority give a distance threshold; then only blocks with a lower bound within it are read.
CREATE OR REPLACE MACRO _contra_find_neighbors(layers_name, request_name, filter) AS TABLE
WITH _query AS MATERIALIZED (
    SELECT _layer, _mask, _contra_weight(_layer) AS _weight,
           sum(_contra_cells_in(_layer, _mask)) OVER ()::BIGINT AS _cells,
           sum(_weight * bit_count(_mask)) OVER ()::BIGINT AS _total
    FROM query_table(layers_name)
), _parameters AS MATERIALIZED (
    SELECT _id, _k, _within, (SELECT max(_cells) FROM _query) AS _query_cells FROM query_table(request_name)
), _overlaps AS (
    SELECT _b._block, any_value(_b.fewest) AS _min_cells, any_value(_b.most) AS _max_cells,
           least(sum(bit_count(_b.mask & _mask))::BIGINT, _max_cells) AS _shared
    FROM _contra_postings AS _b JOIN _query ON _b.layer = _layer
    GROUP BY _b._block
), _bounds AS MATERIALIZED (
    SELECT _block, _contra_compute_lower_bound(_query_cells + greatest(_min_cells, _shared), _shared) AS _bound,
           _contra_compute_lower_bound(_query_cells + greatest(_max_cells, _shared), _shared) + 4 * _bound AS _priority
    FROM _overlaps, _parameters
    WHERE _shared > 0 AND _bound <= _within
), _seed_trips AS (
    SELECT _t.* EXCLUDE (sketch) FROM _contra_tiles AS _t
    WHERE _t._block IN (SELECT _block FROM _bounds, _parameters
                       QUALIFY row_number() OVER (ORDER BY _priority ASC, _block ASC) <= 32 + _k // 4)
      AND (filter IS NULL OR _t.traj_id IN (FROM _contra_filter_ids(filter)))
), _threshold AS MATERIALIZED (
    SELECT least((SELECT _within FROM _parameters), min(distance)) AS _limit
    FROM (SELECT distance FROM _contra_score_candidates('_query', '_seed_trips'), _parameters
          WHERE traj_id IS DISTINCT FROM _id QUALIFY row_number() OVER (ORDER BY distance ASC) = _k)
), _candidates AS (
    SELECT _t.* EXCLUDE (sketch) FROM _contra_tiles AS _t, _parameters, _threshold
    WHERE _t._block IN (SELECT _block FROM _bounds, _threshold WHERE _bound <= _limit)
      AND _contra_compute_lower_bound(_t.cells + _query_cells, least(_t.cells, _query_cells)) <= _limit
      AND (filter IS NULL OR _t.traj_id IN (FROM _contra_filter_ids(filter)))
)
SELECT traj_id, distance, row_number() OVER (ORDER BY distance ASC, traj_id ASC) AS rank
FROM _contra_score_candidates('_query', '_candidates'), _parameters, _threshold
WHERE distance <= _limit AND traj_id IS DISTINCT FROM _id
QUALIFY _k IS NULL OR rank <= _k
ORDER BY rank ASC;

CREATE OR REPLACE MACRO _contra_similar(id, k, within, filter) AS TABLE
WITH _arguments AS (
    SELECT typeof(id), id::VARCHAR AS _id, _contra_parse_k(k) AS _k, _contra_parse_within(within) AS _within
), _query_trip AS MATERIALIZED (
    SELECT traj_id, cells, total, layers FROM _contra_tiles JOIN _arguments ON traj_id = _id
), _request AS (
    FROM _arguments WHERE CASE WHEN _id IS NULL OR EXISTS (FROM _query_trip) THEN true ELSE _contra_raise_unknown_id(_id) END
), _query_layers AS (
    SELECT layer AS _layer, mask AS _mask FROM _contra_unnest_layers('_query_trip')
)
FROM _contra_find_neighbors('_query_layers', '_request', filter);

-- Each argument is a stored id or else, as for _contra_parse_vertices, a geometry.
CREATE OR REPLACE MACRO _contra_distance(a, b) AS (
    WITH _arguments AS (
        SELECT typeof(a), a::VARCHAR AS _a, b::VARCHAR AS _b
    ), _operands AS MATERIALIZED (
        SELECT _id, _text, _stored.layers
        FROM (SELECT unnest([0, 1]) AS _id, unnest([_a, _b]) AS _text FROM _arguments WHERE _a IS NOT NULL AND _b IS NOT NULL)
        LEFT JOIN _contra_tiles AS _stored ON _stored.traj_id = _text
    ), _geometries AS (
        SELECT _id, CASE WHEN regexp_matches(_text, '(?i)^(\[|\s*(multi)?(point|linestring|polygon)[\sZM]*(\(|empty))')
                         THEN _contra_parse_vertices(_text) ELSE _contra_raise_unknown_id(_text) END AS _vertices
        FROM _operands WHERE layers IS NULL
    ), _points AS MATERIALIZED (
        FROM _contra_unnest_vertices('_geometries')
    ), _layer_sums AS (
        SELECT _layer, sum(bit_count(_mask)) AS _both, (count(*) - 1) * bit_count(bit_and(_mask)) AS _common
        FROM (SELECT _layer, _mask FROM _contra_layers('_points', NULL, NULL)
              UNION ALL SELECT _contra_pack_layer_key(_l), _l.mask FROM (SELECT unnest(layers) AS _l FROM _operands))
        GROUP BY _layer
    )
    SELECT _contra_compute_distance(sum(_contra_weight(_layer) * _both), sum(_both) FILTER (_layer >> 56 = 0),
                                    sum(_contra_weight(_layer) * _common), sum(_common) FILTER (_layer >> 56 = 0))
    FROM _layer_sums
);

-- A cell's polygon. Its id is row * 2^32 + column + 2^31; on the Earth a row's columns divide the longitudes evenly.
CREATE OR REPLACE MACRO _contra_get_cell_x(cell_id, side, size, planar) AS CASE
    WHEN planar THEN ((cell_id & 4294967295) - 2147483648 + side) * size
    ELSE ((cell_id & 4294967295) - 2147483648 + side) / _contra_width(cell_id >> 35, size) * 360 - 180 END;

CREATE OR REPLACE MACRO _contra_get_cell_y(cell_id, side, size, planar) AS CASE
    WHEN planar THEN ((cell_id >> 32) + side) * size
    ELSE least(90, greatest(-90, ((cell_id >> 32) + side) * degrees(size / 6371008.8::DOUBLE))) END;

CREATE OR REPLACE MACRO _contra_make_cell_polygon(cell_id, size, planar) AS format(
    'POLYGON(({0} {1}, {2} {1}, {2} {3}, {0} {3}, {0} {1}))',
    _contra_get_cell_x(cell_id, 0, size, planar), _contra_get_cell_y(cell_id, 0, size, planar),
    _contra_get_cell_x(cell_id, 1, size, planar), _contra_get_cell_y(cell_id, 1, size, planar))::GEOMETRY;

-- The public macros that are stored in the file. Each write recreates them with the new data version:
-- a macro resolves its tables in the current database, and compares the version to verify that they are its own.

-- Contra's feature cells for a table of traj_id, x, y: traj_id, cell_id, value.
CREATE OR REPLACE MACRO contra_features(table_name, cell_size := NULL, kernel := NULL, planar := NULL, bridge := NULL) AS TABLE
SELECT traj_id, _row * 4294967296 + _col + 2147483648 AS cell_id, _contra_value(_peak) AS value
FROM _contra_counts(table_name, cell_size, kernel,
                    CASE WHEN _contra_check_supported({{version}}, 'contra', NULL) THEN planar END, bridge);

-- The k trips nearest to a stored trip: traj_id, distance, rank.
CREATE OR REPLACE MACRO contra_similar(
    id, k := 10, measure := 'contra', within := NULL, filter := NULL, options := NULL
) AS TABLE
FROM _contra_similar(CASE WHEN _contra_check_supported({{version}}, measure, options) THEN id END, k, within, filter);

-- The k trips nearest to a GEOMETRY, WKT or a list of [x, y]: traj_id, distance, rank.
CREATE OR REPLACE MACRO contra_similar_to(
    points, k := 10, measure := 'contra', within := NULL, filter := NULL, options := NULL
) AS TABLE
WITH _arguments AS (
    SELECT NULL::VARCHAR AS _id, _contra_parse_k(k) AS _k, _contra_parse_within(within) AS _within,
           CASE WHEN _contra_check_supported({{version}}, measure, options) THEN _contra_parse_vertices(points) END AS _vertices
), _points AS MATERIALIZED (
    FROM _contra_unnest_vertices('_arguments')
), _query_layers AS (
    FROM _contra_layers('_points', NULL, NULL)
)
FROM _contra_find_neighbors('_query_layers', '_arguments', filter);

-- The distance between two tracks, each a stored id, a GEOMETRY, WKT or a list of [x, y].
CREATE OR REPLACE MACRO contra_distance(a, b, measure := 'contra', options := NULL) AS
_contra_distance(CASE WHEN _contra_check_supported({{version}}, measure, options)
                       AND _contra_check_crs(typeof(a)) AND _contra_check_crs(typeof(b)) THEN a END, b);

-- All pairs of trips within a distance, or each trip's k nearest: a, b, distance.
CREATE OR REPLACE MACRO contra_pairs(
    within := NULL, k := NULL, measure := 'contra', filter := NULL, options := NULL, "left" := NULL, "on" := NULL
) AS TABLE
WITH _arguments AS MATERIALIZED (
    SELECT _contra_parse_k(k) AS _k,
           CASE WHEN within IS NULL AND k IS NULL THEN error('Give within, k or both.')
                WHEN _contra_check_supported({{version}}, measure, options) THEN _contra_parse_within(within) END AS _within
), _trips AS (
    SELECT *, CASE WHEN "left" IS NULL THEN _is_b ELSE traj_id IN (FROM _contra_filter_ids("left")) END AS _is_a
    FROM (SELECT *, filter IS NULL OR traj_id IN (FROM _contra_filter_ids(filter)) AS _is_b FROM _contra_tiles)
), _layers AS MATERIALIZED (
    SELECT traj_id, cells, total, _is_a, _is_b, _contra_pack_layer_key(_l) AS layer, _l.mask, _contra_weight(layer) AS _weight
    FROM (SELECT *, unnest(layers) AS _l FROM _trips WHERE _is_a OR _is_b)
), _scores AS (
    SELECT _p.traj_id AS _a, _q.traj_id AS _b, _p._is_a AND _q._is_b AS _is_forward, _q._is_a AND _p._is_b AS _is_backward,
           _contra_compute_distance(any_value(_p.total + _q.total), any_value(_p.cells + _q.cells),
                           sum(_p._weight * bit_count(_p.mask & _q.mask)),
                           sum(_contra_cells_in(_p.layer, _p.mask & _q.mask))) AS distance
    FROM _layers AS _p JOIN _layers AS _q ON _p.layer = _q.layer AND _p.traj_id < _q.traj_id
    WHERE _p.mask & _q.mask <> 0 AND (_is_forward OR _is_backward)
      AND _contra_compute_lower_bound(_p.cells + _q.cells, least(_p.cells, _q.cells)) <= (SELECT _within FROM _arguments)
    GROUP BY _a, _b, _is_forward, _is_backward
), _close_pairs AS MATERIALIZED (
    SELECT _scores.*, _k FROM _scores, _arguments WHERE distance <= _within
), _ordered_pairs AS (
    SELECT _a, _b, distance AS _distance, _k FROM _close_pairs WHERE _is_forward
    UNION ALL
    SELECT _b, _a, distance, _k FROM _close_pairs WHERE _is_backward AND (_k IS NOT NULL OR coalesce("left", "on") IS NOT NULL)
)
SELECT _a AS a, _b AS b, _distance AS distance
FROM query(coalesce(
    'SELECT _ordered_pairs.* FROM _ordered_pairs JOIN _contra_trajectories AS a ON a.traj_id = _a '
    || 'JOIN _contra_trajectories AS b ON b.traj_id = _b WHERE (' || "on" || chr(10) || ')', 'FROM _ordered_pairs'))
QUALIFY _k IS NULL OR row_number() OVER (PARTITION BY _a ORDER BY _distance ASC, _b ASC) <= _k;

-- For each track in one table or view, the nearest tracks in another. Both need traj_id, and either geom or x and y.
CREATE OR REPLACE MACRO contra_join_tables(
    left_table, right_table, k := NULL, within := NULL, measure := 'contra', options := NULL, planar := NULL, cell_size := NULL
) AS TABLE
WITH _arguments AS MATERIALIZED (
    SELECT CASE WHEN k IS NULL AND within IS NULL THEN 1 ELSE _contra_parse_k(k) END AS _k,
           CASE WHEN _contra_check_supported({{version}}, measure, options) THEN _contra_parse_within(within) END AS _within
), _scores AS (  -- a layer holds the cells of one tile, so this is the join on cell ids, 64 cells at a time
    SELECT _p.traj_id AS _a, _q.traj_id AS _b,
           _contra_compute_distance(any_value(_p._total + _q._total), any_value(_p._cells + _q._cells),
                                    sum(_p._weight * bit_count(_p._mask & _q._mask)),
                                    sum(_contra_cells_in(_p._layer, _p._mask & _q._mask))) AS distance
    FROM _contra_table_layers(left_table, cell_size, planar) AS _p
    JOIN _contra_table_layers(right_table, cell_size, planar) AS _q ON _p._layer = _q._layer
    WHERE _p._mask & _q._mask <> 0
    GROUP BY _a, _b
)
SELECT _a AS a, _b AS b, distance FROM _scores, _arguments WHERE distance <= _within
QUALIFY _k IS NULL OR row_number() OVER (PARTITION BY _a ORDER BY distance ASC, _b ASC) <= _k
ORDER BY _a ASC, distance ASC, _b ASC;

-- The haversine distance in metres, or the Euclidean distance in a planar collection.
CREATE OR REPLACE MACRO contra_point_distance(x1, y1, x2, y2) AS
CASE WHEN {{planar}} THEN sqrt((x2::DOUBLE - x1) ** 2 + (y2::DOUBLE - y1) ** 2)
     WHEN abs(y1::DOUBLE) > 90 OR abs(y2::DOUBLE) > 90
         THEN error('A latitude is beyond 90 degrees; contra_point_distance takes longitude first.')
     WHEN x1::DOUBLE + y1 + x2 + y2 IS NOT NULL
         THEN 2 * 6371008.8::DOUBLE * asin(least(1, sqrt(
             sin(radians(y2::DOUBLE - y1) / 2) ** 2
             + cos(radians(y1)) * cos(radians(y2)) * sin(radians(x2::DOUBLE - x1) / 2) ** 2))) END;

-- The form in which layer_reader.py takes a table: each column as a list of text, and the type of each.
CREATE OR REPLACE MACRO _contra_table_json(table_name) AS TABLE
SELECT json_object(
    '_columns', (SELECT to_json(_t) FROM (SELECT list(COLUMNS(*)::VARCHAR) FROM query_table(table_name)) AS _t),
    '_types', (SELECT to_json(_t) FROM (SELECT any_value(typeof(COLUMNS(*))) FROM query_table(table_name)) AS _t));

-- The helpers of contra_contains_point. They follow geometry/polygon.py and polygon_builder.py.
-- `list_transform([value], lambda name: ...)[1]` names a value.

-- A list of polygons, each a list of rings, each a list of [x, y]. Any other geometry gives an invalid polygon.
-- `[area][1]` needs the parameter's type, so CREATE MACRO stops binding there; see search.sql.
CREATE OR REPLACE MACRO _contra_parse_polygons(area) AS
list_transform([ST_AsGeoJSON([area][1]::GEOMETRY)::JSON], lambda _json: CASE _json ->> 'type'
    WHEN 'Polygon' THEN [(_json -> 'coordinates')::DOUBLE[][][]]
    WHEN 'MultiPolygon' THEN (_json -> 'coordinates')::DOUBLE[][][][]
    ELSE [[[[0, 0]]]] END)[1];

-- The edges of a ring, each from west to east. `turn` is 1 or -1 if the edge crosses the date line.
CREATE OR REPLACE MACRO _contra_list_edges(ring, is_wrapped) AS
list_transform(list_transform(list_zip(ring[:-2], ring[2:]), lambda _e: {
    'a': least(_e[1], _e[2]), 'b': greatest(_e[1], _e[2]), 'sign': sign(_e[2][1] - _e[1][1]),
    'is_short': is_wrapped AND abs(_e[2][1] - _e[1][1]) > 180 AND abs(_e[2][1] - _e[1][1]) < 360
}), lambda _e: CASE WHEN _e.is_short
    THEN {'x1': _e.b[1], 'y1': _e.b[2], 'x2': _e.a[1] + 360, 'y2': _e.a[2], 'sign': -_e.sign}
    ELSE {'x1': _e.a[1], 'y1': _e.a[2], 'x2': _e.b[1], 'y2': _e.b[2], 'sign': _e.sign} END);

-- For the edges of a ring: the degrees that it goes around the Earth, and twice its clockwise area.
CREATE OR REPLACE MACRO _contra_sum_turns(edges) AS list_sum(list_transform(edges, lambda _s: _s.sign * (_s.x2 - _s.x1)));
CREATE OR REPLACE MACRO _contra_sum_area(edges) AS
list_sum(list_transform(edges, lambda _s: _s.sign * (_s.x2 - _s.x1) * (_s.y1 + _s.y2)));

CREATE OR REPLACE MACRO _contra_compute_side(edge, x, y) AS
(edge.x2 - edge.x1) * (y - edge.y1) - (edge.y2 - edge.y1) * (x - edge.x1);

-- Comparing all pairs of edges is too slow for a large polygon, which is then tested by the even-odd rule as it is.
CREATE OR REPLACE MACRO _contra_has_crossing_edges(edges) AS CASE WHEN len(edges) > 1000 THEN false
    ELSE list_bool_or(list_transform(edges, lambda _i: list_bool_or(list_transform(edges, lambda _j:
        _i.x1 <= _j.x1 AND _j.x1 < _i.x2
        AND _contra_compute_side(_i, _j.x1, _j.y1) * _contra_compute_side(_i, _j.x2, _j.y2) < 0
        AND _contra_compute_side(_j, _i.x1, _i.y1) * _contra_compute_side(_j, _i.x2, _i.y2) < 0)))) END;

-- For each polygon: its edges, its range of x, and whether the north pole is inside, or else a fault. Raising the
-- error here would make the caller's subquery volatile, so that it would run for every row.
CREATE OR REPLACE MACRO _contra_index_polygons(area, planar) AS
list_transform(list_filter(_contra_parse_polygons(area), lambda _rings: len(_rings) > 0), lambda _rings:
    list_transform([NOT planar AND list_transform([_contra_list_edges(_rings[1], true)], lambda _shell:
        _shell <> _contra_list_edges(_rings[1], false)
        AND (abs(_contra_sum_turns(_shell)) > 180 OR _contra_sum_area(_contra_list_edges(_rings[1], false)) >= 0))[1]
    ], lambda _is_wrapped: list_transform([list_transform(_rings, lambda _r: _contra_list_edges(_r, _is_wrapped))], lambda _all: {
        'edges': flatten(_all),
        'fault': CASE
            WHEN list_bool_or(list_transform(_rings, lambda _r: len(_r) < 4 OR _r[1] <> _r[-1]))
                THEN 'contra_contains_point takes a polygon or multipolygon, whose rings end at their first point.'
            WHEN NOT planar AND list_bool_or(list_transform(flatten(_rings), lambda _v: abs(_v[1]) > 361 OR abs(_v[2]) > 90.001))
                THEN 'The area is not in longitude and latitude; put longitude first.'
            WHEN _contra_has_crossing_edges(flatten(_all))
                THEN 'The area is an invalid polygon: two of its edges cross; repair it.' END,
        'west': list_min(list_transform(_all[1], lambda _s: _s.x1)), 'east': list_max(list_transform(_all[1], lambda _s: _s.x2)),
        'has_pole': _is_wrapped AND len(list_filter(_all, lambda _r:
            abs(_contra_sum_turns(_r)) > 180 AND _contra_sum_area(_r) * _contra_sum_turns(_r) >= 0)) % 2 = 1
    })[1])[1]);

-- The first longitude from `west` on that equals x.
CREATE OR REPLACE MACRO _contra_shift_east(x, west, planar) AS
CASE WHEN planar OR (x >= west AND x < west + 360) THEN x ELSE x - 360 * floor((x - west) / 360) END;

-- 1 if an edge is due north of the point, NaN if the point is on the edge, and otherwise 0.
CREATE OR REPLACE MACRO _contra_test_edge(edge, x, y) AS CASE
    WHEN x > edge.x2 OR x < edge.x1 THEN 0
    WHEN y BETWEEN least(edge.y1, edge.y2) AND greatest(edge.y1, edge.y2)
     AND abs(_contra_compute_side(edge, x, y))
         <= 1e-15 * (abs(edge.x1) + abs(edge.y1) + abs(x) + abs(y)) * (edge.x2 - edge.x1 + abs(edge.y2 - edge.y1))
        THEN 'NaN'::DOUBLE
    ELSE (x < edge.x2 AND _contra_compute_side(edge, x, y) < 0)::DOUBLE END;

-- The even-odd rule. `point` has x, y and planar, and stays outside the lambdas, which allow no subquery.
CREATE OR REPLACE MACRO _contra_test_polygons(polygons, point) AS
list_bool_or(list_transform(list_zip(polygons, list_resize([point], len(polygons), point)), lambda _z: CASE
    WHEN _z[1].fault IS NOT NULL THEN error(_z[1].fault)
    WHEN _contra_shift_east(_z[2].x, _z[1].west, _z[2].planar) NOT BETWEEN _z[1].west AND _z[1].east THEN false
    ELSE (_z[1].has_pole::INTEGER + list_sum(list_transform(_z[1].edges, lambda _edge:
        _contra_test_edge(_edge, _contra_shift_east(_z[2].x, _edge.x1, _z[2].planar), _z[2].y)))) % 2 <> 0 END));

-- Whether a polygon or multipolygon contains a point. The subquery runs once for each distinct area.
CREATE OR REPLACE MACRO contra_contains_point(area, x, y) AS
CASE WHEN area IS NOT NULL AND x::DOUBLE + y IS NOT NULL THEN isfinite(x::DOUBLE + y) AND coalesce(_contra_test_polygons(
    (SELECT _contra_index_polygons(_area, _planar) FROM (SELECT area AS _area, {{planar}} AS _planar) WHERE _area IS NOT NULL),
    {'x': x::DOUBLE, 'y': y::DOUBLE, 'planar': {{planar}}}
), false) END;

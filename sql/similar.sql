-- The nearest trips.

-- name: macro
CREATE OR REPLACE TEMP MACRO contra_similar(
    id, k := 10, measure := 'contra', within := NULL, filter := NULL, options := NULL
) AS TABLE
SELECT unnest(_contra_execute_similar(_contra_call(
    {'k': k, 'measure': measure, 'within': within, 'options': options}, filter, id::VARCHAR
)), recursive := true);

CREATE OR REPLACE TEMP MACRO contra_similar_to(
    points, k := 10, measure := 'contra', within := NULL, filter := NULL, options := NULL
) AS TABLE
SELECT unnest(_contra_execute_similar(_contra_call(
    {'k': k, 'measure': measure, 'within': within, 'options': options}, filter, _contra_parse_vertices(points)
)), recursive := true);

-- name: stored_macro
FROM _contra_similar($id, $k, $within, $filter);

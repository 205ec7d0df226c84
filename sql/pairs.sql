-- The self-join of the collection.

-- name: macro
CREATE OR REPLACE TEMP MACRO contra_pairs(
    within := NULL, k := NULL, measure := 'contra', filter := NULL, options := NULL, "left" := NULL, "on" := NULL,
    collection := NULL
) AS TABLE
WITH _arguments AS MATERIALIZED (
    SELECT _contra_call({
        'k': k, 'measure': measure, 'within': within, 'options': options, 'left': "left", 'on': "on",
        'caller': {'plan_json': _contra_plan(_contra_join_sql(_contra_locate({{collection}}, '_contra_signature'), "on")),
                   'time_zone': current_setting('TimeZone')}
    }, filter) AS _call
), _batches AS (
    SELECT list(_place) AS _slots
    FROM (SELECT _place, (row_number() OVER (ORDER BY _place ASC) - 1) // 2048 AS _batch
          FROM query(_contra_filter_sql(_contra_locate({{collection}}, '_contra_trajectories'), coalesce("left", 'true'))))
    GROUP BY _batch
)  -- The NULL rows after each batch fill a vector, so that one call of the UDF gets one batch.
SELECT unnest(_contra_execute_pairs(CASE WHEN _index = 0 THEN
    {'request': _call.request, 'mask': _call.mask, 'row': _slots::VARCHAR} END), recursive := true)
FROM _arguments, (SELECT _slots, unnest(range(2048)) AS _index FROM _batches);

-- name: condition_plan
SELECT _contra_plan(_contra_join_sql('_contra_signature', $on));

-- name: validate_condition
FROM query(_contra_join_sql('_contra_trajectories', $on)) LIMIT 0;

-- name: test_pairs
-- In the WHERE clause, the condition could join a with b before the candidates restrict them.
FROM query('SELECT CASE WHEN (' || $on || chr(10) || ') THEN _index END FROM _contra_candidates '
           || 'JOIN _contra_trajectories AS a ON a._place = _a JOIN _contra_trajectories AS b ON b._place = _b');

-- name: list_pairs
FROM query('SELECT a._place AS _a, b._place AS _b '
           || 'FROM (FROM _contra_trajectories WHERE _place IN (FROM _contra_left)) AS a, '
           || '(FROM _contra_trajectories WHERE _place IN (FROM _contra_right)) AS b WHERE (' || $on || chr(10) || ')')
WHERE _a <> _b LIMIT $limit;

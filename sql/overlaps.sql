-- The parts of a query that trips follow. The matching is compiled; see contra_db/queries/overlaps/.

-- name: macro
-- The parts of a query line that trips follow.
CREATE OR REPLACE TEMP MACRO contra_overlaps(
    query, within := NULL, min_length := NULL, reverse := false, filter := NULL, max_gap := NULL
) AS TABLE
SELECT unnest(_contra_execute_overlaps(_contra_call(
    {'query': query::VARCHAR, 'within': within, 'min_length': min_length, 'reverse': reverse::BOOLEAN,
     'max_gap': _contra_duration(max_gap)},
    filter, CASE WHEN query IS NOT NULL THEN true END
)), recursive := true);

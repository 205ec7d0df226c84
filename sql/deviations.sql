-- Deviations from routes. The comparison itself is compiled; see contra_db/analysis/deviations/kernel.py.

-- name: macro
-- How far, and where, each trip leaves a route or the route of its cluster.
CREATE OR REPLACE TEMP MACRO contra_deviations(
    route := NULL, within := NULL, clusters := NULL, max_gap := NULL, filter := NULL
) AS TABLE
SELECT unnest(_contra_execute_deviations(_contra_call(
    {'route': route::VARCHAR, 'within': within, 'clusters': clusters::VARCHAR, 'max_gap': _contra_duration(max_gap)},
    filter
)), recursive := true);

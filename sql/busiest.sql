-- The stretches that most trips follow. The search is compiled; see contra_db/queries/busiest/.

-- name: macro
-- The k stretches that most trips follow.
CREATE OR REPLACE TEMP MACRO contra_busiest(k := 20, within := NULL, min_length := NULL, filter := NULL) AS TABLE
SELECT * REPLACE (ST_GeomFromWKB(geom) AS geom) FROM (
    SELECT unnest(_contra_execute_busiest(_contra_call(
        {'k': k, 'within': within, 'min_length': min_length}, filter
    )), recursive := true)
);

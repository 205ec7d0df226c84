-- Clusterings that are saved as tables.

-- The comment of each table or view that $name can resolve to, ignoring case.
-- name: named
SELECT comment FROM (
    SELECT database_name, schema_name, table_name AS name, comment FROM duckdb_tables()
    UNION ALL
    SELECT database_name, schema_name, view_name, NULL FROM duckdb_views() WHERE NOT internal
)
WHERE lower(name) = lower($name)
  AND in_search_path(database_name, schema_name);

-- name: save
CREATE OR REPLACE TABLE {{table}} AS SELECT traj_id, cluster, is_medoid FROM _contra_clustering;

-- name: checksum
SELECT coalesce(sum(md5_number_lower(_row::VARCHAR)), 0) FROM {{table}} AS _row;

-- name: mark
COMMENT ON TABLE {{table}} IS {{mark}};

-- name: read
FROM {{table}};

-- name: macro
-- Groups the trips by route or by a distance measure: traj_id, cluster, is_medoid.
CREATE OR REPLACE TEMP MACRO contra_cluster(
    method := NULL, k := NULL, within := NULL, min_size := NULL, measure := NULL, filter := NULL, options := NULL
) AS TABLE
SELECT unnest(_contra_execute_clusters(_contra_call(
    {'method': method, 'measure': measure, 'options': options, 'k': k, 'within': within, 'min_size': min_size}, filter
)), recursive := true);

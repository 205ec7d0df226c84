-- The macros that change a collection; contra_db/procedures.py executes them. A UDF writes through a cursor, which
-- commits by itself, so it must refuse if the caller has a transaction open. DuckDB has no function that tells, and
-- the probe finds out: under immediate_transaction_mode, BEGIN takes a snapshot of every attached database, while a
-- statement outside a transaction takes it on first use. So a statement misses a change that is made to the probe's
-- database while it is being bound exactly if it runs in an open transaction.

-- name: attach_probe
ATTACH IF NOT EXISTS ':memory:' AS _contra_probe (READ_WRITE, HIDDEN true);
CREATE TABLE IF NOT EXISTS _contra_probe.main.probe AS SELECT 0::BIGINT AS counter;
SET immediate_transaction_mode = true;

-- name: advance_probe
UPDATE _contra_probe.main.probe SET counter = counter + 1 RETURNING counter;

-- name: read_probe
SELECT counter < {{counter}} AS _is_in_transaction FROM _contra_probe.main.probe;

-- name: parse_interval
SELECT epoch(TRY_CAST($text AS INTERVAL));

-- name: macro
-- A result is unnested from a list, since unnesting the struct itself would call the UDF once for each field.
-- The argument of a procedure's UDF: the procedure's own arguments, and the state of the calling connection.
CREATE OR REPLACE TEMP MACRO _contra_describe_call(address, arguments) AS TABLE
SELECT to_json({
    address: address, arguments: arguments, statement: current_query(),
    is_in_transaction: _is_in_transaction, can_probe: current_setting('immediate_transaction_mode'),
    database: current_database(), search_path: current_setting('search_path'), time_zone: current_setting('TimeZone'),
    temp_names: (SELECT coalesce(list(lower(table_name)), []) FROM (
        SELECT table_name FROM duckdb_tables() WHERE temporary
        UNION ALL SELECT view_name FROM duckdb_views() WHERE temporary AND NOT internal))
})::VARCHAR AS _call
FROM query(_contra_advance_probe(address));

-- Loads and indexes a table or view; run it with CALL. The options are those of `load`, such as {id: 'cab', sync: true}.
CREATE OR REPLACE TEMP MACRO contra_load(source, options := NULL, collection := NULL) AS TABLE
SELECT unnest([_contra_execute_load(_call)], recursive := true)
FROM _contra_describe_call(_contra_address({{collection}}), {'source': source, 'options': options});

-- Deletes the trips with an id, or a list of ids; run it with CALL.
CREATE OR REPLACE TEMP MACRO contra_delete(ids, collection := NULL) AS TABLE
SELECT unnest([_contra_execute_delete(_call)], recursive := true)
FROM _contra_describe_call(_contra_address({{collection}}), {'ids': ids});

-- Rebuilds the index, optionally on another grid; run it with CALL.
CREATE OR REPLACE TEMP MACRO contra_reindex(cell_size := NULL, kernel := NULL, bridge := NULL, collection := NULL) AS TABLE
SELECT unnest([_contra_execute_reindex(_call)], recursive := true)
FROM _contra_describe_call(_contra_address({{collection}}), {'cell_size': cell_size, 'kernel': kernel, 'bridge': bridge});

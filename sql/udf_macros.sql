-- On a connection from Python, TEMP macros shadow the stored ones and call compiled code. Each query's macro is the
-- `macro` section of its own file, and calls a UDF that contra_db/udfs.py registers. These are their helper macros.

-- Identifies a collection to a UDF: the name of the `Collection` that installed the macros, a slash, and the schema.
CREATE OR REPLACE TEMP MACRO _contra_address(collection) AS '{{name}}/' || collection;

-- A pure filter goes to the UDF as text, after a zero byte. Any other is evaluated here, in the calling query.
CREATE OR REPLACE TEMP MACRO _contra_encode_filter(collection, filter) AS TABLE FROM query(CASE
    WHEN _contra_can_defer_filter(_contra_address(collection), filter,
                                  _contra_plan(_contra_filter_sql(_contra_locate(collection, '_contra_signature'), filter)))
        THEN 'SELECT from_hex(''00' || hex(filter) || ''')'
    ELSE 'SELECT _contra_encode_mask(''' || replace(_contra_address(collection), '''', '''''') || ''', '
         || '(SELECT version FROM ' || _contra_locate(collection, '_contra_meta') || '), coalesce(list(_place), [])) '
         || 'FROM query(''' || replace(_contra_filter_sql(_contra_locate(collection, '_contra_trajectories'), filter), '''', '''''')
         || ''')' END);

-- The argument of such a UDF. `arguments` is a struct of the request's fields, and `row` is the value that varies
-- within a batch; a NULL row has no result. The version is the one that the calling query sees.
-- A public macro writes _contra_call(arguments, filter, row), and contra_db/storage/macros.py adds the collection.
CREATE OR REPLACE TEMP MACRO _contra_call_in(collection, arguments, filter, row := true) AS {
    'request': to_json({
        collection: _contra_address(collection), arguments: arguments,
        version: (SELECT _m.version FROM query_table(_contra_locate(collection, '_contra_meta')) AS _m)
    })::VARCHAR,
    'mask': (FROM query(CASE WHEN filter IS NULL THEN 'SELECT NULL::BLOB' ELSE
        format('FROM _contra_encode_filter(''{}'', ''{}'')', replace(collection, '''', ''''''), replace(filter, '''', '''''')) END)),
    'row': to_json(row)::VARCHAR
};

-- A duration is a number of seconds, an INTERVAL, or text such as '15m'.
CREATE OR REPLACE TEMP MACRO _contra_duration(duration) AS
CASE WHEN typeof(duration) = 'INTERVAL' THEN epoch(TRY_CAST(duration::VARCHAR AS INTERVAL))::VARCHAR ELSE duration::VARCHAR END;

-- The rows of a FixTableRequest, with `_values` converted to the kept columns. A trip's row provides their types.
CREATE OR REPLACE TEMP MACRO _contra_fix_table(fixes, has_pause_column) AS TABLE
SELECT COLUMNS(lambda _name: _name NOT IN ('n_points', 'start_time', 'end_time', 'length', 'after_pause')
                             OR (_name = 'after_pause' AND has_pause_column))
FROM (
    SELECT * EXCLUDE (_values, after_pause),
           unnest(cast_to_type(_values, (
               SELECT struct_pack(*COLUMNS('^[^_]')) FROM (
                   SELECT * EXCLUDE (traj_id, object_id) RENAME (seq AS source_seq, t AS source_t, x AS source_x, y AS source_y)
                   FROM _contra_trips LIMIT 0)))),
           after_pause
    FROM (SELECT unnest(fixes, recursive := true))
);

-- The argument `areas` as JSON. Text unlike a geometry or a file names a table, which is read here, since a UDF sees neither
-- TEMP tables nor an open transaction. Only a constant can be a name, so a geometry has a signature of its own.
CREATE OR REPLACE TEMP MACRO _contra_layer
(areas VARCHAR) AS (FROM query(CASE
    WHEN areas IS NULL THEN 'SELECT NULL::JSON'
    WHEN regexp_matches(areas, '[({\[/\\:*?]|\sEMPTY\s*$|^0[01][0-9a-f]{40,}$|\.(csv|tsv|\w*jsonl?|parquet|gz|zst|xlsx|d?db|duckdb)$', 'i')
        THEN 'SELECT to_json(''' || replace(areas, '''', '''''') || ''')'
    ELSE 'FROM _contra_table_json(''' || replace(areas, '''', '''''') || ''')' END)),
(areas) AS to_json(CASE
    WHEN typeof(areas) LIKE 'GEOMETRY(%' THEN json_object(
        '_columns', json_object('geom', [areas::VARCHAR]), '_types', json_object('geom', typeof(areas)))
    WHEN typeof(areas) = 'BLOB' THEN to_json(hex(areas::VARCHAR::BLOB))
    ELSE to_json(areas::VARCHAR) END);

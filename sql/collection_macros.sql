-- How a macro reaches the collection that its `collection` argument names; see contra_db/storage/macros.py.
-- The sections after `helpers` are fragments:
--   table             a table of the collection.
--   redirect_table    a CTE, which hides the table of its name from a macro's body and from every macro that it calls.
--   version_mismatch  NULL, unless the database in use has other data in a macro's schema than it was stored with.

-- name: helpers
-- The qualified name of a table, or its bare name for a NULL schema. `ships.t` would be ambiguous in ships.duckdb.
CREATE OR REPLACE MACRO _contra_qualify(database_name, schema_name, table_name) AS
coalesce('"' || replace(database_name, '"', '""') || '"."' || replace(schema_name, '"', '""') || '".', '') || table_name;

-- The name of a collection's table. It is bare in the schema in use, whose tables an overlay may hide. An overlay's
-- copy, _contra_HEX_NAME, stands for the database NAME.
CREATE OR REPLACE MACRO _contra_locate(collection, table_name) AS
_contra_qualify(regexp_replace(current_database(), '^_contra_[0-9a-f]{32}_', ''),
                nullif(collection::VARCHAR, current_schema()), table_name);

-- name: table
query_table(_contra_locate({{collection}}, '{{table}}'));

-- name: redirect_table
{{name}} AS NOT MATERIALIZED (FROM {{table}});

-- name: version_mismatch
(SELECT nullif({{version}}, _m.version) FROM query_table(_contra_qualify(current_database(), {{schema}}, '_contra_meta')) AS _m);

-- Statements on a connection, the collection in its current schema, and the collection's data version.
-- DuckDB resolves an unqualified name along the search path, which includes `main`. So a statement on a table that
-- may not exist must qualify its name.

-- A connection that reads a migrated copy, _contra_HEX_NAME, counts as being in the database NAME.
-- name: location
SELECT database_name, current_schema(), path, readonly FROM duckdb_databases()
WHERE database_name = regexp_replace(current_database(), '^_contra_[0-9a-f]{32}_', '');

-- name: current_schema
SELECT current_database(), current_schema();

-- name: memory_limit
SELECT try(parse_formatted_bytes(current_setting('memory_limit')));

-- name: checkpoint_threshold
SELECT current_setting('checkpoint_threshold');

-- name: set_checkpoint_threshold
SET checkpoint_threshold = $size;

-- name: transaction_id
SELECT txid_current();

-- name: abort
SELECT error('A contra-db write failed.');

-- name: use
USE {{schema}};

-- name: set_time_zone
SET SESSION TimeZone = $time_zone;

-- name: version
SELECT version, current_setting('default_collation'), current_database(), current_schema(), current_setting('TimeZone'),
       current_setting('memory_limit')
FROM _contra_meta;

-- name: set_version
UPDATE _contra_meta SET version = $version;

-- The tables with our prefix that an unqualified name finds before those of any other schema.
-- name: tables
SELECT lower(table_name), temporary FROM duckdb_tables()
WHERE starts_with(lower(table_name), '_contra_')
  AND (temporary OR (database_name = current_database() AND schema_name = current_schema()));

-- name: meta
SELECT _contra_meta FROM _contra_meta;

-- name: insert_meta
INSERT INTO _contra_meta (format, version) VALUES ($format, '');

-- name: helper_macros
SELECT coalesce(list(DISTINCT function_name), []) FROM duckdb_functions()
WHERE database_name = current_database() AND schema_name = $schema AND starts_with(function_name, '_contra_');

-- name: create_marker
CREATE TABLE IF NOT EXISTS {{table}} (unused BOOLEAN);

-- name: column_names
SELECT list(column_name) FROM (DESCRIBE {{table}});

-- name: comment
COMMENT ON {{type}} {{name}} IS {{text}};

-- name: drop
DROP {{type}} IF EXISTS {{name}};

-- name: drop_index_columns
ALTER TABLE _contra_trips DROP COLUMN IF EXISTS _place;
ALTER TABLE _contra_trips DROP COLUMN IF EXISTS _block;

-- A collection that must not be written, and cannot be read as it is, is migrated in a temporary copy.
-- name: attach_copy
ATTACH {{file}} AS {{copy}} (READ_WRITE);
CREATE SCHEMA IF NOT EXISTS {{copy_schema}};
USE {{copy_schema}};

-- name: copy_table
CREATE TABLE {{table}} AS FROM {{schema}}.{{table}};

-- Anything written to the copy from here on would be lost.
-- name: make_copy_read_only
USE {{schema}};
DETACH {{copy}};
ATTACH {{file}} AS {{copy}} (READ_ONLY);

-- name: detach_copy
USE {{schema}};
DETACH {{copy}};

-- name: schemas
SELECT schema_name FROM duckdb_schemas() WHERE database_name = current_database()
ORDER BY schema_name = current_schema() DESC, schema_name ASC;

-- name: all_schemas
SELECT schema_name FROM duckdb_schemas()
WHERE database_name = regexp_replace(current_database(), '^_contra_[0-9a-f]{32}_', '');

-- name: collections
SELECT schema_name FROM duckdb_tables()
WHERE database_name = regexp_replace(current_database(), '^_contra_[0-9a-f]{32}_', '') AND table_name = '_contra_meta'
ORDER BY schema_name ASC;

-- name: find_table
SELECT 1 FROM information_schema.tables
WHERE table_catalog = current_database() AND (
    lower($name) = lower(table_schema || '.' || table_name)
    OR lower($name) = lower(table_name) AND in_search_path(table_catalog, table_schema));

-- name: create_schema
CREATE SCHEMA {{schema}};

-- name: search_path
SELECT current_setting('search_path');

-- name: set_search_path_when_aborted
ROLLBACK;
SET SESSION search_path = {{path}};
BEGIN;
SELECT error('A contra-db call failed.');

-- name: set_search_path
SET SESSION search_path = {{path}};

-- name: redirect_table
CREATE OR REPLACE VIEW {{table}} AS FROM {{copy_schema}}.{{table}};

-- What plain DuckDB finds under the name of a macro that has no SQL implementation.
-- Referring to a parameter defers the error from the macro's creation to its first use.
-- name: python_only_macro
CREATE OR REPLACE MACRO {{name}}({{parameters}}) AS TABLE
FROM query(error('{{name}} needs Python: use `contra-db sql`, db.sql or contra_db.register.' || left(concat(collection), 0)));

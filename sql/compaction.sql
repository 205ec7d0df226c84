-- Copying a database into a new file, and attaching that file under the database's name.

-- name: file_options
SELECT rtrim(tags['storage_version'], '+') AS storage_version, block_size,
       current_setting('preserve_insertion_order') AS preserves_order
FROM duckdb_databases() JOIN pragma_database_size() USING (database_name)
WHERE database_name = current_database();

-- name: preserve_order
SET preserve_insertion_order = $enabled;

-- name: checkpoint
CHECKPOINT {{database}};

-- Copies every catalog entry except triggers. The data are copied separately, because COPY fails on a table whose
-- foreign key refers to the table itself.
-- name: copy_catalog
ATTACH {{file}} AS {{target}} (STORAGE_VERSION {{storage_version}}, BLOCK_SIZE {{block_size}});
COPY FROM DATABASE {{source}} TO {{target}} (SCHEMA);

-- name: tables
SELECT schema_name, table_name, list(column_name ORDER BY column_index ASC) FILTER (NOT is_generated)
FROM duckdb_columns() SEMI JOIN duckdb_tables() USING (database_name, schema_name, table_name)
WHERE database_name = $database GROUP BY ALL ORDER BY schema_name ASC, table_name ASC;

-- A foreign key always refers to a table of its own schema.
-- name: foreign_keys
SELECT schema_name, table_name, referenced_table, constraint_column_names, referenced_column_names
FROM duckdb_constraints() WHERE database_name = $database AND constraint_type = 'FOREIGN KEY';

-- name: copy_rows
INSERT INTO {{target}} ({{columns}}) SELECT {{columns}} FROM {{source}};

-- name: copy_rows_with_parents
INSERT INTO {{target}} ({{columns}})
SELECT {{columns}} FROM {{source}} AS child WHERE {{has_parents}}
EXCEPT ALL SELECT {{columns}} FROM {{target}};

-- name: has_parent
({{has_null}} OR EXISTS (FROM {{target}} AS parent WHERE {{matches}}));

-- name: count_missing_rows
SELECT (SELECT count(*) FROM {{source}}) - (SELECT count(*) FROM {{target}});

-- name: triggers
SELECT schema_name, sql FROM duckdb_triggers() WHERE database_name = $database;

-- name: collections
SELECT schema_name FROM duckdb_tables() WHERE database_name = $database AND table_name = '_contra_meta';

-- A connection cannot detach the database that it is using.
-- name: detach
USE {{other}};
DETACH DATABASE IF EXISTS {{database}};

-- name: attach
ATTACH IF NOT EXISTS {{file}} AS {{database}};

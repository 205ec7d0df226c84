-- Inference of the id columns and assignment of ids, on a load's private connection.

-- name: candidate_values
-- The input of the next five queries. Each returns a row if some single file shows its fact about `value`.
-- Their names are stored in the database as the names of those facts, and must not change.
SELECT _file, {{value}} AS value, {{owner}} AS owner, {{time}} AS time FROM ({{rows}});

-- name: filled
SELECT 1 FROM ({{values}}) WHERE value IS NOT NULL LIMIT 1;

-- name: varies
SELECT 1 FROM ({{values}}) GROUP BY _file HAVING min(value) <> max(value) LIMIT 1;

-- name: is_label
-- A short text, which is neither a row number nor a UUID.
SELECT 1 FROM ({{values}}) WHERE length(value) < 16 AND TRY_CAST(value AS DOUBLE) IS NULL LIMIT 1;

-- name: repeats
-- The values of one owner recur at different times, as a trip's id does. Duplicate rows do not count.
SELECT 1 FROM ({{values}}) WHERE value IS NOT NULL GROUP BY _file
HAVING count(DISTINCT (value, owner, time)) FILTER (time IS NOT NULL) + count_if(time IS NULL)
    > 1.3 * count(DISTINCT (value, owner))
LIMIT 1;

-- name: numbers_rows
-- The rows are sorted by time, or by value if there are no times. The rows of a snapshot are not.
SELECT 1 FROM (
    SELECT _file, sort_key > lag(sort_key) OVER () AS increases, sort_key < lag(sort_key) OVER () AS decreases,
        _file = lag(_file) OVER () AS is_same_file
    FROM (
        SELECT _file, CASE WHEN time IS NOT NULL THEN (coalesce(TRY_CAST(time::VARCHAR AS DOUBLE), 0), time::VARCHAR)
                           ELSE (coalesce(TRY_CAST(value AS DOUBLE), 0), '') END AS sort_key
        FROM ({{values}})))
WHERE is_same_file AND (increases OR decreases) GROUP BY _file
HAVING count(*) >= 4 AND avg(increases::INTEGER) NOT BETWEEN 0.1 AND 0.9
LIMIT 1;

-- name: partitioning_columns
-- The indices in `values` of the columns that divide some file into several tracks. There are three patterns:
-- 1. The file is a snapshot, with one time and a different name in each row. A date without a time of day does not
--    count, and neither does a file that `row_limit` may have truncated.
-- 2. Each value has one run of rows, and the column is the table's first, or is text whose runs are far apart.
-- 3. The values alternate, and each value's position is close to its own previous position.
WITH cells AS (
    SELECT _file, _x, _y, time, row_index, time_rank,
        unnest([{{values}}]) AS value, unnest(range(len([{{values}}]))) AS column_index
    FROM (
        SELECT *, row_number() OVER (ORDER BY TRY_CAST(time AS DOUBLE), time, sequence, row_index) AS time_rank
        FROM (SELECT *, ({{time}})::VARCHAR AS time, {{order}} AS sequence, row_number() OVER () AS row_index FROM ({{fixes}}))
        WHERE isfinite(_x) AND isfinite(_y))
), steps AS (
    SELECT _file, column_index, value, time, row_index, value <> lag(value) OVER by_file AS changes,
        value <> lag(value) OVER (PARTITION BY _file, column_index ORDER BY row_index) AS starts_run,
        abs(_x - lag(_x) OVER by_file) + abs(_y - lag(_y) OVER by_file) AS file_step,
        abs(_x - lag(_x) OVER by_value) + abs(_y - lag(_y) OVER by_value) AS value_step
    FROM cells
    WINDOW by_file AS (PARTITION BY _file, column_index ORDER BY time_rank),
        by_value AS (PARTITION BY _file, column_index, value ORDER BY time_rank)
)
SELECT DISTINCT column_index FROM steps GROUP BY _file, column_index
HAVING count(value) = count(*) AND count(DISTINCT value) > 1 AND CASE
    WHEN count(DISTINCT value) = count(*)
        THEN count(time) = count(*) AND min(time) = max(time) AND count(TRY_CAST(value AS DOUBLE)) = 0
            AND NOT regexp_full_match(min(time), '\d+[-/.]\d+[-/.]\d+') AND max(row_index) < {{row_limit}}
    WHEN count(DISTINCT value) > count(*) / 2 THEN false
    WHEN {{starts_table}} AND column_index = 0 AND count_if(starts_run) < count(DISTINCT value) THEN true
    WHEN count_if(changes) >= count(DISTINCT value)
        THEN 3 * count_if(changes AND value_step > 0 AND 3 * value_step < file_step) >= count(*)
    ELSE count(TRY_CAST(value AS DOUBLE)) = 0 AND min(file_step) FILTER (changes) > 100 * nullif(max(value_step), 0)
END
ORDER BY column_index;

-- name: create_origin_tables
-- The origin of each id: `origins` for this load, and `stored_origins` for the collection. Both have the columns of
-- _contra_origins, in which `longer` is the id with its owner as a prefix. `renamed` lists stored ids that must change.
CREATE TABLE origins (id VARCHAR, object VARCHAR, id_column VARCHAR, longer VARCHAR, path VARCHAR, file_id VARCHAR);
CREATE TABLE stored_origins AS FROM origins;
CREATE TABLE renamed (id VARCHAR, longer VARCHAR, file_id VARCHAR);

-- name: stored_files
SELECT DISTINCT path, file_id FROM stored_origins WHERE path IS NOT NULL;

-- name: rename_files
INSERT INTO renamed
SELECT DISTINCT id, new_id || id[length(file_id) + 1:], new_id
FROM stored_origins JOIN (SELECT unnest($paths) AS path, unnest($ids) AS new_id) USING (path);

-- name: add_origins
INSERT INTO origins
SELECT DISTINCT {{id}} AS id, {{object}} AS object, {{id_column}}, {{prefixed_id}} AS longer,
    CASE WHEN {{includes_file}} THEN get_file_path(_file) END AS path, CASE WHEN {{includes_file}} THEN get_file_id(_file) END
FROM (SELECT DISTINCT _file, {{row}} AS _row, _id, _owner FROM ({{rows}}) WHERE _problem IS NULL)
WHERE id IS NOT NULL AND coalesce(nullif(object::VARCHAR, id), longer::VARCHAR, path) IS NOT NULL;

-- name: has_prefixed_ids
SELECT 1 FROM stored_origins WHERE id_column = $column AND id = longer LIMIT 1;

-- name: shared_id
-- An id that occurs with two owners, such as trip 7 of two vehicles.
SELECT id FROM (FROM origins UNION ALL FROM stored_origins) WHERE id_column = $column
GROUP BY id HAVING min(longer) <> max(longer) ORDER BY id LIMIT 1;

-- name: prefix_stored_ids
INSERT INTO renamed SELECT DISTINCT id, longer, NULL FROM stored_origins WHERE id_column = $column AND id <> longer;

-- name: prefix_new_ids
UPDATE origins SET id = longer WHERE id_column = $column AND longer IS NOT NULL;

-- The scan of each file format, on a load's private connection. Each is the `query` of a SourceTable.

-- name: scan_delimited
-- Auto-detection is off and every cell is text, since it would turn the id 007 into 7.
-- `surplus` holds the cells beyond the header's. The WHERE clause drops blank rows, testing c0 first for speed.
SELECT {{columns}}, ({{file_index}})::INTEGER AS _file,
    CASE WHEN trim(surplus) <> '' THEN 'too many fields' END AS _fault
FROM read_csv(
    {{paths}}, columns = { {{fields}} }, delim = {{separator}}, quote = '"', escape = '"', skip = {{skip_lines}},
    header = false, auto_detect = false, hive_partitioning = false, compression = 'none',
    null_padding = {{null_padding}} {{extra_options}})
WHERE CASE WHEN c0 >= '!' THEN true ELSE trim(concat({{columns}}, surplus)) <> '' END;

-- name: scan_parquet
SELECT {{columns}}, ({{file_index}})::INTEGER AS _file, file_row_number + 1 AS _row, NULL::VARCHAR AS _fault
FROM read_parquet({{paths}}, hive_partitioning = false) AS source({{columns}});

-- name: scan_records
SELECT *, NULL::VARCHAR AS _fault
FROM read_json(
    {{paths}}, columns = {_file: 'INTEGER', _row: 'BIGINT', {{fields}} }, format = 'newline_delimited',
    hive_partitioning = false, maximum_object_size = {{max_line_bytes}});

-- Tables of fixes; see contra_db/queries/fix_table.py, and `_contra_fix_table` in udf_macros.sql.

-- The caller registers `_contra_values`, which has the kept columns. A UDF's result type cannot depend on them.
-- name: format_values
SELECT struct_pack(*COLUMNS(*))::VARCHAR FROM _contra_values;

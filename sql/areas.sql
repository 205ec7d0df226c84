-- Queries by area; see contra_db/queries/areas/. The stored macro `contra_contains_point` is in public_macros.sql.

-- name: has_table
SELECT count(*) > 0 FROM information_schema.tables
WHERE table_catalog IN (current_database(), 'temp') AND table_schema IN (current_schema(), 'main')
  AND lower(table_name) = lower($name);

-- name: table
FROM _contra_table_json($name);

-- name: has_no_times
SELECT count(*) > 0 AND count(start_time) = 0 FROM _contra_trips;

-- name: macro
-- A row for each longest part of a trip inside an area. `areas` is a geometry, WKT or the name of a table.
CREATE OR REPLACE TEMP MACRO contra_find_visits(areas, within := NULL, max_gap := NULL, filter := NULL) AS TABLE
SELECT unnest(_contra_execute_find_visits(_contra_call(
    {'areas': _contra_layer(areas), 'within': within, 'max_gap': _contra_duration(max_gap)},
    filter, CASE WHEN areas IS NOT NULL THEN true END
)), recursive := true);

-- A row for each time that a trip goes from one side of a line to the other.
CREATE OR REPLACE TEMP MACRO contra_find_crossings(line, max_gap := NULL, filter := NULL) AS TABLE
SELECT unnest(_contra_execute_find_crossings(_contra_call(
    {'line': line::VARCHAR, 'max_gap': _contra_duration(max_gap)}, filter, CASE WHEN line IS NOT NULL THEN true END
)), recursive := true);

-- The number of trips from each area to each other. `areas` is a geometry, WKT or the name of a table.
CREATE OR REPLACE TEMP MACRO contra_count_flows(areas, within := NULL, filter := NULL) AS TABLE
SELECT unnest(_contra_execute_count_flows(_contra_call(
    {'areas': _contra_layer(areas), 'within': within}, filter, CASE WHEN areas IS NOT NULL THEN true END
)), recursive := true);

-- A table of fixes with the parts of trips inside an area, between two times, or both.
CREATE OR REPLACE TEMP MACRO contra_clip_trips(
    area := NULL, start := NULL, "end" := NULL, within := NULL, max_gap := NULL, filter := NULL, after_pause := false
) AS TABLE
FROM _contra_fix_table(_contra_execute_clip_trips(_contra_call(
    {'area': _contra_layer(area), 'start': start::VARCHAR, 'end': "end"::VARCHAR, 'within': within,
     'max_gap': _contra_duration(max_gap)}, filter
)), after_pause);

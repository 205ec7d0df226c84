-- Queries by time; see contra_db/queries/timeline/.

-- name: macro
-- Where every trip was at one time.
CREATE OR REPLACE TEMP MACRO contra_interpolate_positions(time, max_gap := NULL, filter := NULL) AS TABLE
SELECT unnest(_contra_execute_interpolate_positions(_contra_call(
    {'time': time::VARCHAR, 'max_gap': _contra_duration(max_gap)}, filter
)), recursive := true);

-- A table of fixes with the positions of every trip at the multiples of an interval.
CREATE OR REPLACE TEMP MACRO contra_resample_trips(
    "interval", max_gap := NULL, filter := NULL, after_pause := false
) AS TABLE
FROM _contra_fix_table(_contra_execute_resample_trips(_contra_call(
    {'interval': _contra_duration("interval"), 'max_gap': _contra_duration(max_gap)}, filter
)), after_pause);

-- The distance moved and the time moving and stopped, for each trip or each local period of it.
CREATE OR REPLACE TEMP MACRO contra_summarize_trips(
    period := NULL, timezone := 'UTC', max_gap := NULL, filter := NULL
) AS TABLE
SELECT unnest(_contra_execute_summarize_trips(_contra_call(
    {'period': _contra_duration(period), 'timezone': timezone, 'max_gap': _contra_duration(max_gap)}, filter
)), recursive := true);

-- Parsing of times and inference of their format, on a load's private connection.

-- name: macros
CREATE MACRO to_utc(zoned) AS make_timestamp(epoch_us(zoned));

-- A cast alone would drop an offset, and read 01-02-24 as the year 1.
CREATE MACRO parse_iso_local(cell) AS CASE
    WHEN NOT contains(cell, '-') THEN NULL
    WHEN cell LIKE '____-__-_____:__:__' THEN TRY_CAST(cell AS TIMESTAMP)
    WHEN regexp_full_match(cell, '\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?)?') THEN TRY_CAST(cell AS TIMESTAMP)
END;

CREATE MACRO parse_iso_zoned(cell) AS CASE
    WHEN NOT contains(cell, '-') THEN NULL
    WHEN cell LIKE '____-__-_____:__:__Z' OR cell LIKE '____-__-_____:__:__.___Z' THEN TRY_CAST(cell AS TIMESTAMP)
    WHEN regexp_full_match(cell, '\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d(:?\d\d)?)')
        THEN to_utc(TRY_CAST(cell AS TIMESTAMPTZ))
END;

CREATE MACRO parse_time_number(cell) AS CASE WHEN NOT contains(cell, ':') THEN coalesce(
    TRY_CAST(cell AS DOUBLE),
    CASE WHEN regexp_full_match(cell, '-?(\d{1,3}([\pZ,.]\d{3})+|\d+)([.,]\d+)?([eE]\+?\d+)?')
        THEN CASE WHEN regexp_matches(cell, ',.*[,.]') THEN parse_point_decimal(cell) ELSE parse_comma_decimal(cell) END END) END;

CREATE MACRO get_time_digits(cell, number) AS coalesce(TRY_CAST(cell AS BIGINT), TRY_CAST(number AS BIGINT))::VARCHAR;

-- `microseconds` is the length of the unit. A DOUBLE holds microseconds exactly, but not nanoseconds.
CREATE MACRO parse_epoch(cell, number, microseconds) AS CASE WHEN abs(number * microseconds) < 2.5e17 THEN make_timestamp(
    CASE WHEN microseconds < 1 THEN coalesce(TRY_CAST(cell AS BIGINT) // 1000, (number / 1000)::BIGINT)
         ELSE (number * microseconds)::BIGINT END) END;

-- Whether a number is a Unix time from 1990 to 2100, in seconds, milliseconds, microseconds or nanoseconds.
CREATE MACRO is_recent_epoch(number) AS
    number BETWEEN 6.3e8 AND 4.1e9 OR number BETWEEN 6.3e11 AND 4.1e12
    OR number BETWEEN 6.3e14 AND 4.1e15 OR number BETWEEN 6.3e17 AND 4.1e18;

CREATE MACRO parse_recent_epoch(cell, number) AS CASE WHEN is_recent_epoch(number) THEN parse_epoch(
    cell, number, CASE WHEN number < 1e10 THEN 1e6 WHEN number < 1e13 THEN 1e3 WHEN number < 1e16 THEN 1 ELSE 1e-3 END) END;

CREATE MACRO is_whole_seconds(days) AS abs(days * 86400 - round(days * 86400)) < 0.05;

-- Spreadsheets save about ten decimals of a day, so a value that close to a whole second is rounded to it.
CREATE MACRO parse_excel_days(days) AS parse_epoch(
    NULL, round((days - 25569) * 86400, CASE WHEN is_whole_seconds(days) THEN 0 ELSE 3 END), 1e6);

-- strptime puts a time without a date in 1900.
CREATE MACRO apply_epoch_date(time) AS CASE WHEN time::DATE = DATE '1900-01-01' THEN time + INTERVAL 70 YEAR ELSE time END;

-- An elapsed time such as 25:00:00, which strptime rejects.
CREATE MACRO parse_elapsed_time(cell) AS
    CASE WHEN regexp_full_match(cell, '\d+:[0-5]\d:[0-5]\d(\.\d+)?') THEN try(TIMESTAMP '1970-01-01' + cell::INTERVAL) END;

CREATE MACRO is_valid_time(time) AS time BETWEEN TIMESTAMP '1000-01-01' AND TIMESTAMP '9999-12-30';

-- Removes a trailing midnight from a date, and converts a spreadsheet's serial day number.
CREATE MACRO normalize_date(cell) AS CASE
    WHEN contains(cell, ':') THEN regexp_replace(cell, '[T ]0?0:00(:00)?(\.0+)?$', '')
    WHEN strlen(cell) = 5 THEN coalesce((DATE '1899-12-30' + TRY_CAST(cell AS INTEGER))::VARCHAR, cell)
    ELSE cell
END;

-- If one component is missing, the result is unparsable instead of midnight or a time in 1970.
CREATE MACRO join_date_and_time(date, time) AS coalesce(date || ' ' || time, coalesce(date, time) || ' (incomplete)');

-- 930 is 09:30 if the column has up to 4 `digits`, and 00:09:30 if it has up to 6. A value below 1 is a fraction of a day.
CREATE MACRO normalize_time_of_day(cell, digits) AS CASE
    WHEN digits = 1 AND regexp_full_match(cell, '0[.,]\d+')
        THEN (TIME '00:00' + to_seconds(round(parse_number(cell) * 86400)))::VARCHAR
    WHEN digits > 4 AND regexp_full_match(cell, '\d{1,6}(\.\d+)?')
        THEN repeat('0', 6 - length(split_part(cell, '.', 1))) || cell
    WHEN NOT regexp_full_match(cell, '\d{1,4}') THEN cell
    WHEN digits <= 2 THEN cell || ':00'
    ELSE lpad(cell, 4, '0')
END;

-- name: scan
-- Each step is a subquery, so that its expression is evaluated once.
SELECT * EXCLUDE (_source_time, _any_number), CASE WHEN isfinite(_any_number) THEN _any_number END AS _time_number
FROM (SELECT *, {{number}} AS _any_number
    FROM (SELECT *, {{raw_time}} AS _raw_time
        FROM (SELECT *, {{timestamp}} AS _timestamp, {{is_local}} AS _is_local
            FROM (SELECT *, {{source_time}} AS _source_time FROM ({{rows}})))));

-- name: raw_times
-- The times that `scan` could not parse. The queries below infer their format.
SELECT _raw_time, _time_number FROM ({{rows}}) WHERE _raw_time IS NOT NULL;

-- name: statistics
SELECT count(_timestamp), count(_raw_time), count(_time_number), min(_time_number), max(_time_number),
    count_if(is_recent_epoch(_time_number))
FROM ({{rows}});

-- name: magnitude
-- The upper quartile, which is robust against outliers.
SELECT coalesce(quantile_disc(abs(_time_number), 0.75), 0)
FROM (FROM ({{rows}}) WHERE _time_number <> 0 LIMIT 1000000);

-- name: format_examples
-- One example for each pattern of digits and other characters.
SELECT min(_raw_time) FROM ({{rows}})
WHERE strlen(_raw_time) <= 100
GROUP BY translate(_raw_time, '012345678', '999999999')
ORDER BY count(*) DESC, 1 LIMIT 500;

-- name: date_order_examples
-- A date that is valid only day first, one that is valid only month first, and one that is ambiguous.
SELECT
    min(_raw_time) FILTER (month_first IS NULL AND day_first IS NOT NULL),
    min(_raw_time) FILTER (day_first IS NULL AND month_first IS NOT NULL),
    min(_raw_time) FILTER (day_first <> month_first)
FROM (
    SELECT _raw_time, {{day_first}} AS day_first, {{month_first}} AS month_first
    FROM (SELECT min(_raw_time) AS _raw_time FROM ({{rows}}) GROUP BY {{date}}));

-- name: year_first_example
-- A date of three short numbers, if all are past dates when read year first. With slashes or dots that order is rare,
-- so then only the last number may vary, which read year last would put the dates whole years apart.
SELECT min(_raw_time) FROM (
    SELECT min(_raw_time) AS _raw_time, regexp_extract(_raw_time, '\b\d\d[-/.]\d\d?[-/.]\d\d\b') AS date,
        try_strptime(translate(date, '/.', '--'), '%y-%m-%d') AS year_first
    FROM ({{rows}}) GROUP BY date)
WHERE date <> ''
HAVING bool_and(coalesce(year_first < today() + 366, false))
    AND (bool_or(contains(date, '-')) OR (count(*) > 1 AND count(DISTINCT date[:-3]) = 1));

-- name: failure_rate
-- The fraction of the first `limit` times that cannot be parsed, and an example.
SELECT avg(is_invalid::INTEGER), min(_raw_time::VARCHAR) FILTER (is_invalid)
FROM (
    SELECT _raw_time, NOT coalesce(is_valid_time({{time}}), false) AS is_invalid
    FROM (FROM ({{rows}}) WHERE _timestamp IS NOT NULL OR _raw_time IS NOT NULL LIMIT {{limit}}));

-- name: digit_count
-- The maximum length of the times of day that are written without colons.
SELECT max(length(regexp_extract({{value}}::VARCHAR, '^ *(\d+)([.,]\d+)? *$', 1))) FROM ({{rows}});

-- name: midnight_crossing
-- A time of day that follows a much later one of the same id.
SELECT _raw_time FROM (SELECT _id, _file, _row, _raw_time, {{time}} AS _t FROM ({{rows}}))
WHERE _t::DATE = DATE '1970-01-01'
QUALIFY lag(_t) OVER (PARTITION BY _file, _id ORDER BY _row) - _t > INTERVAL 12 HOUR
LIMIT 1;

-- name: repeated_hour_fixes
-- When daylight saving time ends, one hour of local times occurs twice. `_t` has them all in the second pass.
SELECT _file, _place, _owner, _id, _t, _t::DATE AS date,
    lag(_t) OVER (PARTITION BY _file, _owner, _id, date ORDER BY _place) AS previous_time
FROM ({{rows}})
WHERE timezone({{timezone}}, _t::TIMESTAMPTZ) = timezone({{timezone}}, (_t - INTERVAL 1 HOUR)::TIMESTAMPTZ) AND ({{is_local}});

-- name: repeated_hour_runs
-- A run is the fixes of one id and file in that hour. `first_pass` lists those that belong to the first pass, or is NULL
-- if that is unknown. If the times jump back once, they are the fixes before the jump. A run without a jump is in the
-- first pass if the track only leads into it, and in the second if the track only continues after it.
WITH runs AS (
    SELECT _file, _owner, _id, date, min(_t) AS start_time, max(_t) AS end_time, list(_place) AS _places,
        count(*) FILTER (_t < previous_time) AS backward_count, count(*) FILTER (_t > previous_time) AS forward_count,
        max(previous_time - _t) AS longest_jump, max(_place) FILTER (_t < previous_time) AS jump_offset
    FROM {{fixes}} GROUP BY _file, _owner, _id, date
), neighbors AS (
    SELECT runs._file, runs._owner, runs._id, runs.date,
        bool_or(_t < start_time) AS is_preceded, bool_or(_t > end_time) AS is_followed
    FROM runs JOIN ({{rows}}) AS fixes
        ON fixes._file = runs._file AND fixes._owner IS NOT DISTINCT FROM runs._owner AND fixes._id IS NOT DISTINCT FROM runs._id
        AND _t BETWEEN start_time - INTERVAL 2 HOUR AND end_time + INTERVAL 1 HOUR
    GROUP BY ALL
)
SELECT runs.*, CASE
    WHEN backward_count = 1 AND longest_jump > INTERVAL 30 MINUTE THEN list_filter(_places, lambda _place: _place < jump_offset)
    WHEN least(backward_count, forward_count) = 0 AND is_preceded <> is_followed THEN if(is_preceded, _places, [])
END AS first_pass
FROM runs JOIN neighbors ON neighbors._file = runs._file AND neighbors.date = runs.date
    AND neighbors._owner IS NOT DISTINCT FROM runs._owner AND neighbors._id IS NOT DISTINCT FROM runs._id;

-- name: repeated_hour_summary
-- For each run: its id, the key of its track, the fact to store, and its number of ambiguous fixes.
-- The key and the fact hold hashes, so that the settings retain no id or time of deleted trips.
SELECT _id, 'repeated_hour ' || md5(concat_ws('/', date, _owner, _id))[:12] AS track_key,
    concat_ws(' ', track_key, md5(concat_ws('/', start_time, end_time, len(_places)))[:8], if(first_pass IS NULL, 'ambiguous', 'known')),
    if(first_pass IS NULL, len(_places), 0)
FROM {{runs}} ORDER BY ALL;

-- name: shift_first_pass
SELECT * REPLACE (CASE WHEN _is_first_pass THEN _t - INTERVAL 1 HOUR ELSE _t END AS _t)
FROM ({{rows}})
LEFT JOIN (SELECT _file, unnest(first_pass) AS _place, true AS _is_first_pass FROM {{runs}}) USING (_file, _place)
ORDER BY _file, _place;

-- Passes along a line. The matching itself is compiled; see contra_db/queries/passes/.

-- name: macro
-- Each time that a trip follows a line from its start to its end.
CREATE OR REPLACE TEMP MACRO contra_passes(
    line, within := NULL, reverse := false, filter := NULL, k := NULL, max_gap := NULL
) AS TABLE
SELECT COLUMNS(lambda _name: _name <> 'within' OR typeof(within) = '"NULL"' OR typeof(k) <> '"NULL"')
FROM (SELECT unnest(_contra_execute_passes(_contra_call(
    {'query': line::VARCHAR, 'within': within, 'reverse': reverse::BOOLEAN, 'k': k, 'max_gap': _contra_duration(max_gap)},
    filter, CASE WHEN line IS NOT NULL THEN true END
)), recursive := true));

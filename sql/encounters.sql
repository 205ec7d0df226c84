-- Encounters. The join itself is compiled; see contra_db/queries/encounters/join.py.

-- name: macro
-- When different objects were within a distance of each other, and how far they went together.
CREATE OR REPLACE TEMP MACRO contra_encounters(
    within, min_duration := 0, id := NULL, max_gap := NULL, filter := NULL, min_travel := 0
) AS TABLE
SELECT unnest(_contra_execute_encounters(_contra_call(
    {
        'within': within, 'min_duration': _contra_duration(min_duration), 'min_travel': min_travel,
        'max_gap': _contra_duration(max_gap), 'id': id::VARCHAR
    },
    filter
)), recursive := true);

-- The distance between two trips.

-- name: macro
-- An argument as text, which may be a stored id, and as WKB if it is a geometry or plain WKT.
CREATE OR REPLACE TEMP MACRO _contra_operand(value) AS {
    text: CASE WHEN NOT regexp_matches(typeof(value), '^(GEOMETRY|BLOB)') THEN value::VARCHAR END,
    wkb: ST_AsWKB(CASE WHEN typeof(value) = 'BLOB' OR starts_with(typeof(value), 'GEOMETRY') THEN value::GEOMETRY
                       WHEN regexp_matches(value::VARCHAR, '(?i)^(linestring|point)') THEN TRY_CAST(value::VARCHAR AS GEOMETRY) END)
};

CREATE OR REPLACE TEMP MACRO contra_distance(a, b, measure := 'contra', options := NULL) AS
_contra_execute_distance(
    _contra_call({'measure': measure, 'options': options, 'sql_types': [typeof(a), typeof(b)]}, NULL,
                 CASE WHEN a IS NOT NULL AND b IS NOT NULL THEN true END),
    {a: _contra_operand(a), b: _contra_operand(b)}
)[1].distance;

-- name: stored_macro
SELECT _contra_distance($a, $b);

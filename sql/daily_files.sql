-- The input of contra_db/ingest/daily_files.py, on a load's private connection.

-- The objects of the stored files that are one trajectory and have an id that ends with a digit.
-- name: stored_objects
SELECT DISTINCT path, object FROM stored_origins WHERE object IS NOT NULL AND id = file_id AND regexp_matches(id, '\d$')
ORDER BY ALL;

-- The input of the automatic cell size: the diagonal of each trip's bounding box.

-- name: diagonals
SELECT list_distance(_box[1:3], _box[4:6]) AS diagonal FROM _contra_trips;

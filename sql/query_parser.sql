-- Parsing a query. Invalid geometry gives NULL, because an error would abort the user's transaction.

-- name: parse_wkt
SELECT ST_AsGeoJSON(TRY_CAST($wkt AS GEOMETRY));

-- name: parse_wkb
SELECT ST_AsGeoJSON(try(ST_GeomFromWKB($wkb)));

-- One box around the trips whose minimum corners share a cube of side $cube_size. An arc leaves the box of its
-- endpoints by less than $sagitta_factor times the squared diagonal.
-- name: covering_boxes
SELECT min(_box[1] - _margin), min(_box[2] - _margin), min(_box[3] - _margin),
       max(_box[4] + _margin), max(_box[5] + _margin), max(_box[6] + _margin)
FROM (SELECT _box, $sagitta_factor * ((_box[4] - _box[1]) ** 2 + (_box[5] - _box[2]) ** 2 + (_box[6] - _box[3]) ** 2) AS _margin
      FROM _contra_trips)
GROUP BY floor(_box[1] / $cube_size), floor(_box[2] / $cube_size), floor(_box[3] / $cube_size);

-- The column geom of contra_trajectories on a compiled connection. A TEMP macro also applies inside a stored view.

-- name: macro
CREATE OR REPLACE TEMP MACRO _contra_make_geometry(xs, ys) AS ST_GeomFromWKB(_contra_encode_wkb(xs, ys));

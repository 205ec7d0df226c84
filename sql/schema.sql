-- The tables of format 3. The fixes are the primary data; the index is derived from them in the same transaction.

-- name: meta
-- The tables that format 1 lacks, or had in another form.
CREATE TABLE _contra_meta (  -- one row
    format       INTEGER NOT NULL,
    version      VARCHAR NOT NULL,  -- random after every write, so that a rollback cannot reuse one for other data
    planar       BOOLEAN NOT NULL DEFAULT false,
    cell_size    DOUBLE NOT NULL DEFAULT 100,
    kernel       INTEGER NOT NULL DEFAULT 3,
    automatic    BOOLEAN NOT NULL DEFAULT true,  -- the cell size was not given by the user
    sized_trips  BIGINT NOT NULL DEFAULT 0,      -- the collection's size when the cell size was last computed
    sized_fixes  BIGINT NOT NULL DEFAULT 0,
    bridge       BOOLEAN NOT NULL DEFAULT true,  -- Contra also marks points along long steps
    crs          VARCHAR,                        -- of a planar collection, if it is known
    macros       VARCHAR,                        -- a hash of the views and macros that are stored in the file
    split_gap    DOUBLE,                         -- seconds
    split_stops  DOUBLE,                         -- seconds
    stop_within  DOUBLE,
    split_on     VARCHAR,                        -- comma-separated attribute columns
    keep_spikes  BOOLEAN DEFAULT false,          -- NULL: as false, but trips from format 1 may still have spikes
    max_speed    DOUBLE,
    min_points   BIGINT NOT NULL DEFAULT 1,
    noise        DOUBLE,                         -- these two are estimates that each write updates;
    sampling_interval DOUBLE,                    --   see contra_db/collection/sampling_summary.py
    decisions    VARCHAR NOT NULL DEFAULT '{}',  -- JSON: the InferredSettings of each header
    id_columns   VARCHAR NOT NULL DEFAULT '{}',  -- format 1's id columns by header; the next load moves them to `decisions`
    keep         VARCHAR[] NOT NULL DEFAULT []   -- source columns that later loads keep too
);

-- The origin of each source id. An id that identifies an object by itself has no row.
CREATE TABLE _contra_origins (
    id        VARCHAR NOT NULL,  -- an _object of the trips or of the rejects
    object    VARCHAR,           -- the vehicle or person that a source named for it
    id_column VARCHAR,           -- if it came from a column whose values other objects may use too: that column,
    longer    VARCHAR,           --   and the id to use once another object has the same value
    path      VARCHAR,           -- if it came from a file's name: that file,
    file_id   VARCHAR            --   and the prefix of the id that identifies the file
);

-- name: tables
CREATE TABLE _contra_trips (  -- loads add the attribute columns; see contra_db/storage/fix_values.py
    traj_id    VARCHAR NOT NULL,
    object_id  VARCHAR NOT NULL,
    n_points   BIGINT NOT NULL,
    start_time TIMESTAMP,
    end_time   TIMESTAMP,
    length     DOUBLE NOT NULL,
    _box       DOUBLE[6] NOT NULL,  -- minimum and maximum corner, in three dimensions
    _t         TIMESTAMP[] NOT NULL,
    _x         DOUBLE[] NOT NULL,
    _y         DOUBLE[] NOT NULL,
    _order     DOUBLE[],            -- these two order fixes of equal time; NULL if they are not needed
    _tie       BIGINT[],
    _object    VARCHAR,             -- the id in the source. Its fixes are merged, and then split into trips
    _break_before BIGINT,           -- these two are NULL unless an adjacent trip was deleted;
    _break_after  BOOLEAN           --   see contra_db/ingest/trip_breaks.py
);

CREATE TABLE _contra_aside (  -- the rejects: input rows that are in no trip. Loads add the attribute columns
    _object VARCHAR,  -- as in _contra_trips
    _t      TIMESTAMP,
    _x      DOUBLE,
    _y      DOUBLE,
    _order  DOUBLE,
    _tie    BIGINT,
    _reason VARCHAR NOT NULL,
    _held   BOOLEAN NOT NULL,  -- the fix is valid, and is evaluated again when its object or the rules change
    _path   VARCHAR,
    _row    BIGINT,
    _break_before BIGINT,  -- these two are as in _contra_trips
    _break_after  BOOLEAN
);

-- name: from_format_1
-- Migrates the trips and rejects to format 2 without changing a value. Before it runs, _contra_meta has been
-- recreated with the old settings. Afterwards the index is rebuilt.
ALTER TABLE _contra_trips ADD COLUMN _object VARCHAR;
UPDATE _contra_trips SET _object = object_id;
UPDATE _contra_meta SET keep_spikes = NULL;

-- name: from_format_2
ALTER TABLE _contra_meta ADD COLUMN IF NOT EXISTS noise DOUBLE;
ALTER TABLE _contra_meta ADD COLUMN IF NOT EXISTS sampling_interval DOUBLE;
ALTER TABLE _contra_trips ADD COLUMN IF NOT EXISTS _break_before BIGINT;
ALTER TABLE _contra_trips ADD COLUMN IF NOT EXISTS _break_after BOOLEAN;
ALTER TABLE _contra_aside ADD COLUMN IF NOT EXISTS _break_before BIGINT;
ALTER TABLE _contra_aside ADD COLUMN IF NOT EXISTS _break_after BOOLEAN;

-- name: views
-- A row for each trip.
--   traj_id: The trip's id.
--   object_id: The vehicle or person that made the trip.
--   n_points: The number of fixes.
--   start_time: The time of the first fix in UTC, or NULL without times.
--   end_time: The time of the last fix in UTC, or NULL without times.
--   length: The length of the line through the fixes, in metres or planar units.
--   geom: The trip as a LINESTRING, or a POINT for a single fix.
--   *: A kept column of the source: the trip's first value that is not NULL.
--   start_x, start_y: A coordinate of the first fix; x is the longitude in a geographic collection.
--   end_x, end_y: A coordinate of the last fix; x is the longitude in a geographic collection.
CREATE OR REPLACE VIEW contra_trajectories AS
SELECT traj_id, object_id, n_points, start_time, end_time, length, ST_SetCRS(_contra_make_geometry(_x, _y), {{crs}}) AS geom
       {{kept}},
       _x[1] AS {{start_x}}, _y[1] AS {{start_y}}, _x[-1] AS {{end_x}}, _y[-1] AS {{end_y}}
FROM _contra_trips;

-- What conditions read: the same, with the slot. Unlike the public name, a macro can redirect this one without affecting
-- its arguments. Neither view reads the other, since an overlay's TEMP view would capture that name in every database.
CREATE OR REPLACE VIEW _contra_trajectories AS
SELECT traj_id, object_id, n_points, start_time, end_time, length, ST_SetCRS(_contra_make_geometry(_x, _y), {{crs}}) AS geom
       {{kept}},
       _x[1] AS {{start_x}}, _y[1] AS {{start_y}}, _x[-1] AS {{end_x}}, _y[-1] AS {{end_y}}, _place
FROM _contra_trips;

-- The same columns without their expressions, on which a condition binds faster. It is never read: see
-- contra_db/collection/filters.py. _version makes a plan specific to the data.
CREATE OR REPLACE VIEW _contra_signature AS
SELECT traj_id, object_id, n_points, start_time, end_time, length, NULL::GEOMETRY AS geom {{kept}},
       length AS {{start_x}}, length AS {{start_y}}, length AS {{end_x}}, length AS {{end_y}}, _place, {{version}} AS _version
FROM _contra_trips;

-- A row for each fix of a trip.
--   traj_id: The trip's id.
--   seq: The fix's index in its trip, from 0.
--   t: The time in UTC, or NULL.
--   x: The longitude, or planar x.
--   y: The latitude, or planar y.
--   *: A kept column of the source: the fix's value.
CREATE OR REPLACE VIEW contra_points AS
SELECT traj_id, unnest(range(n_points)) AS seq, unnest(_t) AS t, unnest(_x) AS x, unnest(_y) AS y {{point_values}}
FROM _contra_trips;

-- The rows that loads have set aside, and that are in no trip.
--   object_id: The id that the source gives the row, if any.
--   t: The time in UTC, or NULL.
--   x: The longitude, or planar x.
--   y: The latitude, or planar y.
--   reason: Why the row was set aside, such as spike.
--   file: The file that the row came from.
--   row: The data row in that file, from 1.
--   *: A kept column of the source: the row's value.
CREATE OR REPLACE VIEW contra_rejects AS
SELECT _object AS object_id, _t AS t, _x AS x, _y AS y, _reason AS reason, _path AS file, _row AS row
       {{reject_values}}
FROM _contra_aside;

-- name: settings
SELECT _contra_meta FROM _contra_meta;

-- name: save_settings
UPDATE _contra_meta SET {{assignments}};

-- name: trip_columns
SELECT column_name, column_type FROM (DESCRIBE _contra_trips);

-- name: fix_values
SELECT * EXCLUDE (_index, _seq) FROM (
    SELECT _index, unnest(range(n_points)) AS _seq {{values}}
    FROM _contra_trips JOIN _contra_requested ON traj_id = _traj_id)
ORDER BY _index ASC, _seq ASC;

-- name: add_pauses
-- The indices of the steps that contain a recorded pause, or NULL. Derived from the attribute _pause of the trip's
-- fixes and of the rejects between them.
ALTER TABLE _contra_trips ADD COLUMN _pauses BIGINT[];

-- name: add_kept_list
ALTER TABLE _contra_trips ADD COLUMN {{list_column}} {{type}}[];

-- name: add_kept
ALTER TABLE _contra_trips ADD COLUMN {{column}} {{type}};
ALTER TABLE _contra_aside ADD COLUMN {{column}} {{type}};

-- name: retype_kept
ALTER TABLE _contra_trips ALTER {{list_column}} TYPE {{type}}[] USING [{{item_cast}} FOR _item IN {{list_column}}];
ALTER TABLE _contra_trips ALTER {{column}} TYPE {{type}} USING {{cast}};
ALTER TABLE _contra_aside ALTER {{column}} TYPE {{type}} USING {{cast}};

-- name: size
SELECT count(*), coalesce(sum(n_points), 0) FROM _contra_trips;

-- name: summary
SELECT count(*) AS trajectories, count(DISTINCT object_id) AS objects, coalesce(sum(n_points), 0) AS fixes,
       min(start_time) AS start_time, max(end_time) AS end_time, (SELECT count(*) FROM _contra_aside) AS set_aside
FROM _contra_trips;

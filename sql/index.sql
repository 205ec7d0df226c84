-- The stored index and the statements that build it. contra_db/index/ runs them inside a write transaction.

-- name: tables
-- _place is a trip's slot. Trips are stored in slot order, so that the 32 trips of a block are read together.
ALTER TABLE _contra_trips ADD COLUMN _place BIGINT;
ALTER TABLE _contra_trips ADD COLUMN _block BIGINT;  -- _place // 32; a filter on it skips most row groups

-- A shard is a range of slots that were written together. Its trips can be deleted, but never added or changed.
CREATE TABLE _contra_shards (
    key         VARCHAR,          -- random, and replaced whenever the shard is indexed; NULL before that
    first_place BIGINT NOT NULL,  -- a multiple of 32
    size        BIGINT NOT NULL,  -- the numbers of trips and fixes when the shard was written
    fixes       BIGINT NOT NULL
);

-- For each trip, Contra's features and the envelope for the other measures.
-- A tile is 8 x 8 cells, and its layer at level l marks the cells whose pooled count exceeds l.
CREATE TABLE _contra_tiles (
    _place  BIGINT NOT NULL,
    _block  BIGINT NOT NULL,
    traj_id VARCHAR NOT NULL,
    cells   BIGINT NOT NULL,  -- the number of feature cells
    total   BIGINT NOT NULL,  -- the sum of their values, in units of 2^-36
    -- In ascending order. y and x are the tile's row and column plus 2^27, and the mask has bit 8 * row + column.
    -- Searches combine the first three into the key level << 56 | y << 28 | x, which would take four times the space.
    layers  STRUCT(level TINYINT, y INTEGER, x INTEGER, mask UBIGINT)[] NOT NULL,
    sketch  BIGINT[8] NOT NULL  -- the envelope, as insets from the block's; see contra_db/index/stored_envelopes.py
);

-- For each block and tile, the union of the trips' cells. It remains a valid bound after a trip is deleted.
CREATE TABLE _contra_postings (
    layer  BIGINT NOT NULL,   -- the key of the tile's layer at level 0
    _block BIGINT NOT NULL,
    mask   UBIGINT NOT NULL,
    fewest INTEGER NOT NULL,  -- the minimum and maximum of `cells` in the block
    most   INTEGER NOT NULL
);

-- For each block, the envelope that bounds the other measures; see contra_db/measures/kernels/envelope.py.
CREATE TABLE _contra_sketches (
    _block BIGINT NOT NULL,
    sketch FLOAT[72] NOT NULL
);

-- name: views
-- Contra's feature cells of each trip.
--   traj_id: The trip's id.
--   cell_id: The cell's row * 2^32 + column + 2^31.
--   value: The cell's feature value, from 0.73 to 1.
--   geom: The cell's outline.
CREATE OR REPLACE VIEW contra_cells AS
SELECT cells.*, _contra_make_cell_polygon(cell_id, cell_size, planar) AS geom FROM _contra_meta, (
    SELECT traj_id, ((y - 134217728)::BIGINT * 8 + bit // 8) * 4294967296 + (x - 134217728)::BIGINT * 8 + bit % 8 + 2147483648 AS cell_id,
           1 / (1 + exp(-count(*))) AS value
    FROM (SELECT traj_id, unnest(layers, recursive := true) FROM _contra_tiles), range(64) AS _(bit)
    WHERE mask >> bit::UBIGINT & 1 = 1
    GROUP BY traj_id, cell_id
) AS cells;

-- name: select_repacked
SELECT rowid AS source_rowid, traj_id, n_points, _box FROM _contra_trips WHERE {{condition}};

-- name: insert_trips
INSERT INTO _contra_trips BY NAME SELECT *, _place // 32 AS _block FROM _contra_new;

-- name: merge_trips
INSERT INTO _contra_trips BY NAME
SELECT *, _place // 32 AS _block FROM (
    SELECT trip.* EXCLUDE (_place, _block), _slot AS _place FROM _contra_trips AS trip JOIN _contra_moves ON trip.rowid = _source_rowid
    UNION ALL BY NAME
    FROM _contra_new
)
ORDER BY _place ASC;

-- name: delete_repacked
DELETE FROM _contra_trips WHERE {{condition}};

-- name: insert_shard
INSERT INTO _contra_shards VALUES (NULL, $first_slot, $size, $fix_count);

-- name: next_slot
SELECT coalesce(max(first_place + size + 31) // 32 * 32, 0) FROM _contra_shards;

-- name: delete_shard
DELETE FROM _contra_shards WHERE first_place = {{first}};

-- Trips have no slot while the index is rebuilt. They are written to shards in ranges of about a million fixes.
-- name: unassigned_ranges
SELECT min(rowid), max(rowid), count(*), sum(n_points)::BIGINT
FROM (SELECT rowid, n_points, sum(n_points) OVER (ORDER BY rowid ASC) // 1000000 AS batch FROM _contra_trips WHERE _place IS NULL)
GROUP BY batch ORDER BY batch ASC;

-- Whether a trip has a slot that lies in no shard.
-- name: has_orphan_trips
SELECT count(_place) > 0 FROM _contra_trips AS trip
ANTI JOIN _contra_shards AS shard ON trip._place >= shard.first_place AND trip._place < shard.first_place + shard.size;

-- name: unassign_slots
DELETE FROM _contra_shards;
UPDATE _contra_trips SET _place = NULL, _block = NULL;

-- name: can_limit_memory
SELECT path IS NOT NULL AND NOT current_setting('lock_configuration') FROM duckdb_databases() WHERE database_name = current_database();

-- name: set_memory_limit
SET memory_limit = $limit;

-- name: reset_memory_limit
RESET memory_limit;

-- name: clear_shard
DELETE FROM _contra_tiles WHERE _place >= {{first}} AND _place < {{end}};
DELETE FROM _contra_postings WHERE _block >= {{first}} // 32 AND _block < ({{end}} + 31) // 32;
DELETE FROM _contra_sketches WHERE _block >= {{first}} // 32 AND _block < ({{end}} + 31) // 32;

-- name: clear_all
DELETE FROM _contra_tiles;
DELETE FROM _contra_postings;
DELETE FROM _contra_sketches;

-- name: insert_records
INSERT INTO {{table}} BY NAME FROM _contra_new;

-- name: set_shard_key
UPDATE _contra_shards SET key = $key WHERE first_place = $first_slot;

"""`contra_join_tables`, `contra_distance` on geometries, and the column `geom`, compiled and stored."""

import json

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pyproj
import pytest
import shapely

import contra_db
from tests.support.factories import REGIONS, execute_sql, load_walks, make_walks, open_plain_cursor


def create_tables(db, planned, observed):
    """Store `planned` as geometries, and `observed` as shuffled fixes."""
    shapes = [
        shapely.LineString(track) if len(track) > 1 else shapely.Point(track[0]) for track in planned.values()
    ]
    lines = pa.table({"traj_id": list(planned), "wkb": shapely.to_wkb(shapes).tolist()})
    rows = [
        {"traj_id": name, "seq": seq, "x": x, "y": y}
        for name in observed
        for seq, (x, y) in enumerate(observed[name])
    ]
    db._connection.from_arrow(lines).project("traj_id, ST_GeomFromWKB(wkb) AS geom").create("planned")
    db._connection.from_arrow(pa.Table.from_pylist(rows)).order("hash(x)").create("observed")


def rank_pairs(planned, observed, matrix, k, is_match):
    rows = []
    for a, distances in sorted(zip(planned, matrix.tolist(), strict=True)):
        matches = sorted(
            (distance, b) for b, distance in zip(observed, distances, strict=True) if is_match(a, b, distance)
        )
        rows += [(a, b, distance) for distance, b in matches[:k]]
    return rows


@pytest.mark.slow
@pytest.mark.parametrize("region", ["plane", "date line"])
def test_join_equals_cdist_without_loaded_trips(db, region):
    planar, planned, observed = REGIONS[region][0], make_walks(15, region, seed=1), make_walks(70, region)
    create_tables(db, planned, observed)
    grid = {"planar": planar, "cell_size": 50}
    sql = "FROM contra_join_tables('planned', 'observed', ?, ?, ?, planar := ?, cell_size := 50)"
    for measure, k, within in [
        ("contra", 3, 0.7),
        ("contra", None, 0.5),
        ("frechet", 2, None),
        ("dtw", None, 3000),
    ]:
        matrix = contra_db.cdist(list(planned.values()), list(observed.values()), measure, **grid)
        expected = rank_pairs(
            planned, observed, matrix, k, lambda a, b, distance, limit=within: distance <= (limit or np.inf)
        )
        assert expected
        for connection in (db, open_plain_cursor(db)) if measure == "contra" else (db,):
            assert execute_sql(connection, sql, k, within, measure, planar) == expected


@pytest.mark.slow
def test_join_skips_rows_without_a_position_and_rejects_other_tables(db):
    db.sql("""CREATE VIEW lines AS SELECT traj_id, wkt::GEOMETRY AS geom FROM (VALUES
                  (1, 'LINESTRING Z(0 0 5, 0.01 0 5)'), (2, NULL),
                  (3, 'LINESTRING EMPTY'), (4, 'POINT EMPTY'), (5, 'POINT(50 50)')) _(traj_id, wkt);
              CREATE VIEW fixes AS FROM (VALUES ('f', 0, 0), ('f', NULL, 1), ('f', 0.01, 0)) _(traj_id, x, y);
              CREATE VIEW empty AS FROM fixes LIMIT 0; CREATE VIEW other AS SELECT 1 AS traj_id, 2 AS lon""")
    for connection in (db, open_plain_cursor(db)):
        assert execute_sql(connection, "FROM contra_join_tables('lines', 'fixes')") == [("1", "f", 0)]
        assert execute_sql(connection, "FROM contra_join_tables('lines', 'empty')") == []
        with pytest.raises(duckdb.Error, match="other needs a column geom"):
            execute_sql(connection, "FROM contra_join_tables('lines', 'other')")


@pytest.mark.slow
def test_distance_takes_any_mix_of_ids_and_geometries(db):
    tracks = load_walks(db, 8, "city")
    ids = sorted(tracks)
    arrays = [tracks[traj_id] for traj_id in ids]
    mixed = "CASE WHEN b.n_points % 2 = 0 THEN b.traj_id ELSE ST_AsText(b.geom) END"
    for measure, connection in [("contra", db), ("contra", open_plain_cursor(db)), ("dtw", db)]:
        expected = contra_db.cdist(arrays, arrays, measure, cell_size=100).ravel().tolist()
        for operands in ("a.geom, b.geom", "a.traj_id, b.geom", f"a.geom, {mixed}"):
            sql = f"""SELECT contra_distance({operands}, ?) FROM contra_trajectories a, contra_trajectories b
                      ORDER BY a.traj_id, b.traj_id"""
            assert [distance for (distance,) in execute_sql(connection, sql, measure)] == expected
        sql = "SELECT contra_distance('t1', NULL::GEOMETRY), contra_distance([[1, 2]], 'POINT Z(1 2 3)')"
        assert execute_sql(connection, sql) == [(None, 0)]
        with pytest.raises(duckdb.Error, match="No trajectory has the id 'nope'"):
            execute_sql(connection, "SELECT contra_distance(geom, 'nope') FROM contra_trajectories")


@pytest.mark.parametrize("region", ["plane", "date line"])
def test_geom_has_the_exact_coordinates(db, region):
    tracks = load_walks(db, 40, region)
    for connection in (db, open_plain_cursor(db)):
        for traj_id, wkb, crs in execute_sql(
            connection, "SELECT traj_id, geom, ST_CRS(geom) FROM contra_trajectories"
        ):
            assert np.array_equal(shapely.get_coordinates(shape := shapely.from_wkb(wkb)), tracks[traj_id])
            assert shape.geom_type == ("Point" if len(tracks[traj_id]) == 1 else "LineString")
            assert crs == (None if region == "plane" else "OGC:CRS84")


@pytest.mark.slow
def test_projected_geom_carries_its_crs_and_other_geometries_are_transformed(db, tmp_path):
    db.load(pa.table({"id": ["a"], "wkt": ["SRID=32632;LINESTRING(500000 0, 500000 1000)"]}))
    plain = open_plain_cursor(db)
    plain.sql("SELECT geom FROM contra_trajectories").write_parquet(str(path := tmp_path / "trips.parquet"))
    crs = json.loads(pq.read_metadata(path).metadata[b"geo"])["columns"]["geom"]["crs"]
    assert pyproj.CRS(crs).to_epsg() == 32632
    degrees = "ST_SetCRS('POINT(9 0)'::GEOMETRY, 'OGC:CRS84')"
    sql = f"SELECT contra_distance(geom, {degrees}, 'hausdorff') FROM contra_trajectories"
    assert execute_sql(db, sql) == [(pytest.approx(1000),)]
    assert execute_sql(plain, "SELECT contra_distance(geom, traj_id) FROM contra_trajectories") == [(0,)]
    with pytest.raises(duckdb.Error, match="another CRS"):
        execute_sql(plain, f"SELECT contra_distance('a', {degrees})")

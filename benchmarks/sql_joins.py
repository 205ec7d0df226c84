"""Filters, joins with a condition, and geometries in SQL."""

from collections.abc import Callable
from functools import partial

import duckdb

import contra_db
from benchmarks.harness import Bench, time_call, time_each

_FILTER = "start_time >= TIMESTAMP '2013-07-02' + INTERVAL {} SECOND"
_JOIN_CONDITIONS = {
    "older, of another object": "b.start_time < a.start_time AND b.object_id <> a.object_id",
    "1 in 450 passes": "hash(a.traj_id) % 450 = hash(b.traj_id) % 450",
    "none passes": "b.start_time < a.start_time - INTERVAL 10 YEAR",
}
_WKT_GEOMETRY = """('LINESTRING(' || array_to_string(
    list_transform(list_zip(_x, _y), lambda p: p[1] || ' ' || p[2]), ',') || ')')::GEOMETRY"""


def run_benchmarks(bench: Bench) -> None:
    with contra_db.connect(bench.load_database(bench.generate_trips(bench.largest)), read_only=True) as db:
        _time_filters(bench, "Python", lambda traj_id, where: db.similar(traj_id, where=where))
        sql = "FROM contra_similar(?, filter := ?)"
        _time_filters(bench, "SQL", lambda traj_id, where: db.sql(sql, [traj_id, where]).fetchall())
    path = bench.load_database(bench.generate_trips(100_000))
    with contra_db.connect(path, read_only=True) as db:
        _time_conditional_join(bench, db)
        _time_distances(bench, db)
        compiled = time_call(db.sql("SELECT geom FROM contra_trajectories").to_arrow_table, 3)
    with duckdb.connect(path, read_only=True) as connection:
        stored = time_call(connection.sql("SELECT geom FROM contra_trajectories").to_arrow_table)
        text = time_call(connection.sql(f"SELECT {_WKT_GEOMETRY} FROM _contra_trips").to_arrow_table)
    bench.print_result("geom of 100,000 trips, compiled", compiled, "through WKT", text, "5")
    bench.print_result("geom of 100,000 trips, plain DuckDB", stored, "through WKT", text, "5")


def _time_filters(bench: Bench, interface: str, search: Callable[[str, str | None], object]) -> None:
    def time_searches(make_filter: Callable[[int], str | None]) -> float:
        return time_each(lambda number: search(str(number), make_filter(number)), range(1, 100))

    time_searches(lambda _: None)
    unfiltered, label = time_searches(lambda _: None), f"similar among {bench.largest:,}, {interface}"
    repeated, new = time_searches(lambda _: _FILTER.format(0)), time_searches(_FILTER.format)
    bench.print_result(f"{label}, repeated filter", repeated, "no filter", unfiltered, "1/3")
    bench.print_result(f"{label}, new filter", new, "no filter", unfiltered, "1/25")


def _time_conditional_join(bench: Bench, db: contra_db.Database) -> None:
    join = partial(db.pairs, k=1, left="traj_id::BIGINT >= 80000")
    join()
    unconditional = time_call(join)
    for name, on in _JOIN_CONDITIONS.items():
        seconds = time_call(partial(join, on=on))
        bench.print_result(f"pairs, 20,000 of 100,000, on: {name}", seconds, "no on", unconditional, "1/10")


def _time_distances(bench: Bench, db: contra_db.Database) -> None:
    for count in (45, 300):
        ids = [str(number) for number in range(count)]
        arrays = [db.trajectory(traj_id) for traj_id in ids]
        db.sql(f"CREATE OR REPLACE TEMP TABLE lines AS FROM contra_trajectories WHERE traj_id IN {ids}")
        sql = "SELECT sum(contra_distance(a.geom, b.geom, 'dtw')) FROM lines a, lines b"
        seconds = time_call(lambda sql=sql: db.sql(sql).fetchall(), 5)  # type: ignore[misc]
        kernel = time_call(partial(contra_db.cdist, arrays, arrays, "dtw"), 5)
        bench.print_result(
            f"contra_distance, dtw, {count**2:,} pairs of geometries", seconds, "cdist", kernel, "1/5"
        )

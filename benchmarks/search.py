"""Loading a large collection, and top-10 search in it against a peer's scan."""

import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

import contra_db
from benchmarks.harness import Bench, read_arrays, run_command, run_process, time_call, time_each
from benchmarks.peer import PeerCall, PeerMetric
from contra_db.geometry.tracks import Floats
from contra_db.jit.lookahead import LOOKAHEAD_VARIABLE
from contra_db.measures import MeasureName

PLANE = "euclidean"
HAUSDORFF, SSPD = PeerMetric("hausdorff", (PLANE,)), PeerMetric("sspd", (PLANE,))
LCSS = PeerMetric("lcss", (250.0, PLANE))
SCANS: dict[
    MeasureName, tuple[PeerMetric, int]
] = {  # our measure -> the peer's measure that it is compared with, and the target speed-up
    "dtw": (PeerMetric("dtw", (PLANE,)), 300),
    "hausdorff": (HAUSDORFF, 300),
    "hausdorff_segment": (HAUSDORFF, 300),
    "frechet": (PeerMetric("discret_frechet", (PLANE,)), 300),
    "frechet_continuous": (PeerMetric("frechet", ()), 300),
    "sspd": (SSPD, 50),
    "corridor": (SSPD, 2000),
    "lcss": (LCSS, 50),
    "cats": (LCSS, 50),
    "edr": (PeerMetric("edr", (250.0, PLANE)), 50),
    "erp": (PeerMetric("erp", ([0.0, 0.0], PLANE)), 50),
    "edwp": (PeerMetric("edwp", ()), 5),
}
SCAN_STRIDES = {"frechet": 100, "edwp": 10}  # slow scans are timed on every nth trip, and extrapolated
PORTO = (-8.61, 41.15)


def run_benchmarks(bench: Bench) -> None:
    source = bench.generate_trips(bench.largest)
    _time_load(bench, source)
    scans = _time_peer_scans(bench, source)
    _time_contra(bench, bench.load_database(source), scans["dtw"])
    _time_measures(bench, bench.load_database(source), scans)
    for name in ("ais_nyharbor", "flights_us", "hurricanes"):
        _compare_with_cdist(bench, name)
    _time_start_up(bench)


def _time_load(bench: Bench, source: Path) -> None:
    database, copy, appended = (
        bench.directory / f"{name}.duckdb" for name in (source.stem, "copy", "appended")
    )
    for path in (database, copy):
        path.unlink(missing_ok=True)
    bench.load_database(bench.generate_trips(1000))  # compiles
    plain = "import duckdb, sys; duckdb.connect(sys.argv[1]).read_parquet(sys.argv[2]).create('copy')"
    copying, _ = run_process(sys.executable, "-c", plain, copy, source)
    loading, peak = run_command("load", database, source)
    bench.print_result(
        f"Load and index, whole process, in {peak:.1f} GB", loading, "DuckDB's copy", copying, "0.125, 6 GB"
    )
    new_trips = duckdb.sql(
        "FROM read_parquet(?) SELECT * REPLACE ('new-' || traj_id AS traj_id)",
        params=[str(bench.generate_trips(1000))],
    )
    with contra_db.connect() as warm:
        warm.load(new_trips)
    with contra_db.connect(shutil.copy(database, appended)) as db:
        bench.print_result(
            "Append 1,000 trips", time_call(lambda: db.load(new_trips)), "the full load", loading, "20"
        )
    copy.unlink()
    appended.unlink()


def _time_peer_scans(bench: Bench, source: Path) -> dict[str, float]:
    """Return the peer's time for one query of median length against all trips, on all cores."""
    trips = read_arrays(source, metres=True)
    median = int(np.median([len(trip) for trip in trips]))
    query = next(trip for trip in trips if len(trip) == median)
    calls = {
        metric.name: PeerCall(
            "cdist", (trips[:: SCAN_STRIDES.get(metric.name, 1)], [query], metric), {"parallel": True}
        )
        for metric, _ in SCANS.values()
    }
    results = zip(calls, bench.run_peer(*calls.values()), strict=True)
    return {name: SCAN_STRIDES.get(name, 1) * seconds for name, (seconds, _) in results}


def _sample_ids(db: contra_db.Database, count: int) -> list[str]:
    ids = db.sql("SELECT traj_id FROM contra_trajectories ORDER BY md5(traj_id) LIMIT ?", [count]).fetchall()
    return [traj_id for (traj_id,) in ids]


def _time_contra(bench: Bench, database: Path, scan: float) -> None:
    sql = "FROM contra_similar(?)"
    report = partial(bench.print_result, peer="dtw scan", theirs=scan)
    with contra_db.connect(database, read_only=True) as db:
        ids = _sample_ids(db, 300)
        db.similar_many(ids[:5])
        report("contra, `db.similar`", time_each(db.similar, ids), target="4,000")
        in_sql = time_each(lambda id: db.sql(sql, [id]).fetchall(), ids)
        report("contra, SQL from Python", in_sql, target="1,000")
    with duckdb.connect(database, read_only=True) as connection:
        stored = time_each(lambda id: connection.execute(sql, [id]).fetchall(), ids[:60])
        report("contra, stored SQL", stored, target="25")
    report("contra, CLI process", time_each(partial(run_command, "similar", database), ids[:11]), target="5")


def _time_measures(bench: Bench, database: Path, scans: dict[str, float]) -> None:
    with contra_db.connect(database, read_only=True) as db:
        ids = _sample_ids(db, 31)
        for measure, ((scan, _), target) in SCANS.items():
            search = partial(db.similar, measure=measure, gap=PORTO if measure == "erp" else None)
            time_each(search, ids[:5])  # the first searches read the index
            bench.print_result(measure, time_each(search, ids), f"{scan} scan", scans[scan], str(target))


def _compare_with_cdist(bench: Bench, name: str) -> None:
    """Report the measure with the smallest speed-up over a scan, and the median one."""
    with contra_db.connect(bench.load_database(bench.get_sample(name)), read_only=True) as db:
        ids, times = _sample_ids(db, 15), {}
        trips: list[Floats] = read_arrays(bench.get_sample(name))
        queries = [db.trajectory(traj_id) for traj_id in ids]
        for measure in ("contra", *SCANS):
            options: dict[str, Any] = {"measure": measure, "gap": trips[0][0] if measure == "erp" else None}
            search: Any = partial(db.similar, **options)
            scan: Any = partial(contra_db.cdist, b=trips, cell_size=db.info()["cell_size"], **options)
            search(queries[0]), scan(queries[:1])
            times[measure] = time_each(search, queries), time_each(scan, ([query] for query in queries))
    ranked = sorted(times, key=lambda measure: times[measure][1] / times[measure][0])
    for kind, measure in (("least gain", ranked[0]), ("median gain", ranked[len(ranked) // 2])):
        bench.print_result(
            f"{name}, {kind}: {measure}", times[measure][0], "our `cdist`", times[measure][1], "1"
        )


def _time_start_up(bench: Bench) -> None:
    database = bench.load_database(bench.get_sample("porto"))
    with contra_db.connect(database, read_only=True) as db:
        ids = _sample_ids(db, 11)
    bench.print_result("`--help`", time_call(lambda: run_command("--help"), 11))
    bench.print_result("`info`, Porto sample", time_call(lambda: run_command("info", database), 11))
    bench.print_result(
        "`similar`, Porto sample", time_each(partial(run_command, "similar", database), ids), target="0.6 s"
    )
    with tempfile.TemporaryDirectory() as directory:
        demo = [str(Path(sys.executable).with_name("contra-db")), "demo", directory]
        cold = os.environ | {"NUMBA_CACHE_DIR": directory, LOOKAHEAD_VARIABLE: "1"}
        first = time_call(lambda: subprocess.run(demo, env=cold, check=True, capture_output=True))
    bench.print_result("First `demo`, compilation included", first, target="20 s")

"""Searches from the file and after an append, and a collection ten times the paper's."""

import shutil
import sys
from functools import partial
from pathlib import Path

import duckdb

import contra_db
from benchmarks.harness import Bench, run_command, run_process, time_call, time_each
from benchmarks.interfaces import Walks
from contra_db.measures import MEASURES

SKETCH = "LINESTRING(-8.611 41.148, -8.606 41.171, -8.587 41.199, -8.650 41.204, -8.670 41.237)"
IDS = [str(number) for number in range(7, 70_000, 10_000)]
WARM_SCRIPT = """
import statistics, sys, time, contra_db
def time_searches(ids):
    times = []
    for traj_id in ids:
        start = time.perf_counter()
        db.similar(traj_id, measure=sys.argv[2])
        times.append(time.perf_counter() - start)
    return str(statistics.median(times))
with contra_db.connect(sys.argv[1], read_only=True) as db:
    repeated = [time_searches(sys.argv[4:]) for _ in range(3)][-1]
    open(sys.argv[3], "w").write(repeated + " " + time_searches(traj_id + "1" for traj_id in sys.argv[4:]))
"""


def run_benchmarks(bench: Bench) -> None:
    database = bench.load_database(bench.generate_trips(bench.largest))
    print(f"| The file | {database.stat().st_size / 1e9:.2f} GB | | | 1.26 GB |")
    by_id = _time_process(bench, "contra by id", database, IDS)
    _time_process(bench, "contra, a drawn query", database, [SKETCH] * 3, against=by_id)
    for measure in list(MEASURES)[1:]:
        gap = ["--gap", "-8.61,41.15"] if measure == "erp" else []
        _time_process(bench, measure, database, IDS, "-m", measure, *gap, against=by_id)
    long = bench.load_database(
        Walks(trips=200, fixes=20_000, step=1e-4, extent=0.2).write_file(bench.directory)
    )
    _time_process(bench, "dtw among 200 tracks of 20,000 fixes", long, list("1234567"), "-m", "dtw")
    _time_after_append(bench, database)
    _time_tenfold_collection(bench)


def _time_process(
    bench: Bench, label: str, database: Path, queries: list[str], *options: str, against: float | None = None
) -> float:
    run_command("similar", database, queries[0], *options)  # compiles
    runs = sorted(run_command("similar", database, query, *options) for query in queries)
    seconds, peak = runs[len(runs) // 2][0], max(peak for _, peak in runs)
    bench.print_result(
        f"One process, {label}, in {peak:.2f} GB at most", seconds, "by id", against, "0.25, 0.8 GB"
    )
    return seconds


def _time_after_append(bench: Bench, database: Path) -> None:
    copy = Path(shutil.copy(database, bench.directory / "appended.duckdb"))
    with contra_db.connect(copy) as db:

        def run_searches() -> None:
            for measure in ("contra", "dtw"):
                time_each(partial(db.similar, measure=measure), IDS)

        for iteration in range(2):  # the first iteration compiles, and reads the index
            query = f"FROM read_parquet(?) SELECT * REPLACE ('new-{iteration}-' || traj_id AS traj_id)"
            appending = time_call(
                partial(db.load, duckdb.sql(query, params=[str(bench.generate_trips(1000))]))
            )
            extra = time_call(run_searches) - time_call(run_searches)
    bench.print_result(
        "Extra cost of the searches after an append", max(extra, 1e-3), "the append", appending, "0.5"
    )
    copy.unlink()


def _time_tenfold_collection(bench: Bench) -> None:
    source, result = bench.generate_trips(10 * bench.largest), bench.directory / "warm.txt"
    database = bench.directory / f"{source.stem}.duckdb"
    database.unlink(missing_ok=True)
    seconds, peak = run_command("load", database, source)
    bench.print_result(
        f"Load {10 * bench.largest:,} trips, in {peak:.1f} GB", seconds, target="12 loads, 6 GB"
    )
    for measure in ("contra", "dtw"):
        _time_process(bench, f"{measure}, ten times the trips", database, IDS, "-m", measure)
        _, peak = run_process(sys.executable, "-c", WARM_SCRIPT, database, measure, result, *IDS)
        repeated, new = map(float, result.read_text().split())
        bench.print_result("The same searches again, on one connection", repeated, target="100 ms")
        bench.print_result(f"Then for other trips, in {peak:.1f} GB in all", new, target="4 GB")

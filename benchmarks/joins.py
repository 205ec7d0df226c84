"""Similarity joins, on local threads and on Dask."""

import sys
from functools import partial

import numpy as np
import shapely
from distributed import Client, LocalCluster

import contra_db
from benchmarks.harness import Bench, read_arrays, run_command, run_process, time_call
from contra_db.geometry.tracks import Floats

LOCAL = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}

# Each process first searches a small collection, so that later growth is due to the large one.
MEMORY_SCRIPT = f"""
import resource, sys, contra_db
from distributed import Client, LocalCluster

def get_peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

if __name__ == "__main__":
    workers, peaks = int(sys.argv[1]), []
    client = Client(LocalCluster(n_workers=workers, threads_per_worker=1, **{LOCAL})) if workers else None
    for path in sys.argv[3:]:
        with contra_db.connect(path, read_only=True) as db:
            db.similar_many([str(number) for number in range(1000)], measure="dtw", client=client)
        peaks.append([get_peak(), *(client.run(get_peak).values() if client else [])])
    open(sys.argv[2], "w").write(" ".join(str(after - before) for before, after in zip(*peaks)))
    if client:
        client.shutdown()
"""


def run_benchmarks(bench: Bench) -> None:
    _compare_hausdorff_join(bench)
    for trips, target in ((100_000, "20 s"), (bench.largest, "130 s")):
        database, output = bench.load_database(bench.generate_trips(trips)), bench.directory / "pairs.parquet"
        seconds, peak = run_command("pairs", database, "-k", 10, "-o", output)
        bench.print_result(
            f"contra, 10 nearest of each of {trips:,}, CLI, in {peak:.1f} GB", seconds, target=target
        )
        output.unlink()
    _time_dask(bench)
    _report_worker_memory(bench)


def join_with_shapely(trips: list[Floats], within: float) -> int:
    """Filter by the distance of box corners with an R-tree, and measure the candidates with GEOS."""
    lines = np.array(
        [shapely.linestrings(trip) if len(trip) > 1 else shapely.points(trip[0]) for trip in trips]
    )
    boxes = shapely.bounds(lines)
    tree = shapely.STRtree(shapely.points(boxes[:, :2]))
    a, b = tree.query(shapely.box(*(boxes[:, :2] - within).T, *(boxes[:, :2] + within).T))
    is_near = (a < b) & (np.abs(boxes[a, 2:] - boxes[b, 2:]).max(axis=1) <= within)
    return int((shapely.hausdorff_distance(lines[a[is_near]], lines[b[is_near]]) <= within).sum())


def _compare_hausdorff_join(bench: Bench) -> None:
    trips = read_arrays(bench.get_sample("porto"), metres=True)
    theirs, count = time_call(partial(join_with_shapely, trips, 200), 3), join_with_shapely(trips, 200)
    times = []
    for _ in range(4):  # a new connection each time, so reading the trips and building the bounds count too
        with contra_db.connect(bench.load_database(bench.get_sample("porto")), read_only=True) as db:
            times.append(time_call(partial(db.pairs, 200, measure="hausdorff_segment")))
            pair_count = len(db.pairs(200, measure="hausdorff_segment"))
    label = f"hausdorff_segment within 200 m, Porto sample: {pair_count:,} pairs"
    bench.print_result(
        label, float(np.median(times[1:])), f"Shapely, flattened, {count:,} pairs", theirs, "10"
    )


def _time_dask(bench: Bench) -> None:
    times, ids = [], [str(number) for number in range(50_000)]
    with contra_db.connect(bench.load_database(bench.generate_trips(100_000)), read_only=True) as db:
        for workers in (1, 2):
            with (
                LocalCluster(n_workers=workers, threads_per_worker=1, **LOCAL) as cluster,
                Client(cluster) as client,
            ):
                search = partial(db.similar_many, measure="dtw", client=client)
                search(ids[:100])
                times.append(time_call(partial(search, ids)))
    bench.print_result(
        "dtw, 50,000 searches in 100,000, two Dask workers", times[1], "one worker", times[0], "1.79"
    )


def _report_worker_memory(bench: Bench) -> None:
    databases = [bench.load_database(bench.generate_trips(trips)) for trips in (1000, bench.largest)]
    script, result, growth = bench.directory / "memory.py", bench.directory / "memory.txt", list[int]()
    script.write_text(MEMORY_SCRIPT)
    for workers in (0, 4):
        run_process(sys.executable, script, workers, result, *databases)
        growth += map(int, result.read_text().split())
    single, client, *worker_growth = growth
    low, high = min(worker_growth), max(worker_growth)
    fractions = f"client {client / single:.0%}, workers {low / single:.0%} to {high / single:.0%}"
    print(
        f"| Peak memory of dtw searches on four Dask workers, against one process | {fractions} | | | 40% |"
    )

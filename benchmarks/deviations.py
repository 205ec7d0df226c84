"""The time of `deviations`, against Shapely's buffers and differences."""

import numpy as np
import shapely

import contra_db
from benchmarks.harness import Bench, read_arrays, run_command, time_call
from benchmarks.synthetic_data import METRES_PER_DEGREE

TO_THE_AIRPORT = "LINESTRING(-8.611 41.148, -8.606 41.171, -8.587 41.199, -8.650 41.204, -8.670 41.237)"
WITHIN = 50


def run_benchmarks(bench: Bench) -> None:
    compare_with_shapely(bench)
    trip_count, output = min(100_000, bench.largest), bench.directory / "deviations.parquet"
    porto = bench.load_database(bench.get_sample("porto"))
    run_command("deviations", porto, "-o", output)  # compiles
    for trips, route, target in [
        (trip_count, [TO_THE_AIRPORT], "10 s"),
        (bench.largest, [TO_THE_AIRPORT], "linear"),
        (trip_count, [], ""),
    ]:
        seconds, memory = run_command(
            "deviations", bench.load_database(bench.generate_trips(trips)), *route, "-o", output
        )
        label = "from a line" if route else "from the usual routes, which it finds"
        bench.print_result(f"`deviations` {label}, {trips:,} trips; {memory:.1f} GB", seconds, target=target)


def compare_with_shapely(bench: Bench) -> None:
    """Shapely uses projected coordinates, measures the distance at fixes only, and returns no times."""
    source = bench.get_sample("porto")
    tracks = [xy * METRES_PER_DEGREE for xy in read_arrays(source) if len(xy) > 1]
    trips = np.array([shapely.LineString(xy) for xy in tracks])
    fixes = shapely.points(np.concatenate(tracks))
    line = shapely.transform(shapely.from_wkt(TO_THE_AIRPORT), lambda xy: xy * METRES_PER_DEGREE)

    def run_shapely() -> None:
        corridor = line.buffer(WITHIN)
        shapely.prepare(corridor)
        candidates = trips[shapely.intersects(corridor, trips)]
        shapely.distance(fixes, line)
        shapely.length(shapely.difference(candidates, corridor))
        shapely.length(shapely.intersection(shapely.buffer(candidates, WITHIN), line))

    with contra_db.connect(bench.load_database(source), read_only=True) as db:
        ours = time_call(lambda: db.deviations(TO_THE_AIRPORT, WITHIN), 5)
    bench.print_result("`deviations` from a line, the Porto sample", ours, "Shapely", time_call(run_shapely))

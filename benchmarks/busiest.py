"""The time of `busiest`, and the traffic on its first stretch against random stretches."""

import numpy as np

import contra_db
from benchmarks.harness import Bench, read_arrays, run_command, time_call
from benchmarks.synthetic_data import METRES_PER_DEGREE
from contra_db.geometry.tracks import Floats

WITHIN, LENGTH, STRETCH_COUNT = 50, 500, 2000


def run_benchmarks(bench: Bench) -> None:
    with contra_db.connect(bench.load_database(bench.get_sample("porto")), read_only=True) as db:
        first = db.busiest(within=WITHIN, min_length=LENGTH)["trips"][0].as_py()
        best = max(
            count_trips_along(db, line) for line in sample_stretches(read_arrays(bench.get_sample("porto")))
        )
        label = (
            f"Busiest, Porto; {first:,} trips, against {best:,} on the best of {STRETCH_COUNT:,} random lines"
        )
        bench.print_result(
            label, time_call(lambda: db.busiest(within=WITHIN, min_length=LENGTH), 3), target="90%"
        )
    for trips, target in (100_000, "10 s"), (bench.largest, "about linear"):
        seconds, peak = run_command("busiest", bench.load_database(bench.generate_trips(trips)))
        bench.print_result(f"Busiest, {trips:,} trips, command line; {peak:.1f} GB", seconds, target=target)


def count_trips_along(db: contra_db.Database, line: Floats) -> int:
    try:
        return len(db.passes(line, WITHIN)["traj_id"].unique())
    except contra_db.InputError:  # a small loop
        return 0


def sample_stretches(trips: list[Floats]) -> list[Floats]:
    rng, stretches = np.random.default_rng(0), list[Floats]()
    while len(stretches) < STRETCH_COUNT:
        trip = trips[rng.integers(len(trips))]
        metres = np.append(0, np.linalg.norm(np.diff(trip, axis=0) * METRES_PER_DEGREE, axis=1).cumsum())
        if metres[-1] > LENGTH:
            start = rng.uniform(0, metres[-1] - LENGTH)
            offsets = np.unique(np.clip(metres, start, start + LENGTH))
            stretches.append(np.column_stack([np.interp(offsets, metres, axis) for axis in trip.T]))
    return stretches

"""Encounters, through Python, SQL and the command line."""

from pathlib import Path

import numpy as np
import pyarrow as pa

import contra_db
from benchmarks.harness import Bench, run_command, time_call, time_each

WITHIN = 50


def run_benchmarks(bench: Bench) -> None:
    time_collection(bench, "New York harbour", bench.load_database(bench.get_sample("ais_nyharbor")), "5 s")
    time_collection(bench, "100,000 trips", bench.load_database(bench.generate_trips(100_000)), "30 s")
    for fixes in 20_000, 200_000:
        time_equal_timestamps(bench, fixes)


def time_collection(bench: Bench, name: str, path: Path, target: str) -> None:
    with contra_db.connect(path, read_only=True) as db:
        result = db.encounters(WITHIN)
        label = f"Encounters, {name}"
        in_python = time_call(lambda: db.encounters(WITHIN), 3)
        bench.print_result(f"{label}, Python; {len(result):,} rows", in_python, target=target)
        in_sql = time_call(lambda: db.sql("FROM contra_encounters(?)", [WITHIN]).to_arrow_table(), 3)
        bench.print_result(f"{label}, SQL", in_sql, target=target)
        ids = result["a"][:: len(result) // 10].to_pylist()
        bench.print_result(f"{label}, one id", time_each(lambda id: db.encounters(WITHIN, id=id), ids))
    in_cli = time_call(lambda: run_command("encounters", path, "--within", WITHIN), 3)
    bench.print_result(f"{label}, command line", in_cli, target=target)


def time_equal_timestamps(bench: Bench, fixes: int) -> None:
    """Time two objects at one berth whose fixes all have the same time, except the last."""
    x, y = np.random.default_rng(0).normal(0, 5, (2, 2 * fixes))
    times = np.tile(np.arange(1, fixes + 1) // fixes, 2).astype("datetime64[s]")
    with contra_db.connect() as db:
        db.load(
            pa.table({"id": np.repeat(["a", "b"], fixes), "time": times, "x": x, "y": y}), keep_spikes=True
        )
        label = f"Encounters, two trips with {fixes:,} fixes of one time"
        bench.print_result(label, time_call(lambda: db.encounters(WITHIN), 3), target="near linear")

"""Five commands on the Porto sample, one after another, from an empty cache of compiled code and again."""

import os
import tempfile
from pathlib import Path
from unittest import mock

import contra_db
from benchmarks.harness import Bench, format_duration, run_command
from contra_db.jit.lookahead import LOOKAHEAD_VARIABLE


def run_benchmarks(bench: Bench) -> None:
    source = bench.get_sample("porto")
    with contra_db.connect(bench.load_database(source), read_only=True) as db:
        query = "SELECT min(traj_id) FROM contra_trajectories WHERE length > 3000"
        ((traj_id,),) = db.sql(query).fetchall()
    commands: dict[str, list[object]] = {
        "load": [source],
        "similar": [traj_id],
        "passes": [traj_id, "--within", 50],
        "encounters": ["--within", 50],
        "cluster": [],
    }
    for lookahead, label in ("1", "with the idle core"), ("0", "on one core"):
        with (
            tempfile.TemporaryDirectory() as cache,
            mock.patch.dict(os.environ, {"NUMBA_CACHE_DIR": cache, LOOKAHEAD_VARIABLE: lookahead}),
        ):
            for run in f"First use, compiling {label}", "Second use":
                database = Path(cache, f"{run}.duckdb")
                times = {name: run_command(name, database, *rest)[0] for name, rest in commands.items()}
                parts = ", ".join(f"`{name}` {format_duration(seconds)}" for name, seconds in times.items())
                bench.print_result(f"{run}: {parts}", sum(times.values()))

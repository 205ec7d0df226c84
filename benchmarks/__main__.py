"""Run the benchmarks and print Markdown tables: `python -m benchmarks DATA [TOPIC...]`."""

import os
import platform
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.harness import Bench
from benchmarks.peer import REQUIREMENT
from contra_db.jit.lookahead import LOOKAHEAD_VARIABLE

TOPICS = [
    *("search", "joins", "sql_joins", "measures", "loading", "formats", "clustering", "passes", "encounters"),
    *("deviations", "busiest", "stops", "areas", "timeline", "columns", "layers", "scale", "interfaces"),
    *("sync", "explorer", "first_use"),
]
PACKAGES = "contra-db", "duckdb", "numba", "numpy", "scipy", "shapely", "gpxpy", "distributed"
HEADER = "| What | contra-db | Against | Times faster | Target |\n|---|--:|---|--:|---|"


def main(
    data: Annotated[Path, typer.Argument(help="The directory of real collections; see docs/performance.md.")],
    topics: Annotated[
        list[str] | None,
        typer.Argument(help=f"Of {', '.join(TOPICS)}, accuracy, invariance, invariance_routes."),
    ] = None,
    work: Annotated[Path, typer.Option(help="The directory for generated files.")] = Path(".benchmarks"),
    largest: Annotated[int, typer.Option(help="The number of trips in the largest collection.")] = 1_200_000,
    peer_python: Annotated[str, typer.Option(help="The interpreter for traj-dist-rs.")] = "python3.13",
) -> None:
    os.environ[LOOKAHEAD_VARIABLE] = "0"  # a warm-up must not leave a compiler running
    work.mkdir(parents=True, exist_ok=True)
    print(f"{os.cpu_count()} CPUs, {platform.machine()}, Python {platform.python_version()}")
    print(*(f"{name} {version(name)}" for name in PACKAGES), REQUIREMENT.replace("==", " "), sep=", ")
    for topic in topics or TOPICS:
        print(f"\n## {topic}\n\n{HEADER}")
        import_module(f"benchmarks.{topic}").run_benchmarks(Bench(data, work, largest, peer_python))


if __name__ == "__main__":
    typer.run(main)

"""Every command through Python, SQL and the CLI, each as a whole process that writes its result to a file."""

import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import duckdb
import numpy as np
import shapely

import contra_db
from benchmarks.harness import Bench, format_wkt, run_command, run_process
from benchmarks.synthetic_data import METRES_PER_DEGREE

MATRIX_TRIPS = 1000  # at most
FILTER = "traj_id::INT % 10 = 7"
INTERFACES = "python", "sql", "cli"


class Walks(NamedTuple):
    """A collection of smooth random walks around the date line, with a fix a minute."""

    trips: int
    fixes: int  # in each trip
    step: float  # degrees
    extent: float  # the trips start up to this many degrees east or west, and half as many north or south

    def write_file(self, directory: Path) -> Path:
        path = directory / f"walks-{self.trips}x{self.fixes}.parquet"
        if not path.exists():
            trips, fixes, step, extent = self
            rng = np.random.default_rng(0)
            heading = rng.uniform(0, 7, (trips, 1)) + rng.normal(0, 0.1, (trips, fixes)).cumsum(axis=1)
            lon, lat = (step * component(heading).cumsum(axis=1) for component in (np.cos, np.sin))
            columns = {
                "traj_id": np.arange(trips).repeat(fixes),
                "t": (1_700_000_000 + 600 * np.arange(trips)[:, None] + 60 * np.arange(fixes)).ravel(),
                "lon": ((lon + rng.uniform(-extent, extent, (trips, 1))) % 360 - 180).ravel(),
                "lat": (lat + rng.uniform(-extent, extent, (trips, 1)) / 2).ravel(),
            }
            duckdb.connect().register("walks", columns).table("walks").to_parquet(str(path))
        return path


WALKS = {
    "Long": Walks(trips=100, fixes=10_000, step=1e-4, extent=0.2),
    "Sparse": Walks(trips=20_000, fixes=4, step=2e-2, extent=1.0),
    "Worldwide": Walks(trips=10_000, fixes=60, step=0.3, extent=140.0),
}


class Job(NamedTuple):
    python: str  # statements that use `db`
    sql: str | None
    cli: list[object]  # the command and the arguments after the database
    writes: bool = False  # it then runs on a copy of the database
    starts_empty: bool = False


def run_benchmarks(bench: Bench) -> None:
    large = bench.generate_trips(100_000)
    sources = {"Small": bench.generate_trips(1000), "Large": large, "Large, filtered": large}
    sources |= {name: walks.write_file(bench.directory) for name, walks in WALKS.items()}
    columns = [
        (bench.load_database(source), build_jobs(bench, source, FILTER if "filtered" in name else None))
        for name, source in sources.items()
    ]
    print(f"\n| Job | {' | '.join(sources)} |\n|---|{'--:|' * len(sources)}")
    for name in columns[0][1]:
        for database, jobs in columns[0], columns[-1]:  # compile what the job needs
            _time_job(bench, database, jobs[name], "cli")
        cells = [
            " / ".join(_time_job(bench, database, jobs[name], interface) for interface in INTERFACES)
            if name in jobs
            else ""
            for database, jobs in columns
        ]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def _time_job(bench: Bench, database: Path, job: Job, interface: str) -> str:
    if interface == "sql" and job.sql is None:
        return "-"
    if job.writes:
        copy = bench.directory / "changed.duckdb"
        copy.unlink(missing_ok=True)
        if not job.starts_empty:
            shutil.copy(database, copy)
        database = copy
    if interface == "cli":
        seconds, _ = run_command(job.cli[0], database, *job.cli[1:])
    else:
        seconds, _ = run_process(sys.executable, "-c", build_script(bench, database, job, interface))
    return f"{seconds:.1f}" if seconds < 9.95 else f"{seconds:.0f}"


def build_script(bench: Bench, database: Path, job: Job, interface: str) -> str:
    """Return the program that a user of Python or of SQL would write."""
    output = str(bench.directory / "result.parquet")
    consume = "fetchall()" if job.writes else f"to_parquet({output!r})"
    statement = job.python if interface == "python" else f"db.sql({job.sql!r}).{consume}"
    opened = f"contra_db.connect({str(database)!r}, read_only={not job.writes})"
    return f"import contra_db\nwith {opened} as db: {statement}"


def build_jobs(bench: Bench, source: Path, where: str | None) -> dict[str, Job]:
    """Return the jobs for one collection, or with `where` those that take a filter.

    They set only the options that have no default.
    """
    with contra_db.connect(bench.load_database(source), read_only=True) as db:
        within, trip = db.info()["cell_size"] / 2, db.trajectory("7")
        ((time,),) = db.sql("SELECT median(t)::VARCHAR FROM contra_points WHERE traj_id = '7'").fetchall()
    sketch = format_wkt(trip[np.unique(np.linspace(0, len(trip) - 1, 8).astype(int))])
    street = format_wkt(trip[: max(len(trip) // 4, 2)])
    centre, radius = trip[len(trip) // 2], 20 * within / METRES_PER_DEGREE
    area = str(shapely.box(*centre - radius, *centre + radius))
    gate = format_wkt(centre + radius * np.array([(-1, -1), (1, 1)]))
    output, matrix, plot_path = (
        str(bench.directory / f"result.{suffix}") for suffix in ("parquet", "npy", "png")
    )
    filter_flags, matrix_filter = ["--where", where] if where else [], where or "true"
    matrix_filter += f" AND traj_id::INT < {MATRIX_TRIPS * (10 if where else 1)}"

    def make_query_job(method: str, *arguments: object, macro: str = "", **options: object) -> Job:
        """`arguments` are positional in all three interfaces. SQL calls the option `where` `filter`."""
        options |= {"where": where} if where else {}
        call = f"db.{method}(*{arguments}, **{options})"
        python = f"import pyarrow.parquet as pq; pq.write_table({call}, {output!r})"
        named = [f"{name.replace('where', 'filter')} := {value!r}" for name, value in options.items()]
        sql = f"FROM contra_{macro or method}({', '.join([*map(repr, arguments), *named])})"
        flags = [part for name, value in options.items() for part in (f"--{name}", value)]
        return Job(python, sql, [method.replace("_", "-"), *arguments, *flags, "-o", output])

    unfiltered_jobs = {
        "`load`": Job(f"db.load({str(source)!r})", None, ["load", source], writes=True, starts_empty=True),
        "`info`": Job("db.info()", None, ["info"]),
        "`delete`": Job("db.delete('7')", "CALL contra_delete(['7'])", ["delete", 7], writes=True),
        "`reindex`": Job("db.reindex()", "CALL contra_reindex()", ["reindex"], writes=True),
        "`compact`": Job("db.compact()", None, ["compact"], writes=True),
        "`distance`": Job("db.distance('7', '8')", "SELECT contra_distance('7', '8')", ["distance", 7, 8]),
    }
    return ({} if where else unfiltered_jobs) | {
        "`export`": Job(
            f"db.export({output!r}, where={where!r})",
            f"FROM contra_points WHERE {where or 'true'}",
            ["export", output, *filter_flags],
        ),
        "`similar`": make_query_job("similar", "7"),
        "`similar`, drawn": make_query_job("similar", sketch, macro="similar_to"),
        "`similar`, `dtw`": make_query_job("similar", "7", measure="dtw"),
        "`matrix`": Job(
            f"import numpy; numpy.save({matrix!r}, db.matrix(where={matrix_filter!r})[1])",
            None,
            ["matrix", "--where", matrix_filter, "-o", matrix],
        ),
        "`pairs`": make_query_job("pairs", k=1),
        "`passes`": make_query_job("passes", street, within=within),
        "`passes`, closest": make_query_job("passes", street),
        "`overlaps`": make_query_job("overlaps", "7"),
        "`stops`": make_query_job("stops"),
        "`encounters`": make_query_job("encounters", within=within),
        "`find-visits`": make_query_job("find_visits", area),
        "`find-crossings`": make_query_job("find_crossings", gate),
        "`count-flows`": make_query_job("count_flows", area),
        "`clip-trips`": make_query_job("clip_trips", area),
        "`interpolate-positions`": make_query_job("interpolate_positions", time),
        "`resample-trips`": make_query_job("resample_trips", "1m"),
        "`summarize-trips`": make_query_job("summarize_trips"),
        "`busiest`": make_query_job("busiest"),
        "`cluster`": make_query_job("cluster"),
        "`deviations`": make_query_job("deviations", "7"),
        "`evaluate`": Job(f"db.evaluate(where={where!r})", None, ["evaluate", *filter_flags]),
        "`plot`": Job(f"db.plot({plot_path!r}, where={where!r})", None, ["plot", plot_path, *filter_flags]),
    }

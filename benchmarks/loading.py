"""Loading text files: one large CSV, POLYLINE rows, ten thousand small files, and GPX."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import duckdb
import gpxpy

import contra_db
from benchmarks.harness import Bench, run_command, time_call

FIXES, FILES = 10_000_000, 10_000
FIXES_PER_TRIP = 47  # in the synthetic collections

_GPX = (
    '<?xml version="1.0" encoding="UTF-8"?>\n<gpx version="1.1" xmlns="http://www.topografix.com/GPX/1/1">\n'
)
_CSV_ROW = "concat_ws(',', traj_id, t, lon, lat)"
_GPX_POINT = """format('<trkpt lat="{}" lon="{}"><ele>12.5</ele><time>{}</time></trkpt>',
    lat, lon, strftime(t, '%Y-%m-%dT%H:%M:%SZ'))"""


def run_benchmarks(bench: Bench) -> None:
    fixes = min(FIXES, bench.largest * FIXES_PER_TRIP)
    with duckdb.connect() as source, tempfile.TemporaryDirectory(dir=bench.directory) as name:
        directory = Path(name)
        source.read_parquet(str(bench.generate_trips(bench.largest))).limit(fixes).create_view("fixes")
        time_load(bench.get_sample("porto"))  # compiles the kernels

        source.sql("FROM fixes").write_csv(str(directory / "fixes.csv"))
        source.sql(
            """SELECT traj_id AS TRIP_ID, epoch(min(t))::BIGINT AS "TIMESTAMP",
                      to_json(list([lon, lat] ORDER BY t)) AS POLYLINE
               FROM fixes GROUP BY traj_id ORDER BY traj_id"""
        ).write_csv(str(directory / "polylines.csv"))
        for file, label in (("fixes.csv", "CSV rows"), ("polylines.csv", "points of POLYLINE rows")):
            ours, theirs = time_load(directory / file), time_plain_copy(directory / file)
            bench.print_result(
                f"Load {fixes:,} {label}", ours, "DuckDB's plain copy", theirs, "at most 5 times"
            )

        named = source.sql("SELECT traj_id % 400 AS taxi_id, * FROM fixes")
        named.write_csv(str(directory / "taxis.csv"))
        ours, plain = time_load(directory / "taxis.csv"), time_load(directory / "fixes.csv")
        bench.print_result(
            f"Load {fixes:,} CSV rows that name their taxi", ours, "without", plain, "at most 1.15 times"
        )

        time_raw_feed(bench, source, directory, fixes)

        for trips in (1, 20):  # per file
            if trips * FILES * FIXES_PER_TRIP <= fixes:
                parts = format_file_bodies(source, _CSV_ROW, trips)
                time_small_files(
                    bench, directory / f"csv-{trips}", "csv", "traj_id,t,lon,lat\n{}".format, parts
                )

        tracks = [
            f"<trk><trkseg>\n{points}</trkseg></trk>\n"
            for points in format_file_bodies(source, _GPX_POINT, 1)
        ]
        many_files, single_file = time_small_files(
            bench, directory / "gpx", "gpx", (_GPX + "{}</gpx>\n").format, tracks
        )
        for path, label in ((single_file, "one GPX file"), (many_files, f"{len(tracks):,} GPX files")):
            theirs = time_gpxpy([path] if path.is_file() else list(path.iterdir()))
            bench.print_result(
                f"Load {label}", time_load(path), "gpxpy, parsing only", theirs, "at least 2 times faster"
            )


def time_raw_feed(bench: Bench, source: duckdb.DuckDBPyConnection, directory: Path, fixes: int) -> None:
    """Time a raw feed, whose interleaved trips need sorting: small, large, and with little memory."""
    feed, database = directory / "feed.csv", directory / "feed.duckdb"
    for copies, limits in ((1, ["16GB"]), (10, ["16GB", "500MB"])):
        rows = "SELECT traj_id * 10 + range AS traj_id, t, lon, lat FROM fixes, range(?) ORDER BY t, traj_id"
        source.sql(rows, params=[copies]).write_csv(str(feed))
        theirs = time_plain_copy(feed, repeat=1)
        for limit in limits:
            seconds, peak = run_command("load", database, feed, "--memory-limit", limit)
            label = f"Load a feed of {copies * fixes:,} CSV rows, CLI, limit {limit}, in {peak:.1f} GB"
            bench.print_result(label, seconds, "DuckDB's plain copy", theirs, "linear")
            database.unlink()
    feed.unlink()


def format_file_bodies(source: duckdb.DuckDBPyConnection, line: str, trips: int) -> list[str]:
    """Return the text of each small file."""
    query = f"""SELECT string_agg({line} || chr(10), '' ORDER BY traj_id, t) FROM fixes
                WHERE traj_id < {FILES * trips} GROUP BY traj_id // {trips} ORDER BY min(traj_id)"""
    return [text for (text,) in source.sql(query).fetchall()]


def time_small_files(
    bench: Bench, many_files: Path, suffix: str, wrap: Callable[[str], str], parts: list[str]
) -> tuple[Path, Path]:
    """Time a directory with one file per part against a single file of all parts, and return both."""
    many_files.mkdir()
    for number, part in enumerate(parts):
        (many_files / f"{number}.{suffix}").write_text(wrap(part))
    single_file = many_files.with_suffix(f".{suffix}")
    single_file.write_text(wrap("".join(parts)))
    label = f"Load {len(parts):,} {suffix.upper()} files, {single_file.stat().st_size / 1e6:.0f} MB in all"
    bench.print_result(
        label, time_load(many_files), "the same in one file", time_load(single_file), "at most 3 times"
    )
    return many_files, single_file


def time_load(path: Path) -> float:
    def run_once() -> None:
        with tempfile.TemporaryDirectory() as directory, contra_db.connect(f"{directory}/trips.duckdb") as db:
            db.load(path)

    return time_call(run_once, repeat=3)


def time_plain_copy(path: Path, repeat: int = 3) -> float:
    def run_once() -> None:
        with (
            tempfile.TemporaryDirectory() as directory,
            duckdb.connect(f"{directory}/copy.duckdb") as connection,
        ):
            connection.read_csv(str(path)).create("copy")

    return time_call(run_once, repeat)


def time_gpxpy(paths: list[Path]) -> float:
    return time_call(lambda: sum(len(gpxpy.parse(path.read_text()).tracks) for path in paths))

"""The tables and charts of docs/accuracy.md. The charts are written to the work directory."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from statistics import mean

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image
from scipy.spatial import KDTree

import contra_db
from benchmarks.harness import Bench, read_arrays
from benchmarks.search import PORTO
from benchmarks.synthetic_data import METRES_PER_DEGREE
from contra_db.analysis.evaluation import Evaluation
from contra_db.analysis.evaluation.config import DEFAULT_MEASURES, SELF_SIMILARITY
from contra_db.measures import MeasureName
from contra_db.plotting import evaluation_charts

OTHER_COLLECTIONS = "ais_nyharbor", "flights_us", "hurricanes", "junction", "cvrr_cross", "cvrr_i5_directed"
QUERY_COUNT = 3000
STANDARD_RUNS: list[tuple[MeasureName, float | None, int]] = [  # the measure, `end_weight` and seed
    *(("corridor", None, 0), ("corridor", None, 3), ("corridor", None, 4)),
    *(("corridor", 0, 0), ("contra", None, 0)),
]


def run_benchmarks(bench: Bench) -> None:
    with contra_db.connect(bench.load_database(bench.get_sample("porto")), read_only=True) as db:
        report_porto(bench, db.evaluate(full=True, queries=QUERY_COUNT))
        print(db.evaluate("contra", experiments="noise", queries=6000, cell_size=50, kernel=8))
        print(db.evaluate("corridor", experiments=SELF_SIMILARITY, queries=QUERY_COUNT, end_weight=0))
    report_standard_benchmark(bench)
    report_bridging(bench)
    report_other_collections(bench)


def report_porto(bench: Bench, result: Evaluation) -> None:
    print(f"\n```text\n{result}\n```")
    for name, rows in (
        ("conditions", result.select_rows("self") + result.select_rows("cross")),
        ("sweeps", result.select_rows("sweep")),
    ):
        path = bench.directory / f"accuracy-{name}.png"
        evaluation_charts.draw_charts(path, replace(result, rows=rows))
        Image.open(path).quantize(128).save(path, optimize=True)


def report_standard_benchmark(bench: Bench) -> None:
    print()
    print_row(["Collection", "Measure", "Seed", "Clean", "Half dropped"])
    print_row(["---"] * 5)
    for source, query_count in ((bench.get_sample("porto"), 10_000), (write_taxi_shifts(bench), 1000)):
        with contra_db.connect(bench.load_database(source), read_only=True) as db:
            for measure, end_weight, seed in STANDARD_RUNS:
                result = db.evaluate(
                    measure, experiments="standard", queries=query_count, seed=seed, end_weight=end_weight
                )
                ranks = [
                    f"{row.mean_rank:.3f}" for row in result.select_rows("standard") if row.measure == measure
                ]
                print_row([source.stem, measure if end_weight is None else "end_weight=0", str(seed), *ranks])


def write_taxi_shifts(bench: Bench) -> Path:
    """Write 10,000 synthetic tracks: chains of Porto's trips and stands, with a fix about every 3 minutes."""
    trips = [trip for trip in read_arrays(bench.get_sample("porto"), metres=True) if len(trip) > 10]
    _, successors = KDTree([trip[0] for trip in trips]).query([trip[-1] for trip in trips], 20)
    rng, tracks = np.random.default_rng(0), []
    for point_count in np.clip(rng.lognormal(3.6, 0.55, 10_000), 20, 200).astype(int):
        indices = np.maximum(rng.gamma(6, 2, point_count), 1).astype(int).cumsum()  # in steps of 15 s
        trip_index, chain = rng.integers(len(trips)), np.empty((0, 2))
        while len(chain) <= indices[-1]:
            stand = np.tile(trips[trip_index][-1], (int(rng.exponential(60) * rng.integers(2)), 1))
            chain = np.concatenate([chain, trips[trip_index], stand])
            trip_index = rng.choice(successors[trip_index])
        tracks.append(chain[indices] + rng.normal(0, 5, (point_count, 2)))
    lon, lat = (np.concatenate(tracks) / METRES_PER_DEGREE + PORTO).T
    ids = np.arange(len(tracks)).repeat([len(track) for track in tracks])
    path = bench.directory / "synthetic-shifts.parquet"
    pq.write_table(pa.table({"traj_id": ids, "seq": np.arange(len(ids)), "lon": lon, "lat": lat}), path)
    return path


def report_bridging(bench: Bench) -> None:
    print()
    print_row(["Collection", "Trips", "Cell", "Twin", "Thinned", "Sketch"])
    print_row(["---"] * 6)
    for source in (
        *map(bench.get_sample, ["porto", *OTHER_COLLECTIONS]),
        write_with_outliers(bench),
        write_downsampled(bench),
    ):
        with contra_db.connect(bench.load_database(source), read_only=True) as db:
            trips = 100_000 if source.stem == "two-minutes" else None
            result = db.evaluate(
                "contra",
                experiments=["drop_one", "sketch"],
                trips=trips,
                queries=6000,
                min_points=4 if trips else None,
            )
            cell = f"{db.info()['cell_size']:,g}{result.unit}"
        hardest = {(row.measure, row.condition): row.precision for row in result.rows}
        changes = [
            f"{hardest['contra_unbridged', name]:.3f} → {hardest['contra', name]:.3f}"
            for name in ("clean", "drop_one", "sketch")
        ]
        print_row([source.stem, f"{result.sample.trips:,}", cell, *changes])


def write_with_outliers(bench: Bench) -> Path:
    """Write Porto with 1% of its fixes displaced by kilometres, and no times to detect them by."""
    fixes = duckdb.read_parquet(str(bench.get_sample("porto"))).order("traj_id, seq").fetchnumpy()
    rng, count = np.random.default_rng(0), len(fixes["seq"])
    east, north = rng.normal(0, 0.05, (2, count)) * (rng.random(count) < 0.01)
    moved = {"lon": fixes["lon"] + east, "lat": fixes["lat"] + north}
    path = bench.directory / "outliers.parquet"
    duckdb.from_arrow(pa.table({name: fixes[name] for name in ("traj_id", "seq")} | moved)).to_parquet(
        str(path)
    )
    return path


def write_downsampled(bench: Bench) -> Path:
    """Write every eighth fix of 100,000 synthetic taxi trips."""
    path = bench.directory / "two-minutes.parquet"
    thinned = "FROM read_parquet($1) QUALIFY row_number() OVER (PARTITION BY traj_id ORDER BY t) % 8 = 1"
    duckdb.execute(f"COPY ({thinned}) TO $2", [str(bench.generate_trips(100_000)), str(path)])
    return path


def report_other_collections(bench: Bench) -> None:
    print()
    print_row(["Collection", "Trips", "Noise", *DEFAULT_MEASURES, "end_weight=0"])
    print_row(["---"] * (len(DEFAULT_MEASURES) + 4))
    for name in OTHER_COLLECTIONS:
        with contra_db.connect(bench.load_database(bench.get_sample(name)), read_only=True) as db:
            default = db.evaluate(experiments=SELF_SIMILARITY, queries=6000)
            without_ends = db.evaluate("corridor", experiments=SELF_SIMILARITY, queries=6000, end_weight=0)
        scores = [
            *(format_mean_scores(default, measure) for measure in DEFAULT_MEASURES),
            format_mean_scores(without_ends, "corridor"),
        ]
        print_row([name, f"{default.sample.trips:,}", f"{default.sample.noise:,g}{default.unit}", *scores])


def format_mean_scores(result: Evaluation, measure: str) -> str:
    """Format the mean precision and rank over all conditions."""
    rows = [row for row in result.table.to_pylist() if row["measure"] == measure]
    return f"{mean(row['precision'] for row in rows):.3f} / {mean(row['mean_rank'] for row in rows):.3g}"


def print_row(cells: Iterable[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)

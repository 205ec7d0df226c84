"""The time of clustering and plots, and agreement with labelled routes."""

from typing import Any

import duckdb
import numpy as np
from kmedoids import fasterpam
from scipy.spatial.distance import squareform
from sklearn.metrics import adjusted_rand_score

import contra_db
from benchmarks.harness import Bench, run_command, time_call
from benchmarks.peer import PeerCall, PeerMetric

LABELLED = "cvrr_cross", "cvrr_i5_directed", "junction"
TRACKS = "SELECT traj_id, list([x, y] ORDER BY seq) FROM contra_points GROUP BY traj_id"
DBSCAN = "--method", "dbscan", "--within", 0.2


def run_benchmarks(bench: Bench) -> None:
    compare_with_peer(bench)
    time_small_collections(bench)
    trip_count = min(100_000, bench.largest)
    porto, grown = (
        bench.load_database(bench.get_sample("porto")),
        bench.load_database(bench.generate_trips(trip_count)),
    )
    largest, output = (
        bench.load_database(bench.generate_trips(bench.largest)),
        bench.directory / "clusters.parquet",
    )
    run_command("cluster", porto, *DBSCAN, "-o", output)  # compiles
    run_command("cluster", porto, "-o", output, "--plot", bench.directory / "clusters.png")
    for label, arguments, target in [
        ("`cluster`, the Porto sample", ("cluster", porto, "-o", output), "10 s"),
        (f"`cluster`, {trip_count:,} trips", ("cluster", grown, "-o", output), "15 s"),
        (f"`cluster`, {bench.largest:,} trips", ("cluster", largest, "-o", output), "5 min, 6 GB"),
        (f"`plot` as PNG, {trip_count:,} trips", ("plot", grown, bench.directory / "trips.png"), ""),
        (f"`plot` as HTML, {trip_count:,} trips", ("plot", grown, bench.directory / "trips.html"), ""),
        (f"DBSCAN within 0.2, {bench.largest:,} trips", ("cluster", largest, *DBSCAN, "-o", output), "8 GB"),
    ]:
        seconds, memory = run_command(*arguments)
        bench.print_result(f"{label}; {memory:.1f} GB", seconds, target=target)
    report_agreement(bench)
    report_compactness(bench)


def time_small_collections(bench: Bench) -> None:
    """Time the defaults on 500 and on 5,000 of the Porto trips."""
    query = """FROM read_parquet($path) WHERE traj_id IN (
        SELECT DISTINCT traj_id FROM read_parquet($path) ORDER BY hash(traj_id) LIMIT $count)"""
    seconds = {}
    for count in 500, 5000:
        with contra_db.connect() as db:
            db.load(duckdb.sql(query, params={"path": str(bench.get_sample("porto")), "count": count}))
            seconds[count] = time_call(db.cluster, 3)
    bench.print_result("`cluster` in Python, 500 trips", seconds[500], "5,000 trips", seconds[5000], "3 x")


def compare_with_peer(bench: Bench) -> None:
    """Time a full Hausdorff matrix and k-medoids. Ours also tries ten starts and summarizes the clusters."""
    with contra_db.connect(bench.load_database(bench.get_sample("cvrr_cross")), read_only=True) as db:
        arrays = [db.trajectory(id) for (id,) in db.sql("SELECT traj_id FROM contra_trajectories").fetchall()]
        ours = time_call(lambda: db.cluster(k=19, measure="hausdorff_segment"), 3)
    call = PeerCall("pdist", (arrays, PeerMetric("hausdorff", ("euclidean",))), {"parallel": True}, repeat=3)
    [(matrix_seconds, distances)] = bench.run_peer(call)
    theirs = matrix_seconds + time_call(lambda: fasterpam(squareform(distances), 19, random_state=0), 3)
    bench.print_result("k-medoids, Hausdorff, cvrr_cross", ours, "traj-dist-rs and kmedoids", theirs)


def report_agreement(bench: Bench) -> None:
    """Print the adjusted Rand index, with all noise counted as one more cluster."""
    settings: dict[str, dict[str, Any]] = {
        "No options": {},
        "`peaks`": {"method": "peaks"},
        "`measure=hausdorff`": {"measure": "hausdorff"},
        "`hdbscan`": {"method": "hdbscan"},
        "`dbscan`": {"method": "dbscan"},
        "`kmedoids`": {"method": "kmedoids"},
        "True `k`": {"k": True},
        "True `k`, `measure=corridor`": {"k": True, "measure": "corridor"},
        "True `k`, `measure=hausdorff`": {"k": True, "measure": "hausdorff"},
    }
    print(f"\n| Setting | {' | '.join(LABELLED)} | Mean |\n|---|{'--:|' * (len(LABELLED) + 1)}")
    for setting, options in settings.items():
        scores = [compute_rand_index(bench, name, options) for name in LABELLED]
        print(
            f"| {setting} | {' | '.join(f'{value:.2f}' for value in [*scores, np.mean(scores)])} |",
            flush=True,
        )


def compute_rand_index(
    bench: Bench, name: str, options: dict[str, Any], singleton_noise: bool = False
) -> float:
    source = bench.get_sample(name)
    query = "SELECT DISTINCT traj_id::VARCHAR, label FROM read_parquet(?)"
    labels = dict(duckdb.execute(query, [str(source)]).fetchall())
    if "k" in options:
        options = options | {"k": len(set(labels.values()))}
    with contra_db.connect(bench.load_database(source), read_only=True) as db:
        result = db.cluster(**options)
    clusters = result["cluster"].to_numpy()
    if singleton_noise:
        clusters = np.where(clusters < 0, -1 - np.arange(len(clusters)), clusters)
    return adjusted_rand_score([labels[id] for id in result["traj_id"].to_pylist()], clusters)


def report_compactness(bench: Bench) -> None:
    """Print how many clusters are routes by their full tracks, and how well flights match their airports."""
    print("\n| Collection | Method | Clusters | Of them routes | Trips in routes |\n|---|---|--:|--:|--:|")
    for name in ("porto", "flights_us", "ais_nyharbor"):
        with contra_db.connect(bench.load_database(bench.get_sample(name)), read_only=True) as db:
            tracks = dict(db.sql(TRACKS).fetchall())
            for method in ("routes", "peaks"):
                result = db.clustering(method)
                ids = np.array(result.table["traj_id"].to_pylist())
                clusters, widths = result.table["cluster"].to_numpy(), []
                for label, medoid in enumerate(result.clusters["medoid"].to_pylist()):
                    members = [tracks[id] for id in ids[clusters == label] if id != medoid]
                    widths.append(compute_route_width(tracks[medoid], members))
                is_route = np.array(widths) <= 0.25
                fraction = result.clusters["size"].to_numpy()[is_route].sum() / len(ids)
                print(f"| {name} | `{method}` | {len(is_route)} | {is_route.mean():.0%} | {fraction:.0%} |")
    for method in ("routes", "peaks"):
        index = compute_rand_index(bench, "flights_us", {"method": method}, singleton_noise=True)
        print(f"\nFlights against their airports, `{method}`, each noise trip on its own: {index:.2f}")


def compute_route_width(medoid: Any, others: list[Any]) -> float:
    displacement = contra_db.distance(medoid, medoid[:1], measure="hausdorff")
    return np.median(contra_db.cdist([medoid], others, measure="frechet_continuous")) / max(
        displacement, 1e-9
    )

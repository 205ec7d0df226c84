"""Kill a writer at random moments, and check the file each time: `python -m benchmarks.soak [ROUNDS]`."""

import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
import typer

import contra_db
from contra_db.demo_data import generate_city_trips

WRITER = """
import sys, contra_db
with contra_db.connect() as warm:
    warm.load(warm.sql("SELECT 'a' AS traj_id, range AS x, 1 AS y FROM range(9)"))
with contra_db.connect(sys.argv[1], collection=sys.argv[3]) as db:
    db.sql("SELECT 1")  # installs the macros
    print(flush=True)
    {}
print(flush=True)
"""
COLLECTIONS = "main", "ships"
WRITES = {
    "load": "db.load(sys.argv[2], replace=True)",
    "sync": "db.sql(\"CALL contra_load('more', options := {sync: true})\")",
    "delete": "db.delete([f'trip-{number}' for number in range(1, 300)])",
    "reindex": "db.reindex(cell_size=40)",
    "compact": "db.compact()",
}
DIGEST = """SELECT (SELECT sum(hash(p)) FROM contra_points p),
                   (SELECT sum(hash(traj_id, cell_id, value)) FROM contra_cells),
                   (SELECT sum(hash(traj_id, cell_id, value)) FROM contra_features('contra_points'))"""
ORPHAN_COUNT = """
    WITH blocks AS (SELECT unnest(range(first_place // 32, (first_place + size + 31) // 32))
                    FROM _contra_shards)
    SELECT (SELECT count(*) FROM _contra_trips FULL JOIN _contra_tiles AS t USING (_place, _block, traj_id)
            WHERE t.cells IS NULL OR n_points IS NULL OR _block NOT IN (FROM blocks))
         + (SELECT count(*) FROM _contra_postings WHERE _block NOT IN (FROM blocks))
         + (SELECT count(*) FROM _contra_shards WHERE key IS NULL)
         + abs((SELECT count(*) FROM _contra_sketches) - (SELECT count(*) FROM blocks))"""


def read_state(path: Path) -> dict[str, Any]:
    return {collection: read_collection_state(path, collection) for collection in COLLECTIONS}


def read_collection_state(path: Path, collection: str) -> Any:
    """Return a digest of a collection, after checking that its index agrees with its fixes."""
    with contra_db.connect(path, collection=collection) as db:
        fixes, stored_cells, cells_of_fixes = db.sql(DIGEST).fetchall()[0]
        if stored_cells != cells_of_fixes or db.sql(ORPHAN_COUNT).fetchall() != [(0,)]:
            raise SystemExit("The index disagrees with the fixes.")
        results = []
        for measure in ("contra", "dtw"):  # first by the stored bounds, then with everything in memory
            results += [db.similar(db.trajectory("trip-300"), measure=measure).to_pylist() for _ in range(2)]
        if results[::2] != results[1::2]:
            raise SystemExit("The stored bounds lose a trip.")
        return fixes, stored_cells, results


def run_writer(name: str, collection: str, directory: Path, kill_after: float | None) -> tuple[Any, float]:
    """Write to a copy of the first database. Returns its state and the duration of the write."""
    for stale in directory.glob("copy.duckdb*"):
        stale.unlink()
    copy = Path(shutil.copy(directory / "first.duckdb", directory / "copy.duckdb"))
    arguments = [
        sys.executable,
        "-c",
        WRITER.format(WRITES[name]),
        str(copy),
        str(directory / "more.parquet"),
        collection,
    ]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE) as writer:
        assert writer.stdout is not None
        writer.stdout.readline()
        start = time.perf_counter()
        if kill_after is None:
            writer.stdout.readline()
        else:
            time.sleep(kill_after)
            writer.kill()
        seconds = time.perf_counter() - start
    return read_state(copy), seconds


def run_soak_test(rounds: int = typer.Argument(100), seed: int = 0) -> Counter[str]:
    rng, outcomes = random.Random(seed), Counter[str]()
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        pq.write_table(generate_city_trips(1000, seed=1), directory / "more.parquet")
        for index, collection in enumerate(COLLECTIONS):
            with contra_db.connect(directory / "first.duckdb", collection=collection) as db:
                db.load(generate_city_trips(500 - 100 * index), cell_size=100 + 50 * index)
                db.sql("CREATE TABLE more AS FROM read_parquet(?)", [str(directory / "more.parquet")])
        old_state = read_state(directory / "first.duckdb")
        writes = [(name, collection) for name in WRITES for collection in COLLECTIONS][:rounds]
        finished = {write: run_writer(*write, directory, None) for write in writes}
        for (name, collection), (new_state, _) in finished.items():
            if any(new_state[other] != old_state[other] for other in COLLECTIONS if other != collection):
                raise SystemExit(f"A {name} in {collection} changed another collection.")
        for iteration in range(rounds):
            name, collection = write = writes[iteration % len(writes)]
            new_state, seconds = finished[write]
            actual, _ = run_writer(*write, directory, rng.uniform(0, seconds))
            if actual not in (old_state, new_state):
                raise SystemExit(f"Round {iteration}: a killed {name} in {collection} left a mixed state.")
            outcomes[f"{name}, {'old' if actual == old_state else 'new'} state"] += 1
    print(*(f"{outcome}: {count}" for outcome, count in sorted(outcomes.items())), sep="\n")
    return outcomes


if __name__ == "__main__":
    typer.run(run_soak_test)

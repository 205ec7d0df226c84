"""Generate a large, realistic trip collection from the Porto sample.

Each new trip follows a real one, and at random switches to another real trip in the same grid cell with the
same heading. It is sampled at a new phase, with 5 m of noise. The result has the city's real traffic density
and few duplicates.
"""

from pathlib import Path

import duckdb
import numba
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from contra_db.geometry.tracks import Floats, Ints

METRES_PER_DEGREE = np.array([83_730.0, 111_195.0])  # at Porto's latitude
MIN_POINTS, SWITCH_PROBABILITY, CELL_METRES, NOISE_METRES, BATCH_SIZE = 30, 0.08, 40.0, 5.0, 100_000


@numba.njit
def splice_trips(
    xy: Floats,
    starts: Ints,
    trip_by_fix: Ints,
    order: Ints,
    key_starts: Ints,
    key_ends: Ints,
    count: int,
    seed: int,
) -> tuple[Floats, Ints]:
    np.random.seed(seed)
    out = np.empty((count * 100 + 10_000, 2))
    ends = np.zeros(count + 1, np.int64)
    size = trip_count = 0
    while trip_count < count:
        trip = np.random.randint(len(starts) - 1)
        fix, target_size, phase = starts[trip], starts[trip + 1] - starts[trip], np.random.random()
        while size - ends[trip_count] < target_size and fix + 1 < starts[trip_by_fix[fix] + 1]:
            for axis in range(2):
                step = xy[fix + 1, axis] - xy[fix, axis]
                out[size, axis] = xy[fix, axis] + phase * step + NOISE_METRES * np.random.randn()
            size, fix = size + 1, fix + 1
            if np.random.random() < SWITCH_PROBABILITY:
                fix = order[np.random.randint(key_starts[fix], key_ends[fix])]
        if size - ends[trip_count] < MIN_POINTS:
            size = ends[trip_count]
        else:
            trip_count += 1
            ends[trip_count] = size
    return out[:size], ends


def write_synthetic_trips(source: Path, count: int, target: Path, seed: int = 1) -> None:
    real = duckdb.execute(
        """SELECT dense_rank() OVER (ORDER BY traj_id) - 1 AS trip, lon, lat
           FROM (FROM read_parquet(?) QUALIFY count(*) OVER (PARTITION BY traj_id) >= ?)
           ORDER BY trip, seq""",
        [str(source), MIN_POINTS],
    ).fetchnumpy()
    trip_by_fix = real["trip"]
    starts = np.searchsorted(trip_by_fix, np.arange(trip_by_fix[-1] + 2))
    xy = np.column_stack([real["lon"], real["lat"]]) * METRES_PER_DEGREE
    step = np.diff(xy, axis=0, append=xy[-1:])
    heading = np.floor(np.arctan2(step[:, 1], step[:, 0]) / (np.pi / 4)).astype(np.int64) % 8
    cell = np.floor(xy / CELL_METRES).astype(np.int64)
    keys = (cell[:, 0] * 2**24 + cell[:, 1]) * 8 + heading
    order = np.argsort(keys, kind="stable")
    key_ranges = np.searchsorted(keys[order], keys, "left"), np.searchsorted(keys[order], keys, "right")

    schema = pa.schema(
        {"traj_id": pa.int64(), "t": pa.timestamp("ms"), "lon": pa.float64(), "lat": pa.float64()}
    )
    with pq.ParquetWriter(target, schema, compression="zstd") as writer:
        for first in range(0, count, BATCH_SIZE):
            size = min(BATCH_SIZE, count - first)
            points, ends = splice_trips(xy, starts, trip_by_fix, order, *key_ranges, size, seed + first)
            ids = np.repeat(np.arange(size), np.diff(ends))
            seconds = 1_372_636_800 + 26 * (first + ids) + 15 * (np.arange(len(ids)) - ends[ids])
            lon, lat = (points / METRES_PER_DEGREE).round(6).T
            writer.write_table(pa.table([first + ids, seconds * 1000, lon, lat], schema=schema))

"""How well stops survive thinning, drift and daily files, on real trips."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.signal import lfilter

import contra_db
from benchmarks.harness import Bench
from contra_db.geometry import EARTH_RADIUS
from contra_db.geometry.coordinates import to_cartesian
from contra_db.geometry.tracks import Flags, Floats, Ints, Tracks, compute_offsets
from contra_db.storage import arrow

SECOND, DAY = 1_000_000, 86_400_000_000
MIN_STOP_DURATION = 1800 * SECOND  # of a known stop: three fixes remain at the longest interval
DRIFT_CORRELATION = 0.7  # between consecutive fixes


class Variant(NamedTuple):
    name: str
    interval: float = 0  # seconds; 0 keeps every fix
    noise: float = 0  # metres on each axis
    is_daily: bool = False


VARIANTS = [
    Variant("As recorded"),
    Variant("A fix a minute", 60),
    Variant("A fix every 2 minutes", 120),
    Variant("A fix every 10 minutes", 600),
    Variant("10 m of drift", noise=10),
    Variant("30 m of drift", noise=30),
    Variant("Daily files", is_daily=True),
    Variant("10 minutes, 10 m, daily files", 600, 10, True),
]


class StopTable(NamedTuple):
    tracks: Ints
    starts: Ints
    ends: Ints
    centers: Floats  # Cartesian


def thin_tracks(tracks: Tracks, seconds: float) -> Tracks:
    """Keep the first fix in each period of `seconds` of a track, and the track's last fix."""
    if not seconds:
        return tracks
    times = np.asarray(tracks.times)
    periods = (times - np.repeat(times[tracks.offsets[:-1]], tracks.point_counts)) // round(seconds * SECOND)
    keep_mask = np.diff(periods, prepend=-1) != 0
    keep_mask[tracks.offsets[:-1]] = keep_mask[tracks.offsets[1:] - 1] = True
    return tracks.filter_points(keep_mask)


def add_drift(tracks: Tracks, is_stationary: Flags, noise: float, rng: np.random.Generator) -> Tracks:
    """Add a correlated error of `noise` metres on each axis to the geographic fixes in `is_stationary`."""
    innovations = rng.normal(0, noise * np.sqrt(1 - DRIFT_CORRELATION**2), tracks.xy.shape)
    errors = np.degrees(lfilter([1], [1, -DRIFT_CORRELATION], innovations, axis=0) / EARTH_RADIUS)
    errors[:, 0] /= np.cos(np.radians(tracks.xy[:, 1]))
    return replace(tracks, xy=tracks.xy + errors * is_stationary[:, None])


def run_benchmarks(bench: Bench) -> None:
    ships = read_tracks(bench.get_sample("ais_nyharbor"))
    print_stop_table("Ships", ships, find_stops(ships))
    print_stop_table("Taxis", *chain_trips(read_tracks(bench.get_sample("porto"))))


def read_tracks(path: Path) -> Tracks:
    """Return a collection's trips with times, without their spikes."""
    with contra_db.connect() as db:
        db.load(path)
        query = "SELECT list(x ORDER BY seq), list(y ORDER BY seq), list(t ORDER BY seq) FROM contra_points"
        x, y, t = (
            db.sql(f"{query} WHERE t IS NOT NULL GROUP BY traj_id ORDER BY traj_id").to_arrow_table().columns
        )
    return arrow.to_tracks(x, y, False, t)


def chain_trips(trips: Tracks, object_count: int = 40, trip_count: int = 30) -> tuple[Tracks, StopTable]:
    """Join taxi trips into feeds, with a planted stop of 30 minutes to 6 hours after each trip but the last.

    Each trip is shifted to start where the previous one ended.
    """
    rng = np.random.default_rng(0)
    spans = to_cartesian(trips.xy[trips.offsets[:-1]], False) - to_cartesian(
        trips.xy[trips.offsets[1:] - 1], False
    )
    rows = np.flatnonzero(np.linalg.norm(spans, axis=1) > 2000)
    feeds, stops = [], []
    for track, chosen in enumerate(rng.choice(rows, (object_count, trip_count), replace=False)):
        parts, count = [trips[chosen[0]]], len(trips[chosen[0]])
        for row in chosen[1:]:
            position, wait = parts[-1][-1], int(rng.integers(120, 1440))
            stops.append((track, count - 1, count + wait, *position))
            parts += [np.tile(position, (wait, 1)), trips[row] - trips[row][0] + position]
            count += wait + len(trips[row])
        feeds.append(np.column_stack([np.concatenate(parts), 1_700_000_000 + 15 * np.arange(count)]))
    table = np.array(stops)
    tracks, first, last = table[:, :3].astype(np.int64).T
    starts, ends = ((1_700_000_000 + 15 * fixes) * SECOND for fixes in (first, last))
    return Tracks.from_arrays(feeds, False), StopTable(
        tracks, starts, ends, to_cartesian(table[:, 3:].copy(), False)
    )


def find_stops(tracks: Tracks, is_daily: bool = False) -> StopTable:
    """Load `tracks` and call `stops`, both with no options. Daily files have a trip for each object."""
    times, objects = np.asarray(tracks.times), np.repeat(np.arange(len(tracks)), tracks.point_counts)
    days = times // DAY * is_daily
    columns = {
        "traj_id": objects * 1_000_000 + days,
        "object_id": objects,
        "time": times.astype("datetime64[us]"),
    }
    fixes = pa.table(columns | {"lon": tracks.xy[:, 0].copy(), "lat": tracks.xy[:, 1].copy()})
    with tempfile.TemporaryDirectory() as directory, contra_db.connect() as db:
        for day in np.unique(days):
            pq.write_table(fixes.filter(days == day), Path(directory, f"{day}.parquet"))
        db.load(directory)
        query = "SELECT traj_id::BIGINT // 1000000, epoch_us(start_time), epoch_us(end_time), x, y"
        rows = db.sql(f"{query} FROM contra_stops() ORDER BY ALL").to_arrow_table()
    objects, starts, ends, x, y = map(arrow.to_numpy, rows.columns)
    return StopTable(objects, starts, ends, to_cartesian(np.column_stack([x, y]), False))


def print_stop_table(name: str, tracks: Tracks, known: StopTable) -> None:
    """Print how each variant's stops compare with the long stops of `known`."""
    is_stationary, times = np.zeros(len(tracks.xy), np.bool_), np.asarray(tracks.times)
    for track, start, end, _ in zip(*known, strict=True):
        fixes = slice(*tracks.offsets[track : track + 2])
        is_stationary[fixes] |= (start <= times[fixes]) & (times[fixes] <= end)
    count = (known.ends - known.starts >= MIN_STOP_DURATION).sum()
    print(f"\n| {name}, {count:,} known stops | Found | As one row | End error | Centre error | New stops |")
    print("|---|--:|--:|--:|--:|--:|")
    for variant in VARIANTS:
        drifting = add_drift(tracks, is_stationary, variant.noise, np.random.default_rng(0))
        actual = find_stops(thin_tracks(drifting, variant.interval), variant.is_daily)
        print(f"| {variant.name} | {compare_stops(known, actual)} |", flush=True)


def compare_stops(known: StopTable, actual: StopTable) -> str:
    """Return the cells of one row. Stops match if they overlap in time and are within 200 m."""
    offsets = compute_offsets(np.bincount(actual.tracks, minlength=known.tracks.max() + 1))
    is_new, match_counts, errors = actual.ends - actual.starts >= MIN_STOP_DURATION, [], []
    for track, start, end, center in zip(*known, strict=True):
        rows = np.arange(*offsets[track : track + 2])
        rows = rows[(actual.starts[rows] < end) & (actual.ends[rows] > start)]
        distances = np.linalg.norm(actual.centers[rows] - center, axis=1)
        is_new[rows], rows, distances = False, rows[distances <= 200], distances[distances <= 200]
        if end - start >= MIN_STOP_DURATION:
            match_counts.append(len(rows))
            if len(rows) == 1:
                time_error = max(abs(actual.starts[rows[0]] - start), abs(actual.ends[rows[0]] - end))
                errors.append((time_error / SECOND, distances[0]))
    counts, (seconds, metres) = np.array(match_counts), np.median(errors, axis=0)
    rates = f"{(counts > 0).mean():.1%} | {(counts == 1).mean():.1%}"
    return f"{rates} | {seconds:.0f} s | {metres:.0f} m | {is_new.sum()}"

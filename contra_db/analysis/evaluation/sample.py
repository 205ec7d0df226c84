"""Chooses the sample and the noise level: the paper's values for Porto, scaled for other collections."""

from dataclasses import dataclass

import numpy as np

from contra_db import progress
from contra_db.analysis.evaluation.config import MIN_POINTS_TO_SPLIT, EvaluationConfig
from contra_db.analysis.evaluation.perturbation import compute_fix_indices
from contra_db.collection.snapshot import Snapshot
from contra_db.errors import InputError
from contra_db.geometry.tracks import Flags, Ints, Tracks
from contra_db.index.partition import compute_bounding_boxes
from contra_db.measures.contra.cell_size import estimate_cell_size

_TRIPS, _PAIRS, _MIN_POINTS, _NOISE = 6000, 10_000, 30, 30.0  # from the paper
_QUICK_QUERIES, _MAX_POINTS = 1000, 2000
_TYPICAL_POINT_COUNT = 80  # per trip; longer trips get fewer queries and pairs
_POINTS_TO_READ = 2_000_000
_FULL_EFFORT_FACTOR = 6  # relative to a quick run
_MIN_SAMPLE_SIZE = 50  # of trips, queries or pairs
_NOISE_IN_CELLS = 0.3
_URBAN_CELL_SIZES = 20, 500  # metres


@dataclass(frozen=True)
class Sample:
    """`tracks` is in random order. The first `trips` are tested; the rest serve the sweep over `sizes`."""

    tracks: Tracks
    trips: int
    sizes: list[int]
    queries: int
    pairs: int
    noise: float  # the highest level tested
    min_points: int
    eligible: int  # trips with at least `min_points`
    max_points: int
    shortened: int  # trips with more than `max_points`
    example: str  # an id for the recommended command

    def take_first(self, count: int) -> Tracks:
        return self.tracks.take(np.arange(count))


def draw_sample(snapshot: Snapshot, filter_mask: Flags | None, plan: EvaluationConfig) -> Sample:
    """Read a random sample of trips, which depends on their ids and not on the load order."""
    positions, points = snapshot.sort_positions_by_id(filter_mask), snapshot.catalog.point_counts
    min_points = plan.min_points or _choose_min_points(points[positions], plan.trips or _TRIPS)
    eligible = np.random.default_rng([plan.seed, 0]).permutation(positions[points[positions] >= min_points])
    if len(eligible) < 2:
        hint = "lower `min_points`" if min_points > MIN_POINTS_TO_SPLIT else "load more, or widen `where`"
        raise InputError(
            f"evaluate needs two trips of {min_points} or more points, "
            f"and finds {len(eligible)} among {len(positions):,}; {hint}."
        )
    effort, max_points = _FULL_EFFORT_FACTOR if plan.full else 1, plan.max_points or _MAX_POINTS
    max_trips = int(points[eligible].cumsum().searchsorted(_POINTS_TO_READ * effort))
    trips = min(plan.trips or _clamp_count(max_trips, _TRIPS), len(eligible))
    sizes = _list_sweep_sizes(plan, trips, len(eligible))
    ids = snapshot.get_ids(eligible[: max([trips, *sizes])]).to_pylist()
    with progress.track_task("Reading a sample"):
        full_tracks = snapshot.fetch_tracks(ids)
    tracks = _truncate_tracks(
        Tracks(full_tracks.xy, full_tracks.offsets, full_tracks.planar), max_points, plan.seed
    )
    budget_factor = effort * (_TYPICAL_POINT_COUNT / tracks.point_counts[:trips].mean()) ** 2
    queries = _clamp_count(budget_factor * _QUICK_QUERIES * _TRIPS / trips, _QUICK_QUERIES * effort)
    return Sample(
        tracks,
        trips,
        sizes,
        queries=min(plan.queries or queries, trips),
        pairs=plan.pairs or _clamp_count(budget_factor * _PAIRS, _PAIRS),
        noise=plan.noise or _choose_noise(tracks.take(np.arange(trips))),
        min_points=min_points,
        eligible=len(eligible),
        max_points=max_points,
        shortened=int((full_tracks.point_counts[:trips] > max_points).sum()),
        example=next(filter(str.isprintable, ids[:trips]), ids[0]),
    )


def _clamp_count(count: float, maximum: int) -> int:
    return int(min(max(count, _MIN_SAMPLE_SIZE), maximum))


def _choose_min_points(points: Ints, requested: int) -> int:
    """Return the paper's 30, or the median point count if 30 would exclude most trips."""
    if (points >= _MIN_POINTS).sum() >= min(requested, max(2, len(points) / 4)):
        return _MIN_POINTS
    usable = np.sort(points[points >= MIN_POINTS_TO_SPLIT])
    return int(min(usable[(len(usable) - 1) // 2], _MIN_POINTS)) if len(usable) else MIN_POINTS_TO_SPLIT


def _list_sweep_sizes(plan: EvaluationConfig, trips: int, eligible: int) -> list[int]:
    if "trips" not in plan.sweeps:
        return []
    sizes = plan.sweeps["trips"] or [max(2, trips * thirds // 3) for thirds in range(1, 6)]
    return sorted({min(int(size), eligible) for size in sizes})


def _truncate_tracks(tracks: Tracks, maximum: int, seed: int) -> Tracks:
    """Keep a random run of at most `maximum` consecutive points of each track; the cost is quadratic."""
    excess = np.maximum(tracks.point_counts - maximum, 0)
    starts = (np.random.default_rng([seed, 4]).random(len(tracks)) * (excess + 1)).astype(np.int64)
    indices = compute_fix_indices(tracks) - starts.repeat(tracks.point_counts)
    return tracks.filter_points((indices >= 0) & (indices < maximum))


def _choose_noise(tracks: Tracks) -> float:
    """Return 30 m at urban scale, and otherwise the same ratio of noise to trip size as in Porto."""
    corners = compute_bounding_boxes(tracks)
    cell = estimate_cell_size(np.linalg.norm(corners[:, 3:] - corners[:, :3], axis=1), tracks.planar)
    if not tracks.planar and _URBAN_CELL_SIZES[0] <= cell <= _URBAN_CELL_SIZES[1]:
        return _NOISE
    return round_decimal(_NOISE_IN_CELLS * cell)


def round_decimal(number: float) -> float:
    """Remove floating-point rounding error: 0.3 for 0.1 * 3."""
    return float(f"{number:.12g}")

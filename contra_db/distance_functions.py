"""The public functions on plain arrays, which need no database."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from contra_db.errors import InputError
from contra_db.geometry.tracks import Floats, Ints, Tracks, to_point_array
from contra_db.keyword_options import expand_options
from contra_db.measures import MeasureName, MeasureOptions, Metric, configure, matrix
lazy from contra_db.geometry.coordinates import to_cartesian
lazy from contra_db.geometry.simplify import compute_keep_mask
lazy from contra_db.measures.contra.cell_size import estimate_cell_size
lazy from contra_db.measures.pairwise import make_fast_path

_MAX_CELL_SIZE_RATIO = 50  # between the default cell size and the one that suits the trajectories
_MIN_LARGE_SPAN = 0.1  # degrees; a tenth of the extent for which the default cell size is too small


@expand_options(MeasureOptions)
def distance(
    a: ArrayLike,
    b: ArrayLike,
    measure: MeasureName = "contra",
    planar: bool = False,
    *,
    cell_size: float | None = None,
    kernel: int = 3,
    bridge: bool = True,
    **options: Unpack[MeasureOptions],
) -> float:
    """Compute the distance between two trajectories.

    Parameters
    ----------
    a, b : array_like
        n x 2 coordinates: (lon, lat) in degrees, or (x, y) if `planar`. A third column holds seconds.
    measure : str, default "contra"
        One of contra, hausdorff, hausdorff_segment, sspd, frechet, frechet_continuous, dtw, lcss, edr, erp,
        edwp, cats and corridor.
    planar : bool, default False
        Whether the coordinates are x and y on a plane.
    cell_size : float, optional
        Contra's cell size in metres or planar units, which also scales the defaults of `eps` and `sigma`.
        Default: 100 m, which is refused if it is 50 times off for the trajectories. On the plane there is no
        default.
    kernel : int, default 3
        Contra's kernel size in cells, from 1 to 8.
    bridge : bool, default True
        Whether Contra also marks the cells along long steps. False gives the published measure.

    Returns
    -------
    float
        The distance in the measure's unit: 0 to 1 for contra, lcss, edr and cats, nats for corridor, and
        otherwise metres or planar units.

    Raises
    ------
    InputError
        If a trajectory is empty, malformed or not finite, or an option is unknown or invalid.
    LimitError
        If the trajectories have 10^10 or more pairs of points, or `cell_size` is too small for them.

    Examples
    --------
    >>> import contra_db
    >>> a = [(10.00, 50.000), (10.01, 50.000), (10.02, 50.000)]
    >>> b = [(10.00, 50.001), (10.02, 50.001)]
    >>> round(contra_db.distance(a, b, "hausdorff"))
    723
    >>> contra_db.distance([(0, 0), (1, 0)], [(0, 0), (9, 0)], "lcss", planar=True, eps=2)
    0.5
    """
    a, b = to_point_array(a, 0), to_point_array(b, 1)
    try:
        fast_path, checks_scale = _get_fast_path(measure, planar, cell_size, kernel, bridge, **options)
        if checks_scale and _may_be_large(a) and _may_be_large(b):
            fast_path = None
        if fast_path and not math.isnan(result := fast_path(a, b)):
            return result
    except TypeError:  # an option is unhashable, or an array is not C-contiguous
        pass
    metric = configure(measure, planar=planar, cell_size=cell_size, kernel=kernel, bridge=bridge, **options)
    if _uses_default_cell_size(metric, cell_size, options) and _may_be_large(a) and _may_be_large(b):
        _check_default_cell_size(metric, Tracks.from_arrays([a, b], metric.planar))
    prepared = metric.prepare(Tracks.from_arrays([a, b], metric.planar))
    return float(metric.compute_paired(prepared, np.array([0]), prepared, np.array([1]))[0])


@lru_cache(64, typed=True)
def _get_fast_path(
    measure: str, planar: bool, cell_size: float | None, kernel: int, bridge: bool, /, **options: Any
) -> tuple[Callable[[Floats, Floats], float] | None, bool]:
    """Return a compiled function for one pair, and whether its result depends on the default cell size.

    The function is None if the measure's points need preparation.
    """
    metric = configure(measure, planar=planar, cell_size=cell_size, kernel=kernel, bridge=bridge, **options)
    fast_path = make_fast_path(metric) if metric.uses_raw_points else None
    return fast_path, _uses_default_cell_size(metric, cell_size, options)


def _uses_default_cell_size(metric: Metric, cell_size: float | None, options: Mapping[str, object]) -> bool:
    scaled = (parameter for parameter in metric.measure.parameters if parameter.default_in_cells is not None)
    uses_cells = metric.measure.family.uses_grid or any(options.get(each.name) is None for each in scaled)
    return uses_cells and cell_size is None and not metric.planar


def _may_be_large(points: Floats) -> bool:
    """Return whether the middle or last point is far from the first. This takes a microsecond."""
    x, y, middle = points.item(0, 0), points.item(0, 1), len(points) // 2
    dx, dy = points.item(middle, 0) - x, points.item(middle, 1) - y
    return math.hypot(dx, dy, points.item(-1, 0) - x, points.item(-1, 1) - y) > _MIN_LARGE_SPAN


def _check_default_cell_size(metric: Metric, *batches: Tracks) -> None:
    """Raise InputError if the default cell size is far from the one that a load would choose for `batches`.

    The default is never adapted, because a pair's distance would then depend on the other arrays.
    """
    diagonals = np.concatenate([_compute_diagonals(tracks) for tracks in batches])
    assert metric.cell_size is not None
    is_pair = len(diagonals) <= 2  # one odd trip, or two that are parked, say nothing about their collection
    suitable = estimate_cell_size(diagonals.min(keepdims=True) if is_pair else diagonals, planar=False)
    ratio = suitable / metric.cell_size
    if ratio >= _MAX_CELL_SIZE_RATIO or (not is_pair and ratio <= 1 / _MAX_CELL_SIZE_RATIO):
        raise InputError(
            f"The default cell size of {metric.cell_size:g} m is too {'small' if ratio > 1 else 'large'} for "
            f"these trajectories, so all their {metric.name} distances would be alike; "
            f"give `cell_size={suitable:.12g}`."
        )


def _compute_diagonals(tracks: Tracks) -> Floats:
    """Return the diagonal of each track's Cartesian bounding box."""
    points, starts = to_cartesian(tracks.xy, tracks.planar), tracks.offsets[:-1]
    return np.linalg.norm(np.maximum.reduceat(points, starts) - np.minimum.reduceat(points, starts), axis=1)


@expand_options(MeasureOptions)
def pdist(
    arrays: Iterable[ArrayLike],
    measure: MeasureName = "contra",
    planar: bool = False,
    *,
    cell_size: float | None = None,
    kernel: int = 3,
    bridge: bool = True,
    threads: int | None = None,
    **options: Unpack[MeasureOptions],
) -> Floats:
    """Compute the distances between all pairs of trajectories.

    Parameters
    ----------
    arrays : iterable of array_like
        Trajectories of n x 2 coordinates: (lon, lat) in degrees, or (x, y) if `planar`. A third column holds
        seconds.
    measure : str, default "contra"
        One of contra, hausdorff, hausdorff_segment, sspd, frechet, frechet_continuous, dtw, lcss, edr, erp,
        edwp, cats and corridor.
    planar : bool, default False
        Whether the coordinates are x and y on a plane.
    cell_size : float, optional
        Contra's cell size in metres or planar units, which also scales the defaults of `eps` and `sigma`.
        Default: 100 m, which is refused if it is 50 times off for the trajectories. On the plane there is no
        default.
    kernel : int, default 3
        Contra's kernel size in cells, from 1 to 8.
    bridge : bool, default True
        Whether Contra also marks the cells along long steps. False gives the published measure.
    threads : int, optional
        The number of threads. Default: one per available CPU.

    Returns
    -------
    numpy.ndarray
        The distances in the measure's unit (see `distance`), in SciPy's condensed order: (0, 1), (0, 2), ...,
        (1, 2), ... `scipy.spatial.distance.squareform` converts them to a matrix.

    Raises
    ------
    InputError
        If there are no trajectories, one is empty, malformed or not finite, or an option is invalid.
    LimitError
        If the result would take over half of the memory, two trajectories have 10^10 or more pairs of points,
        or `cell_size` is too small for the coordinates.

    Examples
    --------
    >>> import contra_db
    >>> lines = [[(0, 0), (100, 0)], [(0, 30), (100, 30)], [(100, 0), (0, 0)]]
    >>> contra_db.pdist(lines, "frechet", planar=True).round(1).tolist()
    [30.0, 100.0, 104.4]
    """
    metric = configure(measure, planar=planar, cell_size=cell_size, kernel=kernel, bridge=bridge, **options)
    tracks = _to_tracks(arrays, metric)
    if (count := len(tracks)) > 1 and _uses_default_cell_size(metric, cell_size, options):
        _check_default_cell_size(metric, tracks)
    result = matrix.allocate_distances(count * (count - 1) // 2)

    def write_block(rows: Ints, cols: Ints, distances: Floats) -> None:
        result[rows * (2 * count - rows - 3) // 2 - 1 + cols] = distances

    matrix.compute_blocks(metric, metric.prepare(tracks), None, write_block, threads)
    return result


@expand_options(MeasureOptions)
def cdist(
    a: Iterable[ArrayLike],
    b: Iterable[ArrayLike],
    measure: MeasureName = "contra",
    planar: bool = False,
    *,
    cell_size: float | None = None,
    kernel: int = 3,
    bridge: bool = True,
    threads: int | None = None,
    **options: Unpack[MeasureOptions],
) -> Floats:
    """Compute the distance from each trajectory of one collection to each of another.

    Parameters
    ----------
    a, b : iterable of array_like
        Trajectories of n x 2 coordinates: (lon, lat) in degrees, or (x, y) if `planar`. A third column holds
        seconds.
    measure : str, default "contra"
        One of contra, hausdorff, hausdorff_segment, sspd, frechet, frechet_continuous, dtw, lcss, edr, erp,
        edwp, cats and corridor.
    planar : bool, default False
        Whether the coordinates are x and y on a plane.
    cell_size : float, optional
        Contra's cell size in metres or planar units, which also scales the defaults of `eps` and `sigma`.
        Default: 100 m, which is refused if it is 50 times off for the trajectories. On the plane there is no
        default.
    kernel : int, default 3
        Contra's kernel size in cells, from 1 to 8.
    bridge : bool, default True
        Whether Contra also marks the cells along long steps. False gives the published measure.
    threads : int, optional
        The number of threads. Default: one per available CPU.

    Returns
    -------
    numpy.ndarray
        The len(a) x len(b) matrix of distances, in the measure's unit (see `distance`).

    Raises
    ------
    InputError
        If there are no trajectories, one is empty, malformed or not finite, or an option is invalid.
    LimitError
        If the result would take over half of the memory, two trajectories have 10^10 or more pairs of points,
        or `cell_size` is too small for the coordinates.

    Examples
    --------
    >>> import contra_db
    >>> lines = [[(0, 0), (100, 0)], [(0, 30), (100, 30)]]
    >>> contra_db.cdist([[(0, 10), (100, 10)]], lines, "hausdorff", planar=True).tolist()
    [[10.0, 20.0]]
    """
    metric = configure(measure, planar=planar, cell_size=cell_size, kernel=kernel, bridge=bridge, **options)
    tracks_a, tracks_b = _to_tracks(a, metric), _to_tracks(b, metric)
    if _uses_default_cell_size(metric, cell_size, options):
        _check_default_cell_size(metric, tracks_a, tracks_b)
    return matrix.compute_dense_matrix(metric, metric.prepare(tracks_a), metric.prepare(tracks_b), threads)


def _to_tracks(arrays: Iterable[ArrayLike], metric: Metric) -> Tracks:
    tracks = Tracks.from_arrays(arrays, metric.planar)
    if not len(tracks):
        raise InputError("The list has no trajectories; give at least one.")
    return tracks


def simplify(
    array: ArrayLike, angle: float | None = None, tolerance: float | None = None, planar: bool = False
) -> Floats:
    """Drop the points that add little to a trajectory's shape. Both endpoints always remain.

    Parameters
    ----------
    array : array_like
        n x 2 coordinates: (lon, lat) in degrees, or (x, y) if `planar`. A third column holds seconds.
    angle : float, optional
        Drop a point if its heading is within this many degrees (0 to 180) of that of the last kept point.
    tolerance : float, optional
        Apply Douglas-Peucker after `angle`: every point that it drops is within this distance of the result,
        in metres or planar units.
    planar : bool, default False
        Whether the coordinates are x and y on a plane.

    Returns
    -------
    numpy.ndarray
        The remaining rows of `array`, as float64.

    Raises
    ------
    InputError
        If `angle` and `tolerance` are both None or either is invalid, or the trajectory is empty, malformed
        or not finite.

    Examples
    --------
    >>> import contra_db
    >>> corner = [(0, 0), (50, 1), (100, 0), (100, 100)]
    >>> contra_db.simplify(corner, tolerance=5, planar=True).tolist()
    [[0.0, 0.0], [100.0, 0.0], [100.0, 100.0]]
    """
    if angle is None and tolerance is None:
        raise InputError("Give `angle` or `tolerance` to select the points to drop.")
    points = to_point_array(array)
    return points[compute_keep_mask(Tracks.from_arrays([points], bool(planar)), angle, tolerance)]

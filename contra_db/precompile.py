"""Fill the cache of compiled code by running every query on a few synthetic trips.

Numba compiles on one core, so each job runs in a process of its own: `python -m contra_db.precompile JOB`.
"""

import gc
import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

lazy import pyarrow as pa
lazy import pyarrow.compute as pc

from contra_db import progress
from contra_db.concurrency import run_parallel
from contra_db.errors import ContraError, InputError
from contra_db.jit.lookahead import LOOKAHEAD_JOB, start_job
from contra_db.measures.registry import MEASURES, MeasureName
lazy from contra_db.database import Database, connect
lazy from contra_db.demo_data import generate_city_trips
lazy from contra_db.distance_functions import cdist, distance, pdist
lazy from contra_db.geometry.gap_stops import find_all_stops
lazy from contra_db.geometry.stop_detection import StopRadius
lazy from contra_db.geometry.tracks import Tracks

_TRIP_COUNT, _TRIP_ID, _WITHIN = 60, "trip-1", 100
_PLANAR_UNITS_PER_DEGREE = 100_000
_SEARCH_COUNT = 3  # the first search reads the file, and later ones use the index in memory


def compile_kernels(measures: Sequence[MeasureName] | None = None) -> None:
    """Compile now what queries would compile on first use, and store it in the cache on disk.

    It takes a few minutes, on all cores. The machine code is specific to the processor's model.

    Parameters
    ----------
    measures : sequence of str, optional
        Compile only loading, and the searches and distances of these measures. Default: every measure
        and every query, on the sphere and on the plane.

    Raises
    ------
    InputError
        A measure is unknown.
    ContraError
        No directory is writable for the cache.

    Examples
    --------
    >>> import contra_db
    >>> contra_db.compile_kernels(["contra"]) is None
    True
    """
    if unknown := [name for name in measures or () if name not in MEASURES]:
        raise InputError(f"Unknown measure {unknown[0]!r}; choose from {', '.join(MEASURES)}.")
    job_names = [name for name in _QUERY_GROUPS if name != "load"] if measures is None else list(measures)
    with progress.track_task("Compiling", len(job_names) + 1) as advance:

        def run_job(job_name: str) -> None:
            with start_job(job_name) as process:
                _, message = process.communicate()
            if process.returncode:
                raise ContraError(f"Compiling {job_name} failed: {message.strip().rpartition('\n')[2]}")
            advance(1)

        run_job("load")  # every other job needs its kernels
        run_parallel(run_job, job_names)


def _load_trips(db: Database, planar: bool) -> None:
    fixes = generate_city_trips(_TRIP_COUNT)
    if planar:
        x, y = (pc.multiply(fixes[name], _PLANAR_UNITS_PER_DEGREE) for name in ("lon", "lat"))
        fixes = pa.table({"traj_id": fixes["traj_id"], "time": fixes["time"], "x": x, "y": y})
    db.load(fixes, planar=planar)


def _run_measure(measure: MeasureName, db: Database) -> None:
    line = db.trajectory(_TRIP_ID)
    options: Any = {"gap": tuple(line[0])} if "gap" in MEASURES[measure].parameter_names else {}
    for _ in range(_SEARCH_COUNT):
        db.similar(line, measure=measure, **options)
    db.pairs(k=1, measure=measure, **options)
    db.matrix(measure=measure, **options)
    options |= {"planar": db.planar, "cell_size": db.info()["cell_size"]}
    distance(line, line, measure, **options)
    pdist([line, line], measure, **options)
    cdist([line], [line], measure, **options)


def _run_analysis(db: Database) -> None:
    db.clustering()
    db.deviations(_TRIP_ID, within=_WITHIN, geometry=True)
    db.deviations()


def _run_subtrajectory_queries(db: Database) -> None:
    for _ in range(_SEARCH_COUNT):
        db.passes(_TRIP_ID, within=_WITHIN, geometry=True)
    db.passes(_TRIP_ID, k=1)
    db.overlaps(_TRIP_ID, geometry=True)
    db.busiest()


def _run_temporal_queries(db: Database) -> None:
    db.stops(_WITHIN)
    db.encounters(_WITHIN, geometry=True)
    db.interpolate_positions("2024-05-06 06:05")
    db.resample_trips("30s")
    db.summarize_trips("1h")


def _run_area_queries(db: Database) -> None:
    line = db.trajectory(_TRIP_ID)
    (west, south), (east, north) = line.min(axis=0), line.max(axis=0)
    area = f"POLYGON(({west} {south}, {east} {south}, {east} {north}, {west} {south}))"
    db.find_visits(area, geometry=True)
    db.find_crossings(line[[0, -1]])
    db.count_flows(area)
    db.clip_trips(area)


def _run_on_both_surfaces(run_queries: Callable[[Database], object]) -> None:
    for planar in (False, True):
        with connect() as db:
            _load_trips(db, planar)
            run_queries(db)


def _run_lookahead() -> None:
    """Compile the common queries. It starts with the last steps of a load, which the parent reaches later."""
    line = [(10, 50, 0), (10, 50.01, 60), (10.01, 50.01, 120)]
    find_all_stops(Tracks.from_arrays([line], planar=False), StopRadius(), 600)
    distance(line, line)
    for measure in ("frechet_continuous", "edwp"):  # likewise the last steps of clustering
        distance(line, line, measure, simplify_tolerance=1)
    with connect() as db:
        _load_trips(db, planar=False)
        db.encounters(_WITHIN)
        db.passes(_TRIP_ID, within=_WITHIN)
        db.deviations()


_QUERY_GROUPS: dict[str, Callable[[Database], object]] = {
    "load": lambda db: db.info(),
    "subtrajectory": _run_subtrajectory_queries,
    "temporal": _run_temporal_queries,
    "areas": _run_area_queries,
    **{name: partial(_run_measure, cast(MeasureName, name)) for name in MEASURES},
    "analysis": _run_analysis,  # last, since it uses the kernels of several measures
}

if __name__ == "__main__":
    gc.set_threshold(50_000)  # imports allocate many objects and little garbage
    if sys.argv[1] == LOOKAHEAD_JOB:
        if sys.platform != "win32":
            os.nice(19)  # the parent's work has priority
        _run_lookahead()
    else:
        _run_on_both_surfaces(_QUERY_GROUPS[sys.argv[1]])

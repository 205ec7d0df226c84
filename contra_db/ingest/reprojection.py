"""Brings all tables of a load into one coordinate reference system."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from contra_db.errors import InputError
from contra_db.geometry.tracks import Floats
from contra_db.ingest.context import StagingContext
from contra_db.ingest.query_builder import FixQuery
from contra_db.storage import arrow
from contra_db.storage.connection import ArrowStream
from contra_db.storage.statements import render_statement
lazy from contra_db.geometry import crs

MAX_DISTORTION = 0.01  # relative error of lengths
_DISTORTION_QUANTILE = 0.95  # the fraction of fixes for which it must hold
_BATCH_SIZE = 1 << 20


def unify_crs(queries: list[FixQuery], context: StagingContext, planar: bool | None) -> list[FixQuery]:
    """Return `queries` in one CRS, and set `crs` and `planar` of the staged source.

    `planar` is the user's option, or else whether the collection is planar.
    """
    staged = context.staged
    if staged.crs or any(query.mapping.positions.crs for query in queries):
        is_measured = False
        if not staged.crs:
            staged.crs, is_measured = _choose_crs(queries, context, planar)
        queries = [_reproject_query(query, context, check_distortion=not is_measured) for query in queries]
    labels = {query.is_planar: query.mapping.table.label for query in queries}
    if len(labels) > 1:
        raise InputError(
            f"{labels[True]} is planar, but {labels[False]} is in degrees; load them into separate databases."
        )
    staged.planar = queries[0].is_planar
    return queries


def _is_georeferenced(query: FixQuery) -> bool:
    return bool(query.mapping.positions.crs) or not query.is_planar


def _choose_crs(
    queries: list[FixQuery], context: StagingContext, planar: bool | None
) -> tuple[str | None, bool]:
    """Return the first declared projection unless it distorts the data, and whether that was measured."""
    projections = [query.mapping.positions.crs for query in queries if query.is_planar]
    if not (projection := next(filter(None, projections), None)):
        return None, False
    if planar is None and not all(map(_is_georeferenced, queries)):
        planar = True  # x and y without a CRS cannot be transformed to degrees
    if is_measured := planar is None and len(projections) == len(queries):
        distortion = max(_measure_distortion(query, projection, context) for query in queries)
        if not (planar := distortion <= MAX_DISTORTION):
            description = _describe_distortion(projection, distortion)
            context.add_note(f"{description} where the data lie; `planar=True` would keep it.")
    if not planar:
        return None, is_measured
    context.add_note(
        f"The collection is in {crs.format_crs(projection)}, "
        f"and its unit is the {crs.get_unit_name(projection)}."
    )
    return projection, is_measured


def _reproject_query(query: FixQuery, context: StagingContext, check_distortion: bool) -> FixQuery:
    """Return `query` with `_x` and `_y` in the CRS of the staged source."""
    source, target = query.mapping.positions.crs, context.staged.crs
    if not _is_georeferenced(query):
        return query
    distortion = _measure_distortion(query, target, context) if target and check_distortion else 0
    if distortion > MAX_DISTORTION:
        context.add_note(
            f"{_describe_distortion(target, distortion)} where {query.mapping.table.label} lies; "
            "a database loaded with `planar=False` would not."
        )
    if crs.is_same_crs(source, target):
        return query
    fixes, transformed = (
        context.create_table(query.rows),
        context.store_statement("ingest_geometry.no_coordinates"),
    )
    [(count,)] = context.fetch_rows(f"SELECT count(*) FROM {fixes}")
    for start in range(0, count, _BATCH_SIZE):
        batch = f"FROM {fixes} WHERE rowid >= {start} AND rowid < {start + _BATCH_SIZE}"
        x, y = map(
            arrow.from_numpy,
            crs.transform_points(_fetch_coordinates(context, batch), source, target).T.copy(),
        )
        context.connection.register("coordinates", ArrowStream(pa.table({"x": x, "y": y})))
        context.fetch_rows(f"INSERT INTO {transformed} FROM coordinates")
    context.add_note(f"Positions were transformed from {crs.format_crs(source)} to {crs.format_crs(target)}.")
    rows = render_statement(
        "ingest_geometry.apply_transform", fixes=fixes, transformed=transformed, planar=str(query.is_planar)
    )
    return replace(query, rows=rows, is_planar=target is not None)


def _measure_distortion(query: FixQuery, projection: str, context: StagingContext) -> float:
    """Return the relative error of lengths in `projection` at the fixes of `query`."""
    sample = render_statement("ingest_geometry.sample_fixes", rows=query.rows, planar=str(query.is_planar))
    if not len(xy := _fetch_coordinates(context, sample)):
        return 0
    errors = crs.compute_distortion(
        crs.transform_points(xy, query.mapping.positions.crs, projection), projection
    )
    return float(np.quantile(np.nan_to_num(errors, nan=np.inf), _DISTORTION_QUANTILE, method="lower"))


def _describe_distortion(projection: str | None, distortion: float) -> str:
    percentage = f"{distortion:.1%}" if distortion < 10 else "over 1,000%"
    return f"{crs.format_crs(projection)} distorts lengths by {percentage}"


def _fetch_coordinates(context: StagingContext, rows: str) -> Floats:
    result = context.connection.execute(render_statement("ingest_geometry.coordinates", rows=rows))
    return np.column_stack(list(result.fetchnumpy().values()))

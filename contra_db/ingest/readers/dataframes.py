"""Tables in memory: Arrow, pandas, GeoPandas, MovingPandas, Polars and DuckDB relations."""

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import duckdb
import pyarrow as pa
lazy import geopandas
lazy import pandas as pd

from contra_db.errors import InputError
from contra_db.ingest.context import StagingContext
from contra_db.ingest.readers.base import rename_columns
from contra_db.ingest.readers.geo_metadata import (
    GeometryColumn,
    declare_columns,
    find_geometry_columns,
    get_export_crs,
)
from contra_db.ingest.readers.records import make_unique_name
from contra_db.ingest.report import get_first_line
from contra_db.ingest.source_table import SourceTable

MEMORY_LABEL = "the table"
_MOVINGPANDAS_CLASSES = "movingpandas", "Trajectory", "TrajectoryCollection"


class _Frame(NamedTuple):
    """An object that DuckDB can scan, and what its source declares."""

    data: object
    names: list[str]
    geometries: Sequence[GeometryColumn]
    export_crs: str | None = None
    time_index: int | None = None  # of the declared time column


def is_table(source: object) -> bool:
    return (
        hasattr(source, "__arrow_c_stream__")
        or hasattr(source, "collect_schema")  # a lazy Polars frame
        or _is_instance(source, "pandas", "DataFrame")
        or _is_instance(source, "geopandas", "GeoSeries")
        or _is_instance(source, *_MOVINGPANDAS_CLASSES)
    )


def read_memory_table(source: object, file_index: int, context: StagingContext) -> SourceTable:
    """Copy `source` to the staging database, since a stream can be read only once and rows need numbers."""
    connection, view = context.connection, context.generate_name()
    try:
        frame = _convert_source(source)
        connection.register(view, frame.data)
        aliases = ", ".join(f"c{index}" for index in range(len(frame.names)))
        table_name = context.create_table(f"FROM {view} AS source({aliases})")
        connection.unregister(view)
    except duckdb.InterruptException, InputError:
        raise
    except (duckdb.Error, pa.ArrowException, TypeError, ValueError) as error:
        raise InputError(
            f"The table cannot be read: {get_first_line(error)}; convert that column."
        ) from error
    if not context.fetch_rows(f"SELECT 1 FROM {table_name} LIMIT 1"):
        raise InputError("The table has no rows; give one with rows of positions.")
    names = rename_columns(frame.names, MEMORY_LABEL, context)
    columns, declared = declare_columns(names, connection.table(table_name).types, frame.geometries)
    if frame.time_index is not None:
        declared["time"] = columns[frame.time_index]
    query = f"SELECT *, {file_index} AS _file, rowid + 1 AS _row, NULL::VARCHAR AS _fault FROM {table_name}"
    return SourceTable(MEMORY_LABEL, columns, query, declared, frame.export_crs, has_row_numbers=True)


def _is_instance(source: object, module_name: str, *class_names: str) -> bool:
    """`isinstance`, without importing the module."""
    module = sys.modules.get(module_name)
    return module is not None and isinstance(source, tuple(getattr(module, name) for name in class_names))


def _convert_source(source: Any) -> _Frame:
    if _is_instance(source, *_MOVINGPANDAS_CLASSES):
        return _convert_movingpandas(getattr(source, "trajectories", [source]))
    if _is_instance(source, "geopandas", "GeoSeries"):
        return _convert_geoseries(source)
    if _is_instance(source, "pandas", "DataFrame"):
        return _convert_pandas(source)
    if isinstance(source, duckdb.DuckDBPyRelation):
        source = source.to_arrow_reader()
    elif not hasattr(source, "__arrow_c_stream__"):
        source = source.collect()
    reader = pa.RecordBatchReader.from_stream(source)
    schema, metadata = reader.schema, reader.schema.metadata or {}
    return _Frame(reader, schema.names, find_geometry_columns(schema, metadata), get_export_crs(metadata))


def _convert_geoseries(series: geopandas.GeoSeries) -> _Frame:
    """The index gives the ids, unless it holds times or only numbers the rows."""
    frame, index = series.to_frame("geometry"), series.index
    numbers_points = index.dtype.kind in "iu" and index.is_unique and (series.geom_type == "Point").all()
    has_no_ids = (
        numbers_points or isinstance(index, pd.RangeIndex) or index.nlevels > 1 or index.dtype.kind == "M"
    )
    return _convert_pandas(frame if has_no_ids else frame.rename_axis("id"))


def _convert_movingpandas(trips: list[Any]) -> _Frame:
    frames = [trip.to_point_gdf() for trip in trips]
    if not frames:
        return _convert_pandas(pd.DataFrame({"geometry": []}))
    # MovingPandas stores local times and their zone separately. Of a repeated hour it keeps the first.
    times = [
        frame.index.tz_localize(zone, ambiguous=[True] * len(frame)).tz_convert("UTC")
        if zone
        else frame.index
        for frame, zone in zip(frames, (trip.df_orig_tz for trip in trips), strict=True)
    ]
    fixes, sizes = pd.concat(frames, ignore_index=True), [len(frame) for frame in frames]
    for name, ids in ("traj_id", [trip.id for trip in trips]), ("object_id", [trip.obj_id for trip in trips]):
        if any(id is not None for id in ids):
            fixes[name] = pd.Index(ids).repeat(sizes)
    fixes[make_unique_name("timestamp", map(str, fixes.columns))] = times[0].append(times[1:])
    return _convert_pandas(fixes)._replace(time_index=len(fixes.columns) - 1)


def _convert_pandas(frame: pd.DataFrame) -> _Frame:
    """Turn a named or datetime index into columns, geometries into WKB, and 2-D arrays into lists."""
    primary_name = frame.active_geometry_name if _is_instance(frame, "geopandas", "GeoDataFrame") else None
    if levels := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(levels)
    elif frame.index.dtype.kind == "M" and "time" not in frame.columns:
        frame = frame.reset_index(names="time")
    names = list(frame.columns)
    frame = pd.DataFrame(frame).set_axis([f"c{index}" for index in range(len(names))], axis=1)
    arrow_types = [getattr(dtype, "pyarrow_dtype", pa.null()) for dtype in frame.dtypes]
    geometries = list(find_geometry_columns(pa.schema(zip(frame.columns, arrow_types, strict=True)), {}))
    for index, (alias, column) in enumerate(list(frame.items())):
        if column.dtype.name == "geometry":
            crs = column.array.crs.srs if column.array.crs else ""
            geometries.append(GeometryColumn(index, crs, is_primary=names[index] == primary_name))
            frame[alias] = geopandas.GeoSeries(column).to_wkb()
        elif len(column) and getattr(column.iloc[0], "ndim", 0) == 2:
            frame[alias] = column.map(lambda array: array.tolist(), na_action="ignore")
    return _Frame(frame, list(map(str, names)), geometries)

"""Exporting stored trips in formats that load back to the same trips."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from contra_db import progress
from contra_db.errors import InputError
from contra_db.export.attributes import (
    format_first_values,
    format_fix_columns,
    format_value_lists,
    select_attributes,
)
from contra_db.export.geoarrow import encode_wkb, make_geometry_field
from contra_db.export.gpx import write_gpx
from contra_db.export.tables import (
    Formatter,
    make_empty_table,
    resolve_format,
    split_rows,
    write_rows,
)
from contra_db.geometry.tracks import Flags, Ints, compute_offsets
from contra_db.storage import arrow
from contra_db.storage.schema import Settings, get_pause_column, read_settings
from contra_db.storage.statements import Store, render_statement
lazy from contra_db.geometry.crs import transform_points
lazy from contra_db.geometry.simplify import compute_keep_mask

FORMATS = ("csv", "parquet", "geoparquet", "geojson", "gpkg", "gpx")
_PAUSE_LIST = "_list_after_pause"  # a column of `export.trips`
_PAUSE_NAMES = "after_pause", "pauses"  # a load reads these columns as recorded pauses


class Simplification(NamedTuple):
    angle: float | None = None
    tolerance: float | None = None


def export_trips(
    store: Store, path: Path, format: str | None, where: str | None, simplification: Simplification
) -> int:
    """Write the trips that `where` selects, and return their number."""
    format, settings, trip_count = resolve_format(path, format, FORMATS), read_settings(store), 0
    if format == "gpx" and settings.planar and not settings.crs:
        raise InputError(
            "GPX holds longitude and latitude, and this collection's plane is not tied to the Earth; "
            "write another format."
        )
    is_per_fix, axis_names = format in ("csv", "parquet"), ("x", "y") if settings.planar else ("lon", "lat")
    if format == "gpx":
        reserved_names = ["time", "lon", "lat"]
    else:
        reserved_names = ["seq", "time", *axis_names] if is_per_fix else ["times", "geometry"]
    attributes, select_list = select_attributes(store, [*reserved_names, *_PAUSE_NAMES])
    if format in ("geojson", "gpkg", "gpx"):
        attributes = [attribute.convert_nested_to_json() for attribute in attributes]
    pauses = get_pause_column(store)
    has_pauses = store.fetch_value("export.has_list", column=pauses)
    with progress.track_task("Exporting", None if where else store.fetch_value("schema.size")) as advance:
        reader = store.fetch_batches("export.trips", {"filter": where}, pauses=pauses, attributes=select_list)

        def read_chunks() -> Iterator[pa.Table]:
            nonlocal trip_count
            for chunk in split_rows(reader):
                yield _simplify_trips(chunk, settings.planar, simplification)
                trip_count += len(chunk)
                advance(len(chunk))

        if format == "gpx":
            write_gpx((_transform_to_wgs84(chunk, settings) for chunk in read_chunks()), attributes, path)
            return trip_count
        if is_per_fix:
            columns = (
                format_fix_columns(attributes) + ", coalesce(unnest(c5), false) AS after_pause" * has_pauses
            )
            query = render_statement("export.fixes", x=axis_names[0], y=axis_names[1], attributes=columns)
        else:
            columns = format_first_values(attributes) + format_value_lists(attributes)
            columns += ", list_where(range(-1, len(c5) - 1), c5) AS pauses" * has_pauses
            query = render_statement("export.tracks", attributes=columns)
        write_rows(_convert_to_rows(read_chunks(), reader.schema, settings, query, is_per_fix), path, format)
    return trip_count


def _replace_lists(trips: pa.Table, name: str, offsets: Ints, values: pa.Array) -> pa.Table:
    """Replace the list column `name`. Its NULL rows stay NULL."""
    lists = arrow.make_list_array(offsets, values, arrow.get_validity_mask(trips[name]))
    return trips.set_column(trips.schema.get_field_index(name), name, lists.cast(trips[name].type))


def _simplify_trips(trips: pa.Table, planar: bool, simplification: Simplification) -> pa.Table:
    if simplification == Simplification():
        return trips
    tracks = arrow.to_tracks(trips["_x"], trips["_y"], planar)
    keep_mask = compute_keep_mask(tracks, *simplification)

    def select_listed_fixes(name: str) -> Flags:
        return np.repeat(arrow.get_validity_mask(trips[name]), tracks.point_counts)

    is_after_pause = arrow.to_numpy(arrow.combine_chunks(trips[_PAUSE_LIST]).flatten().cast(pa.int8())) > 0
    resumed = np.flatnonzero(select_listed_fixes(_PAUSE_LIST))[is_after_pause]
    keep_mask[resumed] = keep_mask[resumed - 1] = True
    for name in ("_t", "_x", "_y", *(name for name in trips.column_names if name.startswith("_list"))):
        is_listed = select_listed_fixes(name)
        values = arrow.combine_chunks(trips[name]).flatten().filter(arrow.from_numpy(keep_mask[is_listed]))
        trips = _replace_lists(trips, name, compute_offsets(keep_mask & is_listed)[tracks.offsets], values)
    return trips


def _convert_to_rows(
    chunks: Iterator[pa.Table], trip_schema: pa.Schema, settings: Settings, query: str, per_fix: bool
) -> pa.RecordBatchReader:
    """Run `query` on each chunk. Unless it returns a row `per_fix`, add each trip's geometry."""
    formatter = Formatter()
    schema = formatter.query_chunk(make_empty_table(trip_schema), query).to_arrow_table().schema
    if not per_fix:
        field = make_geometry_field(pa.field("geometry", pa.binary()), settings.planar, settings.crs)
        schema = schema.insert(3, field)
    elif settings.crs:
        schema = schema.with_metadata({"crs": settings.crs})

    def generate_batches() -> Iterator[pa.RecordBatch]:
        for chunk in chunks:
            table = formatter.query_chunk(chunk, query).to_arrow_table()
            if not per_fix:
                tracks = arrow.to_tracks(chunk["_x"], chunk["_y"], settings.planar)
                table = table.add_column(3, field, encode_wkb(tracks))
            yield from table.replace_schema_metadata(schema.metadata).to_batches()

    return pa.RecordBatchReader.from_batches(schema, generate_batches())


def _transform_to_wgs84(trips: pa.Table, settings: Settings) -> pa.Table:
    if not settings.crs:
        return trips
    tracks = arrow.to_tracks(trips["_x"], trips["_y"], settings.planar)
    lon, lat = transform_points(tracks.xy, settings.crs, None).T
    if not (np.isfinite(lon) & (np.abs(lat) <= 90)).all():
        raise InputError("Some fixes are outside the domain of the collection's CRS; write another format.")
    trips = _replace_lists(trips, "_x", tracks.offsets, arrow.from_numpy(lon))
    return _replace_lists(trips, "_y", tracks.offsets, arrow.from_numpy(lat))

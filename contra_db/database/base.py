"""The state of a `Database`, and the helpers that all its methods share."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from contra_db.collection.catalog import list_collections
from contra_db.collection.session import Collection
from contra_db.errors import ContraError, InputError
from contra_db.parameter_types import PathLike, PlotOptions
from contra_db.queries.info import format_summary, read_info
from contra_db.storage.connection import Connection, build_settings_reset, validate_output
from contra_db.storage.schema import Settings, read_settings
from contra_db.validation import parse_bool
lazy from contra_db.collection.snapshot import Snapshot
lazy from contra_db.export.geoarrow import append_geometry
lazy from contra_db.plotting.scenes import build_scene, render_scene
lazy from contra_db.plotting.target import PlotTarget
lazy from contra_db.queries.request import Request, Result
lazy from contra_db.udfs import install_macros

# These are fixed per collection. As measure options they get an error that points to `reindex`.
GRID_SETTINGS = "planar", "cell_size", "kernel", "bridge"


def drop_plot_options(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name not in PlotOptions.__optional_keys__}


class DatabaseBase:
    """Owns the connection. A query method builds a `Request` and passes it to `_execute_request`."""

    def __init__(self, connection: Connection, owns_connection: bool, defer_migration: bool = False) -> None:
        """Internal; use `connect` or `register`."""
        self._connection = connection
        self._settings_reset_sql = build_settings_reset(connection) if owns_connection else None
        self._collection = Collection(connection, owns_connection, defer_migration)

    def __repr__(self) -> str:
        location = self._collection.path or "in memory"
        if self._collection.schema != "main":
            location += f", collection {self._collection.schema!r}"
        try:
            summary = format_summary(self.info())
        except ContraError as error:
            return f"<Database {location}: {error}>"
        return f"<Database {location}: {summary}{', read-only' * self._collection.read_only}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Free the cache and close the file. A connection that was passed to `register` stays open.

        Examples
        --------
        >>> import contra_db
        >>> db = contra_db.connect()
        >>> db.close()
        >>> db.info()
        Traceback (most recent call last):
        contra_db.errors.StoreError: The database is closed; connect again.
        """
        self._collection.clear_cache()
        if self._settings_reset_sql is not None:
            self._collection.close(self._settings_reset_sql)

    def info(self) -> dict[str, Any]:
        """Return the collection's size, time span and settings.

        Returns
        -------
        dict
            trajectories, objects, fixes, set_aside
                The numbers of trajectories, distinct `object_id` values, stored fixes and rejected fixes.
            start_time, end_time
                The first and last time in UTC, or None without times.
            planar, crs
                As the properties of these names.
            cell_size, kernel, bridge
                Contra's grid. The cell size is in metres or planar units.
            split_gap, split_stops, stop_within, split_on, keep_spikes, max_speed, min_points
                The stored options of `load`. Durations are in seconds, and a disabled rule is None.
            noise, sampling_interval
                The typical position error on each axis, in metres or planar units, and the typical seconds
                between fixes. Both are medians over a sample of the trajectories, and None without times.
            kept, format
                The names of the kept columns, and the version of the file format.
            collection, collections
                The name of this collection, and those of all collections in the database.

        Raises
        ------
        StoreError
            If the database is closed.

        Examples
        --------
        >>> import contra_db, pyarrow as pa
        >>> db = contra_db.connect()
        >>> report = db.load(pa.table({"id": list("aabb"), "x": [0, 900] * 2, "y": [0, 0, 30, 30]}))
        >>> info = db.info()
        >>> info["trajectories"], info["fixes"], info["start_time"]
        (2, 4, None)
        """
        self._collection.read_version()
        store = self._collection.store
        return read_info(store) | {
            "collection": self._collection.schema,
            "collections": list_collections(store),
        }

    @property
    def planar(self) -> bool:
        """Whether the coordinates are x and y, rather than longitude and latitude.

        Examples
        --------
        >>> import contra_db, pyarrow as pa
        >>> db = contra_db.connect()
        >>> report = db.load(pa.table({"id": list("aabb"), "x": [0, 900] * 2, "y": [0, 0, 30, 30]}))
        >>> db.planar
        True
        """
        return self._read_settings().planar

    @property
    def crs(self) -> str | None:
        """The projection of a planar collection, in a form that pyproj reads.

        It is None for longitude and latitude on WGS 84, and for a plane without a known projection.

        Examples
        --------
        >>> import contra_db, pyarrow as pa
        >>> db = contra_db.connect()
        >>> line = "SRID=32632;LINESTRING(500000 5500000, 501000 5500000)"
        >>> report = db.load(pa.table({"id": ["a"], "wkt": [line]}))
        >>> db.crs
        'EPSG:32632'
        """
        return self._read_settings().crs

    def _execute_request[Details](
        self, request: Request[Details], plot_options: PlotOptions, geometry: bool = False
    ) -> Result[Details]:
        """Execute `request`, plot the result and add its geometry, all on one snapshot."""
        target, geometry = self._make_plot_target(plot_options), parse_bool(geometry, "geometry")

        def execute_on_snapshot(snapshot: Snapshot) -> Result[Details]:
            result = request.execute(snapshot)
            if target:
                render_scene(
                    replace(build_scene(snapshot, request, result), crs=snapshot.settings.crs), target
                )
            if geometry and result.make_geometries:
                return result._replace(
                    table=append_geometry(result.table, result.make_geometries(), snapshot.settings)
                )
            return result

        return self._collection.run_on_snapshot(execute_on_snapshot)

    def _make_plot_target(self, options: PlotOptions) -> PlotTarget | None:
        """Validate the plot options. Return None if they request no plot."""
        plot, bbox, axes = options.get("plot"), options.get("bbox"), options.get("ax")
        if plot not in (None, False) or axes is not None:
            return PlotTarget.from_arguments(self._resolve_plot_path(plot), axes, bbox, self.planar)
        if bbox is not None:
            raise InputError("`bbox` frames a plot and selects nothing; give `plot` too, or use `where`.")
        return None

    def _resolve_plot_path(self, plot: PathLike | bool | None) -> Path | None:
        return (
            None if plot is None or isinstance(plot, bool) else validate_output(plot, self._collection.path)
        )

    def _install_macros(self) -> None:
        install_macros(self._collection, self._connection)

    def _read_settings(self) -> Settings:
        self._collection.read_version()  # raises if the connection has switched to another database
        return read_settings(self._collection.store)

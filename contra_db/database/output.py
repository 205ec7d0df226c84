"""The `Database` methods that return, draw or export the stored data."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from duckdb import DuckDBPyRelation
lazy from matplotlib.figure import Figure

from contra_db.database.base import DatabaseBase
from contra_db.parameter_types import ExportFormat, PathLike, PlotAxes, TableLike
from contra_db.storage.connection import translate_errors, validate_output
lazy from contra_db.export.trajectories import Simplification, export_trips
lazy from contra_db.geometry.tracks import Floats
lazy from contra_db.plotting.scenes import render_scene
lazy from contra_db.plotting.scenes.trips import build_trips_scene
lazy from contra_db.queries.query_parser import parse_id


class OutputMethods(DatabaseBase):
    def sql(
        self, query: str, parameters: Sequence[object] | Mapping[str, object] | None = None
    ) -> DuckDBPyRelation:
        """Run SQL on the database, with the compiled `contra_` macros.

        Parameters
        ----------
        query : str
            One or more statements. The views are `contra_trajectories`, `contra_points`, `contra_steps`,
            `contra_cells` and `contra_rejects`.
        parameters : sequence or mapping, optional
            Values for the `?` or `$name` placeholders.

        Returns
        -------
        duckdb.DuckDBPyRelation
            The result of the last statement, or None if it has no result set. Errors that occur while
            fetching from it are DuckDB's own exceptions.

        Raises
        ------
        InputError
            If the SQL is invalid.
        StoreError
            If the database is closed or cannot be written.

        Examples
        --------
        >>> import contra_db, pyarrow as pa
        >>> db = contra_db.connect()
        >>> report = db.load(pa.table({"id": list("aabb"), "x": [0, 900] * 2, "y": [0, 0, 30, 30]}))
        >>> db.sql("SELECT n_points, length FROM contra_trajectories WHERE traj_id = ?", ["a"]).fetchall()
        [(2, 900.0)]
        >>> db.sql("FROM contra_similar('a', measure := 'hausdorff')").fetchall()
        [('b', 30.0, 1)]
        """
        self._collection.check_process()
        self._install_macros()
        with self._collection.run_user_sql() as connection:
            return connection.sql(query, params=parameters)

    def trajectory(self, id: str) -> Floats:
        """Return the points of a stored trajectory.

        Parameters
        ----------
        id : str
            The trajectory id.

        Returns
        -------
        numpy.ndarray
            An n x 2 array of (longitude, latitude) or (x, y). The view `contra_points` also has the times.

        Raises
        ------
        NotFoundError
            If `id` is unknown.

        Examples
        --------
        >>> import contra_db, pyarrow as pa
        >>> db = contra_db.connect()
        >>> report = db.load(pa.table({"id": list("aabb"), "x": [0, 900] * 2, "y": [0, 0, 30, 30]}))
        >>> db.trajectory("b").tolist()
        [[0.0, 30.0], [900.0, 30.0]]
        """
        return self._collection.run_on_snapshot(lambda snapshot: snapshot.fetch_tracks([parse_id(id)]).xy)

    def plot(
        self,
        path: PathLike | None = None,
        ids: str | Iterable[str] | None = None,
        *,
        where: str | None = None,
        clusters: str | TableLike | None = None,
        bbox: Sequence[float] | str | None = None,
        ax: PlotAxes | None = None,
    ) -> Figure | None:
        """Draw stored trajectories.

        Parameters
        ----------
        path : path, optional
            A .png or .svg file, or an .html file for an interactive map. Default: a new pyplot figure.
        ids : str or iterable of str, optional
            The trajectories to draw. Default: all.
        where : str, optional
            SQL condition on `contra_trajectories` that they must also meet.
        clusters : str or table, optional
            Colour by cluster: a saved table's name, or a table with `traj_id` and `cluster`. Trajectories
            that it does not list are omitted.
        bbox : sequence of 4 floats or str, optional
            Extent as west, south, east and north, in the collection's coordinates. Default: the extent of
            `ids`, or else of all trajectories but distant outliers.
        ax : matplotlib.axes.Axes, optional
            Draw on these axes. It cannot be combined with `path`.

        Returns
        -------
        matplotlib.figure.Figure or None
            The figure, or None with `path`.

        Raises
        ------
        InputError
            If a parameter is invalid, or `path` cannot be written.
        NotFoundError
            If an id is unknown.

        Examples
        --------
        >>> import contra_db, pyarrow as pa
        >>> db = contra_db.connect()
        >>> report = db.load(pa.table({"id": list("aabb"), "x": [0, 900] * 2, "y": [0, 0, 30, 30]}))
        >>> db.plot("map.svg", ["a", "b"])
        >>> from pathlib import Path
        >>> "2 trajectories" in Path("map.svg").read_text()
        True
        """
        target = self._make_plot_target({"plot": True if path is None else path, "bbox": bbox, "ax": ax})
        assert target
        trip_scene = self._collection.run_on_snapshot(
            lambda snapshot: build_trips_scene(snapshot, ids, where, clusters)
        )
        return render_scene(replace(trip_scene, crs=self.crs), target)

    def export(
        self,
        path: PathLike,
        *,
        format: ExportFormat | None = None,
        where: str | None = None,
        simplify_angle: float | None = None,
        simplify_tolerance: float | None = None,
    ) -> int:
        """Write trajectories to a file that `load` reads back with the same ids, fixes and kept values.

        Parameters
        ----------
        path : path
            The output file. An existing file is replaced once the new one is complete.
        format : {"csv", "parquet", "geoparquet", "geojson", "gpkg", "gpx"}, optional
            "csv" and "parquet" have a row per fix, and the others a feature per trajectory. "gpx" is always
            in WGS 84. Default: the suffix of `path`.
        where : str, optional
            SQL condition on `contra_trajectories` that selects the trajectories. Default: all.
        simplify_angle : float, optional
            Drop points where the heading changes by at most this many degrees. Default: off.
        simplify_tolerance : float, optional
            Douglas-Peucker tolerance, in metres or planar units. Default: off.

        Returns
        -------
        int
            The number of trajectories written.

        Raises
        ------
        InputError
            If a parameter is invalid, `path` cannot be written or is the database itself, or the format is
            "gpx" and the collection is planar without a CRS.

        Examples
        --------
        >>> import contra_db, pyarrow as pa
        >>> db = contra_db.connect()
        >>> report = db.load(pa.table({"id": list("aabb"), "x": [0, 900] * 2, "y": [0, 0, 30, 30]}))
        >>> db.export("b.csv", where="start_y > 0")
        1
        >>> db.read("b.csv")[0]["b"].tolist()
        [[0.0, 30.0], [900.0, 30.0]]
        """
        self._collection.read_version()
        simplification = Simplification(simplify_angle, simplify_tolerance)
        with translate_errors():
            target = validate_output(path, self._collection.path)
            return export_trips(self._collection.store, target, format, where, simplification)

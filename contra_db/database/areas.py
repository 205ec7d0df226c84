"""The `Database` methods that take areas and lines."""

from datetime import datetime
from typing import Unpack

lazy import pyarrow as pa

from contra_db.database.base import DatabaseBase
from contra_db.keyword_options import expand_options
from contra_db.parameter_types import PlotOptions, QueryLike
from contra_db.validation import Duration
lazy from contra_db.queries.areas import ClipTrips, CountFlows, FindCrossings, FindVisits

type AreasLike = object  # WKT, WKB, GeoJSON, a Shapely geometry, a table, a table's name or a path


class AreaMethods(DatabaseBase):
    @expand_options(PlotOptions)
    def find_visits(
        self,
        areas: AreasLike,
        within: float | None = None,
        *,
        max_gap: Duration | None = None,
        where: str | None = None,
        geometry: bool = False,
        **options: Unpack[PlotOptions],
    ) -> pa.Table:
        """Find each longest part of a trajectory that lies inside an area.

        Positions are interpolated between fixes, and the boundary is inside.

        Parameters
        ----------
        areas : geometry, table or path
            A polygon or multipolygon as WKT, WKB, GeoJSON or Shapely, or a table, a table's name or a file
            of them. A declared coordinate system is transformed to the collection's.
        within : float, optional
            Extend each area by this distance, in metres or planar units. Points and lines require it.
        max_gap : duration, optional
            Never interpolate across a longer step; a visit ends there. Default: a step is a gap if it
            exceeds both 15 minutes and five times its trajectory's median step, unless the object waited.
        where : str, optional
            SQL condition on `contra_trajectories` that selects the trajectories. Default: all.
        geometry : bool, default False
            Add the path of each visit as a `geom` column of GeoArrow WKB.
        **options
            The keywords of `PlotOptions`: `plot`, `bbox` and `ax`.

        Returns
        -------
        pyarrow.Table
            Ordered by `traj_id`, then along the trajectory.

            traj_id : string
                The trajectory.
            area_id : string
                The area's `area_id`, `id` or `name` column, or else its row number from 1.
            entered, exited : timestamp
                The interpolated times, or NULL for a trajectory without times.
            length : float64
                The path length inside the area, in metres or planar units.

        Raises
        ------
        InputError
            If a parameter or a polygon is invalid.
        LimitError
            If the result would not fit in memory.

        Examples
        --------
        >>> import contra_db, numpy as np, pyarrow as pa
        >>> db = contra_db.connect()
        >>> times = np.array([0, 50], "datetime64[s]")
        >>> report = db.load(pa.table({"id": ["van"] * 2, "time": times, "x": [0, 1000], "y": [0, 0]}))
        >>> (visit,) = db.find_visits("POLYGON((250 -9, 500 -9, 500 9, 250 9, 250 -9))").to_pylist()
        >>> visit["traj_id"], visit["exited"].second, visit["length"]
        ('van', 25, 250.0)
        """
        request = FindVisits(areas=areas, within=within, max_gap=max_gap, where=where)
        return self._execute_request(request, options, geometry).table

    @expand_options(PlotOptions)
    def find_crossings(
        self,
        line: QueryLike,
        *,
        max_gap: Duration | None = None,
        where: str | None = None,
        geometry: bool = False,
        **options: Unpack[PlotOptions],
    ) -> pa.Table:
        """Find each time that a trajectory goes from one side of a line to the other.

        A trajectory that touches the line and turns back, or starts or ends on it, does not cross there.

        Parameters
        ----------
        line : query
            The line, as WKT, WKB, GeoJSON, a Shapely geometry, an array, a file or a stored id.
        max_gap : duration, optional
            Never interpolate across a longer step. Default: a step is a gap if it exceeds both 15 minutes
            and five times its trajectory's median step, unless the object waited.
        where : str, optional
            SQL condition on `contra_trajectories` that selects the trajectories. Default: all.
        geometry : bool, default False
            Add the point of each crossing as a `geom` column of GeoArrow WKB.
        **options
            The keywords of `PlotOptions`: `plot`, `bbox` and `ax`.

        Returns
        -------
        pyarrow.Table
            Ordered by `traj_id`, then along the trajectory.

            traj_id : string
                The trajectory.
            t : timestamp
                The interpolated time at which it reached the line, or NULL without times.
            x, y : float64
                The point, in the collection's coordinates.
            direction : int64
                1 from the line's left to its right, and -1 the other way.

        Raises
        ------
        InputError
            If a parameter is invalid, or `line` is not one line.
        LimitError
            If the result would not fit in memory.

        Examples
        --------
        >>> import contra_db, pyarrow as pa
        >>> db = contra_db.connect()
        >>> report = db.load(pa.table({"id": ["van"] * 2, "x": [0, 1000], "y": [0, 0]}))
        >>> db.find_crossings("LINESTRING(250 -9, 250 9)").to_pylist()
        [{'traj_id': 'van', 't': None, 'x': 250.0, 'y': 0.0, 'direction': 1}]
        """
        request = FindCrossings(line=line, max_gap=max_gap, where=where)
        return self._execute_request(request, options, geometry).table

    @expand_options(PlotOptions)
    def count_flows(
        self,
        areas: AreasLike,
        within: float | None = None,
        *,
        where: str | None = None,
        geometry: bool = False,
        **options: Unpack[PlotOptions],
    ) -> pa.Table:
        """Count the trajectories that start in one area and end in another, or in the same.

        An end that lies in several areas counts for each of them.

        Parameters
        ----------
        areas : geometry, table or path
            The areas, as for `find_visits`.
        within : float, optional
            Extend each area by this distance, in metres or planar units. Points and lines require it.
        where : str, optional
            SQL condition on `contra_trajectories` that selects the trajectories. Default: all.
        geometry : bool, default False
            Add a line from the origin to the destination as a `geom` column of GeoArrow WKB.
        **options
            The keywords of `PlotOptions`: `plot`, `bbox` and `ax`.

        Returns
        -------
        pyarrow.Table
            A row for each pair of areas with a trajectory, the largest flow first.

            origin, destination : string
                The ids of the areas that hold the first and the last fix.
            trip_count : int64
                The number of trajectories.
            median_duration : float64
                The median duration of those that have times, in seconds, or NULL.

        Raises
        ------
        InputError
            If a parameter or a polygon is invalid.
        LimitError
            If the areas overlap so much that the counting would not fit in memory.

        Examples
        --------
        >>> import contra_db, pyarrow as pa
        >>> db = contra_db.connect()
        >>> report = db.load(pa.table({"id": list("aabb"), "x": [0, 900] * 2, "y": [0, 0, 30, 30]}))
        >>> stations = pa.table({"name": ["west", "east"], "wkt": ["POINT(0 0)", "POINT(900 0)"]})
        >>> db.count_flows(stations, within=50).to_pylist()
        [{'origin': 'west', 'destination': 'east', 'trip_count': 2, 'median_duration': None}]
        """
        request = CountFlows(areas=areas, within=within, where=where)
        return self._execute_request(request, options, geometry).table

    @expand_options(PlotOptions)
    def clip_trips(
        self,
        area: AreasLike | None = None,
        start: datetime | str | None = None,
        end: datetime | str | None = None,
        *,
        within: float | None = None,
        max_gap: Duration | None = None,
        where: str | None = None,
        geometry: bool = False,
        **options: Unpack[PlotOptions],
    ) -> pa.Table:
        """Cut the trajectories to an area, a time window, or both.

        Each remaining part is a trip, `ID#1`, `ID#2` and so on, with interpolated ends. `load` takes the
        result with no options.

        Parameters
        ----------
        area : geometry, table or path, optional
            The area, as for `find_visits`. Several are taken as their union. Default: everywhere.
        start, end : datetime or str, optional
            The limits of the window, inclusive, in UTC unless they state a zone. Default: no limit.
        within : float, optional
            Extend the area by this distance, in metres or planar units. Points and lines require it.
        max_gap : duration, optional
            Never interpolate across a longer step. Default: a step is a gap if it exceeds both 15 minutes
            and five times its trajectory's median step, unless the object waited.
        where : str, optional
            SQL condition on `contra_trajectories` that selects the trajectories. Default: all.
        geometry : bool, default False
            Add the point of each fix as a `geom` column of GeoArrow WKB.
        **options
            The keywords of `PlotOptions`: `plot`, `bbox` and `ax`.

        Returns
        -------
        pyarrow.Table
            A row for each fix, ordered by trajectory and then along it. The kept columns come last.

            traj_id, object_id : string
                The part, and the object of its trajectory.
            t : timestamp
                The time, or NULL for a trajectory without times.
            x, y : float64
                The position, in the collection's coordinates.
            after_pause : bool
                Whether a recorded pause precedes the fix. Present only if one does.

        Raises
        ------
        InputError
            If a parameter or a polygon is invalid, or none of `area`, `start` and `end` is given.
        LimitError
            If the result would not fit in memory.

        Examples
        --------
        >>> import contra_db, pyarrow as pa
        >>> db = contra_db.connect()
        >>> report = db.load(pa.table({"id": ["van"] * 3, "x": [0, 400, 800], "y": [0, 0, 0]}))
        >>> fixes = db.clip_trips("POLYGON((200 -9, 500 -9, 500 9, 200 9, 200 -9))")
        >>> fixes["traj_id"][0].as_py(), fixes["x"].to_pylist()
        ('van#1', [200.0, 400.0, 500.0])
        """
        request = ClipTrips(area=area, start=start, end=end, within=within, max_gap=max_gap, where=where)
        return self._execute_request(request, options, geometry).table

"""The `Database` methods that match parts of trajectories."""

from typing import Unpack

lazy import pyarrow as pa

from contra_db.database.base import DatabaseBase
from contra_db.keyword_options import expand_options
from contra_db.parameter_types import PlotOptions, QueryLike
from contra_db.validation import Duration
lazy from contra_db.queries.busiest import Busiest
lazy from contra_db.queries.overlaps import Overlaps
lazy from contra_db.queries.passes import Passes


class SubtrajectoryMethods(DatabaseBase):
    @expand_options(PlotOptions)
    def passes(
        self,
        query: QueryLike,
        within: float | None = None,
        reverse: bool = False,
        *,
        k: int | None = None,
        max_gap: Duration | None = None,
        where: str | None = None,
        geometry: bool = False,
        **options: Unpack[PlotOptions],
    ) -> pa.Table:
        """Find the parts of trajectories that follow a line from end to end.

        A pass is a subtrajectory whose continuous Fréchet distance from `query` is at most `within`.

        Parameters
        ----------
        query : query
            A stored id, which is excluded from the result; an n x 2 array of (longitude, latitude) or (x, y);
            a table of one trajectory; WKT; WKB; a Shapely geometry; or a path.
        within : float, optional
            Maximum distance, inclusive, in metres or planar units. Without `k`, every pass is returned.
        reverse : bool, default False
            Also match the line in the opposite direction.
        k : int, optional
            Return the closest pass of each of the `k` nearest trajectories. Default: 10 without `within`.
        max_gap : duration, optional
            Never interpolate across a longer step: seconds, a timedelta, or text such as "1h". Default: a
            step is a gap if it exceeds both 15 minutes and five times its trajectory's median step, unless
            its ends are within `within` of each other.
        where : str, optional
            SQL condition on `contra_trajectories` that selects the trajectories to search. Default: all.
        geometry : bool, default False
            Add each pass as a `geom` column of GeoArrow WKB.
        **options
            The keywords of `PlotOptions`: `plot`, `bbox` and `ax`.

        Returns
        -------
        pyarrow.Table
            Ordered by id and then along the trajectory or, for the closest passes, by `within`.

            traj_id : string
                The trajectory.
            entered, exited : timestamp
                The interpolated times at which the pass starts and ends. Null without times.
            distance : float64
                The Hausdorff distance between the pass and the line, in metres or planar units.
            reversed : bool
                Whether the pass runs from the line's last point to its first.
            within : float64
                Only for the closest passes: the least threshold at which the trajectory has a pass.

        Raises
        ------
        InputError
            If a query or another parameter is invalid.
        NotFoundError
            If a query is an unknown id.

        Examples
        --------
        >>> import contra_db, numpy as np, pyarrow as pa
        >>> db = contra_db.connect()
        >>> times, x = np.array([0, 70, 140, 210, 280], "datetime64[s]"), [600, -100, 600, -100, 600]
        >>> report = db.load(pa.table({"id": ["shuttle"] * 5, "time": times, "x": x, "y": [5] * 5}))
        >>> passes = db.passes([(0, 0), (500, 0)], within=20)
        >>> [str(time) for time in passes["entered"].to_pylist()]
        ['1970-01-01 00:01:20', '1970-01-01 00:03:40']
        >>> db.passes([(0, 0), (500, 0)], k=1)["within"].to_pylist()
        [5.0]
        """
        request = Passes(query=query, within=within, reverse=reverse, k=k, max_gap=max_gap, where=where)
        return self._execute_request(request, options, geometry).table

    @expand_options(PlotOptions)
    def overlaps(
        self,
        query: QueryLike,
        within: float | None = None,
        min_length: float | None = None,
        reverse: bool = False,
        *,
        max_gap: Duration | None = None,
        where: str | None = None,
        geometry: bool = False,
        **options: Unpack[PlotOptions],
    ) -> pa.Table:
        """Find the trajectories that follow any part of a line.

        An overlap is a maximal part of `query` along which a trajectory has a pass.

        Parameters
        ----------
        query : query
            A stored id, which is excluded from the result; an n x 2 array of (longitude, latitude) or (x, y);
            a table of one trajectory; WKT; WKB; a Shapely geometry; or a path.
        within : float, optional
            Maximum distance, inclusive, in metres or planar units. Default: half the cell size.
        min_length : float, optional
            Minimum length of an overlap, in metres or planar units. Default: ten times `within`.
        reverse : bool, default False
            Also match the line in the opposite direction.
        max_gap : duration, optional
            Never interpolate across a longer step: seconds, a timedelta, or text such as "1h". Default: a
            step is a gap if it exceeds both 15 minutes and five times its trajectory's median step, unless
            its ends are within `within` of each other.
        where : str, optional
            SQL condition on `contra_trajectories` that selects the trajectories to search. Default: all.
        geometry : bool, default False
            Add the matching part of each trajectory as a `geom` column of GeoArrow WKB.
        **options
            The keywords of `PlotOptions`: `plot`, `bbox` and `ax`.

        Returns
        -------
        pyarrow.Table
            The longest overlap first.

            traj_id : string
                The trajectory.
            length : float64
                The length of the overlap on the query, accurate to twice `within` at each end.
            share : float64
                `length` divided by the length of the query.
            entered, exited : timestamp
                The interpolated times at which the overlap starts and ends. Null without times.
            reversed : bool
                Whether the trajectory runs against the query.

        Raises
        ------
        InputError
            If a query or another parameter is invalid.
        NotFoundError
            If a query is an unknown id.

        Examples
        --------
        >>> import contra_db, numpy as np, pyarrow as pa
        >>> db = contra_db.connect()
        >>> times, x = np.array([0, 70, 140, 210, 280], "datetime64[s]"), [600, -100, 600, -100, 600]
        >>> report = db.load(pa.table({"id": ["shuttle"] * 5, "time": times, "x": x, "y": [5] * 5}))
        >>> overlaps = db.overlaps([(0, 0), (2000, 0)], within=20)
        >>> [round(length) for length in overlaps["length"].to_pylist()]
        [619, 619]
        """
        request = Overlaps(
            query=query, within=within, min_length=min_length, reverse=reverse, max_gap=max_gap, where=where
        )
        return self._execute_request(request, options, geometry).table

    @expand_options(PlotOptions)
    def busiest(
        self,
        k: int = 20,
        within: float | None = None,
        min_length: float | None = None,
        *,
        where: str | None = None,
        geometry: bool = True,
        **options: Unpack[PlotOptions],
    ) -> pa.Table:
        """Find the directed lines that the most trajectories follow.

        The counts are exact. The lines come from a heuristic search, so a slightly busier one may exist.

        Parameters
        ----------
        k : int, default 20
            Maximum number of rows.
        within : float, optional
            How closely a trajectory must follow a line, in metres or planar units. Default: half the cell
            size.
        min_length : float, optional
            Minimum length of a line, in metres or planar units. Default: ten times `within`.
        where : str, optional
            SQL condition on `contra_trajectories` that selects the trajectories to search. Default: all.
        geometry : bool, default True
            Include the `geom` column.
        **options
            The keywords of `PlotOptions`: `plot`, `bbox` and `ax`.

        Returns
        -------
        pyarrow.Table
            Ordered by `trips`, then by `length`, both descending.

            rank : int64
                The row number, from 1.
            trips : int64
                The number of distinct trajectories that `passes(geom, within)` finds.
            length : float64
                The length of the line, in metres or planar units.
            geom : GeoArrow WKB
                The line.

        Raises
        ------
        InputError
            If a parameter is invalid.
        LimitError
            If the total length of the trajectories exceeds about a billion times `within`.

        Examples
        --------
        >>> import contra_db, pyarrow as pa
        >>> db = contra_db.connect()
        >>> x, y = [0, 900] * 3, [0, 0, 30, 30, 100, 100]
        >>> report = db.load(pa.table({"id": list("aabbcc"), "x": x, "y": y}))
        >>> db.busiest(k=1, within=40)["trips"].to_pylist()
        [2]
        """
        request = Busiest(k=k, within=within, min_length=min_length, where=where)
        return self._execute_request(request, options, geometry).table

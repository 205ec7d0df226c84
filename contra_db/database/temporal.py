"""The `Database` methods that require times."""

from typing import Unpack

lazy import pyarrow as pa

from contra_db.database.base import DatabaseBase
from contra_db.keyword_options import expand_options
from contra_db.parameter_types import PlotOptions
from contra_db.validation import Duration
lazy from contra_db.queries.encounters import Encounters
lazy from contra_db.queries.stops import Stops


class TemporalMethods(DatabaseBase):
    @expand_options(PlotOptions)
    def stops(
        self,
        within: float | None = None,
        min_duration: Duration = "5m",
        *,
        where: str | None = None,
        geometry: bool = False,
        **options: Unpack[PlotOptions],
    ) -> pa.Table:
        """Find where objects stayed, and group those stops into places.

        A stop is a maximal run of fixes within `within` of one centre, apart from a few outliers. It is
        sought in all fixes of one `object_id`, across its trips. A gap whose ends are within ten radii is a
        stop where it began.

        Parameters
        ----------
        within : float, optional
            Radius of a stop and of a place, in metres. Default: 100, or five times an object's position
            noise if that is more. On a plane it is in planar units, and required without a CRS.
        min_duration : duration, default "5m"
            Minimum time from a stop's first fix to its last: seconds, a timedelta or text.
        where : str, optional
            SQL condition on `contra_trajectories` that selects whose stops are returned. Default: all.
        geometry : bool, default False
            Add each centre as a `geom` column of GeoArrow WKB.
        **options
            The keywords of `PlotOptions`: `plot`, `bbox` and `ax`.

        Returns
        -------
        pyarrow.Table
            Ordered by id, then by time.

            traj_id : string
                The trajectory. A stop between two trips is listed under the earlier one.
            start_time, end_time : timestamp
                The times of the stop's first and last fix.
            x, y : float64
                The centre, in the collection's coordinates.
            place : int64
                The group of nearby stops, from 0 for the most visited.
            place_x, place_y : float64
                The mean of the centres of that place's stops.

        Raises
        ------
        InputError
            If a parameter is invalid, or `within` is missing in a planar collection.

        Warns
        -----
        ContraWarning
            If no trajectory has times. The result is empty then.

        Examples
        --------
        >>> import contra_db, numpy as np, pyarrow as pa
        >>> db = contra_db.connect()
        >>> times = np.array([0, 60, 360, 660, 720], "datetime64[s]")
        >>> x = [0, 500, 500, 500, 1000]
        >>> report = db.load(pa.table({"id": ["van"] * 5, "time": times, "x": x, "y": [0] * 5}))
        >>> (stop,) = db.stops(within=50).to_pylist()
        >>> stop["x"], str(stop["end_time"] - stop["start_time"]), stop["place"]
        (500.0, '0:10:00', 0)
        """
        request = Stops(within=within, min_duration=min_duration, where=where)
        return self._execute_request(request, options, geometry).table

    @expand_options(PlotOptions)
    def encounters(
        self,
        within: float,
        min_duration: Duration = 0,
        *,
        min_travel: float = 0,
        id: str | None = None,
        max_gap: Duration | None = None,
        where: str | None = None,
        geometry: bool = False,
        **options: Unpack[PlotOptions],
    ) -> pa.Table:
        """Find the time intervals in which different objects were close to each other.

        Positions are interpolated between fixes, so the two objects' clocks need not be aligned.

        Parameters
        ----------
        within : float
            Maximum distance, inclusive, in metres or planar units.
        min_duration : duration, default 0
            Minimum duration of an encounter: seconds, a timedelta, or text such as "2m".
        min_travel : float, default 0
            Minimum `travelled`, in metres or planar units.
        id : str, optional
            Return only the encounters of this trajectory. Default: all.
        max_gap : duration, optional
            Never interpolate across a longer step: seconds, a timedelta, or text such as "1h". Default: a
            step is a gap if it exceeds both 15 minutes and five times its trajectory's median step, unless
            its ends are within `within` of each other.
        where : str, optional
            SQL condition on `contra_trajectories` for both trajectories or, with `id`, for the other one.
        geometry : bool, default False
            Add the path of `a` during the encounter as a `geom` column of GeoArrow WKB.
        **options
            The keywords of `PlotOptions`: `plot`, `bbox` and `ax`.

        Returns
        -------
        pyarrow.Table
            Ordered by `a`, `b` and time.

            a, b : string
                Trajectories with different `object_id` values, and `a < b`.
            start_time, end_time : timestamp
                One uninterrupted interval within the distance.
            min_distance : float64
                The minimum distance in that interval, in metres or planar units.
            travelled : float64
                The shorter of the two path lengths in that interval, without jitter.

        Raises
        ------
        InputError
            If a parameter is invalid, or the collection or the trajectory `id` has no times.
        NotFoundError
            If `id` is unknown.
        LimitError
            If the result would not fit in memory.

        Examples
        --------
        >>> import contra_db, numpy as np, pyarrow as pa
        >>> db = contra_db.connect()
        >>> times, x = np.array([0, 100, 0, 100], "datetime64[s]"), [0, 1000, 1000, 0]
        >>> report = db.load(pa.table({"id": list("aabb"), "time": times, "x": x, "y": [0, 0, 30, 30]}))
        >>> (encounter,) = db.encounters(within=50).to_pylist()
        >>> encounter["start_time"].second, encounter["end_time"].second, encounter["min_distance"]
        (48, 52, 30.0)
        """
        request = Encounters(
            within=within,
            min_duration=min_duration,
            min_travel=min_travel,
            id=id,
            max_gap=max_gap,
            where=where,
        )
        return self._execute_request(request, options, geometry).table

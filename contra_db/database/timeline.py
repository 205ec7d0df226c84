"""The `Database` methods that interpolate or sum trips over time."""

from datetime import date
from typing import Unpack

lazy import pyarrow as pa

from contra_db.database.base import DatabaseBase
from contra_db.keyword_options import expand_options
from contra_db.parameter_types import PlotOptions
from contra_db.validation import Duration
lazy from contra_db.queries.timeline import InterpolatePositions, ResampleTrips, SummarizeTrips


class TimelineMethods(DatabaseBase):
    @expand_options(PlotOptions)
    def interpolate_positions(
        self,
        time: str | date,
        *,
        max_gap: Duration | None = None,
        where: str | None = None,
        geometry: bool = False,
        **options: Unpack[PlotOptions],
    ) -> pa.Table:
        """Find where every trip was at one time.

        Parameters
        ----------
        time : datetime, date or str
            The time, as an object or as ISO 8601 text. It is UTC unless it has an offset or a zone.
        max_gap : duration, optional
            A longer step is a gap, in which the position is unknown. Default: a step of over both 15 minutes
            and five median steps of its trip, unless its ends are within 100 m. A recorded pause is one too.
        where : str, optional
            SQL condition on `contra_trajectories` that selects the trips. Default: all.
        geometry : bool, default False
            Add each position as a `geom` column of GeoArrow WKB.
        **options
            The keywords of `PlotOptions`: `plot`, `bbox` and `ax`.

        Returns
        -------
        pyarrow.Table
            A row for each trip that covers `time` outside a gap, ordered by id.

            traj_id : string
                The trip.
            t : timestamp
                `time` in UTC.
            x, y : float64
                The position, in the collection's coordinates.

        Raises
        ------
        InputError
            If a parameter is invalid.

        Warns
        -----
        ContraWarning
            If no trajectory has times. The result is empty then.

        Examples
        --------
        >>> import contra_db, numpy as np, pyarrow as pa
        >>> db = contra_db.connect()
        >>> times, x = np.array([0, 100, 400], "datetime64[s]"), [0, 1000, 1000]
        >>> report = db.load(pa.table({"id": ["van"] * 3, "time": times, "x": x, "y": [0] * 3}))
        >>> db.interpolate_positions("1970-01-01 00:00:25")["x"].to_pylist()
        [250.0]
        """
        request = InterpolatePositions(time=time, max_gap=max_gap, where=where)
        return self._execute_request(request, options, geometry).table

    @expand_options(PlotOptions)
    def resample_trips(
        self,
        interval: Duration,
        *,
        max_gap: Duration | None = None,
        where: str | None = None,
        geometry: bool = False,
        **options: Unpack[PlotOptions],
    ) -> pa.Table:
        """Interpolate every trip at the multiples of `interval` since 1970.

        Parameters
        ----------
        interval : duration
            The time between positions: seconds, a timedelta, or text such as "10s".
        max_gap : duration, optional
            A longer step is a gap, in which the position is unknown. Default: a step of over both 15 minutes
            and five median steps of its trip, unless its ends are within 100 m. A recorded pause is one too.
        where : str, optional
            SQL condition on `contra_trajectories` that selects the trips. Default: all.
        geometry : bool, default False
            Add each position as a `geom` column of GeoArrow WKB.
        **options
            The keywords of `PlotOptions`: `plot`, `bbox` and `ax`.

        Returns
        -------
        pyarrow.Table
            A table of fixes, ordered by id and time, which `load` takes with no options.

            traj_id, object_id : string
                The trip and its object.
            t : timestamp
                A multiple of `interval` that the trip covers outside a gap.
            x, y : float64
                The position, in the collection's coordinates.
            kept columns
                A linear value of a floating-point column, and the previous value of any other.
            after_pause : bool
                True for the first row after a gap. The column is absent if there is no such row.

        Raises
        ------
        InputError
            If a parameter is invalid.
        LimitError
            If the result would not fit in memory.

        Warns
        -----
        ContraWarning
            If no trajectory has times. The result is empty then.

        Examples
        --------
        >>> import contra_db, numpy as np, pyarrow as pa
        >>> db = contra_db.connect()
        >>> times, x = np.array([0, 100, 400], "datetime64[s]"), [0, 1000, 1000]
        >>> report = db.load(pa.table({"id": ["van"] * 3, "time": times, "x": x, "y": [0] * 3}))
        >>> db.resample_trips("80s")["x"].to_pylist()
        [0.0, 800.0, 1000.0, 1000.0, 1000.0, 1000.0]
        """
        request = ResampleTrips(interval=interval, max_gap=max_gap, where=where)
        return self._execute_request(request, options, geometry).table

    @expand_options(PlotOptions)
    def summarize_trips(
        self,
        period: Duration | None = None,
        timezone: str = "UTC",
        *,
        max_gap: Duration | None = None,
        where: str | None = None,
        geometry: bool = False,
        **options: Unpack[PlotOptions],
    ) -> pa.Table:
        """Sum the distance moved and the time moving and stopped, for each trip or each period of it.

        The drift of a stationary object's position adds no distance, and a gap adds to no total.

        Parameters
        ----------
        period : duration, optional
            Divide each trip at the multiples of this duration on the local clock, such as "1h" or "1d".
            Default: a row for each trip.
        timezone : str, default "UTC"
            The zone of that clock, such as "Europe/Berlin" or "+08:00".
        max_gap : duration, optional
            A longer step is a gap, in which the position is unknown. Default: a step of over both 15 minutes
            and five median steps of its trip, unless its ends are within 100 m. A recorded pause is one too.
        where : str, optional
            SQL condition on `contra_trajectories` that selects the trips. Default: all.
        geometry : bool, default False
            Add the path of each row as a `geom` column of GeoArrow WKB.
        **options
            The keywords of `PlotOptions`: `plot`, `bbox` and `ax`.

        Returns
        -------
        pyarrow.Table
            Ordered by id and time. A trip without times has only a `moving_length`, and no periods.

            traj_id : string
                The trip.
            period_start : timestamp
                The start of the period in UTC or, without `period`, of the trip.
            moving_length : float64
                The distance moved, in metres or planar units.
            moving_time, stopped_time : float64
                Seconds.
            max_speed : float64
                The highest speed while moving, in metres or planar units per second.

        Raises
        ------
        InputError
            If a parameter is invalid.
        LimitError
            If the result would not fit in memory.

        Warns
        -----
        ContraWarning
            If `period` is given and no trajectory has times. The result is empty then.

        Examples
        --------
        >>> import contra_db, numpy as np, pyarrow as pa
        >>> db = contra_db.connect()
        >>> times, x = np.array([0, 100, 400], "datetime64[s]"), [0, 1000, 1000]
        >>> report = db.load(pa.table({"id": ["van"] * 3, "time": times, "x": x, "y": [0] * 3}))
        >>> (row,) = db.summarize_trips().to_pylist()
        >>> row["moving_length"], row["moving_time"], row["stopped_time"], row["max_speed"]
        (1000.0, 100.0, 300.0, 10.0)
        """
        request = SummarizeTrips(period=period, timezone=timezone, max_gap=max_gap, where=where)
        return self._execute_request(request, options, geometry).table

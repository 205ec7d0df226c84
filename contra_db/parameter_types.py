"""The types of the public methods' parameters, and the keyword options that several methods share.

This module imports no large library, so the CLI can read its choices at start-up. A TypedDict evaluates its
annotations when it is defined, so a lazily imported class must be wrapped in a `type` alias.
"""

import os
from collections.abc import Mapping, Sequence
from typing import Literal, TypedDict

lazy from distributed import Client
lazy from matplotlib.axes import Axes

from contra_db.measures import MeasureName, MeasureOptions
from contra_db.validation import Duration

type PathLike = str | os.PathLike[str]
type QueryLike = object  # an id, an array, a table, WKT, WKB, a Shapely geometry or a path
type TableLike = object  # an Arrow, pandas, GeoPandas or Polars table, or a DuckDB relation
type Source = PathLike | Sequence[PathLike] | TableLike
type DaskClient = Client
type PlotAxes = Axes

ClusterMethod = Literal["routes", "peaks", "dbscan", "hdbscan", "kmedoids"]
ExperimentName = Literal[
    "clean", "drop_both", "drop_one", "noise", "sketch", "cross_drop", "cross_noise", "time", "standard"
]
ExportFormat = Literal["csv", "parquet", "geoparquet", "geojson", "gpkg", "gpx"]
TableFormat = Literal["csv", "json", "parquet"]


class PlotOptions(TypedDict, total=False):
    """The options that draw a query's result.

    Other Parameters
    ----------------
    plot : path or bool, optional
        Also draw the result: to a .png, .svg or .html file or, if True, in a new pyplot figure.
    bbox : sequence of 4 floats or str, optional
        Extent of the plot as west, south, east and north, in the collection's coordinates. It filters no
        rows. Default: the extent of the result.
    ax : matplotlib.axes.Axes, optional
        Draw the result on these axes instead.
    """

    plot: PathLike | bool | None
    bbox: Sequence[float] | str | None
    ax: PlotAxes | None


class SearchOptions(MeasureOptions, PlotOptions, total=False):
    """The measure's parameters and the plot options."""


class ClusterOptions(SearchOptions, total=False):
    """The options of `Database.cluster` and `Database.clustering`.

    Other Parameters
    ----------------
    measure : str, optional
        Name of the distance measure. Default: "contra" with `within` or "dbscan"; otherwise "edwp", or
        a measure that takes the given measure parameters.
    k : int, optional
        Number of clusters for "kmedoids", at most 2,000. Default: the number of density peaks.
    within : float, optional
        Maximum distance between neighbours for "dbscan" and "hdbscan", in the measure's unit; below 0.731
        for "contra". Default: chosen from the data for "dbscan", and unlimited for "hdbscan".
    min_size : int, optional
        Minimum number of trajectories in a cluster; not for "kmedoids". Default: 5, or less in a small
        collection.
    where : str, optional
        SQL condition on `contra_trajectories` that selects the trajectories to cluster. Default: all.
    save : str, optional
        Also store the assignments in a table of this name. It replaces only an unedited saved clustering.
    client : distributed.Client, optional
        Run the index searches on this Dask cluster. Default: local threads.
    geometry : bool, default False
        Add a `geom` column: each member's trajectory, and each cluster's average line.
    """

    measure: MeasureName | None
    k: int | None
    within: float | None
    min_size: int | None
    where: str | None
    save: str | None
    client: DaskClient | None
    geometry: bool


class EvaluateOptions(MeasureOptions, total=False):
    """The options of `Database.evaluate`. The default counts shrink for trajectories of over 80 points.

    Other Parameters
    ----------------
    experiments : str or sequence of str, optional
        Run only these of "drop_both", "drop_one", "noise", "sketch", "cross_drop", "cross_noise" and
        "time"; "clean" always runs. Default: all but "time", or all with `full`. "standard" is the
        benchmark of the trained models, and runs only if it is named.
    sweep : str, sequence of str, or mapping, optional
        Vary "cell_size", "kernel", "trips" or a numeric measure parameter. A mapping gives the values for
        each name. Default: "cell_size", more with `full`, and none with `experiments`.
    trips : int, default 6000
        Maximum size of the sample.
    queries : int, default 1000
        Number of sampled trajectories to search for. With `full` the default is 6000.
    pairs : int, default 10000
        Number of pairs for the cross-similarity experiments.
    min_points : int, default 30
        Exclude trajectories with fewer points; at least 4. The default falls to the median if fewer than
        a quarter of the trajectories have 30.
    max_points : int, default 2000
        Use a random section of this many points of a longer trajectory.
    noise : float, optional
        Highest noise level, in metres or planar units. Default: 30 m for city-sized trips, otherwise 0.3
        of the sample's automatic cell size.
    cell_size : float, optional
        Contra's cell size to test, in metres or planar units. Default: the collection's.
    kernel : int, optional
        Contra's kernel size to test, from 1 to 8. Default: the collection's.
    bridge : bool, optional
        Whether the tested Contra interpolates along long steps. Default: the collection's setting.
    """

    experiments: ExperimentName | Sequence[ExperimentName] | None
    sweep: str | Sequence[str] | Mapping[str, Sequence[float] | str | None] | None
    trips: int | None
    queries: int | None
    pairs: int | None
    min_points: int | None
    max_points: int | None
    noise: float | None
    cell_size: float | None
    kernel: int | None
    bridge: bool | None


class LoadOptions(TypedDict, total=False):
    """The options of `Database.load` and `Database.read`.

    Other Parameters
    ----------------
    id : str, optional
        Column that identifies a trajectory. "a,b" joins two columns, and "file" is the file name.
        Default: inferred.
    time : str, optional
        Time column. "date,clock" joins two columns, and "none" ignores times. Default: inferred.
    lon, lat : str, optional
        Longitude and latitude columns, in degrees. Default: inferred.
    x, y : str, optional
        Planar coordinate columns. Default: inferred.
    geometry : str, optional
        Column of points or lines, as WKT, WKB, GeoJSON, lists or encoded polylines. Default: inferred.
    order : str, optional
        Numeric column that orders fixes with equal or no times. Default: inferred, or else row order.
    columns : str or sequence of str, optional
        Names of all columns in order, for a file without a header or to rename its columns.
    time_format : str, optional
        A strptime pattern such as "%d/%m/%Y %H:%M", or the unit of numeric times: "s", "ms", "us", "ns"
        or "excel". Default: inferred.
    timezone : str, default "UTC"
        Time zone of times that state none, such as "Asia/Shanghai" or "+08:00".
    encoding : str, optional
        Text encoding, such as "cp1251". Default: detected.
    layer : str, optional
        Layer of a GeoPackage, or sheet of a workbook. Default: all that have positions.
    planar : bool, optional
        True keeps projected coordinates, and False stores longitude and latitude. It also states which of
        the two a geometry without a CRS holds. Default: that of the collection, or else inferred.
    split_gap : duration, optional
        Start a new trip after a longer time between fixes. Default: off.
    split_stops : duration, optional
        Split at stops and pauses of at least this duration, and set their fixes aside. Default: off.
    stop_within : float, optional
        Radius of a stop for `split_stops`, in metres or planar units. Default: 100 m, or five times a
        track's position noise if that is more. Required on a plane without a coordinate system.
    split_on : str or sequence of str, optional
        Start a new trip where one of these columns changes. They are kept. Default: off.
    keep_spikes : bool, default False
        Leave position spikes in their trajectories, instead of setting them aside.
    max_speed : float, optional
        Set aside fixes that imply a higher speed, in metres or planar units per second. Default: off.
    min_points : int, default 1
        Set aside trips with fewer fixes.
    keep : str or sequence of str, optional
        Source columns to store for each fix, such as "taxi,speed:DOUBLE", or "*" for all. NAME:TYPE casts
        one. `contra_points` has every value, and `contra_trajectories` the first. Later loads keep them too.
    replace : bool, default False
        First delete everything that is stored under the source's ids.
    sync : bool, default False
        Make the collection equal to a first load of the source: trajectories whose rows changed are
        rewritten, and those that the source no longer has are deleted. It refuses to empty the collection.
    cell_size : float, optional
        Contra's cell size, in metres or planar units, which also scales other defaults. Default: the
        stored size, or one derived from the extent of a typical trajectory.
    kernel : int, optional
        Contra's kernel size, from 1 to 8. Default: the stored size, initially 3.
    bridge : bool, optional
        Let Contra interpolate along long steps. Default: the stored setting, initially True.
    """

    id: str | None
    time: str | None
    lon: str | None
    lat: str | None
    x: str | None
    y: str | None
    geometry: str | None
    order: str | None
    columns: str | Sequence[str] | None
    time_format: str | None
    timezone: str | None
    encoding: str | None
    layer: str | None
    planar: bool | None
    split_gap: Duration | None
    split_stops: Duration | None
    stop_within: float | None
    split_on: str | Sequence[str] | None
    keep_spikes: bool | None
    max_speed: float | None
    min_points: int | None
    keep: str | Sequence[str] | None
    replace: bool | None
    sync: bool | None
    cell_size: float | None
    kernel: int | None
    bridge: bool | None

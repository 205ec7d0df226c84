"""The `Database` methods that cluster trajectories, compare them with routes, and evaluate measures."""

from collections.abc import Mapping, Sequence
from typing import Literal, Unpack

lazy import pyarrow as pa

from contra_db.database.base import GRID_SETTINGS, DatabaseBase, drop_plot_options
from contra_db.keyword_options import expand_options
from contra_db.measures import MeasureName
from contra_db.parameter_types import (
    ClusterMethod,
    ClusterOptions,
    EvaluateOptions,
    PathLike,
    PlotOptions,
    QueryLike,
    TableLike,
)
from contra_db.validation import Duration
lazy from contra_db.analysis.clustering.persistence import prepare_save
lazy from contra_db.analysis.clustering.request import Cluster
lazy from contra_db.analysis.clustering.result import Clustering
lazy from contra_db.analysis.deviations.request import Deviations
lazy from contra_db.analysis.evaluation import Evaluation, evaluate
lazy from contra_db.plotting import evaluation_charts

_CLUSTER_FIELDS = "measure", "k", "within", "min_size", "where", "client", "geometry"


class AnalysisMethods(DatabaseBase):
    @expand_options(ClusterOptions, GRID_SETTINGS)
    def cluster(self, method: ClusterMethod | None = None, **options: Unpack[ClusterOptions]) -> pa.Table:
        """Group the trajectories that follow the same route. This is the `table` of `clustering`.

        Parameters
        ----------
        method : {"routes", "peaks", "dbscan", "hdbscan", "kmedoids"}, optional
            "routes" finds tight groups that go the same way from start to end, and "peaks" finds density
            peaks of any width. Default: "kmedoids" with `k`, "dbscan" with `within`, "peaks" with `measure`,
            and otherwise "routes".
        **options
            The keywords of `ClusterOptions`, such as `measure`, `k`, `within`, `min_size` and `save`.

        Returns
        -------
        pyarrow.Table
            One row per trajectory, ordered by id.

            traj_id : string
                The trajectory.
            cluster : int64
                Its cluster, from 0 for the largest. -1 is noise.
            is_medoid : bool
                Whether it is the member with the least sum of distances to the others.

        Raises
        ------
        InputError
            If a parameter is invalid or does not apply to `method`, or `save` names a table of your own.
        StoreError
            If `save` is given and the database is read-only.

        Examples
        --------
        >>> import contra_db, pyarrow as pa
        >>> db = contra_db.connect()
        >>> x, y = [0, 900] * 3, [0, 0, 30, 30, 100, 100]
        >>> report = db.load(pa.table({"id": list("aabbcc"), "x": x, "y": y}))
        >>> db.cluster(within=50, min_size=2, measure="hausdorff")["cluster"].to_pylist()
        [0, 0, -1]
        """
        return self.clustering(method, **options).table

    @expand_options(ClusterOptions, GRID_SETTINGS)
    def clustering(
        self, method: ClusterMethod | None = None, **options: Unpack[ClusterOptions]
    ) -> Clustering:
        """Group the trajectories, and return the clusters with their quality and the chosen settings.

        Parameters
        ----------
        method : {"routes", "peaks", "dbscan", "hdbscan", "kmedoids"}, optional
            "routes" finds tight groups that go the same way from start to end, and "peaks" finds density
            peaks of any width. Default: "kmedoids" with `k`, "dbscan" with `within`, "peaks" with `measure`,
            and otherwise "routes".
        **options
            The keywords of `ClusterOptions`, such as `measure`, `k`, `within`, `min_size` and `save`.

        Returns
        -------
        Clustering
            It prints as a summary, and has these attributes.

            table : pyarrow.Table
                `traj_id`, `cluster` and `is_medoid`, as `cluster` returns them.
            clusters : pyarrow.Table
                `cluster`, `size`, `medoid` and `spread`, the largest first. The spread is the medoid's mean
                distance from the other members, in `unit`.
            silhouette : float or None
                From -1 to 1, without noise. None with fewer than two clusters.
            noise_share : float
                The fraction of trajectories that are noise.
            settings, chosen
                The options that were used, and the names of those that were chosen automatically.
            notes : tuple of str
                Which trajectories were excluded, and which approximations were used.

        Raises
        ------
        InputError
            If a parameter is invalid or does not apply to `method`, or `save` names a table of your own.
        StoreError
            If `save` is given and the database is read-only.

        Examples
        --------
        >>> import contra_db, pyarrow as pa
        >>> db = contra_db.connect()
        >>> x, y = [0, 900] * 3, [0, 0, 30, 30, 100, 100]
        >>> report = db.load(pa.table({"id": list("aabbcc"), "x": x, "y": y}))
        >>> result = db.clustering(k=2, measure="hausdorff")
        >>> result.settings["method"], result.clusters.select(["size", "spread"]).to_pylist()[0]
        ('kmedoids', {'size': 2, 'spread': 30.0})
        """
        parameters = drop_plot_options(options)
        if (table_name := parameters.pop("save", None)) is not None:
            self._collection.check_writable()
        save_clustering = prepare_save(self._collection.store, table_name)
        fields = {name: parameters.pop(name) for name in _CLUSTER_FIELDS if name in parameters}
        clustering = self._execute_request(
            Cluster(method=method, options=parameters, **fields), options
        ).details
        save_clustering(clustering)
        return clustering

    @expand_options(PlotOptions)
    def deviations(
        self,
        route: QueryLike | Mapping[str, QueryLike] | None = None,
        within: float | None = None,
        clusters: str | TableLike | None = None,
        *,
        max_gap: Duration | None = None,
        where: str | None = None,
        geometry: bool = False,
        **options: Unpack[PlotOptions],
    ) -> pa.Table:
        """Measure how far, where and when each trajectory left a route.

        Parameters
        ----------
        route : query, optional
            The planned line: a stored id, an array, a table, WKT, WKB, a Shapely geometry or a path.
            A file, a table, a table's name or a dict may hold several lines; each trajectory is compared
            with the one that it follows best. Default: the routes that `cluster` finds.
        within : float, optional
            Maximum distance that counts as on the route, in metres or planar units. Default: a corridor that
            holds 95% of the fixes of the trajectories that follow each route. It is never below the position
            noise, and for a planned line otherwise at most half the cell size.
        clusters : str or table, optional
            Use these clusters as the routes: a saved table's name, or a table with `traj_id` and `cluster`.
            It cannot be combined with `route`.
        max_gap : duration, optional
            Never interpolate across a longer step: seconds, a timedelta, or text such as "1h". Default: a
            step is a gap if it exceeds both 15 minutes and five times its trajectory's median step, unless
            its ends are within `within` of each other.
        where : str, optional
            SQL condition on `contra_trajectories` that selects the rows. Routes still come from all
            trajectories.
        geometry : bool, default False
            Add each longest excursion as a `geom` column of GeoArrow WKB.
        **options
            The keywords of `PlotOptions`: `plot`, `bbox` and `ax`.

        Returns
        -------
        pyarrow.Table
            One row per trajectory, the greatest `off_length` first. Lengths are in metres or planar units.
            An excursion is a maximal part of it that is beyond `within` of the route and holds a fix.

            traj_id : string
                The trajectory.
            cluster : int64
                The route that it was compared with. Null with `route`.
            distance : float64
                The maximum distance of its fixes and excursions from the route.
            off_length : float64
                The total length of its excursions.
            covered : float64
                The fraction of the route that is within `within` of it.
            left_at, rejoined_at : timestamp
                The start and end of its longest excursion. Null without an excursion or without times.
            extra_length : float64
                The length of its excursions that rejoin the route, less that of the route that they bypass.
            reversed : bool
                Whether it runs against the route.
            route_id : string
                The id of the planned line. Null for found routes, and for a line without an id.

        Raises
        ------
        InputError
            If a query or another parameter is invalid.
        NotFoundError
            If a query is an unknown id.

        Examples
        --------
        >>> import contra_db, pyarrow as pa
        >>> db = contra_db.connect()
        >>> x, y = [0, 300, 300, 600, 600, 1000], [0, 0, 300, 300, 0, 0]
        >>> report = db.load(pa.table({"id": ["detour"] * 6, "x": x, "y": y}))
        >>> (row,) = db.deviations("LINESTRING(0 0, 1000 0)", within=50).to_pylist()
        >>> round(row["distance"]), round(row["off_length"]), round(row["extra_length"])
        (300, 800, 500)
        """
        request = Deviations(route=route, within=within, clusters=clusters, max_gap=max_gap, where=where)
        return self._execute_request(request, options, geometry).table

    @expand_options(EvaluateOptions)
    def evaluate(
        self,
        measures: MeasureName | Literal["all"] | Sequence[MeasureName] | None = None,
        *,
        where: str | None = None,
        plot: PathLike | bool | None = None,
        seed: int = 0,
        full: bool = False,
        **options: Unpack[EvaluateOptions],
    ) -> Evaluation:
        """Find out, without labels, which measure and settings suit this collection.

        Each sampled trajectory is split into its odd and its even points. A good measure ranks the two
        halves nearest to each other, also after points are dropped or noise is added.

        Parameters
        ----------
        measures : str or sequence of str, optional
            Measure names, or "all". Default: contra, corridor, edwp, cats, lcss, dtw and hausdorff.
        where : str, optional
            SQL condition on `contra_trajectories` that selects the trajectories to sample. Default: all.
        plot : path or bool, optional
            Also draw charts: to a .png, .svg or .pdf file or, if True, in a new pyplot figure.
        seed : int, default 0
            Seed of the sample, the dropped points and the noise.
        full : bool, default False
            Run every level, query, experiment and sweep.
        **options
            The keywords of `EvaluateOptions`. A measure parameter goes to each measure that takes it;
            `tau` and `speed_weight` are refused, because the experiments use no times.

        Returns
        -------
        Evaluation
            It prints as a report, and has these attributes.

            table : pyarrow.Table
                One row per score: `experiment`, `measure`, `condition`, `level`, `setting`, `value`,
                `precision`, `mean_rank`, `deviation` and `seconds`. Scores that do not apply are null.
            recommendation
                The best `measure`, its `options`, and the `grid` to pass to `reindex` if one is better.

        Raises
        ------
        InputError
            If a parameter is invalid, or too few trajectories have enough points.

        Examples
        --------
        >>> import contra_db, pyarrow as pa
        >>> db = contra_db.connect()
        >>> fixes = [{"id": lane, "x": 10 * step, "y": 500 * lane} for lane in range(5) for step in range(40)]
        >>> report = db.load(pa.Table.from_pylist(fixes))
        >>> result = db.evaluate("hausdorff", experiments="clean")
        >>> result.table.select(["measure", "condition", "precision"]).to_pylist()
        [{'measure': 'hausdorff', 'condition': 'clean', 'precision': 1.0}]
        """
        path = self._resolve_plot_path(plot)
        path = path and evaluation_charts.validate_chart_path(path)
        result = self._collection.run_on_snapshot(
            lambda snapshot: evaluate(
                snapshot, measures, snapshot.evaluate_filter(where), seed=seed, full=full, **options
            )
        )
        if plot:
            evaluation_charts.draw_charts(path, result)
        return result

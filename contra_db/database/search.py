"""The `Database` methods that compare whole trajectories under a measure."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TextIO, Unpack

lazy import pyarrow as pa

from contra_db.database.base import GRID_SETTINGS, DatabaseBase, drop_plot_options
from contra_db.keyword_options import expand_options
from contra_db.measures import MeasureName, MeasureOptions
from contra_db.parameter_types import DaskClient, PathLike, QueryLike, SearchOptions, TableFormat
from contra_db.storage.connection import validate_output
lazy from contra_db.export.tables import write_rows
lazy from contra_db.queries.distance import Distance
lazy from contra_db.queries.pairs import Matrix, Pairs
lazy from contra_db.queries.similar import Similar, SimilarMany


class SearchMethods(DatabaseBase):
    @expand_options(SearchOptions, GRID_SETTINGS)
    def similar(
        self,
        query: QueryLike,
        k: int | None = 10,
        *,
        measure: MeasureName = "contra",
        within: float | None = None,
        where: str | None = None,
        geometry: bool = False,
        **options: Unpack[SearchOptions],
    ) -> pa.Table:
        """Find the trajectories nearest to a query. The result equals that of a full scan.

        Under "contra" a match must share a grid cell with the query, so there may be fewer than `k` rows.

        Parameters
        ----------
        query : query
            A stored id, which is excluded from the result; an n x 2 array of (longitude, latitude) or (x, y);
            a table of one trajectory; WKT; WKB; a Shapely geometry; or a path.
        k : int or None, default 10
            Maximum number of rows. None returns every match.
        measure : str, default "contra"
            "contra", "lcss", "edr" or "cats" (from 0 to 1); "hausdorff", "hausdorff_segment", "sspd",
            "frechet", "frechet_continuous" or "edwp" (metres or planar units); "dtw" or "erp" (a sum of
            those); or "corridor" (nats).
        within : float, optional
            Maximum distance, inclusive, in the measure's unit. Default: unlimited.
        where : str, optional
            SQL condition on `contra_trajectories`, applied before the top `k` are taken.
        geometry : bool, default False
            Add each match's trajectory as a `geom` column of GeoArrow WKB.
        **options
            The keywords of `SearchOptions`: measure parameters such as `eps`, and `plot`, `bbox` and `ax`.

        Returns
        -------
        pyarrow.Table
            Ordered by distance, then by id.

            traj_id : string
                The matching trajectory.
            distance : float64
                Its distance from the query, in the measure's unit.
            rank : int64
                The row number, from 1.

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
        >>> x, y = [0, 900] * 3, [0, 0, 30, 30, 100, 100]
        >>> report = db.load(pa.table({"id": list("aabbcc"), "x": x, "y": y}))
        >>> db.similar("a", k=1, measure="hausdorff").to_pylist()
        [{'traj_id': 'b', 'distance': 30.0, 'rank': 1}]
        >>> db.similar("LINESTRING(0 90, 900 90)", measure="frechet", within=60)["traj_id"].to_pylist()
        ['c', 'b']
        """
        parameters = drop_plot_options(options)
        request = Similar(query=query, k=k, measure=measure, within=within, where=where, options=parameters)
        return self._execute_request(request, options, geometry).table

    @expand_options(SearchOptions, GRID_SETTINGS)
    def similar_many(
        self,
        queries: Iterable[QueryLike] | Mapping[str, QueryLike],
        k: int | None = 10,
        *,
        measure: MeasureName = "contra",
        within: float | None = None,
        where: str | None = None,
        client: DaskClient | None = None,
        geometry: bool = False,
        **options: Unpack[SearchOptions],
    ) -> pa.Table:
        """Run `similar` for each of several queries, in parallel.

        Parameters
        ----------
        queries : iterable or mapping
            Queries as for `similar`, or a dict of them by name, such as `read` returns.
        k : int or None, default 10
            Maximum number of rows per query. None returns every match.
        measure : str, default "contra"
            "contra", "lcss", "edr" or "cats" (from 0 to 1); "hausdorff", "hausdorff_segment", "sspd",
            "frechet", "frechet_continuous" or "edwp" (metres or planar units); "dtw" or "erp" (a sum of
            those); or "corridor" (nats).
        within : float, optional
            Maximum distance, inclusive, in the measure's unit. Default: unlimited.
        where : str, optional
            SQL condition on `contra_trajectories`, applied before the top `k` are taken.
        client : distributed.Client, optional
            Run on this Dask cluster. Default: local threads.
        geometry : bool, default False
            Add each match's trajectory as a `geom` column of GeoArrow WKB.
        **options
            The keywords of `SearchOptions`: measure parameters such as `eps`, and `plot`, `bbox` and `ax`.

        Returns
        -------
        pyarrow.Table
            In the order of `queries`.

            query_id : string
                The query's dict key or id, or else its index in `queries`.
            traj_id, distance, rank
                As for `similar`. The rank starts at 1 for each query.

        Raises
        ------
        InputError
            If a query or another parameter is invalid.
        NotFoundError
            If a query is an unknown id.
        LimitError
            If the result would not fit in memory.

        Examples
        --------
        >>> import contra_db, pyarrow as pa
        >>> db = contra_db.connect()
        >>> x, y = [0, 900] * 3, [0, 0, 30, 30, 100, 100]
        >>> report = db.load(pa.table({"id": list("aabbcc"), "x": x, "y": y}))
        >>> db.similar_many(["a", [(0, 90), (900, 90)]], k=1, measure="hausdorff").to_pydict()
        {'query_id': ['a', '1'], 'traj_id': ['b', 'c'], 'distance': [30.0, 10.0], 'rank': [1, 1]}
        """
        parameters = drop_plot_options(options)
        request = SimilarMany.from_queries(
            queries, k=k, measure=measure, within=within, where=where, client=client, options=parameters
        )
        return self._execute_request(request, options, geometry).table

    @expand_options(SearchOptions, GRID_SETTINGS)
    def distance(
        self, a: QueryLike, b: QueryLike, measure: MeasureName = "contra", **options: Unpack[SearchOptions]
    ) -> float:
        """Compute the distance between two trajectories, with the collection's grid.

        Parameters
        ----------
        a, b : query
            Each is a stored id, an array, a table, WKT, WKB, a Shapely geometry or a path.
        measure : str, default "contra"
            "contra", "lcss", "edr" or "cats" (from 0 to 1); "hausdorff", "hausdorff_segment", "sspd",
            "frechet", "frechet_continuous" or "edwp" (metres or planar units); "dtw" or "erp" (a sum of
            those); or "corridor" (nats).
        **options
            The keywords of `SearchOptions`: measure parameters such as `eps`, and `plot`, `bbox` and `ax`.

        Returns
        -------
        float
            The distance, in the measure's unit.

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
        >>> report = db.load(pa.table({"id": list("aabb"), "x": [0, 900] * 2, "y": [0, 0, 30, 30]}))
        >>> db.distance("a", "b", "frechet"), db.distance("a", "b", "lcss", eps=30)
        (30.0, 0.0)
        """
        request = Distance(a=a, b=b, measure=measure, options=drop_plot_options(options))
        return self._execute_request(request, options).table[0][0].as_py()

    @expand_options(MeasureOptions, GRID_SETTINGS)
    def pairs(
        self,
        within: float | None = None,
        k: int | None = None,
        *,
        measure: MeasureName = "contra",
        where: str | None = None,
        left: str | None = None,
        on: str | None = None,
        client: DaskClient | None = None,
        output: PathLike | TextIO | None = None,
        format: TableFormat | None = None,
        **options: Unpack[MeasureOptions],
    ) -> Any:
        """Join the collection with itself: all pairs within a distance, or each trajectory's nearest.

        Parameters
        ----------
        within : float, optional
            Maximum distance, inclusive, in the measure's unit. Without `k`, `left` and `on`, each pair is
            listed once, with `a < b`. At least one of `within` and `k` is required.
        k : int, optional
            Pair each trajectory `a` with its `k` nearest.
        measure : str, default "contra"
            "contra", "lcss", "edr" or "cats" (from 0 to 1); "hausdorff", "hausdorff_segment", "sspd",
            "frechet", "frechet_continuous" or "edwp" (metres or planar units); "dtw" or "erp" (a sum of
            those); or "corridor" (nats).
        where : str, optional
            SQL condition on `contra_trajectories` that `b` must meet. Without `left`, so must `a`.
        left : str, optional
            SQL condition on `contra_trajectories` that selects the trajectories `a`. Default: `where`.
        on : str, optional
            SQL condition on the rows `a` and `b` of `contra_trajectories`, such as
            "b.start_time < a.start_time". Like `left` and `where`, it applies before the top `k` are taken.
        client : distributed.Client, optional
            Run on this Dask cluster. Default: local threads.
        output : path or text stream, optional
            Stream the rows there, unordered and in bounded memory, instead of returning them.
        format : {"csv", "json", "parquet"}, optional
            Format of `output`. Default: that of its suffix, or "csv" for a stream.
        **options
            The keywords of `MeasureOptions`, such as `eps`.

        Returns
        -------
        pyarrow.Table or int
            With `output`, the number of rows written. Otherwise a table ordered by `a`.

            a, b : string
                The two trajectory ids.
            distance : float64
                Their distance, in the measure's unit.

        Raises
        ------
        InputError
            If a parameter is invalid, or neither `within` nor `k` is given.
        LimitError
            If the result would not fit in memory; use `output`.

        Examples
        --------
        >>> import contra_db, pyarrow as pa
        >>> db = contra_db.connect()
        >>> x, y = [0, 900] * 3, [0, 0, 30, 30, 100, 100]
        >>> report = db.load(pa.table({"id": list("aabbcc"), "x": x, "y": y}))
        >>> db.pairs(within=70, measure="hausdorff").to_pydict()
        {'a': ['a', 'b'], 'b': ['b', 'c'], 'distance': [30.0, 70.0]}
        >>> db.pairs(k=1, measure="hausdorff", left="traj_id = 'b'", on="b.start_y > a.start_y").to_pylist()
        [{'a': 'b', 'b': 'c', 'distance': 70.0}]
        >>> db.pairs(k=1, measure="hausdorff", output="nearest.csv")
        3
        """
        request = Pairs(
            within=within,
            k=k,
            measure=measure,
            where=where,
            left=left,
            on=on,
            client=client,
            options={**options},
        )
        if output is None:
            return self._execute_request(request, {}).table
        target = validate_output(output, self._collection.path)
        return self._collection.run_on_snapshot(  # rows that were written to a stream rule out a retry
            lambda snapshot: write_rows(request.stream_batches(snapshot), target, format),
            once=not isinstance(target, Path),
        )

    @expand_options(MeasureOptions, GRID_SETTINGS)
    def matrix(
        self,
        within: float | None = None,
        *,
        measure: MeasureName = "contra",
        where: str | None = None,
        client: DaskClient | None = None,
        **options: Unpack[MeasureOptions],
    ) -> tuple[list[str], Any]:
        """Compute the distance matrix of the collection.

        Parameters
        ----------
        within : float, optional
            Return a sparse matrix of the distances up to this one, in the measure's unit; below 0.731 for
            "contra". Default: a dense matrix.
        measure : str, default "contra"
            "contra", "lcss", "edr" or "cats" (from 0 to 1); "hausdorff", "hausdorff_segment", "sspd",
            "frechet", "frechet_continuous" or "edwp" (metres or planar units); "dtw" or "erp" (a sum of
            those); or "corridor" (nats).
        where : str, optional
            SQL condition on `contra_trajectories` that selects the rows and columns. Default: all.
        client : distributed.Client, optional
            Compute a sparse matrix on this Dask cluster. Default: local threads.
        **options
            The keywords of `MeasureOptions`, such as `eps`.

        Returns
        -------
        ids : list of str
            The id of each row and column, in text order.
        matrix : numpy.ndarray or scipy.sparse.csr_matrix
            A sparse matrix stores zero distances and the diagonal; a missing entry exceeds `within`.

        Raises
        ------
        InputError
            If a parameter is invalid.
        LimitError
            If the matrix would not fit in memory.

        Examples
        --------
        >>> import contra_db, pyarrow as pa
        >>> db = contra_db.connect()
        >>> report = db.load(pa.table({"id": list("aabb"), "x": [0, 900] * 2, "y": [0, 0, 30, 30]}))
        >>> ids, matrix = db.matrix(measure="hausdorff")
        >>> ids, matrix.tolist()
        (['a', 'b'], [[0.0, 30.0], [30.0, 0.0]])
        """
        request = Matrix(within=within, measure=measure, where=where, client=client, options={**options})
        return self._collection.run_on_snapshot(request.compute_matrix)

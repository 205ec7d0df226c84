"""The `Database` methods that read sources or change the collection."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from typing import Unpack

from contra_db.collection.migrations import open_write_transaction
from contra_db.database.base import DatabaseBase
from contra_db.keyword_options import expand_options
from contra_db.parameter_types import LoadOptions, Source
lazy from contra_db.collection.compaction import compact_database
lazy from contra_db.collection.delete import delete_trips
lazy from contra_db.geometry.tracks import Floats
lazy from contra_db.index.build import update_index
lazy from contra_db.ingest.pipeline import load_source
lazy from contra_db.ingest.report import LoadReport
lazy from contra_db.queries.query_parser import parse_ids, read_trajectories
lazy from contra_db.storage.arrow import make_string_array


def load_and_check(
    db: DatabaseBase,
    source: Source,
    options: Mapping[str, object],
    check: Callable[[LoadReport], None] | None = None,
) -> LoadReport:
    """As `Database.load`. `check` receives the report before the commit, and can raise to roll back."""
    with db._collection.lock_for_write() as store:
        # A checkpoint after a later load would also rewrite stored trips.
        owns_commit = db._settings_reset_sql and not store.is_in_transaction()
        is_first_load = owns_commit and store.fetch_value("ingest_write.is_empty")
        with store.lower_checkpoint_threshold() if is_first_load else nullcontext():
            return load_source(store, source, options, check_report=check)


class LoadMethods(DatabaseBase):
    @expand_options(LoadOptions)
    def load(self, source: Source, **options: Unpack[LoadOptions]) -> LoadReport:
        """Add the fixes of `source` to the collection and index them, in one transaction.

        Loads append: new fixes merge into the trajectories that they continue, and duplicates are dropped.
        The options from `split_gap` to `min_points` are stored and apply to later loads. A new value splits
        the whole collection again, and 0 disables a rule.

        Parameters
        ----------
        source : path, sequence of paths, or table
            Files, directories or glob patterns; an Arrow, pandas, GeoPandas or Polars table; MovingPandas
            trajectories; or a DuckDB relation. The format is detected from the content.
        **options
            The keywords of `LoadOptions`: how to read, split, clean and index the source.

        Returns
        -------
        LoadReport
            It prints as a summary. Its main attributes are:

            read, stored, duplicates : int
                Numbers of fixes, with `read == stored + duplicates + sum(set_aside.values())`.
            set_aside : dict
                The number of rejected fixes by reason. The view `contra_rejects` lists them.
            trajectories, total_trajectories : int
                The numbers of new or changed trajectories, and of all.
            new_ids, changed_ids, removed_ids
                The trajectories that the load added, changed and removed.
            used, kept, not_kept
                The source column of each role, and the other columns that were kept or not.
            skipped, notes
                The reason for each skipped file, and remarks on what was inferred.

        Raises
        ------
        InputError
            If an option is invalid, or the source is unreadable, ambiguous or conflicts with stored data.
        LimitError
            If the source exceeds a limit, such as 20 million fixes under one id.
        StoreError
            If the database is read-only or cannot be written.

        Examples
        --------
        >>> import contra_db, pyarrow as pa
        >>> db = contra_db.connect()
        >>> times = [f"2024-05-06 {clock}" for clock in ("08:00", "08:01", "12:00", "12:01")]
        >>> fixes = pa.table({"cab": ["7"] * 4, "time": times, "lon": [10, 10.01] * 2, "lat": [50] * 4})
        >>> report = db.load(fixes, id="cab", split_gap="15m")
        >>> report.stored, report.trajectories
        (4, 2)
        >>> db.sql("SELECT traj_id FROM contra_trajectories ORDER BY 1").fetchall()
        [('7@2024-05-06T08:00:00',), ('7@2024-05-06T12:00:00',)]
        """
        return load_and_check(self, source, options)

    @expand_options(LoadOptions)
    def read(self, source: Source, **options: Unpack[LoadOptions]) -> tuple[dict[str, Floats], LoadReport]:
        """Read the trajectories of `source` as arrays, for example for `similar_many`. Nothing is stored.

        The collection's stored rules, such as `split_gap`, apply only if they are given again.

        Parameters
        ----------
        source : path, sequence of paths, or table
            Anything that `load` accepts.
        **options
            The keywords of `LoadOptions`, as for `load`.

        Returns
        -------
        tracks : dict of str to numpy.ndarray
            By id, an n x 2 array in the collection's coordinates, or n x 3 with times in Unix seconds.
        report : LoadReport
            The counts, and the columns that were used.

        Raises
        ------
        InputError
            If an option is invalid, or the source is unreadable, ambiguous, or cannot be transformed to the
            collection's coordinates.

        Examples
        --------
        >>> import contra_db, pyarrow as pa
        >>> db = contra_db.connect()
        >>> report = db.load(pa.table({"id": list("aabb"), "x": [0, 900] * 2, "y": [0, 0, 30, 30]}))
        >>> tracks, report = db.read(pa.table({"id": ["q", "q"], "x": [0, 900], "y": [25, 25]}))
        >>> tracks["q"].tolist()
        [[0.0, 25.0], [900.0, 25.0]]
        >>> db.similar_many(tracks, k=1, measure="hausdorff").to_pylist()
        [{'query_id': 'q', 'traj_id': 'b', 'distance': 5.0, 'rank': 1}]
        """
        return read_trajectories(self._read_settings(), source, dict(options))

    def delete(self, ids: str | Iterable[str]) -> int:
        """Delete trajectories, and the fixes that were set aside from them.

        Parameters
        ----------
        ids : str or iterable of str
            Trajectory ids. The id of an object that has only rejected fixes is accepted too.

        Returns
        -------
        int
            The number of deleted trajectories.

        Raises
        ------
        NotFoundError
            If an id is unknown. Nothing is deleted then.
        StoreError
            If the database is read-only or cannot be written.

        Examples
        --------
        >>> import contra_db, pyarrow as pa
        >>> db = contra_db.connect()
        >>> report = db.load(pa.table({"id": list("aabb"), "x": [0, 900] * 2, "y": [0, 0, 30, 30]}))
        >>> db.delete("a"), db.info()["trajectories"]
        (1, 1)
        """
        with self._collection.lock_for_write() as store:
            return delete_trips(store, make_string_array(parse_ids(ids)))

    def reindex(
        self, cell_size: float | None = None, kernel: int | None = None, bridge: bool | None = None
    ) -> None:
        """Rebuild the index from the stored fixes, optionally on another grid.

        Parameters
        ----------
        cell_size : float, optional
            Contra's cell size, in metres or planar units. Default: the stored size if it was given
            explicitly; an automatic size is derived from the data again.
        kernel : int, optional
            Contra's kernel size, from 1 to 8. Default: the stored size.
        bridge : bool, optional
            Let Contra interpolate along long steps. Default: the stored setting.

        Raises
        ------
        InputError
            If a parameter is invalid.
        LimitError
            If `cell_size` is too small for the data.
        StoreError
            If the database is read-only or cannot be written.

        Examples
        --------
        >>> import contra_db, pyarrow as pa
        >>> db = contra_db.connect()
        >>> report = db.load(pa.table({"id": list("aabb"), "x": [0, 900] * 2, "y": [0, 0, 30, 30]}))
        >>> db.reindex(cell_size=50, kernel=5)
        >>> db.info()["cell_size"], db.info()["kernel"]
        (50.0, 5)
        """
        with self._collection.lock_for_write() as store, open_write_transaction(store, recreate_views=True):
            update_index(store, cell_size, kernel, bridge, rebuild_all=True)

    def compact(self) -> None:
        """Rewrite the database file without its free space and without the bytes of deleted data.

        Every fix, rejected fix and setting is preserved, and so are your own tables in all schemas. The file
        is replaced atomically, which needs up to three times its size in its directory.

        Raises
        ------
        StoreError
            If the database is read-only, in memory or registered; if it has an open transaction, another
            connection or another hard link; or if the disk is full. The file is unchanged then.

        Examples
        --------
        >>> import contra_db, pyarrow as pa
        >>> from pathlib import Path
        >>> with contra_db.connect("trips.duckdb") as db:
        ...     report = db.load(pa.table({"id": ["public", "private-trip"], "x": [0, 900], "y": [0, 0]}))
        ...     deleted_count = db.delete("private-trip")
        ...     db.compact()
        ...     db.info()["trajectories"]
        1
        >>> b"private-trip" in Path("trips.duckdb").read_bytes()
        False
        """
        compact_database(self._collection)

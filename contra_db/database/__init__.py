"""The public `Database` class, assembled from one group of methods per module."""

import duckdb

from contra_db.collection.catalog import (
    find_schema,
    get_database,
    parse_collection_name,
    resolve_collection,
    use_schema,
)
from contra_db.database.analysis import AnalysisMethods
from contra_db.database.areas import AreaMethods
from contra_db.database.exploring import ExplorerMethods
from contra_db.database.loading import LoadMethods
from contra_db.database.output import OutputMethods
from contra_db.database.scoping import scope_methods
from contra_db.database.search import SearchMethods
from contra_db.database.subtrajectory import SubtrajectoryMethods
from contra_db.database.temporal import TemporalMethods
from contra_db.database.timeline import TimelineMethods
from contra_db.errors import InputError, StoreError
from contra_db.parameter_types import PathLike
from contra_db.storage.connection import MEMORY, Connection, open_database
from contra_db.storage.statements import Store, quote_identifier


class Database(
    LoadMethods,
    ExplorerMethods,
    SearchMethods,
    SubtrajectoryMethods,
    TemporalMethods,
    AreaMethods,
    TimelineMethods,
    AnalysisMethods,
    OutputMethods,
):
    """A collection of trajectories in DuckDB. Create one with `connect` or `register`.

    It is a context manager, and threads may share it. Query results are `pyarrow.Table` objects.

    Notes
    -----
    Coordinates are (longitude, latitude) in degrees with distances in metres or, in a planar collection,
    (x, y) with distances in their unit. Times are UTC.

    A *query* is a stored id, an n x 2 array (n x 3 with times in seconds), a table of one trajectory, WKT,
    WKB, a Shapely geometry or the path of a file. A stored id takes precedence over a file of that name.

    A *duration* is a number of seconds, a `datetime.timedelta`, or text such as "15m" or "1h30m".

    `where` is executed as SQL, so never build it from untrusted text.

    Examples
    --------
    >>> import contra_db, pyarrow as pa
    >>> with contra_db.connect() as db:
    ...     report = db.load(pa.table({"id": list("aabb"), "x": [0, 900, 0, 900], "y": [0, 0, 30, 30]}))
    ...     db.similar("a", measure="hausdorff").to_pylist()
    [{'traj_id': 'b', 'distance': 30.0, 'rank': 1}]
    """


@scope_methods
class _ScopedDatabase(Database):
    """A registered collection that was named, so that its schema need not be the one in use."""


def connect(path: PathLike = MEMORY, read_only: bool = False, collection: str | None = None) -> Database:
    """Open a collection in a DuckDB file.

    Parameters
    ----------
    path : path, default ":memory:"
        The database file, which is created unless `read_only`. The default is a database in memory.
    read_only : bool, default False
        Refuse writes. Any number of processes can read a file, or one can write it.
    collection : str, optional
        The collection, which lives in the schema of this name and is created unless `read_only`. Each has
        its own grid, coordinate system and index. Default: "main".

    Returns
    -------
    Database

    Raises
    ------
    InputError
        If `path` is not a path, or `collection` is not a name.
    NotFoundError
        If `collection` does not exist under `read_only`.
    StoreError
        If the file is not a DuckDB database, is locked by another process, has a newer format, or is
        missing under `read_only`.

    Examples
    --------
    >>> import contra_db
    >>> with contra_db.connect("trips.duckdb") as db:
    ...     db.info()["trajectories"]
    0
    """
    return open_collection(path, read_only, collection, create=not read_only)


def open_collection(
    path: PathLike, read_only: bool, collection: str | None, create: bool, defer_migration: bool = False
) -> Database:
    """As `connect`. With `defer_migration`, an outdated file changes only when a write succeeds."""
    connection = open_database(path, read_only)
    try:
        is_new_schema = False
        if collection is not None:
            store = Store(lambda: connection)
            is_new_schema = find_schema(store, parse_collection_name(collection)) is None
            schema = resolve_collection(store, collection, create)
            store.run("collection.use", schema=quote_identifier(get_database(store), schema))
        database = Database(connection, owns_connection=True, defer_migration=defer_migration)
        database._collection.is_new_schema = is_new_schema
        return database
    except BaseException:
        connection.close()
        raise


def register(connection: Connection, collection: str | None = None) -> Database:
    """Keep a collection in your own DuckDB database, and install the compiled macros on its connection.

    Parameters
    ----------
    connection : duckdb.DuckDBPyConnection
        An open connection outside a transaction. Loads and deletes join its later transactions.
    collection : str, optional
        The collection, which lives in the schema of this name and is created if necessary. The connection
        keeps its schema in use, so a relation that a method takes or returns is read into memory at once.
        Default: the schema in use.

    Returns
    -------
    Database
        Closing it leaves `connection` open.

    Raises
    ------
    InputError
        If `connection` is not a DuckDB connection, or `collection` is not a name.
    NotFoundError
        If `collection` does not exist and the connection is read-only.
    StoreError
        If a transaction is open, or the connection has a `default_collation`.

    Examples
    --------
    >>> import contra_db, duckdb
    >>> connection = duckdb.connect()
    >>> db = contra_db.register(connection)
    >>> report = db.load(connection.sql("FROM (VALUES ('a', 0, 0), ('b', 30, 40)) AS fixes(id, x, y)"))
    >>> connection.sql("FROM contra_similar('a', measure := 'dtw')").fetchall()
    [('b', 50.0, 1)]
    """
    if not isinstance(connection, duckdb.DuckDBPyConnection):
        raise InputError(
            f"register takes a DuckDB connection, not {type(connection).__name__}; `connect` takes a path."
        )
    if (store := Store(lambda: connection)).is_in_transaction():
        raise StoreError("A rollback would undo the registration; call register before BEGIN.")
    if collection is None:
        database = Database(connection, owns_connection=False)
    else:
        database_name, _, _, read_only = store.fetch_rows("collection.location")[0]
        with use_schema(store, database_name, resolve_collection(store, collection, create=not read_only)):
            database = _ScopedDatabase(connection, owns_connection=False)
    database._install_macros()
    return database

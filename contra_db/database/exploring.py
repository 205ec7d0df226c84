"""The `Database` method that opens the interactive map."""

lazy import webbrowser

from contra_db.database.areas import AreaMethods
from contra_db.database.search import SearchMethods
from contra_db.database.subtrajectory import SubtrajectoryMethods
from contra_db.validation import parse_bool, parse_integer
lazy from contra_db.explorer.backend import Backend
lazy from contra_db.explorer.server import Explorer


class ExplorerMethods(SearchMethods, SubtrajectoryMethods, AreaMethods):
    def explore(self, *, port: int = 0, browser: bool = False) -> Explorer:
        """Start an interactive map on which to draw queries, and return at once.

        The map is served on 127.0.0.1 from a background thread, and only reads the collection.

        Parameters
        ----------
        port : int, default 0
            The TCP port. 0 selects a free one.
        browser : bool, default False
            Open the map in the default browser.

        Returns
        -------
        Explorer
            A context manager, which a notebook shows as the map. `url` is its address, `wait()` blocks until
            Ctrl-C, and `close()` stops the server.

        Raises
        ------
        InputError
            If `port` is invalid or in use, or the collection is empty.

        Examples
        --------
        >>> import contra_db, pyarrow as pa
        >>> db = contra_db.connect()
        >>> report = db.load(pa.table({"id": list("aabb"), "x": [0, 900] * 2, "y": [0, 0, 30, 30]}))
        >>> with db.explore() as explorer:
        ...     explorer.url.startswith("http://127.0.0.1:")
        True
        """
        port, browser = parse_integer(port, "port", 0, 65535), parse_bool(browser, "browser")
        explorer = Explorer(Backend(self, self._collection), port)
        if browser:
            webbrowser.open(explorer.url)
        return explorer

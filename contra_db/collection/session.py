"""The state of an open collection: its cursors, write lock, data version and cache."""

import os
import re
import threading
import time
import uuid
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress

from contra_db.collection import migrations
from contra_db.collection.cache import LruCache
from contra_db.collection.catalog import find_schema, list_collections, resolve_collection, use_schema
from contra_db.errors import ContraError, StoreError, VersionChanged
from contra_db.storage.connection import (
    CLOSED_MESSAGE,
    MISSING_INDEX_MESSAGE,
    Connection,
    count_connections,
    translate_errors,
)
from contra_db.storage.descriptors import is_inherited
from contra_db.storage.schema import read_settings
from contra_db.storage.statements import Store, quote_identifier
lazy from contra_db.collection.overlay import Overlay
lazy from contra_db.collection.snapshot import Snapshot

_STATEMENT_TIMEOUT = 10  # seconds that `compact` waits for the statements of other threads
_COPY_PREFIX = re.compile("^_contra_[0-9a-f]{32}_")  # of the name of an overlay's copy
_FORK_MESSAGE = "A forked process cannot write to its parent's open database; close it there, or load there."
_SHARED_MESSAGE = "Another connection or thread of this program uses the database; end it before `compact`."

# TEMP objects belong to a connection, on which several collections can be registered in turn.
_active_overlays: weakref.WeakKeyDictionary[Connection, Overlay] = weakref.WeakKeyDictionary()
# The collections that the macros on a connection reach, by database and schema.
_registered_collections: weakref.WeakKeyDictionary[Connection, dict[tuple[str, str], Collection]] = (
    weakref.WeakKeyDictionary()
)


class Collection:
    """One connection's view of the collection in its current schema.

    The thread that opened it uses the connection itself, and so shares the user's transaction. Any other
    thread gets a cursor. The connection is held weakly, since UDFs keep a registered collection alive.
    """

    def __init__(
        self, connection: Connection, is_private: bool = False, defer_migration: bool = False
    ) -> None:
        """A private connection runs the user's SQL only inside `run_user_sql`.

        With `defer_migration`, an outdated or absent collection is migrated or created in the transaction of
        the first write, so that the file changes only if that write succeeds.
        """
        self.name = f"_contra_{uuid.uuid4().hex}"
        self.store = Store(self._get_thread_connection)
        self.cache = LruCache()
        self.is_new_schema = False  # if so, and no write has filled the schema, `close` drops it
        self._connection_ref = weakref.ref(connection)
        self._process_id, self._thread = os.getpid(), threading.current_thread()
        self._thread_state = threading.local()
        self._cursors = threading.local()  # those that hold no state of the user's, and can be replaced
        self._open_cursors: weakref.WeakSet[Connection] = weakref.WeakSet()  # the same, across threads
        self._has_run_user_sql = False  # on the connection itself
        self._write_lock, self._connection_lock = threading.RLock(), threading.RLock()
        self._snapshot: Snapshot | None = None
        self._uncommitted_snapshot: Snapshot | None = None  # other threads still use the committed version
        self._time_zone: str | None = None  # of the connection; each cursor follows it
        self._is_private, self._memory_limit = is_private, ""
        self._cached_version: str | None = None  # set while neither the version nor a setting can change
        self._overlay: Overlay | None = None
        self._is_index_missing = False
        self._siblings: dict[str, tuple[Collection, Connection]] = {}  # each on a cursor of its own
        self._sibling_lock = threading.Lock()
        self._database, self.schema, self.path, self.read_only = self.store.fetch_rows("collection.location")[
            0
        ]
        if not self.read_only and self.path and is_inherited(self.path):
            raise StoreError(_FORK_MESSAGE)
        self._activate_overlay(connection)
        if self.read_only or defer_migration:
            self._create_overlay(connection)
        else:
            migrations.create_or_migrate_schema(self.store)
        self.read_version()

    # Other collections of the database

    def register_for_macros(self) -> None:
        """Serve the connection's macros that name this collection, so that they see its open transaction."""
        if (connection := self._connection_ref()) is not None:
            _registered_collections.setdefault(connection, {})[self._database, self.schema] = self

    def get_sibling(self, name: str) -> Collection:
        """Return the database's collection `name`, for a UDF to read."""
        if (connection := self._connection_ref()) is None:
            raise StoreError(CLOSED_MESSAGE)
        if name == self.schema:
            return self
        if registered := _registered_collections.get(connection, {}).get((self._database, name)):
            return registered
        with self._sibling_lock:
            if name in self._siblings:
                return self._siblings[name][0]
            store = Store(lambda: cursor)
            cursor = self._create_cursor(connection)
            if (schema := resolve_collection(store, name, create=False)) == name:
                store.run("collection.use", schema=quote_identifier(self._database, schema))
                self._siblings[name] = Collection(cursor, defer_migration=True), cursor
        return self.get_sibling(schema)

    @contextmanager
    def lock_sibling_for_write(self, name: str, create: bool = False) -> Iterator[Store]:
        """As `lock_for_write`, on a new cursor in the collection `name`, for a UDF.

        With `create`, a missing collection is created, and remains only if the block succeeds.
        """
        self.read_version()
        with self._write_lock, closing(self.store.connection.cursor()) as cursor:
            store = Store(lambda: cursor)
            store.run("collection.use", schema=quote_identifier(self._database, self.schema))
            store.run("collection.set_time_zone", {"time_zone": self._time_zone})
            is_new = find_schema(store, name) not in list_collections(store)
            with store.open_transaction() if is_new else nullcontext():
                schema = resolve_collection(store, name, create)
                store.run("collection.use", schema=quote_identifier(self._database, schema))
                migrations.create_or_migrate_schema(store)
                yield store

    def check_database(self, database: str) -> None:
        """Raise unless `database`, which a calling statement has in use, holds this collection."""
        if database != self._database:
            raise StoreError(f"The connection has moved to another database; run USE {self._database} first.")

    def _close_siblings(self) -> None:
        while self._siblings:
            _, (sibling, _) = self._siblings.popitem()
            sibling._close_idle_cursors()
            sibling.close("")

    def use_own_schema(self) -> AbstractContextManager[None]:
        """Switch the connection to this collection's schema for a block. Cursors are there already."""
        if self.store.connection is not self._connection_ref():
            return nullcontext()
        return use_schema(self.store, self._database, self.schema)

    # Reading

    def read_version(self) -> str:
        """Return the data version that this thread sees. Raises if a setting would give wrong results."""
        if self._cached_version and threading.current_thread() is self._thread:
            return self._cached_version  # the query below would triple the time of a warm search
        version, collation, database, schema, time_zone, limit = self.store.fetch_prepared_row(
            "collection.version"
        )
        if collation not in ("", "binary", "c", "posix"):
            raise StoreError(
                f"The collation {collation} would confuse ids; run RESET default_collation first."
            )
        if (_COPY_PREFIX.sub("", database), schema) != (self._database, self.schema):
            location = f"{self._database}.{self.schema}"
            raise StoreError(f"The connection has moved to another database; run USE {location} first.")
        connection = self.store.connection
        if self.read_only and self._overlay and self._overlay.copy_name not in ("", database):
            _active_overlays.pop(connection, None)  # USE has reset the overlay's search path
        if self._activate_overlay(connection):
            return self.read_version()
        if limit != self._memory_limit:
            self.cache.capacity_bytes, self._memory_limit = self.store.get_memory_limit() // 2, limit
        if connection is self._connection_ref():
            self._time_zone = time_zone
            self._cached_version = version if self._is_private and self.read_only else None
        elif time_zone != self._time_zone:
            self.store.run("collection.set_time_zone", {"time_zone": self._time_zone})
        return version

    def get_snapshot(self, version: str) -> Snapshot:
        for snapshot in (self._snapshot, self._uncommitted_snapshot):
            if snapshot is not None and snapshot.settings.version == version:
                return snapshot
        if self._is_index_missing:
            raise StoreError(MISSING_INDEX_MESSAGE)
        if (settings := read_settings(self.store)).version != version:
            raise VersionChanged
        self._snapshot = snapshot = Snapshot(self.store, self.cache, settings)
        return snapshot

    def run_on_snapshot[T](self, callback: Callable[[Snapshot], T], once: bool = False) -> T:
        """Call `callback` on the current version. After a concurrent write, retry it under the write lock.

        If `callback` can run only `once`, the lock is held from the start.
        """
        with translate_errors():
            if not once:
                with suppress(VersionChanged):
                    return callback(self.get_snapshot(self.read_version()))
            with self._write_lock:
                return callback(self.get_snapshot(self.read_version()))

    # Writing

    def check_process(self) -> None:
        if os.getpid() != self._process_id and not self.read_only:
            raise StoreError(_FORK_MESSAGE)

    def check_writable(self) -> None:
        self.check_process()
        if self.read_only:
            raise StoreError("The database is open read-only; connect without `read_only` to change it.")

    @contextmanager
    def lock_for_write(self) -> Iterator[Store]:
        """Hold the write lock, on a collection whose tables are all current and all in its own schema."""
        self.check_writable()
        with self._write_lock:
            self.read_version()
            overlay = self._overlay
            with self.store.open_transaction() if overlay else nullcontext():
                if overlay:
                    self.store.execute(overlay.revert_sql)
                migrations.create_or_migrate_schema(self.store)
                yield self.store
            self._uncommitted_snapshot = None
            self._discard_overlay()
            if self.store.is_in_transaction():  # UDFs read through cursors, which cannot see this write
                with self.use_udf_cursor():
                    committed_keys = {key for key, *_ in self.store.fetch_rows("snapshot.shards")}
                self._uncommitted_snapshot = self.get_snapshot(self.read_version())
                self._uncommitted_snapshot.pin_uncommitted_shards(committed_keys)

    @contextmanager
    def lock_exclusively(self) -> Iterator[tuple[Store, Callable[[], None]]]:
        """Keep all other threads out, so that the file can be replaced.

        Yields a store on a new cursor, and a function that raises if another connection has been opened.
        """
        self.check_writable()
        if not self._is_private:
            raise StoreError("`compact` cannot replace the file of a registered connection; use `connect`.")
        if not self.path:
            raise StoreError("The database is in memory, so there is no file to compact.")
        is_opening_thread = threading.current_thread() is self._thread
        with self._write_lock, self._connection_lock, translate_errors():
            if self._has_run_user_sql and not is_opening_thread:  # it may have an open transaction or result
                raise StoreError("Call `compact` from the thread that connected, since it has used `db.sql`.")
            self.read_version()
            if self.store.is_in_transaction():
                raise StoreError("`compact` cannot run inside a transaction; COMMIT or ROLLBACK first.")
            self._close_siblings()
            self._close_idle_cursors()
            with closing(self.store.connection.cursor()) as cursor:

                def check_exclusive() -> None:
                    if count_connections(cursor) > (2 if is_opening_thread else 3):
                        raise StoreError(_SHARED_MESSAGE)

                check_exclusive()
                store = Store(lambda: cursor)
                store.run("collection.use", schema=quote_identifier(self._database, self.schema))
                self.clear_cache()
                yield store, check_exclusive
            self._discard_overlay()

    def _close_idle_cursors(self) -> None:
        """A cursor closes with its last reference, so one that is in use closes when its statement ends."""
        self._cursors, deadline = threading.local(), time.monotonic() + _STATEMENT_TIMEOUT
        while self._open_cursors and time.monotonic() < deadline:
            time.sleep(0.01)

    # Outdated files

    def _create_overlay(self, connection: Connection) -> None:
        with closing(self._create_cursor(connection)) as cursor:
            state = migrations.read_stored_state(store := Store(lambda: cursor))
            if self.read_only and not state.format and not list_collections(store):
                raise StoreError("This database holds no trajectories; `contra-db load` adds them.")
            if not state.is_current:
                self._overlay = Overlay(store, state)
                self._is_index_missing = not (state.has_index or self._overlay.copy_name)
        self._activate_overlay(connection)

    def _activate_overlay(self, connection: Connection) -> bool:
        """Replace the overlay of `connection` by this collection's, if any. Return whether they differed."""
        if (active := _active_overlays.get(connection)) is self._overlay:
            return False
        store = Store(lambda: connection)
        if active:
            store.execute(active.revert_sql)
            del _active_overlays[connection]
        if self._overlay:
            store.execute(self._overlay.apply_sql)
            _active_overlays[connection] = self._overlay
        return True

    def _discard_overlay(self) -> None:
        if overlay := self._overlay:
            self._overlay, self._is_index_missing = None, False
            self._activate_overlay(self.store.connection)
            overlay.remove_copy(self.store)

    # Connections

    @contextmanager
    def run_user_sql(self) -> Iterator[Connection]:
        """Yield the connection for the user's own statements, which may change any setting."""
        try:
            with self._connection_lock:
                if (connection := self.store.connection) is self._connection_ref():
                    self._has_run_user_sql = True
                else:  # the cursor may now hold a transaction or TEMP tables, and must not be replaced
                    self._thread_state.user_cursor = connection
                    self._open_cursors.discard(connection)
            with translate_errors():
                yield connection
        finally:
            self._cached_version = None

    @contextmanager
    def use_udf_cursor(self) -> Iterator[None]:
        """Use a separate cursor inside a UDF, whose own connection is executing the calling query."""
        was_in_udf, self._thread_state.is_in_udf = getattr(self._thread_state, "is_in_udf", False), True
        try:
            yield
        finally:
            self._thread_state.is_in_udf = was_in_udf

    def _get_thread_connection(self) -> Connection:
        if (connection := self._connection_ref()) is None:
            raise StoreError(CLOSED_MESSAGE)
        is_in_udf = getattr(self._thread_state, "is_in_udf", False)
        if threading.current_thread() is self._thread and not is_in_udf:
            with self._connection_lock:  # wait while another thread replaces the file
                return connection
        if hasattr(self._thread_state, "user_cursor") and not is_in_udf:
            return self._thread_state.user_cursor
        if (cursor := vars(self._cursors).get(role := "udf" if is_in_udf else "query")) is None:
            cursor = vars(self._cursors)[role] = self._create_cursor(connection)
            self._open_cursors.add(cursor)
        return cursor

    def _create_cursor(self, connection: Connection) -> Connection:
        with self._connection_lock, translate_errors():
            cursor = connection.cursor()
        store = Store(lambda: cursor)
        store.run("collection.use", schema=quote_identifier(self._database, self.schema))
        if self._time_zone:
            store.run("collection.set_time_zone", {"time_zone": self._time_zone})
        self._activate_overlay(cursor)
        return cursor

    def clear_cache(self) -> None:
        """Free the cached data. Later searches read again what they need."""
        self._snapshot = self._uncommitted_snapshot = self._cached_version = None
        self.cache.evict_matching(lambda key: True)
        for sibling, _ in list(self._siblings.values()):
            sibling.clear_cache()

    def close(self, settings_reset_sql: str) -> None:
        """Close the connection, and restore the database's state for others. Does nothing in a fork."""
        if os.getpid() == self._process_id and (connection := self._connection_ref()) is not None:
            store = Store(lambda: connection)
            self._close_siblings()
            with suppress(ContraError):
                if settings_reset_sql:
                    store.execute(settings_reset_sql)
                if self._overlay:
                    self._overlay.remove_copy(store)
                    if self.is_new_schema:
                        schema = quote_identifier(self._database, self.schema)
                        store.run("collection.drop", type="SCHEMA", name=schema)
            connection.close()

"""Reading an outdated collection without changing its file."""

import re
import uuid
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from contra_db.collection import migrations
from contra_db.collection.definitions import PublicDefinitions
from contra_db.errors import ContraError
from contra_db.storage.statements import (
    Store,
    find_sections,
    quote_identifier,
    quote_literal,
    render_statement,
)

_OLDEST_READABLE_FORMAT = 2  # queries need nothing that the later migration steps add
_DEFINITION = re.compile(r"(?m)^CREATE OR REPLACE (MACRO|VIEW) (\w+)")


class Overlay:
    """Makes an outdated collection look current on each connection that executes `apply_sql`.

    Current views and macros are created as TEMP objects, which `revert_sql` drops. A format that cannot be
    read in place is migrated in a temporary copy, attached as `copy_name`.
    """

    def __init__(self, store: Store, state: migrations.StoredState) -> None:
        self.apply_sql = self.revert_sql = "SELECT NULL;"  # DuckDB rejects an empty statement
        self.copy_name = ""
        database, schema, _, read_only = store.fetch_rows("collection.location")[0]
        if state.format >= _OLDEST_READABLE_FORMAT:
            self._define_temp_objects(PublicDefinitions.from_store(store).render_for_overlay())
            if not state.has_index:
                self._omit_index_readers(store)
            return
        self.copy_name = f"_contra_{uuid.uuid4().hex}_{database}"
        self._directory = TemporaryDirectory(prefix="contra-db-", ignore_cleanup_errors=True)
        self._fragments = fragments = {
            "schema": quote_identifier(database, schema),
            "copy": quote_identifier(self.copy_name),
            "copy_schema": quote_identifier(self.copy_name, schema),
            "file": quote_literal(str(Path(self._directory.name, "copy.duckdb"))),
        }
        store.run("collection.attach_copy", **fragments)
        for table in state.tables & migrations.list_tables("schema.meta", "schema.tables"):
            store.run("collection.copy_table", table=table, **fragments)
        migrations.create_or_migrate_schema(store)
        definitions = PublicDefinitions.from_store(store).render_for_overlay()
        store.run("collection.make_copy_read_only", **fragments)
        if read_only:  # TEMP views of our tables would also capture the views of other attached collections
            schemas = [quote_identifier(database, name) for (name,) in store.fetch_rows("collection.schemas")]
            path = quote_literal(",".join([fragments["copy_schema"], *schemas]))
            self.apply_sql = render_statement("collection.set_search_path", path=path)
        else:  # the user's new tables must go to the file, so it has to stay first in the search path
            tables = migrations.list_collection_tables()
            views = [
                render_statement("collection.redirect_table", table=name, **fragments) for name in tables
            ]
            self._define_temp_objects(";\n".join([*views, definitions]))

    def _define_temp_objects(self, definitions: str) -> None:
        """The compiled macros are TEMP objects too, and are neither replaced nor dropped."""
        compiled_names = set(re.findall(r"TEMP MACRO (\w+)", "".join(find_sections("macro").values())))

        def make_temporary(match: re.Match[str]) -> str:
            object_type, name = match.groups()
            if name in compiled_names:
                return f"CREATE TEMP {object_type} IF NOT EXISTS {name}"
            self.revert_sql += f"DROP {object_type} IF EXISTS temp.main.{name};"
            return f"CREATE OR REPLACE TEMP {object_type} {name}"

        self.apply_sql = _DEFINITION.sub(make_temporary, definitions)

    def _omit_index_readers(self, store: Store) -> None:
        """DuckDB cannot create a view or macro on a missing table. Keep the definitions that it accepts."""
        statements, self.apply_sql = store.connection.extract_statements(self.apply_sql), ""
        for statement in statements:
            with suppress(ContraError):
                store.execute(statement.query)
                self.apply_sql += f"{statement.query}\n;"

    def remove_copy(self, store: Store) -> None:
        if self.copy_name:
            store.run("collection.detach_copy", **self._fragments)
            self._directory.cleanup()

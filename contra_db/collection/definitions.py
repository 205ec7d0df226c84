"""The views and macros that are stored with a collection, and their comments."""

import hashlib
import re
from functools import cache
from typing import NamedTuple, Self

lazy import pyproj

from contra_db.storage.comments import render_macro_comments, render_view_comments
from contra_db.storage.fix_values import format_fix_values, format_reject_values
from contra_db.storage.macros import (
    Macro,
    add_collection_parameter,
    append_collection_parameter,
    parse_public_macros,
)
from contra_db.storage.schema import (
    Settings,
    format_attribute_columns,
    get_attribute_columns,
    get_pause_column,
    get_trip_columns,
    read_settings,
)
from contra_db.storage.statements import (
    Store,
    find_sections,
    quote_identifier,
    quote_literal,
    read_sections,
    render_statement,
    render_template,
)

MARKER_TABLE = "_contra_macros_only"  # in a schema that has our macros but no collection

_HELPER_MACRO_FILES = "collection_macros.helpers", "features", "search"
_ENDPOINT_COLUMNS = "start_x", "start_y", "end_x", "end_y"


class PublicDefinitions(NamedTuple):
    """What the public views and macros of the collection in the current schema depend on."""

    fragments: dict[str, str]
    column_types: dict[str, str]  # a view keeps the types that it was created with

    @classmethod
    def from_store(cls, store: Store) -> Self:
        settings, attribute_names = read_settings(store), set(map(str.lower, get_attribute_columns(store)))
        fragments = {
            "version": quote_literal(settings.version),
            "planar": str(settings.planar),
            "crs": quote_literal(_format_geometry_crs(settings)),
            "kept": format_attribute_columns(store),
            "point_values": format_fix_values(store, ("seq", "t", "x", "y")),
            "reject_values": format_reject_values(store),
            "pauses": get_pause_column(store),
            "wait_radius": quote_literal(repr(settings.wait_radius)),
        }
        for name in _ENDPOINT_COLUMNS:
            fragments[name] = name
            while fragments[name] in attribute_names:  # the kept column retains its name
                fragments[name] = f"contra_{fragments[name]}"
        return cls(fragments, get_trip_columns(store))

    def render_for_overlay(self) -> str:
        """Return the statements that create all views and macros, reading the tables that are in use."""
        macros = render_template(_get_macro_template("NULL"), version="NULL", planar=self.fragments["planar"])
        views = render_template(_get_view_template(), **self.fragments)
        return ";\n".join([render_helper_macros(), views, macros])

    def create_all(self, store: Store, replace: bool = True) -> None:
        """Without `replace`, a view or macro of the user's that has one of our public names is an error."""
        location = self._create_objects(
            store, _get_view_template(), _get_macro_template("{{schema}}"), replace
        )
        store.execute(render_view_comments(store, get_attribute_columns(store), *location))

    def update_version(self, store: Store) -> None:
        """Replace only the views and macros that contain the data version."""
        templates = _get_view_template(), _get_macro_template("{{schema}}")
        view_template, macro_template = map(_select_versioned_statements, templates)
        self._create_objects(store, view_template, macro_template, replace=True)

    def _create_objects(
        self, store: Store, view_template: str, macro_template: str, replace: bool
    ) -> tuple[str, str]:
        """Execute both templates and comment on the macros. Return the current database and schema."""
        database, schema = store.fetch_rows("collection.current_schema")[0]
        fragments = self.fragments | {"schema": quote_literal(schema)}  # a macro's default collection
        comments = render_macro_comments(parse_public_macros(macro_template), database, schema)
        verb = "CREATE OR REPLACE" if replace else "CREATE"
        views = render_template(view_template.replace("CREATE OR REPLACE", verb), **fragments)
        fragments["version"] = render_statement("collection_macros.version_mismatch", **fragments)
        macros = render_template(macro_template.replace("CREATE OR REPLACE", verb), **fragments)
        store.execute("\n;\n".join([views, macros, comments]))
        return database, schema


def _format_geometry_crs(settings: Settings) -> str:
    """A projection is given as PROJJSON, without which DuckDB cannot write GeoParquet. "" is no CRS."""
    if settings.crs:
        return pyproj.CRS(settings.crs).to_json()
    return "" if settings.planar else "OGC:CRS84"


def create_macros_in_main(store: Store, database: str) -> None:
    """Unqualified names resolve in `main`, so plain DuckDB needs the macros there in any case."""
    is_ours = bool(store.fetch_value("collection.helper_macros", {"schema": "main"}))
    planar = "error('The schema main holds no collection; give collection := NAME.')"
    public_macros = render_template(_get_macro_template("NULL"), version="NULL", planar=planar)
    prefix = f"CREATE {'OR REPLACE ' * is_ours}MACRO {quote_identifier(database, 'main')}."
    store.execute(f"{render_helper_macros()};\n{public_macros}".replace("CREATE OR REPLACE MACRO ", prefix))
    store.execute(render_macro_comments(list_stored_macros(), database, "main"))
    store.run("collection.create_marker", table=quote_identifier(database, "main", MARKER_TABLE))


def list_stored_macros() -> list[Macro]:
    return parse_public_macros(_get_macro_template("NULL"))


def render_helper_macros() -> str:
    return ";\n".join(map(render_statement, _HELPER_MACRO_FILES))


@cache
def hash_definitions() -> str:
    """Return a digest of all templates, by which a file's definitions are known to be current."""
    comments = render_macro_comments(list_stored_macros())
    templates = _get_view_template(), _get_macro_template("NULL"), render_helper_macros(), comments
    return hashlib.sha256("".join(templates).encode()).hexdigest()


@cache
def _get_view_template() -> str:
    return "\n".join(find_sections("views").values())


@cache
def _get_macro_template(default_collection: str) -> str:
    """Return the stored public macros. One that only Python implements raises an error that says so."""
    sql = read_sections("public_macros")[""]
    sql_names = {macro.name for macro in parse_public_macros(sql)}
    python_only_macros = [
        render_statement(
            "collection.python_only_macro",
            name=macro.name,
            parameters=append_collection_parameter(macro.parameters),
        )
        for macro in parse_public_macros("".join(find_sections("macro").values()))
        if macro.is_table and macro.name not in sql_names
    ]
    return add_collection_parameter(sql, default_collection) + ";\n".join(python_only_macros)


@cache
def _select_versioned_statements(template: str) -> str:
    statements = re.split(r"(?m)^(?=CREATE OR REPLACE )", template)
    return "".join(statement for statement in statements if "{{version}}" in statement)

"""The kept columns of an export: their names, and their positions among the columns of `export.trips`."""

from collections.abc import Iterable
from itertools import count
from typing import NamedTuple, Self

from contra_db.storage.fix_values import build_fix_value, get_list_columns, rename_reserved
from contra_db.storage.schema import get_attribute_columns
from contra_db.storage.statements import Store, quote_identifier

LIST_SUFFIX = "_values"  # of the column that lists a value for each vertex, in a format with a row per trip
_FIRST_ATTRIBUTE_INDEX = 6


class Attribute(NamedTuple):
    """A kept column. `first_column` and `list_column` are SQL over a chunk, such as c6."""

    name: str  # in the export
    sql_type: str
    first_column: str
    list_column: str | None  # None if the value is constant along every trip

    @property
    def fix_value(self) -> str:
        return build_fix_value(self.first_column, self.list_column) if self.list_column else self.first_column

    def convert_nested_to_json(self) -> Self:
        """Return a varying list or record as JSON text, which a text format can list for each vertex."""
        is_nested = self.sql_type.endswith("]") or self.sql_type.startswith(("STRUCT", "MAP"))
        if not (is_nested and self.list_column):
            return self
        return self._replace(
            first_column=f"to_json({self.first_column})::VARCHAR",
            list_column=f"[to_json(item)::VARCHAR FOR item IN {self.list_column}]",
        )


def select_attributes(store: Store, reserved_names: Iterable[str]) -> tuple[list[Attribute], str]:
    """Return the kept columns, and the end of the SELECT list of `export.trips` that reads them."""
    types = get_attribute_columns(store)
    reserved = {*reserved_names, *(name.lower() + LIST_SUFFIX for name in types)}
    aliases = rename_reserved(list(types), reserved)
    attributes, select_list, chunk_columns = [], "", map("c{}".format, count(_FIRST_ATTRIBUTE_INDEX))
    for alias, (name, list_sql) in zip(aliases, get_list_columns(store, types).items(), strict=True):
        first_column, list_column = next(chunk_columns), None
        select_list += f", {quote_identifier(name)} AS _first_{first_column}"
        if store.fetch_value("export.has_list", column=list_sql):
            list_column = next(chunk_columns)
            select_list += f", {list_sql} AS _list_{list_column}"
        attributes.append(Attribute(alias, types[name], first_column, list_column))
    return attributes, select_list


def format_first_values(attributes: Iterable[Attribute]) -> str:
    return "".join(f", {item.first_column} AS {quote_identifier(item.name)}" for item in attributes)


def format_value_lists(attributes: Iterable[Attribute]) -> str:
    return "".join(
        f", {item.list_column} AS {quote_identifier(item.name + LIST_SUFFIX)}"
        for item in attributes
        if item.list_column
    )


def format_fix_columns(attributes: Iterable[Attribute]) -> str:
    return "".join(f", {item.fix_value} AS {quote_identifier(item.name)}" for item in attributes)

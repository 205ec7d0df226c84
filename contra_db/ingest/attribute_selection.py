"""Matches the parameter `keep`, and the attribute columns of earlier loads, to the columns of each table."""

import re
from collections.abc import Iterable, Sequence

import duckdb
from duckdb.sqltypes import DuckDBPyType

from contra_db.errors import InputError
from contra_db.ingest.context import StagingContext
from contra_db.ingest.inference.column_mapping import ColumnMapping
from contra_db.ingest.report import format_names, format_value

_RESERVED_NAMES = {"traj_id", "object_id", "n_points", "start_time", "end_time", "length", "geom"}
_PREFIX = "source_"
_ALL_COLUMNS = "*"
_COLUMN_SEPARATOR = re.compile(r",(?!\s*\d+\s*\))")  # any comma but that of DECIMAL(5, 2)


class AttributeSelector:
    """Selects the attribute columns of each table, and records `kept` and `not_kept` for the report."""

    def __init__(self, context: StagingContext, optional_names: Sequence[str]) -> None:
        self._context = context
        self._required_names = list(filter(None, context.options.keep or ()))
        self._optional_names = optional_names
        # SQL names ignore case.
        self._stored_names = {name.lower(): name for name in map(remove_type, optional_names)}
        self._source_names: dict[str, None] = {}

    def select_attributes(self, mapping: ColumnMapping) -> dict[str, str]:
        """Return SQL over the table's rows for each attribute that it has, by stored name."""
        header, table, staged = mapping.header, mapping.table, self._context.staged
        self._source_names |= dict.fromkeys(filter(None, header.names))
        columns = {}
        for name, index in self._find_columns(mapping):
            escaped = _escape_reserved(name)
            stored_name = self._stored_names.setdefault(escaped.lower(), escaped)
            columns[stored_name] = table.columns[index]
            if stored_name.lower() != name.lower():
                self._context.add_note(f"The column {name} is kept as {stored_name}; its name is reserved.")
        staged.kept += [name for name in columns if name not in staged.kept]
        staged.kept_by_default.difference_update(columns)
        used = (*mapping.assigned_columns, *columns.values())
        unused = dict.fromkeys(column.name for column in table.columns if column not in used)
        ignored = ("", *staged.not_kept, *_list_export_names(mapping))
        staged.not_kept += [name for name in unused if name not in ignored]
        return {
            name: mapping.build_text_sql(column) if table.separator else column.sql
            for name, column in columns.items()
        }

    def _find_columns(self, mapping: ColumnMapping) -> list[tuple[str, int]]:
        """Return the name and index of each column to keep. Of an export, those are all that have no role."""
        header, matches = mapping.header, []
        role_columns = (*mapping.assigned_columns, *mapping.table.declared.values())
        free_indices = [
            index
            for index, column in enumerate(mapping.table.columns)
            if column not in role_columns and column.name not in ("", *_list_export_names(mapping))
        ]
        for entry in (*self._optional_names, *self._required_names):
            for name in dict.fromkeys([entry, remove_type(entry)]):  # a column's own name can have a colon
                index = header.find_column(name)
                if mapping.schema.is_export and index not in free_indices and _PREFIX + name in header.names:
                    index = header.names.index(_PREFIX + name)  # the export had to rename it
                if index is None and _escape_reserved(original := name.removeprefix(_PREFIX)) == name:
                    index = header.find_column(original)
                if index is not None and entry != _ALL_COLUMNS:
                    matches.append((name, index))
                    break
        if _ALL_COLUMNS in self._required_names or mapping.schema.is_export:
            matched_indices = {index for _, index in matches}
            for index in sorted(set(free_indices) - matched_indices):
                name = mapping.table.columns[index].name
                while any(name.lower() == other.lower() for other, _ in matches):
                    name = _PREFIX + name
                matches.append((name, index))
        return matches

    def check_required_names(self) -> None:
        """Raise if no table had one of the columns in `keep`."""
        kept = {name.lower() for name in self._context.staged.kept}
        for name in self._required_names:
            candidates = {_escape_reserved(candidate).lower() for candidate in (name, remove_type(name))}
            if name == _ALL_COLUMNS or not kept.isdisjoint(candidates):
                continue
            column_name, _, suffix = name.rpartition(":")
            if column_name in self._source_names:
                raise InputError(
                    f"`keep` has the unknown type {format_value(suffix)} for {format_value(column_name)}; "
                    "give a DuckDB type, such as DOUBLE, BIGINT, BOOLEAN, TIMESTAMP or VARCHAR."
                )
            names = format_names(list(self._source_names))
            raise InputError(
                f"There is no column {format_value(remove_type(name))} to `keep`; there are {names}."
            )


def split_keep(keep: object) -> object:
    """Split the parameter `keep` into its entries if it is text. Staging validates any other value."""
    return _COLUMN_SEPARATOR.split(keep) if isinstance(keep, str) else keep


def remove_type(entry: str) -> str:
    """Return NAME for an entry NAME:TYPE of `keep`, and any other entry unchanged."""
    return entry.rpartition(":")[0].strip() if _parse_type(entry) else entry


def get_requested_types(entries: Iterable[str], kept_names: Sequence[str]) -> dict[str, str]:
    """Return the SQL type of each entry NAME:TYPE, by the lower-case stored name. The last entry wins."""
    column_names = {name.lower() for name in kept_names}
    return {
        _escape_reserved(remove_type(entry)).lower(): sql_type
        for entry in map(str.strip, entries)
        if (sql_type := _parse_type(entry)) and entry.lower() not in column_names
    }


def _list_export_names(mapping: ColumnMapping) -> list[str]:
    """Return the names of the columns that an export has besides its attributes."""
    return [*mapping.schema.header.split(), "geometry"] if mapping.schema.is_export else []


def _parse_type(entry: str) -> str | None:
    """Return DuckDB's spelling of the type after the last colon, or None if there is none."""
    name, _, suffix = entry.rpartition(":")
    if not (name and re.fullmatch(r"[\w ]+(\([\d, ]+\))?(\[\])*", suffix)):
        return None
    try:
        data_type = DuckDBPyType(suffix.strip())
    except duckdb.Error:
        return None
    return None if data_type.id == "null" else str(data_type)


def _escape_reserved(name: str) -> str:
    return _PREFIX + name if name.lower() in _RESERVED_NAMES or name.startswith("_") else name

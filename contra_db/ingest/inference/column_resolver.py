"""The immutable input of the first stage of inference."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from contra_db.ingest.context import InferredSettings, ReadOptions
from contra_db.ingest.inference.column_names import Header
from contra_db.ingest.inference.known_schemas import KnownSchema
from contra_db.ingest.inference.profile import TableProfile
from contra_db.ingest.source_table import Column, SourceTable


@dataclass(frozen=True)
class ColumnResolver:
    """Looks up a table's columns by option or by known name, skipping those that already have a role."""

    profile: TableProfile
    table: SourceTable
    header: Header
    schema: KnownSchema
    options: ReadOptions  # including stored options, the schema's defaults and the collection's `planar`
    settings: InferredSettings
    is_planar_explicit: bool  # the user gave `planar`
    collection_crs: str | None
    assigned_columns: tuple[Column, ...] = ()

    def assign_columns(self, columns: Iterable[Column | None]) -> Self:
        """Return a copy in which `columns` have a role too."""
        return replace(self, assigned_columns=(*self.assigned_columns, *filter(None, columns)))

    def get_columns(self, indices: Iterable[int]) -> list[Column]:
        return [self.table.columns[index] for index in indices]

    def find_explicit(self, parameter: str) -> list[Column]:
        """Return the columns that the option `parameter` names."""
        names = self.header.split_names(value) if (value := getattr(self.options, parameter)) else []
        return self.get_columns(self.header.require_column(name, parameter) for name in names)

    def find_known(self, normalized_names: list[str]) -> list[Column]:
        """Return the unassigned columns that have one of `normalized_names`, in the order of that list."""
        columns = self.get_columns(self.header.find_by_names(normalized_names))
        return [column for column in columns if column not in self.assigned_columns]

    def list_unassigned(self) -> list[Column]:
        """Return the unassigned columns of scalar type."""
        scalars = (column for column in self.table.columns if not column.is_nested)
        return [column for column in scalars if column not in self.assigned_columns]

    def build_text_sql(self, column: Column) -> str:
        return build_text_sql(column, self.table, self.schema)


def build_text_sql(column: Column, table: SourceTable, schema: KnownSchema) -> str:
    """Return SQL for the value of `column` as text that is the same in every file format.

    Text loses its padding and is normalized to NFC, except in an export, whose ids must round-trip exactly.
    """
    if table.separator:
        return f"{'unescape_formula' if schema.is_export else 'clean_cell'}({column.sql})"
    if column.type.id in ("float", "double", "decimal"):
        return f"format_number_id({column.sql})"
    if column.type.id == "blob":
        return f"normalize_text(format_bytes_id({column.sql}))"
    text = f"{column.sql}::VARCHAR"
    if column.type.id not in ("varchar", "enum"):
        return text
    return f"nullif({text}, '')" if schema.is_export else f"normalize_text({text})"

"""Gives each vertex of a line its own value of an attribute that the source holds as a list."""

from dataclasses import dataclass

from contra_db.ingest.context import StagingContext
from contra_db.ingest.inference.fix_properties import build_list_sql
from contra_db.ingest.inference.known_schemas import normalize_name
from contra_db.ingest.inference.sensor_names import ELEVATION, SENSOR_NAMES, get_standard_name
from contra_db.ingest.report import format_count, format_value
from contra_db.ingest.source_table import Column


@dataclass(frozen=True)
class VertexListBuilder:
    """Builds SQL for lists with a value per vertex. `tracks` names a table with the lines in `_points`."""

    context: StagingContext
    tracks: str
    is_export: bool

    def build_list(self, name: str, alias: str) -> str | None:
        """Return the list for the attribute `name` in the column `alias`, or None if it has a value per row.

        The column `ALIAS_values`, if there is one, overrides the row's value wherever it is not NULL.
        """
        relation = self.context.connection.table(self.tracks)
        columns = {
            sql: Column(name, sql, dtype) for sql, dtype in zip(relation.columns, relation.types, strict=True)
        }
        column, overrides = columns[alias], columns.get(f"{alias}_values")
        if overrides and (overrides.is_list or overrides.is_text):
            values = f"TRY_CAST({build_list_sql(overrides)} AS {column.type}[])"
            values = f"coalesce(match_vertices({values}, _points), repeat([{alias}], len(_points)))"
            is_untyped = column.is_text and overrides.is_text
        elif (column.is_list or column.is_text) and self._has_vertex_lists(column):
            values, is_untyped = f"match_vertices({build_list_sql(column)}, _points)", column.is_text
        elif column.is_text and name == ELEVATION and self.is_export:
            values, is_untyped = f"repeat([{alias}], len(_points))", True
        else:
            return None
        if is_untyped and (number_type := infer_number_type(self.context, name, values, self.tracks)):
            return f"TRY_CAST({values} AS {number_type}[])"
        return values

    def _has_vertex_lists(self, column: Column) -> bool:
        """Return whether most values of `column` are lists that are as long as their line."""
        [(match_count, other_count)] = self.context.run_statement(
            "ingest_staging.count_vertex_lists",
            value=column.sql,
            list=build_list_sql(column),
            tracks=self.tracks,
        )
        if match_count > other_count > 0:
            self.context.add_note(
                f"{format_count(other_count, 'line has', 'lines have')} no value of "
                f"{format_value(column.name)}, since the list and the line differ in length."
            )
        return match_count > other_count


def infer_number_type(context: StagingContext, name: str, texts: str, table: str) -> str | None:
    """Return the SQL type that holds all elements of the lists `texts`, or None if some are not numbers."""
    [(has_numbers, has_plain_numbers, has_integers)] = context.run_statement(
        "ingest_staging.number_evidence", texts=texts, table=table
    )
    if normalize_name(get_standard_name(name)) in SENSOR_NAMES:
        return "DOUBLE" if has_numbers else None
    return ("BIGINT" if has_integers else "DOUBLE") if has_plain_numbers else None

"""Finds what a source states about each fix: its height and accuracy, and whether it follows a pause."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from contra_db.ingest.inference.column_names import Header
from contra_db.ingest.inference.column_resolver import ColumnResolver
from contra_db.ingest.inference.known_schemas import normalize_name, parse_names
from contra_db.ingest.inference.position_mapping import PositionMapping
from contra_db.ingest.inference.sensor_names import ACCURACY_FACTORS, ELEVATION, get_standard_name
from contra_db.ingest.source_table import Column, SourceTable

VALUES_SUFFIX = "_values"  # of the column in which an export of lines has an attribute's value at each vertex


@dataclass(frozen=True)
class FixProperties:
    """SQL over the source's rows by alias. If a row is a trajectory, each is a list with a value per vertex.

    | Alias | Meaning |
    |---|---|
    | `_z` | The height that is part of the position |
    | `_accuracy` | The radius of the position's error, in metres |
    | `_pause` | The fix is the first after a recorded pause |
    | `_is_invalid` | The source marks the vertex as invalid |
    """

    expressions: dict[str, str]
    accuracy_column: Column | None
    structural_columns: list[Column]  # those of an export that are not attributes


def infer_fix_properties(resolver: ColumnResolver, positions: PositionMapping) -> FixProperties:
    table, per_row = resolver.table, positions.is_trajectory_per_row
    expressions = {"_z": positions.z} if positions.z else {}
    accuracy, factor = _find_accuracy_column(resolver, per_row)
    if accuracy and per_row:
        values = f"match_vertices({build_list_sql(accuracy)}, _points)"
        expressions["_accuracy"] = f"[parse_accuracy(cell::VARCHAR, {factor}) FOR cell IN {values}]"
    elif accuracy:
        value = f"parse_number({accuracy.sql})" if accuracy.is_text else accuracy.sql
        expressions["_accuracy"] = f"scale_accuracy({value}, {factor})"
    structural_columns, pauses = [], table.declared.get("pauses")
    if resolver.schema.is_export:
        by_name = {column.name: column for column in table.columns}
        pauses = pauses or by_name.get("pauses" if per_row else "after_pause")
        lists = (by_name.get(name + VALUES_SUFFIX) for name in by_name if per_row)
        structural_columns = [column for column in (pauses, by_name.get("geom"), *lists) if column]
    if pauses and not per_row:
        expressions["_pause"] = f"TRY_CAST({pauses.sql} AS BOOLEAN)"
    elif pauses and (pauses.is_list or pauses.is_text):
        expressions["_pause"] = f"expand_pauses({build_list_sql(pauses)}, len(_points))"
    for column in table.point_columns:
        if per_row and column.name == "fix":
            expressions["_is_invalid"] = f"[cell = 'none' FOR cell IN {build_list_sql(column)}]"
    return FixProperties(expressions, accuracy, structural_columns)


def build_list_sql(column: Column) -> str:
    """Return SQL for a list column, or for the list that a text column holds. Other text gives NULL."""
    return column.sql if column.is_list else f"parse_bracketed_list({column.sql})"


def _find_accuracy_column(resolver: ColumnResolver, per_row: bool) -> tuple[Column | None, int]:
    """Return the column of horizontal errors, and the factor from its values to metres."""
    if resolver.schema.is_export:  # its fixes have passed the rule, and must all load back
        return None, 1
    factors = dict.fromkeys(parse_names(resolver.schema.accuracy_name), 1) | ACCURACY_FACTORS
    table, candidates = resolver.table, {}
    for column in reversed((*table.columns, *table.point_columns)):
        is_usable = column.is_text or (column.is_list if per_row else column.is_number)
        if is_usable and column not in resolver.assigned_columns:
            candidates[normalize_name(column.name.rpartition(".")[2])] = column
    for name, factor in factors.items():
        texts = resolver.profile.sample_column(candidates[name]) if name in candidates else []
        if texts and (not per_row or texts[0].startswith("[")):
            return candidates[name], factor
    return None, 1


def expose_point_columns(table: SourceTable, positions: PositionMapping, keep: Iterable[str]) -> SourceTable:
    """Return `table` with its point columns as ordinary ones, for the selection of attributes.

    A measurement also gets a column under each other known name in `keep`, such as "hr" for "heart_rate".
    """
    columns = [*table.columns, *(c for c in table.point_columns if c not in table.declared.values())]
    is_per_vertex = positions.is_trajectory_per_row
    sources = {
        get_standard_name(column.name).lower(): column
        for column in columns
        if column in table.point_columns
        or (column.name.startswith("coordinateProperties.") and is_per_vertex)
    }
    if "elevation" in table.declared and positions.z:
        sources[ELEVATION] = replace(next(iter(positions.columns.values())), sql=positions.z, crs=None)
    header = Header([column.name for column in columns])
    requested = {entry.partition(":")[0].strip(): None for entry in keep}
    for name in requested:
        source = sources.get(get_standard_name(name).lower())
        if source and name.lower() != ELEVATION and header.find_column(name) is None:
            columns = [column for column in columns if column != source or column.name in requested]
            columns.append(replace(source, name=name))
    return replace(table, columns=columns)

"""The first stage of inference: from a table's profile to a frozen `ColumnMapping`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from duckdb.sqltypes import DuckDBPyType

from contra_db.errors import InputError
from contra_db.ingest.context import InferredSettings, LoadContext, ReadOptions
from contra_db.ingest.inference import known_schemas
from contra_db.ingest.inference.column_names import Header
from contra_db.ingest.inference.column_resolver import ColumnResolver, build_text_sql
from contra_db.ingest.inference.fix_properties import expose_point_columns, infer_fix_properties
from contra_db.ingest.inference.geometry_columns import infer_positions
from contra_db.ingest.inference.id_columns import IdMapping, check_single_track, infer_id
from contra_db.ingest.inference.known_schemas import POSITION_OPTIONS, KnownSchema, parse_names
from contra_db.ingest.inference.position_mapping import PositionMapping
from contra_db.ingest.inference.profile import TableProfile
from contra_db.ingest.inference.time_columns import combine_time_columns, find_time_columns, find_time_list
from contra_db.ingest.report import format_value
from contra_db.ingest.source_table import Column, SourceTable
from contra_db.storage.statements import quote_literal

ORDER_NAMES = parse_names("""
    seq sequence shape_pt_sequence seq_no seq_num sequence_number point_order point_index point_seq
    vertex_index order frame frame_id frame_number timestep step""")
_STORED_OPTIONS = "id", "time", "order", "time_format", "timezone", *POSITION_OPTIONS


@dataclass(frozen=True)
class ColumnMapping:
    """The role of each column of one table. Fields that end in `_sql` are expressions over its rows."""

    table: SourceTable
    header: Header
    schema: KnownSchema
    options: ReadOptions  # including stored options, the schema's defaults and the collection's `planar`
    collection_crs: str | None
    restored_options: frozenset[str]  # the names of the options that come from earlier loads
    settings: InferredSettings  # to store for this header
    id: IdMapping
    positions: PositionMapping
    time: Column | None  # of the fix, or of the first fix if a row is a trajectory
    time_list: Column | None  # if a row is a trajectory: a time for each of its points
    order_sql: str
    error_reason_sql: str  # why the row is invalid, or NULL
    fix_properties: Mapping[str, str]  # see `FixProperties`
    # Every column that has a role.
    assigned_columns: tuple[Column, ...]
    role_descriptions: Mapping[str, str]  # for the load report
    notes: tuple[str, ...]

    def build_text_sql(self, column: Column) -> str:
        return build_text_sql(column, self.table, self.schema)


def get_settings_key(table: SourceTable) -> str:
    """Return the key under which the database stores the `InferredSettings` of this table's header."""
    return ",".join(sorted(column.name for column in table.columns)).lower()


def infer_mapping(
    profile: TableProfile, options: ReadOptions, settings: InferredSettings, collection: LoadContext
) -> ColumnMapping:
    """Assign the columns of `profile.table` to roles. `settings` are those of earlier loads of its header.

    For each role, an explicit or stored option comes first, then the format's declaration, then a known
    schema, and then the columns' names and values. Raises `NoPositionsError` or `InputError`.
    """
    restored = _restore_options(options, settings)
    resolver = _make_resolver(profile, options, settings, collection)
    table, notes = profile.table, []
    if restored:
        arguments = ", ".join(f"{name}={value!r}" for name, value in restored.items())
        notes.append(f"Read with `{arguments}`, as earlier files with these columns were.")

    uses_times = resolver.options.time != "none" or resolver.header.find_column("none") is not None
    time_list = find_time_list(resolver) if uses_times else None
    positions = infer_positions(resolver, has_time_list=time_list is not None)
    resolver = resolver.assign_columns([*positions.columns.values(), time_list])
    per_row = positions.is_trajectory_per_row
    time = None
    if uses_times and not (per_row and (time_list := time_list or positions.time_list)):
        time_columns = _find_start_time(resolver) if per_row else find_time_columns(resolver)
        time = combine_time_columns(resolver, time_columns) or positions.time
        resolver = resolver.assign_columns(time_columns)
    if time_list and not time_list.is_list:
        time_list = Column(time_list.name, f"parse_list({time_list.sql})", DuckDBPyType("VARCHAR[]"))

    order, order_sql = (None, "NULL::DOUBLE") if per_row else _find_order(resolver)
    if table.is_shuffled and not (per_row or time or order):
        raise InputError(
            f"{table.label} holds its points in the order of a spatial index, and has no times; "
            "name a column with `time` or `order`, or save it without the index."
        )
    flags = _find_validity_flags(resolver, positions)
    resolver = resolver.assign_columns([order, *(column for column, _ in flags)])
    id = infer_id(resolver, time, per_row)
    resolver = resolver.assign_columns(id.value.columns)
    if not (per_row or id.value.columns or resolver.options.id):
        check_single_track(resolver, positions, time, order_sql)

    suffix = f" ({positions.description})" if positions.description else ""
    descriptions = {"order": order.name} if order else {}
    descriptions |= {role: column.name + suffix for role, column in positions.columns.items()}
    descriptions |= {"validity": " + ".join(column.name for column, _ in flags)} if flags else {}
    properties = infer_fix_properties(resolver, positions)
    resolver = resolver.assign_columns(properties.structural_columns)
    if properties.accuracy_column:
        descriptions["accuracy"] = properties.accuracy_column.name
    table = expose_point_columns(table, positions, [*collection.keep, *(options.keep or ())])
    reasons = ["_fault", *(sql for _, sql in flags), positions.error_reason]
    return ColumnMapping(
        table=table,
        header=Header([column.name for column in table.columns], table.label),
        schema=resolver.schema,
        options=resolver.options,
        collection_crs=collection.crs,
        restored_options=frozenset(restored),
        settings=id.settings or resolver.settings,
        id=id.value,
        positions=positions,
        time=time,
        time_list=time_list if per_row else None,
        order_sql=order_sql,
        error_reason_sql=f"coalesce({', '.join(reasons)})",
        fix_properties=properties.expressions,
        assigned_columns=resolver.assigned_columns,
        role_descriptions=descriptions,
        notes=(*notes, *positions.notes, *id.notes),
    )


def _restore_options(options: ReadOptions, settings: InferredSettings) -> dict[str, Any]:
    """Return the options of earlier loads that `options` does not override. Positions count as one option."""
    overridden = {name for name in _STORED_OPTIONS if getattr(options, name)}
    if not overridden.isdisjoint(POSITION_OPTIONS):
        overridden.update(POSITION_OPTIONS)
    return {name: value for name, value in settings.options.items() if name not in overridden}


def _make_resolver(
    profile: TableProfile, options: ReadOptions, settings: InferredSettings, collection: LoadContext
) -> ColumnResolver:
    table, restored = profile.table, _restore_options(options, settings)
    header = Header([column.name for column in table.columns], table.label)
    schema = known_schemas.find_schema(tuple(header.names))
    explicit = {name: value for name in _STORED_OPTIONS if (value := getattr(options, name))}
    merged = schema.apply_defaults(replace(options, **restored), table.declared)
    if table.has_fixed_schema:  # options that are meant for the load's other files must not break this one
        id = merged.id if header.find_column(merged.id or "") is not None else None
        merged = ReadOptions(id=id, time="none" if merged.time == "none" else None)
    merged = replace(merged, planar=collection.resolve_planar(options))
    settings = replace(settings, options=restored | explicit)
    is_explicit = options.planar is not None
    return ColumnResolver(profile, table, header, schema, merged, settings, is_explicit, collection.crs)


def _find_start_time(resolver: ColumnResolver) -> list[Column]:
    """A trajectory can have a single time only if the schema defines the interval between its fixes."""
    if resolver.schema.seconds_per_fix:
        return find_time_columns(resolver)
    columns = resolver.find_explicit("time")
    if (time := combine_time_columns(resolver, columns)) and resolver.profile.sample_column(time):
        raise InputError(
            f"{resolver.table.label} has a trajectory per row, so `time` needs a list with a time for each "
            f"point, which {time.name} is not; omit `time`, and name the column in `keep` if you need it."
        )
    return columns


def _find_order(resolver: ColumnResolver) -> tuple[Column | None, str]:
    """Return the sequence column, and SQL for its value as a number."""
    profile = resolver.profile
    for column in resolver.find_explicit("order")[:1] or resolver.find_known(ORDER_NAMES):
        template = "parse_point_decimal({})" if column.is_text else "TRY_CAST({} AS DOUBLE)"
        number = ("epoch({})" if column.is_temporal else template).format(column.sql)
        if profile.has_row(profile.select_head(1000), f"NOT isnan({number})"):
            return column, number
        if resolver.options.order and (texts := profile.sample_column(column)):
            raise InputError(
                f"{resolver.table.label}, column {column.name}, holds {format_value(texts[0])}; "
                "`order` needs a column of numbers."
            )
    return None, "NULL::DOUBLE"


def _find_validity_flags(resolver: ColumnResolver, positions: PositionMapping) -> list[tuple[Column, str]]:
    """Return the columns with which the source marks fixes as invalid, each with SQL for the reason."""
    flags = [*resolver.schema.validity_flags]
    if not positions.is_trajectory_per_row:
        flags += known_schemas.VALIDITY_FLAGS
    if "north or south" in positions.columns:
        flags.append(known_schemas.NMEA_STATUS_FLAG)
    matches = []
    for flag in flags:
        names, values = parse_names(flag.names), ", ".join(map(quote_literal, flag.invalid_values))
        for column in resolver.list_unassigned():
            if known_schemas.normalize_name(column.name) in names:
                is_invalid = f"lower(trim({column.sql}::VARCHAR)) IN ({values})"
                matches.append((column, f"CASE WHEN {is_invalid} THEN {quote_literal(flag.reason)} END"))
    return matches

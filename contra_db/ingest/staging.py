"""Reads every source of one load into the view `fixes`.

Each source table is profiled, its `ColumnMapping` is inferred, and its query is built.
The view is the union of those queries.
"""

import codecs
import gc
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

import duckdb

from contra_db import progress
from contra_db.errors import InputError
from contra_db.ingest import file_discovery
from contra_db.ingest.attribute_columns import build_cast, find_common_type
from contra_db.ingest.attribute_selection import AttributeSelector
from contra_db.ingest.context import InferredSettings, LoadContext, ReadOptions, StagedSource, StagingContext
from contra_db.ingest.id_assignment import IdAssigner
from contra_db.ingest.inference.column_mapping import get_settings_key, infer_mapping
from contra_db.ingest.inference.column_names import Header
from contra_db.ingest.inference.profile import TableProfile
from contra_db.ingest.inference.time_parser import MICROSECONDS_PER_UNIT, build_utc_sql
from contra_db.ingest.query_builder import FixQuery, QueryBuilder
from contra_db.ingest.readers.base import Reader, SourceFile, make_columns
from contra_db.ingest.readers.dataframes import MEMORY_LABEL, is_table, read_memory_table
from contra_db.ingest.readers.registry import select_reader
from contra_db.ingest.report import format_value, get_first_line
from contra_db.ingest.reprojection import unify_crs
from contra_db.ingest.source_table import NoPositionsError, SourceTable
from contra_db.storage.statements import Store, quote_identifier, quote_literal, render_statement


def stage_source(
    source: object,
    options: ReadOptions,
    connection: duckdb.DuckDBPyConnection,
    directory: Path,
    collection: LoadContext | None = None,
) -> StagedSource:
    """Create the view `fixes` on a private connection, which may use `directory` until it is closed."""
    collection = collection or LoadContext()
    staged = StagedSource(
        planar=False, files=[], crs=collection.crs, inferred_settings=dict(collection.inferred_settings)
    )
    context = StagingContext(connection, directory, _validate_options(options), staged)
    create_macros(connection)
    _validate_time_options(context)
    id_assigner, attributes = IdAssigner(context, collection), AttributeSelector(context, collection.keep)

    def build_query(table: SourceTable) -> FixQuery:
        """Infer the table's mapping and build its query. If the scan fails, retry with a tolerant parser."""
        profile, key = TableProfile(table, connection), get_settings_key(table)
        try:
            settings = staged.inferred_settings.get(key, InferredSettings())
            mapping = infer_mapping(profile, context.options, settings, collection)
            selected = attributes.select_attributes(mapping)
            builder = QueryBuilder(
                context, collection.replaces_trips, id_assigner, profile, mapping, selected
            )
            query = builder.build_query()
        except NoPositionsError as error:
            raise InputError(f"{table.label} {error}.") from None
        except duckdb.InterruptException, duckdb.OutOfMemoryException:
            raise
        except (duckdb.Error, UnicodeError) as error:
            if table.reparse and (reparsed := table.reparse()):
                return build_query(reparsed)
            staged.validate_source_files()
            if isinstance(error, duckdb.IOException):
                raise  # the source files are valid, so the temporary directory has failed
            reason = get_first_line(error)
            raise InputError(f"{table.label} cannot be read: {reason}; check its columns.") from error
        staged.inferred_settings[key] = query.mapping.settings
        return query

    tables = _open_sources(source, context, id_assigner)
    with progress.track_task("Reading"):
        queries = [build_query(table) for table in tables]
    if not queries:
        raise _make_no_tracks_error(staged.skipped)
    attributes.check_required_names()
    queries = unify_crs(queries, context, collection.resolve_planar(options))
    union = _build_union(queries, id_assigner, Store(lambda: connection))
    connection.execute(f"CREATE VIEW fixes AS {union}")
    staged.used = {"id": staged.used["id"]} | staged.used
    return staged


def create_macros(connection: duckdb.DuckDBPyConnection) -> None:
    """Prepare a private connection for the statements of inference and staging."""
    for file in ("ingest_staging", "ingest_geometry", "ingest_times"):
        connection.execute(render_statement(f"{file}.macros"))


def _build_union(queries: list[FixQuery], id_assigner: IdAssigner, store: Store) -> str:
    """Cast each attribute to a lossless common type: a plain UNION would round a large integer to a float."""
    selects = [f"({query.build_final_sql(id_assigner)})" for query in queries]
    for name in {name for query in queries for name in query.attribute_names}:
        indices = [index for index, query in enumerate(queries) if name in query.attribute_names]
        if len(indices) > 1:
            column = quote_identifier(name)
            cast = build_cast(
                column, find_common_type(column, [(store, selects[index]) for index in indices])
            )
            for index in indices:
                selects[index] = f"(SELECT * REPLACE ({cast} AS {column}) FROM {selects[index]})"
    return " UNION ALL BY NAME ".join(selects)


def _validate_options(options: ReadOptions) -> ReadOptions:
    """Reject options that are invalid for every source. Returns them with `columns` and `keep` as tuples."""
    for name, value in vars(options).items():
        values = value if name in ("columns", "keep") and isinstance(value, Iterable) else [value]
        if name != "planar" and value is not None and not all(map(_is_valid_text, values)):
            raise InputError(f"`{name}` is {value!r}; give it as text.")
    if (options.lon or options.lat) and (options.x or options.y):
        raise InputError("`lon` and `lat` are for degrees, and `x` and `y` for a plane; give one pair.")
    if options.geometry and options.has_axis_columns:
        raise InputError("`geometry` holds both coordinates; give it without `lon`, `lat`, `x` and `y`.")
    for first, second in (("lon", "lat"), ("x", "y")):
        if getattr(options, first) and getattr(options, first) == getattr(options, second):
            raise InputError(
                f"`{first}` and `{second}` name one column; if it holds both, give it as `geometry`."
            )
    try:
        encoding = options.encoding and codecs.lookup(options.encoding).name
        "".encode(encoding or "utf-8")  # rejects codecs that are not text encodings, such as hex
    except (LookupError, UnicodeError) as error:
        raise InputError(
            f"`encoding` {format_value(options.encoding)} is not known; try utf-8 or cp1252."
        ) from error
    columns, keep = _split_names(options.columns), _split_names(options.keep)
    return replace(options, encoding=encoding, columns=columns, keep=keep)


def _is_valid_text(value: object) -> bool:
    """Whether `value` is a string without NUL or surrogates, which DuckDB rejects."""
    return isinstance(value, str) and not any(char == "\0" or "\ud800" <= char <= "\udfff" for char in value)


def _split_names(names: str | Sequence[str] | None) -> tuple[str, ...]:
    return tuple(name.strip() for name in (names.split(",") if isinstance(names, str) else names or ()))


def _validate_time_options(context: StagingContext) -> None:
    timezone, format = context.options.timezone, context.options.time_format
    try:
        context.fetch_rows(f"SELECT {build_utc_sql("TIMESTAMP '2000-01-01'", timezone)}")
    except duckdb.Error as error:
        hint = "give a name such as Europe/Lisbon, or +08:00"
        raise InputError(f"`timezone` {format_value(timezone)} is not known; {hint}.") from error
    if format is None or format in (*MICROSECONDS_PER_UNIT, "excel"):
        return
    hint = f"give one such as '%d/%m/%Y %H:%M:%S', or one of {', '.join(MICROSECONDS_PER_UNIT)} and excel"
    if "%" not in format:
        raise InputError(f"`time_format` {format_value(format)} has no % codes; {hint}.")
    try:
        context.fetch_rows(f"SELECT try_strptime('', {quote_literal(format)})")
    except duckdb.Error as error:
        raise InputError(
            f"`time_format` {format_value(format)} is not valid: {get_first_line(error)}; {hint}."
        ) from error


def _open_sources(source: object, context: StagingContext, id_assigner: IdAssigner) -> list[SourceTable]:
    """Return the tables of a path, an in-memory table, or an iterable of those."""
    items = [source]
    if isinstance(source, Iterable) and not isinstance(source, str | bytes | dict) and not is_table(source):
        items = list(source)
    paths, frames = [], []
    for item in items:
        if is_table(item):
            frames.append(item)
        elif isinstance(item, str | os.PathLike):
            paths.append(item)
        else:
            raise InputError(
                f"A {type(item).__name__} cannot be loaded; give a path, a list of paths, or an Arrow, "
                "pandas, Polars or DuckDB table."
            )
    tables, file_names = _open_files(file_discovery.find_files(paths, context), context), context.staged.files
    id_assigner.assign_file_ids(file_names, len(frames))
    for number, frame in enumerate(frames, 1):
        tables.append(read_memory_table(frame, len(file_names), context))
        file_names.append(MEMORY_LABEL if len(frames) == 1 else f"table {number}")
    return tables


def _open_files(files: list[SourceFile], context: StagingContext) -> list[SourceTable]:
    """Pass each file to the reader of its format, and return the readers' tables."""
    readers: dict[tuple[type[Reader], tuple[str, ...]], Reader] = {}  # by format and partition columns
    partitions: list[dict[str, str | None]] = []  # by file index
    staged, parse_partition = context.staged, cache(_parse_hive_partition)

    def validate_source_files() -> None:
        for reader in readers.values():
            reader.validate_files()

    staged.validate_source_files = validate_source_files
    with progress.track_task("Opening files", len(files)) as advance, _disable_garbage_collection():
        for file in files:
            with file_discovery.skip_without_positions(file, context):
                partition, reader_class = (
                    parse_partition(file.name.rpartition(os.sep)[0]),
                    select_reader(file),
                )
                if (key := (reader_class, tuple(partition))) not in readers:
                    readers[key] = reader_class(context)
                readers[key].add_file(file, len(staged.files))
                partitions.append(partition)
                staged.files.append(file.name)
            advance(1)
    macros = {name: context.generate_name() for _, names in readers for name in names}
    for name, macro in macros.items():
        context.create_file_macro(macro, [partition.get(name) for partition in partitions])
    return [
        _add_text_columns(table, {name: f"{macros[name]}(_file)" for name in names})
        for (_, names), reader in readers.items()
        for table in reader.build_tables()
    ]


def _parse_hive_partition(directory: str) -> dict[str, str | None]:
    """Return the columns and values in the last components of a path such as data/vehicle_id=204/day=1."""
    values: dict[str, str | None] = {}
    for component in takewhile(lambda name: "=" in name[1:], reversed(Path(directory).absolute().parts)):
        name, _, value = map(unquote, component.partition("="))
        if name.lower() not in ("x", "y", "lon", "lat"):  # these identify a tile, not a position
            values[name] = None if value in ("NULL", "__HIVE_DEFAULT_PARTITION__") else value
    return values


def _add_text_columns(table: SourceTable, expressions: dict[str, str]) -> SourceTable:
    """Add a text column for each SQL expression, unless the table has a column of that name."""
    header = Header([column.name for column in table.columns])
    if table.has_fixed_schema or not (
        names := [name for name in expressions if header.find_column(name) is None]
    ):
        return table
    added = make_columns([*header.names, *(column.name for column in table.point_columns), *names])[
        -len(names) :
    ]
    items = ", ".join(f"{expressions[column.name]} AS {column.sql}" for column in added)
    reparse = table.reparse
    return replace(
        table,
        columns=table.columns + added,
        query=f"SELECT *, {items} FROM ({table.query})",
        reparse=reparse and (lambda: (reparsed := reparse()) and _add_text_columns(reparsed, expressions)),
    )


@contextmanager
def _disable_garbage_collection() -> Iterator[None]:
    """Parsed documents are millions of acyclic objects, and cycle detection doubles the parsing time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _make_no_tracks_error(skipped: dict[str, str]) -> InputError:
    """Return the error for a load that skipped every file. It names one, preferably one with a hint."""
    if not skipped:
        return InputError(
            "There are no files to load; give a file, or a directory or pattern that holds some."
        )
    name, reason = max(skipped.items(), key=lambda item: ("`columns" in item[1], ";" in item[1]))
    others = f" The other {len(skipped) - 1:,} hold no tracks either." if len(skipped) > 1 else ""
    return InputError(f"{name} {reason.removeprefix('it ')}.{others}")

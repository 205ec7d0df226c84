"""Commands that print, draw or export the contents of a database."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Annotated, get_args

from typer import Argument, Option
lazy import duckdb
lazy import pyarrow as pa

from contra_db.cli.options import OUTPUT, Bbox, DatabasePath, Options, Where, add_option_groups, make_option
from contra_db.cli.resources import open_for_reading, open_for_writing
from contra_db.cli.terminal import ResultWriter, format_cell, print_message
from contra_db.parameter_types import ExportFormat
lazy from contra_db.database import Database
lazy from contra_db.export.geoarrow import set_default_crs
lazy from contra_db.storage.connection import translate_errors
lazy from contra_db.storage.statements import quote_identifier

_NON_TRANSACTIONAL_TYPES = (
    "TRANSACTION",
    "CALL",
    "PRAGMA",
    "VACUUM",
    "ATTACH",
    "DETACH",
)  # CHECKPOINT is a CALL
_FORMATS = get_args(ExportFormat)
_EXPORT = [
    make_option("format", str, f"One of {', '.join(_FORMATS)}. Default: the suffix.", choices=_FORMATS),
    make_option("simplify_angle", float, "Drop points that turn by at most this many degrees."),
    make_option("simplify_tolerance", float, "Drop points within this distance of the simplified line."),
]


@add_option_groups(output=OUTPUT)
def info(database: DatabasePath, *, output: Options) -> None:
    """Show the size, time span and settings of a collection, and list the file's collections."""
    writer = ResultWriter(database, **output or {"format": "table"})
    with open_for_reading(database, needs_collection=False) as db:
        record = db.info()
    record |= {name: ",".join(value) for name, value in record.items() if isinstance(value, list)}
    if writer.format == "table":
        for name, value in record.items():
            print(f"{name:14}{format_cell(value) or '-'}")
    else:
        writer.write_result(pa.Table.from_pylist([record]))


@add_option_groups(output=OUTPUT)
def sql(
    database: DatabasePath,
    query: Annotated[str, Argument(description="One or more SQL statements; the last result is shown.")],
    *,
    output: Options,
) -> None:
    """Run SQL, with the compiled macros."""
    writer = ResultWriter(database, **output)
    with translate_errors():
        statement_types = {statement.type.name for statement in duckdb.extract_statements(query)}
        is_read_only = statement_types <= {"SELECT", "SET"}
        needs_transaction = not is_read_only and statement_types.isdisjoint(_NON_TRANSACTIONAL_TYPES)
        with _open_for_statements(database, statement_types, is_read_only) as db:
            planar, crs = db.planar, db.crs
            if needs_transaction:  # if anything fails, closing the database rolls back every statement
                db.sql("BEGIN")
            if (relation := db.sql(query)) is not None:
                relation = _cast_to_text(relation) if writer.format == "table" else relation
                writer.write_result(set_default_crs(relation.to_arrow_reader(100_000), planar, crs))
            if needs_transaction:
                db.sql("COMMIT")


def _open_for_statements(
    database: Path, statement_types: set[str], is_read_only: bool
) -> AbstractContextManager[Database]:
    if is_read_only:
        return open_for_reading(database, needs_collection=False)
    # A procedure writes through a cursor, which cannot complete a deferred migration of the connection.
    return open_for_writing(database, needs_collection=False, has_procedure="CALL" in statement_types)


def _cast_to_text(relation: duckdb.DuckDBPyRelation) -> duckdb.DuckDBPyRelation:
    """DuckDB can format any value, such as a geometry or an infinite time. Numbers stay, for alignment."""
    numeric_suffixes = "int", "integer", "float", "double", "decimal"
    casts = ("" if dtype.id.endswith(numeric_suffixes) else "::VARCHAR" for dtype in relation.types)
    columns = enumerate(zip(casts, map(quote_identifier, relation.columns), strict=True), 1)
    return relation.select(", ".join(f"#{number}{cast} AS {name}" for number, (cast, name) in columns))


def plot(
    database: DatabasePath,
    file: Annotated[Path, Argument(description="A .png, .svg or .html file.")],
    ids: Annotated[list[str] | None, Argument(description="The trajectories. Default: all.")] = None,
    where: Where = None,
    clusters: Annotated[
        str | None, Option(metavar="TABLE", description="Colour by a table from `cluster --save`.")
    ] = None,
    bbox: Bbox = None,
) -> None:
    """Draw trajectories as an image or an interactive map."""
    with open_for_reading(database) as db:
        db.plot(file, ids or None, where=where, clusters=clusters, bbox=bbox)
    print_message(f"Drew {file}.")


@add_option_groups(output=_EXPORT)
def export(
    database: DatabasePath,
    file: Annotated[
        Path, Argument(description="A .csv, .parquet, .geoparquet, .geojson, .gpkg or .gpx file.")
    ],
    where: Where = None,
    *,
    output: Options,
) -> None:
    """Write trajectories to a file that loads back unchanged."""
    with open_for_reading(database) as db:
        print_message(f"Wrote {db.export(file, where=where, **output):,} trajectories to {file}.")

"""Commands that compare whole trajectories."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from contra_db.cli import options
from contra_db.cli.options import MEASURE, OUTPUT, PLOT, DatabasePath, Options, add_option_groups
from contra_db.cli.resources import connect_to_dask, open_for_reading, read_query, read_tracks
from contra_db.cli.terminal import ResultWriter, get_stdout, print_message
from contra_db.errors import InputError
lazy from contra_db.export.matrices import resolve_matrix_format, write_matrix
lazy from contra_db.storage.connection import validate_output

_LEFT_HELP = "A condition that selects the trajectories a; --where then selects only b."
_ON_HELP = 'A condition on both, such as "b.start_time < a.start_time".'
_MATRIX_OUTPUT_HELP = "A .npy, .npz or .csv file. Default: CSV on standard output."


@add_option_groups(measure=MEASURE, plot=PLOT, output=OUTPUT, reading=options.READING)
def similar(
    database: DatabasePath,
    query: Annotated[str | None, Argument(description=options.QUERY_HELP)] = None,
    file: Annotated[
        list[str] | None,
        Option(metavar="FILE", description="Search for every trajectory in this file instead."),
    ] = None,
    k: Annotated[int, Option("-k", "--k", description="Maximum number of matches.")] = 10,
    find_all: Annotated[bool, Option("--all", description="Find every match, instead of k.")] = False,
    within: options.Within = None,
    where: options.Where = None,
    scheduler: options.Scheduler = None,
    *,
    measure: Options,
    plot: Options,
    output: Options,
    reading: Options,
) -> None:
    """Find the trajectories nearest to a query, or to each one in a file."""
    if (query is None) == (not file):
        raise InputError("Give either a query, such as the id of a stored trajectory, or --file.")
    writer = ResultWriter(database, **output)
    arguments: Options = measure | plot | {"k": None if find_all else k, "within": within, "where": where}
    arguments["geometry"] = writer.needs_geometry
    with open_for_reading(database) as db, connect_to_dask(scheduler if file else None) as client:
        if file:
            matches = db.similar_many(read_tracks(db, file, reading), client=client, **arguments)
        else:
            matches = db.similar(read_query(db, str(query), reading), **arguments)
        writer.write_result(matches, _explain_no_matches(within, where, measure.get("measure", "contra")))


def _explain_no_matches(within: float | None, where: str | None, measure: str) -> str:
    conditions = {
        "meets --where": where is not None,
        "is that near": within is not None,
        "shares a cell with the query, as contra needs; other measures rank all": measure == "contra",
    }
    reason = " and ".join(condition for condition, applies in conditions.items() if applies)
    return f"Nothing matches: no other trajectory {reason or 'is stored'}."


@add_option_groups(measure=MEASURE, plot=PLOT, output=OUTPUT)
def distance(
    database: DatabasePath,
    a: options.Query,
    b: Annotated[str, Argument(description="The other trajectory, in any of the same forms.")],
    *,
    measure: Options,
    plot: Options,
    output: Options,
) -> None:
    """Compute the distance between two trajectories."""
    writer = ResultWriter(database, **output)
    with open_for_reading(database) as db:
        value = db.distance(a, b, **measure, **plot)
        if output:
            writer.write_result(
                db.sql("SELECT ? AS a, ? AS b, ? AS distance", [a, b, value]).to_arrow_table()
            )
        else:
            print(value)


@add_option_groups(measure=MEASURE, output=OUTPUT)
def pairs(
    database: DatabasePath,
    within: options.Within = None,
    k: Annotated[int | None, Option("-k", "--k", description="Pair each with its k nearest.")] = None,
    where: options.Where = None,
    left: Annotated[str | None, Option(metavar="SQL", description=_LEFT_HELP)] = None,
    on: Annotated[str | None, Option(metavar="SQL", description=_ON_HELP)] = None,
    scheduler: options.Scheduler = None,
    *,
    measure: Options,
    output: Options,
) -> None:
    """List all pairs within a distance, or each trajectory's k nearest."""
    writer = ResultWriter(database, **output)
    with open_for_reading(database) as db, connect_to_dask(scheduler) as client:
        arguments: Options = measure | {"within": within, "k": k, "where": where, "client": client}
        arguments |= {"left": left, "on": on}
        if writer.format == "table":
            writer.write_result(db.pairs(**arguments))
        else:
            target = writer.path or get_stdout()
            writer.report_row_count(db.pairs(output=target, format=writer.format, **arguments))


@add_option_groups(measure=MEASURE)
def matrix(
    database: DatabasePath,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", description=_MATRIX_OUTPUT_HELP)
    ] = None,
    within: options.Within = None,
    where: options.Where = None,
    scheduler: options.Scheduler = None,
    *,
    measure: Options,
) -> None:
    """Write the distance matrix: dense, or sparse with --within."""
    output = output and validate_output(output, database)
    resolve_matrix_format(output, sparse=within is not None)
    with open_for_reading(database) as db, connect_to_dask(scheduler) as client:
        ids, values = db.matrix(within, where=where, client=client, **measure)
    if paths := write_matrix(ids, values, output or get_stdout()):
        print_message(f"Wrote the {len(ids):,} x {len(ids):,} matrix to {' and '.join(map(str, paths))}.")

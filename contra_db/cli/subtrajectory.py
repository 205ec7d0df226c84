"""Commands that match parts of trajectories."""

from typing import Annotated

from typer import Option

from contra_db.cli import options
from contra_db.cli.options import OUTPUT, PLOT, READING, DatabasePath, Options, add_option_groups
from contra_db.cli.resources import open_for_reading, read_query
from contra_db.cli.terminal import ResultWriter

Reverse = Annotated[bool, Option("--reverse", description="Also search in the opposite direction.")]
_WITHIN_HELP = "Maximum distance from the line, in metres or planar units."
Tolerance = Annotated[float | None, Option(description=f"{_WITHIN_HELP} Default: half a cell.")]
MinLength = Annotated[float | None, Option(description="Minimum length. Default: ten times --within.")]
_K_HELP = "Find this many closest trajectories. Default without --within: 10."


@add_option_groups(plot=PLOT, output=OUTPUT, reading=READING)
def passes(
    database: DatabasePath,
    query: options.Query,
    within: Annotated[float | None, Option(description=f"{_WITHIN_HELP} Finds every pass.")] = None,
    k: Annotated[int | None, Option("-k", "--k", description=_K_HELP)] = None,
    reverse: Reverse = False,
    max_gap: options.MaxGap = None,
    where: options.Where = None,
    *,
    plot: Options,
    output: Options,
    reading: Options,
) -> None:
    """Find the parts of trajectories that follow a line from end to end."""
    writer = ResultWriter(database, **output)
    arguments: Options = plot | {
        "k": k,
        "max_gap": max_gap,
        "where": where,
        "geometry": writer.needs_geometry,
    }
    empty_message = "No trajectory follows the line from end to end; overlaps finds parts of it."
    empty_message += "" if within is None else " Leave out --within to get the closest."
    empty_message += "" if reverse else " --reverse adds the other direction."
    with open_for_reading(database) as db:
        writer.write_result(
            db.passes(read_query(db, query, reading), within, reverse, **arguments), empty_message
        )


@add_option_groups(plot=PLOT, output=OUTPUT, reading=READING)
def overlaps(
    database: DatabasePath,
    query: options.Query,
    within: Tolerance = None,
    min_length: MinLength = None,
    reverse: Reverse = False,
    max_gap: options.MaxGap = None,
    where: options.Where = None,
    *,
    plot: Options,
    output: Options,
    reading: Options,
) -> None:
    """Find the trajectories that share a part of a line, with the length and time of each overlap."""
    writer = ResultWriter(database, **output)
    arguments: Options = plot | {"max_gap": max_gap, "where": where, "geometry": writer.needs_geometry}
    with open_for_reading(database) as db:
        table = db.overlaps(read_query(db, query, reading), within, min_length, reverse, **arguments)
    writer.write_result(
        table, "No trajectory shares enough of it. Try a larger --within, or a smaller --min-length."
    )


@add_option_groups(plot=PLOT, output=OUTPUT)
def busiest(
    database: DatabasePath,
    k: Annotated[int, Option("-k", "--k", description="Maximum number of lines.")] = 20,
    within: Tolerance = None,
    min_length: MinLength = None,
    where: options.Where = None,
    *,
    plot: Options,
    output: Options,
) -> None:
    """Find the lines that the most trajectories follow."""
    writer = ResultWriter(database, **output)
    with open_for_reading(database) as db:
        table = db.busiest(k, within, min_length, where=where, **plot)
    writer.write_result(table, "No trajectory goes far enough. Try a smaller --min-length.")

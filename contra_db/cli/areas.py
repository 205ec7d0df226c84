"""Commands that take areas and lines."""

from functools import partial
from typing import Annotated

from typer import Argument, Option

from contra_db.cli.options import OUTPUT, PLOT, DatabasePath, MaxGap, Options, Query, Where, add_option_groups
from contra_db.cli.resources import write_query_result
lazy from contra_db.database import Database

_AREAS_HELP = "WKT like 'POLYGON((lon lat, ...))', a file such as GeoJSON or GeoPackage, or a table's name."
_WITHIN_HELP = "Extend each area by this distance, in metres or planar units. Points and lines require it."
_TIME_HELP = "time to keep, such as '2024-05-07 08:30'; in UTC unless it states a zone."
Areas = Annotated[str, Argument(description=_AREAS_HELP)]
Within = Annotated[float | None, Option(description=_WITHIN_HELP)]


@add_option_groups(plot=PLOT, output=OUTPUT)
def find_visits(
    database: DatabasePath,
    areas: Areas,
    within: Within = None,
    max_gap: MaxGap = None,
    where: Where = None,
    *,
    plot: Options,
    output: Options,
) -> None:
    """Find when trajectories entered and left an area, or each area of a layer."""
    query = partial(Database.find_visits, areas=areas, within=within, max_gap=max_gap, where=where, **plot)
    write_query_result(database, query, output, "No trajectory enters an area.")


@add_option_groups(plot=PLOT, output=OUTPUT)
def find_crossings(
    database: DatabasePath,
    line: Query,
    max_gap: MaxGap = None,
    where: Where = None,
    *,
    plot: Options,
    output: Options,
) -> None:
    """Find when trajectories crossed a line, and in which direction."""
    query = partial(Database.find_crossings, line=line, max_gap=max_gap, where=where, **plot)
    write_query_result(database, query, output, "No trajectory crosses the line.")


@add_option_groups(plot=PLOT, output=OUTPUT)
def count_flows(
    database: DatabasePath,
    areas: Areas,
    within: Within = None,
    where: Where = None,
    *,
    plot: Options,
    output: Options,
) -> None:
    """Count the trajectories from each area of a layer to each other."""
    query = partial(Database.count_flows, areas=areas, within=within, where=where, **plot)
    write_query_result(database, query, output, "No trajectory both starts and ends in an area.")


@add_option_groups(plot=PLOT, output=OUTPUT)
def clip_trips(
    database: DatabasePath,
    area: Annotated[str | None, Argument(description=_AREAS_HELP)] = None,
    start: Annotated[str | None, Option(metavar="TIME", description=f"The first {_TIME_HELP}")] = None,
    end: Annotated[str | None, Option(metavar="TIME", description=f"The last {_TIME_HELP}")] = None,
    within: Within = None,
    max_gap: MaxGap = None,
    where: Where = None,
    *,
    plot: Options,
    output: Options,
) -> None:
    """Cut the trajectories to an area or a time window. `load` takes the resulting fixes."""
    query = partial(
        Database.clip_trips,
        area=area,
        start=start,
        end=end,
        within=within,
        max_gap=max_gap,
        where=where,
        **plot,
    )
    write_query_result(database, query, output, "No trajectory has a part there.")

"""Commands that require times."""

from functools import partial
from typing import Annotated

from typer import Option

from contra_db.cli.options import OUTPUT, PLOT, DatabasePath, MaxGap, Options, Where, add_option_groups
from contra_db.cli.resources import write_query_result
lazy from contra_db.database import Database

MinDuration = Annotated[str, Option(metavar="DURATION", description="Minimum duration, such as 2m.")]
_RADIUS_HELP = "The radius of a stop, in metres or planar units. Default: 100 m, or more for noisy fixes."
_MIN_TRAVEL_HELP = "Minimum distance travelled together, which excludes moored ships, for example."


@add_option_groups(plot=PLOT, output=OUTPUT)
def stops(
    database: DatabasePath,
    within: Annotated[float | None, Option(description=_RADIUS_HELP)] = None,
    min_duration: MinDuration = "5m",
    where: Where = None,
    *,
    plot: Options,
    output: Options,
) -> None:
    """Find where objects stayed, and group those stops into places."""
    query = partial(Database.stops, within=within, min_duration=min_duration, where=where, **plot)
    write_query_result(database, query, output)


@add_option_groups(plot=PLOT, output=OUTPUT)
def encounters(
    database: DatabasePath,
    within: Annotated[float, Option(description="Maximum distance, in metres or planar units.")],
    min_duration: MinDuration = "0",
    min_travel: Annotated[float, Option(description=_MIN_TRAVEL_HELP)] = 0,
    id: Annotated[str | None, Option(description="Only the encounters of this trajectory.")] = None,
    max_gap: MaxGap = None,
    where: Where = None,
    *,
    plot: Options,
    output: Options,
) -> None:
    """Find when different objects were within a distance of each other, and how far they went together."""
    gap_hint = f" Steps of over {max_gap} were left out; see --max-gap." if max_gap else ""
    query = partial(
        Database.encounters,
        within=within,
        min_duration=min_duration,
        min_travel=min_travel,
        id=id,
        max_gap=max_gap,
        where=where,
        **plot,
    )
    write_query_result(database, query, output, f"No encounters.{gap_hint}")

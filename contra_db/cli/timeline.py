"""Commands that interpolate or sum trips over time."""

from functools import partial
from typing import Annotated

from typer import Argument, Option

from contra_db.cli.options import OUTPUT, PLOT, DatabasePath, MaxGap, Options, Where, add_option_groups
from contra_db.cli.resources import write_query_result
lazy from contra_db.database import Database

_TIME_HELP = "Such as '2025-05-12 08:30', which is UTC, or 2025-05-12T08:30+02:00."
_PERIOD_HELP = "A row for each period of this length, such as 1h or 1d. Default: a row for each trip."
_TIMEZONE_HELP = "The zone whose clock divides the periods, such as Europe/Berlin or +08:00."


@add_option_groups(plot=PLOT, output=OUTPUT)
def interpolate_positions(
    database: DatabasePath,
    time: Annotated[str, Argument(description=_TIME_HELP)],
    max_gap: MaxGap = None,
    where: Where = None,
    *,
    plot: Options,
    output: Options,
) -> None:
    """Find where every trip was at one time."""
    query = partial(Database.interpolate_positions, time=time, max_gap=max_gap, where=where, **plot)
    write_query_result(
        database,
        query,
        output,
        "No trip has a known position at that time; `info` shows the time span, in UTC.",
    )


@add_option_groups(plot=PLOT, output=OUTPUT)
def resample_trips(
    database: DatabasePath,
    interval: Annotated[str, Argument(description="The time between positions, such as 10s or 1h.")],
    max_gap: MaxGap = None,
    where: Where = None,
    *,
    plot: Options,
    output: Options,
) -> None:
    """Interpolate every trip at regular times. `load` reads the output with no options."""
    query = partial(Database.resample_trips, interval=interval, max_gap=max_gap, where=where, **plot)
    write_query_result(
        database, query, output, "No trip has a known position at a multiple of that interval."
    )


@add_option_groups(plot=PLOT, output=OUTPUT)
def summarize_trips(
    database: DatabasePath,
    period: Annotated[str | None, Option(metavar="DURATION", description=_PERIOD_HELP)] = None,
    timezone: Annotated[str, Option(description=_TIMEZONE_HELP)] = "UTC",
    max_gap: MaxGap = None,
    where: Where = None,
    *,
    plot: Options,
    output: Options,
) -> None:
    """Sum the distance moved and the time moving and stopped, by trip, day or hour."""
    query = partial(
        Database.summarize_trips, period=period, timezone=timezone, max_gap=max_gap, where=where, **plot
    )
    write_query_result(database, query, output)

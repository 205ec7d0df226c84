"""Commands that find the common routes, and the trajectories that deviate from them."""

from typing import Annotated, get_args

from typer import Argument, Option

from contra_db.cli import options
from contra_db.cli.flags import translate_parameters
from contra_db.cli.options import DatabasePath, Options, add_option_groups, make_option
from contra_db.cli.resources import connect_to_dask, open_for_reading, open_for_writing, read_queries
from contra_db.cli.terminal import ResultWriter, print_message
from contra_db.errors import InputError
from contra_db.parameter_types import ClusterMethod

_METHOD_HELP = (
    "routes, peaks, dbscan, hdbscan or kmedoids. "
    "Default: routes, but kmedoids with -k, dbscan with --within and peaks with --measure."
)
_METHOD = [
    make_option("method", str, _METHOD_HELP, choices=get_args(ClusterMethod)),
    make_option("k", int, "The number of clusters for kmedoids.", "-k", "--k"),
    make_option("within", float, "Maximum distance between neighbours, in the measure's unit."),
    make_option("min_size", int, "Minimum number of trajectories in a cluster. Default: 5."),
]
_MEASURE = options.make_measure_options("edwp, or contra for dbscan and --within")
_SUMMARY_HELP = "One row per cluster, or per trajectory. Default: the summary on a terminal."
_ROUTE_HELP = "A stored id, WKT, or a file or table of planned lines. Default: the clustered routes."
_WITHIN_HELP = "Maximum distance that is on the route, in metres or planar units. Default: from the data."


@add_option_groups(clustering=_METHOD, measure=_MEASURE, plot=options.PLOT, output=options.OUTPUT)
def cluster(
    database: DatabasePath,
    where: options.Where = None,
    save: Annotated[str | None, Option(metavar="TABLE", description="Also store the result here.")] = None,
    summary: Annotated[bool | None, Option("--summary/--members", description=_SUMMARY_HELP)] = None,
    scheduler: options.Scheduler = None,
    *,
    clustering: Options,
    measure: Options,
    plot: Options,
    output: Options,
) -> None:
    """Group the trajectories that follow the same route. Omitted options are chosen, and printed."""
    writer = ResultWriter(database, **output)
    is_default_summary = summary is None and writer.format == "table" and not output
    arguments: Options = clustering | measure | plot | {"geometry": writer.needs_geometry}
    open_db = open_for_reading if save is None else open_for_writing
    with open_db(database) as db, connect_to_dask(scheduler) as client:
        result = db.clustering(where=where, save=save, client=client, **arguments)
    writer.write_result(result.clusters if summary or is_default_summary else result.table)
    print_message(translate_parameters(result))
    if save:
        print_message(f"Saved as the table {save}.")
    elif is_default_summary:
        print_message("--members, -o FILE or --save TABLE gives each trajectory's cluster.")


@add_option_groups(plot=options.PLOT, output=options.OUTPUT, reading=options.READING)
def deviations(
    database: DatabasePath,
    route: Annotated[str | None, Argument(metavar="[ROUTE]", description=_ROUTE_HELP)] = None,
    within: Annotated[float | None, Option(description=_WITHIN_HELP)] = None,
    clusters: Annotated[
        str | None, Option(metavar="TABLE", description="Compare with the routes of `cluster --save`.")
    ] = None,
    max_gap: options.MaxGap = None,
    where: options.Where = None,
    *,
    plot: Options,
    output: Options,
    reading: Options,
) -> None:
    """Measure how far, where and when each trajectory left a planned route, or its nearest common one."""
    writer = ResultWriter(database, **output)
    if reading and route is None:
        raise InputError("The reading options apply to a route's file; give one.")
    arguments: Options = plot | {"max_gap": max_gap, "where": where, "geometry": writer.needs_geometry}
    with open_for_reading(database) as db:
        query = None if route is None else read_queries(db, route, reading)
        writer.write_result(db.deviations(query, within, clusters, **arguments))

"""The commands for a new installation: a demonstration on synthetic data, and compilation in advance."""

import shlex
from pathlib import Path
from typing import Annotated, Any, cast

from typer import Argument
lazy from matplotlib.figure import Figure

from contra_db.cli.flags import translate_parameters
from contra_db.cli.resources import open_for_writing, selected_collection
from contra_db.cli.terminal import escape_control_characters, print_table
lazy from contra_db import precompile
lazy from contra_db.demo_data import A_TO_B, BBOX, SKETCH, generate_city_trips
lazy from contra_db.export.tables import write_rows

_TITLES = "Which trips took this sketched route?", "Which routes do the taxis take?", "Who made a detour?"
_ROW_COUNT = 5


def demo(
    directory: Annotated[
        Path, Argument(metavar="[DIRECTORY]", description="The directory for its files.")
    ] = Path("contra-demo"),
) -> None:
    """Generate a city's taxi trips, then search for a sketch and find routes and detours."""
    source, database, image = (directory / f"demo.{suffix}" for suffix in ("csv", "duckdb", "png"))
    directory.mkdir(parents=True, exist_ok=True)
    figure = Figure(figsize=(15, 4.9), dpi=120)
    panels = figure.subplots(1, 3)
    figure.subplots_adjust(left=0.04, right=0.99, bottom=0.05, top=0.93, wspace=0.15)
    with open_for_writing(database, create=True) as db:
        write_rows(generate_city_trips(detours=True), source)
        comment = "Load the fixes. A first run takes longer, since it compiles."
        _print_command(comment, "load", database, source, "--keep", "taxi")
        print(translate_parameters(db.load(source, keep="taxi")))

        _print_command(_TITLES[0], "similar", database, SKETCH, "-k", _ROW_COUNT)
        print_table(nearest := db.similar(SKETCH, k=_ROW_COUNT, ax=panels[0], bbox=BBOX))

        _print_command(_TITLES[1], "cluster", database)
        routes = db.clustering(ax=panels[1], bbox=BBOX)
        print_table(routes.clusters)
        print(translate_parameters(routes))

        route_id = nearest["traj_id"][0].as_py()
        _print_command(_TITLES[2], "deviations", database, route_id, "--within", 150, "--where", A_TO_B)
        deviations = db.deviations(route_id, within=150, where=A_TO_B, ax=panels[2], bbox=BBOX)
        print_table(deviations.select(["traj_id", "distance", "off_length", "left_at"])[:_ROW_COUNT])
        print(f"These are the main columns of the first {_ROW_COUNT} of {len(deviations)} rows.")
    for axes, title in zip(panels, _TITLES, strict=True):
        axes.set_title(title, size=14, weight="bold")
        axes.set_xlabel("")
    panels[1].get_legend().remove()  # it would hide a route
    figure.savefig(image)
    footer = f"\nThe answers are drawn in {image}. With --plot FILE, each command draws its own."
    print(escape_control_characters(footer))


def _print_command(comment: str, *arguments: object) -> None:
    if (collection := selected_collection.get()) is not None:
        arguments += "--collection", collection
    print(
        escape_control_characters(f"\n# {comment}\n$ contra-db {shlex.join(map(str, arguments))}"), flush=True
    )


def compile_kernels(
    measures: Annotated[
        list[str] | None,
        Argument(
            metavar="[MEASURE]...", description="Only these measures. Default: every measure and query."
        ),
    ] = None,
) -> None:
    """Compile now what queries would compile on first use. It suits container images and CI."""
    precompile.compile_kernels(cast(Any, measures or None))

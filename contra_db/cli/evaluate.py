"""The command that compares the measures on the user's own data."""

import sys
from pathlib import Path
from typing import Annotated, get_args

from typer import Option

from contra_db.cli import options
from contra_db.cli.flags import translate_parameters
from contra_db.cli.options import DatabasePath, Options, add_option_groups, make_option
from contra_db.cli.resources import open_for_reading
from contra_db.cli.terminal import ResultWriter, escape_control_characters, print_message
from contra_db.measures import MEASURES
from contra_db.parameter_types import ExperimentName

_NAMES = get_args(ExperimentName)
_MEASURES_HELP = "Such as dtw,edwp or all. Default: contra, corridor, edwp, cats, lcss, dtw, hausdorff."
_SWEEP_HELP = "Vary cell_size, kernel, trips or a measure parameter, as in sigma=2,5,10. Repeatable."
_EXPERIMENTS = [
    make_option(
        "measures", list[str], _MEASURES_HELP, "--measures", "-m", metavar="NAMES", choices=[*MEASURES, "all"]
    ),
    make_option(
        "experiments", str, f"Run only these of {', '.join(_NAMES)}.", metavar="NAMES", choices=_NAMES
    ),
    make_option("seed", int, "Seed of the sample, the dropped points and the noise. Default: 0."),
    make_option("trips", int, "Size of the sample. Default: up to 6,000."),
    make_option("queries", int, "Number of queries. Default: up to 1,000, or all trips with --full."),
    make_option("pairs", int, "Number of pairs for cross-similarity. Default: up to 10,000."),
    make_option(
        "min_points", int, "Exclude trips with fewer points. Default: 30, or less if most are short."
    ),
    make_option("max_points", int, "Test a section of this many points of a longer trip. Default: 2,000."),
    make_option("noise", float, "Maximum noise. Default: 30 m in a city, otherwise scaled to the trips."),
    make_option("cell_size", float, "Test this cell size instead of the collection's."),
    make_option("kernel", int, "Test this kernel size instead of the collection's."),
    *(option for option in options.MEASURE_PARAMETERS if option.name not in ("tau", "speed_weight")),
]


@add_option_groups(experiment=_EXPERIMENTS, output=options.OUTPUT)
def evaluate(
    database: DatabasePath,
    full: Annotated[
        bool, Option("--full", description="Run every level, query, experiment and sweep.")
    ] = False,
    sweep: Annotated[list[str] | None, Option(metavar="NAME[=VALUES]", description=_SWEEP_HELP)] = None,
    where: options.Where = None,
    plot: Annotated[Path | None, Option(metavar="FILE", description="Draw charts: .png, .svg, .pdf.")] = None,
    *,
    experiment: Options,
    output: Options,
) -> None:
    """Find out, without labels, which measure and settings suit a collection."""
    writer = ResultWriter(database, **output)
    with open_for_reading(database) as db:
        result = db.evaluate(
            full=full, sweep=sweep and _parse_sweeps(sweep), where=where, plot=plot, **experiment
        )
    if writer.format == "table":
        print(escape_control_characters(translate_parameters(result)))
        return
    writer.write_result(result.table)
    sys.stdout.flush()  # the recommendation comes last, also if both streams go to one file
    print_message(
        translate_parameters(
            result if writer.path else f"{result.describe_sample()}\n{result.recommendation}"
        )
    )


def _parse_sweeps(arguments: list[str]) -> dict[str, str | None]:
    """Map each setting in `NAMES[=VALUES]` arguments to its values, or to None for the default values."""
    sweeps: dict[str, str | None] = {}
    for names, separator, values in (argument.partition("=") for argument in arguments):
        sweeps |= dict.fromkeys(names.replace("-", "_").split(","), values if separator else None)
    return sweeps

"""The arguments and option groups that several commands share."""

import functools
from collections.abc import Callable, Iterable
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option
from typer.core import TyperCommand

from contra_db.cli.terminal import FILE_FORMATS, STDOUT_FORMATS
from contra_db.measures import MEASURES

type Command = Callable[..., None]

# Typer ignores the metadata of a `type` statement, so these are plain assignments.
Options = dict[str, Any]
DatabasePath = Annotated[Path, Argument(description="The DuckDB file.", show_default=False)]
Where = Annotated[str | None, Option(description="An SQL condition on the columns of contra_trajectories.")]
Within = Annotated[float | None, Option(description="Maximum distance, in the measure's unit.")]
_CELL_SIZE_HELP = "Contra's cell size, in metres or planar units. Default: derived from the data."
CellSize = Annotated[float | None, Option(description=_CELL_SIZE_HELP)]
Kernel = Annotated[int | None, Option(description="Contra's kernel size, from 1 to 8. Default: 3.")]
Bridge = Annotated[bool | None, Option(description="Let Contra interpolate along long steps. Default: on.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", description="Run on this Dask cluster.")]
QUERY_HELP = "A stored id, WKT like 'LINESTRING(lon lat, lon lat)', a list of [x, y], or a file of one line."
Query = Annotated[str, Argument(description=QUERY_HELP)]
_MAX_GAP_HELP = "Never interpolate across a longer step. Default: over both 15 minutes and five median steps."
MaxGap = Annotated[str | None, Option(metavar="DURATION", description=_MAX_GAP_HELP)]
_BBOX_HELP = "The extent of the plot, in the collection's coordinates."
Bbox = Annotated[str | None, Option(metavar="W,S,E,N", description=_BBOX_HELP)]


def make_option(
    name: str,
    value_type: Any,
    description: str,
    *flags: str,
    metavar: str | None = None,
    choices: Iterable[str] = (),
) -> Parameter:
    """Declare an option for `add_option_groups`. The shell completes `choices`; the library validates."""
    option = Option(*flags, description=description, metavar=metavar)
    option.autocompletion = (lambda: list(choices)) if choices else None
    return Parameter(
        name, Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[value_type | None, option]
    )


def _set_heading(heading: str, *options: Parameter) -> list[Parameter]:
    """List `options` under `heading` in `--help`, unless they have a heading already."""
    for option in options:
        metadata = option.annotation.__metadata__[0]
        metadata.rich_help_panel = metadata.rich_help_panel or heading
    return list(options)


def _make_parameter_option(name: str) -> Parameter:
    """Declare a measure parameter. If at most three measures take it, the help names them."""
    by_measure = {
        m.name: parameter for m in MEASURES.values() for parameter in m.parameters if parameter.name == name
    }
    parameter = next(iter(by_measure.values()))
    prefix = f"For {', '.join(by_measure)}. " if len(by_measure) <= 3 else ""
    return make_option(name, parameter.type, prefix + parameter.help)


def make_measure_options(default: str) -> list[Parameter]:
    description = f"One of {', '.join(MEASURES)}. Default: {default}."
    return [
        make_option("measure", str, description, "--measure", "-m", choices=MEASURES),
        *MEASURE_PARAMETERS,
    ]


def _make_column_option(name: str, content: str) -> Parameter:
    return make_option(name, str, f"The column with {content}.", metavar="COLUMN")


_PARAMETER_NAMES = dict.fromkeys(parameter.name for m in MEASURES.values() for parameter in m.parameters)
MEASURE_PARAMETERS = _set_heading("Measure", *map(_make_parameter_option, _PARAMETER_NAMES))
MEASURE = make_measure_options("contra")
PLOT = [
    make_option("plot", Path, "Also draw the result: .png, .svg or .html.", metavar="FILE"),
    make_option("bbox", str, _BBOX_HELP, metavar="W,S,E,N"),
]
_FORMAT_HELP = "table, csv, json or geojson. Default: a table on a terminal, otherwise csv."
_OUTPUT_HELP = "Write to a .csv, .json or .parquet file, or a map layer: .geojson, .geoparquet or .gpkg."
OUTPUT = [
    make_option("format", str, _FORMAT_HELP, choices=dict.fromkeys(STDOUT_FORMATS + FILE_FORMATS)),
    make_option("output", Path, _OUTPUT_HELP, "--output", "-o", metavar="FILE"),
]
_PLANAR_HELP = (
    "Keep a projection, or store longitude and latitude. Also states which a geometry without a CRS holds."
)
READING = _set_heading(
    "Reading",
    _make_column_option("id", "the id; a,b joins two, and `file` is the file name"),
    _make_column_option("time", "the time; date,clock joins two, and `none` ignores times"),
    _make_column_option("lon", "the longitude"),
    _make_column_option("lat", "the latitude"),
    _make_column_option("x", "planar x"),
    _make_column_option("y", "planar y"),
    _make_column_option("geometry", "points or whole lines"),
    _make_column_option("order", "the sequence number"),
    make_option("columns", str, "The column names of a file without a header, such as id,time,lon,lat."),
    make_option("time_format", str, "A strptime pattern such as '%d/%m/%Y %H:%M'; s, ms, us, ns or excel."),
    make_option("timezone", str, "For times without one, such as Asia/Shanghai or +08:00. Default: UTC."),
    make_option("encoding", str, "The text encoding. Default: detected."),
    make_option("layer", str, "The layer of a GeoPackage, or the sheet of a workbook. Default: all."),
    make_option("planar", bool, _PLANAR_HELP, "--planar/--geographic"),
) + _set_heading(
    "Splitting and cleaning",
    make_option("split_gap", str, "Start a new trip after a longer pause, such as 15m.", metavar="DURATION"),
    make_option("split_stops", str, "Split at stops and pauses this long, such as 10m.", metavar="DURATION"),
    make_option(
        "stop_within",
        float,
        "The radius of such a stop, in metres or planar units. Default: that of `stops`.",
    ),
    make_option("split_on", str, "Start a new trip where this column changes.", metavar="COLUMN"),
    make_option("keep_spikes", bool, "Leave spikes in their trips. Default: set them aside."),
    make_option("max_speed", float, "Set aside fixes that imply a higher speed, in m/s or planar units/s."),
    make_option("min_points", int, "Set aside trips with fewer fixes."),
)


def add_option_groups(**groups: list[Parameter]) -> Callable[[Command], Command]:
    """Add groups of options to a command, which receives one dict per group with the options that were set.

    A group's name is its heading in `--help`.
    """
    for name, group in groups.items():
        _set_heading(name.capitalize(), *group)

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def call_command(**values: Any) -> None:
            values_by_group = {
                name: {
                    option.name: value for option in group if (value := values.pop(option.name)) is not None
                }
                for name, group in groups.items()
            }
            command(**values, **values_by_group)

        parameters = [value for name, value in signature(command).parameters.items() if name not in groups]
        parameters += [option for group in groups.values() for option in group]
        return set_parameters(call_command, parameters)

    return decorate


def set_parameters(command: Command, parameters: list[Parameter]) -> Command:
    """Declare the arguments and options of `command` to Typer, and return it."""
    command.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


class GroupedHelpCommand(TyperCommand):
    """Lists options under their headings. Typer itself does that only with Rich, which is slow to import."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                default = "Arguments" if parameter.param_type_name == "argument" else "Options"
                sections.setdefault(getattr(parameter, "rich_help_panel", None) or default, []).append(record)
        for heading, records in sections.items():
            if records:
                with formatter.section(heading):
                    formatter.write_dl(records)

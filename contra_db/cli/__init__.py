"""The command line. Each command parses its options, calls the method of the same name and prints."""

import gc
import io
import os
import signal
import sys
import warnings
from collections.abc import Collection
from functools import cache
from typing import cast

import typer
from typer.core import TyperGroup

from contra_db import progress
from contra_db.cli import (
    areas,
    clustering,
    evaluate,
    output_commands,
    search,
    subtrajectory,
    temporal,
    timeline,
    write_commands,
)
from contra_db.cli.demo import compile_kernels, demo
from contra_db.cli.explore import explore
from contra_db.cli.flags import FlagTranslator, translate_parameters, translator
from contra_db.cli.options import Command, GroupedHelpCommand
from contra_db.cli.resources import add_collection_option
from contra_db.cli.terminal import print_message, show_progress_bar
from contra_db.concurrency import cancel_process_work
from contra_db.errors import ContraError, ContraWarning

_COMMAND_FUNCTIONS: tuple[Command, ...] = (
    *(demo, write_commands.load, output_commands.info, explore),
    *(search.similar, search.distance, search.pairs, search.matrix),
    *(subtrajectory.passes, subtrajectory.overlaps, temporal.stops, temporal.encounters),
    *(areas.find_visits, areas.find_crossings, areas.count_flows, areas.clip_trips),
    *(timeline.interpolate_positions, timeline.resample_trips, timeline.summarize_trips),
    *(subtrajectory.busiest, clustering.cluster, clustering.deviations),
    *(output_commands.plot, evaluate.evaluate, output_commands.sql, output_commands.export),
    *(write_commands.delete, write_commands.reindex, write_commands.compact, compile_kernels),
)
COMMANDS = {function.__name__.replace("_", "-"): function for function in _COMMAND_FUNCTIONS}
_COMPLETION_VARIABLE = "_CONTRA_DB_COMPLETE"  # Typer's completion scripts set it, and pass no arguments

_received_signals: list[int] = []


def _build_app(command_names: Collection[str]) -> typer.Typer:
    """Building options delays start-up, so commands that are not in `command_names` are only listed."""
    app = typer.Typer(
        help="Find, join and group similar trajectories. Start with `contra-db demo`.",
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    for name, function in COMMANDS.items():
        summary = " ".join(str(function.__doc__).split(". ")[0].split()).rstrip(".") + "."
        add_command = app.command(name, cls=GroupedHelpCommand, help=function.__doc__, short_help=summary)
        if name not in command_names:
            add_command(lambda: None)
        else:
            add_command(function if function is compile_kernels else add_collection_option(function))
    return app


@cache
def build_command_group() -> TyperGroup:
    """Return the parsed definitions of all commands and their options."""
    return cast(TyperGroup, typer.main.get_command(_build_app(COMMANDS)))


def run(arguments: list[str]) -> int:
    """Run one command and return its exit code. An error is printed as one line on standard error."""
    progress.listener.set(show_progress_bar)
    translator.set(FlagTranslator(arguments, build_command_group))
    try:
        with warnings.catch_warnings(action="always", category=ContraWarning):
            warnings.showwarning = lambda message, *source: print_message(translate_parameters(message))
            app = _build_app(COMMANDS if _COMPLETION_VARIABLE in os.environ else arguments)
            return app(arguments or ["--help"], prog_name="contra-db", standalone_mode=False) or 0
    except typer.TyperException as error:
        message = " ".join(error.format_message().split())
        print_message(f"Error: {message}{'' if message.endswith(('.', '?')) else '.'} See --help.")
        return 2
    except (ContraError, OSError) as error:
        print_message(f"Error: {' '.join(translate_parameters(error).splitlines())}")
    except MemoryError:
        print_message("Error: out of memory; request a smaller result, or use a machine with more memory.")
    return 1


def _handle_signal(signal_number: int, frame: object) -> None:
    """Unwind as Ctrl-C does, so that temporary directories and partial files are removed."""
    cancel_process_work()
    _received_signals.append(signal_number)
    raise KeyboardInterrupt


def main() -> None:
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) != signal.SIG_IGN:  # nohup and background jobs ignore some
            signal.signal(number, _handle_signal)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads would only delay start-up
    gc.set_threshold(50_000)  # imports allocate many objects and little garbage
    exit_code = run(sys.argv[1:])
    gc.freeze()  # skips the garbage collection at exit
    sys.exit(128 + _received_signals[0] if _received_signals else exit_code)

"""Commands that change a collection."""

import os
from typing import Annotated

from typer import Argument, Option

from contra_db.cli.flags import translate_parameters
from contra_db.cli.options import READING, Bridge, CellSize, DatabasePath, Kernel, Options, add_option_groups
from contra_db.cli.resources import open_for_writing
from contra_db.cli.terminal import print_message
from contra_db.parameter_types import Source
lazy from contra_db.database import Database
lazy from contra_db.database.loading import load_and_check
lazy from contra_db.ingest.report import LoadReport


@add_option_groups(reading=READING)
def load(
    database: DatabasePath,
    sources: Annotated[
        list[str],
        Argument(metavar="files", description="Files, directories or globs, or tables of the database."),
    ],
    keep: Annotated[
        list[str] | None,
        Option(metavar="COLUMNS", description="Columns to keep, as a,b:DOUBLE, or * for all."),
    ] = None,
    replace: Annotated[bool, Option("--replace", description="Overwrite data with the same ids.")] = False,
    sync: Annotated[
        bool, Option("--sync", description="Make the collection equal to the source, also by deleting trips.")
    ] = False,
    cell_size: CellSize = None,
    kernel: Kernel = None,
    bridge: Bridge = None,
    memory_limit: Annotated[
        str | None, Option(metavar="SIZE", description="DuckDB spills to disk above this size, such as 2GB.")
    ] = None,
    *,
    reading: Options,
) -> None:
    """Add the trajectories in files or tables, and index them."""
    options: Options = reading | {"keep": ",".join(keep) if keep else None, "replace": replace, "sync": sync}
    options |= {"cell_size": cell_size, "kernel": kernel, "bridge": bridge}
    with open_for_writing(database, create=True) as db:
        if memory_limit:
            db.sql("SET memory_limit = ?", [memory_limit])
        report = load_and_check(
            db, [_resolve_source(db, name) for name in sources], options, LoadReport.check_usable
        )
    print_message(translate_parameters(report))


def _resolve_source(db: Database, name: str) -> Source:
    """Return the database's table or view `name`, or else `name` as a path. A file has precedence."""
    if not os.path.lexists(name) and db._collection.store.fetch_rows("collection.find_table", {"name": name}):
        return db._connection.table(name)
    return name


def delete(database: DatabasePath, ids: Annotated[list[str], Argument(description="Stored ids.")]) -> None:
    """Delete trajectories."""
    with open_for_writing(database) as db:
        deleted_count, remaining_count = db.delete(ids), db.info()["trajectories"]
    print_message(f"Deleted {deleted_count:,} of the trajectories; {remaining_count:,} remain.")


def reindex(
    database: DatabasePath, cell_size: CellSize = None, kernel: Kernel = None, bridge: Bridge = None
) -> None:
    """Rebuild the index, optionally on another grid."""
    with open_for_writing(database) as db:
        db.reindex(cell_size, kernel, bridge)
        info = db.info()
    grid = f"cell size {info['cell_size']:g} and kernel {info['kernel']}"
    print_message(f"Indexed {info['trajectories']:,} trajectories with {grid}.")


def compact(database: DatabasePath) -> None:
    """Rewrite the file without its free space and without the bytes of deleted data."""
    path = database.expanduser()
    with open_for_writing(path, needs_collection=False) as db:
        old_size = path.stat().st_size
        db.compact()
    print_message(
        f"Compacted {database} from {old_size / 1e6:,.1f} MB to {path.stat().st_size / 1e6:,.1f} MB."
    )

"""The command that opens the interactive map."""

from typing import Annotated
lazy import webbrowser

from typer import Option

from contra_db.cli.options import DatabasePath
from contra_db.cli.resources import open_for_reading
from contra_db.cli.terminal import print_message


def explore(
    database: DatabasePath,
    port: Annotated[int, Option(description="The TCP port on 127.0.0.1. Default: a free one.")] = 0,
    browser: Annotated[bool, Option(description="Open the map in the default browser. Default: on.")] = True,
) -> None:
    """Draw queries on an interactive map."""
    with open_for_reading(database) as db, db.explore(port=port) as explorer:
        print(explorer.url, flush=True)  # before the browser starts, since a text browser blocks
        print_message("The map is at this address. Press Ctrl-C to stop it.")
        if browser:
            webbrowser.open(explorer.url)
        explorer.wait()

"""What the command line writes to terminals and pipes, and its help."""

import os
import re
import subprocess
import sys
from datetime import datetime

import pyarrow as pa
import pytest

import contra_db
from contra_db.cli import COMMANDS
from contra_db.cli.terminal import print_table
from tests.support.factories import make_fixes

CLI_COMMAND = sys.executable, "-c", "from contra_db.cli import main; main()"
CONTROL_CODE_ID, NON_ASCII_ID = "\x1b[2J\x07", "東京"


@pytest.fixture(scope="module")
def database_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("terminal") / "trips.duckdb"
    with contra_db.connect(path) as db:
        db.load(make_fixes({"a": [(0, 0)], CONTROL_CODE_ID: [(1, 0)], NON_ASCII_ID: [(2, 0)]}), cell_size=10)
    return path


@pytest.mark.parametrize(
    "arguments", [["matrix"], ["similar", "a", "--format", "csv"], ["pairs", "-k", "1", "--format", "csv"]]
)
def test_terminal_output_escapes_control_characters(database_path, cli, monkeypatch, arguments):
    pty = pytest.importorskip("pty")
    command, *options = arguments
    assert CONTROL_CODE_ID in cli(command, database_path, *options)[1]  # a pipe gets the id exactly
    controller_fd, terminal_fd = pty.openpty()
    with (
        os.fdopen(controller_fd, "rb", 0) as controller,
        os.fdopen(terminal_fd, "w", encoding="utf-8") as terminal,
        monkeypatch.context() as patch,
    ):
        patch.setattr(sys, "stdout", terminal)
        assert cli(command, database_path, *options)[0] == 0
        print("END", flush=True)
        text = b""
        while b"END" not in text:
            text += controller.read(4096)
    assert rb"\x1b[2J\x07" in text and b"\x1b" not in text and b"\x07" not in text


@pytest.mark.parametrize("columns", [40, 60, 80, 120])
def test_print_table_keeps_ids_and_numbers_intact_on_a_narrow_terminal(capsys, monkeypatch, columns):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", str(columns))
    id, time = "1372637423620000341", datetime(2013, 7, 1, 0, 12, 53, 107615)
    print_table(pa.table({"traj_id": [id], "entered": [time], "exited": [time], "distance": [35.287486123]}))
    output = re.sub(r"\x1b\[\d+m", "", capsys.readouterr().out)
    expected_values = ("00:12:53.107615", "35.2874861") if columns == 120 else ("00:12:53", "35.28749")
    assert {id, "2013-07-01", *expected_values} <= set(output.split())
    assert max(map(len, output.splitlines())) <= max(columns, 56)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (["--where", "false"], "meets --where and shares a cell"),
        (["-m", "dtw", "--within", 0], "is that near."),
    ],
)
def test_similar_explains_an_empty_result(database_path, cli, options, reason):
    assert f"Nothing matches: no other trajectory {reason}" in cli("similar", database_path, "a", *options)[2]


@pytest.mark.slow
def test_piped_output_is_utf8_in_any_locale(database_path):
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    assert NON_ASCII_ID.encode() in subprocess.check_output(
        [*CLI_COMMAND, "similar", database_path, "a"], env=environment
    )


def test_help_groups_options_under_headings(cli):
    sections = dict(re.findall(r"^(\w[\w ]*):\n((?:  .*\n)+)", cli("similar", "--help")[1], re.MULTILINE))
    expected_options = {
        "Options": "--within",
        "Measure": "--eps",
        "Plot": "--bbox",
        "Output": "--format",
        "Reading": "--lon",
    }
    assert all(option in sections[heading] for heading, option in expected_options.items())
    assert "For erp." in sections["Measure"]
    for command in COMMANDS:
        text = cli(command, "--help")[1]
        assert ("--plot" in text) <= ("--bbox" in text) or command == "evaluate"

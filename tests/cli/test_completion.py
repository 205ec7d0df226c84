"""Shell completion."""

import os
import shutil
import subprocess
import sysconfig

import pytest

from contra_db.cli import run


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("sim", ["similar"]),
        ("load a.duckdb --split-g", ["--split-gap"]),
        ("similar a.duckdb t1 --measure fre", ["frechet", "frechet_continuous"]),
        ("cluster a.duckdb -m ed", ["edr", "edwp"]),
        ("cluster a.duckdb --method k", ["kmedoids"]),
        ("export a.duckdb out --format gp", ["gpkg", "gpx"]),
        ("evaluate a.duckdb -m al", ["all"]),
        ("info trips", []),  # the shell then completes file names
    ],
)
def test_completion_lists_commands_flags_and_values(line, expected, monkeypatch, capsys):
    monkeypatch.setenv("_CONTRA_DB_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", f"contra-db {line}")
    monkeypatch.setenv("COMP_CWORD", str(len(line.split())))
    with pytest.raises(SystemExit):
        run([])
    assert capsys.readouterr().out.split() == expected


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("bash"), reason="bash is not installed")
def test_completion_script_works_in_bash():
    script = """
        eval "$(contra-db --show-completion)"
        COMP_WORDS=(contra-db similar a.duckdb --measure haus) COMP_CWORD=4
        _contra_db_completion contra-db
        echo "${COMPREPLY[@]}"
    """
    environment = os.environ | {"PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]}
    output = subprocess.check_output(["bash", "-c", script], env=environment, text=True)
    assert output.split() == ["hausdorff", "hausdorff_segment"]

"""The commands: their results, their errors, and what they import."""

import csv
import gzip
import io
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.csv
import pytest
import scipy.sparse

import contra_db
from tests.support import DATA_DIRECTORY
from tests.support.factories import make_fixes, make_walks

DB = "trips.duckdb"


@pytest.fixture(scope="module")
def template_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("template")
    pyarrow.csv.write_csv(
        make_fixes(make_walks(30, "city"), planar=False, times=True), directory / "trips.csv"
    )
    with contra_db.connect(directory / DB) as db:
        db.load(directory / "trips.csv", cell_size=100)
    return directory


@pytest.fixture
def run_cli(cli, template_directory):
    """Run a command in a directory with a private copy of a source file and its database."""
    shutil.copytree(template_directory, ".", dirs_exist_ok=True)
    return cli


def run_as_json(cli, *arguments):
    exit_code, stdout, stderr = cli(*arguments, "--format", "json")
    assert exit_code == 0, stderr
    return json.loads(stdout)


def test_load_reports_on_standard_error(run_cli):
    exit_code, stdout, stderr = run_cli("load", "new.duckdb", "trips.csv", "--cell-size", 100)
    assert (exit_code, stdout) == (0, "")
    assert "30 geographic trajectories" in stderr
    assert run_as_json(run_cli, "info", "new.duckdb") == run_as_json(run_cli, "info", DB)


def test_commands_return_the_same_results_as_the_methods(run_cli):
    with contra_db.connect(DB, read_only=True) as db:
        assert run_as_json(run_cli, "similar", DB, "t1", "-k", 3) == db.similar("t1", 3).to_pylist()
        expected = db.similar(
            "t1", None, measure="lcss", eps=400, within=0.5, where="n_points > 3"
        ).to_pylist()
        flags = "--all", "-m", "lcss", "--eps", 400, "--within", 0.5, "--where", "n_points > 3"
        assert run_as_json(run_cli, "similar", DB, "t1", *flags) == expected != []
        assert float(run_cli("distance", DB, "t1", "t2")[1]) == db.distance("t1", "t2")
        erp_distance = db.distance("t1", "t2", "erp", gap=(-8, 41))
        assert run_as_json(run_cli, "distance", DB, "t1", "t2", "-m", "erp", "--gap", "-8,41") == [
            {"a": "t1", "b": "t2", "distance": erp_distance}
        ]
        assert sorted(map(str, run_as_json(run_cli, "pairs", DB, "-k", 2))) == sorted(
            map(str, db.pairs(k=2).to_pylist())
        )
        assert (
            run_as_json(run_cli, "sql", DB, "FROM contra_similar('t1', 2, 'dtw')")
            == db.similar("t1", 2, measure="dtw").to_pylist()
        )


@pytest.mark.slow
def test_similar_with_file_searches_for_every_trajectory(run_cli):
    matches = run_as_json(
        run_cli, "similar", DB, "--file", "trips.csv", "-k", 1, "-m", "dtw", "--speed-weight", 1
    )
    assert sorted(row["query_id"] for row in matches) == sorted(make_walks(30))
    assert {row["distance"] for row in matches} == {0}


@pytest.mark.slow
def test_info_reflects_delete_reindex_and_export(run_cli):
    assert (
        run_cli("delete", DB, "t1", "t2")[0]
        == run_cli("reindex", DB, "--cell-size", 50, "--kernel", 2)[0]
        == 0
    )
    assert (
        run_cli("export", DB, "out.parquet", "--where", "traj_id <> 't3'", "--simplify-tolerance", 1e6)[0]
        == 0
    )
    assert run_cli("load", "reloaded.duckdb", "out.parquet")[0] == 0
    (info,), (reloaded,) = run_as_json(run_cli, "info", DB), run_as_json(run_cli, "info", "reloaded.duckdb")
    assert (info["trajectories"], info["cell_size"], info["kernel"], reloaded["trajectories"]) == (
        28,
        50,
        2,
        27,
    )
    assert reloaded["fixes"] <= 2 * 27
    assert "trajectories  28" in run_cli("info", DB)[1]


@pytest.mark.slow
def test_compact_preserves_the_collection_and_user_tables(run_cli):
    assert run_cli("sql", DB, "CREATE TABLE mine AS SELECT 7 AS n")[0] == 0
    expected_info = run_as_json(run_cli, "info", DB)
    exit_code, _, stderr = run_cli("compact", DB)
    assert exit_code == 0 and stderr.startswith(f"Compacted {DB} from ")
    assert run_as_json(run_cli, "info", DB) == expected_info
    assert run_as_json(run_cli, "sql", DB, "FROM mine") == [{"n": 7}]


def test_sql_commits_a_created_table(run_cli):
    assert run_cli("sql", DB, "CREATE TABLE near AS FROM contra_similar('t1', 4)")[0] == 0
    assert run_cli("sql", DB, "SELECT count(*) AS n FROM near")[1] == "n\n4\n"


def test_matrix_files_store_values_and_row_ids(run_cli):
    with contra_db.connect(DB, read_only=True) as db:
        ids, dense = db.matrix()
        _, sparse = db.matrix(0.5)
    for arguments in (
        ["m.npy"],
        ["m.npz"],
        ["m.csv"],
        ["s.npz", "--within", 0.5],
        ["s.csv", "--within", 0.5],
    ):
        assert run_cli("matrix", DB, "-o", *arguments)[0] == 0
    assert np.array_equal(np.load("m.npy"), dense)
    assert np.array_equal(np.load("m.npz")["matrix"], dense)
    assert Path("m.ids.csv").read_text().split()[1:] == np.load("s.npz")["ids"].tolist() == ids
    assert np.array_equal(scipy.sparse.load_npz("s.npz").data, sparse.data)
    for name, expected in (("m.csv", dense), ("s.csv", np.where(dense <= 0.5, dense, -1))):
        header, *lines = csv.reader(io.StringIO(Path(name).read_text()))
        assert header[1:] == [line[0] for line in lines] == ids
        assert np.array_equal([[float(cell or -1) for cell in line[1:]] for line in lines], expected)


def test_table_output_escapes_markup_and_control_characters(cli):
    with contra_db.connect(DB) as db:
        db.load(make_fixes({"a": [(0, 0)], "[red]\x1b[2J:smile:": [(1, 0)]}))
    assert "[red]\\x1b[2J:smile:" in cli("similar", DB, "a", "--format", "table")[1]
    assert "POINT (1 0)" in cli("sql", DB, "FROM contra_trajectories", "--format", "table")[1]
    assert (
        "\x1b"
        not in cli("sql", DB, "SELECT error(max(traj_id)) FROM contra_trajectories WHERE traj_id <> 'a'")[2]
    )


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["similar", DB, "nobody"], "No trajectory has the id 'nobody'"),
        (["similar", DB], "either a query"),
        (["similar", DB, "t1", "-k", "many"], "valid integer"),
        (["similar", DB, "t1", "-k", 0], "-k is 0"),
        (["similar", DB, "`within`"], "the id '`within`'"),
        (["similar", DB, "t1", "--bbox", "0,0,1,1"], "give --plot too"),
        (["similar", DB, "t1", "--lon", "a"], "--lon says how to read a file"),
        (["matrix", DB, "-o", DB], "the database itself"),
        (["similar", DB, "t1", "--colour"], "No such option"),
        (["similar", DB, "t1", "--eps", 5], "belongs to lcss"),
        (["similar", DB, "t1", "--where", "colour = 1"], 'no column "colour"'),
        (["similar", DB, "sketch.geojson"], "neither a file"),
        (["similar", DB, "t1", "-o", "out.xlsx"], "choose from"),
        (["similar", DB, "t1", "-o", "nowhere/out.csv"], "cannot be written"),
        (["similar", DB, "t1", "-o", DB, "--format", "csv"], "the database itself"),
        (["export", DB, DB, "--format", "csv"], "the database itself"),
        (["similar", "other.duckdb", "t1"], "no database"),
        (["delete", "other.duckdb", "t1"], "no database"),
        (["compact", "other.duckdb"], "no database"),
        (["load", "trips.csv", DB], "name the database first"),
        (["load", "other.duckdb", "missing.csv"], "missing.csv"),
        (["load", "other.duckdb", "empty.csv"], "empty"),
        (["load", "other.duckdb", "trips.csv", "--min-points", 1000], "too few points"),
        (["load", "other.duckdb", "trips.csv", "--id", "colour"], "colour"),
        (["load", "other.duckdb", "trips.csv", "--memory-limit", "lots"], "emory"),
        (["sql", DB, "SELEC 1"], "syntax error"),
        (
            ["sql", DB, "FROM contra_similar('nobody', measure := 'dtw')"],
            "Error: No trajectory has the id 'nobody'",
        ),
        (["pairs", DB], "--within, -k or both"),
        (["pairs", DB, "--within", 200], "hausdorff_segment"),
        (["matrix", DB, "--within", 0.2, "-o", "m.npy"], ".npz"),
    ],
)
def test_invalid_command_prints_a_one_line_error(run_cli, arguments, expected_message):
    Path("empty.csv").touch()
    exit_code, stdout, stderr = run_cli(*arguments)
    assert exit_code != 0
    assert (stdout, stderr.count("\n")) == ("", 1)
    assert expected_message in stderr
    assert not Path("other.duckdb").exists()


@pytest.mark.parametrize(
    "arguments",
    [
        ["load", DB, "missing.csv"],
        ["load", DB, "trips.csv", "--id", "colour"],
        ["delete", DB, "nobody"],
        ["reindex", DB, "--kernel", 9],
        ["cluster", DB, "--save", "routes", "-o", "nowhere/out.csv"],
        ["sql", DB, "CREATE TABLE mine AS SELECT 1; SELECT error('failed')"],
    ],
)
@pytest.mark.parametrize("file_format", [1, 2])
def test_failed_command_leaves_an_old_database_unchanged(run_cli, file_format, arguments):
    content = gzip.decompress((DATA_DIRECTORY / f"format-{file_format}.duckdb.gz").read_bytes())
    Path(DB).write_bytes(content)
    assert run_cli(*arguments)[0] == 1
    assert Path(DB).read_bytes() == content
    assert {path.name for path in Path().iterdir()} == {DB, "trips.csv"}


def test_load_that_would_leave_no_trajectory_is_rolled_back(run_cli):
    expected_info = run_as_json(run_cli, "info", DB)
    Path("new.csv").write_text("id,time,lon,lat\nnew,2024-01-01 10:00:00,-8.6,41.15\n")
    assert run_cli("load", DB, "new.csv", "--min-points", 1000)[0] == 1
    assert run_as_json(run_cli, "info", DB) == expected_info


@pytest.mark.slow
def test_load_keeps_the_start_of_a_trip_that_is_still_too_short(run_cli):
    for minute in 0, 1:
        Path("new.csv").write_text(f"id,time,lon,lat\nnew,2024-01-01 10:0{minute}:00,-8.6,41.15\n")
        assert run_cli("load", DB, "new.csv", "--min-points", 2)[0] == 0
    assert (
        run_cli("sql", DB, "SELECT n_points AS n FROM contra_trajectories WHERE traj_id = 'new'")[1]
        == "n\n2\n"
    )


def test_sql_runs_explicit_transactions_and_checkpoints_as_written(run_cli):
    assert run_cli("sql", DB, "CREATE TABLE a AS SELECT 1; CHECKPOINT")[0] == 0
    assert run_cli("sql", DB, "BEGIN; DROP TABLE a; ROLLBACK; SELECT count(*) AS n FROM a")[1] == "n\n1\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        ["--help"],
        ["info", DB],
        ["similar", DB, "t1"],
        ["distance", DB, "t1", "t2"],
        ["sql", DB, "FROM contra_similar('t1')"],
    ],
)
def test_small_commands_import_no_large_library(run_cli, arguments):
    code = "import sys; from contra_db.cli import run; assert run(sys.argv[1:]) == 0; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, *arguments], text=True).split()
    assert not {"numba", "scipy", "sklearn", "matplotlib", "pandas", "distributed", "rich"} & set(modules)

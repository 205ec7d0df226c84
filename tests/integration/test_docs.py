"""The documentation: its examples run, its links resolve, and it lists every public name."""

import inspect
import re
import shutil
from contextlib import chdir
from pathlib import Path

import pytest

import contra_db
from contra_db.cli import COMMANDS
from contra_db.demo_data import generate_city_trips
from contra_db.export.tables import write_rows
from contra_db.measures import MEASURES
from tests.support.doc_examples import ROOT, extract_commands, extract_examples, read_page
from tests.support.factories import execute_sql

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# test_recipes.py runs the recipes, on files of their own.
PAGES_WITH_EXAMPLES = [
    page for page in PAGES if extract_examples(read_page(page)) and page.name != "recipes.md"
]


@pytest.fixture(scope="module")
def example_directory(tmp_path_factory):
    """The files that the examples refer to, with fewer trips than the demo's."""
    directory = tmp_path_factory.mktemp("examples")
    write_rows(generate_city_trips(170, detours=True), directory / "trips.csv")
    with contra_db.connect(directory / "trips.duckdb") as db:
        db.load(directory / "trips.csv", keep="taxi")
    return directory


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES_WITH_EXAMPLES, ids=lambda page: page.name)
def test_page_examples_run_without_error(page, example_directory, cli):
    """Each language has its own copy of the files, as Python keeps its database open."""
    namespace, working_directory = {}, Path.cwd()
    for language, code in extract_examples(read_page(page)):
        if not (working_directory / language).exists():
            shutil.copytree(example_directory, working_directory / language)
        with chdir(working_directory / language):
            if language == "python":
                exec(code, namespace)
            elif language == "sql":
                with contra_db.connect("trips.duckdb") as db:
                    for statement in db._connection.extract_statements(code):
                        if (result := db.sql(statement.query)) is not None:
                            result.fetchall()
            else:
                for arguments in extract_commands(code):
                    exit_code, _, messages = cli(*arguments)
                    assert exit_code == 0, f"{arguments}: {messages}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_links_resolve(page):
    for target, heading in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", read_page(page)):
        target_path = page.parent / target if target else page
        assert target_path.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.*)", read_page(target_path), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


def test_readme_links_to_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in read_page("README.md")] == []


def test_every_public_name_is_documented(db):
    methods = [f"db.{name}(" for name, _ in inspect.getmembers(db, callable) if not name.startswith("_")]
    command_rows = [f"| `{name} " for name in COMMANDS]
    assert [
        name
        for name in methods + command_rows + contra_db.__all__
        if name not in read_page("docs/reference.md")
    ] == []
    names_query = (
        """SELECT function_name FROM duckdb_functions() UNION SELECT view_name FROM duckdb_views()"""
    )
    sql_names = [name for (name,) in execute_sql(db, names_query) if name.startswith("contra_")]
    assert [name for name in sql_names if f"| `{name}" not in read_page("docs/sql-reference.md")] == []
    assert [name for name in MEASURES if f"`{name}`" not in read_page("docs/measures.md")] == []

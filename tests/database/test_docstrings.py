"""The docstrings of the public API: every parameter is documented, and every example runs."""

import doctest
import inspect
import re

import pytest

import contra_db
from contra_db.udfs import REQUESTS_BY_UDF

EXPORTS = {name: getattr(contra_db, name) for name in contra_db.__all__}
MEMBERS = {
    name: member for name, member in inspect.getmembers(contra_db.Database) if not name.startswith("_")
}
PUBLIC_OBJECTS = EXPORTS | {f"Database.{name}": member for name, member in MEMBERS.items()}
FUNCTION_NAMES = [name for name, value in PUBLIC_OBJECTS.items() if inspect.isfunction(value)]
EXCEPTION_NAMES = [name for name in EXPORTS if name.endswith(("Error", "Warning"))]


def parse_sections(documented_object):
    """Map each heading of a NumPy-style docstring to its text."""
    _, *parts = re.split(r"^([A-Z][\w ]+)\n-{3,}\n", inspect.getdoc(documented_object), flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))


@pytest.mark.parametrize("name", FUNCTION_NAMES)
def test_docstring_describes_every_parameter_with_its_default(name):
    sections = parse_sections(PUBLIC_OBJECTS[name])
    signature = inspect.signature(PUBLIC_OBJECTS[name])
    text = sections.get("Parameters", "") + sections.get("Other Parameters", "")
    entries = re.findall(r"^(\w[\w, ]*) : (.+)\n    \S", text, re.MULTILINE)
    types = {parameter: type_text for names, type_text in entries for parameter in names.split(", ")}
    parameters = {key: value for key, value in signature.parameters.items() if key != "self"}
    assert types.keys() == parameters.keys()
    for key, parameter in parameters.items():
        if parameter.default is None:
            assert re.search("optional|default", types[key]), key
        elif parameter.default is not parameter.empty:
            assert f"default {parameter.default!r}" in types[key].replace('"', "'"), key
    assert "Returns" in sections or signature.return_annotation is None
    assert "Raises" in sections or not parameters


@pytest.mark.parametrize(
    "udf_name", [name for name in REQUESTS_BY_UDF if not name.endswith(("distance", "table_join"))]
)
def test_docstring_describes_every_result_column(udf_name):
    method = MEMBERS[udf_name.split("_", 3)[3].replace("clusters", "cluster")]
    entries = re.findall(r"^    (\w[\w, ]*) : ", parse_sections(method)["Returns"], re.MULTILINE)
    public_names = [name for name in REQUESTS_BY_UDF[udf_name].schema.names if not name.startswith("_")]
    assert ", ".join(entries).split(", ") == public_names


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in PUBLIC_OBJECTS if name not in EXCEPTION_NAMES])
def test_docstring_example_produces_its_output(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = parse_sections(PUBLIC_OBJECTS[name])["Examples"]
    test = doctest.DocTestParser().get_doctest(examples, {}, name, None, 0)
    assert any(example.want for example in test.examples)
    assert doctest.DocTestRunner().run(test).failed == 0

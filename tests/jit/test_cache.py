"""The disk cache of machine code: its key, its recovery from damage, and its errors."""

import ast
import errno
import os
import shutil
from functools import cache
from pathlib import Path

import pytest
from numba.core import caching

import contra_db
from contra_db.errors import ContraError
from contra_db.jit import cache as jit_cache
from tests.support.compilation import make_increment
from tests.support.processes import run_python

PACKAGE = Path(contra_db.__file__).parent
JIT_DECORATORS = {"compiled", "compiled_for", "inline", "inline_no_refcount"}
ANNOTATION_FIELDS = {"annotation", "returns", "type_params"}


@cache
def find_compiled_modules():
    """Return the modules that import the JIT layer, and everything that their cache keys cover."""
    paths = [path for path in PACKAGE.rglob("*.py") if b"contra_db.jit" in path.read_bytes()]
    for path in paths:
        paths += [imported for imported in jit_cache._read_module(path)[1] if imported not in paths]
    return paths


def find_imports_outside_the_key(source):
    """Return the lines of eager imports from the package that the cache key's pattern does not match."""
    matched = {
        source.count(b"\n", 0, match.start()) + 1 for match in jit_cache._IMPORT_PATTERN.finditer(source)
    }
    lines = []
    for node in iter_evaluated_nodes(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom) and not node.is_lazy:
            modules = [alias.name for alias in node.names] if isinstance(node, ast.Import) else [node.module]
            is_internal = getattr(node, "level", 0) or any(name.startswith("contra_db") for name in modules)
            lines += [node.lineno] if is_internal and node.lineno not in matched else []
    return lines


def iter_evaluated_nodes(node, is_kernel_module=False):
    """Walk the code that runs at import or that numba compiles: no annotations and no plain functions."""
    if isinstance(node, ast.FunctionDef):
        decorators = {ast.unparse(decorator).partition("(")[0] for decorator in node.decorator_list}
        if not (is_kernel_module or decorators & JIT_DECORATORS):
            for nested in node.body:
                if isinstance(nested, ast.FunctionDef):
                    yield from iter_evaluated_nodes(nested)
            return
    if isinstance(node, ast.AST) and not isinstance(node, ast.Lambda | ast.TypeAlias):
        yield node
        for field, value in ast.iter_fields(node):
            for child in [] if field in ANNOTATION_FIELDS else value if isinstance(value, list) else [value]:
                yield from iter_evaluated_nodes(child, is_kernel_module)


def find_lazy_names_in_compiled_code(source):
    """A lazy import is outside the cache key, and numba cannot resolve it until something else has."""
    tree = ast.parse(source)
    imports = [node for node in tree.body if getattr(node, "is_lazy", False)]
    lazy_names = {(alias.asname or alias.name).split(".")[0] for node in imports for alias in node.names}
    nodes = iter_evaluated_nodes(
        tree, is_kernel_module=b"KERNEL = " in source
    )  # its functions have no decorator
    return lazy_names & {node.id for node in nodes if isinstance(node, ast.Name)}


@pytest.mark.slow
@pytest.mark.parametrize("find_violations", [find_imports_outside_the_key, find_lazy_names_in_compiled_code])
def test_cache_key_covers_every_import_of_compiled_code(find_violations):
    violations = {str(path): find_violations(path.read_bytes()) for path in find_compiled_modules()}
    assert str(PACKAGE / "measures/kernels/dtw.py") in violations
    assert {path: details for path, details in violations.items() if details} == {}


@pytest.mark.parametrize(
    ("statement", "expected_files"),
    [
        ("from contra_db.jit.cache import SourceCache", ["jit/cache.py"]),
        (
            "from contra_db.jit import inline, simd_math as vector_math",
            ["jit/__init__.py", "jit/simd_math.py"],
        ),
        (
            "from contra_db.measures import (\n    kernels,\n)",
            ["measures/__init__.py", "measures/kernels/__init__.py"],
        ),
        ("lazy from contra_db.errors import InputError", []),
    ],
)
def test_cache_key_follows_modules_and_packages(tmp_path, statement, expected_files):
    (source_file := tmp_path / "module.py").write_text(statement)
    assert jit_cache._read_module(source_file)[1] == [PACKAGE / name for name in expected_files]


@pytest.mark.parametrize(
    ("source", "expected_lines"),
    [
        (b"from contra_db.a import (\n    b,\n)\nimport math\nlazy from contra_db.c import d", []),
        (b"import contra_db.a", [1]),
        (b"from . import a", [1]),
        (b"from .a import b", [1]),
        (b"if True:\n    from contra_db.a import b", [2]),
    ],
)
def test_import_check_reports_other_import_forms(source, expected_lines):
    assert find_imports_outside_the_key(source) == expected_lines


@pytest.mark.parametrize(
    ("source", "expected_names"),
    [
        (b"def f(): return b", set()),
        (b"@inline\ndef f(x: b): return x", set()),
        (b"@compiled_for(INTS)\ndef f(): return b", {"b"}),
        (b"def make():\n    @inline\n    def f(): return b", {"b"}),
        (b"def f(): return b\nKERNEL = Kernel(f)", {"b"}),
        (b"CONSTANT = b + 1", {"b"}),
    ],
)
def test_lazy_import_check_reports_compiled_uses(source, expected_names):
    assert find_lazy_names_in_compiled_code(b"lazy from contra_db.a import b\n" + source) == expected_names


@pytest.mark.slow
def test_cache_follows_imported_helpers_and_recovers_from_truncation(tmp_path, cache_directory):
    package = shutil.copytree(PACKAGE, tmp_path / "contra_db", ignore=shutil.ignore_patterns("__pycache__"))
    (package / "outer.py").write_text(
        "from contra_db.inner import helper\nfrom contra_db.jit import compiled\n"
        "get_value = compiled(lambda: helper())\n"
    )

    def run_with_helper(value):
        (package / "inner.py").write_text(
            f"from contra_db.jit import inline\nhelper = inline(lambda: {value})\n"
        )
        return run_python("from contra_db.outer import get_value; print(get_value())", cwd=tmp_path).stdout

    assert [run_with_helper(1), run_with_helper(22)] == ["1\n", "22\n"]
    for pattern, size in (("outer*.nbi", 0), ("outer*.nbc", 100)):
        (cache_file,) = cache_directory.rglob(pattern)
        cache_file.write_bytes(cache_file.read_bytes()[:size])
        assert run_with_helper(22) == "22\n"


@pytest.mark.slow
def test_cached_code_runs_without_importing_the_compiler():
    call = "contra_db.distance([(0, 0)], [(3, 4)], 'dtw', planar=True)"
    code = f"import sys, contra_db; print({call}, 'scipy.linalg' in sys.modules)"
    assert run_python(code).stdout.split()[0] == "5.0"  # fills the cache
    assert run_python(code).stdout.split() == ["5.0", "False"]


@pytest.mark.slow
def test_no_writable_directory_raises_contra_error(tmp_path, cache_directory):
    """A regular file in place of each candidate directory is unwritable even for root."""
    package = shutil.copytree(PACKAGE, tmp_path / "contra_db", ignore=shutil.ignore_patterns("__pycache__"))
    for directory in {path.parent for path in package.rglob("*.py")}:
        (directory / "__pycache__").touch()
    blocked = str(package / "__pycache__")
    environment = os.environ | dict.fromkeys(["NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "HOME"], blocked)
    code = """if True:
        import contra_db
        for measure in ("contra", "dtw"):
            try:
                contra_db.distance([(0, 0)], [(3, 4)], measure)
            except contra_db.ContraError as error:
                print(error)"""
    result = run_python(code, cwd=tmp_path, env=environment)
    assert result.stdout.count("NUMBA_CACHE_DIR") == 2, result.stderr


def test_directory_that_becomes_unwritable_raises_contra_error(cache_directory):
    increment = make_increment()
    shutil.rmtree(cache_directory)
    cache_directory.touch()
    with pytest.raises(ContraError, match=r"Cannot cache compiled code in .*NUMBA_CACHE_DIR"):
        increment(1)


def test_full_disk_raises_contra_error_and_leaves_no_file(cache_directory, monkeypatch):
    def raise_disk_full(source, target):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(caching.os, "replace", raise_disk_full)
        with pytest.raises(ContraError, match=r"No space left on device.*NUMBA_CACHE_DIR"):
            make_increment()(1)
    assert not [path for path in cache_directory.rglob("*") if path.is_file()]
    assert make_increment()(1) == 2

"""The on-disk cache of machine code."""

import hashlib
import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from numba.core.base import BaseContext
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys

lazy from contra_db.errors import ContraError
lazy from contra_db.jit.lookahead import start_lookahead
lazy from contra_db.jit.notice import compilation_notice

_SOURCE_ROOT = Path(__file__).parents[2]
# The only import form that compiled code may depend on; tests/jit/test_cache.py enforces that.
_IMPORT_PATTERN = re.compile(rb"^from (contra_db[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_HINT = "set the environment variable NUMBA_CACHE_DIR to a writable directory with free space."


class _KeyNamedCacheFile(IndexDataCacheFile):
    def save(self, key: object, data: object) -> None:
        """Name the data file after `key`. Numba uses a counter, on which two processes can collide."""
        name = self._data_name(int(hashlib.sha256(repr(key).encode()).hexdigest()[:12], 16))
        self._save_data(name, data)
        self._save_index(self._load_index() | {key: name})


class SourceCache(FunctionCache):
    """A cache that an edit to any imported module invalidates. Numba's checks only the defining file."""

    def __init__(self, function: Callable[..., object]) -> None:
        try:
            super().__init__(function)
        except RuntimeError as error:
            if "no locator available" not in str(error):
                raise
            raise ContraError(f"No directory is writable for caching compiled code; {_HINT}") from None
        digest = _hash_sources(Path(inspect.getfile(function)))
        self._cache_file = _KeyNamedCacheFile(self.cache_path, self._impl.filename_base, digest)

    def load_overload(self, signature: object, context: BaseContext) -> CompileResult | None:
        """Initialize only numba's runtime. The base method first imports the whole compiler and SciPy."""
        rtsys.initialize(context)
        try:
            result = self._load_overload(signature, context)
        except Exception:  # the file is empty or truncated, or refers to classes of another release
            with self._translate_write_errors():
                self.flush()
            result = None
        if result is None:  # numba now compiles, and then calls `save_overload`
            compilation_notice.start_timer()
            start_lookahead()
        return result

    def save_overload(self, signature: object, result: CompileResult) -> None:
        compilation_notice.stop_timer()
        with self._translate_write_errors():
            super().save_overload(signature, result)

    @contextmanager
    def _translate_write_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            message = f"Cannot cache compiled code in {self.cache_path} ({error.strerror}); {_HINT}"
            raise ContraError(message) from error


@cache
def _hash_sources(source_file: Path) -> str:
    """Hash a module and every module of this package that it imports, directly or transitively."""
    paths = [source_file]
    for path in paths:
        paths += [imported for imported in _read_module(path)[1] if imported not in paths]
    return hashlib.sha256(b"".join(_read_module(path)[0] for path in paths)).hexdigest()


@cache
def _read_module(source_file: Path) -> tuple[bytes, list[Path]]:
    """Return a module's source and the files of its eager top-level imports from this package."""
    source, imported_files = source_file.read_bytes(), list[Path]()
    for module, names in _IMPORT_PATTERN.findall(source):
        path = _SOURCE_ROOT.joinpath(*module.decode().split("."))
        # A name that is imported from a package may be a module or a package itself.
        members = re.findall(r"\w+", names.decode()) if path.is_dir() else []
        for stem in [path, *(path / member for member in members)]:
            imported_files += filter(Path.is_file, [stem.with_suffix(".py"), stem / "__init__.py"])
    return source, list(dict.fromkeys(imported_files))

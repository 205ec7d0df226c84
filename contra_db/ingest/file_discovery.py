"""Expands paths, directories, glob patterns and archives into a sorted list of uncompressed local files."""

import glob
import gzip
import os
import re
import stat
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from compression import zstd
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from io import BufferedIOBase
from pathlib import Path
from typing import IO, NamedTuple

from contra_db.errors import InputError, LimitError
from contra_db.ingest.context import StagingContext
from contra_db.ingest.readers.base import SourceFile, make_corrupt_file_error
from contra_db.ingest.readers.registry import MAIN_SUFFIXES, READERS_BY_SUFFIX, select_reader
from contra_db.ingest.source_table import EmptyFileError, NoPositionsError
from contra_db.storage.descriptors import list_open_databases

MIN_EXTRACTION_BYTES = 256 << 20  # any archive may expand to this size
MAX_COMPRESSION_RATIO = 200  # applies beyond that size; real tracks compress 3 to 30 times
MAX_ARCHIVE_DEPTH = 3

_ARCHIVE_SUFFIXES = {".gz", ".gzip", ".zst", ".zstd", ".zip", ".kmz"}
_FORMAT_SUFFIXES = {*READERS_BY_SUFFIX, *MAIN_SUFFIXES}
_GZIP_MAGIC, _ZSTD_MAGIC, _ZIP_MAGICS = b"\x1f\x8b", b"\x28\xb5\x2f\xfd", (b"PK\x03\x04", b"PK\x05\x06")
_ARCHIVE_ERRORS = OSError, EOFError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error, zstd.ZstdError


class FileName(NamedTuple):
    stem: str  # without directories, and without the suffixes of a known format or archive
    suffix: str  # in lower case: the format's, or else the archive's, or ""


@lru_cache(maxsize=1 << 15)
def split_name(name: str) -> FileName:
    """Split trips/a.CSV.gz into the stem "a" and the suffix ".csv"."""
    stem, suffix = name.replace(os.sep, "/").rpartition("/")[2], ""
    for known_suffixes in (_ARCHIVE_SUFFIXES, _FORMAT_SUFFIXES):
        base, dot, extension = stem.rpartition(".")
        if base and (dot + extension).lower() in known_suffixes:
            stem, suffix = base, (dot + extension).lower()
    return FileName(stem, suffix)


def find_files(sources: Iterable[str | os.PathLike[str]], context: StagingContext) -> list[SourceFile]:
    """Return each file or layer that `sources` name or contain, once, uncompressed and sorted by name."""
    unique_files: dict[tuple[int, int | str], SourceFile] = {}
    open_databases = list_open_databases()  # opening one again would release its lock
    for source in sources:
        for file in _expand_source(os.fsdecode(source), context):
            with _translate_os_error(file.name):
                status = os.stat(file.path)  # noqa: PTH116 (pathlib is slow over thousands of files)
            if not stat.S_ISREG(status.st_mode):
                raise InputError(
                    f"{file.name} is a pipe or a device; save its content to a file and load that."
                )
            if (status.st_dev, status.st_ino) not in open_databases:
                unique_files.setdefault((status.st_dev, status.st_ino or file.path), file)
            elif file.is_explicit:
                raise InputError(f"{file.name} is part of an open database; export its trips and load those.")
            else:
                context.skip_file(file.name, "it is part of an open database")
    files = [member for file in unique_files.values() for member in _extract_file(file, context)]
    layers = []
    for file in _attach_sidecars(files, context):
        with skip_without_positions(file, context):
            reader_class = select_reader(file)
            layers += reader_class.list_layers(replace(file, reader_class=reader_class), context)
    return sorted(layers, key=lambda file: file.name)


@contextmanager
def skip_without_positions(file: SourceFile, context: StagingContext) -> Iterator[None]:
    """On `NoPositionsError`, report `file` as skipped, or raise `InputError` if the user named it."""
    try:
        yield
    except NoPositionsError as error:
        if file.is_explicit and not isinstance(error, EmptyFileError):
            raise InputError(f"{file.name} {error}.") from None
        context.skip_file(file.name, f"it {error}")
    except OSError as error:
        raise _make_read_error(file.name, error) from error


@contextmanager
def _translate_os_error(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise _make_read_error(name, error) from error


def _make_read_error(name: str, error: OSError) -> InputError:
    return InputError(f"{name} cannot be read: {error.strerror}; check the path and its permissions.")


def _expand_source(source: str, context: StagingContext) -> Iterator[SourceFile]:
    """Yield the files of one path, directory or glob pattern."""
    if re.match(r"[A-Za-z][A-Za-z0-9+.-]+://", source):
        raise InputError(f"{source} is a URL; download it and give the local file.")
    if not source or "\0" in source:
        raise InputError(f"{source!r} is not a path; give a file, a directory or a pattern.")
    source = os.path.expanduser(source)  # noqa: PTH111
    is_literal = os.path.lexists(source)  # a[1].csv is no pattern if that file exists
    paths = [source] if is_literal else sorted(glob.glob(source, recursive=True))  # noqa: PTH207
    if not paths:
        problem = "matches no file" if glob.has_magic(source) else "does not exist"
        raise InputError(f"{source} {problem}; check the path.")
    for path in paths:
        if os.path.isdir(path):  # noqa: PTH112
            yield from _walk_directory(path, context)
        elif is_literal or not source.endswith("*") or _check_suffix(path, context):
            yield SourceFile(_format_path(path), path, is_explicit=is_literal)
            yield from _find_sidecars(path)


def _walk_directory(root: str, context: StagingContext) -> Iterator[SourceFile]:
    def raise_error(error: OSError) -> None:
        raise _make_read_error(error.filename, error)

    for directory, subdirectories, names in os.walk(root, onerror=raise_error):
        prefix = directory.rstrip(os.sep) + os.sep
        if prefix.lower().endswith(".gdb" + os.sep):
            reason = (
                "it is an Esri geodatabase, a format that contra-db does not read; save it as a GeoPackage"
            )
            context.skip_file(_format_path(directory), reason)
            continue
        subdirectories[:] = sorted(name for name in subdirectories if not _is_hidden(name))
        for link in filter(os.path.islink, (prefix + name for name in subdirectories)):
            context.skip_file(_format_path(link), "it is a link to a directory; name it to load it")
        for name in sorted(names):
            if not _is_hidden(name) and _check_suffix(path := prefix + name, context):
                yield SourceFile(_format_path(path), path, is_explicit=False)


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "~$")) or name in ("__MACOSX", "_SUCCESS", "_metadata", "_common_metadata")


def _check_suffix(path: str, context: StagingContext) -> bool:
    """Return whether `path` has a known suffix or none. Otherwise report the file as skipped."""
    stem, suffix = split_name(path)
    if is_unknown := not suffix and "." in stem:
        context.skip_file(_format_path(path), "it is not named like a track file")
    return not is_unknown


def _format_path(path: str) -> str:
    """Return `path` as valid Unicode, whatever bytes the file system holds."""
    return os.fsencode(path).decode(errors="backslashreplace")


def _find_sidecars(path: str) -> Iterator[SourceFile]:
    """Yield the files that accompany this one, such as a Shapefile's .dbf."""
    stem, suffix = os.path.splitext(path)  # noqa: PTH122
    for sidecar_suffix, main_suffix in MAIN_SUFFIXES.items():
        if main_suffix == suffix.lower():
            for sidecar in filter(os.path.isfile, (stem + sidecar_suffix, stem + sidecar_suffix.upper())):
                yield SourceFile(_format_path(sidecar), sidecar, is_explicit=False)


def _attach_sidecars(files: list[SourceFile], context: StagingContext) -> list[SourceFile]:
    """Return the main files, each with its `sidecars`."""
    main_files = [file for file in files if file.suffix not in MAIN_SUFFIXES]
    indices = {(file.name[: -len(file.suffix)], file.suffix): index for index, file in enumerate(main_files)}
    for sidecar in (file for file in files if file.suffix in MAIN_SUFFIXES):
        with skip_without_positions(sidecar, context):
            main_suffix = MAIN_SUFFIXES[sidecar.suffix]
            if (index := indices.get((sidecar.name[: -len(sidecar.suffix)], main_suffix))) is None:
                raise NoPositionsError(f"belongs beside a {main_suffix} file; give that file")
            sidecars = main_files[index].sidecars | {sidecar.suffix: sidecar.path}
            main_files[index] = replace(main_files[index], sidecars=sidecars)
    return main_files


class _DecompressionLimit:
    """Limits the bytes that one archive, with the archives inside it, expands to."""

    def __init__(self, archive: SourceFile) -> None:
        self._name = archive.name
        self._remaining_bytes = max(MIN_EXTRACTION_BYTES, MAX_COMPRESSION_RATIO * archive.size)

    def count_bytes(self, size: int) -> None:
        self._remaining_bytes -= size
        if self._remaining_bytes < 0:
            raise LimitError(
                f"{self._name} expands to over {MAX_COMPRESSION_RATIO} times its size, the limit; "
                "extract it yourself if you trust it."
            )

    def copy_stream(self, stream: IO[bytes] | BufferedIOBase, target: Path) -> str:
        with stream, target.open("wb") as output:
            while block := stream.read(1 << 20):
                self.count_bytes(len(block))
                output.write(block)
        return str(target)


def _extract_file(
    file: SourceFile, context: StagingContext, limit: _DecompressionLimit | None = None, depth: int = 0
) -> list[SourceFile]:
    """Return the file itself or, for an archive, its members; each with its `suffix`, `head` and `size`."""
    with _translate_os_error(file.name), open(file.path, "rb", buffering=0) as stream:  # noqa: PTH123
        head, size = stream.read(1024), stream.seek(0, os.SEEK_END)
    file = SourceFile(file.name, file.path, file.is_explicit, split_name(file.name).suffix, head, size)
    if not head.startswith((_GZIP_MAGIC, _ZSTD_MAGIC, *_ZIP_MAGICS)):
        return [file]
    if depth == MAX_ARCHIVE_DEPTH:
        raise LimitError(f"{file.name} is nested {MAX_ARCHIVE_DEPTH} archives deep, the limit; extract it.")
    limit = limit or _DecompressionLimit(file)
    try:
        if head.startswith(_ZIP_MAGICS):
            with zipfile.ZipFile(file.path) as archive:
                if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):  # an office document
                    limit.count_bytes(sum(entry.file_size for entry in archive.infolist()))
                    return [file]
                members = _extract_zip(archive, file, context, limit)
        else:
            file_class = gzip.GzipFile if head.startswith(_GZIP_MAGIC) else zstd.ZstdFile
            members = [replace(file, path=limit.copy_stream(file_class(file.path), context.generate_path()))]
    except _ARCHIVE_ERRORS as error:
        raise make_corrupt_file_error(file, "an archive", error) from error
    return [inner for member in members for inner in _extract_file(member, context, limit, depth + 1)]


def _extract_zip(
    archive: zipfile.ZipFile, file: SourceFile, context: StagingContext, limit: _DecompressionLimit
) -> list[SourceFile]:
    """Extract members to generated paths, so that their own paths never reach the file system."""
    entries = [
        entry
        for entry in archive.infolist()
        if not entry.is_dir() and not any(map(_is_hidden, set(entry.filename.split("/")) - {".", ".."}))
    ]
    documents = [entry for entry in entries if entry.filename.lower().endswith(".kml")]
    if file.suffix == ".kmz" and len(documents) == 1:  # it is always called doc.kml, and the rest are icons
        return [replace(file, path=limit.copy_stream(archive.open(documents[0]), context.generate_path()))]
    return [
        SourceFile(name, limit.copy_stream(archive.open(entry), context.generate_path()), is_explicit=False)
        for entry in entries
        if _check_suffix(name := f"{file.name}/{entry.filename}", context)
    ]

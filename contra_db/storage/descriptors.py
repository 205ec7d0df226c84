"""The file descriptors that this process has open.

Closing any descriptor of a file releases the process's POSIX lock on it, and another process could then write
to an open database. So a file that may be open is only ever read through its existing descriptor.
"""

import os
import stat
from contextlib import suppress
from pathlib import Path
lazy import fcntl

type FileId = tuple[int, int]  # device and inode

_inherited_files: set[FileId] = set()  # open for writing in the parent when this process was forked


def get_file_id(file: Path | int) -> FileId:
    status = os.stat(file)  # noqa: PTH116  also accepts a descriptor
    return status.st_dev, status.st_ino


def list_open_files() -> dict[FileId, int]:
    """Return a descriptor of each open regular file. Empty on Windows, which has no such locks."""
    descriptors = {}
    for entry in Path("/dev/fd").glob("*"):
        with suppress(OSError):  # closed since it was listed
            if stat.S_ISREG(os.fstat(descriptor := int(entry.name)).st_mode):
                descriptors[get_file_id(descriptor)] = descriptor
    return descriptors


def list_open_databases() -> set[FileId]:
    """Return the DuckDB files and write-ahead logs that are open, and so must not be opened again."""
    databases = set()
    for file_id, descriptor in list_open_files().items():
        with suppress(OSError):  # closed since it was listed, or not open for reading
            if ".wal" in Path(f"/dev/fd/{descriptor}").resolve().suffixes or _has_magic_number(descriptor):
                databases.add(file_id)
    return databases


def is_database_file(path: Path) -> bool:
    if (descriptor := list_open_files().get(get_file_id(path))) is not None:
        return _has_magic_number(descriptor)
    with path.open("rb") as file:
        return file.read(12)[8:] == b"DUCK"


def _has_magic_number(descriptor: int) -> bool:
    return os.pread(descriptor, 4, 8) == b"DUCK"


def is_inherited(path: str) -> bool:
    """Return whether DuckDB's handle on `path` was inherited by a fork, whose writes would be lost."""
    return bool(_inherited_files) and Path(path).exists() and get_file_id(Path(path)) in _inherited_files


def _record_inherited_files() -> None:
    for file_id, descriptor in list_open_files().items():
        if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_RDWR:
            _inherited_files.add(file_id)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_record_inherited_files)

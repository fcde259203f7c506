"""Writing files so that a crash or a full disk never leaves half of one."""

import errno
import os
import tempfile
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

PathLike = str | os.PathLike[str]

_HINTS = {
    errno.ENOSPC: "the disk is full. Free some space, or choose another folder",
    errno.EDQUOT: "the disk quota is used up. Free some space, or choose another folder",
    errno.EFBIG: "the file would exceed the size limit. Raise the limit, or choose another folder",
    errno.EACCES: "the folder is not writable. Change its permissions, or choose another folder",
    errno.EPERM: "the folder is not writable. Change its permissions, or choose another folder",
    errno.EROFS: "the file system is read-only. Choose another folder",
    errno.EEXIST: "a file has the name of one of its folders. Choose another folder",
    errno.ENOTDIR: "a file has the name of one of its folders. Choose another folder",
    errno.EISDIR: "a folder has that name. Give the path of a file",
}
_RETRY_SECONDS = (0.01, 0.04, 0.15)


class FileInUseError(PermissionError):
    """A file could not be replaced, as happens on Windows while another program has it open."""


@contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """
    Open a binary file that replaces ``path`` only once it is complete. Missing folders are created.

    :param path: The file to write.
    :raises OSError: With the cause and its fix, when the file cannot be written. An existing file is kept.
    """
    path = Path(path)
    partial = _partial_name(path)
    try:
        with explained(path):
            with _synced(partial) as file:
                yield file
            _replace(partial, path)
    finally:
        _discard(partial)


def write_together(contents: Mapping[Path, bytes]) -> None:
    """
    Write files that belong together: none is replaced until all are on the disk, and then they are, in order.

    :param contents: The bytes of each file.
    """
    partials = {path: _partial_name(path) for path in contents}
    try:
        for path, partial in partials.items():
            with explained(path), _synced(partial) as file:
                file.write(contents[path])
        for path, partial in partials.items():
            with explained(path):
                _replace(partial, path)
    finally:
        _discard(*partials.values())


def check_writable(folder: PathLike) -> None:
    """
    Create a folder and try writing in it, so that a long job fails at its start rather than its end.

    :param folder: The folder that will be written to.
    """
    with explained(Path(folder)):
        os.makedirs(folder, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            file.write(b"\0")


def discard_partial_files(folder: Path, pattern: str) -> None:
    """
    Delete the unfinished files that a killed process left.

    :param folder: Where it was writing.
    :param pattern: A glob for the names of the files it was writing.
    """
    _discard(*folder.glob(f".{pattern}.*.partial"))


def _replace(partial: Path, path: Path) -> None:
    # Virus scanners and indexers hold a file only for a moment
    for pause in _RETRY_SECONDS:
        with suppress(PermissionError):
            return os.replace(partial, path)
        time.sleep(pause)
    try:
        os.replace(partial, path)
    except PermissionError as error:
        raise FileInUseError(
            error.errno,
            f"Cannot replace {path}: close it in other programs, or make it writable. It is intact.",
        ) from error


def _partial_name(path: Path) -> Path:
    # Beside the target, since a rename is atomic only within one file system.
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")


def _discard(*partials: Path) -> None:
    for partial in partials:
        with suppress(OSError):
            partial.unlink()


@contextmanager
def _synced(partial: Path) -> Iterator[BinaryIO]:
    partial.parent.mkdir(parents=True, exist_ok=True)
    with open(partial, "wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Gives a failure to write at or under ``path`` its cause and its fix."""
    try:
        yield
    except OSError as error:
        if error.errno not in _HINTS or isinstance(error, FileInUseError) or error.__cause__:
            raise
        raise OSError(
            error.errno, f"Cannot write to {path}: {_HINTS[error.errno]}. Earlier files are intact."
        ) from error

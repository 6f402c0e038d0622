"""Writing a file whole or not at all, and never over one that is somebody else's."""

from __future__ import annotations

import glob
import mmap
import os
import re
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from wingrad.errors import FileError


class FileKind(NamedTuple):
    """One of the things that Wingrad writes. A file is replaced only by another of its kind."""

    name: str  # to follow "is not", as in "a plan that Wingrad wrote"
    recognises: Callable[[Path], bool]  # asked only of an ordinary file that is not empty

    @classmethod
    def matching(cls, name: str, pattern: bytes) -> FileKind:
        """Files whose bytes match `pattern` from their start. Its dot matches any byte."""

        def recognises(path: Path) -> bool:
            with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
                return re.match(pattern, data, re.DOTALL) is not None

        return cls(name, recognises)

    def may_replace(self, path: str | os.PathLike[str]) -> bool:
        """An empty file, such as `mkstemp` makes, has nothing to lose."""
        try:
            return (
                not os.path.isfile(path) or not os.path.getsize(path) or self.recognises(Path(path))
            )
        except OSError:
            return False


def require_writable(path: str | os.PathLike[str], kind: FileKind) -> None:
    """So that a wrong path shows before the work, not after it."""
    target = Path(os.path.realpath(path))
    if os.fspath(path).endswith(os.sep):
        raise FileError(f"cannot write {path}: that names a folder; give the name of a file")
    if not os.path.isdir(target.parent):
        raise FileError(f"cannot write {path}: there is no folder {target.parent}; create it")
    if os.path.exists(target) and not os.path.isfile(target):
        found = "a folder" if os.path.isdir(target) else "not an ordinary file"
        raise FileError(f"cannot write {path}: it is {found}; give the name of a file")
    if not os.access(target.parent, os.W_OK):
        raise FileError(f"cannot write {path}: check the permissions of the folder {target.parent}")
    if not kind.may_replace(target):
        raise FileError(
            f"will not replace {path}: it is not {kind.name}; choose another name, or remove it"
        )


@contextmanager
def atomic_write(path: str | os.PathLike[str], kind: FileKind) -> Iterator[Path]:
    """Yield a temporary path to write to, which replaces `path` if the block succeeds.

    As with `open`, a symbolic link is followed, an existing file keeps its permissions and a new
    one gets those of the umask.
    """
    target = Path(os.path.realpath(path))
    # A folder, as a library may put temporary files of its own beside the one that it writes.
    folder = target.with_name(f".{target.name[:40]}.{os.urandom(6).hex()}.tmp")
    temporary = folder / target.name
    try:
        require_writable(path, kind)
        folder.mkdir()
        try:
            temporary.touch()
            # Taken now, as a writer may put a file of its own in the temporary one's place.
            permissions = stat.S_IMODE((target if target.exists() else temporary).stat().st_mode)
            yield temporary
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
            temporary.chmod(permissions)
            temporary.replace(target)
        finally:
            shutil.rmtree(folder, ignore_errors=True)
    except OSError as error:
        raise FileError(
            f"cannot write {path}: {error.strerror or error}; check the folder's permissions and "
            "free space. An earlier file of that name is unchanged"
        ) from error


def remove_leftovers(path: str | os.PathLike[str]) -> None:
    """Delete what killed writers of the file `path`, or of any in that folder, have left behind.

    No writer may be at work.
    """
    target = Path(os.path.realpath(path))
    folder, name = (
        (target, "*") if target.is_dir() else (target.parent, glob.escape(target.name[:40]))
    )
    for leftover in folder.glob(f".{name}.{'[0-9a-f]' * 12}.tmp"):
        shutil.rmtree(leftover, ignore_errors=True)

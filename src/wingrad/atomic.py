"""Writing a file so that a reader sees all of the old one or all of the new one."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from wingrad.errors import FileError


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path to write to, which replaces `path` if the block succeeds.

    As with `open`, a symbolic link is followed, an existing file keeps its permissions and a new
    one gets those of the umask.
    """
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f".{target.name[:40]}.{os.urandom(6).hex()}.tmp")
    try:
        if os.fspath(path).endswith(os.sep):
            raise FileError(f"cannot write {path}: that names a folder; give the name of a file")
        if not target.parent.is_dir():
            raise FileError(f"cannot write {path}: there is no folder {target.parent}; create it")
        if target.exists() and not target.is_file():
            kind = "a folder" if target.is_dir() else "not an ordinary file"
            raise FileError(f"cannot write {path}: it is {kind}; give the name of a file")
        temporary.touch(exist_ok=False)
        try:
            # Taken now, as a writer may put a file of its own in the temporary one's place.
            permissions = stat.S_IMODE((target if target.exists() else temporary).stat().st_mode)
            yield temporary
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
            temporary.chmod(permissions)
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise FileError(
            f"cannot write {path}: {error.strerror or error}; check the folder's permissions and "
            "free space. An earlier file of that name is unchanged"
        ) from error

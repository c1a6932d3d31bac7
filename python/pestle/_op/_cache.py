"""The user's cache of compiled libraries. Whatever has its final name there is whole."""

import contextlib
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import platformdirs

from pestle._op._compilers import LIBRARY, CompileError

_DEFAULT_MEGABYTES = 256
_ABANDONED_SECONDS = 24 * 3600
LIBRARY_SUFFIX, IMAGE_SUFFIX = Path(LIBRARY).suffix, ".cubin"

_Opened = TypeVar("_Opened")


def _folder() -> Path:
    root = os.environ.get("PESTLE_CACHE_DIR") or platformdirs.user_cache_dir("pestle", False)
    folder = Path(root, "operators").absolute()
    folder.mkdir(0o700, parents=True, exist_ok=True)
    if sys.platform != "win32":
        status = folder.lstat()
        if status.st_uid != os.geteuid() or folder.stat().st_mode & 0o022:
            raise PermissionError(
                f"others can write to {folder}, and its code would run; "
                "expected a private folder, which PESTLE_CACHE_DIR may name"
            )
    return folder


def _trim(folder: Path) -> None:
    """Delete the libraries that were used longest ago, and what killed builds have left."""
    room = float(os.environ.get("PESTLE_CACHE_MB") or _DEFAULT_MEGABYTES) * 2**20
    libraries = []
    for path in folder.iterdir():
        with contextlib.suppress(FileNotFoundError):
            status = path.stat()
            if path.suffix in (LIBRARY_SUFFIX, IMAGE_SUFFIX):
                libraries.append((status.st_mtime, status.st_size, path))
            elif (
                path.name.startswith("build-")
                and status.st_mtime < time.time() - _ABANDONED_SECONDS
            ):
                shutil.rmtree(path, ignore_errors=True)
    for _, size, path in sorted(libraries, reverse=True):
        if (room := room - size) < 0:
            with contextlib.suppress(OSError):  # Windows keeps a library that is loaded.
                path.unlink()


def _open(path: Path, opener: Callable[[Path], _Opened]) -> _Opened | None:
    try:
        library = opener(path)
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return library


def load(name: str, build: Callable[[Path], Path], opener: Callable[[Path], _Opened]) -> _Opened:
    """Return a library. If it is not there, `build` makes it in an empty folder."""
    folder = _folder()
    path = folder / name
    if (library := _open(path, opener)) is not None:
        return library

    import filelock  # It takes longer to import than a library takes to load.

    # Keys share a bounded set of locks, since deleting a lock's file is never safe.
    with filelock.FileLock(folder / f"{name[:2]}.lock"):
        if (library := _open(path, opener)) is not None:
            return library
        with tempfile.TemporaryDirectory(dir=folder, prefix="build-") as work:
            draft = build(Path(work))
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            draft.replace(path)
        try:
            library = opener(path)
        except OSError as error:
            raise CompileError(f"the operator compiled, but does not load: {error}") from None
    _trim(folder)
    return library

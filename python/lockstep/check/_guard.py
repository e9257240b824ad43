"""Keeps a checked script from leaving any trace. Every Python of a run starts this first.

Before the script first changes a file, the old state goes into a journal, which is undone after the
run. So the script reads what it has written, as it must for a checkpoint.
"""

import fcntl
import hashlib
import os
import pickle
import shutil
import sys
import sysconfig
import threading
import time
from pathlib import Path
from types import FrameType
from typing import Any

_START = os.getcwd()
_OURS = os.path.dirname(os.path.dirname(__file__))
_LIBRARIES = (sysconfig.get_path("stdlib"), _OURS + os.sep, "<frozen")
# For each audit event that changes files: which arguments are a path and its folder's descriptor.
_CHANGES = {
    "os.mkdir": [(0, 2)],
    "os.remove": [(0, 1)],
    "os.rmdir": [(0, 1)],
    "os.rename": [(0, 2), (1, 3)],
    "os.link": [(1, 3)],
    "os.symlink": [(1, 2)],
}


def place(frame: FrameType | None = None) -> str:
    """The innermost line of the user's own files that led here."""
    frame = frame or sys._getframe()
    while frame:
        if is_users(name := frame.f_code.co_filename):
            path = os.path.normpath(os.path.join(_START, name)).removeprefix(_START + os.sep)
            return f"{path}:{frame.f_lineno}"
        frame = frame.f_back
    return sys.argv[0]


def is_users(file: str) -> bool:
    return not file.startswith(_LIBRARIES) and "-packages/" not in file and file != "<string>"


def keep(path: Any, descriptor: int = -1, event: str = "open") -> None:
    """Puts `path` in the journal, unless it is there already."""
    if not isinstance(path, str | bytes | os.PathLike) or "LOCKSTEP_CHECK" not in os.environ:
        return
    base = os.getcwd() if descriptor < 0 else os.readlink(f"/proc/self/fd/{descriptor}")
    whole = Path(base, os.fsdecode(path))
    whole = whole.resolve() if event == "open" else whole.parent.resolve() / whole.name
    home = Path(os.environ["LOCKSTEP_CHECK"]).parent
    downloads = Path(os.getenv("XDG_CACHE_HOME") or Path.home() / ".cache")
    if any(
        whole.is_relative_to(str(other)) for other in (home, downloads, "/dev", "/proc", "/sys")
    ):
        return
    is_folder = whole.is_dir() and not whole.is_symlink()
    if is_folder and event != "os.rename" and (event != "os.rmdir" or any(whole.iterdir())):
        return  # The call is going to fail.
    entry = home / "journal" / hashlib.sha256(bytes(whole)).hexdigest()
    with open(home / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not entry.exists():
            entry.mkdir()
            if is_folder:
                shutil.copytree(whole, entry / "old", symlinks=True)
            elif whole.is_file() or whole.is_symlink():
                shutil.copy2(whole, entry / "old", follow_symlinks=False)
            elif whole.exists():
                return  # A pipe or a socket has no contents to restore.
            (entry / "path").write_bytes(pickle.dumps((time.monotonic_ns(), whole)))


def undo(home: Path) -> None:
    with open(home / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        entries = {pickle.loads(f.read_bytes()): f.parent for f in home.glob("journal/*/path")}
        for (_, path), entry in sorted(entries.items(), reverse=True):
            old = entry / "old"
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            elif os.path.lexists(path) and (path.is_symlink() or not old.is_file()):
                path.unlink()
            if old.is_file() and not old.is_symlink():
                shutil.copy2(old, path)  # Into the same file, which keeps its owner and its links.
            elif os.path.lexists(old):
                path.unlink(missing_ok=True)
                shutil.move(old, path)
            shutil.rmtree(entry)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if threading.current_thread().name == __name__:
        return
    if event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
        keep(arguments[0])
    for path, descriptor in _CHANGES.get(event, ()):
        keep(arguments[path], arguments[descriptor], event)


def _watch(folder: Path) -> None:
    """Tells the checker where a stuck script waits, and cleans up if the checker is killed."""
    with open(folder.parent / "alive") as alive:
        while True:
            time.sleep(0.2)
            if (folder / "where").exists():
                frame = sys._current_frames()[threading.main_thread().ident or 0]
                name = f"rank {rank}" if (rank := os.getenv("RANK")) else f"process {os.getpid()}"
                (folder / "where" / name).write_text(place(frame))
            try:
                fcntl.flock(alive, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            try:
                undo(folder.parent)
            finally:
                os._exit(1)


def start() -> None:
    sys.addaudithook(_audit)
    folder = Path(os.environ["LOCKSTEP_CHECK"])
    threading.Thread(target=_watch, args=[folder], name=__name__, daemon=True).start()

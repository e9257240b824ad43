"""What every Python of a run does first, before it has PyTorch. It also finds the user's lines."""

import functools
import os
import random
import sys
import sysconfig
import threading
import time
from pathlib import Path
from types import FrameType

from lockstep._error import libraries
from lockstep.check import _guard

FIRST_RANDOM_STATE = random.getstate()
_FIRST_FOLDER = os.getcwd()
_LIBRARIES = (sysconfig.get_path("stdlib"), *libraries, "<frozen")


def is_users(file: str) -> bool:
    return not file.startswith(_LIBRARIES) and "-packages/" not in file and file != "<string>"


def place(frame: FrameType | None = None) -> str:
    """The innermost line of the user's own files that led here."""
    frame = frame or sys._getframe()
    while frame:
        if is_users(name := frame.f_code.co_filename):
            path = os.path.normpath(os.path.join(_FIRST_FOLDER, name))
            return f"{path.removeprefix(_FIRST_FOLDER + os.sep)}:{frame.f_lineno}"
        frame = frame.f_back
    return sys.argv[0]


def _say_where_if_asked(folder: Path) -> None:
    while not folder.exists():
        time.sleep(0.2)
    name = f"rank {rank}" if (rank := os.getenv("RANK")) else f"process {os.getpid()}"
    (folder / name).write_text(place(sys._current_frames()[threading.main_thread().ident or 0]))


@functools.cache
def start() -> None:
    folder = Path(os.environ["LOCKSTEP_CHECK"])
    (folder / "hooked").touch()
    sys.addaudithook(_guard.audit)
    threading.Thread(target=_say_where_if_asked, args=[folder / "where"], daemon=True).start()

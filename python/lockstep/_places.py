"""Reports name a line of the user's, and not one of the libraries that it went through."""

import os
import traceback
from types import ModuleType

from lockstep import _core

_skipped: list[str] = []


def skip_frames_in(path: str) -> None:
    _skipped.append(path)
    _core.skip_frames_in(path)


def skip_package(package: ModuleType) -> None:
    skip_frames_in(os.path.join(package.__path__[0], ""))


def describe(error: BaseException) -> str:
    """Such as "ValueError at train.py:12: no such column"."""
    place = ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        if not frame.f_code.co_filename.startswith(tuple(_skipped)):
            place = f" at {os.path.basename(frame.f_code.co_filename)}:{line}"
    text = f"{type(error).__name__}{place}: {error}".removesuffix(": ")
    return text.encode(errors="backslashreplace").decode()


skip_frames_in(os.path.join(os.path.dirname(__file__), ""))

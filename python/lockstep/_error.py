"""Errors. Their reports name a line of the user's, and not one of a library that it called."""

import os
import traceback
from collections.abc import Sequence

# A file belongs to a library if its path starts with one of these. The C++ module reads them too.
libraries = [os.path.join(os.path.dirname(__file__), "")]


class Error(RuntimeError):
    """Every failure in Lockstep. Its text is a whole report, written for a person.

    `kind` is a word such as "mismatch" or "deadlock". `ranks` are the ranks at fault, if any are.
    """

    __module__ = "lockstep"

    def __init__(self, message: str, kind: str = "argument", ranks: Sequence[int] = ()) -> None:
        super().__init__(message)
        self.kind = kind
        self.ranks = list(ranks)


def describe(error: BaseException) -> str:
    """Such as "ValueError at train.py:12: no such column"."""
    place = ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        if not frame.f_code.co_filename.startswith(tuple(libraries)):
            place = f" at {os.path.basename(frame.f_code.co_filename)}:{line}"
    text = f"{type(error).__name__}{place}: {error}".removesuffix(": ")
    return text.encode(errors="backslashreplace").decode()

"""Reports name a line of the user's, and not one of the libraries that it went through."""

import os
import traceback

# A file belongs to a library if its path starts with one of these. The C++ module reads them too.
libraries = [os.path.join(os.path.dirname(__file__), "")]


def describe(error: BaseException) -> str:
    """Such as "ValueError at train.py:12: no such column"."""
    place = ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        if not frame.f_code.co_filename.startswith(tuple(libraries)):
            place = f" at {os.path.basename(frame.f_code.co_filename)}:{line}"
    text = f"{type(error).__name__}{place}: {error}".removesuffix(": ")
    return text.encode(errors="backslashreplace").decode()

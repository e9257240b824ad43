"""The C++ programs that come with the package. pip puts these two functions on the PATH."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

FOLDER = Path(__file__).parent / "bin"


def become(program: str, arguments: list[str]) -> NoReturn:
    sys.stdout.flush()
    sys.stderr.flush()
    # Python ignores these two, and a program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(FOLDER / program, [program, *arguments])


def trainer() -> NoReturn:
    become("trainer", sys.argv[1:])


def lockstep_run() -> NoReturn:
    become("lockstep-run", sys.argv[1:])
